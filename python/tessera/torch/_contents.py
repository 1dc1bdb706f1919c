"""What one rank gives to a save or a load: its tensors by their stored names, and plain values.

The *model* is the entry "model" of a state that has one, and otherwise all but its optimisers.
Its tensors are named as in its own state dict. The others are *extra*, and keep their whole path.
"""

import collections
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

import tessera
from tessera.torch._entries import Quantized, Sharded, parts_of
from tessera.torch._layouts import local_of
from tessera.torch._memory import memory_of
from tessera.torch._states import is_array
from tessera.torch._values import STORED, join

MODEL = "model"


def is_stateful(value: object) -> bool:
    return callable(getattr(value, "state_dict", None)) and not isinstance(value, type)


def is_optimizer(value: object) -> bool:
    """An optimiser, or the state dict of one."""
    if isinstance(value, Mapping):
        groups = value.get("param_groups")
        if (
            not isinstance(value.get("state"), Mapping)
            or not isinstance(groups, list)
            or not groups
        ):
            return False
        return all(isinstance(group, Mapping) and "params" in group for group in groups)
    return isinstance(value, Optimizer)


def has_model_entry(state: object) -> bool:
    model = state.get(MODEL) if isinstance(state, Mapping) else None
    return isinstance(model, Mapping) or is_stateful(model)


def unwrapped(value: Any) -> Any:
    return value.module if isinstance(value, DistributedDataParallel) else value


def stored_name(path: str, has_model: bool) -> str:
    """Without the marks of torch.compile, which would tie a checkpoint to it."""
    name = path.removeprefix(f"{MODEL}.") if has_model else path
    return name.replace("_orig_mod.", "")


def shape_of(entry: Any) -> tuple[int, ...]:
    entry = entry.values if isinstance(entry, Quantized) else entry
    return tuple(entry.layout.shape if isinstance(entry, Sharded) else entry.shape)


def ask(state: Any) -> Any:
    """The state itself, or what it returns if it is a function. None is an empty one."""
    given = state() if callable(state) and not is_stateful(state) else state
    if given is not None and not isinstance(given, Mapping) and not is_stateful(given):
        raise TypeError(
            "expected a module, an optimiser, a state dict or a function that returns one, not "
            f"{type(given).__name__}"
        )
    return {} if given is None else given


class Contents:
    def __init__(self, rename: Callable[[str], str]) -> None:
        """`rename` gives the whole model's name for what this rank calls a tensor of the model."""
        self.arrays: dict[str, Any] = {}
        self.extra: set[str] = set()
        self.declared_ties: dict[str, str] = {}  # From an alias, as a transformers model says.
        self.configs: list[object] = []  # Of the model's modules.
        self._rename = rename
        self._has_model = False  # Known once the top level has been seen.
        self._layouts: dict[object, tessera.Layout] = {}  # Of Sharded entries, by their memory.

    def is_extra(self, path: str) -> bool:
        return self._has_model and not f"{path}.".startswith(f"{MODEL}.")

    def add(self, path: str, entry: object, *, extra: bool) -> None:
        name = self._name(path, extra)
        if re.search("[\0\ud800-\udfff]", name):
            raise tessera.InvalidError(f"{name!r} cannot be the name of a stored tensor")
        if name in self.arrays:
            raise tessera.InvalidError(f"two entries would be stored as {name}")
        for part in parts_of(name, entry).values() if isinstance(entry, Quantized) else [entry]:
            local = part.local if isinstance(part, Sharded) else part
            if isinstance(local, torch.Tensor) and local.is_meta:
                raise tessera.InvalidError(f"{path} is on the meta device; call to_empty() first")
        self.arrays[name] = entry
        if extra:
            self.extra.add(name)
        if isinstance(entry, Sharded) and isinstance(local, torch.Tensor):
            self._layouts[memory_of(local_of(local))] = entry.layout

    def note_module(self, path: str, module: object) -> None:
        extra = self.is_extra(path)
        if not extra and (config := getattr(module, "config", None)) is not None:
            self.configs.append(config)
        for pair in (getattr(module, "all_tied_weights_keys", None) or {}).items():
            alias, source = (self._name(join(path, name), extra) for name in pair)
            self.declared_ties[alias] = source

    def model_entries(self) -> dict[str, Any]:
        return {name: entry for name, entry in self.arrays.items() if name not in self.extra}

    def as_entry(self, parameter: torch.Tensor) -> Any:
        """A Sharded, if the state has given the parameter as one."""
        layout = self._layouts.get(memory_of(local_of(parameter))) if self._layouts else None
        return parameter if layout is None else Sharded(parameter, layout)

    def _name(self, path: str, extra: bool) -> str:
        name = stored_name(path, self._has_model)
        return name if extra else self._rename(name)


