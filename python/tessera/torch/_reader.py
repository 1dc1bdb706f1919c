"""What a load asks of a checkpoint, and the answers of a safetensors one."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

import tessera
from tessera._core import Checkpoint, Lowering
from tessera.torch._job import Connection, Entry, Job
from tessera.torch._values import from_text, torch_dtypes


class StoredTensor(NamedTuple):
    dtype: torch.dtype | None  # None if Tessera cannot hold it.
    shape: tuple[int, ...]
    is_extra: bool
    tied_to: str | None = None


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
    skip_unfilled: bool,
) -> dict[str, list[str]]:
    """The stored tensors that the mapping makes each entry from."""
    alone = tessera.Mesh([1])
    sources = [(n, tessera.Layout(alone, t.shape), t.dtype) for n, t in stored.items() if t.dtype]
    targets = [(entry.name, entry.layout, entry.dtype) for entry in entries]
    found: dict[str, dict[str, None]] = {}
    for source, target in Lowering(mapping, sources, targets, skip_unfilled=skip_unfilled).pairs:
        if source is not None:
            found.setdefault(entries[target].name, {})[sources[source][0]] = None
    return {name: list(names) for name, names in found.items()}


class SafetensorsReader:
    identity: object = None

    def __init__(self, path: str | os.PathLike[str], verify: bool) -> None:
        self._checkpoint = Checkpoint(os.fsencode(path), verify)
        self.tensors = {
            name: StoredTensor(torch_dtypes().get(dtype), shape, is_extra, tied_to)
            for name, dtype, shape, is_extra, tied_to in self._checkpoint.tensors
        }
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
