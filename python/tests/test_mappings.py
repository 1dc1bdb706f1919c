"""tessera.Mapping: what it is made from, and the names and shapes that it derives."""

import json
import pickle

import pytest
import tessera
import transformers
from safetensors import safe_open

DOCUMENT = {"version": 1, "rules": [{"from": "a.{i}", "to": "b.{i}"}]}
SIZES = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 6,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
}


def test_every_spelling_of_the_rules(tmp_path):
    path = tmp_path / "rules.json"
    path.write_text(json.dumps(DOCUMENT, indent=1), encoding="utf-8-sig", newline="\r\n")
    inverse = tessera.Mapping(DOCUMENT).inverse()
    copies = [pickle.loads(pickle.dumps(inverse)), tessera.Mapping(inverse.to_json())]
    for rules in [DOCUMENT, json.dumps(DOCUMENT), path, str(path), *(c.inverse() for c in copies)]:
        derived = tessera.Mapping(rules).derive({"a.10": [2], "a.01": [3], "c": []})
        assert derived == {"b.10": (2,), "a.01": (3,), "c": ()}
    with pytest.raises(TypeError, match="a mapping is a Mapping, a name"):
        tessera.Mapping(3)


def test_every_spelling_of_a_config(tmp_path):
    config = transformers.LlamaConfig(**SIZES)
    config.save_pretrained(tmp_path)
    text = (tmp_path / "config.json").read_text()
    nested = {"text_config": SIZES, "limit": float("inf")}
    for given in [config, SIZES, nested, text, tmp_path, tmp_path / "config.json"]:
        parameters = json.loads(tessera.Mapping("vllm", given).to_json())["parameters"]
        assert (parameters["num_key_value_heads"], parameters["vocab_size"]) == (2, 50)
    first = tessera.Mapping("vllm", {"vocab_multiple": 7})
    padded = tessera.Mapping(first, {"vocab_multiple": 9}).derive({"lm_head.weight": [50]})
    assert padded == {"lm_head.weight": (56,)}


@pytest.mark.parametrize("kind", ["mixtral", "qwen2_moe"])
def test_the_built_ins_on_what_transformers_saves(kind, tmp_path):
    experts = {"num_experts": 3, "moe_intermediate_size": 4, "shared_expert_intermediate_size": 8}
    config = transformers.AutoConfig.for_model(kind, **SIZES, **experts)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(tmp_path)
    with safe_open(tmp_path / "model.safetensors", "pt") as file:
        stored = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    held = {name: tuple(weight.shape) for name, weight in model.state_dict().items()}
    assert tessera.Mapping("transformers", tmp_path).derive(stored) == held != stored
    for name in "transformers", "vllm", "megatron":
        mapping = tessera.Mapping(name, tmp_path)
        assert mapping.inverse().derive(mapping.derive(stored)) == stored
    megatron = tessera.Mapping("megatron", tmp_path)
    assert megatron.derive(held) == megatron.derive(stored)
    assert not any(name.startswith("model.") for name in megatron.derive(stored))


def test_transformer_engines_names():
    layer = "decoder.layers.0."
    shapes = {
        layer + "self_attention.linear_qkv.layer_norm_weight": [4],
        layer + "mlp.linear_fc1.layer_norm_weight": [4],
        layer + "mlp.experts.linear_fc1.weight12": [6, 4],
    }
    assert tessera.Mapping("megatron").inverse().derive(shapes) == {
        "model.layers.0.input_layernorm.weight": (4,),
        "model.layers.0.post_attention_layernorm.weight": (4,),
        "model.layers.0.mlp.experts.12.gate_proj.weight": (3, 4),
        "model.layers.0.mlp.experts.12.up_proj.weight": (3, 4),
    }
