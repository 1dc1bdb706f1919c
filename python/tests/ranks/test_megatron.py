"""The "megatron" mapping against Megatron Core's own models, on the CPU."""

import contextlib
import sys
import warnings
from unittest import mock

import pytest
import tessera
import torch
import torch.distributed as dist
import transformers
from tessera.torch import WeightSync, load, megatron_state_dict, save

if sys.version_info < (3, 12):
    pytest.skip("megatron-core needs Python 3.12", allow_module_level=True)

# It imports Triton for GPU kernels that these tests never call, and warns of other GPU packages.
with warnings.catch_warnings(), contextlib.ExitStack() as stack:
    warnings.simplefilter("ignore")
    import torch._inductor.compile_fx  # Before it could take the stand-in for Triton.

    for name in ("triton", "triton.language"):
        sys.modules[name] = mock.MagicMock(__version__="0")
        stack.callback(sys.modules.pop, name)
    from megatron.core import parallel_state
    from megatron.core.models.common.embeddings import RotaryEmbedding
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.transformer import TransformerConfig

pytestmark = pytest.mark.filterwarnings("ignore")
SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 8,
    "head_dim": 4,
    "num_hidden_layers": 2,
}
PADDED_VOCABULARY = 64
TOKENS = torch.tensor([[3, 49, 0, 17, 25, 8]])


@pytest.fixture(autouse=True)
def megatron_on_the_cpu(monkeypatch):
    """It asks for the current GPU, and keeps streams, caches and random numbers there."""
    monkeypatch.setattr(torch.cuda, "current_device", lambda: "cpu")
    monkeypatch.setattr(torch.cuda, "Stream", mock.MagicMock())
    monkeypatch.setattr(RotaryEmbedding, "forward", lambda self, n, **_: self.get_emb(n))
    monkeypatch.setattr("megatron.core.tensor_parallel.get_cuda_rng_tracker", mock.MagicMock())
    with torch.compiler.set_stance("force_eager"):
        yield
    parallel_state.destroy_model_parallel()


def hugging_face(config, seed):
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


def megatron(config, tp, pp=1, ep=1, **options):
    parallel_state.initialize_model_parallel(
        tp, pp, expert_model_parallel_size=ep, expert_tensor_parallel_size=tp // ep
    )
    settings = TransformerConfig(
        num_layers=config.num_hidden_layers,
        hidden_size=config.hidden_size,
        ffn_hidden_size=config.intermediate_size,
        num_attention_heads=config.num_attention_heads,
        num_query_groups=config.num_key_value_heads,
        normalization="RMSNorm",
        layernorm_epsilon=config.rms_norm_eps,
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=False,
        tensor_model_parallel_size=tp,
        pipeline_model_parallel_size=pp,
        pipeline_dtype=torch.float32,
        expert_model_parallel_size=ep,
        expert_tensor_parallel_size=tp // ep,
        use_cpu_initialization=True,
        **options,
    )
    spec = get_gpt_layer_local_spec(
        settings.num_moe_experts, qk_layernorm=settings.qk_layernorm, normalization="RMSNorm"
    )
    return GPTModel(
        settings,
        spec,
        PADDED_VOCABULARY,
        TOKENS.shape[1],
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        parallel_output=False,
        share_embeddings_and_output_weights=config.tie_word_embeddings,
        position_embedding_type="rope",
    ).eval()


def assert_maps_back(model, original):
    copy = hugging_face(original.config, seed=1)
    back = tessera.Mapping("megatron").inverse()
    WeightSync(megatron_state_dict(model), copy, mapping=back, strict=True).run()
    for name, weight in original.state_dict().items():
        assert torch.equal(copy.state_dict()[name].view(torch.int32), weight.view(torch.int32))


@pytest.mark.parametrize(
    ("kind", "groups", "tied", "tp"),
    [("llama", 4, False, 2), ("qwen2", 2, True, 2), ("qwen3", 2, False, 4)],
)
def test_logits_and_the_way_back(kind, groups, tied, tp):
    """Qwen2 has biases and Qwen3 has norms of heads. The last case cuts inside a group."""
    config = transformers.AutoConfig.for_model(
        kind, **SIZES, num_key_value_heads=groups, tie_word_embeddings=tied
    )
    original = hugging_face(config, seed=0)
    model = megatron(config, tp, add_qkv_bias=kind == "qwen2", qk_layernorm=kind == "qwen3")
    WeightSync(original, megatron_state_dict(model), mapping="megatron").run()
    length = TOKENS.shape[1]
    mask = torch.ones(1, 1, length, length, dtype=torch.bool).triu(1)
    with torch.no_grad():
        logits = model(TOKENS, torch.arange(length)[None], mask)
        expected = original(TOKENS).logits
    torch.testing.assert_close(logits[..., : config.vocab_size], expected, rtol=1e-4, atol=1e-5)
    assert not logits[..., config.vocab_size :].any()
    assert_maps_back(model, original)


def test_stages_and_local_experts(folder):
    """Two stages, each with its experts on two ranks."""
    config = transformers.Qwen3MoeConfig(
        **SIZES, num_key_value_heads=2, num_experts=4, moe_intermediate_size=6
    )
    original = hugging_face(config, seed=0)
    options = {"num_moe_experts": 4, "moe_ffn_hidden_size": 6, "qk_layernorm": True}
    model = megatron(config, tp=2, pp=2, ep=2, **options)
    WeightSync(original, megatron_state_dict(model), mapping="megatron").run()
    stage, half = divmod(dist.get_rank(), 2)
    ours, theirs = model.decoder.layers[0].mlp, original.model.layers[stage].mlp
    assert torch.equal(ours.router.weight, theirs.gate.weight)
    for number, expert in enumerate(ours.experts.local_experts, 2 * half):
        assert torch.equal(expert.linear_fc1.weight, theirs.experts.gate_up_proj[number])
        assert torch.equal(expert.linear_fc2.weight, theirs.experts.down_proj[number])
    assert_maps_back(model, original)

    # With the rank's own names, offsets give the same numbers.
    experts = {n: torch.zeros_like(p) for n, p in model.named_parameters() if "experts" in n}
    mapping = tessera.Mapping("megatron", offsets={"layer": stage, "expert": 2 * half})
    WeightSync(original, experts, mapping=mapping).run()
    assert all(torch.equal(weight, model.get_parameter(n)) for n, weight in experts.items())

    # One argument serves a save as Hugging Face's files, and a load from them.
    if dist.get_rank() == 0:
        config.save_pretrained(folder)
    dist.barrier()
    save(megatron_state_dict(model), folder, mapping="megatron")
    opened = transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict()
    assert all(torch.equal(weight, opened[n]) for n, weight in original.state_dict().items())
    for parameter in model.parameters():
        parameter.data.fill_(1)
    load(megatron_state_dict(model), folder, mapping="megatron")
    assert_maps_back(model, original)
