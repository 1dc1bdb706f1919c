"""The context through which one set of ranks makes DTensor's own moves, waiting or not."""

from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh

import tessera
from tessera.torch._layouts import export
from tessera.torch._sessions import registry

MOST_SEEN = 4096


class Pending(dist.Work):  # type: ignore[misc, unused-ignore]
    def __init__(self, finish: Callable[[], object]) -> None:
        super().__init__()
        self._finish = finish

    def wait(self, timeout: object = None) -> bool:
        self._finish()
        return True


def pending(tensor: torch.Tensor, finish: Callable[[], object]) -> torch.Tensor:
    """The tensor as a functional collective gives it: its first use calls `finish`."""
    torch._C._distributed_c10d._register_work(tensor, Pending(finish))
    return AsyncCollectiveTensor(tensor)


def timeout_of(group: dist.ProcessGroup, device_type: str) -> float:
    try:
        timeout = group._get_backend(torch.device(device_type)).options._timeout
    except (AttributeError, RuntimeError):  # Not every back end tells.
        timeout = dist.default_pg_timeout
    return float(timeout.total_seconds())


class Channel:
    def __init__(self, ranks: Collection[int], device_type: str, name: str, timeout: float) -> None:
        """Collective over `ranks`."""
        self.session = registry.session(ranks, device_type, channel=name, timeout=timeout)
        paths = {self.session.context.path(number).name for number in range(len(ranks))}
        apart = self.session.is_cuda or not paths <= {"local", "shared_memory"}
        self.shares_memory = not self.session.on_any_rank(ranks, [apart])[0]
        self._last: Future[None] | None = None
        self._seen: set[str] = set()

    def is_new(self, move: str) -> bool:
        """Whether this is the move's first call. All ranks ask alike, and so they forget alike."""
        if move in self._seen:
            return False
        if len(self._seen) >= MOST_SEEN:
            self._seen.clear()
        self._seen.add(move)
        return True

    def run(self, move: tessera.Move, source: torch.Tensor, target: torch.Tensor) -> None:
        """It follows the moves that were started before it."""
        if self._last is not None:
            wait([self._last])
            self._last = None
        self._reshard(move, source, target)

    def start(self, move: tessera.Move, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """Runs the move beside the caller, on a stream or a thread, as NCCL's and Gloo's do."""
        if not self.session.is_cuda:
            self._last = self._thread.submit(self._reshard, move, source, target)
            return pending(target, self._last.result)
        stream = self._stream
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._reshard(move, source, target)
        source.record_stream(stream)
        target.record_stream(stream)
        return pending(target, stream.record_event().wait)

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, thread_name_prefix="tessera-async")

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream()

    def _reshard(self, move: tessera.Move, source: torch.Tensor, target: torch.Tensor) -> None:
        session = self.session
        try:
            session.context.reshard(
                (move,),
                (export(source, written=False),),
                (export(target, written=True),),
                stream=session.stream(),
                native_reductions=session.is_cuda,
                check_once=not self.shares_memory,  # Where a vote costs a round trip.
            )
        except tessera.Error as error:
            session.explain(error)
            raise


def channel_of(ranks: Collection[int], mesh: DeviceMesh, axes: list[int]) -> Channel | str:
    """Collective over `ranks` the first time. Gives the reason if they can have none.

    A program need not order the moves of two process groups, so each has a channel. Along several
    axes, no group is known to all the ranks, and the axes' names tell meshes apart.
    """
    axes = [axis for axis in axes if mesh.size(axis) > 1] or axes
    group, device_type = mesh.get_group(axes[0]), mesh.device_type
    name = f"group {group.group_name}" if len(axes) == 1 else f"mesh {mesh.mesh_dim_names}"
    key = frozenset(ranks), device_type, name
    if key not in registry.channels:
        try:
            timeout = timeout_of(group, device_type)
            registry.channels[key] = Channel(ranks, device_type, name, timeout)
        except tessera.UnsupportedError as error:  # Such as a build without NCCL.
            registry.channels[key] = str(error)
    channel: Channel | str = registry.channels[key]
    return channel
