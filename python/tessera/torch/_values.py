"""The plain values of a checkpoint, such as an optimiser's options, as one tree in JSON.

What JSON lacks is an object with one key that names the type: {"tuple": [0.9, 0.999]}.
"""

import base64
import collections
import contextlib
import functools
import json
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

import tessera

FORMAT, VERSION = "tessera.torch", 1


class Stored:
    """Marks the place of a tensor, whose name is the path to it."""


STORED = Stored()


class Unreadable(NamedTuple):
    """Marks the place of a value that could not be read."""

    error: Exception


class ByRank(dict[Any, Any]):
    """A dict whose keys differed among the ranks. A load gives each rank those that it asks for."""


def join(name: str, key: object) -> str:
    return f"{name}.{key!s}" if name else str(key)


def has_tensors(tree: object) -> bool:
    if isinstance(tree, Mapping):
        return any(map(has_tensors, tree.values()))
    return any(map(has_tensors, tree)) if isinstance(tree, list | tuple) else tree is STORED


def readable(tree: Any) -> Any:
    """The tree, unless it holds a value that could not be read."""
    if isinstance(tree, Unreadable):
        raise tree.error
    if isinstance(tree, Mapping | list):
        for item in tree.values() if isinstance(tree, Mapping) else tree:
            readable(item)
    return tree


def encode(value: Any, name: str = "") -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else {"float": str(float(value))}
    if isinstance(value, Mapping):
        kind = {collections.Counter: "counter", ByRank: "by_rank"}.get(type(value), "dict")
        return {kind: [[encode(k, name), encode(v, join(name, k))] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [encode(item, join(name, index)) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, set):
        return {"set": sorted((encode(item, name) for item in value), key=repr)}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, torch.dtype | torch.device):
        return {type(value).__name__: str(value).removeprefix("torch.")}
    if getattr(value, "shape", None) == () and hasattr(value, "item"):  # NumPy's other scalars.
        return encode(value.item(), name)
    if value is STORED:
        return {"tensor": None}
    raise TypeError(
        f"{name}: a {type(value).__name__} cannot be saved, since a checkpoint holds no pickle; "
        "give tensors, numbers, strings, bytes, and dicts, lists or tuples of them"
    )


def decode_pairs(pairs: Any) -> dict[Any, Any]:
    return {decode(key): decode(value) for key, value in pairs}


DTYPES = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
DECODERS: dict[str, Callable[[Any], object]] = {
    "float": float,
    "dict": decode_pairs,
    "counter": lambda pairs: collections.Counter(decode_pairs(pairs)),
    "by_rank": lambda pairs: ByRank(decode_pairs(pairs)),
    "tuple": lambda items: tuple(map(decode, items)),
    "set": lambda items: set(map(decode, items)),
    "bytes": lambda text: base64.b64decode(text, validate=True),
    "dtype": DTYPES.__getitem__,
    "device": torch.device,
    "tensor": lambda _: STORED,
}


@functools.cache
def torch_dtypes() -> dict[str | None, torch.dtype]:
    """By Tessera's names."""
    scalar = tessera.Layout(tessera.Mesh([1]), [])
    found: dict[str | None, torch.dtype] = {}
    for dtype in set(DTYPES.values()):
        with contextlib.suppress(tessera.Error):
            found[tessera.Move(scalar, scalar, dtype).dtype] = dtype
    return found


def decode(document: Any) -> Any:
    if isinstance(document, dict):
        ((kind, content),) = document.items()
        return DECODERS[kind](content)
    return list(map(decode, document)) if isinstance(document, list) else document


def to_text(tree: Any) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION, "state": encode(tree)})


def from_text(text: str | None, path: str) -> Any:
    """A program in C may have saved other text, which gives no values."""
    if text is None or not text.startswith(f'{{"format": "{FORMAT}"'):
        return {}
    try:
        document = json.loads(text)
        version = document["version"]
        tree = dict(decode(document["state"])) if version == VERSION else None
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise tessera.InvalidError(f"the values in {path} cannot be read: {error!r}") from None
    if tree is None:
        raise tessera.UnsupportedError(
            f"the values in {path} have version {version}, not {VERSION}"
        )
    return tree


def merge(trees: Mapping[int, Any], name: str = "") -> Any:
    """One tree from those of some ranks, which must agree wherever they have the same name."""
    (first_rank, first), *others = trees.items()
    expected = encode(first)
    differing = [rank for rank, tree in others if encode(tree) != expected]
    if not differing:
        return first
    values = list(trees.values())
    if all(isinstance(tree, Mapping) for tree in values):
        keys = dict.fromkeys(key for tree in values for key in tree)
        kind = dict if all(len(tree) == len(keys) for tree in values) else ByRank
        return kind(
            (
                key,
                merge({r: tree[key] for r, tree in trees.items() if key in tree}, join(name, key)),
            )
            for key in keys
        )
    if all(isinstance(tree, list) for tree in values):
        if name.endswith(".params") and all(isinstance(p, str) for tree in values for p in tree):
            return list(dict.fromkeys(p for tree in values for p in tree))  # Of pipeline stages.
        if all(len(tree) == len(first) for tree in values):
            return [
                merge({rank: tree[index] for rank, tree in trees.items()}, join(name, index))
                for index in range(len(first))
            ]
    raise differ(name, first_rank, differing[0])


def differ(name: str, rank: int, other: int) -> tessera.MismatchError:
    return tessera.MismatchError(
        f"rank {rank} and rank {other} differ in {name}, and a checkpoint has one value for each "
        "name; give a shard as a DTensor or a Sharded, and put what each rank has of its own under "
        "a key of its own"
    )
