"""What a load does to one rank's state besides filling tensors: plain values and optimisers."""

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate
from torch.optim import Optimizer

import tessera
from tessera.torch._contents import (
    MODEL,
    Contents,
    ask,
    has_model_entry,
    is_optimizer,
    is_stateful,
    laid_out_as,
    parameters_by_id,
    shape_of,
    stored_name,
    unwrapped,
)
from tessera.torch._entries import Sharded
from tessera.torch._layouts import local_of
from tessera.torch._memory import memory_of
from tessera.torch._reader import StoredTensor
from tessera.torch._states import arrays_in, flatten, is_array
from tessera.torch._values import STORED, ByRank, has_tensors, join, readable

ABSENT = object()


def child(tree: Any, key: object) -> Any:
    """DCP has made strings of all keys."""
    if isinstance(tree, Mapping):
        return tree[key] if key in tree else tree.get(str(key), ABSENT)
    if isinstance(tree, list | tuple) and not is_array(tree) and isinstance(key, int):
        return tree[key] if key < len(tree) else ABSENT
    return ABSENT


def keyed_as(value: Any, saved: Any) -> Any:
    """`saved`, with integers for the keys that DCP has made strings of, where `value` has those."""
    if isinstance(value, list) and isinstance(saved, list):
        return [keyed_as(child(value, index), item) for index, item in enumerate(saved)]
    if not isinstance(value, Mapping) or type(saved) is not dict:
        return saved
    if set(map(type, value)) == {int} and all(type(k) is str and k.isdecimal() for k in saved):
        saved = {int(key): item for key, item in saved.items()}
    items = {key: keyed_as(child(value, key), item) for key, item in saved.items()}
    return collections.Counter(items) if isinstance(value, collections.Counter) else items


def is_filled_by_key(value: object, saved: object) -> bool:
    """Any other dict is a plain value, and is replaced whole."""
    if not isinstance(value, Mapping) or isinstance(value, collections.Counter):
        return False
    return saved is ABSENT or isinstance(saved, Mapping) or not is_plain(value)


def is_plain(value: object) -> bool:
    if is_array(value) or is_stateful(value) or is_optimizer(value):
        return False
    if isinstance(value, Mapping):
        return all(map(is_plain, value.values()))
    return all(map(is_plain, value)) if isinstance(value, list | tuple) else True


def is_value(saved: object) -> bool:
    """A saved dict with nothing left in it may have held the model's tensors."""
    return not has_tensors(saved) and not (isinstance(saved, dict) and not saved)


def empty_state(parameter: Any, stored: StoredTensor) -> Any:
    """Memory for an optimiser's state, which is split as the parameter is if it has that shape or
    that of a sum over some dimensions, as Adafactor's has. Any other is whole."""
    whole, shape = shape_of(parameter) if parameter is not None else (), stored.shape
    if shape and shape == whole:
        local = parameter.local if isinstance(parameter, Sharded) else parameter
        return laid_out_as(torch.empty_like(local.detach(), dtype=stored.dtype), parameter)
    if isinstance(parameter, DTensor) and shape and len(shape) == len(whole):
        summed = {dim for dim, length in enumerate(shape) if length != whole[dim]}
        if all(shape[dim] == 1 for dim in summed):
            local = local_of(parameter)
            lengths = [1 if dim in summed else n for dim, n in enumerate(local.shape)]
            return DTensor.from_local(
                local.new_empty(lengths, dtype=stored.dtype),
                parameter.device_mesh,
                [
                    Replicate() if getattr(p, "dim", -1) in summed else p
                    for p in parameter.placements
                ],
                shape=torch.Size(shape),
                stride=torch.empty(shape, device="meta").stride(),
            )
    return torch.empty(shape, dtype=stored.dtype, device="cpu")


