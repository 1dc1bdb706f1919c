"""How the contexts behind tessera.torch begin and end."""

import datetime
import os
import threading
import time

import pytest
import tessera
import tessera.torch
import torch
import torch.distributed as dist
from tensors import WHOLE, assert_same, mesh_of, split
from tessera.torch import WeightSync, redistribute
from torch.distributed.tensor import Shard


def test_half_of_the_ranks_need_not_call(rank):
    mesh = mesh_of((2, 3))
    if rank >= 2:
        source = split(WHOLE, mesh, [Shard(0)])
        assert torch.equal(redistribute(source).to_local(), WHOLE)
        with pytest.raises(tessera.MismatchError, match=r"the job's ranks \[2, 3\]"):
            redistribute(source, mesh, [Shard(rank - 2)])


@pytest.mark.parametrize("peer_memory", [True, False])
def test_default_group_without_gloo(monkeypatch, rows, columns, line, peer_memory):
    monkeypatch.setattr("tessera.torch._transport.gloo_backend", lambda: None)
    tessera.torch.init(tessera.Options(peer_memory=peer_memory))
    assert_same(redistribute(rows, line, [Shard(1)]), columns)


def test_shutdown_ends_the_threads(rows):
    before = set(threading.enumerate())
    redistribute(rows)
    threads = set(threading.enumerate()) - before
    assert threads
    dist.barrier()
    tessera.torch.shutdown()
    for thread in threads:
        thread.join(20)
        assert not thread.is_alive()


def test_deadline_then_a_fresh_start(monkeypatch, rows, rank):
    """Rank 0's abandoned transfers outlast the group's own time-out, and must not close it."""
    dist.barrier()
    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    backend = group._get_backend(torch.device("cpu"))
    monkeypatch.setattr("tessera.torch._transport.gloo_backend", lambda: backend)
    tessera.torch.init(tessera.Options(timeout=3.5, peer_memory=False))
    if rank == 0:
        with pytest.raises(tessera.DeadlineError, match="waiting for ranks 1, 2, 3"):
            redistribute(rows)
    dist.barrier()
    tessera.torch.init()
    assert torch.equal(redistribute(rows).to_local(), WHOLE)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_leaves_the_context_alone(rows, rank):
    redistribute(rows)
    if rank == 0 and (child := os.fork()) == 0:
        try:
            redistribute(rows)
        except tessera.InvalidError:
            refused = True
        else:
            refused = False
        tessera.torch.shutdown()
        os._exit(not refused)
    if rank == 0:
        assert os.waitpid(child, 0)[1] == 0
        time.sleep(0.1)  # For the others to look at this rank's state.
    assert torch.equal(redistribute(rows).to_local(), WHOLE)


@pytest.mark.parametrize("independent", [False, True])
def test_a_run_advances_while_another_context_waits(line, rank, independent):
    """Rank 1 needs rank 0's weights, more than a mailbox holds, before it joins rank 0's move."""
    tessera.torch.init(tessera.Options(timeout=20))
    whole, pair = torch.arange(4e6).view(-1, 4), split(WHOLE, mesh_of((0, 1)), [Shard(0)])
    target = {"w": torch.zeros_like(whole)}
    sync = WeightSync({"w": split(whole, line, [Shard(1)])}, target, independent=independent)
    sync.start()
    if rank != 0:
        sync.wait()
    assert rank > 1 or torch.equal(redistribute(pair).to_local(), WHOLE)
    sync.wait()
    assert torch.equal(target["w"], whole)
