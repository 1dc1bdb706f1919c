"""The command line, and the verbs that move no data."""

import json
import tempfile
import unittest
from pathlib import Path

from program import DATA, move, results, tessera

MOVE = "--shape 8x8 --mesh 2x2 --from S0,S1 --to S1,S0"
MISUSES = [
    ("", "Usage: tessera VERB"),
    ("shuffle", 'unknown verb "shuffle"'),
    ("plan", "give a case file"),
    ("plan --shape 8x8 --mesh 2 --from S0", "--to is missing"),
    (f"plan {MOVE} --jsno", "unknown flag --jsno"),
    (f"plan {MOVE} --json=yes", "--json takes no value"),
    (f"plan {MOVE} --scratch", "--scratch needs a value"),
    (f"plan {MOVE} --scratch 16Q", 'not "16Q"'),
    (f"plan {MOVE} --scratch 99999999999T", 'not "99999999999T"'),
    (f"plan {MOVE} --ranks-per-node 0", 'not "0"'),
    (f"plan {MOVE} --shape 8xx8", 'not "8xx8"'),
    (f"plan {MOVE} --shape 8x", 'not "8x"'),
    (f"plan {MOVE} --ranks 0-2", "--ranks lists 3 ranks, but a 2x2 mesh has 4"),
    (f"plan {MOVE} --to-order 0", "--to-order lists 1 axes"),
    (f"plan {MOVE} --to Q1", "--to: "),
    (f"plan {MOVE} --dtype f24", '"f24"'),
    (f"plan {MOVE} --device tpu", '"tpu" is not cpu or cuda'),
    (f"plan {MOVE} --rank 1", "--rank needs --device cuda"),
    (f"plan {MOVE} --native-reductions --reproducible", "exclude each other"),
    (f"run {MOVE} --native-reductions --reproducible", "exclude each other"),
    (f"plan cases.jsonl {MOVE}", "not both"),
    ("layout a.jsonl b.jsonl", "give only one"),
    ("layout --shape 8 --mesh 2 --from S0 --to-mesh 4", "--to is missing"),
    ("infer - --top 2", "--top needs --cheapest"),
    ("bench all_reduce -bx", 'not "x"'),
    ("bench all_reduce -e 1K --threads 2000000000", "at most 1024"),
    ("tune --mesh 2xx2", 'not "2xx2"'),
    (f"run {MOVE} --backend gloo", 'not "gloo"'),
    (f"run {MOVE} --device tpu", 'not "tpu"'),
    (f"run {MOVE} --buffers mine", 'not "mine"'),
    (f"run {MOVE} --timeout -1", 'not "-1"'),
]
PICTURE = """\
tensor: 5x8 as [S0, S1] on 2x2

        0:4   4:8
      +-----+-----+
  0:3 | 0   | 1   |
      +-----+-----+
  3:5 | 2   | 3   |
      +-----+-----+
"""


class CommandLine(unittest.TestCase):
    def test_misuse_exits_with_2(self):
        for line, message in MISUSES:
            with self.subTest(line):
                done = tessera(*line.split())
                self.assertEqual((done.returncode, done.stdout), (2, ""))
                self.assertIn(message, done.stderr)

    def test_help_and_version(self):
        self.assertRegex(tessera("--version").stdout, r"^tessera \d+\.\d+\.\d+\n$")
        for verb in "layout plan run infer trace bench tune".split():
            self.assertIn(f"  {verb} ", tessera("--help").stdout)
            for done in tessera(verb, "--help"), tessera("help", verb):
                self.assertEqual(done.returncode, 0)
                self.assertIn(f"Usage: tessera {verb}", done.stdout)

    def test_verbs_that_move_data_are_set_up_alike(self):
        run, bench, tune = (tessera(verb, "--help").stdout for verb in ("run", "bench", "tune"))
        shared = run.partition("Running:")[2].partition("\n\n")[0]
        self.assertIn("--trace DIR", shared)
        self.assertIn(shared, bench)
        self.assertIn(shared, tune)

    def test_forms_of_getopt(self):
        self.assertRegex(tessera("bench", "broadcast", "-e1K", "-n=1").stdout, r"\n +1024 +256 ")
        self.assertIn("cannot open --help", tessera("plan", "--", "--help").stderr)

    def test_unreadable_file_is_named(self):
        for path, message in [(DATA / "absent", "cannot open"), (DATA, "cannot read")]:
            done = tessera("plan", path)
            self.assertEqual(done.returncode, 2)
            self.assertIn(f"{message} {path}", done.stderr)

    def test_file_without_cases_is_refused(self):
        for text, message in [("", "has no cases"), ('{"moves": []}', "a plan of no moves")]:
            done = tessera("run", "-", stdin=text)
            self.assertEqual(done.returncode, 1)
            self.assertIn(message, done.stderr)

    def test_launcher_without_a_backend_gets_a_warning(self):
        second = {"PMIX_RANK": "1"}
        self.assertIn("--backend mpi", tessera("run", *MOVE.split(), env=second).stderr)
        self.assertEqual(tessera("run", *MOVE.split(), "--backend=local", env=second).stderr, "")

    def test_bad_case_does_not_stop_the_rest(self):
        text = '{"name": oops}\n' + json.dumps(move("good", [4], "S0", "R"))
        for verb in ("layout", "plan"):
            done = tessera(verb, "-", "--json", stdin=text)
            bad, good = results(done)
            self.assertEqual(done.returncode, 1)
            self.assertIn("standard input:1", bad["error"])
            self.assertNotIn("error", good)

    def test_impossible_layout_in_flags_is_a_refused_case(self):
        done = tessera("plan", *MOVE.split(), "--to", "S5", "--json")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(results(done)[0]["error"], "^target: .*5")


