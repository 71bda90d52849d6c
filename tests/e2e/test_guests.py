"""Guests and address spaces: the trace chooses among images that lie at the same addresses."""
import random
import re
import unittest

import fxt
from emulation import REFERENCE, symbols
from harness import CORPUS, IS_EMULATED, TestCase, records, run, stats, unspool
from invariance import assert_decodes_alike
from packet_words import Etm4, Pt, Ptm
from perf_data import RAW, PerfData, assemble, etm_unit, function, saved
from perf_reader import TRUNCATED


class Spaces(TestCase):
    """Each program has the same labels at the same addresses, in a function that has the program's name."""

    @classmethod
    def make(cls, architecture, bodies):
        cls.images = {name: assemble(cls.folder, architecture, ".globl _start\n_start:\n" + function(name, *body), "-static")
                      for name, body in bodies.items()}
        cls.at = {name: int(address, 16) for name, address in symbols(next(iter(cls.images.values()))).items()}

    def options(self, *images):
        """Each of `images` is a program's name, with any conditions."""
        return [word for image in images for name, comma, rest in [image.partition(",")]
                for word in ("--image", f"{self.images[name]}{comma}{rest}")]

    def dump(self, script):
        return saved(self.folder, "dump", self.words(self.at).encode(script.split()))

    def flow(self, *arguments):
        """Returns the function of each instruction, and a word for each change of space and each gap."""
        assert_decodes_alike(*arguments)
        lines = unspool("decode", *arguments, "--fields", "sym").stdout.splitlines()
        return [line.split("+")[0] if line[0] != "#" else "gap" if line.startswith("# gap") else line[2:]
                for line in lines if line[0] != "#" or re.match("# (gap|guest|host)", line)]


