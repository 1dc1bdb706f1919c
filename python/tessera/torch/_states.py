"""One rank's state dict: what it holds, and its tensors for a run."""

import functools
import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import torch
from torch.distributed.tensor import DTensor

import tessera
from tessera._core import scheme_text
from tessera.torch._census import Holding, Inventory, Refusal, shared_form, shared_ranks
from tessera.torch._entries import ROLES, Quantized, Sharded, own_rank, parts_of
from tessera.torch._layouts import (
    convert_spec,
    local_of,
    plain,
    telltale_shape,
    warn_if_undecidable,
)
from tessera.torch._memory import memory_of
from tessera.torch._owners import Follower, Link, Weight
from tessera.torch._stamps import Stamp

Held: TypeAlias = dict[str, tuple[torch.Tensor, tessera.Layout]]  # An entry's local arrays.
ARRAYS = torch.Tensor, Sharded, Quantized


class Stateful(Protocol):
    def state_dict(self) -> Mapping[Any, Any]: ...


State: TypeAlias = Mapping[Any, Any] | Stateful | Callable[[], Mapping[Any, Any]]


class Reading(NamedTuple):
    """A state as it was at the start of a run."""

    state: State
    weights: Mapping[str, Weight]
    links: dict[str, Link]

    def versioned(self) -> list[torch.Tensor]:
        """The tensors whose version counters a write raises."""
        if isinstance(self.weights, Stamp):
            return self.weights.versioned()
        return [tensor for w in self.weights.values() for tensor in (w.tensor, w.local)]


def flatten(
    children: Iterable[tuple[object, object]], prefix: str = ""
) -> list[tuple[str, object]]:
    """The leaves of nested dicts and lists, with their keys joined by dots."""
    leaves: list[tuple[str, object]] = []
    for key, value in children:
        name = f"{prefix}{key!s}"
        if isinstance(value, ARRAYS):
            leaves.append((name, value))
        elif isinstance(value, Mapping):
            leaves += flatten(value.items(), f"{name}.")
        elif isinstance(value, list | tuple) and any(
            isinstance(item, Mapping | list | tuple) or is_array(item) for item in value
        ):
            leaves += flatten(enumerate(value), f"{name}.")
        else:
            leaves.append((name, value))
    return leaves


def is_array(entry: object) -> bool:
    return isinstance(entry, ARRAYS) or hasattr(entry, "__dlpack__")


def arrays_in(entries: Mapping[str, object]) -> dict[str, object]:
    """The entries, with the parts of each Quantized in its place."""
    arrays: dict[str, object] = {}
    for name, entry in entries.items():
        arrays |= parts_of(name, entry) if isinstance(entry, Quantized) else {name: entry}
    return arrays


def check_scheme(entry: Quantized) -> str:
    if not isinstance(entry.scheme, str):
        raise TypeError(f"a scheme is a str, not {type(entry.scheme).__name__}")
    return entry.scheme


def schemes_of(entries: Mapping[str, object]) -> dict[str, str]:
    """All that a Quantized says besides its arrays, for people."""
    return {
        name: f"{entry.scheme} with {', '.join(r for r in ROLES if getattr(entry, r) is not None)}"
        for name, entry in entries.items()
        if isinstance(entry, Quantized)
    }


def family_of(held: Held) -> str:
    forms = [shared_form(layout, local.dtype, local.device.type) for local, layout in held.values()]
    return hashlib.sha256(repr(forms).encode()).hexdigest()[:16]


