"""The Python package, and through it the library's call stacks, messages, sums and exports. They are compared with the
emulator's true addresses, with what programs do by construction, and with the command."""
import collections
import csv
import ctypes
import gc
import importlib
import json
import os
import re
import shutil
import sys
import threading
import unittest
import warnings

import firmware
from emulation import PROGRAMS, build, record, symbols
from harness import BUILD, IS_EMULATED, IS_SANITIZED, ROOT, TestCase, records, run, stats
from harness import unspool as command
from manual import blocks
from perf_reader import PerfData

ENVIRONMENT = {"UNSPOOL_LIBRARY": str(BUILD / "libunspool.so.1"), "PYTHONPATH": str(ROOT / "python"),
               "PYTHONDONTWRITEBYTECODE": "1"}
unspool = None


def setUpModule():
    global unspool
    if IS_EMULATED or IS_SANITIZED:
        raise unittest.SkipTest("this machine's Python cannot load a library that is cross-built or sanitized")
    os.environ["UNSPOOL_LIBRARY"] = ENVIRONMENT["UNSPOOL_LIBRARY"]
    sys.path.insert(0, ENVIRONMENT["PYTHONPATH"])
    unspool = importlib.import_module("unspool")


def script(text, *arguments, **options):
    """Runs Debian's Python, which has NumPy and pandas."""
    return run("/usr/bin/python3", "-c", text, *arguments, env={**os.environ, **ENVIRONMENT}, **options)


