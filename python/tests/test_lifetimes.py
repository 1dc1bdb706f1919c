"""Objects that go away, ranks that raise, and processes that fork or exit, at awkward times."""

import gc
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import tessera
from tessera import Context, Executor, Options, Plan
from transpose import MOVE, ROWS, WHOLE, blank, on_ranks, part


def prepare(context):
    return Executor(context, Plan([MOVE]), [part(ROWS, context.rank)], [blank(context)])


def test_allocated_memory_outlives_the_context():
    def body(context):
        target = np.frombuffer(context.allocate(blank(context).nbytes), np.float32).reshape(5, -1)
        context.reshard([MOVE], [part(ROWS, context.rank)], [target])
        return target

    targets = on_ranks(body)
    gc.collect()
    np.testing.assert_array_equal(np.hstack(targets), WHOLE)


def test_a_rank_may_collect_the_objects_of_one_that_waits_for_it():
    def body(context):
        if context.rank == 0:
            garbage.extend([prepare(context), context.allocate(64)])
            stored.set()
        else:
            prepare(context)
            stored.wait()
            time.sleep(0.05)  # For rank 0 to begin its wait.
            garbage.clear()
        context.barrier()
        return context.failed

    garbage, stored = [], threading.Event()
    assert on_ranks(body) == [False, False]


def test_an_executor_collected_during_its_run_fails_the_peer():
    """The source is large enough to be read in place, and to be unmapped when it is freed."""

    def arrays(rank):
        return [np.ones(1 << 23) if rank else None], [None if rank else np.empty(1 << 23)]

    source, target = (tessera.Layout(tessera.Mesh([1], [rank]), [1 << 23]) for rank in (1, 0))
    plan = Plan([tessera.Move(source, target, "f64")])
    (_, reader), (context, lender) = on_ranks(lambda c: (c, Executor(c, plan, *arrays(c.rank))))
    lender.start(*arrays(1))
    del lender
    assert context.failed
    with pytest.raises(tessera.PeerError, match="destroyed during its run"):
        reader.run(*arrays(0))


def test_threads_take_turns_with_one_context():
    def count(start):
        for value in range(start, start + 200):
            target = np.zeros(64, np.int64)
            context.reshard([move], [np.full(64, value)], [target])
            seen.extend(set(target))

    (context,), layout, seen = Context.threads(1), tessera.Layout(tessera.Mesh([1]), [64]), []
    move = tessera.Move(layout, layout, "i64")
    on_ranks(lambda thread: count(200 * thread.rank))
    assert sorted(seen) == list(range(400))


def test_a_rank_that_raises_frees_the_others():
    def body(context):
        if context.rank == 1:
            raise KeyError("lost")
        with pytest.raises(tessera.PeerError, match="lost") as caught:
            context.barrier()
        freed.append(caught.value)
        raise caught.value

    freed = []
    with pytest.raises(KeyError):
        on_ranks(body)
    assert freed


def test_a_rank_that_returns_early_frees_the_others():
    with pytest.raises(tessera.PeerError, match="rank 1"):
        tessera.launch_threads(2, lambda c: c.rank or c.barrier(), Options(timeout=20))


EXIT_DURING_A_WAIT = """
import sys, threading, time, tessera

class Silent:
    rank, size = 0, 2
    def send(self, *arguments): time.sleep(0.001)
    receive = test = send

class SlowToGo:
    def __del__(self, sleep=time.sleep): sleep(0.3)

sys.last = SlowToGo()
contexts = tessera.Context.threads(2, tessera.Options(timeout=0.2))
threading.Thread(target=contexts[0].barrier, daemon=True).start()
threading.Thread(target=tessera.Context, args=[Silent()], daemon=True).start()
time.sleep(0.05)
"""


def test_exit_while_daemon_threads_wait():
    subprocess.run([sys.executable, "-c", EXIT_DURING_A_WAIT], check=True, timeout=60)
