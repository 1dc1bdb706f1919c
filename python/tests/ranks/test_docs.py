import re
from pathlib import Path

import torch


def test_the_code_in_the_manual(rank):
    page = (Path(__file__).parents[3] / "docs/python.md").read_text()
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert torch.equal(names["columns"].full_tensor(), torch.ones(10, 6))
    assert rank < 2 or torch.equal(names["server"]["qkv"].local, torch.ones(10, 3))
