"""What save() and load() make of states, in a process with no process group."""

import collections
import copy
import math
import subprocess
import sys
from types import SimpleNamespace

import pytest
import tessera
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from tessera.torch import load, save
from torch import nn
from torch.optim import lr_scheduler

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
W = torch.arange(1.0, 13).view(4, 3)
WRITERS = [save, lambda state, path: dcp.save(state, checkpoint_id=path)]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_plain_values_keep_their_types(tmp_path):
    values = {
        "numbers": [0, -0.0, 0.1, 1.0, 1 << 80, math.inf, -math.inf, math.nan, True, None],
        "text": 'é "\0\n\ud800',
        "keys": {1: "a", "2": (), (3, "b"): {}, None: [(1, [2])], "tuple": {"float": "inf"}},
        "others": (
            b"\0\xff",
            {3},
            collections.Counter([5, 5]),
            torch.bfloat16,
            torch.device("cpu"),
        ),
    }
    save({"model": {"w": W}} | values, tmp_path)
    state = dict.fromkeys(values)
    load(state, tmp_path)
    assert repr(state) == repr(values)


def test_what_would_need_a_pickle_is_refused(tmp_path):
    with pytest.raises(TypeError, match=r"hooks\.1: a function cannot be saved"):
        save({"w": W, "hooks": [None, assert_equal]}, tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["a\0b", "a\ud800"])
def test_a_name_that_cannot_be_stored(tmp_path, name):
    with pytest.raises(tessera.InvalidError, match="cannot be the name"):
        save({name: W}, tmp_path)


@pytest.mark.parametrize("write", WRITERS)
def test_every_kind_of_tensor(tmp_path, write):
    lazy = torch.tensor([1 + 2j, 3j]).conj()
    state = {"scalar": W[1, 1], "empty": W[:0], "flags": W > 4, "fp8": W.to(torch.float8_e4m3fn)}
    state |= {"transposed": W.t(), "repeated": W[0].expand(2, 3), "conj": lazy, "neg": lazy.imag}
    write(state, tmp_path)
    load(back := {k: torch.zeros(t.shape, dtype=t.dtype) for k, t in state.items()}, tmp_path)
    assert_equal(back, state)


def test_an_object_that_holds_the_whole_state(tmp_path):
    class Trainer:
        def __init__(self, seed):
            self.parts = training_state(seed)

        def state_dict(self):
            return {key: part.state_dict() for key, part in self.parts.items()}

        def load_state_dict(self, state):
            for key, part in self.parts.items():
                part.load_state_dict(state[key])

    trainer, fresh = Trainer(0), Trainer(1)
    train(trainer.parts, 2)
    save(trainer, tmp_path)
    load(fresh, tmp_path)
    assert_equal(train(fresh.parts, 3), train(trainer.parts, 3))


def training_state(seed, kind=torch.optim.AdamW, **options):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 2))
    model[0].bias.requires_grad_(False)
    groups = [{"params": model[:2].parameters()}, {"params": model[2].parameters(), "eps": 1e-6}]
    optimizer = kind(groups, **{"lr": 0.01 * (1 + seed)} | copy.deepcopy(options))
    stages = [lr_scheduler.LinearLR(optimizer), lr_scheduler.MultiStepLR(optimizer, [1 + seed])]
    scheduler = lr_scheduler.SequentialLR(optimizer, stages, [3 + seed])
    return {"scheduler": scheduler, "model": model, "optimizer": optimizer}


def train(state, steps):
    for _ in range(steps):
        state["optimizer"].zero_grad()
        (state["model"](W) - W[:, :2]).square().sum().backward()
        state["optimizer"].step()
        state["scheduler"].step()
    return copy.deepcopy(state["model"].state_dict())


