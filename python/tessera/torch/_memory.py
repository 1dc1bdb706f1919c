"""Where a local tensor lies in memory, copies that lie the same way, and new tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from tessera._core import advise_huge_pages

HUGE_PAGES_FROM_BYTES = 4 << 20  # As in NumPy.


class View(NamedTuple):
    """Equal for two tensors that are the same elements of the same storage."""

    storage: int
    offset: int
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of(local: torch.Tensor) -> "View":
        storage = local.untyped_storage()._cdata
        return View(storage, int(local.storage_offset()), local.shape, local.stride(), local.dtype)

    def is_of(self, local: torch.Tensor) -> bool:
        """Whether it is the view of `local`, which is cheaper to ask than to make one."""
        storage = local.untyped_storage()._cdata
        return self == (storage, local.storage_offset(), local.shape, local.stride(), local.dtype)

    @property
    def span(self) -> range:
        """The bytes of the storage from the first element to the last."""
        if 0 in self.shape:
            return range(0)
        reach = sum((n - 1) * step for n, step in zip(self.shape, self.stride, strict=True))
        size = self.dtype.itemsize
        return range(self.offset * size, (self.offset + reach + 1) * size)

    def overlaps(self, other: "View") -> bool:
        ours, theirs = self.span, other.span
        start, stop = max(ours.start, theirs.start), min(ours.stop, theirs.stop)
        return self.storage == other.storage and start < stop


def memory_of(local: torch.Tensor) -> object:
    """Equal for tensors that are the same bytes, even through two storages."""
    lengths = zip(local.shape, local.stride(), strict=True)
    stride = tuple(step for length, step in lengths if length > 1)
    return local.data_ptr(), local.shape, stride, local.dtype, local.is_conj(), local.is_neg()


def resolved(local: torch.Tensor) -> torch.Tensor:
    """A tensor whose memory holds its values."""
    return local.resolve_conj().resolve_neg()


def clone_with_strides(local: torch.Tensor) -> torch.Tensor:
    """Unlike clone(), it keeps gaps and repeats, for which an executor has been prepared."""
    local = resolved(local)
    span = View.of(local).span
    storage = local.untyped_storage()[span.start : span.stop].clone()
    return local.new_empty(0).set_(storage, 0, local.shape, local.stride())


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    local = torch.empty(shape, dtype=dtype, device=device)
    if local.nbytes >= HUGE_PAGES_FROM_BYTES and local.is_cpu:
        advise_huge_pages(local.data_ptr(), local.nbytes)
    return local
