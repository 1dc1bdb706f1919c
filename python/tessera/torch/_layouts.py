"""PyTorch's meshes, placements, dtypes and tensors in Tessera's terms."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils.dlpack import to_dlpack

import tessera

PLAIN_TYPES = torch.Tensor, torch.nn.Parameter


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def convert_placement(placement: Placement) -> tessera.Placement:
    # Exact types: a subclass, such as an embedding's masked Partial, means something else.
    if type(placement) is Replicate:
        return tessera.Replicate()
    if type(placement) is Shard:
        return tessera.Shard(placement.dim)
    if type(placement) is _StridedShard:
        return tessera.Shard(placement.dim, split_factor=int(placement.split_factor))
    if type(placement) is Partial:
        return tessera.Partial(placement.reduce_op)
    raise tessera.UnsupportedError(
        f"{placement!r} is not one of DTensor's Replicate, Shard, _StridedShard and Partial"
    )


def convert_mesh(mesh: DeviceMesh) -> tessera.Mesh:
    ranks = mesh.mesh
    return tessera.Mesh(ranks.shape, ranks.flatten().tolist(), mesh.mesh_dim_names)


def strided_order(spec: DTensorSpec) -> Any:
    """The shard order that a spec's strided shards stand for; None if they stand for sections.

    fully_shard splits what tensor parallelism left, and records that as a _StridedShard. Sections
    would put the remainder of an uneven split on other ranks.
    """
    if not any(type(placement) is _StridedShard for placement in spec.placements):
        return None
    if not getattr(spec, "use_strided_shard_as_shard_order", True):
        return None
    return DTensorSpec._maybe_convert_StridedShard_to_shard_order(spec.placements, spec.mesh)


def convert_spec(spec: DTensorSpec, *, in_sections: bool = False) -> tessera.Layout:
    """`in_sections` reads strided shards as distribute_tensor makes them."""
    mesh = convert_mesh(spec.mesh)
    placements, shard_order = list(map(convert_placement, spec.placements)), spec.shard_order
    if not in_sections and (decoded := strided_order(spec)) is not None:
        shard_order = decoded
        placements = [
            tessera.Shard(p.dim) if isinstance(p, tessera.Shard) else p for p in placements
        ]
    order = [axis for entry in shard_order or () for axis in entry.mesh_dims]
    order += [axis for axis in range(spec.mesh.ndim) if axis not in order]
    return tessera.Layout(mesh, spec.shape, placements, order=order)


def local_shape(layout: tessera.Layout, rank: int) -> tuple[int, ...]:
    return layout.local_shape(rank) if rank in layout.mesh else (0,)


def is_strided_unevenly(spec: DTensorSpec) -> bool:
    """Only then can distribute_tensor and fully_shard split differently under one spec."""
    if strided_order(spec) is None:
        return False
    return any(n % parts for n, parts in zip(spec.shape, spec.num_shards_map, strict=True))


def is_ambiguous(spec: DTensorSpec) -> bool:
    """Whether distribute_tensor and fully_shard give some rank different local shapes."""
    if not is_strided_unevenly(spec):
        return False
    ordered, sections = convert_spec(spec), convert_spec(spec, in_sections=True)
    return any(ordered.local_shape(r) != sections.local_shape(r) for r in ordered.mesh.ranks)


def warn_if_undecidable(spec: DTensorSpec) -> None:
    """With three axes on one dimension, the two splits can differ in their elements alone."""
    if not is_strided_unevenly(spec):
        return
    ordered, sections = convert_spec(spec), convert_spec(spec, in_sections=True)
    if max(map(len, ordered.dims_mapping)) < 3 or is_ambiguous(spec):
        return
    if tessera.Plan([tessera.Move(ordered, sections)]).cost().total_bytes:
        warnings.warn(
            f"fully_shard and distribute_tensor split {tuple(spec.shape)} differently under "
            f"{spec.placements}, with the same local shapes. Tessera takes fully_shard's split, as "
            "full_tensor() does. If distribute_tensor made this DTensor, its values will be out of "
            "order: make it with tessera.torch.redistribute() from a replicated one",
            RuntimeWarning,
            stacklevel=2,
        )


def telltale_shape(spec: DTensorSpec) -> tuple[int, ...] | None:
    """The local shape that this rank has only if distribute_tensor did the split; None if none.

    Where a spec is ambiguous, some rank has one, but seldom every rank.
    """
    if not is_strided_unevenly(spec):
        return None
    shape = local_shape(convert_spec(spec, in_sections=True), dist.get_rank())
    return None if shape == local_shape(convert_spec(spec), dist.get_rank()) else shape


def layout_of(dtensor: DTensor) -> tessera.Layout:
    """A DTensor's layout, for plans and cost queries. Local."""
    if not isinstance(dtensor, DTensor):
        raise TypeError(f"expected a DTensor, not {type(dtensor).__name__}")
    spec = dtensor._spec
    if dtensor._local_tensor.shape == telltale_shape(spec):
        raise tessera.InvalidError(
            f"this DTensor is split as distribute_tensor splits {spec.placements}, which not every "
            "rank can tell from fully_shard's split. redistribute() and WeightSync take it as it "
            "is; its layout is tessera.Layout(mesh, dtensor.shape, str(dtensor.placements))"
        )
    warn_if_undecidable(spec)
    return convert_spec(spec)


def on_mesh(
    layout: tessera.Layout, mesh: tessera.Mesh, leading: Sequence[tessera.Placement] = ()
) -> tessera.Layout:
    """The same layout on other ranks. `leading` places the axes that the mesh has in front."""
    order = [*range(len(leading)), *(len(leading) + axis for axis in layout.order)]
    placements = [*leading, *layout.placements]
    return tessera.Layout(mesh, layout.shape, placements, order=order, split=layout.split)


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that owns the memory, once any collective that writes it has finished."""
    if isinstance(tensor, AsyncCollectiveTensor):
        tensor = tensor.trigger_wait()
    kind = type(tensor)
    if kind in PLAIN_TYPES:
        return tensor
    # A subclass that takes over dispatch may keep its values anywhere.
    if (
        not issubclass(kind, torch.nn.Parameter)
        or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or torch.nn.parameter.is_lazy(tensor)
    ):
        raise tessera.InvalidError(f"a local tensor cannot be a {kind.__name__}")
    with torch._C.DisableTorchFunctionSubclass():
        return torch.Tensor.detach(tensor)


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's memory of a DTensor or a plain tensor."""
    local = tensor
    if type(local) not in PLAIN_TYPES:
        local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
        local = local if type(local) in PLAIN_TYPES else plain(local)
    if local.layout is not torch.strided or local.is_nested:
        raise tessera.InvalidError("a local tensor cannot be sparse or nested")
    return local


def export(tensor: torch.Tensor, *, written: bool) -> object:
    """A DLPack capsule. Tensor.__dlpack__ takes ten times as long, and refuses parameters."""
    if type(tensor) is not torch.Tensor:
        tensor = plain(tensor)
    if tensor.is_conj() or tensor.is_neg():
        # The binding refuses such a view, but could not tell from a capsule.
        return tensor if written else to_dlpack(tensor.resolve_conj().resolve_neg())
    return to_dlpack(tensor)
