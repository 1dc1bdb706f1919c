"""Tied targets, replicas and strict=True."""

import random

import pytest
import tessera
import torch
from tensors import MESHES, PART_MESHES, WHOLE, mesh_of, random_placements, split, values
from tessera.torch import Sharded, WeightSync
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

DIFFER = "targets a and b are the same memory, but their sources"


def tied():
    return dict.fromkeys("ab", torch.zeros(6, 8))


def test_tied_targets_need_equal_sources(transport):
    """Whatever the two layouts, one changed element is found before anything is written."""
    rng = random.Random(transport)
    meshes = [mesh_of(ranks) for ranks in MESHES + PART_MESHES]
    for _ in range(8):
        sides = [(m, random_placements(rng, m, 2, op=None)) for m in rng.choices(meshes, k=2)]
        changed = WHOLE.clone()
        changed[rng.randrange(6), rng.randrange(8)] += 1
        a, b, wrong = (
            split(w.clone(), *sides[i]) for i, w in [(0, WHOLE), (1, WHOLE), (1, changed)]
        )
        target = tied()
        with pytest.raises(tessera.MismatchError, match=DIFFER):
            WeightSync({"a": a, "b": wrong}, target)
        sync = WeightSync({"a": a, "b": b}, target)
        sync.run()
        a.to_local().neg_()
        b.to_local().copy_(-wrong.to_local())
        with pytest.raises(tessera.MismatchError, match=DIFFER):
            sync.run()
        assert torch.equal(target["b"], WHOLE)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.float8_e5m2, torch.bfloat16, torch.int64, torch.complex128]
)
def test_the_same_elements_in_another_order_differ(line, dtype):
    whole = values([1200, 1000]).relu().to(dtype)  # Each shard is hashed in several pieces.
    target = dict.fromkeys("ab", torch.zeros_like(whole))
    a = split(whole, line, [Shard(0)])
    WeightSync({"a": a, "b": whole.t().contiguous().t()}, target)
    with pytest.raises(tessera.MismatchError, match=DIFFER):
        WeightSync({"a": a, "b": torch.cat([whole[600:], whole[:600]])}, target)


def test_real_ties(rows, rank):
    for source in [{"a": rows}, {"b": rows}, {"b": rows, "a": rows}]:
        target = tied() if rank % 2 else dict(reversed(tied().items()))
        sync = WeightSync(source, target)
        sync.run()
        assert len(sync.plan.moves) == 1
        assert torch.equal(target["a"], WHOLE)


def test_a_server_with_ties_beside_one_without(rows, rank):
    target = tied() if rank < 2 else {name: torch.zeros(6, 8) for name in "ab"}
    WeightSync({"a": rows, "b": rows.clone()}, target).run()
    assert all(torch.equal(tensor, WHOLE) for tensor in target.values())
    with pytest.raises(tessera.MismatchError, match=DIFFER):
        WeightSync({"a": rows, "b": -rows}, target)


def test_tied_sources_that_part(columns):
    sync = WeightSync({"a": columns, "b": columns}, tied())
    sync.run({"a": columns, "b": columns.clone()})
    with pytest.raises(tessera.InvalidError, match=DIFFER):
        sync.run({"a": columns, "b": columns + 1})


def test_a_source_that_is_only_compared_must_fit_its_layout(rows, rank):
    layout = tessera.Layout(tessera.Mesh([4]), [6, 8])
    with pytest.raises(tessera.Error, match=r"b: the source has shape \(8,\)"):
        WeightSync({"a": rows, "b": Sharded(WHOLE[0] if rank == 2 else WHOLE, layout)}, tied())


def test_targets_that_overlap_but_are_not_tied():
    square = torch.zeros(4, 4)
    with pytest.raises(tessera.InvalidError, match="overlap"):
        WeightSync(dict.fromkeys("ab", values([4, 4])), {"a": square, "b": square.t()}).run()


