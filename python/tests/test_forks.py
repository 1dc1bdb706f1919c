"""A forked child neither uses nor harms the contexts that it inherits."""

import gc
import os
import signal
import threading

import pytest
import tessera

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def in_child(body):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            body()
        except BaseException:
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def assert_refuses(context):
    for call in (context.barrier, lambda: context.allocate(8), lambda: context.path(0)):
        with pytest.raises(tessera.InvalidError, match="forked"):
            call()


def test_an_idle_context_refuses_and_can_be_dropped():
    held = tessera.Context.threads(1)
    held.append(held[0].allocate(8))

    def body():
        assert_refuses(held[0])
        held.clear()
        gc.collect()

    in_child(body)
    held[0].barrier()


def test_a_context_that_another_thread_was_using_refuses():
    first, second = tessera.Context.threads(2)
    waiter = threading.Thread(target=first.barrier)
    waiter.start()
    waiter.join(0.5)  # It has the context until the other rank comes.
    in_child(lambda: assert_refuses(first))
    second.barrier()
    waiter.join()
