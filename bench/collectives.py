"""Times the "tessera" back end beside Gloo, and each of Tessera's algorithms, in one run.

    torchrun --standalone --nproc-per-node 2 bench/collectives.py [--json FILE] [COLLECTIVES]

A size is that of the longer f32 tensor, and algBw is the size over the time. Gloo and the back end
are called through torch.distributed, and the algorithms through tessera.Group; `pairs` is written
below. Every result is checked before it is timed. A time is the slower rank's for one call in a
launch of several: the median of launches that take turns.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import tessera
import tessera.torch
import torch
import torch.distributed as dist
from tessera import Copy, Reduce

LAUNCHES = 7
LAUNCH_BYTES = 16 << 20
MOST_CALLS = 100
PERIOD = 1021
Call = Callable[[], Any]


def pairs(call: tessera.Call) -> Iterator[list[Copy | Reduce]]:
    """Recursive doubling: in round k, ranks that differ in bit k add up what they have."""
    length, held = call.blocks[-1], "input"
    for bit in range(call.size.bit_length() - 1):
        peer: Any = ("rank", call.rank ^ 1 << bit)
        mine: Any = (held, 0)
        held = "output" if (call.size.bit_length() - bit) % 2 == 0 else "scratch"
        total: Any = (held, 0)
        terms = [mine, peer] if call.rank < peer[1] else [peer, mine]
        yield [Copy(mine, peer, length), Reduce(terms, total, length)]


PAIRS = tessera.Algorithm("pairs", "all_reduce", pairs, accepts=lambda c: c.size.bit_count() == 1)


def input_of(rank: int, count: int) -> torch.Tensor:
    return ((torch.arange(count, dtype=torch.int32) + 31 * rank) % PERIOD).float()


class Case:
    """One collective at one size. Those with a single tensor work in place, as PyTorch's do."""

    def __init__(self, name: str, nbytes: int) -> None:
        rank, size = dist.get_rank(), dist.get_world_size()
        block = max(1, nbytes // 4 // size)
        count = block if name == "all_gather" else block * size
        inputs = [input_of(other, count) for other in range(size)]
        own = slice(rank * block, (rank + 1) * block)
        self.name, self.original = name, inputs[rank]
        results: dict[str, Call] = {
            "all_reduce": lambda: sum(inputs),
            "all_gather": lambda: torch.cat(inputs),
            "reduce_scatter": lambda: sum(terms[own] for terms in inputs),
            "all_to_all": lambda: torch.cat([blocks[own] for blocks in inputs]),
            "broadcast": lambda: inputs[0],
        }
        self.expected = results[name]()
        self.input = self.original.clone()
        self.in_place = name in ("all_reduce", "broadcast")
        self.output = self.input if self.in_place else torch.empty_like(self.expected)

    def through_pytorch(self, group: dist.ProcessGroup) -> Call:
        if self.in_place:
            root = [0] if self.name == "broadcast" else []
            return partial(getattr(dist, self.name), self.input, *root, group=group)
        return partial(getattr(dist, f"{self.name}_single"), self.output, self.input, group=group)

    def directly(self, group: tessera.Group, algorithm: str) -> Call:
        arrays = [self.input.numpy()] + ([] if self.in_place else [self.output.numpy()])
        return partial(getattr(group, self.name), *arrays, algorithm=algorithm)

    def can_run(self, label: str, call: Call) -> bool:
        self.output.fill_(-1)
        self.input.copy_(self.original)
        try:
            call()
        except tessera.UnsupportedError:
            return False
        if not torch.equal(self.output, self.expected):
            raise SystemExit(f"{label} gets {self.name} wrong")
        return True


def measure(case: Case, nbytes: int, ours: Any, algorithms: bool) -> dict[str, float]:
    """Microseconds for each contestant."""
    calls = {"gloo": case.through_pytorch(dist.group.WORLD), "tessera": case.through_pytorch(ours)}
    for name in ours.context.algorithms(case.name) if algorithms else ():
        calls[name] = case.directly(ours.context.group(), name)
    calls = {label: call for label, call in calls.items() if case.can_run(label, call)}
    case.input.zero_()  # Sums in place then stay finite.
    repeats = max(2, min(MOST_CALLS, LAUNCH_BYTES // nbytes))
    seconds = torch.empty(len(calls), LAUNCHES, dtype=torch.float64)
    for launch in range(LAUNCHES):
        for index, call in enumerate(calls.values()):
            call()
            dist.barrier(ours)
            began = time.perf_counter()
            for _ in range(repeats):
                call()
            seconds[index, launch] = (time.perf_counter() - began) / repeats
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return dict(zip(calls, (seconds.median(1).values * 1e6).tolist(), strict=True))


def print_row(nbytes: int, times: dict[str, float], *, heading: bool) -> None:
    algorithms = list(times)[2:]
    if heading:
        columns = ["bytes", "Gloo, us", "GB/s", "Tessera, us", "GB/s", "speed-up"]
        print("".join(f"{column:>14}" for column in columns + [f"{a}, us" for a in algorithms]))
    figures = [
        f for label in ("gloo", "tessera") for f in (times[label], nbytes / times[label] / 1e3)
    ]
    figures += [times["gloo"] / times["tessera"], *(times[name] for name in algorithms)]
    print(f"{nbytes:>14}" + "".join(f"{figure:>14.2f}" for figure in figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("collectives", nargs="*", help="also all_to_all and broadcast")
    parser.add_argument("--first", type=int, default=10, help="the first size is 2^FIRST bytes")
    parser.add_argument("--last", type=int, default=26, help="the last is at most 2^LAST")
    parser.add_argument("--step", type=int, default=1, help="each is 2^STEP times the one before")
    parser.add_argument("--ranks-per-node", type=int, default=0, help="as if on several hosts")
    parser.add_argument("--no-algorithms", action="store_true", help="only the two back ends")
    parser.add_argument("--json", type=Path, help="writes a line for each row")
    flags = parser.parse_args()
    dist.init_process_group("gloo")
    options = tessera.Options(ranks_per_node=flags.ranks_per_node)
    ours = dist.new_group(backend="tessera", pg_options=options)
    ours.context.add_algorithm(PAIRS)
    rows = []
    for name in flags.collectives or ["all_reduce", "all_gather", "reduce_scatter"]:
        speedups: list[float] = []
        for nbytes in (1 << power for power in range(flags.first, flags.last + 1, flags.step)):
            times = measure(Case(name, nbytes), nbytes, ours, not flags.no_algorithms)
            rows.append({"name": name, "ranks": ours.size(), "bytes": nbytes, "us": times})
            if ours.rank() == 0:
                print_row(nbytes, times, heading=not speedups)
            speedups.append(times["gloo"] / times["tessera"])
        if ours.rank() == 0:
            mean = statistics.geometric_mean(speedups)
            print(f"{name}: speed-up {mean:.1f} (geometric mean), at least {min(speedups):.1f}\n")
    if flags.json and ours.rank() == 0:
        flags.json.write_text("".join(json.dumps(row) + "\n" for row in rows))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
