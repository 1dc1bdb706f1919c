"""The contexts of this process, one for each set of ranks that has moved data, and device type.

A context is made by its members alone, when they first need it, so the stages of a pipeline need
not call in step. No two sets share one, so a failure stays among the ranks that it concerns.
"""

import atexit
import dataclasses
import os
import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, get_args

import torch
import torch.distributed as dist

import tessera
from tessera.torch._driver import Driver
from tessera.torch._layouts import on_mesh
from tessera.torch._paths import warn_of_fallback
from tessera.torch._transport import GroupTransport
from tessera.torch._watch import IN_FLIGHT

CACHED_PLANS = 1024
WORLD = dist.distributed_c10d._world
CudaTransport = Literal["auto", "nccl", "staged"]


def allocate_scratch(nbytes: int, memory: str) -> torch.Tensor:
    if memory != "cuda":
        return torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=memory == "pinned")
    block = torch.empty(nbytes, dtype=torch.uint8, device="cuda")
    # This stream may still be working on the block for its last owner, and runs use any stream.
    torch.cuda.current_stream().synchronize()
    return block


class Session:
    """A context, and the job's ranks that its ranks 0, 1, 2, ... stand for.

    Every call that may move data is made `with session`. That checks the tensors of the runs in
    flight first, advances those of other contexts meanwhile, and makes the library's errors say
    which ranks they mean.
    """

    def __init__(
        self,
        transport: tessera.Transport,
        members: tuple[int, ...],
        job_size: int,
        device_type: str,
        options: tessera.Options,
        cuda_transport: CudaTransport,
    ) -> None:
        """Collective over the members, which are the transport's ranks in order."""
        self.rank = members[transport.rank]
        self._numbers = {rank: number for number, rank in enumerate(members)}
        self._renumbered = len(members) != job_size
        self._drivers: list[Driver] = []
        self.is_cuda = device_type == "cuda"
        self.has_progress_thread = options.progress_thread
        if self.is_cuda and options.allocator is None:
            options = dataclasses.replace(options, allocator=allocate_scratch)
        with self:
            self.context = tessera.Context(transport, options)
            if self.is_cuda:
                self.context.enable_cuda(torch.cuda.current_device(), transport=cuda_transport)

    def __enter__(self) -> None:
        if not IN_FLIGHT:
            return
        watches, own = list(IN_FLIGHT), getattr(self, "context", None)
        for watch in watches:
            watch.check()
        if others := [watch.last for watch in watches if watch.context is not own]:
            self._drivers.append(Driver(others))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._drivers:
            self._drivers.pop().stop()
        if error is not None:
            self.explain(error)

    def explain(self, error: BaseException) -> None:
        if self._renumbered and isinstance(error, tessera.Error):
            error.args = (f"{error} (rank i is entry i of the job's ranks {list(self._numbers)})",)

    def renumber(self, move: tessera.Move) -> tessera.Move:
        """The move in the context's ranks."""
        source, target = map(self.renumber_layout, (move.source, move.target))
        return tessera.Move(source, target, move.dtype, move.to_dtype, name=move.name)

    def renumber_layout(self, layout: tessera.Layout) -> tessera.Layout:
        return on_mesh(layout, self._mesh(layout.mesh.shape, layout.mesh.ranks, layout.mesh.names))

    def executor(
        self, move: tessera.Move, source: object, target: object, *, independent: bool = False
    ) -> tessera.Executor:
        """Collective over the move's ranks."""
        plan = tessera.Plan([self.renumber(move)], nodes=self.context.nodes)
        with self:
            return tessera.Executor(self.context, plan, [source], [target], independent=independent)

    def on_any_rank(self, ranks: Collection[int], flags: Sequence[bool]) -> list[bool]:
        """Collective over `ranks`. Says of each flag whether one of them has set it."""
        mesh, shape = self._mesh([len(ranks)], sorted(ranks)), [len(flags)]
        terms = tessera.Layout(mesh, shape, [tessera.Partial("max")])
        move, result = tessera.Move(terms, tessera.Layout(mesh, shape), "u8"), bytearray(len(flags))
        with self:
            self.context.reshard([move], [bytearray(flags)], [result])
        return list(map(bool, result))

    def decline(self, ranks: Collection[int], error: Exception) -> None:
        """Collective. Tells the other ranks of a move that this one cannot make it."""
        everyone = tessera.Layout(self._mesh([len(ranks)], ranks), [])
        with self:
            self.context.decline([tessera.Move(everyone, everyone)], str(error))

    def stream(self) -> int:
        """The cudaStream_t for the next run. The library orders runs on different streams."""
        return int(torch.cuda.current_stream().cuda_stream) if self.is_cuda else 0

    def _mesh(
        self, shape: Sequence[int], ranks: Iterable[int], names: Sequence[str] | None = None
    ) -> tessera.Mesh:
        return tessera.Mesh(shape, [self._numbers[rank] for rank in ranks], names)


