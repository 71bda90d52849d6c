import struct

from perf_data import KERNEL, KSYMBOL, TEXT_POKE, PerfData, pt_visit, text, words
from programs import part
from test_jit import HEAP, NARROW, WIDE, dump_record, load
from test_kernel_code import KALLSYMS, MODULE, TEXT

MAX_SIZE = 4096
SHORT_RUNS = 2000
WORDS = [b" T ", b" t ", b"\t[module]\n", b"0x", b"\xef\xbb\xbf", b"_text", b"$x"]


def small_core(address, code):
    header = b"\x7fELF\2\1\1".ljust(16, b"\0")
    header += struct.pack("<HHIQQQIHHHHHH", 4, 62, 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    return header + struct.pack("<II6Q", 1, 7, 120, address, 0, len(code), len(code), 1) + code


def seeds(_):
    for has_ticks in 0, 1:
        dump = struct.pack("<6IQQ", 0x4A695444, 1, 40, 62, 0, 7, 1, has_ticks) + b"".join([
            load(100, 1, HEAP, "first", NARROW), load(300, 2, HEAP, "second", WIDE),
            dump_record(1, 350, words(0, HEAP, HEAP + 64, len(WIDE), 2))])
        data = PerfData(kernel=True)
        data.mmap(7, "/jit-7.dump", 0x7F2000000000, time=10)
        for time in 20, 150:
            data.mmap(7, "//anon", HEAP, 0x10000, HEAP, time=time)
        data.map_kernel("[kernel.kallsyms]_text", TEXT, 0x1000000, TEXT)
        data.map_kernel("[driver]", MODULE, 0x4000)
        data.add(KSYMBOL, struct.pack("<QIHH", TEXT + 24, 8, 1, 0) + text("bpf_prog"), KERNEL, time=5)
        data.add(TEXT_POKE, struct.pack("<QHH", TEXT + 16, 2, 2) + b"\x90\x90\x66\x90", KERNEL, time=250)
        data.trace(pt_visit(HEAP, 200) + pt_visit(TEXT + 16, 300) + pt_visit(HEAP + 64, 400), tid=7)
        names = f"{HEAP:x} 10 first one\n0x{HEAP + 256:x} 0x20 another\n"
        files = dump, names.encode(), small_core(TEXT, b"\x90" * 40), KALLSYMS.encode()
        yield b"".join(map(part, files)) + data.contents()
