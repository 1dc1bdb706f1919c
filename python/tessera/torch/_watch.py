"""Noticing that a tensor of a run in flight has changed."""

import enum
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

import tessera
from tessera.torch._layouts import local_of
from tessera.torch._memory import View
from tessera.torch._owners import Weight


class Change(enum.Enum):
    WRITTEN = "the source {name} was changed"
    STEPPED = "an optimiser stepped the source {name}"
    MOVED = "the target {name} got new storage"
    RESIZED = "the storage of {name} was freed or resized"


def versioned(weight: Weight) -> list[torch.Tensor]:
    """The tensors whose counters a write may raise. A DTensor's is not its local tensor's."""
    tensors = [weight.local]
    for tensor in (weight.tensor, *weight.owners):
        tensors += [tensor, local_of(tensor)] if isinstance(tensor, DTensor) else [local_of(tensor)]
    return [tensor for tensor in tensors if not tensor.is_inference()]


class Watch:
    """One run's tensors on this rank. It calls `note` with each change that it sees."""

    def __init__(
        self,
        sources: Mapping[str, Weight],
        targets: Mapping[str, Weight],
        note: Callable[[str, Change], None],
        context: tessera.Context,
        last: tessera.Executor,
    ) -> None:
        """The run is over when that of `last` is."""
        self._note, self.context, self.last = note, context, last
        self._sources = {name: weight for name, weight in sources.items() if weight.local.numel()}
        self._versions = [
            (name, tensor, tensor._version)
            for name, weight in self._sources.items()
            for tensor in versioned(weight)
        ]
        self._addresses = [
            (name, weight.local, weight.local.data_ptr())
            for name, weight in (*sources.items(), *targets.items())
        ]
        self._targets = [
            (name, tensor, local_of(tensor).data_ptr())
            for name, weight in targets.items()
            for tensor in (weight.tensor, *weight.owners)
        ]
        install_hook()
        IN_FLIGHT.add(self)

    def check(self) -> None:
        for name, local, address in self._addresses:
            if local.data_ptr() != address:
                # The run would go on to use memory that has been given back.
                self._note(name, Change.RESIZED)
                self.context.abort(f"{Change.RESIZED.value.format(name=name)} during a run")
                return
        for name, tensor, version in self._versions:
            if tensor._version != version:
                self._note(name, Change.WRITTEN)
        for name, tensor, address in self._targets:
            if local_of(tensor).data_ptr() != address:
                self._note(name, Change.MOVED)

    def check_step(self, stepped: Mapping[int, list[View]]) -> None:
        for name, weight in self._sources.items():
            view = View.of(weight.local)
            if any(view.overlaps(other) for other in stepped.get(view.storage, ())):
                self._note(name, Change.STEPPED)

    def close(self) -> None:
        IN_FLIGHT.discard(self)


IN_FLIGHT: weakref.WeakSet[Watch] = weakref.WeakSet()
LAST_HOOKS: weakref.WeakKeyDictionary[Optimizer, Any] = weakref.WeakKeyDictionary()


@functools.cache
def install_hook() -> None:
    """Fused and foreach steps may raise no version counter, and inference tensors have none."""
    register_optimizer_step_pre_hook(torch._disable_dynamo(queue_last_hook))


def queue_last_hook(optimizer: Optimizer, *_: object) -> None:
    """The check must follow the program's own hooks, one of which may call wait()."""
    if (handle := LAST_HOOKS.pop(optimizer, None)) is not None:
        handle.remove()
    if IN_FLIGHT:
        hook = torch._disable_dynamo(before_step)
        LAST_HOOKS[optimizer] = optimizer.register_step_pre_hook(hook)


def before_step(optimizer: Optimizer, *_: object) -> None:
    stepped: dict[int, list[View]] = {}
    for tensor in tensors_of(optimizer):
        try:
            view = View.of(local_of(tensor))
        except (tessera.InvalidError, RuntimeError):
            continue  # It has no plain memory, so it is no source.
        stepped.setdefault(view.storage, []).append(view)
    for watch in list(IN_FLIGHT):
        watch.check_step(stepped)


def tensors_of(optimizer: Optimizer) -> Iterator[torch.Tensor]:
    """The parameters that are not frozen, and their state."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.requires_grad or parameter.grad is not None:
                yield parameter
                state = optimizer.state.get(parameter, {})
                yield from (value for value in state.values() if isinstance(value, torch.Tensor))
