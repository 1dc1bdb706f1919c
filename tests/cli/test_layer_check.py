"""The include check passes a clean tree and names each kind of bad include."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECK = Path(__file__).parents[2] / "scripts" / "check_layers.py"
TREE = {
    "include/tessera/context.h": "",
    "include/tessera/extra.h": "#include <tessera/context.h>",
    "include/tessera/plan.h": "",
    "src/reshard/executor.h": "",
    "src/base/status.h": "",
    "src/base/file.h": "",
    "src/base/file.c": '#include "base/file.h"',
    "src/cli/save.c": '#include "base/file.h"',
    "src/comm/group.h": '#include "base/status.h"\n#include <tessera/extra.h>',
    "examples/good.c": "#include <stdio.h>\n#include <tessera/context.h>",
}
BAD = [
    ("src/mesh/up.c", '#include "comm/group.h"', "src/mesh/up.c:1: src/mesh may not include"),
    ("src/plan/impure.c", '#include "comm/group.h"', "src/plan may not include comm/group.h"),
    ("src/plan/impure.c", "#include <tessera/context.h>", "src/plan may not include"),
    ("src/exec/up.c", "#include <tessera/plan.h>", "src/exec may not include"),
    ("src/collective/up.c", '#include "reshard/executor.h"', "src/collective may not include"),
    ("src/base/up.c", '\n#include "../comm/group.h"', "src/base/up.c:2:"),
    ("src/kernels/up.cu", "#include <tessera/extra.h>", "(layer comm)"),
    ("src/cli/peek.c", '#include "base/status.h"', "src/cli may not include base/status.h"),
    ("examples/save.c", '#include "base/file.h"', "examples may not include base/file.h"),
    ("src/base/file.c", '#include "base/status.h"', "must stand alone, without base/status.h"),
    ("src/novel/any.c", "", "src/novel is not a layer"),
]


def check(files):
    with tempfile.TemporaryDirectory() as root:
        for name, text in files.items():
            (Path(root) / name).parent.mkdir(parents=True, exist_ok=True)
            (Path(root) / name).write_text(text)
        return subprocess.run([sys.executable, CHECK, root], capture_output=True, text=True)


class LayerCheck(unittest.TestCase):
    def test_clean_tree_passes(self):
        done = check(TREE)
        self.assertEqual((done.returncode, done.stderr), (0, ""))

    def test_bad_include_is_named(self):
        for name, text, message in BAD:
            with self.subTest(name):
                done = check(TREE | {name: text})
                self.assertEqual(done.returncode, 1)
                self.assertIn(message, done.stderr)


if __name__ == "__main__":
    unittest.main()
