"""A rank that dies or fails is named on every other, over Gloo as over shared memory."""

import os
import re
import signal

import pytest
import tessera
import tessera.torch
import torch
import torch.distributed as dist
from jobs import PROCESSES, run_job
from tessera.torch import WeightSync, _transport, redistribute
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Shard, distribute_tensor

SIZE = 5
GLOO, MIXED = {"peer_memory": False}, {"ranks_per_node": 2}


def lose_a_rank(rank, victim, fault, options, call, survivors):
    """With a barrier of `survivors`, none exits, which would break its connections, before all
    have heard. Without, each exits as soon as it has."""
    if options.pop("own_back_end", False):
        _transport.gloo_backend = lambda: None
    context = tessera.torch.init(tessera.Options(timeout=30, **options))
    rows = distribute_tensor(torch.ones(10, 10), DeviceMesh("cpu", list(range(SIZE))), [Shard(0)])
    sync = WeightSync({"w": rows}, {"w": torch.zeros(10, 10)})
    calls = {
        "sync": sync.run,
        "redistribute": lambda: redistribute(rows),
        "check_once": lambda: redistribute(rows, check_once=True),
    }
    calls[call]()
    dist.barrier()
    if rank == victim and fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == victim and fault == "aborts":
        context.abort("out of luck")
    try:
        calls[call]()
    except tessera.Error as error:
        if survivors is not None:
            survivors.wait(100)
        return type(error), str(error)


@pytest.mark.parametrize(
    ("victim", "options", "call", "linger"),
    [
        (3, GLOO, "redistribute", True),
        (0, GLOO, "redistribute", False),
        (4, GLOO, "sync", True),
        (2, GLOO, "check_once", False),
        (3, MIXED, "redistribute", True),
        (1, MIXED, "sync", False),
        (2, GLOO | {"own_back_end": True}, "redistribute", True),
    ],
)
def test_every_survivor_names_the_dead_rank(tmp_path, victim, options, call, linger):
    survivors = PROCESSES.Barrier(SIZE - 1) if linger else None
    results = run_job(tmp_path, SIZE, lose_a_rank, victim, "killed", options, call, survivors)
    assert results.pop(victim) == -signal.SIGKILL
    for kind, message in results:
        assert issubclass(kind, tessera.PeerError), message
        assert issubclass(kind, tessera.SystemFailureError), "as 1.0 raised"
        named = re.findall(r"rank (\d+) (?:\(process \d+\) )?has died", message)
        assert named == [str(victim)], message


@pytest.mark.parametrize("options", [GLOO, MIXED])
def test_every_rank_hears_why_one_aborted(tmp_path, options):
    everyone = PROCESSES.Barrier(SIZE)
    results = run_job(tmp_path, SIZE, lose_a_rank, 3, "aborts", options, "redistribute", everyone)
    assert results.pop(3)[0] is tessera.PeerLostError
    for kind, message in results:
        assert kind is tessera.PeerLostError, message
        assert "rank 3 failed: out of luck" in message


def wait_in_a_chain(rank, done):
    """Rank 0 waits for rank 1, which waits for rank 2, which makes no call."""
    context = tessera.torch.init(tessera.Options(timeout=8 if rank == 1 else 4, peer_memory=False))
    source, target = (tessera.Layout(tessera.Mesh([1], [r]), [4]) for r in (rank + 1, rank))
    dist.barrier()
    try:
        if rank < 2:
            context.reshard([tessera.Move(source, target)], [None], [torch.empty(4)])
    except tessera.Error as error:
        return type(error), str(error)
    finally:
        done.wait(100)


def test_a_deadline_names_the_end_of_a_chain_of_waits(tmp_path):
    for kind, message in run_job(tmp_path, 3, wait_in_a_chain, PROCESSES.Barrier(3))[:2]:
        assert kind is tessera.DeadlineError, message
        assert message.endswith("waiting for rank 2")


def lose_the_server(rank, options, in_flight):
    """Ranks 0 and 1 train, and rank 2 serves until it is killed."""
    tessera.torch.init(tessera.Options(timeout=30, **options))
    whole, trainers = torch.arange(36.0).view(6, 6), DeviceMesh("cpu", [0, 1])
    rows = distribute_tensor(whole, trainers, [Shard(0)], src_data_rank=None)
    sync = WeightSync({"w": rows}, {"w": torch.zeros(6, 6)} if rank == 2 else None)
    sync.run()
    dist.barrier()
    if rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    results = [redistribute(rows).to_local()]
    with pytest.raises(tessera.PeerError, match="rank 2"):
        sync.start()
        for _ in range(200 * in_flight):
            results.append(redistribute(rows).to_local())
        sync.wait()
    results.append(redistribute(rows).to_local())
    with tessera.torch.enable():
        results.append(rows.full_tensor())
    return all(torch.equal(result, whole) for result in results)


@pytest.mark.parametrize(("options", "in_flight"), [({}, False), ({}, True), (GLOO, True)])
def test_the_trainers_outlive_a_dead_server(tmp_path, options, in_flight):
    assert run_job(tmp_path, 3, lose_the_server, options, in_flight) == [
        True,
        True,
        -signal.SIGKILL,
    ]
