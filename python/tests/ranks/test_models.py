"""Exported modules in the chosen layouts, against the same modules on one rank."""

import copy
import dataclasses
import random
import warnings
import weakref

import pytest
import tessera
import torch
import torch.nn.functional as F
from tensors import MESHES, mesh_of, split, whole_of
from tessera.torch import ShardedModule, _model_layouts, _steps, choose_layouts
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

SLOW_ARITHMETIC = {"flop_rate": 1e3, "latency": 1e-9}  # So that tiny tensors are worth cutting.


class Function(nn.Module):
    """A function of float64 parameters with these shapes."""

    def __init__(self, function, *shapes):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.function = function
        self.weights = nn.ParameterList(
            torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes
        )

    def forward(self):
        return self.function(*self.weights)


def assert_agrees(sharded, module, *args):
    """In the results, and in the gradients of a weighted sum of them."""
    module.zero_grad()
    losses = []
    results = [r if isinstance(r, tuple | list) else [r] for r in (sharded(*args), module(*args))]
    for actual, expected in zip(*results, strict=True):
        torch.testing.assert_close(whole_of(actual), expected)
        if expected.requires_grad:
            weights = torch.arange(expected.numel()).view(expected.shape).to(expected.dtype).cos()
            losses += [(actual, split(weights, actual.device_mesh, actual.placements))]
            losses += [(expected, weights)]
    torch.autograd.backward(*zip(*losses, strict=True))
    for name, parameter in module.named_parameters():
        found = sharded.get_parameter(name).grad
        assert (found is None) == (parameter.grad is None), name
        if found is not None:
            torch.testing.assert_close(whole_of(found), parameter.grad)


def without_gradient(x):
    with torch.no_grad():
        y, z = x.sin(), x.contiguous()
    return x * y + z


def attend(q, k, v, **options):
    return F.scaled_dot_product_attention(q, k, v, **options)


def losses(x):
    targets = torch.tensor([2, -100, 0, 6, 6, 3])
    return [F.cross_entropy(x * 50, targets, reduction=r) for r in ("mean", "sum", "none")]


TOKENS = [[1, 4, 0], [4, 2, 3]]
CASES = {
    "linear": (lambda x, w, b: F.linear(x, w, b).relu_(), (3, 5, 6), (7, 6), (7,)),
    "addmm": (torch.addmm, (7,), (5, 6), (6, 7)),
    "matmul": (lambda a, b, v: (a @ b, a @ v, v @ b, v @ v), (3, 1, 4, 5), (2, 5, 6), (5,)),
    "einsum": (lambda a, b: torch.einsum("bij,bjk->ki", a, b), (3, 4, 5), (3, 5, 2)),
    "terms": (
        lambda a, b, c: (-(a @ b) / 3 - a @ b * c + c, a @ b + 1, a @ b / c, c / (a @ b)),
        *[(3, 8), (8, 5), (5,)],
    ),
    "pointwise": (lambda a, b: torch.where(a > b, F.gelu(a), 1 - b * b), (4, 1, 5), (3, 1)),
    "casts": (lambda a, b: ((a @ b).long() * a[:, :2], (a @ b > 0).sum(0)), (3, 8), (8, 2)),
    "reductions": (
        lambda x: (x.mean(), x.sum((0, 2)), x.mean(1, True), -x.amax(1), x.var(0), *x.max(2)),
        (3, 5, 6),
    ),
    "along": (lambda x: (x.softmax(1), x.cumsum(0), x.topk(2)[0], x.tril()), (3, 5, 6)),
    "norms": (
        lambda x, w, b: F.layer_norm(x, [6], w, b) + F.rms_norm(x, [6], w),
        *[(3, 5, 6), (6,), (6,)],
    ),
    "reshapes": (
        lambda x: (x.view(2, 3, 2, 2).sin().flatten(1, 2), x.view(4, 6), x.view(1, 24, 1)),
        (6, 4),
    ),
    "permutes": (lambda x: (x.permute(2, 0, 1), x.mT, x[0].t(), x.movedim(0, 2)), (3, 5, 6)),
    "expand": (lambda x: x.expand(4, 3, 5).cos(), (3, 1)),
    "slices": (lambda x: (x[:, 2:7], x[-2], x[:, ::2], F.pad(x, (1, 2)), x[1:]), (5, 9)),
    "splits": (lambda x: (*x.split([2, 7], 1), *x.chunk(2), x.unbind(1)[3]), (5, 9)),
    "cat": (lambda a, b: (torch.cat([a, b, a], 1).sin(), torch.cat([b] * 10)), (3, 5), (3, 2)),
    "embedding": (lambda w: F.embedding(torch.tensor(TOKENS), w, padding_idx=4), (5, 6)),
    "cross entropy": (losses, (6, 7)),
    "attention": (attend, (2, 3, 5, 4), (2, 3, 6, 4), (2, 3, 6, 2)),
    "masked attention": (
        lambda q, k, m: attend(q, k, k, attn_mask=m),
        *[(2, 3, 5, 4), (2, 3, 6, 4), (2, 1, 5, 6)],
    ),
    "grouped causal attention": (
        lambda q, k: attend(q, k, k, is_causal=True, enable_gqa=True),
        *[(2, 6, 5, 4), (2, 3, 5, 4)],
    ),
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, 2, 1), (3, 2, 5, 5), (5, 2, 3, 3), (5,)),
    "detached": (lambda a, b: without_gradient(a) * b.detach() + torch.ones_like(a), (3, 5), (5,)),
    "repeated results": (lambda a, b: (a, (c := a + b), c), (3, 5), (3, 5)),
}


