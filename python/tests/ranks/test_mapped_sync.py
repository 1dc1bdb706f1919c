"""WeightSync through mappings, and runs that reuse what the last one read."""

import gc
import weakref

import pytest
import tessera
import torch
import transformers
from tensors import MESHES, mesh_of, split, values
from tessera import Layout, Mesh, Shard
from tessera.torch import Sharded, WeightSync
from torch.distributed import tensor as dtensor

ATTENTION = "model.layers.0.self_attn."
EXPERTS = "model.layers.0.mlp.experts."
CONFIG = transformers.Qwen2MoeConfig(
    vocab_size=10,
    hidden_size=16,
    num_hidden_layers=1,
    num_attention_heads=8,
    num_key_value_heads=2,
    num_experts=3,
    moe_intermediate_size=4,
    shared_expert_intermediate_size=8,
    tie_word_embeddings=True,
)


def sharded(shape, placement):
    layout = Layout(Mesh([4]), shape, [placement])
    return Sharded(torch.full(layout.local_shape(torch.distributed.get_rank()), 7.0), layout)


def like_vllm():
    """Each key and value head is on two ranks."""
    heads = {"sections": [16, 4, 4], "block": 2, "repeat": True}
    return {
        "model.embed_tokens.weight": sharded([16, 16], Shard(0)),
        "lm_head.weight": sharded([16, 16], Shard(0)),
        ATTENTION + "qkv_proj.weight": sharded([24, 16], Shard(0, **heads)),
        ATTENTION + "qkv_proj.bias": sharded([24], Shard(0, **heads)),
        ATTENTION + "o_proj.weight": sharded([16, 16], Shard(1)),
        "model.layers.0.mlp.shared_expert.gate_up_proj.weight": sharded(
            [16, 16], Shard(0, split_factor=2)
        ),
        EXPERTS + "w13_weight": sharded([3, 8, 16], Shard(1, split_factor=2)),
        EXPERTS + "w2_weight": sharded([3, 16, 4], Shard(0)),
    }


