"""The threads that wait for Gloo."""

import threading

from tessera.torch._transport import Waiter


def test_a_back_end_is_destroyed_where_the_exit_waits_for_it():
    """Gloo's destructor gives up the GIL, and aborts the process if Python ends meanwhile."""
    listed, destroyed, gate = [], threading.Event(), threading.Event()

    class Backend:
        def __del__(self):
            listed.append(any(isinstance(t, Waiter) and t.tag == -1 for t in threading.enumerate()))
            destroyed.set()

    class Work:
        def wait(self, timeout):
            gate.wait()

    waiter = Waiter(Backend(), peer=1)
    waiter.add(-1, Work())
    waiter.stop()
    del waiter
    gate.set()
    assert destroyed.wait(60) and listed == [True]
