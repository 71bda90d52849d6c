"""Tiny libraries and modules, in each form of DWARF, and an APK."""
import io
import zipfile

from emulation import build

MAX_SIZE = 9000
SHORT_RUNS = 3000
WORDS = [b".zdebug_info", b".zdebug_line", b".gnu_debuglink", b".gnu_debugaltlink", b".plt.sec", b".plt.got", b".iplt",
         b".init", b".cold", b"_ZN", b"_RNv", b"Dp", b"S0_", b"ZLIB"]

SOURCE = """
extern int puts(const char *);
static inline __attribute__((always_inline)) int twice(int n) { return n & 1 ? puts("odd") : 2 * n; }
static void done(int *n) { puts(*n ? "a" : "b"); }
int method(int n) __asm__("_ZN1a1bIJiNS_1cIiEEEE1fIDpT_EEvv");
int generic(int n) __asm__("_RINvCs1a_1a1fFG_RL0_hEuEB2_");
int method(int n) { __attribute__((cleanup(done))) int m = n; while (n--) m += twice(n); return m; }
int generic(int n) { if (__builtin_expect(n < 0, 0)) __builtin_abort(); return method(n) + twice(n); }
"""
LIBRARY = "-shared", "-fPIC", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16"
SMALL = "-fexceptions", "-fno-ident", "-gno-record-gcc-switches", "-fno-var-tracking"
FORMS = [("x86_64", *LIBRARY), ("x86_64", *LIBRARY, "-gdwarf-4", "-fcf-protection", "-Wl,-z,ibtplt"),
         ("x86_64", *LIBRARY, "-gz"), ("x86_64", *LIBRARY, "-gsplit-dwarf"), ("x86_64", *LIBRARY, "-s"),
         ("x86_64", "-c"), ("aarch64", "-c", "-ffunction-sections"), ("aarch64", *LIBRARY, "-gdwarf64"),
         ("i386", *LIBRARY, "-gdwarf-2"), ("thumb", *LIBRARY)]


def seeds(folder):
    source = folder / "a.c"
    source.write_text(SOURCE)
    files = [build(folder, architecture, source, *SMALL, *flags).read_bytes() for architecture, *flags in FORMS]
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as apk:
        apk.writestr(zipfile.ZipInfo("packed"), "text", zipfile.ZIP_DEFLATED)
        apk.writestr(zipfile.ZipInfo("lib.so"), files[0])
    return [*files, archive.getvalue()]
