"""enable() and disable(): replacing the function through which DTensor makes all its moves."""

import importlib
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor, _are_we_tracing
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

import tessera
from tessera.torch._eligibility import reason_to_leave
from tessera.torch._operators import define_operator, specs_for
from tessera.torch._recompute import is_tracing_region
from tessera.torch._spec_text import write_specs
from tessera.torch._specs import like, local_sizes
from tessera.torch._substitute import fault_of_tensor, substitute_for

KNOWN_VERSIONS = "2.11", "2.12", "2.13", "2.14", "2.15", "2.16"
NAME = "redistribute_local_tensor"
# Each imports the function by name, for the explicit, the implicit and from_local's moves.
CALLERS = [
    importlib.import_module(f"torch.distributed.tensor.{name}")
    for name in ("_redistribute", "_dispatch", "_api")
]
# The private functions that are called, with their first parameters.
SIGNATURES = {
    NAME: ["local_tensor", "current_spec", "target_spec", "async_op"],
    "_gen_transform_infos_non_cached": ["src_spec", "dst_spec"],
    "_optimize_transform_infos": [
        "transform_infos",
        "device_mesh",
        "src_placements",
        "dst_placements",
    ],
}
# The key of a cached graph does not show which function DTensor called, so this is added to it.
CACHE_TAG = f"/tessera-{tessera.__version__}"

pytorch_move: Callable[..., torch.Tensor] = getattr(CALLERS[0], NAME, None)  # type: ignore[assignment]


def move_eagerly(
    local: torch.Tensor, source: DTensorSpec, target: DTensorSpec, options: dict[str, Any]
) -> torch.Tensor:
    # DTensor asks for many moves that change nothing.
    if (
        source.placements == target.placements
        and source.shard_order == target.shard_order
        and source.mesh is target.mesh
    ):
        return local
    substitute = substitute_for(local, source, target)
    outcome = substitute.run(local, options.get("async_op", False))
    if not isinstance(outcome, str):
        return outcome
    result = pytorch_move(local, source, target, **options)
    substitute.count_pytorch(local, outcome)
    return result


def run_operator(
    local: torch.Tensor, specs: str, shape: list[int], local_shape: list[int]
) -> torch.Tensor:
    """The path is chosen as the graph runs, since only then may the ranks look at each other."""
    source, target = specs_for(specs, shape, local.dtype, local.dtype)
    if is_enabled():
        return move_eagerly(local, source, target, {}).contiguous()
    return pytorch_move(local, source, target).contiguous()


operator = define_operator(
    "redistribute_local",
    "(Tensor local, str specs, SymInt[] shape, SymInt[] local_shape) -> Tensor",
    run_operator,
    lambda local, specs, shape, local_shape: local.new_empty(local_shape),
)


def is_traced_as_operator(local: torch.Tensor, source: DTensorSpec, target: DTensorSpec) -> bool:
    # An exported program must run without Tessera, and regions mishandle an ordered effect.
    if torch.compiler.is_exporting() or is_tracing_region():
        return False
    if is_traceable_wrapper_subclass(local) and not isinstance(local, AsyncCollectiveTensor):
        return False
    if fault_of_tensor(local, source.mesh.device_type) or reason_to_leave(
        source, target, local.dtype
    ):
        return False
    sizes = local_sizes(source)
    misfit = any(statically_known_true(a != b) for a, b in zip(local.shape, sizes, strict=False))
    return not misfit or statically_known_true(local.numel() == 0)


def move_in_graph(
    local: torch.Tensor, source: DTensorSpec, target: DTensorSpec, options: dict[str, Any]
) -> torch.Tensor:
    if not is_traced_as_operator(local, source, whole := like(source, target)):
        return pytorch_move(local, source, target, **options)
    text = write_specs(source, whole, with_groups=True)
    return operator(local, text, source.shape, local_sizes(whole))


@torch._disable_dynamo  # type: ignore[misc, unused-ignore]
def tessera_move(
    local_tensor: torch.Tensor, current_spec: DTensorSpec, target_spec: DTensorSpec, **options: Any
) -> torch.Tensor:
    if current_spec.tensor_meta is None:
        return pytorch_move(local_tensor, current_spec, target_spec, **options)
    move = move_in_graph if _are_we_tracing() else move_eagerly
    return move(local_tensor, current_spec, target_spec, options)


def is_enabled() -> bool:
    return getattr(CALLERS[0], NAME, None) is tessera_move


def check_hooks() -> None:
    def refuse(reason: str) -> tessera.UnsupportedError:
        return tessera.UnsupportedError(
            f"tessera.torch.enable() replaces a private function of DTensor, but {reason}. Nothing "
            "was changed, and tessera.torch.redistribute() does not need it"
        )

    if ".".join(torch.__version__.split(".")[:2]) not in KNOWN_VERSIONS:
        raise refuse(f"it knows PyTorch {', '.join(KNOWN_VERSIONS)}, not {torch.__version__}")
    for name, parameters in SIGNATURES.items():
        function = getattr(CALLERS[0], name, None)
        found = list(inspect.signature(function).parameters) if callable(function) else []
        if found[: len(parameters)] != parameters:
            raise refuse(f"this PyTorch has no {name}({', '.join(parameters)})")
    for module in CALLERS:
        if getattr(module, NAME, None) is not pytorch_move:
            raise refuse(f"{module.__name__}.{NAME} is missing or has been replaced already")


def switch(on: bool) -> AbstractContextManager[object]:
    """Gives a context manager that switches back."""
    undo = ExitStack()
    if on == is_enabled():
        return undo
    if on:
        check_hooks()
    for module in CALLERS:
        setattr(module, NAME, tessera_move if on else pytorch_move)
    tag = torch.compiler.config.cache_key_tag.replace(CACHE_TAG, "")
    torch.compiler.config.cache_key_tag = tag + CACHE_TAG if on else tag
    undo.callback(switch, not on)
    return undo


def enable() -> AbstractContextManager[object]:
    """Sends DTensor's explicit, implicit and backward moves through Tessera, in every thread.

    It is local, and may come before the process group. Every rank must call it at the same place in
    the program. In a `with` statement, the earlier state comes back at the end.

    Raises:
        UnsupportedError: This PyTorch's private hooks are not those that Tessera knows.
    """
    return switch(True)


def disable() -> AbstractContextManager[object]:
    """Gives DTensor's moves back to PyTorch. It may be used in a `with` statement too."""
    return switch(False)
