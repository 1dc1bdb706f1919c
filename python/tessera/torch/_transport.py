"""Tessera's callback transport over a Gloo process group."""

import atexit
import contextlib
import datetime
import queue
import threading
import time
import weakref
import zlib
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import torch
import torch.distributed as dist

import tessera
from tessera._core import NOTICE_BYTES, shut_out_progress_threads

TAGS = 1 << 15  # That a context uses.
FIRST_TAG = 1 << 30  # Far from the tags that a program chooses.
# The context keeps the deadline. The group's own would close the group, which the program shares.
NO_TIMEOUT = datetime.timedelta(days=3650)
FIRST_NOTICE_TAG = 1 << 29  # Each context has one tag between this and FIRST_TAG.
UNUSED_TAG = FIRST_TAG - 1
EXIT_SECONDS = 5  # The longest that the exit waits for a thread.
SLOT_BYTES = NOTICE_BYTES + 1  # The last byte becomes 1 when a notice has arrived.
SLOTS_PER_PEER = 2  # A rank that times out asks a question, and then says that it has failed.

# Gloo must find a notice's memory whenever it arrives, even after its context has gone. So the
# transfers of notices on the program's own back end last as long as its group.
NOTICES_BY_GROUP: weakref.WeakKeyDictionary[dist.ProcessGroup, set[dist.Work]]
NOTICES_BY_GROUP = weakref.WeakKeyDictionary()

Request = tuple[int, Future[None]]  # A peer, and a transfer with it.


class Waiter(threading.Thread):
    """Waits in turn for the transfers with one peer in one direction, of one tag at a time.

    Gloo cannot be asked whether a transfer is done, only waited for.
    """

    def __init__(self, backend: Any, peer: int, limit: datetime.timedelta = NO_TIMEOUT) -> None:
        super().__init__(name=f"tessera-peer-{peer}", daemon=True)
        self._backend, self._peer, self._limit = backend, peer, limit
        self._expiry = 0.0  # Of its latest wait.
        self._transfers: queue.SimpleQueue[tuple[dist.Work, Future[None]] | None]
        self._transfers = queue.SimpleQueue()
        self._last: Future[None] | None = None
        self.tag: int | None = None  # Of its latest transfer.
        self.start()

    @property
    def is_idle(self) -> bool:
        return (last := self._last) is None or last.done()

    def add(self, tag: int, work: dist.Work) -> Future[None]:
        self.tag, self._last = tag, Future()
        self._transfers.put((work, self._last))
        return self._last

    def run(self) -> None:
        for work, request in iter(self._transfers.get, None):
            try:
                if self._backend is None:
                    raise RuntimeError("the connection is closed")
                self._expiry = time.monotonic() + self._limit.total_seconds()
                work.wait(self._limit)
            except Exception as error:
                request.set_exception(error.with_traceback(None))
            else:
                request.set_result(None)
            del work  # It holds the message's memory.
        # These may be the back end's last holders, and stop_waiters() finds only a running thread.
        self._backend = self._last = None

    def stop(self) -> None:
        self._transfers.put(None)

    def abandon(self) -> None:
        """Call it once the connection is closed.

        Gloo never ends the wait for a message that was half sent, so that one runs to its limit.
        """
        self._backend = None

    def stop_now(self) -> None:
        """Ends an abandoned wait too. The only way is a time-out, which closes the group."""
        backend = self._backend
        self.stop()
        if backend is not None and not self.is_idle:
            with contextlib.suppress(RuntimeError):
                never = backend.recv([torch.empty(1)], self._peer, UNUSED_TAG)
                never.wait(datetime.timedelta(milliseconds=1))
        is_stuck = backend is None and self._expiry > time.monotonic() + EXIT_SECONDS
        self.join(timeout=1 if is_stuck else EXIT_SECONDS + 1)


@atexit.register
def stop_waiters() -> None:
    """A thread that came back from Gloo while Python was finalising would abort the process."""
    shut_out_progress_threads()  # They could start more.
    for thread in threading.enumerate():
        if isinstance(thread, Waiter):
            thread.stop_now()


def gloo_backend() -> Any:
    """The default group's Gloo back end; None if it has none, as with NCCL alone."""
    world = dist.distributed_c10d._get_default_group()
    cpu = torch.device("cpu")
    backend = world._get_backend(cpu) if cpu in world._device_types else None
    return backend if isinstance(backend, dist.ProcessGroupGloo) else None


def notices_of(group: dist.ProcessGroup) -> set[dist.Work]:
    return NOTICES_BY_GROUP.setdefault(group, set())


