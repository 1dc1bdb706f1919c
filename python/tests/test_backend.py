"""The "tessera" back end of torch.distributed: each call beside Gloo's, and work in flight."""

import datetime
import itertools
import os
import re
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import pytest
import tessera
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from jobs import run_job
from torch.distributed import ReduceOp
from torch.fx.experimental.proxy_tensor import make_fx

SIZE = 3
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.bool]
DTYPES += [torch.uint8, torch.int8, torch.int32, torch.int64]
OPS = [getattr(ReduceOp, op) for op in "SUM AVG PRODUCT MIN MAX BAND BOR BXOR".split()]
BRIEF = datetime.timedelta(milliseconds=100)


def run(directory, size, *bodies):
    """Each body asserts, with the back end as the default group."""
    assert run_job(directory, size, each, bodies, backend="tessera") == [None] * size


def each(rank, bodies):
    warnings.simplefilter("ignore", FutureWarning)
    for body in bodies:
        body(rank)
        dist.barrier()
    dist.destroy_process_group()


def values(rank, *shape, dtype=torch.float32):
    """Their sums, products and averages on three ranks are exact, and some are zero."""
    count = torch.Size(shape).numel()
    return ((torch.arange(count) * (rank + 1) + rank) % 3 * 3).view(shape).to(dtype)


