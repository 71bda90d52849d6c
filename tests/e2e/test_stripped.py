"""Names and lines from what a stripped binary keeps: .gnu_debugdata, and Go's .gopclntab."""
import collections
import itertools
import json
import lzma
import shutil
import unittest

from emulation import PROGRAMS, build, build_go, go, record
from harness import TestCase, run, unspool
from profiles import KNOWN_CALLS, SOURCE


def rows_of(*arguments):
    return json.loads(unspool("report", "--json", *arguments).stdout)["rows"]


class MiniDebugInfo(TestCase):
    def test_its_symbols_name_the_functions(self):
        program, mini = build(self.folder, "x86_64", SOURCE), self.folder / "mini"
        capture = record(self.folder, program).capture
        run("x86_64-linux-gnu-objcopy", "--only-keep-debug", "--strip-debug", program, mini)
        packed = lzma.compress(mini.read_bytes())
        for content, expected in (packed, KNOWN_CALLS), (packed[:100], {}):
            mini.write_bytes(content)
            run("x86_64-linux-gnu-objcopy", "--strip-all", "-R", ".gnu_debugdata", program)
            run("x86_64-linux-gnu-objcopy", "--add-section", f".gnu_debugdata={mini}", program)
            self.assertEqual({row["function"]: row["calls"] for row in rows_of(capture) if row["function"] in KNOWN_CALLS}, expected)


class Destructors(TestCase):
    def test_the_jump_to_fini_begins_no_task(self):
        capture = record(self.folder, build(self.folder, "x86_64", SOURCE, "-s")).capture
        self.assertEqual(len(rows_of(capture, "--by", "task")), 1)


@unittest.skipUnless(shutil.which("go"), "go is not installed")
class Go(TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        program, cls.whole, cls.stripped = (cls.folder / name for name in ("inlined", "whole", "stripped"))
        build_go(program, PROGRAMS / "inlined.go")
        cls.recording = record(cls.folder, program)
        cls.whole.mkdir()
        cls.stripped.mkdir()
        run("strip", "-o", cls.stripped / "inlined", program)
        program.rename(cls.whole / "inlined")

    def rows(self, binaries, *options):
        return rows_of(self.recording.capture, "--binaries", binaries, *options)

    def test_a_stripped_program_has_the_functions_that_its_dwarf_gave(self):
        by_dwarf, by_table = ({(row["function"], "inlined" in row): row["self_instructions"]
                               for row in self.rows(binaries, "--inline") if row["function"].startswith("main.")}
                              for binaries in (self.whole, self.stripped))
        self.assertLessEqual({("main.work", False), ("main.outer", True), ("main.inner", True)}, set(by_dwarf))
        self.assertEqual(by_table, by_dwarf)

    def test_a_stripped_program_has_the_lines_that_go_itself_reads(self):
        """DWARF is no reference here, because Go gives the padding before a jump one line there and another in its own table."""
        runs = collections.Counter(itertools.chain(*self.recording.decoded("--binaries", self.whole).values()))
        said = go("tool", "addr2line", self.whole / "inlined", input="\n".join(runs) + "\n")
        theirs, ours = collections.Counter(), collections.Counter()
        for count, place in zip(runs.values(), said.stdout.splitlines()[1::2], strict=True):
            theirs[place] += count
        for row in self.rows(self.stripped, "--by", "line"):
            ours[f"{row['file'] or '?'}:{row['line'] or 0}"] += row["self_instructions"]
        self.assertGreater(len(theirs), 1000)
        self.assertEqual((ours - theirs, theirs - ours), ({}, {}))
