"""DTensor's own moves under enable(), against the same program without it."""

import datetime
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tessera
import tessera.torch
import torch
import torch.distributed as dist
from tensors import (
    MESHES,
    WHOLE,
    assert_same,
    mesh_of,
    random_dtensor,
    random_placements,
    random_shape,
    split,
    values,
)
from tessera.torch import disable, enable, report
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts


@pytest.fixture(autouse=True)
def fresh_counts():
    report(reset=True)
    yield
    disable()


def paths():
    """The reason for each move since the last call, or "tessera"."""
    return [m.reason or m.path for m in report(reset=True).moves for _ in range(m.calls)]


def both_ways(function):
    expected = function()
    with enable():
        return function(), expected


class Collectives(TorchDispatchMode):
    """Adds up the bytes that PyTorch's collectives bring to this rank."""

    calls = received = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if any(issubclass(kind, DTensor | AsyncCollectiveTensor) for kind in types):
            return NotImplemented
        result, name = operator(*args, **kwargs or {}), str(operator)
        if "all_gather" in name or "reduce_scatter" in name:
            self.received += abs(result.nbytes - args[0].nbytes)
        elif "all_reduce" in name:
            size = dist.distributed_c10d._resolve_process_group(args[2]).size()
            self.received += 2 * (size - 1) * result.numel() // size * result.itemsize
        else:
            return result
        self.calls += 1
        return result


def test_random_moves_and_their_bytes():
    rng, taken = random.Random(1), 0
    for seed in range(80):
        mesh, shape = mesh_of(rng.choice(MESHES)), random_shape(rng)
        op = rng.choice(["sum", "avg", "max", "min", "product"])
        source = random_dtensor(shape, mesh, random_placements(rng, mesh, len(shape), op), seed)
        target = [
            old if old.is_partial() and rng.random() < 0.3 else new
            for old, new in zip(
                source.placements, random_placements(rng, mesh, len(shape), None), strict=True
            )
        ]
        with Collectives() as stock:
            expected = source.redistribute(mesh, target)
        with enable(), Collectives() as left:
            actual = source.redistribute(mesh, target)
        assert_same(actual, expected)
        assert actual._spec == expected._spec and left.calls == 0
        assert actual.to_local().is_contiguous() or not stock.calls
        moves = report(reset=True).moves
        assert sum(move.pytorch_recv_bytes for move in moves) == stock.received
        taken += sum(move.calls for move in moves if move.path == "tessera")
    assert taken > 40


