#!/usr/bin/env python3
"""Time `tessera infer` on Llama-3-8B layers, beside plans written by hand.

Usage: graph_search.py PROGRAM
"""

import json
import subprocess
import sys
import tempfile
import time
from typing import Any

Case = dict[str, Any]

WEIGHTS = {
    "n1": [4096],
    "wq": [4096, 4096],
    "wk": [4096, 1024],
    "wv": [4096, 1024],
    "wo": [4096, 4096],
    "n2": [4096],
    "wg": [4096, 14336],
    "wu": [4096, 14336],
    "wd": [14336, 4096],
}
NORM = {"combine": "other", "whole": "d"}
HEADS = {"sizes": {"g": 8, "e": 128}}
# The result, the equation, the inputs, the label that Megatron cuts, and other keys.
LAYER: list[tuple[str, str, str, str, Case]] = [
    ("a", "bsd,d->bsd", "x n1", "s", NORM),
    ("q", "bsd,d(gre)->bsgre", "a wq", "g", HEADS),
    ("k", "bsd,d(ge)->bsge", "a wk", "g", HEADS),
    ("v", "bsd,d(ge)->bsge", "a wv", "g", HEADS),
    ("z", "bsgre,btge->bgrst", "q k", "g", {}),
    ("p", "bgrst->bgrst", "z", "g", {"combine": "other", "whole": "t"}),
    ("c", "bgrst,btge->bsgre", "p v", "g", {}),
    ("o", "bsgre,(gre)d->bsd", "c wo", "g", {}),
    ("r", "bsd,bsd->bsd", "x o", "s", {"combine": "sum"}),
    ("m", "bsd,d->bsd", "r n2", "s", NORM),
    ("g", "bsd,df->bsf", "m wg", "f", {}),
    ("u", "bsd,df->bsf", "m wu", "f", {}),
    ("h", "bsf,bsf->bsf", "g u", "f", {"combine": "other"}),
    ("d", "bsf,fd->bsd", "h wd", "f", {}),
    ("y", "bsd,bsd->bsd", "r d", "s", {"combine": "sum"}),
]
# The mesh, the layers, the sequences of 2,048 tokens, the limit in GiB, and the ranks of a node.
RUNS = [
    ([8], 32, 8, 0, 0),
    ([8], 32, 8, 30, 0),
    ([4, 8], 32, 32, 0, 8),
    ([4, 8], 32, 32, 30, 8),
    ([2, 4, 4, 8], 32, 256, 0, 0),
    ([2, 4, 4, 8], 32, 256, 30, 0),
    ([2, 4, 4, 8], 32, 256, 0, 8),
    ([2, 4, 4, 8], 512, 256, 0, 0),
    ([16, 32, 8], 32, 4096, 0, 8),
]


def llama(mesh: list[int], layers: int, batch: int, plan: str | None) -> Case:
    """`plan` has D for each axis that cuts the batch, and T for one that cuts as Megatron does."""
    by_batch = ["S0"] * len(mesh)
    tensors: Case = {"y-1": {"shape": [batch, 2048, 4096], "placements": by_batch}}
    graph = []
    for layer in range(layers):
        tensors |= {f"{name}{layer}": {"shape": shape} for name, shape in WEIGHTS.items()}
        for output, equation, inputs, label, keys in LAYER:
            names = [
                f"y{layer - 1}" if name == "x" else f"{name}{layer}" for name in inputs.split()
            ]
            cuts = {"cuts": plan.replace("D", "b").replace("T", label)} if plan else {}
            graph.append(
                {"output": f"{output}{layer}", "equation": equation, "inputs": names} | keys | cuts
            )
    case = {"mesh": mesh, "dtype": "bf16", "backward": True, "tensors": tensors, "graph": graph}
    return case | {"wanted": {f"y{layers - 1}": by_batch}}


def infer(program: str, case: Case, ranks_per_node: int) -> tuple[Case, float]:
    flags = ["--ranks-per-node", str(ranks_per_node)] if ranks_per_node else []
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(case, file)
        file.flush()
        start = time.perf_counter()
        done = subprocess.run(
            [program, "infer", "--json", *flags, file.name], stdout=subprocess.PIPE, check=False
        )
        return json.loads(done.stdout), time.perf_counter() - start


def estimate(result: Case) -> float:
    return float(result["compute_seconds"] + result["move_seconds"])


def main(program: str) -> None:
    print("| Mesh | Layers | Limit, GiB | Node | Search, s | Exact | DP or FSDP | Megatron |")
    print("|---|---:|---:|---:|---:|---|---:|---:|")
    for mesh, layers, batch, limit, node in RUNS:
        limited = {"memory_limit": limit << 30} if limit else {}
        best, seconds = infer(program, llama(mesh, layers, batch, None) | limited, node)
        if "error" in best:
            sys.exit(best["error"])
        cells = ["x".join(map(str, mesh)), layers, limit or "", node or "", f"{seconds:.2f}"]
        cells.append("yes" if best["exact"] else "no")
        for plan in "D" * len(mesh), "D" * (len(mesh) - 1) + "T":
            own, _ = infer(program, llama(mesh, layers, batch, plan) | limited, node)
            cells.append("refused" if "error" in own else f"{estimate(own) / estimate(best):.3f}")
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
