"""Hugging Face models: training that resumes on other ranks, and published files."""

import pytest
import tessera
import torch
import torch.distributed as dist
import transformers
from published import DISTILGPT2, T5_SMALL, cached
from safetensors.torch import load_file
from tessera.torch import layout_of, load, save
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

TOKENS = torch.randint(101, (6, 2, 8), generator=torch.Generator().manual_seed(0))
TENSOR_PARALLEL = {
    "self_attn.[qkv]_proj": ColwiseParallel(),
    "self_attn.o_proj": RowwiseParallel(),
    "mlp.gate_proj": ColwiseParallel(),
    "mlp.up_proj": ColwiseParallel(),
    "mlp.down_proj": RowwiseParallel(),
}


def training_state(seed, mesh):
    """Each rank's 35 rows of the MLP split unevenly again, and the head is tied."""
    torch.manual_seed(seed)
    sizes = {"vocab_size": 101, "hidden_size": 32, "intermediate_size": 70, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(num_attention_heads=4, tie_word_embeddings=True, **sizes)
    model = transformers.LlamaForCausalLM(config)
    for layer in model.model.layers if "tp" in mesh.mesh_dim_names else ():
        parallelize_module(layer, mesh["tp"], TENSOR_PARALLEL, src_data_rank=None)
    fully_shard(model, mesh=mesh["dp"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02 / (1 + seed), foreach=False)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [4 + seed], 0.5)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler, "step": 0}


def train(state, end):
    """Every rank has the whole batch, so the loss does not depend on their number."""
    losses = []
    for tokens in TOKENS[state["step"] : end]:
        state["optimizer"].zero_grad()
        loss = state["model"](tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        state["optimizer"].step()
        state["scheduler"].step()
        losses.append(loss.item())
    state["step"] = end
    return losses


def test_training_resumes_on_fewer_ranks(folder, rank):
    state = training_state(0, DeviceMesh("cpu", [[0, 1], [2, 3]], mesh_dim_names=("dp", "tp")))
    train(state, 2)
    save(state, folder, max_file_bytes=40_000)
    if rank == 0:
        state["model"].config.save_pretrained(folder)
    losses = train(state, 6)

    for ranks in [[0, 1], [1, 2, 3]]:
        tessera.torch.shutdown()
        group, mesh = dist.new_group(ranks), DeviceMesh("cpu", ranks, mesh_dim_names=("dp",))
        if rank in ranks:
            resumed = training_state(1, mesh)
            load(resumed, folder, group=group)
            assert train(resumed, 6) == pytest.approx(losses, rel=1e-5)

    whole, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values()), report
    assert whole(TOKENS[2], labels=TOKENS[2]).loss.item() == pytest.approx(losses[0], rel=1e-5)
    stored = {name for path in folder.glob("model-*.safetensors") for name in load_file(path)}
    assert stored == whole.state_dict().keys() - {"lm_head.weight"}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (DISTILGPT2, "GPT2LMHeadModel"),
        (DISTILGPT2, "GPT2Model"),
        (T5_SMALL, "T5ForConditionalGeneration"),
    ],
)
def test_published_files_load_into_shards(line, rank, name, kind):
    path, kind = cached(name), getattr(transformers, kind)
    if path is None:
        pytest.skip(f"run python/tests/ranks/published.py to download {name}")
    with torch.device("meta"):
        model = kind(kind.config_class.from_pretrained(path))
    fully_shard(model, mesh=line).to_empty(device="cpu")
    load(model.state_dict(), path)
    expected = kind.from_pretrained(path).state_dict()
    for key, shard in model.state_dict().items():
        (box,) = layout_of(shard).boxes(rank)
        assert torch.equal(shard.to_local(), expected[key][box.slices]), key
