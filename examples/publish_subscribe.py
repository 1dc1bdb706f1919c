"""A GPT-2 trainer under fully_shard feeds two server jobs, one of which is killed and rejoins.

    python examples/publish_subscribe.py [MODEL]

MODEL is a name on the Hugging Face hub or a directory; distilbert/distilgpt2 by default. The three
jobs have their own process groups, and share only a store. One server has three tensor-parallel
ranks in f32, and the other two in fp8. Every rank checks its logits after every step.
"""

import argparse
import copy
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import tessera
import torch
import torch.distributed as dist
from tessera.torch import Publisher, Quantized, Sharded, Subscriber
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from weight_sync import Server

PROMPT = torch.arange(100, 116).unsqueeze(0)
BLOCK = 128


def is_quantised(name: str) -> bool:
    return name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight"))


def spread(scales: torch.Tensor) -> torch.Tensor:
    """A scale for each element."""
    return scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)


def rounded(weight: torch.Tensor) -> torch.Tensor:
    """The numbers that fp8-block keeps of a weight, found with PyTorch alone."""
    blocks = weight.abs().unflatten(1, (-1, BLOCK)).unflatten(0, (-1, BLOCK))
    scales = spread(blocks.amax((1, 3)) / 448)
    return (weight / scales).to(torch.float8_e4m3fn).float() * scales


class Fp8Server(Server):
    """It keeps its layers' matrices in fp8, and widens each as it uses it."""

    def __init__(self, model: Any, mesh: tessera.Mesh, group: Any) -> None:
        super().__init__(model, mesh, group)
        weights: dict[str, Any] = self.weights
        for name in filter(is_quantised, weights):
            weights[name] = Quantized.empty(weights[name], "fp8-block")

    def local(self, name: str) -> torch.Tensor:
        if not is_quantised(name):
            return super().local(name)
        values, scales = self.weights[f"transformer.{name}"][:2]
        assert isinstance(values, Sharded) and isinstance(scales, Sharded)
        return values.local.float() * spread(scales.local)


def train(model: Any, store: dist.Store, steps: int) -> None:
    reference, rank = copy.deepcopy(model), dist.get_rank()
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*model.transformer.h, model]:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    logits: dict[str, torch.Tensor] = {}  # They travel with the weights, for the servers' checks.

    def compute_logits() -> None:
        whole = {name: weight.full_tensor() for name, weight in model.state_dict().items()}
        narrow = {name: rounded(w) if is_quantised(name) else w for name, w in whole.items()}
        for kind, weights in ("f32", whole), ("fp8", narrow):
            reference.load_state_dict(weights)
            logits[f"logits.{kind}"] = reference(PROMPT).logits.detach()

    compute_logits()
    with Publisher(lambda: model.state_dict() | logits, store) as publisher:
        for step in range(steps):
            torch.manual_seed(step * mesh.size() + rank)
            tokens = torch.randint(model.config.vocab_size, (1, 16))
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            compute_logits()
            delivery = publisher.publish(step, min_subscribers=2)
            if rank == 0:
                print(f"step {step}: served {sorted(delivery.served)}, dropped {delivery.dropped}")


def die_in_transfer(subscriber: Subscriber) -> None:
    while not subscriber.mixed:
        time.sleep(0.0001)
    os.kill(os.getpid(), signal.SIGKILL)


def serve(model: Any, store: dist.Store, steps: int, kind: str, dies: bool = False) -> None:
    rank = dist.get_rank()
    mesh = tessera.Mesh([dist.get_world_size()])
    server = (Fp8Server if kind == "fp8" else Server)(model, mesh, None)
    state: dict[str, object] = dict(server.weights)
    state[f"logits.{kind}"] = expected = torch.empty(*PROMPT.shape, model.config.vocab_size)
    with Subscriber(state, store, name=kind) as subscriber:
        while subscriber.version != steps - 1:
            version = subscriber.receive()
            logits, words = server.logits(PROMPT)
            torch.testing.assert_close(logits, expected[..., words], rtol=1e-4, atol=1e-4)
            error = (logits - expected[..., words]).abs().max()
            dist.all_reduce(error, dist.ReduceOp.MAX)
            if rank == 0:
                print(f"  {kind} has version {version}; its logits differ by at most {error:.1e}")
            if dies:
                threading.Thread(target=die_in_transfer, args=(subscriber,), daemon=True).start()


def launch(folder: str, size: int, body: Callable[..., None], model: Any, *arguments: Any) -> Any:
    """Stands in for torchrun. A real job would use a TCPStore that outlives it."""
    own = os.path.join(tempfile.mkdtemp(dir=folder), "group")

    def run(rank: int) -> None:
        dist.init_process_group("gloo", init_method=f"file://{own}", rank=rank, world_size=size)
        body(model, dist.FileStore(os.path.join(folder, "weights")), *arguments)
        dist.destroy_process_group()

    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run, args=(rank,), daemon=True) for rank in range(size)]
    for process in ranks:
        process.start()
    return ranks


def expect(ranks: list[Any], code: int) -> None:
    for process in ranks:
        process.join()
        if process.exitcode != code:
            sys.exit(f"a rank ended with {process.exitcode}, not {code}")


def main(argv: list[str]) -> None:
    from transformers import GPT2LMHeadModel

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=4)
    arguments = parser.parse_args(argv)
    if (steps := arguments.steps) < 3:
        parser.error("this takes at least 3 steps")
    torch.set_num_threads(1)  # A pool of threads would not survive a fork.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    model = GPT2LMHeadModel.from_pretrained(arguments.model).eval()
    with tempfile.TemporaryDirectory() as folder:
        lasting = launch(folder, 2, train, model, steps)
        lasting += launch(folder, 3, serve, model, steps, "f32")
        expect(launch(folder, 2, serve, model, steps, "fp8", True), -signal.SIGKILL)
        print("  fp8 was killed in mid-transfer, and starts again")
        expect(lasting + launch(folder, 2, serve, model, steps, "fp8"), 0)


if __name__ == "__main__":
    main(sys.argv[1:])
