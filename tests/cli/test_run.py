"""`tessera run`, with threads or under MPI."""

import itertools
import json
import math
import os
import pty
import resource
import subprocess
import tempfile
import unittest
from collections import defaultdict
from pathlib import Path

from program import DATA, UNDER_MPI, move, results, tessera

DTYPES = "bool i8 i16 i32 i64 u8 u16 u32 u64 f8e4m3 f8e5m2 f16 bf16 f32 f64 c64 c128".split()
SMALL = "--shape 8x8 --mesh 2 --from S0 --to S1".split()


on_threads = unittest.skipIf(UNDER_MPI, "the launcher makes no difference to it")


def known_cases():
    text = "".join((DATA / f"{name}.jsonl").read_text() for name in ("basic", "fused", "dealt"))
    return [json.loads(line) for line in text.splitlines()]


def target_shards(cases):
    """Where each output value belongs, by case name."""
    done = subprocess.run(
        [os.environ["TESSERA"], "layout", "-", "--json"],
        input=json.dumps(cases),
        capture_output=True,
        text=True,
    )
    return {line["name"]: line.get("dst_shards") for line in results(done)}


def assemble(case, shards, output):
    """The global tensor of a target that has at most one kind of Partial."""
    copies = defaultdict(list)
    for shard, values in zip(shards, output, strict=True):
        ranges = [
            [range(start, start + n) for start, n in zip(box["offset"], box["shape"], strict=True)]
            for box in shard["boxes"]
        ]
        indices = sorted(index for box in ranges for index in itertools.product(*box))
        for index, value in zip(indices, values, strict=True):
            copies[index].append(float(value) if isinstance(value, str) else value)
    placement = case["dst"]["placements"][0]
    whole = []
    for _, values in sorted(copies.items()):
        if placement in ("P", "P(max)"):
            values = [sum(values) if placement == "P" else max(values)]
        (value,) = {"nan" if math.isnan(value) else value for value in values}
        whole.append(value)
    return whole


class KnownValues(unittest.TestCase):
    def check(self, *flags):
        cases = known_cases()
        shards = target_shards(cases)
        done = tessera("run", "-", "--json", *flags, stdin=cases, ranks=6)
        self.assertEqual(done.returncode, 1, done.stderr)
        for case, line in zip(cases, results(done), strict=True):
            with self.subTest(case["name"]):
                self.assertEqual(line["name"], case["name"])
                self.assertEqual("error" in line, case.get("refuse", False), line)
                if "error" not in line:
                    self.assertIs(line["ok"], True)
                    whole = assemble(case, shards[case["name"]], line["output"])
                    self.assertEqual(whole, case["global"])
                    self.assertEqual(line["collectives"], case.get("ops", line["collectives"]))
        return results(done)

    def test_one_by_one(self):
        self.check()

    def test_in_place(self):
        for flags in [], ["--batch", "--repeat=2"]:
            self.check("--in-place", *flags)

    def test_as_a_batch_on_shared_buffers(self):
        lines = self.check("--batch", "--buffers", "shared")
        self.assertEqual(lines[0]["batch"]["cases"], sum("ok" in line for line in lines))

    def test_capped_and_through_the_transport(self):
        self.check("--scratch", "4096", "--no-peer-memory", "--max-message", "64", "--reproducible")


