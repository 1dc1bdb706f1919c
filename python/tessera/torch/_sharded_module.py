"""ShardedModule: an exported module that runs in the chosen layouts."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.autograd.function import once_differentiable
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_flatten, tree_unflatten

import tessera
from tessera.torch._calls import Local, Symbol
from tessera.torch._dtensor import redistribute
from tessera.torch._layouts import convert_mesh, layout_of, local_of
from tessera.torch._model_layouts import ModelLayouts, placements_of
from tessera.torch._programs import Translation
from tessera.torch._steps import Schedule, Step, reshard


def local_part(whole: torch.Tensor, layout: tessera.Layout, device: torch.device) -> torch.Tensor:
    """A copy of what this rank holds of a tensor that every rank has."""
    part = whole.detach()
    for dim in range(whole.ndim):
        pieces = [part.narrow(dim, a, b - a) for a, b in layout.ranges(dist.get_rank(), dim)]
        part = pieces[0] if len(pieces) == 1 else torch.cat(pieces or [part.narrow(dim, 0, 0)], dim)
    return part.to(device, memory_format=torch.contiguous_format, copy=True)


def wrap(local: torch.Tensor, layout: tessera.Layout, mesh: DeviceMesh) -> DTensor:
    like = torch.empty(layout.shape, device="meta")
    return DTensor.from_local(
        local.contiguous(), mesh, placements_of(layout), shape=like.shape, stride=like.stride()
    )


def compute_constants(translation: Translation, device: torch.device) -> dict[Symbol, torch.Tensor]:
    """Those that the operators read, whole."""
    needed = set(translation.used_constants)
    for symbol, call in reversed(translation.constants.items()):
        needed.update(call.tensors if symbol in needed else ())
    wholes: dict[Symbol, torch.Tensor] = {}
    for symbol, call in translation.constants.items():
        if symbol in needed:
            operands = [wholes[tensor] for tensor in call.tensors]
            wholes[symbol] = call.invoke(Local(symbol.shape, device), *operands).to(symbol.dtype)
    return {symbol: wholes[symbol] for symbol in translation.used_constants}


class RunStep(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """The whole model is one node of the caller's autograd graph."""

    @staticmethod
    def forward(ctx: Any, module: "ShardedModule", step: Step, *inputs: torch.Tensor) -> Any:
        ctx.module, ctx.step = module, step
        ctx.are_distributed = [isinstance(tensor, DTensor) for tensor in inputs]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)  # So that autograd notices a write to one.
        return module._run_forward(step, inputs)

    @staticmethod
    @once_differentiable  # type: ignore[misc, unused-ignore]
    def backward(ctx: Any, *gradients: DTensor | None) -> Any:
        step, ctx.step = ctx.step, None
        if step is None:
            raise tessera.UnsupportedError("a ShardedModule's result has only one backward pass")
        _ = ctx.saved_tensors
        return None, None, *ctx.module._run_backward(step, gradients, ctx.are_distributed)


