"""From every rank's report to the moves and the checks of a WeightSync, the same on every rank."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

import tessera
from tessera._core import match_tensors, plan_sync
from tessera.torch._census import (
    Copy,
    Holders,
    Report,
    by_name,
    join_replicas,
    shape_of,
    split_off_parts,
    stacked,
)


def check_cast(source: Copy, target: Copy) -> None:
    """Refuses a cast that takes a scale to keep a weight's values."""
    if source.form.scheme or target.form.scheme:
        return
    before, after = (getattr(torch, copy.form.dtype) for copy in (source, target))
    was_float, is_float = (d.is_floating_point or d.is_complex for d in (before, after))
    if before != after and (after.itemsize == 1 if is_float else was_float):
        raise tessera.InvalidError(
            f"{target.name}: strict=True refuses a cast from {source.form.dtype} to "
            f"{target.form.dtype}, which has no scale"
        )


def essence(mapping: tessera.Mapping | None) -> object:
    """What the ranks' mappings must have in common."""
    return mapping and json.loads(mapping.to_json()) | {"offsets": None}


def agree_on_mapping(reports: Sequence[Report]) -> tessera.Mapping | None:
    """The ranks' one mapping, with the numbers of the configs that any of them has."""
    first = essence(reports[0].terms.mapping)
    for report in reports[1:]:
        if essence(report.terms.mapping) != first:
            raise tessera.MismatchError(
                f"rank {reports[0].rank} and rank {report.rank} differ in the mapping's rules, "
                "parameters or direction"
            )
    mapping = reports[0].terms.mapping
    for config in dict.fromkeys(config for report in reports for config in report.terms.configs):
        mapping = mapping and tessera.Mapping(mapping, config)
    return mapping


def outline(name: str, holders: Holders) -> tuple[str, tessera.Layout, str]:
    """Enough to choose a rule. The real dtype may be unknown, which matters only if it is used."""
    form, ranks, _ = next(iter(holders.values()))
    layout = stacked(form, ranks)
    if form.scheme:
        layout = tessera.Layout(layout.mesh, shape_of(Copy(name, layout, form)))
    return name, layout, "u8"


@functools.cache
def check_dtype(dtype: str) -> None:
    scalar = tessera.Layout(tessera.Mesh([1]), [])
    tessera.Move(scalar, scalar, dtype)


def describe(copy: Copy, renumber: Callable[[tessera.Layout], tessera.Layout]) -> tuple[Any, ...]:
    """As the binding takes a tensor."""
    for part in copy.parts():
        try:
            check_dtype(part.form.dtype)
        except tessera.InvalidError as error:
            raise tessera.InvalidError(f"{part.name}: {error}") from None
    values = copy.name, renumber(copy.layout), copy.form.dtype
    others = [part and (renumber(part.layout), part.form.dtype) for part in copy.others]
    return (*values, (copy.form.scheme, *others)) if others else values


def paired(one: Copy, other: Copy) -> list[tuple[Copy, Copy]]:
    """The arrays that must be equal for two copies to be."""
    if (one.form.scheme, len(one.parts())) != (other.form.scheme, len(other.parts())):
        raise tessera.MismatchError(
            f"the sources {one.name} on rank {one.layout.mesh.ranks[0]} and {other.name} on rank "
            f"{other.layout.mesh.ranks[0]} must be equal, but are quantised differently"
        )
    return list(zip(one.parts(), other.parts(), strict=True))


