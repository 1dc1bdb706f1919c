"""The DTensor specs of a result and of a gradient, and local sizes that may be symbolic."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch._prims_common import make_contiguous_strides_for
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._python_dispatch import _disable_current_modes

import tessera
from tessera.torch._layouts import convert_spec, local_shape, strided_order


def count_from_front(placement: Placement, ndim: int) -> Placement:
    if type(placement) not in (Shard, _StridedShard):
        return placement
    shard: Any = placement
    if not -ndim <= shard.dim < ndim:
        raise tessera.InvalidError(f"{shard!r} does not fit a tensor of {ndim} dimensions")
    if type(shard) is Shard:
        return Shard(shard.dim % ndim)
    return _StridedShard(shard.dim % ndim, split_factor=shard.split_factor)


def row_major_meta(shape: torch.Size, dtype: torch.dtype) -> TensorMeta:
    return TensorMeta(shape, make_contiguous_strides_for(shape), dtype)


def target_spec(
    source: DTensorSpec,
    mesh: DeviceMesh,
    placements: Sequence[Placement],
    dtype: torch.dtype | None,
) -> DTensorSpec:
    if len(placements) != mesh.ndim:
        raise tessera.InvalidError(
            f"{len(placements)} placements were given for a mesh of {mesh.ndim} axes"
        )
    placements = tuple(count_from_front(p, len(source.shape)) for p in placements)
    return DTensorSpec(mesh, placements, row_major_meta(source.shape, dtype or dtype_of(source)))


def dtype_of(spec: DTensorSpec) -> torch.dtype:
    assert spec.tensor_meta is not None, "every DTensor's spec has it"
    return spec.tensor_meta.dtype


def gradient_spec(gradient: DTensorSpec, source: DTensorSpec) -> DTensorSpec:
    """As in DTensor: a gradient goes to Partial only on an axis where it already is Partial."""
    same_mesh = gradient.mesh == source.mesh
    placements = tuple(
        Replicate() if p.is_partial() and not (same_mesh and gradient.placements[i] == p) else p
        for i, p in enumerate(source.placements)
    )
    meta = row_major_meta(source.shape, dtype_of(source))
    return dataclasses.replace(source, placements=placements, tensor_meta=meta)


def like(source: DTensorSpec, target: DTensorSpec) -> DTensorSpec:
    """The target with the source's shape. That of an implicit move may have another, or none."""
    if target.tensor_meta is source.tensor_meta:
        return target
    return dataclasses.replace(target, tensor_meta=source.tensor_meta)


def axes_by_dim(spec: DTensorSpec) -> list[tuple[int, ...]] | None:
    """The mesh axes that split each dimension, outermost first; None if a shard has sections."""
    order = spec.shard_order
    if any(type(placement) is _StridedShard for placement in spec.placements):
        order = strided_order(spec)
    if order is None:
        return None
    axes = {dim % len(spec.shape): tuple(mesh_dims) for dim, mesh_dims in order}
    return [axes.get(dim, ()) for dim in range(len(spec.shape))]


def split_shape(shape: Sequence[int], mesh: DeviceMesh, axes: Sequence[Sequence[int]]) -> list[int]:
    """This rank's part of a shape whose dimensions are split along `axes`."""
    sizes, coordinate = list(shape), mesh.get_coordinate()
    assert coordinate is not None, "this rank is in the mesh"
    for dim, splits in enumerate(axes):
        for axis in splits:
            parts, index = mesh.size(axis), coordinate[axis]
            sizes[dim] = Shard.local_shard_size_and_offset(sizes[dim], parts, index)[0]
    return sizes


def local_sizes(spec: DTensorSpec) -> Sequence[int]:
    """This rank's local shape, for tracing. Only sections need the sizes to be plain numbers."""
    if spec.mesh.get_coordinate() is None:
        return [0]
    if (axes := axes_by_dim(spec)) is not None:
        return split_shape(spec.shape, spec.mesh, axes)
    meta = row_major_meta(torch.Size(map(int, spec.shape)), dtype_of(spec))
    with _disable_current_modes():
        layout = convert_spec(dataclasses.replace(spec, tensor_meta=meta))
    return local_shape(layout, dist.get_rank())
