"""Weights that move while their ranks do other things."""

import time

import pytest
import tessera
import tessera.torch
import torch
import torch.distributed as dist
from tensors import assert_same
from tessera.torch import WeightSync, redistribute
from torch.distributed.tensor import Shard

COUNT = 8 << 20  # 32 MiB of floats.
paths = pytest.mark.parametrize("peer_memory", [True, False], ids=["shared memory", "Gloo"])


def weights_from_rank_0(rank, count, **options):
    expected = torch.arange(count, dtype=torch.float32)
    weight = expected.clone() if rank == 0 else torch.zeros(count)
    sides = ({"w": weight}, None) if rank == 0 else (None, {"w": weight})
    return WeightSync(*sides, **options), weight, expected


@paths
@pytest.mark.parametrize("snapshot", [False, None])
def test_32_mib_arrive_while_the_ranks_sleep(rank, peer_memory, snapshot):
    options = tessera.Options(timeout=60, peer_memory=peer_memory, progress_thread=True)
    context = tessera.torch.init(options)
    assert context.path(rank ^ 1).name == ("shared_memory" if peer_memory else "transport")
    sync, weight, expected = weights_from_rank_0(rank, COUNT)
    if rank == 0:
        sync.start(snapshot=snapshot)
    if rank == 0 and snapshot is None:
        weight.zero_()
    dist.barrier()
    if rank != 0:
        sync.start()
        for _ in range(600):
            if torch.equal(weight, expected):
                break
            time.sleep(0.1)
        assert torch.equal(weight, expected)
    dist.barrier()  # No rank has called Tessera since its start().
    sync.wait()


@paths
@pytest.mark.parametrize("thread", [False, True])
def test_a_slow_independent_sync_holds_up_no_other_move(rank, line, rows, peer_memory, thread):
    tessera.torch.init(tessera.Options(timeout=60, peer_memory=peer_memory, progress_thread=thread))
    sync, weight, expected = weights_from_rank_0(rank, 1 << 20, independent=True)
    if rank < 2:
        sync.start()
    for _ in range(3):
        assert_same(redistribute(rows, line, [Shard(1)]), rows.redistribute(line, [Shard(1)]))
    if rank < 2:
        assert not sync.test()
    dist.barrier()
    if rank >= 2:
        sync.start()
    sync.wait()
    assert torch.equal(weight, expected)
