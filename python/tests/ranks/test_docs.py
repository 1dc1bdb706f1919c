"""Runs the manual's Python code, and compares what a guide prints with what it shows."""

import re
from pathlib import Path

import pytest
import tessera.torch
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture(autouse=True)
def new_program(monkeypatch):
    monkeypatch.setattr("torch.distributed.init_process_group", lambda backend: None)  # Done.
    tessera.torch.report(reset=True)
    yield
    tessera.torch.disable()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def run(*pages):
    """Runs the pages as one program, and gives its variables."""
    names = {}
    for page in pages:
        for block in blocks(page, "python"):
            exec(block, names)
    return names


def run_guide(page, capsys, rank):
    """The guide's last block of text is what rank 0 prints."""
    names = run(page)
    assert capsys.readouterr().out == ("" if rank else blocks(page, "text")[-1])
    return names


def test_the_readme(rank):
    mesh = init_device_mesh("cpu", (4,))
    matrix = torch.arange(16.0).view(4, 4)
    names = {"mesh": mesh, "rows": distribute_tensor(matrix, mesh, [Shard(0)]), "Shard": Shard}
    (block,) = blocks("../README.md", "python")
    exec(block, names)
    assert torch.equal(names["columns"].to_local(), matrix[:, [rank]])
    assert [move.path for move in tessera.torch.report().moves] == ["tessera"]


def test_the_reference_pages(rank):
    names = run("python.md", "dtensor.md", "models.md")
    assert torch.equal(names["columns"].full_tensor(), torch.ones(10, 6))
    assert torch.equal(names["doubled"].full_tensor(), torch.full((10, 6), 4.0))
    assert rank < 2 or torch.equal(names["server"]["qkv"].local, torch.ones(10, 3))
    assert names["solution"].tensors["w1"].value.layout.dims_mapping == ((), (0,))


def test_speeding_up_dtensor(capsys, rank):
    halves = run_guide("guides/speed-up-dtensor.md", capsys, rank)["halves"].to_local()
    assert halves.dtype == torch.bfloat16
    assert halves.numel() == 0 if rank < 2 else halves.tolist() == [[1] * 32] * 64


def test_choosing_layouts(capsys, rank):
    names = run_guide("guides/choose-layouts.md", capsys, rank)
    mlp = names["mlp"]
    mlp(names["batch"]).square().mean().backward()
    for name, parameter in names["sharded"].named_parameters():
        torch.testing.assert_close(parameter.grad.full_tensor(), mlp.get_parameter(name).grad)
