"""The equations of PyTorch's operators.

A rule emits the graph's operators for a call and gives its result. It gives None, having emitted
nothing, for a form that it does not know. No rule lets terms of an average or a maximum reach
another call, so every Partial tensor between two calls is a sum.
"""

import dataclasses
import math
from collections.abc import Callable, Collection
from string import ascii_letters as LETTERS

import torch

import tessera
from tessera.torch import _lookups, _views
from tessera.torch._calls import Call, Local, Symbol

Rule = Callable[[Call], Symbol | None]


def aligned(labels: str, ndim: int) -> str:
    """The labels of a tensor that broadcasts against `labels`."""
    return labels[len(labels) - ndim :]


def broadcast_equation(call: Call) -> str:
    labels = LETTERS[: call.result.ndim]
    return f"{','.join(aligned(labels, tensor.ndim) for tensor in call.tensors)}->{labels}"


def combine_of(call: Call) -> str:
    if not call.result.is_inexact or not isinstance(call.args[0], Symbol):
        return "other"
    is_binary = len(call.tensors) == 2
    if call.kind in ("add", "sub") and is_binary:
        return "sum"
    if call.kind in ("div", "true_divide") and call["rounding_mode"] is None:
        return "quotient" if is_binary else "product"
    return "product" if call.kind in ("mul", "neg") else "other"


def pointwise(call: Call) -> Symbol:
    """With `flops`, a product of one input is not taken for a view."""
    return call.emit(broadcast_equation(call), combine=combine_of(call), flops=call.result.numel)


def cast(call: Call) -> Symbol:
    source, dtype, labels = call.first, call.result.dtype, LETTERS[: call.result.ndim]
    if dtype == source.dtype:
        return source
    return call.emit(f"{labels}->{labels}", [source], lambda _, x: x.to(dtype))


def detach(call: Call) -> Symbol:
    call.emit(broadcast_equation(call))
    call.operators[0] = dataclasses.replace(call.operators[0], detaches=True)
    return call.result


def dropout(call: Call) -> Symbol:
    return pointwise(call) if call["train"] and call["p"] else call.first


def matmul(call: Call) -> Symbol:
    a, b = call.tensors
    m, n = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    batch = LETTERS[: call.result.ndim - len(m + n)]
    left, right = (aligned(batch, max(tensor.ndim - 2, 0)) for tensor in (a, b))
    return call.emit(f"{left}{m}k,{right}k{n}->{batch}{m}{n}")


def einsum(call: Call) -> Symbol | None:
    return call.emit(call["equation"]) if len(call.tensors) <= _views.MOST_INPUTS else None


def before_bias(call: Call, bias: Symbol | None) -> Symbol:
    """The tensor for a product, which is the result unless a bias follows."""
    return call.intermediate("product") if bias else call.result


def add_bias(call: Call, product: Symbol, bias: Symbol | None, trailing: int = 0) -> Symbol:
    """The bias lacks the last `trailing` dimensions."""
    if bias is None:
        return product
    labels = LETTERS[: product.ndim]
    equation = f"{labels},{aligned(labels[: product.ndim - trailing], bias.ndim)}->{labels}"
    ones = [1] * trailing
    return call.emit(
        equation, [product, bias], lambda _, x, b: x + b.reshape([*b.shape, *ones]), combine="sum"
    )


def linear(call: Call) -> Symbol | None:
    x, weight, bias = call["input"], call["weight"], call["bias"]
    if weight.ndim != 2:
        return None
    batch, product = LETTERS[: x.ndim - 1], before_bias(call, bias)
    call.emit(f"{batch}k,nk->{batch}n", [x, weight], lambda _, x, w: x @ w.T, product)
    return add_bias(call, product, bias)


def addmm(call: Call) -> Symbol | None:
    if call["alpha"] != 1 or call["beta"] != 1:
        return None
    bias, *factors = call.tensors
    product = call.emit("mk,kn->mn", factors, lambda _, a, b: a @ b, before_bias(call, bias))
    return add_bias(call, product, bias)


