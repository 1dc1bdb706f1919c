"""Runs the matrix examples, which check themselves.

Usage: test_matrices.py PREFIX DEVICE [MPIEXEC]
"""

import os
import subprocess
import sys
import unittest

PREFIX, DEVICE, *MPIEXEC = sys.argv[1:]

# The command, its ranks and how many results it checks.
RUNS = [
    ("matmul --mesh 2x3 --a S0,S1 --b S0,P --c S1,S0", 6, 1),
    ("summa", 4, 1),
    ("mlp --mesh 3", 3, 1),
    ("overlap --mesh 3", 3, 1),
]
# Too slow to start as processes. With 12 ranks, some have no part of a matrix.
MORE_ON_THREADS = [
    ("matmul", 4, 3),
    ("matmul --mesh 2x2 --a P(max),S1 --b S0(split_factor=2),S1", 4, 1),
    ("matmul --mesh 2 --a S1(sizes=[0,70])", 2, 1),
    ("summa --mesh 3x2", 6, 1),
    ("summa --mesh 1x12", 12, 1),
    ("mlp --mesh 12", 12, 1),
    ("overlap --mesh 12", 12, 1),
]


def run(line, launcher=()):
    name, *words = line.split()
    return subprocess.run(
        [*launcher, PREFIX + name, "--device", DEVICE, *words],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )


class Matrices(unittest.TestCase):
    def test_results_are_checked_on_every_rank(self):
        for line, ranks, checks in RUNS if MPIEXEC else RUNS + MORE_ON_THREADS:
            with self.subTest(line):
                done = run(line, [*MPIEXEC, "-n", str(ranks)] if MPIEXEC else [])
                self.assertEqual(done.returncode, 0, done.stderr)
                self.assertEqual(done.stdout.count(f" on all {ranks} ranks.\n"), checks)

    @unittest.skipIf(MPIEXEC, "the command line is read before MPI starts")
    def test_mistakes_are_named(self):
        for line, status, message in [
            ("matmul --a S2", 1, "cannot shard dimension 2"),
            ("matmul --a", 2, "--a alone"),
            ("matmul --mesh 2x", 2, "--mesh 2x"),
            ("summa --mesh 4", 2, "--mesh 4"),
            ("mlp --device tpu", 2, "--device tpu"),
        ]:
            done = run(line)
            self.assertEqual(done.returncode, status, line)
            self.assertIn(message, done.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
