"""Jobs of real processes over Gloo, for tests that need more than four ranks or lose one."""

import datetime
import gc
import multiprocessing
import os
import pickle

import torch.distributed as dist

# Each rank is forked from one process that has imported PyTorch.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "pytest",
        "tessera.torch",
        "torch._dynamo",
        "torch.distributed.fsdp",
        "torch.distributed.tensor.parallel",
        "transformers.models.llama.modeling_llama",
    ]
)


def run_rank(directory, rank, size, backend, body, arguments):
    gc.freeze()  # A full collection would copy the forked heap.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = dist.FileStore(str(directory / "store"), size)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
    (directory / f"result-{rank}").write_bytes(pickle.dumps(body(rank, *arguments)))


def run_job(directory, size, body, *arguments, backend="gloo"):
    """Gives what body(rank, *arguments) returns on each rank, or else the rank's exit code."""
    processes = [
        PROCESSES.Process(target=run_rank, args=(directory, rank, size, backend, body, arguments))
        for rank in range(size)
    ]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(150)
    finally:
        for process in processes:
            process.kill()
            process.join()
    paths = [directory / f"result-{rank}" for rank in range(size)]
    return [
        pickle.loads(path.read_bytes()) if path.exists() else process.exitcode
        for path, process in zip(paths, processes, strict=True)
    ]
