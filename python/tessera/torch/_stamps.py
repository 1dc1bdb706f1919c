"""Telling quickly that a state dict is as it was, so that a run need not read it again.

Reading an entry takes some microseconds of Python, and a stamp takes no Python step for each. It
holds no alias, so storage that a model gives up is freed.
"""

import collections
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from tessera._core import fingerprint
from tessera.torch._layouts import PLAIN_TYPES
from tessera.torch._owners import Link, Weight

LOCAL_OF, SPEC_OF = operator.attrgetter("_local_tensor"), operator.attrgetter("_spec")
# A subclass may give other entries than those that it holds.
CONTAINERS = dict, collections.OrderedDict, collections.defaultdict, list


def containers_in(value: Any) -> Iterator[Any]:
    """The dicts and lists whose contents decide what the entries are."""
    if isinstance(value, Mapping | list):
        yield value
    if isinstance(value, Mapping | list | tuple):
        for child in value.values() if isinstance(value, Mapping) else value:
            if not isinstance(child, torch.Tensor):
                yield from containers_in(child)


def is_simple(tensor: torch.Tensor) -> bool:
    """Whether DLPack tells all about its values. It does not show a lazy conjugation."""
    local = LOCAL_OF(tensor) if isinstance(tensor, DTensor) else tensor
    return type(local) in PLAIN_TYPES and not local.is_complex() and not local.is_neg()


class Stamp(Mapping[str, Weight]):
    """The weights of a reading, each made again when it is asked for."""

    @staticmethod
    def of(
        state: Mapping[Any, Any], weights: Mapping[str, Weight], links: dict[str, Link]
    ) -> "Stamp | None":
        """None if an entry has been followed to other memory, or some type is unusual."""
        if not all(links[name].is_in_place(weight) for name, weight in weights.items()):
            return None
        tables = (owner.table() for name in weights for owner in links[name].owners)
        containers = [*containers_in(state), *{id(t): t for t in tables if t}.values()]
        tensors = {id(t): t for weight in weights.values() for t in (weight.tensor, *weight.owners)}
        if all(type(c) in CONTAINERS for c in containers) and all(map(is_simple, tensors.values())):
            return Stamp(weights, links, containers, list(tensors.values()))
        return None

    def __init__(
        self,
        weights: Mapping[str, Weight],
        links: dict[str, Link],
        containers: list[Any],
        tensors: list[torch.Tensor],
    ) -> None:
        self.links, self._containers = links, containers
        self._weights = {name: (weight.tensor, weight.owners) for name, weight in weights.items()}
        self._dtensors = [tensor for tensor in tensors if isinstance(tensor, DTensor)]
        self._plain = [tensor for tensor in tensors if not isinstance(tensor, DTensor)]
        # While these live, no other object can have one of their identities.
        self._contents = [c.copy() for c in containers], list(map(SPEC_OF, self._dtensors))
        self._fingerprint = self._take_fingerprint()

    def is_current(self) -> bool:
        return self._fingerprint is not None and self._take_fingerprint() == self._fingerprint

    def locals(self) -> list[torch.Tensor]:
        return [*self._plain, *map(LOCAL_OF, self._dtensors)] if self._dtensors else self._plain

    def versioned(self) -> list[torch.Tensor]:
        """The tensors whose version counters a write raises."""
        return [*self.locals(), *self._dtensors]

    def __getitem__(self, name: str) -> Weight:
        return Weight.of(*self._weights[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def _take_fingerprint(self) -> bytes | None:
        containers = [*self._containers, list(map(SPEC_OF, self._dtensors))]
        try:
            return fingerprint(containers, self.locals(), torch.Tensor.__dlpack_c_exchange_api__)
        except (BufferError, RuntimeError):  # DLPack cannot describe some tensor.
            return None