def test_implicit_and_backward_moves():
    mesh = mesh_of(MESHES[1])

    def step():
        local = values([3, 8], dist.get_rank() // 2).requires_grad_()
        left = DTensor.from_local(local, mesh, [Shard(0), Replicate()])
        right = split(values([8, 6], 1), mesh, [Shard(0), Shard(1)]).requires_grad_()
        hidden = (left @ right).relu()
        loss = (hidden @ hidden).sum().full_tensor()
        loss.backward()
        return loss, local.grad, right.grad.to_local()

    expected = step()
    with enable(), Collectives() as left:
        actual = step()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert left.calls == 0 and paths().count("tessera") >= 4


def test_a_differentiated_backward_pass_keeps_its_graph(line):
    def second_gradient():
        local = values([2, 4], dist.get_rank()).requires_grad_()
        whole = DTensor.from_local(local, line, [Shard(0)]).full_tensor()
        (first,) = torch.autograd.grad(whole.pow(3).sum(), local, create_graph=True)
        return torch.autograd.grad(first.pow(2).sum(), local)

    torch.testing.assert_close(*both_ways(second_gradient), rtol=0, atol=0)


def test_the_rest_of_the_mesh_is_left_alone(rank):
    """The rows of the mesh have lengths of their own and copies that differ, or make no call."""
    mesh, row = mesh_of(MESHES[1]), rank // 2

    def run():
        terms = values([3 + row, 4], rank)
        results = [
            DTensor.from_local(terms, mesh, [outer, Partial()]).redistribute(
                mesh, [outer, Shard(1)]
            )
            for outer in (Shard(0), Replicate())
            for _ in range(1 + row)
        ]
        return [result.to_local() for result in results]

    torch.testing.assert_close(*both_ways(run), rtol=0, atol=0)
    assert paths() == ["tessera"] * 2 * (1 + row)


@pytest.mark.parametrize(
    ("ranks", "placements", "length", "path"),
    [
        (MESHES[1], [_StridedShard(0, split_factor=2), Shard(0)], 8, "tessera"),
        (MESHES[1], [_StridedShard(0, split_factor=2), Shard(0)], 7, "an irregular strided shard"),
        (MESHES[0], [_StridedShard(0, split_factor=3)], 12, "an irregular strided shard"),
    ],
)
def test_strided_shards(ranks, placements, length, path):
    mesh = mesh_of(ranks)
    source = split(values([length, 4]), mesh, placements)
    for outer in Replicate(), Shard(1):
        target = [outer, *placements[1:]]
        assert_same(*both_ways(lambda target=target: source.redistribute(mesh, target)))
    assert paths() == [path] * 2


def test_what_stays_with_pytorch(line, rank):
    table = split(values([8, 4]), line, [Shard(0)])
    tokens, copies = split(torch.tensor([7, 0, 3]), line, [Replicate()]), split(WHOLE, line, None)
    terms = random_dtensor(WHOLE.shape, line, [Partial()])
    bits = DTensor.from_local(torch.tensor([1 << rank]), line, [Partial("bor")])
    flags = DTensor.from_local(torch.tensor([rank == 1]), line, [Partial("max")])
    short = DTensor.from_local(values([2], rank), line, [Partial()], shape=(3,), stride=(1,))
    with torch.device("meta"):
        empty = DTensor.from_local(torch.empty(2), line, [Shard(0)], shape=(8,), stride=(1,))
    cases = {
        "_MaskPartial is PyTorch's own": lambda: torch.embedding(table, tokens).full_tensor(),
        "_NormPartial is PyTorch's own": lambda: table.norm().full_tensor(),
        "PyTorch chooses the terms of a Partial": lambda: terms + copies,
        "no communication": lambda: copies.redistribute(line, [Shard(0)]),
        "a reduction by bor": bits.full_tensor,
        "a reduction of torch.bool": flags.full_tensor,
        "a local tensor that does not fit its spec": short.full_tensor,
        "a strided tensor on meta": lambda: torch.tensor(empty.full_tensor().shape),
    }
    for reason, function in cases.items():
        pair = [t.to_local() if isinstance(t, DTensor) else t for t in both_ways(function)]
        assert torch.equal(*pair) and set(paths()) == {reason}


@pytest.mark.parametrize("ranks", [(2, 0, 3, 1), ((0, 3), (2, 1))])
def test_ranks_that_do_not_ascend(ranks):
    """distribute_tensor scatters in the group's order, which only PyTorch's gather undoes."""
    mesh = mesh_of(ranks)
    rows = distribute_tensor(values([8, 4]), mesh, [Shard(0)] * mesh.ndim)
    assert torch.equal(*both_ways(rows.full_tensor))
    assert paths() == ["a mesh whose ranks do not ascend"]


def test_a_gather_that_only_an_axis_of_one_rank_calls_for():
    mesh = mesh_of(MESHES[2])
    source = split(WHOLE, mesh, [Shard(0), Shard(0)])
    assert_same(*both_ways(lambda: source.redistribute(mesh, [Replicate(), Shard(0)])))


def test_selective_checkpointing_keeps_its_policy(line, rank):
    def gradient():
        local = values([2, 4], rank).requires_grad_()
        result = checkpoint(
            lambda x: DTensor.from_local(x, line, [Shard(0)]).full_tensor().square(),
            local,
            use_reentrant=False,
            context_fn=lambda: create_selective_checkpoint_contexts(lambda *_, **__: True),
        )
        return torch.autograd.grad(result.sum(), local)[0]

    assert torch.equal(*both_ways(gradient))
    assert set(paths()) == {"selective checkpointing", "no communication"}


def test_threads_with_groups_of_their_own(line, rank):
    """The meshes are equal, and the ranks reach them in different orders."""

    def add_up(mesh, term):
        time.sleep(0.1 * ((rank + term) % 2))
        return DTensor.from_local(torch.tensor(term), mesh, [Partial()]).full_tensor().item()

    meshes = line, dist.DeviceMesh.from_group(dist.new_group(), "cpu")
    with enable(), ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            assert list(pool.map(add_up, meshes, [1, 2])) == [4, 8]
    assert set(paths()) == {"tessera"}


def test_one_misfit_sends_every_rank_to_pytorch(line, rank):
    local = values([2, 3], rank)
    local = local.view(3, 2) if rank == 1 else local
    terms = DTensor.from_local(local, line, [Partial()], shape=(2, 3), stride=(3, 1))
    assert torch.equal(*both_ways(terms.full_tensor))
    assert paths() == ["a local tensor that does not fit its spec"]


def test_pytorchs_refusals_remain(rows):
    with enable(), pytest.raises(NotImplementedError, match="Cross device mesh"):
        rows.redistribute(mesh_of(MESHES[1]), [Shard(0), Shard(1)])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int64, torch.complex64])
