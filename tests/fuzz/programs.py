"""Small programs for seeds."""
import functools
import random
import struct

from emulation import build
from random_program import Generator


def part(data):
    """What fuzz_part takes."""
    return struct.pack("<H", len(data)) + data


@functools.lru_cache(maxsize=None)
def random_program(folder, architecture):
    source = folder / f"{architecture}.c"
    source.write_text(Generator(random.Random(2), with_signals=False).source())
    return build(folder, architecture, source, "-static", "-nostdlib", "-fno-pie", "-no-pie", "-w")


def code_of(program):
    """The address and the bytes of a program's executable segment."""
    data = program.read_bytes()
    is_wide = data[4] == 2
    table, size, count = struct.unpack_from("<32xQ14xHH" if is_wide else "<28xI10xHH", data)
    for at in range(table, table + size * count, size):
        if is_wide:
            kind, flags, offset, address, length = struct.unpack_from("<IIQQ8xQ", data, at)
        else:
            kind, offset, address, length, flags = struct.unpack_from("<III4xI4xI", data, at)
        if kind == 1 and flags & 1:
            return address, data[offset:offset + length]
    return 0, b""