def calls(rank, group, make):
    """Every collective that Gloo has. Yields each one's name and results."""
    given = {"group": group}
    dist.all_reduce(x := make(rank, 4, 2), **given)
    yield "all_reduce", x
    dist.all_reduce_coalesced(xs := [make(rank, 4, 2), make(rank, 1, 5)], **given)
    yield "all_reduce_coalesced", xs
    dist.broadcast(x := make(rank, 4, 2), 1, **given)
    yield "broadcast", x
    dist.reduce(x := make(rank, 4, 2), 2, **given)
    yield "reduce", x if rank == 2 else None
    dist.all_gather(xs := [make(7, 4, 2) for _ in range(SIZE)], make(rank, 4, 2), **given)
    yield "all_gather", xs
    dist.all_gather(xs := [make(rank, 4, 2) for _ in range(SIZE)], xs[1], **given)
    yield "all_gather from an output", xs
    lists = [[make(7, 4, 2), make(7, 1, 3)] for _ in range(SIZE)]
    dist.all_gather_coalesced(lists, [make(rank, 4, 2), make(rank, 1, 3)], **given)
    yield "all_gather_coalesced", lists
    dist.all_gather_single(x := make(7, 6, 2), make(rank, 2, 2), **given)
    yield "all_gather_single", x
    dist.all_gather_single(x := make(rank, 6, 2), x[2 * rank : 2 * rank + 2], **given)
    yield "all_gather_single in place", x
    dist.all_gather_single(x := make(rank, 0, 2), make(rank, 0, 2), **given)
    yield "all_gather_single of nothing", x
    dist.reduce_scatter_single(x := make(7, 2, 2), make(rank, 6, 2), **given)
    yield "reduce_scatter_single", x
    dist.reduce_scatter_single((x := make(rank, 6, 2))[:2], x, **given)
    yield "reduce_scatter_single into its input", x[:2]
    blocks = [make(rank + other, other + 1, 2) for other in range(SIZE)]
    dist.reduce_scatter(x := make(7, rank + 1, 2), blocks, **given)
    yield "reduce_scatter", x
    xs = [make(7, 4, 2) for _ in range(SIZE)] if rank == 1 else None
    dist.gather(make(rank, 4, 2), xs, 1, **given)
    yield "gather", xs
    blocks = [make(other, 4, 2) for other in range(SIZE)] if rank == 2 else None
    dist.scatter(x := make(7, 4, 2), blocks, 2, **given)
    yield "scatter", x
    dist.all_to_all_single(x := make(7, 6, 2), make(rank, 6, 2), **given)
    yield "all_to_all_single", x
    dist.all_to_all_single(
        x := make(7, 3, 2), make(rank, 3 * rank, 2), [0, 1, 2], [rank] * 3, group
    )
    yield "uneven all_to_all_single", x
    with dist._coalescing_manager(group):
        for x in (xs := [make(7, 6, 2), make(7, 3, 2)]):
            dist.all_gather_single(x, make(rank, len(x) // SIZE, 2), **given)
    yield "coalescing manager", xs
    yield (
        "functional",
        [
            functional.all_reduce(make(rank, 4, 2), "sum", group) + 0,
            functional.all_gather_single(make(rank, 4, 2), 1, group) + 0,
            functional.reduce_scatter_single(make(rank, 6, 2), "sum", 0, group) + 0,
            functional.all_to_all_single(make(rank, 6, 2).contiguous(), None, None, group) + 0,
        ],
    )


def strided(rank, *shape):
    return torch.full((*shape, 2), -1.0)[..., 0].copy_(values(rank, *shape))


def assert_same(ours, theirs):
    for (name, found), (_, expected) in zip(ours, theirs, strict=True):
        torch.testing.assert_close(
            found, expected, rtol=0, atol=0, msg=lambda m, n=name: f"{n}: {m}"
        )


def every_call(rank):
    gloo = dist.new_group(backend="gloo")
    assert (gloo.name(), dist.group.WORLD.name()) == ("gloo", "tessera")
    expected = list(calls(rank, gloo, values))
    for make in values, strided:
        assert_same(calls(rank, dist.group.WORLD, make), expected)
    hosts = dist.new_group(pg_options=tessera.Options(ranks_per_node=2))
    assert hosts.context.nodes == (0, 0, 1)
    assert_same(calls(rank, hosts, values), expected)
    for group in dist.group.WORLD, hosts:
        blocks = [torch.empty(other, 2) for other in range(SIZE)]
        dist.all_gather(blocks, values(rank, rank, 2), group)
        torch.testing.assert_close(blocks, [values(other, other, 2) for other in range(SIZE)])
        dist.all_to_all(blocks, [values(other, rank, 2) for other in range(SIZE)], group)
        torch.testing.assert_close(blocks, [values(rank, other, 2) for other in range(SIZE)])


def every_reduction(rank):
    gloo = dist.new_group(backend="gloo")
    for dtype, op in itertools.product(DTYPES, OPS):
        ours, theirs = (values(rank, 6, dtype=dtype) for _ in range(2))
        try:
            dist.all_reduce(theirs, op, gloo)
        except (RuntimeError, ValueError):
            continue
        dist.all_reduce(ours, op)
        assert torch.equal(ours, theirs), (dtype, op, ours, theirs)
    dist.all_reduce(sparse := values(rank, 4).to_sparse())
    assert torch.equal(sparse.to_dense(), sum(values(other, 4) for other in range(SIZE)))


def who_moves_the_data(rank):
    gloo = dist.group.WORLD._get_backend(torch.device("cpu"))
    before = gloo._get_sequence_number_for_group()
    list(calls(rank, dist.group.WORLD, values))
    assert gloo._get_sequence_number_for_group() == before
    dist.all_reduce(torch.ones(1, dtype=torch.int32), ReduceOp.BXOR)
    assert gloo._get_sequence_number_for_group() == before + 1


def objects_and_odd_tensors(rank):
    dist.all_gather_object(names := [None] * SIZE, "x" * rank)
    dist.broadcast_object_list(word := [{"from": rank}], 2)
    dist.scatter_object_list(mine := [None], names, 1)
    dist.gather_object(rank, ranks := [None] * SIZE if rank == 0 else None)
    assert (names, word, mine) == (["", "x", "xx"], [{"from": 2}], ["x" * rank])
    assert rank or ranks == [0, 1, 2]
    with torch.inference_mode():
        inferred = torch.ones(2, 2).t()
    waiting = functional.all_reduce(torch.ones(2), "max", dist.group.WORLD)
    for x in torch.tensor(1.0), torch.nn.Parameter(torch.ones(2, 2).t()), inferred, waiting:
        dist.all_reduce(x)
        assert x.eq(SIZE).all()
    work = dist.group.WORLD.allreduce(x := torch.tensor([rank]), op=ReduceOp.MAX)
    while not work.is_completed():
        time.sleep(0.001)
    assert x == 2
    with pytest.raises(ValueError, match="not 6"):
        dist.all_gather_single(torch.empty(5), torch.empty(2))
    with pytest.raises(RuntimeError, match="rank 0 started"):
        dist.all_reduce(torch.ones(101 + rank))
    dist.group.WORLD.monitored_barrier(datetime.timedelta(seconds=60))


def default_options(rank):
    """Rank 0 leaves them out, and must still meet the others."""
    group, x, joined = dist.group.WORLD, torch.ones(1), torch.empty(SIZE)
    group.reduce([x], *[dist.ReduceOptions()][:rank]).wait()
    group._allgather_base(joined, x, *[dist.distributed_c10d.AllgatherOptions()][:rank]).wait()
    assert joined.tolist() == [3, 1, 1]


def tracing(rank):
    def total(x):
        dist.all_reduce(copy := x.detach().clone())
        return (x * copy).sum()

    assert "c10d.allreduce_" in make_fx(total)(torch.ones(1)).code
    assert torch.func.grad(total)(torch.ones(1)) == SIZE
    with functional.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(x := strided(0, 2), async_op=True)
        assert torch.ops._c10d_functional.wait_tensor(x).tolist() == [0, 9]


def transfers(rank):
    after, before = (rank + 1) % SIZE, (rank - 1) % SIZE
    for count in 0, 3, 1 << 18:
        first, second = torch.empty(count), strided(0, count)
        batch = [
            dist.P2POp(dist.isend, values(rank, count), after, tag=1),
            dist.P2POp(dist.isend, strided(rank + 1, count), after, tag=2),
            dist.P2POp(dist.irecv, second, before, tag=2),
            dist.P2POp(dist.irecv, first, before, tag=1),
        ]
        for work in dist.batch_isend_irecv(batch):
            assert work.wait() and work.wait()
        torch.testing.assert_close([first, second], [values(before + i, count) for i in (0, 1)])
    if rank:
        dist.send(torch.tensor(rank), 0, tag=5)
        dist.send_object_list([{"rank": rank}], 0)
        dist.recv(torch.empty(1), 0)
        dist.send(torch.tensor(rank), 0)
        return
    word = torch.tensor(0)
    assert {(dist.recv(word, tag=5), int(word)) for _ in range(2)} == {(1, 1), (2, 2)}
    for other in 1, 2:
        dist.recv_object_list(found := [None], other)
        assert found == [{"rank": other}]
    polled, awaited = dist.irecv(word, 1), dist.irecv(torch.tensor(0), 2).get_future()
    assert not polled.is_completed() and not awaited.done()
    for other in 1, 2:
        dist.send(torch.empty(1), other)
    while not polled.is_completed():
        time.sleep(0.001)
    assert word == 1 and awaited.wait()[0] == 2


def test_calls_have_gloos_results(tmp_path):
    bodies = every_call, every_reduction, who_moves_the_data, objects_and_odd_tensors
    run(tmp_path, SIZE, *bodies, default_options, tracing, transfers)


def earlier_names(rank):
    """They are all that PyTorch 2.11 has. Complex halves, and calls between hosts, reach Gloo."""
    for group in dist.group.WORLD, dist.new_group(pg_options=tessera.Options(ranks_per_node=1)):
        dist.all_gather_into_tensor(x := torch.empty(2), torch.tensor([rank + 1.0]), group)
        dist.all_to_all_single(y := torch.empty(2), x, group=group)
        dist.reduce_scatter_tensor(z := torch.empty(1).chalf(), y.chalf(), group=group)
        with dist._coalescing_manager(group):
            dist.all_gather_into_tensor(x, z.real.float(), group)
        assert x.tolist() == [3, 3] and y.tolist() == [rank + 1] * 2


def test_earlier_names(tmp_path):
    run(tmp_path, 2, earlier_names)


def with_nobody_waiting(rank):
    """Rank 0 calls nothing between starting and hearing, by the store, that rank 1 has finished."""
    store, x = dist.group.WORLD.get_group_store(), torch.ones(1 << 21)
    if rank == 1:
        store.wait(["started"])
        dist.all_reduce(x)
        dist.recv(x, 0)
        dist.send(x, 0)
        store.set("finished", "")
        dist.all_reduce(x)
        return
    work = dist.all_reduce(x, async_op=True)
    assert not work.is_completed()
    with pytest.raises(RuntimeError, match="timed out"):
        work.wait(BRIEF)
    sent, received = dist.isend(torch.full_like(x, 5), 1), dist.irecv(y := torch.empty_like(x), 1)
    store.set("started", "")
    store.wait(["finished"])
    assert work.wait() and sent.wait() and received.wait() and x.eq(2).all() and y.eq(5).all()
    called = threading.Event()
    dist.all_reduce(x, async_op=True).get_future().add_done_callback(lambda _: called.set())
    assert called.wait(60) and x.eq(7).all()


def futures_and_dropped_work(rank):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait() == 4
    tensors = [strided(0, 5) for _ in range(50)]
    for x in tensors:
        dist.all_reduce(x, async_op=True)
    dist.all_reduce(bits := torch.tensor([1 + rank]), ReduceOp.BOR, async_op=True)
    dist.barrier()
    assert bits == 3 and all(torch.equal(x, 2 * values(0, 5)) for x in tensors)


def groups_in_different_orders(rank):
    groups = [dist.new_group(), dist.new_group()][:: 1 if rank else -1]
    works = [dist.all_reduce(torch.ones(1 << 18), group=group, async_op=True) for group in groups]
    assert all(work.wait() and work.result()[0].eq(2).all() for work in works)


def waiting_in_another_thread(rank):
    """Rank 1 starts nothing until rank 0 has started both."""
    store, first, second = dist.group.WORLD.get_group_store(), torch.ones(1), torch.ones(1)
    if rank == 1:
        store.wait(["both"], datetime.timedelta(seconds=30))
    work = dist.all_reduce(first, async_op=True)
    (waiter := threading.Thread(target=work.wait)).start()
    time.sleep(0.05)
    assert rank == 1 or not work.is_completed()
    later = dist.all_reduce(second, async_op=True)
    store.set("both", "")
    waiter.join()
    assert later.wait() and first == second == 2


def a_wait_completes_the_future(rank):
    for _ in range(500):
        work = dist.all_reduce(torch.ones(1), async_op=True)
        future = work.get_future()
        assert work.wait() and future.done()


def test_work_is_asynchronous(tmp_path):
    bodies = with_nobody_waiting, futures_and_dropped_work, groups_in_different_orders
    run(tmp_path, 2, *bodies, waiting_in_another_thread, a_wait_completes_the_future)


def lose_rank_2(rank):
    pair, slow = dist.new_group([0, 1]), dist.new_group(timeout=datetime.timedelta(seconds=2))
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="timed out after 2 s"):
            dist.all_reduce(torch.ones(1), group=slow)
    aborted = dist.new_group()
    if rank == 1:
        aborted.abort()
    with pytest.raises(dist.DistBackendError, match="was aborted"):
        dist.all_reduce(torch.ones(1), group=aborted)
    dist.barrier()
    if rank == 2:
        time.sleep(0.1)
        os._exit(3)
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    for call in future.wait, dist.barrier:
        with pytest.raises(RuntimeError, match="rank 2"):
            call()
    with pytest.raises(RuntimeError):
        dist.recv(torch.ones(1), 2)
    dist.all_reduce(x := torch.ones(1), group=pair)
    dist.destroy_process_group()
    return int(x)


def test_a_failure_leaves_other_groups_usable(tmp_path):
    assert run_job(tmp_path, 3, lose_rank_2, backend="tessera") == [2, 2, 3]


def count_threads():
    return len(os.listdir("/proc/self/task"))


def count_threads_after_groups(rank, directory):
    counts = []
    for turn in range(4):
        dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()
        dist.all_reduce(x := torch.ones(1 << 20), async_op=True)
        dist.destroy_process_group()
        assert x.eq(2).all()
        deadline = time.monotonic() + 10  # Some threads end by themselves.
        while turn and count_threads() > counts[0] and time.monotonic() < deadline:
            time.sleep(0.01)
        counts.append(count_threads())
        store = dist.FileStore(str(directory / f"store-{turn}"), 2)
        dist.init_process_group("tessera", store=store, rank=rank, world_size=2)
    return counts[-1] - counts[0]


def test_groups_are_destroyed_and_made_again(tmp_path):
    assert max(run_job(tmp_path, 2, count_threads_after_groups, tmp_path, backend="tessera")) <= 0


LEAVE_WORK_IN_FLIGHT = """
import sys, torch, torch.distributed as dist, tessera.torch
rank = int(sys.argv[2])
dist.init_process_group("tessera", f"file://{sys.argv[1]}", rank=rank, world_size=2)
group = [dist.new_group(), dist.new_group()][rank]
kept = dist.all_reduce(torch.ones(9), group=group, async_op=True).get_future()
also = dist.irecv(torch.ones(9), 1 - rank, group=group).get_future()
dist.barrier()
"""


def test_exit_with_work_in_flight(tmp_path):
    command = [sys.executable, "-c", LEAVE_WORK_IN_FLIGHT, tmp_path / "store"]
    ranks = [subprocess.Popen([*command, rank], stderr=subprocess.PIPE) for rank in "01"]
    try:
        assert [(rank.communicate(timeout=100)[1], rank.wait()) for rank in ranks] == [(b"", 0)] * 2
    finally:
        for rank in ranks:
            rank.kill()


def run_page(page):
    dist.init_process_group = lambda backend: None  # Done.
    text, names = (Path(__file__).parents[2] / "docs" / page).read_text(), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    return names


def run_the_manual(rank, directory):
    os.chdir(directory)
    names = run_page("backend.md")
    return int(names["total"][0]), names["context"].group().topology()


def test_the_code_in_the_manual(tmp_path):
    topology = "ranks=2 nodes=1 shared host"
    assert run_job(tmp_path, 2, run_the_manual, tmp_path, backend="tessera") == [(2, topology)] * 2
    assert topology in (tmp_path / "tuning.json").read_text()


def run_the_guide(rank):
    run_page("guides/speed-up-dtensor.md")
    return [line.split("  ")[-1] for line in str(tessera.torch.report()).splitlines()[1:4]]


def test_the_dtensor_guide_on_the_back_end(tmp_path):
    paths = ["tessera", "pytorch: one collective", "tessera"]
    assert run_job(tmp_path, 4, run_the_guide, backend="tessera") == [paths] * 4