def in_order_of(own: Mapping[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """A saved group of an optimiser that was given the same named parameters in any order."""
    names = own.get("param_names", [])
    ids = dict(zip(saved.get("param_names", ()), saved["params"], strict=False))
    if not names or sorted(names) != sorted(ids):
        return saved
    return saved | {"params": [ids[name] for name in names], "param_names": names}


def placing_of(entry: Any) -> object:
    if isinstance(entry, DTensor):
        return entry.device_mesh, entry.placements
    return entry.layout if isinstance(entry, Sharded) else None


def check_saved(value: object, saved: object, path: str) -> None:
    for name, leaf in flatten([(path, value)]) if saved is ABSENT else ():
        if is_array(leaf):
            raise tessera.InvalidError(f"the checkpoint has no tensor {name}")


def check_no_copies(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> None:
    def place(entry: object) -> object:
        tensor = entry.local if isinstance(entry, Sharded) else entry
        is_held = isinstance(tensor, torch.Tensor) and local_of(tensor).numel()
        return memory_of(local_of(tensor)) if is_held else None

    again = arrays_in(dict(flatten(second.items())))
    for name, entry in arrays_in(dict(flatten(first.items()))).items():
        if place(entry) != place(again.get(name, entry)):
            raise tessera.InvalidError(
                f"{name} is a new copy each time that the state is asked, so filling it would "
                "change nothing; give the tensor itself, or a view"
            )


class LoadedContents(Contents):
    """Making one changes nothing of the caller's. commit() does, once the tensors are filled."""

    def __init__(
        self,
        state: object,
        rename: Callable[[str], str],
        tree: Mapping[Any, Any],
        stored: Mapping[str, StoredTensor],
    ) -> None:
        given = ask(state)
        if callable(state) and not is_stateful(state) and isinstance(given, Mapping):
            check_no_copies(given, ask(state))
        super().__init__(rename)
        self._stored = stored
        self.sections: list[str] = []  # Top-level keys that are no part of a model's own names.
        self._changes: list[Callable[[], object]] = []
        self._handovers: list[Callable[[], object]] = []  # Calls of load_state_dict().
        self._optimizers: list[tuple[Any, Any, str]] = []
        self._visit(given, tree, "", False)
        for optimizer, saved, path in self._optimizers:  # Last, once the model is known.
            self._visit_optimizer(optimizer, saved, path)

    def commit(self) -> None:
        for step in [*self._changes, *self._handovers]:
            step()

    def _visit(self, value: Any, saved: Any, path: str, owned: bool) -> Any:
        """Gives what is to stand in the place of `value`. `owned` is true within an object's state
        dict, where the object itself is the judge of which values must be there."""
        if is_array(value):
            self.add(path, value, extra=self.is_extra(path))
        elif is_optimizer(value):
            self._optimizers.append((value, saved, path))
        elif is_stateful(value):
            self._visit_object(unwrapped(value), saved, path)
        elif self._lacks_tensors(value, saved, path):
            raise tessera.InvalidError(
                f"{path} was saved with tensors that this {type(value).__name__} does not have; "
                "give tensors to fill, or leave it out"
            )
        elif is_filled_by_key(value, saved):
            return self._visit_mapping(value, saved, path, owned)
        elif not is_plain(value):
            items = [
                self._visit(v, child(saved, i), join(path, i), owned) for i, v in enumerate(value)
            ]
            if any(map(operator.is_not, items, value)):
                return items if isinstance(value, list) else tuple(items)
        elif saved is not ABSENT:
            return keyed_as(value, readable(saved))
        elif value is not None and not owned:
            raise tessera.InvalidError(f"the checkpoint has no value {path}")
        return value

    def _lacks_tensors(self, value: Any, saved: Any, path: str) -> bool:
        """A dict may ask for a part of what was saved. Nothing else may, nor an empty dict."""
        if is_filled_by_key(value, saved):
            if value or hasattr(value, "_metadata") or isinstance(saved, ByRank):
                return False
        elif not is_plain(value):
            return isinstance(saved, list | tuple) and len(saved) > len(value)
        if path in ("", MODEL):  # This rank has no part of the model.
            return False
        if self.is_extra(path) or not (saved is ABSENT or isinstance(saved, Mapping)):
            return has_tensors(saved)
        return has_tensors(saved) or stored_name(path, self._has_model) in self._model_paths

    @functools.cached_property
    def _model_paths(self) -> set[str]:
        """Those that lead to the model's stored tensors, which have no mark in the tree."""
        names = (name.split(".") for name, tensor in self._stored.items() if not tensor.is_extra)
        return {path for parts in names for path in itertools.accumulate(parts, join)}

    def _visit_mapping(self, value: Any, saved: Any, path: str, owned: bool) -> Any:
        if not path:  # A model alone loads from a whole state, and the reverse.
            self._has_model = has_model_entry(value)
            if not self._has_model:
                self.sections = [str(key) for key, item in value.items() if not is_array(item)]
            if has_model_entry(saved) != self._has_model:
                saved = {**saved, MODEL: saved} if self._has_model else {**saved[MODEL], **saved}
        changed = {}
        for key, item in value.items():
            if (new := self._visit(item, child(saved, key), join(path, key), owned)) is not item:
                changed[key] = new
        # The top level says what is wanted, and a module refuses keys that it does not have.
        is_closed = hasattr(value, "_metadata") or (self._has_model and path == MODEL)
        if type(saved) is dict and (path or (owned and is_plain(value))) and not is_closed:
            known = set(map(str, value))
            new_keys = [key for key in saved if str(key) not in known]
            changed |= keyed_as(
                value, {k: readable(saved[k]) for k in new_keys if is_value(saved[k])}
            )
        if changed and not isinstance(value, MutableMapping):
            raise tessera.InvalidError(f"{join(path, next(iter(changed)))} cannot be assigned to")
        self._changes += [functools.partial(operator.setitem, value, *c) for c in changed.items()]
        return value

    def _visit_object(self, value: Any, saved: Any, path: str) -> None:
        state = value.state_dict()
        if saved is ABSENT and state and is_plain(state):
            raise tessera.InvalidError(f"the checkpoint has no value {path}")
        self.note_module(path, value)
        state = self._visit(state, saved, path, True)
        if hasattr(value, "load_state_dict"):
            self._handovers.append(functools.partial(value.load_state_dict, state))
        else:
            check_no_copies(state, value.state_dict())

    def _visit_optimizer(self, optimizer: Any, saved: Any, path: str) -> None:
        """Its state becomes the saved one, for which tensors are made where it has none yet."""
        what = f"the optimiser {path}".rstrip()
        if not isinstance(saved, Mapping) or "param_groups" not in saved:
            raise tessera.InvalidError(f"the checkpoint does not have {what}")
        is_object = isinstance(optimizer, Optimizer)
        own = optimizer.state_dict() if is_object else optimizer
        groups = self._match_groups(own["param_groups"], readable(saved["param_groups"]), what)
        parameters = parameters_by_id(optimizer, groups) if is_object else {}
        own_ids = [key for group in own["param_groups"] for key in group["params"]]
        ids = dict(zip(own_ids, (key for group in groups for key in group["params"]), strict=True))
        state = {}
        for own_id, key in ({key: key for key in own["state"]} | ids).items():
            entry, old = child(saved.get("state"), key), child(own["state"], own_id)
            name = join(join(path, "state"), key)
            if entry is not ABSENT:
                parameter = self.as_entry(parameters[key]) if key in parameters else None
                state[key] = self._rebuild(entry, old, name, parameter)
            elif not is_object:  # An optimiser can go back to before its first step.
                check_saved(old, entry, name)
        new = {"state": state}
        for key, entry in {**saved, "param_groups": groups}.items():
            if key != "state" and (path or key in own):
                new[key] = self._rebuild(entry, child(own, key), join(path, key), None)
        if is_object:  # Before a scheduler, which may read its groups.
            self._handovers.insert(0, functools.partial(optimizer.load_state_dict, new))
        else:
            self._changes.append(functools.partial(optimizer.update, new))

    @staticmethod
    def _match_groups(own: Any, saved: Any, what: str) -> list[dict[str, Any]]:
        """The saved groups. Parameters are matched by name if they have names, or else in order."""
        lengths = [[len(group["params"]) for group in groups] for groups in (own, saved)]
        if len(own) == len(saved):
            pairs = list(zip(own, saved, strict=True))
            ids = [key for groups in (own, saved) for group in groups for key in group["params"]]
            if ids and all(isinstance(key, str) for key in ids):
                for ours, theirs in pairs:
                    if absent := sorted(set(ours["params"]) - set(theirs["params"])):
                        raise tessera.InvalidError(f"{what} was saved without {absent[0]}")
                return [{**theirs, "params": ours["params"]} for ours, theirs in pairs]
        if lengths[0] != lengths[1]:
            raise tessera.InvalidError(
                f"{what} has groups of {lengths[0]} parameters, but was saved with {lengths[1]}"
            )
        return list(map(in_order_of, own, saved))

    def _rebuild(self, saved: Any, old: Any, path: str, parameter: Any) -> Any:
        if isinstance(saved, Mapping) and isinstance(old, Mapping):
            for key, value in old.items():
                check_saved(value, child(saved, key), join(path, key))
        if isinstance(saved, Mapping) and has_tensors(saved):
            return {
                k: self._rebuild(v, child(old, k), join(path, k), parameter)
                for k, v in saved.items()
            }
        if isinstance(saved, list | tuple) and has_tensors(saved):
            items = enumerate(saved)
            return type(saved)(
                self._rebuild(v, child(old, i), join(path, i), parameter) for i, v in items
            )
        if saved is not STORED:
            return readable(saved)
        if is_array(old):
            self.add(path, laid_out_as(old, parameter), extra=True)
            return old
        stored = self._stored.get(stored_name(path, self._has_model))
        if stored is None or stored.dtype is None:
            raise tessera.InvalidError(f"the checkpoint has no tensor {path}")
        like = self._only_layout(path, stored.shape) if parameter is None else parameter
        entry = empty_state(like, stored)
        self.add(path, entry, extra=True)
        return entry.local if isinstance(entry, Sharded) else entry

    def _only_layout(self, path: str, shape: tuple[int, ...]) -> Any:
        """A state dict does not say what its parameters are. Any of the model's tensors of that
        shape will do, if they are all split alike."""
        if not shape:
            return None
        alike = self._by_shape.get(shape, {})
        if len(alike) == 1:
            return next(iter(alike.values()))
        placings = {placing for entries in self._by_shape.values() for placing in entries}
        if not alike and (placings == {None} or not torch.distributed.is_initialized()):
            return None
        raise tessera.InvalidError(
            f"there is no tensor yet for {path}, and the optimiser's state dict does not tell how "
            "to split one; give load() the optimiser itself"
        )

    @functools.cached_property
    def _by_shape(self) -> dict[tuple[int, ...], dict[object, Any]]:
        found: dict[tuple[int, ...], dict[object, Any]] = {}
        for entry in self.model_entries().values():
            found.setdefault(shape_of(entry), {}).setdefault(placing_of(entry), entry)
        return found
