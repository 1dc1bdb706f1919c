"""Publisher: the trainer's side."""

import contextlib
import dataclasses
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, Literal, overload

import torch
import torch.distributed as dist

import tessera
from tessera._mappings import config_text
from tessera.torch._entries import own_rank
from tessera.torch._memory import clone_with_strides, memory_of
from tessera.torch._owners import Weight
from tessera.torch._pubsub.board import Pace
from tessera.torch._pubsub.description import Description, check, describe
from tessera.torch._pubsub.dispatcher import Dispatcher
from tessera.torch._pubsub.member import (
    DEFAULT_TIMEOUT,
    DEFAULT_WAIT,
    Member,
    Round,
    check_arguments,
    from_first_rank,
    seconds_in,
)
from tessera.torch._pubsub.records import (
    INTEGERS,
    LONGEST_SECONDS,
    MOST_SERVERS,
    TRAINER_KEY,
    Announcement,
    Order,
    Result,
    decode,
    decode_or_none,
    encode,
    job_key,
    keys_of,
    new_id,
    newer_format,
    reason_of,
    status_key,
)
from tessera.torch._states import Side, State
from tessera.torch._transfer import Weights
from tessera.torch._weights import take_census


@dataclasses.dataclass(frozen=True, kw_only=True)
class Delivery:
    """What became of a version. It is the same on all the trainer's ranks."""

    version: int
    served: tuple[str, ...]
    """The names of the servers that hold it whole."""
    dropped: Mapping[str, str]
    """The names of those that did not get it, and why."""


def integer_in(name: str, value: Any, allowed: range) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if number not in allowed:
        raise tessera.InvalidError(f"{name} is outside the range {allowed[0]} to {allowed[-1]}")
    return number


def copies_of(weights: Weights) -> Weights:
    """Tied weights stay tied."""
    distinct = {memory_of(weight.local): weight.local for weight in weights.values()}
    copies = {memory: Weight.of(clone_with_strides(local)) for memory, local in distinct.items()}
    return {name: copies[memory_of(weight.local)] for name, weight in weights.items()}


def fulfil(outcome: Future[Delivery], deliver: Callable[[], Delivery]) -> None:
    try:
        outcome.set_result(deliver())
    except Exception as error:
        outcome.set_exception(error)
        del outcome  # Or it and the error's traceback would keep each other.


