"""What a load asks of a checkpoint, and the answers of a safetensors one."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

import tessera
from tessera._core import Checkpoint, match_tensors, weight_shape
from tessera.torch._job import Connection, Entry, Job
from tessera.torch._values import from_text, torch_dtypes


class StoredTensor(NamedTuple):
    dtype: torch.dtype | None  # None if Tessera cannot hold it.
    shape: tuple[int, ...]
    is_extra: bool
    tied_to: str | None = None
    # Under a quantised weight's name: its own shape, and why it cannot be dequantised, or "".
    weight: tuple[tuple[int, ...], str] | None = None

    def shape_for(self, entry: Entry) -> tuple[int, ...]:
        """A tensor that could hold no weight gets what is stored under its name."""
        is_wide = entry.dtype in ("float16", "bfloat16", "float32", "float64")
        return self.weight[0] if self.weight and (is_wide or entry.scheme) else self.shape


def shape_of(entry: Entry) -> tuple[int, ...]:
    shape: tuple[int, ...] = entry.layout.shape
    return weight_shape(entry.scheme, shape) if entry.scheme else shape


class Reader(Protocol):
    tensors: dict[str, StoredTensor]
    tree: dict[Any, Any]  # The plain values, and marks for the extra tensors.
    identity: object  # Tells two checkpoints of one model apart, unless fill() does.

    def fill(
        self,
        job: Job,
        connection: Connection,
        entries: Sequence[Entry],
        mapping: tessera.Mapping | None,
        scratch_limit: int,
    ) -> None:
        """Collective."""


def mapped_sources(
    stored: Mapping[str, StoredTensor],
    entries: Sequence[Entry],
    mapping: tessera.Mapping,
    *,
    skip_missing: bool,
) -> dict[str, list[str]]:
    """The stored tensors that the mapping makes each entry from."""
    alone = tessera.Mesh([1])
    sources = [
        (name, tessera.Layout(alone, t.weight[0] if t.weight else t.shape), t.dtype)
        for name, t in stored.items()
        if t.dtype
    ]
    targets = [(e.name, tessera.Layout(alone, shape_of(e)), e.dtype) for e in entries]
    found: dict[str, dict[str, None]] = {}
    for source, target in match_tensors(mapping, sources, targets, skip_missing=skip_missing):
        if source is not None:
            found.setdefault(entries[target].name, {})[sources[source][0]] = None
    return {name: list(names) for name, names in found.items()}


class SafetensorsReader:
    identity: object = None

    def __init__(self, path: str | os.PathLike[str], verify: bool) -> None:
        self._checkpoint = Checkpoint(os.fsencode(path), verify)
        self.tensors = {}
        listing = self._checkpoint.tensors
        for name, dtype, shape, is_extra, tied_to, _ in listing:
            self.tensors[name] = StoredTensor(torch_dtypes().get(dtype), shape, is_extra, tied_to)
        weights = {values: weight for values, *_, weight in listing if weight}
        for values, (name, shape, refusal) in weights.items():
            stored = self.tensors[values]
            if name == values or name not in self.tensors:
                if name != values and stored.tied_to in weights:
                    stored = stored._replace(tied_to=weights[stored.tied_to][0])
                self.tensors[name] = stored._replace(weight=(shape, refusal))
        self.tree = from_text(self._checkpoint.values, os.fspath(path))

    def fill(
        self,
        job: Job,
        connection: Connection,
        entries: Sequence[Entry],
        mapping: tessera.Mapping | None,
        scratch_limit: int,
    ) -> None:
        with connection.guard:
            self._checkpoint.load(
                connection.context,
                connection.exported(entries, written=True),
                mapping=mapping,
                stream=connection.stream,
                scratch_limit=scratch_limit,
            )
