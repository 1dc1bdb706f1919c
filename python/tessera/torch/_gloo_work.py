"""Work that PyTorch has made for the back end, with the queries that it lacks."""

import datetime
import threading
from concurrent import futures
from typing import Any

import torch
import torch.distributed as dist

from tessera.torch._operands import copy_back
from tessera.torch._transport import Waiter
from tessera.torch._work import NO_LIMIT


class Relayed(dist.Work):  # type: ignore[misc]
    """Work that has been through C++, which passes on only wait() and get_future()."""

    def __init__(self, work: dist.Work) -> None:
        super().__init__()
        self._work = work

    def wait(self, timeout: datetime.timedelta = NO_LIMIT) -> bool:
        return bool(self._work.wait(timeout))

    def get_future(self) -> Any:
        return self._work.get_future()

    def is_completed(self) -> bool:
        return bool(self.get_future().done())

    def result(self) -> Any:
        return self.get_future().value()


class Transfer(Relayed):
    """A send or a receive of Gloo's, which can only be waited for, and only once.

    A Waiter does that if the transfer is asked anything else. `peer` is any other rank for a
    receive from any source.
    """

    _claim = threading.Lock()
    _ended: "futures.Future[None] | None" = None
    _future: Any = None

    def __init__(
        self, work: dist.Work, backend: Any, peer: int, tensor: torch.Tensor, staged: torch.Tensor
    ) -> None:
        super().__init__(work)
        self._backend, self._peer, self._tensor = backend, peer, tensor
        self._copies = [] if staged is tensor else [(tensor, staged)]

    def wait(self, timeout: datetime.timedelta = NO_LIMIT) -> bool:
        with self._claim:
            is_first = self._ended is None
            ended = self._ended = self._ended or futures.Future()
        if is_first:
            try:
                self._work.wait(timeout)
            except BaseException as error:
                ended.set_exception(error)
                raise
            ended.set_result(None)
        elif not ended.done():
            limit = (timeout or self._backend.options._timeout).total_seconds()
            if not futures.wait([ended], limit).done:
                raise dist.DistBackendError(f"the transfer timed out after {limit:g} s")
        self._outcome()
        return True

    def is_completed(self) -> bool:
        if not (ended := self._watch()).done():
            return False
        if ended.exception() is None:
            self._outcome()
        return True

    def get_future(self) -> Any:
        if self._future is None:
            trigger: Any = torch.futures.Future()
            self._future = trigger.then(lambda _: self._outcome())
            self._watch().add_done_callback(lambda _: trigger.set_result(None))
        return self._future

    def _source_rank(self) -> int:
        return int(self._work._source_rank())

    source_rank = _source_rank

    def _watch(self) -> "futures.Future[None]":
        with self._claim:
            if self._ended is None:
                waiter = Waiter(self._backend, self._peer)
                self._ended = waiter.add(0, self._work)
                waiter.stop()
            return self._ended

    def _outcome(self) -> list[torch.Tensor]:
        self._watch().result()
        if self._copies:
            with self._claim:
                copy_back(self._copies)
                self._copies = []
        return [self._tensor]
