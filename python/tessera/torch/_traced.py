"""redistribute() as a compiler traces it: one operator on local tensors, in each direction."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from tessera.torch._memory import allocate
from tessera.torch._operators import define_operator, specs_for
from tessera.torch._recompute import never_recomputed
from tessera.torch._routes import Route, Settings, check_out, remember
from tessera.torch._sessions import registry
from tessera.torch._spec_text import write_specs
from tessera.torch._specs import dtype_of, gradient_spec, local_sizes, target_spec


def run_operator(
    local: torch.Tensor,
    specs: str,
    shape: list[int],
    local_shape: list[int],
    dtype: torch.dtype,
    *options: bool,
) -> torch.Tensor:
    source, target = specs_for(specs, shape, local.dtype, dtype)
    settings = Settings(*options)
    key = source, target, settings
    route: Route = registry.routes.get(key) or remember(
        key, Route(source, target.mesh, lambda: target, settings)
    )
    dtensor = DTensor.__new__(DTensor, local, source, requires_grad=False)
    result = allocate(local_shape, dtype, local.device)
    route.for_tensors(dtensor, result).run(dtensor, result)
    return result


operator = define_operator(
    "redistribute",
    "(Tensor local, str specs, SymInt[] shape, SymInt[] local_shape, ScalarType dtype, "
    "bool native_reductions, bool check_once) -> Tensor",
    run_operator,
    lambda local, specs, shape, local_shape, dtype, *_: local.new_empty(local_shape, dtype=dtype),
)


def move(
    local: torch.Tensor, source: DTensorSpec, target: DTensorSpec, sizes: Any, settings: Settings
) -> torch.Tensor:
    text = write_specs(source, target)
    with never_recomputed():
        return operator(local.detach(), text, source.shape, sizes, dtype_of(target), *settings)


class Redistribute(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(
        ctx: Any, dtensor: DTensor, target: DTensorSpec, sizes: Any, settings: Settings
    ) -> DTensor:
        """`sizes` are the result's local ones, which tell two splits of one spec apart."""
        ctx.specs, ctx.settings = (dtensor._spec, target), settings
        ctx.sizes = dtensor._local_tensor.shape, sizes
        ctx.set_materialize_grads(False)  # Autograd's own zeros would not be a DTensor.
        local = move(dtensor._local_tensor, dtensor._spec, target, sizes, settings)
        ctx.device = local.device
        return DTensor(local, target, requires_grad=dtensor.requires_grad)

    @staticmethod
    def backward(ctx: Any, gradient: DTensor | None) -> tuple[DTensor, None, None, None]:
        (source, target), (before, after) = ctx.specs, ctx.sizes
        if gradient is None:
            zeros = torch.zeros(after, dtype=dtype_of(target), device=ctx.device)
            gradient = DTensor(zeros, target, requires_grad=False)
        spec = gradient_spec(gradient._spec, source)
        return Redistribute.apply(gradient, spec, before, ctx.settings), None, None, None


def redistribute_traced(
    dtensor: DTensor,
    mesh: DeviceMesh,
    placements: Sequence[Placement],
    out: torch.Tensor | None,
    dtype: torch.dtype | None,
    native_reductions: bool,
    check_once: bool,
) -> DTensor:
    source, settings = dtensor._spec, Settings(native_reductions, check_once)
    target = target_spec(source, mesh, placements, dtype)
    if out is None:
        sizes = local_sizes(target)
        result: DTensor = Redistribute.apply(dtensor, target, sizes, settings)
        return result
    check_out(dtensor, out, target)
    local = out._local_tensor if isinstance(out, DTensor) else out
    moved = move(dtensor._local_tensor, source, target, local.shape, settings)
    if not isinstance(out, DTensor):
        return DTensor(out.copy_(moved), target, requires_grad=False)
    out.copy_(DTensor(moved, out._spec, requires_grad=False))
    return out
