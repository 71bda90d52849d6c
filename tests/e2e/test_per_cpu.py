"""Per-CPU captures of processes that migrate, fork, exec and load different libraries at one address.

The truth is what QEMU saw each program run; build/timeshare plays those runs on a machine with several CPUs.
"""
from emulation import PROGRAMS, assert_same_flow, build, by_thread, flow_by_perf, record
from harness import RUNNABLE, TestCase, nanoseconds, records, run, stats, unspool


class Machine:
    architecture = None

    @classmethod
    def setUpClass(cls):
        super().setUpClass()

        def recording(name, *flags, arguments=()):
            return record(cls.folder, build(cls.folder, cls.architecture, PROGRAMS / name, *flags), *arguments)

        libraries = [build(cls.folder, cls.architecture, PROGRAMS / "library.c", "-shared", "-fPIC", f"-DROUNDS={n}",
                           "-Wl,-Ttext-segment=0x20000000")
                     for n in (1, 5)]
        loader = recording("loader.c", arguments=libraries * 2)
        cls.library_places = {line.split()[1] for line in loader.process.stdout.splitlines()}
        # These two have different code at the same addresses.
        sort, other = recording("sort.c", "-static"), recording("sort.c", "-static", "-O0")
        jobs = [[sort], [sort], [sort], [other, sort], [loader], [sort, other]]
        cls.jobs = ["+".join(str(act.capture) for act in job) for job in jobs]
        cls.jobs[1] = "%" + cls.jobs[1]
        cls.truth = {1000 + number: [address for act in job for flow in act.truth.values() for address in flow]
                     for number, job in enumerate(jobs)}
        cls.capture = cls.play("system-wide")

    @classmethod
    def play(cls, name, *options, jobs=None):
        capture = cls.folder / f"{name}.data"
        run(RUNNABLE / "timeshare", "-o", capture, "-C0", "-C2", "-C7", "-s700", *options, *jobs or cls.jobs)
        return capture

    def listing(self, *options, capture=None, fields="tid,ip"):
        done = unspool("decode", capture or self.capture, "--merge", "--strict", "--show", "insns", "--fields", fields,
                       *options)
        self.assertEqual(done.stderr, "")
        return records(done.stdout)

    def test_the_libraries_share_an_address(self):
        self.assertEqual(len(self.library_places), 1)

    def test_each_thread_has_its_true_instructions(self):
        assert_same_flow(by_thread(self.listing()), self.truth)

    def test_the_same_when_tasks_are_traced(self):
        assert_same_flow(by_thread(self.listing(capture=self.play("tasks", "-t"))), self.truth)

    def test_counts_do_not_depend_on_the_chunks(self):
        for options in (["-j1"], ["-j3", "--chunk-size", "2000"]):
            result = stats(self.capture, *options)
            self.assertEqual((result["instructions"], result["gaps"]), (sum(map(len, self.truth.values())), 0))
            self.assertEqual([stream["name"] for stream in result["streams"]], ["cpu0", "cpu2", "cpu7"])

    def test_threads_are_selected(self):
        sizes = {tid: len(flow) for tid, flow in self.truth.items()}
        for options, tids in ((["--tid", "1001,1003"], [1001, 1003]), (["--pid", "1000"], [1000, 1001]),
                              (["--comm", "loader"], [1004])):
            self.assertEqual(stats(self.capture, *options)["instructions"], sum(sizes[tid] for tid in tids), options)

    def test_time_runs_forwards_and_selects(self):
        rows = self.listing("--pid", "1003", fields="itime,stream,ip")
        times = [nanoseconds(row[0]) for row in rows]
        self.assertEqual(times, sorted(times))
        self.assertEqual({row[1] for row in rows}, {"cpu0", "cpu2", "cpu7"})
        first, last = times[len(rows) // 2], times[len(rows) * 2 // 3]
        self.assertEqual(self.listing("--pid", "1003", "--time", f"{first}ns,{last}ns", "--chunk-size", "2000",
                                      fields="itime,stream,ip"),
                         [row for row, time in zip(rows, times) if first <= time <= last])


class IntelPT(Machine, TestCase):
    architecture = "x86_64"

    def test_perf_agrees(self):
        for capture in (self.capture, self.play("for-perf", "-t")):
            assert_same_flow(flow_by_perf(capture), self.truth, "perf")


class CoreSight(Machine, TestCase):
    architecture = "aarch64"

    def test_perf_agrees_where_no_code_is_replaced(self):
        """perf goes wrong in the processes that exec or unload a library, and newer versions then lose the CPU's other
        threads too."""
        assert_same_flow(flow_by_perf(self.play("unchanging", jobs=self.jobs[:3])),
                         {tid: self.truth[tid] for tid in (1000, 1001, 1002)}, "perf")
