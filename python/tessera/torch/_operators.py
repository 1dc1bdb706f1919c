"""Operators that stand for moves in compiled graphs."""

from collections.abc import Callable, Sequence

import torch
from torch._library.effects import EffectType
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from tessera.torch._routes import remember
from tessera.torch._sessions import registry
from tessera.torch._spec_text import read_specs
from tessera.torch._specs import row_major_meta

Function = Callable[..., torch.Tensor]
LIBRARY = torch.library.Library("tessera", "DEF")


def define_operator(name: str, schema: str, run: Function, make_result: Function) -> Function:
    """`make_result` gives an empty tensor like the one that `run` would."""

    def trace(*arguments: object) -> torch.Tensor:
        # PyTorch stores no graph that has an ordered effect, though this operator's is all in it.
        torch.ops.higher_order.with_effects._cacheable = True
        return make_result(*arguments)

    LIBRARY.define(name + schema, tags=[torch.Tag.cudagraph_unsafe, torch.Tag.flexible_layout])
    LIBRARY.impl(name, torch._disable_dynamo(run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"tessera::{name}", trace, lib=LIBRARY)
    # Or the compiler could reorder moves on some ranks, or drop one from a rank that only sends.
    LIBRARY._register_effectful_op(f"tessera::{name}", EffectType.ORDERED)
    operator: Function = getattr(torch.ops.tessera, name).default
    return operator


def specs_for(
    text: str, shape: Sequence[int], dtype: torch.dtype, to_dtype: torch.dtype
) -> tuple[DTensorSpec, DTensorSpec]:
    """The two specs of an operator's move, through the cache."""
    registry.follow_default_group()
    key = text, tuple(shape), dtype, to_dtype
    specs: tuple[DTensorSpec, DTensorSpec] | None = registry.routes.get(key)
    if specs is None:
        metas = (row_major_meta(torch.Size(shape), kind) for kind in (dtype, to_dtype))
        specs = remember(key, read_specs(text, *metas))
    return specs
