import struct

import traces
from packet_words import Pt

MAX_SIZE = traces.MAX_SIZE
SHORT_RUNS = 1500
WORDS = [Pt({}).encode([word]) for word in "psb psbend mode64 ovf sync:0x1000 tip:0x1000 fup:0x1000".split()]


def config(errata=0, noretcomp=False, filters=b""):
    return struct.pack("<BBBIIIQ", errata, noretcomp, 3, 100, 1, 10, 0) + filters


def seeds(folder):
    for options, case in traces.flow_cases(folder, "pt_branches", "pt_events", "pt_faults"):
        filters = struct.pack("<BQQ", 0, 0x1000, 0x1003) * ("--filter" in options)
        yield from traces.inputs(config(15 * ("--cpu-model" in options), filters=filters), *case)
    for architecture, terms in [("x86_64", "tsc=0,mtc=0"), ("x86_64", "cyc,noretcomp"), ("i386", "mtc_period=3"),
                                ("x86_64", "long_tnt,deferred_tip")]:
        _, case = traces.recorded(folder, architecture, f"intel_pt/{terms}/u")
        yield from traces.inputs(config(noretcomp="noretcomp" in terms), *case)
