"""Every rank runs these tests, in step: torchrun --nproc-per-node 4 -m pytest python/tests/ranks"""

import datetime
import gc
import os
import sys

import pytest
import tessera
import tessera.torch
import torch.distributed as dist
from tensors import MESHES, WHOLE, mesh_of, split
from torch.distributed.tensor import Shard

TRANSPORTS = {
    "peer-memory": {},
    "process-group": {"peer_memory": False, "max_message_bytes": 256},
    "two-nodes": {"ranks_per_node": 2},
}


def pytest_runtest_logreport(report):
    """The other ranks would wait for one that has failed, so it leaves and torchrun stops them."""
    if report.failed:
        heading = f"FAILED on rank {os.environ['RANK']}: {report.nodeid}"
        print("", heading, report.longreprtext, sep="\n", file=sys.__stderr__, flush=True)
        os._exit(1)


@pytest.fixture(scope="session", autouse=True)
def process_group():
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    assert dist.get_world_size() == 4
    yield
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """Else each full collection, and each search for a tensor's owner, walks all of the imports."""
    gc.freeze()


@pytest.fixture(autouse=True)
def fresh_contexts():
    yield
    dist.barrier()
    tessera.torch.shutdown()


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    tessera.torch.init(tessera.Options(timeout=60, **TRANSPORTS[request.param]))
    return request.param


@pytest.fixture
def rank():
    return dist.get_rank()


@pytest.fixture
def folder(tmp_path):
    """One that all ranks share, and that does not exist yet."""
    paths = [tmp_path / "checkpoint"]
    dist.broadcast_object_list(paths)
    return paths[0]


@pytest.fixture
def line():
    return mesh_of(MESHES[0])


@pytest.fixture
def rows(line):
    return split(WHOLE, line, [Shard(0)])


@pytest.fixture
def columns(line):
    return split(WHOLE, line, [Shard(1)])