def parameters_by_id(optimizer: Optimizer, groups: Any) -> dict[Any, torch.Tensor]:
    """`groups` are those of a state dict, which stand for the optimiser's by position."""
    ids = (key for group in groups for key in group["params"])
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    return dict(zip(ids, parameters, strict=True))


def laid_out_as(tensor: Any, parameter: object) -> Any:
    """An optimiser's state for a Sharded parameter is a plain tensor, but it is a shard too."""
    if not isinstance(parameter, Sharded) or not isinstance(tensor, torch.Tensor):
        return tensor
    fits = tensor.ndim and tensor.shape == parameter.local.shape
    return Sharded(tensor, parameter.layout) if fits else tensor


class SavedContents(Contents):
    """`tree` is the state with its plain values, and a mark for each extra tensor."""

    def __init__(self, state: object, rename: Callable[[str], str]) -> None:
        super().__init__(rename)
        self._optimizers: list[tuple[str, Any, dict[Any, Any]]] = []
        # For each optimiser that numbers its parameters, the model's names that they may have.
        self.numbered: dict[str, list[str]] = {}
        self.tree = self._visit(ask(state), "", False)
        for path, optimizer, tree in self._optimizers:  # Last, once the model is known.
            tree.update(self._visit_optimizer(optimizer, path))

    def _visit(self, value: Any, path: str, extra: bool) -> Any:
        extra = extra or (bool(path) and self.is_extra(path))
        if is_array(value):
            self.add(path, value, extra=extra)
            return STORED
        if is_optimizer(value):
            self._optimizers.append((path, value, {}))
            return self._optimizers[-1][2]
        if is_stateful(value):
            self.note_module(path, unwrapped(value))
            return self._visit(unwrapped(value).state_dict(), path, extra)
        if isinstance(value, Mapping):
            return self._visit_mapping(value, path, extra)
        if isinstance(value, list | tuple):
            items = [self._visit(item, join(path, i), extra) for i, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        return value

    def _visit_mapping(self, value: Mapping[Any, Any], path: str, extra: bool) -> Any:
        if not path and not extra:
            self._has_model = has_model_entry(value)
        tree = {}
        for key, item in value.items():
            child = self._visit(item, join(path, key), extra)
            if child is not STORED or extra or self.is_extra(join(path, key)):
                tree[key] = child
        return collections.Counter(tree) if isinstance(value, collections.Counter) else tree

    def _visit_optimizer(self, optimizer: Any, path: str) -> Any:
        state = dict(optimizer if isinstance(optimizer, Mapping) else optimizer.state_dict())
        if isinstance(optimizer, Optimizer) and self._layouts:
            parameters = parameters_by_id(optimizer, state["param_groups"])
            state["state"] = dict(state["state"])
            for key in state["state"].keys() & parameters.keys():
                entry = self.as_entry(parameters[key])
                state["state"][key] = {
                    field: laid_out_as(value, entry) for field, value in state["state"][key].items()
                }
        before = len(self.arrays)
        tree = self._visit_mapping(state, path, True)
        added = dict(list(self.arrays.items())[before:])
        self._refuse_bare_shards(added)
        if any(isinstance(key, int) for key in state["state"]):
            shapes = set(map(shape_of, added.values())) - {()}
            entries = self.model_entries().items()
            self.numbered[path] = sorted(n for n, entry in entries if shape_of(entry) in shapes)
        return tree

    def _refuse_bare_shards(self, state: Mapping[str, Any]) -> None:
        """They would be taken for whole tensors, and one rank's kept."""
        model = self.model_entries().values()
        shapes = {shape_of(entry.local) for entry in model if isinstance(entry, Sharded)}
        shapes -= set(map(shape_of, model))
        for name, entry in state.items():
            if type(entry) is torch.Tensor and shape_of(entry) in shapes:
                raise tessera.InvalidError(
                    f"{name} has the shape of a Sharded's local tensor; give it as a Sharded too, "
                    "or give the optimiser itself and its parameters in the Sharded entries"
                )
