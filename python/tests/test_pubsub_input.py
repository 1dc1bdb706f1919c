"""Publisher and Subscriber in one process: mappings, bad arguments, and bad records."""

import contextlib
import copy
import json
import pickle
import random
import re
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tessera
import torch
import torch.distributed as dist
from tessera.torch import Publisher, Quantized, Subscriber
from tessera.torch._pubsub import description, records
from tessera.torch._pubsub.link import LinkTransport

PREFIX = "tessera-weights/"


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    yield dist.HashStore()
    assert not [t for t in threading.enumerate() if t.name in ("tessera-store", "tessera-watch")]


def weights(value=0.0):
    return {
        f"mlp.{n}_proj.weight": torch.full((4, 3), value + i) for i, n in enumerate(["gate", "up"])
    }


def sync(publisher, version, *subscribers):
    with ThreadPoolExecutor() as pool:
        versions = [pool.submit(subscriber.receive, max_wait=60) for subscriber in subscribers]
        delivery = publisher.publish(version, len(subscribers), max_wait=60)
        assert [each.result() for each in versions] == [version] * len(subscribers)
    return delivery


def test_each_server_has_its_own_mapping(store):
    fused, same = {"mlp.gate_up_proj.weight": torch.zeros(8, 3)}, weights()
    with (
        Publisher(weights(5.0) | {"step": 3}, store) as publisher,
        Subscriber(fused, store, mapping="vllm") as one,
        Subscriber(same, store) as other,
    ):
        assert len(set(sync(publisher, -(1 << 63), one, other).served)) == 2
    assert fused["mlp.gate_up_proj.weight"][:, 0].tolist() == [5] * 4 + [6] * 4
    torch.testing.assert_close(same, weights(5.0))


def test_the_trainers_mapping_and_config_serve_a_server_that_has_none(store):
    model, target = torch.nn.Linear(1, 4, bias=False), {"w": torch.zeros(2, 2, 1)}
    model.config = {"heads": 2}
    step = {"op": "reshape", "from": [-1], "to": ["heads", -1]}
    rules = {"version": 1, "rules": [{"from": "weight", "to": "w", "steps": [step]}]}
    with Publisher(model, store, mapping=rules) as publisher, Subscriber(target, store) as server:
        sync(publisher, 1, server)
    assert torch.equal(target["w"].flatten(), model.weight.flatten())


def test_replicas_are_quantised_and_a_quantised_source_is_dequantised(store):
    """A block's largest value is 448 times a power of two, so nothing is rounded."""
    weight = torch.tensor([896.0, -3, 0.5, 40]).repeat(256, 32)
    targets = [{"w": Quantized.empty(weight, "fp8-block")} for _ in range(2)]
    with (
        Publisher({"w": weight}, store) as publisher,
        Subscriber(targets[0], store) as one,
        Subscriber(targets[1], store) as other,
    ):
        sync(publisher, 1, one, other)
    for values, scales, *_ in (target["w"] for target in targets):
        assert scales.tolist() == [[2], [2]] and torch.equal(values.float() * 2, weight)
    wide = {"w": torch.zeros_like(weight)}
    with Publisher(targets[0], store) as publisher, Subscriber(wide, store) as subscriber:
        pending = publisher.publish(2, 1, snapshot=True)
        targets[0]["w"].scales.zero_()
        assert subscriber.receive() == pending.result().version
    assert torch.equal(wide["w"], weight)


def test_ties_stay_ties_in_a_snapshot_and_a_write_is_seen_by_autograd(store):
    source, target = torch.ones(3), torch.zeros(3, requires_grad=True)
    loss = (target * target).sum()
    with (
        Publisher({"a": source, "b": source}, store) as publisher,
        Subscriber({"a": target, "b": target}, store) as subscriber,
    ):
        pending = publisher.publish(1, 1, snapshot=True)
        source += 1
        assert not pending.done() and subscriber.receive() == 1
        assert pending.result().served == (subscriber.name,)
    assert target.tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("state", "mapping", "reason"),
    [
        ({"mlp.up_proj.weight": torch.zeros(5, 3)}, None, "mlp.up_proj.weight"),
        ({"other": torch.zeros(4, 3)}, None, "no rank has a source for other"),
        ({"mlp.gate_up_proj.weight": torch.zeros(9, 3)}, "vllm", "mlp.gate_up_proj.weight"),
        ({}, None, "no rank has a target"),
    ],
)
def test_a_server_that_does_not_fit_is_told_why(store, state, mapping, reason):
    with (
        Publisher(weights(1.0), store) as publisher,
        Subscriber(state, store, name="bad", mapping=mapping) as bad,
        Subscriber(weights(), store) as good,
    ):
        assert reason in sync(publisher, 1, good).dropped["bad"]
        with pytest.raises(tessera.InvalidError, match=f"refuses this server: .*{reason}"):
            bad.receive()
        assert (bad.version, bad.mixed) == (None, False)
        assert sync(publisher, 2, good).dropped == {}