class Values(unittest.TestCase):
    def test_extremes_survive_json(self):
        rows = {
            "u64": [2**64 - 1, 0],
            "i64": [-(2**63), 2**63 - 1],
            "f64": [0.1, "-inf"],
            "f16": ["inf", "nan"],
            "c64": [[1.5, -2], ["nan", 0]],
            "bool": [1, 0],
        }
        cases = [move(t, [2], "S0", "R", dtype=t, input=[[a], [b]]) for t, (a, b) in rows.items()]
        lines = results(tessera("run", "-", "--json", stdin=cases))
        self.assertEqual([line["output"] for line in lines], [[row, row] for row in rows.values()])

    def test_copy_only_types_are_copied(self):
        lines = results(tessera("run", DATA / "copy_only.jsonl", "--json"))
        self.assertEqual([line.get("ok") for line in lines], 4 * [True])
        self.assertEqual(lines[-1]["output"], [[0, 128], [127, 255]])

    @on_threads
    def test_copy_only_types_have_no_arithmetic(self):
        for dtype in "f8e8m0", "f8e4m3fnuz", "f8e5m2fnuz", "f4e2m1x2":
            cases = [
                move("scale", [4], "S0", "R", dtype=dtype, dst_dtype="u8"),
                move("scale", [4], "S0", "R", dst_dtype=dtype),
                move("scale", [4], "P(max)", "R", dtype=dtype),
                move("scale", [4], "R", "P", dtype=dtype),
            ]
            for line, _ in zip(
                results(tessera("run", "-", "--json", stdin=cases)), cases, strict=True
            ):
                self.assertIn(f'tensor "scale": {dtype} can only be copied', line["error"])
            sizes = "--dtype", dtype, "-e", "1K", "-n", 1, "-G", 1
            self.assertIn("values : 0 OK", tessera("bench", "all_gather", *sizes).stdout)
            self.assertIn("can only be copied", tessera("bench", "all_reduce", *sizes).stderr)

    def test_bad_input_is_refused(self):
        refusals = [
            ("S0", [[1], [256]], "input[1][0]: 256 is not a value of u8"),
            ("S0", [[1.5], [2]], "input[0][0]: 1.5 is not a value of u8"),
            ("S0", [["1"], [2]], 'input[0][0]: "1" is not a value of u8'),
            ("S0", [[1, 2], [3]], "input[0] has 2 values, but that position holds 1"),
            ("S0", [[1]], "each of the 2 source mesh positions"),
            ("R", [[1, 2], [1, 3]], "input 1 disagrees with an earlier replica at element [1]"),
        ]
        cases = [move("bad", [2], p, "R", dtype="u8", input=values) for p, values, _ in refusals]
        lines = results(tessera("run", "-", "--json", stdin=cases))
        for line, (_, _, message) in zip(lines, refusals, strict=True):
            self.assertIn(message, line["error"])

    @on_threads
    def test_infinity_is_not_saturated_in_silence(self):
        case = move("e4m3", [2], "S0", "R", dtype="f8e4m3", input=[[1], ["inf"]])
        (line,) = results(tessera("run", "-", "--json", stdin=[case]))
        self.assertIn('"inf" is not a value of f8e4m3', line["error"])

    def test_every_type_and_reduction_is_verified(self):
        cases = []
        for dtype, op in itertools.product(DTYPES, "sum prod max avg any all".split()):
            if (op, dtype[0]) == ("max", "c") or (op == "avg" and DTYPES.index(dtype) < 9):
                continue
            cast = {"dst_dtype": "c128" if dtype[0] == "c" else "bf16"} if len(cases) % 2 else {}
            target = "S1 P" if len(cases) % 3 else "R S0"
            cases.append(
                move(dtype + op, [5, 7], f"P({op}) S0", target, (2, 2), dtype=dtype) | cast
            )
        done = tessera("run", "-", "--batch", stdin=cases)
        self.assertIn(f"{len(cases)} of {len(cases)} cases verified", done.stdout, done.stderr)
        self.assertEqual(done.returncode, 0)


class Runs(unittest.TestCase):
    def test_timed_cases_of_several_sizes(self):
        cases = [move("two", [64, 64], "S0", "R"), move("four", [600, 256], "P", "S0", (4,))]
        two, four = results(tessera("run", "-", "--json", "--repeat", 3, stdin=cases))
        self.assertEqual((two["max_recv_bytes"], four["max_recv_bytes"]), (8192, 3 * 150 * 1024))
        self.assertTrue(two["ok"] and four["ok"] and two["us"] > 0 and four["us"] > 0)

    def test_too_large_a_case_is_refused_alone(self):
        cases = [
            move("ranks", [8], "S0", "R", (5000,)),
            move("memory", [2**25, 2**25], "S0", "R"),
            move("fine", [8], "S0", "R"),
        ]
        ranks, memory, fine = results(tessera("run", "-", "--json", "--batch", stdin=cases))
        self.assertIn("only 4 were launched" if UNDER_MPI else "at most 1024", ranks["error"])
        self.assertRegex(memory["error"], "need 12.00 PiB on this host")
        self.assertIs(fine["ok"], True)

    def test_traces_are_written(self):
        with tempfile.TemporaryDirectory() as directory:
            done = tessera("run", *SMALL, "--trace", directory, ranks=2)
            self.assertEqual(done.returncode, 0, done.stderr)
            names = sorted(path.name for path in Path(directory).glob("*.json"))
        self.assertEqual(names, ["rank_0.json", "rank_1.json"])

    @unittest.skipIf(UNDER_MPI, "its ranks are not threads")
    def test_thread_that_cannot_start_stops_the_others(self):
        def room_for_two_stacks():
            resource.setrlimit(resource.RLIMIT_STACK, (4 << 30, 4 << 30))
            resource.setrlimit(resource.RLIMIT_AS, (11 << 30, 11 << 30))

        try:
            tessera("--version", preexec_fn=room_for_two_stacks)
        except (AssertionError, subprocess.SubprocessError):
            self.skipTest("a sanitizer, or a hard limit, does not allow these limits")
        done = tessera("run", *SMALL, "--mesh", 4, preexec_fn=room_for_two_stacks)
        self.assertEqual(done.returncode, 2)
        self.assertIn("cannot start a thread", done.stderr)


