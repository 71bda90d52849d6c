"""Call stacks, durations and their costs in the programs of tasks.c: coroutines, forks, tail calls and preemption."""
import json
import resource
import subprocess

from emulation import GAP, PROGRAMS, assert_same_flow, build, record
from harness import IS_EMULATED, IS_SANITIZED, UNSPOOL, TestCase, records, unspool

ARCHITECTURES = "x86_64", "aarch64"


def report(capture, *options, **run_options):
    return json.loads(unspool("report", "--json", capture, *options, **run_options).stdout)


def folded(capture, *options):
    return [line.rsplit(" ", 1)[0] for line in unspool("report", "-f", "folded", capture, *options).stdout.splitlines()]


class Tasks(TestCase):
    def program(self, architecture="x86_64"):
        return build(self.folder, architecture, PROGRAMS / "tasks.c", "-static", "-pthread")

    def capture(self, *arguments, architecture="x86_64"):
        path = self.folder / f"{arguments[0]}.data"
        path.unlink(missing_ok=True)
        unspool("record", "--emulate", "-o", path, "--", self.program(architecture), *arguments)
        return path

    def assert_all_timed(self, capture, count):
        """The slow request spins 50,000 times, in the function that `serve` jumps to."""
        durations = report(capture, "--function", "serve")["functions"][0]["durations"]
        self.assertEqual((durations["timed"], durations["not_timed"]), (count, 0))
        self.assertGreater(durations["longest"]["instructions"], 100000)
        self.assertLess(durations["median"]["instructions"], 100)

    def test_calls_are_timed_though_their_callers_are_guesses(self):
        for architecture in ARCHITECTURES:
            self.assert_all_timed(self.capture("workers", 25, architecture=architecture), 100)

    def test_tables_say_how_much_of_a_total_is_a_guess(self):
        capture = self.capture("workers", 25)
        whole = report(capture, "--total", "-n0")
        rows = {row["name"]: row for row in whole["rows"]}
        self.assertGreater(whole["ambiguous_stretches"], 0)
        self.assertEqual({name for name, row in rows.items() if "guessed_instructions" in row} | {"plain_worker", "secure_worker"},
                         {"plain_worker", "secure_worker"})
        worker = max(rows["plain_worker"], rows["secure_worker"], key=lambda row: row["total_instructions"])
        self.assertTrue(100000 < worker["guessed_instructions"] < worker["total_instructions"], worker)
        self.assertTrue(100000 < worker["guessed_ns"] < worker["total_ns"], worker)
        table = unspool("report", "--total", capture)
        self.assertRegex(table.stdout, r"(?m)^#.* guessed ")
        self.assertRegex(table.stdout, rf" {worker['guessed_instructions']:,} .* {worker['name']}\n")
        self.assertIn("several call stacks fit the trace", table.stderr)
        self.assertNotIn("guessed", unspool("report", "--total", self.capture("requests", 10)).stdout)

    def test_a_call_lasts_through_its_tail_call(self):
        for architecture in ARCHITECTURES:
            capture = self.capture("requests", 20, architecture=architecture)
            self.assert_all_timed(capture, 20)
            calls = records(unspool("decode", "--show", "calls", "-F", "kind,sym,addrsym", capture).stdout)
            self.assertEqual([(kind, target) for kind, source, target in calls if source.startswith("serve+")],
                             [("jump", "spin+0x0")] * 20)

    def test_a_forked_child_has_its_parents_callers(self):
        for architecture in ARCHITECTURES:
            stack, = (stack for stack in folded(self.capture("fork", architecture=architecture)) if stack.endswith(";spin"))
            self.assertRegex(stack, "^_start;.*;main;spawn;spin$")

    def test_a_task_is_resumed_before_its_thread_has_jumped_away_from_it(self):
        for thread_lives_on in (0, 1):
            stacks = folded(self.capture("hand-over", thread_lives_on))
            self.assertEqual([stack for stack in stacks if stack.endswith(";spin")], ["migrant;move;spin"])

    def test_ended_threads_keep_little_memory(self):
        if IS_SANITIZED or IS_EMULATED:
            self.skipTest("the memory is not the program's own")
        capture = self.capture("threads", 1000)

        def peak_kilobytes(*options):
            # A child's peak starts at that of its parent, so time(1) starts it, and not Python.
            done = subprocess.run(["/usr/bin/time", "-f", "%M", UNSPOOL, "report", "-j1", *options, capture], check=True,
                                  stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            return int(done.stderr.split()[-1])

        self.assertLess(peak_kilobytes("--total") - peak_kilobytes(), 1000 * 8)

    def test_heavy_preemption_is_followed_within_bounds(self):
        def cap_time():
            resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

        capture = self.capture("preempt", 500)
        whole = report(capture, "--total", preexec_fn=cap_time)
        self.assertEqual((whole["gaps"], whole["abandoned_stacks"]), (0, 0))
        stacks = [stack.removeprefix("[ambiguous];").split(";") for stack in folded(capture)]
        steps = [stack[:stack.index(name) + 1] for stack in stacks for name in stack if name.endswith("_step")]
        self.assertEqual({tuple(stack) for stack in steps}, {("left", "left_step"), ("right", "right_step")})
        self.assertLess(len(stacks), 1000)

    def test_a_return_before_a_redirecting_handler_is_exact_with_an_alternate_stack(self):
        recording = record(self.folder, self.program(), "preempt", 15)
        assert_same_flow(recording.decoded(), recording.truth)

    def test_a_return_before_a_redirecting_handler_is_right_or_a_gap_without(self):
        recording = record(self.folder, self.program(), "preempt-in-place", 15)
        (decoded,), (truth,) = recording.decoded().values(), recording.truth.values()
        rest = " ".join(truth)
        for piece in " ".join(decoded).split(GAP):
            self.assertTrue(piece.strip() in rest, f"this never ran: ... {piece[-200:]}")
            rest = rest.partition(piece.strip() or " ")[2]
        self.assertGreater(len(decoded), len(truth) * 0.9)
