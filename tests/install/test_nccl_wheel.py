"""CMake finds the NCCL wheel of the environment that pip installs into. Usage: ... CMAKE"""

import os
import subprocess
import sys
import tempfile
import unittest
import venv
from pathlib import Path

CMAKE = sys.argv[1]
MODULE = Path(__file__).parents[2] / "cmake" / "NcclWheel.cmake"
# pip isolates a build with such a module on PYTHONPATH.
ISOLATION = "import sys; sys.path[:] = [p for p in sys.path if 'site-packages' not in p]"


class NcclWheel(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.root = Path(directory.name).resolve()
        for name in ("with wheel", "bare"):
            venv.create(self.root / name, symlinks=True)
        self.wheel = next(self.root.glob("with wheel/lib/*/site-packages")) / "nvidia" / "nccl"
        for file in ("include/nccl.h", "lib/libnccl.so.2"):
            (self.wheel / file).parent.mkdir(parents=True)
            (self.wheel / file).touch()

    def find(self, environment, **variables):
        script = self.root / "find.cmake"
        script.write_text(
            f'include("{MODULE}")\ntessera_find_nccl_wheel()\nmessage("${{nccl_wheel}}")'
        )
        python = f"-DPython_EXECUTABLE={self.root / environment / 'bin' / 'python'}"
        variables["PATH"] = os.environ["PATH"]
        done = subprocess.run(
            [CMAKE, python, "-P", script], env=variables, capture_output=True, text=True, check=True
        )
        return done.stderr.strip()

    def test_without_isolation(self):
        self.assertEqual(self.find("with wheel"), str(self.wheel))

    def test_under_isolation(self):
        (self.root / "sitecustomize.py").write_text(ISOLATION)
        self.assertEqual(self.find("with wheel", PYTHONPATH=self.root), str(self.wheel))

    def test_from_a_build_environment(self):
        self.assertEqual(self.find("bare", VIRTUAL_ENV=self.root / "with wheel"), str(self.wheel))

    def test_absent_or_incomplete(self):
        self.assertEqual(self.find("bare", VIRTUAL_ENV=self.root / "gone"), "")
        (self.wheel / "include" / "nccl.h").unlink()
        self.assertEqual(self.find("with wheel"), "")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
