"""`tessera infer`."""

import json
import unittest

from program import DATA, results, tessera

MATMUL = {"name": "m", "equation": "mk,kn->mn", "shapes": [[64, 32], [32, 48]], "mesh": [2, 3]}
CONFLICT = MATMUL | {"placements": [["S0", "S1"], ["S0", "S1"]], "wanted": ["S0", "S1"]}
EXPLANATION = """\
m: propagated from the inputs
mk,kn->mn
  axis d0 (2) cuts k, so each rank has one term of the sum
  axis d1 (3) repeats the work
  input 0  64x32        [S1, R] on 2x3, as it is
  input 1  32x48        [R, R] on 2x3 -> [S0, R] on 2x3: no communication
  result   64x48        [P, R] on 2x3 -> [S0, R] on 2x3: reduce_scatter, 6.00 KiB
A rank receives up to 6.00 KiB, holds 19.00 KiB and does 9.83e+04 operations.
"""


class Infer(unittest.TestCase):
    def answer(self, case, *flags):
        done = tessera("infer", "-", "--json", *flags, stdin=[case])
        self.assertEqual(done.returncode, 0, done.stdout)
        return results(done)[0]

    def test_cases_give_their_stored_answers(self):
        path = DATA / "operators.jsonl"
        done = tessera("infer", path, "--json")
        self.assertEqual(done.returncode, 0, done.stdout)
        cases = [json.loads(line) for line in path.read_text().splitlines()]
        for case, answer in zip(cases, results(done), strict=True):
            for key in ("name", "inputs", "output", "max_recv_bytes"):
                self.assertEqual(answer[key], case[key], case["name"])

    def test_explains(self):
        done = tessera(
            "infer", "-", stdin=[MATMUL | {"placements": [["S1"], []], "wanted": ["S0"]}]
        )
        self.assertEqual(done.stdout[: len(EXPLANATION)], EXPLANATION)
        done = tessera("infer", DATA / "operators.jsonl", "--cheapest", "--top", 2)
        self.assertIn("The first 2 of 17 strategies", done.stdout)
        self.assertIn("[P] on 4 -> [R] on 4: all_reduce", done.stdout)

    def test_bytes_are_those_of_the_planner(self):
        answer = self.answer(CONFLICT, "--cheapest", "--top", 100)
        self.assertEqual(len(answer["ranked"]), answer["strategies"])
        self.assertEqual(answer["inputs"], answer["ranked"][0]["inputs"])
        given = {"mesh": [2, 3], "placements": ["S0", "S1"]}
        for strategy in answer["ranked"][:4]:
            pairs = zip(MATMUL["shapes"], strategy["input_layouts"], strict=True)
            moves = [{"shape": shape, "src": given, "dst": layout} for shape, layout in pairs]
            moves.append({"shape": [64, 48], "src": strategy["output_layout"], "dst": given})
            planned = results(tessera("plan", "-", "--json", "--batch", stdin=moves))[0]
            self.assertEqual(planned["batch"]["max_recv_bytes"], strategy["max_recv_bytes"])

    def test_flags_reach_the_search(self):
        case = MATMUL | {"placements": [[], []], "wanted": []}
        self.assertEqual(self.answer(case, "--cheapest")["output"], ["R", "R"])
        self.assertNotIn("R", self.answer(case, "--cheapest", "--flop-rate", 1e6)["output"])
        self.assertLessEqual(
            self.answer(case, "--cheapest", "--memory", "9K")["memory_bytes"], 9216
        )
        self.assertEqual(self.answer(CONFLICT, "--backward")["output"], ["S0", "S1"])

    def test_a_bad_case_is_refused_alone(self):
        cases = [
            MATMUL | {"equation": "mk,nk->mn"},
            {"shape": [2], "layout": {"mesh": [2]}},
            MATMUL,
        ]
        done = tessera("infer", "-", "--json", stdin=cases)
        self.assertEqual(done.returncode, 1)
        first, second, third = results(done)
        self.assertIn("standard input:1: equation", first["error"])
        self.assertIn('needs "equation"', second["error"])
        self.assertEqual(third["output"], ["R", "R"])
        for verb in ("layout", "plan", "run"):
            self.assertIn("is for `tessera infer`", tessera(verb, "-", stdin=[MATMUL]).stderr)

    def test_misuse(self):
        for words in ("", "- --cheapest --backward", "- --link-rate fast", "- --top 0"):
            self.assertEqual(tessera("infer", *words.split()).returncode, 2, words)


if __name__ == "__main__":
    unittest.main()
