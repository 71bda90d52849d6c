import gzip

from perf_data import etm_visit, frames, pt_visit
from programs import part

MAX_SIZE = 512
SHORT_RUNS = 3000
WORDS = [b"0x", b"ms", b"us", b"ns", b"filter ", b"stop ", b"tracestop ", b"18446744073709551615", b"TRCIDR2="]


def seeds(_):
    trace, framed = pt_visit(0x1000), frames((0x10, etm_visit(0x1000)))
    for choice, text, dump in [(0, "0x1f", b""), (0, "1.5ms", b""), (0, "cylces", b""), (1, "", b"\x08\x96\1\x12\1a"),
                               (2, "6/94/3", trace), (2, "6/94", gzip.compress(trace, mtime=0)),
                               (3, "filter 0x1000/16@/bin/dump,stop 0x2000/4", trace), (4, "dump@0x1000", trace),
                               (5, "ETMCR=0xc000", framed), (0x65, "TRCTRACEIDR=16", b"\0\0" + framed),
                               (0x65, "trcconfigr=0", b"\xff\xff\xff\x7f" + framed)]:
        yield bytes([choice]) + part(text.encode()) + dump
