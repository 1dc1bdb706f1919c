"""The layouts and the numbering of a Megatron Core model, read from its modules."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.nn import Module

import tessera
from tessera.torch._entries import Sharded


def layout_of(module: Any, parameter: Any, is_gated: bool) -> tessera.Layout:
    """A gated layer has on each rank that rank's gate rows, then its up rows."""
    group = getattr(module, "tp_group", None) or getattr(module, "_tp_group", None)
    ranks = [dist.get_rank()] if group is None else dist.get_process_group_ranks(group)
    shape, dim = list(parameter.shape), parameter.partition_dim
    shape[dim] *= len(ranks)
    shard = tessera.Shard(dim, split_factor=2 if is_gated else 1)
    return tessera.Layout(tessera.Mesh([len(ranks)], ranks), shape, [shard])


def entries_of(module: Any, prefix: str, first_expert: int) -> Iterator[tuple[str, Any]]:
    first_expert = getattr(module, "local_expert_indices", [first_expert])[0]
    is_gated = prefix.endswith(".linear_fc1.") and module.config.gated_linear_unit
    for key, parameter in module.named_parameters(recurse=False):
        stem = key.rstrip("0123456789")  # Grouped experts are weight0, weight1 and so on.
        name = key if stem == key else f"{stem}{first_expert + int(key[len(stem) :])}"
        if getattr(parameter, "tensor_model_parallel", False):
            yield prefix + name, Sharded(parameter, layout_of(module, parameter, is_gated))
        else:
            yield prefix + name, parameter
    for key, child in module.named_children():
        name = key
        if prefix.endswith(".layers."):
            name = str(child.layer_number - 1)
        elif prefix.endswith(".local_experts."):
            name = str(first_expert + int(key))
        yield from entries_of(child, f"{prefix}{name}.", first_expert)


def megatron_state_dict(model: Module | Sequence[Module]) -> dict[str, torch.Tensor | Sharded]:
    """The parameters of a Megatron Core model, for mapping="megatron". Local.

    Each has its layout under tensor parallelism, and the whole model's layer and expert numbers, so
    the mapping needs no offsets. `model` may be wrapped, or be a list of this rank's chunks.
    """
    entries: dict[str, torch.Tensor | Sharded] = {}
    for chunk in [model] if isinstance(model, Module) else model:
        inner = chunk
        while hasattr(inner, "module"):
            inner = inner.module
        entries.update(entries_of(inner, "", 0))
    return entries