def with_random_cuts(layouts, seed):
    """The search seldom picks the awkward cuts, so each operator is given some at random."""
    rng, translation, mesh = random.Random(seed), layouts._translation, layouts._mesh
    given = _model_layouts.given_layouts(translation, mesh, layouts.placements, None)
    cuts = {op.result: "?" * len(mesh.shape) for op in translation.operators}
    for op in translation.operators:
        labels = sorted(filter(str.isalpha, set(op.equation) - set(op.keywords.get("whole", ""))))
        trial = cuts | {op.result: "".join(rng.choice([*labels, "?"]) for _ in mesh.shape)}
        try:
            graph = _model_layouts.build_graph(translation, mesh, True, given, trial)
            layouts = dataclasses.replace(layouts, solution=graph.search(**SLOW_ARITHMETIC))
            cuts = trial
        except tessera.InvalidError as error:
            assert "cannot cut" in str(error) or "cuts" in str(error)
    return layouts


@pytest.mark.parametrize("case", CASES)
def test_rules(case):
    module = Function(*CASES[case])
    program = torch.export.export(module, ())
    for mesh in map(mesh_of, MESHES[:2]):
        layouts = choose_layouts(program, mesh, backward=True, **SLOW_ARITHMETIC)
        assert not layouts.unknown
        assert_agrees(ShardedModule(layouts, mesh), module)
        for seed in range(3 if mesh.ndim == 1 else 1):
            assert_agrees(ShardedModule(with_random_cuts(layouts, seed), mesh), module)


def test_an_unknown_operator_is_named_and_kept_whole(line):
    module = Function(lambda a, b: torch.linalg.qr(a @ b).R @ b.T, (8, 12), (12, 4))
    with pytest.warns(RuntimeWarning, match="aten.linalg_qr"):
        program = torch.export.export(module, ())
        layouts = choose_layouts(program, line, backward=True, **SLOW_ARITHMETIC)
    assert layouts.unknown == {"linalg_qr:1": "aten.linalg_qr.default"}
    cuts = {i.name: i.cuts for i in layouts.solution.forward if i.kind == "apply"}
    assert cuts["linalg_qr:1"] == "-" and cuts["matmul"] != "-"
    assert_agrees(ShardedModule(layouts, line), module)


