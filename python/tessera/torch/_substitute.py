"""One of DTensor's own moves, made by Tessera where that is exact and no slower."""

import math
from fractions import Fraction

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec

import tessera
from tessera.torch._channel import Channel, channel_of
from tessera.torch._eligibility import (
    LOCAL,
    layouts_along,
    moving_axes,
    reason_to_leave,
)
from tessera.torch._layouts import PLAIN_TYPES, dtype_name
from tessera.torch._memory import allocate
from tessera.torch._recompute import policy_modes
from tessera.torch._report import Kind, Tally, tally_of
from tessera.torch._routes import remember
from tessera.torch._sessions import registry
from tessera.torch._specs import like
from tessera.torch._torch_plan import TorchPlan

# Between hosts, a byte and a call cost Tessera more than they cost Gloo's own collectives.
LEAST_GAIN, LEAST_SAVED_BYTES = Fraction(3, 2), 256 << 10
AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality


def records_gradient(local: torch.Tensor) -> bool:
    """Only in a backward pass that is itself differentiated. The rest run below autograd."""
    return (
        local.requires_grad
        and torch.is_grad_enabled()
        and not torch._C._dispatch_tls_is_dispatch_key_excluded(AUTOGRAD)
    )


def fault_of_tensor(local: torch.Tensor, device_type: str) -> str | None:
    if local.layout is not torch.strided or local.device.type != device_type:
        return f"a {str(local.layout).removeprefix('torch.')} tensor on {local.device.type}"
    if records_gradient(local) or torch._C._functorch.is_functorch_wrapped_tensor(local):
        return "autograd or vmap is recording"
    return None


class Substitute:
    """All that a move needs apart from its tensor, worked out once for each pair of specs."""

    def __init__(self, source: DTensorSpec, target: DTensorSpec, dtype: torch.dtype) -> None:
        texts = (",".join(map(str, spec.placements)) for spec in (source, target))
        self._kind = Kind(tuple(source.mesh.shape), *texts)
        self._specs, self._device_type = (source, target), source.mesh.device_type
        self._reason = reason_to_leave(source, target, dtype)
        self._pytorch_bytes = 0 if self._reason == LOCAL else None
        self._channel: Channel | None = None
        self._left: dict[str, Tally] = {}

    def run(self, local: torch.Tensor, async_op: bool) -> torch.Tensor | str:
        """Gives the new local tensor, or else the reason why PyTorch is to make the move."""
        if self._reason is not None:
            return self._reason
        if type(local) is AsyncCollectiveTensor:
            local = local.trigger_wait()
        if type(local) not in PLAIN_TYPES:
            return f"a local tensor of type {type(local).__name__}"
        if (fault := fault_of_tensor(local, self._device_type)) is not None:
            return fault
        if local.is_cuda and torch.cuda.is_current_stream_capturing():
            return "a CUDA graph is being captured"
        if policy_modes():
            return "selective checkpointing"
        if self._channel is None:
            self._reason = self._prepare(local.dtype)
            return self.run(local, async_op)
        if not self._channel.shares_memory and self._channel.is_new(self._text):
            # A shape may never come again, and a later capture needs PyTorch's communicators.
            return "the first of its shape"
        return self._move(self._channel, local, async_op and self._may_return_early)

    def count_pytorch(self, local: torch.Tensor, reason: str) -> None:
        """After PyTorch has made the move, so that it has had the first word on a bad one."""
        if self._pytorch_bytes is None:
            self._pytorch_bytes = TorchPlan(*self._specs).recv_bytes(local.shape, local.itemsize)
        if reason not in self._left:
            self._left[reason] = tally_of(self._kind, reason)
        self._left[reason].add(self._pytorch_bytes, self._pytorch_bytes)

    def _prepare(self, dtype: torch.dtype) -> str | None:
        """Collective if the ranks have no context yet. All get the same reason to leave, if any."""
        axes = moving_axes(*self._specs)
        try:
            move = tessera.Move(*layouts_along(*self._specs, axes), dtype_name(dtype))
            plan = tessera.Plan([move])
        except (tessera.InvalidError, tessera.UnsupportedError) as error:
            return str(error)
        ranks, rank, theirs = move.source.mesh.ranks, dist.get_rank(), TorchPlan(*self._specs)
        channel = channel_of(ranks, self._specs[0].mesh, axes)
        if isinstance(channel, str):
            return channel
        if self._device_type == "cpu" and not channel.shares_memory:
            held = math.prod(move.source.local_shape(ranks[0])) * dtype.itemsize
            ours = plan.cost().max_recv_bytes
            if held * theirs.host_recv_ratio < LEAST_GAIN * ours + LEAST_SAVED_BYTES:
                return "little to save across hosts"
        self._shapes = move.source.local_shape(rank), move.target.local_shape(rank)
        self._renumbered = channel.session.renumber(move)
        self._text = repr(self._renumbered)
        self._reduces = any(isinstance(p, tessera.Partial) for p in move.source.placements)
        self._may_return_early = theirs.may_return_early
        self._pytorch_bytes = theirs.recv_bytes(self._shapes[0], dtype.itemsize)
        self._bytes = plan.traffic(rank).recv_bytes, self._pytorch_bytes
        self._tally, self._channel = tally_of(self._kind, ""), channel
        return None

    def _move(self, channel: Channel, local: torch.Tensor, early: bool) -> torch.Tensor | str:
        """PyTorch never compares a local tensor with its spec, so it gets those that differ."""
        before, after = self._shapes
        fits = local.shape == before or local.numel() == math.prod(before) == 0
        misfit = "a local tensor that does not fit its spec"
        if not fits and not channel.shares_memory:
            return misfit  # There may be no vote in which to tell the others.
        result = allocate(after, local.dtype, local.device)
        if early and fits:
            # PyTorch reduces a copy, so a program may go on to change the tensor.
            result = channel.start(
                self._renumbered, local.clone() if self._reduces else local, result
            )
        else:
            try:
                channel.run(self._renumbered, local, result)
            except (tessera.InvalidError, tessera.PeerError):
                if channel.session.context.failed:
                    raise
                return misfit  # The vote has refused it on every rank.
        self._tally.add(*self._bytes)
        return result


def substitute_for(local: torch.Tensor, source: DTensorSpec, target: DTensorSpec) -> Substitute:
    registry.follow_default_group()
    # A target's spec is new at each call, and these parts are far quicker to look up.
    # Equal meshes may have different groups.
    groups = tuple(getattr(source.mesh, "_dim_group_names", ()))
    key = source, groups, target.mesh, target.placements, target.shard_order, local.dtype
    found: Substitute = registry.routes.get(key) or remember(
        key, Substitute(source, like(source, target), local.dtype)
    )
    return found