@pytest.mark.parametrize("as_dicts", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lr": torch.tensor(0.1)},
        {"kind": torch.optim.NAdam},
        {"kind": torch.optim.SGD, "momentum": 0.9},
    ],
    ids=str,
)
def test_training_resumes_in_fresh_objects(tmp_path, options, as_dicts):
    state, fresh = training_state(0, **options), training_state(1, **options)
    train(state, 2)
    save({key: value if as_dicts else value.state_dict() for key, value in state.items()}, tmp_path)
    if as_dicts:
        load(dicts := {key: value.state_dict() for key, value in fresh.items()}, tmp_path)
        fresh["optimizer"].load_state_dict(dicts["optimizer"])
        fresh["scheduler"].load_state_dict(dicts["scheduler"])
    else:
        load(fresh, tmp_path)
    assert_equal(train(fresh, 4), train(state, 4))
    assert load_file(tmp_path / "model.safetensors").keys() == state["model"].state_dict().keys()


def test_an_optimiser_goes_back_to_before_its_first_step(tmp_path):
    save(state := training_state(0), tmp_path)
    expected = train(state, 3)
    with pytest.raises(tessera.InvalidError, match=r"no tensor optimizer\.state\.0\.step"):
        load({"optimizer": state["optimizer"].state_dict()}, tmp_path)
    load(state, tmp_path)
    assert_equal(train(state, 3), expected)


def test_an_optimiser_that_does_not_fit_changes_nothing(tmp_path):
    save(training_state(0), tmp_path / "all")
    model = training_state(1)["model"]
    save(model, tmp_path / "model")
    before, state = copy.deepcopy(model.state_dict()), {"model": model}
    state["optimizer"] = torch.optim.AdamW(model.parameters())
    with pytest.raises(tessera.InvalidError, match=r"groups of \[6\] parameters, but .* \[4, 2\]"):
        load(state, tmp_path / "all")
    with pytest.raises(tessera.InvalidError, match="does not have the optimiser optimizer"):
        load(state, tmp_path / "model")
    assert_equal(model.state_dict(), before)


def test_a_model_is_the_same_alone_in_a_state_and_compiled(tmp_path):
    model = training_state(0)["model"]
    forms = [lambda m: m, lambda m: {"model": m.state_dict()}, lambda m: lambda: {"model": m}]
    forms.append(lambda m: {f"_orig_mod.{key}": value for key, value in m.state_dict().items()})
    for saved in forms:
        save(saved(model), tmp_path)
        assert_equal(load_file(tmp_path / "model.safetensors"), dict(model.state_dict()))
        for loaded in forms:
            load(loaded(fresh := training_state(1)["model"]), tmp_path)
            assert_equal(fresh.state_dict(), model.state_dict())


def test_only_what_is_asked_for_is_read(tmp_path):
    save({"model": {"w": W}, "ema": {"w": -W}, "stats": {"loss": 0.5, "best": 0.25}}, tmp_path)
    load(state := {"ema": {"w": torch.zeros(4, 3)}, "stats": {"loss": 0}}, tmp_path)
    assert_equal(state, {"ema": {"w": -W}, "stats": {"loss": 0.5, "best": 0.25}})
    with pytest.raises(tessera.InvalidError, match=r"no tensor teacher\.w"):
        load({"teacher": {"w": torch.zeros(4, 3)}}, tmp_path)
    with pytest.raises(tessera.InvalidError, match="w is a new copy each time"):
        load(lambda: {"w": W.clone()}, tmp_path)


@pytest.mark.parametrize("model", [{}, {"model": {"w": W}}])
@pytest.mark.parametrize(
    ("saved", "given"),
    [(W, None), (W, 0), ({"a": W}, {}), ({"a": W, "n": 1}, None), ([W], []), ([W, -W], [W * 0])],
)
def test_saved_tensors_with_nothing_to_fill_are_an_error(tmp_path, model, saved, given):
    save(copy.deepcopy(model) | {"cache": saved}, tmp_path)
    with pytest.raises(tessera.InvalidError, match="cache was saved with tensors"):
        load(copy.deepcopy(model) | {"cache": given}, tmp_path)


