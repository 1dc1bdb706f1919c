"""The DTensor specs of a result and of a gradient."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard

import tessera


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
    return TensorMeta(shape, torch.empty(shape, device="meta").stride(), dtype)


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