class Trainer(Member):
    """One rank. The first decides, and the others follow its orders."""

    announcement: Announcement
    _dispatcher: Dispatcher | None = None
    _is_replaced = False
    _thread: threading.Thread | None = None  # Of a delivery from a snapshot.

    def announce(self, announcement: Announcement, description: Description) -> Announcement:
        """On the first rank. Takes over from any earlier trainer."""
        self.id, self.announcement = announcement.id, announcement
        self.board.connect()
        earlier = self.board.find(Announcement, TRAINER_KEY)
        self.board.write(job_key(self.id, "description"), description)
        self.board.write(TRAINER_KEY, announcement)
        if earlier is not None:
            self.board.delete(keys_of(earlier.id, range(earlier.size)))
        return announcement

    def begin(self, announcement: Announcement, description: Description) -> None:
        self.id, self.announcement, self._description = announcement.id, announcement, description
        self._leader = self.pulses(self.id, 1)
        if self.rank == 0:
            self._dispatcher = Dispatcher(self, announcement, description, self._check_in_charge)
        self.board.connect()
        self.board.begin_beats(status_key(self.id, self.rank), self._chore)

    def publish(self, version: int, least: int, wait: float, sources: Weights) -> Delivery:
        """In calling()."""
        self.enter(version)
        try:
            if self._dispatcher is None:
                result = self._follow(max(wait, self.timeout), sources)
            else:
                result = self._dispatcher.publish(version, least, wait, sources)
        except BaseException as error:
            self.board.post(failed=None, error=reason_of(error))
            raise
        return Delivery(version=version, served=tuple(result.served), dropped=result.dropped)

    def publish_later(
        self, version: int, least: int, wait: float, sources: Weights, owner: object
    ) -> Future[Delivery]:
        """`owner` is kept alive meanwhile, since its end would close this rank."""
        stream = None
        if self.board.status.gpu:
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())

        def deliver(owner: object = owner) -> Delivery:
            with self.calling():
                if stream is not None:
                    torch.cuda.set_device(stream.device)
                    torch.cuda.set_stream(stream)
                return self.publish(version, least, wait, sources)

        outcome: Future[Delivery] = Future()
        outcome.set_running_or_notify_cancel()  # It cannot be cancelled: other ranks need it.
        self._thread = threading.Thread(
            target=fulfil, args=(outcome, deliver), name="tessera-publish", daemon=True
        )
        self._thread.start()
        return outcome

    def finish(self) -> None:
        """Waits for a delivery from a snapshot."""
        if self._thread not in (None, threading.current_thread()):
            self._thread.join()  # type: ignore[union-attr]

    def close(self) -> None:
        if self._dispatcher is not None:
            self._dispatcher.closing_at = time.monotonic() + self.timeout
        try:
            self.finish()
        finally:
            super().close()

    def _withdraw(self) -> None:
        if self._dispatcher is not None:
            self._dispatcher.linger()
        if self.id and self.rank == 0:
            self.board.swap(TRAINER_KEY, encode(self.announcement), b"")
        super()._withdraw()

    def _chore(self) -> None:
        self._check_in_charge()
        if self._dispatcher is not None:
            self._dispatcher.look_after_trainer()

    def _check_in_charge(self) -> None:
        """Steps down if there is a newer trainer, and restores what the store may have lost."""
        data = b"" if self._is_replaced else self.board.read(TRAINER_KEY)
        if data == encode(self.announcement):
            return
        if self._is_replaced or decode_or_none(Announcement, data) or newer_format(data):
            self._is_replaced = True
            self.board.end_beats()
            self.board.delete(keys_of(self.id, [self.rank]))
            raise tessera.PeerError("another trainer has taken over")
        if self.rank == 0:
            self.board.write(job_key(self.id, "description"), self._description)
            self.board.swap(TRAINER_KEY, data, encode(self.announcement))

    def _check_leader(self) -> None:
        self._check_in_charge()
        self._leader.refresh()
        if self._leader.has_left():
            raise tessera.PeerError("the trainer's rank 0 has closed")
        if (fault := self._leader.fault()) is not None:
            raise tessera.PeerError(f"the trainer's {fault}")

    def _poll(self) -> tuple[Order | None, Result | None]:
        """Rank 0's status is read first, so an order or a result is at least as new as that."""
        self._leader.refresh()
        leader, call = self._leader.ranks[0].status, self.board.status.call
        is_gone = self._is_replaced or self._leader.has_left() or self._leader.fault()
        if not is_gone and leader.call == call and leader.roll is not None:
            return self.board.find(Order, job_key(self.id, "order")), None
        result = self.board.find(Result, job_key(self.id, "result"))
        if result is not None and result.call >= call:
            return None, result
        if is_gone:
            self._check_leader()
        return None, None

    def _follow(self, wait: float, sources: Weights) -> Result:
        call, limit, pace, last = self.board.status.call, time.monotonic() + wait, Pace(), None
        while True:
            self.check_open()
            order, result = self.board.call(self._poll)
            leader = self._leader.ranks[0].status
            if result is not None:
                break
            if leader.call > call or (leader.call == call and not leader.in_call):
                raise tessera.PeerError(f"rank 0 has left publish(): {leader.error}")
            if leader.call < call and time.monotonic() > limit:
                raise tessera.DeadlineError(f"rank 0 did not call publish() in {wait:g} s")
            self.keep_links(leader.links)
            if leader.call == call and leader.roll != self.board.status.roll:
                self.board.post(roll=leader.roll)
                pace.reset()
            is_due = order is not None and order.state == "go" and order.round != last
            if order is not None and is_due and order.roll == self.board.status.roll:
                last = order.round
                self._join(order, sources)
                pace.reset()
            pace.pause()
        self.keep_links(result.links)
        if result.call > call:
            raise tessera.PeerError("rank 0 gave up this call before this rank made it")
        if result.error:
            raise getattr(tessera, result.error)(result.reason)
        return result

    def _join(self, order: Order, sources: Weights) -> None:
        def form() -> Description:
            return decode(Description, self.board.read(job_key(self.id, "form")))

        moved_on = self.moved_on(job_key(self.id, "order"), order)

        def watch() -> str | None:
            self._check_leader()
            return moved_on()

        self.take_part(Round(order, self.announcement, self._description, form), sources, {}, watch)
        self.leave_round()


