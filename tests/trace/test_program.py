"""`tessera trace` on the scenarios' dumps. Usage: test_program.py TESSERA WRITE_SCENARIOS"""

import json
import pickle
import shutil
import subprocess
import sys
import tempfile
import unittest
from itertools import pairwise
from pathlib import Path

TESSERA, WRITE_SCENARIOS = sys.argv[1:3]


def trace(*arguments):
    return subprocess.run(
        [TESSERA, "trace", *arguments], capture_output=True, text=True, timeout=60, check=False
    )


class Trace(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.root = Path(scratch.name)
        subprocess.run([WRITE_SCENARIOS, cls.root], check=True)

    def test_exit_status(self):
        self.assertEqual(trace(self.root / "healthy").returncode, 0)
        found = trace(self.root / "skipped_collective")
        self.assertEqual(found.returncode, 1)
        self.assertIn("Look at rank 2:", found.stdout)
        for arguments in [], [self.root], [self.root / "healthy", "--chrome", self.root]:
            refused = trace(*arguments)
            self.assertEqual(refused.returncode, 2)
            self.assertIn("tessera trace: ", refused.stderr)

    def test_dumps_of_pytorch_are_named(self):
        dump = {"version": "2.10", "pg_config": {"0": {"ranks": "[0]"}}, "entries": []}
        files = {
            "nccl_trace_rank_0": (pickle.dumps(dump, 2), "is a pickle"),
            "rank_0.json": (json.dumps(dump).encode(), "is a JSON dump"),
            "trace.json": (json.dumps(dump, indent=2).encode(), "is a JSON dump"),
        }
        for name, (data, kind) in files.items():
            path = self.root / f"holds_{name}" / name
            path.parent.mkdir()
            path.write_bytes(data)
            for given in path, path.parent:
                refused = trace(given)
                self.assertEqual(refused.returncode, 2)
                self.assertRegex(refused.stderr, f"{name} {kind} .*PyTorch's flight .*torchfrtrace")
        mixed = shutil.copytree(self.root / "healthy", self.root / "mixed")
        (mixed / "rank_0.json").write_text(json.dumps(dump))
        self.assertIn("torchfrtrace", trace(mixed).stdout)

    def test_other_files_are_not_blamed_on_pytorch(self):
        other = self.root / "other"
        other.mkdir()
        (other / "weights.pkl").write_bytes(pickle.dumps({"entries": []}))
        shutil.copy(self.root / "healthy/rank_0.json", other / "renamed.json")
        self.assertIn("has no file named rank_N.json", trace(other).stderr)

    def test_json_says_who_waits_for_whom(self):
        report = json.loads(trace(self.root / "chain_to_killed_rank", "--json").stdout)
        self.assertEqual(report["culprits"], [3])
        waits = [(f["ranks"], f["waits_for"]) for f in report["findings"] if "waits_for" in f]
        self.assertEqual(waits, [([0], [2]), ([2], [3])])

    def test_dump_has_the_fields_of_c10d(self):
        dump = json.loads((self.root / "healthy/rank_1.json").read_text())
        self.assertEqual(dump["pg_config"]["0"]["ranks"], "[0, 1, 2, 3]")
        self.assertEqual(dump["pg_status"]["0"]["last_completed_collective"], "18")
        self.assertEqual([e["record_id"] for e in dump["entries"]], [*range(dump["record_count"])])
        expected = {
            "profiling_name": "tessera:recv 1<-0",
            "process_group": ["0", "default_pg"],
            "collective_seq_id": 2,
            "p2p_seq_id": 1,
            "op_id": 3,
            "is_p2p": True,
            "input_sizes": [[10]],
            "output_dtypes": ["BFloat16"],
            "state": "scheduled",
            "plan_hash": "0000000000000abc",
            "step": 1,
        }
        self.assertEqual({key: dump["entries"][2][key] for key in expected}, expected)

    def test_timeline_has_one_row_of_slices_for_each_rank(self):
        path = self.root / "timeline.json"
        self.assertEqual(trace(self.root / "stalled_rank", "--chrome", path).returncode, 1)
        events = json.loads(path.read_text())["traceEvents"]
        self.assertEqual([e["pid"] for e in events if e["ph"] == "i"], [0, 1, 2])
        for rank in range(4):
            slices = [e for e in events if e["ph"] == "X" and e["pid"] == rank]
            self.assertEqual(slices[-1]["name"], "all_reduce (unfinished)")
            self.assertGreater(slices[-1]["dur"], 1000)
            for first, second in pairwise(slices):
                self.assertLessEqual(first["ts"] + first["dur"], second["ts"] + 1e-4)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
