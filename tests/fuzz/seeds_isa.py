"""Stretches of compiled code, of each architecture."""
import struct

from emulation import COMPILERS
from programs import code_of, random_program

MAX_SIZE = 8 + 20
SHORT_RUNS = 40_000


def seeds(folder):
    for architecture in COMPILERS:
        start, code = code_of(random_program(folder, architecture))
        for at in range(0, min(len(code), 1200), 4):
            yield struct.pack("<Q", start + at) + code[at:at + MAX_SIZE - 8]
