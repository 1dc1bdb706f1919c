"""Folders of torch.distributed.checkpoint: load() reads them, and DCP takes Sharded entries."""

import os
import pickle

import pytest
import tessera
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tensors import LAYOUTS, MESHES, NUMBERED, mesh_of, shard_of, small_model, split, wholes_of
from tessera.torch import Sharded, load
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.tensor import Shard
from torch.distributed.tensor.placement_types import _StridedShard


def sharded_state(whole):
    return {name: shard_of(whole, layout) for name, layout in LAYOUTS.items()}


def assert_filled(state, whole=NUMBERED):
    for name, entry in state.items():
        assert type(entry) is Sharded
        assert torch.equal(entry.local, shard_of(whole, entry.layout).local), name


def test_dcp_saves_and_loads_sharded_entries(folder):
    state = {"model": sharded_state(NUMBERED), "list": [shard_of(NUMBERED, LAYOUTS["cyclic"])]}
    dcp.save(state | {"step": 7}, checkpoint_id=folder)
    assert_filled(state["model"])
    wholes = {"model": {name: torch.zeros(12, 10) for name in LAYOUTS}, "list": [NUMBERED * 0]}
    dcp.load(wholes, checkpoint_id=folder)
    assert all(torch.equal(w, NUMBERED) for w in [*wholes["model"].values(), *wholes["list"]])

    names = list(LAYOUTS)  # Each is read under the next one's layout.
    shifted = dict(zip(names[1:] + names[:1], sharded_state(NUMBERED * 0).values(), strict=True))
    state = {"model": shifted, "step": 0}
    dcp.load(state, checkpoint_id=folder)
    assert_filled(state["model"])
    assert state["step"] == 7


@pytest.mark.parametrize("writer", [None, dcp.FileSystemWriter])
def test_dcp_stages_sharded_entries(folder, writer):
    state = sharded_state(NUMBERED)
    saving = dcp.async_save(state, checkpoint_id=folder, storage_writer=writer and writer(folder))
    state["cyclic"].local.zero_()
    saving.result()
    load(state, folder)
    assert_filled(state)


def test_dcp_refuses_partial(folder):
    terms = Sharded(torch.ones(3), tessera.Layout(tessera.Mesh([4]), [3], "P"))
    with pytest.raises(dcp.CheckpointException, match="DCP cannot hold"):
        dcp.save({"terms": terms}, checkpoint_id=folder)


def test_load_fills_any_layout(folder, line, transport):
    grid = split(NUMBERED, mesh_of(MESHES[1]), [Shard(0), Shard(1)])
    transposed = NUMBERED.t().contiguous().t()
    others = {"strided": split(NUMBERED, line, [Shard(1)]), "transposed": transposed}
    dcp.save(dict.fromkeys(LAYOUTS, grid) | others, checkpoint_id=folder)
    state = sharded_state(torch.zeros(12, 10, dtype=torch.float64))
    strided = split(NUMBERED * 0, line, [_StridedShard(0, split_factor=3)])
    others = {"strided": strided, "transposed": torch.zeros(12, 10)}
    load(state | others, folder, scratch_limit=1 << 16)
    assert_filled(state, NUMBERED.double())
    assert torch.equal(strided.to_local(), NUMBERED[dist.get_rank() :: 4])
    assert torch.equal(others["transposed"], NUMBERED)


def test_a_fresh_optimiser_resumes(folder):
    model = small_model(0, sharded=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.03, betas=(0.8, 0.9))
    model(torch.randn(4, 5)).square().sum().backward()
    optimizer.step()
    weights, state = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": state}, checkpoint_id=folder)
    whole = small_model(1)
    fresh = torch.optim.AdamW(whole.parameters())
    load({"model": whole, "optimizer": fresh}, folder)
    torch.testing.assert_close(dict(whole.state_dict()), wholes_of(model), rtol=0, atol=0)
    assert (fresh.param_groups[0]["lr"], fresh.param_groups[0]["betas"]) == (0.03, (0.8, 0.9))
    for ours, theirs in zip(whole.parameters(), model.parameters(), strict=True):
        expected = optimizer.state[theirs]["exp_avg_sq"].full_tensor()
        assert torch.equal(fresh.state[ours]["exp_avg_sq"], expected)


def remove(folder):
    (folder / "__2_0.distcp").unlink()


def shorten(folder):
    os.truncate(folder / "__2_0.distcp", (folder / "__2_0.distcp").stat().st_size - 1)


def change_a_byte(folder):
    data = bytearray((folder / "__2_0.distcp").read_bytes())
    data[data.index(NUMBERED[6].numpy().tobytes()) + 2] ^= 1
    (folder / "__2_0.distcp").write_bytes(data)


def edit_metadata(change):
    def damage(folder):
        metadata = dcp.FileSystemReader(folder).read_metadata()
        change(metadata)
        (folder / ".metadata").write_bytes(pickle.dumps(metadata))

    return damage


def leave_the_folder(metadata):
    next(iter(metadata.storage_data.values())).relative_path = "../other"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (remove, r"__2_0\.distcp, which holds w: the file is missing"),
        (shorten, r"__2_0\.distcp, which holds w: the file has \d+ bytes"),
        (change_a_byte, r"__2_0\.distcp, which holds w: .* checksum"),
        (edit_metadata(lambda m: m.state_dict_metadata["w"].chunks.pop()), "shards of w .* 90 "),
        (edit_metadata(leave_the_folder), "holds w: the path leaves the folder"),
        (lambda folder: (folder / ".metadata").unlink(), r"\.metadata: the file is missing"),
        (lambda folder: os.truncate(folder / ".metadata", 50), r"\.metadata: cannot be read"),
    ],
)
def test_damage_is_an_error_on_all_ranks(folder, line, rank, damage, message):
    dcp.save({"w": split(NUMBERED, line, [Shard(0)])}, checkpoint_id=folder)
    if rank == 0:
        damage(folder)
    dist.barrier()
    target = split(NUMBERED * 0, line, [Shard(0)])
    with pytest.raises(tessera.Error, match=message):
        load({"w": target}, folder)
    assert not target.to_local().any()