class IntelPT(Spaces):
    words = Pt

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        body = ["switch:", "mov %rax, %cr3", "again:", "jz switch", "enter:", "vmresume", "other:", "nop", "done:", "nop"]
        cls.make("x86_64", {"kernel": ["nop"] * 4 + body, "first": ["xchg %ax, %ax"] * 2 + body,
                            "second": ["nopl 1(%rax)", "switch:", "nop", "nop", "nop", *body[2:]]})

    VISIT = ("psb mode64 cr3:0x1000 vmcs_at:0xa000 psbend pge:enter cr3:0x2000:1 tip:_start fup:switch cr3:0x1000 "
             "tip:other end:done ")

    def test_a_guest_is_decoded_with_its_own_code(self):
        for condition, mark in ("guest", "guest"), ("vmcs=0xa000", "guest vmcs=0xa000"):
            self.assertEqual(self.flow("--raw", "pt", self.dump(self.VISIT * 2), *self.options("kernel", f"first,{condition}")),
                             ["kernel", mark, "first", "first", "host", "kernel"] * 2)

    def test_the_vmcs_chooses_among_guests_and_one_without_code_is_a_gap(self):
        dump = self.dump("".join(self.VISIT.replace("0xa000", vmcs) for vmcs in ("0xa000", "0xb000", "0xc000")))
        flow = self.flow("--raw", "pt", dump, *self.options("kernel", "first,vmcs=a000", "second,vmcs=0xb000"))
        self.assertEqual([word for word in flow if word not in ("kernel", "host")],
                         ["guest vmcs=0xa000", "first", "first", "guest vmcs=0xb000", "second", "guest vmcs=0xc000", "gap"])

    def test_plain_images_of_a_dump_serve_its_guest_too(self):
        self.assertEqual(self.flow("--raw", "pt", self.dump(self.VISIT), *self.options("kernel")),
                         ["kernel", "guest", *["kernel"] * 4, "host", "kernel"])
        self.assertEqual(self.flow("--raw", "pt", self.dump(self.VISIT), *self.options("kernel,host")),
                         ["kernel", "guest", "gap", "host", "kernel"])

    def test_a_guest_that_a_sync_point_does_not_name_again_ends_there(self):
        entry, images = "psb mode64 psbend pge:enter cr3:0x2000:1 tip:again T", self.options("kernel", "first,guest")
        for sync, rest in [("psb mode64 fup:switch psbend", ["host", "kernel"]),
                           ("psb mode64 cr3:0x2000:1 fup:switch psbend", ["first"]),
                           ("end:switch psb mode64 psbend pge:switch", ["first"])]:
            self.assertEqual(self.flow("--raw", "pt", self.dump(f"{entry} {sync} end:again"), *images),
                             ["kernel", "guest", "first", *rest])

    def test_a_write_to_cr3_is_the_last_instruction_of_the_old_space(self):
        dump = self.dump("psb mode64 cr3:0x1000 psbend pge:_start cr3:0x2000 T end:enter")
        self.assertEqual(self.flow("--raw", "pt", self.dump("psb mode64 cr3:0x1000 psbend pge:_start cr3:0x2000 T end:again"),
                                   *self.options("kernel,cr3=0x1000", "second,cr3=0x2001")),
                         ["host cr3=0x1000", *["kernel"] * 5, "host cr3=0x2000", *["second"] * 4])
        self.assertIn("gap", self.flow("--raw", "pt", dump, *self.options("kernel,cr3=0x1000")))

    def random_visits(self, seed):
        """The host goes back and forth between two processes, and enters one of two guests now and then."""
        chance, words = random.Random(seed), []
        for _ in range(40):
            cr3 = chance.choice(["0x1000", "0x2000"])
            words.append(f"psb mode64 cr3:{cr3} vmcs_at:{chance.choice(['0xa000', '0xb000'])} psbend pge:_start")
            for _ in range(chance.randrange(4)):
                words.append(f"cr3:{chance.choice(['0x1000', '0x2000'])} T")
            words.append(f"cr3:{cr3} N cr3:0x3000:1 tip:_start fup:switch cr3:{cr3} tip:_start end:switch")
        return self.dump(" ".join(words))

    @unittest.skipIf(IS_EMULATED, "libipt is only for x86")
    def test_libipt_chooses_the_same(self):
        images = self.options("kernel,cr3=0x1000", "first,cr3=0x2000", "second,cr3=0x3000,vmcs=0xa000",
                              "first,cr3=0x3000,vmcs=0xb000")
        dump = self.random_visits(1)
        totals, listing = assert_decodes_alike("--raw", "pt", dump, *images)
        self.assertEqual(totals["gaps"], 0)
        self.assertEqual([row[:1] for row in records(listing)],
                         records(run(REFERENCE, "--raw-pt", dump, *images).stdout))

    @unittest.skipIf(IS_EMULATED or not CORPUS.exists(), "it needs libipt and ../shared")
    def test_libipt_chooses_the_same_in_a_real_guest(self):
        trace, code = CORPUS / "pt/unzip/trace.pt", CORPUS / "pt/unzip/memory.core"
        for conditions, fits in ("vmcs=0x20ce5b000,cr3=0x1ee4a000", True), ("vmcs=0x1000", False), ("cr3=0x1000", False):
            image = "--image", f"{code},{conditions}"
            counted = int(run(REFERENCE, "--count", "--raw-pt", trace, *image, status=None).stdout)
            self.assertEqual((stats("--raw", "pt", trace, *image)["instructions"], counted > 0), (counted, fits))

    def perf_data(self):
        data = PerfData(tsc=False)
        data.comm(7, "qemu")
        data.mmap(7, self.images["kernel"], 0x400000, 0x10000)
        data.trace(Pt(self.at).encode(self.VISIT.split()), tid=7)
        return data.write(self.folder)

    def test_a_guest_never_has_the_code_of_the_sideband(self):
        capture = self.perf_data()
        self.assertEqual(self.flow(capture), ["kernel", "guest", "gap", "host", "kernel"])
        self.assertIn("1 in a guest, whose code is given as --image FILE,guest", unspool("stats", capture).stderr)
        self.assertEqual(self.flow(capture, *self.options("first,guest")),
                         ["kernel", "guest", "first", "first", "host", "kernel"])
        branches = unspool("decode", capture, "--show", "branches", "--fields", "addrsym").stdout
        self.assertNotIn(["kernel+0x0"], records(branches))

    def test_the_host_is_marked_if_trace_is_lost_in_a_guest(self):
        data = PerfData(tsc=False)
        data.comm(7, "qemu")
        data.mmap(7, self.images["kernel"], 0x400000, 0x10000)
        for script, flags in (("psb mode64 cr3:0x2000:1 psbend pge:other end:done", TRUNCATED),
                              ("psb mode64 cr3:0x1000 psbend pge:other end:done", 0)):
            data.trace(Pt(self.at).encode(script.split()), tid=7, flags=flags)
        self.assertEqual(self.flow(data.write(self.folder), *self.options("first,guest")),
                         ["guest", "first", "gap", "host", "kernel"])

    def test_a_timeline_marks_the_guest(self):
        unspool("timeline", self.perf_data(), *self.options("first,guest"), "-o", self.folder / "guest.fxt")
        track = fxt.read(self.folder / "guest.fxt")[7]
        self.assertEqual([mark.name for mark in track.marks], ["guest", "exception", "host"])
        self.assertIn("first", [item.name for item in track.slices])

    def test_conditions_that_cannot_hold_are_refused(self):
        dump = ["--raw", "pt", self.dump(self.VISIT)]
        for capture, image, status, said in [(dump, "first,vmid=1", 1, "chosen by cr3 and vmcs"),
                                             (dump, "first,cr3=", 2, "cr3 must be a number"),
                                             (dump, "first,cr3=0x1000,cr3=0x2000", 2, "give it again"),
                                             (dump, "first,host,vmcs=0x1000", 2, "both the host's and a guest's"),
                                             (dump, "first,guest=1", 2, "takes no value"),
                                             ([self.perf_data()], "first,cr3=0x1000", 1, "add ',guest'")]:
            self.assertIn(said, unspool("stats", *capture, *self.options(image), status=status).stderr)


