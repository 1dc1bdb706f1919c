"""The binding of the graph search."""

import gc
import threading

import numpy as np
import pytest
import tessera
from tessera import Graph, InvalidError, Layout, Mesh

LINE = Mesh([4])


def mlp(tokens, width, placement, mesh=LINE, layers=1, **options):
    graph = Graph(mesh, **options)
    graph.add_input("y0", Layout(mesh, [tokens, width], placement), "f64")
    for n in range(1, layers + 1):
        graph.add_input(f"up{n}", [width, 4 * width], "f64")
        graph.add_input(f"down{n}", [4 * width, width], "f64")
        graph.add_operator(f"h{n}", "bd,df->bf", [f"y{n - 1}", f"up{n}"])
        graph.add_operator(f"y{n}", "bf,fd->bd", [f"h{n}", f"down{n}"])
    graph.want(f"y{layers}", Layout(mesh, [tokens, width], placement))
    return graph


def placements(solution, name):
    return ",".join(p.to_text() for p in solution.tensors[name].value.layout.placements)


def test_few_tokens_take_megatrons_split():
    solution = mlp(16, 4096, "R").search()
    assert solution.exact and not solution.backward
    assert (placements(solution, "up1"), placements(solution, "down1")) == ("S1", "S0")
    assert [(i.kind, i.name, i.cuts) for i in solution.forward] == [
        ("apply", "h1", "f"),
        ("apply", "y1", "f"),
        ("move", "y1", ""),
    ]
    assert solution.forward[-1].plan.steps == ("all_reduce",)
    assert solution.max_recv_bytes == 16 * 4096 * 8 * 3 // 2
    assert solution.flops == 2 * 2 * 16 * 4096 * 4096
    assert solution.move_seconds == solution.forward[-1].seconds > 0


def test_a_memory_limit_shards_the_weights():
    graph = mlp(1 << 16, 1024, "S0", layers=4, backward=True)
    free = graph.search()
    tight = graph.search(memory_limit=free.memory_bytes - (200 << 20))
    assert tight.memory_bytes <= free.memory_bytes - (200 << 20)
    assert tight.move_seconds > free.move_seconds
    with pytest.raises(InvalidError, match="memory limit of 1000 bytes"):
        graph.search(memory_limit=1000)


@pytest.mark.parametrize(
    ("machine", "figure"),
    [
        ({"flop_rate": 1e13}, "compute_seconds"),
        ({"memory_rate": 1e11}, "compute_seconds"),
        ({"link_rate": 1e11}, "move_seconds"),
        ({"latency": 1e-5}, "move_seconds"),
        ({"ranks_per_node": 2}, "move_seconds"),
        ({"nodes": [0, 0, 1, 1], "node_rate": 1e10}, "move_seconds"),
    ],
)
def test_a_slower_machine_takes_longer(machine, figure):
    graph = mlp(16, 4096, "R")
    assert getattr(graph.search(**machine), figure) > getattr(graph.search(), figure)


def test_the_instructions_give_the_gradients_and_outlive_the_graph():
    mesh = Mesh([2, 2])
    solution = mlp(6, 5, "S0,S1", mesh, backward=True).search(flop_rate=1, latency=1e-12)
    gc.collect()
    rng = np.random.default_rng(0)
    x, up, down, dy = (rng.normal(size=shape) for shape in [(6, 5), (5, 20), (20, 5), (6, 5)])
    tensors = solution.tensors
    assert [name for name in tensors if tensors[name].is_input] == ["y0", "up1", "down1"]

    def rank_main(context):
        def part(whole, value):
            return whole[value.layout.boxes(context.rank)[0].slices].copy()

        given = [
            (tensors[n].value, whole) for n, whole in [("y0", x), ("up1", up), ("down1", down)]
        ]
        held = {v.index: part(w, v) for v, w in [*given, (tensors["y1"].result_gradient, dy)]}
        for step in solution.forward + solution.backward:
            operands = [held[v.index] for v in (step.gradient, *step.operands) if v]
            if step.kind == "move":
                result = np.empty(step.result.layout.local_shape(context.rank))
                tessera.Executor(context, step.plan, operands, [result]).run(operands, [result])
            else:
                result = np.einsum(step.equation, *operands)
            held[step.result.index] = result + (held[step.result.index] if step.accumulates else 0)
        for value, whole in [
            (tensors["y1"].result, x @ up @ down),
            (tensors["y0"].gradient, dy @ down.T @ up.T),
            (tensors["up1"].gradient, x.T @ dy @ down.T),
            (tensors["down1"].gradient, (x @ up).T @ dy),
        ]:
            np.testing.assert_allclose(held[value.index], part(whole, value))

    assert solution.max_recv_bytes > 0
    tessera.launch_threads(4, rank_main)


