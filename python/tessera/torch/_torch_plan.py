"""PyTorch's own plan for a move, and what it would cost this rank."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from torch.distributed.tensor import Shard, _redistribute
from torch.distributed.tensor._dtensor_spec import DTensorSpec


def is_collective(step: Any) -> bool:
    return not step.src_dst_placements[0].is_replicate()


class TorchPlan:
    """A list of steps, each of which changes the placement of one mesh axis or flattened mesh."""

    def __init__(self, source: DTensorSpec, target: DTensorSpec) -> None:
        """The shapes may be symbolic."""
        self._mesh = mesh = source.mesh
        steps = _redistribute._gen_transform_infos_non_cached(source, target)
        steps = _redistribute._optimize_transform_infos(
            steps, mesh, source.placements, target.placements
        )
        self._steps = [step for step in steps if self._size(step) > 1]

    @property
    def collectives(self) -> int:
        return sum(map(is_collective, self._steps))

    @property
    def meshes(self) -> set[Any]:
        """The specs' mesh, and any flattened ones that the steps use."""
        return {self._mesh, *map(self._mesh_of, self._steps)}

    @property
    def is_one_collective(self) -> bool:
        """Whether that is all, with no slicing afterward to throw received data away."""
        return self.collectives == 1 and is_collective(self._steps[-1])

    @property
    def may_return_early(self) -> bool:
        """Whether async_op has an effect. PyTorch waits for a result that it must rearrange."""
        if not self._steps or not is_collective(last := self._steps[-1]):
            return False
        before, after = last.src_dst_placements
        return bool(before.is_partial() or (before == Shard(0) and after.is_replicate()))

    @property
    def host_recv_ratio(self) -> Fraction:
        """What a rank receives for each byte that it holds, if splits are even. All ranks agree."""
        held, received = Fraction(1), Fraction(0)
        for step in self._steps:
            size, (before, after) = self._size(step), step.src_dst_placements
            if before.is_partial():
                received += held * (size - 1) / size * (2 if after.is_replicate() else 1)
            elif is_collective(step):
                received += held * (size - 1)
                held *= size
            held /= size if hasattr(after, "dim") else 1
        return received

    def recv_bytes(self, local_shape: Sequence[int], itemsize: int) -> int:
        """Padding included. An all-reduce is charged its optimal volume, as in Tessera's plans."""
        shape, elements = list(local_shape), 0
        for step in self._steps:
            size, (before, after) = self._size(step), step.src_dst_placements
            gathered, scattered = getattr(before, "dim", None), getattr(after, "dim", None)
            block = list(shape)  # What each peer gives this rank.
            if gathered is not None:
                shape[gathered] = step.logical_shape[gathered]
                block[gathered] = -(-shape[gathered] // size)
            if scattered is not None:
                piece = -(-shape[scattered] // size)
                # On the host, DTensor gathers in place of an all-to-all.
                as_gather = gathered is not None and self._mesh.device_type == "cpu"
                block[scattered] = piece * size if as_gather else piece
                start = piece * self._mesh_of(step).get_local_rank(step.mesh_dim)
                shape[scattered] = max(0, min(piece, shape[scattered] - start))
            if before.is_partial() and scattered is None:
                elements += 2 * (size - 1) * math.prod(block) // size
            elif is_collective(step):
                elements += (size - 1) * math.prod(block)
        return elements * itemsize

    def _mesh_of(self, step: Any) -> Any:
        return getattr(step, "mesh", self._mesh)

    def _size(self, step: Any) -> int:
        return int(self._mesh_of(step).size(step.mesh_dim))
