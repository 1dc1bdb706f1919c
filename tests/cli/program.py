"""Runs the program that the environment names: TESSERA, under MPIEXEC if that is set."""

import json
import os
import subprocess
from pathlib import Path

DATA = Path(__file__).parent / "data"
UNDER_MPI = "MPIEXEC" in os.environ


def tessera(*words, stdin=None, ranks=4, program="TESSERA", env=None, **more):
    command = [os.environ[program], *map(str, words)]
    if UNDER_MPI:
        command = [os.environ["MPIEXEC"], "-n", str(ranks), *command, "--backend", "mpi"]
    if isinstance(stdin, list):
        stdin = "".join(json.dumps(case) + "\n" for case in stdin)
    done = subprocess.run(
        command,
        input=stdin or "",
        text=True,
        timeout=120,
        env=os.environ | (env or {}),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | more,
    )
    assert done.returncode in (0, 1, 2), f"exit status {done.returncode}\n{done.stderr}"
    return done


def results(done):
    return [json.loads(line) for line in done.stdout.split("\n") if line.startswith("{")]


def move(name, shape, source, target, mesh=(2,), **more):
    return {
        "name": name,
        "shape": shape,
        "src": {"mesh": mesh, "placements": source.split()},
        "dst": {"mesh": mesh, "placements": target.split()},
    } | more