def test_every_keyword_reaches_the_graph():
    graph = Graph(Mesh([2, 2]), backward=True, order=[1, 0], split="balanced")
    graph.add_input("tokens", [8], "i64")
    graph.add_input("table", [64, 12], frozen=True)
    graph.add_operator("x", "b,vd->bd", ["tokens", "table"], index="v", dtype="bf16", cuts="v-")
    graph.add_operator("heads", "b(he)->bhe", ["x"], sizes={"e": 3})
    graph.add_operator(
        "top", "bhe->bh", ["heads"], whole="bhe", combine="other", reduction="max", flops=77
    )
    solution = graph.search()
    x = solution.tensors["x"].value
    assert graph.shape("heads") == (8, 4, 3)
    assert (x.dtype, placements(solution, "x"), x.is_gradient) == ("bf16", "P,R", False)
    assert (x.layout.order, x.layout.split) == ((1, 0), "balanced")
    assert (solution.forward[-1].cuts, solution.forward[-1].flops) == ("--", 77)
    assert not solution.backward


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.add_input("x", [2]), InvalidError, "another tensor has that name"),
        (lambda g: g.add_input("a\0b", [2]), InvalidError, "null character"),
        (lambda g: g.add_input("y", 2.5), TypeError, "neither a shape nor a Layout"),
        (lambda g: g.add_operator("y", "a->a", ["z"]), InvalidError, 'operator "y".*"z"'),
        (lambda g: g.add_operator("y", "a->a", ["x"] * 9), InvalidError, "9 inputs"),
        (lambda g: g.add_operator("y", "a->a", ["x"], combine="mix"), InvalidError, "mix"),
        (lambda g: g.add_operator("y", "a->a", ["x"], sizes={"ab": 1}), InvalidError, "one label"),
        (lambda g: g.add_operator("y", "(ab)->ab", ["x"], sizes={"a": 4}), InvalidError, "factor"),
        (lambda g: g.want("x", Layout(LINE, [7])), InvalidError, 'tensor "x"'),
        (lambda g: g.shape("y"), InvalidError, "no tensor is named"),
        (lambda g: g.search(link_rate=-1), InvalidError, "link_rate"),
        (lambda g: Graph(LINE, order=[0, 1]), InvalidError, "the order has 2 axes"),
    ],
)
def test_refusals(call, error, message):
    graph = Graph(LINE)
    graph.add_input("x", [6])
    with pytest.raises(error, match=message):
        call(graph)


def test_other_threads_run_during_a_search_but_cannot_change_the_graph():
    graph, refused = mlp(512, 256, "S0,R", Mesh([2, 4]), 8, backward=True), threading.Event()

    def search():
        for _ in range(1000):
            if not refused.is_set():
                graph.search()

    thread = threading.Thread(target=search)
    thread.start()
    while thread.is_alive():
        with pytest.raises(InvalidError) as caught:
            graph.add_input("y0", [1])
        if "while it is searched" in str(caught.value):
            refused.set()
    assert refused.is_set()
    graph.add_input("late", [1])
