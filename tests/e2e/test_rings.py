"""How trace is laid out in a perf.data: snapshot mode, lost data, and CoreSight's headers, trace IDs and formats."""
import itertools

from harness import TestCase, stats, unspool
from packet_words import Ptm
from perf_data import (ARCH, HW_ID, ITRACE_START, LOST, OVERWRITE, RAW, SAME_CONTEXT, TRUNCATED, Code, PerfData, decode,
                       etm_unit, etm_visit, frames, names, padded, pt_visit, saved, words)

RING_SIZE = 512
CONTEXT_IDS, TIMESTAMPS = 1 << 6, 1 << 11
PARTIAL, COLLISION = 4, 8


class PtSnapshots(TestCase):
    """Visit number n has the timestamp n. The ring buffer has room for 10.7 visits."""

    VISIT_SIZE = 48

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.code = Code(cls.folder, "alpha")

    def visits_after(self, *heads, growing=False):
        """Takes a snapshot, as perf does, each time that the trace has grown to one of the sizes in `heads`."""
        trace = b"".join(pt_visit(self.code.start, n).ljust(self.VISIT_SIZE, b"\0") for n in range(1, 100))
        data, old = PerfData(snapshot=True), 0
        data.map(7, self.code)
        for head in heads:
            start = head - RING_SIZE if head >= RING_SIZE else old
            data.aux_record(head % RING_SIZE, 0, OVERWRITE, 7)
            data.buffer(trace[start:head], start if growing else start % RING_SIZE, tid=7)
            old = head
        capture = data.write(self.folder)
        rows, said = decode(capture, fields="time,sym")
        visits = [int(row.split()[0][2:]) for row in rows[::4]]
        self.assertEqual([row.split()[1] for row in rows], self.code.names * len(visits))
        return visits, "trace was lost" in said

    def test_one_that_has_not_wrapped(self):
        self.assertEqual(self.visits_after(240), ([1, 2, 3, 4, 5], False))

    def test_one_that_has_wrapped_begins_at_its_first_sync_point(self):
        self.assertEqual(self.visits_after(960), (list(range(11, 21)), False))

    def test_overlapping_ones_give_each_instruction_once(self):
        for growing in (False, True):
            self.assertEqual(self.visits_after(960, 1200, 1200, 1680, growing=growing), (list(range(11, 36)), False))

    def test_overlaps_that_begin_before_the_wrap_and_within_packets(self):
        self.assertEqual(self.visits_after(123, 301, 750, 1200), (list(range(1, 26)), False))

    def test_distant_ones_have_a_gap_between(self):
        self.assertEqual(self.visits_after(960, 2400), ([*range(11, 21), *range(41, 51)], True))
        self.assertEqual(self.visits_after(960, 960 + 3 * RING_SIZE), ([*range(11, 21), *range(43, 53)], True))

    def test_like_bytes_are_no_overlap_where_the_offsets_rule_it_out(self):
        data, trace = PerfData(snapshot=True), pt_visit(self.code.start).ljust(64, b"\0") * 8
        data.map(7, self.code)
        for offset in (0, RING_SIZE + 128):
            data.buffer(trace, offset, tid=7)
        self.assertEqual(decode(data.write(self.folder))[0], self.code.names * 16)


class PtLosses(TestCase):
    def test_each_flag_of_loss_is_a_gap_wherever_it_comes(self):
        code = Code(self.folder, "alpha")
        visit = padded(pt_visit(code.start))
        for flag, cpu in itertools.product((TRUNCATED, PARTIAL, COLLISION), (-1, 300)):
            for lossy in range(3):
                data = PerfData()
                data.map(7, code)
                for index in range(3):
                    data.trace(b"" if index == lossy else visit, 7, cpu, flag if index == lossy else 0)
                found = stats(data.write(self.folder))
                self.assertEqual((found["instructions"], found["gaps"]), (8, 1))


