"""redistribute(), for DTensors."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard

import tessera
from tessera._core import advise_huge_pages
from tessera.torch.layouts import convert_spec, dtype_name, export
from tessera.torch.sessions import registry

MOST_ROUTES = 4096
HUGE_PAGES_FROM_BYTES = 4 << 20  # As in NumPy.

_world = dist.distributed_c10d._world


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
    source: DTensorSpec, mesh: DeviceMesh, placements: Sequence[Placement], dtype: torch.dtype
) -> DTensorSpec:
    if len(placements) != mesh.ndim:
        raise tessera.InvalidError(
            f"{len(placements)} placements were given for a mesh of {mesh.ndim} axes"
        )
    placements = tuple(count_from_front(p, len(source.shape)) for p in placements)
    return DTensorSpec(mesh, placements, row_major_meta(source.shape, dtype))


def dtype_of(spec: DTensorSpec) -> torch.dtype:
    assert spec.tensor_meta is not None, "every DTensor's spec has it"
    return spec.tensor_meta.dtype


class Route:
    """All that a call needs apart from the tensors, worked out once for each pair of specs."""

    def __init__(self, source: DTensorSpec, target: DTensorSpec) -> None:
        if source.mesh.device_type != target.mesh.device_type:
            raise tessera.UnsupportedError(
                f"cannot move from a {source.mesh.device_type} mesh "
                f"to a {target.mesh.device_type} mesh"
            )
        self.spec = target
        self.dtype = dtype_of(target)
        self.device = torch.device(target.mesh.device_type)
        rank = dist.get_rank()
        before, after = convert_spec(source), convert_spec(target)
        dtypes = dtype_name(dtype_of(source)), dtype_name(self.dtype)
        self.receives = rank in after.mesh
        self.local_shape = after.local_shape(rank) if self.receives else (0,)
        self.session = None
        if self.receives or rank in before.mesh:
            ranks = before.mesh.ranks + after.mesh.ranks
            self.session = registry.session(ranks, target.mesh.device_type)
            before, after = self.session.renumber(before), self.session.renumber(after)
        self.moves = (tessera.Move(before, after, *dtypes),)

    def run(self, local: torch.Tensor, out: torch.Tensor | None) -> DTensor:
        session = self.session
        try:
            stream = 0 if session is None else session.stream()
            result, target = self._result(out)
            arrays = (export(local, written=False),), (export(target, written=True),)
        except Exception as error:
            if session is not None:
                session.context.decline(self.moves, str(error))
            raise
        if session is not None:
            try:
                session.context.reshard(self.moves, arrays[0], arrays[1], stream)
            except tessera.Error as error:
                raise session.explain(error) from error.__cause__
        if out is not None:
            torch.autograd.graph.increment_version((result, target))
        return result

    def _result(self, out: Any) -> tuple[DTensor, torch.Tensor]:
        if out is None:
            target = torch.empty(self.local_shape, dtype=self.dtype, device=self.device)
            if target.nbytes >= HUGE_PAGES_FROM_BYTES and target.is_cpu:
                advise_huge_pages(target.data_ptr(), target.nbytes)
            return self._wrap(target), target
        if not isinstance(out, torch.Tensor):
            raise TypeError(f"out must be a DTensor or a local tensor, not {type(out).__name__}")
        if out.requires_grad and torch.is_grad_enabled():
            raise tessera.InvalidError("out requires a gradient; call under torch.no_grad()")
        if not isinstance(out, DTensor):
            return self._wrap(out.detach() if out.requires_grad else out), out
        if out._spec is not self.spec and not self._describes(out._spec):
            raise tessera.InvalidError(
                f"out is {out._spec} on {out.device_mesh}, not {self.spec} on {self.spec.mesh}"
            )
        return out, out._local_tensor

    def _describes(self, given: DTensorSpec) -> bool:
        spec = self.spec
        return (
            given.placements == spec.placements
            and given.mesh == spec.mesh
            and given.shape == spec.shape
            and (given.shard_order == spec.shard_order or convert_spec(given) == convert_spec(spec))
        )

    def _wrap(self, local: torch.Tensor) -> DTensor:
        # DTensor.__init__ only hides itself from the compiler, and takes longer than a small move.
        return DTensor.__new__(DTensor, local, self.spec, requires_grad=False)


def remember(key: object, route: Route) -> Route:
    if len(registry.routes) >= MOST_ROUTES:
        del registry.routes[next(iter(registry.routes))]
    registry.routes[key] = route
    return route


def route_back(gradient: DTensorSpec, source: DTensorSpec) -> Route:
    """As in DTensor: a gradient goes to Partial only on an axis where it already is Partial."""
    registry.follow_default_group()
    key = (gradient, source)
    route: Route | None = registry.routes.get(key)
    if route is not None:
        return route
    same_mesh = gradient.mesh == source.mesh
    placements = tuple(
        Replicate() if p.is_partial() and not (same_mesh and gradient.placements[i] == p) else p
        for i, p in enumerate(source.placements)
    )
    strided = any(isinstance(p, _StridedShard) for p in placements)
    order: Any = None if strided else source.shard_order
    meta = row_major_meta(source.shape, dtype_of(source))
    spec = DTensorSpec(source.mesh, placements, meta, order)
    return remember(key, Route(gradient, spec))


class Redistribute(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(ctx: Any, dtensor: DTensor, route: Route) -> DTensor:
        ctx.source = dtensor._spec
        return route.run(dtensor._local_tensor, None)

    @staticmethod
    def backward(ctx: Any, gradient: DTensor) -> tuple[DTensor, None]:
        return Redistribute.apply(gradient, route_back(gradient._spec, ctx.source)), None


def redistribute(
    dtensor: DTensor,
    device_mesh: DeviceMesh | None = None,
    placements: Sequence[Placement] | None = None,
    *,
    out: torch.Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> DTensor:
    """Gives a DTensor with the same value on any mesh, with any placements. Differentiable.

    Collective over the ranks of both meshes. A rank outside the target mesh gets a DTensor whose
    local tensor is empty. With CUDA tensors, the work is enqueued on the current stream.

    Args:
        device_mesh: The target mesh; None for the DTensor's own.
        placements: One for each axis of that mesh; None for all Replicate.
        out: A DTensor with that mesh and those placements, or this rank's local tensor, with any
            strides. It is written in place, and no gradient is recorded.
        dtype: Casts on the way, after any reduction. `out` must have this dtype.
    """
    if torch.compiler.is_compiling():
        hidden: DTensor = _uncompiled(dtensor, device_mesh, placements, out, dtype)
        return hidden
    return _redistribute(dtensor, device_mesh, placements, out, dtype)


def _redistribute(
    dtensor: DTensor,
    device_mesh: DeviceMesh | None,
    placements: Sequence[Placement] | None,
    out: torch.Tensor | None,
    dtype: torch.dtype | None,
) -> DTensor:
    if not isinstance(dtensor, DTensor):
        raise TypeError(f"expected a DTensor, not {type(dtensor).__name__}")
    spec = dtensor._spec
    mesh = spec.mesh if device_mesh is None else device_mesh
    placements = (Replicate(),) * mesh.ndim if placements is None else tuple(placements)
    if registry.group is not _world._default_pg:
        registry.follow_default_group()
    key = (spec, mesh, placements, dtype)
    route: Route | None = registry.routes.get(key)
    if route is None:
        target = target_spec(spec, mesh, placements, dtype or dtensor.dtype)
        route = remember(key, Route(spec, target))
    if not (dtensor.requires_grad and torch.is_grad_enabled()):
        return route.run(dtensor._local_tensor, out)
    if out is not None:
        raise tessera.InvalidError("out= records no gradient; call under torch.no_grad()")
    result: DTensor = Redistribute.apply(dtensor, route)
    return result


# A graph break. Eager calls go round the wrapper, which would cost them microseconds.
_uncompiled = torch._disable_dynamo(_redistribute)