def test_terms_are_not_taken_for_the_tensor(line):
    def terms(op):
        return DTensor.from_local(WHOLE.clone(), line, [Partial(op)])

    with pytest.raises(tessera.MismatchError, match=DIFFER):
        WeightSync({"a": terms("sum"), "b": terms("max")}, tied())
    target = tied()
    WeightSync({"a": terms("sum"), "b": terms("sum")}, target).run()
    assert torch.equal(target["b"], 4 * WHOLE)


def test_sources_of_one_name_with_different_shapes(rank):
    source = {"w": torch.ones(3 if rank == 2 else 4), "unused": torch.ones(rank)}
    with pytest.raises(tessera.MismatchError, match=r"w has shape \(4,\) on rank 0, but \(3,\) on"):
        WeightSync(source, {"w": torch.zeros(4)})


def test_strict_refuses_a_source_with_no_target(rows, rank):
    source, target = {"w": rows, "step": 3, "extra": rows + 1}, {"w": torch.zeros(6, 8)}
    with pytest.raises(tessera.InvalidError, match="no rank has a target for the source extra$"):
        WeightSync(source, target, strict=True)
    with pytest.raises(tessera.MismatchError, match="rank 0 and rank 3 differ in strict"):
        WeightSync(source, target, strict=rank == 3)
    del source["extra"]
    WeightSync(source, target, strict=True).run()
    assert torch.equal(target["w"], WHOLE)


@pytest.mark.parametrize(
    ("before", "after", "refused"),
    [
        (torch.float32, torch.int8, True),
        (torch.bfloat16, torch.int64, True),
        (torch.float32, torch.bool, True),
        (torch.bfloat16, torch.float8_e4m3fn, True),
        (torch.float8_e4m3fn, torch.float8_e5m2, True),
        (torch.float8_e4m3fn, torch.float8_e4m3fn, False),
        (torch.float8_e4m3fn, torch.bfloat16, False),
        (torch.float32, torch.bfloat16, False),
        (torch.int64, torch.int8, False),
    ],
)
def test_strict_casts(before, after, refused):
    source, target = {"w": WHOLE.to(before)}, {"w": torch.zeros(6, 8, dtype=after)}
    if refused:
        with pytest.raises(tessera.InvalidError, match="w: strict=True refuses a cast from"):
            WeightSync(source, target, strict=True)
    WeightSync(source, target, strict=not refused).run()
    assert torch.equal(target["w"].float(), source["w"].to(after).float())


def repeated_heads(rank):
    """Rank 3's own column adjoins those that all ranks have."""
    placement = tessera.Shard(1, sections=[4, 1, 1, 1, 1], repeat=True)
    layout = tessera.Layout(tessera.Mesh([4]), [6, 8], [placement])
    return Sharded(torch.cat([WHOLE[box.slices] for box in layout.boxes(rank)], 1), layout)


REPLICAS = {
    "plain": lambda rank: WHOLE.clone(),
    "axis": lambda rank: split(WHOLE.clone(), mesh_of(MESHES[1]), [Replicate(), Shard(1)]),
    "meshes": lambda rank: [split(WHOLE, mesh_of(m), [Shard(0)]) for m in PART_MESHES[:2]][
        rank // 2
    ],
    "layouts": lambda rank: [split(WHOLE, mesh_of(PART_MESHES[d]), [Shard(d)]) for d in (0, 1)][
        rank // 2
    ],
    "repeat": repeated_heads,
}


@pytest.mark.parametrize("kind", REPLICAS)
def test_strict_compares_replicas_before_every_run(rank, kind):
    entry, served = REPLICAS[kind](rank), torch.zeros(6, 8)
    entry = entry if isinstance(entry, Sharded) else entry.clone()
    sync = WeightSync({"w": entry}, {"w": served}, strict=True)
    sync.run()
    assert torch.equal(served, WHOLE)
    local = entry.local if kind == "repeat" else entry if kind == "plain" else entry.to_local()
    local[-1, -1] += rank == 3
    served.zero_()
    with pytest.raises(tessera.MismatchError, match=r"replicas of the source w on .* contents"):
        sync.run()
    assert not served.any()
    with pytest.raises(tessera.MismatchError, match="replicas of the source w"):
        WeightSync({"w": entry}, {"w": served}, strict=True)
    WeightSync({"w": entry}, {"w": served}).run()
