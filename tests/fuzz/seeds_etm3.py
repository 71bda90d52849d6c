import traces
from packet_words import Ptm

MAX_SIZE = traces.MAX_SIZE
SHORT_RUNS = 1500
WORDS = [b"\xff\xff\xff\x7f", b"\0\0\0\0\0\x80", Ptm({}).encode(["sync:0x1000"])]


def seeds(folder):
    return traces.arm_seeds(folder, ["etm3", "ptm"], [("arm", "ptm"), ("thumb", "ptm"), ("thumb", "etm3")], newer="ptm")