class ShardedModule(nn.Module):  # type: ignore[misc, unused-ignore]
    """The exported module, with DTensors for its parameters and buffers under their old names.

    Each rank copies its shards from the program's tensors, which must be equal on all of them.
    A call is collective over the mesh. It takes the arguments that the module was exported with,
    as DTensors or as plain tensors that are whole on every rank, and returns DTensors.
    """

    def __init__(self, layouts: ModelLayouts, device_mesh: DeviceMesh) -> None:
        super().__init__()
        if not isinstance(layouts, ModelLayouts) or not isinstance(device_mesh, DeviceMesh):
            raise TypeError("expected the result of choose_layouts(), and a DeviceMesh")
        self._mesh, self._device_mesh = convert_mesh(device_mesh), device_mesh
        if self._mesh != layouts._mesh:
            raise tessera.InvalidError(f"the layouts are for {layouts._mesh}, not {self._mesh}")
        if dist.get_rank() not in self._mesh:
            raise tessera.InvalidError(f"rank {dist.get_rank()} is not in the mesh {self._mesh}")
        self._device = torch.device(device_mesh.device_type)
        self._translation, self._tensors = layouts._translation, layouts.solution.tensors
        self._schedule = Schedule(layouts.solution, self._translation.operators)
        self._state = list(dict.fromkeys(self._translation.state.values()))
        self._inputs = self._state + self._translation.tensor_arguments
        self._distribute_state(layouts._program)
        self._constants = {
            self._value(symbol).index: local_part(whole, self._value(symbol).layout, self._device)
            for symbol, whole in compute_constants(self._translation, self._device).items()
        }

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given = [self._held(symbol.name) for symbol in self._state]
        given += self._tensor_arguments(args, kwargs)
        inputs = [self._admit(s, t) for s, t in zip(self._inputs, given, strict=True)]
        records = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        step = Step(self._schedule, self._mesh, self._device, records)
        results = iter(RunStep.apply(self, step, *inputs))
        leaves = [next(results) if isinstance(x, Symbol) else x for x in self._translation.outputs]
        return tree_unflatten(leaves, self._translation.out_spec)

    def _value(self, symbol: Symbol) -> tessera.Value:
        return self._tensors[symbol.name].value

    def _owner(self, name: str) -> tuple[nn.Module, str]:
        """The submodule that has a tensor, made if need be, and the tensor's name in it."""
        *path, last = name.split(".")
        owner: Any = self
        for part in path:
            if part not in owner._modules:
                owner.add_module(part, nn.Module())
            owner = owner._modules[part]
        return owner, last

    def _held(self, name: str) -> Any:
        return getattr(*self._owner(name))

    def _distribute_state(self, program: Any) -> None:
        wholes, made = {**program.constants, **program.state_dict}, {}
        parameters = set(program.graph_signature.parameters)
        for name, symbol in self._translation.state.items():
            whole, layout = wholes[name], self._value(symbol).layout
            if whole.is_meta:
                raise tessera.InvalidError(f"{name} is on the meta device, so it has no values")
            if symbol not in made:
                shard = wrap(local_part(whole, layout, self._device), layout, self._device_mesh)
                trains = whole.requires_grad and bool(self._schedule.solution.backward)
                made[symbol] = nn.Parameter(shard, trains) if name in parameters else shard
            owner, last = self._owner(name)
            if name in parameters:
                owner.register_parameter(last, made[symbol])
            else:
                owner.register_buffer(last, made[symbol], persistent=name in program.state_dict)

    def _tensor_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
        expected = self._translation.arguments
        example = tree_unflatten(expected, self._translation.in_spec)
        if set(kwargs) == set(example[1]):
            kwargs = {key: kwargs[key] for key in example[1]}
        leaves, spec = tree_flatten((args, kwargs))
        if spec != self._translation.in_spec:
            raise TypeError(
                f"the module was exported with {len(example[0])} positional arguments and the "
                f"keywords {list(example[1])}; give the same, nested in the same way"
            )
        pairs = list(zip(expected, leaves, strict=True))
        for wanted, leaf in pairs:
            if not isinstance(wanted, Symbol) and (torch.is_tensor(leaf) or leaf != wanted):
                raise tessera.InvalidError(f"an argument was exported as {wanted!r}, not {leaf!r}")
        return [leaf for wanted, leaf in pairs if isinstance(wanted, Symbol)]

    def _admit(self, symbol: Symbol, tensor: Any) -> torch.Tensor:
        """Checks an input. A DTensor is moved to the planned layout if it is not there."""
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{symbol.name} must be a tensor, not {type(tensor).__name__}")
        if (tuple(tensor.shape), tensor.dtype) != (symbol.shape, symbol.dtype):
            raise tessera.InvalidError(
                f"{symbol.name} is {tuple(tensor.shape)} of {tensor.dtype}, but was exported as "
                f"{symbol.shape} of {symbol.dtype}"
            )
        if tensor.requires_grad and self._tensors[symbol.name].gradient is None:
            if torch.is_grad_enabled() and symbol not in self._translation.unreached:
                raise tessera.InvalidError(
                    f"{symbol.name} requires a gradient, but none was planned: that takes "
                    "backward=True, and a tensor that required one when it was exported"
                )
            tensor = tensor.detach()
        layout = self._value(symbol).layout
        if isinstance(tensor, DTensor) and layout_of(tensor) != layout:
            return redistribute(tensor, self._device_mesh, placements_of(layout))
        return tensor

    def _run_forward(self, step: Step, inputs: Sequence[torch.Tensor]) -> tuple[DTensor, ...]:
        step.values.update(self._constants)
        for symbol, tensor in zip(self._inputs, inputs, strict=True):
            value = self._value(symbol)
            if isinstance(tensor, DTensor):
                step.values[value.index] = local_of(tensor).detach()
            else:
                step.values[value.index] = local_part(tensor, value.layout, self._device)
        step.run(self._schedule.solution.forward)
        results = [self._tensors[s.name].result for s in self._translation.tensor_outputs]
        return tuple(wrap(step.take_result(r), r.layout, self._device_mesh) for r in results if r)

    def _run_backward(
        self, step: Step, gradients: Sequence[DTensor | None], are_distributed: Sequence[bool]
    ) -> list[torch.Tensor | None]:
        storages = set()  # Autograd adds to a gradient in place, so no two may share memory.
        for symbol, given in zip(self._translation.tensor_outputs, gradients, strict=True):
            if (value := self._tensors[symbol.name].result_gradient) is None:
                continue
            if given is None:
                local = step.zeros(value, symbol.dtype)
            elif (layout := layout_of(given)) == value.layout:
                local = local_of(given)
            else:
                local = reshard(local_of(given), layout, value.layout, self._device)
            step.values[value.index] = local
            storages.add(local.untyped_storage().data_ptr())
        step.run(self._schedule.solution.backward)
        found: list[torch.Tensor | None] = []
        for symbol, is_distributed in zip(self._inputs, are_distributed, strict=True):
            if (value := self._tensors[symbol.name].gradient) is None:
                found.append(None)
                continue
            local = step.values[value.index]
            local = local.clone() if local.untyped_storage().data_ptr() in storages else local
            storages.add(local.untyped_storage().data_ptr())
            whole = tessera.Layout(self._mesh, symbol.shape)
            if is_distributed:
                local = wrap(local, value.layout, self._device_mesh)
            elif value.layout != whole:
                local = reshard(local, value.layout, whole, self._device)
            found.append(local)
        return found