class Case(TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.program = build(cls.folder, "x86_64", PROGRAMS / "requests.c", "-static")
        cls.recording = record(cls.folder, cls.program)
        cls.path = cls.recording.capture
        cls.server = record(cls.folder, build(cls.folder, "x86_64", ROOT / "examples/server.c", "-static"), "2100").capture

    def setUp(self):
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("error")
        self.capture = self.open(self.path)

    def open(self, *arguments, **options):
        capture = unspool.open(*arguments, **options)
        self.addCleanup(capture.close)
        return capture

    def need_pandas(self):
        if script("import importlib.util; assert importlib.util.find_spec('pandas')", status=None).returncode:
            self.skipTest("pandas is not installed")

    def assert_fails(self, code, words, ask, /, *arguments, **options):
        with self.assertRaisesRegex(unspool.Error, words) as caught:
            ask(*arguments, **options)
        self.assertEqual(caught.exception.code, unspool.ErrorCode[code])
        return caught.exception


class Answers(Case):
    def test_calls_have_their_lengths_and_callers(self):
        calls = self.capture.calls("serve")
        listed = list(csv.DictReader(command("latency", self.path, "--function", "serve", "--all", "-f", "csv").stdout.splitlines()))
        self.assertEqual([call.instructions for call in calls], [int(row["instructions"]) for row in listed])
        self.assertEqual(max(range(200), key=lambda i: calls[i].duration_ns), 123)
        self.assertEqual({tuple(frame.function for frame in call.stack[:2]) for call in calls}, {("serve", "main")})
        self.assertEqual({call.tid for call in calls}, set(self.recording.truth))
        self.assertEqual(self.capture.binaries[calls[-1].stack[0].binary].path, str(self.program))
        self.assertEqual(list(calls.column("instructions")), [call.instructions for call in calls])

    def test_recursive_calls_are_nested(self):
        calls = self.capture.calls("fibonacci")
        self.assertEqual([call.is_nested for call in calls], [True] * (len(calls) - 1) + [False])
        row, = (row for row in json.loads(command("report", "--json", self.path).stdout)["rows"] if row["name"] == "fibonacci")
        self.assertEqual(len(calls), row["calls"])
        self.assertEqual(max([frame.function for frame in call.stack].count("fibonacci") for call in calls), 10)

    def test_an_inlined_function_is_found_by_name(self):
        capture = self.open(self.server)
        call, = capture.calls("old_hash")
        self.assertEqual([(frame.function, frame.is_inlined) for frame in call.stack[:3]],
                         [("old_hash", True), ("serve", False), ("main", False)])
        self.assert_fails("INPUT", "old_hash", capture.calls, "old_hash", inline=False)

    def test_threads_and_times_are_selected(self):
        recording = record(self.folder, build(self.folder, "aarch64", PROGRAMS / "threads.c", "-static"))
        capture = self.open(recording.capture)
        for tid, addresses in recording.truth.items():
            self.assertEqual(sum(node.total_instructions for node in capture.select(tid=tid).tree().roots), len(addresses))
        self.assertEqual(sorted(node.total_instructions for node in capture.tree(by_thread=True).roots),
                         sorted(map(len, recording.truth.values())))
        self.assert_fails("ARGUMENT", "several threads", capture.history().stack_at, 1 << 62)
        slow = self.capture.calls("serve")[123]
        window = self.capture.select(start_ns=slow.start_ns, end_ns=slow.start_ns + slow.duration_ns)
        self.assertEqual(len(window.calls("step")), 1000)

    def test_the_tree_is_the_commands(self):
        for inline in False, True:
            tree, found = self.open(self.server).tree(inline=inline), collections.Counter()

            def visit(node, above):
                found[";".join(above + [node.name])] += node.self_instructions
                for child in node.children:
                    visit(child, above + [node.name])

            for root in tree.roots:
                visit(root, [])
            folded = command("report", self.server, "-f", "folded", "--inline" if inline else "--no-inline").stdout
            expected = collections.Counter()
            for stack, count in re.findall(r"(.*) (\d+)\n", folded.replace("_[i]", "")):
                expected[stack] += int(count)
            self.assertEqual(+found, expected)

    def test_the_stack_at_a_moment(self):
        address_at, = self.recording.truth.values()
        with self.capture.history() as history:
            for call in self.capture.calls("fibonacci")[::20]:
                for time in call.start_ns, call.start_ns + call.duration_ns - 1:
                    stack = history.stack_at(time, call.tid)
                    self.assertEqual([frame.function for frame in stack if not frame.is_inlined],
                                     [frame.function for frame in call.stack])
                    self.assertEqual((stack[0].file, stack[0].binary), (str(PROGRAMS / "requests.c"), call.stack[0].binary))
            self.assertEqual(f"{history.stack_at(2 ** 64 - 1)[0].address:x}", address_at[-1])
            self.assert_fails("NOT_FOUND", "had not begun", history.stack_at, 0)
            self.assert_fails("NOT_FOUND", "no thread 1$", history.stack_at, 0, 1)

    def test_the_flow_is_what_ran(self):
        truth, = self.recording.truth.values()
        self.assertTrue([f"{address:x}" for event in self.capture.flow() for address in event.addresses] == truth)
        self.assertEqual(sum(sum(batch.column("instruction_count")) for batch in self.capture.flow().batches()), len(truth))

    def test_counts_symbols_and_lines(self):
        counts = self.capture.counts()
        self.assertEqual(sum(block.count * block.instruction_count for block in counts.blocks), stats(self.path)["instructions"])
        call, = (branch for branch in counts.branches if branch.count == 2096 and branch.instruction is unspool.Instruction.CALL)
        self.assertEqual(self.capture.find_symbol(call.to_binary, call.to_offset).name, "step")
        line, = self.capture.find_lines(call.from_binary, call.from_offset)
        self.assertEqual((line.function, line.line), ("serve", 19))
        self.assertIn(unspool.LineCount(line.file, 19, 2096), self.capture.lines(self.program))
        self.assertEqual((self.capture.find_symbol(None, 0), self.capture.find_lines(call.to_binary, 1 << 40)), (None, []))

    def test_messages(self):
        dump = (firmware.SYNC + firmware.write(31, 0x1234, 2) + firmware.sample(0x8000100) + firmware.exception(firmware.ENTER, 15) +
                firmware.OVERFLOW + firmware.text("a"))
        with self.assertWarnsRegex(unspool.TraceWarning, "1 gap"):
            messages = self.open(dump, protocol="itm").messages()
        self.assertEqual([(message.kind.name, message.port, message.pc) for message in messages], [
            ("WRITE", 31, None), ("PC_SAMPLE", None, 0x8000100), ("EXCEPTION_ENTERED", None, None), ("GAP", None, None),
            ("WRITE", 0, None)])
        self.assertEqual((messages[0].value, messages[0].value_bits, messages[2].value), (0x1234, 16, 15))

    def test_gaps_are_warned_of(self):
        capture = self.open(record(self.folder, self.program, options=["--overflow-period", "5000"]).capture)
        for ask in capture.counts, capture.tree, capture.history, capture.lines, lambda: capture.calls("step"):
            with self.assertWarnsRegex(unspool.TraceWarning, r"has \d+ gaps") as caught:
                ask()
            self.assertEqual(caught.filename, __file__)
        self.assertEqual({event.gap.cause for event in capture.flow() if event.kind is unspool.EventKind.GAP}, {"overflow"})

    def test_numpy_and_pandas_take_tables(self):
        self.need_pandas()
        found = script("""import numpy, pandas, sys, unspool
with unspool.open(sys.argv[1]) as capture:
    calls, tree, counts = capture.calls("serve"), capture.tree("serve"), capture.counts()
frame, blocks = pandas.DataFrame(numpy.asarray(calls)), numpy.asarray(counts.blocks)
assert numpy.shares_memory(numpy.asarray(calls), numpy.asarray(calls.column("duration_ns")))
print(frame.duration_ns.idxmax(), *pandas.DataFrame(numpy.asarray(tree), index=tree.names).calls[["step"]],
      (blocks["count"] * blocks["instruction_count"]).sum())""", self.path)
        self.assertEqual(found.stdout, f"123 2096 {stats(self.path)['instructions']}\n")

    def test_the_manual(self):
        home = self.folder / "manual"
        home.mkdir()
        shutil.copy(self.server, home / "perf.data")
        text = "".join(block.text for block in blocks("python"))
        self.need_pandas()
        done = script(text, cwd=home)
        self.assertEqual(done.stderr, "")
        self.assertRegex(done.stdout, r"^\d+ \d+ main\n")


class Files(Case):
    def formats(self):
        message = str(self.assert_fails("ARGUMENT", "no format 'png'", self.capture.export, "png", self.folder / "out"))
        return [(name, format) for name, formats in re.findall(r" ([a-z]+)/(\S+)", message) for format in formats.split("|")]

    def test_each_format_is_the_commands(self):
        capture, ours, theirs = self.capture, self.folder / "ours", self.folder / "theirs"
        spelt = {"timeline/fxt": [], "timeline/html": [], "messages/list": [], "last/text": [], "last/json": ["--json"],
                 "messages/json": ["--json"], "messages/text": ["--text"], "packets/bytes": ["--bytes"]}
        self.assertGreater(len(self.formats()), 35)
        for name, format in self.formats():
            with self.subTest(name, format=format), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                function = "serve" if name == "latency" else None
                binary = self.program if name != "packets" else None
                output = theirs.with_suffix(".html" if format == "html" else "")
                options = spelt.get(f"{name}/{format}", ["--show" if name == "decode" else "--format", format])
                command(name, self.path, "-o", output, *options, *(["--function", function] if function else []),
                        *(["--dso", binary] if binary else []), errors="replace")
                capture.export(f"{name}/{format}", ours, function=function, binary=binary)
                self.assertTrue(ours.read_bytes() == output.read_bytes())
                ours.unlink()
                output.unlink()

    def test_the_manual_lists_each_format(self):
        rows = re.findall(r"^\| `(\w+)/` \| (.*) \|$", (ROOT / "docs/library.md").read_text(), re.MULTILINE)
        self.assertEqual({(name, format) for name, cell in rows for format in re.findall("`(.*?)`", cell)}, set(self.formats()))

    def test_exports_that_make_no_sense_are_refused(self):
        out = self.folder / "refused"
        self.assert_fails("ARGUMENT", "several commands", self.capture.export, "json", out)
        self.assert_fails("ARGUMENT", "does not go with a function", self.capture.export, "lcov", out, function="main")
        self.assert_fails("ARGUMENT", "need a function", self.capture.export, "csv", out)
        self.assert_fails("ARGUMENT", "would replace", self.capture.export, "flame", self.path)
        self.assert_fails("ARGUMENT", "would replace", self.capture.export, "llvm", self.program, binary=self.program)
        self.assert_fails("ARGUMENT", "one too many", self.open([self.path, self.path]).export, "fxt", out)
        self.assertFalse(out.exists())

    def test_counts_are_merged(self):
        one, merged = self.capture.counts(), self.folder / "all.counts"
        unspool.merge([self.path, self.path], merged)
        unspool.merge([merged, self.path], merged)
        for times, source in (3, merged), (3, merged.read_bytes()), (4, [merged, self.path]):
            capture = self.open(source)
            counts = capture.counts()
            self.assertEqual((capture.format, counts.instructions), ("counts", times * one.instructions))
            self.assertIn(("step", times * 2096), {(getattr(capture.find_symbol(block.binary, block.offset), "name", None), block.count)
                                                   for block in counts.blocks})
            for ask in capture.tree, capture.flow, capture.select(tid=1).counts:
                self.assert_fails("INPUT", "only counts", ask)
        with self.assertWarnsRegex(unspool.TraceWarning, "skipped .*absent"):
            self.assertTrue(self.open([merged, self.folder / "absent"]).is_incomplete)

    def test_bare_trace_decodes_as_the_capture_does(self):
        self.assertEqual(self.capture.read_stream(0)[0].rstrip(b"\0"), PerfData(self.path).trace().rstrip(b"\0"))
        program = build(self.folder, "aarch64", PROGRAMS / "sort.c", "-static")
        recording, bare = record(self.folder, program), self.folder / "bare"
        command("packets", "--bytes", recording.capture, "-o", bare)
        self.assertEqual(b"".join(self.open(recording.capture).read_stream(0)), bare.read_bytes())
        listing = command("decode", "--raw", "etm4", "--image", program, bare, "-F", "ip").stdout
        self.assertTrue([[address for address, in records(listing)]] == list(recording.truth.values()))
        self.assertEqual(self.open(bare, protocol="etm4", code=program).counts().instructions, len(records(listing)))

    def test_bare_trace_is_of_one_stream(self):
        dump = self.folder / "frames"
        parts = {1: firmware.SYNC + firmware.text("one" * 20000), 2: firmware.SYNC + firmware.text("other" * 9000)}
        dump.write_bytes(firmware.interleave(parts))
        capture = self.open(dump, sources={1: "itm", 2: "itm"})
        for index, part in enumerate(parts.values()):
            self.assertEqual(b"".join(capture.read_stream(index)).rstrip(b"\0"), part)
        self.assert_fails("ARGUMENT", "choose it with --stream", capture.export, "bytes", self.folder / "bare")
        self.assert_fails("ARGUMENT", "no stream 2", capture.read_stream, 2)


class Misuse(Case):
    def test_errors_have_the_librarys_code_and_message(self):
        self.assertEqual(self.assert_fails("SYSTEM", "absent: No such file", unspool.open, self.folder / "absent").errno, 2)
        self.assert_fails("INPUT", "serve", self.capture.calls, "sevre")
        self.assert_fails("ARGUMENT", "zero byte", self.capture.calls, "serve\0")
        self.assert_fails("ARGUMENT", "tid cannot be", self.capture.select, tid=1 << 32)
        self.assert_fails("ARGUMENT", "function != NULL", self.capture.calls, None)
        self.assert_fails("ARGUMENT", "protocols are", unspool.open, self.path, protocol="lbr")

    def test_what_is_closed_raises_and_results_live_on(self):
        capture = self.capture
        flow, history, part, calls = capture.flow(), capture.history(), capture.select(jobs=1), capture.calls("serve")
        batch = next(flow.batches())
        next(flow)
        capture.close()
        capture.close()
        for use in (capture.counts, capture.tree, capture.flow, capture.lines, capture.read_stream, part.messages,
                    capture.__enter__, lambda: capture.binaries, lambda: capture.find_symbol(0, 0), lambda: next(flow),
                    lambda: next(flow.batches()), lambda: history.stack_at(0)):
            self.assertRaisesRegex(unspool.ClosedError, "is closed", use)
        self.assertEqual((calls[0].stack[1].function, batch[-1].thread_name), ("main", "requests"))

    def test_a_flow_keeps_its_capture_open(self):
        descriptors = len(os.listdir("/proc/self/fd"))
        flow = unspool.open(self.path.read_bytes()).flow(), unspool.open(self.path).flow()
        gc.collect()
        self.assertEqual([sum(len(batch) for batch in each.batches()) > 1000 for each in flow], [True, True])
        del flow
        gc.collect()
        self.assertLessEqual(len(os.listdir("/proc/self/fd")), descriptors)

    def test_closing_waits_for_other_threads(self):
        has_begun, outcomes = threading.Event(), []

        def ask():
            try:
                while len(self.capture.calls("serve")) == 200:
                    has_begun.set()
            except unspool.ClosedError as error:
                outcomes.append(error)
            has_begun.set()

        thread = threading.Thread(target=ask)
        thread.start()
        has_begun.wait()
        self.capture.close()
        thread.join()
        self.assertEqual(len(outcomes), 1)

    def test_a_binary_that_shrinks_is_an_error_and_no_signal(self):
        """It shrinks at each stage: when only its headers have been read, its code, its symbols, and its DWARF."""
        program = build(self.folder, "x86_64", ROOT / "examples/server.c", "-static", "-gsplit-dwarf")
        done = script("""import os, pathlib, sys, unspool, warnings
warnings.simplefilter("ignore")
files = {path: path.read_bytes() for path in pathlib.Path(sys.argv[2]).parent.iterdir()}
for stage in range(5):
    for path, content in files.items():
        path.write_bytes(content)
    with unspool.open(sys.argv[1]) as capture:
        binary, = (index for index, binary in enumerate(capture.binaries) if binary.path == sys.argv[2])
        flow, offset = capture.flow(), int(sys.argv[3])
        steps = [lambda: next(flow), lambda: capture.find_symbol(binary, offset).name == "serve",
                 lambda: capture.find_lines(binary, offset)]
        history = capture.history() if stage == 4 else None
        for step in steps[:stage]:
            assert step()
        for path in files:
            os.truncate(path, 0)
        for ask in [*steps[1:], lambda: list(flow.batches()), capture.counts, lambda: capture.tree(inline=True),
                    lambda: capture.calls("serve"), lambda: (history or capture.history()).stack_at(1 << 63)]:
            try:
                print("answer" if ask() else "nothing", end=" ")
            except unspool.Error as error:
                print("shrank" if "shrank" in str(error) else error, end=" ")
        print()""", record(self.folder, program, "100").capture, program, int(symbols(program)["serve"], 16) - 0x400000)
        # The symbols may lie so close to the section headers that they are read with those.
        rows = records(done.stdout)
        at_first = rows[0].count("answer") > 0
        self.assertEqual(rows, [["answer"] * count + ["shrank"] * (7 - count) for count in (at_first, at_first, 1, 2, 2)])

    def test_a_missing_library_is_explained(self):
        done = run(sys.executable, "-c", "import unspool", status=1,
                   env={**os.environ, **ENVIRONMENT, "UNSPOOL_LIBRARY": str(self.folder / "absent.so")})
        self.assertIn("ImportError: cannot load Unspool's C library", done.stderr)


class Declarations(TestCase):
    def test_they_agree_with_the_header(self):
        """The compiler checks each struct's size and offsets, and each constant."""
        def snake(name):
            return re.sub("(?<!^)(?=[A-Z])", "_", name).lower()

        structs, facts = unspool._structs, []
        for name, value in vars(structs).items():
            if isinstance(value, type) and hasattr(value, "_fields_"):
                struct = f"struct unspool_{snake(name)}"
                facts += [f"sizeof({struct}) == {ctypes.sizeof(value)}"]
                facts += [f"offsetof({struct}, {field}) == {getattr(value, field).offset} && "
                          f"sizeof((({struct} *)0)->{field}) == {ctypes.sizeof(kind)}" for field, kind in value._fields_]
            elif name.startswith(("CAPTURE_", "DECODE_", "EXPORT_")):
                facts += [f"UNSPOOL_{name} == {value}"]
        for prefix, kind in [("ERROR", unspool.ErrorCode), ("INSTRUCTION", unspool.Instruction), ("EVENT", unspool.EventKind),
                             ("NODE", unspool.NodeKind), ("MESSAGE", unspool.MessageKind)]:
            facts += [f"UNSPOOL_{prefix}_{member.name} == {member.value}" for member in kind]
        facts += [f"UNSPOOL_PROTOCOL_{name.upper()} == {at + 1}" for at, name in enumerate(structs.PROTOCOLS)]
        run("cc", "-fsyntax-only", "-I", ROOT / "include", "-xc", "-", input="#include <unspool/unspool.h>\n" +
            "".join(f'_Static_assert({fact}, "");\n' for fact in facts))
        self.assertIn(f" {unspool.__version__}", command("--version").stdout)
