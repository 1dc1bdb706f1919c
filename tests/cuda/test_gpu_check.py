"""The verdicts of scripts/gpu-check. ctest is real; cmake, nvidia-smi and the tests are scripts."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

GPU_CHECK = Path(__file__).parents[2] / "scripts" / "gpu-check"
# The rank has a session of its own, as under torchrun. It says its process id, and waits.
HANG = "setsid sh -c 'echo rank $$ waits; exec sleep 100' & wait"


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
    except FileNotFoundError:
        return False


class Verdicts(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.root = Path(directory.name)
        (self.root / "CMakeCache.txt").write_text("CMAKE_CUDA_COMPILER:FILEPATH=/nowhere/nvcc\n")
        self.script("cmake", "true")
        self.script("nvidia-smi", "echo A card, 1.0, 9.0")
        self.register(cuda_staged="true", cuda_large="true")

    def script(self, name, body):
        (self.root / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.root / name).chmod(0o755)

    def register(self, **tests):
        with open(self.root / "CTestTestfile.cmake", "a") as file:
            for name, body in tests.items():
                self.script(name, body)
                file.write(f'add_test({name} "{self.root / name}")\n')
                file.write(f"set_tests_properties({name} PROPERTIES LABELS gpu")
                file.write(" SKIP_RETURN_CODE 77 TIMEOUT 300)\n")

    def start(self, *arguments):
        return subprocess.Popen(
            [GPU_CHECK, "--build", self.root, *arguments],
            env=os.environ
            | {"PATH": f"{self.root}:{os.environ['PATH']}", "PYTHON": sys.executable},
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def read(self, name):
        path = self.root / "logs" / name
        return path.read_text() if path.exists() else ""

    def assert_fails(self, pattern, *arguments):
        self.assertEqual(self.start(*arguments).wait(), 1)
        self.assertRegex(self.read("summary.txt"), pattern)
        self.assertRegex(self.read("summary.txt"), r"\ngpu-check: FAILED .*\n$")

    def waiting_rank(self):
        deadline = time.monotonic() + 60
        while " waits" not in self.read("rest.log"):
            self.assertLess(time.monotonic(), deadline, "the test's output is not in the log")
            time.sleep(0.02)
        return int(self.read("rest.log").partition(" waits")[0].split()[-1])

    def test_a_new_test_is_found_by_its_label(self):
        self.register(new="echo a word from the new test")
        self.assertEqual(self.start("rest").wait(), 0)
        self.assertRegex(self.read("summary.txt"), r"new +passed(.|\n)*\n3 passed, 0 failed")
        self.assertIn("a word from the new test", self.read("rest.log"))

    def test_a_failure_fails_and_the_rest_still_run(self):
        self.register(new="exit 1")
        self.assert_fails(r"new +FAILED \((.|\n)*cuda_large +passed", "rest")

    def test_a_skip_fails(self):
        self.register(whole="exit 77", part="echo '[  SKIPPED ] one case'")
        self.assert_fails(r"whole +FAILED: skipped.*\n.*part +FAILED: skipped", "rest")

    def test_a_missing_test_fails(self):
        self.assert_fails("cuda_nccl +FAILED: missing", "nccl")

    def test_a_failed_build_fails(self):
        self.script("cmake", 'test "$1" != --build')
        self.assert_fails("build +FAILED", "rest")

    def test_selecting_nothing_fails(self):
        self.assert_fails("no check ran", "rest", "--only", "unknown")

    def test_a_time_out_fails_and_ends_the_ranks(self):
        self.register(new=HANG)
        self.assert_fails("new +FAILED: timed out", "rest", "--only=new", "--check-limit=2")
        self.assertFalse(is_running(self.waiting_rank()))

    def test_the_build_counts_towards_the_steps_limit(self):
        self.script("cmake", 'test "$1" != --build || sleep 100')
        pattern = r"build +FAILED: timed out(.|\n)*cuda_large +FAILED: no time left"
        self.assert_fails(pattern, "rest", "--step-limit=10")

    def test_a_kill_leaves_the_log_and_the_summary(self):
        self.register(first="true", second=HANG)
        check = self.start("rest")
        rank = self.waiting_rank()
        os.killpg(check.pid, signal.SIGKILL)  # With ctest, which would go on writing.
        check.wait()
        os.kill(rank, signal.SIGKILL)
        self.assertRegex(self.read("summary.txt"), r"first +passed.*\nrest +second +$")

    def test_a_sanitizer_that_cannot_start_is_told_from_a_fault(self):
        self.script("compute-sanitizer", "echo Device not supported; exit 9")
        self.assert_fails("kernels +FAILED: could not start", "sanitizer")
        self.script("compute-sanitizer", "echo Invalid __global__ write; exit 9")
        self.assert_fails(r"planted fault +passed.*\n.*kernels +FAILED \(", "sanitizer")

    def test_a_rehearsal_does_not_pass_what_it_cannot_run(self):
        self.assertEqual(self.start("--rehearse", "rest", "--only=^cuda_large").wait(), 0)
        self.assertRegex(
            self.read("summary.txt"), "cuda_large +not run.*\n0 passed, 0 failed, 1 not"
        )


if __name__ == "__main__":
    unittest.main()
