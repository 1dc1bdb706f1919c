"""redistribute() from or into a Quantized: a sync of one weight, whose layouts every rank knows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec

import tessera
from tessera._core import Sync, scheme_text, weight_shape
from tessera.torch._entries import ROLES, Part, Quantized, Sharded, check_scheme, own_rank
from tessera.torch._layouts import (
    convert_mesh,
    convert_spec,
    dtype_name,
    export,
    is_ambiguous,
    local_of,
    local_shape,
    telltale_shape,
    warn_if_undecidable,
)
from tessera.torch._sessions import Session, registry
from tessera.torch._specs import count_from_front, dtype_of, row_major_meta

Located = tuple[torch.Tensor, tessera.Layout]


def parts_in(weight: object) -> list[object]:
    """The values, and the part in each of the ROLES."""
    if not isinstance(weight, Quantized):
        return [weight]
    return [weight.values, *(getattr(weight, role) for role in ROLES)]


def ranks_of(part: object) -> tuple[int, ...]:
    """It cannot fail, since a rank must know whom to tell of a failure."""
    if isinstance(part, Sharded) and isinstance(part.layout, tessera.Layout):
        return part.layout.mesh.ranks
    mesh = part.device_mesh if isinstance(part, DTensor) else part
    return convert_mesh(mesh).ranks if isinstance(mesh, DeviceMesh) else ()


def find_sections(parts: Sequence[object], ranks: set[int], session: Session) -> set[int]:
    """Collective. The ids of the DTensors that are split as distribute_tensor splits them."""
    unsure = [part for part in parts if isinstance(part, DTensor) and is_ambiguous(part._spec)]
    flags = [part._local_tensor.shape == telltale_shape(part._spec) for part in unsure]
    answers = session.on_any_rank(ranks, flags) if unsure else []
    return {id(part) for part, answer in zip(unsure, answers, strict=True) if answer}


def locate(weight: object, in_sections: set[int]) -> list[Located | None]:
    """The local tensor and the layout of each of its parts."""
    found: list[Located | None] = []
    for part in parts_in(weight):
        if isinstance(part, Sharded):
            found.append((local_of(part.local), part.layout))
        elif isinstance(part, DTensor):
            warn_if_undecidable(part._spec)
            layout = convert_spec(part._spec, in_sections=id(part) in in_sections)
            found.append((local_of(part), layout))
        elif found and found[0] and isinstance(part, torch.Tensor):
            found.append((local_of(part), tessera.Layout(found[0][1].mesh, part.shape)))
        elif found and part is None:
            found.append(None)
        else:
            wanted = "a tensor or a Sharded" if found else "a DTensor or a Sharded"
            raise TypeError(f"expected {wanted}, not {type(part).__name__}")
    return found


def shape_of(weight: object, shape: Sequence[int]) -> tuple[int, ...]:
    """The weight's, given that of its values."""
    if isinstance(weight, Quantized):
        return weight_shape(check_scheme(weight.scheme), shape)
    return tuple(shape)


def spec_on(
    mesh: DeviceMesh | None,
    placements: Sequence[Placement] | None,
    shape: Sequence[int],
    dtype: torch.dtype,
) -> DTensorSpec:
    if not isinstance(mesh, DeviceMesh):
        raise TypeError(f"device_mesh must be a DeviceMesh, not {type(mesh).__name__}")
    given = [Replicate()] * mesh.ndim if placements is None else placements
    if len(given) != mesh.ndim:
        raise tessera.InvalidError(
            f"{len(given)} placements were given for a mesh of {mesh.ndim} axes"
        )
    counted = tuple(count_from_front(placement, len(shape)) for placement in given)
    return DTensorSpec(mesh, counted, row_major_meta(torch.Size(shape), dtype))


def new_dtensor(spec: DTensorSpec) -> DTensor:
    shape = local_shape(convert_spec(spec), own_rank())
    local = torch.empty(shape, dtype=dtype_of(spec), device=spec.mesh.device_type)
    return DTensor(local, spec, requires_grad=False)


def beside(part: Located, values: DTensorSpec) -> DTensorSpec:
    """Scales are cut with their values where both split evenly, and are otherwise whole."""
    shape = part[1].shape

    def follows(dim: int) -> bool:
        if len(shape) != values.ndim and shape[: dim + 1] != values.shape[: dim + 1]:
            return False
        blocks, parts = shape[dim], values.num_shards_map[dim]
        return bool(blocks % parts == 0 and blocks and values.shape[dim] % blocks == 0)

    placements = [
        p if type(p) is Shard and follows(p.dim) else Replicate() for p in values.placements
    ]
    return spec_on(values.mesh, placements, shape, part[0].dtype)


