"""redistribute() from or into a Quantized: a sync of one weight, whose layouts every rank knows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec

import tessera
from tessera._core import Sync, weight_shape
from tessera.torch._entries import ROLES, Part, Quantized, Sharded, own_rank
from tessera.torch._layouts import (
    convert_spec,
    dtype_name,
    export,
    layout_of,
    local_of,
    local_shape,
)
from tessera.torch._sessions import Session, registry
from tessera.torch._specs import count_from_front, row_major_meta

Located = tuple[torch.Tensor, tessera.Layout]


def locate(weight: object) -> list[Located | None]:
    """The local tensor and layout of the values, and of the part in each of the ROLES."""
    parts = (
        [weight.values, *(getattr(weight, r) for r in ROLES)]
        if isinstance(weight, Quantized)
        else [weight]
    )
    found: list[Located | None] = []
    for part in parts:
        if isinstance(part, Sharded):
            found.append((local_of(part.local), part.layout))
        elif isinstance(part, DTensor):
            found.append((local_of(part), layout_of(part)))
        elif found and found[0] and isinstance(part, torch.Tensor):
            found.append((local_of(part), tessera.Layout(found[0][1].mesh, part.shape)))
        elif found and part is None:
            found.append(None)
        else:
            raise TypeError(f"expected a DTensor or a Sharded, not {type(part).__name__}")
    return found


def new_dtensor(
    shape: Sequence[int], dtype: torch.dtype, mesh: DeviceMesh, placements: Sequence[Placement]
) -> DTensor:
    spec = DTensorSpec(mesh, tuple(placements), row_major_meta(torch.Size(shape), dtype))
    own = local_shape(convert_spec(spec), own_rank())
    return DTensor(
        torch.empty(own, dtype=dtype, device=mesh.device_type), spec, requires_grad=False
    )


def beside(
    shape: Sequence[int], values: DTensor, mesh: DeviceMesh, placements: Sequence[Placement]
) -> list[Placement]:
    """Scales are cut with their values where both split evenly, and are otherwise whole."""

    def follows(dim: int) -> bool:
        parts = math.prod(mesh.size(i) for i, p in enumerate(placements) if p.is_shard(dim))
        if len(shape) != values.ndim and tuple(shape[: dim + 1]) != values.shape[: dim + 1]:
            return False
        blocks = shape[dim]
        return bool(blocks % parts == 0 and blocks and values.shape[dim] % blocks == 0)

    return [p if type(p) is Shard and follows(p.dim) else Replicate() for p in placements]


def new_target(
    source: Quantized,
    mesh: DeviceMesh | None,
    placements: Sequence[Placement] | None,
    dtype: torch.dtype | None,
) -> DTensor | Quantized:
    if mesh is None and isinstance(source.values, DTensor):
        mesh = source.values.device_mesh
    if not isinstance(mesh, DeviceMesh):
        raise TypeError(f"device_mesh must be a DeviceMesh, not {type(mesh).__name__}")
    first, *others = locate(source)
    assert first is not None
    shape = first[1].shape
    given = [Replicate()] * mesh.ndim if placements is None else placements
    if len(given) != mesh.ndim:
        raise tessera.InvalidError(
            f"{len(given)} placements were given for a mesh of {mesh.ndim} axes"
        )
    given = [count_from_front(placement, len(shape)) for placement in given]
    if dtype is not None:
        return new_dtensor(weight_shape(source.scheme, shape), dtype, mesh, given)
    values = new_dtensor(shape, first[0].dtype, mesh, given)
    parts: dict[str, Any] = {
        role: new_dtensor(p[1].shape, p[0].dtype, mesh, beside(p[1].shape, values, mesh, given))
        for role, p in zip(ROLES, others, strict=True)
        if p is not None
    }
    return source._replace(values=values, **parts)


def describe(weight: object, parts: Sequence[Located | None], session: Session) -> tuple[Any, ...]:
    """As the binding takes a tensor."""
    values, *others = (
        part and (session.renumber_layout(part[1]), dtype_name(part[0].dtype)) for part in parts
    )
    assert values is not None
    quantization = [(weight.scheme, *others)] if isinstance(weight, Quantized) else []
    return "weight", *values, *quantization


def redistribute_quantized(
    source: Any,
    mesh: DeviceMesh | None,
    placements: Sequence[Placement] | None,
    out: Part | Quantized | None,
    dtype: torch.dtype | None,
    native_reductions: bool,
) -> Any:
    if out is None:
        out = new_target(source, mesh, placements, dtype)
    sides = [locate(source), locate(out)]
    present = [[part for part in side if part is not None] for side in sides]
    ranks = {rank for side in present for _, layout in side for rank in layout.mesh.ranks}
    if own_rank() not in ranks:
        return out
    session = registry.session(ranks, present[0][0][0].device.type)
    arrays = [
        [export(local, written=bool(i)) if own_rank() in on.mesh else None for local, on in side]
        for i, side in [*enumerate(present)] * 2
    ]
    with session:
        sync = Sync(
            session.context,
            [describe(source, sides[0], session)],
            [describe(out, sides[1], session)],
            arrays[0],
            arrays[1],
            on_cuda=session.is_cuda,
            native_reductions=native_reductions,
        )
        sync.start(arrays[2], arrays[3], stream=session.stream())
        sync.wait()
    torch.autograd.graph.increment_version([local for local, _ in present[1]])
    return out
