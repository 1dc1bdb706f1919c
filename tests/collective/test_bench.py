"""`tessera bench`, `tessera tune` and the plot, from outside."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[2]
BRIEF = "-n 2 -w 1 -G 1"


class Bench(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.here = Path(directory.name)

    def tessera(self, line, status=0, program="TESSERA", ranks=0):
        launcher = [os.environ["MPIEXEC"], "-n", str(ranks)] if ranks else []
        command = [*launcher, os.environ[program], *line.split()]
        done = subprocess.run(command, cwd=self.here, capture_output=True, text=True, timeout=120)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def rows(self):
        return [json.loads(line) for line in (self.here / "out").read_text().splitlines()]

    def test_sweeps_append_rows_that_plot(self):
        in_blocks = ["all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"]
        factors = dict.fromkeys(in_blocks, 2 / 3)
        for name, factor in (factors | {"all_reduce": 4 / 3, "broadcast": 1, "reduce": 1}).items():
            said = self.tessera(f"bench {name} -b 3K -e 12K -f 2 -k 0 -o out --threads 3 {BRIEF}")
            self.assertIn("Out of bounds values : 0 OK", said)
            self.assertEqual([row["size"] for row in self.rows()[-3:]], [3072, 6144, 12288])
            row = self.rows()[-1]
            self.assertEqual((row["name"], row["ranksPerNode"]), (name.replace("_", ""), 3))
            self.assertAlmostEqual(row["algBw"] * row["time"] / 12.288, 1, 3)
            self.assertAlmostEqual(row["busBw"] / row["algBw"], factor, 3)
            self.tessera(f"bench {name} -b 1 -e 2K -i 1000 --in-place --dtype bf16 {BRIEF}")
        plot = [sys.executable, ROOT / "scripts/plot_bench.py", self.here / "out"]
        picture = ElementTree.fromstring(subprocess.check_output(plot))
        self.assertEqual(len(picture.findall("{*}circle")), 24)

    def test_refusals_name_the_cause(self):
        self.assertIn("3 (ring)", self.tessera("bench all_reduce -e 1K -k 99", 2))
        self.assertIn("more than -e", self.tessera("bench all_reduce -b 2K -e 1K", 2))
        self.assertIn("--backend mpi", self.tessera("bench all_reduce --baseline", 2))
        self.assertIn("average", self.tessera("bench all_reduce -e 1K --op avg --dtype i32", 2))
        (self.here / "notes").write_text("precious")
        self.assertIn("not a tuning file", self.tessera("tune -o notes", 2))
        self.assertEqual((self.here / "notes").read_text(), "precious")

    def test_a_wrong_result_fails_the_bench_and_is_dropped_by_tune(self):
        said = self.tessera(f"bench all_reduce -e 1K -k ring {BRIEF}", 1, "BAD_RING")
        self.assertIn("Out of bounds values : 1 FAILED", said)
        self.assertIn("dropped ring", self.tessera("tune -e 1K -o t", program="BAD_RING"))
        (entry,) = json.loads((self.here / "t").read_text())["topologies"]
        self.assertNotIn("ring", [rule["algorithm"] for rule in entry["all_reduce"]])

    def test_tuning_is_kept_by_topology_and_used(self):
        self.tessera("tune -b 256K -e 256K -o t")
        self.tessera("tune -b 256K -e 256K -o t --threads 6 --ranks-per-node 3 --mesh 2x3")
        entries = json.loads((self.here / "t").read_text())["topologies"]
        self.assertEqual(len(entries), 4)
        self.assertGreater(entries[1]["between_nodes"]["latency_us"], 0)
        self.tessera(f"bench all_reduce -e 1K --tuning t -o out {BRIEF}")
        self.assertEqual(self.rows()[0]["algorithm"], entries[0]["all_reduce"][0]["algorithm"])

    def test_check(self):
        key = {"name": "allreduce", "kernel": 0, "ranks": 2, "ranksPerNode": 2, "size": 8}
        for result, baseline, status in [
            ({"time": 104}, {}, 0),
            ({"time": 106}, {}, 1),
            ({"time": 10}, {}, 0),
            ({"time": 114}, {"target": "latency"}, 0),
            ({"time": 116}, {"target": "latency"}, 1),
            ({"time": 100, "ranks": 4}, {}, 1),
            ({"time": None}, {}, 2),
        ]:
            stale = json.dumps(key | {"time": 900})
            (self.here / "new").write_text(f"\ufeff{stale}\r\n\r\n{json.dumps(key | result)}")
            (self.here / "old").write_text(json.dumps(key | {"time": 100} | baseline, indent=1))
            self.tessera("bench check --perf-file new --baseline-file old", status)

    def test_baselines(self):
        if "MPIEXEC" not in os.environ:
            self.skipTest("no MPI")
        for call in ["reduce_scatter", "reduce --in-place", "gather --in-place", "scatter"]:
            sweep = f"bench {call} -b 1K -e 1K --baseline -o out {BRIEF}"
            self.tessera(f"{sweep} --backend mpi", ranks=2)
            self.assertGreater(self.rows()[-1]["baselineTime"], 0)
            if "EMULATED" in os.environ:
                self.tessera(f"{sweep} --backend nccl --device cuda", program="EMULATED", ranks=2)
                self.assertGreater(self.rows()[-1]["baselineTime"], 0)
                if call.startswith("reduce"):
                    self.assertEqual(self.rows()[-1]["algorithm"], "native")


if __name__ == "__main__":
    unittest.main()
