"""Random kills, stalls and joins among the jobs of a weight sync.

    python python/tests/chaos.py [EVENTS [SEED]]

It fails on a hang, on weights that are not their version's, on ranks of a server that disagree,
on a healthy server that misses a version, and on memory, threads, files or keys that pile up.
"""

import collections
import random
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import tessera
import torch
from fleet import POINTS, Fleet

TIMEOUT = 2
DEADLINE = 10  # A context's. A thread that Gloo has left waiting ends after twice this.
FORMS = [(1, "R", torch.float32), (2, "S1", torch.float32), (1, "R", torch.bfloat16)]
EVENTS = 5 * ["kill", "stall"] + 3 * ["join"] + ["pause"]


def serve(own, point, number, rank, version):
    """Reports every version or error. The trap is set once it has a version past `version`."""
    while True:
        if point is not None and (version is None or (own.end.version or 0) > version):
            own.arm(point, number, rank)
            point = None
        try:
            own.pipe.send((own.receive(), own.usage()))
        except tessera.Error:
            own.check()
            time.sleep(0.1)


class Chaos:
    def __init__(self, fleet, rng, per_node, deadline):
        self.fleet, self.rng = fleet, rng
        self.servers, self.version, self.joined = {}, 0, 0
        self.counts = collections.Counter()
        self.longest = 0.0
        self.usage = {}  # The latest of each server.
        self.trainer = None
        self.options = tessera.Options(timeout=deadline, ranks_per_node=per_node)

    def start_trainer(self):
        self.trainer = self.fleet.trainer(2, options=self.options)

    def join(self, form=None, trap=(None, None, None, None)):
        self.joined += 1
        name, (size, placement, dtype) = f"s{self.joined}", form or self.rng.choice(FORMS)
        job = self.fleet.server(name, size, placement=placement, dtype=dtype)
        self.servers[name] = job.start("do", serve, *trap)
        return name

    def remove(self, name):
        job = self.servers.pop(name)
        job.kill()
        self.fleet.jobs.remove(job)
        self.usage.pop(name, None)

    def publish(self, least, victim=None, meanwhile=lambda: None):
        """All but the victim must get the version. Returns whether that one is said to have."""
        self.version += 1
        began = time.monotonic()
        self.trainer.start("publish", self.version, least, snapshot=self.rng.random() < 0.2)
        meanwhile()
        delivery = self.trainer.result()
        self.longest = max(self.longest, time.monotonic() - began)
        for name in self.servers.keys() - {victim}:
            assert name in delivery.served, (name, victim, delivery)
            self.expect(name)
        assert victim is None or victim in [*delivery.served, *delivery.dropped], (victim, delivery)
        return victim in delivery.served

    def expect(self, name):
        """Each rank has checked its weights, and reports this version and no other."""
        for outcome in self.servers[name].outcomes():
            assert isinstance(outcome, tuple) and outcome[0] == self.version, (name, outcome)
            self.usage[name] = outcome[1]

    def fail_a_server(self, number):
        """The victim is new, so that it can fail in its first round, or else in a later one."""
        rng, form = self.rng, self.rng.choice(FORMS)
        rank = rng.choice([None, rng.randrange(form[0])])
        point = rng.choice([None, None, None, *POINTS])
        is_later = point in (None, "start", "transfer", "verdict") and rng.random() < 0.6
        victim = self.join(form, (point, number, rank, self.version if is_later else None))
        job, delay = self.servers[victim], rng.random() * rng.choice([0.03, 0.15])
        if is_later or point is None:
            self.publish(len(self.servers))

        def strike():
            if point is None:
                time.sleep(delay)
                job.signal(number, rank)

        self.counts[f"at {point or 'a random time'}"] += 1
        is_served = self.publish(len(self.servers) - (point is None), victim, strike)
        if number == signal.SIGKILL:
            return self.remove(victim)
        time.sleep(rng.choice([0, 0.3]))
        self.revive(victim, is_served)

    def revive(self, victim, is_served):
        """It must report the version that it stalled in if, and only if, the trainer did."""
        self.servers[victim].revive()
        if is_served:
            self.expect(victim)
        self.publish(len(self.servers))

    def pause(self):
        """A stall that is shorter than the timeout costs nobody a version."""
        job = self.rng.choice([self.trainer, *self.servers.values()])
        delay = self.rng.random() * 0.05

        def stop_briefly():
            time.sleep(delay)
            job.signal(signal.SIGSTOP)
            time.sleep(0.4)
            job.signal(signal.SIGCONT)

        with self.fleet.in_real_time():
            self.publish(len(self.servers), None, stop_briefly)

    def replace_trainer(self):
        old, point = self.trainer, self.rng.choice(["start", "transfer"])
        old.call("arm", point, self.rng.choice([signal.SIGKILL, signal.SIGSTOP]))
        self.version += 1
        old.start("publish", self.version, len(self.servers))
        time.sleep(self.rng.choice([0.3, TIMEOUT + 0.5]))
        self.start_trainer()
        self.publish(len(self.servers))
        old.kill()
        self.fleet.jobs.remove(old)

    def step(self):
        event = self.rng.choice(EVENTS)
        self.counts[event] += 1
        if event == "join":
            self.join()
            self.publish(len(self.servers))
        elif event == "pause":
            self.pause()
        else:
            self.fail_a_server(signal.SIGKILL if event == "kill" else signal.SIGSTOP)
        if len(self.servers) > 4:  # The first two last, so that a leak can show in them.
            self.remove(self.rng.choice(list(self.servers)[2:]))

    def measure(self, patience):
        """With only the first two servers, so that every measure is of the same state."""
        for name in list(self.servers)[2:]:
            self.remove(name)
        self.publish(2)
        time.sleep(patience)
        self.publish(2)
        self.publish(2)
        usage = {"trainer": self.trainer.start("usage").outcomes()[0], **self.usage}
        return {(job, kind): n for job in usage for kind, n in usage[job].items()} | {
            ("store", "keys"): self.fleet.store.num_keys()
        }


def run(directory, events, seed, *, per_node=2, measures=1):
    """A run that takes no measures is brief, and has the timeouts that suit a starved machine."""
    with Fleet(directory, TIMEOUT if measures > 1 else None) as fleet:
        chaos = Chaos(fleet, random.Random(seed), per_node, DEADLINE if measures > 1 else 0)
        chaos.start_trainer()
        for form in FORMS[:2]:
            chaos.join(form)
        chaos.publish(2)
        history = []
        for _ in range(measures):
            for _ in range(events // measures):
                chaos.step()
            if measures > 1:
                history.append(chaos.measure(2 * DEADLINE + 1 if per_node else TIMEOUT))
        for _ in range(events // 25):
            chaos.counts["new trainer"] += 1
            chaos.replace_trainer()
        return chaos, history


def main(events=200, seed=1):
    """Half of the events are in shared memory, and half on nodes of two ranks that Gloo joins."""
    for per_node in 0, 2:
        with tempfile.TemporaryDirectory() as directory:
            chaos, history = run(
                Path(directory), events // 2, seed + per_node, per_node=per_node, measures=4
            )
        print(f"ranks_per_node={per_node}: {dict(chaos.counts)}")
        print(f"  {chaos.version} versions; the longest publish() took {chaos.longest:.1f} s")
        for job, kind in history[0]:
            values = [measure[job, kind] for measure in history]
            print(f"  {job} {kind}: {values}")
            assert values[-1] <= statistics.median(values[:2]) + (16 if kind == "megabytes" else 2)


if __name__ == "__main__":
    import chaos  # The ranks find serve() by its module's name.

    chaos.main(*map(int, sys.argv[1:]))