@pytest.mark.parametrize(("saved", "fresh"), [([1, 2], []), (7, 0), (None, {"a": 1})])
def test_an_objects_state_may_be_any_plain_value(tmp_path, saved, fresh):
    restored = []
    save({"sampler": SimpleNamespace(state_dict=lambda: saved)}, tmp_path)
    sampler = SimpleNamespace(state_dict=lambda: fresh, load_state_dict=restored.append)
    load({"sampler": sampler}, tmp_path)
    assert restored == [saved]


def test_integer_keys_come_back_from_dcp(tmp_path):
    state, fresh = training_state(0), training_state(1)
    train(state, 2)
    parts = {key: value.state_dict() for key, value in state.items()}
    dcp.save(parts | {"seen": {1: 10, 2: 20}}, checkpoint_id=tmp_path)
    load(fresh | {"seen": (seen := {1: 0})}, tmp_path)
    assert seen == {1: 10, 2: 20}
    assert_equal(train(fresh, 4), train(state, 4))  # Past the scheduler's milestone.


def test_names_of_dcp_that_collide(tmp_path):
    dcp.save({"model": {"step": W}, "step": -W}, checkpoint_id=tmp_path)
    with pytest.raises(tessera.InvalidError, match="would be loaded as step"):
        load({"model": {"step": W * 0}}, tmp_path)


def test_named_parameters_may_come_in_another_order(tmp_path):
    weights = {name: nn.Parameter(W.clone()) for name in "ab"}
    weights["a"].grad, weights["b"].grad = W, -W
    (optimizer := torch.optim.SGD(weights.items(), momentum=0.9)).step()
    save(optimizer, tmp_path)
    load(fresh := torch.optim.SGD(reversed(weights.items()), momentum=0.9), tmp_path)
    assert_equal([fresh.state[weight]["momentum_buffer"] for weight in weights.values()], [W, -W])


def test_a_type_that_cannot_be_moved_is_named(tmp_path):
    with pytest.raises(tessera.UnsupportedError, match="bits: cannot move tensors of uint4"):
        save({"bits": torch.empty(2, dtype=torch.uint4)}, tmp_path)


@pytest.mark.parametrize("write", WRITERS)
def test_tied_weights_that_differ_through_a_mapping(tmp_path, write):
    names = ["model.embed_tokens.weight", "lm_head.weight"]
    write(dict(zip(names, [W, -W], strict=True)), tmp_path)
    with pytest.raises(tessera.InvalidError, match="are the same memory, but differ"):
        load(dict.fromkeys(names, torch.zeros(6, 3)), tmp_path, mapping="vllm")


def test_tied_weights(tmp_path):
    save({"lm_head.weight": W, "embed.weight": W}, tmp_path)
    assert list(load_file(tmp_path / "model.safetensors")) == ["embed.weight"]
    load(untied := {"lm_head.weight": W * 0, "embed.weight": W * 0}, tmp_path)
    assert_equal(list(untied.values()), [W, W])

    tied = dict.fromkeys(["a", "b", "c"], W * 0)
    save_file({"b": W, "c": W.clone()}, tmp_path / "equal.safetensors")
    load(tied, tmp_path / "equal.safetensors")
    assert_equal(tied["a"], W)
    save_file({"b": W, "c": -W}, tmp_path / "unequal.safetensors")
    with pytest.raises(tessera.InvalidError, match="b and c are the same memory, but differ"):
        load(tied, tmp_path / "unequal.safetensors")


def test_a_prefix_is_assumed_only_if_it_is_the_only_one(tmp_path):
    save({"h.w": W}, tmp_path)
    load(state := {"transformer.h.w": W * 0}, tmp_path)
    assert_equal(state["transformer.h.w"], W)
    save({"encoder.h.w": W, "decoder.h.w": -W}, tmp_path)
    with pytest.raises(tessera.InvalidError, match=r"no tensor h\.w"):
        load({"h.w": W * 0}, tmp_path)
    save({"w": W, "v": -W}, tmp_path)
    with pytest.raises(tessera.InvalidError, match=r"no tensor a\.w"):  # w is another's.
        load({name: W * 0 for name in ("a.v", "a.w", "w")}, tmp_path)


