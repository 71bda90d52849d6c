"""Recording as production needs it, under real kernels: windows, samples, triggers, counts and large servers."""
import os
import re
import shutil
import unittest

import fxt
import guest
from emulation import perf_script, symbols
from guest import after
from harness import run, unspool
from perf_reader import PerfData
from test_recording import COLLISION, PAUSE, Checks

SAMPLE = 9
REFUSED = 'refused() { name=$1; shift; status=0; "$@" 2>$name || status=$?; [ $status = 125 ]; }\n'


class NewX86(guest.X86):
    """Debian's 6.12 can pause Intel PT. The trace has sync points in the middle of the flow."""

    series = "6.12"
    emulated_event = "intel_pt/tsc=0,mtc=0,psb_period=0/u"

    def add_traces(self):
        super().add_traces()
        with open(self.files / "data/settings", "a") as settings:
            settings.write(f"export LANDMARK=mem:0x{symbols(self.workload)['landmark']}:x\n")
        folder = self.folder / "self-test"
        shutil.rmtree(folder, ignore_errors=True)
        unspool("record", "--self-test", "--emulate", "-o", folder)
        unspool("record", "--emulate", "-e", "intel_pt/tsc=0,mtc=0,noretcomp/u", "-o", folder / "plain.data", "--",
                folder / "known")
        (self.files / "data/known").write_bytes(PerfData(folder / "plain.data").trace())


class LargeArm(guest.Arm):
    def add_traces(self):
        """The self-test cannot single-step under qemu-user, but it has written its program by then."""
        super().add_traces()
        folder = self.folder / "self-test"
        shutil.rmtree(folder, ignore_errors=True)
        run("qemu-aarch64", "-L", self.files, self.files / "opt/unspool", "record", "--self-test", "--emulate", "-o",
            folder, status=None)
        unspool("record", "--emulate", "-e", "cs_etm/contextid=0,timestamp=0/u", "-o", folder / "plain.data", "--",
                folder / "known")
        (self.files / "data/known").write_bytes(PerfData(folder / "plain.data").trace())


class Production(Checks):
    """The tests that apply to both Intel PT and CoreSight."""

    def listing(self, capture, *options):
        return unspool("decode", capture, "--binaries", self.machine.files, "--strict", *options).stdout

    def counted(self, counts):
        return unspool("profile", counts, "--binaries", self.machine.files, "--format", "counts", "-o", "-",
                       text=False).stdout

    @after("unspool record --per-thread --window 80ms --every 200ms -- "
           "workload cpu=0 send=1 sleep=300 send=1 sleep=300 send=1")
    def test_windows_are_no_damage(self, folder):
        self.assert_both_decode(folder / "perf.data", 3)
        self.assertGreaterEqual(self.listing(folder / "perf.data").count("tracing was paused"), 2)
        self.assertIn(PAUSE, [flags for _, _, flags in PerfData(folder / "perf.data").aux_records])

    @after("unspool record --trigger 'nap>1s' -m ,64K -- "
           "workload cpu=0 send=2 sleep=1 sleep=200 sleep=1 send=3 sleep=1100 saved=1 send=1 sleep=1 sleep=1")
    def test_only_a_slow_call_is_saved(self, folder):
        self.assert_snapshots(folder, 5)
        perf_script(folder / "perf.data", "-f", "--no-itrace")

    @after("unspool record --counts live.counts --counts-period 50ms --part-size 100000 -o perf.data -m ,16K "
           "--flush-period 0 -- workload cpu=0 send=3 sleep=200 cpu=1 send=3 await=live.counts child send=2 "
           "sleep=200 thread send=2")
    def test_counts_that_are_made_meanwhile_are_those_of_the_capture(self, folder):
        self.assert_decodes(folder / "perf.data", 10)
        self.assertTrue(self.counted(folder / "live.counts") == self.counted(folder / "perf.data"))

    @after("""dd if=/data/known bs=1M 2>/dev/null >>/dev/standin
              taskset 1 unspool record --self-test >right
              dd if=/data/known bs=320 count=1 2>/dev/null >>/dev/standin
              taskset 1 unspool record --self-test >wrong || [ $? = 1 ]""")
    def test_the_self_test_tells_a_right_trace_from_a_wrong_one(self, folder):
        right, wrong = (folder / "right").read_text(), (folder / "wrong").read_text()
        self.assertEqual((right.count(" right: "), wrong.count(" WRONG: ")), (self.trials,) * 2, right + wrong)
        self.assertRegex(right, rf"(?s)kernel: +6\.1.*trace hardware: +{self.hardware}.*self-test: +passed")
        self.assertRegex(wrong, r"(?s)should be 4000.*self-test: +FAILED")