def own_description(store):
    (key,) = (key for key in store.list_keys() if key.endswith("/description"))
    return json.loads(store.get(key))


def edited(**changes):
    return lambda good: json.dumps(good | changes)


def with_kind(**changes):
    return lambda good: json.dumps(good | {"kinds": [good["kinds"][0] | changes]})


FORGERIES = [
    (lambda good: pickle.dumps(good), "malformed"),
    (lambda good: "[" * 100_000, "malformed"),
    (lambda good: " " * 8_000_001, "the limit is 8000000"),
    (edited(format=2), "its format is 2"),
    (edited(name="\ud800"), "name"),
    (edited(ranks=[0, 0]), "differ in the job's size"),
    (edited(ranks=[7]), "has no contents"),
    (edited(kinds=[]), "of no layout"),
    (edited(mapping="vllm"), "not a JSON object"),
    (edited(mapping='"vllm"'), "not a JSON object"),
    (with_kind(dtype="load"), "dtype"),
    (with_kind(scheme="fp9"), "fp9"),
    (with_kind(scheme="fp8-block"), "mlp.gate_proj.weight"),
    (with_kind(ranks=[1]), "does not fit"),
    (with_kind(device_type="cuda"), "one device type"),
]


def test_a_forged_description_harms_only_its_sender(store):
    with Subscriber(weights(), store) as good:
        honest = own_description(store)
        with Publisher(weights(1.0), store) as publisher:
            for number, (forge, reason) in enumerate(FORGERIES):
                job, roster = f"{number:016x}", json.loads(store.get(PREFIX + "servers"))
                store.set(f"{PREFIX}{job}/description", forge(honest | {"name": job}))
                roster["sizes"][job] = 1
                store.set(PREFIX + "servers", json.dumps(roster))
                (told,) = sync(publisher, number, good).dropped.values()
                assert reason in told
                assert json.loads(store.get(f"{PREFIX}{job}/order"))["reason"] == told


def test_a_description_that_stands_for_too_much_is_refused_unread(store):
    with Subscriber(weights(), store):
        forged = own_description(store) | {"ranks": [0] * 1024}
    forged["contents"][0]["kinds"] = dict.fromkeys(map(str, range(8193)), 0)
    with pytest.raises(tessera.InvalidError, match="the limit is 8388608"):
        description.check(records.decode(description.Description, json.dumps(forged).encode()))


def test_any_wrong_value_in_a_record_is_an_invalid_error(store):
    with Subscriber(weights(), store):
        honest = own_description(store)
    rng, refused = random.Random(1), 0
    trainer = records.decode(description.Description, json.dumps(honest).encode())
    for _ in range(2000):
        place = forged = copy.deepcopy(honest)
        while True:
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
            if not (isinstance(place[key], dict | list) and place[key] and rng.random() < 0.8):
                break
            place = place[key]
        place[key] = rng.choice([None, -1, 1 << 70, 0.5, True, "", "\0", "{}", [], [[]], [0], {}])
        try:
            server = records.decode(description.Description, json.dumps(forged).encode())
            description.check(server)
            description.match(trainer, server, 2, 0).check()
        except tessera.InvalidError:
            refused += 1
    assert 1000 < refused < 2000


def test_garbage_in_the_shared_keys_heals(store):
    with Publisher(weights(1.0), store) as publisher, Subscriber(weights(), store) as subscriber:
        store.set(PREFIX + "servers", b"\xff\0")
        sync(publisher, 1, subscriber)
        store.set(PREFIX + "trainer", b"\xff\0")
        pending = publisher.publish(2, 1, snapshot=True)
        while store.get(PREFIX + "trainer") == b"\xff\0":
            pass
        assert subscriber.receive() == 2 and pending.result().dropped == {}


def test_a_server_refuses_a_trainer_of_another_format(store):
    store.set(PREFIX + "trainer", '{"format": 2}')
    store.set(PREFIX + "servers", '{"format": 2}')
    subscriber = Subscriber(weights(), store)
    with subscriber, pytest.raises(tessera.InvalidError, match="later release.*its format is 2"):
        subscriber.receive()
    assert store.get(PREFIX + "servers") == b'{"format": 2}'


def test_a_trainer_names_servers_of_a_later_format_and_yields_to_such_a_trainer(store):
    with Publisher(weights(), store) as publisher:
        store.set(PREFIX + "servers", '{"format": 2}')
        with pytest.raises(tessera.DeadlineError, match="servers is from a later release"):
            publisher.publish(1, 1, max_wait=0)
        store.set(PREFIX + "trainer", '{"format": 2}')
        with pytest.raises(tessera.PeerError, match="another trainer has taken over"):
            publisher.publish(2, 1, max_wait=10)
    assert store.get(PREFIX + "trainer") == b'{"format": 2}'


