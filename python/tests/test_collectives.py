"""Groups, requests, algorithms and tunings, on ranks that are threads."""

import dataclasses
import gc
import json
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import tessera
from tessera import Algorithm, Context, Copy, InvalidError, Mesh, Reduce, launch_threads

OPTIONS = tessera.Options(timeout=20)
COUNTS = [2, 0, 5]


def on_ranks(size, options=OPTIONS):
    """Runs the function at once, on each rank's context and group."""
    return lambda body: launch_threads(size, lambda c: body(c, c.group()), options)


def values(rank, count):
    return np.arange(count, dtype=np.int32) + 100 * rank


def exchange(call):
    """An all-reduce of two ranks."""
    mine, peer, length = ("input", 0), ("rank", 1 - call.rank), call.blocks[-1]
    terms = [peer, mine] if call.rank else [mine, peer]
    yield [Copy(mine, peer, length), Reduce(terms, ("output", 0), length)]


EXCHANGE = Algorithm("exchange", "all_reduce", exchange, accepts=lambda call: call.size == 2)


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("counts", [None, COUNTS])
def test_collectives_of_blocks(blocking, counts):
    lengths = counts or [4] * 3
    total, ends = sum(lengths), np.cumsum(lengths)[:-1]
    blocks = [values(rank, length) for rank, length in enumerate(lengths)]

    @on_ranks(3)
    def _(context, group):
        rank, given = group.rank, {"counts": counts, "blocking": blocking}
        whole, block = np.zeros(total, np.int32), np.zeros(lengths[rank], np.int32)
        assert group.all_gather(blocks[rank], whole, **given).wait()
        assert np.array_equal(whole, np.concatenate(blocks))
        group.reduce_scatter(values(rank, total), block, op="max", **given).wait()
        assert np.array_equal(block, np.split(values(2, total), ends)[rank])
        group.scatter(whole if rank == 1 else None, block, root=1, **given).wait()
        assert np.array_equal(block, blocks[rank])
        whole[:] = 0
        group.gather(block, whole if rank == 2 else None, root=2, **given).wait()
        assert np.array_equal(whole, np.concatenate(blocks) * (rank == 2))


def test_collectives_of_whole_arrays():
    @on_ranks(3)
    def _(context, group):
        rank, total = group.rank, sum(values(other, 6) for other in range(3))
        mine, output = values(rank, 6), np.zeros((2, 3), np.int32)
        mine.flags.writeable = False
        group.all_reduce(mine, output)
        assert np.array_equal(output.ravel(), total)
        group.broadcast(mine if rank == 1 else None, output, root=1)
        assert np.array_equal(output.ravel(), values(1, 6))
        group.reduce(mine if rank else (root := mine.copy()))
        assert rank or np.array_equal(root, total)
        group.all_to_all(mixed := mine.copy())
        assert mixed.tolist() == [100 * r + 2 * rank + i for r in range(3) for i in range(2)]
        group.all_reduce(buffer := bytearray([rank]), op="max")
        assert buffer == b"\2"


def test_counts_that_are_discovered():
    @on_ranks(3)
    def _(context, group):
        rank, found, room = group.rank, np.zeros(3, np.int64), np.zeros(9, np.int32)
        sent = values(rank, 3 * rank)
        group.all_to_all(sent, room, counts=[rank] * 3, discovered_counts=found)
        assert found.tolist() == [0, 1, 2]
        assert room[:3].tolist() == [100 + rank, 200 + 2 * rank, 201 + 2 * rank]
        back = np.zeros_like(sent)
        group.all_to_all(room, back, counts=found.tolist(), receive_counts=[rank] * 3)
        assert np.array_equal(back, sent)
        with pytest.raises(tessera.MismatchError):
            group.all_to_all(sent, room[:2], counts=[rank] * 3, discovered_counts=found)


def test_groups_of_a_mesh():
    mesh = Mesh([2, 2], [3, 2, 1, 0], names=["dp", "tp"])

    @on_ranks(4)
    def found(context, _):
        ranks = []
        for group in context.group(mesh, "dp"), context.group(mesh, 1), context.group(mesh):
            group.all_gather(bytes([context.rank]), members := bytearray(group.size))
            assert members[group.rank] == context.rank
            ranks.append(list(members))
        return ranks

    assert found[0] == [[2, 0], [1, 0], [3, 2, 1, 0]]


