"""What a recording says beside the flow, under real kernels: power, context switches, samples and virtual machines.

The switches, the samples and the clock are the kernel's own. The packets for power and for virtual machines are put around
the emulator's trace here."""
import collections
import re

import fxt
import guest
from emulation import perf_script, symbols
from guest import after
from harness import records, run, stats, unspool
from packet_words import Pt
from perf_reader import PerfData
from test_recording import Checks

END_TIME = "x" + b"END TIME".hex()
PSB = "psb tsc:0 mode64"


def nanoseconds(text):
    return int(text.replace(".", ""))


class HostX86(guest.X86):
    """Its second virtual machine runs another build of the workload, which has other code at the same addresses."""

    def flow_packets(self, program):
        """Returns the emulator's trace of `PROGRAM work` without its only sync point, and its number of instructions."""
        capture = self.folder / f"{program.name}.data"
        unspool("record", "--emulate", "-e", self.emulated_event, "-o", capture, "--", program, "work")
        _, packets = PerfData(capture).trace().split(Pt({}).word("psbend"), 1)
        return "x" + packets.hex(), stats(capture)["instructions"]

    def add_traces(self):
        super().add_traces()
        self.other = self.folder / "other"
        run("x86_64-linux-gnu-gcc", "-O0", "-D_GNU_SOURCE", "-static", guest.HERE / "workload.c", "-o", self.other)
        (flow, _), (other_flow, self.other_instructions) = map(self.flow_packets, (self.workload, self.other))
        at = {name: int(address, 16) for name, address in symbols(self.workload).items()}
        scripts = {"sleep": f"{PSB} cbr:20 psbend {flow} {END_TIME} pge:left mwait pwre exstop_ip fup:left end:left",
                   "wake": f"{PSB} cbr:30 psbend pwrx {flow}",
                   # After a guest whose code it lacks, perf goes on only at an address that is not compressed.
                   "host": f"{PSB} cr3:0x1000 psbend pge:left end:left {flow}",
                   "first": f"{PSB} cr3:0x1000 vmcs_at:0xa000 psbend cr3:0x2000:1 {flow} cr3:0x1000",
                   "second": f"{PSB} cr3:0x1000 vmcs_at:0xb000 psbend cr3:0x2000:1 {other_flow} cr3:0x1000"}
        for way in "left", "right":
            scripts[way] = f"{PSB} psbend pge:{way} end:landmark {END_TIME} pge:landmark T pgd"
        for name, script in scripts.items():
            (self.files / "data" / name).write_bytes(Pt(at).encode(script.split()))
        with open(self.files / "data/settings", "a") as settings:
            settings.write(f"export LANDMARK=mem:{at['landmark']:#x}:x\n")


class HostArm(guest.Arm):
    """Its kernel runs at EL2, so the thread's id is traced as the VMID. Its virtual machine runs the workload at EL1."""

    changed_sysfs = ["format/contextid config:15", "cpu*/trcidr/trcidr1 0x4100f423", "cpu*/trcidr/trcidr2 0x20001088"]

    def add_traces(self):
        super().add_traces()
        trace = (self.files / "data/trace").read_bytes()
        el0_with_context_id, el0_with_vmid, el1_with_vmid = b"\xb0TID!", b"\x70TID!", b"\x71TID!"
        for name, context in ("trace", el0_with_vmid), ("first", el1_with_vmid):
            (self.files / "data" / name).write_bytes(trace.replace(el0_with_context_id, context))


class Beside(Checks):
    """The tests that apply to both Intel PT and CoreSight."""

    def by_perf(self, capture, pattern, *options):
        return re.findall(pattern, perf_script(capture, "-f", "--ns", "--symfs", self.machine.files, *options).stdout)

    def comments(self, capture, *options):
        listing = unspool("decode", capture, "--binaries", self.machine.files, "--show", "branches", *options).stdout
        return re.findall(r"^# (.*)", listing, re.MULTILINE)

    def tracks(self, folder):
        unspool("timeline", folder / "perf.data", "--binaries", self.machine.files, "-o", folder / "timeline.fxt")
        return fxt.read_system(folder / "timeline.fxt")

    def machines(self, capture, *images):
        """Returns the words that mark the way into each virtual machine and out of it."""
        return [line for line in self.comments(capture, *images) if re.match("guest|host", line)]

    def assert_lacks_guest_code(self, capture, times_in_host):
        self.assertTrue(self.flow(capture) == self.flow(self.machine.emulated) * times_in_host)
        self.assertIn("in a guest, whose code is given as --image FILE,guest",
                      unspool("stats", capture, "--binaries", self.machine.files).stderr)


