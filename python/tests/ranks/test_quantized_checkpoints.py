"""Saves and loads of quantised weights, against torchao and compressed-tensors."""

import random
import re
from pathlib import Path

import pytest
import tessera
import tessera.torch as tt
import torch
import torch.distributed as dist
from oracles import SCHEMES, arrays_of, as_bytes, random_weight, reference
from safetensors.torch import load_file
from tensors import split
from tessera.torch import Quantized, Sharded, WeightSync
from test_quantized import assert_holds, cut, part_of, scatter
from torch.distributed.tensor import Shard

SHAPE = 520, 544
NAMES = {
    "fp8-block": ["", "_scale_inv"],
    "mxfp4": ["_packed", "_scale"],
    "nvfp4": ["", "_scale", "_scale_2"],
    "nvfp4,reciprocal": ["_packed", "_scale", "_global_scale"],
}


def wide(dim, dtype=torch.float32):
    layout = cut(SHAPE, dim, 1)
    return Sharded(part_of(torch.zeros(SHAPE, dtype=dtype), layout), layout)


@pytest.mark.parametrize("scheme", [*SCHEMES, "nvfp4,reciprocal"])
def test_every_way_through_a_checkpoint(scheme, folder, line):
    weight = random_weight(SHAPE)
    quantized, numbers = reference(weight, scheme)
    options = {"scratch_limit": 4 << 20}

    tt.save({"experts.w": scatter(quantized, random.Random(0))}, folder, **options)
    stored = load_file(folder / "model.safetensors")
    suffixes = NAMES.get(scheme, ["", "_scale"])
    for suffix, part in zip(suffixes, arrays_of(quantized), strict=True):
        assert torch.equal(as_bytes(stored.pop(f"experts.w{suffix}")), as_bytes(part))
    assert not stored
    tt.load({"experts.w": (target := Quantized.empty(cut(SHAPE, 1), scheme))}, folder, **options)
    assert_holds(target, quantized)
    tt.load({"experts.w": (target := wide(1))}, folder, **options)
    assert torch.equal(target.local, part_of(numbers, target.layout))
    tt.load({"experts.w": (target := Quantized.empty(cut(SHAPE, 0), "mxfp8"))}, folder, **options)
    assert_holds(target, reference(numbers, "mxfp8")[0])

    state = {"fc.weight": split(weight, line, [Shard(1)])}
    for quantize in (None, scheme):
        tt.async_save(state, folder, quantize=quantize, **options).wait()
        tt.load(
            {"fc.weight": (target := Quantized.empty(cut(SHAPE, 0), scheme))}, folder, **options
        )
        assert_holds(target, quantized)


@pytest.mark.parametrize("scheme", ["fp8-tensor", "nvfp4", "nvfp4,reciprocal"])
def test_fused_layers_get_what_a_sync_gives(scheme, folder):
    parts = {f"attn.{n}_proj.weight": random_weight((128, 64), seed=ord(n)) for n in "qkv"}
    mapping = tessera.Mapping("vllm", {"num_attention_heads": 4})

    def fused():
        return {"attn.qkv_proj.weight": Quantized.empty(cut((384, 64), 0, 1), scheme)}

    tt.save(parts, folder, quantize=scheme)
    tt.load(found := fused(), folder, mapping=mapping)
    assert_holds(*found.values(), reference(torch.cat([*parts.values()]), scheme)[0])

    apart = {name: reference(weight, scheme)[0] for name, weight in parts.items()}
    WeightSync(apart, synced := fused(), mapping=mapping).run()
    tt.save(apart, folder)
    tt.load(found := fused(), folder, mapping=mapping)
    for one, other in zip(*found.values(), *synced.values(), strict=True):
        if isinstance(one, Sharded):
            assert torch.equal(as_bytes(one.local), as_bytes(other.local))

    tt.save(found, folder, mapping=mapping)
    assert "attn.k_proj.weight_scale" in load_file(folder / "model.safetensors")


def test_tied_and_extra_weights(folder):
    quantized, numbers = reference(random_weight((8, 64)), "mxfp4")
    moment, moments = reference(random_weight((8, 64), seed=1), "fp8-channel")
    model = {"embed.weight": quantized, "lm_head.weight": quantized}
    tt.save({"model": model, "ema": {"w": moment}}, folder)
    assert len(load_file(folder / "model.safetensors")) == 2
    state = {"model": {"lm_head.weight": torch.zeros(8, 64)}, "ema": {"w": torch.zeros(8, 64)}}
    tt.load(state, folder)
    assert torch.equal(state["model"]["lm_head.weight"], numbers)
    assert torch.equal(state["ema"]["w"], moments)
    tied, extra = (Quantized.empty(numbers, "mxfp8") for _ in range(2))
    tt.load({"model": dict.fromkeys(model, tied), "ema": {"w": extra}}, folder)
    for found, wanted in ((tied, numbers), (extra, moments)):
        assert torch.equal(as_bytes(found.values), as_bytes(reference(wanted, "mxfp8")[0].values))


def test_mistakes_are_refused_before_anything_changes(folder):
    tt.save({"fc.weight": random_weight(SHAPE)}, folder, quantize="fp8-block")
    target = wide(0)
    with pytest.raises(tessera.InvalidError, match=r"too low .* fc\.weight; \d+ would do"):
        tt.load({"fc.weight": target}, folder, scratch_limit=1 << 16)
    with pytest.raises(tessera.InvalidError, match=r"fc\.weight has shape \(8, 64\)"):
        tt.load({"fc.weight": Quantized.empty(torch.empty(8, 64), "mxfp4")}, folder)
    values = wide(0, torch.float8_e4m3fn)
    with pytest.raises(tessera.InvalidError, match=r"fc\.weight.* 128 and 256"):
        tt.load({"fc.weight": Quantized(values, torch.zeros(5, 5), "fp8-block")}, folder)
    assert not target.local.any()
    assert not as_bytes(values.local).any()


def test_the_code_in_the_manual(folder, monkeypatch):
    if dist.get_rank() == 0:
        folder.mkdir()
    dist.barrier()
    monkeypatch.chdir(folder)
    page = Path(__file__).parents[3] / "docs" / "quantized-checkpoints.md"
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)
    assert names["config"]["quant_method"] == "fp8"
    assert names["served"].values.dtype == torch.float8_e4m3fn
