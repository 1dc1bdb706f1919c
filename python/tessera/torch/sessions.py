"""The contexts of this process, one for each set of ranks that has moved data, and device type.

A context is made by its members alone, when they first need it, so the stages of a pipeline need
not call in step. Once there is one over all ranks, it serves every new set.
"""

import atexit
import dataclasses
import os
import zlib
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist

import tessera
from tessera.torch.layouts import on_mesh
from tessera.torch.transport import GroupTransport

CACHED_PLANS = 1024


class Session:
    """A context, and the ranks of the default group that its ranks 0, 1, 2, ... stand for."""

    def __init__(self, members: tuple[int, ...], options: tessera.Options, label: str) -> None:
        """Collective over the members. `label` is the same on each, and this context's alone."""
        self.members = members
        self._numbers = {rank: number for number, rank in enumerate(members)}
        if options.trace_dir is not None and self._is_renumbered():
            name = f"ranks-{members[0]}-{members[-1]}-{zlib.crc32(label.encode()):08x}"
            options = dataclasses.replace(options, trace_dir=os.path.join(options.trace_dir, name))
        try:
            self.context = tessera.Context(GroupTransport(members, label), options)
        except tessera.Error as error:
            raise self.explain(error) from error.__cause__

    def renumber(self, layout: tessera.Layout) -> tessera.Layout:
        mesh = layout.mesh
        numbers = [self._numbers[rank] for rank in mesh.ranks]
        return on_mesh(layout, tessera.Mesh(mesh.shape, numbers, mesh.names))

    def explain(self, error: tessera.Error) -> tessera.Error:
        """Says which ranks the library's message means, if it numbers them differently."""
        if self._is_renumbered():
            error.args = (f"{error} (rank i is entry i of the job's ranks {list(self.members)})",)
        return error

    def stream(self) -> int:
        """The cudaStream_t for the next run."""
        return 0

    def _is_renumbered(self) -> bool:
        return len(self.members) != int(dist.get_world_size())


class CudaSession(Session):
    """A session on the device that is current when it is made, with an NCCL communicator."""

    def __init__(self, members: tuple[int, ...], options: tessera.Options, label: str) -> None:
        super().__init__(members, options, label)
        self._last = torch.cuda.current_stream()
        try:
            self.context.enable_cuda(self._last.device_index)
        except tessera.Error as error:
            raise self.explain(error) from error.__cause__

    def stream(self) -> int:
        current = torch.cuda.current_stream()
        if current != self._last:
            if current.device != self._last.device:
                raise tessera.InvalidError(
                    f"the current device is {current.device}, but was {self._last.device} at first"
                )
            # Runs share a communicator and cached scratch. A capture begins with the device idle.
            if not torch.cuda.is_current_stream_capturing():
                current.wait_stream(self._last)
            self._last = current
        return int(current.cuda_stream)


SESSION_TYPES = {"cpu": Session, "cuda": CudaSession}


class Registry:
    """All that belongs to one default process group."""

    def __init__(self) -> None:
        self.group: dist.ProcessGroup | None = None
        self.options = tessera.Options()
        self.generation = 0  # Calls of shutdown(), which keep a new context from old messages.
        self.sessions: dict[tuple[tuple[int, ...], str], Session] = {}
        self.routes: dict[Any, Any] = {}  # For redistribute(); they hold sessions.

    def reset(self) -> None:
        self.routes.clear()
        self.sessions.clear()
        self.options = tessera.Options()
        self.group = dist.GroupMember.WORLD

    def follow_default_group(self) -> None:
        if not dist.is_initialized():
            raise tessera.InvalidError("call torch.distributed.init_process_group() first")
        if self.group is not dist.GroupMember.WORLD:
            self.reset()

    def session(self, ranks: Iterable[int], device_type: str) -> Session:
        """Collective over `ranks` the first time. The choice sticks, so that they stay agreed."""
        self.follow_default_group()
        members = tuple(sorted(set(ranks)))
        size = dist.get_world_size()
        if members[-1] >= size:
            raise tessera.InvalidError(f"a mesh names rank {members[-1]}, but there are {size}")
        if device_type not in SESSION_TYPES:
            raise tessera.UnsupportedError(f"cannot move tensors on {device_type} devices")
        session = self.sessions.get((members, device_type))
        session = session or self.sessions.get((tuple(range(size)), device_type))
        if session is None:
            cache_size = self.options.plan_cache_size or CACHED_PLANS
            options = dataclasses.replace(self.options, plan_cache_size=cache_size)
            label = f"tessera/{self.generation}/{device_type}/{','.join(map(str, members))}"
            session = SESSION_TYPES[device_type](members, options, label)
        self.sessions[members, device_type] = session
        return session


registry = Registry()


def init(options: tessera.Options | None = None, device_type: str = "cpu") -> tessera.Context:
    """Optional; collective over all ranks. Makes one context for every mesh of a device type.

    It drops the earlier contexts, so it is the way to set options, and to recover from a deadline.
    """
    shutdown()
    registry.follow_default_group()
    registry.options = options or tessera.Options()
    return registry.session(range(dist.get_world_size()), device_type).context


def shutdown() -> None:
    """Releases the contexts and cached plans, and forgets the options. Call it on all ranks."""
    registry.reset()
    registry.generation += 1


atexit.register(shutdown)
