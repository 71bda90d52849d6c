from perf_data import etm_visit, frames
from programs import part
from snapshots import snapshot_files

MAX_SIZE = 4096
SHORT_RUNS = 2000
WORDS = [b"[dump2]\n", b"length=", b"offset=", b"source_data", b"dstream_coresight", b"ETM3", b"PTM", b"ETE",
         b"Cortex-M", b"TRCCONFIGR=", b"ETMCR=", b"ETMTRACEIDR=", b"\r\n", b"\xc2\xa0", b"\xff\xff\xff\x7f",
         b"description="]


def seeds(_):
    trace = etm_visit(0x8000)
    framed = frames((0x10, trace))
    habits = [(str.encode, framed), (lambda text: text.encode("utf-16"), framed),
              (lambda text: text.upper().replace("/", "\\").replace("\n", " ; note\r\n").encode("utf-8-sig"), framed),
              (lambda text: text.replace("=coresight", '="source_data"').encode(), trace),
              (lambda text: text.replace("=coresight", "=dstream_coresight").encode(), b"\0\xff\xff\xff\x7f" + framed),
              (lambda text: text.replace("0x8000\n", "0x8000\nlength=8\noffset=4\n").encode(), framed)]
    for save, buffer in habits:
        files = [*map(save, snapshot_files(0x8000, 0x10).values()), bytes.fromhex("1f2003d5") * 4, buffer]
        yield b"".join(map(part, files))