class Publisher:
    """Gives versions of a trainer's weights to the Subscribers that use the same store.

    Making one is collective over `group`, and takes over from any earlier Publisher on the store.
    A process with no process group is a trainer of one rank. Whoever can reach the store can read
    the weights.

    Args:
        state_dict: The source, as for WeightSync: a state dict, a module or a function.
        store: Any torch.distributed store. Use a PrefixStore for each model that shares one.
        mapping: For the subscribers that give none.
        group: The trainer's ranks; None for all.
        timeout: The seconds for which a rank may be silent, a server may stay out of receive(),
            or a transfer may stand still, before it is given up.
        scratch_limit: A hard cap on each rank's scratch bytes for each form of server; 0 for none.
        options: Its `timeout`, `peer_memory`, `ranks_per_node` and `max_message_bytes` apply to
            the contexts over both jobs.
    """

    def __init__(
        self,
        state_dict: State,
        store: dist.Store,
        *,
        mapping: tessera.Mapping | str | os.PathLike[str] | Mapping[str, Any] | None = None,
        group: dist.ProcessGroup | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        scratch_limit: int = 0,
        options: tessera.Options | None = None,
    ) -> None:
        check_arguments(store, timeout)
        self._source = Side(state_dict, "source", strict=False)
        reports = take_census(self._source, Side(None, "target", False), False, mapping, group)
        rank, options = [r.rank for r in reports].index(own_rank()), options or tessera.Options()
        announcement = Announcement(
            new_id(),
            len(reports),
            float(timeout),
            float(min(options.timeout or DEFAULT_WAIT, LONGEST_SECONDS)),
            scratch_limit,
            options.peer_memory,
            options.ranks_per_node,
            options.max_message_bytes,
        )
        self._trainer = trainer = Trainer(store, timeout, rank, reports[rank].source)
        self._close = weakref.finalize(self, trainer.close)
        self._close.atexit = False

        def announce() -> tuple[Announcement, Description]:
            description = describe("", reports, "source", self._configs())
            check(decode(Description, encode(description)))
            checked = decode(Announcement, encode(announcement))
            return trainer.announce(checked, description), description

        try:
            trainer.begin(*from_first_rank(announce, group))
            self._read()
        except BaseException:
            self.close()
            raise

    @overload
    def publish(
        self,
        version: int,
        min_subscribers: int = 0,
        *,
        snapshot: Literal[False] = False,
        max_wait: float = DEFAULT_WAIT,
    ) -> Delivery: ...

    @overload
    def publish(
        self,
        version: int,
        min_subscribers: int = 0,
        *,
        snapshot: Literal[True],
        max_wait: float = DEFAULT_WAIT,
    ) -> Future[Delivery]: ...

    def publish(
        self,
        version: int,
        min_subscribers: int = 0,
        *,
        snapshot: bool = False,
        max_wait: float = DEFAULT_WAIT,
    ) -> Delivery | Future[Delivery]:
        """Collective. Serves the live subscribers, and returns once delivery has ended.

        A server that dies, stalls or cannot be served is in the result, and raises nothing here.

        Args:
            version: Any integer of 64 bits, which receive() returns.
            min_subscribers: First waits until this many servers are in receive().
            snapshot: Returns a Future as soon as this rank has copied its weights, which may then
                change. The next call, and close(), wait for that delivery.
            max_wait: The longest wait, in seconds, for those servers or for the trainer's other
                ranks. Those ranks get at least `timeout`.
        """
        trainer = self._trainer
        trainer.finish()
        with trainer.calling():
            version = integer_in("version", version, INTEGERS)
            least = integer_in("min_subscribers", min_subscribers, range(MOST_SERVERS + 1))
            wait, sources = seconds_in("max_wait", max_wait), self._read()
            if not snapshot:
                return trainer.publish(version, least, wait, sources)
            sources = copies_of(sources)
        return trainer.publish_later(version, least, wait, sources, self)

    def close(self) -> None:
        """Local. Servers that wait get PeerError. Deleting it, or a normal exit, does the same."""
        self._trainer.close()

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def _read(self) -> Weights:
        reading = self._source.read(None, self._trainer.names)
        self._source.keep(reading)
        return reading.weights

    def _configs(self) -> list[str]:
        """The model's, for the subscribers' mappings. A `config` may also be anything else."""
        with contextlib.suppress(TypeError, OSError):
            if (config := self._source.config()) is not None and not isinstance(config, str):
                return [config_text(config)]
        return []