class Side:
    """The source or the target of a WeightSync. It remembers how the first state dict was laid out.

    The executor checks shapes, dtypes and strides, which different layouts may share.
    """

    def __init__(self, state: State | None, role: str, strict: bool) -> None:
        self._state: State = {} if state is None else state
        self._role, self._strict = role, strict
        self._arrays: set[str] = set()  # The names of all those that it had at first.
        self._schemes: dict[str, str] = {}
        self._layouts: dict[str, tessera.Layout] = {}  # As _unpack() gave them.
        self._converted: dict[object, tessera.Layout] = {}  # By spec, or a plain tensor's shape.
        self._follower = Follower()
        self._stamp: Stamp | None = None
        self._rename: Callable[[str], str] | None = None
        self.ties: dict[str, str] = {}  # From a name to the earlier one with the same memory.
        self.in_sections: set[tuple[str, tuple[int, ...]]] = set()  # As in Inventory, of all ranks.

    def config(self) -> object:
        """A model's, or None."""
        return getattr(self._state, "config", None)

    def follow(self, mapping: tessera.Mapping) -> None:
        """Gives the entries the whole model's names from now on."""
        side: Any = self._role
        self._rename = functools.cache(lambda name: mapping.global_name(name, side))

    def describe(self) -> Inventory:
        """What this rank holds. Call it before read()."""
        inventory = Inventory({}, {}, set())
        self.ties = {}
        firsts: dict[object, str] = {}
        entries = self._entries(self._state)
        again = self._entries(self._state) if self._is_asked_target(self._state) else entries
        self._arrays = {name for name, entry in entries.items() if is_array(entry)}
        self._schemes = schemes_of(entries)
        for name, entry in entries.items():
            try:
                held = self._hold(name, entry, again.get(name, entry), inventory)
                scheme = scheme_text(check_scheme(entry)) if isinstance(entry, Quantized) else ""
            except (TypeError, tessera.Error) as error:
                refusal = Refusal(type(error), f"{name}: {error}", is_array(entry))
                inventory.refusals[name] = refusal
                continue
            # A Quantized is tied to another only if all their parts are.
            place = [(memory_of(local), layout) for local, layout in held.values()]
            family = family_of(held) if scheme else ""
            for index, (part, (local, layout)) in enumerate(held.items()):
                if own_rank() not in layout.mesh:
                    continue
                first = firsts.setdefault((index, scheme, *place), part) if local.numel() else None
                if first is not None and first != part:
                    self.ties[part] = first
                holding = Holding.of(layout, local, first)
                if scheme:
                    form = holding.form._replace(scheme=scheme, family=family)
                    holding = holding._replace(form=form)
                inventory.holdings[part] = holding
        return inventory

    def _hold(self, name: str, entry: object, again: object, inventory: Inventory) -> Held:
        held: Held = {}
        copies = arrays_in({name: again})
        for part, array in arrays_in({name: entry}).items():
            tensor, layout = self._unpack(array)
            self._check_no_copy(tensor, self._unpack(copies.get(part, array))[0])
            local = local_of(tensor)
            self._layouts[part] = layout
            if isinstance(array, DTensor) and own_rank() in layout.mesh:
                place = part, shared_ranks(layout.mesh)
                if local.shape == telltale_shape(array._spec):
                    inventory.in_sections.add(place)
                if place in self.in_sections:
                    layout = convert_spec(array._spec, in_sections=True)
            elif held and not isinstance(array, DTensor | Sharded):
                # A plain part is whole on the ranks of the values, and means nothing on others.
                layout = tessera.Layout(held[name][1].mesh, layout.shape)
            held[part] = local, layout
        return held

    def read(
        self, state: State | None, names: Collection[str], optional: Collection[str] = ()
    ) -> Reading:
        """Reads afresh for every run, since PyTorch may have moved a tensor's storage."""
        state = self._state if state is None else state
        entries = self._entries(state)
        if self._strict or self._is_asked_target(state):
            for name in sorted(entries.keys() - self._arrays):
                if is_array(entries[name]):
                    raise tessera.InvalidError(
                        f"the {self._role} has gained {name}; make a new WeightSync"
                    )
        if self._schemes or any(isinstance(entry, Quantized) for entry in entries.values()):
            self._check_schemes(entries, names)
            entries = arrays_in(entries)
        wanted = [*names, *(name for name in optional if name in entries)]
        tensors = {name: self._tensor(entries, name) for name in wanted}
        links = self._follower.link(tensors) if isinstance(state, Mapping) else {}
        weights = {}
        for name, tensor in tensors.items():
            try:
                weights[name] = links[name].follow() if links else Weight.of(tensor)
            except tessera.Error as error:
                raise type(error)(f"the {self._role} {name}: {error}") from None
            local = weights[name].local
            if local.is_meta or (local.numel() and not local.untyped_storage().nbytes()):
                raise tessera.InvalidError(f"the storage of the {self._role} {name} has been freed")
        return Reading(state, weights, links)

    def read_tied(self, state: State | None, names: Collection[str]) -> Reading:
        """As read(), for a target, whose tied entries are written once and so must stay tied."""
        reading = self.read(state, [*names, *self.ties, *self.ties.values()])
        for name, first in self.ties.items():
            if memory_of(reading.weights[name].local) != memory_of(reading.weights[first].local):
                raise tessera.InvalidError(f"the target {name} is no longer tied to {first}")
        return reading

    def recall(self, state: State | None) -> Reading | None:
        """The memorised reading, if all is as it was. It must be memorised again after its run."""
        stamp, self._stamp = self._stamp, None
        if stamp is None or (state is not None and state is not self._state):
            return None
        return Reading(self._state, stamp, stamp.links) if stamp.is_current() else None

    def memorise(self, reading: Reading) -> None:
        """Notes the reading that the executor has last been given."""
        if isinstance(reading.weights, Stamp):
            self._stamp = reading.weights
        elif isinstance(reading.state, Mapping):
            self._stamp = Stamp.of(reading.state, reading.weights, reading.links)

    def forget(self) -> None:
        self._stamp = None

    def keep(self, reading: Reading) -> None:
        """Makes the reading's state the one for later runs."""
        self._state = reading.state
        self._follower.keep(reading.links)

    def _check_schemes(self, entries: Mapping[str, object], names: Collection[str]) -> None:
        schemes = schemes_of(entries)
        for name in names:
            if name in entries and (now := schemes.get(name)) != (was := self._schemes.get(name)):
                raise tessera.InvalidError(
                    f"the {self._role} {name} is {now or 'plain'}, but was {was or 'plain'}"
                )

    def _is_asked_target(self, state: State) -> bool:
        """The caller does not see the dict of a module, an optimiser or a function."""
        return self._role == "target" and not isinstance(state, Mapping)

    @staticmethod
    def _check_no_copy(first: torch.Tensor, second: torch.Tensor) -> None:
        if first is second or not local_of(first).numel():
            return
        if memory_of(local_of(first)) != memory_of(local_of(second)):
            raise tessera.InvalidError(
                "the target gives a new copy each time that it is asked, so writing that would "
                "change nothing; give the tensor itself, or a view"
            )

    def _entries(self, state: State) -> dict[str, object]:
        given: Any = state
        if not isinstance(given, Mapping):
            given = getattr(given, "state_dict", given)
            given = given() if callable(given) else given
        if not isinstance(given, Mapping):
            raise TypeError(
                f"the {self._role} must be a module, an optimiser, a state dict or a function that "
                f"returns one, not {type(given).__name__}"
            )
        entries: dict[str, object] = {}
        for key, entry in flatten(given.items()):
            name = key if self._rename is None else self._rename(key)
            if name in entries:
                raise tessera.InvalidError(f"the {self._role} has two entries named {name}")
            entries[name] = entry
        return entries

    def _tensor(self, entries: Mapping[str, object], name: str) -> torch.Tensor:
        if name not in entries:
            raise tessera.InvalidError(f"the {self._role} has no {name}")
        try:
            tensor, layout = self._unpack(entries[name])
        except (TypeError, tessera.Error) as error:
            raise type(error)(f"{name}: {error}") from None
        if layout is not self._layouts[name] and layout != self._layouts[name]:
            raise tessera.InvalidError(
                f"the {self._role} {name} is {layout.shape} as {layout}, "
                f"but was {self._layouts[name].shape} as {self._layouts[name]}"
            )
        return tensor

    def _unpack(self, entry: object) -> tuple[torch.Tensor, tessera.Layout]:
        if isinstance(entry, Sharded):
            if not isinstance(entry.layout, tessera.Layout):
                raise TypeError(f"expected a Layout, not {type(entry.layout).__name__}")
            local_of(plain(entry.local))  # Refuses what is not plain memory.
            return entry.local, entry.layout
        if not isinstance(entry, torch.Tensor):
            raise TypeError(f"expected a tensor or a Sharded, not {type(entry).__name__}")
        spec = entry._spec if isinstance(entry, DTensor) else None
        shape = local_of(entry).shape
        key = shape if spec is None else spec
        if (layout := self._converted.get(key)) is None:
            if spec is None:
                layout = tessera.Layout(tessera.Mesh([1], [own_rank()]), shape)
            else:
                layout = convert_spec(spec)
                warn_if_undecidable(spec)
            self._converted[key] = layout
        return entry, layout