def test_transformers_opens_a_bare_state_dict(tmp_path):
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    model = T5ForConditionalGeneration(config)
    model.save_pretrained(tmp_path / "theirs")
    config.save_pretrained(tmp_path / "ours")
    save(model.state_dict(), tmp_path / "ours")
    assert_equal(*(load_file(tmp_path / name / "model.safetensors") for name in ("ours", "theirs")))
    opened, report = model.from_pretrained(tmp_path / "ours", output_loading_info=True)
    assert not any(report.values()), report
    assert_equal(opened.state_dict(), model.state_dict())

    with torch.device("meta"):
        untied = T5ForConditionalGeneration(config)
    load(untied.to_empty(device="cpu"), tmp_path / "theirs")
    assert_equal(untied.state_dict(), model.state_dict())


def test_a_mapping_takes_the_models_config(tmp_path):
    from transformers import MixtralConfig, MixtralForCausalLM

    sizes = {"vocab_size": 20, "hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1}
    config = MixtralConfig(num_local_experts=2, tie_word_embeddings=True, **sizes)
    model = MixtralForCausalLM(config)
    save(model, tmp_path, mapping="transformers")
    with torch.device("meta"):
        untied = MixtralForCausalLM(config)
    load(untied.to_empty(device="cpu"), tmp_path, mapping="transformers")
    assert_equal(untied.state_dict(), model.state_dict())
    config.save_pretrained(tmp_path)
    assert_equal(model.from_pretrained(tmp_path).state_dict(), model.state_dict())


@pytest.mark.parametrize("write", WRITERS)
def test_mappings(tmp_path, write):
    mlp = "model.layers.0.mlp"
    plain = {
        f"{mlp}.gate_proj.weight": W,
        f"{mlp}.up_proj.weight": -W,
        "model.embed_tokens.weight": W * 2,
    }
    write({"model": plain, "rng": torch.ones(2)}, tmp_path / "plain")
    table = torch.ones(6, 3)
    fused = {f"{mlp}.gate_up_proj.weight": torch.zeros(8, 3), "lm_head.weight": table}
    fused["model.embed_tokens.weight"] = table
    load(state := {"model": fused, "rng": torch.zeros(2)}, tmp_path / "plain", mapping="vllm")
    assert_equal(fused[f"{mlp}.gate_up_proj.weight"], torch.cat([W, -W]))
    assert_equal([table, state["rng"]], [torch.cat([W * 2, torch.zeros(2, 3)]), torch.ones(2)])

    (tmp_path / "back").mkdir()
    (tmp_path / "back/config.json").write_text('{"vocab_size": 4, "limit": [0, Infinity]}')
    save(state, tmp_path / "back", mapping="vllm", dtype=torch.bfloat16)
    expected = {name: weight.bfloat16() for name, weight in plain.items()}
    assert_equal(load_file(tmp_path / "back/model.safetensors"), expected)


def test_a_value_of_dcp_that_is_not_plain_matters_only_if_it_is_asked_for(tmp_path):
    dcp.save({"w": W, "path": tmp_path}, checkpoint_id=tmp_path)
    load(state := {"w": W * 0}, tmp_path)
    assert_equal(state["w"], W)
    with pytest.raises(tessera.InvalidError, match="which holds path: cannot be read"):
        load({"path": None}, tmp_path)


def test_autograd_notices_a_load(tmp_path):
    save(model := nn.Linear(3, 3), tmp_path)
    loss = model(model(W)).sum()
    load(model.state_dict(), tmp_path)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_save_is_finished_at_exit(tmp_path):
    program = "import torch, tessera.torch as t; p = t.async_save({'w': torch.ones(1 << 24)}, '.')"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, timeout=120)
    assert load_file(tmp_path / "model.safetensors")["w"].sum() == 1 << 24
