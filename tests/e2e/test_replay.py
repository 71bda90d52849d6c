"""Real gdb on `unspool replay`, beside the same commands on the live program."""
import os
import random
import re
import shlex

from emulation import PROGRAMS, build, record, runs_long
from faulty_firmware import RUN, faulty_firmware, line_of
from gdb_sessions import OPTIONS, drive, native, replayed, under_qemu
from harness import UNSPOOL, TestCase, not_emulated, records, run, unspool

SOURCE = PROGRAMS / "stepped.c"
TO_MAIN = ["break main", "continue", "delete"]
FOREIGN = {"x86_64": ("qemu-x86_64", "/usr/x86_64-linux-gnu"), "aarch64": ("qemu-aarch64 -cpu cortex-a57", "/usr/aarch64-linux-gnu"),
           "thumb": ("qemu-arm", "/usr/arm-linux-gnueabihf")}


def line_with(text, source=SOURCE):
    return next(number for number, line in enumerate(source.read_text().splitlines(), 1) if text in line)


def stacks(stops):
    return [stop.stack for stop in stops]


@not_emulated("gdb's many small requests take too long")
class Stepping(TestCase):
    maxDiff = None
    recordings = {}

    def recording(self, architecture, level):
        if (architecture, level) not in self.recordings:
            library = build(self.folder, architecture, SOURCE, level, "-DLIBRARY", "-shared", "-fPIC")
            library = library.rename(library.with_name("libtwice.so"))
            program = build(self.folder, architecture, SOURCE, level, "-x", "none", library)
            self.recordings[architecture, level] = program, record(self.folder, program).capture, library
        return self.recordings[architecture, level]

    def replay(self, architecture, level, commands):
        return replayed(self.folder, [self.recording(architecture, level)[1]], ["monitor start", *commands])[1:]

    def live(self, architecture, level, commands):
        program, _, library = self.recording(architecture, level)
        if architecture == os.uname().machine:
            return native(self.folder, program, commands)
        return under_qemu(self.folder, *FOREIGN[architecture], program, library, commands)

    def compare(self, architecture, level, commands):
        """In a live 32-bit Arm program, gdb cannot unwind beyond a handler, and finds no frames there or false ones."""
        def comparable(stack):
            names = [name for name, _ in stack]
            return stack[:names.index("on_signal") + 1] if architecture == "thumb" and "on_signal" in names else stack

        def outline(stops):
            return [(command, comparable(stop.stack)) for command, stop in zip(commands, stops[3:])]
        self.assertEqual(outline(self.replay(architecture, level, TO_MAIN + commands)),
                         outline(self.live(architecture, level, TO_MAIN + commands)))

    def test_forwards_it_stops_where_the_live_program_does(self):
        """How far the first session gets depends on the compiler, so the second starts afresh."""
        sessions = [[*["step"] * 24, "finish", "next", "next", "finish", "step", "stepi", "stepi", "next"],
                    [f"advance {line_with('twice(fib')}", *["step"] * 6, "tbreak fibonacci", "continue", "finish", "next",
                     "break on_signal", "continue", "next", "step", "finish"]]
        for architecture, level in ("x86_64", "-O0"), ("x86_64", "-O2"), ("aarch64", "-O2"), ("thumb", "-O0"):
            for commands in sessions:
                with self.subTest(architecture=architecture, level=level):
                    self.compare(architecture, level, commands)

    def test_backwards_it_stops_where_the_record_of_gdb_does(self):
        """gdb can record a live x86 program one instruction at a time, though not the dynamic linker's."""
        if os.uname().machine != "x86_64":
            self.skipTest("this needs an x86-64 machine")
        commands = [f"advance {line_with('signal(SIGUSR1')}", *["reverse-step"] * 80]
        for level in "-O0", "-O2":
            with self.subTest(level):
                live = self.live("x86_64", level, ["set environment LD_BIND_NOW 1", "starti", *TO_MAIN, "record full", *commands])
                self.assertEqual(stacks(self.replay("x86_64", level, TO_MAIN + commands))[3:], stacks(live)[6:])

    def test_backwards_it_retraces_the_lines(self):
        """gdb itself does not stop at the same places within inlined code, or on lines that it returns to."""
        plain = {line_with(text) for text in ("n < 2", "sink = first", "sink = second", "return first")}
        # Newer versions of gdb need fewer steps backwards, and would go on past main.
        step_back = "if $pc != $start\nreverse-step\nend"
        for architecture in "x86_64", "aarch64", "thumb":
            with self.subTest(architecture):
                stops = self.replay(architecture, "-O0", [*TO_MAIN, f"advance {line_with('fibonacci(4)')}", "set $start = $pc",
                                                          *["step"] * 70,
                                                          f"break {line_with('fibonacci(4)')}", *[step_back] * 70])
                forwards, backwards = stops[4:75], stops[75:]
                backwards = backwards[:[stop.pc for stop in backwards].index(forwards[0].pc) + 1]
                self.assertEqual([stop.stack for stop in reversed(backwards) if stop.stack[0][1] in plain],
                                 [stop.stack for stop in forwards if stop.stack[0][1] in plain])

    def test_single_steps_follow_the_listing(self):
        capture = self.recording("aarch64", "-O2")[1]
        listed = [int(address, 16) for address, in records(unspool("decode", capture, "--show", "insns", "-F", "ip").stdout)]
        stops = replayed(self.folder, [capture], ["reverse-stepi"] * 150 + ["stepi"] * 149)
        self.assertEqual([stop.pc for stop in stops], listed[:-151:-1] + listed[-149:])

    def test_backwards_through_a_recursion(self):
        second, after = line_with("int second"), line_with("sink = second")
        for architecture, level in ("x86_64", "-O0"), ("aarch64", "-O0"):
            with self.subTest(architecture):
                stops = self.replay(architecture, level, [*TO_MAIN, f"advance {line_with('twice(fib')}", f"tbreak {after}",
                                                          "reverse-continue", "reverse-next", "reverse-next", "reverse-finish"])
                caller = "main", line_with("fibonacci(4)")
                self.assertEqual(stacks(stops[-4:]), [[("fibonacci", after), caller], [("fibonacci", second), caller],
                                                      [("fibonacci", second - 1), caller], [caller]])

    def test_backwards_out_of_a_library_and_a_handler(self):
        """These C libraries are stripped, so the handler interrupts code that has no symbol."""
        for architecture in {"x86_64", "aarch64", "thumb"} - {os.uname().machine}:
            with self.subTest(architecture):
                stops = self.replay(architecture, "-O0", [
                    *TO_MAIN, f"advance {line_with('sink = 0')}", "tbreak on_signal", "reverse-continue", "reverse-finish",
                    "tbreak twice", "reverse-continue", "reverse-finish"])
                raises, calls = ("main", line_with("raise(")), ("main", line_with("twice(fib"))
                self.assertEqual(stacks(stops[5:7] + stops[8:]), [[("on_signal", line_with("sink = number")), raises], [raises],
                                                                  [("twice", line_with("value = function")), calls], [calls]])

    def test_nothing_is_made_up(self):
        for architecture in FOREIGN:
            with self.subTest(architecture):
                stops = self.replay(architecture, "-O0", [f"break {line_with('sink = second')}", "continue", "info args",
                                                          "info locals", "print sink", "print &first", "print $sp",
                                                          "up", "info locals", "info registers"])
                self.assertEqual({line.split(" = ")[1] for stop in stops[2:7] + stops[8:9] for line in stop.said.splitlines()},
                                 {"<unavailable>"})
                self.assertEqual(len(re.findall(r"(?m)^\w+ +0x", stops[-1].said)), 1)

    def test_nor_is_a_return_value(self):
        commands = "tbreak twice", "reverse-continue", "finish"
        said = unspool("replay", self.recording("x86_64", "-O0")[1], "--", *OPTIONS, *(f"-ex={line}" for line in commands)).stdout
        self.assertIn("Value returned is $1 = <not displayed>", said)

    def test_an_editor_can_use_standard_streams(self):
        server = shlex.join(map(str, [UNSPOOL, "replay", "--stdio", self.recording("x86_64", "-O0")[1]]))
        script = "python exec(gdb.execute('monitor script', to_string=True))"
        for setup, depth in ([], 1), (["-ex", script], 3):
            stops = drive(self.folder, ["break twice", "reverse-continue", "tbreak fibonacci", "continue", "stepi"],
                          lambda *more: run("gdb-multiarch", *OPTIONS, "-ex", f"target remote | {server}", *setup, *more))
            self.assertEqual([name for name, _ in stops[-1].stack], ["fibonacci", "twice", "main"][:depth])

    def test_firmware(self):
        ran = [step for step in RUN if isinstance(step, str)]
        for protocol in "etm3", "etm4":
            with self.subTest(protocol):
                stops = replayed(self.folder, faulty_firmware(self.folder, protocol),
                                 ["frame", f"tbreak {line_of('parse_2')}", "reverse-continue", "reverse-next", "reverse-next",
                                  "reverse-finish", "monitor start", *["stepi"] * 15])
                self.assertEqual([name for name, _ in stops[0].stack], ["hard_fault", "copy", "parse", "main"])
                self.assertEqual([stop.stack[0][1] for stop in stops[2:6]],
                                 [line_of(label) for label in ("parse_2", "parse_1", "parse_0", "main_2")])
                self.assertEqual([stop.stack[0][1] for stop in stops[6:]], [line_of(label) for label in ran[:16]])