class Layout(unittest.TestCase):
    def test_picture(self):
        done = tessera("layout", "--shape", "5x8", "--mesh", "2x2", "--placements", "S0,S1")
        self.assertEqual(done.stdout[: len(PICTURE)], PICTURE)
        self.assertRegex(done.stdout, r"3  2x4 +\[3:5, 4:8\]")

    def test_bad_placements_are_blamed_on_the_flag(self):
        done = tessera("layout", "--shape", "8", "--mesh", "2", "--placements", "Q")
        self.assertIn("--placements: ", done.stderr)
        self.assertIn("--from: ", tessera("plan", *MOVE.split(), "--from", "Q").stderr)

    def test_long_pattern_shows_its_start(self):
        flags = "--shape 500000x500000 --mesh 2x3 --placements S0(cyclic=64),S1(cyclic=96)"
        text = tessera("layout", *flags.split()).stdout
        self.assertRegex(text, r"448:512 (\| 3 +\| 4 +\| 5 +){2}\| 3 +\| 4 +\|\n.*\n.*the start")
        self.assertIn(f"[0:64, 864:960] and {3907 * 1737 - 4} more", text)

    def test_picture_of_explicit_ranges(self):
        flags = "--shape 4x6 --mesh 3 --placements Ranges([0:1],[1:4,0:3],[1:4,2:6])"
        text = tessera("layout", *flags.split()).stdout
        self.assertRegex(text, r"0:1 \| 0   \| 0   \| 0   \|\n.*\n  1:4 \| 1   \| 1,2 \| 2   \|")

    def test_move_in_flags(self):
        (line,) = results(tessera("layout", *MOVE.split(), "--json"))
        self.assertEqual(line["shards"][1]["boxes"], [{"offset": [0, 4], "shape": [4, 4]}])
        self.assertEqual(line["dst_shards"][1]["boxes"], [{"offset": [4, 0], "shape": [4, 4]}])

    def test_fused_and_empty_shards(self):
        flags = "--shape 4 --mesh 3 --ranks 7,5,6 --placements S0(split_factor=2) --json"
        shards = results(tessera("layout", *flags.split()))[0]["shards"]
        boxes = [{"offset": [1], "shape": [1]}, {"offset": [3], "shape": [1]}]
        self.assertEqual(shards[1], {"rank": 5, "shape": [2], "boxes": boxes})
        self.assertEqual(shards[2], {"rank": 6, "shape": [0], "boxes": []})


