"""A context over the trainer's ranks and those of some equal servers, and its prepared moves."""

import contextlib
import datetime
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

import tessera
from tessera.torch._matching import Matching
from tessera.torch._paths import warn_of_fallback
from tessera.torch._pubsub.board import Board, Pace
from tessera.torch._pubsub.records import Address, Announcement, address_key, reason_of
from tessera.torch._sessions import CudaTransport, Session
from tessera.torch._transfer import Transfer, Weights
from tessera.torch._transport import UNUSED_TAG, GlooTransport, Request

# Only the end of a Gloo message shows that a transfer is moving, so those are kept short. Shared
# memory and NCCL show nothing, and get the time that a rank's weights take at these rates.
GLOO_MESSAGE_BYTES = 16 << 20
SLOWEST_HOST_RATE, SLOWEST_NCCL_RATE = 100e6, 10e6  # Bytes per second.


class Rendezvous(dist.Store):  # type: ignore[misc]
    """The store that Gloo sees. Its waits can be ended, and it needs one key for each rank."""

    def __init__(
        self, board: Board, link: str, keys: Sequence[str], rank: int, check: Callable[[], None]
    ) -> None:
        super().__init__()
        self._board, self._link, self._keys, self._rank = board, link, keys, rank
        self._check = check
        self._entries: list[dict[str, str]] = [{} for _ in keys]

    def set(self, key: str, value: Any) -> None:
        own = self._entries[self._rank]
        own[key] = bytes(value).hex()
        self._board.write(self._keys[self._rank], Address(self._link, own))

    def wait(self, keys: list[str], timeout: Any = None) -> None:
        """Waits for all ranks, since Gloo cannot be interrupted once it starts to connect."""
        pace = Pace()
        while not self._board.call(self._collect):
            self._check()
            pace.pause()

    def get(self, key: str) -> bytes:
        self.wait([key])
        for entries in self._entries:
            if key in entries:
                return bytes.fromhex(entries[key])
        raise tessera.PeerError("a rank has given an address that Gloo cannot use")

    def _collect(self) -> bool:
        wanted = len(self._entries[self._rank])
        for rank, key in enumerate(self._keys):
            if len(self._entries[rank]) < wanted:
                address = self._board.find(Address, key)
                if address is None or address.link != self._link or len(address.entries) < wanted:
                    return False
                self._entries[rank] = address.entries
        return True


class LinkTransport(GlooTransport):
    """It owns its Gloo back end, and so can give up transfers, by closing every connection."""

    def __init__(self, store: Rendezvous, rank: int, size: int, trainer: Announcement) -> None:
        self._waiters = {}  # For __del__, if Gloo cannot connect.
        # Gloo waits five times this long for a rank to connect.
        patience = datetime.timedelta(seconds=trainer.timeout / 8)
        try:
            backend = dist.ProcessGroupGloo(store, rank, size, patience)
        except tessera.Error:
            raise
        except RuntimeError as error:
            raise tessera.PeerError(f"Gloo cannot connect: {error}") from None
        self._store = store  # The back end holds only its C++ half.
        self._closing = threading.RLock()
        self._lost: set[int] = set()
        self.failure: str | None = None
        self.messages = 0  # That have ended.
        self.wait_limit = datetime.timedelta(seconds=2 * trainer.deadline)
        super().__init__(backend, rank, range(size), "", set())

    def test(self, request: Request) -> bool:
        if super().test(request):
            self.messages += 1
            return True
        if self.failure is not None:  # A context that is still being made cannot be aborted.
            self.close()  # The error says that the transfer is over, and its memory is then freed.
            raise tessera.PeerError(self.failure)
        return False

    def cancel(self, request: Request) -> bool:
        self.close()
        return True

    def is_lost(self, peer: int) -> bool:
        """Whether the peer's end of the connection was the first to close."""
        with self._closing:
            if self._backend is not None and peer != self.rank and self._probe(peer) is None:
                self._lost.add(peer)
        return peer in self._lost

    def close_if_busy(self) -> None:
        if not all(waiter.is_idle for waiters in self._waiters.values() for waiter in waiters):
            self.close()

    def close(self) -> None:
        """Afterwards Gloo touches no message's memory. A time-out is the only way to close it."""
        with self._closing:
            if self._backend is None:
                return
            probes = {peer: self._probe(peer) for peer in self._peers if peer != self.rank}
            self._lost |= {peer for peer, probe in probes.items() if probe is None}
            for probe in [probe for probe in probes.values() if probe is not None]:
                with contextlib.suppress(RuntimeError):
                    probe.wait(datetime.timedelta(milliseconds=1))
            for waiters in self._waiters.values():
                for waiter in waiters:
                    waiter.abandon()
            self.stop_waiters()
            self._backend = None
            self._notices.clear()
            self._receipts = [None] * len(self._receipts)

    def _post(self, method: str, peer: int, tag: int, data: memoryview) -> Any:
        if self._backend is None:
            raise RuntimeError("the link is closed")
        return super()._post(method, peer, tag, data)

    def _probe(self, peer: int) -> Any:
        """A receive that nothing matches; None if the connection is closed."""
        try:
            return self._backend.recv([torch.empty(1, device="cpu")], peer, UNUSED_TAG)
        except RuntimeError:
            return None


