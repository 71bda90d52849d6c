"""Call stacks equal backtrace() in random programs. UNSPOOL_STACK_SEEDS=FIRST:END tries other seeds."""
import os

from harness import not_emulated
from probes import ProbeTest
from random_calls import EXCEPTIONS, FAR_JUMPS, FORKS, INJECTIONS, ORDINARY, PLAIN, SWITCHES, YIELDS, probe_program

SEEDS = range(*map(int, os.environ.get("UNSPOOL_STACK_SEEDS", "0:3").split(":")))

# The seed chooses a variant: lazy binding with interrupts that the program does not see, a static binary, or no
# symbols.
VARIANTS = [{"options": ["--interrupt-period", "997"]}, {"flags": ["-static"]}, {"is_stripped": True}]

is_slow = not_emulated("this is slow, and the rules are the same on any host")


class RandomPrograms(ProbeTest):
    def probes(self, statements, seeds, *flags, architectures=("x86_64", "aarch64")):
        probes = []
        for architecture in architectures:
            for seed in seeds:
                variant = dict(VARIANTS[seed % len(VARIANTS)])
                probes += probe_program(self.folder, architecture, seed, statements, *flags, *variant.pop("flags", []),
                                        **variant)
        return probes

    def check_half(self, statements, most_percent, *flags):
        """To save time, the seeds alternate between the architectures."""
        self.assert_right_unless_marked(self.probes(statements, SEEDS[::2], *flags, architectures=["x86_64"]) +
                                        self.probes(statements, SEEDS[1::2], *flags, architectures=["aarch64"]), most_percent)

    def test_recursion_exceptions_longjmp_signals_and_tail_calls(self):
        probes = self.probes(ORDINARY, SEEDS)
        self.assert_right_unless_marked(probes, 40)
        for probe in probes:
            self.assertEqual(probe.found, probe.truth, probe.place)

    def test_a_landing_pad_just_after_a_call_to_the_unwinder(self):
        guarded = ["{ Guard guard; sum += pick(4) ? f0(depth + 1, target) : fail(); }"] * 7
        self.assert_right_unless_marked(self.probes(guarded, [3, 4], architectures=["aarch64"]), 0)

    def test_longjmp_past_the_innermost_setjmp(self):
        self.assert_right_unless_marked(self.probes(ORDINARY + FAR_JUMPS, SEEDS[::3]), 50)

    def test_coroutines(self):
        self.assert_right_unless_marked(self.probes(ORDINARY + YIELDS, [seed + 3 for seed in SEEDS]), 50)

    @is_slow
    def test_a_handler_that_switches_coroutines(self):
        self.check_half(PLAIN + EXCEPTIONS + SWITCHES, 50, "-DSWITCHES")

    @is_slow
    def test_injected_calls(self):
        self.check_half(PLAIN + EXCEPTIONS + INJECTIONS, 0, "-DINJECTS")

    @is_slow
    def test_injected_calls_that_switch_coroutines(self):
        self.check_half(PLAIN + EXCEPTIONS + INJECTIONS + YIELDS, 50, "-DINJECTS")

    @is_slow
    def test_coroutines_that_migrate_between_threads(self):
        self.check_half(PLAIN + EXCEPTIONS + YIELDS, 50, "-DTHREADS=3", "-pthread")

    @is_slow
    def test_forks(self):
        self.check_half(PLAIN + EXCEPTIONS + FORKS, 10)
