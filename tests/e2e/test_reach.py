"""Call stacks are followed only as far back as they need, and come out as they do from the whole trace."""
import itertools
import json
import math
import re
import shlex

from emulation import PROGRAMS, build, runs_long
from harness import UNSPOOL, TestCase, records, run, unspool
from perf_data import FORK, TRUNCATED, Code, PerfData, pt_visit


def with_bytes_read(*arguments):
    """Linux adds what a process has read to its parent's count."""
    output, _, counts = run("sh", "-c", shlex.join(map(str, [UNSPOOL, *arguments])) + "; cat /proc/$$/io").stdout.partition("rchar: ")
    return output, int(counts.split()[0])


def stacks_in(folded, function):
    return {stack: count for stack, count in records(folded) if function in stack.split(";")}


def start_of(capture, function):
    return re.search(r"--time ([\d.]+),", unspool("report", "--function", function, capture).stdout)[1]


class Reach(TestCase):
    def relay(self, *arguments):
        capture = self.folder / f"relay{len(arguments)}.data"
        if not capture.exists():
            unspool("record", "--emulate", "-o", capture, build(self.folder, "x86_64", PROGRAMS / "relay.c", "-static"), *arguments)
        return capture

    def check_skips(self, capture, function, selection):
        """The selection must hold all that ran under the function."""
        whole, all_bytes = with_bytes_read("report", "--format", "folded", capture)
        part, some_bytes = with_bytes_read("report", "--format", "folded", capture, *selection)
        self.assertTrue(stacks_in(whole, function))
        self.assertEqual(stacks_in(part, function), stacks_in(whole, function))
        self.assertGreater(all_bytes - some_bytes, capture.stat().st_size / 4)

    @runs_long
    def test_a_thread_that_ended_before_the_window_is_skipped(self):
        capture = self.relay()
        self.check_skips(capture, "last", ["--time", start_of(capture, "last") + ","])

    @runs_long
    def test_a_parent_that_ended_is_not(self):
        capture = self.relay()
        listing = unspool("decode", capture, "--show", "insns", "-F", "itime,sym", "--time", start_of(capture, "last") + ",")
        start = max(time for time, place in records(listing.stdout) if place == "spin+0x0")
        folded = unspool("report", "--format", "folded", capture, "--time", f"{start},").stdout
        self.assertRegex(folded, r"(?m)^_start;.*;main;fork_twice;outlive;spin ")

    @runs_long
    def test_nor_is_one_that_left_a_task_suspended(self):
        capture = self.relay("switch")
        folded = unspool("report", "--format", "folded", capture, "--time", start_of(capture, "last") + ",").stdout
        self.assertRegex(folded, r"(?m)^task;pause_once;spin ")

    def visits(self, code, first, count):
        """A TSC packet follows the PSB packet's 16 bytes, and has 7 bytes of time."""
        visit = pt_visit(code.start, 1)
        return b"".join(visit[:17] + time.to_bytes(7, "little") + visit[24:] for time in range(first, first + count))

    def test_a_cpu_is_read_from_when_the_chosen_process_began(self):
        old, new, data = Code(self.folder, "old"), Code(self.folder, "new"), PerfData()
        for pid, code, time in (7, old, 10), (8, new, 200000):
            data.task(FORK, pid, 1, time)
            data.map(pid, code, time=time + 1)
            data.switch(0, pid, time + 2)
        data.trace(self.visits(old, 20, 150000) + self.visits(new, 200010, 500), cpu=0)
        self.check_skips(data.write(self.folder), "new", ["--pid", "8"])

    def test_trace_before_a_loss_is_skipped(self):
        old, new, data = Code(self.folder, "old"), Code(self.folder, "new"), PerfData()
        new.start += 0x10000
        data.map(7, old)
        data.map(7, new)
        for part in range(10):
            data.trace(self.visits(old, 1 + part * 15000, 15000), tid=7, flags=TRUNCATED)
        data.trace(self.visits(old, 190000, 10) + self.visits(new, 200000, 500), tid=7)
        capture = data.write(self.folder)
        self.check_skips(capture, "new", ["--time", "190005ns,"])
        output, size = with_bytes_read("last", capture)
        self.assertRegex(output, r"  new  ")
        self.assertLess(size, capture.stat().st_size / 2)


@runs_long
class Shortcuts(TestCase):
    """The traces are long enough for their middles to be passed over, where that gives the same stacks."""

    def capture(self, way, *options):
        if not hasattr(Shortcuts, "program"):
            Shortcuts.program = build(self.folder, "x86_64", PROGRAMS / "long_runs.c", "-static")
        capture = self.folder / f"{way}{len(options)}.data"
        unspool("record", "--emulate", "-o", capture, *options, "--", self.program, way)
        self.assertGreater(capture.stat().st_size, 1 << 20)
        return capture

    def check(self, capture, callers):
        """With a --time, `last` follows all the trace. Returns the options of a window at the end."""
        threads, whole = (json.loads(unspool("last", "--json", "-n", "0", capture, *more).stdout)["threads"]
                          for more in ([], ["--time", ",1000s"]))
        self.assertEqual(threads, whole)
        self.assertRegex(";".join(frame["function"] for frame in reversed(threads[-1]["stack"])), f"{callers};finish;_[eE]xit$")
        window = ["--time", start_of(capture, "sum_up") + ","]
        part, whole = (stacks_in(unspool("report", "--format", "folded", capture, *more).stdout, "sum_up") for more in (window, []))
        self.assertTrue(whole)
        self.assertEqual(part, whole)
        return window

    def assert_skips(self, capture, *command):
        self.assertLess(with_bytes_read(*command, capture)[1], with_bytes_read("report", "--total", capture)[1])

    def test_a_frame_that_stays_keeps_its_callers(self):
        self.check(self.capture("stays"), "^_start;.*;main;serve_twice")
        self.check(self.capture("thread"), ";start_thread;work;serve_twice")

    def test_nothing_before_a_return_to_the_start_up_code_is_read(self):
        capture = self.capture("returns")
        self.check(capture, "^_start;.*;exit;__run_exit_handlers")
        self.assert_skips(capture, "last", "-n", "0")

    def overflowing(self, periods):
        """The last quarter of each period is lost. It is prime, so that the trace resumes at varied places in the loop."""
        instructions = json.loads(unspool("stats", "--json", self.capture("stays")).stdout)["instructions"]
        period = next(n for n in itertools.count(int(instructions / periods)) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        return self.capture("stays", "--overflow-period", str(period))

    def test_nor_before_an_overflow(self):
        capture = self.overflowing(20.3)
        self.assert_skips(capture, "report", "--total", *self.check(capture, "^serve_twice"))
        self.assert_skips(capture, "last", "-n", "0")

    def test_an_overflow_in_the_middle_hides_the_callers(self):
        self.check(self.overflowing(1.7), "^serve_twice")

    def test_a_function_that_is_entered_again_has_other_callers(self):
        self.check(self.capture("moves"), ";main;serve_again;serve")
        self.check(self.capture("recurses"), ";main;serve;serve_again;serve")
        self.check(self.capture("jumps"), ";main;serve_again;serve")

    def test_a_forked_child_has_its_parents_callers(self):
        self.check(self.capture("forks"), "^_start;.*;main;serve_twice")

    def test_an_exec_begins_another_stack(self):
        self.check(self.capture("execs"), "^_start;[^;]*;[^;]*;exit;__run_exit_handlers")
