"""Builds C programs for each architecture, records them under QEMU with their true addresses, and decodes them.

A flow is a dict from thread id to the list of the addresses that ran, as hex strings, with GAP where trace is lost.

    program = build(folder, "aarch64", PROGRAMS / "sort.c")
    recording = record(folder, program, event="cs_etm/retstack/u")
    assert_same_flow(recording.decoded(), recording.truth)
"""
import array
import functools
import itertools
import os
import re
import tempfile
import unittest
from pathlib import Path

from harness import BUILD, IS_EMULATED, MACHINE, ROOT, RUNNABLE, run, unspool

PROGRAMS = ROOT / "tests/programs"
REFERENCE = RUNNABLE / "reference"
GAP = "gap"

COMPILERS = {
    "x86_64": ["x86_64-linux-gnu-gcc"],
    "i386": ["i686-linux-gnu-gcc"],
    "aarch64": ["aarch64-linux-gnu-gcc"],
    "arm": ["arm-linux-gnueabihf-gcc", "-marm"],
    "thumb": ["arm-linux-gnueabihf-gcc", "-mthumb"],
}

# Every pair of an architecture and a protocol that can trace it: the architecture, the PMU, and the event terms that
# choose the protocol.
UNITS = [("x86_64", "intel_pt", ""), ("i386", "intel_pt", ""), ("aarch64", "cs_etm", ""), ("aarch64", "cs_etm", "ete"),
         ("arm", "cs_etm", ""), ("thumb", "cs_etm", ""), ("arm", "cs_etm", "ptm"), ("thumb", "cs_etm", "ptm")]

# Whether the QEMU on the PATH loads plugins, and the options of `record` for each source that can be tried with it. The
# reader of QEMU's log needs ptrace, which a program under qemu-user does not have.
HAS_PLUGIN = "-plugin" in run("qemu-x86_64", "-h", status=None).stdout
SOURCES = [()] * HAS_PLUGIN + [("--qemu-log",)] * (not IS_EMULATED)
needs_plugin = unittest.skipUnless(HAS_PLUGIN, "this QEMU loads no plugins")
runs_long = unittest.skipUnless(HAS_PLUGIN, "this QEMU loads no plugins, and its log would take minutes for so long a run")


def event_of(pmu, *terms):
    return f"{pmu}/{','.join(term for term in terms if term)}/u"


@functools.lru_cache(maxsize=None)
def build(folder, architecture, source, *flags):
    """Compiles a C file, once for each set of arguments, and returns the program's path. Newer versions of GCC would
    unroll small loops, whose turns the tests count."""
    program = Path(tempfile.mkdtemp(dir=folder)) / Path(source).stem
    run(*COMPILERS[architecture], "-O2", "-fno-unroll-loops", "-g", "-Wall", "-Werror", "-o", program, source, *flags)
    return program


def symbols(program):
    """Returns each symbol's address as a hex string, the form used in flows. The program must not be
    position-independent."""
    is_arm = program.read_bytes()[18] == 40
    rows = (line.split() for line in run("readelf", "--syms", "--wide", program).stdout.splitlines())
    return {row[7]: f"{int(row[1], 16) & ~int(is_arm):x}" for row in rows if len(row) == 8 and row[0][:-1].isdigit()}


def build_id_of(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "--notes", path).stdout)[1]


def assemble_bare(folder, target, lines):
    """Returns a program that has only this code, at 0x1000, and the addresses of its labels."""
    objects, program = folder / "case.o", folder / "case"
    run(f"{target}-as", "-o", objects, input="\n".join([*lines, ""]))
    run(f"{target}-ld", "-N", "-Ttext=0x1000", "-e0", "-o", program, objects)
    rows = (line.split() for line in run(f"{target}-nm", program).stdout.splitlines())
    return program, {name: int(address, 16) for address, kind, name in rows if kind == "t"}


def by_thread(rows):
    """Builds a flow from (thread, address) pairs."""
    flow = {}
    for tid, address in rows:
        flow.setdefault(int(tid), []).append(address)
    return flow


