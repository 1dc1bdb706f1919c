"""Trainers and servers as separate jobs of real processes, which a test can kill and stop.

A short timeout would blame live ranks on a starved machine. So timeouts are long, and the silence
of a rank that really is stopped or dead counts many times over.
"""

import contextlib
import ctypes
import dataclasses
import datetime
import functools
import gc
import itertools
import os
import signal
import socket
import threading
import time
from pathlib import Path

import tessera
import torch
import torch.distributed as dist
from jobs import PROCESSES
from tessera.torch import Publisher, Sharded, Subscriber, _transfer
from tessera.torch._pubsub import link, member, pulses

PATIENCE = 60  # Seconds after which a test calls it a hang.
TIMEOUT, HASTE = 30, 40  # A stopped rank is dropped after TIMEOUT / HASTE.
SHAPES = {"a": (64, 48), "b": (7, 5), "c": (1024, 1024)}

# The places at which a rank can send itself a signal: a method, and whether it has run by then.
POINTS = {
    "address": (link.Rendezvous, "set", False),
    "gloo": (link.Rendezvous, "get", True),
    "context": (link.LinkSession, "__init__", False),
    "plan": (_transfer.Transfer, "prepare", False),
    "start": (_transfer.Transfer, "start", False),
    "transfer": (_transfer.Transfer, "start", True),
    "verdict": (member.Member, "settle", False),
}


@functools.cache
def pattern(rows, columns):
    return (torch.arange(rows * columns).view(rows, columns) % 61).float()


def whole(name, version):
    """Every element differs from one version to the next."""
    return pattern(*SHAPES[name]) + version % 128


def part(name, version, layout, rank):
    boxes = layout.boxes(rank)
    values = whole(name, version)
    return values[boxes[0].slices] if boxes else values.new_empty(layout.local_shape(rank))


def host_store(port=0):
    listener = socket.create_server(("127.0.0.1", port))
    port = listener.getsockname()[1]
    return dist.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )


def open_store(address):
    if isinstance(address, str):
        return dist.PrefixStore("model", dist.FileStore(address))
    return dist.TCPStore("127.0.0.1", address, timeout=datetime.timedelta(seconds=PATIENCE))


def state_of(pid):
    """T if it is stopped, and Z if it is dead."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def hasten_silences(pids):
    """`pids` is a directory with a file for each rank. This has no effect while it is missing."""
    read = pulses.Pulses._read

    def hastened(job, ranks):
        ranks = list(ranks)
        for rank in ranks:
            pulse, pid = job.ranks[rank], pids / f"{job._job}-{rank}"
            with contextlib.suppress(OSError, ValueError):
                if pulse.silence and state_of(int(pid.read_text())) in "TZ":
                    unread = job._board.clock() - pulse.changed - pulse.silence
                    pulse.changed -= (HASTE - 1) * min(unread, 0.1)
        read(job, ranks)

    pulses.Pulses._read = hastened


def usage():
    ctypes.CDLL(None).malloc_trim(0)  # What the checks' own temporaries have left.
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "megabytes": pages * os.sysconf("SC_PAGESIZE") >> 20,
        "files": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        "mappings": Path("/proc/self/maps").read_text().count("memfd:tessera"),
    }


class Rank:
    """The methods that a test calls in a job's processes."""

    def __init__(self, path, rank, size, pipe):
        self.path, self.rank, self.size, self.pipe = path, rank, size, pipe
        hasten_silences(path.with_name("pids"))
        self.links = 0
        connect = link.Link.connect

        def count(*arguments):
            self.links += 1
            connect(*arguments)

        link.Link.connect = count

    def make_state(self, placement, dtype):
        self.state = {}
        for name, shape in SHAPES.items():
            layout = tessera.Layout(tessera.Mesh([self.size]), shape, placement)
            local = torch.zeros(layout.local_shape(self.rank), dtype=dtype)
            self.state[name] = Sharded(local, layout)

    def train(self, address, *, hosts_store=False, **options):
        self.make_state("S0", torch.float32)
        store = host_store(address) if hosts_store and not self.rank else open_store(address)
        self.end = Publisher(self.state, store, **options)
        self.register(self.end._trainer)

    def subscribe(self, address, placement="S1", dtype=torch.float32, **options):
        self.make_state(placement, dtype)
        self.end = Subscriber(self.state, open_store(address), **options)
        self.register(self.end._receiver)

    def register(self, member):
        self.member = member
        with contextlib.suppress(FileNotFoundError):
            (self.path.with_name("pids") / f"{member.id}-{self.rank}").write_text(str(os.getpid()))

    def set_timeout(self, seconds):
        """For a server that is not in receive(), and for a transfer that stands still."""
        self.member.timeout = seconds

    def flush(self):
        """Waits until the store has this rank's status."""
        self.member.board.call(lambda: None)

    def set_store_timeout(self, seconds):
        self.member.board._timeout = seconds

    def hurry_next_link(self):
        """Gloo soon gives up connecting it, so use this only for one that is bound to fail."""
        connect = link.LinkTransport.__init__

        def hurried(transport, store, rank, size, trainer):
            link.LinkTransport.__init__ = connect
            connect(transport, store, rank, size, dataclasses.replace(trainer, timeout=1.0))

        link.LinkTransport.__init__ = hurried

    def fill(self, version):
        for name, (local, layout) in self.state.items():
            local.copy_(part(name, version, layout, self.rank))

    def holds(self, version):
        return all(
            torch.equal(local, part(name, version, layout, self.rank).to(local.dtype))
            for name, (local, layout) in self.state.items()
        )

    def publish(self, version, *arguments, **options):
        """Spoils the weights as soon as it may, so that a late read of them shows."""
        self.fill(version)
        outcome = self.end.publish(version, *arguments, **options)
        self.fill(version + 64)
        return outcome.result() if options.get("snapshot") else outcome

    def receive(self, **options):
        version = self.end.receive(**options)
        assert self.holds(version), f"the weights are not those of version {version}"
        assert (self.end.version, self.end.mixed) == (version, False)
        return version

    def serve(self):
        """Reports every version and every error, for good."""
        while True:
            try:
                self.pipe.send(self.receive())
            except tessera.Error as error:
                self.check()
                self.pipe.send(error)
                time.sleep(0.1)

    def check(self):
        """Gives what the subscriber says of its weights, having seen that it is so."""
        assert self.end.version is None or self.holds(self.end.version)
        return self.end.version, self.end.mixed

    def arm(self, point, number, rank=None):
        """At that point, once, the rank sends itself that signal; with None, all do."""
        owner, name, is_after = POINTS[point]
        method = getattr(owner, name)

        def trap(*arguments, **options):
            setattr(owner, name, method)
            result = method(*arguments, **options) if is_after else None
            if not self.path.with_suffix(".disarmed").exists():
                signal.raise_signal(number)
            return result if is_after else method(*arguments, **options)

        if rank in (None, self.rank):
            setattr(owner, name, trap)

    def interrupt_next_call(self):
        def interrupt():
            while not self.member.board.status.in_call:
                time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()

    def count_links(self):
        return self.links

    def usage(self):
        return usage()

    def close(self):
        self.end.close()

    def do(self, function, *arguments):
        return function(self, *arguments)


