"""The "tessera" back end of torch.distributed, for CPU tensors.

Each process group has a context and a Gloo group of its own. Gloo carries the context's messages
between hosts, and takes every call that Tessera cannot make or would make more slowly. That choice
rests only on what all ranks give alike.

Every collective is a request, so that ranks may differ in `async_op`.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

import tessera
from tessera.torch._gloo_work import Relayed, Transfer
from tessera.torch._operands import (
    are_movable,
    counts_of,
    dense_copy,
    dense_like,
    input_of,
    is_dense,
    joined,
    overlap,
    reduction_of,
    unwrapped,
)
from tessera.torch._paths import warn_of_fallback
from tessera.torch._transport import GlooTransport, notices_of
from tessera.torch._work import Lane, Work, backend_error

NAME = "tessera"
CPU = torch.device("cpu")
PROXY_MODE = torch._C._TorchDispatchModeKey.PROXY
Tensors = list[Tensor]
Method = Callable[..., Any]
# PyTorch 2.11 has only these names for the methods.
EARLIER_NAMES = {
    "all_gather_single": "_allgather_base",
    "all_gather_single_coalesced": "allgather_into_tensor_coalesced",
    "reduce_scatter_single": "_reduce_scatter_base",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
    "all_to_all_single": "alltoall_base",
}


def is_tracing() -> bool:
    """make_fx() and torch.func see only what goes through the dispatcher, as Gloo's calls do."""
    return bool(
        torch._C._are_functorch_transforms_active()
        or torch._C._get_dispatch_mode(PROXY_MODE) is not None
    )


def collective(options_type: type, *, between_hosts: bool = False) -> Callable[[Method], Method]:
    """For a method that starts a Work, or returns None to leave the call to Gloo.

    Between hosts each of Tessera's messages passes through Python, so Gloo takes every call but
    those that it lacks or makes with more bytes.
    """

    def decorate(start: Method) -> Method:
        name, arity = start.__name__, start.__code__.co_argcount - 1
        name = name if hasattr(dist.ProcessGroup, name) else EARLIER_NAMES[name]
        takes_lists = Tensor not in start.__annotations__.values()

        @functools.wraps(start)
        def method(self: "ProcessGroupTessera", *args: Any, **keywords: Any) -> dist.Work:
            if len(keywords) == 1 and "opts" in keywords:
                args += (keywords.pop("opts"),)
            if keywords or not args or type(args[-1]) is not options_type:
                is_short = takes_lists and any(isinstance(arg, Tensor) for arg in args)
                if keywords or is_short or len(args) != arity - 1:
                    # PyTorch makes the full form. It calls again with some, and gives Gloo others.
                    return Relayed(getattr(dist.ProcessGroup, name)(self, *args, **keywords))
                args += (options_type(),)
            is_ours = self._group and (between_hosts or self._on_one_host) and not is_tracing()
            try:
                work = start(self, *args) if is_ours else None
            except tessera.InvalidError:
                raise
            except tessera.Error as error:
                raise backend_error(error) from error
            if self._in_gloo:
                self._in_gloo = [future for future in self._in_gloo if not future.done()]
            if work is None:
                work = getattr(self._gloo_group, name)(*args)
                with contextlib.suppress(RuntimeError):  # Some of Gloo's work has no future.
                    self._in_gloo.append(work.get_future())
                return work
            self._lane.add(work)
            if c10d._allow_inflight_collective_as_graph_input():
                for tensor in work.results:
                    c10d._register_work(tensor, work)
            return work

        return method

    return decorate


