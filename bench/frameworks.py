"""Times redistribute(), and DTensor under enable(), beside DTensor and JAX, on two ranks.

    torchrun --standalone --nproc-per-node 2 bench/frameworks.py [--json FILE] [CASES]

Every contestant starts from ordinary tensors, and its result is checked before it is timed. A
figure is the slower rank's time for one call after a barrier: the median of all calls, which are
made in rounds that alternate between the contestants. JAX drives two CPU devices from rank 0 while
rank 1 sleeps, and is credited with the faster of its ways to make each move.
"""

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tessera.torch
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

ROUNDS = 5
COLUMNS = ["tessera_out", "tessera", "enabled", "dtensor", "jax"]
Call = Callable[[], Any]


@dataclass
class Case:
    name: str
    shape: tuple[int, ...]
    source: str
    target: str

    def terms(self) -> torch.Tensor:
        """Two whole tensors: the terms of a Partial source. Any other source is the first."""
        values = torch.arange(2 * math.prod(self.shape), dtype=torch.int32) % 1021
        return values.float().view(2, *self.shape)

    def whole(self) -> torch.Tensor:
        return self.terms().sum(0) if self.source == "P" else self.terms()[0]


def read_cases(path: Path) -> list[Case]:
    rows = map(json.loads, path.read_text().splitlines())
    return [
        Case(row["name"], tuple(row["shape"]), *row["src"]["placements"], *row["dst"]["placements"])
        for row in rows
    ]


def torch_placement(text: str) -> Placement:
    return Replicate() if text == "R" else Partial() if text == "P" else Shard(int(text[1:]))


def part(whole: torch.Tensor, placement: str) -> torch.Tensor:
    return whole if placement == "R" else whole.chunk(2, int(placement[1:]))[dist.get_rank()]


def switch_for(contestant: str) -> AbstractContextManager[object]:
    return tessera.torch.enable() if contestant == "enabled" else tessera.torch.disable()


def torch_calls(case: Case, mesh: DeviceMesh) -> dict[str, Call]:
    whole = case.whole()
    local = case.terms()[dist.get_rank()] if case.source == "P" else part(whole, case.source)
    local = local.clone(memory_format=torch.contiguous_format)
    source = DTensor.from_local(local, mesh, [torch_placement(case.source)])
    target = [torch_placement(case.target)]
    expected = part(whole, case.target)
    out = DTensor.from_local(torch.zeros(expected.shape), mesh, target)
    calls: dict[str, Call] = {
        "tessera_out": partial(tessera.torch.redistribute, source, mesh, target, out=out),
        "tessera": partial(tessera.torch.redistribute, source, mesh, target),
        "enabled": partial(source.redistribute, mesh, target),
        "dtensor": partial(source.redistribute, mesh, target),
    }
    for name, call in calls.items():
        with switch_for(name):
            if not torch.equal(call().to_local(), expected):
                raise SystemExit(f"{case.name}: {name} gave a wrong result")
    return calls


def jax_calls(case: Case) -> dict[str, Call]:
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    jax.config.update("jax_num_cpu_devices", 2)
    mesh = Mesh(np.array(jax.devices("cpu")), ("x",))

    def sharding(text: str) -> Any:
        spec = [] if text == "R" else [None] * int(text[1:]) + ["x"]
        return NamedSharding(mesh, PartitionSpec(*spec))

    def reduce_terms(term: Any) -> Any:
        if case.target == "R":
            return jax.lax.psum(term[0], "x")
        return jax.lax.psum_scatter(
            term[0], "x", scatter_dimension=int(case.target[1:]), tiled=True
        )

    target = sharding(case.target)
    if case.source == "P":
        source = jax.device_put(case.terms().numpy(), sharding("S0"))
        mapped = jax.shard_map(
            reduce_terms, mesh=mesh, in_specs=PartitionSpec("x"), out_specs=target.spec
        )
        ways = [jax.jit(mapped), jax.jit(lambda terms: terms.sum(0), out_shardings=target)]
    else:
        source = jax.device_put(case.whole().numpy(), sharding(case.source))
        ways = [jax.jit(lambda array: array, out_shardings=target)]
    for way in ways:
        result = way(source)
        placed = result.sharding.is_equivalent_to(target, len(case.shape))
        if not placed or not np.array_equal(result, case.whole().numpy()):
            raise SystemExit(f"{case.name}: JAX gave a wrong result")
    return {
        f"jax{i}": partial(lambda way: way(source).block_until_ready(), way)
        for i, way in enumerate(ways)
    }


