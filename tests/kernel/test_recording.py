"""`unspool record` under a real kernel, with each kind of trace. workload.c explains the steps in the scripts."""
import json
import re
import shutil
import struct

import guest
from emulation import perf_script
from guest import after
from harness import records, run, stats, unspool
from perf_reader import COMM, TRUNCATED, PerfData

RING = 64 << 10
TRACE_START = 12
COLLISION, PAUSE = 8, 1 << 32
SOFTWARE, SAMPLE_TIME, SAMPLE_CPU, FORMAT_LOST = 1, 4, 128, 16


def side_by_side(*variants):
    """Returns a script that runs both unspool's and perf's recorder with each set of options."""
    lines = ["workload touch=ready sleep=600000 &", "RUNNING=$!", "workload await=ready"]
    for number, options in enumerate(variants):
        for recorder in "unspool record", "perf record -B -N --no-bpf-event":
            name = f"{recorder.split()[0]}{number}"
            lines += [f"{recorder} -o {name}.data {options} -- workload",
                      f"cat /sys/module/standin/parameters/filters >{name}.filters"]
    return "\n".join([*lines, "kill $RUNNING"])


class Checks:
    """Assertions about what a script has left."""

    def assert_keeps_all(self, folder, name="perf.data"):
        sent, kept = (folder / "sent").read_bytes(), PerfData(folder / name).trace()
        self.assertIn(len(kept) - len(sent), range(8))
        self.assertTrue(kept == sent.ljust(len(kept), b"\0"), "the bytes differ")

    def decoded(self, capture):
        return stats(capture, "--binaries", self.machine.files)

    def assert_decodes(self, capture, times):
        found = self.decoded(capture)
        self.assertEqual(found["instructions"], times * self.machine.instructions)
        # Each time that an ETR is flushed, each stream may get a gap.
        flushes = sum(flags == PAUSE | COLLISION for _, _, flags in PerfData(capture / "data" if capture.is_dir()
                                                                             else capture).aux_records)
        self.assertLessEqual(found["gaps"], flushes * len(found["streams"]))
        self.assertEqual(found["gaps"], found["gaps_by_cause"].get("lost-data", 0))

    def flow(self, capture):
        listing = unspool("decode", capture, "--binaries", self.machine.files, "--show", "insns", "--fields", "ip")
        return [address for address, in records(listing.stdout)]

    def perf_flow(self, capture):
        done = perf_script(capture, "-f", "--symfs", self.machine.files, "--itrace=i1i", "-F", "ip")
        self.assertNotIn("best effort", done.stderr)
        return done.stdout.split()

    def assert_both_decode(self, capture, times):
        truth = self.flow(self.machine.emulated) * times
        self.assertGreater(len(truth), 10000)
        self.assertTrue(self.flow(capture) == truth, "our flow differs")
        found = self.perf_flow(capture)
        self.assertTrue(found == truth, f"perf's flow differs: {len(found)} instructions for {len(truth)}")

    def output(self, folder):
        return (folder / "output").read_text()

    def assert_snapshots(self, folder, *ends):
        """Checks that each snapshot holds what was sent since the previous one, or as much as fits in the ring. `ends`
        gives the number of traces that had been sent at each snapshot."""
        sent, unit = (folder / "sent").read_bytes(), self.machine.trace_size
        expected = [sent[start * unit:end * unit][-RING:] for start, end in zip((0, *ends), ends)]
        found = [buffer.payload for buffer in PerfData(folder / "perf.data").buffers]
        self.assertEqual([len(payload) for payload in found], [len(payload) for payload in expected])
        self.assertTrue(found == expected, "the bytes differ")


