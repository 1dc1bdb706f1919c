"""Times tessera.torch.save and load beside plain writes, safetensors and DCP, in one run.

    torchrun --standalone --nproc-per-node 2 bench/checkpoints.py [--mib 1024] [FOLDER]

The weights are bf16 matrices, saved from S0 and loaded into S1. A figure is the slower rank's time
after a barrier: the median of rounds that alternate between the contestants. Each save goes to a
new folder, and each load finds its files in the page cache and is checked.
"""

import argparse
import mmap
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tessera.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

SHAPE = 4096, 4096  # 32 MiB.
State = dict[str, DTensor]


def weights(count: int, mesh: DeviceMesh, dim: int) -> State:
    whole = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0)).bfloat16()
    shard = distribute_tensor(whole, mesh, [Shard(dim)], src_data_rank=None)
    return {f"layers.{i}.weight": shard + i for i in range(count)}


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def plain_writes(state: State, folder: Path) -> None:
    """The floor: each rank's bytes in a file of its own, with no format and no checksum."""
    folder.mkdir(exist_ok=True)
    with open(folder / f"rank-{dist.get_rank()}", "wb") as file:
        for tensor in state.values():
            file.write(tensor.to_local().view(torch.uint8).numpy())
        file.flush()
        os.fsync(file.fileno())
    sync_folder(folder)


def dcp_merged(state: State, folder: Path) -> None:
    writer = dcp.HuggingFaceStorageWriter(
        str(folder), save_distributed=True, enable_consolidation=True
    )
    dcp.save(state, storage_writer=writer)


def get_slice(state: State, folder: Path) -> None:
    width = SHAPE[1] // dist.get_world_size()
    begin = width * dist.get_rank()
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in file.offset_keys():
                state[name].to_local().copy_(file.get_slice(name)[:, begin : begin + width])


Contestant = Callable[[State, Path], object]
SAVES: dict[str, Contestant] = {
    "tessera.torch.save": tessera.torch.save,
    "plain synced writes": plain_writes,
    "DCP": lambda state, folder: dcp.save(state, checkpoint_id=folder),
    "DCP, merged safetensors": dcp_merged,
    "async_save, until it returns": tessera.torch.async_save,
}
LOADS: dict[str, tuple[Contestant, str]] = {  # Each with the save whose files it reads.
    "tessera.torch.load": (tessera.torch.load, "tessera.torch.save"),
    "load, verify=False": (
        lambda s, f: tessera.torch.load(s, f, verify=False),
        "tessera.torch.save",
    ),
    "safetensors' get_slice": (get_slice, "tessera.torch.save"),
    "DCP": (lambda state, folder: dcp.load(state, checkpoint_id=folder), "DCP"),
    "load, from DCP's folder": (tessera.torch.load, "DCP"),
}


def timed(call: Contestant, state: State, folder: Path) -> float:
    dist.barrier()
    start = time.perf_counter()
    result = call(state, folder)
    seconds = torch.tensor(time.perf_counter() - start)
    if isinstance(result, tessera.torch.PendingSave):
        result.wait()
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def remove(folder: Path) -> None:
    dist.barrier()
    if dist.get_rank() == 0:
        shutil.rmtree(folder)
        sync_folder(folder.parent)


def touch_free_memory(nbytes: int) -> None:
    """A virtual machine gives idle pages back to its host, and their next use is many times slower
    than a write. This takes them back, so that a save does not pay for that by chance."""
    memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    torch.frombuffer(memory, dtype=torch.uint8)[:: mmap.PAGESIZE] = 1
    dist.barrier()
    memory.close()


def time_saves(rows: State, root: Path, rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in SAVES}
    for _ in range(rounds):
        for name, call in SAVES.items():
            touch_free_memory(3 * sum(tensor.to_local().nbytes for tensor in rows.values()))
            times[name].append(timed(call, rows, root / name))
            remove(root / name)
    return times


def time_loads(rows: State, expected: State, root: Path, rounds: int) -> dict[str, list[float]]:
    for name in sorted({writer for _, writer in LOADS.values()}):
        SAVES[name](rows, root / name)
    columns = {name: torch.zeros_like(tensor) for name, tensor in expected.items()}
    times: dict[str, list[float]] = {name: [] for name in LOADS}
    for _ in range(rounds):
        for name, (call, writer) in LOADS.items():
            times[name].append(timed(call, columns, root / writer))
            for key, tensor in columns.items():
                bits = (t.to_local().view(torch.int64) for t in (tensor, expected[key]))
                if not torch.equal(*bits):
                    raise SystemExit(f"{name} has loaded {key} wrongly")
                tensor.to_local().zero_()
    return times


def report(title: str, times: dict[str, list[float]]) -> None:
    ours = statistics.median(next(iter(times.values())))
    print(f"{title:32}{'median':>8}{'least':>8}{'most':>8}{'/ first':>9}")
    for name, each in times.items():
        median = statistics.median(each)
        print(f"{name:32}{median:8.3f}{min(each):8.3f}{max(each):8.3f}{median / ours:9.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="where to write; the temporary one by default")
    parser.add_argument("--mib", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    tessera.torch.init()
    mesh, count = DeviceMesh("cpu", list(range(dist.get_world_size()))), max(arguments.mib // 32, 1)
    roots = [Path(tempfile.mkdtemp(dir=arguments.folder)) if dist.get_rank() == 0 else Path()]
    dist.broadcast_object_list(roots)
    rows = weights(count, mesh, 0)
    saves = time_saves(rows, roots[0], arguments.rounds)
    loads = time_loads(rows, weights(count, mesh, 1), roots[0], arguments.rounds)
    remove(roots[0])
    if dist.get_rank() == 0:
        report(f"Save {32 * count} MiB, seconds", saves)
        report("Load from S0 into S1, seconds", loads)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