class Request(NamedTuple):
    """The arguments of redistribute()."""

    source: Any
    mesh: DeviceMesh | None
    placements: Sequence[Placement] | None
    out: Any
    dtype: torch.dtype | None

    def target(self, parts: Sequence[Located | None]) -> Part | Quantized:
        """`parts` are the source's."""
        out, (first, *others) = self.out, parts
        assert first is not None
        if isinstance(out, DTensor | Sharded | Quantized):
            return out
        if out is not None and not isinstance(out, torch.Tensor):
            raise TypeError(f"out must be a tensor or a Quantized, not {type(out).__name__}")
        if dtype := self.dtype if out is None else out.dtype:
            spec = spec_on(self.mesh, self.placements, shape_of(self.source, first[1].shape), dtype)
            if out is None:
                return new_dtensor(spec)
            return DTensor(out.detach(), spec, requires_grad=False)
        values = spec_on(self.mesh, self.placements, first[1].shape, first[0].dtype)
        made = {
            role: new_dtensor(beside(part, values))
            for role, part in zip(ROLES, others, strict=True)
            if part is not None
        }
        result: Quantized = self.source._replace(values=new_dtensor(values), **made)
        return result

    def check_out(self, values: Located | None) -> None:
        """`out` says where the result goes, so the other arguments may only repeat it."""
        assert values is not None
        (local, layout), rank = values, own_rank()
        is_quantized = isinstance(self.out, Quantized)
        if self.dtype is not None and (is_quantized or self.dtype != local.dtype):
            own = "quantised" if is_quantized else local.dtype
            raise tessera.InvalidError(f"dtype is {self.dtype}, but out is {own}")
        if self.placements is None:
            return
        asked = convert_spec(spec_on(self.mesh, self.placements, layout.shape, local.dtype))
        if local_shape(asked, rank) != local_shape(layout, rank):
            raise tessera.InvalidError(f"out is laid out as {layout}, not as {asked}")


def describe(weight: object, parts: Sequence[Located | None], session: Session) -> tuple[Any, ...]:
    """As the binding takes a tensor."""
    values, *others = (
        part and (session.renumber_layout(part[1]), dtype_name(part[0].dtype)) for part in parts
    )
    assert values is not None
    if not isinstance(weight, Quantized):
        return "weight", *values
    return "weight", *values, (scheme_text(check_scheme(weight.scheme)), *others)


def exported(parts: Sequence[Located | None], *, written: bool) -> list[object]:
    return [
        export(local, written=written) if own_rank() in layout.mesh else None
        for local, layout in filter(None, parts)
    ]


def redistribute_quantized(request: Request, *, native_reductions: bool) -> Any:
    """Whatever fails on one rank is reported to the others."""
    source = request.source
    given = [*parts_in(source), *parts_in(request.out)]
    if not isinstance(given[0], DTensor | Sharded):
        raise TypeError(f"expected a DTensor or a Sharded, not {type(given[0]).__name__}")
    if request.mesh is None:
        meshes = (
            p.device_mesh for p in (parts_in(request.out)[0], given[0]) if isinstance(p, DTensor)
        )
        request = request._replace(mesh=next(meshes, None))
    ranks = {rank for part in (*given, request.mesh) for rank in ranks_of(part)}
    if own_rank() not in ranks:
        return request.target(locate(source, set()))
    local = given[0].local if isinstance(given[0], Sharded) else given[0]
    session = registry.session(ranks, local.device.type)
    in_sections = find_sections(given, ranks, session)
    with session:
        try:
            read = locate(source, in_sections)
            target = request.target(read)
            written = locate(target, in_sections)
            if request.out is not None:
                request.check_out(written[0])
            tensors = [describe(source, read, session)], [describe(target, written, session)]
            arrays = exported(read, written=False), exported(written, written=True)
        except Exception as error:
            Sync.decline(session.context, str(error))
            raise
        sync = Sync(
            session.context,
            *tensors,
            *arrays,
            on_cuda=session.is_cuda,
            native_reductions=native_reductions,
        )
        # A capsule serves once.
        arrays = exported(read, written=False), exported(written, written=True)
        sync.start(*arrays, stream=session.stream())
        sync.wait()
    torch.autograd.graph.increment_version([local for local, _ in filter(None, written)])
    return target
