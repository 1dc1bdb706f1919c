"""The list of servers in the store, and what the trainer's first rank knows of each."""

from collections.abc import Callable

import tessera
from tessera.torch._pubsub.board import Board
from tessera.torch._pubsub.description import Description, check, match
from tessera.torch._pubsub.member import Member
from tessera.torch._pubsub.pulses import Pulses
from tessera.torch._pubsub.records import (
    ROSTER_KEY,
    Order,
    Roster,
    decode,
    decode_or_none,
    encode,
    job_key,
    keys_of,
    reason_of,
)


def listed(board: Board) -> dict[str, int]:
    roster = board.find(Roster, ROSTER_KEY)
    return {} if roster is None else roster.sizes


def edit_roster(board: Board, edit: Callable[[dict[str, int]], dict[str, int]]) -> None:
    """A roster that is malformed counts as empty: its servers add themselves again."""
    while True:
        before = board.read(ROSTER_KEY)
        roster = decode_or_none(Roster, before)
        after = Roster(edit({} if roster is None else roster.sizes))
        if before and roster is None:
            board.write(ROSTER_KEY, after)
            return
        if board.swap(ROSTER_KEY, before, encode(after)) == encode(after):
            return


def strike_off(board: Board, server: str) -> None:
    if server in listed(board):
        edit_roster(board, lambda sizes: {job: n for job, n in sizes.items() if job != server})


class Server:
    def __init__(self, job: str, size: int, pulses: Pulses) -> None:
        self.id, self.size, self.pulses = job, size, pulses
        self.name = job
        self.description: Description | None = None  # None if it has been refused.
        self.digest = b""
        self.excuse: str | None = None  # Why it is not waited for, until it is in receive() again.
        self.alone_until = 0  # The call from which it may share a round again.

    def is_receiving(self) -> bool:
        """One that is stuck in an earlier round is not."""
        are_free = all(s.in_call and s.round is None for s in self.pulses.statuses())
        return are_free and self.pulses.beating() == self.size

    def calls(self) -> list[int]:
        return [status.call for status in self.pulses.statuses()]

    def has_missed(self, round: str | None, calls: list[int]) -> bool:
        """Whether some rank ended its call, one of `calls`, without having joined the round."""
        pairs = zip(self.pulses.statuses(), calls, strict=True)
        return any(s.call != call and round not in (s.failed, s.held) for s, call in pairs)

    def is_unheard(self, roll: str | None) -> bool:
        """Whether it seems to have died before this trainer found it."""
        silent = [pulse for pulse in self.pulses.ranks if pulse.silence >= self.pulses.grace]
        return any(pulse.beats < 2 and pulse.status.roll != roll for pulse in silent)


class Servers:
    """Those that are known, in the order in which they were found."""

    def __init__(self, member: Member, trainer: Description) -> None:
        self._member, self._board, self._trainer = member, member.board, trainer
        self.known: dict[str, Server] = {}

    def admit(self) -> dict[Server, str]:
        """Looks at those that are new. Gives those that it refuses, and why."""
        refusals = {}
        for job, size in listed(self._board).items():
            if job in self.known:
                continue
            server = Server(job, size, self._member.pulses(job, size))
            data = self._board.read(job_key(job, "description"))
            if not data:  # If it is alive, it joins again.
                self.forget(server)
                continue
            try:
                self._examine(server, data)
            except Exception as error:
                refusals[server] = reason = reason_of(error)
                server.pulses = self._member.pulses(job, 1)
                order = Order(self._member.id, "refused", reason=reason)
                self._board.write(job_key(job, "order"), order)
            self.known[job] = server
        return refusals

    def forget(self, server: Server) -> None:
        """The keys go first: one that is alive writes them again once it is off the roster."""
        self._board.delete(keys_of(server.id, range(server.size)))
        strike_off(self._board, server.id)
        self.known.pop(server.id, None)

    def _examine(self, server: Server, data: bytes) -> None:
        description = decode(Description, data)
        server.name, digest = description.name, description.digest()
        if len(description.ranks) != server.size:
            raise tessera.InvalidError("the description and the roster differ in the job's size")
        twin = next((other for other in self.known.values() if other.digest == digest), None)
        if twin is None:
            check(description)
            match(self._trainer, description, 1, -1).check()
        server.description = description if twin is None else twin.description
        server.digest = digest
