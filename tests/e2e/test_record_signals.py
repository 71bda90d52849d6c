"""`record --emulate` knows where each signal struck, or else leaves a gap."""
import re
import shutil
from pathlib import Path

from emulation import GAP, PROGRAMS, SOURCES, assert_same_flow, build, needs_plugin, record, symbols
from harness import TestCase, not_emulated, records, unspool


class Signals(TestCase):
    def record_switches(self, architecture, timers, *options):
        """Checks that each return of the function that both tasks call leads to the task that is running."""
        program = build(self.folder, architecture, PROGRAMS / "switching.c", "-static")
        recording = record(self.folder, program, timers, options=options)
        listing = unspool("decode", recording.capture, "--show", "branches", "--fields", "kind,sym,addrsym").stdout
        turns = re.split(r"(?m)^call on_switch\S* \S*swapcontext\S*$", listing)
        self.assertEqual(len(turns), 41)
        for number, turn in enumerate(turns):
            callers = {row[2].split("+")[0] for row in records(turn) if row[0] == "return" and row[1].startswith("leaf")}
            self.assertLessEqual(callers, {"other_task" if number % 2 else "main"})
        return recording

    def test_a_handler_that_switches_stacks(self):
        for source in SOURCES:
            for architecture in "x86_64", "i386", "aarch64", "thumb":
                with self.subTest(source=source, architecture=architecture):
                    recording = self.record_switches(architecture, 2, *source)
                    assert_same_flow(recording.decoded("--strict"), recording.truth)

    @needs_plugin
    @not_emulated("QEMU is started through a script")
    def test_a_qemu_that_shows_no_registers_gives_gaps(self):
        usual = Path(shutil.which("qemu-x86_64")).read_bytes()
        if b"qemu_plugin_read_register" in usual:
            self.skipTest("this QEMU always shows its registers")
        qemu = self.folder / "qemu"
        qemu.write_bytes(usual.replace(b"gdb_read_register\0", b"gdb_read_registex\0"))
        qemu.chmod(0o755)
        # The gap at a second timer's signal could hide a switch.
        recording = self.record_switches("x86_64", 1, "--qemu", qemu)
        (decoded,), (truth,) = recording.decoded().values(), recording.truth.values()
        self.assertAlmostEqual(len(decoded), len(truth), delta=10 * decoded.count(GAP))
        self.assertEqual("did not show where" in recording.process.stderr, GAP in decoded)

    @not_emulated("there is no ptrace")
    def test_a_signal_that_finds_the_log_full_loses_none_of_it(self):
        program = build(self.folder, "x86_64", PROGRAMS / "full_log.c", "-static")
        first, end = (int(symbols(program)[label], 16) for label in ("first_jump", "after_jumps"))
        (decoded,) = record(self.folder, program, options=["--qemu-log"]).decoded("--strict").values()
        jumps = [address for address in (int(word, 16) for word in decoded) if first <= address < end]
        self.assertEqual(jumps, list(range(first, end, 2)))

    @not_emulated("there is no ptrace")
    def test_a_timer_that_is_faster_than_the_log_does_not_starve_the_program(self):
        recording = record(self.folder, build(self.folder, "x86_64", PROGRAMS / "fast_timer.c", "-static"),
                           options=["--qemu-log"])
        assert_same_flow(recording.decoded("--strict"), recording.truth)
