"""WeightSync: a whole state dict moved as one prepared batch."""

import torch.distributed as dist

import tessera
from tessera.torch._census import Report, list_moves
from tessera.torch._sessions import registry
from tessera.torch._states import Side, StateDict


def gather_reports(source: Side, target: Side, group: dist.ProcessGroup | None) -> list[Report]:
    """Collective. If one rank cannot describe its tensors, all raise."""
    if dist.get_rank(group) < 0:
        raise tessera.InvalidError(f"rank {dist.get_rank()} is not in the group")
    failure = None
    try:
        own = Report(dist.get_rank(), source.describe(), target.describe(), None)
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
        self._source, self._target = Side(source, written=False), Side(target, written=True)
        reports = gather_reports(self._source, self._target, group)
        moves, device_type = list_moves(reports)
        self._session = session = registry.session((r.rank for r in reports), device_type)
        rank = dist.get_rank()
        self._reads = [m.name if rank in m.source.mesh else None for m in moves]
        self._writes = [m.name if rank in m.target.mesh else None for m in moves]
        moves = [session.renumber(move) for move in moves]
        with session:
            try:
                nodes = session.context.nodes
                self._plan = tessera.Plan(moves, scratch_limit=scratch_limit, nodes=nodes)
                arrays = self._arrays(self._source.state, self._target.state)
            except Exception as error:
                session.context.decline(moves, str(error))
                raise
            self._executor = tessera.Executor(session.context, self._plan, *arrays)

    @property
    def plan(self) -> tessera.Plan:
        """The moves and their cost. Over part of the job, its ranks may be numbered from 0."""
        return self._plan

    def run(self, source: StateDict | None = None, target: StateDict | None = None) -> None:
        """Collective. With CUDA tensors it returns once the work is on the current stream.

        State dicts given here replace the earlier ones, and must be laid out as they were.
        """
        self.start(source, target)
        if not self._session.is_cuda:
            self.wait()

    def start(self, source: StateDict | None = None, target: StateDict | None = None) -> None:
        """As run(), without waiting. Host data moves only inside this object's methods."""
        source = self._source.state if source is None else source
        target = self._target.state if target is None else target
        arrays = self._arrays(source, target)
        with self._session:
            self._executor.start(*arrays, stream=self._session.stream())
        self._source.state, self._target.state = source, target
        self._target.mark_written()

    def test(self) -> bool:
        """Makes progress without waiting, and says whether the run is complete."""
        with self._session:
            return self._executor.test()

    def wait(self) -> None:
        """Waits until the targets are written and the sources are free."""
        with self._session:
            self._executor.wait()

    def _arrays(self, source: StateDict, target: StateDict) -> tuple[list[object], list[object]]:
        return self._source.arrays(source, self._reads), self._target.arrays(target, self._writes)