class IntelPT(Beside, guest.GuestTest):
    """Its clock counts instructions, so a sample comes as soon after its interrupt as on hardware, however slow QEMU is."""

    kind = HostX86
    qemu_options = ["-icount", "shift=0,sleep=off"]

    @after("unspool record -e intel_pt/pwr_evt/u -- workload trace=/data/sleep send=1 sleep=50 trace=/data/wake send=1")
    def test_frequency_and_sleep_are_as_perf_shows_them(self, folder):
        capture = folder / "perf.data"
        self.assert_both_decode(capture, 2)
        found = self.by_perf(capture, r"([\d.]+): +(cbr|mwait|pwre|exstop|pwrx):(?:.*freq: +(\d+))?", "--itrace=p")
        self.assertEqual([kind for _, kind, _ in found], ["cbr", "mwait", "pwre", "exstop", "cbr", "pwrx"])
        words = {"mwait": "mwait for C3", "pwre": "sleep in C2", "exstop": "execution stops",
                 "pwrx": "wake from C2, deepest C2, by an interrupt"}
        self.assertEqual([line for line in self.comments(capture, "--show-power-events") if line[0].isdigit()],
                         [f"{time} {words.get(kind, f'frequency {megahertz} MHz')}" for time, kind, megahertz in found])
        tracks, times = self.tracks(folder), {kind: nanoseconds(time) for time, kind, _ in found}
        self.assertEqual([(mark.start, mark.arguments["MHz"]) for mark in tracks["cpu0, frequency"].marks],
                         [(nanoseconds(time), int(megahertz)) for time, _, megahertz in found if megahertz])
        self.assertEqual([(item.name, item.start, item.end) for item in tracks["cpu0, sleep"].slices],
                         [("C2", times["pwre"], times["pwrx"])])
        self.assertGreater(times["pwrx"] - times["pwre"], 50_000_000)

    @after("unspool record -- workload send=1 sleep=50 send=1")
    def test_the_kernels_switches_are_as_perf_shows_them(self, folder):
        capture = folder / "perf.data"
        found = self.by_perf(capture, r"(\d+) \[000\] +([\d.]+): PERF_RECORD_SWITCH\w* (IN|OUT)", "--no-itrace",
                             "--show-switch-events")
        listed = [re.match(r"(\S+) switch (\w+).*: thread (\d+)", line)
                  for line in self.comments(capture, "--show-switch-events")]
        self.assertEqual([match.groups() for match in listed if match], [(time, way.lower(), tid) for tid, time, way in found])
        track, = (track for name, track in self.tracks(folder).items() if re.fullmatch(r"workload \d+, switched out", name))
        nap = max(track.slices, key=lambda item: item.end - item.start)
        self.assertEqual(nap.name, "blocked")
        self.assertAlmostEqual(nap.end - nap.start, 50_000_000, delta=5_000_000)
        self.assertLessEqual({nap.start, nap.end}, {nanoseconds(time) for _, time, _ in found})

    @after("""unspool record -e "intel_pt//u,$LANDMARK" -- \\
                  workload send=0 trace=/data/left way=left sleep=1 trace=/data/right way=right sleep=200 landmark""")
    def test_the_kernels_samples_get_their_exact_stacks(self, folder):
        marks, = (track.marks for name, track in self.tracks(folder).items() if name.endswith("samples"))
        self.assertEqual([(mark.arguments["stack"], mark.arguments["certainty"]) for mark in marks],
                         [("landmark < left", "exact"), ("landmark < right", "exact"),
                          ("unknown", "not in the decoded trace")])
        self.assertEqual([mark.start for mark in marks],
                         list(map(nanoseconds, self.by_perf(folder / "perf.data", r"([\d.]+): +\d+ +mem:", "--no-itrace"))))

    @after("""unspool record -e intel_pt//uk -- \\
                  workload trace=/data/host send=1 trace=/data/first send=1 trace=/data/second send=1 trace=/data/host send=1""")
    def test_the_vmcs_chooses_each_virtual_machines_code(self, folder):
        capture, machine = folder / "perf.data", self.machine
        self.assertFalse(PerfData(capture).attrs[0]["exclude_guest"])
        self.assert_lacks_guest_code(capture, 2)
        self.assertTrue(self.perf_flow(capture) == self.flow(capture))
        images = ["--image", f"{machine.workload},vmcs=0xa000", "--image", f"{machine.other},vmcs=0xb000"]
        found = stats(capture, "--binaries", machine.files, *images)
        self.assertEqual((found["instructions"], found["gaps"]), (3 * machine.instructions + machine.other_instructions, 0))
        self.assertEqual(self.machines(capture, *images), ["guest vmcs=0xa000", "host", "guest vmcs=0xb000", "host"])


class CoreSight(Beside, guest.GuestTest):
    kind = HostArm
    qemu_options = ["-machine", "virtualization=on", "-cpu", "neoverse-n1"]

    @after("""unspool record --flush-period 0 -- workload send=1 child send=2 thread send=3
              perf record -B -N --no-bpf-event -o by-perf.data -e cs_etm//u -- workload""")
    def test_the_vmid_names_the_thread(self, folder):
        capture = folder / "perf.data"
        self.assertEqual(PerfData(capture).attrs[0]["config"], PerfData(folder / "by-perf.data").attrs[0]["config"])
        self.assert_decodes(capture, 6)
        self.assertEqual(self.machines(capture), [])
        listing = unspool("decode", capture, "--binaries", self.machine.files, "--fields", "tid").stdout
        ours = collections.Counter(tid for tid, in records(listing))
        perfs = collections.Counter(self.by_perf(capture, r"\d+", "--itrace=i1i", "-F", "tid"))
        self.assertEqual([count / self.machine.instructions for count in ours.values()], [1, 2, 3])
        self.assertEqual(list(ours), list(perfs))
        # perf 6.1 repeats some ranges of a CPU's trace, and drops others.
        for tid, count in ours.items():
            self.assertAlmostEqual(perfs[tid], count, delta=count / 100)

    @after("unspool record --flush-period 0 -- workload send=1 trace=/data/first send=1 trace=/data/trace send=1")
    def test_el1_is_a_virtual_machine(self, folder):
        capture, images = folder / "perf.data", ["--image", f"{self.machine.workload},guest"]
        self.assert_lacks_guest_code(capture, 2)
        found = stats(capture, "--binaries", self.machine.files, *images)
        self.assertEqual((found["instructions"], found["gaps"]), (3 * self.machine.instructions, 0))
        self.assertEqual(self.machines(capture, *images), ["guest", "host"])
        # perf 6.1 takes the virtual machine's code for the host's.
        self.assertAlmostEqual(len(self.perf_flow(capture)) / self.machine.instructions, 3, delta=0.03)
