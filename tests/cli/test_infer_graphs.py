"""`tessera infer` on graphs."""

import re
import shutil
import subprocess
import unittest
from xml.etree import ElementTree

from graphs import LlamaBlock, mlp, operator
from program import results, tessera

ODD_NAMES = {  # Each with how it is shown.
    'a"]; b [label="c': None,
    "back\\slash\\N\\": None,
    "<b>&lt;&amp;{|}%s%n": None,
    "größe 重み": None,
    "two\nlines\r\t\x1b[2J\x7f": r"two\u000alines\u000d\u0009\u001b[2J\u007f",
    "\x9b\u2028\u202e\uffff": r"\u009b\u2028\u202e\uffff",
}


def infer(case, *flags):
    done = tessera("infer", "-", *flags, stdin=[case], encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def answer(case, *flags):
    return results(infer(case, "--json", *flags))[0]


def named(name):
    """A graph with moves in both passes, in which the name is all that a user can name."""
    return {
        "name": name,
        "mesh": [2],
        "names": [name[:20]],
        "backward": True,
        "tensors": {name: {"shape": [4], "placements": ["S0"]}},
        "graph": [operator(f"{name}!", "i->i", name, combine="other", whole="i")],
        "wanted": {f"{name}!": ["S0"]},
    }


def rows(text):
    """The cells of each row of the tables, but for those that are empty."""
    return [re.split(r"  +", line.strip()) for line in text.splitlines() if line.startswith("  ")]


class Results(unittest.TestCase):
    def test_few_tokens_give_tensor_parallelism(self):
        found = answer(mlp())
        wanted = {"x0": "R", "w0": "S1", "v0": "S0", "h0": "S1", "a0": "S1", "x1": "P"}
        self.assertEqual(found["tensors"], {name: [p] for name, p in wanted.items()})
        self.assertEqual(found["layouts"]["w0"], {"mesh": [4], "placements": ["S1"]})
        self.assertEqual(found["max_recv_bytes"], 2 * (16 * 4096 * 2) * 3 // 4)
        self.assertEqual([i["cuts"] for i in found["instructions"][:3]], ["f", "f", "f"])
        self.assertEqual(found["instructions"][3]["collectives"], ["all_reduce"])
        self.assertTrue(found["exact"])

    def test_llama_block_is_near_megatron(self):
        block = LlamaBlock()
        for placed in True, False:
            found = answer(block.case(placed))
            self.assertLessEqual(found["max_recv_bytes"], 1.1 * block.megatron_bytes())
            self.assertLessEqual(found["flops"], 1.1 * block.even_flops())
            self.assertGreaterEqual(found["flops"], block.even_flops())

    def test_instructions_can_be_run_in_order(self):
        found = answer(LlamaBlock().case(placed=True))
        values, tensors = found["values"], found["tensor_values"].values()
        ready = {t["value"] for t in tensors if t["is_input"]}
        ready |= {t["result_gradient"] for t in tensors}  # With None, for an unread operand.
        for place, step in enumerate(found["instructions"]):
            self.assertLessEqual({*step["operands"], step.get("gradient")}, ready)
            self.assertEqual(step["accumulates"], step["result"] in ready)
            if place < found["forward_count"]:
                self.assertFalse(values[step["result"]]["is_gradient"])
            ready.add(step["result"])
        self.assertEqual(ready - {None}, set(range(len(values))))
        for t in (t for t in tensors if t["is_input"]):
            self.assertEqual(values[t["gradient"]], values[t["value"]] | {"is_gradient": True})

    def test_moves_are_those_of_the_planner(self):
        found = answer(mlp(2, tokens=4096, mesh=[2, 2], backward=True))
        steps = [step for step in found["instructions"] if step["kind"] == "move"]
        self.assertGreater(len(steps), 3)
        moves = []
        for step in steps:
            src, dst = found["values"][step["operands"][0]], found["values"][step["result"]]
            layouts = {"src": src["layout"], "dst": dst["layout"]}
            moves.append({"shape": src["shape"], "dtype": src["dtype"]} | layouts)
        planned = results(tessera("plan", "-", "--json", stdin=moves))
        for step, plan in zip(steps, planned, strict=True):
            for key in "collectives", "max_recv_bytes":
                self.assertEqual(step[key], plan[key])
        seconds = sum(step["seconds"] for step in steps)
        self.assertAlmostEqual(seconds / found["move_seconds"], 1)

    def test_the_flag_replaces_the_memory_limit(self):
        case = mlp(4, tokens=65536, backward=True)
        case["tensors"]["x0"]["placements"] = case["wanted"]["x4"] = ["S0"]
        free = answer(case)["memory_bytes"]
        limit = free * 9 // 10
        self.assertLessEqual(answer(case | {"memory_limit": limit})["memory_bytes"], limit)
        self.assertLessEqual(answer(case, "--memory", limit)["memory_bytes"], limit)
        self.assertEqual(answer(case | {"memory_limit": 1}, "--memory", "1T")["memory_bytes"], free)
        done = tessera("infer", "-", stdin=[case | {"memory_limit": 1}])
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertRegex(done.stderr, "^mlp: error: .*limit")

    def test_the_machine_reaches_the_search(self):
        self.assertEqual(answer(mlp(), "--latency", 1)["tensors"]["w0"], ["R"])
        usual = answer(mlp())
        for flag, value, key in [
            ("--flop-rate", 1e12, "compute_seconds"),
            ("--memory-rate", 1e11, "compute_seconds"),
            ("--link-rate", 1e11, "move_seconds"),
            ("--ranks-per-node", 2, "move_seconds"),
        ]:
            self.assertGreater(answer(mlp(), flag, value)[key], usual[key], flag)

    def test_refusals(self):
        einsum = {"equation": "i->i", "shapes": [[4]], "mesh": [2]}
        for words, case, message in [
            ("layout", mlp(), "a graph is for `tessera infer`"),
            ("plan", mlp(), "a graph is for `tessera infer`"),
            ("run", mlp(), "a graph is for `tessera infer`"),
            ("infer --backward", mlp(), 'give it "backward": true'),
            ("infer --dot", einsum, "--dot draws only graphs"),
        ]:
            done = tessera(*words.split(), "-", stdin=[case])
            self.assertEqual(done.returncode, 1, words)
            self.assertIn(message, done.stderr)
        self.assertEqual(tessera("infer", "-", "--dot", "--json", stdin=[mlp()]).returncode, 2)


class Tables(unittest.TestCase):
    def test_rows(self):
        text = infer(mlp(backward=True)).stdout
        self.assertTrue(text.startswith("mlp: proved quickest, on the mesh d0 (4)\n"))
        self.assertIn(["w0", "4096x16384", "bf16", "[S1]"], rows(text))
        untimed = [row[:-1] for row in rows(text)]
        self.assertIn(["h0", "x0, w0", "bd,df->bf", "f", "[S1]"], untimed)
        self.assertIn(["x1", "all_reduce", "[P] -> [R]", "192.00 KiB"], untimed)
        self.assertIn(["grad w0", "grad h0, x0", "bf,bd->df", "f", "[S1]"], untimed)
        self.assertIn("A rank receives up to 384.00 KiB", text)
        self.assertNotIn("Backward pass", infer(mlp()).stdout)

    def test_says_whether_it_is_proved(self):
        for case in mlp(), mlp(32, tokens=4096, mesh=[2, 2, 2], backward=True):
            words = "proved quickest" if answer(case)["exact"] else "the best found"
            self.assertTrue(infer(case).stdout.startswith(f"mlp: {words}"))

    def test_a_layout_unlike_the_title_is_given_in_full(self):
        layouts = {
            "[S0] on 2, ranks 4-5": {"mesh": [2], "ranks": [4, 5], "placements": ["S0"]},
            "[S0, S0] on 2x2": {"mesh": [2, 2], "placements": "S0,S0"},
            "[S0, R]": ["S0"],
        }
        for shown, layout in layouts.items():
            case = {"name": "g", "mesh": [2, 2], "split": "balanced", "order": [1, 0]}
            case["tensors"] = {"x": {"shape": [6], "placements": layout}}
            case["graph"] = [operator("y", "i->i", "x", cuts="--")]
            text = infer(case).stdout
            self.assertIn("on the mesh d0 (2) x d1 (2), order [1, 0], balanced\n", text)
            self.assertIn(["x", "6", "f32", shown], rows(text))

    def test_folding_hides_only_repeats(self):
        case = mlp(32, backward=True)
        case["graph"][3 * 20 + 1]["flops"] = 1e9  # One layer is unlike the rest.
        folded, whole = rows(infer(case).stdout), rows(infer(case, "--all-rows").stdout)
        self.assertLess(len(folded), len(whole) / 5)
        at = 0
        for row in folded:
            note = re.fullmatch(
                r"... the last (\d+) rows, (\d+) more times, from (.*) to (.*)", row[0]
            )
            if not note:
                self.assertEqual(row, whole[at])
                at += 1
                continue
            period, end = int(note[1]), at + int(note[1]) * int(note[2])
            self.assertEqual((whole[at][0], whole[end - 1][0]), (note[3], note[4]))
            for hidden in range(at, end):
                self.assertEqual(whole[hidden][-3:], whole[hidden - period][-3:])
            at = end
        self.assertEqual(at, len(whole))

    def test_names_stay_text(self):
        for name, shown in ODD_NAMES.items():
            self.assertEqual(list(answer(named(name))["tensors"]), [name, f"{name}!"])
            text = infer(named(name)).stdout
            self.assertIn([shown or name, "4", "f32", "[S0]"], rows(text))
            self.assertTrue(text.replace("\n", "").isprintable())

    def test_a_long_name_is_cut_between_characters(self):
        self.assertRegex(rows(infer(named("a" + "é" * 9999)).stdout)[1][0], r"^aé{200,300}\.\.\.$")


@unittest.skipUnless(shutil.which("dot"), "Graphviz is not installed")
class Drawings(unittest.TestCase):
    def draw(self, case):
        """The lines of each node as Graphviz draws them, and the edges between those."""
        source = infer(case, "--dot").stdout.encode()
        done = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True)
        self.assertNotRegex(done.stderr, b"(?m)^(Error|Warning)")
        svg = ElementTree.fromstring(done.stdout)
        nodes = {
            node.findtext("{*}title"): tuple(line.text for line in node.findall("{*}text"))
            for node in svg.findall(".//{*}g[@class='node']")
        }
        ends = [edge.findtext("{*}title") for edge in svg.findall(".//{*}g[@class='edge']")]
        return list(nodes.values()), {tuple(nodes[end] for end in e.split("->")) for e in ends}

    def test_nodes_and_edges(self):
        x, w = ("x0", "16x4096 bf16", "[R]"), ("w0", "4096x16384 bf16", "[S1]")
        v = "v0", "16384x4096 bf16", "[S0]"
        h, a = ("h0", "bd,df->bf, cuts f", "[S1]"), ("a0", "bf->bf, cuts f", "[S1]")
        terms, y = ("x1", "bf,fd->bd, cuts f", "[P]"), ("x1", "all_reduce, 192.00 KiB", "[R]")
        gradient = "grad x0", "all_reduce, 192.00 KiB", "[P] -> [R]"
        nodes, edges = self.draw(mlp(backward=True))
        self.assertCountEqual(nodes, [x, w, v, h, a, terms, y, gradient])
        wanted = {(x, h), (w, h), (h, a), (a, terms), (v, terms), (terms, y), (x, gradient)}
        self.assertEqual(edges, wanted)

    def test_names_stay_text(self):
        count = len(self.draw(named("plain"))[0])
        for name, shown in ODD_NAMES.items():
            nodes, _ = self.draw(named(name))
            self.assertIn((shown or name, "4 f32", "[S0]"), nodes)
            self.assertEqual(len(nodes), count)
        self.assertEqual(len(self.draw(named("&" * 99999))[0]), count)


if __name__ == "__main__":
    unittest.main()
