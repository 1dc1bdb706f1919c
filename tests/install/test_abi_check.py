"""The ABI check passes each allowed change to a small library, and names each break."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECK = Path(__file__).parents[2] / "scripts" / "compare_abi.py"

FILES = {
    "include/tessera/thing.h": """
        #include <stddef.h>
        #define TSR_LIMIT 8
        #define TSR_OPTS_INIT {0}
        enum { TSR_UNUSED_FLAG = 4 };
        typedef enum tsr_kind { TSR_ONE, TSR_TWO } tsr_kind;
        typedef struct tsr_thing tsr_thing;
        typedef struct tsr_pair { int first; int second; } tsr_pair;
        typedef struct tsr_call { double bytes; char last; } tsr_call;
        typedef struct tsr_opts {
            size_t struct_size; int low; int high; int (*call)(int); int reserved; /* end */
        } tsr_opts;
    """,
    "src/thing.h": "struct tsr_thing { int secret; };",
    "src/thing.c": """
        #include <tessera/thing.h>
        #include "thing.h"
        int tsr_make(const tsr_opts *opts, tsr_kind kind, tsr_thing *out) { return out->secret; }
        int tsr_sum(tsr_pair *pair, int n) { return n; }
        void tsr_reset(void) {}
        void tsr_show(const tsr_call *call) {}
    """,
}

ALLOWED = {
    "new function": ("void tsr_reset", "void tsr_new(void) {} void tsr_reset"),
    "new enumerator": ("TSR_TWO }", "TSR_TWO, TSR_THREE }"),
    "new macro": ("#define TSR_LIMIT", "#define TSR_NEW 1\n#define TSR_LIMIT"),
    "new field": ("/* end */", "double more;"),
    "new fields in an open struct": ("char last;", "char last; char more; double further;"),
    "reserved field put to use": ("int reserved;", "int used;"),
    "opaque struct": ("int secret;", "double more; char secret;"),
    "const in a definition": ("int n)", "const int n)"),
}

# Each with a word of its report.
BREAKS = {
    "removed function": ("void tsr_reset(void) {}", "", "tsr_reset"),
    "new parameter": ("int n)", "int n, int m)", "tsr_sum"),
    "retyped parameter": ("int n)", "unsigned n)", "tsr_sum"),
    "lost const": ("const tsr_opts", "tsr_opts", "tsr_make"),
    "retyped result": ("int tsr_sum", "long tsr_sum", "tsr_sum"),
    "retyped callback": ("(*call)(int)", "(*call)(long)", "call"),
    "moved field": ("int low; int high;", "int high; int low;", "low"),
    "renamed field": ("int low;", "int lowest;", "lowest"),
    "inserted field": ("int low;", "double more; int low;", "tsr_opts"),
    "retyped field": ("int low;", "float low;", "low"),
    "retyped field beside a new one": ("int reserved;", "float reserved; double more;", "float"),
    "new field in old padding": ("/* end */", "int more;", "more"),
    "new field without struct_size": ("int second;", "int second; int third;", "third"),
    "field inserted in an open struct": ("char last;", "char more; char last;", "last"),
    "renumbered enum": ("TSR_ONE,", "TSR_ZERO, TSR_ONE,", "TSR_ONE"),
    "renumbered flag": ("FLAG = 4", "FLAG = 2", "TSR_UNUSED_FLAG 4 is now TSR_UNUSED_FLAG 2"),
    "changed macro": ("TSR_LIMIT 8", "TSR_LIMIT 9", "TSR_LIMIT 8 is now TSR_LIMIT 9"),
    "removed macro": ("#define TSR_OPTS_INIT {0}", "", "TSR_OPTS_INIT is now gone"),
}


class AbiCheck(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        self.assertEqual(self.check("", "", "--update").returncode, 0)

    def check(self, old, new, *flags, debugging="-g"):
        self.assertIn(old, "".join(FILES.values()))
        for name, text in FILES.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text.replace(old, new))
        build = f"cc {debugging} -shared -fPIC -Iinclude src/thing.c -o libthing.so"
        subprocess.run(build.split(), cwd=self.root, check=True)
        command = [sys.executable, CHECK, *flags, ".", "include", "libthing.so"]
        return subprocess.run(command, cwd=self.root, capture_output=True, text=True)

    def test_baseline_has_no_paths_or_private_fields(self):
        baseline = (self.root / "libthing.abi").read_text()
        self.assertIn("struct_size", baseline)
        self.assertNotRegex(baseline, rf"secret|thing\.[ch]|{self.root}")

    def test_allowed(self):
        for name, (old, new) in ALLOWED.items():
            with self.subTest(name):
                done = self.check(old, new)
                self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_breaks(self):
        for name, (old, new, word) in BREAKS.items():
            with self.subTest(name):
                done = self.check(old, new)
                self.assertEqual(done.returncode, 1, done.stderr)
                self.assertIn(word, done.stdout, done.stderr)

    def test_library_without_debugging_information_is_refused(self):
        self.assertIn("lacks debugging information", self.check("", "", debugging="").stderr)


if __name__ == "__main__":
    if not shutil.which("abidiff"):
        print("skipped: libabigail is not installed")
        sys.exit(77)
    unittest.main()
