"""What people paste into flags and case files means what the plain spelling means."""

import json
import re
import tempfile
import unittest
from pathlib import Path

from program import move, results, tessera

MOVE = "--shape 8x4 --mesh 2x2 --from S0,S1 --to S1,S0".split()
MATMUL = {"equation": "ij,jk->ik", "shapes": [[64, 32], [32, 16]], "mesh": [2]}


def stored(*flags):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "plan.json"
        done = tessera("plan", *MOVE, *flags, "--export", path)
        return json.loads(path.read_text()) if done.returncode == 0 else done.stderr


def run(*cases):
    return results(tessera("run", "-", "--json", stdin=list(cases)))


class Flags(unittest.TestCase):
    def test_layouts(self):
        for flag, plain, pasted in [
            ("--shape", "512,512", "torch.Size([512, 512])"),
            ("--mesh", "4x1", "(4, 1)"),
            ("--ranks", "3,1,2,0", "[[3, 1], [2, 0]]"),
            ("--order", "1,0", "[1, 0]"),
            ("--dtype", "bf16", "torch.bfloat16"),
            ("--to", "S0,R", '["S0", "R"]'),
            ("--to", "S0(split_factor=2),S0", "(_StridedShard(dim=0, sf=2), Shard(dim=0))"),
        ]:
            with self.subTest(pasted):
                self.assertEqual(stored(flag, pasted)["moves"], stored(flag, plain)["moves"])

    def test_thousands_separators_are_refused_in_every_shape(self):
        for verb, flag in [("layout", "--shape"), ("run", "--mesh"), ("plan", "--to-mesh")]:
            for text, message in [("128,256x4,096", "mixes"), ("1,024", "has a number with a")]:
                done = tessera(verb, *MOVE, flag, text)
                self.assertEqual(done.returncode, 2)
                self.assertIn(f'{flag}: "{text}" {message}', done.stderr)
        self.assertIn("leading zero", tessera("tune", "--mesh", "1,002").stderr)

    def test_sizes_that_the_program_prints(self):
        flags = [*MOVE, "--shape", "96x64"]
        printed = tessera("plan", *flags).stdout + tessera("run", *flags).stdout
        for pattern in r"received (.*?),", r", (\S+ \w+) to the busiest":
            size = re.search(pattern, printed)[1]
            self.assertEqual(stored("--scratch", size)["options"]["scratch_limit"], 6144)
        self.assertEqual(stored("--scratch", "1.5G")["options"]["scratch_limit"], 3 << 29)

    def test_times_and_rates(self):
        def estimate(flag, value):
            case = MATMUL | {"placements": [["S1"], ["S0"]], "wanted": ["R"]}
            done = tessera("infer", "-", "--cheapest", "--json", flag, value, stdin=[case])
            self.assertEqual(done.returncode, 0, done.stderr)
            return done.stdout

        for flag, plain, *pasted in [
            ("--latency", "2.5e-6", "2.50 us", "2500ns", "2.5\u00b5s"),
            ("--latency", "90", "90s", "1.5min", "0:01:30", "datetime.timedelta(seconds=90)"),
            ("--link-rate", "1.5e9", "1.5 GB/s"),
            ("--link-rate", "1073741824", "1GiB/s"),
            ("--flop-rate", "2e9", "2 GFLOP/s"),
        ]:
            self.assertNotEqual(estimate(flag, plain), estimate(flag, "7"))
            for text in pasted:
                self.assertEqual(estimate(flag, text), estimate(flag, plain), text)

    def test_units_of_another_kind_are_refused(self):
        for flag, text in [
            ("--latency", "5 GB/s"),
            ("--latency", "1:30"),
            ("--latency", "1 s 2"),
            ("--latency", "datetime.timedelta(weeks=1)"),
            ("--link-rate", "400 Gb/s"),
            ("--link-rate", "200G"),
            ("--flop-rate", "2 GB/s"),
        ]:
            self.assertIn(f'not "{text}"', tessera("infer", "-", flag, text).stderr)

    def test_names_in_capitals(self):
        flags = "--backend LOCAL --device CPU --buffers Shared --timeout 30s".split()
        self.assertIn("verified", tessera("run", *MOVE, *flags).stdout)
        done = tessera("bench", "all_reduce", "--backend", "MPI", "--threads", 2)
        self.assertRegex(done.stderr, "mpirun starts the ranks|built without MPI")


class Cases(unittest.TestCase):
    def test_operator_with_printed_shapes_and_placements(self):
        plain = MATMUL | {"placements": [["S1"], ["S0"]], "wanted": ["R"]}
        pasted = MATMUL | {
            "shapes": ["torch.Size([64, 32])", "32x16"],
            "placements": ["(Shard(dim=1),)", "[S0]"],
            "wanted": "(Replicate(),)",
        }
        want, got = (tessera("infer", "-", stdin=[case]) for case in (plain, pasted))
        self.assertEqual((got.returncode, got.stdout), (0, want.stdout))

    def test_nested_input(self):
        rows = [[[1, 2, 3], [4, 5, 6]], [[7, 8, 9]]]
        pairs = [[[[1, 2], [3, 4]]], [[[5, 6], [7, 8]]]]
        lines = run(
            move("rows", [3, 3], "S0", "R", input=rows),
            move("empty", [2, 1], "S1", "R", input=[[[1], [2]], [[], []]]),
            move("scalar", [], "P", "R", input=[3, 4]),
            move("complex", [2, 2], "S0", "R", dtype="c64", input=pairs),
            move("mesh", [4], "S0 S0", "R R", (2, 2), input=[[[1], [2]], [[3], [4]]]),
        )
        self.assertEqual(
            [line["output"][0] for line in lines],
            [[*range(1, 10)], [1, 2], [7], [[1, 2], [3, 4], [5, 6], [7, 8]], [1, 2, 3, 4]],
        )

    def test_input_nested_in_another_shape_is_refused(self):
        for values in [[1, 2], [3, 4], [5, 6]], [[1, 2, 3, 4], [5, 6]], [[1, 2, 3], 4, 5, 6], 1:
            (line,) = run(move("bad", [2, 3], "R", "R", [1], input=[values]))
            self.assertIn("nested in its local shape, 2x3", line["error"])


if __name__ == "__main__":
    unittest.main()
