"""What a capture says beside the flow: frequency, sleep states, context switches and samples of other events."""
import re
import unittest

import fxt
from emulation import perf_script, symbols
from harness import CORPUS, TestCase, records, unspool
from invariance import WAYS
from packet_words import Etm4, Pt
from perf_data import RAW, PerfData, Sampled, assemble, etm_unit, function, saved

NOMINAL_RATIO = 15
SWITCH_OUT, PREEMPTED = 1 << 13, 1 << 14


def nanoseconds(text):
    return int(text.replace(".", ""))


class Timelines(TestCase):
    def tracks(self, *arguments):
        path = self.folder / "system.fxt"
        self.said = unspool("timeline", *arguments, "-o", path).stderr
        return fxt.read_system(path)

    def listed(self, *arguments):
        """Returns the times and the texts of a listing's events."""
        listing = unspool("decode", *arguments).stdout
        return [(nanoseconds(time), text) for time, text in re.findall(r"^# (\d+\.\d+) (.*)", listing, re.MULTILINE)]


def spans(track):
    return [(item.name, item.start, item.end) for item in track.slices]


@unittest.skipUnless(CORPUS.exists(), "../shared is absent")
class AsPerfShowsThem(Timelines):
    """This capture of a Skylake has no code."""

    CAPTURE = CORPUS / "perf/skylake-file.data"

    def by_perf(self, capture, pattern, *options):
        return re.findall(pattern, perf_script(capture, "-f", "--ns", *options).stdout)

    def test_frequency(self):
        capture = self.CAPTURE
        expected = sorted((int(cpu), nanoseconds(time), int(megahertz)) for cpu, time, megahertz in
                          self.by_perf(capture, r"\[(\d+)\] +([\d.]+): +cbr:.*freq: +(\d+)", "--itrace=p"))
        self.assertGreater(len(expected), 1)
        self.assertEqual(self.listed(capture, "--show-power-events"),
                         [(time, f"frequency {megahertz} MHz") for _, time, megahertz in expected])
        tracks = self.tracks(capture)
        self.assertEqual([(cpu, mark.start, mark.arguments["MHz"]) for cpu in (0, 3)
                          for mark in tracks[f"cpu{cpu}, frequency"].marks], expected)

    def test_switches(self):
        capture = self.CAPTURE
        found = self.by_perf(capture, r"(\d+) \[00[03]\] +([\d.]+): PERF_RECORD_SWITCH_CPU_WIDE (IN|OUT)", "--no-itrace",
                             "--show-switch-events")
        self.assertGreater(len(found), 50)
        self.assertEqual(sorted((time, *re.match(r"switch (\w+): thread (\d+)", text).groups())
                                for time, text in self.listed(capture, "--show-switch-events")),
                         sorted((nanoseconds(time), way.lower(), tid) for tid, time, way in found))
        tracks = self.tracks(capture)
        edges = {(name.split()[-1], time, way) for cpu in (0, 3) for name, start, end in spans(tracks[f"cpu{cpu}, threads"])
                 for time, way in ((start, "IN"), (end, "OUT"))}
        self.assertEqual(edges, {(tid, nanoseconds(time), way) for tid, time, way in found if tid != "0"})

    def test_samples(self):
        capture = self.CAPTURE
        expected = self.by_perf(capture, r"([\d.]+): +(\d+) +(cycles): +(\w+)", "--no-itrace")
        self.assertGreater(len(expected), 10)
        self.assertEqual([(mark.start, mark.arguments["period"].replace(",", ""), mark.name, mark.arguments["ip"])
                          for mark in self.tracks(capture)["echo 3174, samples"].marks],
                         [(nanoseconds(time), *rest) for time, *rest in expected])


