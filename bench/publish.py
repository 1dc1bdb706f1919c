"""Times Publisher.publish(): beside a gather and a broadcast on Gloo, or to 1 and to all replicas.

    torchrun --standalone --nproc-per-node 4 bench/publish.py gloo [LAYERS]
    scripts/hosts --rate 400mbit 7 python bench/publish.py replicas [LAYERS]

The model has Llama's layers, in bf16. With `gloo`, half of the ranks are a trainer that cuts rows,
as FSDP does, and the rest are a tensor-parallel server. With `replicas`, rank 0 is the trainer and
every other rank is a server. The jobs share a process group only for the peer and the clock.
A figure is the median, over alternating runs, of the slowest rank's time. Every run is checked.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from tessera import Layout, Mesh, Shard
from tessera.torch import Publisher, Sharded, Subscriber

State = dict[str, Sharded]


def make_state(ranks: list[int], layers: int, width: int, *, is_server: bool) -> State:
    inner, state = width * 11 // 4, {}
    shapes = {"q": (width, width), "k": (width // 8, width), "v": (width // 8, width)}
    shapes |= {"o": (width, width), "gate": (inner, width), "up": (inner, width)}
    for layer in range(layers):
        for name, shape in (shapes | {"down": (width, inner)}).items():
            cut = Shard(1 if is_server and name in ("o", "down") else 0)
            layout = Layout(Mesh([len(ranks)], ranks), shape, [cut])
            local = torch.zeros(layout.local_shape(dist.get_rank()), dtype=torch.bfloat16)
            state[f"{layer}.{name}"] = Sharded(local, layout)
    return state


def gather_and_broadcast(state: State, trainers: Any, audience: Any) -> Callable[[int], object]:
    """The usual way, with buffers that are made once. Only the first trainer rank broadcasts."""
    rank, is_trainer = dist.get_rank(), dist.get_rank(trainers) >= 0
    wholes = {s.layout.shape: s.local.new_zeros(s.layout.shape) for s in state.values()}

    def sync(version: int) -> None:
        for local, layout in state.values():
            whole = wholes[layout.shape]
            if is_trainer:
                parts = list(whole.chunk(len(layout.mesh))) if rank == 0 else None
                dist.gather(local, parts, 0, trainers)
            if rank == 0 or not is_trainer:
                dist.broadcast(whole, 0, audience)
            if not is_trainer:
                local.copy_(whole[layout.boxes(rank)[0].slices])

    return sync


def end_of(state: State, group: Any, count: int, is_trainer: bool) -> Callable[[int], object]:
    store = dist.PrefixStore(f"{count}", dist.distributed_c10d._get_default_store())
    if is_trainer:
        return functools.partial(
            Publisher(state, store, group=group).publish, min_subscribers=count
        )
    subscriber = Subscriber(state, store, group=group)
    return lambda version: subscriber.receive()


def compare(
    state: State, is_trainer: bool, syncs: dict[str, Callable[[int], object] | None], runs: int
) -> None:
    """A rank that has no part in a sync gives None for it."""
    times: dict[str, list[float]] = {name: [] for name in syncs}
    for version, name in enumerate([*syncs] * (runs + 1), 1):
        for local, _ in state.values() if is_trainer else ():
            local.fill_(version)
        dist.barrier()
        start = time.perf_counter()
        if (sync := syncs[name]) is not None:
            sync(version)
        seconds = torch.tensor(time.perf_counter() - start)
        dist.all_reduce(seconds, dist.ReduceOp.MAX)
        times[name].append(float(seconds))
        for local, _ in state.values() if sync else ():
            assert local.amin() == version == local.amax()
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    if dist.get_rank() == 0:
        megabytes = sum(2 * torch.Size(s.layout.shape).numel() for s in state.values()) / 1e6
        for name, median in medians.items():
            print(f"{name}: {megabytes:.0f} MB in {median:.3f} s; {times[name][0]:.3f} s at first")
        first, second = medians.values()
        print(f"ratio: {second / first:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["gloo", "replicas"])
    parser.add_argument("layers", type=int, nargs="?", default=12)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    syncs: dict[str, Callable[[int], object] | None]
    if arguments.what == "gloo":
        jobs = list(range(size // 2)), list(range(size // 2, size))
        trainers, servers, audience = map(dist.new_group, (*jobs, [0, *jobs[1]]))
        is_trainer = rank in jobs[0]
        state = make_state(jobs[not is_trainer], arguments.layers, 2048, is_server=not is_trainer)
        syncs = {
            "Tessera": end_of(state, trainers if is_trainer else servers, 1, is_trainer),
            "Gloo": gather_and_broadcast(state, trainers, audience),
        }
    else:
        alone, is_trainer = dist.new_subgroups(1)[0], rank == 0
        state = make_state([rank], arguments.layers, 512, is_server=not is_trainer)
        syncs = {
            f"{count} of {size - 1} replicas": (
                end_of(state, alone, count, is_trainer) if rank <= count else None
            )
            for count in (1, size - 1)
        }
    # On one host, an executor spends its first five runs on finding the faster way to copy.
    compare(state, is_trainer, syncs, 15 if arguments.what == "gloo" else 3)
    syncs.clear()  # Closes them while rank 0 still has the store.
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
