"""Meshes, placements, layouts and plans."""

import pickle

import pytest
import tessera
from tessera import Box, InvalidError, Layout, Mesh, Move, Partial, Plan, Replicate, Shard

GRID = Mesh([2, 3], names=["dp", "tp"])
LINE = Mesh([4])
FUSED = Shard(0, sections=[8, 4, 4], block=2, repeat=True)


def test_mesh():
    mesh = Mesh([2, 2], ranks=[7, 5, 3, 1], names=["dp", "tp"])
    assert (mesh.shape, mesh.ranks, mesh.names) == ((2, 2), (7, 5, 3, 1), ("dp", "tp"))
    assert (len(mesh), 3 in mesh, 2 in mesh) == (4, True, False)
    assert (mesh.coordinate(3), mesh.coordinate(2)) == ((1, 0), None)
    assert mesh.along(1, "dp") == mesh.along(1, 0) == Mesh([2], [5, 1])
    assert mesh.select("tp", 0).ranks == (7, 3)
    assert eval(repr(mesh)).names == mesh.names


@pytest.mark.parametrize(
    ("text", "placement"),
    [
        ("R", Replicate()),
        ("S1", Shard(1)),
        ("P(max)", Partial("max")),
        ("S0(split_factor=2)", Shard(0, split_factor=2)),
        ("S0(sizes=[3,7])", Shard(0, sizes=[3, 7])),
        ("S0(sections=[8,4,4],block=2,repeat)", FUSED),
    ],
)
def test_placement_text(text, placement):
    parsed = tessera.Placement.from_text(text)
    assert (parsed, type(parsed), hash(parsed)) == (placement, type(placement), hash(placement))
    assert placement.to_text() == text
    assert tessera.Placement.from_text(repr(placement)) == placement
    assert placement != text


def test_placement_fields():
    assert (FUSED.dim, FUSED.sections, FUSED.block, FUSED.repeat) == (0, (8, 4, 4), 2, True)
    plain = tessera.Placement.from_text("S2")
    assert (plain.split_factor, plain.block, plain.sizes) == (1, 1, ())
    assert Partial("product").op == "prod"


def test_layout():
    layout = Layout(GRID, [10, 4], "S0, S0", order=[1, 0], split="balanced")
    assert layout == Layout(GRID, (10, 4), [Shard(0), "S-2"], order=[1, 0], split="balanced")
    assert layout != Layout(GRID, [10, 4], "S0, S0", split="balanced")
    assert (layout.order, layout.split, layout.num_shard) == ((1, 0), "balanced", 6)
    assert layout.dims_mapping == ((1, 0), ())
    assert layout.local_shape(4) == (1, 4)
    assert layout.boxes(4) == (Box((6, 0), (1, 4)),)
    assert Layout(LINE, [2], "S0").boxes(3) == ()
    assert [box.offset for box in Layout(LINE, [16], [FUSED]).boxes(3)] == [(6,), (10,), (14,)]


def test_layouts_from_other_forms():
    assert Layout.from_dims_mapping(GRID, [4, 6], [-1, 0], partial={1: "max"}) == Layout(
        GRID, [4, 6], "S1, P(max)"
    )
    nested = Layout(GRID, [6, 6], "S0, S0", order=[1, 0])
    assert Layout.from_dims_mapping(GRID, [6, 6], [[1, 0], []]) == nested
    assert Layout.from_partition_spec(GRID, [6, 6], [("tp", "dp"), None]) == nested


def test_parts_outlive_their_owners():
    plan = Plan([Move(Layout(Mesh([2], [4, 2]), [16], [FUSED]), Layout(LINE, [16]), name="qkv")])
    move = plan.moves[0]
    mesh, placement = move.source.mesh, move.source.placements[0]
    assert move.name == "qkv" and move == plan.moves[0] != Move(move.source, move.target)
    del plan, move
    assert (mesh.ranks, placement) == ((4, 2), FUSED)