def time_calls(call: Call, count: int, barrier: Call) -> list[float]:
    """Microseconds for each call. Freeing its result is not timed."""
    times = []
    for _ in range(count):
        barrier()
        start = time.perf_counter_ns()
        result = call()
        times.append((time.perf_counter_ns() - start) / 1e3)
        del result
    return times


def settle(context: tessera.Context) -> None:
    """After JAX's turn its threads spin for a while, and rank 1 may wake on rank 0's core."""
    dist.barrier()
    for _ in range(50):
        end = time.perf_counter() + 0.002
        while time.perf_counter() < end:
            pass
        context.barrier()


def measure(case: Case, mesh: DeviceMesh, context: tessera.Context) -> dict[str, Any]:
    size = 4 * math.prod(case.shape)
    count = max(1, min(40, (20 << 20) // size))
    together = torch_calls(case, mesh)
    alone = jax_calls(case) if dist.get_rank() == 0 else {}
    times: dict[str, list[float]] = {name: [] for name in together | alone}
    for _ in range(ROUNDS):
        settle(context)
        for name, call in together.items():
            with switch_for(name):
                both = torch.tensor(time_calls(call, count, context.barrier))
            dist.all_reduce(both, dist.ReduceOp.MAX)
            times[name] += both.tolist()
        for name, call in alone.items():
            times[name] += time_calls(call, count, lambda: None)
    medians = {name: statistics.median(values) for name, values in times.items()}
    medians["jax"] = min((medians.pop(name) for name in alone), default=math.nan)
    return {"name": case.name, "bytes": size, "us": medians}


def print_row(label: str, us: dict[str, float]) -> None:
    ratios = [us[peer] / us[own] for peer in COLUMNS[3:] for own in COLUMNS[:2]]
    ratios.append(us["dtensor"] / us["enabled"])
    cells = [f"{us[column]:12.1f}" for column in COLUMNS] + [f"{r:11.1f}x" for r in ratios]
    print(f"{label:>16}", *cells, flush=True)


def print_means(rows: Sequence[dict[str, Any]]) -> None:
    print("geometric means")
    for size in sorted({row["bytes"] for row in rows}):
        group = [row["us"] for row in rows if row["bytes"] == size]
        means = {c: statistics.geometric_mean(us[c] for us in group) for c in COLUMNS}
        print_row(f"{size} B", means)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "cases", nargs="?", type=Path, default=Path(__file__).parent / "speed.jsonl"
    )
    parser.add_argument("--json", type=Path, help="write one line for each case, for chart.py")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    if dist.get_world_size() != 2:
        raise SystemExit(f"this takes 2 ranks, not {dist.get_world_size()}")
    mesh, context = DeviceMesh("cpu", [0, 1]), tessera.torch.init()
    reporting = dist.get_rank() == 0
    if reporting:
        titles = ["out=, us", "new, us", "enabled, us", "DTensor, us", "JAX, us"]
        titles += ["DTensor/out=", "DTensor/new", "JAX/out=", "JAX/new", "DTensor/enabled"]
        print(f"{'case':>16}", *(f"{title:>12}" for title in titles))
    rows = []
    for case in read_cases(arguments.cases):
        rows.append(measure(case, mesh, context))
        if reporting:
            print_row(case.name, rows[-1]["us"])
    if reporting:
        print_means(rows)
    if reporting and arguments.json:
        arguments.json.write_text("".join(json.dumps(row) + "\n" for row in rows))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
