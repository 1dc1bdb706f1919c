"""Tessera's callback transport over a Gloo process group."""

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


def wait_in_turn(works: "queue.SimpleQueue[tuple[dist.Work, Future[None]] | None]") -> None:
    for work, request in iter(works.get, None):
        try:
            work.wait()
        except Exception as error:
            request.set_exception(error)
        else:
            request.set_result(None)
        del work  # It holds the message's memory and the group's connections.


def gloo_backend() -> Any:
    """The default group's Gloo back end; None if it has none, as with NCCL alone."""
    world = dist.distributed_c10d._get_default_group()
    cpu = torch.device("cpu")
    backend = world._get_backend(cpu) if cpu in world._device_types else None
    return backend if isinstance(backend, dist.ProcessGroupGloo) else None


class GroupTransport:
    """Messages among `members`, which are ranks of the default group. The others take no part.

    Gloo cannot be asked whether a transfer is done, only waited for. So each peer and direction
    that is used gets a thread that waits for its transfers in turn.
    """

    def __init__(self, members: Sequence[int], label: str) -> None:
        self._lanes: dict[tuple[int, str], queue.SimpleQueue[Any]] = {}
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
        for lane in self._lanes.values():
            lane.put(None)

    def _start(self, method: str, peer: int, tag: int, data: memoryview) -> Future[None]:
        message = torch.frombuffer(data, dtype=torch.uint8)
        work = getattr(self._backend, method)([message], self._peers[peer], self._first_tag + tag)
        if (peer, method) not in self._lanes:
            lane = self._lanes[peer, method] = queue.SimpleQueue()
            name = f"tessera-{method}-{peer}"
            threading.Thread(target=wait_in_turn, args=[lane], name=name, daemon=True).start()
        request: Future[None] = Future()
        self._lanes[peer, method].put((work, request))
        return request