class LinkSession(Session):
    """It may be on a thread of its own, so it leaves the runs of other contexts alone."""

    def __enter__(self) -> None:
        pass


class Link:
    """One thread uses it, but any may call abort(), is_cut_off() and has_moved()."""

    def __init__(self, name: str, jobs: Sequence[tuple[str, int]], own: tuple[str, int]) -> None:
        """`jobs` has each one's id and size, and `own` is this rank's job and its number there."""
        members = [(job, rank) for job, size in jobs for rank in range(size)]
        self._numbers = {member: number for number, member in enumerate(members)}
        self.name, self.rank = name, self._numbers[own]
        self.servers = [job for job, _ in jobs[1:]]
        self.failure: str | None = None
        self._transport: LinkTransport | None = None
        self._session: Session | None = None
        self._transfer: Transfer | None = None
        self._rate = SLOWEST_HOST_RATE
        self._unseen_seconds = 0.0  # For which a run may work with nothing to show.
        self._working_until = math.inf  # Connecting and planning have deadlines of their own.
        self._messages = 0

    @property
    def is_prepared(self) -> bool:
        return self._transfer is not None and self.failure is None

    def connect(
        self, board: Board, trainer: Announcement, device_type: str, shares_gpu: bool
    ) -> None:
        """Collective."""
        size, limit = len(self._numbers), board.clock() + trainer.timeout

        def check() -> None:
            self._check()
            if board.clock() > limit:
                raise tessera.PeerError(f"some rank gave no address in {trainer.timeout:g} s")

        keys = [address_key(*member) for member in self._numbers]
        store = Rendezvous(board, self.name, keys, self.rank, check)
        self._transport = transport = LinkTransport(store, self.rank, size, trainer)
        self._check()
        uses_nccl = device_type == "cuda" and not shares_gpu  # NCCL refuses to share one.
        self._rate = SLOWEST_NCCL_RATE if uses_nccl else SLOWEST_HOST_RATE
        options = tessera.Options(
            timeout=trainer.deadline,
            peer_memory=trainer.peer_memory,
            ranks_per_node=trainer.ranks_per_node,
            max_message_bytes=trainer.max_message_bytes or (0 if uses_nccl else GLOO_MESSAGE_BYTES),
        )
        # abort() must find the context while NCCL's communicator is still being made.
        self._session = session = LinkSession.__new__(LinkSession)
        members = tuple(range(size))
        path: CudaTransport = "staged" if shares_gpu else "auto"
        LinkSession.__init__(session, transport, members, size, device_type, options, path)
        self._check()
        warn_of_fallback(session.context, device_type, members)

    def prepare(
        self, matching: Matching, scratch_limit: int, sources: Weights, targets: Weights
    ) -> None:
        """Collective."""
        assert self._session is not None
        transfer = Transfer(matching, self._session)
        transfer.prepare(lambda: (sources, targets), scratch_limit=scratch_limit)
        weights = [*sources.values(), *targets.values()]
        self._unseen_seconds = sum(weight.local.nbytes for weight in weights) / self._rate
        self._transfer = transfer

    def run(self, sources: Weights, targets: Weights, before_writing: Callable[[], None]) -> None:
        """Collective. If it returns on any rank, every target on every rank is whole.

        If any rank's targets are touched, all have called `before_writing`.
        """
        assert self._session is not None and self._transfer is not None
        self._transfer.check_shapes(sources)
        self._transfer.check_ties(sources)
        before_writing()
        self._working_until = 0
        self._session.context.barrier()
        self._working_until = time.monotonic() + self._unseen_seconds
        self._transfer.start(sources, sources, targets)
        self._transfer.executor.wait()
        self._session.context.barrier()

    def has_moved(self) -> bool:
        """Whether this rank may have got further with a round since it was last asked."""
        before, self._messages = self._messages, getattr(self._transport, "messages", 0)
        return before != self._messages or time.monotonic() < self._working_until

    def abort(self, reason: str) -> None:
        self.failure = reason = self.failure or reason_of(reason)
        if (transport := self._transport) is not None:
            transport.failure = reason
        if (context := getattr(self._session, "context", None)) is not None:
            context.abort(reason)

    def fail(self, reason: str) -> None:
        """Releases all but the idle connections, which can still show who has died."""
        try:
            self.abort(reason)
        finally:
            if self._transport is not None:
                self._transport.close_if_busy()
            self._session = self._transfer = None

    def close(self) -> None:
        if self._transport is not None:
            self._transport.close()
        self._session = self._transfer = self._transport = None

    def is_cut_off(self, job: str, rank: int) -> bool:
        transport, number = self._transport, self._numbers.get((job, rank))
        return transport is not None and number is not None and transport.is_lost(number)

    def _check(self) -> None:
        if self.failure is not None:
            raise tessera.PeerError(self.failure)
