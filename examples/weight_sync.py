"""Moves GPT-2 from fully_shard on all ranks to tensor parallelism on the last two, every step.

    torchrun --standalone --nproc-per-node 4 examples/weight_sync.py [MODEL]

MODEL is a name on the Hugging Face hub or a directory; distilbert/distilgpt2 by default. After each
training step, the two serving ranks check every weight, and their logits, against the trainer's.
"""

import argparse
import sys
import time
from fnmatch import fnmatch
from typing import Any

import tessera
import torch
import torch.distributed as dist
import torch.nn.functional as F
from tessera.torch import Sharded, WeightSync
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def serving_placement(name: str, head: int) -> tessera.Placement:
    """Megatron's layout. GPT-2 stores its matrices as [in, out]."""
    rules = {
        # Q, K and V lie side by side. Each is split on its own, by whole heads.
        "*.attn.c_attn.*": tessera.Shard(-1, split_factor=3, block=head),
        "*.attn.c_proj.weight": tessera.Shard(0, block=head),
        "*.mlp.c_fc.*": tessera.Shard(-1),
        "*.mlp.c_proj.weight": tessera.Shard(0),
        "*.wte.weight": tessera.Shard(0),
    }
    return next((p for pattern, p in rules.items() if fnmatch(name, pattern)), tessera.Replicate())


class Server:
    """One rank of a tensor-parallel GPT-2. Like most inference engines, it has plain tensors."""

    def __init__(self, model: Any, mesh: tessera.Mesh, group: Any) -> None:
        self.config, self.group = model.config, group
        self.head = self.config.n_embd // self.config.n_head
        self.weights = {}
        for name, parameter in model.named_parameters():
            layout = tessera.Layout(mesh, parameter.shape, [serving_placement(name, self.head)])
            self.weights[name] = Sharded(torch.zeros(layout.local_shape(dist.get_rank())), layout)

    def local(self, name: str) -> torch.Tensor:
        return self.weights[f"transformer.{name}"].local

    def summed(self, term: torch.Tensor) -> torch.Tensor:
        dist.all_reduce(term, group=self.group)
        return term

    def norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        weight, bias = self.local(f"{name}.weight"), self.local(f"{name}.bias")
        return F.layer_norm(x, x.shape[-1:], weight, bias, self.config.layer_norm_epsilon)

    def by_columns(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return x @ self.local(f"{name}.weight") + self.local(f"{name}.bias")

    def by_rows(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return self.summed(x @ self.local(f"{name}.weight")) + self.local(f"{name}.bias")

    def block(self, x: torch.Tensor, name: str) -> torch.Tensor:
        fused = self.by_columns(self.norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
        q, k, v = fused.unflatten(-1, (3, -1, self.head)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.by_rows(heads.transpose(1, 2).flatten(2), f"{name}.attn.c_proj")
        hidden = self.by_columns(self.norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")
        return x + self.by_rows(F.gelu(hidden, approximate="tanh"), f"{name}.mlp.c_proj")

    def logits(self, tokens: torch.Tensor) -> tuple[torch.Tensor, slice]:
        """The logits of this rank's part of the vocabulary, and which part that is."""
        table, layout = self.weights["transformer.wte.weight"]
        words = layout.boxes(dist.get_rank())[0].slices[0]
        mine = (tokens >= words.start) & (tokens < words.stop)
        x = self.summed(table[(tokens - words.start) * mine] * mine.unsqueeze(-1))
        x = x + self.local("wpe.weight")[: tokens.shape[1]]
        for layer in range(self.config.n_layer):
            x = self.block(x, f"h.{layer}")
        return self.norm(x, "ln_f") @ table.T, words


def check(model: Any, server: Server | None, tokens: torch.Tensor) -> float:
    """Collective. Raises unless the server matches; gives the largest difference in a logit."""
    for name, parameter in model.named_parameters():
        whole = parameter.detach().full_tensor()
        if server is not None:
            local, layout = server.weights[name]
            parts = [whole[box.slices] for box in layout.boxes(dist.get_rank())]
            torch.testing.assert_close(local, torch.cat(parts, -1), rtol=0, atol=0, msg=name)
    with torch.no_grad():
        expected = model(tokens).logits
    model.reshard()
    if server is None:
        return 0.0
    logits, words = server.logits(tokens)
    torch.testing.assert_close(logits, expected[..., words], rtol=1e-4, atol=1e-4)
    return float((logits - expected[..., words]).abs().max())


def train_and_serve(model: Any, steps: int) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    servers = tessera.Mesh([2], ranks=[size - 2, size - 1])
    group = dist.new_group(list(servers.ranks))
    server = Server(model, servers, group) if rank in servers else None

    trainers = init_device_mesh("cpu", (size,))
    for module in [*model.transformer.h, model]:
        fully_shard(module, mesh=trainers)
    optimizer = torch.optim.SGD(model.eval().parameters(), lr=1e-3)

    # The module itself, which is asked for its tensors at every run.
    sync = WeightSync(model, server.weights if server else None)
    for step in range(steps):
        torch.manual_seed(step)
        tokens = torch.randint(model.config.vocab_size, (size, 1, 16))
        model(tokens[rank], labels=tokens[rank]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

        dist.barrier()
        start = time.perf_counter()
        sync.run()
        milliseconds = (time.perf_counter() - start) * 1e3

        difference = check(model, server, tokens[0])
        if rank == size - 1:
            print(
                f"step {step}: {len(sync.plan.moves)} weights moved in {milliseconds:.0f} ms; "
                f"all are exact, and the logits differ by at most {difference:.1e}"
            )


def main(argv: list[str]) -> None:
    from transformers import GPT2LMHeadModel

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=2)
    arguments = parser.parse_args(argv)
    if dist.get_world_size() < 2:
        parser.error("this takes at least 2 ranks")
    train_and_serve(GPT2LMHeadModel.from_pretrained(arguments.model), arguments.steps)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(sys.argv[1:])
    dist.destroy_process_group()
