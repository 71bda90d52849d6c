"""`record --emulate` follows a program into all that it starts. Each test runs with both sources."""
import os
import re
import resource
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from emulation import HAS_PLUGIN, PROGRAMS, SOURCES, assert_same_flow, build, needs_plugin, record
from harness import UNSPOOL, TestCase, not_emulated, run, stats, unspool, write_script

HOST = os.uname().machine
FOREIGN = "aarch64" if HOST == "x86_64" else "x86_64"
SHOWN = "other name|show|a,b||1,2\n"


def programs(capture):
    return {Path(path).name for path in re.findall(r"(?m)^  (/\S+)", unspool("info", capture).stdout.split("Binaries:")[1])}


class Case(TestCase):
    def setUp(self):
        self.home = Path(tempfile.mkdtemp(dir=self.folder))
        self.capture = self.home / "perf.data"

    def execs(self, architecture=HOST):
        return build(self.folder, architecture, PROGRAMS / "execs.c", "-static")

    def emulate(self, *arguments, **options):
        return unspool("record", "--emulate", *arguments, cwd=self.home, **options)


class Exec(Case):
    def test_every_way_to_exec(self):
        for source in SOURCES:
            for architecture, way in [(HOST, way) for way in ("path", "spawn", "thread", "at", "memory", "close")] + \
                    [("i386", "path"), ("thumb", "spawn"), (FOREIGN, "at")]:
                if source and way in ("at", "memory") and not qemu_has_execveat():
                    continue
                with self.subTest(source=source, architecture=architecture, way=way):
                    program = self.execs(architecture)
                    recording = record(self.folder, program, way, program, options=source)
                    self.assertEqual(recording.process.stdout, SHOWN)
                    decoded = recording.decoded("--strict")
                    # The thread that an exec ends may be stopped at any instruction.
                    if way != "thread":
                        assert_same_flow(decoded, recording.truth)
                    self.assertEqual(calls_of("main", recording.capture), 2)

    def test_perf_follows_too(self):
        program = self.execs("x86_64")
        recording = record(self.folder, build(self.folder, "x86_64", PROGRAMS / "forks.c", "-static"), program, "show")
        assert_same_flow(recording.by_perf(), recording.truth, "perf")

    def test_a_failed_exec_gives_the_kernels_error(self):
        write_script(self.home / "text", "no interpreter\n")
        write_script(self.home / "orphan", "#!/no/such/shell\n")
        (self.home / "plain").write_text("#!/bin/sh\n")
        for source in SOURCES:
            for path, error in [("absent", 2), ("text", 8), ("orphan", 2), ("plain", 13), (".", 13)]:
                with self.subTest(source=source, path=path):
                    self.emulate(*source, self.execs(), "path", path, status=error)
                    stats("--strict", self.capture)

    @needs_plugin
    def test_posix_spawn_reports_a_failed_exec(self):
        write_script(self.home / "text", "echo no interpreter\n")
        for architecture, path, error in (HOST, "absent", 2), (FOREIGN, "text", 8), ("i386", "text", 8), ("thumb", ".", 13):
            with self.subTest(architecture=architecture, path=path):
                self.emulate(self.execs(architecture), "spawn", path, status=error)
                stats("--strict", self.capture)
        (self.home / "Makefile").write_text("check:\n\t@./text\n")
        self.assertIn("no interpreter\n", self.emulate("--only", "sh", "env", "-i", shutil.which("make"), "check").stdout)

    @needs_plugin
    def test_an_ignored_signal_stays_ignored(self):
        self.assertEqual(self.emulate("nohup", "env", "sh", "-c", "kill -HUP $$; echo alive").stdout, "alive\n")

    def test_scripts_get_the_arguments_that_the_kernel_gives(self):
        write_script(self.home / "inner", f"#!  {self.execs()}\tshow  \n")
        write_script(self.home / "outer", "#!./inner two words\n")
        for source in SOURCES:
            for command in [self.execs(), "path", "./outer"], ["./outer", "x"]:
                self.assertEqual(self.emulate(*source, *command).stdout, run(*command, cwd=self.home).stdout)
                stats("--strict", self.capture)

    def test_a_program_may_start_itself(self):
        for source in SOURCES:
            self.assertEqual(self.emulate(*source, self.execs(), "path", "/proc/self/exe").stdout, SHOWN)
            self.assertEqual(calls_of("main", self.capture), 2)

    def test_a_pipeline_under_env_and_timeout(self):
        for source in SOURCES:
            done = self.emulate(*source, "env", "X=1", "timeout", "100", "sh", "-c", f"{self.execs()} show | cat")
            self.assertEqual(done.stdout, f"{self.execs()}|show|1\n")
            self.assertLessEqual({"env", "timeout", "execs", "cat"}, programs(self.capture))
            stats("--strict", self.capture)

    def test_32_bit_programs_share_a_capture_with_64_bit_ones(self):
        for source in SOURCES:
            for wide, narrow in ("x86_64", "i386"), ("aarch64", "thumb"):
                recording = record(self.folder, self.execs(wide), "path", self.execs(narrow), options=source)
                assert_same_flow(recording.decoded("--strict"), recording.truth)
                self.assertEqual(calls_of("main", recording.capture), 2)

    def test_another_family_runs_and_is_traced_only_if_asked(self):
        command = self.execs(), "path", self.execs(FOREIGN)
        for source in SOURCES:
            done = self.emulate(*source, *command)
            self.assertEqual(done.stdout, SHOWN)
            self.assertRegex(done.stderr, "1 of the programs that ran are not traced, .*--only")
            unspool("stats", "--strict", self.capture, status=3)
            self.emulate(*source, "--only", self.execs(FOREIGN), *command)
            self.assertEqual(stats("--strict", self.capture)["streams"][0]["protocol"], "etm4" if HOST == "x86_64" else "pt")

    def test_a_set_id_program_runs_natively_and_is_reported(self):
        if os.geteuid() != 0 or os.statvfs(self.home).f_flag & os.ST_NOSUID:
            self.skipTest("a set-ID program cannot be made here")
        program = shutil.copy(shutil.which("id"), self.home)
        os.chown(program, 0, 4321)
        os.chmod(program, 0o2755)
        for source in SOURCES:
            done = self.emulate(*source, "env", "./id", "-g")
            self.assertEqual(done.stdout, run(program, "-g").stdout)
            self.assertIn("ran ./id, which is not traced: it is set-user-ID or set-group-ID", done.stderr)
            unspool("stats", "--strict", self.capture, status=3)

    def test_only(self):
        write_script(self.home / "suite", f"#!/bin/sh\ncat /dev/null\n{self.execs()} show\n{self.execs()} path /bin/true\n")
        for source in SOURCES:
            for choice, expected in [(["execs"], {"execs"}), ([self.execs(), "true"], {"execs", "true"})]:
                self.emulate(*source, *(f"--only={name}" for name in choice), "./suite")
                self.assertEqual({name for name in programs(self.capture) if ".so" not in name}, expected)
                stats("--strict", self.capture)
            warnings = self.emulate(*source, "--only", "absent", "--only", "execs", "./suite").stderr
            self.assertEqual(re.findall("--only names (.*), which never ran", warnings), ["absent"])
            self.assertIn("none of the programs", self.emulate(*source, "--only", "absent", "./suite", status=125).stderr)

    def test_an_empty_recording_is_explained(self):
        hidden = shutil.copy(self.execs(FOREIGN), self.home / "hidden")
        for cause, *options in [("code in the filter ran", "--only", self.execs(), "--filter", "filter exec_path", "env", self.execs()),
                                ("cannot trace their architecture", "--only", "renamed", "sh", "-c", f"mv {hidden} renamed; ./renamed $0")]:
            self.assertIn(cause, self.emulate(*options, "show", status=125).stderr)

    def test_daemons_are_waited_for_if_asked(self):
        for source in SOURCES:
            self.emulate(*source, "--wait", "sh", "-c", f"(sleep 0.3; exec {self.execs()} show >shown) & exit 4", status=4)
            self.assertIn("show", (self.home / "shown").read_text())
            self.assertIn("execs", programs(self.capture))
            stats("--strict", self.capture)

    def test_a_daemon_whose_first_thread_has_ended_is_reported_once(self):
        program = build(self.folder, HOST, PROGRAMS / "daemon.c", "-static")
        for source in SOURCES:
            reader, writer = os.pipe()
            with open(reader) as lifeline, open(writer, "w"), open(self.home / "errors", "w+") as errors:
                subprocess.run([UNSPOOL, "record", "--emulate", *source, program], cwd=self.home, stdin=lifeline,
                               stdout=errors, stderr=errors, check=True)
            self.assertEqual((self.home / "errors").read_text().count("outlived the program"), 1)
            unspool("stats", "--strict", self.capture, status=3)


