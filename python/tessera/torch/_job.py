"""The ranks of a save or a load, and the census of their tensors."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist

import tessera
from tessera.torch._census import Copy, Holders, Inventory, by_name, join_replicas, split_off_parts
from tessera.torch._contents import Contents
from tessera.torch._entries import own_rank
from tessera.torch._layouts import export
from tessera.torch._owners import Weight
from tessera.torch._sessions import Session, registry
from tessera.torch._states import Side
from tessera.torch._values import torch_dtypes

T = TypeVar("T")


class Entry(NamedTuple):
    """A tensor of a save or a load. Only `local` differs from rank to rank."""

    name: str
    layout: tessera.Layout
    dtype: str
    local: Any  # None on a rank outside the mesh.
    is_cuda: bool
    is_extra: bool
    tied_to: str | None = None
    scheme: str = ""
    others: "tuple[Entry | None, ...]" = ()  # Of quantised values: the parts in each of the ROLES.

    def parts(self) -> "list[Entry]":
        return [self, *filter(None, self.others)]

    def spare(self) -> "Entry":
        """One like it, with memory of its own."""
        local = None if self.local is None else torch.empty_like(self.local)
        return self._replace(local=local, others=tuple(p and p.spare() for p in self.others))


class Job:
    """The ranks of a group, or a process that has no process group."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self._group, self.rank = group, own_rank()
        self.ranks: tuple[int, ...] = (0,)
        if dist.is_initialized():
            if dist.get_rank(group) < 0:
                raise tessera.InvalidError(f"rank {self.rank} is not in the group")
            self.ranks = tuple(sorted(dist.get_process_group_ranks(group or dist.group.WORLD)))

    def gather(self, work: Callable[[], T]) -> dict[int, T]:
        """Collective. Gives what `work` returns on each rank. If it raises on one, all raise."""
        if len(self.ranks) == 1:
            return {self.rank: work()}
        failure = None
        try:
            own: tuple[int, Any, str | None] = self.rank, work(), None
        except Exception as error:
            failure, own = error, (self.rank, None, str(error))
        reports = [own] * len(self.ranks)
        dist.all_gather_object(reports, own, self._group)
        if failure is not None:
            raise failure
        for rank, _, message in reports:
            if message is not None:
                raise tessera.PeerError(f"rank {rank} failed: {message}")
        return {rank: result for rank, result, _ in sorted(reports, key=lambda report: report[0])}


class Connection:
    """A context over a job's ranks. Calls on it are made `with connection.guard`."""

    def __init__(self, job: Job, entries: Sequence[Entry]) -> None:
        """Collective. A context for CUDA also moves host memory."""
        self.ranks, is_cuda = job.ranks, any(entry.is_cuda for entry in entries)
        self.stream = int(torch.cuda.current_stream().cuda_stream) if is_cuda else 0
        self.guard: Any = contextlib.nullcontext()
        self.renumber: Callable[[tessera.Layout], tessera.Layout] = lambda layout: layout
        if dist.is_initialized():
            self.guard = session = registry.session(job.ranks, "cuda" if is_cuda else "cpu")
            self.context = session.context
            self.renumber = functools.cache(functools.partial(renumbered, session))
        else:
            (self.context,) = tessera.Context.threads(1)
            if is_cuda:
                self.context.enable_cuda(torch.cuda.current_device())

    def exported(self, entries: Sequence[Entry], *, written: bool) -> list[list[Any]]:
        """As the binding takes them."""
        tensors, traits = [], []
        for entry in entries:
            others = (part and (self.renumber(part.layout), part.dtype) for part in entry.others)
            quantization = [(entry.scheme, *others)] if entry.scheme else []
            tensors.append((entry.name, self.renumber(entry.layout), entry.dtype, *quantization))
            arrays = [
                None if part.local is None else export(part.local, written=written)
                for part in entry.parts()
            ]
            traits.append((arrays, entry.is_cuda, entry.is_extra, entry.tied_to))
        return [tensors, traits]