class CoreSight(TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.code = Code(cls.folder, "alpha", "aarch64")

    def make(self, units, **options):
        data = PerfData(units, **options)
        data.map(7, self.code)
        return data

    def visit(self, count, **options):
        """Runs the first `count` instructions."""
        return etm_visit(self.code.start, tid=7, size=4 * count, **options)

    def counts(self, data):
        result = stats(data.write(self.folder))
        self.assertEqual(result["gaps"], 0)
        return {stream["name"]: stream["instructions"] for stream in result["streams"]}

    def test_header_versions_with_legacy_ids_and_a_shared_sink(self):
        for version in (0, 1, 2):
            data = self.make([etm_unit(cpu, config=CONTEXT_IDS, version=version) for cpu in (1, 5, 47)],
                             version=version)
            data.trace(frames((0x12, self.visit(1)), (0x6E, self.visit(3)), (0x1A, self.visit(2))), cpu=5)
            self.assertEqual(self.counts(data), {"cpu1": 1, "cpu5": 2, "cpu47": 3})
        self.assertIn("has version 3",
                      unspool("stats", self.make([etm_unit(0)], version=3).write(self.folder), status=1).stderr)

    def test_legacy_ids_past_cpu_47(self):
        for header_id in (lambda cpu: 0x10 + 2 * (cpu % 48)), (lambda cpu: 0x10 + 2 * cpu):
            data = self.make([etm_unit(cpu, header_id(cpu), CONTEXT_IDS) for cpu in range(80)])
            for count, cpu in enumerate((6, 48, 60, 70), 1):
                data.trace(frames(((0x10 + 2 * cpu) & 0x7F, self.visit(count))), cpu=cpu)
            self.assertEqual(self.counts(data), {"cpu6": 1, "cpu48": 2, "cpu60": 3, "cpu70": 4})

        data = self.make([etm_unit(cpu, config=CONTEXT_IDS) for cpu in (0, 48, 56)])
        data.trace(frames((0x70, self.visit(2))), cpu=48)
        data.trace(frames((0, self.visit(1))), cpu=56)
        rows, said = decode(data.write(self.folder), "--strict", fields="stream", status=3)
        self.assertEqual(rows, ["cpu48"] * 2)
        self.assertIn("CPU 56 has no valid trace ID", said)

        data = self.make([etm_unit(cpu, config=CONTEXT_IDS) for cpu in (0, 50)])
        data.trace(frames((0x10, self.visit(2))), cpu=50)
        self.assertIn("CPU 50 has the reserved trace ID 0x74", decode(data.write(self.folder), "--strict", status=3)[1])

    def test_each_flag_of_loss_is_a_gap(self):
        for flag in TRUNCATED, PARTIAL, COLLISION:
            for last in self.visit(2), b"":
                data = self.make([etm_unit(0, config=CONTEXT_IDS, ete=True)])
                data.trace(self.visit(1), cpu=0, flags=RAW)
                data.trace(last, cpu=0, flags=RAW | flag)
                data.trace(self.visit(3), cpu=0, flags=RAW)
                self.assertEqual(stats(data.write(self.folder))["gaps"], 1)

    def test_a_loss_is_a_gap_even_if_none_of_the_ring_s_own_trace_is_left(self):
        others, nothing = frames((0x12, self.visit(2))), frames((0, bytes(14)))
        for flag in TRUNCATED, PARTIAL, COLLISION:
            for left, cpu, stream in (others, 0, "cpu0"), (nothing, 0, "cpu0"), (nothing, -1, "tid7"):
                data = self.make([etm_unit(cpu, config=CONTEXT_IDS) for cpu in (0, 1)])
                for time, (trace, flags) in enumerate([(frames((0x10, self.visit(1))), 0), (left, flag),
                                                       (frames((0x10, self.visit(3))), 0)], 1):
                    data.trace(trace, 7, cpu, flags, time)
                found = stats(data.write(self.folder), "--stream", stream)
                self.assertEqual((found["instructions"], found["gaps"]), (4, 1))

    def test_a_loss_within_a_snapshot_is_a_gap_and_one_before_it_is_none(self):
        data = self.make([etm_unit(0, config=CONTEXT_IDS, ete=True)], snapshot=True)
        visit = self.visit(2).ljust(64, b"\x70")
        for end, size, flags in (64, 0, TRUNCATED), (1064, 64, 0), (1064, 0, TRUNCATED), (1128, 64, 0):
            data.aux_record(end, size, RAW | OVERWRITE | flags, 7, time=end + (size == 0))
        data.buffer(2 * visit, 1000, 7, 0)
        found = stats(data.write(self.folder))
        self.assertEqual((found["instructions"], found["gaps"]), (4, 1))

    def test_a_repeated_id_in_a_shared_sink_is_that_of_the_cpu_that_traced(self):
        for started, expected, is_guess in ([70], "cpu70", False), ([6], "cpu6", False), ([6, 70], "cpu6", True):
            data = self.make([etm_unit(cpu, config=CONTEXT_IDS) for cpu in range(80)])
            for cpu in started:
                data.add(ITRACE_START, words(7 << 32 | 7), pid=7, cpu=cpu)
            data.trace(frames((0x12, self.visit(1)), (0x1C, self.visit(2))), cpu=1)
            self.assertEqual(self.counts(data), {"cpu1": 1, expected: 2})
            self.assertEqual("several CPUs have trace ID 0x1c" in decode(data.write(self.folder))[1], is_guess)

    def test_hardware_ids_that_are_global(self):
        data = self.make([etm_unit(cpu, 1 << 31 | 0x10 + 2 * cpu, CONTEXT_IDS) for cpu in (0, 1)], version=2)
        data.trace(frames((0x12, self.visit(1)), (0x10, self.visit(2))), cpu=0)
        data.add(HW_ID, words(0x12), cpu=0)
        data.add(HW_ID, words(0x10), cpu=1)
        self.assertEqual(self.counts(data), {"cpu0": 1, "cpu1": 2})

    def test_hardware_ids_that_are_by_sink(self):
        data = self.make([etm_unit(cpu, config=CONTEXT_IDS) for cpu in range(4)], version=2)
        for cpu in range(4):
            data.add(HW_ID, words(1 << 56 | (0xA + cpu // 2) << 8 | 1 + cpu % 2), cpu=cpu)
        data.trace(frames((1, self.visit(1)), (2, self.visit(2))), cpu=0)
        data.trace(frames((1, self.visit(3)), (2, self.visit(4))), cpu=3)
        self.assertEqual(self.counts(data), {"cpu0": 1, "cpu1": 2, "cpu2": 3, "cpu3": 4})

    def test_an_id_of_no_cpu_is_named(self):
        data = self.make([etm_unit(cpu, config=CONTEXT_IDS) for cpu in (0, 1)])
        data.trace(frames((0x10, self.visit(1)), (0x33, self.visit(2))), cpu=0)
        self.assertIn("trace ID 0x33 belongs to no CPU", decode(data.write(self.folder))[1])

    def test_raw_data_from_trbe(self):
        data = self.make([etm_unit(cpu, config=CONTEXT_IDS, ete=True) for cpu in (0, 3)], version=2)
        for cpu, count in ((0, 1), (3, 2), (0, 3)):
            data.trace(self.visit(count), cpu=cpu, flags=RAW)
        self.assertEqual(self.counts(data), {"cpu0": 4, "cpu3": 2})

    def timed_visits(self, count):
        """Returns `count` visits with timestamps. Each takes 64 bytes of frames."""
        return b"".join(frames((0x10, self.visit(1, time=n).ljust(56, SAME_CONTEXT))) for n in range(1, count + 1))

    def times(self, data):
        rows, said = decode(data.write(self.folder), fields="time")
        return [int(row[2:]) for row in rows], said.count("trace was lost")

    def test_snapshots(self):
        """The ring buffer has room for 8 visits, and each AUX record covers 3. Older kernels give only offsets within
        the ring, which wrap around."""
        trace = self.timed_visits(40)
        for heads, expected in (([12], ([*range(5, 13)], 0)), ([12, 15], ([*range(5, 16)], 0)),
                                ([12, 30], ([*range(5, 13), *range(23, 31)], 1))):
            for growing in (True, False):
                data = self.make([etm_unit(0, config=CONTEXT_IDS | TIMESTAMPS)], snapshot=True)
                for end in range(3, heads[-1] + 1, 3) if growing else ():
                    data.aux_record(64 * end, 64 * 3, OVERWRITE, time=end)
                for head in heads:
                    start = 64 * head - RING_SIZE
                    data.buffer(trace[start:64 * head], start if growing else start % RING_SIZE, cpu=0)
                self.assertEqual(self.times(data), expected, (heads, growing))

    def test_what_remains_of_an_aux_record_is_used(self):
        data = self.make([etm_unit(0, config=CONTEXT_IDS | TIMESTAMPS)])
        trace = self.timed_visits(4)
        data.aux_record(0, len(trace))
        data.buffer(trace[64:128], 64, cpu=0)
        data.buffer(trace[192:], 192, cpu=0)
        self.assertEqual(self.times(data), ([2, 4], 1))
        self.assertEqual(stats(data.write(self.folder))["gaps"], 2)

    def test_trace_whose_records_were_lost_is_used(self):
        data = self.make([etm_unit(0, config=CONTEXT_IDS | TIMESTAMPS)])
        data.add(LOST, words(1, 1))
        data.aux_record(64, 64, TRUNCATED)
        data.buffer(self.timed_visits(3), 0, cpu=0)
        self.assertEqual(self.times(data), ([1, 2, 3], 1))

    def test_a_thread_s_ring_follows_it_over_cpus(self):
        data = self.make([etm_unit(0), etm_unit(1)])
        data.trace(frames((0x10, self.visit(4))), tid=7)
        data.trace(frames((0x12, self.visit(4))), tid=7)
        self.assertEqual(names(data.write(self.folder), fields="stream,sym"),
                         [f"tid7 {name}" for name in self.code.names * 2])

    def test_a_32_bit_kernel_has_the_thread_s_id_above_the_asid(self):
        for machine, context_id in ("armv7l", 7 << 8 | 0x2A), ("armv8l", 7), ("aarch64", 7):
            data = self.make([etm_unit(0, config=CONTEXT_IDS)])
            data.describe(ARCH, machine)
            data.trace(frames((0x10, etm_visit(self.code.start, tid=context_id))), cpu=0)
            self.assertEqual(names(data.write(self.folder), fields="tid"), ["7"] * 4)

    def test_so_it_has_in_ptm(self):
        code = saved(self.folder, "code", bytes.fromhex("feffff0a"))
        trace = Ptm({}).encode(["async_"]) + bytes.fromhex("08 00100000 21 2a070000") + Ptm({}).encode(["E"])
        self.assertEqual(names(saved(self.folder, "dump", trace), "--raw", "ptm", "--reg", "ETMCR=0xc000", "--image",
                               f"{code}@0x1000", fields="tid"), ["7"])

    def test_what_trbe_pads_with_is_no_trace(self):
        data, visit = self.make([etm_unit(0, config=CONTEXT_IDS, ete=True)]), self.visit(4)
        data.aux_record(0, len(visit), RAW)
        data.aux_record(128, len(visit), RAW)
        data.buffer(visit.ljust(128, b"\x70") + visit, 0, cpu=0)
        self.assertEqual(self.counts(data), {"cpu0": 8})
