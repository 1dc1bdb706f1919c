"""Trains a Hugging Face Llama under FSDP2 and tensor parallelism, with and without enable().

    torchrun --standalone --nproc-per-node 4 bench/llama_steps.py

Four copies of the model, eager and compiled, take their steps in turn, and must have the same
losses. A figure is the median time of a step on the slowest rank, after the first two.
"""

import argparse
import statistics
import time
from dataclasses import dataclass, field

import tessera.torch
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, distribute_module
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import LlamaConfig, LlamaForCausalLM

COLUMNWISE = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
COLUMNWISE += ["mlp.gate_proj", "mlp.up_proj"]
ROWWISE = ["self_attn.o_proj", "mlp.down_proj"]
VOCABULARY, MAX_NORM = 1000, 0.5


def as_copies(_: object, inputs: tuple[torch.Tensor], mesh: DeviceMesh) -> DTensor:
    return DTensor.from_local(inputs[0], mesh, [Replicate()])


def as_local(_: object, output: DTensor, mesh: DeviceMesh) -> torch.Tensor:
    return output.to_local()


def make_llama(mesh: DeviceMesh, hidden: int, layers: int, backend: str | None) -> torch.nn.Module:
    """`backend` compiles each layer as one graph."""
    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": hidden, "intermediate_size": 3 * hidden}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = LlamaForCausalLM(
        LlamaConfig(num_hidden_layers=layers, use_cache=False, **sizes, **heads)
    )
    tp = mesh["tp"]
    for name, module in model.named_modules():
        if name.endswith("norm"):  # Clipping needs every gradient on the same mesh.
            distribute_module(module, tp, input_fn=as_copies, output_fn=as_local)
    plan = {
        "model.embed_tokens": RowwiseParallel(input_layouts=Replicate()),
        **{f"model.layers.*.{name}": ColwiseParallel() for name in COLUMNWISE},
        **{f"model.layers.*.{name}": RowwiseParallel() for name in ROWWISE},
        "lm_head": ColwiseParallel(output_layouts=Replicate()),
    }
    parallelize_module(model, tp, plan)
    # PyTorch 2.13 loses the gradient of a compiled graph's input if that is still in flight.
    model.model.embed_tokens.register_forward_hook(lambda _, inputs, output: output.clone())
    for layer in model.model.layers:
        if backend is not None:
            layer.forward = torch.compile(layer.forward, backend=backend, fullgraph=True)
        fully_shard(layer, mesh=mesh["dp"])
    fully_shard(model, mesh=mesh["dp"])
    return model


@dataclass
class Trainer:
    model: torch.nn.Module
    enabled: bool
    losses: list[float] = field(default_factory=list)
    norms: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-3)

    def step(self, tokens: torch.Tensor) -> None:
        dist.barrier()
        start = time.perf_counter()
        with tessera.torch.enable() if self.enabled else tessera.torch.disable():
            loss = self.model(tokens, labels=tokens).loss
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_NORM)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.norms.append(norm.full_tensor().item())
        seconds = torch.tensor(time.perf_counter() - start)
        dist.all_reduce(seconds, dist.ReduceOp.MAX)
        self.losses.append(loss.item())
        self.seconds.append(seconds.item())


def train(
    mesh: DeviceMesh, backend: str, hidden: int, layers: int, length: int, steps: int
) -> dict[tuple[str, bool], Trainer]:
    """Gives a trainer for "eager" and "compiled", each without and with enable()."""
    trainers = {
        (mode, enabled): Trainer(make_llama(mesh, hidden, layers, compiler), enabled)
        for mode, compiler in [("eager", None), ("compiled", backend)]
        for enabled in (False, True)
    }
    generator = torch.Generator().manual_seed(mesh.get_local_rank("dp"))
    tokens = torch.randint(VOCABULARY, (2, length), generator=generator)
    for _ in range(steps):
        for trainer in trainers.values():
            trainer.step(tokens)
    return trainers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"hidden": 256, "layers": 4, "length": 64, "steps": 12}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--backend", default="gloo", help="of the process group")
    arguments = vars(parser.parse_args())
    dist.init_process_group(arguments.pop("backend"))
    shape = dist.get_world_size() // 2, 2
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))
    trainers = train(mesh, "inductor", **arguments)
    torch.testing.assert_close(
        trainers["compiled", True].losses, trainers["eager", True].losses, rtol=1e-4, atol=0
    )
    for mode in "eager", "compiled":
        stock, enabled = trainers[mode, False], trainers[mode, True]
        if stock.losses != enabled.losses:
            raise SystemExit(f"{mode}: the losses {enabled.losses} are not {stock.losses}")
        before, after = (1e3 * statistics.median(t.seconds[2:]) for t in (stock, enabled))
        if dist.get_rank() == 0:
            print(f"{mode}: {before:.0f} ms a step, {after:.0f} ms enabled ({before / after:.2f}x)")
            print(f"  equal losses, from {stock.losses[0]:.6f} to {stock.losses[-1]:.6f}")
    if dist.get_rank() == 0:
        print(tessera.torch.report())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
