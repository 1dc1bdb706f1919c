"""The back end's collectives in flight, as PyTorch's Work objects and futures."""

import atexit
import collections
import contextlib
import datetime
import math
import queue
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.dlpack import to_dlpack

import tessera
from tessera.torch._operands import copy_back, dense_copy, dense_like, is_dense, unwrapped

NO_LIMIT = datetime.timedelta(0)  # As Work.wait() has it.
WATCHERS = 2  # As many as Gloo has workers, so a future's callback may wait for another future.
MOST_UNWATCHED = 16  # Beyond these, a start looks whether the oldest can give up its tensors.


def backend_error(cause: BaseException) -> Exception:
    """A RuntimeError, as programs written for Gloo expect."""
    error: Exception = dist.DistBackendError(str(cause))
    error.__cause__ = cause
    return error


class Work(dist.Work):  # type: ignore[misc]
    """One request, and the copies that stand in for tensors which are not dense."""

    request: tessera.Request
    limit = 0.0  # Of a wait, in seconds, if the call gave one.
    earlier: Sequence[Any] = ()  # Futures of Gloo's work, which a barrier covers too.
    finished = False
    _error: BaseException | None = None
    _future: Any = None
    _trigger: Any = None

    def __init__(self, lane: "Lane", results: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._lane, self.results, self._starter = lane, results, threading.get_ident()
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []

    def output(self, tensor: torch.Tensor, *, read: bool = False) -> object:
        """Memory for the request to write, which reaches `tensor` when the work is finished."""
        if is_dense(tensor := unwrapped(tensor)):
            return to_dlpack(tensor)
        staged = dense_copy(tensor) if read else dense_like(tensor)
        self._copies.append((tensor, staged))
        return to_dlpack(staged)

    def joined_output(self, tensors: Sequence[torch.Tensor]) -> object:
        """Likewise for tensors whose elements arrive one after another."""
        counts = [tensor.numel() for tensor in tensors]
        staged = torch.empty(sum(counts), dtype=tensors[0].dtype, device="cpu")
        self._copies += zip(map(unwrapped, tensors), staged.split(counts), strict=True)
        return to_dlpack(staged)

    def wait(self, timeout: datetime.timedelta = NO_LIMIT) -> bool:
        limit = timeout.total_seconds() or self.limit
        # A wait with no timeout is the quickest, but it keeps other threads from the context.
        is_shared = self._lane.watched or threading.get_ident() != self._starter
        if not self.advance(limit or (math.inf if is_shared else None)):
            raise dist.DistBackendError(f"the collective timed out after {limit:g} s")
        if self._future is not None:
            self.complete_future()
        self._outcome()
        return True

    def is_completed(self) -> bool:
        return self.advance(0)

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error and backend_error(self._error)

    def result(self) -> list[torch.Tensor]:
        if not self.is_completed():
            raise RuntimeError("the work must be complete before result() is called")
        return self._outcome()

    def get_future(self) -> Any:
        with self._lane.lock:
            if self._future is None:
                # Only a callback that raises gives a future an error that C++ code sees.
                self._trigger = torch.futures.Future()
                self._future = self._trigger.then(lambda _: self._outcome())
                if not self.finished:
                    self._lane.watch(self)
        if self.finished:
            self.complete_future()
        return self._future

    def advance(self, timeout: float | None) -> bool:
        """Says whether the work has finished, well or badly, within the timeout."""
        if self.finished:
            return True
        try:
            if not self.request.wait(timeout):
                return False
            if timeout == 0 and not all(future.done() for future in self.earlier):
                return False
        except tessera.Error as error:
            self._error = error.with_traceback(None)
        self._lane.finish_up_to(self)
        return True

    def finish(self) -> None:
        """The request must have ended."""
        try:
            self.request.wait()
            for future in self.earlier:
                future.wait()
            if self._copies:
                copy_back(self._copies)
        except (tessera.Error, RuntimeError) as error:
            self._error = self._error or error.with_traceback(None)
        self._copies.clear()
        self.finished = True

    def complete_future(self) -> None:
        with self._lane.lock:
            trigger, self._trigger = self._trigger, None
        if trigger is not None:
            trigger.set_result(None)
        else:  # Another thread has taken it, and may not have set it yet.
            with contextlib.suppress(RuntimeError):
                self._future.wait()

    def _outcome(self) -> list[torch.Tensor]:
        if self._error is not None:
            raise backend_error(self._error)
        return list(self.results)


class Lane:
    """A group's unfinished work, which completes in the order of starting.

    The context's progress thread moves the data. Watchers are the Python threads that complete
    futures, and there are none until a future is asked for.
    """

    def __init__(self, context: tessera.Context) -> None:
        self.lock = threading.RLock()
        self.watched = 0
        self._abort = context.abort
        self._unfinished: collections.deque[Work] = collections.deque()
        self._to_watch: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._turn = threading.Lock()  # One watcher polls, while the others run callbacks.
        self._watchers: list[threading.Thread] = []
        LANES.add(self)

    def add(self, work: Work) -> None:
        self._unfinished.append(work)
        if len(self._unfinished) > MOST_UNWATCHED and not self.watched:
            with self.lock:
                while len(self._unfinished) > 1 and self._unfinished[0].advance(0):
                    pass

    def finish_up_to(self, work: Work) -> None:
        with self.lock:
            while not work.finished:
                self._unfinished[0].finish()
                self._unfinished.popleft()

    def watch(self, work: Work) -> None:
        """Called with the lock."""
        self.watched += 1
        self._to_watch.put(work)
        while len(self._watchers) < WATCHERS:
            watcher = threading.Thread(target=self._run, name="tessera-futures", daemon=True)
            watcher.start()
            self._watchers.append(watcher)

    def close(self, abort_reason: str | None = None) -> None:
        """Finishes all the work, or with a reason fails what is incomplete."""
        for work in list(self._unfinished):
            if abort_reason and not work.advance(0):
                work.earlier = ()
                self._abort(abort_reason)
            work.advance(math.inf)
        watchers, self._watchers = self._watchers, []
        for _ in watchers:
            self._to_watch.put(None)
        for watcher in watchers:
            if watcher is not threading.current_thread():
                watcher.join()

    def _run(self) -> None:
        while True:
            with self._turn:
                if (work := self._to_watch.get()) is None:
                    return
                work.advance(math.inf)
            with self.lock:
                self.watched -= 1
            work.complete_future()
            del work  # It holds the tensors.


LANES: weakref.WeakSet[Lane] = weakref.WeakSet()


@atexit.register
def close_lanes() -> None:
    """A watcher that came back from PyTorch while Python was finalising would abort the process."""
    for lane in list(LANES):
        lane.close("the process is exiting")
