"""Tessera's callback transport over a Gloo process group."""

import atexit
import contextlib
import datetime
import queue
import threading
import weakref
import zlib
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import torch
import torch.distributed as dist

import tessera

TAGS = 1 << 15  # That a context uses.
FIRST_TAG = 1 << 30  # Far from the tags that a program chooses.
# The context keeps the deadline. The group's own would close the group, which the program shares.
NO_TIMEOUT = datetime.timedelta(days=3650)
FIRST_NOTICE_TAG = 1 << 29  # Each context has one tag between this and FIRST_TAG.
NOTICE_BYTES = 512

# Notices are never waited for, and Gloo must find their memory whenever one arrives. So those on
# the program's own back end last as long as its group.
NOTICES_BY_GROUP: weakref.WeakKeyDictionary[dist.ProcessGroup, list[dist.Work]]
NOTICES_BY_GROUP = weakref.WeakKeyDictionary()

Request = tuple[int, Future[None]]  # A peer, and a transfer with it.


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
    """Messages among `members`, which are ranks of the default group. The others take no part.

    A rank whose context fails sends each peer a notice with the first cause. A peer that waits for
    that rank then fails with the same cause, and passes it on.
    """

    def __init__(self, members: Sequence[int], label: str) -> None:
        self._waiters: dict[tuple[int, str], Waiter] = {}
        self.rank = members.index(dist.get_rank())
        self.size = len(members)
        digest = zlib.crc32(label.encode())
        self._first_tag = FIRST_TAG + digest % (FIRST_TAG // TAGS) * TAGS
        self._notice_tag = FIRST_NOTICE_TAG + digest % (FIRST_TAG - FIRST_NOTICE_TAG - 1)
        self._backend = gloo_backend()
        self._peers = members
        self._notices: list[dist.Work] = []
        if self._backend is None:
            store = dist.PrefixStore(label, dist.distributed_c10d._get_default_store())
            self._backend = dist.ProcessGroupGloo(store, self.rank, self.size)
            self._peers = range(self.size)
        else:
            world = dist.distributed_c10d._get_default_group()
            self._notices = NOTICES_BY_GROUP.setdefault(world, [])
        self._cause: str | None = None  # Another rank's failure, if that is why this one failed.
        # Posted now, so that a notice can leave at once, even from a process that then exits.
        self._inbox = {p: bytearray(NOTICE_BYTES) for p in range(self.size) if p != self.rank}
        for peer, notice in self._inbox.items():
            self._post_notice("recv", peer, notice)

    def send(self, peer: int, tag: int, data: memoryview) -> Request:
        return self._start("send", peer, tag, data)

    def receive(self, peer: int, tag: int, data: memoryview) -> Request:
        return self._start("recv", peer, tag, data)

    def test(self, request: Request) -> bool:
        peer, transfer = request
        if transfer.done():
            if (error := transfer.exception()) is not None:
                raise self._blame(peer, error) from error
            return True
        if self._inbox[peer][-1]:
            raise self._blame(peer, None)
        return False

    def notify_failure(self, reason: str) -> None:
        text = (self._cause or f"rank {self.rank} failed: {reason}").encode()
        # The last byte is not zero, and shows that the whole notice has arrived.
        notice = bytearray(text[:NOTICE_BYTES].ljust(NOTICE_BYTES))
        for peer in self._inbox:
            self._post_notice("send", peer, notice)

    def __del__(self) -> None:
        for waiter in self._waiters.values():
            waiter.stop()

    def _start(self, method: str, peer: int, tag: int, data: memoryview) -> Request:
        try:
            work = self._post(method, peer, self._first_tag + tag, data)
        except RuntimeError as error:
            raise self._blame(peer, error) from error
        if (peer, method) not in self._waiters:
            self._waiters[peer, method] = Waiter(self._backend, self._peers[peer])
        return peer, self._waiters[peer, method].add(work)

    def _post(self, method: str, peer: int, tag: int, data: memoryview | bytearray) -> Any:
        message = torch.frombuffer(data, dtype=torch.uint8)
        return getattr(self._backend, method)([message], self._peers[peer], tag)

    def _post_notice(self, method: str, peer: int, notice: bytearray) -> None:
        with contextlib.suppress(RuntimeError):  # The peer is gone, as its next transfer will say.
            self._notices.append(self._post(method, peer, self._notice_tag, notice))

    def _blame(self, peer: int, error: BaseException | None) -> tessera.PeerError:
        """A peer that sent a notice and then exited is not itself the cause."""
        if (notice := self._inbox[peer])[-1]:
            self._cause = notice.decode(errors="replace").rstrip()
        else:
            self._cause = (
                f"rank {peer} has died, or its connection to rank {self.rank} broke: {error}"
            )
        return tessera.PeerError(self._cause)