def test_parameters_have_plain_shards_though_heads_are_uneven(line):
    module = Function(lambda x, w: (x @ w).view(1, 7, 8).softmax(2), (1, 3), (3, 56))
    layouts = choose_layouts(torch.export.export(module, ()), line, backward=True, flop_rate=1)
    assert layouts.placements["weights.1"] == (Shard(1),)
    sharded = ShardedModule(layouts, line)
    assert sharded.get_parameter("weights.1").to_local().shape == (3, 14)
    assert_agrees(sharded, module)


def mlp(layers=1, width=8):
    torch.manual_seed(0)
    blocks = [m for _ in range(layers) for m in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(*blocks).double()


def test_training_with_an_optimiser_and_arguments_in_any_layout(line):
    module, x = mlp(2), torch.linspace(0, 1, 96, dtype=torch.float64).view(12, 8).requires_grad_()
    module[0].bias.requires_grad_(False)
    given = {"input": [Shard(0)], "0.weight": [Shard(1)]}
    program = torch.export.export(module, (x,))
    layouts = choose_layouts(program, line, backward=True, placements=given, outputs=[[Shard(1)]])
    sharded = ShardedModule(layouts, line)
    assert list(sharded.state_dict()) == list(module.state_dict())
    optimisers = [torch.optim.AdamW(m.parameters(), lr=0.1) for m in (module, sharded)]
    for placements in ([Shard(0)], [Shard(1)], None):
        own = (split(x.detach(), line, placements) if placements else x.detach()).requires_grad_()
        result, x.grad = sharded(own), None
        assert result.placements == (Shard(1),)
        (result.full_tensor().square().sum() + module(x).square().sum()).backward()
        torch.testing.assert_close(own.grad.full_tensor() if placements else own.grad, x.grad)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
    assert sharded.get_parameter("0.weight").placements == (Shard(1),)
    for name, parameter in module.named_parameters():
        torch.testing.assert_close(sharded.get_parameter(name).full_tensor(), parameter)


def test_gradients_accumulate_apart(line):
    module = Function(torch.add, (4,), (4,))
    sharded = ShardedModule(
        choose_layouts(torch.export.export(module, ()), line, backward=True), line
    )
    for _ in range(2):
        sharded().backward(split(torch.ones(4).double(), line, [Replicate()]))
    assert [whole_of(p.grad).tolist() for p in sharded.parameters()] == [[2] * 4] * 2


def test_a_result_may_be_written_but_not_a_parameter(line):
    module = Function(torch.exp, (4,))
    sharded = ShardedModule(
        choose_layouts(torch.export.export(module, ()), line, backward=True), line
    )
    (weight,) = sharded.parameters()
    sharded().div_(2).sum().backward()
    torch.testing.assert_close(whole_of(weight.grad), module().detach() / 2)
    result = sharded()
    with torch.no_grad():
        weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_under_a_limit_gathered_weights_are_freed_and_gathered_again(line, monkeypatch):
    module, x = mlp(8, 32), torch.ones(256, 32, dtype=torch.float64)
    program = torch.export.export(module, (x,))
    options = {"backward": True, "placements": {"input": [Shard(0)]}, "outputs": [[Shard(0)]]}
    options["placements"] |= {f"{2 * n}.weight": [Shard(0)] for n in range(8)}
    options["latency"] = 1e-12
    limit = choose_layouts(program, line, **options).solution.memory_bytes - 5 * 32 * 32 * 8
    layouts = choose_layouts(program, line, memory_limit=limit, **options)
    again = {i.name for i in layouts.solution.backward if i.plan and not i.result.is_gradient}
    gathered, reshard = [], _steps.reshard

    def watch(*arguments):
        result = reshard(*arguments)
        if result.shape == (32, 32):
            gathered.append(weakref.ref(result.untyped_storage()))
        return result

    monkeypatch.setattr(_steps, "reshard", watch)
    sharded = ShardedModule(layouts, line)
    result = sharded(x)
    assert result.requires_grad and len(gathered) == 8 and len(again) >= 4
    assert sum(storage() is not None for storage in gathered) <= 8 - len(again)
    assert_agrees(sharded, module, x)


def test_dropout_differs_between_shards_and_steps_but_not_between_replicas(rank):
    mesh, x = mesh_of(MESHES[1]), torch.ones(2, 256)
    rows = [Shard(0), Replicate()]
    program = torch.export.export(nn.Dropout(), (x,))
    sharded = ShardedModule(
        choose_layouts(program, mesh, placements={"input": rows}, outputs=[rows]), mesh
    )
    torch.manual_seed(rank)
    first, second = (
        DTensor.from_local(sharded(x).to_local(), mesh_of(MESHES[0]), [Shard(0)]).full_tensor()
        for _ in range(2)
    )
    assert first.unique().tolist() == [0, 2]
    assert torch.equal(first[0], first[1]) and torch.equal(first[2], first[3])
    assert not torch.equal(first[0], first[2]) and not torch.equal(first, second)


def test_a_token_outside_the_vocabulary_is_an_error(line):
    tokens = torch.tensor([0, 7])
    program = torch.export.export(nn.Embedding(8, 1), (tokens,))
    sharded = ShardedModule(choose_layouts(program, line, placements={"weight": [Shard(0)]}), line)
    with pytest.raises(IndexError):
        sharded(tokens + 1)


def test_refusals(line):
    module, x = mlp(), torch.ones(4, 8, dtype=torch.float64)
    program = torch.export.export(module, (x,))
    for options, message in [
        ({"placements": {"weight": [Shard(0)]}}, r"'weight' is not a parameter.*\['input'\]"),
        ({"placements": {"0.bias": [Shard(1)]}}, "0.bias: "),
        ({"placements": {"input": [Partial()]}}, "only be Shard or Replicate"),
        ({"outputs": []}, "returns 1 tensors"),
        ({"memory_limit": 8}, "memory limit"),
    ]:
        with pytest.raises(tessera.InvalidError, match=message):
            choose_layouts(program, line, **options)
    with pytest.raises(TypeError, match="not Sequential"):
        choose_layouts(module, line)
    with pytest.raises(tessera.InvalidError, match="the layouts are for"):
        ShardedModule(choose_layouts(program, tessera.Mesh([2])), line)
    on_meta = torch.export.export(copy.deepcopy(module).to("meta"), (x.to("meta"),))
    with pytest.raises(tessera.InvalidError, match="0.weight is on the meta device"):
        ShardedModule(choose_layouts(on_meta, line), line)

    forward_only = ShardedModule(choose_layouts(program, line), line)
    assert not forward_only(x).requires_grad
    with pytest.raises(tessera.InvalidError, match=r"input is \(3, 8\).*exported as \(4, 8\)"):
        forward_only(x[:3])
    with pytest.raises(tessera.InvalidError, match="input requires a gradient, but none"):
        forward_only(x.clone().requires_grad_())
    with pytest.raises(TypeError, match="1 positional arguments"):
        forward_only(x, x)
    loss = ShardedModule(choose_layouts(program, line, backward=True), line)(x).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(tessera.UnsupportedError, match="only one backward pass"):
        loss.backward()


def write_through_a_view(x):
    y = x.sin()
    y[0].zero_()
    return y


def test_programs_that_a_graph_cannot_hold(line):
    x = torch.ones(4, 8)
    with pytest.raises(tessera.UnsupportedError, match="writes to an input, a buffer"):
        choose_layouts(torch.export.export(nn.BatchNorm1d(8), (x,)), line)
    with pytest.raises(tessera.UnsupportedError, match="instance_norm writes to running_mean"):
        norm = nn.InstanceNorm1d(4, track_running_stats=True)
        choose_layouts(torch.export.export(norm, (x[None],)), line)
    dynamic = torch.export.export(nn.ReLU(), (x,), dynamic_shapes=[{0: torch.export.Dim("n")}])
    with pytest.raises(tessera.UnsupportedError, match="input is not a tensor of a fixed shape"):
        choose_layouts(dynamic, line)
    module = Function(write_through_a_view, (4, 8))
    program = torch.export.export(module, ())
    with pytest.raises(tessera.UnsupportedError, match="run_decompositions"):
        choose_layouts(program, line)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        layouts = choose_layouts(program.run_decompositions({}), line, backward=True)
    assert_agrees(ShardedModule(layouts, line), module)