def test_coalesced_calls():
    @on_ranks(2)
    def _(context, group):
        other, theirs = 1 - group.rank, np.zeros(1 << 18, np.int32)
        with group.coalesce():
            group.send(values(group.rank, 1 << 18), other)
            group.receive(theirs, other)
        assert np.array_equal(theirs, values(other, 1 << 18))
        first, second = np.ones(3), np.ones(5, np.int8)
        with pytest.raises(KeyError), group.coalesce() as dropped:
            group.all_reduce(first)
            raise KeyError
        with pytest.raises(InvalidError, match="dropped"):
            dropped.wait()
        with pytest.raises(InvalidError, match="rank 2"), group.coalesce():
            group.all_reduce(first)
            group.broadcast(second, root=2)
        with group.coalesce(blocking=False) as request:
            group.all_reduce(first)
            with pytest.raises(InvalidError, match="end of their block"):
                group.all_reduce(second).wait()
        request.wait()
        assert first.tolist() == [2] * 3 and second.tolist() == [2] * 5


def test_a_request_holds_its_arrays_even_if_it_is_deleted():
    started = threading.Event()

    @on_ranks(2)
    def _(context, group):
        mine = values(group.rank, 1 << 18)
        if group.rank == 1:
            started.wait()
            group.receive(mine, 0)
            assert np.array_equal(mine, values(0, 1 << 18))
            group.barrier()
            group.barrier()
            return
        request, alive = group.send(mine, 1, blocking=False), weakref.ref(mine)
        assert not request.test() and not request.wait(0.01)
        del mine, request
        gc.collect()
        assert alive() is not None
        started.set()
        group.barrier()
        group.barrier()
        assert alive() is None


def test_a_start_that_is_interrupted_holds_its_arrays():
    def interrupt(call):
        raise KeyboardInterrupt

    contexts, mine, theirs = Context.threads(2, OPTIONS), np.ones(9), np.ones(9)
    for context, accepts in zip(contexts, [interrupt, bool], strict=True):
        context.add_algorithm(dataclasses.replace(EXCHANGE, accepts=accepts, max_bytes=100))
        context.add_algorithm(Algorithm("chosen", "all_reduce", exchange, max_bytes=100))
    with pytest.raises(KeyboardInterrupt):
        contexts[0].group().all_reduce(mine, blocking=False)
    alive = weakref.ref(mine)
    del mine
    assert alive() is not None
    request = contexts[1].group().all_reduce(theirs, blocking=False)
    barriers = [context.group().barrier(blocking=False) for context in contexts]
    while not all([barrier.test() for barrier in barriers]):
        pass
    assert request.wait() and theirs.tolist() == [2] * 9


def test_a_wait_with_a_timeout_lets_other_threads_in():
    @on_ranks(2)
    def _(context, group):
        word = bytearray(1)
        if group.rank == 1:
            group.receive(word, 0)
            group.send(word, 0)
            return
        sender = threading.Timer(0.05, group.send, [b"x", 1])
        sender.start()
        assert group.receive(word, 1, blocking=False).wait(20) and word == b"x"
        sender.join()


def test_ranks_that_differ():
    @on_ranks(2)
    def _(context, group):
        request = group.all_reduce(np.ones(2 + group.rank), blocking=False)
        for ask in request.wait, request.test:
            with pytest.raises(tessera.MismatchError):
                ask()
        group.barrier(blocking=False).wait()


