"""Inlined functions in reports and timelines, against addr2line and the addresses that QEMU saw run."""
import collections
import json
import re
import shutil

import fxt
from emulation import COMPILERS, PROGRAMS, build, record
from harness import TestCase, run, unspool

CALLS = {"mix": 201, "drain": 100, "spin": 100, "outer": 100, "inner": 100, "has_more": 12, "hand_over": 1}
FLAGS = "-fno-pie", "-no-pie"
SOURCE = PROGRAMS / "inlined_calls.c"


def plain(name):
    """addr2line gives a C++ function its parameters."""
    return name.partition("(")[0]


class Inlined:
    architecture = event = None
    language, calls = "c", CALLS

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.program = cls.folder / "program"
        compiler, = COMPILERS[cls.architecture]
        run(compiler, "-O2", "-g", *FLAGS, "-x", cls.language, SOURCE, "-o", cls.program)
        cls.addr2line = compiler.replace("gcc", "addr2line")
        recording = record(cls.folder, cls.program, event=cls.event)
        cls.capture = recording.capture
        cls.ran = collections.Counter(int(address, 16) for flow in recording.truth.values() for address in flow)
        # GCC 16 merges all of has_more's instructions into its caller's.
        if "has_more" not in run(cls.addr2line, "-if", "-e", cls.program, input="".join(f"{at:x}\n" for at in cls.ran)).stdout:
            cls.calls = {name: count for name, count in cls.calls.items() if name != "has_more"}
        cls.calls_in_c = {name: count for name, count in cls.calls.items() if name in CALLS}

    def report(self, *options, capture=None):
        return json.loads(unspool("report", capture or self.capture, "--json", "--strict", *options).stdout)

    def rows(self, *options, capture=None):
        rows = self.report("--inline", *options, capture=capture)["rows"]
        return {row["name"]: row for row in rows if row.get("binary") == str(self.program)}

    def folded(self, *options, capture=None):
        lines = unspool("report", capture or self.capture, "--format", "folded", "--inline", *options).stdout
        return {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in lines.splitlines())}

    def slices(self, *options):
        unspool("timeline", self.capture, "-o", self.folder / "timeline", *options)
        track, = fxt.read(self.folder / "timeline").values()
        return track.slices

    def chains(self):
        """Returns, for each address that ran and has DWARF, its function and those inlined there, outermost first."""
        listing = run(self.addr2line, "-aifC", "-e", self.program, input="".join(f"{at:x}\n" for at in self.ran)).stdout
        groups = (group.splitlines() for group in re.split("^0x", listing, flags=re.MULTILINE)[1:])
        return {int(lines[0], 16): [plain(name) for name in reversed(lines[1::2])]
                for lines in groups if SOURCE.name in lines[-1]}

    def test_every_instruction_has_the_frames_that_addr2line_gives(self):
        expected, found = collections.Counter(), collections.Counter()
        for address, (holder, *inlined) in self.chains().items():
            expected[(holder, *(name + "_[i]" for name in inlined))] += self.ran[address]
        for stack, count in self.folded().items():
            frames = stack.split(";")
            top = max(i for i, name in enumerate(frames) if not name.endswith("_[i]"))
            if frames[top] in ("main", "work", "leaf", "ends_in_tail_call"):
                found[tuple(frames[top:])] += count
        self.assertEqual(found, expected)
        self.assertIn(("work", "outer_[i]", "inner_[i]"), found)

    def test_a_callee_is_under_the_inlined_functions_that_called_it(self):
        self.assertEqual({stack.partition(";main;")[2] for stack in self.folded() if stack.endswith(";leaf")},
                         {"work;outer_[i];inner_[i];leaf", "leaf"})

    def test_calls_are_those_of_the_source_in_every_view(self):
        for options in ([], ["--total"]):
            self.assertEqual({name: row["calls"] for name, row in self.rows(*options).items() if row.get("inlined")},
                             self.calls)
        in_tree = collections.Counter()
        for row in self.report("--inline", "--tree")["rows"]:
            if row.get("inlined") and row["binary"] == str(self.program):
                in_tree[row["name"]] += row["calls"]
        self.assertEqual(in_tree, self.calls)
        for name, calls in self.calls_in_c.items():
            function, = self.report("--function", name)["functions"]
            self.assertEqual((name, function["calls"], function["durations"]["timed"], function["durations"]["not_timed"]),
                             (name, calls, calls, 0))

    def test_the_plain_table_and_totals_have_the_true_instructions(self):
        expected = collections.Counter()
        for address, chain in self.chains().items():
            expected[chain[-1]] += self.ran[address]
        for options in ([], ["--total"]):
            rows = self.rows(*options)
            self.assertEqual({name: rows[name]["self_instructions"] for name in expected}, expected)
            self.assertEqual(self.report("--inline", *options)["instructions"], self.ran.total())
        self.assertEqual(rows["outer"]["total_instructions"], expected["outer"] + rows["inner"]["total_instructions"])


