"""The progress thread, independent runs, and ending a wait from outside."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import tessera
from tessera import Context, Executor, Options, Plan
from test_transport import Mail, MailWithNotices, in_parallel
from transpose import MOVE, ROWS, WHOLE, blank, part

with_and_without_thread = pytest.mark.parametrize("thread", [False, True])


def connect(over_mail, thread=True):
    options = Options(peer_memory=not over_mail, timeout=60, progress_thread=thread)
    if not over_mail:
        return None, Context.threads(2, options)
    queues = defaultdict(deque)
    mails = [Mail(rank, queues) for rank in range(2)]
    return mails, in_parallel(lambda mail: Context(mail, options), mails)


def prepare(contexts, **options):
    plan = Plan([MOVE])
    return in_parallel(
        lambda c: Executor(c, plan, [part(ROWS, c.rank)], [blank(c)], **options), contexts
    )


def start(context, executor):
    target = blank(context)
    executor.start([part(ROWS, context.rank)], [target])
    return target


def sleep_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


@pytest.mark.parametrize("over_mail", [False, True])
def test_a_run_completes_with_no_call(over_mail):
    _, contexts = connect(over_mail)
    executors = prepare(contexts)
    targets = list(map(start, contexts, executors))
    sleep_until(lambda: np.array_equal(np.hstack(targets), WHOLE))
    in_parallel(Executor.wait, executors)


@pytest.mark.parametrize("over_mail", [False, True])
def test_an_independent_run_holds_up_no_other(over_mail):
    _, contexts = connect(over_mail, thread=False)
    executors = prepare(contexts, independent=True)
    targets = [start(contexts[0], executors[0])]
    in_parallel(Context.barrier, contexts)
    assert not executors[0].test()
    targets.append(start(contexts[1], executors[1]))
    in_parallel(Executor.wait, executors)
    np.testing.assert_array_equal(np.hstack(targets), WHOLE)


def test_what_the_transport_raises_on_the_thread_reaches_the_wait():
    def fail(request):
        callers.append(threading.get_ident())
        raise ConnectionError("cut")

    callers = []
    mails, contexts = connect(over_mail=True)
    executors = prepare(contexts)
    start(contexts[0], executors[0])
    mails[0].test = fail
    sleep_until(lambda: callers)
    with pytest.raises(tessera.SystemFailureError, match="cut") as caught:
        executors[0].wait()
    assert isinstance(caught.value.__cause__, ConnectionError)
    assert threading.get_ident() not in callers


def test_the_thread_may_drop_the_last_reference_to_its_context():
    def drop(request):
        held.clear()
        return False

    def threads():
        return len(os.listdir("/proc/self/task"))

    gc.collect()
    mails, contexts = connect(over_mail=True)
    held = [contexts[0], prepare(contexts)[0]]
    del contexts[0]
    start(*held)
    before = threads()
    mails[0].test = drop
    sleep_until(lambda: not held and threads() < before)


@with_and_without_thread
@pytest.mark.parametrize("over_mail", [False, True])
def test_abort_ends_the_wait_of_another_thread(over_mail, thread):
    _, contexts = connect(over_mail, thread)
    threading.Timer(0.1, contexts[0].abort, ["enough"]).start()
    with pytest.raises(tessera.PeerError, match="enough"):
        contexts[0].barrier()


def test_a_transport_cannot_reenter_the_context_that_is_being_aborted():
    def send_notice(peer, notice):
        executors.clear()  # Its run is in flight, and must outlast the abort.
        with pytest.raises(tessera.Error, match="cannot be used by its own transport"):
            contexts[0].barrier()
        told.append(peer)

    told = []
    queues = defaultdict(deque)
    mails = [MailWithNotices(rank, queues) for rank in range(2)]
    contexts = in_parallel(lambda mail: Context(mail, Options(peer_memory=False)), mails)
    executors = list(prepare(contexts))
    start(contexts[0], executors[0])
    mails[0].send_notice = send_notice
    contexts[0].abort("enough")
    assert told == [1]


@with_and_without_thread
def test_ctrl_c_ends_a_wait_and_tells_the_peer(thread):
    _, contexts = connect(False, thread)
    executors = prepare(contexts, independent=True)
    start(contexts[0], executors[0])
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        executors[0].wait()
    with pytest.raises(tessera.Error, match="interrupted by KeyboardInterrupt"):
        start(contexts[0], executors[0])
    with pytest.raises(tessera.PeerError, match=r"rank 0 failed: .*KeyboardInterrupt"):
        contexts[1].barrier()


def test_a_handler_of_a_signal_may_abort():
    _, contexts = connect(False, thread=False)
    before = signal.signal(signal.SIGUSR1, lambda *_: contexts[0].abort("asked to stop"))
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    with pytest.raises(tessera.PeerError, match="asked to stop"):
        contexts[0].barrier()
    signal.signal(signal.SIGUSR1, before)


def test_ctrl_c_ends_the_waits_of_launch_threads():
    def body(context):
        if context.rank == 1:
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGINT)
            ended.wait(60)
            return
        with pytest.raises(tessera.PeerError, match="KeyboardInterrupt"):
            context.barrier()
        ended.set()

    ended = threading.Event()
    with pytest.raises(KeyboardInterrupt):
        tessera.launch_threads(2, body)
    assert ended.wait(60)


@pytest.mark.parametrize("ending", ["", "os.fork() and os.wait()"])
def test_python_exits_while_the_thread_calls_the_transport(ending):
    program = f"""
from test_overlap import *
mails, contexts = connect(over_mail=True)
executors = prepare(contexts)
start(contexts[0], executors[0])
{ending}
"""
    command = [sys.executable, "-W", "ignore", "-c", program]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
