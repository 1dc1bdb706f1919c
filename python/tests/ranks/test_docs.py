import re
from pathlib import Path

import torch


def test_the_code_in_the_manual(monkeypatch, rank):
    monkeypatch.setattr("torch.distributed.init_process_group", lambda backend: None)  # Done.
    names = {}
    for page in [
        "python.md",
        "dtensor.md",
        "frameworks.md",
        "models.md",
        "mappings.md",
        "quantization.md",
    ]:
        for block in re.findall(
            r"```python\n(.*?)```",
            (Path(__file__).parents[3] / "docs" / page).read_text(),
            re.DOTALL,
        ):
            exec(block, names)
    assert torch.equal(names["columns"].full_tensor(), torch.ones(10, 6))
    assert rank < 2 or torch.equal(names["server"]["qkv"].local, torch.ones(10, 3))
    assert [names["layouts"].placements[f"{n}.weight"][0].dim for n in (0, 2)] == [0, 1]
    assert names["solution"].tensors["w1"].value.layout.dims_mapping == ((), (0,))
