"""The vote that ends a run on the host, and tells every rank if one has seen a tensor change."""

import array
from collections.abc import Sequence

import torch.distributed as dist

import tessera
from tessera.torch._sessions import Session
from tessera.torch._watch import Change

CHANGES = list(Change)


class Vote:
    """The maximum of one number from each rank: 0, or the code of a tensor, a change and the rank.

    It is started right behind the run, so all ranks have it at the same place among their calls.
    The two are in one queue, so the number is read only once this rank's sources are free.
    """

    def __init__(
        self, session: Session, ranks: Sequence[int], names: Sequence[str], independent: bool
    ) -> None:
        """Collective over `ranks`."""
        self._names, self._rank, self._size = names, dist.get_rank(), dist.get_world_size()
        self._indices = {name: index for index, name in enumerate(names)}
        self._own, self._result = array.array("q", [0]), array.array("q", [0])
        mesh = tessera.Mesh([len(ranks)], ranks)
        terms = tessera.Layout(mesh, [1], [tessera.Partial("max")])
        move = tessera.Move(terms, tessera.Layout(mesh, [1]), "i64")
        self.executor = session.executor(move, self._own, self._result, independent=independent)

    def start(self) -> None:
        self.executor.start([self._own], [self._result])

    def note(self, name: str, change: Change) -> None:
        subject = self._indices[name] * len(CHANGES) + CHANGES.index(change)
        self._own[0] = self._own[0] or 1 + subject * self._size + self._rank

    def conclude(self) -> None:
        """A change that came too late to do harm is still an error on the rank that made it."""
        code = self._own[0] or self._result[0]
        self._own[0] = self._result[0] = 0
        if not code:
            return
        subject, rank = divmod(code - 1, self._size)
        index, change = divmod(subject, len(CHANGES))
        what = CHANGES[change].value.format(name=self._names[index])
        kind = tessera.InvalidError if rank == self._rank else tessera.PeerError
        raise kind(
            f"on rank {rank}, {what} between start() and wait(), so the targets may hold a mixture "
            "of old and new values; run again. With start(snapshot=True), sources may change"
        )
