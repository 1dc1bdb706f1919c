"""The bytes that a rank receives in a Llama's training step, placed by Tessera and by transformers.

    torchrun --standalone --nproc-per-node 4 bench/llama_bytes.py [MODEL] [--batch 2] [--tokens 64]

MODEL is a name on the Hugging Face hub or a directory; by default a small Llama with random
weights. A step finds the loss and its gradients, which are checked against the unsharded model's.
Tessera's bytes are those of the messages that it receives through Gloo, its own checks included.
Those of transformers' tensor-parallel plan come from the collectives that it calls, each charged
the least that it can receive.
"""

import argparse
import copy
import sys
from typing import Any
from unittest import mock

import tessera
import tessera.torch
import torch
import torch.distributed as dist
from llama_plans import Loss
from tessera.torch import ShardedModule, choose_layouts
from tessera.torch._transport import GroupTransport
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Placement, Replicate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SMALL = {
    "vocab_size": 4096,
    "hidden_size": 256,
    "intermediate_size": 896,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
}


class CollectiveCounter(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """Of collectives over all ranks. It refuses one that it cannot count."""

    def __init__(self) -> None:
        super().__init__()
        self.received = 0.0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if DTensor in types:
            return NotImplemented  # It comes back as local operators and collectives.
        namespace, name = function._schema.name.split("::")
        if "c10d" in namespace and name not in ("wait_tensor", "_wrap_tensor_autograd"):
            size = dist.get_world_size()
            share = (size - 1) / size
            factors = {"all_reduce": 2 * share, "allreduce_": 2 * share}
            factors |= {"all_gather_into_tensor": size - 1, "reduce_scatter_tensor": share}
            self.received += factors[name] * sum(x.nbytes for x in tree_leaves(args[0]))
        return function(*args, **(kwargs or {}))


def whole(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def check(
    sharded: nn.Module, loss: torch.Tensor, reference: nn.Module, wanted: torch.Tensor
) -> None:
    torch.testing.assert_close(whole(loss), wanted, rtol=1e-5, atol=0)
    for name, parameter in reference.named_parameters():
        found, margin = whole(sharded.get_parameter(name).grad), parameter.grad.abs().max() * 1e-3
        torch.testing.assert_close(found, parameter.grad, rtol=0, atol=float(margin))


def busiest(count: float) -> int:
    most = torch.tensor(int(count))
    dist.all_reduce(most, dist.ReduceOp.MAX)
    return int(most)


def own_plan(model: Any, tokens: torch.Tensor) -> tuple[nn.Module, torch.Tensor, int]:
    """The model under its own plan, after a step; its loss; and its bytes."""
    from transformers.distributed import DistributedConfig

    sharded = Loss(
        type(model).from_pretrained(
            None,
            config=copy.deepcopy(model.config),
            state_dict=model.state_dict(),
            distributed_config=DistributedConfig(tp_size=dist.get_world_size()),
        )
    )
    with CollectiveCounter() as counter:
        loss = sharded(tokens)
        loss.backward()
    return sharded, loss, busiest(counter.received)


def count_step(sharded: nn.Module, tokens: torch.Tensor) -> tuple[torch.Tensor, int]:
    """The loss and the bytes of a second step. The first also has the ranks compare their plans."""
    tessera.torch.init(tessera.Options(peer_memory=False))
    sharded(tokens).backward()
    sharded.zero_grad()
    lengths, start = [], GroupTransport._start

    def count(transport: GroupTransport, method: str, peer: int, tag: int, data: memoryview) -> Any:
        lengths.append(data.nbytes if method == "recv" else 0)
        return start(transport, method, peer, tag, data)

    with mock.patch.object(GroupTransport, "_start", count):
        loss = sharded(tokens)
        loss.backward()
    return loss, busiest(sum(lengths))


def compare(
    model: Any, tokens: torch.Tensor, mesh: DeviceMesh, **rates: Any
) -> dict[str, tuple[int, int | None]]:
    """Collective. The measured and the planned bytes of each way to run the step."""
    reference = Loss(model)
    wanted = reference(tokens)
    wanted.backward()
    theirs, loss, received = own_plan(model, tokens)
    check(theirs, loss, reference, wanted)
    rows: dict[str, tuple[int, int | None]] = {"transformers' plan": (received, None)}
    same: dict[str, tuple[Placement, ...]] = {
        name: parameter.placements if isinstance(parameter, DTensor) else (Replicate(),)
        for name, parameter in theirs.named_parameters()
    }
    program = torch.export.export(reference, (tokens,))
    for name, placements in [("Tessera, with those weights", same), ("Tessera", None)]:
        layouts = choose_layouts(program, mesh, backward=True, placements=placements, **rates)
        sharded = ShardedModule(layouts, mesh)
        loss, received = count_step(sharded, tokens)
        check(sharded, loss, reference, wanted)
        rows[name] = received, layouts.solution.max_recv_bytes
    return rows


def main(argv: list[str]) -> None:
    from transformers import LlamaConfig, LlamaForCausalLM

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=64, help="in one sequence")
    parser.add_argument("--flop-rate", type=float, default=5e10, help="a CPU core's by default")
    parser.add_argument("--memory-rate", type=float, default=1e10)
    parser.add_argument("--link-rate", type=float, default=1e9)
    arguments = parser.parse_args(argv)
    torch.manual_seed(0)
    if arguments.model:
        model = LlamaForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    else:
        model = LlamaForCausalLM(LlamaConfig(**SMALL))
    tokens = torch.randint(model.config.vocab_size, (arguments.batch, arguments.tokens))
    rates = {name: value for name, value in vars(arguments).items() if name.endswith("_rate")}
    rows = compare(model, tokens, init_device_mesh("cpu", (dist.get_world_size(),)), **rates)
    if dist.get_rank() == 0:
        print(f"{'bytes received':30}{'measured':>14}{'planned':>14}")
        for name, (measured, planned) in rows.items():
            print(f"{name:30}{measured:14,}{'' if planned is None else f'{planned:,}':>14}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(sys.argv[1:])
    dist.destroy_process_group()