class Plan(unittest.TestCase):
    def test_text_shows_the_floor(self):
        self.assertIn("received 64 B, floor 64 B", tessera("plan", *MOVE.split()).stdout)

    def test_flags_and_file_agree(self):
        case = move("move", [64, 32], "S0 S1", "S1", (2, 2), dtype="f32", dst_dtype="bf16")
        case["dst"] |= {"mesh": [4], "ranks": [4, 5, 6, 7]}
        flags = "--shape 64x32 --mesh 2x2 --from S0,S1 --to S1 --to-mesh 4 --to-ranks 4-7"
        common = ["--json", "--ranks-per-node=4"]
        (line,) = results(tessera("plan", *flags.split(), "--to-dtype", "bf16", *common))
        self.assertEqual([line], results(tessera("plan", "-", *common, stdin=[case])))
        self.assertEqual((line["max_recv_bytes"], line["cross_node_bytes"]), (1024, 4096))

    def test_refused_batch_gives_each_case_a_line(self):
        cases = [move(name, [8], "S0", "R") for name in "ab"]
        cases[1]["dst"]["ranks"] = [2, 3]
        done = tessera("plan", "-", "--json", "--batch", "--scratch", 1, stdin=cases)
        self.assertEqual(done.returncode, 1)
        self.assertEqual(["too small" in line["error"] for line in results(done)], [True, True])

    def test_equal_moves_get_the_lines_that_they_would_get_alone(self):
        kinds = [
            ([8], "S0", "R", {}),
            ([8], "S0", "R", {"dst_dtype": "bf16"}),
            ([8], "P(avg)", "R", {"dtype": "i32"}),  # Its refusal names the tensor.
            ([8], "S0", "R", {"mesh": [8]}),  # The scratch is too small for it.
        ]
        cases = [move(f"t{i}", *kind[:3], **kind[3]) for i, kind in enumerate(2 * kinds)]
        flags = "plan", "-", "--json", "--scratch", 256
        lines = results(tessera(*flags, stdin=cases))
        self.assertEqual(lines, [results(tessera(*flags, stdin=[case]))[0] for case in cases])
        self.assertEqual(["error" in line for line in lines], 2 * [False, False, True, True])
        self.assertIn('tensor "t6"', lines[6]["error"])

    def test_counts_above_63_bits_are_printed_and_stored(self):
        case = move("huge", [2**60], "S0", "R", (64,))
        with tempfile.TemporaryDirectory() as directory:
            stored = Path(directory) / "plan.json"
            (line,) = results(tessera("plan", "-", "--json", "--export", stored, stdin=[case]))
            self.assertEqual(json.loads(stored.read_text())["total_bytes"], 2**64 - 1)
        self.assertEqual(line["total_bytes"], 2**64 - 1)

    def test_batch_is_capped_and_can_be_stored(self):
        cases = [move("a", [256, 256], "S1", "R"), move("b", [256, 256], "S0", "S1")]
        with tempfile.TemporaryDirectory() as directory:
            stored = Path(directory) / "plan.json"
            flags = ["--batch", "--scratch", "16K", "--export", stored, "--json"]
            lines = results(tessera("plan", "-", *flags, stdin=cases))
            self.assertEqual(lines, results(tessera("plan", stored, "--json")))
        self.assertEqual([line["collectives"] for line in lines], [["all_gather"], ["all_to_all"]])
        self.assertEqual(lines[0]["batch"]["max_recv_bytes"], 128 * 1024 + 64 * 1024)
        self.assertLessEqual(lines[0]["batch"]["scratch_bytes"], 16 * 1024)


class GpuWork(unittest.TestCase):
    SUM = move("sum", [1024, 1024], "P", "R", (8,), dtype="bf16")

    def work(self, case, *flags):
        (line,) = results(tessera("plan", "-", "--json", "--device=cuda", *flags, stdin=[case]))
        return line["cuda"]

    def test_native_reduction_is_one_call_on_any_nodes(self):
        for nodes in [], ["--ranks-per-node=4"]:
            work = self.work(self.SUM, "--native-reductions", *nodes)
            keys = "nccl_calls", "nccl_collectives", "nccl_groups", "kernel_launches"
            self.assertEqual([work[key] for key in keys], [1, 1, 1, 0])

    def test_exact_reduction_is_messages_and_a_kernel(self):
        work = self.work(self.SUM)
        keys = "nccl_collectives", "nccl_sends", "nccl_receives", "kernel_launches"
        self.assertEqual([work[key] for key in keys], [0, 14, 14, 1])

    def test_rank_is_chosen(self):
        case = move("send", [1024], "S0", "R")
        case["dst"] = {"mesh": [1], "ranks": [2]}
        keys = "rank", "nccl_sends", "nccl_receives"
        self.assertEqual([self.work(case)[key] for key in keys], [2, 0, 2])
        self.assertEqual([self.work(case, "--rank=0")[key] for key in keys], [0, 1, 0])

    def test_stored_plan_keeps_native_reductions(self):
        with tempfile.TemporaryDirectory() as directory:
            stored = Path(directory) / "plan.json"
            tessera("plan", "-", "--native-reductions", "--export", stored, stdin=[self.SUM])
            (line,) = results(tessera("plan", stored, "--json", "--device=cuda"))
        self.assertEqual(line["cuda"]["nccl_calls"], 1)


if __name__ == "__main__":
    unittest.main()