@pytest.mark.parametrize(
    "value",
    [
        GRID,
        FUSED,
        Replicate(),
        Partial("avg"),
        Layout(GRID, [16, 3], [FUSED, "P"]),
        Move(Layout(LINE, [4], "S0"), Layout(LINE, [4]), "f32", "bf16", name="bias"),
    ],
)
def test_pickle(value):
    copy = pickle.loads(pickle.dumps(value))
    assert b"_core" not in pickle.dumps(value)
    assert (copy, hash(copy), repr(copy)) == (value, hash(value), repr(value))


def test_plan_and_cost():
    move = Move(Layout(LINE, [8, 8], "S0"), Layout(LINE, [8, 8], "S1"), "float32", "bf16")
    plan = Plan([move], ranks_per_node=2)
    assert (move.dtype, move.to_dtype, plan.steps) == ("f32", "bf16", ("all_to_all",))
    cost = plan.cost()
    assert (cost.max_recv_bytes, cost.floor_bytes, cost.total_bytes) == (24, 24, 96)
    assert cost.cross_node_bytes == Plan([move], nodes=[0, 0, 1, 1]).cost().cross_node_bytes == 64
    assert plan.traffic(1) == tessera.Traffic(
        recv_bytes=24, send_bytes=24, recv_pieces=3, send_pieces=3
    )
    assert "all_to_all" in str(plan)
    assert pickle.loads(pickle.dumps(plan)).cost() == cost


def test_backward():
    gather = Plan([Move(Layout(LINE, [8], "S0"), Layout(LINE, [8]))])
    assert gather.backward("terms").steps == ("reduce_scatter",)
    assert gather.backward("copies").steps == ()


def test_cost_on_a_cluster():
    mesh = Mesh([2048, 8])
    move = Move(Layout(mesh, [1 << 20, 4096], "S0,S1"), Layout(mesh, [1 << 20, 4096], "R,S1"), "u8")
    assert Plan([move]).cost().max_recv_bytes == 2047 * 512 * 512


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Mesh([2, 2], [0, 1, 2]), "4 positions, but 3 ranks"),
        (lambda: Mesh([2], [1, 1]), "rank 1"),
        (lambda: Mesh([2], names=["a", "b"]), "1 axes, but 2 names"),
        (lambda: Mesh([-2, -1], [0, 1]), "has size -"),
        (lambda: GRID.along(0, "pp"), "no axis 'pp'"),
        (lambda: Shard(0, split_factor=-1), "negative"),
        (lambda: Partial("median"), "median"),
        (lambda: tessera.Placement.from_text("S0,S1"), "not one placement"),
        (lambda: Layout(LINE, [4], "S1"), "dimension 1"),
        (lambda: Layout(LINE, [1] * 9), "9"),
        (lambda: Layout(GRID, [4], order=[0]), "1 axes, and the mesh 2"),
        (lambda: Layout(LINE, [4], split="round"), "round"),
        (lambda: Layout(LINE, [4]).local_shape(9), "rank 9"),
        (lambda: Layout.from_dims_mapping(GRID, [4], [0, 1]), "2 entries for 1"),
        (lambda: Layout.from_dims_mapping(GRID, [4], [[0] * 9]), "at most 8"),
        (lambda: Layout.from_dims_mapping(GRID, [4], [0], partial={9: "sum"}), "no axis 9"),
        (lambda: Layout.from_json("[]"), "."),
        (lambda: Move(Layout(LINE, [4]), Layout(LINE, [4]), "f128"), "f128"),
        (lambda: Move(Layout(LINE, [4]), Layout(LINE, [4]), "x" + "é" * 999), "xé"),
        (lambda: Plan([Move(Layout(LINE, [4]), Layout(LINE, [5]), name="bias")]), "bias"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InvalidError, match=message) as caught:
        make()
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Layout(LINE, [4], [0]),
        lambda: Plan([None]),
        lambda: Layout.from_partition_spec(GRID, [4], "dp"),
        lambda: tessera.Context.threads(1, {"timeout": 1}),
        lambda: tessera.Context(3),
    ],
)
def test_wrong_types(make):
    with pytest.raises(TypeError):
        make()
