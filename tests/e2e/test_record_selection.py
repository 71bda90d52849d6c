"""--snapshot, --trigger and --filter under emulation, each compared with what really ran."""
import re
import subprocess
import time

from emulation import GAP, PROGRAMS, SOURCES, assert_same_flow, build, event_of, record, symbols
from harness import UNSPOOL, TestCase, run, stats, unspool

FEW_UNITS = [("x86_64", "intel_pt", ""), ("aarch64", "cs_etm", ""), ("thumb", "cs_etm", "ptm")]


# The handler is quick, and the function that it interrupts goes on for long.
QUICK_HANDLER = """#include <signal.h>
volatile int count;
void on_trap(int number) { count++; }
int main(void) { signal(SIGTRAP, on_trap); __asm__ volatile("int3"); while (count < 10000) count++; }
"""


def parts_of(recording):
    """Returns where in the true flow each unbroken part of the decoded one ends, and the true flow."""
    (truth,), (decoded,) = recording.truth.values(), recording.decoded().values()
    whole, ends, at = f" {' '.join(truth)} ", [], 0
    for part in filter(str.strip, " ".join(decoded).split(GAP)):
        at = whole.index(f" {part.strip()} ", at) + len(part.strip())
        ends.append(whole.count(" ", 0, at))
    return ends, truth