def run_rank(path, rank, size, pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(1)
    gc.freeze()  # A full collection would copy the forked heap, and outlast a short timeout.
    if size > 1:
        dist.init_process_group("gloo", store=dist.FileStore(path), rank=rank, world_size=size)
    own = Rank(Path(path), rank, size, pipe)
    while True:
        method, arguments, options = pipe.recv()
        try:
            pipe.send(getattr(own, method)(*arguments, **options))
        except BaseException as error:
            pipe.send(error)


class Job:
    """A job of one rank has no process group."""

    def __init__(self, path, size):
        self.path, self.pipes, self.processes = path, [], []
        for rank in range(size):
            here, there = PROCESSES.Pipe()
            self.pipes.append(here)
            self.processes.append(
                PROCESSES.Process(target=run_rank, args=(str(path), rank, size, there), daemon=True)
            )
            self.processes[-1].start()
            there.close()

    def start(self, method, *arguments, **options):
        for pipe in self.pipes:
            with contextlib.suppress(OSError):  # A rank may have been killed.
                pipe.send((method, arguments, options))
        return self

    def outcome(self, rank):
        """The next value or error of that rank."""
        assert self.pipes[rank].poll(PATIENCE), f"rank {rank} hangs"
        return self.pipes[rank].recv()

    def outcomes(self):
        return [self.outcome(rank) for rank in range(len(self.pipes))]

    def result(self):
        """What all ranks have given. Raises the first error."""
        outcomes = self.outcomes()
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        assert all(outcome == outcomes[0] for outcome in outcomes), outcomes
        return outcomes[0]

    def call(self, method, *arguments, **options):
        return self.start(method, *arguments, **options).result()

    def signal(self, number, rank=None):
        for process in self.processes if rank is None else [self.processes[rank]]:
            if process.is_alive():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, number)

    def await_stop(self, rank):
        while state_of(self.processes[rank].pid) != "T":
            time.sleep(0.01)

    def revive(self):
        """For good, even if a rank has yet to reach its trap."""
        self.path.with_suffix(".disarmed").touch()
        for _ in range(3):
            self.signal(signal.SIGCONT)
            time.sleep(0.02)

    def kill(self):
        self.signal(signal.SIGKILL)
        for process, pipe in zip(self.processes, self.pipes, strict=True):
            process.join()
            pipe.close()


class Fleet:
    """A store and its jobs, which end with it."""

    def __init__(self, directory, timeout=None):
        """With a timeout, no silence is hastened."""
        self.directory, self.timeout = directory, timeout or TIMEOUT
        if timeout is None:
            (directory / "pids").mkdir()
        self.store = host_store()
        self.address = self.store.port
        self.jobs, self.numbers = [], itertools.count()

    def job(self, size):
        self.jobs.append(Job(self.directory / f"job-{next(self.numbers)}", size))
        return self.jobs[-1]

    def trainer(self, size=1, **options):
        job = self.job(size)
        job.call("train", self.address, **{"timeout": self.timeout} | options)
        return job

    def server(self, name, size=1, **options):
        job = self.job(size)
        job.call("subscribe", self.address, **{"name": name, "timeout": self.timeout} | options)
        return job

    @contextlib.contextmanager
    def in_real_time(self):
        pids, hidden = self.directory / "pids", self.directory / "hidden"
        with contextlib.ExitStack() as stack:
            if pids.exists():
                stack.callback(pids.rename(hidden).rename, pids)
            yield

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for job in self.jobs:
            job.kill()
