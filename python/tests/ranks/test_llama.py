"""A Hugging Face Llama with random weights, exported and run in the chosen layouts."""

from pathlib import Path

import pytest
import torch
from tensors import MESHES, mesh_of, whole_of
from tessera.torch import ShardedModule, choose_layouts, report
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication

RATES = {"flop_rate": 1e9, "latency": 1e-7}  # So that a model this small is worth cutting.


def llama(**settings):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(num_hidden_layers=2, use_cache=False, initializer_range=0.2, **settings)
    return LlamaForCausalLM(config)


@pytest.mark.filterwarnings("error:Tessera has no rule")
def test_logits_and_gradients():
    """No length divides among four ranks, and the head is tied to the embedding."""
    sizes = {"vocab_size": 101, "hidden_size": 48, "intermediate_size": 70}
    model = llama(num_attention_heads=6, num_key_value_heads=3, tie_word_embeddings=True, **sizes)
    tokens = torch.randint(101, (3, 10))
    labels = tokens.masked_fill(tokens < 20, -100)
    expected = model(tokens, labels=labels)
    expected.loss.backward()
    program = torch.export.export(model, (tokens,), {"labels": labels})
    unsharded = choose_layouts(program, mesh_of((0,)), backward=True).solution
    for mesh in map(mesh_of, MESHES[:2]):
        layouts = choose_layouts(program, mesh, backward=True, **RATES)
        assert layouts.solution.flops < unsharded.flops / 3.5
        assert any(p.is_shard() for p in layouts.placements["model.layers.0.mlp.up_proj.weight"])
        sharded = ShardedModule(layouts, mesh)
        assert sharded.lm_head.weight is sharded.model.embed_tokens.weight
        actual = sharded(tokens, labels=labels)
        actual.loss.backward()
        torch.testing.assert_close(whole_of(actual.logits), expected.logits, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(whole_of(actual.loss), expected.loss)
        for name, parameter in model.named_parameters():
            found = whole_of(sharded.get_parameter(name).grad)
            torch.testing.assert_close(found, parameter.grad, rtol=1e-4, atol=1e-5, msg=name)


def test_the_placements_suit_dtensors_own_propagation(line):
    """The model is unchanged but for its parameters, and PyTorch makes every move."""
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 96}
    model = llama(num_attention_heads=8, num_key_value_heads=4, **sizes)
    model.set_attn_implementation("eager")  # DTensor has no rule for the CPU's fused attention.
    tokens = torch.randint(128, (2, 8))
    expected = model(tokens).logits
    placements = choose_layouts(
        torch.export.export(model, (tokens,)), line, memory_limit=220_000, **RATES
    ).placements
    assert sum(p.is_shard() for (p,) in placements.values()) >= 6
    for name, parameter in list(model.named_parameters()):
        owner, _, leaf = name.rpartition(".")
        placed = distribute_tensor(parameter.detach(), line, placements[name])
        setattr(model.get_submodule(owner), leaf, torch.nn.Parameter(placed))
    with implicit_replication():
        actual = model(tokens).logits
    torch.testing.assert_close(actual.full_tensor(), expected, rtol=1e-4, atol=1e-4)


def test_a_step_receives_what_was_planned_and_less_than_in_the_models_own_plan(line, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "bench")
    from llama_bytes import compare

    sizes = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 448}
    model = llama(num_attention_heads=8, num_key_value_heads=4, **sizes)
    rates = {"flop_rate": 5e10, "link_rate": 1e9}
    rows = compare(model, torch.randint(512, (2, 32)), line, **rates)
    theirs, _ = rows.pop("transformers' plan")
    for measured, planned in rows.values():
        assert 0 < planned <= measured <= planned * 1.02
        assert measured < theirs


def test_training_has_the_same_losses_when_enabled(monkeypatch):
    """FSDP2 over tensor parallelism, a vocabulary-parallel embedding, and gradients clipped."""
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "bench")  # Dynamo imports it again.
    from llama_steps import MAX_NORM, train

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    report(reset=True)
    trainers = train(mesh, "aot_eager", hidden=32, layers=1, length=8, steps=3)
    for mode in "eager", "compiled":
        stock, enabled = trainers[mode, False], trainers[mode, True]
        assert enabled.losses == stock.losses and enabled.norms == stock.norms
        assert stock.losses[-1] < stock.losses[0] and min(stock.norms) > MAX_NORM
    assert trainers["compiled", True].losses == pytest.approx(trainers["eager", True].losses, 1e-5)
    reasons = {move.reason for move in report().moves}
    assert {"", "_MaskPartial is PyTorch's own", "_NormPartial is PyTorch's own"} <= reasons
