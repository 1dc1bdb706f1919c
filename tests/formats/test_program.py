"""The samples in JSON, through the program.

Usage: test_program.py TESSERA TESSERA_FAULTY WRITE_SCENARIOS
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TESSERA, FAULTY, WRITE_SCENARIOS = sys.argv[1:4]
V1 = Path(__file__).parent / "v1"
PLOT = Path(__file__).parents[2] / "scripts/plot_bench.py"
BRIEF = "-n 1 -w 0 -G 1".split()
TWO_NODES = "--threads 4 --ranks-per-node 2".split()


def tessera(*words):
    return subprocess.run([TESSERA, *map(str, words)], capture_output=True, text=True, timeout=120)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def answers(*words):
    return lines(tessera(*words, "--json").stdout)


def sample(name):
    text = (V1 / name).read_text()
    return lines(text) if name.endswith(".jsonl") else json.loads(text)


def keys(value, path=""):
    """The path and type of everything in a JSON value."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in keys(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}[]"} | {found for item in value for found in keys(item, f"{path}[]")}
    return {f"{path}: {'float' if type(value) is int else type(value).__name__}"}


def only(rows, *wanted):
    return [{key: row[key] for key in wanted if key in row} for row in rows]


class Formats(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.here = Path(directory.name)
        self.out = self.here / "out"

    def assert_keys_kept(self, then, now):
        self.assertEqual(keys(then) - keys(now), set())

    def algorithms(self, *words):
        self.out.write_text("")
        done = tessera("bench", *words, *BRIEF, "-o", self.out)
        self.assertEqual(done.returncode, 0, done.stderr)
        return [row["algorithm"] for row in lines(self.out.read_text())]

    def test_cases(self):
        ran = answers("run", V1 / "cases.jsonl", "--batch", "--repeat", 1)
        self.assertEqual(
            {line["name"]: line["output"] for line in ran[:3]},
            {
                "reduce-and-cast": [[10, 20], [40], [3], [50]],
                "fused": [[0, 1, 2, 3, 6, 7], [4, 5, 6, 7]],
                "case-3": [[2.5], [2.5]],
            },
        )
        self.assert_keys_kept(sample("results/run.jsonl"), ran)

        then, now = sample("results/layout.jsonl"), answers("layout", V1 / "cases.jsonl")
        fixed = "name", "version", "shards", "dst_shards"
        self.assertEqual(only(now, *fixed), then)

        then, now = sample("results/plan.jsonl"), answers("plan", V1 / "cases.jsonl", "--batch")
        self.assertEqual(only(now, "name", "floor_bytes"), only(then, "name", "floor_bytes"))
        self.assert_keys_kept(then, now)

    def test_operators(self):
        row_max, mlp = answers("infer", V1 / "operators.jsonl")
        mesh = {"mesh": [2, 2], "names": ["dp", "tp"], "ranks": [4, 5, 6, 7], "split": "balanced"}
        self.assertEqual(row_max["inputs"], [["S0", "S1"], ["R", "S0"]])
        self.assertEqual(row_max["output_layout"], mesh | {"placements": ["S0", "P(max)"]})
        self.assertEqual(row_max["max_recv_bytes"], 6)  # Three bf16 maxima, all-reduced by two.
        self.assertEqual([step["output"] for step in mlp["operators"]], [["S1"], ["S1"], ["P"]])
        searched = answers("infer", V1 / "operators.jsonl", "--cheapest", "--top", 1)
        self.assert_keys_kept(sample("results/infer.jsonl"), searched)

    def test_graphs(self):
        """Every operator has its cuts, so a better search must give the same answer."""
        (now,), (then,) = (
            answers("infer", V1 / "../v3/graphs.jsonl"),
            sample("../v3/results/infer.jsonl"),
        )
        mesh = {"mesh": [2, 2], "names": ["dp", "tp"], "ranks": [4, 5, 6, 7], "split": "balanced"}
        self.assertEqual(
            now["layouts"]["rows"], mesh | {"order": [1, 0], "placements": ["S0", "P"]}
        )
        self.assertEqual(now["tensors"]["top"], ["S0", "S1"])
        # Half of 4x12 terms in bf16, half of 4x4 maxima in f32, and a gradient of 2x3 in bf16.
        self.assertEqual(now["max_recv_bytes"], 48 + 32 + 12)
        self.assertIsNone(now["tensor_values"]["table"]["gradient"])
        self.assert_keys_kept(then, now)

    def test_plans(self):
        for name in "plan.json", "plan_even_nodes.json":
            self.assertEqual(tessera("plan", V1 / name, "--export", self.out).returncode, 0)
            self.assert_keys_kept(sample(name), json.loads(self.out.read_text()))
            self.assertEqual(tessera("run", V1 / name).returncode, 0)
        (line,) = answers("plan", V1 / "plan_even_nodes.json")
        self.assertEqual(line["cross_node_bytes"], 128)  # Each node lacks half of 32 floats.

    def test_schedule(self):
        sweep = "all_reduce -b 1K -e 8K -f 2 --schedule".split()
        chosen = self.algorithms(*sweep, V1 / "schedule.json")
        self.assertEqual([name == "halves" for name in chosen], [False, True, True, False])

    def assert_chosen(self, tuning, algorithms):
        for collective, wanted in algorithms.items():
            sweep = [collective, *"-b 2K -e 4K -f 2".split(), *TWO_NODES]
            self.assertEqual(self.algorithms(*sweep, "--tuning", tuning), wanted)

    def test_tuning(self):
        algorithms = {
            "all_gather": ["ring", "ring"],
            "reduce_scatter": ["two_level", "two_level"],
            "all_reduce": ["ring", "two_phase"],
            "all_to_all": ["packets", "packets"],
            "broadcast": ["ring", "ring"],
        }
        self.assert_chosen(V1 / "tuning.json", algorithms)

    def test_tuning_of_version_2(self):
        algorithms = {
            "reduce": ["ring", "two_phase"],
            "gather": ["ring", "ring"],
            "scatter": ["two_level", "two_level"],
        }
        self.assert_chosen(V1 / "../v2/tuning.json", algorithms)

    def test_tune_adds_to_a_tuning(self):
        """The planted fault decides all-to-all's rules, which timing would leave to chance."""
        self.out.write_text((V1 / "tuning.json").read_text())
        tune = [FAULTY, *"tune -b 1K -e 4K".split(), *TWO_NODES, "-o", self.out]
        rigged = os.environ | {"FAULT": "one_algorithm_a_size"}
        subprocess.run(tune, env=rigged, check=True, stdout=subprocess.DEVNULL)
        now = json.loads(self.out.read_text())
        (old, other), (kept, new) = sample("tuning.json")["topologies"], now["topologies"]
        self.assertEqual((now["version"], kept), (2, other))
        rules = [{"max_bytes": 2048, "algorithm": "packets"}, {"algorithm": "one_shot"}]
        self.assertEqual(new["all_to_all"], rules)
        self.assert_keys_kept(old | {"all_reduce": old["all_gather"]}, new)

    def test_tune_reads_keys_in_any_letter_case(self):
        text = (V1 / "tuning.json").read_text()
        for key in ("version", "topologies", "topology"):
            text = text.replace(f'"{key}"', f'"{key.title()}"')
        self.out.write_text(text)
        tune = [FAULTY, *"tune -b 1K -e 1K".split(), *TWO_NODES, "-o", self.out]
        subprocess.run(tune, check=True, stdout=subprocess.DEVNULL)
        now = json.loads(self.out.read_text())
        self.assertEqual((list(now), now["Version"]), (["Version", "Topologies"], 2))
        self.assertEqual(len(now["Topologies"]), 2)

    def test_bench_results(self):
        check = ["bench", "check", "--baseline-file", V1 / "bench.jsonl", "--perf-file", self.out]
        ours, theirs = sample("bench.jsonl")
        for times, slow in [((104.9, 22.9), 0), ((105.1, 22.9), 1), ((105.1, 23.1), 2)]:
            self.out.write_text(
                json.dumps([ours | {"time": times[0]}, theirs | {"time": times[1]}])
            )
            self.assertRegex(tessera(*check).stdout, f"2 of 2 row.* and {slow} of those")

        self.algorithms("all_reduce", "-e", 1000)
        (now,) = lines(self.out.read_text())
        fixed = "name", "version", "kernel", "ranks", "ranksPerNode", "size"
        self.assertEqual(only([now], *fixed), only([ours], *fixed))
        del ours["baselineTime"]  # It takes MPI, with which the test of `bench` looks for it.
        self.assert_keys_kept(ours, now)

    def test_trace(self):
        (report,) = answers("trace", V1 / "trace", "--chrome", self.out)
        self.assertEqual((report["version"], report["culprits"], report["entries"]), (1, [1], 12))
        self.assertEqual(
            only(report["findings"], "kind", "ranks", "waits_for"),
            [
                {"kind": "late", "ranks": [1]},
                {"kind": "waiting", "ranks": [0], "waits_for": [1]},
                {"kind": "stopped", "ranks": [0]},
            ],
        )
        self.assert_keys_kept(sample("results/trace.jsonl"), [report])
        then, now = sample("results/timeline.json"), json.loads(self.out.read_text())
        fixed = "name", "ph", "pid", "ts", "dur"
        self.assertEqual(only(now["traceEvents"], *fixed), only(then["traceEvents"], *fixed))
        self.assert_keys_kept(then, now)

        subprocess.run([WRITE_SCENARIOS, self.here], check=True)
        dump = json.loads((self.here / "stalled_rank/rank_0.json").read_text())
        self.assertEqual(dump["trace_version"], 1)
        self.assert_keys_kept(sample("trace/rank_0.json"), dump)

    def refusals(self, change):
        """What each reader says of a changed copy of its sample."""
        copy = self.here / "rank_0.json"  # The one name that matters.
        sweep = [TESSERA, "bench", "all_reduce", "-e", "1K", *BRIEF]
        for name, command in [
            ("cases.jsonl", [TESSERA, "layout", copy]),
            ("operators.jsonl", [TESSERA, "infer", copy]),
            ("layout.json", [TESSERA, "layout", copy]),
            ("plan.json", [TESSERA, "plan", copy]),
            ("schedule.json", [*sweep, "--schedule", copy]),
            ("tuning.json", [*sweep, "--tuning", copy]),
            ("trace/rank_0.json", [TESSERA, "trace", self.here]),
            (
                "bench.jsonl",
                [TESSERA, "bench", "check", "--perf-file", copy, "--baseline-file", copy],
            ),
            ("bench.jsonl", [sys.executable, PLOT, copy]),
        ]:
            copy.write_text(re.sub(r'version": ?1', change, (V1 / name).read_text(), count=1))
            yield name, subprocess.run(command, capture_output=True, text=True, timeout=120)

    def test_newer_version_is_refused_before_its_keys(self):
        for _, done in self.refusals('version": 4, "colour": 0'):
            self.assertNotEqual(done.returncode, 0)
            self.assertRegex(
                done.stderr, r"rank_0.json:1: .*reads (version 1|versions 1 to [23]), not 4"
            )

        self.out.write_text('{"version": 3, "topologies": []}')
        self.assertIn("not a tuning file of version 1 to 2", tessera("tune", "-o", self.out).stderr)
        self.assertEqual(json.loads(self.out.read_text())["version"], 3)

    def test_unknown_key_is_refused_except_in_bench_results(self):
        for name, done in self.refusals('version": 1, "colour": 0'):
            self.assertEqual(done.returncode == 0, name == "bench.jsonl", name)
            self.assertEqual('unknown key "colour"' in done.stderr, name != "bench.jsonl", name)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
