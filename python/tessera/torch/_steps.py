"""Runs a solution's instructions on one rank's local tensors.

Autograd records each operator apart from the others, and the solution says how their gradients are
moved and added. So the moves that run are those that were planned.
"""

import contextlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.autograd.graph import get_gradient_edge, saved_tensors_hooks

import tessera
from tessera.torch._calls import Local, Operator
from tessera.torch._layouts import dtype_name, export
from tessera.torch._sessions import registry


def reshard(
    local: torch.Tensor, source: tessera.Layout, target: tessera.Layout, device: torch.device
) -> torch.Tensor:
    """Collective over the mesh."""
    session = registry.session(source.mesh.ranks, device.type)
    move = session.renumber(tessera.Move(source, target, dtype_name(local.dtype)))
    result = torch.empty(target.local_shape(dist.get_rank()), dtype=local.dtype, device=device)
    sources, targets = [export(local, written=False)], [export(result, written=True)]
    with session:
        session.context.reshard([move], sources, targets, stream=session.stream(), check_once=True)
    return result


class Attach(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Makes a tensor differentiable. Unlike a leaf, it is not kept alive by autograd's graph."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, None]:
        return None, None


class SavedView(NamedTuple):
    """Saved in place of a view of a value that the backward pass makes again, as FSDP does."""

    value: int
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


class Schedule:
    """What every step of one solution shares."""

    def __init__(self, solution: tessera.Solution, operators: Sequence[Operator]) -> None:
        self.solution = solution
        self.operators = {op.result.name: op for op in operators}
        self.is_random = any(op.random_key for op in operators)
        self.gradients: dict[str, list[tessera.Instruction]] = {}
        """By operator."""
        for instruction in solution.backward:
            if instruction.kind == "gradient":
                self.gradients.setdefault(instruction.name, []).append(instruction)
        self.read_backward = {index for step in solution.backward for index in reads(step)}
        self.last_uses = {
            False: find_last_uses(solution, solution.forward),
            True: find_last_uses(solution, solution.forward + solution.backward),
        }
        """By whether the backward pass runs."""


def reads(instruction: tessera.Instruction) -> set[int]:
    return {value.index for value in (*instruction.operands, instruction.gradient) if value}


def find_last_uses(
    solution: tessera.Solution, instructions: Sequence[tessera.Instruction]
) -> dict[int, tessera.Instruction]:
    """By value. Results, and the gradients of inputs, have none."""
    last_uses = {index: instruction for instruction in instructions for index in reads(instruction)}
    for placed in solution.tensors.values():
        for kept in filter(None, (placed.result, placed.gradient if placed.is_input else None)):
            last_uses.pop(kept.index, None)
    return last_uses


class Step:
    """A forward pass and, if it `records`, one backward pass. Collective over the mesh."""

    def __init__(
        self, schedule: Schedule, mesh: tessera.Mesh, device: torch.device, records: bool
    ) -> None:
        self.values: dict[int, torch.Tensor] = {}
        """By index. The caller supplies the inputs, and later the gradients of the results."""
        self._schedule, self._mesh, self._device, self._records = schedule, mesh, device, records
        self._rank = dist.get_rank()
        self._anchor = torch.empty(0, requires_grad=True)
        self._edges: dict[str, tuple[Any, list[Any]]] = {}  # An operator's result and inputs.
        self._found: dict[int, torch.Tensor | None] = {}  # The gradients of one operator's inputs.
        self._seed = self._agree_on_seed() if schedule.is_random else 0

    def run(self, instructions: Sequence[tessera.Instruction]) -> None:
        actions = {"move": self._move, "apply": self._apply, "gradient": self._differentiate}
        for instruction in instructions:
            result, index = actions[instruction.kind](instruction), instruction.result.index
            self.values[index] = self.values[index] + result if instruction.accumulates else result
            for read in reads(instruction):
                if self._schedule.last_uses[self._records].get(read) is instruction:
                    del self.values[read]

    def take_result(self, value: tessera.Value) -> torch.Tensor:
        """A copy, since the caller may write to what is a parameter's view or saved by autograd."""
        is_read_again = self._records and value.index in self._schedule.read_backward
        result = self.values[value.index] if is_read_again else self.values.pop(value.index)
        return result.clone(memory_format=torch.contiguous_format)

    def zeros(self, value: tessera.Value, dtype: torch.dtype) -> torch.Tensor:
        return torch.zeros(value.layout.local_shape(self._rank), dtype=dtype, device=self._device)

    def _agree_on_seed(self) -> int:
        terms = tessera.Layout(self._mesh, [], [tessera.Partial("max")] * len(self._mesh.shape))
        own = torch.randint(2**62, ()).to(self._device)
        return int(reshard(own, terms, tessera.Layout(self._mesh, []), self._device))

    @contextlib.contextmanager
    def _seeded(self, key: str, instruction: tessera.Instruction) -> Iterator[None]:
        """Ranks that repeat the same work draw the same numbers, and the others do not."""
        coordinate = self._mesh.coordinate(self._rank) or ()
        layout = instruction.result.layout
        axes = zip(coordinate, instruction.cuts, layout.placements, strict=True)
        terms = [i for i, label, held in axes if label != "-" and isinstance(held, tessera.Partial)]
        seed = self._seed + zlib.crc32(f"{key} {terms} {layout.boxes(self._rank)[0]}".encode())
        is_cuda = self._device.type == "cuda"
        with torch.random.fork_rng([torch.cuda.current_device()] if is_cuda else []):
            (torch.cuda if is_cuda else torch.default_generator).manual_seed(seed)
            yield

    def _move(self, instruction: tessera.Instruction) -> torch.Tensor:
        (source,) = filter(None, instruction.operands)
        local = self.values[source.index]
        return reshard(local, source.layout, instruction.result.layout, self._device)

    def _apply(self, instruction: tessera.Instruction) -> torch.Tensor:
        op, values = (
            self._schedule.operators[instruction.name],
            [*filter(None, instruction.operands)],
        )
        shape = instruction.result.layout.local_shape(self._rank)
        if 0 in shape:  # Not every kernel takes empty tensors.
            return self.zeros(instruction.result, op.result.dtype)
        local = Local(shape, self._device, self._rank, [value.layout for value in values])
        operands = [self.values[value.index] for value in values]
        gradients = self._schedule.gradients.get(instruction.name, [])
        if not self._records:
            gradients = []
        with contextlib.ExitStack() as stack:
            if op.random_key:
                stack.enter_context(self._seeded(op.random_key, instruction))
            if gradients:
                stack.enter_context(torch.enable_grad())
                stack.enter_context(self._saving(values, gradients))
            for gradient in gradients:
                operands[gradient.input] = Attach.apply(self._anchor, operands[gradient.input])
            result = op.function(local, *operands).to(op.result.dtype)
            if gradients and result.requires_grad:
                inputs = [get_gradient_edge(operands[gradient.input]) for gradient in gradients]
                self._edges[instruction.name] = get_gradient_edge(result), inputs
        return result.detach()

    def _saving(
        self, operands: Sequence[tessera.Value], gradients: Sequence[tessera.Instruction]
    ) -> Any:
        """Both copies of a value that is made again come from moves, so they have equal strides."""
        remade: Mapping[int, int] = {
            self.values[first.index].untyped_storage().data_ptr(): again.index
            for gradient in gradients
            for first, again in zip(operands, gradient.operands, strict=True)
            if again and again.index != first.index and self.values[first.index].numel()
        }
        values = self.values  # Not `self`, which would make a cycle through autograd's graph.

        def pack(tensor: torch.Tensor) -> Any:
            index = remade.get(tensor.untyped_storage().data_ptr())
            if index is None:
                return tensor.detach()
            return SavedView(index, tensor.shape, tensor.stride(), int(tensor.storage_offset()))

        def unpack(saved: Any) -> Any:
            return values[saved.value].as_strided(*saved[1:]) if type(saved) is SavedView else saved

        return saved_tensors_hooks(pack, unpack) if remade else contextlib.nullcontext()

    def _differentiate(self, instruction: tessera.Instruction) -> torch.Tensor:
        """An operator's gradients are consecutive instructions, and the first finds them all."""
        if instruction.name in self._edges and instruction.gradient:
            result, inputs = self._edges.pop(instruction.name)
            given = self.values[instruction.gradient.index]
            found = torch.autograd.grad([result], inputs, [given], allow_unused=True)
            gradients = self._schedule.gradients[instruction.name]
            self._found = {g.input: tensor for g, tensor in zip(gradients, found, strict=True)}
        if (tensor := self._found.pop(instruction.input, None)) is not None:
            return tensor
        op = self._schedule.operators[instruction.name]
        return self.zeros(instruction.result, op.inputs[instruction.input].dtype)
