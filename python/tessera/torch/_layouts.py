"""PyTorch's meshes, placements, dtypes and tensors in Tessera's terms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils.dlpack import to_dlpack

import tessera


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


def convert_spec(spec: DTensorSpec) -> tessera.Layout:
    mesh = convert_mesh(spec.mesh)
    placements, shard_order = list(map(convert_placement, spec.placements)), spec.shard_order
    if (decoded := strided_order(spec)) is not None:
        shard_order = decoded
        placements = [
            tessera.Shard(p.dim) if isinstance(p, tessera.Shard) else p for p in placements
        ]
    order = [axis for entry in shard_order or () for axis in entry.mesh_dims]
    order += [axis for axis in range(spec.mesh.ndim) if axis not in order]
    return tessera.Layout(mesh, spec.shape, placements, order=order)


def layout_of(dtensor: DTensor) -> tessera.Layout:
    """A DTensor's layout, for plans and cost queries."""
    if not isinstance(dtensor, DTensor):
        raise TypeError(f"expected a DTensor, not {type(dtensor).__name__}")
    return convert_spec(dtensor._spec)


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
    if kind is torch.Tensor or kind is torch.nn.Parameter:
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
    local = plain(tensor._local_tensor if isinstance(tensor, DTensor) else tensor)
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
