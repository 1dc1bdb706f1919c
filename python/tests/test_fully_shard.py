"""The layouts of real fully_shard over tensor parallelism, uneven ones above all."""

import math
import warnings

import pytest
import tessera
import torch
import torch.distributed as dist
from jobs import run_job
from tessera.torch import WeightSync, layout_of, redistribute
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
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


@pytest.mark.parametrize(
    ("shape", "factors"), [((3, 3), [3]), ((4, 2), [2]), ((2, 3, 2), [6, 2]), ((3, 2, 2), [2, 2])]
)
def test_the_local_shapes_tell_distribute_tensor_from_fully_shard(shape, factors):
    """They split in different orders under the same placements. Wherever that moves an element,
    some rank can tell, and its layout_of() says what the layout is; or else all are warned."""
    placements = [*(_StridedShard(0, split_factor=factor) for factor in factors), Shard(0)]
    misplaced, refused, warned = set(), set(), set()
    for rank in each_rank_in_turn(math.prod(shape)):
        mesh = init_device_mesh("cpu", shape)
        for rows in range(1, 60):
            dtensor = distribute_tensor(torch.arange(rows), mesh, placements, src_data_rank=None)
            local = dtensor.to_local().tolist()
            advised = tessera.Layout(tessera.Mesh(shape), dtensor.shape, str(dtensor.placements))
            assert indices(advised, rank) == local
            try:
                with warnings.catch_warnings(record=True) as given:
                    warnings.simplefilter("always")
                    misplaced |= {rows} if indices(layout_of(dtensor), rank) != local else set()
                warned |= {rows for warning in given if "out of order" in str(warning.message)}
            except tessera.InvalidError as error:
                assert "str(dtensor.placements)" in str(error)
                refused.add(rows)
    assert refused and warned == misplaced - refused
    assert bool(warned) == (shape == (2, 3, 2))


def indices(layout, rank):
    return [i for box in layout.boxes(rank) for i in range(layout.shape[0])[box.slices[0]]]


def move_both_splits(rank, shape):
    """One spec, with the tensors of distribute_tensor and of fully_shard in turn."""
    tessera.torch.init(tessera.Options(timeout=60))
    differed = []
    for rows in 4, 7, 13, 14:
        weight = sharded_model([rows], shape)[f"columns{rows}"].weight.detach()
        mesh, placements = weight.device_mesh, weight.placements
        whole = torch.arange(1.0, 2 * rows + 1).view(rows, 2)
        copies = distribute_tensor(whole, mesh, src_data_rank=None)
        distributed = distribute_tensor(whole, mesh, placements, src_data_rank=None)
        differed += [rows] if distributed.to_local().shape != weight.to_local().shape else []
        for dtensor in distributed, weight, distributed:
            expected = dtensor.to_local().detach()
            leaf = dtensor.detach().requires_grad_()
            result = redistribute(leaf, check_once=True)
            assert torch.equal(result.to_local(), whole)
            result.backward(result.detach())
            assert leaf.grad._spec == leaf._spec
            assert torch.equal(leaf.grad.to_local(), expected)
            out = torch.zeros_like(expected)
            redistribute(distributed, mesh, placements, out=out)
            assert torch.equal(out, expected)
            target = DTensor(out.zero_(), dtensor._spec, requires_grad=False)
            served = {"plain": torch.zeros(rows, 2), "split": target}
            WeightSync({"plain": dtensor, "split": copies}, served, strict=True).run()
            assert torch.equal(served["plain"], whole) and torch.equal(out, expected)
        assert redistribute(distributed, mesh, placements).to_local().tolist() == (
            weight.to_local().tolist()
        )
    dist.barrier()
    return differed


def test_processes_move_what_distribute_tensor_made(tmp_path):
    results = run_job(tmp_path, 6, move_both_splits, (3, 2))
    assert [type(result) for result in results] == [list] * 6, "else it is an exit code"
    assert any(results)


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