@not_emulated("gdb's many small requests take too long")
class Sessions(TestCase):
    CRASHES = PROGRAMS / "crashes.c"

    def capture(self, way, *options):
        return record(self.folder, build(self.folder, "x86_64", self.CRASHES, "-static"), way, options=options, status=None,
                      cwd=self.folder).capture

    def test_threads_share_one_present(self):
        stops = replayed(self.folder, [self.capture("threads")],
                         ["frame", "thread 2", "thread 1", "tbreak with_threads", "reverse-continue", "thread 1",
                          "tbreak read_null", "continue"])
        self.assertEqual([stop.stack[0][0] for stop in (stops[0], stops[1], stops[4], stops[7])],
                         ["peek", "with_threads", "with_threads", "read_null"])
        self.assertEqual(stops[5].stack, [], "the thread that crashes has not begun")
        self.assertEqual([stop.thread for stop in (stops[4], stops[7])], [stops[1].thread, stops[0].thread])

    def test_a_gap_stops_it(self):
        capture = self.capture("overflow", "--overflow-period", "50000")
        done = unspool("replay", capture, "--", *OPTIONS, "-ex", "reverse-continue", "-ex", "monitor time", "-ex", "continue",
                       "-ex", "monitor time", "-ex", "reverse-next", "-ex", "monitor time")
        said = done.stdout + done.stderr
        self.assertEqual(len(re.findall(r"The trace has a gap here.*overflow", said)), 3, said)
        counts = [int(count.replace(",", "")) for count in re.findall(r"after ([\d,]+) of", said)]
        self.assertEqual(counts, [counts[0], counts[0] + 1, counts[0]])

    def test_times_and_far_breakpoints(self):
        """The run has many parts, so both need a search."""
        capture = record(self.folder, build(self.folder, "x86_64", PROGRAMS / "tasks.c", "-static"), "requests", "60000").capture
        start, = re.findall(r"--time ([\d.]+),", unspool("report", "--function", "serve", capture).stdout)
        stops = replayed(self.folder, [capture, "--time", start],
                         ["frame", "tbreak exit", "continue", "tbreak main", "reverse-continue", f"monitor time {start}"])
        self.assertEqual([stop.stack[0][0] for stop in (stops[0], stops[4])], ["serve", "main"])
        self.assertIn("exit", replayed(self.folder, [capture], ["monitor start", "tbreak exit", "continue", "frame"])[-1].said)
        self.assertEqual(stops[5].pc, stops[0].pc)
        time = f"1.00{random.Random(1).randrange(1000000, 2000000)}"
        (_, address), = records(unspool("decode", capture, "--show", "insns", "-F", "itime,ip", "--time", f"{time},{time}").stdout)
        self.assertEqual(replayed(self.folder, [capture, "--time", time], ["frame"])[0].pc, int(address, 16))

    @runs_long
    def test_a_long_trace_is_read_after_the_first_prompt(self):
        capture = self.folder / "long.data"
        unspool("record", "--emulate", "-o", capture, "--sync-period", "64",
                build(self.folder, "x86_64", PROGRAMS / "relay.c", "-static"))
        self.assertGreater(capture.stat().st_size, 1 << 21)
        stops = replayed(self.folder, [capture], ["frame", "tbreak first", "reverse-continue", "monitor start", "info threads", "bt"])
        self.assertNotIn("corrupt", stops[5].said)
        self.assertEqual(stops[2].stack[0][0], "first")
        self.assertEqual(len(stops[4].said.splitlines()), 1 + 3)

    def test_stacks_that_went_to_the_file_come_back(self):
        """Each signal takes some snapshots of the stack, and memory holds only a few thousand."""
        capture = record(self.folder, build(self.folder, "x86_64", PROGRAMS / "long_runs.c", "-static"), "signals").capture
        stops = replayed(self.folder, [capture], ["break on_signal", "reverse-continue", "monitor start", "continue", "delete",
                                                  "tbreak raise_later", "continue", "tbreak on_signal", "continue"])
        late = ["on_signal", "raise_often", "raise_later", "main"]
        self.assertEqual([[name for name, _ in stops[i].stack] for i in (1, 3, 8)], [late, ["on_signal", "raise_often", "main"], late])

    def test_mistakes_are_named(self):
        capture = self.capture("read")
        self.assertIn("cannot find the program", unspool("replay", capture, "--gdb", "no-such-gdb", status=1).stderr)
        self.assertIn("starts no gdb", unspool("replay", capture, "--stdio", "--", "-batch", status=2).stderr)
        unspool("replay", capture, "--", *OPTIONS, "-ex", "quit 7", status=7)
        answers = unspool("replay", capture, "--stdio", input="$m0,4#fd$g#00$qXfer:auxv:read:#a6$Hg#af$vCont;#45$qRcmd,7#5a").stdout
        self.assertRegex(answers, r"^\+\$E0e#\w\w-")
