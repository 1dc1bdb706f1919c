"""Comparing tensors that lie on different ranks, in different layouts, without moving them.

A checksum is the sum of a hash of each element's bits and global index, so the checksums of a
tensor's parts add up to the same number however it is split.
"""

import array
import bisect
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

import tessera
from tessera.torch._census import Copy
from tessera.torch._memory import resolved
from tessera.torch._owners import Weight
from tessera.torch._sessions import Session

MODULUS = 1 << 64
MULTIPLIERS = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9, 0x14D049BB133111EB  # Odd, and below 2^63.
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
MOST_ELEMENTS = 1 << 18  # That are hashed at once, which bounds the temporary memory.


class Cell(NamedTuple):
    """A box that each rank of a layout holds either whole or not at all."""

    box: tessera.Box
    term: int  # Which term of a Partial tensor.


def checksum(values: torch.Tensor, first: int, steps: Sequence[int]) -> int:
    """`first` is the global index of the first element, and `steps` are the global strides."""
    if values.numel() > MOST_ELEMENTS:
        dim = next(dim for dim, length in enumerate(values.shape) if length > 1)
        low, high = values.chunk(2, dim)
        middle = first + low.shape[dim] * steps[dim]
        return checksum(low, first, steps) + checksum(high, middle, steps)
    values = resolved(values)
    if values.element_size() == 16:
        return checksum(torch.view_as_real(values), 2 * first, [*(2 * s for s in steps), 1])
    hashes = torch.tensor(first + 1, device=values.device)
    for length, step in zip(values.shape, steps, strict=True):
        hashes = hashes.unsqueeze(-1) + torch.arange(length, device=values.device) * step
    hashes *= MULTIPLIERS[0]
    hashes ^= values.view(INTEGERS[values.element_size()])
    for multiplier in MULTIPLIERS[1:]:
        hashes ^= (hashes >> 32).bitwise_and_(0xFFFFFFFF)
        hashes *= multiplier
    hashes ^= (hashes >> 32).bitwise_and_(0xFFFFFFFF)
    return int(hashes.sum())


def row_major(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]


def same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    steps = row_major(one.shape)
    return checksum(one, 0, steps) == checksum(other, 0, steps)


def partial_axes(layout: tessera.Layout) -> list[tuple[int, str]]:
    """Each axis that has several terms, and its reduction."""
    return [
        (axis, placement.op)
        for axis, placement in enumerate(layout.placements)
        if isinstance(placement, tessera.Partial) and layout.mesh.shape[axis] > 1
    ]


@functools.lru_cache(maxsize=64)
def cells_of(layout: tessera.Layout) -> dict[int, dict[Cell, tuple[slice, ...]]]:
    """Each rank's cells, and where they lie in its local tensor."""
    boxes = {rank: layout.boxes(rank) for rank in layout.mesh.ranks}
    every = set(itertools.chain(*boxes.values()))
    cuts = [
        sorted({box.offset[dim] + end for box in every for end in (0, box.shape[dim])})
        for dim in range(len(layout.shape))
    ]
    cells: dict[int, dict[Cell, tuple[slice, ...]]] = {}
    for rank, own in boxes.items():
        term = 0
        for axis, _ in partial_axes(layout):
            term = term * layout.mesh.shape[axis] + (layout.mesh.coordinate(rank) or ())[axis]
        pieces = [
            cut({(box.offset[dim], box.shape[dim]) for box in own}, points)
            for dim, points in enumerate(cuts)
        ]
        cells[rank] = {}
        for parts in itertools.product(*pieces):
            offset = tuple(start for start, _ in parts)
            places = tuple(place for _, place in parts)
            shape = tuple(place.stop - place.start for place in places)
            cells[rank][Cell(tessera.Box(offset, shape), term)] = places
    return cells


def cut(intervals: set[tuple[int, int]], cuts: list[int]) -> list[tuple[int, slice]]:
    """Cuts (start, length) intervals. Gives each piece's global start and local indices."""
    pieces, local = [], 0
    for start, length in sorted(intervals):
        inside = cuts[bisect.bisect_left(cuts, start) : bisect.bisect_right(cuts, start + length)]
        for low, high in itertools.pairwise(inside):
            pieces.append((low, slice(local, local + high - low)))
            local += high - low
    return pieces


def has_replicas(layout: tessera.Layout) -> bool:
    cells = list(itertools.chain(*cells_of(layout).values()))
    return len(set(cells)) < len(cells)


