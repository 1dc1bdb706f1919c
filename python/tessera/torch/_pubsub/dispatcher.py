"""How the trainer's first rank decides who gets a version, and whom to blame if a round fails.

It holds a roll call, which ranks answer from within publish() or receive(). Equal servers that
have answered get the version in one round. If that fails, a new roll call shows who is dead or
stalled, whoever had been waiting for whom, and the rest get another round.
"""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Sequence

import tessera
from tessera.torch._pubsub.board import Pace
from tessera.torch._pubsub.description import Description
from tessera.torch._pubsub.link import Link
from tessera.torch._pubsub.member import Member, Round
from tessera.torch._pubsub.pulses import Pulses, Standstill
from tessera.torch._pubsub.records import (
    ROSTER_KEY,
    Announcement,
    Order,
    Result,
    job_key,
    new_id,
    newer_format,
    reason_of,
)
from tessera.torch._pubsub.roster import Server, Servers
from tessera.torch._transfer import Weights

CALLS_ALONE = 16  # For which servers are served one by one, after failing together for no reason.


@dataclasses.dataclass
class Failure:
    """A round that has failed, until all its servers have answered again or been dropped."""

    round: str | None
    servers: dict[Server, list[int]]  # With each rank's call of receive() that was to join it.
    had_new_link: bool
    hang: str | None  # Set if the round was ended for making no progress.


class Dispatcher:
    """It lasts as long as the Publisher."""

    def __init__(
        self,
        member: Member,
        announcement: Announcement,
        description: Description,
        check_in_charge: Callable[[], None],
    ) -> None:
        self.member, self.announcement, self.description = member, announcement, description
        self.check_in_charge = check_in_charge
        self.trainer = member.pulses(member.id, announcement.size)
        self.servers = Servers(member, description)
        self.closing_at = math.inf  # When a wait for subscribers ends, once close() is waiting.

    def look_after_trainer(self) -> None:
        """Tells the servers if a rank of the trainer has died, even between calls."""
        self.trainer.sample()
        self.member.board.post(fault=reason_of(self.trainer.fault() or ""))

    def publish(self, version: int, least: int, wait: float, sources: Weights) -> Result:
        board, call = self.member.board, self.member.board.status.call
        publication = Publication(self, version, sources)
        try:
            publication.await_trainer(max(wait, self.member.timeout))
            publication.await_subscribers(least, wait)
            result = publication.deliver()
        except BaseException as error:
            is_shared = isinstance(error, tessera.MismatchError | tessera.DeadlineError)
            kind = type(error).__name__ if is_shared else "PeerError"
            result = Result(call, error=kind, reason=reason_of(error))  # type: ignore[arg-type]
            with contextlib.suppress(tessera.Error):
                board.write(job_key(self.member.id, "result"), result)
            raise
        finally:
            board.post(roll=None)
            self.member.keep_links(
                [n for n, link in self.member.links.items() if self._lasts(link)]
            )
        result = dataclasses.replace(result, links=list(self.member.links))
        board.write(job_key(self.member.id, "result"), result)
        return result

    def linger(self) -> None:
        """Lets the others read their verdicts, since the store may end with this process."""
        limit, pace = time.monotonic() + self.trainer.grace, Pace()
        call = self.member.board.status.call

        def is_busy(pulses: Pulses) -> bool:
            pulses.refresh()
            live = [p.status for p in pulses.ranks if not p.is_missing and not p.fault]
            if pulses is self.trainer:
                return any(status.in_call and status.call == call for status in live)
            return any(status.round for status in live)

        busy = [self.trainer, *(server.pulses for server in self.servers.known.values())]
        while (busy := list(filter(is_busy, busy))) and time.monotonic() < limit:
            pace.pause()

    def _lasts(self, link: Link) -> bool:
        return link.is_prepared and all(server in self.servers.known for server in link.servers)


