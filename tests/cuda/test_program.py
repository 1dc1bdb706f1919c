"""Runs the case files on CUDA buffers. Usage: test_program.py PROGRAM [MPIEXEC]"""

import itertools
import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

PROGRAM, *MPIEXEC = sys.argv[1:]
DATA = Path(__file__).parent.parent / "cli" / "data"
CASES = (DATA / "basic.jsonl").read_text() + (DATA / "fused.jsonl").read_text()
CASES += (DATA / "copy_only.jsonl").read_text() + (DATA / "dealt.jsonl").read_text()


def run(flags, launcher=(), **environment):
    done = subprocess.run(
        [*launcher, PROGRAM, "run", "-", "--json", *flags.split()],
        input=CASES,
        capture_output=True,
        text=True,
        timeout=200,
        env=os.environ | environment,
    )
    results = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return [(r["name"], r.get("ok"), r.get("output"), r.get("error")) for r in results], done


class Program(unittest.TestCase):
    def assert_as_on_the_host(self, flags, launcher=(), **environment):
        want, _ = run("")
        self.assertGreater(sum(ok is True for _, ok, _, _ in want), 25)
        got, done = run(flags, launcher, **environment)
        self.assertEqual(got, want, done.stderr)

    @unittest.skipIf(MPIEXEC, "threads")
    def test_threads(self):
        self.assert_as_on_the_host("--device cuda")
        self.assert_as_on_the_host(
            "--device cuda --batch --buffers shared", TESSERA_EMU_DEVICES="1"
        )

    @unittest.skipIf(MPIEXEC, "threads")
    def test_no_driver_gives_one_error_and_spares_the_host(self):
        _, done = run("--device cuda", TESSERA_EMU_DEVICES="0")
        self.assertEqual(done.returncode, 2)
        self.assertEqual(done.stderr.count("no NVIDIA driver"), 1)
        self.assert_as_on_the_host("", TESSERA_EMU_DEVICES="0")

    @unittest.skipUnless(MPIEXEC, "NCCL")
    def test_threads_without_peer_access_use_nccl(self):
        self.assert_as_on_the_host("--device cuda", TESSERA_EMU_PEER_ACCESS="0")

    @unittest.skipUnless(MPIEXEC, "NCCL")
    def test_paths_are_shown_and_a_fallback_is_reported_once(self):
        self.assertEqual(run("--device cuda")[1].stderr, "")
        self.assertRegex(run("--device cuda --paths")[1].stderr, r"to ranks 1-\d+: events")
        errors = run("--device cuda --repeat 1", TESSERA_EMU_PEER_ACCESS="0")[1].stderr
        self.assertEqual(errors.count("nccl (the devices cannot read each other's memory)"), 1)
        limited = [*MPIEXEC, "-n", "2", "sh", "-c", 'ulimit -f 8 && exec "$@"', "sh"]
        errors = run(
            "--backend mpi",
            limited,
            OMPI_MCA_btl="self,tcp",
            PMIX_MCA_gds="hash",
            OMPI_MCA_btl_tcp_if_include="lo",
        )[1].stderr
        self.assertRegex(errors, "slower path.*transport .rank 0 cannot make .*ulimit -f")

    @unittest.skipUnless(MPIEXEC, "NCCL")
    def test_native_reductions_pass_the_verifiers(self):
        def output(arguments):
            return subprocess.check_output(
                [PROGRAM, *arguments.split(), "--device=cuda", "--native-reductions"],
                text=True,
                timeout=200,
                env=os.environ | {"TESSERA_EMU_PEER_ACCESS": "0"},
            )

        for ranks, dtype, op in itertools.product((6, 8), ("bf16", "f16"), ("sum", "avg", "prod")):
            with self.subTest(ranks=ranks, dtype=dtype, op=op):
                common = f"--dtype {dtype}"
                move = f"--shape 48x48 --mesh {ranks} --from P({op}) --to R"
                self.assertIn("verified", output(f"run {move} {common}"))
                sweep = f"--op {op} --threads {ranks} -b 4K -e 4K -n 1 -w 0 -G 1"
                self.assertRegex(output(f"bench all_reduce {sweep} {common}"), r" 0 +native")

    @unittest.skipUnless(MPIEXEC, "processes")
    def test_processes(self):
        for flags in (
            "--backend nccl",
            "--backend mpi --device cuda --batch --scratch 4096",
            "--backend nccl --cuda-ipc --buffers shared",
        ):
            with self.subTest(flags):
                self.assert_as_on_the_host(flags, [*MPIEXEC, "-n", "8"])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
