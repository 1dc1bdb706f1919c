"""Subscriber: a server's side."""

import contextlib
import functools
import itertools
import math
import os
import socket
import time
import weakref
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist

import tessera
from tessera.torch._entries import own_rank
from tessera.torch._pubsub.board import BEAT_SECONDS, Pace
from tessera.torch._pubsub.description import Description, check, describe
from tessera.torch._pubsub.member import (
    DEFAULT_TIMEOUT,
    DEFAULT_WAIT,
    SHARED_ERRORS,
    Member,
    Round,
    check_arguments,
    from_first_rank,
    seconds_in,
)
from tessera.torch._pubsub.pulses import Pulses
from tessera.torch._pubsub.records import (
    LONGEST_NAME,
    MOST_SERVER_RANKS,
    MOST_SERVERS,
    TRAINER_KEY,
    Announcement,
    Order,
    decode,
    encode,
    job_key,
    new_id,
    newer_format,
    status_key,
)
from tessera.torch._pubsub.roster import edit_roster, listed, strike_off
from tessera.torch._states import Reading, Side, State
from tessera.torch._weights import take_census

UNNAMED = itertools.count(1)


def checked_name(name: object) -> str:
    """By default the host and the pid, and a number if this process has used those before."""
    if name is None:
        number = next(UNNAMED)
        return f"{socket.gethostname()}:{os.getpid()}" + (f"-{number}" if number > 1 else "")
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if len(name) > LONGEST_NAME:
        raise tessera.InvalidError(f"name has {len(name)} characters; the limit is {LONGEST_NAME}")
    return name


class Followed:
    """A trainer, as a server knows it."""

    def __init__(self, announcement: Announcement, leader: Pulses) -> None:
        self.announcement, self.leader = announcement, leader
        self.description: Description | None = None
        self.is_announced = True
        self.is_mourned = False  # Its end has been raised, which is done once.

    def fault(self) -> str | None:
        if not self.is_announced or self.leader.has_left():
            return "the trainer has closed"
        fault = self.leader.fault() or self.leader.ranks[0].status.fault
        return f"the trainer's {fault}" if fault else None


