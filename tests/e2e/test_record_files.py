"""A capture knows the files that ran: copies of them, those that are gone, and those that have no build id."""
import re
import shutil
import tempfile
import unittest
from pathlib import Path

from emulation import PROGRAMS, SOURCES, assert_same_flow, build, go, record, runs_long
from harness import TestCase, run, unspool

TWINS = """volatile int s;
__attribute__((noipa)) void %s(void) { s += 3; }
__attribute__((noipa)) void %s(void) { s ^= 3; }
int main(void) { %s(); }
"""


class Files(TestCase):
    def setUp(self):
        self.home = Path(tempfile.mkdtemp(dir=self.folder))

    def calls(self, recording, binary):
        tracefile = unspool("coverage", "--strict", recording.capture, "--dso", binary, "-o", "-").stdout
        return {name: int(count) for count, name in re.findall(r"FNDA:(\d+),(\w+)", tracefile)}

    def test_text_that_is_moved_to_anonymous_memory(self):
        program = build(self.folder, "x86_64", PROGRAMS / "copies.c")
        for source in SOURCES:
            for way in "in-place", "elsewhere", "part-in-place", "part-elsewhere":
                with self.subTest(source=source, way=way):
                    recording = record(self.folder, program, way, options=source)
                    self.assertEqual((recording.process.stdout, self.calls(recording, program)["moved"]), ("10\n", 1))
                    assert_same_flow(recording.decoded(), recording.truth)

    def test_a_library_that_has_no_name_or_loses_it(self):
        for source, architecture in zip(SOURCES * 2, ["x86_64", "x86_64", "aarch64", "aarch64"]):
            program = build(self.folder, architecture, PROGRAMS / "copies.c")
            library = build(self.folder, architecture, PROGRAMS / "library.c", "-shared", "-fPIC", "-DROUNDS=3")
            for way in "memfd", "deleted":
                with self.subTest(source=source, architecture=architecture, way=way):
                    recording = record(self.folder, program, way, library, options=source, cwd=self.home)
                    self.assertEqual(self.calls(recording, library)["compute"], 1)
                    assert_same_flow(recording.decoded("--strict"), recording.truth)

    def twins(self, name, *functions):
        run("x86_64-linux-gnu-gcc", "-O1", "-static", "-Wl,--build-id=none", "-xc", "-", "-o", self.home / name,
            input=TWINS % functions)
        return self.home / name

    def test_a_changed_binary_with_no_build_id_is_noticed(self):
        recording = record(self.folder, self.twins("app", "add", "flip", "add"))
        for functions in ("add", "flip", "flip"), ("flip", "add", "flip"):  # other code, and then only other names
            self.twins("app", *functions)
            self.assertIn("app has changed since it was recorded", unspool("stats", "--strict", recording.capture, status=None).stderr)
        for stripping in "--strip-debug", "--strip-all":
            run("x86_64-linux-gnu-strip", stripping, self.twins("app", "add", "flip", "add"))
            assert_same_flow(recording.decoded("--strict"), recording.truth)

    def check_change_is_noticed(self, make, first, second):
        """`make` builds the program `app` from one of the other two arguments."""
        make(first)
        unspool("record", "--emulate", "./app", cwd=self.home)
        unspool("stats", "--strict", cwd=self.home)
        make(second)
        self.assertIn("app has changed since it was recorded", unspool("stats", "--strict", cwd=self.home, status=3).stderr)

    def test_a_change_of_code_outside_text(self):
        def make(step):
            run("x86_64-linux-gnu-gcc", "-O1", "-static", "-Wl,--build-id=none", "-xc", "-", "-o", self.home / "app",
                input=f'int s; __attribute__((noipa, section("hot"))) void f(void) {{ s += {step}; }} int main(void) {{ f(); }}')
        self.check_change_is_noticed(make, 2, 3)

    @unittest.skipUnless(shutil.which("go"), "go is not installed")
    @runs_long
    def test_a_renamed_function_in_a_stripped_go_program(self):
        def make(name):
            (self.home / "app.go").write_text(f"package main\n//go:noinline\nfunc {name}() {{}}\nfunc main() {{ {name}() }}\n")
            go("build", "-ldflags=-s -w", "-o", "app", "app.go", cwd=self.home)
        self.check_change_is_noticed(make, "a", "b")

    def test_binaries_that_take_turns_at_one_path(self):
        self.twins("app", "add", "flip", "add")
        self.twins("next", "add", "flip", "flip")
        unspool("record", "--emulate", "--only", "app", "sh", "-c", "./app; mv next app; ./app", cwd=self.home)
        called = unspool("decode", "--strict", "--show", "calls", "--fields", "addrsym", cwd=self.home).stdout.split()
        self.assertEqual(sorted(name for name in called if name in ("add+0x0", "flip+0x0")), ["add+0x0", "flip+0x0"])
