"""WeightSync: a whole state dict moved as one prepared batch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

import tessera
from tessera.torch.census import Holding, Report, list_moves
from tessera.torch.layouts import export, layout_of, plain
from tessera.torch.sessions import registry


class Sharded(NamedTuple):
    """This rank's local tensor of a layout, in ranks of the default group.

    It describes what a DTensor cannot: fused sections, whole heads, ragged shards.
    """

    local: torch.Tensor
    layout: tessera.Layout


StateDict: TypeAlias = Mapping[str, torch.Tensor | Sharded]


def local_of(entry: torch.Tensor | Sharded) -> torch.Tensor:
    if isinstance(entry, Sharded):
        return entry.local
    if not isinstance(entry, torch.Tensor):
        raise TypeError(f"expected a tensor or a Sharded, not {type(entry).__name__}")
    return entry._local_tensor if isinstance(entry, DTensor) else entry


def describe(state: StateDict) -> dict[str, Holding]:
    """What this rank holds of a state dict. A plain tensor is whole, on a mesh of this rank."""
    rank = dist.get_rank()
    holdings = {}
    memories = set()
    for name, entry in state.items():
        try:
            local = plain(local_of(entry))
            if isinstance(entry, Sharded):
                layout = entry.layout
            elif isinstance(entry, DTensor):
                layout = layout_of(entry)
            else:
                layout = tessera.Layout(tessera.Mesh([1], [rank]), entry.shape)
        except (TypeError, tessera.Error) as error:
            raise type(error)(f"{name}: {error}") from None
        if rank in layout.mesh:
            memory = (local.data_ptr(), local.shape, local.stride(), local.dtype, layout)
            tied = memory in memories if local.numel() else None
            holdings[name] = Holding.of(layout, local, tied)
            memories.add(memory)
    return holdings


def gather_reports(
    source: StateDict, target: StateDict, group: dist.ProcessGroup | None
) -> list[Report]:
    """Collective. If one rank cannot describe its tensors, all raise."""
    failure = None
    try:
        own = Report(dist.get_rank(), describe(source), describe(target), None)
    except Exception as error:
        failure = error
        own = Report(dist.get_rank(), {}, {}, str(error))
    reports = [own] * dist.get_world_size(group)
    dist.all_gather_object(reports, own, group)
    if failure is not None:
        raise failure
    for report in reports:
        if report.failure is not None:
            raise tessera.PeerError(f"rank {report.rank} failed: {report.failure}")
    return reports


class WeightSync:
    """Copies a source state dict into a target one, in place, as often as it is run.

    Making one is collective over `group`; running it, over the ranks that hold a part of a weight.
    Each target entry takes the source entry of its name, cast to its own dtype. Source entries
    that no target names are left out, and tied target entries are written once.

    An entry is a DTensor, a Sharded, or a plain tensor, which is the whole weight. Ranks that have
    one name on different meshes hold replicas of it.

    Args:
        source, target: None on a rank that has no such model.
        group: The ranks that call; None for all.
        scratch_limit: A hard cap on each rank's scratch bytes; 0 for none.
    """

    def __init__(
        self,
        source: StateDict | None,
        target: StateDict | None,
        *,
        group: dist.ProcessGroup | None = None,
        scratch_limit: int = 0,
    ) -> None:
        registry.follow_default_group()
        self._source: StateDict = {} if source is None else source
        self._target: StateDict = {} if target is None else target
        reports = gather_reports(self._source, self._target, group)
        moves, self._device_type = list_moves(reports)
        self._session = session = registry.session((r.rank for r in reports), self._device_type)
        renumbered = [
            tessera.Move(
                session.renumber(m.source),
                session.renumber(m.target),
                m.dtype,
                m.to_dtype,
                name=m.name,
            )
            for m in moves
        ]
        self.plan = tessera.Plan(
            renumbered, scratch_limit=scratch_limit, nodes=session.context.nodes
        )
        rank = dist.get_rank()
        self._reads = [m.name if rank in m.source.mesh else None for m in moves]
        self._writes = [m.name if rank in m.target.mesh else None for m in moves]
        self._prepare()

    def run(self, source: StateDict | None = None, target: StateDict | None = None) -> None:
        """Collective. With CUDA tensors it returns once the work is on the current stream.

        State dicts given here replace the earlier ones, and must be laid out as they were.
        """
        self.start(source, target)
        if self._device_type == "cpu":
            self.wait()

    def start(self, source: StateDict | None = None, target: StateDict | None = None) -> None:
        """As run(), without waiting. Host data moves only inside this object's methods."""
        source = self._source if source is None else source
        target = self._target if target is None else target
        try:
            self._executor.start(*self._arrays(source, target), self._session.stream())
        except tessera.Error as error:
            raise self._session.explain(error) from error.__cause__
        self._source, self._target = source, target
        written = [target[name] for name in self._writes if name is not None]
        wrappers = [entry for entry in written if isinstance(entry, DTensor)]
        torch.autograd.graph.increment_version([*wrappers, *map(local_of, written)])

    def test(self) -> bool:
        """Makes progress without waiting, and says whether the run is complete."""
        return self._executor.test()

    def wait(self) -> None:
        """Waits until the targets are written and the sources are free."""
        try:
            self._executor.wait()
        except tessera.Error as error:
            raise self._session.explain(error) from error.__cause__

    def _prepare(self) -> None:
        context = self._session.context
        try:
            arrays = self._arrays(self._source, self._target)
        except Exception as error:
            context.decline(self.plan.moves, str(error))
            raise
        try:
            self._executor = tessera.Executor(context, self.plan, *arrays)
        except tessera.Error as error:
            raise self._session.explain(error) from error.__cause__

    def _arrays(self, source: StateDict, target: StateDict) -> tuple[list[object], list[object]]:
        return export_all(source, self._reads, False), export_all(target, self._writes, True)


def export_all(state: StateDict, names: Sequence[str | None], written: bool) -> list[object]:
    """Exports afresh for every run, since PyTorch may have moved a tensor's storage."""
    for name in names:
        if name is not None and name not in state:
            raise tessera.InvalidError(f"the {'target' if written else 'source'} has no {name}")
    return [None if n is None else export(local_of(state[n]), written=written) for n in names]
