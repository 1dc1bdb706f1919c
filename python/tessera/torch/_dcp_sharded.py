"""Sharded entries in torch.distributed.checkpoint's save() and load().

DCP asks only a tensor for its chunks. It pickles one rank's copy of a tuple, which a Sharded is.
So its default planners are wrapped, to see each Sharded as a tensor that has those hooks.
"""

import bisect
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.distributed.checkpoint import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

import tessera
from tessera.torch._entries import Sharded, own_rank
from tessera.torch._layouts import local_of


def runs_of(layout: tessera.Layout, dim: int) -> list[tuple[int, slice]]:
    """This rank's runs of one dimension: where each begins, and its place in the local tensor.

    Explicit ranges may overlap, and DCP's chunks must be equal or apart. So those are cut wherever
    another rank's begin or end.
    """
    cuts: list[int] = []
    if any(isinstance(placement, tessera.Ranges) for placement in layout.placements):
        cuts = sorted({n for r in layout.mesh.ranks for run in layout.ranges(r, dim) for n in run})
    runs, start = [], 0
    for begin, end in layout.ranges(own_rank(), dim):
        inner = cuts[bisect.bisect_right(cuts, begin) : bisect.bisect_left(cuts, end)]
        for first, last in itertools.pairwise([begin, *inner, end]):
            runs.append((first, slice(start, start + last - first)))
            start += last - first
    return runs


def chunks_of(entry: Sharded) -> dict[torch.Size, torch.Tensor]:
    """Views of the local tensor, by their offsets in the whole."""
    local, layout, rank = local_of(entry.local).detach(), entry.layout, own_rank()
    if any(isinstance(placement, tessera.Partial) for placement in layout.placements):
        raise tessera.UnsupportedError(f"DCP cannot hold {layout}; use tessera.torch.save and load")
    if 0 in layout.shape:
        return {torch.Size([0] * len(layout.shape)): local.new_empty(layout.shape)}
    if rank not in layout.mesh or 0 in layout.local_shape(rank):
        return {}
    if local.shape != layout.local_shape(rank):
        raise tessera.InvalidError(
            f"a Sharded has shape {tuple(local.shape)}, but {layout} gives rank {rank} "
            f"{layout.local_shape(rank)}"
        )
    boxes = itertools.product(*(runs_of(layout, dim) for dim in range(local.ndim)))
    return {torch.Size(at for at, _ in box): local[tuple(s for _, s in box)] for box in boxes}


class Chunked(torch.Tensor):  # type: ignore[misc, unused-ignore]
    """A Sharded as DCP wants it. It has the whole tensor's shape, and no memory of its own."""

    entry: Sharded
    chunks: dict[torch.Size, torch.Tensor]

    @staticmethod
    def of(entry: Sharded) -> "Chunked":
        hollow = torch.empty((), dtype=entry.local.dtype).expand(entry.layout.shape)
        chunked: Chunked = hollow.as_subclass(Chunked)
        chunked.entry, chunked.chunks = entry, chunks_of(entry)
        return chunked

    def __create_chunk_list__(self) -> list[ChunkStorageMetadata]:
        return [ChunkStorageMetadata(offsets, view.shape) for offsets, view in self.chunks.items()]

    def __create_write_items__(self, name: str, _: object) -> list[WriteItem]:
        properties = TensorProperties(self.dtype)
        return [
            WriteItem(
                MetadataIndex(name, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, properties, self.shape),
            )
            for chunk in self.__create_chunk_list__()
        ]

    def __get_tensor_shard__(self, index: MetadataIndex) -> torch.Tensor:
        return self.chunks[index.offset]


def to_chunked(value: object) -> object:
    """The staging of async_save() may have made a plain tuple of a Sharded."""
    match value:
        case tuple((torch.Tensor() as local, tessera.Layout() as layout)):
            return Chunked.of(Sharded(local, layout))
    return value


def from_chunked(value: object) -> object:
    return value.entry if isinstance(value, Chunked) else value


def replace_leaves(state: object, convert: Callable[[object], object]) -> None:
    if isinstance(state, Mapping | list):
        parent: Any = state
        for key, value in list(state.items() if isinstance(state, Mapping) else enumerate(state)):
            if (converted := convert(value)) is not value:
                parent[key] = converted
            else:
                replace_leaves(value, convert)


def wrap(planner: Any) -> None:
    """The planner keeps a flat copy of the state dict, so the caller's is put back as it was."""
    set_up = planner.set_up_planner

    @functools.wraps(set_up)
    def set_up_planner(self: Any, state_dict: object, *args: object, **kwargs: object) -> None:
        try:
            replace_leaves(state_dict, to_chunked)
            set_up(self, state_dict, *args, **kwargs)
            if self.state_dict is state_dict and any(
                isinstance(value, Chunked) for value in self.state_dict.values()
            ):
                raise tessera.UnsupportedError("a Sharded needs a planner with flatten_state_dict")
        finally:
            replace_leaves(state_dict, from_chunked)

    planner.set_up_planner = set_up_planner


def wrap_default_planners() -> None:
    wrap(DefaultSavePlanner)
    wrap(DefaultLoadPlanner)
