"""Following a state dict's entries to the parameters and buffers that they were taken from.

Module.state_dict() gives aliases. When a parameter gets new storage, as by offloading, its alias
keeps the old. PyTorch has no link from an alias to its parameter, so the garbage collector's list
of objects is searched for the modules that share its storage.
"""

import contextlib
import gc
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn import Module, Parameter

import tessera
from tessera.torch._layouts import local_of
from tessera.torch._memory import View, memory_of


class Weight(NamedTuple):
    """An entry's memory for one run."""

    tensor: torch.Tensor  # The DTensor or plain tensor that has it.
    local: torch.Tensor  # An alias, which keeps the storage alive whatever happens to `tensor`.
    owners: tuple[torch.Tensor, ...] = ()  # Parameters and buffers that share it.

    @staticmethod
    def of(tensor: torch.Tensor, owners: tuple[torch.Tensor, ...] = ()) -> "Weight":
        return Weight(tensor, local_of(tensor).detach(), owners)


def tensors_of(module: Module) -> dict[str, torch.Tensor]:
    """Its own parameters and buffers. The module may be half made, or scripted."""
    tables = (vars(module).get(kind, {}) for kind in ("_parameters", "_buffers"))
    return {k: v for table in tables for k, v in table.items() if isinstance(v, torch.Tensor)}


def spec_of(tensor: torch.Tensor) -> object:
    return getattr(tensor, "_spec", None)


class Owner:
    """A module's parameter or buffer, or a parameter of no module, and where it first lay."""

    def __init__(self, tensor: torch.Tensor, module: Module | None = None, key: str = "") -> None:
        # Only the module is held weakly: Module.to() cannot swap a tensor that has weak references.
        self._module = None if module is None else weakref.ref(module)
        self._key = key
        self.tensor, self.spec, self.view = tensor, spec_of(tensor), View.of(local_of(tensor))

    def refresh(self) -> bool:
        """Takes up the tensor that the module has now. False if the module is gone."""
        if self._module is None:
            return True
        if (module := self._module()) is None:
            return False
        if self._key not in (table := self.table()):
            return True
        if (now := table[self._key]) is self.tensor or not isinstance(now, torch.Tensor):
            return True
        # fully_shard puts a gathered parameter in the sharded one's place while it computes.
        if "_is_fsdp_managed_module" not in vars(module) or spec_of(now) == self.spec:
            self.tensor = now
        return True

    def table(self) -> dict[str, Any]:
        """The module's dict that has the tensor; an empty one if there is no module."""
        if self._module is None or (module := self._module()) is None:
            return {}
        table: dict[str, Any] = (
            module._parameters if self._key in module._parameters else module._buffers
        )
        return table

    def contains(self, view: View) -> bool:
        ours, theirs = self.view.span, view.span
        dense = len(ours) == self.view.shape.numel() * view.dtype.itemsize
        inside = ours.start <= theirs.start and theirs.stop <= ours.stop
        return view == self.view or (view.dtype == self.view.dtype and dense and inside)

    def relocate(self, view: View) -> torch.Tensor | None:
        """The same elements where the tensor lies now; None if they cannot be told."""
        local = local_of(self.tensor).detach()
        now = View.of(local)
        if not self.contains(view) or now[2:] != self.view[2:] or spec_of(self.tensor) != self.spec:
            return None
        if not local.untyped_storage().nbytes():
            return local  # It has been freed, which the caller reports.
        return local.as_strided(
            view.shape, view.stride, view.offset - self.view.offset + now.offset
        )


class Link:
    """An entry and its owners."""

    def __init__(self, entry: torch.Tensor, sharers: Iterable[Owner]) -> None:
        self._entry, self._view = entry, View.of(local_of(entry))
        overlapping = [owner for owner in sharers if owner.view.overlaps(self._view)]
        same = [owner for owner in overlapping if owner.tensor is entry]
        self._is_owner = bool(same)
        self.owners = same or [o for o in overlapping if o.contains(self._view)] or overlapping

    def is_for(self, entry: torch.Tensor) -> bool:
        return entry is self._entry and (self._is_owner or self._view.is_of(local_of(entry)))

    def is_in_place(self, weight: Weight) -> bool:
        """Whether the weight that follow() gave is the entry's own memory."""
        return weight.tensor is self._entry and self.is_for(weight.tensor)

    def follow(self) -> Weight:
        if not self.owners:
            return Weight.of(self._entry)
        owners = [owner for owner in self.owners if owner.refresh()] or self.owners
        tensors = tuple([owner.tensor for owner in owners])
        if self._is_owner and all([tensor is self._entry for tensor in tensors]):
            return Weight.of(self._entry)
        if all([owner.view.is_of(local_of(owner.tensor)) for owner in owners]):
            return Weight.of(self._entry, tensors)
        found = [local for owner in owners if (local := owner.relocate(self._view)) is not None]
        lazy = local_of(self._entry).is_conj() or local_of(self._entry).is_neg()
        if lazy or len(found) < len(owners) or len(set(map(memory_of, found))) > 1:
            raise tessera.InvalidError(
                "it is left over from a parameter or buffer that has moved and cannot be followed; "
                "give WeightSync the module, or a function that returns its state dict"
            )
        return Weight(tensors[0], found[0], tensors)


class Follower:
    """The links of one state dict, and of those that replace it."""

    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._modules: list[weakref.ref[Module]] = []

    def link(self, entries: Mapping[str, torch.Tensor]) -> dict[str, Link]:
        """Searches all objects only at first, and for an entry that comes from another model."""
        old = self._links
        new = {n: e for n, e in entries.items() if n not in old or not old[n].is_for(e)}
        if not new:
            return old
        links = self._match(new, ())
        if any(not link.owners and (n not in old or old[n].owners) for n, link in links.items()):
            kinds = Module, Parameter
            found: list[Any] = [o for o in gc.get_objects() if issubclass(type(o), kinds)]
            self._modules = [weakref.ref(o) for o in found if isinstance(o, Module)]
            links = self._match(new, [o for o in found if not isinstance(o, Module)])
        return old | links

    def keep(self, links: dict[str, Link]) -> None:
        """Call it once the state dict is accepted: one that is refused replaces nothing."""
        self._links = links

    def _match(
        self, entries: Mapping[str, torch.Tensor], parameters: Iterable[torch.Tensor]
    ) -> dict[str, Link]:
        held = list(self._held())
        in_modules = {id(tensor) for tensor, _, _ in held}
        sharers: dict[int, list[Owner]] = {}
        for place in [*held, *((p, None, "") for p in parameters if id(p) not in in_modules)]:
            with contextlib.suppress(tessera.InvalidError, RuntimeError):  # It has no plain memory.
                owner = Owner(*place)
                sharers.setdefault(owner.view.storage, []).append(owner)
        return {
            name: Link(entry, sharers.get(View.of(local_of(entry)).storage, ()))
            for name, entry in entries.items()
        }

    def _held(self) -> Iterator[tuple[torch.Tensor, Module | None, str]]:
        for reference in self._modules:
            if (module := reference()) is not None:
                for key, tensor in tensors_of(module).items():
                    yield tensor, module, key
