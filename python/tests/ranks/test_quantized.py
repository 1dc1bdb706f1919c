"""Quantised entries of a sync or a reshard, against torchao and compressed-tensors."""

import random

import oracles
import pytest
import tessera
import torch
import torch.distributed as dist
from oracles import SCHEMES, VARIANTS, arrays_of, as_bytes, random_weight, reference
from published import DISTILGPT2, cached
from tensors import MESHES, PART_MESHES, mesh_of, random_placements, split
from tessera.torch import Quantized, Sharded, WeightSync, redistribute
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

LINE = tessera.Mesh([4])


def cut(shape, dim, block=128):
    return tessera.Layout(LINE, shape, [tessera.Shard(dim, block=block)])


def part_of(whole, layout):
    """This rank's elements."""
    local = whole.reshape(layout.shape)
    bits = local.view(torch.uint8) if local.element_size() == 1 else local
    for dim in range(local.ndim):
        ranges = layout.ranges(dist.get_rank(), dim)
        indices = [i for begin, end in ranges for i in range(begin, end)]
        bits = bits.index_select(dim, torch.tensor(indices, dtype=torch.long))
    return bits.view(whole.dtype)


def assert_holds(target, expected):
    parts = [part for part in target if isinstance(part, Sharded)]
    for part, whole in zip(parts, arrays_of(expected), strict=True):
        assert torch.equal(as_bytes(part.local), as_bytes(part_of(whole, part.layout)))


def scatter(quantized, rng):
    """Each part on a mesh and with placements of its own, which cut blocks anywhere."""

    def place(part):
        if not isinstance(part, torch.Tensor):
            return part
        placements = random_placements(rng, mesh_of(MESHES[1]), part.ndim, None)
        layout = tessera.Layout(tessera.Mesh([2, 2]), part.shape, str(placements))
        return Sharded(part_of(part, layout), layout)

    return Quantized(*map(place, quantized))


@pytest.mark.parametrize("scheme", SCHEMES + VARIANTS)
def test_a_sync_gives_the_librarys_bytes(transport, scheme):
    rng, weights, source, target = random.Random(scheme), {}, {}, {}
    for i in range(6):
        shape = rng.randint(100, 400), 32 * rng.randint(3, 12)
        weights[i] = random_weight(shape, rng.choice([torch.bfloat16, torch.float32]), i)
        mesh = mesh_of(rng.choice(MESHES + PART_MESHES))
        source[i] = split(weights[i], mesh, random_placements(rng, mesh, 2, None))
        target[i] = Quantized.empty(cut(shape, i % 2), scheme)
    WeightSync(source, target, scratch_limit=rng.choice([0, 1 << 20])).run()
    for i, weight in weights.items():
        assert_holds(target[i], reference(weight, scheme)[0])


@pytest.mark.parametrize("scheme", [*SCHEMES, "nvfp4,reciprocal", "int4"])
def test_quantised_sources_move_whole_or_are_dequantised(line, scheme):
    torch.manual_seed(0)
    shape = 512, 512
    if scheme == "int4":
        quantized, numbers = oracles.int4(shape, symmetric=False)
    else:
        quantized, numbers = reference(random_weight(shape), scheme)
    source = {"w": scatter(quantized, random.Random(scheme))}
    wide = split(torch.empty(shape, dtype=torch.bfloat16), line, [Shard(1)])
    WeightSync(source, {"w": wide}).run()
    assert torch.equal(wide.full_tensor(), numbers.bfloat16())

    rows = redistribute(source["w"], line, [Shard(0)])
    columns = redistribute(rows, line, [Shard(1)])
    assert columns.values.placements == (Shard(1),)
    whole = redistribute(columns)
    for part, expected in zip(arrays_of(whole), arrays_of(quantized), strict=True):
        assert torch.equal(as_bytes(part.to_local()), as_bytes(expected))
    assert torch.equal(redistribute(columns, dtype=torch.float32).to_local(), numbers)


