"""Cyclic, zigzag, per-section, flat and explicit layouts, against NumPy's indexing."""

import itertools
import pickle

import numpy as np
import pytest
import tessera
from tessera import Layout, Mesh, Move, Placement, Plan, Ranges, Shard

WHOLE = np.arange(40 * 10, dtype=np.float32).reshape(40, 10)
ROWS, COLUMNS = np.arange(40), np.arange(10)
LINE, SQUARE = Mesh([4]), Mesh([2, 2])
BOXES = [[[(0, 5), (30, 40)]], [(5, 30), (0, 3)], [(4, 30), (3, 10)], [(0, 0)]]

# Each layout, and the rows and columns of each rank.
KINDS = [
    (
        Layout(SQUARE, WHOLE.shape, [Shard(0, cyclic=3), Shard(1, cyclic=1)]),
        [(ROWS[i == ROWS // 3 % 2], COLUMNS[j::2]) for i in (0, 1) for j in (0, 1)],
    ),
    (
        Layout(LINE, WHOLE.shape, [Shard(0, zigzag=True)]),
        [(ROWS.reshape(8, 5)[[r, 7 - r]].ravel(), COLUMNS) for r in range(4)],
    ),
    (
        Layout(Mesh([3]), WHOLE.shape, [Shard(0, sections=[32, 8], block=[4, 1])]),
        [(r, COLUMNS) for r in (np.r_[0:12, 32:35], np.r_[12:24, 35:38], np.r_[24:32, 38:40])],
    ),
    (
        Layout(SQUARE, WHOLE.shape, "S1,S1", split="flat"),
        [(ROWS, COLUMNS[3 * r : 3 * r + 3]) for r in range(4)],
    ),
    (
        Layout(LINE, WHOLE.shape, [Ranges(BOXES)]),
        [
            (np.r_[0:5, 30:40], COLUMNS),
            (ROWS[5:30], COLUMNS[:3]),
            (ROWS[4:30], COLUMNS[3:]),
            (ROWS[:0], COLUMNS),
        ],
    ),
]


@pytest.mark.parametrize(("layout", "held"), KINDS)
def test_ranges_and_copies(layout, held):
    for rank, indices in enumerate(held):
        for dim in (0, 1):
            listed = [i for pair in layout.ranges(rank, dim) for i in range(*pair)]
            assert listed == list(indices[dim])
    for copy in pickle.loads(pickle.dumps(layout)), Layout.from_json(layout.to_json()):
        assert copy == layout and hash(copy) == hash(layout)
    for placement in layout.placements:
        for copy in pickle.loads(pickle.dumps(placement)), Placement.from_text(str(placement)):
            assert copy == placement and type(copy) is type(placement)


def test_every_pair_moves_at_the_floor():
    def body(context):
        for (source, before), (target, after) in itertools.product(KINDS, repeat=2):
            have, want = (
                WHOLE[np.ix_(*held[context.rank])] if context.rank < len(held) else WHOLE[:0]
                for held in (before, after)
            )
            got, move = np.zeros_like(want), Move(source, target)
            context.reshard([move], [have if have.size else None], [got if got.size else None])
            np.testing.assert_array_equal(got, want)
            assert Plan([move]).traffic(context.rank).recv_bytes == np.setdiff1d(want, have).nbytes

    tessera.launch_threads(4, body, tessera.Options(timeout=20))


def test_fields():
    cyclic, heads = Shard(0, cyclic=3), Shard(0, sections=[32, 8], block=[4, 1])
    assert (cyclic.cyclic, cyclic.block, cyclic.zigzag) == (3, 1, False)
    assert (heads.block, heads.sizes, heads.cyclic) == ((4, 1), (), 0)
    assert Shard(0, zigzag=True).zigzag
    ranges = Ranges([[None, (0, 2)], [(0, 1), [(2, 3), (5, 6)]]])
    assert ranges.ranges == ((None, ((0, 2),)), (((0, 1),), ((2, 3), (5, 6))))
    assert Ranges(ranges.ranges) == ranges


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Shard(0, cyclic=-1), "negative"),
        (lambda: Shard(0, cyclic=2, zigzag=True), "excludes"),
        (lambda: Shard(0, zigzag=True, block=2), "excludes"),
        (lambda: Shard(0, sections=[4, 4], block=[2]), "1 entries for 2 sections"),
        (lambda: Shard(0, sizes=[4, 4], block=[2, 2]), "excludes block"),
        (lambda: Ranges([[(0, 4)], []]), "coordinate 1 needs a range"),
        (lambda: Ranges([[(0, 4), []]]), "neither"),
        (lambda: Ranges([(0, 4)]), "neither"),
        (lambda: Layout(Mesh([1]), [8], [Ranges([[(0, 4)]])]), "leave out 4"),
        (lambda: KINDS[0][0].dims_mapping, "not plain"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(tessera.InvalidError, match=message):
        make()


def test_partial_on_zero():
    move = Move(Layout(Mesh([2]), [2], "S0"), Layout(Mesh([2]), [2], "P"))

    def body(context):
        target = np.empty(2, np.float32)
        context.reshard([move], [np.float32([context.rank + 1])], [target], partial_on_zero=True)
        return list(target)

    assert tessera.launch_threads(2, body) == [[1, 2], [0, 0]]
    assert Plan([move]).steps == ()
    assert pickle.loads(pickle.dumps(Plan([move], partial_on_zero=True))).steps == ("exchange",)