class IntelPT(Production, guest.GuestTest):
    kind = NewX86
    hardware, trials = "Intel PT", 5

    def perf_flow(self, capture):
        """perf also lists the samples of the breakpoint."""
        landmark = symbols(self.machine.workload)["landmark"].lstrip("0")
        return [address for address in super().perf_flow(capture) if address != landmark]

    @after("unspool record --trigger landmark --trigger-delay 1500ms --max-snapshots 1 -m ,64K -- "
           "workload cpu=0 send=2 landmark send=3 saved=1 landmark sleep=100")
    def test_a_snapshot_may_be_delayed_and_be_the_last(self, folder):
        self.assert_snapshots(folder, 5)

    @after("""mount -t tracefs none /sys/kernel/tracing
              unspool record --per-thread -e "{intel_pt/aux-action=start-paused/u,$LANDMARK/aux-action=resume/}" \\
                  -e syscalls:sys_enter_kill/aux-action=pause/ -- \\
                  workload cpu=0 send=1 landmark send=2 signal=0 send=4 landmark send=8 signal=0 send=16""")
    def test_other_events_pause_and_resume_the_trace(self, folder):
        self.assert_both_decode(folder / "perf.data", 10)
        self.assertEqual([attr["aux_action"] for attr in PerfData(folder / "perf.data").attrs], [1, 0, 4, 2])

    @after("""steps='workload cpu=0 send=3 landmark send=1 landmark send=20 landmark'
              unspool record --per-thread --aux-sample=16384 -e "intel_pt//u,$LANDMARK" -- $steps
              perf record -B -N --no-bpf-event -o by-perf.data --aux-sample=16384 \\
                  -e "{intel_pt//u,$LANDMARK}" -- $steps""")
    def test_samples_carry_trace_as_perfs_do(self, folder):
        one = self.flow(self.machine.emulated)
        flow = self.flow(folder / "perf.data")
        self.assertTrue(flow[-2 * len(one):] == 2 * one)
        # The second sample repeats all but one trace of the first.
        self.assertAlmostEqual(len(flow) / len(one), 1 + 2 * 16384 / self.machine.trace_size, delta=0.9)
        self.assertTrue(flow == self.flow(folder / "by-perf.data"))
        # perf 6.1 crashes when it decodes these samples, in its own file too. So it only lists them.
        self.assertEqual(perf_script(folder / "perf.data", "-f", "--no-itrace").stdout.count("mem:0x"), 3)
        # The first two samples overlap, so the only pause is before the third.
        self.assertEqual(self.listing(folder / "by-perf.data").count("tracing was paused"), 1)
        ours, perfs = (PerfData(folder / name).attrs[0] for name in ("perf.data", "by-perf.data"))
        self.assertEqual(ours["config"], perfs["config"])

    @after("unspool record -e intel_pt//u,page-faults/period=1/u -- workload cpu=0 send=1 sleep=20 send=1")
    def test_samples_are_recorded_beside_the_trace(self, folder):
        count = len(PerfData(folder / "perf.data").bodies(SAMPLE))
        self.assertIn(f"and {count} samples", self.output(folder))
        unspool("timeline", folder / "perf.data", "--binaries", self.machine.files, "-o", folder / "timeline.fxt")
        tracks = {name.split(", ")[1]: track for name, track in fxt.read_system(folder / "timeline.fxt").items()}
        self.assertEqual([mark.name for mark in tracks["samples"].marks], count * ["page-faults/period=1/u"])
        self.assertIn("blocked", [item.name for item in tracks["switched out"].slices])
        self.assertEqual(perf_script(folder / "perf.data", "-f", "--no-itrace").stdout.count("page-faults"), count)
        self.assert_decodes(folder / "perf.data", 2)

    @after("unspool record --counts live.counts --part-size 1 -m ,16K -- workload cpu=0 send=60")
    def test_trace_that_cannot_be_decoded_in_time_is_counted_as_lost(self, folder):
        self.assertRegex(self.output(folder), r"decoding fell behind \d+ times?")
        self.assertEqual(sorted(path.name for path in folder.iterdir()), ["live.counts", "output", "sent", "status"])
        said = unspool("report", folder / "live.counts", "--binaries", self.machine.files, "--strict", status=3).stderr
        self.assertIn(re.search(r"behind (\d+)", self.output(folder))[1] + ": trace was lost", said)

    @after(REFUSED + """
           refused idle unspool record -e intel_pt/aux-action=start-paused/u -- workload
           echo 1 >/data/pmu/caps/ptwrite
           refused driver unspool record -e intel_pt/ptw/u -- workload
           echo 0 >/data/pmu/caps/ptwrite""")
    def test_refusals(self, folder):
        self.assertIn("needs aux-action=resume", (folder / "idle").read_text())
        self.assertIn("cannot record intel_pt", (folder / "driver").read_text())


