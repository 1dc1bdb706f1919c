"""What the ranks of a trainer and of a server do alike: keep a status, join rounds, and leave."""

import atexit
import contextlib
import dataclasses
import numbers
import os
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
import torch.distributed as dist

import tessera
from tessera.torch._census import Inventory
from tessera.torch._pubsub.board import BEAT_SECONDS, Board
from tessera.torch._pubsub.description import Description, match
from tessera.torch._pubsub.link import Link
from tessera.torch._pubsub.pulses import Pulses
from tessera.torch._pubsub.records import Announcement, Order, encode, keys_of, reason_of
from tessera.torch._transfer import Weights

DEFAULT_TIMEOUT = 30.0
DEFAULT_WAIT = 600.0
CLOSING_SECONDS = 3  # The longest that close() waits for the store.

# Errors that another rank may have caused. Any other is this rank's own fault.
SHARED_ERRORS = (
    tessera.PeerError,
    tessera.DeadlineError,
    tessera.MismatchError,
    tessera.SystemFailureError,
)

OPEN: set["Member"] = set()


@atexit.register
def close_members() -> None:
    """A thread that came back from PyTorch while Python was finalising would abort the process."""
    for member in list(OPEN):
        member.close()


def seconds_in(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    if not float(value) >= 0:
        raise tessera.InvalidError(f"{name} is {value}, which is not a number of seconds")
    return float(value)


def check_arguments(store: object, timeout: float) -> None:
    if not isinstance(store, dist.Store):
        raise TypeError(f"expected a torch.distributed.Store, not {type(store).__name__}")
    if not 1 <= seconds_in("timeout", timeout) <= 1e6:
        raise tessera.InvalidError(f"timeout is {timeout}; the range is 1 to 1000000 seconds")


def from_first_rank(make: Callable[[], Any], group: dist.ProcessGroup | None) -> Any:
    """Collective. Only the group's first rank calls `make`; if that raises, all do."""
    if not dist.is_initialized():
        return make()
    outcomes: list[Any] = [None] * dist.get_world_size(group)
    try:
        own = (make() if dist.get_rank(group) == 0 else None), None
    except Exception as error:
        dist.all_gather_object(outcomes, (None, reason_of(error)), group)
        raise
    dist.all_gather_object(outcomes, own, group)
    if outcomes[0][1] is not None:
        raise tessera.PeerError(f"the first rank failed: {outcomes[0][1]}")
    return outcomes[0][0]


@dataclasses.dataclass(frozen=True)
class Round:
    """One try at giving a version to some equal servers."""

    order: Order
    announcement: Announcement
    trainer: Description
    server: Callable[[], Description]  # Asked only for a new link.


class Member:
    """One rank of either job. Its threads hold it, so a public object wraps it and closes it."""

    def __init__(self, store: dist.Store, timeout: float, rank: int, inventory: Inventory) -> None:
        self.id = ""  # The job's.
        self.rank, self.timeout = rank, timeout
        self.names = list(inventory.holdings)
        self.links: dict[str, Link] = {}
        self._process = os.getpid()
        self._turn = threading.Lock()  # Held for the whole of a call.
        self._caller: int | None = None
        self._is_closed = False
        self._current: Link | None = None
        self._watch: Callable[[], str | None] | None = None  # Of the round on that link.
        self._looking, self._has_ended = threading.Lock(), threading.Event()
        self._watcher = threading.Thread(target=self._patrol, name="tessera-watch", daemon=True)
        self._watcher.start()
        self.board = Board(store, timeout)
        OPEN.add(self)
        if any(holding.form.device_type == "cuda" for holding in inventory.holdings.values()):
            gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
            self.board.post(gpu=str(gpu.uuid))

    def pulses(self, job: str, size: int) -> Pulses:
        return Pulses(self.board, job, size, self.timeout, self._is_cut_off)

    def check_open(self) -> None:
        if os.getpid() != self._process:
            raise tessera.InvalidError("a forked process cannot use its parent's weight sync")
        if self._is_closed:
            raise tessera.InvalidError("this weight sync has been closed")

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Encloses a call of publish() or receive(). The call counts if it enters or fails."""
        self.check_open()
        if self._turn.locked():
            raise tessera.InvalidError("another call is in progress")
        call = self.board.status.call + 1
        try:
            with self._taking_turn():
                try:
                    yield
                except BaseException as error:
                    if self.board.status.call != call:  # The others must hear that it was made.
                        self.board.post(call=call, failed=None, error=reason_of(error))
                    raise
                finally:
                    self.board.post(in_call=False, roll=None, round=None)
        finally:
            if self._is_closed:
                self.close()

    def enter(self, version: int = 0) -> None:
        """Tells the other ranks that this one has its tensors at hand."""
        self.board.connect()
        self.board.post(call=self.board.status.call + 1, in_call=True, version=version)

    def keep_links(self, names: Collection[str]) -> None:
        """Closes the others, and says so first, so that nobody takes this rank for dead."""
        closing = [self.links.pop(name) for name in list(self.links) if name not in names]
        if closing:
            self._post_links()
        for link in closing:
            link.close()

    def take_part(
        self,
        round: Round,
        sources: Weights,
        targets: Weights,
        watch: Callable[[], str | None],
        before_writing: Callable[[], None] = lambda: None,
    ) -> Exception | None:
        """Gives the error that ended the round here, if any. Call leave_round() afterwards.

        Another thread keeps asking `watch` for a reason to give up.
        """
        order, announcement = round.order, round.announcement
        assert order.link is not None
        if (link := self.links.get(order.link)) is None:
            jobs = [(announcement.id, announcement.size)]
            jobs += [(server, order.server_size) for server in order.servers]
            link = self.links[order.link] = Link(order.link, jobs, (self.id, self.rank))
        try:
            self._post_links(round=order.round)
            with self._watching(link, watch):
                if not link.is_prepared:
                    matching = match(round.trainer, round.server(), len(order.servers), link.rank)
                    link.connect(self.board, announcement, matching.device_type, order.shares_gpu)
                    link.prepare(matching, announcement.scratch_limit, sources, targets)
                link.run(sources, targets, before_writing)
        except BaseException as error:
            reason, at_fault = reason_of(error), not isinstance(error, SHARED_ERRORS)
            self.board.post(failed=order.round, error=reason, at_fault=at_fault)
            link.fail(reason)
            self._post_links()
            if not isinstance(error, Exception):
                raise
            error.__cause__ = error.__context__ = None
            return error.with_traceback(None)  # Their frames hold the context.
        return None

    def leave_round(self, **changes: Any) -> None:
        self._post_links(round=None, **changes)

    def settle(self, key: str, order: Order, is_whole: bool) -> bool:
        """Records a server's verdict, unless it has one, and says whether that is "done"."""
        done = encode(dataclasses.replace(order, state="done"))
        off = encode(dataclasses.replace(order, state="off"))
        return self.board.swap(key, encode(order), done if is_whole else off) == done

    def moved_on(self, key: str, order: Order) -> Callable[[], str | None]:
        """A watch for the end of an order. A round that has succeeded gets a moment to finish."""
        seen = 0

        def watch() -> str | None:
            nonlocal seen
            seen += self.board.read(key) != encode(order)
            return "the round has ended on another rank" if seen > 1 else None

        return watch

    def close(self) -> None:
        """Any thread may call it, and so end a call that is in progress."""
        self._is_closed = True
        if os.getpid() != self._process or self not in OPEN:
            return
        if self._caller == threading.get_ident():
            return  # In a signal's handler. The call ends, and closes it.
        if (link := self._current) is not None:
            link.abort("this weight sync has been closed")
        with self._taking_turn():
            if self in OPEN:
                self._has_ended.set()
                if threading.current_thread() is not self._watcher:
                    self._watcher.join()
                self.board.close(self._withdraw, CLOSING_SECONDS)
                self.keep_links(())
                OPEN.remove(self)

    @contextlib.contextmanager
    def _taking_turn(self) -> Iterator[None]:
        with self._turn:
            try:
                self._caller = threading.get_ident()
                yield
            finally:
                self._caller = None

    def _withdraw(self) -> None:
        if self.id:
            self.board.delete(keys_of(self.id, [self.rank]))

    def _post_links(self, **changes: Any) -> None:
        working = [name for name, link in self.links.items() if link.failure is None]
        self.board.post(links=working, **changes)

    def _is_cut_off(self, job: str, rank: int, names: list[str]) -> bool:
        return any(link.is_cut_off(job, rank) for link in map(self.links.get, names) if link)

    @contextlib.contextmanager
    def _watching(self, link: Link, watch: Callable[[], str | None]) -> Iterator[None]:
        try:
            self._current, self._watch = link, watch
            yield
        finally:
            self._current = self._watch = None
            with self._looking:  # A look that has begun still uses the caller's state.
                pass

    def _patrol(self) -> None:
        """One thread serves all rounds, since a short round takes little longer than its start."""
        while not self._has_ended.wait(BEAT_SECONDS):
            with self._looking:
                self._look()

    def _look(self) -> None:
        if (link := self._current) is None or (watch := self._watch) is None:
            return
        try:
            self.check_open()
            self.board.post(progress=self.board.status.progress + link.has_moved())
            reason = link.failure or watch()
        except Exception as error:
            reason = reason_of(error)
        if reason is not None and self._watch is watch:
            link.abort(reason)  # Again and again, since its context may yet be made.