class Recording(Checks):
    """The tests that apply to both Intel PT and CoreSight."""

    @after("unspool record -m ,64K --flush-period 0 -- workload cpu=1 stream=/data/noise")
    def test_every_byte_is_kept_through_wrap_around(self, folder):
        self.assertGreater((folder / "sent").stat().st_size, 15 * RING)
        self.assert_keeps_all(folder)
        self.assertEqual({buffer.cpu for buffer in PerfData(folder / "perf.data").buffers}, {1})

    @after("[ ! -e /data/hardware ] || unspool record -m ,16K --per-thread -- workload stream=/data/hardware")
    def test_a_trace_from_real_hardware_is_kept(self, folder):
        if not (folder / "sent").exists():
            self.skipTest("../shared is absent")
        self.assert_keeps_all(folder)

    @after("unspool record -m ,16K --per-thread -- workload cpu=0 send=10 cpu=1 send=10")
    def test_both_decode_a_thread(self, folder):
        self.assertGreater((folder / "sent").stat().st_size, 3 * (16 << 10))
        self.assert_both_decode(folder / "perf.data", 20)

    @after("unspool record -m ,64K -- workload cpu=0 send=30 child send=2 thread send=3 exit=7 || [ $? = 7 ]")
    def test_children_and_threads_are_followed(self, folder):
        self.assert_keeps_all(folder)
        self.assert_decodes(folder / "perf.data", 35)

    @after("""workload cpu=0 thread touch=ready send=5 &
              workload await=ready
              unspool record -p $!""")
    def test_a_running_process_is_described_and_traced_to_its_end(self, folder):
        self.assert_decodes(folder / "perf.data", 5)
        self.assertEqual(sum(b"workload" in body for body in PerfData(folder / "perf.data").bodies(COMM)), 2)
        self.assertTrue(list((self.results / "home/.debug/.build-id").glob("*/*/vdso")))

    @after("""workload cpu=0 touch=ready send=5 &
              workload await=ready
              unspool record --per-thread -t $!""")
    def test_both_decode_a_running_thread(self, folder):
        self.assert_both_decode(folder / "perf.data", 5)

    @after("""workload cpu=0 touch=ready await=go send=4 touch=done &
              workload await=ready
              unspool record -a -- workload touch=go await=done""")
    def test_whole_cpus_are_traced(self, folder):
        self.assert_decodes(folder / "perf.data", 4)

    @after("taskset 2 unspool record -C 0 -- workload cpu=0 send=2")
    def test_a_program_that_starts_on_a_cpu_that_is_not_traced_is_known(self, folder):
        self.assert_decodes(folder / "perf.data", 2)

    @after("unspool record --per-thread -- no-id cpu=0 send=1")
    def test_a_change_to_a_binary_with_no_build_id_is_noticed(self, folder):
        self.assert_decodes(folder / "perf.data", 1)
        (folder / "opt").mkdir()
        run(f"{self.machine.triplet}-objcopy", "--redefine-sym", "nap=doze", self.machine.files / "opt/no-id",
            folder / "opt/no-id")
        self.assertIn("has changed since", unspool("stats", folder / "perf.data", "--binaries", folder, status=None).stderr)

    def assert_recovers(self, folder):
        capture = PerfData(folder / "perf.data")
        self.assert_keeps_all(folder)
        self.assertEqual(sum(flags & TRUNCATED for _, _, flags in capture.aux_records), 2)
        self.assertIn("trace was lost 2 times", self.output(folder))
        listing = unspool("decode", folder / "perf.data", "--binaries", self.machine.files, "--show", "branches")
        self.assertEqual(listing.stdout.count("trace was lost"), 2)
        tail = self.flow(self.machine.emulated) * 3
        self.assertTrue(self.flow(folder / "perf.data")[-len(tail):] == tail)

    @after("unspool record -m ,64K --flush-period 0 -- workload cpu=0 send=2 flood=100 send=1 flood=100 send=3")
    def test_a_task_recovers_from_truncation(self, folder):
        self.assert_recovers(folder)

    # A context switch restarts a task's event but not a whole CPU's, so here only the recorder can restart it.
    @after("unspool record -m ,64K --flush-period 0 -C 0 -- "
           "workload cpu=0 send=2 flood=100 send=1 flood=100 send=3")
    def test_a_cpu_recovers_from_truncation(self, folder):
        self.assert_recovers(folder)

    @after("unspool record -S -m ,64K --per-thread -- "
           "workload cpu=1 send=2 signal=12 saved=1 send=60 signal=12 saved=2 send=3")
    def test_snapshots_are_taken_on_a_signal_and_at_exit(self, folder):
        self.assert_snapshots(folder, 2, 62, 65)
        self.assertIn("in 3 snapshots", self.output(folder))
        one = self.flow(self.machine.emulated)
        for flow in self.flow(folder / "perf.data"), self.perf_flow(folder / "perf.data"):
            self.assertTrue(flow[:2 * len(one)] == 2 * one and flow[-4 * len(one):] == 4 * one)

    @after("unspool record --trigger landmark -m ,64K -- workload cpu=0 send=50 thread landmark saved=1 send=5")
    def test_a_trigger_saves_what_led_up_to_it(self, folder):
        self.assert_snapshots(folder, 50)

    @after("unspool record --trigger getppid@libc -m ,64K -- dynamic cpu=0 send=3 signal=0 saved=1 send=5")
    def test_a_trigger_may_be_in_a_library(self, folder):
        self.assert_snapshots(folder, 3)

    @after("unspool record --trigger no_such_function -m ,64K -- dynamic cpu=0 send=3")
    def test_a_trigger_that_is_not_found_is_reported(self, folder):
        self.assert_snapshots(folder, 3)
        self.assertIn("no_such_function was never found", self.output(folder))

    # The signal may come in the middle of the second write.
    @after("unspool record --per-thread -- workload cpu=0 flood=6 saved=1 flood=1 saved=2 signal=9 || [ $? = 137 ]")
    def test_a_recorder_that_is_killed_leaves_its_trace(self, folder):
        self.assertFalse(PerfData(folder / "perf.data").is_finished)
        flow = self.flow(folder / "perf.data")
        self.assertGreaterEqual(len(flow), 6 * self.machine.instructions)
        self.assertTrue(flow == (self.flow(self.machine.emulated) * 7)[:len(flow)])

    @after("""workload cpu=0 touch=ready send=3 touch=done sleep=600000 &
              running=$!
              workload await=ready
              (workload await=done; kill -INT $(pidof unspool)) &
              unspool record -p $running
              unspool record -p $running --duration 200ms -o timed.data
              kill $running""")
    def test_an_interrupt_or_a_duration_finishes_the_file(self, folder):
        self.assertTrue(PerfData(folder / "perf.data").is_finished and PerfData(folder / "timed.data").is_finished)
        self.assert_decodes(folder / "perf.data", 3)

    @after("""mkdir small; mount -t tmpfs -o size=48k none small
              unspool record --per-thread -o small/perf.data -- \\
                  workload cpu=0 flood=100 told=space touch=lived || [ $? = 125 ]
              cp small/perf.data .; umount small""")
    def test_a_full_disk_leaves_what_fitted_and_spares_the_program(self, folder):
        self.assertIn("No space left on device", self.output(folder))
        self.assertTrue((folder / "lived").exists())
        flow = self.flow(folder / "perf.data")
        self.assertGreater(len(flow), 2 * self.machine.instructions)
        self.assertTrue(flow == (self.flow(self.machine.emulated) * 100)[:len(flow)])

    @after("""refused() { name=$1; shift; status=0; "$@" 2>$name || status=$?; [ $status = 125 ]; }
              refused paranoid su user -c '/opt/unspool record -- /opt/workload touch=ran'
              su user -c '/opt/unspool record --check' >check-refused || [ $? = 1 ]
              echo 2 >/proc/sys/kernel/perf_event_paranoid
              refused cpus su user -c '/opt/unspool record -a -- /opt/workload touch=ran'
              refused memory su user -c 'ulimit -l 64; /opt/unspool record -m ,16M -- /opt/workload touch=ran'
              refused busy unspool record -a -o outer.data -- unspool record -a -- workload touch=ran
              refused term unspool record -e $PMU/nonsense/u -- workload touch=ran
              refused process unspool record -p 99999
              refused program unspool record -- /data/settings/nothing
              unspool record --check >check""")
    def test_each_refusal_names_its_cause_and_fix(self, folder):
        for name, text in [("paranoid", "sysctl kernel.perf_event_paranoid=2"), ("cpus", "perf_event_paranoid=0"),
                           ("memory", "perf_event_mlock_kb"), ("busy", "the PMU is busy"),
                           ("process", "no process 99999"),
                           ("term", "has no term 'nonsense'"), ("program", "cannot find the program"),
                           ("check-refused", "perf_event_paranoid is 3"), ("check", "yes, with 4096 KiB")]:
            self.assertIn(text, (folder / name).read_text())
        self.assertFalse((folder / "ran").exists() or (folder / "perf.data").exists())

    @after("""echo 2 >/proc/sys/kernel/perf_event_paranoid
              su user -c "ulimit -l 64; /opt/unspool record -e $PMU// -- /opt/workload cpu=0 send=3" """)
    def test_an_ordinary_user_gets_what_is_allowed(self, folder):
        self.assertIn("only user mode is traced", self.output(folder))
        self.assert_decodes(folder / "perf.data", 3)

    @after("""unspool record -e $PMU//uk --kcore -- workload
              unspool record -e $PMU//uk --kcore -- workload cpu=0 send=1
              [ -e perf.data.old/kcore_dir/kcore ]; rm -r perf.data.old
              perf record -B -N --no-bpf-event -e $PMU//uk --kcore -o by-perf -- workload""")
    def test_kcore_has_the_code_that_perfs_has(self, folder):
        symbols = {row[2]: int(row[0], 16) for row in records((folder / "perf.data/kcore_dir/kallsyms").read_text())}
        for function in "ksys_read", "vfs_write", "note_filters":
            ours, perfs = (code_at(folder / name / "kcore_dir/kcore", symbols[function])
                           for name in ("perf.data", "by-perf"))
            self.assertTrue(any(ours) and ours == perfs, function)
        mappings = run("perf", "script", "-f", "-i", folder / "perf.data", "--no-itrace", "--show-mmap-events").stdout
        self.assertRegex(mappings, r"(?s)\[kernel.kallsyms\]_s?text.*\[standin\]")
        self.assert_decodes(folder / "perf.data", 1)
        shutil.rmtree(folder / "by-perf")

    def assert_manual_recorded(self, folder):
        written = self.output(folder).count("unspool: wrote ")
        self.assertEqual(written, len(re.findall(r"unspool record (?!--check)", self.test_the_manual.script)))

    def emitted(self, folder):
        """The letters that inside.c sent, for each buffer."""
        return [buffer.payload[::16].decode() for buffer in PerfData(folder / "perf.data").buffers]

    @after("taskset 1 inside open emit=a start emit=b thread=c stop emit=d fork start emit=e finish start")
    def test_a_program_records_itself_between_start_and_stop(self, folder):
        self.assertEqual("".join(self.emitted(folder)), "bce")
        self.assertRegex(self.output(folder), "^a is not traced\nd is not traced\nchild: the recorder belongs .*\n"
                                              "48 bytes, 0 snapshots\n(.*\n)?start: error 1, .* has finished\n$")
        capture = PerfData(folder / "perf.data")
        ours, = (body[4:8] for body in capture.bodies(COMM) if body[8:].startswith(b"unspool\0"))
        traced = {body[4:8] for body in capture.bodies(TRACE_START)}
        self.assertTrue(capture.is_finished and traced and ours not in traced)

    @after("inside open start 'run=workload cpu=0 send=40'")
    def test_the_library_drains_by_itself_and_follows_children(self, folder):
        self.assertGreater((folder / "sent").stat().st_size, RING)
        self.assert_keeps_all(folder)
        self.assert_decodes(folder / "perf.data", 40)

    @after("inside alone snapshots open start emit=a thread=b snapshot emit=c emit=d snapshot stop emit=e finish")
    def test_a_thread_takes_snapshots_of_itself(self, folder):
        self.assertEqual(self.emitted(folder), ["a", "cd"])
        self.assertEqual(self.output(folder), "b is not traced\ne is not traced\n48 bytes, 2 snapshots\n")

    @after("""inside cpus=1 open start snapshot 'run=workload cpu=1 send=2'
              inside path=filtered.data 'filter=filter main' open start
              cat /sys/module/standin/parameters/filters >filters
              su user -c '/opt/inside path=refused.data open'
              record-example example.data""")
    def test_the_library_takes_cpus_and_filters_and_names_refusals(self, folder):
        self.assert_decodes(folder / "perf.data", 2)
        self.assertRegex((folder / "filters").read_text(), r"^\d [0-9a-f]{3,} [0-9a-f]+;$")
        for words in ["snapshot: error 1, errno 0: a snapshot needs", "open: error 4, errno 13: .*paranoid is 3",
                      "0 bytes of trace in 0 snapshots"]:
            self.assertRegex(self.output(folder), words)
        self.assertTrue(PerfData(folder / "example.data").is_finished and not (folder / "refused.data").exists())

    # The program is mapped on one CPU, and its trace fills the disk on the other.
    @after("""mkdir small; mount -t tmpfs -o size=48k none small
              inside path=small/perf.data open start 'run=taskset 2 workload cpu=0 flood=100' stop finish emit=a
              cp small/perf.data .; umount small""")
    def test_the_library_reports_a_full_disk_and_keeps_what_fitted(self, folder):
        self.assertRegex(self.output(folder), "(?s)stop: error 4, errno 28: .*finish: error 4, errno 28: .*a is not")
        self.assertGreater(self.decoded(folder / "perf.data")["instructions"], 2 * self.machine.instructions)

    def assert_like_perf(self, folder):
        for number, options in enumerate(self.variants):
            ours, perfs = (PerfData(folder / f"{name}{number}.data") for name in ("unspool", "perf"))
            options = options.replace("$PMU", self.machine.pmu)
            with self.subTest(options):
                self.assertEqual(*((folder / f"{name}{number}.filters").read_text() for name in ("unspool", "perf")))
                self.assertEqual(self.as_perf_has_it(ours.info), perfs.info)
                pairs = zip(by_role(ours.attrs), by_role(perfs.attrs))
                self.assertEqual([unexplained(*pair, options) for pair in pairs],
                                 [{}] * max(len(ours.attrs), len(perfs.attrs)))


