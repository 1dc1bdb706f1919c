"""One rank's part in copying the sources of a matching into its targets."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import torch

import tessera
from tessera._core import Sync, plan_sync
from tessera.torch._checksums import Comparison, same_bits
from tessera.torch._layouts import export
from tessera.torch._matching import Matching
from tessera.torch._memory import memory_of
from tessera.torch._owners import Weight
from tessera.torch._sessions import Session
from tessera.torch._stamps import Stamp

Weights: TypeAlias = Mapping[str, Weight]


def arrays_of(
    weights: Weights, names: Iterable[str | None], *, written: bool
) -> list[object] | None:
    """None for a stamp: the executor still has its addresses from the last run."""
    if isinstance(weights, Stamp):
        return None
    return [None if n is None else export(weights[n].local, written=written) for n in names]


class Transfer:
    """It needs no process group, and holds no tensor between runs.

    The matching's ranks are the session's members. Call prepare() once, before start().
    """

    def __init__(self, matching: Matching, session: Session) -> None:
        """Local."""
        self._session, rank = session, session.rank
        self._comparison = Comparison(
            rank, matching.ranks(), matching.equal_copies, matching.replicated
        )
        self._reads, self._writes = (
            [p.name if rank in p.layout.mesh else None for copy in copies for p in copy.parts()]
            for copies in (matching.sources, matching.targets)
        )
        self._tied_sources = matching.tied_sources_on(rank)
        self._mapping = matching.mapping
        self._tensors = matching.tensors(functools.cache(session.renumber_layout))
        # The names of this rank's tensors, by what a run does with them.
        self.sent = [name for name in self._reads if name is not None]
        self.written = [name for name in self._writes if name is not None]
        self.compared = self._comparison.names()
        self.tied = [name for pair in self._tied_sources for name in pair]

    def prepare(
        self,
        read: Callable[[], tuple[Weights, Weights]],
        *,
        scratch_limit: int = 0,
        native_reductions: bool = False,
        independent: bool = False,
    ) -> None:
        """Collective. `read` gives the sources and the targets; if it raises, so do the others."""
        session = self._session
        self._options: dict[str, Any] = {
            "mapping": self._mapping,
            "scratch_limit": scratch_limit,
            "native_reductions": native_reductions,
        }
        with session:
            try:
                sources, targets = read()
                sent = arrays_of(sources, self._reads, written=False)
                written = arrays_of(targets, self._writes, written=True)
            except Exception as error:
                Sync.decline(session.context, str(error))
                raise
            self.executor = Sync(
                session.context,
                self._tensors[0],
                self._tensors[1],
                sent or (),
                written or (),
                on_cuda=session.is_cuda,
                independent=independent,
                **self._options,
            )
        self._comparison.prepare(session)

    @functools.cached_property
    def plan(self) -> tessera.Plan:
        sources, targets = self._tensors
        return plan_sync(sources, targets, nodes=self._session.context.nodes, **self._options)

    def check_shapes(self, sources: Weights) -> None:
        """Local. Checks the sources that are only compared, which the executor does not see."""
        self._comparison.check_shapes(sources)

    def check_ties(self, sources: Weights) -> None:
        """Local. Refuses sources that were tied for tied targets, and now differ."""
        for first, name in self._tied_sources:
            if first in sources and name in sources:
                one, other = sources[first].local, sources[name].local
                if one.numel() and memory_of(one) != memory_of(other) and not same_bits(one, other):
                    raise tessera.InvalidError(
                        f"the targets {first} and {name} are the same memory, but their sources "
                        "are no longer tied, and differ"
                    )

    def compare(self, sources: Weights) -> None:
        """Collective. Raises on every rank if sources that must be equal are not."""
        self._comparison.run(sources)

    def start(self, sources: Weights, sent: Weights, targets: Weights) -> None:
        """Collective. Compares `sources`, and starts to send `sent`: those, or copies of them."""
        read = arrays_of(sent, self._reads, written=False)
        written = arrays_of(targets, self._writes, written=True)
        keep: list[object] = []
        for weights in sent, targets:
            if isinstance(weights, Stamp):
                # A GPU's run outlasts the call, and a tensor may get other storage meanwhile.
                is_cuda = self._session.is_cuda
                keep += (
                    map(torch.Tensor.untyped_storage, weights.locals()) if is_cuda else [weights]
                )
        self.compare(sources)
        with self._session:
            self.executor.start(read, written, stream=self._session.stream(), keep=keep)