class Registry:
    """All that belongs to one default process group."""

    def __init__(self) -> None:
        self.group: dist.ProcessGroup | None = None
        self.options = tessera.Options()
        self.cuda_transport: CudaTransport = "auto"
        self.generation = 0  # Calls of shutdown(), which keep a new context from old messages.
        self.sessions: dict[tuple[tuple[int, ...], str, str], Session] = {}
        self.routes: dict[Any, Any] = {}  # These and the channels hold sessions.
        self.channels: dict[Any, Any] = {}

    def reset(self) -> None:
        self.routes.clear()
        self.channels.clear()
        self.sessions.clear()
        self.options = tessera.Options()
        self.cuda_transport = "auto"
        self.group = None

    def follow_default_group(self) -> None:
        group = WORLD._default_pg  # The public way is slower, and every call asks.
        if group is None:
            raise tessera.InvalidError("call torch.distributed.init_process_group() first")
        if group is not self.group:
            self.reset()
            self.group = group

    def session(
        self,
        ranks: Iterable[int],
        device_type: str,
        *,
        channel: str = "",
        timeout: float = 0,
    ) -> Session:
        """Collective over `ranks` the first time.

        DTensor's own moves name a `channel`, and have contexts apart from the rest, since a program
        need not order them with Tessera's calls. They stay with PyTorch if there is no NCCL.
        `timeout` is a default.
        """
        self.follow_default_group()
        members = tuple(sorted(set(ranks)))
        if (session := self.sessions.get((members, device_type, channel))) is not None:
            return session
        size = dist.get_world_size()
        if members[-1] >= size:
            raise tessera.InvalidError(f"a mesh names rank {members[-1]}, but there are {size}")
        if device_type not in ("cpu", "cuda"):
            raise tessera.UnsupportedError(f"cannot move tensors on {device_type} devices")
        user = f"tessera-dtensor/{channel}" if channel else "tessera"
        label = f"{user}/{self.generation}/{device_type}/{','.join(map(str, members))}"
        options = dataclasses.replace(
            self.options,
            plan_cache_size=self.options.plan_cache_size or CACHED_PLANS,
            timeout=self.options.timeout or timeout,
        )
        if options.trace_dir is not None and (channel or len(members) != size):
            name = f"ranks-{members[0]}-{members[-1]}-{zlib.crc32(label.encode()):08x}"
            options = dataclasses.replace(options, trace_dir=os.path.join(options.trace_dir, name))
        cuda_transport: CudaTransport = "nccl" if channel else self.cuda_transport
        transport = GroupTransport(members, label)
        session = Session(transport, members, size, device_type, options, cuda_transport)
        # The session is kept first, since a filter may turn the warning into an error.
        self.sessions[members, device_type, channel] = session
        warn_of_fallback(session.context, device_type, members)
        return session


registry = Registry()


def init(
    options: tessera.Options | None = None,
    *,
    device_type: str = "cpu",
    cuda_transport: CudaTransport = "auto",
) -> tessera.Context:
    """Optional; collective over all ranks. Sets the options, and gives the context of all ranks.

    It drops the earlier contexts, so it is also the way to recover from a failure.
    `cuda_transport="nccl"` requires NCCL, where "auto" would warn and use Gloo.
    """
    if cuda_transport not in get_args(CudaTransport):
        raise tessera.InvalidError(
            f"cuda_transport is {cuda_transport!r}, not auto, nccl or staged"
        )
    shutdown()
    registry.follow_default_group()
    registry.options = options or tessera.Options()
    registry.cuda_transport = cuda_transport
    return registry.session(range(dist.get_world_size()), device_type).context


def shutdown() -> None:
    """Releases the contexts and cached plans, and forgets the options. Call it on all ranks.

    A WeightSync keeps its context until it is deleted.
    """
    registry.reset()
    registry.generation += 1


atexit.register(shutdown)
