"""Runs the manual's pages on mappings and quantised weights, each by itself."""

import re
from pathlib import Path

import torch


def run(page):
    names, text = {}, (Path(__file__).parents[3] / "docs" / page).read_text()
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    return names


def test_mappings():
    names = run("mappings.md")
    assert names["engine"]["mlp.gate_up_proj.weight"].local[:, 0].tolist() == [1, 1, 2, 2]
    assert [weight.unique().tolist() for weight in names["trainer"].values()] == [[1], [2]]


def test_quantization(rank):
    names = run("quantization.md")
    assert (names["values"].shape, names["scales"].shape) == ((1000, 128), (8, 1))
    dequantised = names["wide"].full_tensor()[250 * rank : 250 * (rank + 1)]
    original = names["trainer"]["w"].local.float()
    torch.testing.assert_close(dequantised, original, rtol=2**-4, atol=1e-4)
    assert names["fp4"].values.local.shape == (1000, 64)
