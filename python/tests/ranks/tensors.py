"""DTensors with known values, made and read by PyTorch alone."""

import functools

import tessera
import torch
import torch.distributed as dist
from tessera.torch import Sharded
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

MESHES = [(0, 1, 2, 3), ((0, 1), (2, 3)), ((0, 1, 2, 3),), (((0, 1),), ((2, 3),))]
PART_MESHES = [(0, 1), (2, 3), (1, 2, 3), (2,)]


@functools.cache
def mesh_of(ranks, device="cpu"):
    return DeviceMesh(device, ranks)


def values(shape, seed=0):
    """Small integers, whose sums are exact in any order."""
    return torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(seed)).float()


WHOLE = values([6, 8])


def random_shape(rng):
    return [rng.choice([1, 2, 3, 4, 5, 8, 13]) for _ in range(rng.randint(1, 3))]


def random_placements(rng, mesh, ndim, op="sum"):
    choices = [Replicate(), *map(Shard, range(ndim)), *([Partial(op)] if op else [])]
    return [rng.choice(choices) for _ in range(mesh.ndim)]


def split(whole, mesh, placements):
    return distribute_tensor(whole, mesh, placements, src_data_rank=None)


def random_dtensor(shape, mesh, placements, seed=0):
    """Each combination of Partial coordinates has a term of its own."""
    for placement, index in zip(placements, mesh.get_coordinate() or [], strict=False):
        seed = seed * 5 + index if placement.is_partial() else seed
    term = split(
        values(shape, seed), mesh, [Replicate() if p.is_partial() else p for p in placements]
    )
    local = term.to_local().clone()
    return DTensor.from_local(local, mesh, placements, shape=term.shape, stride=term.stride())


def whole_of(dtensor):
    """Collective over all ranks: the value, as DTensor reads it on the mesh's first rank."""
    first = int(dtensor.device_mesh.mesh.flatten()[0])
    whole = torch.empty(dtensor.shape, dtype=dtensor.dtype)
    if dtensor.device_mesh.get_coordinate() is not None:
        whole.copy_(dtensor.detach().full_tensor())
    dist.broadcast(whole, first)
    return whole


def assert_same(actual, expected):
    assert type(actual) is DTensor
    assert (actual.device_mesh, actual.placements) == (expected.device_mesh, expected.placements)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    local = actual.to_local()
    if expected.device_mesh.get_coordinate() is None or expected.to_local().numel() == 0:
        assert local.numel() == 0
    else:
        torch.testing.assert_close(local, expected.to_local(), rtol=0, atol=0)


NUMBERED = torch.arange(1.0, 121).view(12, 10)
OVERLAPPING = tessera.Ranges([[(0, 5)], [(3, 9), (0, 6)], [(3, 9), (4, 10)], [(8, 12)]])
LAYOUTS = {
    name: tessera.Layout(tessera.Mesh(*mesh), NUMBERED.shape, placements)
    for name, (mesh, placements) in {
        "sections": ([[4]], [tessera.Shard(0, sections=[8, 2, 2], repeat=True)]),
        "cyclic": ([[2, 2]], [tessera.Shard(0, cyclic=2), tessera.Shard(1, cyclic=3)]),
        "ragged": ([[4]], [tessera.Shard(1, sizes=[7, 0, 1, 2])]),
        "overlapping": ([[4]], [OVERLAPPING]),
        "pair": ([[2], [3, 1]], [tessera.Shard(1, zigzag=True)]),
    }.items()
}


def shard_of(whole, layout):
    if dist.get_rank() not in layout.mesh:
        return Sharded(whole.new_empty(0), layout)
    for dim in range(whole.ndim):
        indices = [i for run in layout.ranges(dist.get_rank(), dim) for i in range(*run)]
        whole = whole.index_select(dim, torch.tensor(indices, dtype=torch.int64))
    return Sharded(whole, layout)


def small_model(seed, sharded=False):
    """It has buffers, and under fully_shard uneven and empty shards."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7), nn.Linear(7, 3))
    return fully_shard(model, mesh=mesh_of(MESHES[0])) if sharded else model


def wholes_of(model):
    """Collective. Copies of a model's whole tensors."""
    entries = model.state_dict().items()
    return {n: (t.full_tensor() if isinstance(t, DTensor) else t).clone() for n, t in entries}