def test_dtypes_casts_and_views(line, dtype):
    source = split(WHOLE.to(dtype), line, [Shard(0)]).t().conj()
    assert_same(*both_ways(lambda: source.redistribute(line, [Shard(0)])))
    terms = random_dtensor([6, 8], line, [Partial()])
    assert_same(
        *both_ways(lambda: terms.redistribute(line, [Replicate()], forward_dtype=torch.float64))
    )
    assert paths() == ["tessera"] * 2


def test_async_op_gives_what_pytorch_gives(line):
    kinds = [Shard(0), Shard(1), Replicate()]
    for before, after in itertools.product([*kinds, Partial()], kinds):
        source = random_dtensor([8, 8], line, [before])
        actual, expected = both_ways(
            lambda source=source, after=after: source.redistribute(line, [after], async_op=True)
        )
        assert type(actual._local_tensor) is type(expected._local_tensor), (before, after)
        assert_same(actual, expected)


def test_async_op_waits_for_no_peer(line, rank):
    terms = random_dtensor([6, 8], line, [Partial()])
    expected, token = terms.full_tensor(), torch.zeros(1)
    with enable():
        terms.full_tensor()  # The ranks connect.
        if rank == 1:
            dist.recv(token, 0)
        first, second = (terms.redistribute(line, [Replicate()], async_op=True) for _ in range(2))
        terms.to_local().zero_()
        if rank == 0:
            dist.send(token, 1)
        assert not terms.full_tensor().any()
    assert torch.equal(second.to_local(), expected) and torch.equal(first.to_local(), expected)


def test_a_failure_reaches_whoever_uses_the_result(line, rank):
    tessera.torch.init(tessera.Options(timeout=1))
    terms = random_dtensor([6, 8], line, [Partial()])
    with enable():
        terms.full_tensor()
        if rank == 0:
            result = terms.redistribute(line, [Replicate()], async_op=True)
            with pytest.raises(tessera.DeadlineError):
                result.to_local() + 1


def test_the_groups_timeout_holds(rank):
    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    mesh = dist.DeviceMesh.from_group(group, "cpu", mesh_dim_names=("brief",))
    rows = split(WHOLE, mesh, [Shard(0)])
    with enable():
        dist.barrier()
        rows.full_tensor()
        if rank == 0:
            with pytest.raises(tessera.DeadlineError, match="3 s"):
                rows.full_tensor()


def test_across_hosts_only_large_savings_are_taken(line):
    tessera.torch.init(tessera.Options(ranks_per_node=2))
    small, large = split(WHOLE, line, [Shard(0)]), split(values([1024, 2048]), line, [Shard(0)])
    for source, target, path in [
        (large, Replicate(), "little to save across hosts"),
        (small, Shard(1), "little to save across hosts"),
        (large, Shard(1), "tessera"),
    ]:
        for expected in "the first of its shape" if path == "tessera" else path, path, path:
            assert_same(*both_ways(lambda s=source, t=target: s.redistribute(line, [t])))
            assert paths() == [expected]
    mesh = mesh_of(MESHES[1])
    within = split(WHOLE, mesh, [Shard(0), Shard(1)])
    assert_same(*both_ways(lambda: within.redistribute(mesh, [Shard(0), Replicate()])))
    assert paths() == ["tessera"]


def test_the_report(line):
    rows = split(values([8, 8]), line, [Shard(0)])
    with enable():
        for _ in range(3):
            rows.redistribute(line, [Shard(1)])
        split(WHOLE, line, None).redistribute(line, [Shard(0)])
    rows.full_tensor()
    assert str(report()).splitlines() == [
        "mesh  move          calls  bytes  PyTorch's bytes  path",
        "4     S(0) -> S(1)      3    144              576  tessera",
        "4     R -> S(0)         1      0                0  pytorch: no communication",
    ]
    assert report(reset=True).moves and not report().moves
