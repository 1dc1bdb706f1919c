"""The store, behind a thread that also keeps up this rank's heartbeat.

A call of a store can block for good, and no signal ends it. So only that thread calls the store,
and the others wait for it with a deadline.
"""

import contextlib
import dataclasses
import math
import queue
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import torch.distributed as dist

import tessera
from tessera._errors import PeerLostError
from tessera.torch._pubsub.records import R, Record, Status, decode_or_none, encode

PREFIX = "tessera-weights/"
BEAT_SECONDS = 0.2
MOST_FAILURES = 3  # In a row, after which the heartbeat rests until connect() is called.
ABSENT = b"\0absent"

T = TypeVar("T")


class Pace:
    """The pauses between polls: brief at first, and longer while nothing happens."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._since = time.monotonic()

    def pause(self) -> None:
        time.sleep(min(max((time.monotonic() - self._since) / 8, 0.0003), 0.02))


class Request(Generic[T]):
    """A call for the board's thread. A Future would take longer than the store does to answer."""

    value: T

    def __init__(self, function: Callable[[], T]) -> None:
        self.function: Callable[[], T] | None = function  # None once its caller has given up.
        self.errors: list[Exception] = []
        self.pending = threading.Lock()
        self.pending.acquire()

    def run(self) -> None:
        try:
            if (function := self.function) is not None:
                self.value = function()
        except Exception as error:
            self.errors.append(error)
        self.pending.release()

    def result(self) -> T:
        if self.errors:
            raise self.errors.pop()  # Or it and its traceback would keep each other.
        return self.value


class Board:
    """Any thread may call its methods. They raise PeerLostError if the store fails or stalls."""

    def __init__(self, store: dist.Store, timeout: float) -> None:
        self._original, self._timeout = store, timeout
        self._store: Any = None
        self._failures = 0
        self._is_overdue = False
        self._requests: queue.SimpleQueue[Request[Any] | None] = queue.SimpleQueue()
        self._status_key: str | None = None
        self._chore: Callable[[], None] | None = None
        self._beats = 0
        self._clock = 0.0, time.monotonic()  # Its reading at the last tick, and when that was.
        self._posting = threading.RLock()
        self.status = self._written = Status()
        self._thread = threading.Thread(target=self._serve, name="tessera-store", daemon=True)
        self._thread.start()

    def clock(self) -> float:
        """Seconds, less those in which this process or the store stood still.

        No other rank can be blamed for its silence in those.
        """
        reading, then = self._clock
        return reading + min(time.monotonic() - then, 3 * BEAT_SECONDS)

    def connect(self) -> None:
        """Takes a connection of its own, at first and after a failure."""

        def clone() -> None:
            if self._store is None or self._failures:
                self._failures = MOST_FAILURES
                self._store = self._original.clone()
                self._failures = 0

        if self._store is None or self._failures or self._is_overdue:
            self._is_overdue = False
            self.call(lambda: self._guard(clone))

    def begin_beats(self, key: str, chore: Callable[[], None]) -> None:
        """`chore` runs on the board's thread before each beat."""
        self._status_key, self._chore = key, chore
        self.call(self._beat)

    def end_beats(self) -> None:
        self._status_key = self._chore = None

    def post(self, **changes: Any) -> None:
        """Changes this rank's status without waiting. The store has it before any later call."""
        with self._posting:
            if changes.items() <= vars(self.status).items():
                return
            self.status = dataclasses.replace(self.status, **changes)
        self._requests.put(Request(self._beat_if_changed))

    def call(self, function: Callable[[], T]) -> T:
        """Runs it on the board's thread, where the calls that it makes cost no switch."""
        if threading.current_thread() is self._thread:
            return function()
        request = Request(function)
        self._requests.put(request)
        try:
            # Short waits, since one long one would run out while this process was stopped.
            for _ in range(0 if self._is_overdue else math.ceil(self._timeout / BEAT_SECONDS)):
                if request.pending.acquire(timeout=BEAT_SECONDS):
                    return request.result()
        finally:
            request.function = None
        self._is_overdue = True
        raise PeerLostError(f"the store has not answered for {self._timeout:g} s")

    def read(self, key: str) -> bytes:
        """Empty if there is no such key. get() would wait for one."""
        found = self.swap(key, ABSENT, b"")
        return b"" if found == ABSENT else found

    def find(self, kind: type[R], key: str) -> R | None:
        """None if it is missing or malformed."""
        return decode_or_none(kind, self.read(key))

    def write(self, key: str, record: Record, *more_keys: str) -> None:
        data = encode(record)
        self._use(lambda: [self._store.set(PREFIX + each, data) for each in (key, *more_keys)])

    def swap(self, key: str, expected: bytes, desired: bytes) -> bytes:
        """Gives the value that the key has afterwards; `expected` if there is no such key."""
        return bytes(self._use(lambda: self._store.compare_set(PREFIX + key, expected, desired)))

    def delete(self, keys: Iterable[str]) -> None:
        self._use(lambda: [self._store.delete_key(PREFIX + key) for key in keys])

    def close(self, last: Callable[[], None], patience: float) -> None:
        """Ends the thread after it has run `last`, unless the store holds it up for too long."""

        def finish() -> None:
            self.end_beats()
            if not self._failures:
                last()

        self._requests.put(Request(finish))
        self._requests.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join(patience)

    def _use(self, operation: Callable[[], T]) -> T:
        return self.call(lambda: self._guard(operation))

    def _guard(self, operation: Callable[[], T]) -> T:
        try:
            return operation()
        except Exception as error:
            self._failures += 1
            summary = str(error).partition("\n")[0]
            raise PeerLostError(f"the store has failed: {summary}") from None

    def _beat(self) -> None:
        if (key := self._status_key) is not None:
            status, self._beats = self.status, self._beats + 1
            self.write(key, dataclasses.replace(status, beat=self._beats))
            self._written, self._failures = status, 0

    def _beat_if_changed(self) -> None:
        """One write serves all the changes that have been posted meanwhile."""
        if self._failures < MOST_FAILURES and self.status is not self._written:
            self._beat()

    def _tick(self) -> None:
        self._clock = self.clock(), time.monotonic()
        if (chore := self._chore) is not None and self._failures < MOST_FAILURES:
            with contextlib.suppress(tessera.Error):  # The next call meets it too.
                chore()
            with contextlib.suppress(tessera.Error):
                if self._failures < MOST_FAILURES:
                    self._beat()

    def _serve(self) -> None:
        due = time.monotonic() + BEAT_SECONDS
        while True:
            if time.monotonic() >= due:
                self._tick()
                due = time.monotonic() + BEAT_SECONDS
            try:
                request = self._requests.get(timeout=max(due - time.monotonic(), 0))
            except queue.Empty:
                continue
            if request is None:
                self._store = self._original = None
                return
            request.run()
            self._is_overdue = False
            del request
