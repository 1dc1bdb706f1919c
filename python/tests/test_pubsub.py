"""Publisher and Subscriber, between jobs of real processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import chaos
import pytest
import tessera
import torch
from fleet import Fleet, host_store
from jobs import PROCESSES
from tessera import DeadlineError, MismatchError, PeerError

KILL, STOP = signal.SIGKILL, signal.SIGSTOP
OVER_GLOO = tessera.Options(peer_memory=False)
SHORT = 2  # A timeout, for the tests that wait for one.


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path, timeout=20) as fleet:
        yield fleet


def sync(trainer, version, *servers, **options):
    for server in servers:
        server.start("receive")
    delivery = trainer.call("publish", version, len(servers), **options)
    assert [server.result() for server in servers] == [version] * len(servers)
    assert (delivery.version, len(delivery.served)) == (version, len(servers))
    return delivery


def assert_all_raise(job, kind, text):
    for error in job.outcomes():
        assert isinstance(error, kind) and text in str(error), repr(error)


@pytest.mark.parametrize("options", [None, OVER_GLOO], ids=["shared memory", "gloo"])
def test_servers_differ_and_join_late_and_links_are_kept(fleet, options):
    early = fleet.server("early", 2)
    trainer = fleet.trainer(2, options=options, scratch_limit=1 << 20)
    lone = fleet.server("lone", dtype=torch.bfloat16)
    assert early.call("check") == (None, False)
    for version in 5, 3:
        assert sync(trainer, version, early, lone).dropped == {}
    assert trainer.call("count_links") == 2

    twin = fleet.server("twin", 2)
    for version in 6, 7:
        delivery = sync(trainer, version, early, lone, twin, snapshot=version == 7)
        assert sorted(delivery.served) == ["early", "lone", "twin"]
    assert [job.call("count_links") for job in (trainer, early, lone, twin)] == [3, 2, 1, 1]

    for job in early, lone, twin:
        job.call("close")
    assert sync(trainer, 8).dropped == {}
    assert [usage["mappings"] for usage in trainer.start("usage").outcomes()] == [0, 0]
    trainer.call("close")
    assert sorted(fleet.store.list_keys()) == ["tessera-weights/servers", "tessera-weights/trainer"]


def test_a_file_store_and_a_lone_trainer(fleet, tmp_path):
    fleet.address = str(tmp_path / "store")
    sync(fleet.trainer(), 1, fleet.server("one", 2, placement="R"))


@pytest.mark.parametrize(
    ("point", "number", "options"),
    [("transfer", KILL, None), ("transfer", STOP, OVER_GLOO), ("gloo", KILL, None)],
)
def test_the_others_finish_when_one_rank_of_a_replica_fails(fleet, point, number, options):
    fleet.timeout = SHORT
    trainer = fleet.trainer(2, options=options)
    victim, other = fleet.server("victim", 2), fleet.server("other", 2)
    victim.call("arm", point, number, 1)
    victim.start("receive"), other.start("receive")
    delivery = trainer.call("publish", 1, 2)
    assert delivery.served == ("other",) and other.result() == 1
    assert delivery.dropped["victim"].startswith("rank 1 has")
    error = victim.outcome(0)
    assert isinstance(error, PeerError) and "rank 1 has" in str(error)
    assert victim.start("check").outcome(0) == (None, point == "transfer")
    sync(trainer, 2, other)


def test_a_death_is_known_long_before_the_timeout(fleet):
    trainer, victim = fleet.trainer(timeout=600), fleet.server("victim")
    sync(trainer, 1, victim)
    victim.kill()
    assert trainer.call("publish", 2).dropped == {"victim": "rank 0 has died"}
    assert trainer.call("publish", 3).dropped == {}


def test_a_stalled_relay_is_blamed_and_comes_back(fleet):
    fleet.timeout = SHORT
    trainer = fleet.trainer(options=tessera.Options(ranks_per_node=1))
    servers = [fleet.server(name) for name in "abcd"]
    sync(trainer, 1, *servers)
    servers[0].call("arm", "start", STOP)
    for server in servers:
        server.start("receive")
    delivery = trainer.call("publish", 2, 4)
    assert (delivery.served, list(delivery.dropped)) == (("b", "c", "d"), ["a"])
    assert [server.result() for server in servers[1:]] == [2, 2, 2]
    servers[0].signal(signal.SIGCONT)
    for server in servers[1:]:
        server.start("receive")
    assert len(trainer.call("publish", 3, 4).served) == 4
    assert [server.result() for server in servers] == [3, 3, 3, 3]


def test_a_rank_that_misses_the_verdict_learns_it_from_its_server(fleet):
    fleet.timeout = SHORT
    trainer, server = fleet.trainer(), fleet.server("slow", 2)
    server.call("arm", "verdict", STOP, 1)
    server.start("receive")
    assert trainer.call("publish", 1, 1).served == ("slow",) and server.outcome(0) == 1
    assert "rank 1 has been silent" in trainer.call("publish", 2).dropped["slow"]
    server.signal(signal.SIGCONT)
    assert server.outcome(1) == 1


def test_a_busy_server_is_waited_for_once(fleet):
    trainer, server = fleet.trainer(timeout=SHORT), fleet.server("busy")
    trainer.start("publish", 1)
    time.sleep(0.3)
    assert server.call("receive") == 1 and trainer.result().served == ("busy",)
    for version in 2, 3:
        assert "did not come to receive()" in trainer.call("publish", version).dropped["busy"]
    assert server.call("check") == (1, False)
    sync(trainer, 4, server)


def test_a_new_trainer_takes_over_from_a_dead_one(fleet):
    old, server = fleet.trainer(2), fleet.server("one", 2)
    sync(old, 1, server)
    old.call("arm", "transfer", KILL)
    old.start("publish", 2, 1)
    assert_all_raise(server.start("receive"), PeerError, "the trainer's rank 0 has died")
    assert server.call("check") == (None, True)
    keys = fleet.store.num_keys()
    sync(fleet.trainer(), 2, server)
    assert fleet.store.num_keys() < keys


def test_a_trainer_that_was_only_stalled_steps_down(fleet):
    old, server = fleet.trainer(2), fleet.server("one")
    old.call("arm", "start", STOP)
    server.start("receive")
    old.start("publish", 1, 1)
    while Path(f"/proc/{old.processes[0].pid}/stat").read_text().split(") ")[1][0] != "T":
        time.sleep(0.01)
    new = fleet.trainer()
    assert new.call("publish", 2, 1).served == ("one",) and server.result() == 2
    old.signal(signal.SIGCONT)
    assert_all_raise(old, PeerError, "another trainer has taken over")
    assert server.call("check") == (2, False)
    sync(new, 3, server)


def test_a_dead_rank_of_the_trainer_is_an_error_for_all(fleet):
    trainer, server = fleet.trainer(2), fleet.server("one")
    sync(trainer, 1, server)
    trainer.signal(KILL, 1)
    assert_all_raise(server.start("receive"), PeerError, "the trainer's rank 1 has died")
    assert "rank 1 has died" in str(trainer.start("publish", 2).outcome(0))
    assert server.call("check") == (1, False)


@pytest.mark.parametrize("number", [KILL, STOP])
def test_the_store_goes_with_its_trainer(fleet, number):
    fleet.address, fleet.timeout = host_store().port, SHORT
    old, server = fleet.trainer(hosts_store=True), fleet.server("one")
    old.call("arm", "start", number)
    old.start("publish", 1, 1)
    assert_all_raise(server.start("receive"), PeerError, "the store has")
    old.kill()
    new = fleet.trainer(hosts_store=True)
    server.start("serve")
    assert new.call("publish", 2, 1).served == ("one",)
    while (outcome := server.outcome(0)) != 2:
        assert isinstance(outcome, PeerError)


def publish_own_rank(own):
    return own.publish(own.rank)


def free_a_weight(own):
    if own.rank == 1:
        own.state["a"].local.untyped_storage().resize_(0)
    return own.end.publish(9)


def test_the_trainers_errors_reach_all_its_ranks_and_leave_it_usable(fleet):
    trainer, server = fleet.trainer(2), fleet.server("one")
    assert_all_raise(
        trainer.start("do", publish_own_rank), MismatchError, "version 0, and rank 1 1"
    )
    assert_all_raise(trainer.start("publish", 1, 1, wait=0.1), DeadlineError, "only 0 of 1")
    assert_all_raise(server.start("receive", wait=0.1), DeadlineError, "no version came")
    sync(trainer, 1, server)
    assert_all_raise(trainer.start("do", free_a_weight), tessera.Error, "a has been freed")
    trainer.call("close")
    assert_all_raise(server.start("receive"), PeerError, "the trainer has closed")


def test_ctrl_c(fleet):
    trainer, server, other = fleet.trainer(), fleet.server("one"), fleet.server("other")
    for job, call in (trainer, ("publish", 1, 1)), (server, ("receive",)):
        job.call("interrupt_in", 0.2)
        assert_all_raise(job.start(*call), KeyboardInterrupt, "")
    for point in "address", "transfer":
        server.call("arm", point, signal.SIGINT)
        server.start("receive"), other.start("receive")
        assert trainer.call("publish", 2, 2).dropped == {"one": "rank 0 failed: KeyboardInterrupt"}
        assert_all_raise(server, KeyboardInterrupt, "")
        assert other.result() == 2
    sync(trainer, 3, server, other)


def break_gloo(own):
    os.environ["GLOO_SOCKET_IFNAME"] = "no-such-link"


def test_a_live_replica_that_cannot_connect_harms_only_itself(fleet):
    trainer, bad, good = fleet.trainer(), fleet.server("bad"), fleet.server("good")
    bad.call("do", break_gloo)
    bad.start("receive"), good.start("receive")
    delivery = trainer.call("publish", 1, 2)
    assert delivery.served == ("good",) and "no-such-link" in delivery.dropped["bad"]
    assert good.result() == 1
    assert_all_raise(bad, PeerError, "no-such-link")


def test_random_kills_stalls_and_joins(tmp_path):
    chaos.run(tmp_path, events=4, seed=3)


def run_example(model, log):
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    from publish_subscribe import main
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.set_num_threads(1)
    config = GPT2Config(vocab_size=1000, n_positions=16, n_embd=256, n_layer=2, n_head=8)
    GPT2LMHeadModel(config).save_pretrained(model)
    main([model])


def test_the_example(tmp_path):
    process = PROCESSES.Process(target=run_example, args=(str(tmp_path), tmp_path / "log"))
    process.start()
    process.join(120)
    process.kill()
    log = (tmp_path / "log").read_text()
    assert process.exitcode == 0, log
    assert "served ['f32'], dropped {'fp8': 'rank" in log
    assert log.count("f32 has version") == 4 and "fp8 has version 3" in log


def test_the_interpreter_exits_cleanly_in_every_state():
    script = Path(__file__).with_name("exits.py")
    subprocess.run([sys.executable, script, "1"], check=True, timeout=120)
