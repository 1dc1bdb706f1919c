"""Times quantising bf16 to fp8-block, beside a copy and beside the same formula in PyTorch.

    OMP_NUM_THREADS=1 torchrun --standalone --nproc-per-node 1 bench/quantize.py
    OMP_NUM_THREADS=1 torchrun --standalone --nproc-per-node 2 bench/quantize.py

One rank quantises a matrix of 128 MiB in place. With more, it goes from shards of rows whose edges
cut blocks to shards of columns, and the peers are syncs of the same matrix in bf16. A figure is the
slower rank's median over runs that take turns. The results are first checked against each other.
"""

import ctypes
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from tessera import Layout, Mesh, Shard
from tessera.torch import Quantized, Sharded, WeightSync

ROWS, COLUMNS, BLOCK, RUNS = 8192, 8192, 128, 9


def formula(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    blocks = weight.view(-1, BLOCK, weight.shape[1] // BLOCK, BLOCK)
    scales = blocks.abs().amax((1, 3), keepdim=True).float() / 448
    values = (blocks / scales).clamp_(-448, 448).to(torch.float8_e4m3fn)
    return values.view(weight.shape), scales.squeeze((1, 3))


def medians(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(RUNS):
        for name, run in contenders.items():
            dist.barrier()
            begin = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - begin)
    slowest = torch.tensor([statistics.median(own) for own in times.values()])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return dict(zip(times, slowest.tolist(), strict=True))


def check(target: Quantized, weight: torch.Tensor) -> None:
    for part, expected in zip(target, formula(weight), strict=False):
        assert isinstance(part, Sharded)
        assert torch.equal(part.local.view(torch.uint8), expected.view(torch.uint8))


def main() -> None:
    dist.init_process_group("gloo")
    size, rank = dist.get_world_size(), dist.get_rank()
    sizes = [ROWS // size + (size - 1 if r == 0 else -1) * 10 for r in range(size)]
    by_rows = Layout(Mesh([size]), [ROWS, COLUMNS], [Shard(0, sizes=sizes)])
    by_columns = Layout(Mesh([size]), [ROWS, COLUMNS], [Shard(1, block=BLOCK)])
    source = {"w": Sharded(torch.randn(by_rows.local_shape(rank)).bfloat16(), by_rows)}
    wide = torch.zeros(by_columns.local_shape(rank), dtype=torch.bfloat16)
    target = Quantized.empty(by_columns, "fp8-block")
    plain = WeightSync(source, {"w": Sharded(wide, by_columns)})
    quantizing = WeightSync(source, {"w": target})
    plain.run()
    quantizing.run()
    check(target, wide)

    contenders: dict[str, Callable[[], object]] = {"Tessera, to fp8-block": quantizing.run}
    if size == 1:
        address = source["w"].local.data_ptr()
        contenders["memcpy"] = lambda: ctypes.memmove(wide.data_ptr(), address, wide.nbytes)
        contenders["PyTorch"] = lambda: formula(wide)
    else:
        contenders["Tessera, to bf16"] = plain.run
        contenders["The same, then PyTorch"] = lambda: (plain.run(), formula(wide))  # type: ignore[func-returns-value]
    times = medians(contenders)
    if rank == 0:
        first = next(iter(times.values()))
        for name, seconds in times.items():
            print(f"{name:24}{seconds * 1e3:8.1f} ms{seconds / first:8.2f}x")
    if size > 1:
        ratio = quantizing.traffic.recv_bytes / plain.traffic.recv_bytes
        print(f"rank {rank} received {ratio:.4f}x the bytes of the bf16 sync")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
