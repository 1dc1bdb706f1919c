"""Which of DTensor's own moves Tessera may make, and among which ranks.

The answers follow from the specs alone, so the ranks agree on them with no communication.
"""

from typing import NamedTuple, cast

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._python_dispatch import _disable_current_modes

import tessera
from tessera.torch._layouts import convert_mesh, convert_placement, is_strided_unevenly
from tessera.torch._routes import remember
from tessera.torch._sessions import registry
from tessera.torch._specs import axes_by_dim, split_shape
from tessera.torch._torch_plan import TorchPlan

BACK_ENDS = {"cpu": ("gloo", "tessera", "ucc"), "cuda": ("nccl",)}
REDUCTIONS = "sum", "avg", "max", "min", "product"
LOCAL = "no communication"


def back_end_of(mesh: DeviceMesh) -> str | None:
    pairs = (pair.split(":") for pair in dist.get_backend_config(mesh.get_group(0)).split(","))
    return next((name for device, name in pairs if device == mesh.device_type), None)


class Ranks(NamedTuple):
    mesh: tessera.Mesh
    ascend: bool
    """A process group sorts its ranks, and DTensor's collectives take that order for the mesh's."""


def ranks_of(mesh: DeviceMesh) -> Ranks:
    """Through the cache, since PyTorch takes longer to list them than Tessera does to plan."""
    registry.follow_default_group()
    if (found := registry.routes.get((Ranks, mesh))) is None:
        with _disable_current_modes():  # The ranks are a real tensor, and no part of a graph.
            ranks = mesh.mesh
            ascend = all(ranks.equal(ranks.sort(axis).values) for axis in range(ranks.ndim))
            found = remember((Ranks, mesh), Ranks(convert_mesh(mesh), ascend))
    return cast(Ranks, found)


def fault_of_placements(source: DTensorSpec, target: DTensorSpec) -> str | None:
    for placement in (*source.placements, *target.placements):
        if type(placement) not in (Replicate, Shard, _StridedShard, Partial):
            return f"{type(placement).__name__} is PyTorch's own"
    reductions = {p.reduce_op for p in source.placements if isinstance(p, Partial)}
    if not reductions <= set(REDUCTIONS) or (len(reductions) > 1 and reductions != {"sum", "avg"}):
        return f"a reduction by {' and '.join(sorted(reductions))}"
    for before, after in zip(source.placements, target.placements, strict=True):
        if after.is_partial() and before != after:
            return "PyTorch chooses the terms of a Partial"
    # PyTorch reads these in more than one way.
    if any(axes_by_dim(spec) is None or is_strided_unevenly(spec) for spec in (source, target)):
        return "an irregular strided shard"
    return None


def reduced_axes(source: DTensorSpec, target: DTensorSpec) -> set[int]:
    pairs = enumerate(zip(source.placements, target.placements, strict=True))
    return {axis for axis, (old, new) in pairs if old.is_partial() and not new.is_partial()}


def reason_to_leave(source: DTensorSpec, target: DTensorSpec, dtype: torch.dtype) -> str | None:
    """Why the move stays with PyTorch; None if it need not. The shapes may be symbolic."""
    mesh = source.mesh
    if mesh != target.mesh:
        return "another mesh"
    if mesh.get_coordinate() is None:
        return LOCAL
    if (fault := fault_of_placements(source, target)) is not None:
        return fault
    if not (plan := TorchPlan(source, target)).collectives:
        return LOCAL
    if not all(ranks_of(used).ascend for used in plan.meshes):
        return "a mesh whose ranks do not ascend"
    if reduced_axes(source, target) and (dtype.itemsize == 1 or dtype.is_complex):
        return f"a reduction of {dtype}"  # Back ends differ on what these mean.
    if (back_end := back_end_of(mesh)) not in BACK_ENDS.get(mesh.device_type, ()):
        return f"{mesh.device_type} tensors on the back end {back_end}"
    # Tessera's back end reduces as quickly, and needs no thread to do so beside the caller.
    is_as_quick = back_end == "nccl" or (back_end == "tessera" and reduced_axes(source, target))
    if is_as_quick and plan.is_one_collective:
        return "one collective"
    return None


def split_orders(spec: DTensorSpec) -> list[list[int]]:
    """As axes_by_dim(), without the axes of one rank, which split nothing."""
    orders = axes_by_dim(spec)
    assert orders is not None, "such a move stays with PyTorch"
    return [[axis for axis in axes if spec.mesh.size(axis) > 1] for axes in orders]


def moving_axes(source: DTensorSpec, target: DTensorSpec) -> list[int]:
    """The mesh axes along which data moves or is sliced, and those of one rank.

    Ranks that differ on another axis have nothing to do with each other. A program may have them
    call at different times, or with different lengths, or with copies that are not equal.
    """
    axes = reduced_axes(source, target)
    for old, new in zip(split_orders(source), split_orders(target), strict=True):
        while old and new and old[0] == new[0]:
            del old[0], new[0]
        axes.update(old, new)
    return [axis for axis, size in enumerate(source.mesh.shape) if axis in axes or size == 1]


def layouts_along(
    source: DTensorSpec, target: DTensorSpec, axes: list[int]
) -> tuple[tessera.Layout, tessera.Layout]:
    """The two sides of the move among the ranks that differ from this one only on `axes`."""
    mesh = ranks_of(source.mesh).mesh.along(dist.get_rank(), *axes)
    outer = [[axis for axis in order if axis not in axes] for order in split_orders(source)]
    shape = split_shape(source.shape, source.mesh, outer)

    def restrict(spec: DTensorSpec) -> tessera.Layout:
        kept = [spec.placements[axis] for axis in axes]
        placements = [
            convert_placement(Shard(p.dim) if isinstance(p, _StridedShard) else p) for p in kept
        ]
        order = [axis for order in split_orders(spec) for axis in order if axis in axes]
        order += [axis for axis in axes if axis not in order]
        return tessera.Layout(mesh, shape, placements, order=list(map(axes.index, order)))

    return restrict(source), restrict(target)