def calls_of(function, capture):
    listing = unspool("decode", capture, "--show", "calls", "--fields", "addrsym").stdout
    return listing.split().count(f"{function}+0x0")


def qemu_has_execveat():
    """The plugin makes up for a QEMU that lacks it, but the reader of the log sees only what QEMU passes on."""
    return int(re.search(r"version (\d+)", run(f"qemu-{HOST}", "--version").stdout)[1]) >= 8


class ForksWithThreads(Case):
    def program(self):
        return build(self.folder, HOST, PROGRAMS / "threaded_forks.c", "-static")

    @needs_plugin
    def test_no_child_hangs_or_aborts(self):
        self.assertEqual(self.emulate(self.program(), "25").stdout, "0 failed\n")
        stats("--strict", self.capture)

    def check_failure_is_noticed(self, source, fault, message):
        faults = build(self.folder, HOST, PROGRAMS / "fork_faults.c", "-shared", "-fPIC")
        qemu = write_script(self.home / "qemu", f'#!/bin/sh\nFAULT={fault} LD_PRELOAD={faults} exec qemu-{HOST} "$@"\n')
        done = self.emulate(*source, "--qemu", qemu, self.program(), "1")
        self.assertRegex(done.stdout, "(?m)^1 failed$")
        self.assertRegex(done.stderr, f"{message}, .*fork in a program with threads")
        unspool("stats", "--strict", self.capture, status=3)

    @not_emulated("the numbers of system calls are the host's")
    @unittest.skipUnless(HAS_PLUGIN, "no library can be preloaded into a static QEMU, to make it fail")
    def test_a_qemu_that_fails_all_the_same_is_noticed(self):
        for source in SOURCES:
            self.check_failure_is_noticed(source, "hang", "hung and was killed")
            self.check_failure_is_noticed(source, "abort", "was aborted when it started a thread")


