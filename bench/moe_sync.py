"""Times WeightSync from separate experts into stacked ones, beside stacked to stacked.

    torchrun --standalone --nproc-per-node 2 bench/moe_sync.py [ROWSxCOLUMNS ...]

The model has 48 layers of 128 experts, each of three bf16 matrices: 18,432 tensors. The source is
cut on the rows of each matrix, as by FSDP, or has a run of whole experts on each rank. The target
has vLLM's tensor-parallel layout. A figure is the slower rank's median over runs that alternate
between the two syncs, whose results are first checked against each other.
"""

import statistics
import sys
import time

import tessera
import torch
import torch.distributed as dist
from tessera import Layout, Mesh, Shard
from tessera.torch import Sharded, WeightSync

LAYERS, EXPERTS, RUNS = 48, 128, 15
State = dict[str, torch.Tensor | Sharded]


def stacked(rows: int, columns: int, w13: Shard, w2: Shard) -> dict[str, Sharded]:
    mesh, state = Mesh([dist.get_world_size()]), {}
    layouts = {
        "w13_weight": Layout(mesh, [EXPERTS, 2 * rows, columns], [w13]),
        "w2_weight": Layout(mesh, [EXPERTS, columns, rows], [w2]),
    }
    for layer in range(LAYERS):
        for name, layout in layouts.items():
            local = torch.randn(layout.local_shape(dist.get_rank()), dtype=torch.bfloat16)
            state[f"model.layers.{layer}.mlp.experts.{name}"] = Sharded(local, layout)
    return state


def separate(stacks: dict[str, Sharded], by_rows: bool) -> State:
    """The same values, each matrix in memory of its own."""
    state: State = {}
    for name, (local, layout) in stacks.items():
        prefix, kind = name.rsplit(".", 1)
        parts = ["gate", "up"] if kind == "w13_weight" else ["down"]
        each = Layout(layout.mesh, [layout.shape[1] // len(parts), layout.shape[2]], [Shard(0)])
        for number, expert in enumerate(local, layout.boxes(dist.get_rank())[0].offset[0]):
            for part, matrix in zip(parts, expert.chunk(len(parts)), strict=True):
                entry = Sharded(matrix.clone(), each) if by_rows else matrix.clone()
                state[f"{prefix}.{number}.{part}_proj.weight"] = entry
    return state


def slowest(seconds: float) -> float:
    value = torch.tensor(seconds)
    dist.all_reduce(value, dist.ReduceOp.MAX)
    return float(value)


def timed(sync: WeightSync) -> float:
    dist.barrier()
    start = time.perf_counter()
    sync.run()
    return slowest(time.perf_counter() - start)


def measure(rows: int, columns: int, by_rows: bool) -> str:
    fused = Shard(1, split_factor=2)
    source = stacked(rows, columns, *((fused, Shard(1)) if by_rows else (Shard(0), Shard(0))))
    target, experts = stacked(rows, columns, fused, Shard(2)), separate(source, by_rows)
    plain = WeightSync(source, target)
    start = time.perf_counter()
    mapped = WeightSync(experts, target, mapping="vllm")
    setup = slowest(time.perf_counter() - start)
    mapped.run()
    results = [entry.local.clone() for entry in target.values()]
    plain.run()
    if not all(map(torch.equal, results, (entry.local for entry in target.values()))):
        raise SystemExit("the two syncs differ")
    times = [(timed(plain), timed(mapped)) for _ in range(RUNS)]
    base, ours = (1e3 * statistics.median(column) for column in zip(*times, strict=True))
    megabytes = LAYERS * EXPERTS * 3 * rows * columns * 2 / 2**20
    return (
        f"| {rows}x{columns} | {megabytes:.0f} | {'rows' if by_rows else 'experts'} | {base:.1f} "
        f"| {ours:.1f} | {ours / base:.2f} | {setup:.1f} |"
    )


def main() -> None:
    dist.init_process_group("gloo")
    lines = ["| Matrix | MiB | Source cut by | Stacked, ms | Separate, ms | Ratio | Set-up, s |"]
    for size in sys.argv[1:] or ["32x64", "64x128", "128x256"]:
        rows, columns = map(int, size.split("x"))
        lines += [measure(rows, columns, by_rows) for by_rows in (False, True)]
    if dist.get_rank() == 0:
        print("\n".join(lines))
    tessera.torch.shutdown()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
