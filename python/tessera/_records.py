"""The plain values that cross the binding, and what it asks of a transport.

Those that may gain fields are not tuples, so that no program depends on their length.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from tessera._core import check_algorithm

if TYPE_CHECKING:
    from tessera._core import Layout, Plan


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
    progress_thread: bool = False
    """A thread moves host data between calls. It also calls the transport's methods."""
    allocator: Callable[[int, str], object] | None = None
    """Gives scratch: a new flat array of that many bytes in "cpu", "pinned" or "cuda" memory,
    aligned to 16, which is kept while it is needed. Anything else is an OutOfMemoryError."""


@dataclass(frozen=True, kw_only=True)
class Call:
    """One collective as an algorithm or a selector sees it, as in tsr_call."""

    collective: str
    dtype: str
    op: str
    device: Literal["cpu", "cuda"]
    rank: int
    size: int
    root: int
    nodes: tuple[int, ...]
    """By rank; numbered from 0 in order of appearance."""
    blocks: tuple[int, ...]
    """Where each rank's block starts in the longer array, and then that array's length."""
    receive_blocks: tuple[int, ...]
    """Of an all-to-all's output; otherwise `blocks`."""
    nbytes: int
    """Of the longer array; 0 for an uneven all-to-all."""
    uneven: bool
    reproducible: bool


# An area and its first element, or "rank" and a peer.
Place = tuple[Literal["input", "output", "scratch", "rank"], int]


@dataclass(frozen=True)
class Copy:
    """A step that moves `length` elements. To a rank it is a send, and from one a receive."""

    source: Place
    target: Place
    length: int


@dataclass(frozen=True)
class Reduce:
    """A step that combines terms from left to right. A rank's term is received from it."""

    terms: Sequence[Place]
    target: Place
    length: int


@dataclass(frozen=True)
class Algorithm:
    """A way to carry out a collective, by the rules of <tessera/algorithm.h>."""

    name: str
    collective: str
    rounds: Callable[[Call], Iterable[Iterable[Copy | Reduce]]]
    """Gives the steps of `call.rank`, round by round. Called once for each shape of call."""
    _: KW_ONLY
    accepts: Callable[[Call], bool] | None = None
    """Whether it can carry out the call. All ranks must answer alike."""
    regroups: bool = True
    """False if every reduction takes all ranks' terms in order, so that it can average."""
    min_bytes: int = 0
    max_bytes: int = 0
    """It is the default from `min_bytes` to this size. With 0 it runs only when it is chosen."""

    def check(
        self, size: int, count: int, *, nodes: Sequence[int] | None = None, root: int = 0
    ) -> None:
        """Proves one call right and free of deadlock, or raises InvalidError with the fault.

        `count` is that of a block, or of the whole of an all-reduce, a broadcast or a reduce.
        """
        check_algorithm(self, size, count, nodes, root)


@dataclass(frozen=True, kw_only=True)
class Value:
    """A tensor or its gradient in one layout: one buffer on each rank."""

    index: int
    """Tells it from the solution's other values."""
    name: str
    layout: "Layout"
    dtype: str
    is_gradient: bool


@dataclass(frozen=True, kw_only=True)
class Instruction:
    """What every rank does next, as in tsr_instruction."""

    kind: Literal["move", "apply", "gradient"]
    name: str
    """The operator, or the tensor that is moved."""
    equation: str
    """A gradient's has `gradient` first, then the operands that it reads. Empty for a move."""
    cuts: str
    """The label that each mesh axis cuts, or '-'. Empty for a move."""
    operands: tuple[Value | None, ...]
    """The operator's inputs. For a gradient, None stands for those that it does not read."""
    gradient: Value | None
    """Of the operator's result."""
    input: int
    """The operand whose gradient is found."""
    result: Value
    accumulates: bool
    """Add to `result`, which holds other terms of a gradient."""
    plan: "Plan | None"
    max_recv_bytes: int
    flops: float
    seconds: float


@dataclass(frozen=True, kw_only=True)
class PlacedTensor:
    """Where a named tensor is, as in tsr_placed_tensor."""

    value: Value
    """As the caller supplies it or its operator makes it."""
    result: Value | None
    """A result of the graph, as it ends up."""
    result_gradient: Value | None
    """The gradient of a result, which the caller supplies before the backward pass."""
    gradient: Value | None
    """The whole gradient; an input's is in the input's layout."""
    is_input: bool


@dataclass(frozen=True, kw_only=True)
class Solution:
    """A graph's layouts, as in tsr_solution. Figures are for the busiest rank."""

    tensors: Mapping[str, PlacedTensor] = field(repr=False)
    forward: tuple[Instruction, ...] = field(repr=False)
    backward: tuple[Instruction, ...] = field(repr=False)
    exact: bool
    """Proved quickest; otherwise only the best that was found."""
    max_recv_bytes: int
    memory_bytes: int
    """At the peak, if each value is freed after its last use."""
    flops: float
    compute_seconds: float
    move_seconds: float


class Transport(Protocol):
    """A way to reach the other ranks.

    Messages with the same two ranks and tag match in order and have equal lengths. Tags are below
    32768. No method may wait for a peer, and `data` is valid only until its request is done.

    A method that finds a peer to be gone raises PeerError, and will not touch that transfer's
    `data` again. Any other exception fails the context too, but the transfer counts as in flight.

    Two more methods are optional, as a pair: `send_notice(peer, notice)` sends some bytes apart
    from the messages, and `take_notice()` returns those from any rank, or None. Notices may be
    lost. Through them, ranks learn of a failure at once and find the rank that holds up a wait.

    `cancel(request)` is optional too. It gives up a transfer of a failed context, and says whether
    its `data` will never be touched again. Otherwise that memory is never freed.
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
