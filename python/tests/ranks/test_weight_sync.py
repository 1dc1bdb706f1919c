"""WeightSync, and its example."""

import runpy
from pathlib import Path

import pytest
import tessera
import torch
import torch.distributed as dist
from tensors import MESHES, assert_same, mesh_of, split, values
from tessera.torch import Sharded, WeightSync
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

WEIGHTS = {"qkv": values([12, 5], 1), "bias": values([3], 2), "scale": values([], 3)}


def sharded(ranks, dim, dtype=torch.float32):
    def placement(whole):
        return Shard(dim % whole.ndim) if whole.ndim else Replicate()

    mesh = mesh_of(ranks)
    return {
        name: split(w.to(dtype, copy=True), mesh, [placement(w)]) for name, w in WEIGHTS.items()
    }


def zeroed(state):
    for entry in state.values():
        entry.to_local().zero_()
    return state


def test_disjoint_ranks_with_a_cast_every_step(transport, rank):
    source, target = sharded((0, 1), 0), zeroed(sharded((2, 3), 1, torch.bfloat16))
    expected = sharded((2, 3), 1, torch.bfloat16)
    sync = WeightSync(*((source, None) if rank < 2 else (None, target)), scratch_limit=1 << 20)
    assert len(sync.plan.steps) <= 2
    for _ in range(3):
        sync.run()
        for name in WEIGHTS:
            assert_same(target[name], expected[name])
            source[name].to_local().add_(1)
            expected[name].to_local().add_(1)


def test_new_state_dicts_and_overlap():
    source, target = sharded(MESHES[0], 0), sharded(MESHES[0], 1)
    sync = WeightSync(zeroed(sharded(MESHES[0], 0)), target)
    fresh = zeroed(sharded(MESHES[0], 1))
    with pytest.raises(tessera.InvalidError, match="the source has no qkv"):
        sync.run({})
    sync.start(source, fresh)
    while not sync.test():
        pass
    for name in WEIGHTS:
        assert_same(fresh[name], target[name])


def test_replicas_of_several_kinds(rank):
    """Two copies of a two-rank trainer feed a two-rank server and two one-rank servers."""
    source = [sharded(ranks, 0) for ranks in [(0, 1), (2, 3)]][rank // 2]
    whole = {name: torch.zeros_like(weight) for name, weight in WEIGHTS.items()}
    halves = zeroed(sharded((0, 1), 1))
    sync = WeightSync(source, halves if rank < 2 else whole)
    sync.run()
    assert len(sync.plan.moves) == 2 * len(WEIGHTS)
    for name, expected in sharded((0, 1), 1).items():
        assert_same(halves[name], expected)
        assert rank < 2 or torch.equal(whole[name], WEIGHTS[name])


def test_fused_layout_tied_weights_and_a_subgroup(rank):
    group = dist.new_group([1, 3])
    if rank not in (1, 3):
        with pytest.raises(tessera.InvalidError, match="not in the group"):
            WeightSync(None, None, group=group)
        return
    placement = tessera.Shard(0, sections=[8, 2, 2], block=2, repeat=True)
    layout = tessera.Layout(tessera.Mesh([2], [3, 1]), [12, 5], [placement])
    entry = Sharded(torch.nn.Parameter(torch.zeros(8, 5)), layout)
    sync = WeightSync(WEIGHTS if rank == 1 else None, {"qkv": entry, "tied": entry}, group=group)
    sync.run()
    queries = WEIGHTS["qkv"][:4] if rank == 3 else WEIGHTS["qkv"][4:8]
    assert torch.equal(entry.local, torch.cat([queries, WEIGHTS["qkv"][8:]]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda target: target.update(extra=torch.zeros(1)), "no rank has a source for extra"),
        (lambda target: target.pop("bias"), "has the target bias, but rank 2 does not"),
        (lambda target: target.update(qkv=target["qkv"].half()), "rank 2 differ .* target qkv"),
        (lambda target: target.update(qkv="weights"), "qkv: expected a tensor"),
        (
            lambda target: target["qkv"]._local_tensor.resize_(3),
            r"qkv: the target has shape \(3,\)",
        ),
    ],
)
def test_one_rank_at_fault_fails_all(rank, spoil, message):
    target = sharded(MESHES[0], 1)
    if rank == 2:
        spoil(target)
    with pytest.raises((tessera.Error, TypeError), match=message):
        WeightSync(sharded(MESHES[0], 0), target)


def test_a_run_refuses_state_dicts_that_are_laid_out_anew():
    line, flat = mesh_of(MESHES[0]), torch.zeros(6)
    whole = split(WEIGHTS["bias"], line, [Replicate()])
    sync = WeightSync({"bias": whole}, dict.fromkeys(["bias", "tied"], flat[3:]))
    terms = DTensor.from_local(whole.to_local(), line, [Partial()])
    with pytest.raises(tessera.InvalidError, match=r"source bias is .*\[P\].* but was .*\[R\]"):
        sync.run({"bias": terms})
    with pytest.raises(tessera.InvalidError, match="tied is no longer tied to bias"):
        sync.run(target={"bias": flat[3:], "tied": flat[:3]})
    sync.run()
    assert torch.equal(flat[3:], WEIGHTS["bias"])
    flat.untyped_storage().resize_(0)
    with pytest.raises(tessera.InvalidError, match="has been freed"):
        sync.run()


def test_example(capsys, rank):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    config = GPT2Config(n_embd=24, n_head=3, n_layer=2, vocab_size=101, initializer_range=0.5)
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/weight_sync.py"))
    example["train_and_serve"](GPT2LMHeadModel(config), steps=2)
    assert capsys.readouterr().out.count("28 weights moved") == (2 if rank == 3 else 0)
