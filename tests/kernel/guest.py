"""Boots Debian's kernel under QEMU, with the stand-in driver and no network, and runs shell scripts in it.

Each class of tests boots one guest. A test names the script to run there, and is given the folder that the script left:

    @after("unspool record -- workload send=3")
    def test_something(self, folder):
"""
import functools
import os
import random
import re
import shutil
import tarfile
import unittest
from pathlib import Path

from harness import BUILD, CORPUS, ROOT, UNSPOOL, run, stats, unspool
from debian_kernel import add_kernel
from debian_tree import Tree, own_architecture
from manual import blocks
from perf_reader import PerfData

HERE = Path(__file__).resolve().parent
GUESTS = BUILD / "guests"
CROSS_BUILD = Path(f"{BUILD}-aarch64")
KERNEL_SERIES = os.environ.get("UNSPOOL_KERNEL", "")
TRACE_ON = b"\x04"


@functools.lru_cache(maxsize=None)
def tree_of(architecture):
    return Tree(GUESTS / architecture, architecture)


def without_frames(frames):
    """Extracts the bytes of the only source from CoreSight formatter frames.

    An even byte is data or, if its bit 0 is set, a trace ID. If an ID's flag is set, the ID takes effect only after the
    next byte."""
    packets, source = bytearray(), 0
    for at in range(0, len(frames), 16):
        data, flags = frames[at:at + 15], frames[at + 15]
        for pair in range(8):
            first, flag = data[2 * pair], flags >> pair & 1
            owner = first >> 1 if first & 1 and not flag else source
            if not first & 1 and source:
                packets.append(first | flag)
            packets += data[2 * pair + 1:2 * pair + 2] if owner else b""
            source = first >> 1 if first & 1 else source
    return packets


class Machine:
    """A kind of guest machine. Each subclass supplies the details of one architecture."""

    series = KERNEL_SERIES
    changed_sysfs = []

    def __init__(self):
        self.tree = tree_of(self.architecture)
        self.folder = GUESTS / self.architecture / type(self).__name__
        self.files = self.folder / "files"
        self.workload = self.files / "opt/workload"
        shutil.rmtree(self.files, ignore_errors=True)
        for name in ("bin", "opt", "data"):
            (self.files / name).mkdir(parents=True)
        host = own_architecture()
        self.kernel, headers = add_kernel(self.tree, tree_of(host), self.architecture, self.series)
        self.add_driver(headers)
        self.add_programs(is_native=host == self.architecture)
        self.add_traces()

    def add_driver(self, headers):
        folder = self.folder / "driver" / headers.name
        shutil.copytree(HERE / "driver", folder, dirs_exist_ok=True)
        run("make", "-C", headers, f"M={folder}", f"CROSS_COMPILE={self.triplet}-", "CONFIG_DEBUG_INFO_BTF_MODULES=",
            "modules", env={"PATH": os.environ["PATH"]})
        shutil.copy(folder / "standin.ko", self.files / "data")
        for line in (HERE / f"{self.pmu}.sysfs").read_text().splitlines() + self.changed_sysfs:
            names, content = line.split()
            for name in sorted({names.replace("*", cpu) for cpu in "01"}):
                path = self.files / "data/pmu" / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(content + "\n")
        (self.files / "data/settings").write_text(f"export PMU={self.pmu}\n")

    def add_programs(self, is_native):
        root = Path("/") if is_native else self.tree.root
        if is_native:
            self.add_linked(UNSPOOL, "opt/unspool", root)
        else:
            self.tree.add_with_libraries("linux-perf")
            self.add_linked(CROSS_BUILD / "unspool", "opt/unspool", CROSS_BUILD / "debian/root")
        self.add_linked(root / "usr/bin/perf", "opt/perf", root)
        self.tree.add("busybox-static")
        shutil.copy(self.tree.root / "bin/busybox", self.files / "bin")
        shutil.copy(HERE / "init", self.files)
        command = [f"{self.triplet}-gcc", "-O2", "-D_GNU_SOURCE", HERE / "workload.c", "-o"]
        run(*command, self.workload, "-static")
        run(f"{self.triplet}-objcopy", "--remove-section", ".note.gnu.build-id", self.workload, self.files / "opt/no-id")
        run(*command, self.folder / "dynamic")
        self.add_linked(self.folder / "dynamic", "opt/dynamic", root)
        self.add_library_users(*((BUILD, root) if is_native else (CROSS_BUILD, CROSS_BUILD / "debian/root")))

    def add_library_users(self, build, root):
        library = build / "libunspool.so.1"
        self.add_linked(library, f"lib/{self.triplet}/{library.name}", root)
        for source, name in (HERE / "inside.c", "inside"), (ROOT / "examples/library/record.c", "record-example"):
            run(f"{self.triplet}-gcc", "-O2", "-D_GNU_SOURCE", f"-I{ROOT}/include", source, library,
                "-Wl,--allow-shlib-undefined", "-o", self.files / "opt" / name)

    def add_linked(self, source, name, root):
        """Copies a program or a library into the guest, with all the libraries that it needs."""
        target = self.files / name
        if target.exists():
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
        headers = run("readelf", "--dynamic", "--program-headers", source).stdout
        needs = [f"lib/{self.triplet}/{library}" for library in re.findall(r"Shared library: \[(.*)\]", headers)]
        for need in needs + re.findall(r"interpreter: /(.*)\]", headers):
            places = (root / top / self.triplet / Path(need).name for top in ("lib", "usr/lib"))
            self.add_linked(next(place for place in places if place.exists()), need, root)

    def add_traces(self):
        """Gives the guest the traces that the driver can send. data/trace is the emulator's trace of `workload work`,
        and `self.instructions` is the number of instructions in it."""
        capture = self.folder / "emulated.data"
        unspool("record", "--emulate", "-e", self.emulated_event, "-o", capture, "--", self.workload, "work")
        self.instructions = stats(capture)["instructions"]
        self.emulated = capture
        template, self.trace_size = self.template_of(PerfData(capture))
        (self.files / "data/trace").write_bytes(template)
        (self.files / "data/noise").write_bytes(random.Random(1).randbytes(1_000_000))
        if (CORPUS / self.hardware_trace).exists():
            shutil.copy(CORPUS / self.hardware_trace, self.files / "data/hardware")

    def pack(self, scripts, archive):
        """Writes the guest's files and scripts as an initramfs, in cpio's "newc" format."""
        entries = [(str(path.relative_to(self.files)), 0o40755 if path.is_dir() else 0o100755,
                    b"" if path.is_dir() else path.read_bytes()) for path in sorted(self.files.rglob("*"))]
        entries.append(("cases", 0o40755, b""))
        entries += [(f"cases/{name}", 0o100644, text.encode()) for name, text in scripts.items()]
        with open(archive, "wb") as out:
            for inode, (name, mode, content) in enumerate([*entries, ("TRAILER!!!", 0, b"")]):
                fields = [inode, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0]
                for part in ("070701" + "".join(f"{field:08x}" for field in fields) + name + "\0").encode(), content:
                    out.write(part + bytes(-len(part) % 4))

    def boot(self, name, scripts, options, kernel_options="", tries=3):
        """Boots the guest and runs the scripts. Returns a folder with a subfolder of results for each script."""
        results = self.folder / name
        shutil.rmtree(results, ignore_errors=True)
        results.mkdir()
        archive, disk, console = results / "initramfs", results / "disk", results / "console"
        self.pack(scripts, archive)
        with open(disk, "wb") as file:
            file.truncate(512 << 20)
        run(*self.qemu, *options, "-accel", "tcg", "-m", "1024", "-nodefaults", "-nic", "none", "-display", "none",
            "-no-reboot", "-serial", f"file:{console}", "-drive", f"file={disk},format=raw,if=none,id=results",
            "-device", "nvme,drive=results,serial=results", "-kernel", self.kernel, "-initrd", archive,
            "-append", f"{self.kernel_options} {kernel_options} quiet panic=-1 cryptomgr.notests mitigations=off",
            timeout=1200)
        # QEMU sometimes lets one CPU run an x86 kernel's code as it was while another was patching it.
        if "Oops: int3" in console.read_text(errors="replace") and tries > 1:
            return self.boot(name, scripts, options, kernel_options, tries - 1)
        with tarfile.open(disk) as tar:
            tar.extractall(results)
        archive.unlink()
        disk.unlink()
        if not (results / "dmesg").exists():
            raise AssertionError(f"the guest did not finish:\n{console.read_text(errors='replace')}")
        return results