def perf_script(capture, *options):
    """Runs `perf script` without the user's settings or cached binaries."""
    environment = {**os.environ, "PERF_CONFIG": os.devnull, "HOME": str(capture.parent)}
    return run("perf", "script", "-i", capture, *options, env=environment)


def flow_by_perf(capture):
    """Returns the flow that perf decodes. Unlike ours, it does not mark gaps."""
    words = perf_script(capture, "--itrace=i1i", "-F", "tid,ip").stdout.split()
    return by_thread(zip(words[::2], words[1::2]))


def read_addresses(path):
    words = array.array("Q")
    with open(path, "rb") as file:
        words.fromfile(file, 1)
        words.fromfile(file, words.pop())
    return [f"{address:x}" for address in words]


def parse_listing(text, is_gap):
    flow, addresses = {}, []
    for line in text.splitlines():
        if line[0] != "#":
            addresses.append(line.strip())
        elif line.startswith("# stream tid"):
            addresses = flow.setdefault(int(line.split()[2][3:].rstrip(":,")), [])
        elif is_gap(line):
            addresses.append(GAP)
    return flow


class Recording:
    """`capture` is the path of the perf.data, and `process` is the finished recorder process. `truth` is the flow of
    the instructions that QEMU started."""

    def __init__(self, capture, process, truth):
        self.capture, self.process, self.truth = capture, process, truth

    def listing(self, *options):
        return unspool("decode", self.capture, "--show", "insns", "--fields", "ip", *options).stdout

    def decoded(self, *options):
        return parse_listing(self.listing(*options), lambda line: line.startswith("# gap"))

    @property
    def has_reference(self):
        """Whether a reference decoder is available for this capture. Debian has libipt only for x86."""
        return MACHINE == "x86_64" or ": pt, " not in unspool("info", self.capture).stdout

    def by_reference(self):
        """Returns the flow that libipt or OpenCSD decodes. If a return does not go back to its call, libipt is wrong
        unless the trace was recorded with noretcomp."""
        return parse_listing(run(REFERENCE, self.capture, timeout=60).stdout, lambda line: line == "# overflow")

    def perf(self, *options):
        return perf_script(self.capture, *options)

    def by_perf(self):
        return flow_by_perf(self.capture)


def go(*arguments, **options):
    """Runs without the network, and keeps Go's files in the build folder."""
    return run("go", *arguments, **options,
               env={**os.environ, "CGO_ENABLED": "0", "GOCACHE": str(BUILD / "go-cache"), "GOPATH": str(BUILD / "go"),
                    "HOME": str(BUILD / "go"), "GOPROXY": "off", "GOFLAGS": "-buildvcs=false"})


def build_go(program, source):
    go("build", "-o", program, source)


def record(folder, program, *arguments, event=None, options=(), **run_options):
    """`options` are those of `unspool record`, such as the hidden --sync-period, --interrupt-period and
    --overflow-period."""
    home = Path(tempfile.mkdtemp(dir=folder))
    capture, lists = home / "perf.data", home / "addresses"
    lists.mkdir()
    process = unspool("record", "--emulate", "-o", capture, "--addresses", lists, *(["-e", event] if event else []),
                      *options, "--", program, *arguments, **run_options)
    return Recording(capture, process, {int(path.name): read_addresses(path) for path in lists.iterdir()})


def assert_same_flow(found, expected, who="the decode"):
    """Like assertEqual, but quickly reports where two long flows first differ."""
    if sorted(found) != sorted(expected):
        raise AssertionError(f"{who} has the threads {sorted(found)}, not {sorted(expected)}")
    for tid, addresses in expected.items():
        if found[tid] != addresses:
            at = next(i for i, (a, b) in enumerate(itertools.zip_longest(found[tid], addresses)) if a != b)
            near = slice(max(at - 3, 0), at + 4)
            raise AssertionError(f"{who} of thread {tid} has {len(found[tid])} instructions for {len(addresses)}, "
                                 f"and parts at {at}: {found[tid][near]} for {addresses[near]}")
