"""Lets Python exit while a Publisher or a Subscriber is in each of its states.

    python python/tests/exits.py [REPEATS]

Every job is a fork of this process that goes through Python's own finalisation.
"""

import contextlib
import faulthandler
import gc
import os
import random
import signal
import sys
import threading
import time
from dataclasses import replace

import tessera
import torch
from fleet import host_store, open_store
from tessera.torch import Publisher, Subscriber
from tessera.torch._pubsub.link import LinkTransport

KEPT, SIGNALS = [], []


def forever(call):
    while not SIGNALS:  # Python drops a handler's exception if a finaliser is running.
        try:
            call()
        except tessera.PeerError:
            pass
        except (tessera.InvalidError, tessera.DeadlineError):  # It has been closed.
            return


def act(role, how, port, options, delay, ready):
    weights = {"w": torch.ones(1 << 22)}
    if role == "trainer":
        end = Publisher(weights, open_store(port), options=options)
        call = lambda: end.publish(1, 1, snapshot=how == "return", max_wait=0.5)  # noqa: E731
    else:
        end = Subscriber(weights, open_store(port))
        call = lambda: end.receive(max_wait=0.5)  # noqa: E731
    KEPT.append(end)
    member = end._trainer if role == "trainer" else end._receiver
    member.timeout = member.board._timeout = 1  # Only now, when errors do no harm.
    connect = LinkTransport.__init__  # Gloo would wait 19 s for a rank that has exited.
    LinkTransport.__init__ = lambda *given: connect(*given[:-1], replace(given[-1], timeout=2.0))
    os.write(ready, b"!")
    if how == "thread":
        threading.Thread(target=forever, args=(call,), daemon=True).start()
        time.sleep(delay)
    elif how == "return":
        with contextlib.suppress(tessera.PeerError, tessera.DeadlineError):
            call()
    else:
        signal.signal(signal.SIGALRM, lambda number, _: SIGNALS.append(number) or sys.exit(0))
        signal.setitimer(signal.ITIMER_REAL, delay)
        forever(call)
        signal.setitimer(signal.ITIMER_REAL, 0)


def fork(function, *arguments):
    if pid := os.fork():
        return pid
    faulthandler.dump_traceback_later(120, exit=True)
    function(*arguments)
    sys.exit(0)


def keep_store(pipe):
    store = host_store()
    os.write(pipe, b"%d" % store.port)
    os.close(pipe)
    signal.pause()


def main(repeats=30):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    gc.freeze()
    rng, hows = random.Random(1), ["thread", "return", "signal"]
    for index in range(3 * repeats):
        reader, writer = os.pipe()
        store = fork(keep_store, writer)
        port = int(os.read(reader, 16))
        options = tessera.Options(peer_memory=index % 2 == 0)
        jobs = [("trainer", hows[index % 3]), *(("server", how) for how in hows)]
        pids = [fork(act, *job, port, options, rng.uniform(0.01, 0.8), writer) for job in jobs]
        os.close(writer)
        for _ in jobs:
            os.read(reader, 1)
        if index % 4 == 2:
            time.sleep(rng.uniform(0.1, 0.5))
            os.kill(store, rng.choice([signal.SIGKILL, signal.SIGSTOP]))
        codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
        os.kill(store, signal.SIGKILL)
        os.waitpid(store, 0)
        os.close(reader)
        assert not any(codes), (index, jobs, codes)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
