"""One rank's state dict: what it holds, and its arrays for a run."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

import tessera
from tessera.torch._census import Holding
from tessera.torch._layouts import export, layout_of, plain


class Sharded(NamedTuple):
    """This rank's local tensor of a layout, in ranks of the default group.

    It describes what a DTensor cannot: fused sections, whole heads, ragged shards.
    """

    local: torch.Tensor
    layout: tessera.Layout


StateDict: TypeAlias = Mapping[str, torch.Tensor | Sharded]


def memory_of(local: torch.Tensor) -> object:
    return local.data_ptr(), local.shape, local.stride(), local.dtype


class Side:
    """The source or the target of a WeightSync. It remembers how the first state dict was laid out.

    The executor checks shapes, dtypes and strides, which different layouts may share.
    """

    def __init__(self, state: StateDict | None, *, written: bool) -> None:
        self.state: StateDict = {} if state is None else state
        self._written = written
        self._role = "target" if written else "source"
        self._layouts: dict[str, tessera.Layout] = {}
        self._ties: dict[str, str] = {}  # From a name to the earlier one with the same memory.
        self._converted: dict[object, tessera.Layout] = {}  # By spec, or a plain tensor's shape.

    def describe(self) -> dict[str, Holding]:
        """What this rank holds. Call it once, before arrays()."""
        holdings = {}
        firsts: dict[object, str] = {}
        for name in self.state:
            local, layout = self._read(self.state, name)
            if dist.get_rank() not in layout.mesh:
                continue
            first = firsts.setdefault((memory_of(local), layout), name)
            tied = first != name if local.numel() else None
            if tied and self._written:
                self._ties[name] = first
            self._layouts[name] = layout
            holdings[name] = Holding.of(layout, local, tied)
        return holdings

    def arrays(self, state: StateDict, names: Iterable[str | None]) -> list[object]:
        """Exports afresh for every run, since PyTorch may have moved a tensor's storage."""
        for name, first in self._ties.items():
            if memory_of(self._local(state, name)) != memory_of(self._local(state, first)):
                raise tessera.InvalidError(f"the target {name} is no longer tied to {first}")
        return [
            None if name is None else export(self._local(state, name), written=self._written)
            for name in names
        ]

    def mark_written(self) -> None:
        """Lets autograd notice that tensors which it saved have changed."""
        entries = (self.state[name] for name in self._layouts)
        tensors = [entry.local if isinstance(entry, Sharded) else entry for entry in entries]
        inner = [tensor._local_tensor for tensor in tensors if isinstance(tensor, DTensor)]
        torch.autograd.graph.increment_version(tensors + inner)

    def _local(self, state: StateDict, name: str) -> torch.Tensor:
        if name not in state:
            raise tessera.InvalidError(f"the {self._role} has no {name}")
        local, layout = self._read(state, name)
        if layout != self._layouts[name]:
            raise tessera.InvalidError(
                f"the {self._role} {name} is {layout!r}, but was {self._layouts[name]!r}"
            )
        if local.numel() and not local.untyped_storage().nbytes():
            raise tessera.InvalidError(f"the storage of the {self._role} {name} has been freed")
        return local

    def _read(self, state: StateDict, name: str) -> tuple[torch.Tensor, tessera.Layout]:
        entry = state[name]
        try:
            if isinstance(entry, Sharded):
                if not isinstance(entry.layout, tessera.Layout):
                    raise TypeError(f"expected a Layout, not {type(entry.layout).__name__}")
                return plain(entry.local), entry.layout
            if not isinstance(entry, torch.Tensor):
                raise TypeError(f"expected a tensor or a Sharded, not {type(entry).__name__}")
            local = entry._local_tensor if isinstance(entry, DTensor) else entry
            return plain(local), self._convert(entry)
        except (TypeError, tessera.Error) as error:
            raise type(error)(f"{name}: {error}") from None

    def _convert(self, tensor: torch.Tensor) -> tessera.Layout:
        """A plain tensor is whole, on a mesh of this rank."""
        key = tensor._spec if isinstance(tensor, DTensor) else tensor.shape
        if key not in self._converted:
            self._converted[key] = (
                layout_of(tensor)
                if isinstance(tensor, DTensor)
                else tessera.Layout(tessera.Mesh([1], [dist.get_rank()]), tensor.shape)
            )
        return self._converted[key]