def test_a_reshard_quantises_a_partial_sum_into_out(line, rank):
    terms = [random_weight((256, 256), torch.float32, seed).mul(999).round() for seed in range(4)]
    out = Quantized.empty(cut((256, 256), 0), "fp8-block")
    assert redistribute(DTensor.from_local(terms[rank], line, [Partial()]), out=out) is out
    assert_holds(out, reference(sum(terms), "fp8-block")[0])


def test_only_narrow_values_travel(transport, line):
    """Every edge of the source's shards cuts blocks."""
    shape = 1000, 2048
    source = {"w": split(random_weight(shape), line, [Shard(0)])}
    wide = split(torch.empty(shape, dtype=torch.bfloat16), line, [Shard(1)])
    received = []
    for target in wide, Quantized.empty(wide, "fp8-block"), Quantized.empty(wide, "mxfp4"):
        sync = WeightSync(source, {"w": target})
        sync.run()
        received.append(sync.traffic.recv_bytes)
    assert received[0] == 750 * 512 * 2
    assert received[1] <= 0.51 * received[0]
    assert received[2] <= 0.27 * received[0]


def attention(make):
    rows = {"q": 256, "k": 128, "v": 128}
    return {
        f"attn.{name}_proj.weight": make(random_weight((length, 128), seed=i) * (i + 1))
        for i, (name, length) in enumerate(rows.items())
    }


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_fused_layer_is_quantised_as_one(line, scheme):
    source = attention(lambda weight: split(weight, line, [Shard(0)]))
    heads = tessera.Shard(0, sections=[256, 128, 128], block=128, repeat=True)
    target = Quantized.empty(tessera.Layout(LINE, [512, 128], [heads]), scheme)
    WeightSync(source, {"attn.qkv_proj.weight": target}, mapping="vllm").run()
    fused = torch.cat(list(attention(lambda weight: weight).values()))
    assert_holds(target, reference(fused, scheme)[0])


def test_fusing_quantised_layers_takes_the_largest_scale():
    source = attention(lambda weight: reference(weight, "fp8-tensor")[0])
    target = Quantized.empty(cut((512, 128), 0), "fp8-tensor")
    WeightSync(source, {"attn.qkv_proj.weight": target}, mapping="vllm").run()
    largest = max(part.scales for part in source.values())
    values = [(part.values.float() * (part.scales / largest)) for part in source.values()]
    assert_holds(target, Quantized(torch.cat(values).to(oracles.E4M3), largest, "fp8-tensor"))


def test_one_scheme_becomes_another():
    source, numbers = reference(random_weight((256, 256)), "fp8-block")
    target = Quantized.empty(cut((256, 256), 1, 32), "nvfp4")
    WeightSync({"w": source}, {"w": target}).run()
    assert_holds(target, reference(numbers, "nvfp4")[0])


def test_servers_may_differ_in_scheme_and_runs_follow_the_source(line, rank):
    weight, scheme = random_weight((256, 128)), ["mxfp4", "fp8-block"][rank % 2]
    source = {"w": split(weight, line, [Shard(1)])}
    target = {"w": Quantized.empty(weight, scheme), "tied": None}
    target["tied"], source["tied"] = target["w"], source["w"]
    sync = WeightSync(source, target, strict=True, independent=True)
    for _ in range(3):
        source["w"].mul_(-1.5)
        sync.start()
        sync.wait()
        expected = reference(source["w"].full_tensor(), scheme)[0]
        for part, wanted in zip(arrays_of(target["w"]), arrays_of(expected), strict=True):
            assert torch.equal(as_bytes(part), as_bytes(wanted))
    target["w"] = target["w"]._replace(scheme="mxfp4,even")
    with pytest.raises(tessera.InvalidError, match="the target w is mxfp4,even with scales, but"):
        sync.run()


def fp8_target(line, rows=512, scales=(4, 1), placement=None, scheme="fp8-block"):
    values = torch.zeros(rows, 128).to(oracles.E4M3)
    layout = tessera.Layout(LINE, values.shape, "S0")
    scales = split(torch.zeros(scales), line, [placement or Replicate()])
    return Quantized(Sharded(part_of(values, layout), layout), scales, scheme)


