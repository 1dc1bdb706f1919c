"""Which tensors and reductions the back end takes, and the memory that it hands to a collective."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.utils.dlpack import to_dlpack

import tessera

FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
ORDERED = FLOATS | {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
COMPLEX = {torch.complex64, torch.complex128}
MOVABLE = ORDERED | COMPLEX | {torch.uint16, torch.uint32, torch.uint64}
MOVABLE |= {torch.float8_e4m3fn, torch.float8_e5m2}
REDUCTIONS = {
    dist.ReduceOp.SUM: ("sum", ORDERED | COMPLEX),
    dist.ReduceOp.AVG: ("avg", FLOATS | COMPLEX),
    dist.ReduceOp.PRODUCT: ("prod", ORDERED),
    dist.ReduceOp.MIN: ("min", ORDERED),
    dist.ReduceOp.MAX: ("max", ORDERED),
}
NO_DISPATCH = torch.Tensor.__torch_dispatch__


def are_movable(tensors: Iterable[torch.Tensor], dtypes: set[torch.dtype] = MOVABLE) -> bool:
    """A subclass that takes over dispatch, such as a fake tensor, may keep its values anywhere."""
    for tensor in tensors:
        kind = type(tensor)
        if kind.__torch_dispatch__ is not NO_DISPATCH and kind is not AsyncCollectiveTensor:
            return False
        if tensor.dtype not in dtypes or not tensor.is_cpu or tensor.layout is not torch.strided:
            return False
    return True


def reduction_of(tensors: Iterable[torch.Tensor], options: Any) -> str | None:
    """Tessera's name for the reduction, if it has it for these tensors."""
    found = REDUCTIONS.get(options.reduceOp.op)
    return found[0] if found and are_movable(tensors, found[1]) else None


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.trigger_wait() if type(tensor) is AsyncCollectiveTensor else tensor


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its memory is its values, in row-major order."""
    return bool(tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg())


def dense_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def dense_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")


def copy_back(copies: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """Any thread may do it, to parameters and to inference tensors."""
    with torch.inference_mode():
        for tensor, staged in copies:
            tensor.copy_(staged.view(tensor.shape))


def overlap(tensor: torch.Tensor, output: torch.Tensor, in_place_at: int | None = None) -> bool:
    """Whether a dense tensor shares memory with the output, other than at that offset in bytes."""
    offset = tensor.data_ptr() - unwrapped(output).data_ptr()
    return bool(-tensor.nbytes < offset < output.nbytes and offset != in_place_at)


def input_of(
    tensor: torch.Tensor, output: torch.Tensor | None = None, in_place_at: int | None = None
) -> object:
    """Memory for a request to read: the tensor's own, if that can be done."""
    tensor = unwrapped(tensor)
    if not is_dense(tensor) or (output is not None and overlap(tensor, output, in_place_at)):
        tensor = dense_copy(tensor)
    return to_dlpack(tensor)


def joined(tensors: Sequence[torch.Tensor]) -> object:
    return to_dlpack(torch.cat([unwrapped(tensor).detach().reshape(-1) for tensor in tensors]))


def counts_of(tensor: torch.Tensor, rows: Sequence[int], size: int) -> list[int]:
    """The elements in each rank's rows. With none given, the ranks have equal numbers."""
    length = tensor.shape[0] if tensor.ndim else 0
    rows = [int(count) for count in rows] or [length // size] * size
    if sum(rows) != length or not tensor.ndim:
        raise tessera.InvalidError(
            f"a tensor of shape {tuple(tensor.shape)} cannot be split into {rows} along dimension 0"
        )
    row = math.prod(tensor.shape[1:])
    return [count * row for count in rows]