class CoreSight(Checks, guest.GuestTest):
    kind = guest.Arm

    @after(REFUSED + """
           echo 1 >/sys/module/standin/parameters/trace_ids
           refused all unspool record -- workload
           taskset 2 unspool record --flush-period 0 -- workload send=2
           echo 0 >/sys/module/standin/parameters/trace_ids
           refused action unspool record -e cs_etm//u,page-faults/aux-action=pause/ -- workload
           refused sample unspool record --aux-sample -e cs_etm//u,page-faults -- workload""")
    def test_too_few_trace_ids_and_other_refusals(self, folder):
        self.assertRegex((folder / "all").read_text(), "set up 1 of 2 CPUs, and then lacked a trace ID.* -C")
        self.assertIn("only the 1 that the target may now run on", self.output(folder))
        self.assert_decodes(folder / "perf.data", 2)
        self.assertIn("aux-action needs Linux", (folder / "action").read_text())
        self.assertIn("only Intel PT", (folder / "sample").read_text())

    @after("""echo 1 | tee /sys/module/standin/parameters/trbe >/data/pmu/sinks/trbe0
              UNFRAMED=1 unspool record --per-thread -m ,16K -- workload cpu=0 send=12
              echo 0 >/sys/module/standin/parameters/trbe; rm /data/pmu/sinks/trbe0""")
    def test_each_wrap_of_a_trbe_is_a_gap(self, folder):
        wraps = sum(bool(flags & COLLISION) for _, _, flags in PerfData(folder / "perf.data").aux_records)
        found = self.decoded(folder / "perf.data")
        self.assertGreater(wraps, 1)
        self.assertEqual((found["instructions"], found["gaps"]), (12 * self.machine.instructions, wraps))
        self.assertIn(f"trace was lost {wraps} times", self.output(folder))
        perf_script(folder / "perf.data", "-f", "--no-itrace")


@unittest.skipIf(os.environ.get("UNSPOOL_SMALL_GUESTS"), "UNSPOOL_SMALL_GUESTS is set, and this guest has 72 CPUs")
class LargeArmServer(Production, guest.GuestTest):
    """It has 72 CPUs, of which only a few are brought online, because each costs much to emulate."""

    kind = LargeArm
    hardware, trials = "(CoreSight|ETM)", 6
    qemu_options = ["-machine", "gic-version=3", "-smp", "72"]
    kernel_options = "maxcpus=2"

    @after("""for cpu in 6 50 60 70; do
                  cp -r /data/pmu/cpu0 /data/pmu/cpu$cpu
                  echo 1 >/sys/devices/system/cpu/cpu$cpu/online
              done
              unspool record --flush-period 0 -- workload cpu=6 send=1 cpu=60 send=2 cpu=70 send=3
              perf record -B -N --no-bpf-event -o by-perf.data -e cs_etm//u -- workload cpu=6 send=1
              unspool record --flush-period 0 -C 0,6,60 -o valid.data -- workload cpu=6 send=1 cpu=60 send=2
              for cpu in 6 50 60 70; do echo 0 >/sys/devices/system/cpu/cpu$cpu/online; done""")
    def test_fixed_trace_ids_are_those_of_the_kernel(self, folder):
        streams = self.decoded(folder / "perf.data")["streams"]
        self.assertEqual({stream["name"]: stream["instructions"] / self.machine.instructions for stream in streams},
                         {"cpu6": 1, "cpu60": 2, "cpu70": 3})
        self.assertIn("reserved trace IDs to CPUs 50,", self.output(folder))
        self.assertAlmostEqual(len(self.perf_flow(folder / "valid.data")) / self.machine.instructions, 3, delta=0.03)
        # perf 6.1 opens no file whose CPUs have reserved or repeated IDs, not even its own.
        for name in "perf.data", "by-perf.data":
            self.assertIn("failed to process type: 70", run("perf", "script", "-f", "-i", folder / name, status=None).stderr)
