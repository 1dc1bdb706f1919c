"""The estimated time of a Llama-3-8B training step, in Tessera's layouts and in hand-written ones.

    python bench/llama_plans.py [--layers 32] [--batch 8] [--tokens 1024] [--mesh 8 --mesh 2x4]

Nothing runs: the model is exported on the meta device, and every plan is priced by the same cost
model. A hand-written plan fixes each parameter's placements and the label that each mesh axis cuts
in each operator. The search still picks its cheapest moves, and whether to gather a weight twice.
The exit status is 1 if such a plan beats Tessera's.
"""

import argparse
import itertools
import re
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import tessera
import torch
from tessera.torch import choose_layouts
from tessera.torch._calls import Operator, Symbol
from tessera.torch._model_layouts import build_graph, given_layouts
from tessera.torch._programs import Translation
from torch import nn

LLAMA_3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
# The dimension of each weight that Megatron cuts.
MEGATRON = {"embed_tokens": 0, "lm_head": 0, "o_proj": 1, "down_proj": 1}
MEGATRON |= dict.fromkeys(["q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"], 0)
# What an axis does. A plan has one for each axis. "sequence" is Megatron with sequence parallelism.
STYLES = "data", "fsdp", "megatron", "sequence"


class Loss(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.model(tokens, labels=tokens, use_cache=False).loss


def export_llama(layers: int, batch: int, tokens: int) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=layers, **LLAMA_3_8B)).bfloat16()
        example = torch.zeros(batch, tokens, dtype=torch.int64)
    return torch.export.export(Loss(model), (example,))


def megatron_dim(parameter: str) -> int | None:
    return MEGATRON.get(parameter.split(".")[-2])


def dims_of(op: Operator) -> list[list[str]]:
    """For each input and then the result, the labels of each dimension."""
    terms = re.split(",|->", op.equation)
    return [[dim.strip("()") for dim in re.findall(r"\(.*?\)|\w", term)] for term in terms]


def follow(translation: Translation, style: str) -> dict[Symbol, str]:
    """The label that one axis cuts in each operator, as the cut passes from inputs to results."""
    if style in ("data", "fsdp"):
        cut_dims = dict.fromkeys(translation.tensor_arguments, 0)
    else:
        weights = {symbol: megatron_dim(name) for name, symbol in translation.state.items()}
        cut_dims = {symbol: dim for symbol, dim in weights.items() if dim is not None}
    cuts, state = {}, set(translation.state.values())
    for op in translation.operators:
        *terms, result = dims_of(op)
        inputs = sorted(zip(op.inputs, terms, strict=True), key=lambda pair: pair[0] not in state)
        labels = [term[cut_dims[symbol]][0] for symbol, term in inputs if symbol in cut_dims]
        cuts[op.result] = label = labels[0] if labels else "-"
        kept = [dim for dim, own in enumerate(result) if label in own]
        if kept:
            cut_dims[op.result] = kept[0]
        elif style == "sequence" and labels and op.result.ndim == 3:
            cut_dims[op.result] = 1
    return cuts


def weight_layout(mesh: tessera.Mesh, symbol: Symbol, styles: Sequence[str]) -> tessera.Layout:
    """FSDP cuts the dimension that Megatron leaves whole."""
    dim = megatron_dim(symbol.name)
    other = 1 if dim == 0 and {"megatron", "sequence"} & {*styles} else 0
    dims = {"data": None, "fsdp": other, "megatron": dim, "sequence": dim}
    return tessera.Layout(
        mesh, symbol.shape, ["R" if dims[s] is None else f"S{dims[s]}" for s in styles]
    )


def price(
    translation: Translation, mesh: tessera.Mesh, styles: Sequence[str], **options: Any
) -> tessera.Solution | None:
    """None if the plan does not fit the memory limit."""
    layouts = given_layouts(translation, mesh, {}, None)
    layouts |= {symbol: weight_layout(mesh, symbol, styles) for symbol in translation.trainable}
    by_axis = [follow(translation, style) for style in styles]
    cuts = {op.result: "".join(axis[op.result] for axis in by_axis) for op in translation.operators}
    try:
        return build_graph(translation, mesh, True, layouts, cuts).search(**options)
    except tessera.InvalidError as error:
        if "memory limit" not in str(error):
            raise
    return None


def compare(
    program: Any, mesh: tessera.Mesh, **options: Any
) -> Iterator[tuple[str, tessera.Solution | None]]:
    """Tessera's plan, then the others."""
    yield "tessera", choose_layouts(program, mesh, backward=True, **options).solution
    translation = Translation(program)
    for styles in itertools.product(STYLES, repeat=len(mesh.shape)):
        yield " x ".join(styles), price(translation, mesh, styles, **options)


def seconds(solution: tessera.Solution) -> float:
    return solution.compute_seconds + solution.move_seconds


def report(program: Any, mesh: tessera.Mesh, **options: Any) -> bool:
    """Prints a table. Says whether Tessera's plan is the quickest."""
    print(f"{'':22}{'estimated ms':>14}{'received GiB':>14}{'memory GiB':>12}{'search s':>10}")
    times, start = [], time.perf_counter()
    for name, found in compare(program, mesh, **options):
        row = f"{'does not fit':>14}"
        if found:
            times.append(seconds(found))
            row = f"{times[-1] * 1e3:14.1f}{found.max_recv_bytes / 2**30:14.2f}"
            row += f"{found.memory_bytes / 2**30:12.2f}{time.perf_counter() - start:10.1f}"
        print(f"{name:22}{row}", flush=True)
        start = time.perf_counter()
    return times[0] <= min(times) * (1 + 1e-9)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=1024, help="in one sequence")
    parser.add_argument("--mesh", action="append", help="8 and 2x4 by default")
    parser.add_argument("--limit", type=float, action="append", help="in GiB; 0 and 17 by default")
    arguments = parser.parse_args()
    program, wins = export_llama(arguments.layers, arguments.batch, arguments.tokens), True
    for text in arguments.mesh or ["8", "2x4"]:
        mesh = tessera.Mesh([int(size) for size in text.split("x")])
        for limit in arguments.limit or [0, 17]:
            print(f"\nmesh {text}, its last axis within a node; limit in GiB: {limit or 'none'}")
            options = {"memory_limit": int(limit * 2**30), "ranks_per_node": mesh.shape[-1]}
            wins &= report(program, mesh, **options)
    return 0 if wins else 1


if __name__ == "__main__":
    sys.exit(main())
