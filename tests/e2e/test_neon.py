"""The NEON code, which an x86 machine would otherwise never run."""
from harness import ROOT, TestCase, run

SOURCES = ["base/buffer", "base/search", "base/vec", "flow/frontend", "pt/clock", "pt/frontend", "pt/packet*",
           "pt/scan", "coresight/config", "coresight/frames", "coresight/etm4_[fps]*"]


class Neon(TestCase):
    def test_agrees_with_portable_code(self):
        sources = [path for pattern in SOURCES for path in (ROOT / "src").glob(f"{pattern}.c")]
        program = self.folder / "vector_agreement"
        run("aarch64-linux-gnu-gcc", "-O1", "-static", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-I", ROOT / "src",
            "-I", ROOT / "tests", ROOT / "tests/tools/vector_agreement.c", *sources, "-o", program)
        self.assertEqual(run("qemu-aarch64", program).stdout, "NEON agrees\n")