class Receiver(Member):
    """One rank of a server."""

    version: int | None = None
    is_mixed = False
    _trainer: Followed | None = None
    _last: Order | None = None  # The last round that it joined.
    _is_in_doubt = False  # Its other ranks may know that round to be done.

    def begin(self, job: str, description: Description) -> None:
        self.id, self._description = job, description
        self._order_key = job_key(job, "order")
        self._siblings = self.pulses(job, len(description.ranks))
        self.board.connect()
        self.board.begin_beats(status_key(job, self.rank), self._chore)
        self.board.call(self._chore)

    def receive(self, targets: Reading, wait: float | None) -> int:
        """In calling()."""
        self.enter()
        pace, now = Pace(), time.monotonic()
        limit, heard, due = now + (math.inf if wait is None else wait), now, now
        while True:
            self.check_open()
            is_thorough = (now := time.monotonic()) >= due
            due = now + BEAT_SECONDS if is_thorough else due
            order = self.board.call(functools.partial(self._poll, is_thorough))
            if self._is_in_doubt and self._is_vouched_for():
                return self._accept()
            if (fault := self._siblings.fault()) is not None:
                raise tessera.PeerError(f"this server's {fault}")
            if self._has_trainer():
                heard = now
                if self._answer_roll():  # The trainer now counts on this rank.
                    limit = max(limit, now + self._siblings.grace)
                    pace.reset()
                if order is not None and self._is_due(order):
                    if self._join(order, targets):
                        return self._accept()
                    pace.reset()
            if now > limit:
                raise tessera.DeadlineError(f"no version came in {wait:g} s")
            if wait is None and now > heard + DEFAULT_WAIT:
                raise tessera.DeadlineError(f"there has been no trainer for {DEFAULT_WAIT:g} s")
            pace.pause()

    def _chore(self) -> None:
        """A trainer that comes and goes before the first call is noticed too."""
        self._enrol()
        if self._trainer is None:
            with contextlib.suppress(tessera.InvalidError):  # receive() raises it.
                self._find_trainer()

    def _enrol(self) -> None:
        """Joins, at first and after being taken for dead; but not a later release's trainer."""
        if self.id in (sizes := listed(self.board)) or newer_format(self.board.read(TRAINER_KEY)):
            return
        if len(sizes) >= MOST_SERVERS:
            raise tessera.InvalidError(f"the store has {MOST_SERVERS} servers, which is the limit")
        self.board.write(job_key(self.id, "description"), self._description)
        edit_roster(self.board, lambda sizes: sizes | {self.id: len(self._description.ranks)})

    def _withdraw(self) -> None:
        """First lets the others finish the last round and read its verdict, which is deleted."""
        if (trainer := self._trainer) is not None and (held := self.board.status.held) is not None:
            limit = time.monotonic() + trainer.leader.grace
            while self._is_unfinished(held, trainer.leader) and time.monotonic() < limit:
                time.sleep(0.002)
        super()._withdraw()
        if self.id and self.rank == 0:
            strike_off(self.board, self.id)

    def _is_unfinished(self, round: str, leader: Pulses) -> bool:
        leader.refresh()
        if leader.statuses()[0].round == round:
            return True
        if self.rank != 0:
            return False
        self._siblings.refresh()
        live = [p for p in self._siblings.ranks if not p.is_missing and not p.fault]
        return any(pulse.status.held != round for pulse in live)

    def _poll(self, is_thorough: bool) -> Order | None:
        """Mostly one read. The roll call is read before the order, as the trainer's ranks do."""
        if is_thorough:
            self._find_trainer()
            self._siblings.sample()
        order = None
        if (trainer := self._trainer) is not None:
            trainer.leader.refresh()
            if trainer.leader.has_left():  # Or a new one has deleted its keys.
                self._find_trainer()
            if is_thorough or trainer.leader.ranks[0].status.roll is not None:
                order = self.board.find(Order, self._order_key)
        if self._is_in_doubt and (is_thorough or order is not None):
            self._siblings.refresh()
        return order

    def _find_trainer(self) -> None:
        if data := self.board.read(TRAINER_KEY):
            found = decode(Announcement, data)
            if self._trainer is None or self._trainer.announcement != found:
                self._trainer = Followed(found, self.pulses(found.id, 1))
        if self._trainer is not None:
            self._trainer.is_announced = bool(data)

    def _has_trainer(self) -> bool:
        """Raises when it first finds that the trainer is gone."""
        if (trainer := self._trainer) is None:
            return False
        fault, was_mourned = trainer.fault(), trainer.is_mourned
        trainer.is_mourned = fault is not None
        self.keep_links(() if fault else trainer.leader.ranks[0].status.links)
        if fault is not None and not was_mourned:
            raise tessera.PeerError(fault)
        return fault is None

    def _answer_roll(self) -> bool:
        """Says whether it has just answered a roll call that it has not been served under."""
        assert self._trainer is not None
        before, roll = self.board.status.roll, self._trainer.leader.ranks[0].status.roll
        self.board.post(roll=roll)
        return roll not in (None, before, self._last and self._last.roll)

    def _is_due(self, order: Order) -> bool:
        """Whether it is for a round that this rank should join. Raises if it ends the call."""
        status = self.board.status
        if self._trainer is None or order.trainer != self._trainer.announcement.id:
            return False
        if order.state == "refused":
            raise tessera.InvalidError(f"the trainer refuses this server: {order.reason}")
        if order.state == "dropped" and order.calls[self.rank : self.rank + 1] == [status.call]:
            raise tessera.PeerError(f"the trainer has dropped this server: {order.reason}")
        is_complete = None not in (order.roll, order.round, order.link) and self.id in order.servers
        is_new = order != self._last and order.roll == status.roll
        return order.state == "go" and is_complete and is_new

    def _join(self, order: Order, targets: Reading) -> bool:
        """Says whether all this server's ranks now hold the version."""
        trainer, moved_on = self._trainer, self.moved_on(self._order_key, order)
        assert trainer is not None

        def watch() -> str | None:
            self._poll(True)
            if self._trainer is not trainer:
                return "another trainer has taken over"
            return trainer.fault() or self._siblings.fault() or moved_on()

        def before_writing() -> None:
            self.version, self.is_mixed, self._is_in_doubt = None, True, True
            torch.autograd.graph.increment_version(targets.versioned())

        self._last, self._is_in_doubt = order, False
        if (description := self._describe(trainer)) is None:
            return False
        round = Round(order, trainer.announcement, description, lambda: self._description)
        error = self.take_part(round, {}, targets.weights, watch, before_writing)
        try:
            if self.settle(self._order_key, order, error is None) and self._is_in_doubt:
                return True
        except tessera.PeerError:
            if error is None:  # The store may have ended with a trainer that had finished.
                return True
            raise
        self.leave_round()
        if error is not None and not isinstance(error, SHARED_ERRORS):
            raise error
        return False

    def _describe(self, trainer: Followed) -> Description | None:
        """None if the trainer has just gone."""
        key = job_key(trainer.announcement.id, "description")
        if trainer.description is None and (data := self.board.read(key)):
            description = decode(Description, data)
            check(description)
            trainer.description = description
        return trainer.description

    def _is_vouched_for(self) -> bool:
        """A rank that stalled at the end of a round may have missed its verdict."""
        assert self._last is not None
        return any(status.held == self._last.round for status in self._siblings.statuses())

    def _accept(self) -> int:
        assert self._last is not None
        self.version, self.is_mixed, self._is_in_doubt = self._last.version, False, False
        self.leave_round(held=self._last.round, roll=None)
        return self._last.version


