"""Random redistributions and their gradients, against DTensor's."""

import random

import pytest
import torch
from tensors import (
    MESHES,
    PART_MESHES,
    assert_same,
    mesh_of,
    random_dtensor,
    random_placements,
    random_shape,
    split,
    values,
    whole_of,
)
from tessera.torch import layout_of, redistribute
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard


def test_values(transport):
    rng = random.Random(transport)
    for seed in range(50):
        mesh, shape = mesh_of(rng.choice(MESHES)), random_shape(rng)
        op = rng.choice(["sum", "avg", "max", "min", "product"])
        source = random_dtensor(shape, mesh, random_placements(rng, mesh, len(shape), op), seed)
        target = random_placements(rng, mesh, len(shape), op=None)
        assert_same(redistribute(source, mesh, target), source.redistribute(mesh, target))


def test_gradients():
    rng = random.Random(2)
    for seed in range(50):
        mesh, shape = mesh_of(rng.choice(MESHES)), random_shape(rng)
        placements = random_placements(rng, mesh, len(shape))
        source = random_dtensor(shape, mesh, placements, seed).requires_grad_()
        target = random_placements(rng, mesh, len(shape), op=None)
        incoming = random_dtensor(shape, mesh, random_placements(rng, mesh, len(shape)), seed + 1)
        (actual,) = torch.autograd.grad(redistribute(source, mesh, target), source, incoming)
        (expected,) = torch.autograd.grad(source.redistribute(mesh, target), source, incoming)
        assert actual.placements == expected.placements
        assert torch.equal(actual.full_tensor(), expected.full_tensor())


def test_any_mesh_to_any_mesh_and_into_partial(transport):
    """DTensor refuses most of these, but can read both sides."""
    rng = random.Random(transport)
    meshes = [mesh_of(ranks) for ranks in MESHES + PART_MESHES]
    for seed in range(25):
        (before, after), shape = rng.choices(meshes, k=2), random_shape(rng)
        ops = rng.choices(["sum", "avg", "max", "min", "product"], k=2)
        if before.size() == 3 or after.size() == 3:
            ops = ["sum" if op == "avg" else op for op in ops]  # Thirds are not exact.
        placements = random_placements(rng, before, len(shape), ops[0])
        source = random_dtensor(shape, before, placements, seed).requires_grad_()
        target = random_placements(rng, after, len(shape), ops[1])
        result = redistribute(source, after, target)
        assert (result.device_mesh, result.placements) == (after, tuple(target))
        assert torch.equal(whole_of(result), whole_of(source))

        incoming = random_dtensor(shape, after, random_placements(rng, after, len(shape)), seed + 1)
        (gradient,) = torch.autograd.grad(result, source, incoming)
        assert gradient.device_mesh == before
        assert torch.equal(whole_of(gradient), whole_of(incoming))


@pytest.mark.parametrize("length", [1, 7, 12, 18, 24])
@pytest.mark.parametrize(
    ("ranks", "placements"),
    [
        (MESHES[0], [_StridedShard(0, split_factor=3)]),
        (MESHES[1], [_StridedShard(0, split_factor=2), Shard(0)]),
        (MESHES[1], [Shard(1), _StridedShard(0, split_factor=3)]),
    ],
)
def test_strided_shards(ranks, placements, length):
    mesh, whole = mesh_of(ranks), values([length, 4])
    strided, columns = split(whole, mesh, placements), split(whole, mesh_of(MESHES[0]), [Shard(1)])
    assert_same(redistribute(columns, mesh, placements), strided)
    assert_same(redistribute(strided, columns.device_mesh, [Shard(-1)]), columns)


def test_shard_order(rank):
    mesh, whole = mesh_of(MESHES[1]), values([8])
    source = split(whole, mesh, [Shard(0), Shard(0)])
    source._local_tensor.copy_(whole.chunk(4)[[0, 2, 1, 3][rank]])
    source._spec.shard_order = (source._spec.shard_order[0]._replace(mesh_dims=(1, 0)),)
    assert torch.equal(source.full_tensor(), whole)
    assert layout_of(source).order == (1, 0)
    result = redistribute(source.requires_grad_())
    assert_same(result, split(whole, mesh, [Replicate(), Replicate()]))
    result.backward(result.detach())
    assert_same(source.grad, source)