def by_role(attrs):
    return [attrs[0], *sorted(attrs[1:], key=lambda attr: (attr["mmap"], attr["context_switch"]))]


def unexplained(ours, perfs, options):
    """Returns the attr fields that differ from perf's, except for the differences that docs/trace-units.md gives."""
    is_dummy, perfs = ours["type"] == SOFTWARE, dict(perfs)
    perfs["read_format"] &= ~FORMAT_LOST
    if is_dummy or "--per-thread" in options:
        perfs["sample_type"] |= ours["sample_type"] & (SAMPLE_TIME | SAMPLE_CPU)
    if ours["mmap"]:
        perfs["build_id"] = 1
        perfs["disabled"] &= "$RUNNING" not in options
    if "cs_etm" in options:
        perfs["exclude_guest"] = 1
    return {name: (ours[name], perfs[name]) for name in ours if ours[name] != perfs[name]}


def code_at(core, address):
    data = core.read_bytes()
    for offset, start, size in struct.iter_unpack("<8xQQ8xQ16x", data[64:64 + 56 * data[56]]):
        if start <= address < start + size:
            return data[offset + address - start:][:64]
    return b""


SCOPES = ["-e $PMU//u", "-e $PMU//k --per-thread", "-e $PMU// -a", "-e $PMU//u -C 1 -m 16,32", "-e $PMU//u -p $RUNNING",
          "-e $PMU//u -t $RUNNING", "-e $PMU//u -S"]


