"""Counts of the moves that DTensor has made while Tessera was enabled."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Kind(NamedTuple):
    mesh_shape: tuple[int, ...]
    source: str
    target: str


@dataclass
class Tally:
    calls: int = 0
    recv_bytes: int = 0
    pytorch_recv_bytes: int = 0

    def add(self, recv_bytes: int, pytorch_recv_bytes: int) -> None:
        self.calls += 1
        self.recv_bytes += recv_bytes
        self.pytorch_recv_bytes += pytorch_recv_bytes


_tallies: dict[tuple[Kind, str], Tally] = {}


def tally_of(kind: Kind, reason: str) -> Tally:
    """`reason` says why such moves stay with PyTorch, and is empty for Tessera's."""
    return _tallies.setdefault((kind, reason), Tally())


@dataclass(frozen=True, kw_only=True)
class MoveCount:
    """The moves of one kind that took one path. Bytes are those that this rank received."""

    mesh_shape: tuple[int, ...]
    source: str
    """The placements, such as "S(0),P(sum)"."""
    target: str
    path: Literal["tessera", "pytorch"]
    reason: str
    """Why they stayed with PyTorch; empty if they did not."""
    calls: int
    recv_bytes: int
    pytorch_recv_bytes: int
    """What PyTorch's own plans would have received."""


@dataclass(frozen=True, kw_only=True)
class MoveReport:
    """It prints as a table."""

    moves: tuple[MoveCount, ...]
    """Those with the most bytes in PyTorch's plans come first."""

    def __str__(self) -> str:
        rows = [["mesh", "move", "calls", "bytes", "PyTorch's bytes", "path"]]
        for count in self.moves:
            figures = count.calls, count.recv_bytes, count.pytorch_recv_bytes
            rows.append(
                [
                    "x".join(map(str, count.mesh_shape)),
                    f"{count.source} -> {count.target}",
                    *(f"{figure:,}" for figure in figures),
                    f"{count.path}: {count.reason}" if count.reason else count.path,
                ]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "  ".join(
            f"{{:{side}{width}}}" for side, width in zip("<<>>><", widths, strict=True)
        )
        return "\n".join(line.format(*row).rstrip() for row in rows)


def report(*, reset: bool = False) -> MoveReport:
    """Counts this rank's DTensor moves under enable(), by kind and path. Local.

    The bytes are those of the plans. In a compiled graph, moves that stay with PyTorch become its
    own operators, and are not counted. `reset` starts the counts again.
    """
    counts = [
        MoveCount(
            **kind._asdict(), path="pytorch" if reason else "tessera", reason=reason, **vars(tally)
        )
        for (kind, reason), tally in list(_tallies.items())
        if tally.calls
    ]
    if reset:
        for tally in list(_tallies.values()):
            tally.calls = tally.recv_bytes = tally.pytorch_recv_bytes = 0
    return MoveReport(moves=tuple(sorted(counts, key=lambda count: -count.pytorch_recv_bytes)))