class Etm(Spaces):
    words = Etm4
    RAW = ["--raw", "etm4", "--reg", "TRCCONFIGR=0xc1", "--reg", "TRCIDR2=0x488"]

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.make("aarch64", {name: ["nop", "isb", "enter:", "eret", "other:", "nop", "done:", "nop"]
                             for name in ("kernel", "first", "second")})

    def visit(self, vmid):
        return (f"async_ info on level:2:{vmid} to:enter E level:1:{vmid} to:_start E exception:14:enter "
                f"level:2:{vmid} to:other exception:14:done ")

    def test_the_vmid_chooses_among_guests(self):
        dump = self.dump("".join(map(self.visit, (1, 2, 3))))
        self.assertEqual(self.flow(*self.RAW, dump, *self.options("kernel", "first,vmid=1", "second,vmid=2")),
                         ["kernel", "guest vmid=1", "first", "first", "host", "kernel",
                          "kernel", "guest vmid=2", "second", "second", "host", "kernel",
                          "kernel", "guest vmid=3", "gap", "host", "kernel"])

    def test_a_vmid_that_is_not_repeated_ends_at_the_next_sync_point(self):
        el1_without_vmid = "x8131"
        dump = self.dump("async_ info on level:1:3 to:_start E exception:14:enter "
                         f"async_ info on {el1_without_vmid} to:other exception:14:done")
        self.assertEqual(self.flow(*self.RAW, dump, *self.options("kernel", "first,guest"))[-2:], ["host", "kernel"])

    def test_the_context_id_chooses_among_processes(self):
        dump = self.dump("async_ info on level:1:0:7 to:_start E level:1:0:8 E level:0:0:7 to:other exception:14:done")
        self.assertEqual(self.flow(*self.RAW, dump, *self.options("first,contextid=7", "second,contextid=8")),
                         ["host contextid=7", "first", "first", "host contextid=8", "second", "host contextid=7", "first"])

    def flow_under_el2(self, script):
        data = PerfData([etm_unit(0, config=0x8081, ete=True)])
        data.comm(7, "qemu")
        data.mmap(7, self.images["kernel"], 0x400000, 0x10000)
        el2_with_thread = "x817207000000"
        data.trace(Etm4(self.at).encode(f"async_ info on {script}".replace("el2", el2_with_thread).split()), 7, -1, RAW)
        return self.flow(data.write(self.folder), *self.options("first,guest"))

    def test_el1_is_a_guest_under_a_kernel_at_el2(self):
        self.assertEqual(self.flow_under_el2("el2 to:enter E el1 to:enter E el0 to:_start exception:14:enter "
                                             "el2 to:enter E el0 to:_start exception:14:enter"),
                         ["kernel", "guest", "first", "first", "first", "host", "kernel", "kernel", "kernel"])

    def test_el0_is_the_guests_again_if_it_goes_on_where_the_guest_was_left(self):
        left = "el1 to:enter E el0 to:_start E exception:14:enter"
        elsewhere, next_one = "el0 to:_start exception:14:enter", "el0 to:other exception:14:done"
        for script, rest in [(f"on {next_one}", ["first"]),
                             (f"on {elsewhere} on {next_one}", ["host", "kernel", "kernel", "guest", "first"]),
                             (f"el2 to:enter E {next_one}", ["host", "kernel", "guest", "first"])]:
            self.assertEqual(self.flow_under_el2(f"{left} {script}"), ["guest", "first", "first", "first", *rest])

    def test_el0_is_the_hosts_after_el1_took_an_exception_that_is_not_traced(self):
        self.assertEqual(self.flow_under_el2("el1 to:other exception:14:done on el0 to:other exception:14:done"),
                         ["guest", "first", "host", "kernel"])


class Armv7(Spaces):
    words = Ptm

    def test_the_vmid_and_the_context_id_choose(self):
        self.make("arm", {name: [".arm", "nop", "b next", "next:", "nop", "b _start"] for name in ("first", "second")})
        non_secure_sync = f"async_ x08{self.at['_start'].to_bytes(4, 'little').hex()}0907000000"
        dump = self.dump(f"{non_secure_sync} E context:8 E x3c05 E")
        images = self.options("first,contextid=7", "second,contextid=8", "first,vmid=5")
        self.assertEqual(self.flow("--raw", "ptm", "--reg", "ETMCR=0xc000", dump, *images),
                         ["host contextid=7", "first", "first", "host contextid=8", "second", "second",
                          "guest vmid=5 contextid=8", "first", "first"])