class Faults(unittest.TestCase):
    """The same program, with a fault planted in rank 1's runs."""

    def faulty(self, fault, *flags, **more):
        return tessera("run", *flags, ranks=2, program="FAULTY", env={"FAULT": fault}, **more)

    def test_wrong_element_is_found(self):
        cases = [
            move("copy", [4, 4], "S0", "S1"),
            move("replica", [4, 4], "P", "R"),
            move("term", [4, 4], "P", "P", dtype="i32"),
            move("given", [2], "S0", "S0", dtype="i8", input=[[4], [6]]),
        ]
        messages = ["[0, 2] on rank 1 is", "but its replica", "[0, 0] on rank 0 reduces to"]
        done = self.faulty("flip", "-", "--json", stdin=cases)
        self.assertEqual(done.returncode, 1)
        for line, message in zip(results(done), [*messages, "is 7, not 6"], strict=True):
            self.assertIs(line["ok"], False)
            self.assertIn(message, line["error"])

    @on_threads
    def test_native_reductions_excuse_only_rounding(self):
        cases = [
            move(op, [2], f"P({op})", "S0", dtype="f32", input=[[1, 2], [3, 4]])
            for op in ("sum", "avg", "max")
        ]
        for fault, ok in ("none", True), ("negate", False):
            lines = results(self.faulty(fault, "-", "--json", "--native-reductions", stdin=cases))
            self.assertEqual([line["ok"] for line in lines], 3 * [ok])

    @on_threads
    def test_unwritten_term_is_found(self):
        """Rank 1 is to hold the reduction's identity, which stray bytes can resemble."""
        kinds = "f32:sum bf16:sum c64:sum i32:sum i32:max u64:min f64:max bool:all u8:min i8:prod"
        cases = [
            move(kind, [64], "S0", f"P({kind.split(':')[1]})", dtype=kind.split(":")[0])
            for kind in kinds.split()
        ]
        lines = results(self.faulty("unwritten", "-", "--json", stdin=cases))
        self.assertEqual([line["name"] for line in lines if not line["ok"]], kinds.split())

    @on_threads
    def test_copy_keeps_the_sign_of_zero(self):
        case = move("zero", [2], "S0", "S0", input=[[1], [-0.0]])
        (line,) = results(self.faulty("negate", "-", "--json", stdin=[case]))
        self.assertIn("is 0, not -0", line["error"])

    @on_threads
    def test_bench_finds_a_wrong_block_and_a_wrong_repeat(self):
        """Blocks are as long as the pattern that fills them."""
        sweep = "bench all_to_all --dtype u8 -b 502 -e 502 -n 1 -w 0 -G 1".split()
        for fault in "wrong_block", "flip_repeats":
            done = tessera(*sweep, ranks=2, program="FAULTY", env={"FAULT": fault})
            self.assertEqual(done.returncode, 1)
            self.assertIn("FAILED", done.stdout)

    def test_stalled_rank_is_named_and_idle_ones_are_not(self):
        cases = [move("two", [8, 8], "S0", "S1"), move("four", [8], "S0", "R", (4,))]
        with tempfile.TemporaryDirectory() as directory:
            flags = ["-", "--json", "--timeout", 1, "--trace", directory]
            done = tessera("run", *flags, stdin=cases, program="FAULTY", env={"FAULT": "stall"})
            trace = [os.environ["TESSERA"], "trace", directory, "--json"]
            report = json.loads(subprocess.run(trace, capture_output=True).stdout)
        self.assertEqual((done.returncode, report["culprits"]), (1, [1]))
        self.assertIn("rank 1", results(done)[0]["error"])

    @unittest.skipIf(UNDER_MPI, "mpirun gives its ranks a pipe for standard error")
    def test_progress_is_for_terminals(self):
        screen, terminal = pty.openpty()
        done = self.faulty("slow", *SMALL, stderr=terminal)
        self.assertIn("move: verified", done.stdout)
        self.assertIn(b"[1/1] verifying move", os.read(screen, 4096))
        os.close(terminal)
        os.close(screen)
        self.assertEqual(self.faulty("slow", *SMALL).stderr, "")


if __name__ == "__main__":
    unittest.main()