class Publication:
    """One call of publish()."""

    def __init__(self, dispatcher: Dispatcher, version: int, sources: Weights) -> None:
        self._dispatcher, self._version, self._sources = dispatcher, version, sources
        self._member, self._board = dispatcher.member, dispatcher.member.board
        self._trainer, self._servers = dispatcher.trainer, dispatcher.servers
        self._call = self._board.status.call
        self._pace = Pace()
        self._roll: str | None = None
        self._deadline = math.inf  # For answers to the roll call.
        self._pending: list[Server] = []
        self._failures: list[Failure] = []
        self._served: list[Server] = []
        self._dropped: dict[Server, str] = {}
        self._absent: list[Server] = []  # Those that have answered, and then missed their round.

    def await_trainer(self, wait: float) -> None:
        limit = time.monotonic() + wait
        self._call_roll()
        while late := self._board.call(self._survey_trainer):
            if time.monotonic() > limit:
                raise tessera.DeadlineError(f"rank {late[0]} did not call publish() in {wait:g} s")
            self._pace.pause()
        for rank, status in enumerate(self._trainer.statuses()):
            if status.version != self._version:
                raise tessera.MismatchError(
                    f"rank 0 publishes version {self._version}, and rank {rank} {status.version}"
                )

    def await_subscribers(self, least: int, wait: float) -> None:
        limit = time.monotonic() + wait
        while True:
            self._dropped |= self._servers.admit()
            self._survey(list(self._servers.known.values()))
            accepted = [s for s in self._servers.known.values() if s.description is not None]
            if (count := sum(s.pulses.answer(self._roll) for s in accepted)) >= least:
                break
            if time.monotonic() > min(limit, self._dispatcher.closing_at):
                others = "".join(f"; {s.name}: {why}" for s, why in self._dropped.items())
                if newer := newer_format(self._board.read(ROSTER_KEY)):
                    others += f"; the list of servers {newer}"
                raise tessera.DeadlineError(
                    f"only {count} of {least} subscribers came to receive(){others}"
                )
            self._pace.pause()
        self._pending = [server for server in accepted if server.excuse is None]
        self._dropped |= {server: server.excuse for server in accepted if server.excuse}

    def deliver(self) -> Result:
        self._deadline = self._board.clock() + self._member.timeout
        while self._pending:
            for failure in list(self._failures):
                self._judge(failure)
            if (cohort := self._next_cohort()) and self._trainer.answer(self._roll):
                self._serve(cohort)
                self._pace.reset()
            elif self._pending:
                self._pace.pause()
            if self._pending:
                self._survey(list(self._pending))
                self._drop_latecomers()
        return self._result()

    def _result(self) -> Result:
        """No name is both served and dropped: a server that has restarted stands for its name."""
        served, dropped = [server.name for server in self._served], dict[str, str]()
        for server, reason in self._dropped.items():
            if server in self._served:
                continue
            if server.name not in served and server.name not in dropped:
                dropped[server.name] = reason
            elif not (server.pulses.fault() or server.is_unheard(self._roll)):
                dropped[f"{server.name} ({server.id})"] = reason
        return Result(self._call, served, dropped)

    def _call_roll(self) -> None:
        self._roll = new_id()
        self._board.post(roll=self._roll)
        self._deadline = self._board.clock() + self._member.timeout
        self._pace.reset()

    def _survey_trainer(self) -> list[int]:
        """Gives the ranks that have yet to call, or raises if the trainer cannot go on."""
        self._member.check_open()
        self._dispatcher.check_in_charge()
        self._trainer.refresh()
        if (fault := self._trainer.fault()) is not None:
            self._board.post(fault=reason_of(fault))
            raise tessera.PeerError(f"the trainer's {fault}")
        for rank, status in enumerate(self._trainer.statuses()):
            if status.call > self._call or (status.call == self._call and not status.in_call):
                raise tessera.PeerError(f"rank {rank} has left publish(): {status.error}")
        return [rank for rank, s in enumerate(self._trainer.statuses()) if s.call != self._call]

    def _survey(self, servers: Sequence[Server]) -> None:
        def refresh() -> None:
            self._survey_trainer()
            for server in servers:
                server.pulses.refresh()

        self._board.call(refresh)
        for server in servers:
            fault = server.pulses.fault()
            if server.pulses.has_left():
                if server in self._pending:
                    self._drop(server, "it has closed")
                self._servers.forget(server)
            elif fault is not None:
                is_gone = not server.pulses.beating()
                if server.description is not None and (is_gone or server.excuse != fault):
                    self._drop(server, fault, tell=not is_gone)
                server.excuse = fault
                if is_gone:
                    self._servers.forget(server)
            elif server.is_receiving():
                server.excuse = None
            if fault is None and server.is_unheard(self._roll):
                server.excuse = "it has not been heard from"
                if server in self._pending:
                    self._drop(server, server.excuse)

    def _drop_latecomers(self) -> None:
        """One that is silent is left to _survey(), which can say more about it."""
        if self._board.clock() < self._deadline:
            return
        limit = self._dispatcher.announcement.deadline
        if self._board.clock() > self._deadline + limit and not self._trainer.answer(self._roll):
            raise tessera.DeadlineError(f"a rank of the trainer has been stuck for {limit:g} s")
        for server in list(self._pending):
            if not server.pulses.answer(self._roll) and server.pulses.beating() == server.size:
                stuck = [r for r, s in enumerate(server.pulses.statuses()) if s.round is not None]
                server.excuse = (
                    f"rank {stuck[0]} is stuck in a transfer"
                    if stuck
                    else f"it did not come to receive() within {self._member.timeout:g} s"
                )
                self._drop(server, server.excuse)

    def _drop(self, server: Server, reason: str, *, tell: bool = False) -> None:
        """`tell` ends the calls of receive() that its ranks are in."""
        self._dropped[server] = reason = reason_of(reason)
        if server in self._pending:
            self._pending.remove(server)
        if tell:
            order = Order(self._member.id, "dropped", reason=reason, calls=server.calls())
            self._board.write(job_key(server.id, "order"), order)

    def _next_cohort(self) -> list[Server]:
        """Equal servers wait for each other, so that they keep their link."""
        cohorts: dict[object, list[Server]] = {}
        for server in self._pending:
            is_alone = self._call < server.alone_until
            cohorts.setdefault(server.id if is_alone else server.digest, []).append(server)
        unjudged = [server for failure in self._failures for server in failure.servers]
        for cohort in cohorts.values():
            if all(s.pulses.answer(self._roll) and s not in unjudged for s in cohort):
                return cohort
        return []

    def _serve(self, cohort: list[Server]) -> None:
        dispatcher, member, form = self._dispatcher, self._member, cohort[0].description
        assert form is not None
        order, is_new = self._make_order(cohort)
        keys = [job_key(job, "order") for job in (member.id, *order.servers)]
        if is_new and dispatcher.announcement.size > 1:
            self._board.write(job_key(member.id, "form"), form)
        round = Round(order, dispatcher.announcement, dispatcher.description, lambda: form)
        calls = {server: server.calls() for server in cohort}
        jobs = [self._trainer, *(server.pulses for server in cohort)]
        standstill = Standstill(self._board, jobs, member.timeout)
        try:
            self._board.post(round=order.round)  # Before any server can finish it, and close.
            self._board.write(keys[0], order, *keys[1:])
            watch = self._watch(cohort, order, standstill)
            is_whole = member.take_part(round, self._sources, {}, watch) is None
        except BaseException:
            with contextlib.suppress(tessera.Error):  # A failed store must not hide Ctrl-C.
                self._settle(keys, order, False)
            raise
        verdicts = self._settle(keys, order, is_whole)
        done = [server for server, verdict in zip(cohort, verdicts[1:], strict=True) if verdict]
        self._served += done
        self._pending = [server for server in self._pending if server not in done]
        if left := {server: calls[server] for server in cohort if server not in done}:
            self._failures.append(Failure(order.round, left, is_new, standstill.reason))
        if left or not is_whole:
            self._call_roll()
        if standstill.reason is not None:  # All have had their time, and need only leave the round.
            self._deadline = self._board.clock() + member.timeout / 4

    def _settle(self, keys: list[str], order: Order, is_whole: bool) -> list[bool]:
        member = self._member
        verdicts = self._board.call(lambda: [member.settle(key, order, is_whole) for key in keys])
        member.leave_round()
        return verdicts

    def _make_order(self, cohort: list[Server]) -> tuple[Order, bool]:
        """Also says whether its link is new. One is kept only if all its ranks still have it."""
        ids, links = [server.id for server in cohort], self._member.links
        statuses = [*self._trainer.statuses(), *(s for c in cohort for s in c.pulses.statuses())]
        kept = [
            name
            for name, link in links.items()
            if link.servers == ids and all(name in status.links for status in statuses)
        ]
        unrelated = [name for name, link in links.items() if set(ids).isdisjoint(link.servers)]
        self._member.keep_links(kept + unrelated)
        gpus = [status.gpu for status in statuses if status.gpu]
        order = Order(
            self._member.id,
            "go",
            roll=self._roll,
            round=new_id(),
            link=kept[0] if kept else new_id(),
            servers=ids,
            server_size=cohort[0].size,
            version=self._version,
            shares_gpu=len(set(gpus)) < len(gpus),
        )
        return order, not kept

    def _watch(
        self, cohort: list[Server], order: Order, standstill: Standstill
    ) -> Callable[[], str | None]:
        limit = self._board.clock() + self._member.timeout
        ends = [self._member.moved_on(job_key(server.id, "order"), order) for server in cohort]

        def watch() -> str | None:
            self._survey_trainer()
            for server in cohort:
                server.pulses.refresh()
                if (fault := server.pulses.fault()) is not None:
                    return f"{server.name}: {fault}"
                is_late = self._board.clock() > limit
                for status in server.pulses.statuses():
                    is_absent = order.round not in (status.round, status.held)
                    if is_absent and (is_late or status.roll != order.roll):
                        return f"{server.name} is not in the round"
            if any(status.failed == order.round for status in self._trainer.statuses()):
                return "a rank of the trainer has failed"
            return next(filter(None, [end() for end in ends]), None) or standstill.check()

        return lambda: self._board.call(watch)

    def _judge(self, failure: Failure) -> None:
        """Every failure drops a server, marks one, or narrows the next round, so the call ends."""
        for server in failure.servers:
            for rank, status in enumerate(server.pulses.statuses()):
                if server in self._pending and status.failed == failure.round and status.at_fault:
                    self._drop(server, f"rank {rank} failed: {status.error}", tell=True)
        left = [server for server in failure.servers if server in self._pending]
        if not all(p.answer(self._roll) for p in (self._trainer, *(s.pulses for s in left))):
            return
        self._failures.remove(failure)
        if len(left) < len(failure.servers):
            return
        if absent := [s for s in left if s.has_missed(failure.round, failure.servers[s])]:
            for server in set(absent).intersection(self._absent):
                self._drop(server, "it left receive() twice just as its transfer began")
            self._absent += absent
        elif not failure.had_new_link and failure.hang is None:
            ids = {server.id for server in left}
            links = self._member.links.items()
            self._member.keep_links([n for n, link in links if ids.isdisjoint(link.servers)])
        elif len(left) > 1:
            for server in left:
                server.alone_until = self._call + CALLS_ALONE
        else:
            statuses = [*self._trainer.statuses(), *left[0].pulses.statuses()]
            failed = sorted(statuses, key=lambda status: not status.at_fault)
            errors = dict.fromkeys(s.error for s in failed if s.failed == failure.round)
            reason = failure.hang or "; ".join(errors)
            self._drop(left[0], f"its transfer failed: {reason}", tell=True)