class GlooTransport:
    """Messages among `peers`, which are ranks of a Gloo back end. This one is `peers[rank]`."""

    wait_limit = NO_TIMEOUT  # For one transfer.

    def __init__(
        self, backend: Any, rank: int, peers: Sequence[int], label: str, notices: set[dist.Work]
    ) -> None:
        self._waiters: dict[tuple[int, str], list[Waiter]] = {}
        self.rank, self.size = rank, len(peers)
        digest = zlib.crc32(label.encode())
        self._first_tag = FIRST_TAG + digest % (FIRST_TAG // TAGS) * TAGS
        self._notice_tag = FIRST_NOTICE_TAG + digest % (FIRST_TAG - FIRST_NOTICE_TAG - 1)
        self._backend, self._peers, self._notices = backend, peers, notices
        # Posted now, so that a notice can leave at once, even from a process that then exits.
        self._inbox = bytearray(self.size * SLOTS_PER_PEER * SLOT_BYTES)
        self._receipts = [self._listen(slot) for slot in range(self.size * SLOTS_PER_PEER)]

    def send(self, peer: int, tag: int, data: memoryview) -> Request:
        return self._start("send", peer, tag, data)

    def receive(self, peer: int, tag: int, data: memoryview) -> Request:
        return self._start("recv", peer, tag, data)

    def test(self, request: Request) -> bool:
        peer, transfer = request
        if not transfer.done():
            return False
        if (error := transfer.exception()) is not None:
            raise self._blame(peer, error) from error
        return True

    def send_notice(self, peer: int, notice: bytes) -> None:
        self._post_notice("send", peer, memoryview(bytearray(notice + b"\1")))

    def take_notice(self) -> bytes | None:
        slot = self._inbox[NOTICE_BYTES::SLOT_BYTES].find(1)
        if slot < 0:
            return None
        if (receipt := self._receipts[slot]) in self._notices:
            with contextlib.suppress(RuntimeError):  # The sender may have gone since.
                receipt.wait(NO_TIMEOUT)  # It has its bytes, so this is brief.
            self._notices.remove(receipt)
        start = slot * SLOT_BYTES
        notice = bytes(self._inbox[start : start + NOTICE_BYTES])
        self._inbox[start + NOTICE_BYTES] = 0
        self._receipts[slot] = self._listen(slot)
        return notice

    def stop_waiters(self) -> None:
        """Each ends after its last transfer. Later transfers start new ones."""
        while self._waiters:
            for waiter in self._waiters.popitem()[1]:
                waiter.stop()

    __del__ = stop_waiters

    def _start(self, method: str, peer: int, tag: int, data: memoryview) -> Request:
        try:
            work = self._post(method, peer, self._first_tag + tag, data)
        except RuntimeError as error:
            raise self._blame(peer, error) from error
        return peer, self._waiter(method, peer, tag).add(tag, work)

    def _waiter(self, method: str, peer: int, tag: int) -> Waiter:
        """Only the transfers of one tag end in order, so none may wait behind another tag's."""
        waiters = self._waiters.setdefault((peer, method), [])
        for waiter in waiters:
            if waiter.tag == tag or waiter.is_idle:
                return waiter
        waiters.append(Waiter(self._backend, self._peers[peer], self.wait_limit))
        return waiters[-1]

    def _post(self, method: str, peer: int, tag: int, data: memoryview) -> Any:
        message = torch.frombuffer(data, dtype=torch.uint8)
        return getattr(self._backend, method)([message], self._peers[peer], tag)

    def _listen(self, slot: int) -> Any:
        peer, start = slot // SLOTS_PER_PEER, slot * SLOT_BYTES
        if peer == self.rank:
            return None
        return self._post_notice("recv", peer, memoryview(self._inbox)[start : start + SLOT_BYTES])

    def _post_notice(self, method: str, peer: int, data: memoryview) -> Any:
        try:
            work = self._post(method, peer, self._notice_tag, data)
        except RuntimeError:
            return None  # The peer is gone, as its next transfer will say.
        self._notices.add(work)
        return work

    def _blame(self, peer: int, error: BaseException) -> tessera.PeerError:
        return tessera.PeerError(
            f"rank {peer} has died, or its connection to rank {self.rank} broke: {error}"
        )


class GroupTransport(GlooTransport):
    """Messages among `members`, which are ranks of the default group. The others take no part."""

    def __init__(self, members: Sequence[int], label: str) -> None:
        self._waiters = {}  # For __del__, if Gloo cannot connect.
        rank = members.index(dist.get_rank())
        if (backend := gloo_backend()) is not None:
            notices = notices_of(dist.distributed_c10d._get_default_group())
            super().__init__(backend, rank, members, label, notices)
        else:
            store = dist.PrefixStore(label, dist.distributed_c10d._get_default_store())
            backend = dist.ProcessGroupGloo(store, rank, len(members))
            super().__init__(backend, rank, range(len(members)), label, set())
