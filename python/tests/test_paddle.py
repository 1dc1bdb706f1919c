"""Placements, meshes and the split of even shapes against Paddle's. No process group is made."""

import itertools
import math
import random

import numpy as np
import paddle.distributed as dist
import pytest
import tessera
from paddle.distributed.auto_parallel.placement_type import check_placements_equal, to_placements
from paddle.distributed.flex_checkpoint.dcp.utils import compute_local_shape_and_global_offset

PAIRS = [
    (dist.Replicate(), tessera.Replicate()),
    *((dist.Shard(dim), tessera.Shard(dim)) for dim in range(3)),
    *((dist.Shard(1, split_factor=n), tessera.Shard(1, split_factor=n)) for n in (1, 2, 3)),
    (dist.Partial(), tessera.Partial()),
    *(
        (dist.Partial(kind), tessera.Partial(name.removeprefix("kRed")))
        for name, kind in dist.ReduceType.__members__.items()
    ),
]


def paddle_mesh(mesh):
    return dist.ProcessMesh(np.reshape(mesh.ranks, mesh.shape), list(mesh.names))


def random_mesh(rng):
    shape = rng.choice([(2,), (4,), (2, 2), (2, 3), (3, 1, 2)])
    return tessera.Mesh(shape, rng.sample(range(6), math.prod(shape)), list("xyz"[: len(shape)]))


def paddle_box(monkeypatch, shape, mesh, placements, rank):
    monkeypatch.setattr(dist, "get_rank", lambda: rank)
    extents, offset = compute_local_shape_and_global_offset(shape, paddle_mesh(mesh), placements)
    return tessera.Box(offset, extents)


@pytest.mark.parametrize(("theirs", "ours"), PAIRS, ids=str)
def test_placement_text(theirs, ours):
    assert str(ours) == str(theirs)
    assert tessera.Placement.from_text(str(theirs)) == ours


def test_placement_equality():
    for (their_a, our_a), (their_b, our_b) in itertools.product(PAIRS, repeat=2):
        assert (our_a == our_b) == (their_a == their_b), (their_a, their_b)


def test_equality_of_placement_lists():
    mesh, some = tessera.Mesh([2, 2]), [*PAIRS[:3], PAIRS[-1]]
    lists = [chosen for n in range(3) for chosen in itertools.product(some, repeat=n)]
    for both in itertools.product(lists, repeat=2):
        a, b = (tessera.Layout(mesh, [4, 4], [ours for _, ours in side]) for side in both)
        assert (a == b) == check_placements_equal(*([p for p, _ in side] for side in both)), both


def test_mesh_text_and_equality():
    rng = random.Random(3)
    meshes = [random_mesh(rng) for _ in range(20)]
    meshes += [tessera.Mesh(mesh.shape, mesh.ranks) for mesh in meshes]
    pairs = [(mesh, paddle_mesh(mesh)) for mesh in meshes]
    for (our_a, their_a), (our_b, their_b) in itertools.product(pairs, repeat=2):
        assert str(our_a) == str(their_a)
        assert (our_a == our_b) == (their_a == their_b)


def test_dims_mappings():
    mesh = tessera.Mesh([2, 2, 2])
    for mapping in itertools.permutations([-1, -1, 0, 1], 3):
        layout = tessera.Layout.from_dims_mapping(mesh, [2, 2, 2], mapping, partial={2: "sum"})
        assert str(list(layout.placements)) == str(to_placements(mapping, paddle_mesh(mesh), [2]))


def test_even_splits(monkeypatch):
    rng = random.Random(4)
    for _ in range(300):
        mesh = random_mesh(rng)
        shape = [len(mesh) * rng.randint(1, 3) for _ in range(3)]
        placements = [rng.choice([*PAIRS[:4], PAIRS[7]])[0] for _ in mesh.shape]
        layout = tessera.Layout(mesh, shape, str(placements))
        for rank in mesh.ranks:
            expected = paddle_box(monkeypatch, shape, mesh, placements, rank)
            assert layout.boxes(rank) == (expected,), layout


def test_shard_order_belongs_to_the_layout(monkeypatch):
    mesh = tessera.Mesh([2, 3])
    placements = [dist.Shard(0, shard_order=1), dist.Shard(0, shard_order=0)]
    with pytest.raises(tessera.InvalidError, match="shard_order"):
        tessera.Layout(mesh, [12], str(placements))
    layout = tessera.Layout(mesh, [12], "S0, S0", order=[1, 0])
    for rank in mesh.ranks:
        assert layout.boxes(rank) == (paddle_box(monkeypatch, [12], mesh, placements, rank),)
