"""What `record` does besides tracing: passing on the program's input, output and status, writing the file, and refusing
what it cannot record."""
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

from emulation import HAS_PLUGIN, PROGRAMS, SOURCES, assert_same_flow, build, needs_plugin, record
from harness import (BUILD, EMULATOR, MACHINE, UNSPOOL, TestCase, lacks_hardware, not_emulated, run, stats, unspool,
                     write_script)
from perf_reader import PerfData

SPIN = "echo ready; while :; do :; done"


class Record(TestCase):
    def setUp(self):
        self.home = self.folder / self.id().rpartition(".")[2]
        self.home.mkdir()
        self.capture = self.home / "perf.data"

    def emulate(self, *arguments, **options):
        return unspool("record", "--emulate", *arguments, cwd=self.home, **options)

    def script(self, name, text):
        return write_script(self.home / name, text)

    def start_spinning(self, script=SPIN):
        recorder = subprocess.Popen([UNSPOOL, "record", "--emulate", "sh", "-c", script], cwd=self.home, text=True,
                                    stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)
        self.addCleanup(recorder.communicate)
        self.addCleanup(self.end_group, recorder.pid)
        self.assertEqual(recorder.stdout.readline(), "ready\n")
        return recorder

    def end_group(self, group):
        try:
            os.killpg(group, signal.SIGKILL)
        except ProcessLookupError:
            pass

    def assert_decodes(self):
        totals = stats(self.capture)
        self.assertGreater(totals["instructions"], 10000)
        self.assertEqual(totals["gaps"], 0)

    def assert_refused(self, cause, *arguments, **options):
        self.capture.write_text("precious")
        self.assertRegex(self.emulate(*arguments, status=125, **options).stderr, cause)
        self.assertEqual([path.read_text() for path in self.home.glob("perf.data*")], ["precious"])

    def test_input_output_and_status_pass_through(self):
        done = self.emulate("-q", "sh", "-c", 'read word; echo "$0 $1 $word"; echo oops >&2; exit 7', "a", "-b",
                            input="c\n", status=7)
        self.assertEqual((done.stdout, done.stderr), ("a -b c\n", "oops\n"))
        self.assert_decodes()

    def test_the_status_passes_though_sigchld_was_ignored(self):
        self.emulate("sh", "-c", "exit 7", status=7, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))

    @needs_plugin
    def test_a_pid_namespace_is_left_out_and_reported(self):
        done = self.emulate("unshare", "--pid", "--fork", "true", status=None)
        if done.returncode == 1 and "unshare failed" in done.stderr:
            self.skipTest("making a namespace is not allowed")
        self.assertIn("another PID namespace are not traced (1 of them)", done.stderr)
        self.assertEqual(len(stats(self.capture)["streams"]), 1)

    def test_the_program_gets_no_descriptor_of_ours(self):
        log = set() if HAS_PLUGIN else {"1023"}
        self.assertEqual(set(self.emulate("ls", "/proc/self/fd").stdout.split()), {"0", "1", "2", "3"} | log)

    def test_a_range_of_descriptors_is_closed_on_both_sides_of_the_log(self):
        source = self.folder / "close.c"
        source.write_text("""#include <unistd.h>
            #include <sys/resource.h>
            int main(void) {
                setrlimit(RLIMIT_NOFILE, &(struct rlimit){2000, 2000});
                if (dup2(1, 1000) < 0 || dup2(1, 1500) < 0)
                    return 1;
                closefrom(3);
                return 2 * (close(1000) == 0) + 4 * (close(1500) == 0);
            }""")
        program = build(self.folder, MACHINE, source, "-static")
        for options in SOURCES:
            self.assertEqual(self.emulate(*options, program, status=None).returncode, 0)

    def test_a_script_runs_in_its_interpreter(self):
        script = self.script("greet", '#!/bin/sh -e\necho "$0 $1"\nfalse\necho no\n')
        self.assertEqual(self.emulate(script, "you", status=1).stdout, f"{script} you\n")
        self.assert_decodes()

    def test_a_path_may_have_line_breaks(self):
        program = shutil.copy(build(self.folder, "x86_64", PROGRAMS / "sort.c"), self.home / "a\nb\nc")
        self.emulate(program)
        self.assertIn("compare+0x0", unspool("decode", self.capture, "--show", "ranges", "--fields", "sym").stdout)

    def test_a_replaced_file_is_kept(self):
        self.capture.write_text("earlier")
        self.assertIn("wrote perf.data", self.emulate("true").stderr)
        self.assertEqual((self.home / "perf.data.old").read_text(), "earlier")

    def test_signals_end_the_program_and_not_the_recorder(self):
        for send, number in [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]:
            recorder = self.start_spinning()
            send(recorder.pid, number)
            self.assertEqual(recorder.wait(60), 128 + number)
            self.assert_decodes()

    def test_a_killed_recorder_leaves_what_it_wrote(self):
        recorder = self.start_spinning()
        while self.capture.stat().st_size < 600_000 and recorder.poll() is None:
            time.sleep(0.01)
        os.killpg(recorder.pid, signal.SIGKILL)
        recorder.wait()
        totals = stats(self.capture)
        self.assertGreater(totals["instructions"], 1_000_000)
        self.assertTrue(totals["emulated"])

    def test_a_killed_recorder_has_saved_a_program_that_waits_and_takes_qemu_along(self):
        os.mkfifo(self.home / "never")
        recorder = self.start_spinning("{ read x <never; } & { while :; do :; done; } & echo ready; read x <never")
        deadline = time.monotonic() + 60
        while len({buffer.tid for buffer in PerfData(self.capture).buffers}) < 3 and time.monotonic() < deadline:
            time.sleep(0.2)
        recorder.kill()
        recorder.communicate(timeout=60)  # the pipes close only when every QEMU process has ended
        totals = stats(self.capture)
        self.assertEqual([stream["instructions"] > 100 for stream in totals["streams"]], [True] * 3)

    def test_saving_a_program_that_waits_changes_nothing(self):
        for architecture, event in [("x86_64", None), ("thumb", "cs_etm/ptm/u")]:
            program = build(self.folder, architecture, PROGRAMS / "naps.c")
            recording = record(self.folder, program, event=event)
            self.assertGreater(len(PerfData(recording.capture).buffers), 1)
            assert_same_flow(recording.decoded(), recording.truth)
            assert_same_flow(recording.by_perf(), recording.truth, "perf")

    @not_emulated("QEMU keeps limits to itself")
    def test_a_full_disk_leaves_what_fitted_and_spares_the_program(self):
        os.mkfifo(self.home / "go")
        recorder = self.start_spinning("echo ready; read x <go; while [ $((i += 1)) -lt 3000 ]; do :; done; echo lived")
        resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, (400_000, 400_000))
        (self.home / "go").write_text("\n")
        output, complaints = recorder.communicate(timeout=60)
        self.assertEqual((output, recorder.returncode, self.capture.stat().st_size), ("lived\n", 125, 400_000))
        self.assertRegex(complaints, "what was written can be decoded: cannot write perf.data: File too large")
        totals = stats(self.capture)
        self.assertTrue(totals["instructions"] > 1_000_000 and totals["incomplete"])

    def test_a_process_that_outlives_the_program_is_reported(self):
        os.mkfifo(self.home / "started")
        os.mkfifo(self.home / "finish")
        done = self.emulate("sh", "-c", "{ echo >started; read x <finish; } >&- 2>&- & read x <started")
        (self.home / "finish").write_text("\n")
        self.assertIn("outlived the program", done.stderr)
        self.assert_decodes()

    @lacks_hardware
    def test_without_hardware(self):
        self.assertRegex(unspool("record", "true", cwd=self.home).stderr, "no trace hardware.*emulated")
        self.assert_decodes()
        refusal = unspool("record", "-e", "intel_pt//u", "true", cwd=self.home, status=125).stderr
        self.assertRegex(refusal, "intel_pt.*--emulate")

    def test_bad_programs(self):
        self.assert_refused("cannot find the program absent-program", "absent-program")
        self.script("just-built", "#!/bin/sh\n")
        self.assert_refused("put ./ before its name", "just-built")
        self.assert_refused("neither an ELF program nor a script", self.script("notes", "some words\n"))
        self.assert_refused("Permission denied", PROGRAMS / "sort.c")
        foreign = bytearray(Path(shutil.which("true")).read_bytes())
        foreign[18] = 243
        self.script("riscv", "").write_bytes(foreign)
        self.assert_refused("not a little-endian program for x86-64", "./riscv")
        unspool("record", status=2)

    def test_bad_events(self):
        x86, arm = (build(self.folder, name, PROGRAMS / "sort.c") for name in ("x86_64", "aarch64"))
        for program, event, cause in [(x86, "cs_etm//u", "traced with intel_pt"),
                                      (x86, "intel_pt/cycles/u", "no term 'cycles'; it has .*cyc"),
                                      (x86, "intel_pt/psb_period=16/", "0 to 15"),
                                      (x86, "intel_pt/cyc", "slash"),
                                      (x86, "intel_pt/branch=0/", "nothing to trace"),
                                      (x86, "intel_pt//k", "no kernel"),
                                      (arm, "cs_etm/@tmc_etr0/u", "no sinks"),
                                      (arm, "cs_etm/ptm/u", "32-bit")]:
            self.assert_refused(cause, "-e", event, program)

    def test_a_missing_or_unfit_qemu(self):
        self.assert_refused("install .*qemu-user", shutil.which("true"), env={**os.environ, "PATH": "/nowhere"})
        unfit = self.script("qemu", "#!/bin/sh\necho \"qemu: unknown option 'plugin'\" >&2\nexit 1\n")
        self.assert_refused("qemu could not start .*true; --qemu", "--qemu", unfit, "true")

    def test_sysroot(self):
        program = build(self.folder, "aarch64", PROGRAMS / "sort.c", "-Wl,--dynamic-linker=/lib/own-linker.so")
        self.assert_refused("needs /lib/own-linker.so; .*--sysroot", program)
        (self.home / "root/lib").mkdir(parents=True)
        self.assert_refused("not under .*/root", "--sysroot", "root", program)
        libraries = Path(run("aarch64-linux-gnu-gcc", "-print-file-name=libc.so.6").stdout.strip()).parent
        shutil.copy(libraries / "ld-linux-aarch64.so.1", self.home / "root/lib/own-linker.so")
        shutil.copy(libraries / "libc.so.6", self.home / "root/lib")
        self.emulate("--sysroot", "root", program)
        self.assertIn(f"{self.home}/root/lib/libc.so.6", unspool("info", self.capture).stdout)
        self.assert_decodes()

    def test_an_output_that_cannot_be_written(self):
        for output, cause in [("absent/perf.data", "cannot create"), ("/dev/full", "No space"), ("-", "pipe")]:
            done = self.emulate("-o", output, "echo", "ran", status=125)
            self.assertEqual(done.stdout, "")
            self.assertIn(cause, done.stderr)

    def test_an_installed_program_finds_its_plugin(self):
        prefix = self.home / "with,comma"
        run("cmake", "--install", BUILD, "--prefix", prefix)
        run(*EMULATOR, prefix / "bin/unspool", "record", "--emulate", "true", cwd=self.home)
        self.assert_decodes()
