"""From every rank's report to the moves and the checks of a WeightSync, the same on every rank."""

from collections.abc import Sequence

import torch
import torch.distributed as dist

import tessera
from tessera.torch._census import Copy, Report, by_name, join_replicas


def check_cast(source: Copy, target: Copy) -> None:
    """Refuses a cast that takes a scale to keep a weight's values."""
    before, after = (getattr(torch, copy.form.dtype) for copy in (source, target))
    was_float, is_float = (d.is_floating_point or d.is_complex for d in (before, after))
    if before != after and (after.itemsize == 1 if is_float else was_float):
        raise tessera.InvalidError(
            f"{target.name}: strict=True refuses a cast from {source.form.dtype} to "
            f"{target.form.dtype}, which has no scale"
        )


def make_move(source: Copy, target: Copy) -> tessera.Move:
    dtypes = source.form.dtype, target.form.dtype
    try:
        return tessera.Move(source.layout, target.layout, *dtypes, name=target.name)
    except tessera.Error as error:
        raise type(error)(f"{target.name}: {error}") from None


class Matching:
    """Pairs each target with its source, or raises on every rank."""

    def __init__(self, reports: Sequence[Report]) -> None:
        self._sources = by_name((report.rank, report.source.holdings) for report in reports)
        self._targets = by_name((report.rank, report.target.holdings) for report in reports)
        self._strict = reports[0].strict
        self._check_reports(reports)
        # The sources that are read. The first copy is the one that is sent.
        self._copies = {
            name: join_replicas("source", name, self._sources[name])
            for name in self._targets
            if name in self._sources
        }
        self._writers = self._choose_writers()
        self._devices: dict[str, str] = {}  # The first name on each type.
        self.moves = [move for name in self._targets for move in self._moves_into(name)]
        self.device_type = self._device_type()
        # Sources that must be equal because their targets are tied. Those that are tied themselves
        # need only stay so; the others are compared.
        self.tied_sources: list[tuple[str, str]] = []
        self.equal_copies: list[tuple[Copy, Copy]] = []
        self._pair_sources_of_ties()
        self.replicated: list[Copy] = []  # Those whose ranks must agree where they overlap.
        for first, *others in self._copies.values() if self._strict else ():
            self.replicated += [first, *others]
            self.equal_copies += [(first, other) for other in others]

    def ranks(self) -> list[int]:
        """Those that take part in a run."""
        meshes = {layout.mesh for move in self.moves for layout in (move.source, move.target)}
        meshes |= {copy.layout.mesh for pair in self.equal_copies for copy in pair}
        return sorted({rank for mesh in meshes for rank in mesh.ranks})

    def _check_reports(self, reports: Sequence[Report]) -> None:
        for report in reports:
            if report.strict != self._strict:
                raise tessera.MismatchError(
                    f"rank {reports[0].rank} and rank {report.rank} differ in strict"
                )
        for report in sorted(reports, key=lambda report: report.rank != dist.get_rank()):
            needed = [
                refusal
                for name, refusal in report.target.refusals.items()
                if refusal.is_array or name in self._targets or name in self._sources
            ] + [
                refusal
                for name, refusal in report.source.refusals.items()
                if name in self._targets or (self._strict and refusal.is_array)
            ]
            if needed and report.rank == dist.get_rank():
                raise needed[0].kind(needed[0].message)
            if needed:
                raise tessera.PeerError(f"rank {report.rank} failed: {needed[0].message}")
        if not self._targets:
            raise tessera.InvalidError("no rank has a target")
        if self._strict and (unused := [n for n in self._sources if n not in self._targets]):
            more = f" and {len(unused) - 1} more" if unused[1:] else ""
            raise tessera.InvalidError(f"no rank has a target for the source {unused[0]}{more}")

    def _choose_writers(self) -> dict[tuple[int, str | None], str]:
        """For each rank and target memory, the name that writes it: the first with a source."""
        writers: dict[tuple[int, str | None], str] = {}
        for name in self._copies:
            for rank, holding in self._targets[name].items():
                if holding.memory is not None:
                    writers.setdefault((rank, holding.memory), name)
        return writers

    def _moves_into(self, name: str) -> list[tessera.Move]:
        holders = self._targets[name]
        join_replicas("target", name, holders)
        covered: dict[tuple[int, ...], set[bool]] = {}  # By mesh: whether another name writes it.
        for rank, holding in holders.items():
            answers = covered.setdefault(holding.ranks, set())
            if holding.memory is not None:
                answers.add(self._writers.get((rank, holding.memory), name) != name)
        unwritten = {r: h for r, h in holders.items() if covered[h.ranks] != {True}}
        if unwritten and name not in self._copies:
            raise tessera.InvalidError(f"no rank has a source for {name}")
        moves = []
        for target in join_replicas("target", name, unwritten):
            source = self._copies[name][0]
            if self._strict:
                check_cast(source, target)
            moves.append(make_move(source, target))
            for copy in (source, target):
                self._devices.setdefault(copy.form.device_type, name)
        return moves

    def _device_type(self) -> str:
        if len(self._devices) > 1:
            places = " and ".join(f"{name} is on {kind}" for kind, name in self._devices.items())
            raise tessera.UnsupportedError(f"all tensors must be on one device type, but {places}")
        return next(iter(self._devices))

    def _pair_sources_of_ties(self) -> None:
        ties = {
            (self._writers.get((rank, holding.memory), name), name)
            for name in self._copies
            for rank, holding in self._targets[name].items()
        }
        for writer, name in sorted(ties):
            if writer == name:
                continue
            if self._sources[writer] == self._sources[name]:
                self.tied_sources.append((writer, name))
            else:
                self.equal_copies.append((self._copies[writer][0], self._copies[name][0]))
