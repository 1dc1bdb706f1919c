"""native_reductions and check_once."""

import pytest
import tessera
import tessera.torch
import torch
import torch.distributed as dist
from tensors import assert_same, random_dtensor
from tessera.torch import WeightSync, redistribute
from torch.distributed.tensor import Partial, Shard


@pytest.mark.parametrize("option", ["native_reductions", "check_once"])
def test_values_and_gradients(transport, line, option):
    for seed in range(3):
        terms = random_dtensor([6, 8], line, [Partial()], seed).bfloat16().requires_grad_()
        result = redistribute(terms, line, [Shard(1)], **{option: True})
        assert_same(result, terms.redistribute(line, [Shard(1)]))
        result.backward(result.detach())
        assert torch.equal(terms.grad.to_local(), terms.full_tensor())


@pytest.mark.parametrize("option", ["native_reductions", "check_once"])
def test_ranks_must_agree_on_an_option(line, rank, option):
    terms = random_dtensor([6, 8], line, [Partial()])
    with pytest.raises(tessera.MismatchError, match=option):
        redistribute(terms, **{option: rank == 1})


def test_weight_sync_with_native_reductions(line, rank):
    source, target = {"w": random_dtensor([6, 8], line, [Partial()])}, {"w": torch.zeros(6, 8)}
    WeightSync(source, target, native_reductions=True).run()
    assert torch.equal(target["w"], source["w"].full_tensor())
    with pytest.raises(tessera.MismatchError, match="native_reductions"):
        WeightSync(source, target, native_reductions=rank == 1)


@pytest.mark.parametrize("fault", ["shape", "type", "placement"])
def test_a_bad_argument_with_check_once_fails_the_context(rows, line, rank, fault):
    context = tessera.torch.init(tessera.Options(timeout=60, ranks_per_node=2))
    arguments = {"placements": [Shard(1)], "check_once": True}
    redistribute(rows, **arguments)
    dist.barrier()
    change, error, message = {
        "shape": ({"out": torch.zeros(1, 1)}, tessera.InvalidError, "has shape"),
        "type": ({"out": "text"}, TypeError, "out must be"),
        "placement": ({"placements": [Shard(5)]}, tessera.InvalidError, "does not fit"),
    }[fault]
    with pytest.raises(error if rank == 1 else tessera.PeerError, match=message):
        redistribute(rows, **(arguments | change if rank == 1 else arguments))
    assert context.failed
