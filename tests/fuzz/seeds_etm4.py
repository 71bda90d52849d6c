import traces
from packet_words import Etm4

MAX_SIZE = traces.MAX_SIZE
SHORT_RUNS = 1500
WORDS = [b"\xff\xff\xff\x7f", *(Etm4({}).encode([word]) for word in ("async_", "info", "sync:0x1000", "to:0x1000"))]


def seeds(folder):
    return traces.arm_seeds(folder, ["etm4", "etm4_aarch32", "etm4_m_profile", "ete"],
                            [("aarch64", ""), ("aarch64", "ete"), ("thumb", "")], newer="ete")