class Arm(Inlined, TestCase):
    architecture, event = "aarch64", "cs_etm/timestamp/u"


class ArmCpp(Arm):
    language, calls = "c++", {**CALLS, "shelf::Box<int>::put": 1, "shelf::Box<char>::put": 1}


class X86Cpp(ArmCpp):
    architecture, event = "x86_64", "intel_pt//u"


class X86(Inlined, TestCase):
    architecture, event = "x86_64", "intel_pt/cyc/u"

    def test_the_defaults_and_the_marks(self):
        for options, mark, is_usual in ((["--tree"], " drain (inlined)\n", True), (["-f", "flame"], '"drain (inlined)"', True),
                                        ([], " drain (inlined)\n", False), (["--total"], " drain (inlined)\n", False),
                                        (["--json"], '"inlined"', False), (["--tree", "--json"], '"inlined"', False),
                                        (["-f", "folded"], ";drain_[i] ", False)):
            usual, on, off = (unspool("report", self.capture, *options, *choice).stdout
                              for choice in ([], ["--inline"], ["--no-inline"]))
            self.assertEqual((options, mark in on, mark in off, usual), (options, True, False, on if is_usual else off))
        for options, has_inlined in (([], True), (["--inline"], True), (["--no-inline"], False)):
            self.assertEqual("drain (inlined)" in {item.name for item in self.slices(*options)}, has_inlined)
        for command in ("report", "timeline"):
            self.assertIn("contradict", unspool(command, self.capture, "--inline", "--no-inline", status=2).stderr)

    def test_other_groupings_count_the_same_calls(self):
        whole = self.report("--inline")
        self.assertGreaterEqual(whole["calls"], self.report()["calls"] + sum(self.calls.values()))
        self.assertEqual(self.report("--inline", "--by", "binary")["calls"], whole["calls"])
        for grouping in ("thread", "task"):
            self.assertEqual(self.report("--inline", "--by", grouping)["calls"] - self.report("--by", grouping)["calls"],
                             whole["calls"] - self.report()["calls"])
            self.assertEqual({stack.partition(";")[2]: count for stack, count in self.folded("--by", grouping).items()},
                             self.folded())
        self.assertEqual(self.report("--inline", "--by", "line"), self.report("--by", "line"))

    def test_a_counts_file_gives_the_same_table(self):
        unspool("profile", self.capture, "--format", "counts", "-o", self.folder / "counts")
        self.assertEqual(self.rows(capture=self.folder / "counts"), self.rows())
        self.assertEqual(self.report("--function", "mix", capture=self.folder / "counts")["functions"][0]["calls"], 201)

    def test_a_named_function_has_its_own_instructions_and_others_stay_whole(self):
        function, = self.report("--function", "mix")["functions"]
        self.assertEqual({int(insn["address"], 16): insn["ran"] for insn in function["disassembly"] if insn["ran"]},
                         {at: self.ran[at] for at, chain in self.chains().items() if "mix" in chain})
        self.assertEqual(self.report("--function", "work"), self.report("--function", "work", "--no-inline"))
        self.assertEqual(self.report("--function", "work", "--inline")["functions"][0]["self_instructions"],
                         self.rows()["work"]["self_instructions"])
        self.assertIn("no function named", unspool("report", self.capture, "--function", "mix", "--no-inline", status=1).stderr)

    def test_a_call_lasts_through_its_callees_and_a_tail_call(self):
        spread = self.report("--function", "outer")["functions"][0]["durations"]
        hoisted = sum("outer" in chain and self.ran[at] == 1 for at, chain in self.chains().items())
        self.assertEqual(99 * spread["median"]["instructions"] + spread["longest"]["instructions"] + hoisted,
                         self.rows("--total")["outer"]["total_instructions"])
        tail, = (count for stack, count in self.folded().items() if stack.endswith(";main;leaf"))
        self.assertEqual(self.report("--function", "hand_over")["functions"][0]["durations"]["longest"]["instructions"],
                         self.rows()["hand_over"]["self_instructions"] + tail)

    def test_a_window_and_a_binary_keep_the_inlined_callers(self):
        longest = self.report("--function", "leaf")["functions"][0]["durations"]["longest"]
        window = ",".join(f"{(longest['start'] + offset) / 1e9:.9f}" for offset in (1000, 2000))
        stack, = self.folded("--time", window)
        self.assertTrue(stack.endswith(";main;work;outer_[i];inner_[i];leaf"), stack)
        self.assertEqual(self.rows("--total", "--time", window)["inner"]["calls"], 0)
        self.assertEqual(self.report("--function", "inner", "--time", window)["functions"][0]["durations"]["not_timed"], 1)
        self.assertEqual([item.note for item in self.slices("--time", window) if item.name == "inner (inlined)"],
                         ["at both ends"])
        chosen = self.rows("--total", "--dso", self.program)
        self.assertEqual({name: chosen[name] for name in self.calls},
                         {name: self.rows("--total")[name] for name in self.calls})

    def test_callers_that_only_returns_reveal_have_their_inlined_frames(self):
        stacks = set()
        for period in 1500, 1100, 700, 430:  # where the gaps fall depends on the environment's size
            capture = record(self.folder, self.program, event=self.event, options=["--overflow-period", str(period)]).capture
            stacks |= {stack for stack in self.folded(capture=capture) if re.search(r"(^|;)work;.*leaf$", stack)}
        self.assertGreater(len(stacks), 1)
        self.assertEqual({stack.partition("work;")[2] for stack in stacks}, {"outer_[i];inner_[i];leaf"})

    def test_a_resumed_stack_has_its_inlined_frames_and_its_calls_go_on(self):
        capture = record(self.folder, self.program, "fibres", event=self.event).capture
        self.assertEqual({stack.partition("fibre;")[2] for stack in self.folded(capture=capture)
                          if re.search(r"(^|;)fibre;.*(leaf|pause_fibre)$", stack)},
                         {"fibre_round_[i];leaf", "fibre_round_[i];pause_fibre"})
        function, = self.report("--function", "fibre_round", capture=capture)["functions"]
        self.assertEqual((function["calls"], function["durations"]["timed"]), (100, 99))
        self.assertEqual(function["durations"]["shortest"]["instructions"], function["durations"]["longest"]["instructions"])

    def test_a_call_goes_on_wherever_its_switches_fall_among_the_batches_of_events(self):
        capture = record(self.folder, self.program, "fibres", event=self.event).capture
        function, = self.report("--function", "yield", capture=capture)["functions"]
        self.assertEqual((function["calls"], function["durations"]["timed"]), (200, 199))

    def test_inlined_slices_take_only_the_room_that_real_ones_leave(self):
        real = [(item.name, item.start, item.end) for item in self.slices("--dso", self.program, "--no-inline")]
        self.assertEqual({item.note for item in self.slices() if item.name.startswith("mix")}, {None})
        budget = len(real) + 20
        options = "--dso", self.program, "--max-slices", budget
        done = unspool("timeline", self.capture, "-o", self.folder / "timeline", *options)
        self.assertRegex(done.stderr, r"left out \d+ inlined functions")
        kept = self.slices(*options)
        self.assertLessEqual(len(kept), budget)
        self.assertEqual([(item.name, item.start, item.end) for item in kept if "(inlined)" not in item.name], real)
        self.assertIn("hand_over (inlined)", {item.name for item in kept})
        few = self.slices("--max-slices", 40)
        self.assertLessEqual(len(few), 40)
        self.assertIn("inner (inlined)", {item.name for item in few})

    def test_without_dwarf_nothing_is_said_and_damage_is_named(self):
        program = build(self.folder, self.architecture, SOURCE, *FLAGS)
        capture = record(self.folder, program, event=self.event).capture
        original, junk = shutil.copy(program, self.folder / "original"), self.folder / "junk"
        junk.write_bytes(b"\xff" * 64)
        for change, is_damage, has_frames in ((["--strip-debug"], False, False),
                                              (["--update-section", f".debug_info={junk}"], True, False),
                                              (["--update-section", f".debug_line={junk}"], True, True)):
            run("objcopy", *change, original, program)
            tree = unspool("report", capture, "--tree")
            timeline = unspool("timeline", capture, "-o", self.folder / "timeline")
            self.assertIn(" leaf\n", tree.stdout)
            self.assertEqual(" drain (inlined)\n" in tree.stdout, has_frames)
            for done in (tree, timeline):
                self.assertEqual(f"part of their callers: {program}" in done.stderr, is_damage, done.stderr)