def meaning_of(copy: Copy) -> object:
    """What two copies must share for equal checksums to mean equal values."""
    terms = [(copy.layout.mesh.shape[axis], op) for axis, op in partial_axes(copy.layout)]
    return copy.layout.shape, copy.form.dtype, terms


def difference(one: Copy, other: Copy, what: str) -> tessera.MismatchError:
    if one.name != other.name:
        return tessera.MismatchError(
            f"the targets {one.name} and {other.name} are the same memory, but their sources "
            f"differ in {what}"
        )
    ranks = one.layout.mesh.ranks[0], other.layout.mesh.ranks[0]
    return tessera.MismatchError(
        f"the replicas of the source {one.name} on the meshes of rank {ranks[0]} and rank "
        f"{ranks[1]} differ in {what}"
    )


class Comparison:
    """Checks that pairs of copies are equal, and that the replicas within copies are."""

    def __init__(
        self,
        rank: int,
        ranks: Sequence[int],
        pairs: Sequence[tuple[Copy, Copy]],
        replicated: Sequence[Copy],
    ) -> None:
        for one, other in pairs:
            if meaning_of(one) != meaning_of(other):
                raise difference(one, other, "shape, dtype or Partial placements")
        self._rank, self._ranks, self._pairs = rank, ranks, pairs
        self._replicated = dict.fromkeys(c for c in replicated if has_replicas(c.layout))
        self._copies = list(dict.fromkeys([*itertools.chain(*pairs), *self._replicated]))
        # Each rank's checksums, in the order in which they are gathered.
        self._cells: dict[int, list[tuple[int, Cell, tuple[slice, ...]]]] = {r: [] for r in ranks}
        for index, copy in enumerate(self._copies):
            for holder, cells in cells_of(copy.layout).items():
                self._cells[holder] += [(index, cell, place) for cell, place in cells.items()]
        self._own = self._cells.get(self._rank, [])
        self._executor: tessera.Executor | None = None

    def names(self) -> list[str]:
        """The sources that this rank reads."""
        return [self._copies[index].name for index, _, _ in self._own]

    def check_shapes(self, sources: Mapping[str, Weight]) -> None:
        """The executor does not see the sources that are only compared."""
        rank = self._rank
        for copy in {self._copies[index] for index, _, _ in self._own}:
            shape, expected = tuple(sources[copy.name].local.shape), copy.layout.local_shape(rank)
            if shape != expected:
                raise tessera.InvalidError(
                    f"{copy.name}: the source has shape {shape}, but its layout gives rank {rank} "
                    f"{expected}"
                )

    def prepare(self, session: Session) -> None:
        """Collective."""
        counts = [len(cells) for cells in self._cells.values()]
        if self._rank not in self._cells or not any(counts):
            return
        mesh, shape = tessera.Mesh([len(counts)], self._ranks), [sum(counts)]
        parts = tessera.Layout(mesh, shape, [tessera.Shard(0, sizes=counts)])
        move = tessera.Move(parts, tessera.Layout(mesh, shape), "u64")
        self._session = session
        self._gathered = array.array("Q", [0] * sum(counts))
        own = array.array("Q", [0] * len(self._own))
        self._executor = session.executor(move, own or None, self._gathered)

    def run(self, sources: Mapping[str, Weight]) -> None:
        """Collective. Raises on every rank, or on none."""
        if self._executor is None:
            return
        own = array.array("Q")
        for index, cell, place in self._own:
            copy = self._copies[index]
            steps = row_major(copy.layout.shape)
            first = sum(o * step for o, step in zip(cell.box.offset, steps, strict=True))
            first += cell.term * math.prod(copy.layout.shape)
            own.append(checksum(sources[copy.name].local[place], first, steps) % MODULUS)
        with self._session:
            self._executor.run([own or None], [self._gathered])
        self._judge()

    def _judge(self) -> None:
        firsts: dict[tuple[int, Cell], tuple[int, int]] = {}  # A cell's first holder and checksum.
        totals = [0] * len(self._copies)
        gathered = iter(self._gathered)
        for rank, cells in self._cells.items():
            for (index, cell, _), value in zip(cells, gathered, strict=False):
                holder, expected = firsts.setdefault((index, cell), (rank, value))
                if holder == rank:
                    totals[index] = (totals[index] + value) % MODULUS
                elif value != expected and self._copies[index] in self._replicated:
                    raise tessera.MismatchError(
                        f"the replicas of the source {self._copies[index].name} on rank {holder} "
                        f"and rank {rank} differ in their contents"
                    )
        by_copy = dict(zip(self._copies, totals, strict=True))
        for one, other in self._pairs:
            if by_copy[one] != by_copy[other]:
                raise difference(one, other, "their contents")