@pytest.mark.parametrize(
    ("rows", "changes", "message"),
    [
        (800, {"scales": (7, 1)}, "target w: rank 0 holds 200 rows.*are 128 and 256"),
        (512, {"scales": (4, 2)}, r"target w: the shape of its scales is \[4, 2\].*needs \[4, 1\]"),
        (512, {"placement": Shard(1)}, "target w: rank 1 lacks some of the scales"),
        (512, {"scheme": "mxfp4"}, "target w: .*shape|dtype of its values"),
        (512, {"scheme": "fp7"}, 'w: "fp7" is not a scheme'),
        (512, {"scheme": 8}, "w: a scheme is a str"),
    ],
)
def test_bad_targets_are_refused_by_name(line, rows, changes, message):
    source = {"w": random_weight((rows, 128))}
    with pytest.raises((tessera.InvalidError, TypeError), match=message):
        WeightSync(source, {"w": fp8_target(line, rows, **changes)})
    WeightSync({"w": random_weight((512, 128))}, {"w": fp8_target(line)}).run()


def test_a_layout_that_cuts_a_packed_byte_is_refused():
    with pytest.raises(tessera.InvalidError, match="33 columns, which cuts a packed.*32 and 34"):
        Quantized.empty(torch.empty(4, 33), "mxfp4")
    with pytest.raises(tessera.InvalidError, match="holds 33 columns.*are 32 and 64"):
        Quantized.empty(cut((4, 132), 1, 1), "mxfp4")


def linear_gpt2():
    """With Linear layers, which are what the libraries quantise, for the transposed Conv1Ds."""
    from transformers import GPT2LMHeadModel
    from transformers.pytorch_utils import Conv1D

    model = GPT2LMHeadModel.from_pretrained(cached(DISTILGPT2)).eval().requires_grad_(False)
    weights = {}
    for name, module in list(model.named_modules()):
        if isinstance(module, Conv1D):
            weights[f"{name}.weight"] = module.weight.data
            linear = torch.nn.Linear(*module.weight.shape, device="meta")
            linear.weight = torch.nn.Parameter(module.weight.T.contiguous(), requires_grad=False)
            linear.bias = module.bias
            model.set_submodule(name, linear)
    return model, weights


def test_distilgpt2_quantised_in_a_sync_gives_the_reference_logits(rank):
    """Three trainer ranks hold columns that cut the blocks. Each rank checks one scheme."""
    from torchao.quantization import Float8WeightOnlyConfig, quantize_

    if not cached(DISTILGPT2):
        pytest.skip("run python/tests/ranks/published.py to download distilgpt2")
    model, weights = linear_gpt2()
    scheme = ["fp8-channel", "fp8-block", "mxfp4", "nvfp4"][rank]
    trainer, server = {}, {}
    for name, weight in weights.items():
        rows, columns = weight.shape
        layout = tessera.Layout(
            tessera.Mesh([3]), weight.shape, [tessera.Shard(0, sizes=[101, 200, rows - 301])]
        )
        trainer[name] = Sharded(part_of(weight, layout), layout) if rank < 3 else None
        server[name] = Quantized.empty(torch.empty(columns, rows), scheme)
    rules = {"version": 1, "rules": [{"from": "*", "to": "*", "steps": [{"op": "transpose"}]}]}
    WeightSync(trainer if rank < 3 else None, server, mapping=rules).run()

    tokens = torch.arange(100, 124)[None]
    original, state = model(tokens).logits, model.state_dict()
    own = {f"{rank}.{name}": entry for name, entry in server.items()}
    WeightSync(own, {f"{rank}.{name}": state[name] for name in server}).run()
    synced = model(tokens).logits

    for name, weight in weights.items():
        state[name].copy_(weight.T if rank == 0 else reference(weight.T, scheme)[1])
    if rank == 0:
        quantize_(model.transformer, Float8WeightOnlyConfig())
        for name, entry in server.items():
            theirs = model.get_parameter(name)
            assert torch.equal(as_bytes(entry.values), as_bytes(theirs.qdata))
            assert torch.equal(entry.scales, theirs.scale)
    # torchao's own layer multiplies in another order.
    assert (synced - model(tokens).logits).abs().max() <= (1e-3 if rank == 0 else 0)
    assert (synced - original).abs().max() > 0.1
