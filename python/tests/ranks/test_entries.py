"""What a WeightSync's state dicts may hold."""

import numpy as np
import pytest
import tessera
import torch
from tensors import WHOLE, small_model
from tessera.torch import Sharded, WeightSync
from torch import nn
from torch.distributed.tensor import DTensor
from torch.testing._internal.two_tensor import TwoTensor


class LoadedParameter(nn.Parameter):
    """As inference engines have them, with attributes and a __torch_function__."""

    def __new__(cls, data, loader):
        return super().__new__(cls, data, requires_grad=False)

    def __init__(self, data, loader):
        self.loader = loader

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return super().__torch_function__(function, types, args, kwargs or {})


class Marked(nn.Parameter):
    pass


def test_parameter_subclasses(rank):
    layout = tessera.Layout(tessera.Mesh([4]), [6, 8], "S1")
    whole, part = LoadedParameter(torch.zeros(6, 8), None), LoadedParameter(torch.zeros(6, 2), None)
    source = {name: Marked(WHOLE.clone()) for name in ("whole", "part")}
    sync = WeightSync(source, {"whole": whole, "part": Sharded(part, layout)})
    whole.data = torch.zeros(6, 8)
    sync.run()
    assert torch.equal(whole.data, WHOLE)
    assert torch.equal(part.data, WHOLE.chunk(4, 1)[rank])


def stepped(seed, sharded):
    model = small_model(seed, sharded)
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(seed):
        model(torch.arange(10.0).view(2, 5)).square().sum().backward()
        optimiser.step()
    return optimiser


@pytest.mark.parametrize("form", [lambda o: o, lambda o: o.state_dict()], ids=["live", "dict"])
def test_an_optimiser_that_is_offloaded(form):
    source, target = stepped(2, sharded=True), stepped(1, sharded=False)
    sync = WeightSync(form(source), form(target), strict=True)
    for state in source.state.values():
        state["exp_avg"] = state["exp_avg"] + 1
    sync.run()
    assert "state.0.exp_avg" in [move.name for move in sync.plan.moves]
    expected = {
        index: {k: v.full_tensor() if isinstance(v, DTensor) else v for k, v in state.items()}
        for index, state in source.state_dict()["state"].items()
    }
    torch.testing.assert_close(target.state_dict()["state"], expected, rtol=0, atol=0)


def test_nested_names_match_flat_ones(rows):
    target = {"model.layers.1.w": torch.zeros(6, 8), "note": None}
    WeightSync({"model": {"layers": [{}, {"w": rows}]}}, target).run()
    assert torch.equal(target["model.layers.1.w"], WHOLE)
    with pytest.raises(tessera.InvalidError, match=r"two entries named a\.b"):
        WeightSync({"a.b": rows, "a": {"b": rows}}, target)


UNUSABLE = {
    "text": "fp8",
    "none": None,
    "numpy": np.zeros(2),
    "sparse": torch.zeros(2).to_sparse(),
    "wrapper": nn.Parameter(TwoTensor(torch.zeros(2), torch.zeros(2))),
    "lazy": nn.UninitializedParameter(),
    "bits": torch.zeros(2, dtype=torch.uint8).view(torch.bits8),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_entry_is_refused_by_name_only_if_it_is_used(rows, name):
    source, target = {"w": rows, name: UNUSABLE[name]}, {"w": torch.zeros(6, 8)}
    WeightSync(source, target).run()
    assert torch.equal(target["w"], WHOLE)
    with pytest.raises((TypeError, tessera.Error), match=f"^{name}: "):
        WeightSync(source, target | {name: torch.zeros(2)})
    with pytest.raises((TypeError, tessera.Error), match=f"^{name}: "):
        WeightSync({name: torch.zeros(2)}, {name: UNUSABLE[name]})


def test_a_target_array_is_never_passed_over(rows):
    with pytest.raises(TypeError, match="b: expected a tensor"):
        WeightSync({"a": rows, "b": np.ones(2)}, {"a": torch.zeros(6, 8), "b": np.zeros(2)})


def test_a_refused_cast_names_the_tensor():
    with pytest.raises(tessera.Error, match="phase.*imaginary"):
        WeightSync({"phase": torch.zeros(2, dtype=torch.complex64)}, {"phase": torch.zeros(2)})


def test_what_is_no_state_dict():
    with pytest.raises(TypeError, match="source must be a module.* not generator"):
        WeightSync(small_model(1).named_parameters(), None)


@pytest.mark.parametrize(
    "name", ["float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn_x2"]
)
def test_dtypes_that_can_only_be_copied(rank, name):
    bits = torch.arange(256, dtype=torch.uint8).view(8, 32)
    rows = tessera.Layout(tessera.Mesh([4]), [8, 32], "S0")
    source = {"scale": Sharded(bits.chunk(4)[rank].view(getattr(torch, name)), rows)}
    target = torch.zeros_like(bits)
    WeightSync(source, {"scale": target.view(getattr(torch, name))}, strict=True).run()
    assert torch.equal(target, bits)
    with pytest.raises(tessera.Error, match="scale.*can only be copied"):
        WeightSync(source, {"scale": torch.zeros(8, 32)})
