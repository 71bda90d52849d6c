"""What `unspool record` says before it touches any hardware. tests/kernel has the rest."""
from harness import TestCase, lacks_hardware, unspool


class Options(TestCase):
    def refusal(self, *arguments, status):
        message = unspool("record", "-o", self.folder / "perf.data", *arguments, status=status).stderr
        self.assertFalse((self.folder / "perf.data").exists())
        return message

    def test_something_must_be_named(self):
        self.assertIn("-p, -t, -a and -C", self.refusal(status=2))

    def test_the_emulator_refuses_what_only_hardware_does(self):
        self.assertIn("--snapshot needs trace hardware", self.refusal("--emulate", "-S", "true", status=2))

    @lacks_hardware
    def test_the_emulator_does_not_stand_in_for_such_options(self):
        for options in ["-a"], ["-p", "1"], ["--filter", "filter main", "true"], ["--trigger", "main", "true"]:
            self.assertIn("no trace hardware", self.refusal(*options, status=125))

    @lacks_hardware
    def test_check_says_what_is_missing_and_what_is_left(self):
        self.assertRegex(unspool("record", "--check", status=1).stdout, r"trace hardware: +no: .*\n--emulate: +yes")
