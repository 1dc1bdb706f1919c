"""Which ranks of a job are alive, judged by one observer's clock from their heartbeats."""

from collections.abc import Callable, Iterable, Sequence

import tessera
from tessera.torch._pubsub.board import Board
from tessera.torch._pubsub.records import Status, decode, status_key

SAMPLE = 4  # The ranks that one call of sample() reads.


def grace_of(timeout: float) -> float:
    """A silence that is suspicious, and that proves a death if a connection has closed too."""
    return min(timeout / 2, 1.5)


class Pulse:
    """One rank, as it was last read."""

    def __init__(self, now: float) -> None:
        self.status = Status()
        self.changed = now
        self.silence = 0.0
        self.beats = 0  # The different statuses that have been seen.
        self.is_missing = True
        self.fault: str | None = None  # It lasts until the next beat.
        self._data = b""

    def update(self, data: bytes, now: float) -> None:
        self.is_missing = not data
        if data and data != self._data:
            self._data = data[: Status.MOST_BYTES + 1]
            try:
                self.status = decode(Status, data)
            except tessera.InvalidError as error:
                self.status, self.fault = Status(), f"cannot be understood: {error}"
            else:
                self.changed, self.fault = now, None
                self.beats += 1
        self.silence = now - self.changed


class Pulses:
    """`is_cut_off(job, rank, links)` says whether one of those links to the rank has closed."""

    def __init__(
        self,
        board: Board,
        job: str,
        size: int,
        timeout: float,
        is_cut_off: Callable[[str, int, list[str]], bool],
    ) -> None:
        self._board, self._job, self._timeout, self._is_cut_off = board, job, timeout, is_cut_off
        self._next = 0
        self.grace = grace_of(timeout)
        self.ranks = [Pulse(board.clock()) for _ in range(size)]

    def refresh(self) -> None:
        self._board.call(lambda: self._read(range(len(self.ranks))))

    def sample(self) -> None:
        """Reads a few ranks in turn, so that idle jobs load the store little."""
        size, first = len(self.ranks), self._next
        self._next = (first + SAMPLE) % size
        self._board.call(lambda: self._read((first + i) % size for i in range(min(SAMPLE, size))))

    def statuses(self) -> list[Status]:
        return [pulse.status for pulse in self.ranks]

    def fault(self) -> str | None:
        """Names the first rank that is dead or stalled."""
        faults = (f"rank {r} {pulse.fault}" for r, pulse in enumerate(self.ranks) if pulse.fault)
        return next(faults, None)

    def has_left(self) -> bool:
        """A rank that closes deletes its status."""
        return any(pulse.is_missing and pulse.beats for pulse in self.ranks)

    def beating(self) -> int:
        """The number of ranks that have been heard from lately."""
        return sum(pulse.silence < self.grace for pulse in self.ranks)

    def answer(self, roll: str | None) -> bool:
        """Whether all have answered the roll call, and still wait for a round."""
        return self.beating() == len(self.ranks) and all(
            status.roll == roll and status.round is None for status in self.statuses()
        )

    def _read(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            pulse, now = self.ranks[rank], self._board.clock()
            pulse.update(self._board.read(status_key(self._job, rank)), now)
            if pulse.fault or pulse.silence < self.grace:
                continue
            if self._is_cut_off(self._job, rank, pulse.status.links):
                pulse.fault = "has died"
            elif pulse.silence >= self._timeout:
                pulse.fault = f"has been silent for {self._timeout:g} s"


class Standstill:
    """Finds that a round hangs though its ranks beat. One rank that moves is enough for all."""

    def __init__(self, board: Board, jobs: Sequence[Pulses], timeout: float) -> None:
        self._board, self._jobs, self._timeout = board, jobs, timeout
        self._progress: list[int] = []
        self._since = board.clock()
        self.reason: str | None = None

    def check(self) -> str | None:
        """Call it after refreshing the jobs. A silent rank is left to them, since they name it."""
        progress = [status.progress for job in self._jobs for status in job.statuses()]
        if progress != self._progress:
            self._progress, self._since = progress, self._board.clock()
        are_beating = all(job.beating() == len(job.ranks) for job in self._jobs)
        if are_beating and self._board.clock() > self._since + self._timeout:
            self.reason = f"no rank has made progress for {self._timeout:g} s"
        return self.reason