class Selection(TestCase):
    def record(self, unit, *options):
        self.program = build(self.folder, unit[0], PROGRAMS / "slow_calls.c", "-static")
        return record(self.folder, self.program, event=event_of(*unit[1:]), options=options)

    def extent_of(self, function):
        size = re.search(rf" (\d+) FUNC .* {function}\n", run("readelf", "--syms", "--wide", self.program).stdout)[1]
        start = int(symbols(self.program)[function], 16)
        return range(start, start + int(size))

    def test_a_snapshot_has_the_last_moments(self):
        for unit in FEW_UNITS:
            with self.subTest(unit):
                recording = self.record(unit, "--snapshot", "-m", ",4K")
                ends, truth = parts_of(recording)
                self.assertEqual(ends, [len(truth)])
                self.assertIn(stats(recording.capture)["streams"][0]["bytes"], range(3000, 4200))
                self.assertIn("in 1 snapshot", recording.process.stderr)

    def test_sigusr2_takes_a_snapshot(self):
        program, capture = build(self.folder, "x86_64", PROGRAMS / "slow_calls.c", "-static"), self.folder / "signal.data"
        with subprocess.Popen([UNSPOOL, "record", "--emulate", "-S", "-m", ",8K", "-o", capture, program, "signal"],
                              stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as recorder:
            deadline = time.monotonic() + 100
            while not (capture.exists() and capture.stat().st_size > 7000) and time.monotonic() < deadline:
                time.sleep(0.02)
            self.assertIn("in 2 snapshots", recorder.communicate("\n")[1])
        self.assertIn(stats(capture)["streams"][0]["bytes"], range(12000, 16400))

    def test_a_trigger_keeps_what_led_up_to_each_call(self):
        for unit, source in zip(FEW_UNITS, SOURCES[::-1] * 3):
            with self.subTest(unit):
                recording = self.record(unit, "--trigger", "rare", "-m", ",4K", *source)
                ends, truth = parts_of(recording)
                self.assertEqual([symbols(self.program)["rare"] in truth[end - 8:end] for end in ends], [True, True])

    def test_a_threshold_keeps_what_led_up_to_the_end_of_each_slower_call(self):
        for unit in FEW_UNITS:
            with self.subTest(unit):
                recording = self.record(unit, "--trigger", "handle>20us", "-m", ",4K")
                ends, truth = parts_of(recording)
                entry = symbols(self.program)["handle"]
                self.assertEqual([truth[:end].count(entry) for end in ends], [51, 151])
                for end in ends:
                    returned = [int(address, 16) in self.extent_of("serve") for address in truth[end - 8:end + 1]]
                    self.assertEqual((returned[0], any(returned)), (False, True))

    def test_a_snapshot_may_be_delayed_and_be_the_last(self):
        for options, hits, delay in [(["--max-snapshots", "1"], 1, 0), (["--trigger-delay", "20us"], 2, 20000),
                                     (["--trigger-delay", "20us", "--max-snapshots", "1"], 1, 20000)]:
            with self.subTest(options):
                ends, truth = parts_of(self.record(FEW_UNITS[0], "--trigger", "rare", "-m", ",4K", *options))
                entry = symbols(self.program)["rare"]
                calls = [at for at, address in enumerate(truth) if address == entry]
                self.assertEqual(len(ends), hits)
                for call, end in zip(calls, ends):
                    self.assertIn(end - call - delay, range(10000 if delay else 10))

    def test_a_delay_ends_with_the_thread(self):
        recording = self.record(FEW_UNITS[0], "--trigger", "rare", "--trigger-delay", "1s", "-m", ",4K")
        ends, truth = parts_of(recording)
        self.assertEqual(ends, [len(truth)])
        self.assertNotIn("never hit", recording.process.stderr)

    def compile(self, name, text, *flags):
        run("x86_64-linux-gnu-gcc", "-static", "-xc", "-", "-o", self.folder / name, *flags, input=text)
        return self.folder / name

    def test_a_signal_handler_is_timed_by_itself(self):
        program = self.compile("trap", QUICK_HANDLER)
        for source in SOURCES:
            for trigger, is_hit in ("on_trap>1us", False), ("on_trap>2ns", True), ("main>10us", True):
                done = unspool("record", "--emulate", *source, "--trigger", trigger, program, cwd=self.folder)
                self.assertEqual("never hit" not in done.stderr, is_hit, (source, trigger))

    def test_a_filter_on_a_program_that_is_built_again(self):
        for flags, status in ([], 0), (["-O1"], 3):
            self.compile("app", QUICK_HANDLER)
            self.compile("next", QUICK_HANDLER, *flags)
            done = unspool("record", "--emulate", "--only", "./app", "--filter", "filter main", "sh", "-c",
                           "./app; mv next app; ./app", cwd=self.folder)
            self.assertEqual("app changed during the recording" in done.stderr, status != 0)
            unspool("stats", "--strict", cwd=self.folder, status=status)

    def test_a_trigger_that_is_missed_is_reported(self):
        for trigger, outcome in ("handle>1s", "hit"), ("absent", "found"), ("handle@libc", "found"):
            recording = self.record(FEW_UNITS[0], "--trigger", trigger, "-m", ",4K")
            self.assertIn(f"{trigger} was never {outcome}, so the last moments", recording.process.stderr)
            ends, truth = parts_of(recording)
            self.assertEqual(ends, [len(truth)])

    def test_a_filter_keeps_just_its_functions(self):
        for unit in [*FEW_UNITS, ("aarch64", "cs_etm", "retstack"), ("thumb", "cs_etm", "etm3")]:
            with self.subTest(unit):
                recording = self.record(unit, "--filter", "filter handle", "--filter", "filter rare")
                kept = {f"{address:x}" for name in ("handle", "rare") for address in self.extent_of(name)}
                expected = {tid: [address for address in flow if address in kept] for tid, flow in recording.truth.items()}
                assert_same_flow(recording.decoded("--strict"), expected)
                assert_same_flow(recording.by_perf(), expected, "perf")

    def test_an_ambiguous_trigger_is_refused_before_the_program_runs(self):
        (self.folder / "twin.c").write_text("__attribute__((used)) static void on_trap(void) {}")
        program = self.compile("twins", QUICK_HANDLER, self.folder / "twin.c")
        done = unspool("record", "--emulate", "--trigger", "on_trap", program, cwd=self.folder, status=125)
        self.assertIn("from on_trap#1 to on_trap#2", done.stderr)

    def test_bad_requests(self):
        for cause, *options in [("threshold is a time", "--trigger", "handle>5parsecs"), ("FUNCTION", "--trigger", ">1ms"),
                                ("only filter, not start", "--filter", "start main"), ("no function absent", "--filter", "filter absent"),
                                ("need timestamps", "-S", "-e", "intel_pt/tsc=0/u")]:
            program = build(self.folder, "x86_64", PROGRAMS / "slow_calls.c", "-static")
            self.assertIn(cause, unspool("record", "--emulate", *options, program, cwd=self.folder, status=125).stderr)
