"""save() and load() on several ranks."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import tessera
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from tensors import (
    LAYOUTS,
    MESHES,
    NUMBERED,
    assert_same,
    mesh_of,
    random_dtensor,
    shard_of,
    small_model,
    split,
    whole_of,
    wholes_of,
)
from tessera.torch import Sharded, async_save, load, redistribute, save
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_any_layout_to_any_other(folder, transport):
    grid = mesh_of(MESHES[1])
    terms = random_dtensor([12, 10], grid, [Partial(), Shard(1)])
    uneven = split(NUMBERED[:5], grid, [_StridedShard(0, split_factor=2), Shard(0)])
    state = {name: shard_of(NUMBERED, layout) for name, layout in LAYOUTS.items()}
    save(state | {"terms": terms, "uneven": uneven}, folder, scratch_limit=1 << 20)
    expected = dict.fromkeys(LAYOUTS, NUMBERED) | {"terms": whole_of(terms), "uneven": NUMBERED[:5]}
    assert_equal(load_file(folder / "model.safetensors"), expected)

    names = ["terms", *LAYOUTS][:-1]
    state = {
        n: shard_of(NUMBERED.half() * 0, LAYOUTS[k]) for n, k in zip(names, LAYOUTS, strict=True)
    }
    again = torch.zeros_like(uneven)
    load(state | {"uneven": again}, folder, scratch_limit=1 << 20)
    assert_same(again, uneven)
    for name, entry in state.items():
        assert_equal(entry.local, shard_of(expected[name].half(), entry.layout).local)


def test_ranks_hold_different_names(folder, rank):
    stage = mesh_of((0, 1)), mesh_of((2, 3))
    own = {f"layer{rank // 2}": split(NUMBERED + rank // 2, stage[rank // 2], [Shard(0)])}
    per_rank = {"rng": {rank: torch.full([3], rank)}, "loader": {rank: {"seen": 10 * rank}}}
    save({"model": own, "step": 5} | per_rank, folder)
    other = 1 - rank // 2
    state = {"model": {f"layer{other}": torch.zeros(12, 10)}, "step": 0}
    state |= {"rng": {rank: torch.zeros(3, dtype=torch.int64)}, "loader": {rank: {}}}
    load(state if rank else None, folder)
    if rank:
        assert_equal(state, {"model": {f"layer{other}": NUMBERED + other}, "step": 5} | per_rank)


def test_pipeline_stages_through_a_mapping(folder, rank):
    stage, mesh = rank // 2, (mesh_of((0, 1)), mesh_of((2, 3)))[rank // 2]
    mapping = tessera.Mapping("megatron", offsets={"layer": stage})
    fused = split(NUMBERED + stage, mesh, [_StridedShard(0, split_factor=2)])
    name = "decoder.layers.0.mlp.linear_fc1"
    save({f"{name}.weight": fused, f"{name}._extra_state": None}, folder, mapping=mapping)
    expected = {
        f"model.layers.{layer}.mlp.{part}_proj.weight": half + layer
        for layer in (0, 1)
        for part, half in zip(["gate", "up"], NUMBERED.chunk(2), strict=True)
    }
    assert_equal(load_file(folder / "model.safetensors"), expected)
    dcp.save(expected, checkpoint_id=folder / "dcp")
    for path in (folder, folder / "dcp"):
        again = torch.zeros_like(fused)
        load({f"{name}.weight": again, f"{name}._extra_state": None}, path, mapping=mapping)
        assert_same(again, fused)


def test_a_group_saves_alone(folder, rank):
    group, mesh = dist.new_group([1, 3]), mesh_of((3, 1))
    if rank in (1, 3):
        save({"w": split(NUMBERED, mesh, [Shard(0)])}, folder, group=group)
        columns = split(NUMBERED * 0, mesh, [Shard(1)])
        load({"w": columns}, folder, group=group)
        assert_same(columns, split(NUMBERED, mesh, [Shard(1)]))
    else:
        with pytest.raises(tessera.InvalidError, match="not in the group"):
            save({}, folder, group=group)


def test_one_name_cannot_stand_for_different_things(folder, rank):
    stage = torch.nn.ModuleDict({f"layer{rank // 2}": torch.nn.Linear(3, 3)})
    optimizer = torch.optim.Adam(stage.parameters())
    named = get_optimizer_state_dict(stage, optimizer)  # It takes a step.
    for extra, message in [
        ({"loader": {"seen": rank // 3}}, "rank 0 and rank 3 differ in loader.seen"),
        ({"rng": torch.Generator().manual_seed(rank).get_state()}, "rank 1 differ in rng"),
        ({"shard": torch.full([300, 300], rank // 2 / 2)}, "rank 2 differ in shard"),
        ({"optimizer": optimizer}, "rank 0 and rank 2 hold different parts of the model"),
    ]:
        with pytest.raises(tessera.MismatchError, match=message):
            save({"model": stage} | extra, folder)
    assert not folder.exists()
    average = optimizer.state[stage[f"layer{rank // 2}"].bias]["exp_avg"].fill_(1 + rank // 2)
    save({"model": stage, "optimizer": named}, folder)
    average.zero_()
    load({"model": stage, "optimizer": named}, folder)
    assert average.tolist() == [1 + rank // 2] * 3


def test_buffers_that_have_drifted_are_one_ranks(folder, rank):
    save({"mean": torch.full([1000], float(rank))}, folder)
    assert not load_file(folder / "model.safetensors")["mean"].any()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"absent": torch.zeros(2)}, "has no tensor absent"),
        ({"b": torch.zeros(10, 12)}, r"b has shape \(10, 12\), but \(12, 10\)"),
        ({"epoch": 0}, "has no value epoch"),
        ({"b": torch.zeros(12, 10, device="meta")}, "b is on the meta device"),
        (
            {"b": Sharded(torch.zeros(3), tessera.Layout(tessera.Mesh([1], [2]), [12, 10]))},
            r"b: the target has shape \(3,\)",
        ),
    ],
)
def test_one_ranks_mistake_is_everyones_error(folder, line, rank, wrong, message):
    save({"a": NUMBERED, "b": NUMBERED + 1, "step": 4}, folder)
    state = {"a": split(NUMBERED * 0, line, [Shard(0)]), "step": 0}
    with pytest.raises(tessera.Error, match=message):
        load(given := state | (wrong if rank == 2 else {}), folder)
    assert not state["a"].to_local().any() and given["step"] == 0
    load(state, folder)
    assert_equal(state["a"].full_tensor(), NUMBERED)


def test_ranks_that_call_differently_all_raise(folder, rank):
    state, odd = {"w": NUMBERED.clone()}, rank == 2
    save(state, folder / "a")
    save({"v": NUMBERED}, folder / "b")
    for name in "cd":
        dcp.save(state, checkpoint_id=folder / name)
    for call, what in [
        (lambda: save(state, folder, mapping="vllm" if odd else None), "the mapping"),
        (lambda: save(state, folder, dtype=torch.qint8 if odd else None), "dtype"),
        (lambda: (load if odd else save)(state, folder / "a"), "the function"),
        (lambda: load(state, folder / "ab"[odd]), "the checkpoint"),
        (lambda: load(state, folder / "cd"[odd]), "the checkpoint"),
        (lambda: load(state, folder / "c", scratch_limit=odd), "scratch_limit"),
    ]:
        with pytest.raises(tessera.MismatchError, match=f"rank 0 and rank 2 differ in {what}"):
            call()
    picky = SimpleNamespace(state_dict=dict, load_state_dict=lambda _: 1 / (not odd))
    with pytest.raises((ZeroDivisionError, tessera.PeerError), match="division by zero"):
        load(state | {"picky": picky}, folder / "a")


def test_equal_copies_of_large_tensors_are_saved(folder):
    state = {"nan": torch.full([1 << 15], torch.nan), "lazy": torch.full([99, 99], 1j).conj()}
    state["fp4"] = torch.ones(300, 300, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save(state, folder)
    load(back := {"lazy": torch.zeros(99, 99, dtype=torch.complex64)}, folder)
    assert_equal(back["lazy"], state["lazy"])


def test_a_changed_byte_is_everyones_error(folder, line, rank):
    save({"w": split(NUMBERED, line, [Shard(0)])}, folder)
    if rank == 0:
        with open(folder / "model.safetensors", "r+b") as file:
            file.seek(-4, os.SEEK_END)
            file.write(bytes(4))
    dist.barrier()
    target = split(NUMBERED * 0, line, [Shard(1)])
    with pytest.raises(tessera.Error, match=r"model\.safetensors.*\bw\b|\bw\b.*model\.safetensors"):
        load({"w": target}, folder)
    load({"w": target}, folder, verify=False)
    assert target.full_tensor().flatten().tolist() == [*range(1, 120), 0]


def test_moves_go_on_during_a_save(folder, line, transport):
    weight = split(NUMBERED.clone(), line, [Shard(0)])
    state = {"model": {"w": weight}, "seen": [1]}
    pending = async_save(state, folder)
    weight.to_local().neg_()
    state["seen"].append(2)
    assert_equal(redistribute(weight, line, [Replicate()]).to_local(), -NUMBERED)
    pending.wait()
    assert pending.test()
    assert_equal(load_file(folder / "model.safetensors"), {"w": NUMBERED})
    dist.barrier()
    async_save(state, folder)  # The next call waits for it.
    load(whole := {"model": {"w": torch.zeros(12, 10)}, "seen": None}, folder)
    assert_equal(whole, {"model": {"w": -NUMBERED}, "seen": [1, 2]})


def test_a_fresh_optimisers_dict_must_tell_the_layouts(folder, line):
    def state(dims):
        weights = [torch.nn.Parameter(split(NUMBERED, line, [Shard(dim)])) for dim in dims]
        return torch.nn.ParameterList(weights), torch.optim.SGD(weights, momentum=0.9)

    model, optimizer = state([0, 1])
    for weight in model:
        weight.grad = weight.detach() * 2
    optimizer.step()
    save({"model": model, "optimizer": optimizer}, folder)
    model, optimizer = state([1, 0])
    with pytest.raises(tessera.InvalidError, match=r"give load\(\) the optimiser itself"):
        load({"model": model, "optimizer": optimizer.state_dict()}, folder)
    model, optimizer = state([1, 1])
    load({"model": model, "optimizer": (given := optimizer.state_dict())}, folder)
    assert_same(given["state"][0]["momentum_buffer"], split(NUMBERED * 2, line, [Shard(1)]))


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adafactor])
def test_a_fresh_optimiser_is_split_as_its_parameters(folder, kind):
    def step(model, optimizer):
        optimizer.zero_grad()
        model(NUMBERED[:, :5] / 100).square().sum().backward()
        optimizer.step()

    models = small_model(0), small_model(1, sharded=True)
    optimizers = [kind(model.parameters()) for model in models]
    step(models[0], optimizers[0])
    save({"model": models[0], "optimizer": optimizers[0]}, folder)
    load({"model": models[1], "optimizer": optimizers[1]}, folder)
    assert_equal(wholes_of(models[1]), wholes_of(models[0]))
    for whole, sharded in zip(*(model.parameters() for model in models), strict=True):
        for key, value in optimizers[1].state[sharded].items():
            assert_equal(
                value if key == "step" else value.full_tensor(), optimizers[0].state[whole][key]
            )


def test_the_optimiser_of_a_sharded_entry(folder):
    def state(whole, layout):
        weight = torch.nn.Parameter(shard_of(whole, layout).local)
        optimizer = torch.optim.SGD([weight], momentum=0.9)
        return weight, {"model": {"w": Sharded(weight, layout)}, "optimizer": optimizer}

    weight, saved = state(NUMBERED, LAYOUTS["cyclic"])
    weight.grad = weight.detach() * 2
    saved["optimizer"].step()
    with pytest.raises(tessera.InvalidError, match="give it as a Sharded too"):
        save(saved | {"optimizer": saved["optimizer"].state_dict()}, folder)
    save(saved, folder)
    weight, fresh = state(NUMBERED * 0, LAYOUTS["ragged"])
    load(fresh, folder)
    momentum = fresh["optimizer"].state[weight]["momentum_buffer"]
    assert_equal(momentum, shard_of(NUMBERED * 2, LAYOUTS["ragged"]).local)


def test_the_code_in_the_manual(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    page, names = (Path(__file__).parents[3] / "docs/checkpoints-torch.md").read_text(), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert names["state"]["step"] == 7
    shards = [layer.weight.chunk(4)[dist.get_rank()] for layer in names["mlp"].values()]
    assert_equal(names["fused"].local, torch.cat(shards))