FOUR = np.zeros(4)
REFUSED = {
    "not contiguous": lambda g: g.all_reduce(np.zeros((2, 3)).T),
    "cannot be written": lambda g: g.all_reduce(b"ab"),
    "has 4 element.s., not 8": lambda g: g.all_gather(FOUR, FOUR.copy()),
    "has 4 element.s., not 5": lambda g: g.scatter(FOUR, np.zeros(2), counts=[2, 3]),
    "has 4 element.s., not 6": lambda g: g.all_to_all(FOUR, counts=[2, 2], receive_counts=[2, 4]),
    "the output is None": lambda g: g.gather(FOUR, None),
    "the input is None": lambda g: g.broadcast(None, FOUR),
    "no array": lambda g: g.all_reduce(None),
    "f64, and the output f32": lambda g: g.all_reduce(FOUR, np.zeros(4, np.float32)),
    "3 counts for 2 ranks": lambda g: g.all_gather(FOUR, FOUR, counts=COUNTS),
    "counts is -1": lambda g: g.all_gather(FOUR, FOUR, counts=[4, -1]),
    "cannot share": lambda g: g.all_to_all(np.zeros(3)),
    "counts go with": lambda g: g.all_to_all(FOUR, counts=[2, 2]),
    "2 aligned i64": lambda g: g.all_to_all(FOUR, counts=[2, 2], discovered_counts=np.zeros(2)),
    "xor": lambda g: g.all_reduce(FOUR, op="xor"),
    "quickest": lambda g: g.all_reduce(FOUR, algorithm="quickest"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_arguments(message):
    contexts = Context.threads(2, OPTIONS)
    with pytest.raises(InvalidError, match=message):
        REFUSED[message](contexts[0].group())
    assert not contexts[0].failed


def test_choosing_algorithms():
    @on_ranks(2)
    def _(context, group):
        def used(count, **given):
            group.all_reduce(total := values(group.rank, count), **given)
            assert np.array_equal(total, values(0, count) + values(1, count))
            return group.last_algorithm

        context.add_algorithm(dataclasses.replace(EXCHANGE, min_bytes=16, max_bytes=32))
        assert context.algorithms("all_reduce")[-1] == "exchange"
        assert [used(3), used(4), used(4, algorithm="ring")] == ["one_shot", "exchange", "ring"]
        context.set_selector(lambda call: "ring" if call.nbytes == 12 else None)
        assert [used(3), used(4)] == ["ring", "exchange"]
        context.set_selector(None)
        assert used(3) == "one_shot"


def test_a_schedule():
    path = Path(__file__).parents[2] / "examples/schedules/butterfly.json"
    schedule = json.loads(path.read_text())

    @on_ranks(len(schedule["ranks"]))
    def _(context, group):
        context.add_schedule(path)
        group.all_reduce(total := np.ones(9), algorithm=schedule["name"])
        assert total.tolist() == [group.size] * 9


@pytest.mark.parametrize(
    ("rounds", "message"),
    [
        (lambda call: [[Copy(("input", 0), ("output", 0), 5)]], "rank"),
        (lambda call: [[Copy(("input", 1), ("output", 0), 5)]], "outside the input"),
        (lambda call: [[Copy(("memory", 0), ("output", 0), 5)]], "is not a place"),
        (lambda call: [["step"]], "no Copy or Reduce"),
        (lambda call: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_checking_an_algorithm(rounds, message):
    EXCHANGE.check(2, 5)
    with pytest.raises(InvalidError, match=message):
        Algorithm("bad", "all_reduce", rounds).check(2, 5)


@pytest.mark.parametrize("part", ["rounds", "accepts", "selector"])
def test_a_callback_that_raises(part):
    @on_ranks(2)
    def _(context, group):
        broken = {} if part == "selector" else {part: lambda call: 1 / 0}
        context.add_algorithm(dataclasses.replace(EXCHANGE, **broken))
        context.set_selector(lambda call: "exchange" if broken else 1 / 0)
        with pytest.raises(InvalidError, match="ZeroDivisionError") as raised:
            group.all_reduce(np.ones(2))
        assert isinstance(raised.value.__cause__, ZeroDivisionError)
        group.all_reduce(np.ones(2), algorithm="ring")


def test_tuning(tmp_path):
    path, other = tmp_path / "tuning.json", {"topology": "ranks=8 nodes=2 shared host"}
    path.write_text(json.dumps({"Topologies": [other]}), encoding="utf-8-sig")
    path.chmod(0o600)

    @on_ranks(4)
    def chosen(context, group):
        tessera.tune(context, path, mesh=Mesh([2, 2]), min_bytes=1 << 18, max_bytes=1 << 18)
        group.all_reduce(np.ones(2))
        return group.topology(), group.last_algorithm

    kept, whole, line = json.loads(path.read_text())["topologies"]
    assert kept == other and line["topology"] == "ranks=2 nodes=1 threads host"
    assert set(chosen) == {(whole["topology"], whole["all_reduce"][0]["algorithm"])}
    assert len(whole) == 9 and json.loads(path.read_text())["version"] == 2
    assert path.stat().st_mode & 0o777 == 0o600


def test_tuning_refuses(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("no tuning")
    wrong = Algorithm("wrong", "all_reduce", lambda c: [[Copy(("input", 0), ("output", 0), 1)]])

    @on_ranks(2)
    def _(context, group):
        for path in notes, tmp_path / "missing" / "tuning.json", tmp_path:
            with pytest.raises((InvalidError, tessera.PeerError)):
                tessera.tune(context, path)
        context.add_algorithm(wrong)
        with pytest.raises(tessera.MismatchError, match='"wrong"'):
            tessera.tune(context, tmp_path / "new.json", collectives="all_reduce", max_bytes=3e2)

    assert list(tmp_path.iterdir()) == [notes] and notes.read_text() == "no tuning"
