"""Tensors that change between WeightSync.start() and wait()."""

import functools

import pytest
import tessera
import torch
import torch.distributed as dist
from tensors import WHOLE, small_model, wholes_of
from tessera.torch import WeightSync, redistribute
from torch import optim

OPTIMISERS = {
    "loop": functools.partial(optim.AdamW, foreach=False),
    "foreach": functools.partial(optim.AdamW, foreach=True),
    "fused": functools.partial(optim.AdamW, fused=True),
}
LARGE = 1 << 21  # Elements: more than a transport takes before the receiver has started.


def with_gradients(model, kind):
    model.eval()(torch.arange(10.0).view(2, 5)).square().sum().backward()
    return OPTIMISERS[kind](model.parameters(), lr=0.5)


def assert_equal(served, expected):
    torch.testing.assert_close(served, expected, rtol=0, atol=0)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("kind", OPTIMISERS)
def test_an_optimiser_step(kind, sharded):
    trainer, served = small_model(1, sharded), wholes_of(small_model(2))
    optimiser = with_gradients(trainer, kind)
    sync = WeightSync(trainer.state_dict(), served)
    sync.start()
    optimiser.step()
    with pytest.raises(tessera.InvalidError, match=r"stepped the source 0\.weight between start"):
        sync.wait()
    sync.run()
    assert_equal(served, wholes_of(trainer))

    optimiser.step()
    before = wholes_of(trainer)
    sync.start(snapshot=True)
    optimiser.step()
    sync.wait()
    assert_equal(served, before)
    assert not torch.equal(wholes_of(trainer)["0.weight"], before["0.weight"])


@pytest.mark.parametrize("finish", ["wait", "test", "run", "another call"])
def test_the_ranks_that_receive_hear_of_it(transport, rank, rows, finish):
    weight = torch.ones(256 if transport == "process-group" else LARGE)
    sync = WeightSync(*(({"w": weight}, None) if rank == 1 else (None, {"w": weight})))
    if rank == 1:
        sync.start()
        weight.add_(1)
    dist.barrier()
    if rank != 1 and finish != "run":
        sync.start()
    if finish == "another call":
        redistribute(rows)
    kind = tessera.InvalidError if rank == 1 else tessera.PeerError
    with pytest.raises(kind, match="on rank 1, the source w was changed"):
        while finish == "test" and not sync.test():
            pass
        (sync.run if rank != 1 and finish == "run" else sync.wait)()
    sync.run()
    assert (weight == 2).all()


def test_inference_tensors():
    with torch.inference_mode():
        weight, served = torch.ones(8), torch.zeros(8)
        weight.grad = torch.ones(8)
        sync = WeightSync({"w": weight}, {"w": served})
        sync.start()
        optim.SGD([weight], lr=1, fused=True).step()
        with pytest.raises(tessera.InvalidError, match="stepped the source w"):
            sync.wait()
    sync.start()
    sync.wait()
    assert torch.equal(served, weight)


@pytest.mark.parametrize("sharded", [False, True])
def test_a_write_to_the_parameter_behind_an_alias(sharded):
    trainer = small_model(1, sharded)
    sync = WeightSync({n: p.data for n, p in trainer.named_parameters()}, {"0.bias": torch.ones(7)})
    sync.start()
    with torch.no_grad():
        trainer[0].bias.mul_(2)
    with pytest.raises(tessera.InvalidError, match=r"source 0\.bias was changed"):
        sync.wait()


def test_work_that_leaves_the_sources_alone():
    trainer, other = small_model(1, sharded=True), small_model(3)
    served, expected = wholes_of(other), wholes_of(trainer)
    sync = WeightSync(trainer, served)
    sync.start()
    with_gradients(other, "fused").step()
    optimiser = with_gradients(trainer, "fused")
    optimiser.register_step_pre_hook(lambda *_: sync.wait())
    optimiser.register_step_post_hook(lambda *_: sync.start())
    optimiser.step()
    sync.wait()
    assert not torch.equal(served["0.weight"], expected["0.weight"])
    assert_equal(served, wholes_of(trainer))


@pytest.mark.parametrize(
    "view", [lambda w: w.t(), lambda w: w[1::2, 1:4], lambda w: w[2].expand(3, 8), lambda w: w[:0]]
)
def test_a_snapshot_of_a_view(rank, view):
    weight, served = WHOLE.clone(), torch.zeros(view(WHOLE).shape)
    sync = WeightSync({"w": view(weight)} if rank == 0 else None, {"w": served})
    sync.start(snapshot=True)
    weight.fill_(99)
    sync.wait()
    assert torch.equal(served, view(WHOLE))


def test_offloading_in_flight(rank):
    source, target = (torch.nn.Parameter(torch.full([LARGE], value)) for value in (1.0, 0.0))
    sync = WeightSync({"w": source} if rank == 0 else None, {"w": target})
    sync.start()
    source.data = torch.zeros(LARGE)  # The run keeps the old storage, and sends all of that.
    sync.wait()
    assert (target == 1).all()
    sync.start()
    target.data = target.data.clone()
    with pytest.raises(tessera.InvalidError, match="the target w got new storage"):
        sync.wait()


def test_storage_freed_in_flight(rank):
    weight = torch.ones(LARGE)
    sync = WeightSync(*(({"w": weight}, None) if rank == 0 else (None, {"w": weight})))
    if rank == 0:
        sync.start()
        weight.untyped_storage().resize_(0)
        with pytest.raises(tessera.Error, match="storage of w was freed"):
            sync.wait()
    dist.barrier()
    if rank != 0:
        with pytest.raises(tessera.PeerError, match="storage of w was freed"):
            sync.run()
