"""WeightSync follows a model whose tensors get new storage, or says that it cannot."""

import copy
import gc

import pytest
import tessera
import torch
from tensors import small_model, wholes_of
from tessera.torch import Sharded, WeightSync
from torch import nn
from torch.distributed.tensor import DTensor

FORMS = {
    "module": lambda model: model,
    "function": lambda model: model.state_dict,
    "state-dict": lambda model: model.state_dict(),
    "renamed": lambda model: {name: t.data for name, t in model.state_dict().items()},
    "parameters": lambda model: model.state_dict(keep_vars=True),
}


def swap_data(model):
    """As trainers offload: each tensor keeps its identity."""
    for tensor in [*model.parameters(), *model.buffers()]:
        local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
        local.data = local.data.clone()


def through_meta(model):
    saved = copy.deepcopy(model.state_dict())
    model.to("meta").to_empty(device="cpu").load_state_dict(saved)


MOVES = {
    "to": lambda model: model.to(torch.float64).to(torch.float32),
    "data": swap_data,
    "assign": lambda model: model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True),
    "meta": through_meta,
}


def add_one(model):
    for tensor in model.state_dict().values():
        tensor.add_(1)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("form", FORMS)
def test_both_sides_are_followed(form, move, sharded):
    trainer, server = small_model(1, sharded), small_model(2, not sharded)
    sync = WeightSync(FORMS[form](trainer), FORMS[form](server))
    for _ in range(2):
        for model in (trainer, server):
            MOVES[move](model)
        add_one(trainer)
        sync.run()
        torch.testing.assert_close(wholes_of(server), wholes_of(trainer), rtol=0, atol=0)


def test_a_state_dict_given_to_a_run_is_followed_too():
    first, served = small_model(1), wholes_of(small_model(2))
    sync = WeightSync(first.state_dict(), served)
    second = small_model(3)
    sync.run(second.state_dict())
    for model in (first, second):
        swap_data(model)
        add_one(model)
    sync.run()
    torch.testing.assert_close(served, wholes_of(second), rtol=0, atol=0)


def test_parts_of_parameters_are_followed(rank):
    model, loose = nn.Linear(3, 8), nn.Parameter(torch.zeros(2))
    rows = tessera.Layout(tessera.Mesh([4]), [8, 3], "S0")
    source = {"rows": Sharded(model.weight.data[2 * rank :][:2], rows), "loose": loose.data}
    served = {"rows": torch.zeros(8, 3), "loose": torch.zeros(2)}
    sync = WeightSync(source, served)
    model.weight.data = torch.arange(25.0)[1:].view(8, 3)
    loose.data = torch.ones(2)
    sync.run()
    assert torch.equal(served["rows"], model.weight)
    assert torch.equal(served["loose"], loose)


def test_what_cannot_be_followed_is_refused():
    model, flat = nn.Linear(2, 2), torch.zeros(6)
    model.weight.data, model.bias.data = flat[:4].view(2, 2), flat[4:]
    whole = WeightSync({"flat": flat}, {"flat": torch.ones(6)})
    apart = WeightSync(model.state_dict(), nn.Linear(2, 2))
    model.half()
    with pytest.raises(tessera.InvalidError, match=r"source flat: .* cannot be followed"):
        whole.run()
    with pytest.raises(tessera.InvalidError, match=r"source weight: .* give WeightSync the module"):
        apart.run()


def test_storage_that_is_freed_and_filled_again():
    trainer, server = small_model(1), small_model(2)
    sync = WeightSync(trainer.state_dict(), server)
    storage = trainer[0].weight.untyped_storage()
    saved = storage.clone()
    storage.resize_(0)
    with pytest.raises(tessera.InvalidError, match=r"source 0\.weight has been freed"):
        sync.run()
    storage.resize_(saved.nbytes()).copy_(saved)
    add_one(trainer)
    sync.run()
    torch.testing.assert_close(wholes_of(server), wholes_of(trainer), rtol=0, atol=0)


def test_a_state_dict_may_outlive_its_model():
    state, server = (trainer := small_model(1)).state_dict(), small_model(2)
    sync = WeightSync(state, server)
    del trainer
    gc.collect()
    sync.run()
    torch.testing.assert_close(wholes_of(server), dict(state), rtol=0, atol=0)


@pytest.mark.parametrize("form", ["module", "state-dict"])
def test_a_run_while_fully_shard_has_gathered_the_parameters(form):
    trainer, server = small_model(1, sharded=True), small_model(2)
    sync = WeightSync(FORMS[form](trainer), server)
    trainer.eval()(torch.ones(2, 5))
    assert not isinstance(trainer[0].weight, DTensor)
    sync.run()
    torch.testing.assert_close(wholes_of(server), wholes_of(trainer), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_module_is_followed():
    # A copy, since the original shares the scripted module's storage and would not move.
    model, served = copy.deepcopy(torch.jit.script(nn.BatchNorm1d(3))), nn.BatchNorm1d(3)
    sync = WeightSync(model.state_dict(), served)
    model.weight.data, model.running_mean = torch.full([3], 2.0), torch.full([3], 5.0)
    sync.run()
    torch.testing.assert_close(served.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_target_that_gives_copies_is_refused():
    source, target = nn.Linear(2, 2), nn.Linear(2, 2)
    with pytest.raises(tessera.InvalidError, match="weight: the target gives a new copy"):
        WeightSync(source, lambda: {"weight": target.weight.t().contiguous()})
    WeightSync(lambda: {"weight": torch.eye(2)}, lambda: {"weight": target.weight.t()}).run()
    assert torch.equal(target.weight, torch.eye(2))


def test_a_tensor_that_appears_later_is_not_passed_over():
    source, target = small_model(1), small_model(2)
    lenient, strict = (WeightSync(source, target, strict=s) for s in (False, True))
    source.register_buffer("scale", torch.ones(1))
    lenient.run()
    with pytest.raises(tessera.InvalidError, match="source has gained scale"):
        strict.run()
    target.register_buffer("scale", torch.zeros(1))
    with pytest.raises(tessera.InvalidError, match="target has gained scale"):
        lenient.run()
    lenient.run(target=target.state_dict())  # A dict may have more than is written.
    assert not target.scale.any()