def cut_by_hand(state, rank):
    def part(name, parts=4, dim=0):
        return state[name].chunk(parts, dim)[rank * parts // 4]

    def qkv(kind):
        parts = {"q": 4, "k": 2, "v": 2}
        return torch.cat([part(f"{ATTENTION}{x}_proj.{kind}", n) for x, n in parts.items()])

    vocabulary = torch.cat([state["model.embed_tokens.weight"], torch.zeros(6, 16)]).chunk(4)[rank]
    shared = [part(f"model.layers.0.mlp.shared_expert.{x}_proj.weight") for x in ("gate", "up")]
    return [
        vocabulary,
        vocabulary,
        qkv("weight"),
        qkv("bias"),
        part(ATTENTION + "o_proj.weight", dim=1),
        torch.cat(shared),
        state[EXPERTS + "gate_up_proj"][:, [rank, 4 + rank]],
        state[EXPERTS + "down_proj"][rank : rank + 1],
    ]


def as_in_files(state):
    """Experts are apart there, and a tied weight is stored once."""
    files = {n: t for n, t in state.items() if EXPERTS not in n and n != "lm_head.weight"}
    for number in range(CONFIG.num_experts):
        gate, up = state[EXPERTS + "gate_up_proj"][number].chunk(2)
        parts = {"gate": gate, "up": up, "down": state[EXPERTS + "down_proj"][number]}
        files |= {f"{EXPERTS}{number}.{x}_proj.weight": t.clone() for x, t in parts.items()}
    return files


def model_of(seed):
    model = transformers.Qwen2MoeForCausalLM(CONFIG)
    for index, parameter in enumerate(model.parameters()):
        parameter.data = values(parameter.shape, 100 * seed + index)
    return model


def test_vllm_from_modules_and_files_and_back(rank, line):
    model = model_of(0)
    state = model.state_dict()
    files = {n: split(t, line, [dtensor.Shard(0)]) for n, t in as_in_files(state).items()}
    for source, mapping in (model, "vllm"), (files, tessera.Mapping("vllm", CONFIG)):
        target = like_vllm()
        sync = WeightSync(source, target, mapping=mapping)
        sync.start()
        sync.wait()
        for (name, entry), expected in zip(target.items(), cut_by_hand(state, rank), strict=True):
            assert torch.equal(entry.local, expected), name
    names = [n for n in state if any(x in n for x in ("self_attn", "experts", "embed", "head"))]
    back = {name: torch.empty_like(state[name]) for name in names}
    WeightSync(target, back, mapping=tessera.Mapping("vllm").inverse()).run()
    assert all(torch.equal(back[name], state[name]) for name in names)


def test_transformers_from_files_on_one_rank(rank):
    """The rank with the files has no config, and the others' targets are tied."""
    state, model = model_of(0).state_dict(), model_of(1)
    sides = (as_in_files(state), None) if rank == 0 else (None, model)
    WeightSync(*sides, mapping="transformers", strict=True).run()
    assert rank == 0 or all(torch.equal(t, state[n]) for n, t in model.state_dict().items())


def test_a_document_with_a_cast(rank, line):
    """Rotary pairs that are adjacent go to the two halves of a head."""
    steps = [
        {"op": "reshape", "from": [-1], "to": ["heads", -1, 2]},
        {"op": "transpose", "dims": [1, 2]},
        {"op": "reshape", "from": ["heads", 2, -1], "to": [-1]},
    ]
    rules = {"parameters": {"heads": 3}, "rules": [{"from": "wq", "to": "q", "steps": steps}]}
    whole = values([18, 5])
    target = {"q": split(torch.zeros(18, 5).half(), mesh_of(MESHES[1]), [dtensor.Shard(0)] * 2)}
    WeightSync({"wq": split(whole, line, [dtensor.Shard(0)])}, target, mapping=rules).run()
    expected = whole.view(3, 3, 2, 5).transpose(1, 2).reshape(18, 5).half()
    assert torch.equal(target["q"].full_tensor(), expected)


def test_errors_are_raised_on_every_rank(rank):
    parts = {f"a.{x}_proj.weight": torch.ones(2, 2) for x in ("gate", "up")}
    fused = {"a.gate_up_proj.weight": torch.zeros(4, 2)}
    cases = [
        ({"a.up_proj.weight": torch.ones(2, 2)}, "left unfilled: there is no source a.gate_proj"),
        ({"b": torch.ones(1)}, "the target a.gate_up_proj.weight is left unfilled"),
        (parts | fused, "the target a.gate_up_proj.weight is filled twice"),
        (parts | {"a.up_proj.weight": torch.ones(2, 2).to_sparse()}, "can move: .* sparse"),
    ]
    for source, message in cases:
        with pytest.raises(tessera.InvalidError, match=message):
            WeightSync(source, fused, mapping="vllm")
    with pytest.raises(tessera.MismatchError, match="rank 0 and rank 2 differ in the mapping"):
        WeightSync(parts, fused, mapping="megatron" if rank == 2 else "vllm")
    with pytest.raises(tessera.Error, match='"vlm" is not a file'):
        WeightSync(parts, fused, mapping="vlm" if rank == 1 else "vllm")


def test_each_change_is_seen_by_a_later_run(monkeypatch):
    layer = torch.nn.Linear(3, 3, bias=False)
    source = {"nested": {"a": values([3, 3])}, "b": layer.weight, "c": layer.state_dict()["weight"]}
    target = {name: torch.zeros(3, 3) for name in ("nested.a", "b", "c")}
    sync = WeightSync(source, target)

    def check():
        for _ in range(2):
            target["b"].zero_()
            version = target["b"]._version
            sync.run()
            assert torch.equal(target["nested.a"], source["nested"]["a"])
            assert torch.equal(target["b"], layer.weight) and torch.equal(target["c"], layer.weight)
            assert target["b"]._version > version

    check()
    with monkeypatch.context() as patch:  # Nothing has moved, so nothing is read again.
        patch.setattr("tessera.torch._states.Side.read", None)
        layer.weight.data.add_(1)
        check()
    source["nested"]["a"] = values([3, 3], 1)
    check()
    storage = weakref.ref(target["b"].untyped_storage())
    target["b"].data = torch.zeros(3, 3)
    gc.collect()
    assert storage() is None
    check()
    source["nested"]["a"].t_()
    with pytest.raises(tessera.InvalidError, match=r"nested\.a: the strides are not"):
        sync.run()
    source["nested"]["a"].t_()
    check()
    layer.weight = torch.nn.Parameter(values([3, 3], 2))
    check()


def test_a_dict_that_computes_its_entries_is_asked_at_every_run():
    class Doubled(dict):
        def items(self):
            return [(name, 2 * tensor) for name, tensor in super().items()]

    source, target = Doubled(w=torch.ones(3)), {"w": torch.zeros(3)}
    sync = WeightSync(source, target)
    for step in range(2, 5):
        source["w"] += 1
        sync.run()
        assert target["w"].tolist() == [2 * step] * 3
