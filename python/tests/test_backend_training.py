"""PyTorch's parallel libraries on the "tessera" back end, beside the same program on Gloo."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as dcp
from jobs import run_job
from tessera.torch import WeightSync, redistribute
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


def new_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(7, 12), nn.Tanh(), nn.Linear(12, 5)).double()


def train(model, seed):
    optimiser, generator = torch.optim.SGD(model.parameters(), lr=0.1), torch.manual_seed(seed)
    for _ in range(3):
        optimiser.zero_grad()
        model(torch.randn(4, 7, generator=generator).double()).square().mean().backward()
        optimiser.step()
    return model


def weights(model):
    whole = (x.full_tensor() if hasattr(x, "full_tensor") else x for x in model.parameters())
    return [x.tolist() for x in whole]


def program(rank, directory):
    results = {}
    for hook in None, allreduce_hook:
        model = DistributedDataParallel(
            new_model(rank), bucket_cap_mb=1e-4, find_unused_parameters=hook is None
        )
        if hook:
            model.register_comm_hook(None, hook)
        results[f"DDP, hook {bool(hook)}"] = weights(train(model, rank))

    line = init_device_mesh("cpu", [4])
    grid = init_device_mesh("cpu", [2, 2], mesh_dim_names=("dp", "tp"))
    results["FSDP2"] = weights(train(fully_shard(new_model(), mesh=line), rank))
    results["HSDP"] = weights(train(fully_shard(new_model(), mesh=grid), rank))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = fully_shard(parallelize_module(new_model(), grid["tp"], plan), mesh=grid["dp"])
    results["FSDP2 and TP"] = weights(train(model, rank // 2))

    dcp.save(model.state_dict(), checkpoint_id=directory / "checkpoint")
    loaded, synced = (fully_shard(new_model(1), mesh=line) for _ in range(2))
    dcp.load(loaded.state_dict(), checkpoint_id=directory / "checkpoint")
    WeightSync(model, synced).run()
    assert weights(loaded) == weights(synced) == weights(model)

    whole = torch.arange(35.0).view(5, 7)
    x = distribute_tensor(whole * (rank == 0), grid, [Shard(0), Shard(1)])
    for placements in [Shard(1), Shard(0)], [Replicate(), Shard(1)], [Shard(0), Shard(0)]:
        moved = x.redistribute(grid, placements)
        assert torch.equal(moved.to_local(), redistribute(x, grid, placements).to_local())
        assert torch.equal(moved.full_tensor(), whole)
    terms = redistribute(x, grid, [Partial(), Partial()])
    assert torch.equal(terms.redistribute(grid, [Shard(1), Replicate()]).full_tensor(), whole)
    assert dist.get_backend(grid.get_group("tp")) == dist.get_backend()
    return results


def test_training_and_checkpoints_have_gloos_results(tmp_path):
    results = []
    for backend in "tessera", "gloo":
        (directory := tmp_path / backend).mkdir()
        results.append(run_job(directory, 4, program, directory, backend=backend))
    assert all(isinstance(found, dict) for found in results[0])
    torch.testing.assert_close(*results, rtol=0, atol=1e-14)  # Gloo adds in another order.


def compiled(rank):
    def step(x):
        total = functional.all_reduce(x, "sum", dist.group.WORLD)
        rows = functional.reduce_scatter_single(total, "max", 0, dist.group.WORLD)
        return functional.all_gather_single(rows, 0, dist.group.WORLD)

    gloo = dist.group.WORLD._get_backend(torch.device("cpu"))
    before = gloo._get_sequence_number_for_group()
    result = torch.compile(step, fullgraph=True)(torch.arange(4.0) + rank)
    return result.tolist(), gloo._get_sequence_number_for_group() - before


def test_inductor(tmp_path):
    assert run_job(tmp_path, 2, compiled, backend="tessera") == [([1, 3, 5, 7], 0)] * 2