class Subscriber:
    """Receives versions of a Publisher's weights into a server's tensors, in place.

    Making one is collective over `group`, and does not wait for a trainer. A process with no
    process group is a server of one rank.

    Args:
        state_dict: The target, as for WeightSync: a state dict, a module or a function.
        store: The same torch.distributed store as the Publisher's.
        name: What the trainer's results call this server; by default its first rank's host and pid.
        mapping: From the trainer's form to this server's, as for WeightSync.
        group: The server's ranks; None for all.
        timeout: The seconds for which the trainer, the store or another rank of this server may be
            silent before receive() raises PeerError.
    """

    def __init__(
        self,
        state_dict: State,
        store: dist.Store,
        *,
        name: str | None = None,
        mapping: tessera.Mapping | str | os.PathLike[str] | Mapping[str, Any] | None = None,
        group: dist.ProcessGroup | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        check_arguments(store, timeout)
        self._target = Side(state_dict, "target", strict=False)
        reports = take_census(Side(None, "source", False), self._target, False, mapping, group)
        if len(reports) > MOST_SERVER_RANKS:
            raise tessera.InvalidError(f"a server has at most {MOST_SERVER_RANKS} ranks")
        for refusal in (r for report in reports for r in report.target.refusals.values()):
            if refusal.is_array:
                raise refusal.kind(refusal.message)

        def introduce() -> tuple[str, Description]:
            own = checked_name(name)
            description = decode(Description, encode(describe(own, reports, "target", [])))
            check(description)
            return new_id(), description

        job, description = from_first_rank(introduce, group)
        rank = [report.rank for report in reports].index(own_rank())
        self._name: str = description.name
        self._receiver = receiver = Receiver(store, timeout, rank, reports[rank].target)
        self._close = weakref.finalize(self, receiver.close)
        self._close.atexit = False
        try:
            self._read()
            receiver.begin(job, description)
        except BaseException:
            self.close()
            raise

    @property
    def name(self) -> str:
        return self._name

    @property
    def version(self) -> int | None:
        """The version that the tensors hold whole; None before the first, and while mixed."""
        return self._receiver.version

    @property
    def mixed(self) -> bool:
        """Whether a transfer may have left some rank of this server with parts of two versions."""
        return self._receiver.is_mixed

    def receive(self, *, max_wait: float | None = None) -> int:
        """Collective. Waits for the next version, and returns it once all ranks hold it whole.

        It may be called again after any error; look at `mixed` before using the tensors.

        Args:
            max_wait: The longest wait, in seconds, for a transfer to begin. With None it waits as
                long as a trainer lives, or 600 s for one to come. If the trainer is in publish(),
                it waits at least 1.5 s, so a server can poll with 0.

        Raises:
            PeerError: The trainer has died or closed, the store has failed, or a rank of this
                server has. The next call waits for a new trainer.
            InvalidError: The trainer cannot fill these tensors.
            DeadlineError: `max_wait` has passed.
        """
        with self._receiver.calling():
            wait = None if max_wait is None else seconds_in("max_wait", max_wait)
            return self._receiver.receive(self._read(), wait)

    def close(self) -> None:
        """Local. Leaves, so that no trainer waits. Deleting it, or a normal exit, does the same."""
        self._receiver.close()

    def __enter__(self) -> "Subscriber":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def _read(self) -> Reading:
        reading = self._target.read_tied(None, self._receiver.names)
        self._target.keep(reading)
        return reading
