"""A call in an exported program, and the graph operators that it becomes."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.node import map_aggregate

import tessera


@dataclass(frozen=True)
class Symbol:
    """A tensor of the graph."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def is_inexact(self) -> bool:
        return bool(self.dtype.is_floating_point or self.dtype.is_complex)


@dataclass(frozen=True)
class Local:
    """One rank's share of an operator."""

    shape: tuple[int, ...]
    """Of its result."""
    device: torch.device
    rank: int = 0
    layouts: Sequence[tessera.Layout] = ()
    """Of the operands."""

    def ranges(self, operand: int, dim: int) -> Sequence[tuple[int, int]]:
        return self.layouts[operand].ranges(self.rank, dim)


Function = Callable[..., torch.Tensor]
"""Takes a Local and the local operands, and gives the local result."""


@dataclass(frozen=True)
class Operator:
    result: Symbol
    equation: str
    inputs: tuple[Symbol, ...]
    function: Function
    keywords: Mapping[str, Any] = field(default_factory=dict)
    """For Graph.add_operator."""
    unknown: str | None = None
    """PyTorch's name for it, if no rule applies."""
    random_key: str | None = None
    """Set if it draws random numbers. The results of one call have the same key."""
    detaches: bool = False


@dataclass
class Call:
    """One result of a call of a PyTorch operator, with symbols in place of its tensors."""

    name: str
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Symbol
    item: int | None = None
    """The place of the result, if the call has several."""
    operators: list[Operator] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """The name without its overload, and without its namespace if that is aten."""
        return str(self.target._schema.name).removeprefix("aten::")

    @property
    def first(self) -> Symbol:
        return self.tensors[0]

    @property
    def tensors(self) -> list[Symbol]:
        leaves: list[Any] = []
        map_aggregate((self.args, self.kwargs), leaves.append)
        return [leaf for leaf in leaves if isinstance(leaf, Symbol)]

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.target.tags and self["dropout_p"] != 0

    def __getitem__(self, name: str) -> Any:
        """An argument or its default; None if this overload has no such parameter."""
        for place, parameter in enumerate(self.target._schema.arguments):
            if parameter.name == name and place < len(self.args):
                return self.args[place]
            if parameter.name == name:
                return self.kwargs.get(name, parameter.default_value)
        return None

    def invoke(self, local: Local, *operands: torch.Tensor) -> torch.Tensor:
        """The call itself, with `operands` for its tensors."""
        left = iter(operands)

        def fill(leaf: Any) -> Any:
            if isinstance(leaf, torch.device):
                return local.device
            return next(left) if isinstance(leaf, Symbol) else leaf

        args, kwargs = map_aggregate((self.args, self.kwargs), fill)
        result = self.target(*args, **kwargs)
        return result if self.item is None else result[self.item]

    def emit(
        self,
        equation: str,
        inputs: Sequence[Symbol] | None = None,
        function: Function | None = None,
        result: Symbol | None = None,
        **keywords: Any,
    ) -> Symbol:
        """Adds an operator. By default it is the whole call."""
        operator = Operator(
            result or self.result,
            equation,
            tuple(self.tensors if inputs is None else inputs),
            function or self.invoke,
            keywords,
            random_key=self.name if self.is_random else None,
        )
        self.operators.append(operator)
        return operator.result

    def intermediate(self, suffix: str, **changes: Any) -> Symbol:
        """A tensor on the way to the result, and like it but for `changes`."""
        return dataclasses.replace(self.result, name=f"{self.result.name}:{suffix}", **changes)
