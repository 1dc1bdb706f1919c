"""The plain values that cross the binding, and what it asks of a transport.

Those that may gain fields are not tuples, so that no program depends on their length.
"""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


class Box(NamedTuple):
    """A block of a tensor, in global indices."""

    offset: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def slices(self) -> tuple[slice, ...]:
        """The index that selects the block from the whole tensor."""
        return tuple(slice(o, o + n) for o, n in zip(self.offset, self.shape, strict=True))


@dataclass(frozen=True, kw_only=True)
class Cost:
    """A plan's traffic between different ranks, as in tsr_cost."""

    max_recv_bytes: int
    max_send_bytes: int
    total_bytes: int
    floor_bytes: int
    cross_node_bytes: int
    scratch_bytes: int
    rounds: int


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """What one rank sends and receives."""

    recv_bytes: int
    send_bytes: int
    recv_pieces: int
    send_pieces: int


@dataclass(frozen=True, kw_only=True)
class Path:
    """How data goes between two ranks, as in tsr_path."""

    name: str
    fallback: bool
    """A faster way failed, though no option ruled it out."""
    reason: str


@dataclass(frozen=True, kw_only=True)
class Options:
    """A context's settings, as in tsr_context_opts. Zero selects a default."""

    timeout: float = 0
    """The longest wait without progress, in seconds; 600 by default."""
    max_message_bytes: int = 0
    plan_cache_size: int = 0
    peer_memory: bool = True
    """False sends everything through the transport, even within a host."""
    ranks_per_node: int = 0
    """Splits each host into nodes of this many ranks."""
    trace_entries: int = 0
    trace_dir: str | os.PathLike[str] | None = None
    """Where the flight recorder is dumped on failure."""


class Transport(Protocol):
    """A way to reach the other ranks.

    Messages with the same two ranks and tag match in order and have equal lengths. Tags are below
    32768. No method may wait for a peer, and `data` is valid only until its request is done.

    A method that finds a peer to be gone raises PeerError.

    Two more methods are optional, as a pair: `send_notice(peer, notice)` sends some bytes apart
    from the messages, and `take_notice()` returns those from any rank, or None. Notices may be
    lost. Through them, ranks learn of a failure at once and find the rank that holds up a wait.
    """

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def send(self, peer: int, tag: int, data: memoryview, /) -> Any:
        """Starts a transfer and returns a request."""

    def receive(self, peer: int, tag: int, data: memoryview, /) -> Any:
        """Starts a transfer and returns a request."""

    def test(self, request: Any, /) -> bool:
        """Whether the request is done. Raises if it has failed."""