class IntelPT(Recording, guest.GuestTest):
    kind = guest.X86
    variants = [*SCOPES, "-e intel_pt/cyc,cyc_thresh=2,psb_period=5,mtc_period=6,noretcomp/u",
                "-e intel_pt//u --filter 'filter main @ /opt/workload, tracestop 0x1000 / 0x20 @ /opt/workload'",
                "-e intel_pt//k -a --filter 'filter vfs_read'"]

    def as_perf_has_it(self, words):
        return words

    @after(guest.manual_script(without="cs_etm|INST_RETIRED"))
    def test_the_manual(self, folder):
        self.assert_manual_recorded(folder)

    @after(side_by_side(*variants))
    def test_attrs_and_info_are_perfs(self, folder):
        self.assert_like_perf(folder)

    @after("unspool record -m ,16K -- workload cpu=0 send=8 cpu=1 send=8 child send=4")
    def test_both_decode_cpus(self, folder):
        self.assert_both_decode(folder / "perf.data", 20)

    # The child sends its parent the signal. Its own ending is not known, since `record` did not start it.
    @after("""unspool record -- workload cpu=0 send=1 child signal=11 || [ $? = 139 ]
              unspool record -o threads.data --per-thread -- workload send=1 child signal=6 || [ $? = 134 ]
              unspool record -o exit.data -- workload send=1""")
    def test_how_the_program_ended_is_saved(self, folder):
        self.assertRegex(self.output(folder), "crashed with SIGSEGV; 'unspool last")
        for name, words, ending in (("perf.data", "killed by SIGSEGV", ("SIGSEGV", None)),
                                    ("threads.data", "killed by SIGABRT", ("SIGABRT", None)),
                                    ("exit.data", "exited with status 0", (None, 0))):
            self.assertIn(words, unspool("info", folder / name).stdout)
            thread, = json.loads(unspool("last", "--json", folder / name, "--binaries", self.machine.files).stdout)["threads"]
            self.assertEqual((thread["signal"], thread["exit_status"]), ending)