def renumbered(session: Session, layout: tessera.Layout) -> tessera.Layout:
    return session.renumber(tessera.Move(layout, layout)).source


class Report(NamedTuple):
    inventory: Inventory
    names: list[str]  # Also those of tensors whose meshes leave this rank out.
    extra: set[str]
    declared_ties: dict[str, str]
    note: Any  # Whatever else the caller compares.
    terms: dict[str, object]


class Census:
    """Every rank's tensors, the same on each; and this rank's `contents` and their `weights`."""

    def __init__(
        self,
        job: Job,
        read: Callable[[], tuple[Contents, dict[str, object]]],
        note: Callable[[Any], object],
    ) -> None:
        """Collective. It takes a second round if some rank knows that the others misread a spec.

        `read` also gives the terms that the ranks must agree on, or they would part ways.
        """
        self._rank = job.rank
        self.contents: Any
        arrays: dict[str, Any] = {}
        self._side = Side(lambda: arrays, "tensor", strict=False)  # A dict would be followed.

        def first_round() -> Report:
            self.contents, self._terms = read()
            arrays.update(self.contents.arrays)
            return self._describe(note)

        reports = job.gather(first_round)
        for rank, report in reports.items():
            for what, term in reports[job.ranks[0]].terms.items():
                if report.terms.get(what) != term:
                    raise tessera.MismatchError(
                        f"rank {job.ranks[0]} and rank {rank} differ in {what}"
                    )
        self._side.in_sections = {e for r in reports.values() for e in r.inventory.in_sections}
        if self._side.in_sections:
            reports = job.gather(lambda: self._describe(note))
        self.holders: dict[str, Holders] = by_name(
            (rank, report.inventory.holdings) for rank, report in reports.items()
        )
        self._parts = split_off_parts(self.holders)
        self.extra = {name for report in reports.values() for name in report.extra}
        self.declared_ties = {a: s for r in reports.values() for a, s in r.declared_ties.items()}
        self.notes = {rank: report.note for rank, report in reports.items()}
        for rank, report in reports.items():
            for name in sorted(set(report.names) - self.holders.keys()):
                raise tessera.InvalidError(
                    f"rank {rank} has the tensor {name}, but no rank of its mesh gives it"
                )

    def tied_groups(self) -> list[list[str]]:
        """The names, with those together that are the same memory on every rank."""
        groups: dict[object, list[str]] = {}
        for name, holders in self.holders.items():
            places = tuple((rank, h.memory, h.form) for rank, h in holders.items() if h.memory)
            groups.setdefault(places or name, []).append(name)
        return list(groups.values())

    def copies(self, name: str) -> list[Copy]:
        return join_replicas("tensor", name, self.holders[name], self._parts)

    def entry(self, copy: Copy) -> Entry:
        name, form = copy.name, copy.form
        if form.device_type not in ("cpu", "cuda"):
            raise tessera.UnsupportedError(f"{name}: cannot move tensors on {form.device_type}")
        if getattr(torch, form.dtype) not in torch_dtypes().values():
            raise tessera.UnsupportedError(f"{name}: cannot move tensors of {form.dtype}")
        local = self.weights[name].local if self._rank in copy.layout.mesh else None
        is_cuda = form.device_type == "cuda"
        if any(part.form.device_type != form.device_type for part in copy.parts()):
            raise tessera.InvalidError(f"the parts of {name} are on different kinds of device")
        entry = Entry(name, copy.layout, form.dtype, local, is_cuda, name in self.extra)
        others = tuple(part and self.entry(part) for part in copy.others)
        return entry._replace(scheme=form.scheme, others=others)

    def _describe(self, note: Callable[[Any], object]) -> Report:
        inventory = self._side.describe()
        for refusal in inventory.refusals.values():
            raise refusal.kind(refusal.message)
        self.weights: Mapping[str, Weight] = dict(self._side.read(None, inventory.holdings).weights)
        contents = self.contents
        names, ties = list(contents.arrays), contents.declared_ties
        return Report(inventory, names, contents.extra, ties, note(self), self._terms)