class ProcessGroupTessera(dist.ProcessGroup):  # type: ignore[misc]
    """`context` is its tessera.Context, for algorithms, tunings and the flight recorder."""

    def __init__(self, given: Any, options: tessera.Options | None) -> None:
        """Collective over the group. `given` is what PyTorch passes with `extended_api`."""
        rank, size = given.group_rank, given.group_size
        super().__init__(rank, size)
        if not isinstance(options := options or tessera.Options(), tessera.Options):
            raise TypeError(f"the pg_options of the tessera back end cannot be {options!r}")
        self._store = given.store
        self._gloo = dist.ProcessGroupGloo(given.store, rank, size, given.timeout)
        self._gloo.options.global_ranks_in_group = given.global_ranks_in_group
        self._gloo.options.group_name = given.group_id
        self._gloo_group = dist.ProcessGroup(given.store, rank, size)
        for group in (self, self._gloo_group):
            group._register_backend(CPU, dist.ProcessGroup.BackendType.GLOO, self._gloo)
            group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
        self._in_gloo: list[Any] = []  # Futures of its unfinished work, for a barrier.
        timeout = options.timeout or given.timeout.total_seconds()
        transport = GlooTransport(self._gloo, rank, range(size), NAME, notices_of(self))
        self.context = tessera.Context(
            transport, dataclasses.replace(options, timeout=timeout, progress_thread=True)
        )
        transport.stop_waiters()  # On one host, only the context's creation needs them.
        self._lane = Lane(self.context)
        self._group: Any = self.context.group()
        self._rank, self._size = rank, size
        self._on_one_host = size == 1 or " nodes=1 shared " in self._group.topology()
        warn_of_fallback(self.context, "cpu", given.global_ranks_in_group or range(size))

    def getBackendName(self) -> str:
        return NAME

    def get_group_store(self) -> Any:
        return self._store

    def shutdown(self) -> None:
        if self._group:
            self._lane.close()
            self._group = None
            del self.context, self._lane

    def abort(self) -> None:
        """The context stays, to refuse later calls. In Gloo they would wait for the others."""
        if self._group:
            self.context.abort("the process group was aborted")
            self._lane.close()

    @collective(c10d.AllreduceOptions)
    def allreduce(self, tensors: Tensors, opts: Any) -> Work | None:
        if len(tensors) != 1 or not (op := reduction_of(tensors, opts)):
            return None
        work = Work(self._lane, tensors)
        array = work.output(tensors[0], read=True)
        work.request = self._group.all_reduce(array, op=op, blocking=False)
        return work

    @collective(c10d.AllreduceCoalescedOptions)
    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work | None:
        if not (op := reduction_of(tensors, opts)):
            return None
        with self._batch(work := Work(self._lane, tensors)) as group:
            for tensor in tensors:
                group.all_reduce(work.output(tensor, read=True), op=op)
        return work

    @collective(c10d.BroadcastOptions)
    def broadcast(self, tensors: Tensors, opts: Any) -> Work | None:
        if len(tensors) != 1 or not are_movable(tensors):
            return None
        work, root = Work(self._lane, tensors), opts.rootRank
        array = input_of(tensors[0]) if root == self._rank else work.output(tensors[0])
        work.request = self._group.broadcast(array, root=root, blocking=False)
        return work

    @collective(c10d.ReduceOptions)
    def reduce(self, tensors: Tensors, opts: Any) -> Work | None:
        if len(tensors) != 1 or not (op := reduction_of(tensors, opts)):
            return None
        work, root = Work(self._lane, tensors), opts.rootRank
        array = work.output(tensors[0], read=True) if root == self._rank else input_of(tensors[0])
        work.request = self._group.reduce(array, op=op, root=root, blocking=False)
        return work

    @collective(c10d.AllgatherOptions)
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        if not are_movable((output, input)):
            return None
        work = Work(self._lane, [output])
        work.request = self._all_gather(self._group, work, output, input)
        return work

    @collective(c10d.AllgatherOptions)
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Work | None:
        if not are_movable([*outputs, *inputs]):
            return None
        with self._batch(work := Work(self._lane, outputs)) as group:
            for output, input in zip(outputs, inputs, strict=True):
                self._all_gather(group, work, output, input)
        return work

    @collective(c10d.AllgatherOptions, between_hosts=True)
    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        if len(outputs) != 1 or len(inputs) != 1:
            return None
        if not self._on_one_host and len({output.shape for output in outputs[0]}) == 1:
            return None
        return self._gather_lists([[output] for output in outputs[0]], inputs)

    @collective(c10d.AllgatherOptions)
    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, _: Any) -> Work | None:
        return self._gather_lists(outputs, inputs)

    @collective(c10d.ReduceScatterOptions, between_hosts=True)
    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        if not (op := reduction_of((output, input), opts)):
            return None
        work = Work(self._lane, [output])
        work.request = self._reduce_scatter(self._group, work, output, input, op)
        return work

    @collective(c10d.ReduceScatterOptions, between_hosts=True)
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Work | None:
        if not (op := reduction_of([*outputs, *inputs], opts)):
            return None
        with self._batch(work := Work(self._lane, outputs)) as group:
            for output, input in zip(outputs, inputs, strict=True):
                self._reduce_scatter(group, work, output, input, op)
        return work

    @collective(c10d.ReduceScatterOptions, between_hosts=True)
    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work | None:
        """One reduce to each rank, so the blocks may differ in length and need no joining."""
        if len(outputs) != 1 or len(inputs) != 1:
            return None
        if not (op := reduction_of([*outputs, *inputs[0]], opts)):
            return None
        with self._batch(work := Work(self._lane, outputs)) as group:
            for root, block in enumerate(self._one_for_each_rank(inputs[0])):
                is_root = root == self._rank
                source = input_of(block, outputs[0], 0 if is_root else None)
                target = work.output(outputs[0]) if is_root else None
                group.reduce(source, target, op=op, root=root, algorithm="one_shot")
        return work

    @collective(c10d.GatherOptions)
    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        blocks = outputs[0] if opts.rootRank == self._rank and outputs else []
        if len(inputs) != 1 or not are_movable([*inputs, *blocks]):
            return None
        work = Work(self._lane, blocks)
        target = work.joined_output(self._equal_blocks(blocks)) if blocks else None
        source = input_of(inputs[0])
        work.request = self._group.gather(source, target, root=opts.rootRank, blocking=False)
        return work

    @collective(c10d.ScatterOptions)
    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work | None:
        blocks = inputs[0] if opts.rootRank == self._rank and inputs else []
        if len(outputs) != 1 or not are_movable([*outputs, *blocks]):
            return None
        work = Work(self._lane, outputs)
        source = joined(self._equal_blocks(blocks)) if blocks else None
        target = work.output(outputs[0])
        work.request = self._group.scatter(source, target, root=opts.rootRank, blocking=False)
        return work

    @collective(c10d.AllToAllOptions)
    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int], _: Any
    ) -> Work | None:
        """Always with counts, since ranks may differ in whether they give them."""
        if not are_movable((output, input)):
            return None
        work = Work(self._lane, [output])
        work.request = self._group.all_to_all(
            input_of(input, output, 0),
            work.output(output),
            counts=counts_of(input, input_rows, self._size),
            receive_counts=counts_of(output, output_rows, self._size),
            blocking=False,
        )
        return work

    @collective(c10d.AllToAllOptions, between_hosts=True)
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        """Gloo's needs equal blocks, and no rank can tell that the others have them."""
        if not are_movable([*outputs, *inputs]):
            return None
        work = Work(self._lane, outputs)
        work.request = self._group.all_to_all(
            joined(self._one_for_each_rank(inputs)),
            work.joined_output(self._one_for_each_rank(outputs)),
            counts=[block.numel() for block in inputs],
            receive_counts=[block.numel() for block in outputs],
            blocking=False,
        )
        return work

    @collective(c10d.BarrierOptions, between_hosts=True)
    def barrier(self, opts: Any) -> Work | None:
        work = Work(self._lane, [])
        work.limit, work.earlier = max(0, opts.timeout.total_seconds()), list(self._in_gloo)
        work.request = self._group.barrier(blocking=False)
        return work

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> dist.Work:
        """Gloo makes all transfers: a sender cannot know that it meets a receive from any rank."""
        dense = [tensor if is_dense(tensor) else dense_copy(tensor) for tensor in tensors]
        work = self._gloo_group.send(dense, dstRank, tag)
        return Transfer(work, self._gloo, dstRank, tensors[0], tensors[0])

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> dist.Work:
        dense = [tensor if is_dense(tensor) else dense_like(tensor) for tensor in tensors]
        work = self._gloo_group.recv(dense, srcRank, tag)
        return Transfer(work, self._gloo, srcRank, tensors[0], dense[0])

    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        dense = [tensor if is_dense(tensor) else dense_like(tensor) for tensor in tensors]
        work = self._gloo_group.recv_anysource(dense, tag)
        return Transfer(work, self._gloo, (self._rank + 1) % self._size, tensors[0], dense[0])

    @contextlib.contextmanager
    def _batch(self, work: Work) -> Iterator[tessera.Group]:
        group = self.context.group()  # Its own, so that no other thread's call joins the batch.
        with group.coalesce(blocking=False) as work.request:
            yield group

    def _all_gather(self, group: Any, work: Work, output: Tensor, input: Tensor) -> Any:
        source = input_of(input, output, self._rank * input.nbytes)
        return group.all_gather(source, work.output(output), blocking=False)

    def _reduce_scatter(
        self, group: Any, work: Work, output: Tensor, input: Tensor, op: str
    ) -> Any:
        source = input_of(input, output, -self._rank * output.nbytes)
        return group.reduce_scatter(source, work.output(output), op=op, blocking=False)

    def _gather_lists(self, outputs: list[Tensors], inputs: Tensors) -> Work | None:
        """One broadcast for each output, which `outputs` lists by rank, so none is staged."""
        blocks = [block for row in outputs for block in row]
        if not are_movable([*inputs, *blocks]):
            return None
        with self._batch(work := Work(self._lane, blocks)) as group:
            for root, row in enumerate(self._one_for_each_rank(outputs)):
                for index, (output, input) in enumerate(zip(row, inputs, strict=True)):
                    source = None
                    if root == self._rank:
                        others = (other[index] for other in outputs if other is not row)
                        shared = any(overlap(unwrapped(input), other) for other in others)
                        source = input_of(dense_copy(input) if shared else input, output, 0)
                    group.broadcast(source, work.output(output), root=root, algorithm="one_shot")
        return work

    def _one_for_each_rank(self, blocks: list[Any]) -> list[Any]:
        if len(blocks) != self._size:
            raise tessera.InvalidError(f"a list has {len(blocks)} tensors for {self._size} ranks")
        return blocks

    def _equal_blocks(self, blocks: Tensors) -> Tensors:
        if len(counts := {block.numel() for block in blocks}) > 1:
            raise tessera.InvalidError(f"the root's tensors differ in length: {sorted(counts)}")
        return self._one_for_each_rank(blocks)


for current, earlier in EARLIER_NAMES.items():
    setattr(ProcessGroupTessera, earlier, getattr(ProcessGroupTessera, current))
dist.Backend.register_backend(NAME, ProcessGroupTessera, extended_api=True, devices=["cpu"])