def test_bad_arguments(store):
    with pytest.raises(TypeError, match="Store"):
        Publisher(weights(), "localhost:1234")
    with pytest.raises(tessera.InvalidError, match="timeout is 0"):
        Subscriber(weights(), store, timeout=0)
    with pytest.raises(tessera.InvalidError, match="name has 201 characters"):
        Subscriber(weights(), store, name="x" * 201)
    with pytest.raises(TypeError, match="name must be a str"):
        Subscriber(weights(), store, name=3)
    with pytest.raises(tessera.InvalidError, match="scratch_limit"):
        Publisher(weights(), store, scratch_limit=-1)
    with pytest.raises(tessera.InvalidError, match="sparse"):
        Subscriber({"w": torch.eye(2).to_sparse()}, store)
    assert store.num_keys() == 0
    with Publisher(weights(), store) as publisher:
        with pytest.raises(TypeError, match="version must be an integer, not str"):
            publisher.publish("one")
        with pytest.raises(TypeError, match="max_wait must be a number of seconds, not NoneType"):
            publisher.publish(1, max_wait=None)
        with pytest.raises(tessera.InvalidError, match="version is outside"):
            publisher.publish(1 << 63)
        with pytest.raises(tessera.InvalidError, match="min_subscribers is outside .* 0 to 1024"):
            publisher.publish(1, 1025)
        assert publisher.publish(1).served == ()
    with pytest.raises(tessera.InvalidError, match="closed"):
        publisher.publish(2)


def test_a_server_can_poll(store):
    with Publisher(weights(1.0), store) as publisher, Subscriber(weights(), store) as subscriber:
        pending = publisher.publish(1, 1, snapshot=True, max_wait=60)
        while subscriber.version is None and not pending.done():
            with contextlib.suppress(tessera.DeadlineError):
                subscriber.receive(max_wait=0)
            time.sleep(0.05)
        assert pending.result().served == (subscriber.name,)


def test_two_live_servers_of_one_name_are_both_reported(store):
    with (
        Publisher(weights(), store) as publisher,
        Subscriber({"other": torch.zeros(1)}, store, name="twin"),
        Subscriber(weights(), store, name="twin") as good,
    ):
        delivery = sync(publisher, 1, good)
    (name,) = delivery.dropped
    assert delivery.served == ("twin",) and name.startswith("twin (")


def test_closing_ends_another_threads_wait(store):
    subscriber = Subscriber(weights(), store)
    threading.Timer(0.1, subscriber.close).start()
    with pytest.raises(tessera.InvalidError, match="closed"):
        subscriber.receive()
    subscriber.close()


def test_a_trainer_that_closed_before_the_first_call_is_an_error(store):
    with Publisher(weights(), store) as publisher, Subscriber(weights(), store) as subscriber:
        publisher.close()
        with pytest.raises(tessera.PeerError, match="has closed"):
            subscriber.receive()


def test_a_snapshot_is_delivered_though_its_publisher_is_deleted(store):
    with Subscriber(weights(), store) as subscriber:
        pending = Publisher(weights(1.0), store).publish(1, 1, snapshot=True)
        assert subscriber.receive() == pending.result().version
        with pytest.raises(tessera.PeerError, match="has closed"):
            subscriber.receive()
    for thread in threading.enumerate():
        if thread.name == "tessera-publish":
            thread.join()


def test_deleting_leaves(store):
    Subscriber(weights(), store)
    with Publisher(weights(), store) as publisher:
        assert publisher.publish(1).dropped == {}


def test_the_code_in_the_manual(store):
    page = (Path(__file__).parents[2] / "docs/weight-sync.md").read_text()
    trainer, server = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    model, engine, seen = weights(), weights(), []

    def train(model):
        torch._foreach_add_(list(model.values()), 1)

    def generate(engine, version):
        seen.append((version, engine["mlp.gate_proj.weight"].mean().item()))
        if version == 2:
            sys.exit()

    with ThreadPoolExecutor() as pool:
        serving = pool.submit(
            exec, server, {"engine": engine, "store": store, "generate": generate}
        )
        exec(trainer, {"model": model, "store": store, "train": train})
    assert isinstance(serving.exception(), SystemExit) and seen == [(0, 1), (1, 2), (2, 3)]


def test_an_aborted_link_closes_before_it_gives_up_a_transfer():
    """Or Gloo could write a late message into memory that the library has freed."""
    store, patience = dist.HashStore(), types.SimpleNamespace(timeout=240, deadline=30)
    with ThreadPoolExecutor(2) as pool:
        ends = list(pool.map(lambda rank: LinkTransport(store, rank, 2, patience), range(2)))
    data = bytearray(8)
    request = ends[0].receive(1, 0, memoryview(data))
    ends[0].failure = "aborted"
    with pytest.raises(tessera.PeerError, match="aborted"):
        ends[0].test(request)
    with contextlib.suppress(tessera.PeerError):
        ends[1].send(0, 0, memoryview(bytearray(b"too late")))
    assert request[1].exception(timeout=30) is not None and not any(data)
    ends[1].close()
