"""The rules for operators that only rearrange elements."""

import itertools
import math
import operator
from collections.abc import Sequence
from string import ascii_letters as LETTERS

import torch

from tessera.torch._calls import Call, Local, Symbol

MOST_INPUTS = 8  # Of an operator in a graph.


def bracket(labels: Sequence[str], sign: str = "") -> str:
    return f"({sign.join(labels)})" if len(labels) > 1 else "".join(labels) or "1"


def with_dim(labels: str, dim: int, replacement: str) -> str:
    return labels[:dim] + replacement + labels[dim + 1 :]


def emit_reshape(call: Call, source: Symbol) -> Symbol:
    """Each span between two boundaries of dimensions, in either shape, is one label.

    Where the boundaries do not divide each other, as from 6 x 4 to 4 x 6, dimensions stay whole.
    """
    before, after = (
        list(itertools.accumulate(side.shape, operator.mul, initial=1))
        for side in (source, call.result)
    )
    letters, sizes, whole = iter(LETTERS), {}, ""
    spans: list[list[tuple[int, str]]] = [[], []]  # For each side, where each label ends.
    for begin, end in itertools.pairwise(sorted({*before} & {*after})):
        own = [sorted({n for n in side if begin <= n <= end}) for side in (before, after)]
        merged = sorted({*own[0], *own[1]})
        nests = all(b % a == 0 for a, b in itertools.pairwise(merged))
        groups = [(merged, spans)] if nests else [(own[0], spans[:1]), (own[1], spans[1:])]
        for bounds, sides in groups:
            for a, b in itertools.pairwise(bounds):
                label = next(letters)
                sizes[label] = b // a
                whole += "" if nests else label
                for side in sides:
                    side.append((b, label))
    terms = [
        "".join(
            bracket([label for end, label in side if a < end <= b])
            for a, b in itertools.pairwise(bounds)
        )
        for side, bounds in zip(spans, (before, after), strict=True)
    ]
    return call.emit(
        "->".join(terms),
        [source],
        lambda local, x: x.reshape(local.shape),
        sizes=sizes,
        whole=whole,
        flops=source.numel if whole else 0,
    )


def reshape(call: Call) -> Symbol | None:
    if call.result.dtype != call.first.dtype:
        return None
    return call.first if call.result.shape == call.first.shape else emit_reshape(call, call.first)


def permute(call: Call) -> Symbol:
    """The order is read from the call's effect on a tensor whose lengths are 0, 1, 2, ..."""
    probe = torch.empty(tuple(range(call.first.ndim)), device="meta")
    order = call.invoke(Local((), probe.device), probe).shape
    return call.emit(f"{LETTERS[: len(order)]}->{''.join(LETTERS[dim] for dim in order)}")


def expand(call: Call) -> Symbol:
    source, shape = call.first, call.result.shape
    if source.shape == shape:
        return source
    labels = LETTERS[: len(shape)]
    own = zip(labels[len(shape) - source.ndim :], source.shape, strict=True)
    return call.emit(
        f"{''.join('1' if length == 1 else label for label, length in own)}->{labels}",
        [source],
        lambda local, x: x.expand(local.shape),
        sizes=dict(zip(labels, shape, strict=True)),
    )


def emit_part(call: Call, dim: int, start: int, result: Symbol) -> Symbol:
    """The run of the first input that has the shape of `result` and begins at `start`."""
    source = call.first
    if result.shape == source.shape:
        return source
    lengths = start, result.shape[dim], source.shape[dim] - start - result.shape[dim]
    sizes = {label: length for label, length in zip("xyz", lengths, strict=True) if length}

    def take(local: Local, x: torch.Tensor) -> torch.Tensor:
        before = sum(max(min(end, start) - begin, 0) for begin, end in local.ranges(0, dim))
        return x.narrow(dim, before, local.shape[dim])

    labels = LETTERS[: source.ndim]
    equation = f"{with_dim(labels, dim, bracket(list(sizes), '+'))}->{with_dim(labels, dim, 'y')}"
    return call.emit(equation, [source], take, result, sizes=sizes)


def take_slice(call: Call) -> Symbol | None:
    """A slice or one piece of a split. Its start is the offset of the same view of a probe."""
    dim = call["dim"] % call.first.ndim
    if len(call.tensors) > 1 or call["step"] not in (None, 1):
        return None
    probe = torch.empty(call.first.shape, device="meta")
    offset = call.invoke(Local((), probe.device), probe).storage_offset()
    start = offset // math.prod(call.first.shape[dim + 1 :])
    if call.result.ndim == call.first.ndim:
        return emit_part(call, dim, start, call.result)
    shape = (*call.result.shape[:dim], 1, *call.result.shape[dim:])
    return emit_reshape(call, emit_part(call, dim, start, call.intermediate("slice", shape=shape)))


def emit_concatenation(call: Call, parts: Sequence[Symbol], dim: int, result: Symbol) -> Symbol:
    labels, own = LETTERS[: result.ndim], LETTERS[-len(parts) :]
    terms = ",".join(with_dim(labels, dim, label) for label in own)
    equation = f"{terms}->{with_dim(labels, dim, bracket(own, '+'))}"
    return call.emit(equation, parts, lambda _, *xs: torch.cat(xs, dim), result)


def concatenate(call: Call) -> Symbol:
    dim, shape = call["dim"] % call.result.ndim, call.result.shape
    parts = [part for part in call.tensors if part.numel]
    while len(parts) > MOST_INPUTS:
        length = sum(part.shape[dim] for part in parts[:MOST_INPUTS])
        head = call.intermediate(str(length), shape=(*shape[:dim], length, *shape[dim + 1 :]))
        parts[:MOST_INPUTS] = [emit_concatenation(call, parts[:MOST_INPUTS], dim, head)]
    return emit_concatenation(call, parts, dim, call.result)