class X86(Machine):
    architecture, triplet, pmu = "amd64", "x86_64-linux-gnu", "intel_pt"
    # perf records Intel PT only on an Intel CPU, and the kernel converts the TSC only if it trusts it.
    qemu = ["qemu-system-x86_64", "-M", "q35", "-cpu", "qemu64,vendor=GenuineIntel"]
    kernel_options = "console=ttyS0 tsc=reliable"
    emulated_event = "intel_pt/tsc=0,mtc=0/u"
    hardware_trace = "pt/mruby/trace.pt"

    def template_of(self, capture):
        """Returns the trace with room left for a TSC packet, and the size that the driver sends."""
        trace = capture.trace()
        return trace[:16] + bytes(8) + trace[16:], len(trace) + 8


class Arm(Machine):
    architecture, triplet, pmu = "arm64", "aarch64-linux-gnu", "cs_etm"
    qemu = ["qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a53"]
    kernel_options = "console=ttyAMA0"
    emulated_event = "cs_etm/timestamp,contextid/u"
    hardware_trace = "etm4/juno-uname-001/uname_trace.bin"

    def template_of(self, capture):
        """Returns the unframed packets, and the size that the driver sends once it has framed them. Each context ID is
        replaced by a placeholder, and the packets are padded to fill whole frames."""
        packets = without_frames(capture.trace()).replace(capture.buffers[0].tid.to_bytes(4, "little"), b"TID!")
        packets += TRACE_ON * (-len(packets) % 14)
        return packets, len(packets) // 14 * 16


@functools.lru_cache(maxsize=None)
def machine_of(kind):
    return kind()


def after(script):
    """Gives a test a script that runs before it. The script runs in the guest under `sh -e`, and must succeed."""
    def decorate(test):
        @functools.wraps(test)
        def checked(self):
            folder = self.results / test.__name__
            self.assertEqual((folder / "status").read_text(), "0\n", (folder / "output").read_text())
            test(self, folder)
        checked.script = script
        return checked
    return decorate


def manual_script(without):
    """Returns a script of the manual's hardware commands. Blocks that match `without` are for the other architecture,
    and are left out."""
    stage = 'sudo() { "$@"; }; cp /opt/workload app; cp app server; ./server sleep=600000 & trap "kill $!" EXIT\n'
    return stage + "".join(block.text for block in blocks("sh hardware") if not re.search(without, block.text))


class GuestTest(unittest.TestCase):
    kind = None
    qemu_options = ["-smp", "2"]
    kernel_options = ""

    @classmethod
    def setUpClass(cls):
        cls.machine = machine_of(cls.kind)
        wanted = unittest.defaultTestLoader.getTestCaseNames(cls)  # all, or those that -k chose
        scripts = {name: getattr(cls, name).script for name in wanted if hasattr(getattr(cls, name), "script")}
        cls.results = cls.machine.boot(cls.__name__, scripts, cls.qemu_options, cls.kernel_options)
