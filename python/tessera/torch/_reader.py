"""What a load asks of a checkpoint, and the answers of a safetensors one."""

import contextlib
import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch

import tessera
from tessera._core import Checkpoint
from tessera.torch._job import Connection, Entry, Job
from tessera.torch._values import DTYPES, from_text


class StoredTensor(NamedTuple):
    dtype: torch.dtype | None  # None if Tessera cannot hold it.
    shape: tuple[int, ...]
    is_extra: bool
    tied_to: str | None = None


class Reader(Protocol):
    tensors: dict[str, StoredTensor]
    tree: dict[Any, Any]  # The plain values, and marks for the extra tensors.

    def fill(
        self,
        job: Job,
        connection: Connection,
        entries: Sequence[Entry],
        mapping: tessera.Mapping | None,
        scratch_limit: int,
    ) -> None:
        """Collective."""


@functools.cache
def torch_dtypes() -> dict[str | None, torch.dtype]:
    """By Tessera's names."""
    scalar = tessera.Layout(tessera.Mesh([1]), [])
    found: dict[str | None, torch.dtype] = {}
    for dtype in set(DTYPES.values()):
        with contextlib.suppress(tessera.Error):
            found[tessera.Move(scalar, scalar, dtype).dtype] = dtype
    return found


class SafetensorsReader:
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
