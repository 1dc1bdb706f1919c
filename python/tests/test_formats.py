"""The samples in tests/formats that only Python reads."""

import dataclasses
import json
import math
import pickle
import re
from pathlib import Path

import pytest
import tessera
import tessera.torch as tt
import torch
import torch.distributed as dist
from tessera import Layout, Mesh, Move, Partial, Ranges, Replicate, Shard
from tessera.torch._pubsub import description, records

SAMPLES = Path(__file__).parents[2] / "tests" / "formats"
RECORDS = json.loads((SAMPLES / "v1/weight_sync.json").read_text())
TRAINER, SERVER = "e5d79243252ebbb7", "082332f35829a57f"
ROLL, ROUND, LINK = "d7eef214e356f072", "a00d1bea94350b84", "c3eedca255155b11"


def test_the_pickles_of_version_1():
    *values, plan, cost, traffic, options = pickle.loads(
        (SAMPLES / "v1/objects.pickle").read_bytes()
    )
    mesh, fused = Mesh([2, 2], [3, 2, 1, 0], ["dp", "tp"]), Shard(0, sections=[8, 4], block=2)
    layout = Layout(mesh, [12, 3], [fused, Partial("max")])
    move = Move(Layout(Mesh([4]), [8], "S0"), Layout(Mesh([4]), [8]), "f32", "bf16", name="bias")
    assert values == [mesh, fused, Replicate(), Partial("max"), layout, move]
    same = tessera.Plan([move], scratch_limit=65536, ranks_per_node=2, reproducible=True)
    assert plan.to_json() == same.to_json()
    assert dataclasses.astuple(cost)[:7] == (12, 16, 48, 12, 16, 284, 2)
    assert dataclasses.astuple(traffic)[:4] == (12, 8, 2, 2)
    assert options == tessera.Options(timeout=5.0)


def test_the_pickles_of_version_2():
    *values, mapping = pickle.loads((SAMPLES / "v2/objects.pickle").read_bytes())
    cyclic, ranges = Shard(0, cyclic=2), Ranges([[(0, 3)], [(2, 8)]])
    assert values == [cyclic, Shard(1, zigzag=True), ranges, Layout(Mesh([2]), [8], [cyclic])]
    same = tessera.Mapping(SAMPLES / "v1/mapping.json")
    assert json.loads(mapping.to_json()) == json.loads(same.to_json())


def test_a_training_state():
    model = torch.nn.Linear(3, 2, bias=False)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [])
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "values": None}
    state["seeds"] = {1: torch.tensor([0])}  # Two ranks saved one each.
    tt.load(state, SAMPLES / "v1/training")
    assert model.weight.tolist() == [[0, 1, 2], [3, 4, 5]]
    moments = {name: tensor.tolist() for name, tensor in optimizer.state[model.weight].items()}
    assert moments == {"step": 1, "exp_avg": [[2] * 3] * 2, "exp_avg_sq": [[4] * 3] * 2}
    group = {"lr": 0.25, "initial_lr": 0.5, "betas": (0.5, 0.75), "eps": 1e-8, "weight_decay": 0}
    assert group.items() <= optimizer.param_groups[0].items()
    assert repr(scheduler.milestones) == "Counter({1: 1, 4: 1})"
    assert (scheduler.gamma, scheduler.last_epoch, scheduler.get_last_lr()) == (0.5, 1, [0.25])
    values = {
        "numbers": [7, 1 << 80, 0.1, -math.inf, True, None],
        "text": 'é"',
        (1, "key"): (b"\0\xff", {3}, torch.bfloat16, torch.device("cpu")),
    }
    assert repr(state["values"]) == repr(values)
    assert repr(state["seeds"]) == "{1: tensor([6])}"


def test_values_of_a_newer_version_are_refused(tmp_path):
    for path in (SAMPLES / "v1/training").iterdir():
        newer = path.read_bytes().replace(rb"\"version\": 1", rb"\"version\": 2")
        (tmp_path / path.name).write_bytes(newer)
    with pytest.raises(tessera.UnsupportedError, match="have version 2, not 1"):
        tt.load({"values": None}, tmp_path, verify=False)


def test_the_records_of_a_weight_sync():
    order = records.Order(TRAINER, "done", ROLL, ROUND, LINK, [SERVER], 1, version=7)
    for key, record in {
        records.TRAINER_KEY: records.Announcement(TRAINER, 1, 30.0, 600.0, 0, True, 0, 0),
        records.ROSTER_KEY: records.Roster({SERVER: 1}),
        records.status_key(TRAINER, 0): records.Status(7, call=1, version=7, links=[LINK]),
        records.status_key(SERVER, 0): records.Status(5, call=1, held=ROUND, links=[LINK]),
        records.address_key(TRAINER, 0): records.Address(LINK, {"0/0": "0200000000000000"}),
        records.address_key(SERVER, 0): records.Address(LINK, {"0/1": "0200000000000000"}),
        records.job_key(TRAINER, "order"): order,
        records.job_key(SERVER, "order"): order,
        records.job_key(TRAINER, "result"): records.Result(1, ["engine"], links=[LINK]),
    }.items():
        sample = RECORDS[f"tessera-weights/{key}"]
        assert records.decode(type(record), json.dumps(sample).encode()) == record
        assert json.loads(records.encode(record)) == sample


def test_jobs_describe_themselves_as_the_samples_do(monkeypatch):
    def masked(text):
        return re.sub('"family":"[0-9a-f]+"', "", text.decode())

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store, weight = dist.HashStore(), torch.ones(2, 32)
    target, rules = tt.Quantized.empty(weight, "mxfp8"), {"rules": [{"from": "w", "to": "v"}]}
    with (
        tt.Publisher({"w": weight, "tied": weight}, store),
        tt.Subscriber({"v": target}, store, name="engine", mapping=rules),
    ):
        now = {masked(store.get(key)) for key in store.list_keys() if "description" in key}
    samples = [RECORDS[f"tessera-weights/{job}/description"] for job in (TRAINER, SERVER)]
    then = [json.dumps(sample, separators=(",", ":")).encode() for sample in samples]
    assert now == set(map(masked, then))
    description.match(*(records.decode(description.Description, d) for d in then), 1, 0).check()