class Limits(Case):
    @not_emulated("QEMU keeps limits to itself")
    def test_a_limit_on_the_size_of_files(self):
        for source in SOURCES:
            self.emulate(*source, "true", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
            stats("--strict", self.capture)

    @not_emulated("the emulated recorder would be the first process of a PID namespace")
    def test_process_ids_that_are_used_again(self):
        isolate, rewind = ("unshare", "--pid", "--fork", "--mount-proc"), "echo 999 >/proc/sys/kernel/ns_last_pid"
        if run(*isolate, "sh", "-c", rewind, status=None).returncode:
            self.skipTest("process ids cannot be chosen here")
        script = f"for i in 1 2 3; do {rewind}; {self.execs()} show; done; true"
        for source in SOURCES:
            run(*isolate, UNSPOOL, "record", "--emulate", *source, "--only", "execs", "sh", "-c", script, cwd=self.home)
            self.assertEqual([stream["name"] for stream in stats("--strict", self.capture)["streams"]], ["tid1000"])
            self.assertEqual(calls_of("main", self.capture), 3)

    def test_a_capture_that_the_program_deletes_is_put_back(self):
        self.emulate("rm", "perf.data")
        self.assertIn("rm", programs(self.capture))
        self.assertEqual(self.capture.stat().st_mode & 0o777, 0o600)
        (self.home / "out").mkdir()
        done = self.emulate("-o", "out/perf.data", "rm", "-r", "out", status=125)
        self.assertIn("out/perf.data was deleted during the recording, and cannot be put back", done.stderr)
        self.assertNotIn("can be decoded", done.stderr)

    def test_a_recording_that_never_starts_keeps_both_earlier_ones(self):
        earlier = {"perf.data": "last", "perf.data.old": "last but one"}
        for name, text in earlier.items():
            (self.home / name).write_text(text)
        self.emulate("--qemu", shutil.which("true"), "true", status=125)
        self.assertEqual({path.name: path.read_text() for path in self.home.iterdir()}, earlier)
        self.emulate("true")
        self.assertEqual(sorted(path.name for path in self.home.iterdir()), sorted(earlier))
        self.assertEqual((self.home / "perf.data.old").read_text(), "last")
