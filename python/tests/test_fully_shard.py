"""The layouts of real fully_shard over tensor parallelism, uneven ones above all."""

import math

import pytest
import tessera
import torch
import torch.distributed as dist
from jobs import run_job
from tessera.torch import WeightSync, layout_of, redistribute
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

ROWS = [*range(1, 34), 47, 101, 50257]


def numbered_model(row_counts):
    """No two elements of a parameter are equal."""
    layers = {f"columns{rows}": nn.Linear(2, rows) for rows in row_counts}
    model = nn.ModuleDict(layers | {"rows": nn.Linear(11, 7, bias=False)})
    for parameter in model.parameters():
        parameter.data = torch.arange(1.0, parameter.numel() + 1).view(parameter.shape)
    return model


def sharded_model(row_counts, shape):
    """The axes are dp and tp, with one for HSDP's replicas in front if there are three."""
    names = ("replicas", "dp", "tp")[-len(shape) :]
    mesh, model = init_device_mesh("cpu", shape, mesh_dim_names=names), numbered_model(row_counts)
    styles = {name: RowwiseParallel() if name == "rows" else ColwiseParallel() for name in model}
    parallelize_module(model, mesh["tp"], styles, src_data_rank=None)
    for layer in model.values():
        fully_shard(layer, mesh=mesh[names[:-1]])
    return model


def assert_holds_its_boxes(dtensor, whole, rank):
    layout, local = layout_of(dtensor), dtensor.to_local()
    parts = [whole[box.slices] for box in layout.boxes(rank)]
    assert torch.equal(local, torch.cat(parts)) if parts else local.numel() == 0, layout


def each_rank_in_turn(size):
    """Sharding takes no communication, so one process can play every rank."""
    for rank in range(size):
        dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=size)
        try:
            yield rank
        finally:
            dist.destroy_process_group()


@pytest.mark.parametrize(
    "shape",
    [(1, 3), (3, 1), (2, 2), (3, 2), (2, 3), (4, 2), (2, 4), (3, 3), (5, 2), (4, 4), (2, 3, 2)],
    ids=str,
)
def test_each_rank_holds_the_boxes_of_its_layout(shape):
    wholes = numbered_model(ROWS).state_dict()
    for rank in each_rank_in_turn(math.prod(shape)):
        for name, parameter in sharded_model(ROWS, shape).named_parameters():
            assert_holds_its_boxes(parameter, wholes[name], rank)


def test_a_strided_shard_that_is_marked_as_sections():
    """PyTorch's view operations mark theirs so."""
    whole = torch.arange(7.0)
    for rank in each_rank_in_turn(6):
        placements = [_StridedShard(0, split_factor=2), Shard(0)]
        mesh = init_device_mesh("cpu", (3, 2))
        dtensor = distribute_tensor(whole, mesh, placements, src_data_rank=None)
        dtensor._spec.use_strided_shard_as_shard_order = False
        assert_holds_its_boxes(dtensor, whole, rank)


def test_distribute_tensor_is_never_misread():
    """It splits in another order than fully_shard under the same placements. Where that moves an
    element, some rank's local shape is not its layout's, for which a move is refused."""
    placements = [_StridedShard(0, split_factor=3), Shard(0)]
    misplaced, misshapen = set(), set()
    for rank in each_rank_in_turn(9):
        mesh = init_device_mesh("cpu", (3, 3))
        for rows in range(1, 60):
            dtensor = distribute_tensor(torch.arange(rows), mesh, placements, src_data_rank=None)
            boxes, local = layout_of(dtensor).boxes(rank), dtensor.to_local().tolist()
            expected = [i for box in boxes for i in range(rows)[box.slices[0]]]
            misplaced |= {rows} if local != expected else set()
            misshapen |= {rows} if len(local) != len(expected) else set()
    assert misplaced == misshapen != set()


def move_both_ways(rank, shape):
    row_counts = [1, 2, 3, 5, 7, 9, 13, 17, 25, 50257]
    tessera.torch.init(tessera.Options(timeout=60))
    model, wholes = sharded_model(row_counts, shape), numbered_model(row_counts).state_dict()
    served = {name: torch.zeros_like(whole) for name, whole in wholes.items()}
    WeightSync(model.state_dict(), served).run()
    torch.testing.assert_close(served, wholes, rtol=0, atol=0)

    parameters = dict(model.named_parameters())
    expected = {name: -p.to_local().detach() for name, p in parameters.items()}
    WeightSync({n: -w for n, w in wholes.items()} if rank == 1 else None, parameters).run()
    for name, parameter in parameters.items():
        assert torch.equal(parameter.to_local(), expected[name])
        mesh = parameter.device_mesh
        whole = redistribute(parameter, mesh, [Replicate()] * mesh.ndim)
        assert torch.equal(whole.to_local(), -wholes[name])
        back = redistribute(whole, mesh, parameter.placements)
        back.backward(back.detach())
        for result in (back, parameter.grad):
            assert result.to_local().flatten().tolist() == expected[name].flatten().tolist()
    dist.barrier()
    return len(parameters)


@pytest.mark.parametrize("shape", [(4, 2), (3, 2), (2, 3)], ids=str)
def test_processes_move_weights_out_and_in(tmp_path, shape):
    size = math.prod(shape)
    assert run_job(tmp_path, size, move_both_ways, shape) == [21] * size