class CoreSight(Recording, guest.GuestTest):
    kind = guest.Arm
    variants = [*SCOPES, "-e cs_etm/@tmc_etr0,timestamp/k",
                "-e cs_etm/cycacc,retstack,branch_broadcast,contextid/u --per-thread",
                "-e cs_etm//u --filter 'start main @ /opt/workload, stop landmark @ /opt/workload'"]

    def as_perf_has_it(self, words):
        """perf 6.1 does not know of each CPU's last word, the source of its timestamps."""
        units = [words[at:at + 11] for at in range(4, len(words), 11)]
        return words[:4] + [word for magic, cpu, count, *registers, _ in units
                            for word in (magic, cpu, count - 1, *registers)]

    @after(side_by_side(*variants))
    def test_attrs_and_info_are_perfs(self, folder):
        self.assert_like_perf(folder)

    @after(guest.manual_script(without="intel_pt"))
    def test_the_manual(self, folder):
        self.assert_manual_recorded(folder)

    @after("unspool record -C 0 -m ,64K --flush-period 50ms -- workload cpu=0 send=100")
    def test_a_sink_that_never_interrupts_is_flushed(self, folder):
        self.assertGreater((folder / "sent").stat().st_size, 3 * RING)
        self.assert_decodes(folder / "perf.data", 100)
        self.assertIn("to empty the sink", self.output(folder))
        self.assertGreaterEqual(self.decoded(folder / "perf.data")["gaps"], 3)

    # Given a CPU's trace, perf 6.1 repeats some ranges and drops others, whoever recorded it.
    @after("""unspool record -m ,16K -o moving.data -- workload cpu=0 send=8 cpu=1 send=8 child send=4
              unspool record -- workload cpu=1 send=1
              perf record -B -N --no-bpf-event -e cs_etm//u -o by-perf.data -- workload cpu=1 send=1""")
    def test_we_decode_cpus_and_perf_does_as_with_its_own_file(self, folder):
        self.assertTrue(self.flow(folder / "moving.data") == self.flow(self.machine.emulated) * 20)
        flow = self.perf_flow(folder / "perf.data")
        self.assertAlmostEqual(len(flow), self.machine.instructions, delta=self.machine.instructions / 100)
        self.assertTrue(flow == self.perf_flow(folder / "by-perf.data"))
