"""Tessera's callback transport over a Gloo process group."""

import atexit
import contextlib
import datetime
import queue
import threading
import zlib
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import torch
import torch.distributed as dist

TAGS = 1 << 15  # That a context uses.
FIRST_TAG = 1 << 30  # Far from the tags that a program chooses.
# The context keeps the deadline. The group's own would close the group, which the program shares.
NO_TIMEOUT = datetime.timedelta(days=3650)


class Waiter(threading.Thread):
    """Waits in turn for the transfers with one peer in one direction.

    Gloo cannot be asked whether a transfer is done, only waited for.
    """

    def __init__(self, backend: Any, peer: int) -> None:
        super().__init__(name=f"tessera-peer-{peer}", daemon=True)
        self._backend, self._peer = backend, peer
        self._transfers: queue.SimpleQueue[tuple[dist.Work, Future[None]] | None]
        self._transfers = queue.SimpleQueue()
        self._last: Future[None] | None = None
        self.start()

    def add(self, work: dist.Work) -> Future[None]:
        self._last = Future()
        self._transfers.put((work, self._last))
        return self._last

    def run(self) -> None:
        for work, request in iter(self._transfers.get, None):
            try:
                work.wait(NO_TIMEOUT)
            except Exception as error:
                request.set_exception(error)
            else:
                request.set_result(None)
            del work  # It holds the message's memory.

    def stop(self) -> None:
        self._transfers.put(None)

    def stop_now(self) -> None:
        """Ends an abandoned wait too. The only way is a time-out, which closes the group."""
        self.stop()
        if self._last is not None and not self._last.done():
            with contextlib.suppress(RuntimeError):
                never = self._backend.recv([torch.empty(1)], self._peer, FIRST_TAG - 1)
                never.wait(datetime.timedelta(milliseconds=1))
        self.join(timeout=5)


@atexit.register
def stop_waiters() -> None:
    """A thread that came back from Gloo while Python was finalising would abort the process."""
    for thread in threading.enumerate():
        if isinstance(thread, Waiter):
            thread.stop_now()


def gloo_backend() -> Any:
    """The default group's Gloo back end; None if it has none, as with NCCL alone."""
    world = dist.distributed_c10d._get_default_group()
    cpu = torch.device("cpu")
    backend = world._get_backend(cpu) if cpu in world._device_types else None
    return backend if isinstance(backend, dist.ProcessGroupGloo) else None


class GroupTransport:
    """Messages among `members`, which are ranks of the default group. The others take no part."""

    def __init__(self, members: Sequence[int], label: str) -> None:
        self._waiters: dict[tuple[int, str], Waiter] = {}
        self.rank = members.index(dist.get_rank())
        self.size = len(members)
        self._first_tag = FIRST_TAG + zlib.crc32(label.encode()) % (FIRST_TAG // TAGS) * TAGS
        self._backend = gloo_backend()
        self._peers = members
        if self._backend is None:
            store = dist.PrefixStore(label, dist.distributed_c10d._get_default_store())
            self._backend = dist.ProcessGroupGloo(store, self.rank, self.size)
            self._peers = range(self.size)

    def send(self, peer: int, tag: int, data: memoryview) -> Future[None]:
        return self._start("send", peer, tag, data)

    def receive(self, peer: int, tag: int, data: memoryview) -> Future[None]:
        return self._start("recv", peer, tag, data)

    def test(self, request: Future[None]) -> bool:
        if not request.done():
            return False
        request.result()
        return True

    def __del__(self) -> None:
        for waiter in self._waiters.values():
            waiter.stop()

    def _start(self, method: str, peer: int, tag: int, data: memoryview) -> Future[None]:
        message = torch.frombuffer(data, dtype=torch.uint8)
        work = getattr(self._backend, method)([message], self._peers[peer], self._first_tag + tag)
        if (peer, method) not in self._waiters:
            self._waiters[peer, method] = Waiter(self._backend, self._peers[peer])
        return self._waiters[peer, method].add(work)
