"""Counts files of recordings, and branch lists in each form."""
import struct

from emulation import record
from harness import unspool
from programs import code_of, part, random_program
from test_branch_lists import MAGIC, atom_strings, field, framed

MAX_SIZE = 6000
SHORT_RUNS = 4000
WORDS = [b"\xff" * 8 + b"\x7f", b"\xff" * 6 + b"\x3f", b"no-code\0", b"overflow\0"]

MACHINES = {"x86_64": 0, "i386": 1, "aarch64": 2, "thumb": 3}
CODE_ADDRESS = 0x10000 + 120


def branch_list(capture, start):
    binary = field(1, b"/code") + field(2, b"00" * 20) + field(5, field(1, 0))
    for (address, atoms), count in list(atom_strings(capture).items())[:12]:
        bits = int(atoms[::-1].replace("E", "1").replace("N", "0"), 2).to_bytes((len(atoms) + 7) // 8, "little")
        string = field(1, bits) + field(2, len(atoms)) + field(3, count)
        binary += field(3, field(1, address - start + CODE_ADDRESS) + field(2, string))
    return field(1, MAGIC) + field(2, binary)


def seeds(folder):
    for architecture, machine in MACHINES.items():
        program = random_program(folder, architecture)
        start, code = code_of(program)
        capture = record(folder, program, options=["--overflow-period=2000"]).capture
        head = struct.pack("B", machine) + part(code[:2000])
        unspool("profile", capture, "--format", "counts", "-o", folder / "counts")
        yield head + (folder / "counts").read_bytes()[:-4]
        if architecture in ("aarch64", "thumb"):
            message = branch_list(capture, start)
            yield from (head + form for form in (message, framed(message, message), framed(message, compressed=True)))
