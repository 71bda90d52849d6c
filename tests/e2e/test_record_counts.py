"""`record --counts` and `record --self-test` under emulation, and the options that do not go together."""
import platform
import shutil
import subprocess

from emulation import build
from harness import ROOT, UNSPOOL, TestCase, not_emulated, unspool


class Counts(TestCase):
    def assert_counts_equal(self, architecture, source, *options):
        program = build(self.folder, architecture, ROOT / "tests/programs" / source, "-pthread")
        live, capture, later = (self.folder / name for name in ("live.counts", "perf.data", "later.counts"))
        unspool("record", "--emulate", *options, "--counts", live, "--part-size", 1, "-o", capture, "--", program,
                status=None)
        unspool("profile", capture, "--format", "counts", "-o", later)
        self.assertGreater(later.stat().st_size, 1000)
        self.assertTrue(live.read_bytes() == later.read_bytes())

    def test_they_are_those_of_the_whole_capture(self):
        for source in "threads.c", "forks.c", "generated.c":
            with self.subTest(source):
                self.assert_counts_equal("x86_64", source)
        self.assert_counts_equal("aarch64", "threads.c", "-e", "cs_etm/retstack/u")

    def test_the_file_is_there_while_the_program_runs_and_nothing_else_is_left(self):
        folder = self.folder / "service"
        folder.mkdir()
        script = "until [ -s live.counts ]; do i=$((i + 1)); done"
        said = unspool("record", "--emulate", "--counts", "live.counts", "--counts-period", "10ms", "--", "/bin/sh",
                       "-c", script, cwd=folder).stderr
        self.assertRegex(said, r"wrote live.counts: the counts of [\d,]{7,} instructions\n$")
        self.assertEqual([path.name for path in folder.iterdir()], ["live.counts"])
        unspool("report", folder / "live.counts", "--strict")

    def test_a_program_is_still_counted_after_an_upgrade_has_replaced_its_file(self):
        folder = self.folder / "upgrade"
        folder.mkdir()
        program = build(self.folder, "x86_64", ROOT / "tests/programs/upgraded.c")
        shutil.copy(program, folder / "service")
        shutil.copy("/bin/true", folder / "new")
        unspool("record", "--emulate", "--counts", "live.counts", "--counts-period", "10ms", "--", "./service", cwd=folder)
        unspool("report", folder / "live.counts", "--binaries", program, "--strict")

    def test_options_that_do_not_go_together(self):
        (self.folder / "here").symlink_to(".")
        (self.folder / "link").symlink_to("x")
        for options, status, words in [("--counts -", 125, "need a file"), ("--counts absent/x", 125, "absent/x"),
                                       ("--counts x -S", 2, "does not go with snapshots"),
                                       ("--counts x -o x", 2, "the same file"), ("--every 1s", 2, "go together"),
                                       ("--counts x -o ./x", 2, "the same file"),
                                       ("--counts here/x -o link", 2, "the same file"),
                                       ("--counts x --counts-period 0", 2, "above 0"),
                                       ("-e {intel_pt//,page-faults/period=9/}:u", 125, "period=9/u is no trace"),
                                       ("-e {intel_pt//u,page-faults}:k", 125, "page-faults:k is no"),
                                       ("-e {intel_pt//u,page-faults", 125, "brace"),
                                       ("-e absent:tracepoint/period=1/", 125, "the tracepoint absent:tracepoint is not"),
                                       ("--counts-period 1s", 2, "needs --counts"),
                                       ("--window 1ms --every 1s", 2, "needs trace hardware"),
                                       ("-e page-faults/period=0/", 125, "above 0"),
                                       ("-e page-faults/aux-action=stop/", 125, "pause or resume"),
                                       ("-e page-faults/period=9/", 125, "sampled only beside")]:
            said = unspool("record", "--emulate", *options.split(), "--", "/bin/true", cwd=self.folder, status=status)
            self.assertIn(words, said.stderr)


class SelfTest(TestCase):
    @not_emulated("qemu-user has no ptrace")
    def test_the_emulator_passes_it(self):
        report = subprocess.run([UNSPOOL, "record", "--self-test", "--emulate"], cwd=self.folder, text=True,
                                stdout=subprocess.PIPE, timeout=240)
        self.assertEqual(report.returncode, 0, report.stdout)
        self.assertRegex(report.stdout, r"(?s)single-stepped: +([\d,]{5,}) instructions\ndefault: +right: \1 .*passed")
        self.assertEqual(report.stdout.count(" right: "), 5 if platform.machine() == "x86_64" else 6)
        self.assertTrue((self.folder / "unspool-self-test/default.data").exists())
