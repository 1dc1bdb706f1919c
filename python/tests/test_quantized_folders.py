"""Quantised folders that transformers opens, and those that other libraries write."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import tessera
import tessera.torch as tt
import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.lifecycle.forward import fake_quantize
from compressed_tensors.quantization.utils.helpers import calculate_qparams, generate_gparam
from ranks.oracles import SCHEMES, arrays_of, as_bytes, random_weight, reference
from safetensors import safe_open
from safetensors.torch import load_file, save_file

PROGRAM = Path(tessera._core.__file__).parent / "bin" / "tessera"
TOKENS = torch.arange(24).reshape(2, 12)
Q = "model.layers.0.self_attn.q_proj.weight"


def program(*words, fails=False):
    command = [PROGRAM, "checkpoint", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert bool(done.returncode) == fails, done.stderr
    return done.stdout + done.stderr


def llama(width=256):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=256,
        intermediate_size=width,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        tie_word_embeddings=True,
    )
    return transformers.LlamaForCausalLM(config).eval()


def gpt2():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=64, n_positions=16, n_embd=128, n_layer=1, n_head=2)
    return transformers.GPT2LMHeadModel(config).eval()


def fused_groups(model):
    names = [n for n, p in model.named_parameters() if p.ndim == 2 and n.split(".")[2].isdigit()]
    groups = {}
    for name in names:
        key = name.replace("k_proj", "q_proj").replace("v_proj", "q_proj").replace("up_", "gate_")
        groups.setdefault(key, []).append(model.get_parameter(name))
    return groups.values()


@torch.no_grad()
def round_through(model, scheme):
    """The reference libraries quantise each group that shares a scale as one matrix."""
    for group in fused_groups(model):
        for part in [group] if scheme in ("fp8-tensor", "nvfp4") else [[w] for w in group]:
            name = scheme.replace("nvfp4", "nvfp4,reciprocal")
            numbers = reference(torch.cat(part), name)[1]
            for weight, rows in zip(part, numbers.split([len(w) for w in part]), strict=True):
                weight.copy_(rows)


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def opened(folder, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()


@pytest.mark.parametrize(
    ("make", "scheme"),
    [(make, scheme) for make in (llama, gpt2) for scheme in SCHEMES]
    + [(lambda: llama(192), "fp8-block")],
)
def test_transformers_opens_a_converted_folder(make, scheme, tmp_path):
    model = make()
    model.save_pretrained(tmp_path / "wide")
    program("convert", tmp_path / "wide", tmp_path / "narrow", "--quantize", scheme)
    assert scheme in program("show", tmp_path / "narrow")
    round_through(model, scheme)
    rounded = {name: weight.clone() for name, weight in model.named_parameters()}
    # compressed-tensors dequantises the MX and NV schemes to bf16, whatever the model has.
    dtype = torch.bfloat16 if scheme[:2] in ("mx", "nv") else torch.float32
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    assert torch.equal(opened(tmp_path / "narrow", dtype)(TOKENS).logits, model(TOKENS).logits)

    program("convert", tmp_path / "narrow", tmp_path / "narrow", "--dtype", "f32")
    assert config_of(tmp_path / "narrow") == config_of(tmp_path / "wide")
    stored = load_file(tmp_path / "narrow" / "model.safetensors")
    torch.testing.assert_close(stored, rounded, atol=0, rtol=0)


@torch.no_grad()
def compress(preset, folder):
    """Has compressed-tensors write a folder, and gives the weights that it stands for."""
    model, expected = llama(384), {}
    groups = {"group_0": preset_name_to_scheme(preset, ["Linear"])}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    args = groups["group_0"].weights
    for name, module in model.model.layers.named_modules(prefix="model.layers"):
        if isinstance(module, torch.nn.Linear):
            weight, top = module.weight, None
            if hasattr(module, "weight_global_scale"):
                top = module.weight_global_scale.copy_(generate_gparam(weight.min(), weight.max()))
            rows, columns = torch.atleast_2d(module.weight_scale).shape
            blocks = weight.unflatten(1, (columns, -1)).unflatten(0, (rows, -1))
            scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, top)
            module.weight_scale.copy_(scales.view_as(module.weight_scale))
            module.weight_zero_point.copy_(zeros.view_as(module.weight_scale))
            expected[f"{name}.weight"] = fake_quantize(
                weight, scales.float(), zeros, args, global_scale=top
            )
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return expected


def assert_loads(folder, expected):
    found = {name: torch.zeros(weight.shape) for name, weight in expected.items()}
    tt.load(found, folder, scratch_limit=1 << 20)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


PRESETS = {
    "FP8": "fp8-tensor",
    "FP8_DYNAMIC": "fp8-channel",
    "FP8_BLOCK": "fp8-block",
    "W8A8": "int8-channel",
    "MXFP8A16": "mxfp8",
    "MXFP4A16": "mxfp4",
    "NVFP4": "nvfp4,reciprocal",
    "W4A16": "int4",
    "W4A16_ASYM": "int4",
}


@pytest.mark.parametrize("preset", PRESETS)
def test_folders_of_compressed_tensors(preset, tmp_path):
    expected = compress(preset, tmp_path / "theirs")
    lines = map(json.loads, program("show", tmp_path / "theirs", "--json").splitlines())
    assert {line["weight"]: line["scheme"] for line in lines if "weight" in line} == dict.fromkeys(
        expected, PRESETS[preset]
    )
    assert_loads(tmp_path / "theirs", expected)

    program("convert", tmp_path / "theirs", tmp_path / "copy")
    theirs, copy = (load_file(tmp_path / name / "model.safetensors") for name in ("theirs", "copy"))
    assert theirs.keys() == copy.keys()
    for name, tensor in theirs.items():
        assert (tensor.shape, tensor.dtype) == (copy[name].shape, copy[name].dtype)
        assert torch.equal(as_bytes(tensor), as_bytes(copy[name]))
    (tmp_path / "copy" / "config.json").unlink()
    assert_loads(tmp_path / "copy", expected)

    program("convert", tmp_path / "theirs", tmp_path / "wide", "--dtype", "bf16")
    wide = load_file(tmp_path / "wide" / "model.safetensors")
    assert wide.keys() == llama().state_dict().keys() - {"lm_head.weight"}
    assert torch.equal(wide[Q], expected[Q].bfloat16())


def write(folder, tensors, config):
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))


@pytest.mark.parametrize("scale_fmt", ["float", "ue8m0"])
def test_the_fp8_of_transformers(scale_fmt, tmp_path):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
    from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

    config = transformers.FineGrainedFP8Config(scale_fmt=scale_fmt)
    quantizer = FineGrainedFP8HfQuantizer(config)
    tensors = Fp8Quantize(quantizer).convert({Q: [random_weight((256, 384))]})
    expected = Fp8Dequantize(quantizer)._dequantize_one(*tensors.values(), torch.float32)
    write(tmp_path, tensors, config.to_dict())
    assert_loads(tmp_path, {Q: expected})

    parts = {name: torch.empty_like(tensor) for name, tensor in tensors.items()}
    tt.load(parts, tmp_path)
    assert all(torch.equal(as_bytes(parts[name]), as_bytes(tensors[name])) for name in parts)
    with pytest.raises(tessera.UnsupportedError, match="with its scales"):
        tt.load({Q: torch.empty(256, 384, dtype=torch.float8_e5m2)}, tmp_path)

    # Saved as plain tensors, the parts have checksums but no recorded scheme.
    tt.save(parts, tmp_path)
    assert_loads(tmp_path, {Q: expected})
    (tmp_path / "config.json").unlink()
    with pytest.raises(tessera.UnsupportedError, match="no quantization_config"):
        assert_loads(tmp_path, {Q: expected})


def test_the_nvfp4_of_modelopt(tmp_path):
    weight, numbers = reference(random_weight((48, 64)), "nvfp4")
    tensors = dict(zip([Q, f"{Q}_scale", f"{Q}_scale_2"], arrays_of(weight), strict=True))
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    assert_loads(tmp_path, {Q: numbers})
    tt.save({Q: weight}, tmp_path / "ours")
    ours = load_file(tmp_path / "ours" / "model.safetensors")
    assert {n: t.shape for n, t in ours.items()} == {n: t.shape for n, t in tensors.items()}
    assert tt.quantization_config(tmp_path / "ours")["quant_algo"] == "NVFP4"


def packed(codes, order=(0, 1, 2, 3, 4, 5, 6, 7)):
    nibbles = codes.unflatten(1, (-1, 8))[..., list(order)]
    return (nibbles << 4 * torch.arange(8)).sum(2).int()


def int4_layer(method):
    """Its tensors, as the formats of GPTQ and AWQ are published, and the weight."""
    torch.manual_seed(0)
    codes, zeros = torch.randint(16, (1024, 40)), torch.randint(1, 16, (32, 40))
    scales, groups = torch.rand(32, 40).half(), torch.arange(1024, dtype=torch.int32) // 32
    tensors = {"fc.scales": scales}
    if method == "gptq":
        tensors["fc.qweight"] = packed(codes.T).T.contiguous()
        tensors |= {"fc.qzeros": packed(zeros - 1), "fc.g_idx": groups}
    else:
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        tensors |= {"fc.qweight": packed(codes, order), "fc.qzeros": packed(zeros, order)}
    return tensors, ((codes - zeros[groups]) * scales[groups].float()).T


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_gptq_and_awq(method, tmp_path):
    tensors, weight = int4_layer(method)
    config = {"gptq": transformers.GPTQConfig, "awq": transformers.AwqConfig}[method]
    write(tmp_path, tensors, json.loads(config(bits=4, group_size=32).to_json_string(False)))
    found = {"fc.weight": torch.zeros(40, 1024)}
    tt.load(found, tmp_path, scratch_limit=1 << 17)
    assert torch.equal(found["fc.weight"], weight)

    values, scales, zeros = (
        torch.zeros_like(tensors[f"fc.{n}"]) for n in ("qweight", "scales", "qzeros")
    )
    entry = {"fc.weight": tt.Quantized(values, scales, f"{method},group=32", None, zeros)}
    tt.load(entry, tmp_path)
    tt.save(entry, tmp_path / "ours")
    torch.testing.assert_close(load_file(tmp_path / "ours" / "model.safetensors"), tensors)
    assert tt.quantization_config(tmp_path / "ours")["quant_method"] == method


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"desc_act": True}, "desc_act"),
        ({"bits": 8}, "4 bits, not 8"),
        ({"checkpoint_format": "gptq_v2"}, "gptq_v2"),
        ({"quant_method": "hqq"}, "hqq"),
        ({"group_size": 64}, "does not fit config.json"),
        ({"group_size": "many"}, "group_size"),
        ({}, "g_idx"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(change, cause, tmp_path):
    tensors, weight = int4_layer("gptq")
    tensors["fc.g_idx"] = tensors["fc.g_idx"].flip(0)
    write(tmp_path, tensors, {"quant_method": "gptq", "bits": 4, "group_size": 32} | change)
    with pytest.raises(tessera.UnsupportedError, match=cause):
        assert_loads(tmp_path, {"fc.weight": weight})
    assert cause in program("convert", tmp_path, tmp_path / "new", "--dtype", "f16", fails=True)
    found = {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}
    tt.load(found, tmp_path)
    torch.testing.assert_close(found, tensors)
    program("convert", tmp_path, tmp_path / "new")
    torch.testing.assert_close(load_file(tmp_path / "new" / "model.safetensors"), tensors)


def test_a_config_keeps_its_other_keys_as_python_wrote_them(tmp_path):
    tensors, weight = int4_layer("awq")
    write(tmp_path, tensors, None)
    others = {"time_step_limit": [0.0, float("inf")], "note": 'a \\" NaN', "seed": 1 << 70}
    awq = {"quant_method": "awq", "bits": 4, "group_size": 32}
    config = others | {"text_config": {"width": 3, "quantization_config": awq}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    program("convert", tmp_path, tmp_path, "--dtype", "f32")
    assert torch.equal(load_file(tmp_path / "model.safetensors")["fc.weight"], weight)
    assert config_of(tmp_path) == others | {"text_config": {"width": 3}}


@pytest.mark.parametrize("name", ["fc.weight", "experts.gate_up_proj"])
def test_values_whose_scales_have_an_unknown_name_are_not_cast(name, tmp_path):
    tensors = {name: torch.ones(4, 4).to(torch.float8_e4m3fn), "fc.factor": torch.ones(1)}
    write(tmp_path, tensors | {f"a.{name}": torch.ones(2)}, {"quant_method": "fp8"})
    with pytest.raises(tessera.UnsupportedError, match="no scales under a name"):
        tt.load({name: torch.zeros(4, 4)}, tmp_path)
    with pytest.raises(tessera.InvalidError, match="shape"):  # Its name only holds the other.
        tt.load({f"a.{name}": torch.zeros(3)}, tmp_path, mapping="transformers")


def test_schemes_do_not_slip_when_another_program_drops_a_tensor(tmp_path):
    weight, path = torch.full((4, 4), 896.0), tmp_path / "model.safetensors"
    tt.save({"fc.weight": weight, "a": torch.ones(1).half()}, tmp_path, quantize="fp8-tensor")
    with safe_open(path, "pt") as file:
        kept = {name: file.get_tensor(name).clone() for name in ("fc.weight", "fc.weight_scale")}
        metadata = file.metadata()
    save_file(kept, path, metadata)
    found = {"fc.weight": torch.zeros(4, 4)}
    with pytest.raises(tessera.UnsupportedError, match="gives its scheme"):
        tt.load(found, tmp_path, verify=False)
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "fp8"}}')
    tt.load(found, tmp_path, verify=False)
    assert torch.equal(found["fc.weight"], weight)


def test_a_save_keeps_the_config_true(tmp_path):
    model = llama()
    model.config.save_pretrained(tmp_path)
    plain = config_of(tmp_path)
    tt.async_save(model, tmp_path, quantize="int8-channel").wait()
    found = opened(tmp_path)(TOKENS).logits
    round_through(model, "int8-channel")
    assert torch.equal(found, model(TOKENS).logits)
    tt.save(model, tmp_path)
    assert config_of(tmp_path) == plain

    # A config that fits the weights may say more than Tessera's would.
    own = {"quant_method": "fp8", "weight_block_size": [128, 128], "activation_scheme": "static"}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": own}))
    (tmp_path / "config.json").chmod(0o600)
    block, mx = (reference(random_weight((256, 256)), s)[0] for s in ("fp8-block", "mxfp4"))
    tt.save({Q: block}, tmp_path)
    with pytest.raises(tessera.UnsupportedError, match=r"config\.json.* differ in their schemes"):
        tt.save({Q: block, "fc.weight": mx}, tmp_path)
    assert config_of(tmp_path) == {"quantization_config": own}
    tt.save({Q: mx}, tmp_path)
    assert config_of(tmp_path)["quantization_config"]["format"] == "mxfp4-pack-quantized"
    assert (tmp_path / "config.json").stat().st_mode & 0o777 == 0o600


def test_a_conversion_over_another_keeps_the_config_true(tmp_path):
    wide, narrow, out = (tmp_path / name for name in ("wide", "narrow", "out"))
    write(wide, {Q: torch.ones(2, 32)}, None)
    program("convert", wide, narrow, "--quantize", "mxfp8")
    assert (narrow / "config.json").read_text().count("quantization_config") == 1
    for source, config in ((wide, None), (narrow, tt.quantization_config(narrow)), (wide, None)):
        program("convert", source, out)
        assert config_of(out).get("quantization_config") == config

    (wide / "config.json").write_text("{")
    assert "config.json:1" in program("convert", wide, wide, "--quantize", "mxfp8", fails=True)
    assert load_file(wide / "model.safetensors").keys() == {Q}
    program("convert", wide, wide)


def test_a_killed_conversion_is_refused_by_transformers_until_it_is_run_again(tmp_path):
    expected = compress("FP8", tmp_path)
    config = tmp_path / "config.json"
    line = "# Tessera was stopped as it replaced these weights. Save or convert them again.\n"
    config.write_text(line + config.read_text())
    with pytest.raises(OSError, match="not a valid JSON"):
        opened(tmp_path)
    program("convert", tmp_path, tmp_path, "--dtype", "f32")
    assert torch.equal(opened(tmp_path).get_parameter(Q), expected[Q])


def test_long_names_take_no_quadratic_time(tmp_path):
    name = "a." * 200_000 + "weight"
    write(tmp_path, {name: torch.ones(1, 32), "b.weight": torch.ones(1, 32)}, None)
    program("convert", tmp_path, tmp_path, "--quantize", "mxfp8", "--unquantized", "b")
    assert load_file(tmp_path / "model.safetensors").keys() == {name, f"{name}_scale", "b.weight"}


def test_which_tensors_are_quantised(tmp_path):
    linear = ["layers.1.mlp.gate_proj", "layers.10.attn.output.dense", "layers.1.experts.0.w1"]
    others = ["embed_tokens", "lm_head", "wte", "layers.1.mlp.gate", "layers.1.router.proj"]
    kept = ["layers.0.mlp.gate_proj", "layers.1.mlp.down_proj"]
    state = {f"{name}.weight": torch.ones(2, 32) for name in linear + others + kept}
    state |= {"odd.weight": torch.ones(2, 33), "cls_token": torch.ones(2, 32)}
    tt.save(
        state, tmp_path, quantize="mxfp8", unquantized=["layers.0", "*.down_*"], dtype=torch.float16
    )
    stored = load_file(tmp_path / "model.safetensors")
    assert {n for n in state if stored[n].dtype != torch.float16} == {f"{n}.weight" for n in linear}
    ignored = tt.quantization_config(tmp_path)["ignore"]
    assert sorted(ignored) == sorted([*others, *kept, "odd"])
    with pytest.raises(tessera.InvalidError, match=r'"layers\.7" is to stay unquantised'):
        tt.save(state, tmp_path, quantize="mxfp8", unquantized="layers.7")
    with pytest.raises(tessera.InvalidError, match="nothing to quantise"):
        tt.save(state, tmp_path, quantize="mxfp8", unquantized="*")
    with pytest.raises(tessera.UnsupportedError, match="never made"):
        tt.save(state, tmp_path, quantize="int4")


def test_requantising_in_place_leaves_a_linked_config_alone(tmp_path):
    expected = compress("FP8", tmp_path / "model")
    config = tmp_path / "model" / "config.json"
    shutil.move(config, tmp_path / "blob")
    config.symlink_to(tmp_path / "blob")
    before = config.read_text()
    program("convert", config.parent, config.parent, "--quantize", "mxfp4", "--scratch", "128K")
    assert (tmp_path / "blob").read_text() == before
    model = opened(config.parent, torch.bfloat16)
    model(TOKENS)
    assert torch.equal(model.get_parameter(Q), reference(expected[Q], "mxfp4")[1].bfloat16())