def convolution(call: Call) -> Symbol | None:
    """Only the batch and the result's channels are cut."""
    x, weight, bias = call["input"], call["weight"], call["bias"]
    if call["groups"] != 1 or x.ndim != weight.ndim:
        return None
    source, window, target = (labels[: x.ndim - 2] for labels in ("def", "ijk", "xyz"))
    settings = call["stride"], call["padding"], call["dilation"]
    product = call.emit(
        f"nc{source},oc{window}->no{target}",
        [x, weight],
        lambda _, x, w: call.target(x, w, None, *settings),
        before_bias(call, bias),
        sizes=dict(zip(target, call.result.shape[2:], strict=True)),
        whole=f"c{source}{window}{target}",
        flops=2 * call.result.numel * math.prod(weight.shape[1:]),
    )
    return add_bias(call, product, bias, len(target))


def attention(call: Call) -> Symbol | None:
    """Queries `s` attend to keys `t`. Each of `g` key heads serves `r` query heads."""
    query, key, value, *mask = call.tensors
    if not query.ndim == key.ndim == value.ndim >= 3 or key.shape[-3] != value.shape[-3]:
        return None
    batch = "abcde"[: query.ndim - 3]
    own, shared = ("(gr)", "g") if call["enable_gqa"] else ("h", "h")
    terms = [f"{batch}{own}sk", f"{batch}{shared}tk", f"{batch}{shared}tv"]
    for tensor in mask:
        labels = [*batch, own, "s", "t"][query.ndim - tensor.ndim :]
        terms += ["".join("1" if n == 1 else x for x, n in zip(labels, tensor.shape, strict=True))]
    scores = math.prod(call.result.shape[:-1]) * key.shape[-2]
    return call.emit(
        f"{','.join(terms)}->{batch}{own}sv",
        sizes={"g": key.shape[-3]} if call["enable_gqa"] else None,
        whole="tkvs" if call["is_causal"] else "tkv",  # A causal mask counts from the first query.
        combine="other",
        flops=2 * scores * (query.shape[-1] + value.shape[-1]),
    )


def dims_of(call: Call) -> set[int]:
    """Those that a call works along: all, unless it names some."""
    given, ndim = call["dims"] or call["dim"], call.first.ndim
    dims = [given] if isinstance(given, int) else given or range(ndim)
    return {dim % ndim for dim in dims} if ndim else set()


def reduce(call: Call) -> Symbol | None:
    """A mean is a sum of terms that are each divided by the whole count."""
    source, dims, dtype = call.first, dims_of(call), call.result.dtype
    if not dims:
        return None
    keeps, labels = bool(call["keepdim"]), LETTERS[: source.ndim]
    kept = "".join("1" * keeps if dim in dims else label for dim, label in enumerate(labels))
    count = math.prod(source.shape[dim] for dim in dims)

    def add_up(_: Local, x: torch.Tensor) -> torch.Tensor:
        if call.kind == "sum":
            return x.sum(list(dims), keeps, dtype=dtype)
        return x.sum(list(dims), keeps, dtype=torch.promote_types(dtype, torch.float32)) / count

    # A cast to integers is not linear.
    combine = "other" if source.is_inexact and not call.result.is_inexact else "product"
    return call.emit(f"{labels}->{kept}", [source], add_up, combine=combine)


def emit_along(call: Call, dims: Collection[int]) -> Symbol:
    """An operator that needs `dims` whole, and does the same at every place in the others."""
    source, shape = call.first, call.result.shape
    labels = result = LETTERS[: source.ndim]
    sizes = {}
    if len(shape) < source.ndim:
        result = "".join(label for dim, label in enumerate(labels) if dim not in dims)
    for dim in dims if len(shape) == source.ndim else ():
        if shape[dim] != source.shape[dim]:
            result = _views.with_dim(result, dim, labels[dim].upper())
            sizes[result[dim]] = shape[dim]
    return call.emit(
        f"{','.join(aligned(labels, tensor.ndim) for tensor in call.tensors)}->{result}",
        sizes=sizes,
        whole="".join([*(labels[dim] for dim in dims), *sizes]),
        combine="other",
        flops=max(source.numel, call.result.numel),
    )


