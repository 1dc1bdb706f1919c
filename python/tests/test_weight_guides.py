"""Runs the guides to checkpoints and to weight syncs, and compares what they print."""

import contextlib
import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tessera
import torch
import transformers
from fleet import host_store
from jobs import PROCESSES
from safetensors.torch import load_file

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
PROGRAMS = Path(tessera._core.__file__).parent / "bin"


def unpack(text, directory):
    """Writes a guide's scripts, and gives each of its commands with the lines that it shows."""
    for code in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S):
        (directory / re.match(r"# (\w+\.py)\n", code)[1]).write_text(code)
    console = "".join(re.findall(r"^```console\n(.*?)^```", text, re.M | re.S))
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", console, re.M)
    return {command: output.splitlines() for command, output in steps}


def run_script(directory, arguments, environment):
    os.chdir(directory)
    os.environ.update(environment)
    sys.argv, sys.path[:0] = arguments, [str(directory)]
    with open(f"{os.getpid()}.out", "w") as output, contextlib.redirect_stdout(output):
        runpy.run_path(arguments[0], run_name="__main__")


@contextlib.contextmanager
def launched(command, directory):
    """Starts the ranks as torchrun would, but from a process that has already imported PyTorch."""
    size, arguments = re.fullmatch(
        r"(?:python|torchrun --nproc-per-node (\d+)) (.*)", command
    ).groups()
    agent = host_store()
    shared = {
        "GLOO_SOCKET_IFNAME": "lo",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(agent.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "WORLD_SIZE": size or "1",
    }
    ranks = [
        PROCESSES.Process(
            target=run_script,
            args=(directory, shlex.split(arguments), shared | {"RANK": str(rank)}),
        )
        for rank in range(int(size or 1))
    ]
    for rank in ranks:
        rank.start()
    try:
        yield ranks
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()


def printed_by(ranks, directory):
    for rank in ranks:
        rank.join(120)
        assert rank.exitcode == 0
    return "".join((directory / f"{rank.pid}.out").read_text() for rank in ranks).splitlines()


def run(command, directory):
    if command.startswith(("python", "torchrun")):
        with launched(command, directory) as ranks:
            return printed_by(ranks, directory)
    environment = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    return subprocess.check_output(
        command, shell=True, cwd=directory, env=environment, text=True, timeout=60
    ).splitlines()


def without_hashes(lines):
    """An extra file's name has a hash of the weights, whose last bits depend on the processor."""
    return [re.sub(r"\b[0-9a-f]{16}\b", "HASH", line) for line in lines]


def test_checkpoint(tmp_path):
    for command, shown in unpack((GUIDES / "checkpoint.md").read_text(), tmp_path).items():
        assert without_hashes(run(command, tmp_path)) == without_hashes(shown), command

    config = transformers.AutoConfig.from_pretrained(tmp_path / "run")
    torch.manual_seed(0)
    unbroken, tokens = transformers.LlamaForCausalLM(config), torch.arange(32).view(1, 32)
    optimizer = torch.optim.AdamW(unbroken.parameters())
    for _ in range(4):
        unbroken(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    resumed = load_file(tmp_path / "run" / "model.safetensors")
    torch.testing.assert_close(resumed, dict(unbroken.state_dict()), rtol=0, atol=1e-4)


@pytest.fixture
def sync_guide(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    text = (GUIDES / "sync-weights.md").read_text().replace("29600", port)
    return list(unpack(text, tmp_path).items())


def test_sync_within_one_job(sync_guide, tmp_path):
    command, shown = sync_guide[0]
    assert sorted(run(command, tmp_path)) == shown


def test_sync_between_jobs(sync_guide, tmp_path):
    _, (store, _), *jobs = sync_guide
    with contextlib.ExitStack() as stack:
        stack.enter_context(launched(store, tmp_path))
        started = [stack.enter_context(launched(command, tmp_path)) for command, _ in jobs]
        assert [printed_by(ranks, tmp_path) for ranks in started] == [shown for _, shown in jobs]