class Made(Timelines):
    """`_start` calls `left` and then `right`, each of which calls `leaf`."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.programs = {}
        for architecture, call in ("x86_64", "call"), ("aarch64", "bl"):
            source = (function("_start", f"{call} left", "between:", f"{call} right", "after:", "nop", "done:", "nop") +
                      function("left", f"{call} leaf", "in_left:", "ret") +
                      function("right", f"{call} leaf", "in_right:", "nop", "end_of_right:", "ret") +
                      function("leaf", "nop", "in_leaf:", "nop", "ret") + function("handler", "nop", "in_handler:", "nop"))
            cls.programs[architecture] = assemble(cls.folder, architecture, source, "-static")

    def capture(self, data, script, architecture="x86_64", samples=()):
        at = {name: int(address, 16) for name, address in symbols(self.programs[architecture]).items()}
        data.comm(7, "app")
        data.mmap(7, self.programs[architecture], 0x400000, 0x10000)
        for place, time in samples:
            data.sample(at[place], time)
        if architecture == "x86_64":
            data.trace(Pt(at).encode(script.split()), tid=7)
        else:
            data.trace(Etm4(at).encode(script.split()), 7, -1, RAW)
        return data.write(self.folder)

    POWER = ("psb cbr:20 tsc:1000 mode64 psbend pge:_start TT end:between tsc:2000 mwait pwre exstop "
             "tsc:5000 cbr:30 pwrx psb tsc:6000 cbr:30 mode64 psbend pge:between TT end:done tsc:7000 cbr:10")

    def test_frequency_and_sleep(self):
        capture = self.capture(PerfData(info={NOMINAL_RATIO: 10}), self.POWER)
        events = [(1000, "frequency 2000 MHz"), (2000, "mwait for C3"), (2000, "sleep in C2"), (2000, "execution stops"),
                  (5000, "frequency 3000 MHz"), (5000, "wake from C2, deepest C2, by an interrupt"),
                  (7000, "frequency 1000 MHz")]
        for way in [[], *WAYS]:
            self.assertEqual(self.listed(capture, "--show-power-events", *way), events)
            tracks = self.tracks(capture, *way)
            self.assertEqual([(mark.start, mark.note) for mark in tracks["tid7, frequency"].marks],
                             [(1000, 2000), (5000, 3000), (7000, 1000)])
            self.assertEqual(spans(tracks["tid7, sleep"]), [("C2", 2000, 5000)])
        self.assertEqual(self.listed(capture), [])
        self.assertEqual(records(unspool("decode", capture, "--show-power-events").stdout),
                         records(unspool("decode", capture).stdout))

    def test_a_window_begins_with_the_frequency_that_held_before(self):
        tracks = self.tracks(self.capture(PerfData(), self.POWER), "--time", "3000ns,6500ns")
        self.assertEqual([(mark.start, mark.arguments) for mark in tracks["tid7, frequency"].marks],
                         [(3000, {"times the bus clock": 20}), (5000, {"times the bus clock": 30})])
        self.assertEqual(spans(tracks["tid7, sleep"]), [("C2", 3000, 5000)])

    def test_a_dump_with_no_clock_has_its_frequency_by_instructions(self):
        program = self.programs["x86_64"]
        at = {name: int(address, 16) for name, address in symbols(program).items()}
        dump = saved(self.folder, "dump", Pt(at).encode("psb cbr:8 psbend pge:_start TT cbr:9 TT end:done".split()))
        track = self.tracks("--raw", "pt", "--image", program, dump)["raw, frequency"]
        self.assertEqual([(mark.start, mark.note) for mark in track.marks], [(0, 8), (6, 9)])

    def test_a_thread_is_shown_as_blocked_or_preempted(self):
        data = PerfData()
        for cpu, time, misc in ((0, 900, 0), (0, 2000, SWITCH_OUT), (1, 3000, 0), (1, 4000, SWITCH_OUT | PREEMPTED),
                                (1, 5500, 0)):
            data.switch(cpu, 7, time, misc)
        capture = self.capture(data, self.POWER)
        tracks = self.tracks(capture)
        self.assertEqual(spans(tracks["app 7, switched out"]), [("blocked", 2000, 3000), ("preempted", 4000, 5500)])
        self.assertEqual([spans(tracks[f"cpu{cpu}, threads"]) for cpu in (0, 1)],
                         [[("app 7", 900, 2000)], [("app 7", 3000, 4000)]])
        self.assertRegex(unspool("decode", capture, "--show-switch-events").stdout,
                         r"(?s)switch in.*left\+.*switch out: .*switch in.*out, preempted: thread 7.*switch in.*right\+")

    def stacks(self, capture, *options):
        return [(mark.arguments["stack"], mark.arguments["certainty"])
                for mark in self.tracks(capture, *options)["app 7, samples"].marks]

    BOTH = [("leaf < left < _start", "exact"), ("leaf < right < _start", "exact")]

    def test_a_sample_has_the_stack_of_its_interrupt_and_not_that_of_its_time(self):
        """By their times, both samples come after `leaf` has returned."""
        script = ("psb tsc:1000 mode64 psbend pge:_start end:in_leaf pge:in_leaf TT tsc:1100 end:between tsc:50000 "
                  "pge:between end:in_leaf pge:in_leaf TT tsc:50100 end:done tsc:60000")
        capture = self.capture(Sampled(), script, samples=[("in_leaf", 1500), ("in_leaf", 50500)])
        for way in [[], ["--min-duration", "1s"], *WAYS]:
            self.assertEqual(self.stacks(capture, *way), self.BOTH)
        self.assertIn("2 samples of other events, of which 2 with an exact stack", self.said)
        self.assertEqual(self.stacks(capture, "--function", "right"), [("leaf < right", "exact")])
        self.assertEqual(self.stacks(capture, "--time", "40us,70us"), self.BOTH[1:])

    def test_the_handler_is_no_part_of_the_stack_on_arm(self):
        script = ("sync:_start time:1000 EE exception:14:in_leaf to:handler time:1100 exception:14:in_handler "
                  "on to:in_leaf time:9000 E to:in_left E to:between EE exception:14:in_leaf time:50000")
        capture = self.capture(Sampled(units=[etm_unit(0, config=1 << 11, ete=True, system_time=True)]), script,
                               "aarch64", [("in_leaf", 1500), ("in_leaf", 50500)])
        self.assertEqual([stack.split(" < ")[:2] for stack, _ in self.stacks(capture)], [["leaf", "left"], ["leaf", "right"]])
        self.assertEqual(self.stacks(capture)[0], self.BOTH[0])

    def test_a_sample_with_no_interrupt_is_a_guess_and_one_outside_the_trace_has_no_stack(self):
        script = "psb tsc:1000 mode64 psbend pge:_start TT T end:end_of_right tsc:2000 pge:end_of_right T end:done"
        capture = self.capture(Sampled(), script, samples=[("in_leaf", 1500), ("in_leaf", 9000000)])
        self.assertEqual(self.stacks(capture),
                         [("leaf < right < _start", "a guess"), ("unknown", "not in the decoded trace")])

    def test_the_samples_of_a_thread_that_was_never_traced_are_shown_too(self):
        data = Sampled()
        data.comm(8, "unseen")
        data.sample(0x1234, 1500, tid=8)
        capture = self.capture(data, "psb tsc:1000 mode64 psbend pge:_start end:in_leaf tsc:2000")
        self.assertEqual([mark.arguments["certainty"] for mark in self.tracks(capture)["unseen 8, samples"].marks],
                         ["not in the decoded trace"])
        self.assertEqual(self.tracks(capture, "--tid", 7), {})

    def test_what_cannot_be_shown_is_said(self):
        capture = self.capture(Sampled(tsc=False), "psb mode64 psbend pge:_start end:in_leaf", samples=[("in_leaf", 15)])
        self.assertEqual(self.tracks(capture), {})
        self.assertIn("samples of other events are left out", self.said)
        self.assertIn("no records of context switches", unspool("decode", capture, "--show-switch-events").stderr)