def along(call: Call) -> Symbol | None:
    return emit_along(call, dims_of(call)) if len(call.tensors) == 1 else None


def along_last(count: Callable[[Call], int]) -> Rule:
    return lambda call: emit_along(call, range(call.first.ndim - count(call), call.first.ndim))


def pad(call: Call) -> Symbol | None:
    is_constant = call["mode"] in (None, "constant")
    return along_last(lambda call: len(call["pad"]) // 2)(call) if is_constant else None


def take_slice(call: Call) -> Symbol | None:
    return _views.take_slice(call) or along(call)


RULES: dict[str, Rule] = {
    kind: rule
    for kinds, rule in {
        "alias clone contiguous lift_fresh_copy to _to_copy type_as": cast,
        "detach": detach,
        "dropout": dropout,
        "__and__ __or__ __xor__ floor_divide masked_fill rsub where": pointwise,
        "elu gelu hardswish hardtanh leaky_relu log_sigmoid mish softplus": pointwise,
        "bmm dot matmul mm mv": matmul,
        "einsum": einsum,
        "linear": linear,
        "addmm": addmm,
        "conv1d conv2d conv3d": convolution,
        "scaled_dot_product_attention": attention,
        "mean sum": reduce,
        "softmax _softmax log_softmax _log_softmax logsumexp cumsum cumprod flip": along,
        "all any amax amin argmax argmin max min prod std var linalg_vector_norm": along,
        "argsort sort topk": along,
        "layer_norm rms_norm": along_last(lambda call: len(call["normalized_shape"])),
        "tril triu": along_last(lambda call: 2),
        "constant_pad_nd pad": pad,
        "embedding": _lookups.embedding,
        "cross_entropy_loss": _lookups.cross_entropy,
        "flatten reshape reshape_as squeeze unflatten unsqueeze": _views.reshape,
        "view view_as _unsafe_view": _views.reshape,
        "movedim mT numpy_T permute swapaxes t transpose": _views.permute,
        "broadcast_to expand expand_as": _views.expand,
        "chunk narrow select slice split split_with_sizes unbind": take_slice,
        "cat concat": _views.concatenate,
    }.items()
    for kind in kinds.split()
}


def keep_whole(call: Call, inputs: list[Symbol]) -> Symbol:
    """Every rank does all the work, which is counted as one operation for each element."""
    if len(inputs) > _views.MOST_INPUTS:
        raise tessera.UnsupportedError(
            f"{call.name} ({call.target}) has no rule, and takes {len(inputs)} tensors; the limit "
            f"is {_views.MOST_INPUTS}"
        )
    labels: dict[tuple[int, int], str] = {}  # By dimension and length.
    *terms, result = (
        "".join(labels.setdefault(key, LETTERS[len(labels)]) for key in enumerate(tensor.shape))
        for tensor in [*inputs, call.result]
    )
    call.emit(
        f"{','.join(terms)}->{result}",
        inputs,
        sizes={label: length for (_, length), label in labels.items()},
        whole="".join(labels.values()),
        combine="other",
        flops=max(1, *(tensor.numel for tensor in [*inputs, call.result])),
    )
    call.operators[0] = dataclasses.replace(call.operators[0], unknown=str(call.target))
    return call.result


def translate_call(call: Call) -> Symbol:
    """Fills in `call.operators`. The result is one of the call's inputs if it changes nothing."""
    rule = RULES.get(call.kind)
    if rule not in (cast, pointwise) and torch.Tag.pointwise in call.target.tags:
        rule = pointwise
    has_elements = call.result.numel and (call.first.numel or rule is _views.concatenate)
    return (rule(call) if rule and has_elements else None) or keep_whole(call, call.tensors)
