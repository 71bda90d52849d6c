"""Tests each rule of call stacks on a few instructions. The trace is written in the words of packet_words.py, and the
expected answer is folded stacks whose counts are instructions."""
import json

import fxt
import packet_words
from emulation import assemble_bare, symbols
from harness import TestCase, records, unspool
from perf_data import RAW, PerfData, assemble, etm_unit, function


class Rules(TestCase):
    def prepare(self, code, trace):
        """In the code, a label that begins with a capital letter begins a function."""
        lines = [".intel_syntax noprefix"]
        functions = [line.strip() for line in code.strip().splitlines()]
        for line in functions:
            name = line.split(":")[0]
            lines += [line, f".type {name}, @function; .size {name}, . - {name}; int3"] if name[0].isupper() else [line]
        program, labels = assemble_bare(self.folder, "x86_64-linux-gnu", lines)
        capture = self.folder / "trace"
        capture.write_bytes(packet_words.Pt(labels).encode(trace.split()))
        return "--raw", "pt", "--image", program, capture

    def check(self, code, trace, *stacks):
        folded = unspool("report", "--format", "folded", *self.prepare(code, trace)).stdout
        self.assertEqual(sorted(folded.splitlines()), sorted(stacks))

    def timeline(self, code, trace):
        unspool("timeline", "-o", self.folder / "timeline", *self.prepare(code, trace))
        return list(fxt.read(self.folder / "timeline").values())

    def test_a_tail_call_stays_at_its_depth(self):
        self.check("""Main: call F; m: hlt
                      F: nop; jmp G
                      G: ret""", "sync:Main T end:m", "Main 1", "Main;F 2", "Main;G 1")

    def test_callers_from_before_the_trace_show_from_its_start(self):
        self.check("""Main: call F; m: nop; e: hlt
                      F: call G; f: ret
                      G: nop; g: nop; ret""", "sync:g tip:f tip:m end:e", "Main 1", "Main;F 1", "Main;F;G 2")

    def test_an_interrupt_is_a_call(self):
        self.check("""Main: nop; m: nop; e: hlt
                      Irq: call F; iretq
                      F: ret""", "sync:Main fup:m tip:Irq T tip:m end:e", "Main 2", "Main;Irq 2", "Main;Irq;F 1")

    def test_a_signal_is_delivered_through_a_traced_kernel(self):
        self.check("""Main: syscall; m: nop; e: hlt
                      Kernel: sysretq
                      Handler: ret
                      Restore: syscall""", "sync:Main tip:Kernel tip:Handler tip:Restore tip:Kernel tip:m end:e",
                   "Main 2", "Main;Kernel 1", "Main;Handler 1", "Main;Restore 1", "Main;Restore;Kernel 1")

    def test_a_signal_may_end_just_where_a_buffer_of_coresight_trace_does(self):
        """The handler has redirected the thread to `injected`, which returns to the place that was interrupted."""
        program = assemble(self.folder, "aarch64",
                           function("_start", "nop", "interrupted:", "nop", "done:", "nop") + function("handler", "ret") +
                           function("restore", "svc 0", "restored:", "nop") + function("injected", "ret"), "-static")
        words = packet_words.Etm4({name: int(address, 16) for name, address in symbols(program).items()})
        data = PerfData([etm_unit(0, ete=True)])
        data.comm(7, "app")
        data.mmap(7, program, 0x400000, 0x10000)
        for script in ("sync:_start exception:14:interrupted on to:handler E to:restore exception:2:restored",
                       "async_ info on el0 to:injected E to:interrupted exception:14:done"):
            data.trace(words.encode(script.split()), 7, -1, RAW)
        self.assertEqual(sorted(unspool("report", "--format", "folded", data.write(self.folder)).stdout.splitlines()),
                         ["_start 2", "_start;handler 1", "_start;injected 1", "_start;restore 1"])

    def test_a_trace_of_only_the_kernel_starts_afresh_at_each_entry(self):
        self.check("""Kernel: call F; sysretq
                      F: ret""", "psb psbend mode64 pge:Kernel T pgd pge:Kernel T pgd", "Kernel 4", "Kernel;F 2")

    def test_a_retpoline_is_an_indirect_call(self):
        self.check("""Main: call Thunk; m: hlt
                      Thunk: call t; pause; t: ret
                      F: ret""", "sync:Main tip:F T end:m", "Main 1", "Main;Thunk 1", "Main;Thunk;Thunk 1", "Main;F 1")

    def test_a_switch_may_go_on_in_a_function_that_ended_in_a_tail_call(self):
        code = """Main: call Swap; m: call Swap; n: nop; e: hlt
                  Task: call Swap; t: call Swap
                  Swap: jmp Load; s: ret
                  Load: mov rsp, [rdi]; jmp rax"""
        self.check(code, "sync:Main tip:Task tip:s tip:m tip:s tip:t tip:s tip:n end:e",
                   "Main 3", "Main;Swap 4", "Main;Load 4", "Task 2", "Task;Swap 3", "Task;Load 4")

    def test_a_cold_part_may_jump_back_through_a_table(self):
        self.check("""Main: call Hot; m: hlt
                      Hot: jmp Cold; h: ret
                      Cold: jmp rax""", "sync:Main tip:h T end:m", "Main 1", "Main;Hot 2", "Main;Cold 1")

    def test_a_call_that_reads_its_own_address_is_none(self):
        self.check("""Main: call F; m: hlt
                      F: call f; f: pop rax; ret""", "sync:Main T end:m", "Main 1", "Main;F 3")

    def test_a_call_out_of_an_address_filter_comes_back(self):
        self.check("""Main: call F; m: hlt
                      F: call rax; f: ret
                      Outside: ret""", "sync:Main pgd:Outside pge:f T end:m", "Main 1", "Main;F 2")

    def test_missing_code_that_returns_ends_nothing(self):
        self.check("""Main: call F; m: hlt
                      F: call rax; f: ret""", "sync:Main tip:0x9000 tip:f tip:m end:m", "Main 1", "Main;F 2")

    def test_a_gap_ends_the_calls_and_is_marked(self):
        track, = self.timeline("""Main: call F; m: hlt
                                  F: jz f; f: nop
                                  G: nop; g: hlt""", "sync:Main T ovf fup:G end:g")
        self.assertEqual([(item.stack(), item.note) for item in track.slices],
                         [(["Main"], "at its end"), (["Main", "F"], "at its end"), (["G"], "at its end")])
        self.assertEqual([(mark.name, mark.start) for mark in track.marks], [("gap", 2)])
        self.assertIn("overflow", track.marks[0].note)

    def test_what_damage_makes_suspect_is_a_slice(self):
        code = """Main: call F; m: jmp Main
                  F: nop; ret"""
        stack, suspect = self.timeline(code, "sync:Main T T T sync:m tip:m tip:m x02ff sync:Main T end:m")
        self.assertEqual(suspect.name, "raw, suspect")
        self.assertEqual([(item.start, item.end) for item in suspect.slices], [(11, stack.marks[0].start)])
        self.assertEqual(stack.marks[0].start, 19)

    def test_exceptions_and_ptwrite_are_marked(self):
        track, = self.timeline("""Main: ptwrite rax; m: nop; e: hlt
                                  Irq: iretq""", "sync:Main ptw:0x2a fup:m tip:Irq tip:m end:e")
        self.assertEqual([mark.name for mark in track.marks], ["ptwrite 0x2a", "exception"])

    JUMPS = """Main: call F; m: nop; e: hlt
               F: jz out; call Set; back: jz out; call F; call Jump; out: ret
               Set: ret
               Jump: jmp rax"""

    def test_later_returns_tell_which_frame_a_longjmp_landed_in(self):
        # The inner F jumps back into the outer one, which returns.
        self.check(self.JUMPS,
                   "sync:Main NTNNTNTT tip:back T tip:m end:e", "Main 2", "Main;F 6", "Main;F;Set 1", "Main;F;F 5",
                   "Main;F;F;Set 1", "Main;F;F;F 2", "Main;F;F;Jump 1")

    def test_what_no_return_settles_is_marked(self):
        self.check(self.JUMPS,
                   "sync:Main NTNNTNTT tip:back T end:out", "Main 1", "Main;F 4", "Main;F;Set 1", "Main;F;F 5",
                   "Main;F;F;Set 1", "Main;F;F;F 2", "Main;F;F;Jump 1", "[ambiguous];Main;F;F 1")

    def test_time_is_shared_out_by_instructions(self):
        arguments = self.prepare("""Main: call F; jz m; m: hlt
                                    F: nop; nop; ret""", "psb tsc:1000 mode64 fup:Main psbend TT tsc:1500 end:m")
        rows = json.loads(unspool("report", "--total", "--json", *arguments).stdout)["rows"]
        self.assertEqual([(row["name"], row["self_ns"], row["total_ns"]) for row in rows],
                         [("Main", 200, 500), ("F", 300, 300)])

    def test_time_with_tracing_off_belongs_to_the_function_that_stopped(self):
        arguments = self.prepare("""Main: call F; nop; m: hlt
                                    F: syscall; f: ret""",
                                 "psb tsc:1000 mode64 fup:Main psbend pgd tsc:9000 pge:f T end:m")
        rows = json.loads(unspool("report", "--total", "--json", *arguments).stdout)["rows"]
        self.assertEqual([(row["name"], row["self_ns"]) for row in rows], [("Main", 2), ("F", 8000)])

    def test_listings_share_out_time_as_timelines_do(self):
        code = """Main: nop; call F; m: nop; e: hlt
                  F: nop; nop; nop; nop; nop; ret"""
        trace = "psb tsc:1000 mode64 fup:Main psbend T tsc:1900 end:e"

        def times(show, trace=trace):
            listing = unspool("decode", "--show", show, "-F", "itime,ip" if show != "ranges" else "itime,end",
                              *self.prepare(code, trace)).stdout
            return [row[0].removeprefix("0.00000") for row in records(listing)]

        self.assertEqual(times("insns"), [str(time) for time in range(1000, 1900, 100)])
        self.assertEqual(times("ranges"), ["1000", "1200", "1800"])
        call = self.timeline(code, trace)[0].slices[1]
        self.assertEqual(times("calls"), [str(call.start), str(call.end)])
        self.assertEqual(times("calls", "sync:Main T end:e"), ["?", "?"])

    def test_a_deep_stack_goes_on_in_another_track(self):
        first, second = self.timeline("F: jz f; call F; f: hlt", "sync:F N*299 T end:f")
        self.assertEqual([len(first.slices), len(second.slices)], [250, 50])
        self.assertIn("from depth 250", second.name)
