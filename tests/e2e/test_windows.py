"""Windows of trace: pauses that the recorder or another event made, and trace in samples."""
import fxt
from emulation import symbols
from harness import TestCase, stats, unspool
from invariance import WAYS, assert_decodes_alike
from packet_words import Etm4, Pt
from perf_data import (ATTR, RAW, SAMPLE, SAMPLE_TYPE, USER, PerfData, Sampled, assemble, decode, etm_unit, function,
                       padded, record, words)

COLLISION, PAUSE = 8, 1 << 32
SAMPLE_CALLCHAIN, SAMPLE_AUX = 1 << 5, 1 << 20
PAUSES, RESUMES, PER_CPU = 2, 4, 9


class Calls(TestCase):
    """`outer` calls `early` and then `late`."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.programs = {}
        for architecture, call in ("x86_64", "call"), ("aarch64", "bl"):
            source = (function("_start", f"{call} early", "back:", f"{call} late", "done:", "nop") +
                      function("early", "nop", "in_early:", "nop", "ret") +
                      function("late", "nop", "in_late:", "nop", "ret"))
            cls.programs[architecture] = assemble(cls.folder, architecture, source, "-static")

    def begin(self, data, architecture="x86_64"):
        self.at = {name: int(address, 16) for name, address in symbols(self.programs[architecture]).items()}
        data.comm(7, "app")
        data.mmap(7, self.programs[architecture], 0x400000, 0x10000)
        return data

    def pt(self, script):
        return Pt(self.at).encode(script.split())

    def stacks(self, capture, *options, **more):
        text = unspool("report", capture, "--format", "folded", *options, **more).stdout
        return [line for line in text.splitlines() if not line.startswith("#")]

    def assert_not_joined(self, capture, **more):
        stacks = self.stacks(capture, "--strict", **more)
        self.assertTrue(any("late" in stack for stack in stacks))
        self.assertEqual([stack for stack in stacks if "early" in stack and "late" in stack], [])

    FIRST = "psb tsc:1000 mode64 psbend pge:_start end:in_early "
    SECOND = "tsc:9000 pge:late end:in_late tsc:9100"

    def paused_pt(self, second, tsc=True):
        data = self.begin(PerfData(tsc=tsc))
        data.trace(self.pt(self.FIRST), tid=7, time=2000)
        data.aux_record(0, 0, PAUSE, 7, time=2000)
        data.trace(self.pt(second), tid=7)
        capture = data.write(self.folder)
        self.assertEqual((stats(capture)["instructions"], stats(capture)["gaps"]), (3, 0))
        return capture

    def test_a_pause_in_pt_ends_the_stacks(self):
        capture = self.paused_pt("psb tsc:8500 mode64 psbend " + self.SECOND)
        self.assert_not_joined(capture)
        self.assertEqual(unspool("decode", capture).stdout.count("tracing was paused"), 1)

    def assert_one_pause(self, capture):
        self.assert_not_joined(capture)
        totals, listing = assert_decodes_alike(capture)
        self.assertEqual(listing.count("tracing was paused"), 1)
        self.assertEqual((totals["gaps"], decode(capture)[1]), (0, ""))

    def test_a_pause_with_no_sync_point_is_found_by_its_time(self):
        capture = self.paused_pt(self.SECOND)
        self.assert_one_pause(capture)
        unspool("timeline", capture, "-o", self.folder / "pause.fxt")
        track = fxt.read(self.folder / "pause.fxt")[7]
        self.assertEqual([(item.name, item.end < 2000) for item in track.slices],
                         [("_start", True), ("early", True), ("late", False)])
        self.assertEqual(["tracing was paused" in mark.note for mark in track.marks], [True])

    def test_a_pause_that_an_event_made_is_found_by_its_time(self):
        data = self.begin(Sampled(aux_action=PAUSES))
        data.sample(self.at["in_early"], 1500)
        data.trace(self.pt(self.FIRST + self.SECOND), tid=7)
        self.assert_one_pause(data.write(self.folder))

    def test_a_pause_with_no_sync_point_and_no_time_is_found_between_the_aux_records(self):
        self.assert_one_pause(self.paused_pt(self.SECOND, tsc=False))

    def test_without_time_a_stack_goes_on_where_there_was_no_pause(self):
        data = self.begin(PerfData(tsc=False))
        data.trace(self.pt("psb mode64 psbend pge:_start end:early"), tid=7, time=1000)
        data.trace(self.pt("pge:early end:in_early"), tid=7, time=2000)
        data.aux_record(0, 0, PAUSE, 7, time=2000)
        data.trace(self.pt("pge:late end:in_late"), tid=7)
        self.assertEqual(sorted(self.stacks(data.write(self.folder))), ["_start 1", "_start;early 1", "late 1"])

    def assert_cut_wherever_tracing_stopped(self, capture):
        self.assert_not_joined(capture)
        self.assertEqual(assert_decodes_alike(capture)[0]["gaps"], 0)
        self.assertIn("call stacks end wherever it stopped", decode(capture)[1])

    def test_a_pause_that_cannot_be_placed_may_be_wherever_pt_stopped(self):
        data = self.begin(Sampled(aux_action=PAUSES, tsc=False))
        data.sample(self.at["in_early"], 1500)
        data.trace(self.pt("psb mode64 psbend pge:_start end:in_early pge:late end:in_late"), tid=7)
        self.assert_cut_wherever_tracing_stopped(data.write(self.folder))

    def test_so_may_the_pause_for_a_snapshot(self):
        data = self.begin(PerfData(tsc=False, snapshot=True))
        data.trace(padded(self.pt("psb mode64 psbend pge:_start end:in_early")), tid=7, time=2000)
        data.aux_record(0, 0, PAUSE, 7, time=2000)
        data.trace(self.pt("pge:late end:in_late"), tid=7)
        self.assert_cut_wherever_tracing_stopped(data.write(self.folder))

    def test_a_pause_that_cannot_be_placed_may_be_at_any_trace_on(self):
        data = self.begin(Sampled(aux_action=PAUSES, units=[etm_unit(0, ete=True)]), "aarch64")
        data.sample(self.at["in_early"], 1500)
        script = "sync:_start E exception:14:in_early async_ info on el0 to:late exception:14:in_late"
        data.trace(Etm4(self.at).encode(script.split()), 7, -1, RAW)
        self.assert_cut_wherever_tracing_stopped(data.write(self.folder))

    def test_a_sync_point_ends_no_stack_where_pauses_cannot_be_placed(self):
        data = self.begin(Sampled(aux_action=PAUSES, tsc=False))
        data.sample(self.at["in_early"], 1500)
        data.trace(self.pt("psb mode64 psbend pge:_start psb mode64 fup:early psbend end:in_early"), tid=7)
        capture = data.write(self.folder)
        for way in [[], *WAYS]:
            self.assertEqual(sorted(self.stacks(capture, *way)), ["_start 1", "_start;early 1"])

    def with_another_thread(self, data):
        """Thread 7 leaves CPU 0 to thread 8 at 1500, and is on CPU 1 from 8000. Returns the trace of both CPUs."""
        data.comm(8, "other")
        data.mmap(8, self.programs["x86_64"], 0x400000, 0x10000)
        for cpu, tid, time in (0, 7, 500), (0, 8, 1500), (1, 7, 8000):
            data.switch(cpu, tid, time)
        return (self.pt(self.FIRST + "tsc:1600 pge:in_early end:in_early"),
                self.pt("psb tsc:8500 mode64 psbend " + self.SECOND))

    def test_a_pause_ends_the_stack_of_a_thread_that_was_not_running(self):
        for is_paused in True, False:
            data = self.begin(PerfData())
            first, second = self.with_another_thread(data)
            data.trace(first, 8, 0, time=2000)
            if is_paused:
                data.aux_record(0, 0, PAUSE, 8, time=2000)
            data.trace(second, 7, 1)
            stacks = self.stacks(data.write(self.folder))
            self.assertEqual(any("_start" in stack and "late" in stack for stack in stacks), not is_paused)

    def test_a_thread_that_visits_a_paused_cpu_loses_its_stack(self):
        data = self.begin(Sampled(aux_action=PAUSES))
        first, second = self.with_another_thread(data)
        data.sample(0, 100, tid=8, cpu=2)
        data.switch(2, 7, 3000)
        data.trace(first, 8, 0, time=2000)
        data.trace(second, 7, 1)
        self.assert_not_joined(data.write(self.folder))

    def test_a_thread_stays_paused_on_a_cpu_on_which_another_was_resumed(self):
        for traces_cpus in False, True:
            data = self.begin(Sampled(aux_action=PAUSES))
            data.records.insert(0, record(ATTR, Sampled(aux_action=RESUMES).second + words(3)))
            first, second = self.with_another_thread(data)
            data.sample(0, 100, tid=7, cpu=2)
            data.records.append(record(SAMPLE, words(3, 0, 8 << 32 | 8, 200, 2), USER))
            data.switch(2, 7, 3000)
            data.trace(first, -1 if traces_cpus else 8, 0, time=2000)
            data.trace(second, -1 if traces_cpus else 7, 1)
            stacks = self.stacks(data.write(self.folder))
            self.assertEqual(any("_start" in stack and "late" in stack for stack in stacks), traces_cpus)

    def test_a_stack_does_not_go_on_in_the_sample_of_another_cpu(self):
        data = self.begin(Sampled(SAMPLE_TYPE | SAMPLE_AUX, info={PER_CPU: 1}))
        for cpu, trace in enumerate(map(padded, self.with_another_thread(data))):
            data.sample(0, 2000 + 8000 * cpu, words(len(trace)) + trace, tid=8 - cpu, cpu=cpu)
        self.assert_not_joined(data.write(self.folder))

    def test_coresight_has_a_gap_only_where_the_pause_was_not_planned(self):
        for flags, gaps in (PAUSE, 0), (PAUSE | COLLISION, 1):
            data = self.begin(PerfData([etm_unit(0, ete=True)]), "aarch64")
            data.trace(Etm4(self.at).encode("sync:_start E exception:14:in_early".split()), 7, 0, RAW, time=20)
            data.aux_record(0, 0, flags, 7, time=20)
            data.trace(Etm4(self.at).encode("sync:late exception:14:in_late".split()), 7, 0, RAW, time=90)
            capture = data.write(self.folder)
            self.assert_not_joined(capture, status=3 if gaps else 0)
            self.assertEqual(stats(capture)["gaps"], gaps)

    def test_trace_in_samples_is_read_once_and_is_no_damage(self):
        data = self.begin(Sampled(SAMPLE_TYPE | SAMPLE_CALLCHAIN | SAMPLE_AUX))
        first = b"\x06" * 8 + padded(self.pt(self.FIRST))
        for time, trace in [(2000, first), (3000, first[8:] + padded(self.pt("pge:in_early end:in_early"))),
                            (9500, padded(self.pt("TT psb tsc:8000 mode64 psbend " + self.SECOND)))]:
            data.sample(0, time, words(2, 11, 12, len(trace)) + trace)
        capture = data.write(self.folder)
        self.assertEqual(decode(capture, "--strict")[0], ["_start+0x0", "early+0x0", "late+0x0"])
        self.assert_not_joined(capture)

    def test_a_large_sample_may_hold_all_of_a_small_one_before_it(self):
        data = self.begin(Sampled(SAMPLE_TYPE | SAMPLE_AUX))
        before, small = padded(self.pt(self.FIRST)), padded(self.pt("psb tsc:8000 mode64 psbend " + self.SECOND))
        for time, trace in (9500, small), (9900, before + small + padded(self.pt(f"pge:done end:{self.at['done'] + 1}"))):
            data.sample(0, time, words(len(trace)) + trace)
        self.assertEqual(decode(data.write(self.folder), "--strict")[0], ["late+0x0", "_start+0xa"])

    def test_a_sample_with_no_sync_point_is_named(self):
        data = self.begin(Sampled(SAMPLE_TYPE | SAMPLE_AUX))
        for time, trace in (2000, padded(self.pt(self.FIRST))), (9500, padded(self.pt(self.SECOND))):
            data.sample(0, time, words(len(trace)) + trace)
        rows, said = decode(data.write(self.folder))
        self.assertEqual(rows, ["_start+0x0", "early+0x0"])
        self.assertIn("some samples holds no sync point", said)