class Matching:
    """Pairs each target with its sources, or raises on every rank."""

    def __init__(self, reports: Sequence[Report], rank: int) -> None:
        """Local. `rank` is the caller's, and decides only whose fault an error calls its own."""
        self._reports, self._rank = reports, rank
        self._sources = by_name((report.rank, report.source.holdings) for report in reports)
        self._targets = by_name((report.rank, report.target.holdings) for report in reports)
        self._source_parts = split_off_parts(self._sources)
        self._target_parts = split_off_parts(self._targets)
        self._strict = reports[0].terms.strict
        self.mapping = agree_on_mapping(reports)
        self._needs = self._find_needs()  # The sources of each target that has any.
        read = dict.fromkeys(name for names in self._needs.values() for name in names)
        self._check_reports(reports, read)
        # The first copy is the one that is sent.
        self._copies = {
            name: join_replicas("source", name, self._sources[name], self._source_parts)
            for name in read
        }
        self._writers = self._choose_writers()
        self.targets = [copy for name in self._targets for copy in self._copies_to_write(name)]
        sent = dict.fromkeys(name for t in self.targets for name in self._needs.get(t.name, ()))
        self.sources = [self._copies[name][0] for name in sent]
        self.device_type = self._device_type()
        # Sources that must be equal because their targets are tied. Those that are tied themselves
        # need only stay so; the others are compared.
        self.tied_sources: list[tuple[str, str]] = []
        self.equal_copies: list[tuple[Copy, Copy]] = []
        self._pair_sources_of_ties()
        self.replicated: list[Copy] = []  # Those whose ranks must agree where they overlap.
        for first, *others in self._copies.values() if self._strict else ():
            self.replicated += [part for copy in (first, *others) for part in copy.parts()]
            self.equal_copies += [pair for other in others for pair in paired(first, other)]

    def tensors(
        self, renumber: Callable[[tessera.Layout], tessera.Layout]
    ) -> list[list[tuple[Any, ...]]]:
        """The sources and the targets, as the binding takes them."""
        return [[describe(c, renumber) for c in copies] for copies in (self.sources, self.targets)]

    def check(self) -> None:
        """Local. Refuses what preparing the sync would, apart from the ranks' strides."""
        plan_sync(*self.tensors(lambda layout: layout), mapping=self.mapping)

    def ranks(self) -> list[int]:
        """Those that take part in a run."""
        compared = [*self.replicated, *(copy for pair in self.equal_copies for copy in pair)]
        layouts = {p.layout for c in (*self.sources, *self.targets, *compared) for p in c.parts()}
        return sorted({rank for layout in layouts for rank in layout.mesh.ranks})

    def tied_sources_on(self, rank: int) -> list[tuple[str, str]]:
        holders = self._sources | self._source_parts
        return [pair for pair in self.tied_sources if rank in holders[pair[0]]]

    def _find_needs(self) -> dict[str, list[str]]:
        if self.mapping is None:
            return {name: [name] for name in self._targets if name in self._sources}
        sources, targets = list(self._sources), list(self._targets)
        found: dict[int, set[int]] = {}
        for source, target in self._try_mapping(targets, skip_missing=True):
            found.setdefault(target, set()).update(() if source is None else (source,))
        return {targets[t]: [sources[s] for s in sorted(found[t])] for t in found}

    def _try_mapping(
        self, names: Iterable[str], *, skip_missing: bool
    ) -> Sequence[tuple[int | None, int]]:
        sources = [outline(name, holders) for name, holders in self._sources.items()]
        targets = [outline(name, self._targets[name]) for name in names]
        try:
            return match_tensors(self.mapping, sources, targets, skip_missing=skip_missing)
        except tessera.InvalidError as error:
            for report in self._reports:  # The source that it misses may be one that was refused.
                for name, refusal in report.source.refusals.items():
                    if str(error).endswith(f" {name}"):
                        cause = f"that rank {report.rank} can move: {refusal.message}"
                        raise tessera.InvalidError(f"{error} {cause}") from None
            raise

    def _check_reports(self, reports: Sequence[Report], read: dict[str, None]) -> None:
        for report in reports:
            if report.terms.strict != self._strict:
                raise tessera.MismatchError(
                    f"rank {reports[0].rank} and rank {report.rank} differ in strict"
                )
        for report in sorted(reports, key=lambda report: report.rank != self._rank):
            needed = [
                refusal
                for name, refusal in report.target.refusals.items()
                if refusal.is_array or name in self._targets or name in self._sources
            ] + [
                refusal
                for name, refusal in report.source.refusals.items()
                if name in self._targets or name in read or (self._strict and refusal.is_array)
            ]
            if needed and report.rank == self._rank:
                raise needed[0].kind(needed[0].message)
            if needed:
                raise tessera.PeerError(f"rank {report.rank} failed: {needed[0].message}")
        if not self._targets:
            raise tessera.InvalidError("no rank has a target")
        if self._strict and (unused := [n for n in self._sources if n not in read]):
            more = f" and {len(unused) - 1} more" if unused[1:] else ""
            raise tessera.InvalidError(f"no rank has a target for the source {unused[0]}{more}")

    def _choose_writers(self) -> dict[tuple[int, str | None], str]:
        """For each rank and target memory, the name that writes it: the first with a source."""
        writers: dict[tuple[int, str | None], str] = {}
        for name in self._needs:
            for rank, holding in self._targets[name].items():
                if holding.memory is not None:
                    writers.setdefault((rank, holding.memory), name)
        return writers

    def _copies_to_write(self, name: str) -> list[Copy]:
        holders = self._targets[name]
        copies = join_replicas("target", name, holders, self._target_parts)
        covered: dict[tuple[int, ...], set[bool]] = {}  # By mesh: whether another name writes it.
        for rank, holding in holders.items():
            answers = covered.setdefault(holding.ranks, set())
            if holding.memory is not None:
                answers.add(self._writers.get((rank, holding.memory), name) != name)
        unwritten = {r: h for r, h in holders.items() if covered[h.ranks] != {True}}
        if unwritten and name not in self._needs:
            if self.mapping is None:
                raise tessera.InvalidError(f"no rank has a source for {name}")
            self._try_mapping([name], skip_missing=False)  # It raises, unless the target is empty.
            return []
        if len(unwritten) < len(holders):
            copies = join_replicas("target", name, unwritten, self._target_parts)
        for target in copies if self._strict else ():
            for source in self._needs[name]:
                check_cast(self._copies[source][0], target)
        return copies

    def _device_type(self) -> str:
        firsts: dict[str, str] = {}
        for copy in (*self.sources, *self.targets):
            for part in copy.parts():
                firsts.setdefault(part.form.device_type, part.name)
        if len(firsts) > 1:
            places = " and ".join(f"{name} is on {kind}" for kind, name in firsts.items())
            raise tessera.UnsupportedError(f"all tensors must be on one device type, but {places}")
        return next(iter(firsts), "cpu")

    def _pair_sources_of_ties(self) -> None:
        ties = {
            (self._writers.get((rank, holding.memory), name), name)
            for name in self._needs
            for rank, holding in self._targets[name].items()
        }
        for writer, name in sorted(tie for tie in ties if tie[0] != tie[1]):
            if len(self._needs[writer]) != len(self._needs[name]):
                raise tessera.InvalidError(
                    f"the targets {writer} and {name} are the same memory, which would be filled "
                    "twice, from different numbers of sources"
                )
            for one, other in zip(self._needs[writer], self._needs[name], strict=True):
                if one == other:
                    continue
                pairs = paired(self._copies[one][0], self._copies[other][0])
                if self._sources[one] == self._sources[other]:
                    self.tied_sources += [(a.name, b.name) for a, b in pairs]
                else:
                    self.equal_copies += pairs
