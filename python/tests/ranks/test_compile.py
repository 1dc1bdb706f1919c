"""redistribute() and the enabled path in whole compiled graphs."""

import pytest
import tessera
import tessera.torch
import torch
import torch.distributed as dist
from tensors import MESHES, WHOLE, assert_same, mesh_of, random_dtensor, split, values, whole_of
from tessera.torch import disable, enable, redistribute, report
from torch._dynamo.utils import counters
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts


@pytest.fixture(scope="module", autouse=True)
def one_cache_for_all_ranks(tmp_path_factory):
    """As on a real host, where a rank may find a graph that another has stored."""
    directory = [str(tmp_path_factory.mktemp("inductor"))]
    dist.broadcast_object_list(directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", directory[0])
        # These only lengthen the compilation of kernels that are so small.
        with torch._inductor.config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
            yield


@pytest.fixture(autouse=True)
def fresh_compiler():
    start_again()
    yield
    disable()


def start_again():
    """Leaves only the caches on disk."""
    torch.compiler.reset()
    counters.clear()
    report(reset=True)
    dist.barrier()
    tessera.torch.shutdown()


def whole_graph(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def with_gradient(function, source):
    source = source.detach().requires_grad_()
    result = function(source)
    result.backward(result.detach())
    return result.detach(), source.grad


def assert_like_eager(compiled, function, source):
    expected = with_gradient(function, source)
    for pair in zip(with_gradient(compiled, source), expected, strict=True):
        assert_same(*pair)


def calls_by_tessera():
    return sum(move.calls for move in report(reset=True).moves if move.path == "tessera")


def test_redistribute_under_inductor_and_from_its_cache(rows, line):
    def function(x):
        return redistribute(x * 2, line, [Shard(1)]) + 1

    for _ in range(2):
        start_again()
        assert_like_eager(whole_graph(function, "inductor"), function, rows)
    assert counters["inductor"]["fxgraph_cache_hit"] == 2
    assert not counters["inductor"]["fxgraph_cache_miss"]


def test_a_rank_that_only_sends_keeps_the_operator(rank):
    source, pair = split(WHOLE, mesh_of((0, 1)), [Shard(0)]), mesh_of((2, 3))

    def function(x):
        moved = redistribute(x, pair, [Shard(1)]).to_local()
        return moved if rank >= 2 else x.to_local()

    for _ in range(2):
        start_again()
        tessera.torch.init(tessera.Options(timeout=120))
        expected = WHOLE.chunk(2, rank // 2)[rank % 2]
        assert torch.equal(whole_graph(function, "inductor")(source), expected)
    assert counters["inductor"]["fxgraph_cache_hit"] == 1


@pytest.mark.parametrize(
    ("before", "old", "after", "new", "options"),
    [
        (MESHES[1], [Partial(), Shard(0)], MESHES[0], [Shard(-1)], {"dtype": torch.float64}),
        (MESHES[0], [Shard(0)], (2, 3), [Shard(1)], {"check_once": True}),
        ((0, 1), [Shard(1)], MESHES[0], [_StridedShard(0, split_factor=3)], {}),
        (MESHES[1], [_StridedShard(0, split_factor=2), Shard(0)], MESHES[1], None, {}),
    ],
)
def test_meshes_placements_and_options(before, old, after, new, options):
    mesh = mesh_of(after)

    def function(x):
        return redistribute(x, mesh, new, **options)

    assert_like_eager(whole_graph(function), function, random_dtensor([7, 5], mesh_of(before), old))


def test_out(rows, columns, line):
    outs = torch.zeros_like(columns), torch.zeros(2, 6).t()
    for out in outs:
        result = whole_graph(lambda x, out: redistribute(x, line, [Shard(1)], out=out))(rows, out)
        assert_same(result, columns)
    assert_same(outs[0], columns)
    assert torch.equal(outs[1], columns.to_local())


@pytest.mark.parametrize("way", ["redistribute", "enabled"])
def test_dynamic_shapes(line, way):
    def function(x):
        if way == "enabled":
            return (x * 2).redistribute(line, [Shard(1)])
        return redistribute(x * 2, line, [Shard(1)])

    enable()
    compiled = whole_graph(function, dynamic=True)
    for shape in [8, 12], [16, 20], [24, 8]:
        assert torch.equal(
            whole_of(compiled(split(values(shape), line, [Shard(0)]))), values(shape) * 2
        )
    assert counters["stats"]["unique_graphs"] == 1


def test_the_enabled_path_under_inductor_and_from_its_cache():
    """A graph that was stored without enable() is not taken for one with it, nor the reverse."""
    mesh = mesh_of(MESHES[1])
    terms = random_dtensor([5, 7], mesh, [Partial(), Shard(1)])

    def function(x):
        rows = x.redistribute(mesh, [Shard(0), Replicate()]).relu()
        return rows @ rows.t()

    expected = with_gradient(function, terms)
    for enabled, stored in (False, False), (True, False), (True, True), (False, True):
        start_again()
        with enable() if enabled else disable():
            actual = with_gradient(whole_graph(function, "inductor"), terms)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
        assert calls_by_tessera() >= 3 if enabled else not calls_by_tessera()
        assert counters["aot_autograd"]["autograd_cache_hit"] == stored


@pytest.mark.parametrize("selective", [False, True])
@pytest.mark.parametrize("move", [redistribute, lambda x, *target: x.redistribute(*target)])
def test_activation_checkpointing_in_a_graph(rows, line, move, selective):
    def contexts():
        return create_selective_checkpoint_contexts([torch.ops.aten.mm.default])

    def region(x):
        return move(x * x, line, [Shard(1)]).square()

    options = {"context_fn": contexts} if selective else {}

    def function(x):
        return checkpoint(region, x, use_reentrant=False, **options)

    enable()
    assert_like_eager(whole_graph(function), function, rows)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="regions refuse DTensors")
def test_a_nested_region_keeps_pytorchs_collectives(line, rank):
    @torch.compiler.nested_compile_region
    def region(x):
        return DTensor.from_local(x * x, line, [Partial()]).full_tensor() + 1

    def function(x):
        return region(region(x))

    local = values([3], rank)
    expected = with_gradient(function, local)
    with enable():
        torch.testing.assert_close(with_gradient(whole_graph(function), local), expected)


def test_a_compiled_graph_follows_the_switch(rows, columns, line):
    compiled = whole_graph(lambda x: x.redistribute(line, [Shard(1)]))
    for enabled in True, False, True:
        with enable() if enabled else disable():
            assert_same(compiled(rows), columns)
        assert calls_by_tessera() == enabled
    assert counters["stats"]["unique_graphs"] == 1


def test_a_graph_break_around_a_move(rows, columns, line):
    @torch.compiler.disable(recursive=False)
    def inner(x):
        return x.redistribute(line, [Shard(1)])

    with enable():
        assert_same(torch.compile(lambda x: inner(x + 1) - 1, backend="aot_eager")(rows), columns)
    assert calls_by_tessera() == 1
