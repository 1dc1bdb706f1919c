"""Publisher and Subscriber, between jobs of real processes."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import chaos
import pytest
import tessera
import torch
from fleet import Fleet, host_store
from jobs import PROCESSES
from tessera import DeadlineError, MismatchError, PeerError
from tessera.torch import _transfer
from tessera.torch._pubsub import link, pulses
from tessera.torch._pubsub.records import Status

KILL, STOP = signal.SIGKILL, signal.SIGSTOP
OVER_GLOO = tessera.Options(peer_memory=False)
ENDLESS = 1e6  # A timeout that no test outlasts.


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as fleet:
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
    trainer = fleet.trainer(2, options=options)
    victim, other = fleet.server("victim", 2), fleet.server("other", 2)
    victim.call("arm", point, number, 1)
    for job in (trainer, victim, other) if point == "gloo" else ():
        job.call("hurry_next_link")
    victim.start("receive"), other.start("receive")
    delivery = trainer.call("publish", 1, 2)
    assert delivery.served == ("other",) and other.result() == 1
    assert delivery.dropped["victim"].startswith("rank 1 has")
    error = victim.outcome(0)
    assert isinstance(error, PeerError) and "rank 1 has" in str(error)
    assert victim.start("check").outcome(0) == (None, point == "transfer")
    sync(trainer, 2, other)


def test_a_death_is_known_long_before_the_timeout(fleet):
    trainer, victim = fleet.trainer(timeout=ENDLESS), fleet.server("victim")
    sync(trainer, 1, victim)
    victim.kill()
    assert trainer.call("publish", 2).dropped == {"victim": "rank 0 has died"}
    assert trainer.call("publish", 3).dropped == {}


def test_a_stalled_relay_is_blamed_and_comes_back(fleet):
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
    trainer, server = fleet.trainer(), fleet.server("slow", 2)
    server.call("arm", "verdict", STOP, 1)
    server.start("receive")
    assert trainer.call("publish", 1, 1).served == ("slow",) and server.outcome(0) == 1
    server.await_stop(1)
    assert "rank 1 has been silent" in trainer.call("publish", 2).dropped["slow"]
    server.signal(signal.SIGCONT)
    assert server.outcome(1) == 1


def receive_and_close(own):
    """Rank 1 is slow to read its verdict."""
    settle = own.member.settle
    own.member.settle = lambda *arguments: time.sleep(0.1 * own.rank) or settle(*arguments)
    with own.end:
        return own.receive(max_wait=20)


def test_a_rank_that_closes_leaves_the_verdict_to_the_rest_of_its_server(fleet):
    trainer, server = fleet.trainer(), fleet.server("one", 2)
    server.start("do", receive_and_close)
    assert trainer.call("publish", 1, 1).served == ("one",)
    trainer.call("close")
    assert server.result() == 1


def test_a_busy_server_is_waited_for_once(fleet):
    trainer, server = fleet.trainer(), fleet.server("busy")
    sync(trainer, 0, server)
    trainer.start("publish", 1)
    time.sleep(0.3)
    assert server.call("receive") == 1 and trainer.result().served == ("busy",)
    server.call("flush")
    for version, timeout in (2, 0.3), (3, ENDLESS):
        trainer.call("set_timeout", timeout)
        assert "did not come to receive()" in trainer.call("publish", version).dropped["busy"]
    assert server.call("check") == (1, False)
    sync(trainer, 4, server)


def test_a_new_trainer_takes_over_from_a_dead_one(fleet):
    fleet.timeout = ENDLESS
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
    fleet.timeout = ENDLESS
    old, server = fleet.trainer(2), fleet.server("one")
    old.call("arm", "start", STOP)
    server.start("receive")
    old.start("publish", 1, 1)
    old.await_stop(0), old.await_stop(1)
    new = fleet.trainer()
    assert new.call("publish", 2, 1).served == ("one",) and server.result() == 2
    old.signal(signal.SIGCONT)
    assert_all_raise(old, PeerError, "another trainer has taken over")
    assert server.call("check") == (2, False)
    sync(new, 3, server)


def test_a_dead_rank_of_the_trainer_is_an_error_for_all(fleet):
    fleet.timeout = ENDLESS
    trainer, server = fleet.trainer(2), fleet.server("one")
    sync(trainer, 1, server)
    trainer.signal(KILL, 1)
    assert_all_raise(server.start("receive"), PeerError, "the trainer's rank 1 has died")
    assert "rank 1 has died" in str(trainer.start("publish", 2).outcome(0))
    assert server.call("check") == (1, False)


@pytest.mark.parametrize("number", [KILL, STOP])
def test_the_store_goes_with_its_trainer(fleet, number):
    fleet.address = host_store().port
    old, server = fleet.trainer(hosts_store=True), fleet.server("one")
    old.call("arm", "start", number)
    old.start("publish", 1, 1)
    server.call("set_store_timeout", 0.5)
    assert_all_raise(server.start("receive"), PeerError, "the store has")
    server.call("set_store_timeout", 30)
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
    assert_all_raise(trainer.start("publish", 1, 1, max_wait=0.1), DeadlineError, "only 0 of 1")
    assert_all_raise(server.start("receive", max_wait=0.1), DeadlineError, "no version came")
    sync(trainer, 1, server)
    assert_all_raise(trainer.start("do", free_a_weight), tessera.Error, "a has been freed")
    trainer.call("close")
    assert_all_raise(server.start("receive"), PeerError, "the trainer has closed")


def retry_after_a_bad_version(own):
    with pytest.raises(TypeError if own.rank == 0 else PeerError, match="must be an integer"):
        own.end.publish("one" if own.rank == 0 else 1)
    return own.end.publish(1).version


def test_a_first_rank_that_fails_and_tries_again_at_once_leaves_nobody_waiting(fleet):
    assert fleet.trainer(2).call("do", retry_after_a_bad_version) == 1


def test_a_server_that_restarts_under_its_name_is_not_also_dropped(fleet):
    trainer, old = fleet.trainer(), fleet.server("one")
    sync(trainer, 1, old)
    old.kill()
    assert sync(trainer, 2, fleet.server("one")).dropped == {}


def hang_in_transfers(own, is_stuck):
    """Its heartbeat goes on. One that is not stuck can be aborted, as if the network had failed."""

    def hang(*arguments):
        own.path.with_name("hanging").touch()
        while is_stuck or own.member._current.failure is None:
            time.sleep(0.02)
        own.path.with_name("hanging").unlink()
        raise PeerError("it was aborted")

    _transfer.Transfer.start = hang


def hasten_hangs(own, timeout_afterwards):
    """A round has the whole timeout until a rank really hangs."""
    check = pulses.Standstill.check

    def hastened(standstill):
        if own.path.with_name("hanging").exists():
            standstill._timeout, own.member.timeout = 0.3, timeout_afterwards
        return check(standstill)

    pulses.Standstill.check = hastened


def test_a_transfer_that_hangs_drops_only_the_server_that_holds_it_up(fleet):
    trainer, bad, good = fleet.trainer(options=OVER_GLOO), fleet.server("bad"), fleet.server("good")
    sync(trainer, 1, bad, good)
    bad.call("do", hang_in_transfers, False), trainer.call("do", hasten_hangs, 120)
    bad.start("receive"), good.start("receive")
    delivery = trainer.call("publish", 2, 2)
    assert delivery.served == ("good",) and good.result() == 2
    assert delivery.dropped == {"bad": "its transfer failed: no rank has made progress for 0.3 s"}
    assert_all_raise(bad, PeerError, "no rank has made progress")
    assert bad.call("check") == (None, True)


def test_a_server_that_is_stuck_in_a_transfer_is_waited_for_once(fleet):
    trainer, server = fleet.trainer(), fleet.server("stuck")
    sync(trainer, 1, server)
    server.call("do", hang_in_transfers, True), trainer.call("do", hasten_hangs, 1)
    server.start("receive"), trainer.start("publish", 2, 1)
    dropped = {"stuck": "rank 0 is stuck in a transfer"}
    assert trainer.result().dropped == dropped
    trainer.call("set_timeout", ENDLESS)
    assert trainer.call("publish", 3).dropped == dropped


def trickle(own):
    """Each message takes 15 ms."""
    test = link.LinkTransport.test

    def slow(*arguments):
        return test(*arguments) and not time.sleep(0.015)

    link.LinkTransport.test = slow


def test_a_slow_transfer_shows_its_progress(fleet):
    options = tessera.Options(peer_memory=False, max_message_bytes=1 << 16)
    trainer, server = fleet.trainer(options=options), fleet.server("slow")
    sync(trainer, 1, server)
    (key,) = (key for key in fleet.store.list_keys() if key.endswith(server.call("do", status_key)))
    before = json.loads(fleet.store.get(key))["progress"]
    server.call("do", trickle)
    sync(trainer, 2, server)
    assert json.loads(fleet.store.get(key))["progress"] >= before + 2


def test_one_rank_that_moves_keeps_a_round_alive():
    now, job = [0], pulses.Pulses.__new__(pulses.Pulses)
    job.grace, job.ranks = 1, [pulses.Pulse(0), pulses.Pulse(0)]
    standstill = pulses.Standstill(SimpleNamespace(clock=lambda: now[0]), [job], 30)

    def hangs(*, after, progress, silence=0):
        now[0] += after
        job.ranks[1].status, job.ranks[0].silence = Status(progress=progress), silence
        return standstill.check() is not None

    assert not any(hangs(after=99, progress=progress) for progress in (1, 2))
    assert not hangs(after=29, progress=2)
    assert not hangs(after=2, progress=2, silence=5)  # That rank will be named instead.
    assert hangs(after=0, progress=2)


def status_key(own):
    return f"{own.member.id}/0"


def leave_before_the_next_round(own):
    def leave(*arguments):
        del own.member._join
        raise DeadlineError("wait has passed")

    own.member._join = leave


def test_a_server_whose_wait_ends_as_its_round_begins_gets_another(fleet):
    trainer, server = fleet.trainer(), fleet.server("one")
    server.call("do", leave_before_the_next_round)
    trainer.start("publish", 1, 1)
    assert_all_raise(server.start("receive"), DeadlineError, "wait has passed")
    assert server.call("receive") == 1 and trainer.result().served == ("one",)


def test_ctrl_c(fleet):
    trainer, server, other = fleet.trainer(), fleet.server("one"), fleet.server("other")
    for job, call in (trainer, ("publish", 1, 1)), (server, ("receive",)):
        job.call("interrupt_next_call")
        assert_all_raise(job.start(*call), KeyboardInterrupt, "")
    for point in "address", "transfer":
        server.call("arm", point, signal.SIGINT)
        server.start("receive"), other.start("receive")
        assert trainer.call("publish", 2, 2).dropped == {"one": "rank 0 failed: KeyboardInterrupt"}
        assert_all_raise(server, KeyboardInterrupt, "")
        assert other.result() == 2
    sync(trainer, 3, server, other)


def lose_the_store_at_the_verdict(own):
    def fail(*arguments):
        raise PeerError("the store has failed")

    own.member.settle = fail


def test_a_store_that_fails_does_not_hide_ctrl_c(fleet):
    trainer = fleet.trainer()
    fleet.server("one").start("receive")
    trainer.call("arm", "start", signal.SIGINT), trainer.call("do", lose_the_store_at_the_verdict)
    assert_all_raise(trainer.start("publish", 1, 1), KeyboardInterrupt, "")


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
    start = _transfer.Transfer.start

    def start_and_await_death(*arguments):
        """So small a model could arrive before the thread that kills its server has run."""
        start(*arguments)
        for thread in threading.enumerate():
            if "die_in_transfer" in thread.name:
                thread.join()

    _transfer.Transfer.start = start_and_await_death
    main([model])


def test_the_example(tmp_path):
    process = PROCESSES.Process(target=run_example, args=(str(tmp_path), tmp_path / "log"))
    process.start()
    process.join(300)
    process.kill()
    log = (tmp_path / "log").read_text()
    assert process.exitcode == 0, log
    assert "served ['f32'], dropped {'fp8': 'rank" in log
    assert log.count("f32 has version") == 4 and "fp8 has version 3" in log


def test_the_interpreter_exits_cleanly():
    script = Path(__file__).with_name("exits.py")
    subprocess.run([sys.executable, script, "1"], check=True, timeout=300)
