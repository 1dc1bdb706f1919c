"""Moves in regions under activation checkpointing, which the backward pass may run again."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from typing import Any

import torch
from torch.fx import traceback
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils.checkpoint import (
    CheckpointPolicy,
    _CachedTorchDispatchMode,
    _CachingTorchDispatchMode,
)


def policy_modes() -> list[Any]:
    """The modes through which a policy chooses the operators to save. They count every operator."""
    if not torch._C._len_torch_dispatch_stack():
        return []
    kinds = _CachingTorchDispatchMode, _CachedTorchDispatchMode
    return [mode for mode in _get_current_dispatch_mode_stack() if isinstance(mode, kinds)]


def is_tracing_region() -> bool:
    """Whether this is the body of a checkpoint or another higher-order operator.

    A body is traced several times, in different ways, and only the call stack shows them all.
    """
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(None))
    return bool(policy_modes()) or any(m.startswith("torch._higher_order_ops.") for m in modules)


@contextmanager
def never_recomputed() -> Iterator[None]:
    """For tracing an operator with an ordered effect, which the compiler fails to recompute."""
    save = CheckpointPolicy.MUST_SAVE
    with ExitStack() as undo:

        def replace(place: dict[str, Any], key: str, value: object) -> None:
            if key in place:
                undo.callback(place.__setitem__, key, place[key])
                place[key] = value

        replace(traceback.current_meta, "recompute", save)
        for mode in policy_modes():
            replace(vars(mode), "policy_fn", lambda *_, **__: save)
        yield
