"""redistribute(), and its gradient."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate

from tessera.torch._entries import Quantized
from tessera.torch._quantized import redistribute_quantized
from tessera.torch._routes import Route, Settings, remember
from tessera.torch._sessions import registry
from tessera.torch._specs import gradient_spec, target_spec

# Made once, since every call needs one.
SETTINGS = [[Settings(native, once) for once in (False, True)] for native in (False, True)]


class Redistribute(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(ctx: Any, dtensor: DTensor, route: Route) -> DTensor:
        ctx.source, ctx.route = dtensor._spec, route
        ctx.set_materialize_grads(False)  # Autograd's own zeros would not be a DTensor.
        return route.run(dtensor, None)

    @staticmethod
    def backward(ctx: Any, given: DTensor | None) -> tuple[DTensor, None]:
        gradient = ctx.route.zeros() if given is None else given
        registry.follow_default_group()
        specs = gradient._spec, ctx.source
        inherited = ctx.route.settings, ctx.route.source_in_sections
        key = (specs, inherited)
        route = registry.routes.get(key) or remember(
            key, Route(gradient._spec, ctx.source.mesh, partial(gradient_spec, *specs), *inherited)
        )
        return Redistribute.apply(gradient, route.for_tensors(gradient, None)), None


def redistribute(
    dtensor: DTensor | Quantized,
    device_mesh: DeviceMesh | None = None,
    placements: Sequence[Placement] | None = None,
    *,
    out: torch.Tensor | Quantized | None = None,
    dtype: torch.dtype | None = None,
    native_reductions: bool = False,
    check_once: bool = False,
) -> Any:
    """Gives a DTensor with the same value on any mesh, with any placements. Differentiable.

    Collective over the ranks of both meshes. A rank outside the target mesh gets a DTensor whose
    local tensor is empty. With CUDA tensors, the work is enqueued on the current stream.

    A Quantized gives a Quantized of DTensors, or with `dtype` a DTensor of what it stands for. With
    a Quantized as `out`, the result is quantised into that. Neither is differentiable or cached,
    and both wait for the result.

    Args:
        device_mesh: The target mesh; None for the DTensor's own.
        placements: One for each axis of that mesh; None for all Replicate.
        out: A DTensor with that mesh and those placements, or this rank's local tensor, with any
            strides. It is written in place, and no gradient is recorded.
        dtype: Casts on the way, after any reduction. `out` must have this dtype.
        native_reductions: Lets NCCL reduce in its own arithmetic, which may round at each step.
        check_once: Only the first such call waits for the ranks to agree. A bad argument, or a
            difference that is found later, fails the context.
    """
    if isinstance(dtensor, Quantized) or isinstance(out, Quantized):
        native = bool(native_reductions)
        return redistribute_quantized(dtensor, device_mesh, placements, out, dtype, native)
    if not isinstance(dtensor, DTensor):
        raise TypeError(f"expected a DTensor, not {type(dtensor).__name__}")
    mesh = dtensor.device_mesh if device_mesh is None else device_mesh
    if not isinstance(mesh, DeviceMesh):
        raise TypeError(f"device_mesh must be a DeviceMesh, not {type(mesh).__name__}")
    placements = (Replicate(),) * mesh.ndim if placements is None else tuple(placements)
    native, once = bool(native_reductions), bool(check_once)
    if torch.compiler.is_compiling():
        from tessera.torch._in_graph import redistribute_in_graph

        traced: DTensor = redistribute_in_graph(dtensor, mesh, placements, out, dtype, native, once)
        return traced
    spec, settings = dtensor._spec, SETTINGS[native][once]
    registry.follow_default_group()
    key = (spec, mesh, placements, dtype, settings)
    route: Route = registry.routes.get(key) or remember(
        key, Route(spec, mesh, partial(target_spec, spec, mesh, placements, dtype), settings)
    )
    route = route.for_tensors(dtensor, out)
    if out is None and dtensor.requires_grad and torch.is_grad_enabled():
        result: DTensor = Redistribute.apply(dtensor, route)
        return result
    return route.run(dtensor, out)
