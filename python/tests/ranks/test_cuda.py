"""CUDA tensors. Skipped without a GPU; with fewer GPUs than ranks, the ranks share them."""

import gc
import os
import random

import pytest
import tessera
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tensors import (
    MESHES,
    PART_MESHES,
    mesh_of,
    random_dtensor,
    random_placements,
    random_shape,
    split,
    values,
)
from tessera.torch import (
    Publisher,
    Quantized,
    Sharded,
    Subscriber,
    WeightSync,
    async_save,
    enable,
    load,
    redistribute,
    report,
    save,
)
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
FIRST = "the first of its shape"


@pytest.fixture(scope="module", autouse=True)
def device(process_group):
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    torch.cuda.init()  # Or a DeviceMesh would choose a device by LOCAL_RANK.
    if torch.cuda.device_count() < dist.get_world_size():
        # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
        os.environ.update(
            NCCL_HOSTID=f"rank-{dist.get_rank()}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1"
        )


@pytest.fixture(autouse=True)
def short_deadline(device, fresh_contexts):
    """A rank that waits in vain then names its peer, before the launch's own limit."""
    tessera.torch.init(tessera.Options(timeout=30), device_type="cuda")


def on_gpu(dtensor, ranks):
    mesh, local = mesh_of(ranks, "cuda"), dtensor.to_local().detach().cuda()
    return DTensor.from_local(
        local, mesh, dtensor.placements, shape=dtensor.shape, stride=dtensor.stride()
    )


def assert_local(actual, expected):
    assert actual.placements == expected.placements and actual.to_local().is_cuda
    assert torch.equal(actual.to_local().cpu(), expected.to_local())


def test_values_and_gradients_match_the_hosts():
    rng = random.Random(5)
    for seed in range(30):
        (before, after), shape = rng.choices(MESHES[:2] + PART_MESHES, k=2), random_shape(rng)
        placements = random_placements(rng, mesh_of(before), len(shape))
        target = random_placements(rng, mesh_of(after), len(shape))
        source = random_dtensor(shape, mesh_of(before), placements, seed).requires_grad_()
        expected = redistribute(source, mesh_of(after), target, dtype=torch.bfloat16)
        gpu_source = on_gpu(source, before).requires_grad_()
        actual = redistribute(gpu_source, mesh_of(after, "cuda"), target, dtype=torch.bfloat16)
        assert_local(actual, expected)
        expected.backward(expected.detach())
        actual.backward(actual.detach())
        assert_local(gpu_source.grad, source.grad)


@pytest.mark.parametrize("op", ["sum", "avg", "max"])
def test_native_reductions_checked_once(op):
    """The terms are small integers, so any order of rounding gives the host's result."""
    line = MESHES[0]
    for seed in range(3):
        terms = random_dtensor([64, 8], mesh_of(line), [Partial(op)], seed)
        terms = DTensor.from_local(terms.to_local().bfloat16(), mesh_of(line), terms.placements)
        source = on_gpu(terms, line)
        for target in [Shard(0)], [Replicate()]:
            actual = redistribute(source, None, target, native_reductions=True, check_once=True)
            assert_local(actual, redistribute(terms, None, target))
        out = torch.zeros(64, 8, dtype=torch.bfloat16, device="cuda")
        WeightSync({"w": source}, {"w": out}, native_reductions=True).run()
        assert torch.equal(out.cpu(), redistribute(terms).to_local())


def test_runs_follow_the_current_stream():
    line = MESHES[0]
    source = on_gpu(split(torch.zeros(512, 512), mesh_of(line), [Shard(0)]), line)
    out = torch.zeros(128, 512, device="cuda").t()
    stream, slept = torch.cuda.Stream(), torch.cuda.Event()
    # CUDA loads a kernel at its first launch, which can wait for whatever else is running.
    torch.cuda._sleep(1)
    source.to_local().fill_(2)
    redistribute(source, None, [Shard(1)], out=out)
    torch.cuda.synchronize()
    dist.barrier()  # Ranks that share a GPU finish at different times.
    with torch.cuda.stream(stream):
        torch.cuda._sleep(4_000_000_000)  # Cycles: about 2 s.
        slept.record()
        source.to_local().fill_(1)
        redistribute(source, None, [Shard(1)], out=out)
        assert not slept.query(), "the call should not wait for earlier work"
        assert not torch.cuda.current_stream().query(), "the call should not wait for the GPU"
        assert (out == 1).all()


def test_weight_sync_replays_in_a_graph():
    line = MESHES[0]
    source = on_gpu(split(torch.zeros(512, 512), mesh_of(line), [Shard(0)]), line)
    out = torch.zeros(512, 512, device="cuda")
    sync = WeightSync({"weight": source}, {"weight": out})
    sync.run()  # NCCL connects at the first use.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        sync.run()
    for value in (2, 3):
        source.to_local().fill_(value)
        graph.replay()
        assert (out == value).all()
    del graph  # Before the executor that it refers to.


@pytest.mark.parametrize("scheme", ["fp8-block", "int8-channel", "mxfp4", "nvfp4"])
def test_a_quantised_sync_gives_the_hosts_bits(scheme):
    """The rows cut the blocks. The weights shrink, so a maximum that was kept would show."""
    line = MESHES[0]
    weight = torch.randn(200, 512, generator=torch.Generator().manual_seed(0)).bfloat16()
    on_host = split(weight, mesh_of(line), [Shard(0)])
    source, columns = on_gpu(on_host, line), tessera.Layout(tessera.Mesh([4]), weight.shape, "S1")
    actual, expected = (Quantized.empty(columns, scheme, device=d) for d in ("cuda", "cpu"))
    sync, host_sync = (
        WeightSync({"w": source}, {"w": actual}),
        WeightSync({"w": on_host}, {"w": expected}),
    )
    sync.run()  # NCCL connects at the first use.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        sync.run()
    for run in sync.run, graph.replay, graph.replay:
        source.to_local().copy_(on_host.to_local().div_(3))
        run()
        host_sync.run()
        for part, wanted in zip(actual, expected, strict=True):
            if isinstance(part, Sharded):
                ours, theirs = (p.local.flatten().view(torch.uint8) for p in (part, wanted))
                assert torch.equal(ours.cpu(), theirs)
    del graph  # Before the sync that it refers to.
    assert_local(
        redistribute(actual, mesh_of(line, "cuda"), [Shard(0)], dtype=torch.bfloat16),
        redistribute(expected, mesh_of(line), [Shard(0)], dtype=torch.bfloat16),
    )


@pytest.fixture
def grid(device):
    """A 2 x 2 mesh over NCCL, as enable() requires of CUDA tensors."""
    rank = dist.get_rank()
    columns = [dist.new_group([j, j + 2], backend="nccl") for j in range(2)]
    rows = [dist.new_group([2 * i, 2 * i + 1], backend="nccl") for i in range(2)]
    groups = [columns[rank % 2], rows[rank // 2]]
    report(reset=True)
    yield DeviceMesh.from_group(groups, "cuda", MESHES[1], mesh_dim_names=("dp", "tp"))
    torch.cuda.synchronize()
    dist.barrier()


def on_grid(grid, placements, shape=(64, 48)):
    local = random_dtensor(shape, mesh_of(MESHES[1]), placements).to_local().cuda()
    return DTensor.from_local(local, grid, placements, shape=shape, stride=(shape[1], 1))


def paths():
    return [move.reason or move.path for move in report(reset=True).moves]


def test_enabled_moves_match_pytorchs(grid):
    for before, after, path in [
        ([Shard(0), Partial()], [Shard(0), Replicate()], "one collective"),
        ([Shard(0), Shard(1)], [Shard(1), Shard(0)], "tessera"),
        ([Partial(), Partial()], [Shard(0), Shard(1)], "tessera"),
    ]:
        source = on_grid(grid, before).bfloat16()
        expected = source.redistribute(grid, after)
        for taken in FIRST if path == "tessera" else path, path:
            with enable():
                actual = source.redistribute(grid, after)
            assert torch.equal(actual.to_local(), expected.to_local()) and paths() == [taken]


def test_enabled_async_op_is_no_host_barrier(grid, rank):
    source, copies = on_grid(grid, [Partial(), Partial()]), [Replicate()] * 2
    expected, token = source.full_tensor(), torch.zeros(1)
    with enable():
        for async_op in False, False, True:  # CUDA loads each kernel, and NCCL connects.
            source.redistribute(grid, copies, async_op=async_op).to_local().add(1)
        torch.cuda.synchronize()
        report(reset=True)
        if rank == 1:
            dist.recv(token, 0)
        result = source.redistribute(grid, copies, async_op=True)
        if rank == 0:
            dist.send(token, 1)
    assert type(result._local_tensor) is AsyncCollectiveTensor and paths() == ["tessera"]
    assert torch.equal(result.to_local(), expected)


def test_enabled_scratch_is_pytorchs(grid):
    source = on_grid(grid, [Shard(0), Shard(1)], (2048, 2048))

    def settled():
        torch.cuda.synchronize()
        gc.collect()  # Earlier tests leave tensors in cycles.
        return torch.cuda.memory_allocated()

    before = settled()
    with enable():
        for _ in range(2):
            source.full_tensor()
    assert "tessera" in paths()
    held = settled()
    dist.barrier()
    tessera.torch.shutdown()
    assert held > max(before, settled())


def test_enabled_moves_can_be_captured(grid):
    """The warm-up must connect PyTorch's communicators, which the capture uses."""
    source, graph = on_grid(grid, [Shard(0), Shard(1)]), torch.cuda.CUDAGraph()
    with enable():
        expected = [source.full_tensor() for _ in range(2)][-1]
    report(reset=True)
    with enable(), torch.cuda.graph(graph):
        result = source.full_tensor()
    graph.replay()
    assert torch.equal(result, expected) and paths() == ["a CUDA graph is being captured"]
    del graph  # Before the communicators that it uses.


def test_both_operators_compile(grid):
    def function(x):
        turned = x.redistribute(grid, [Shard(1), Shard(0)]) * 2
        return redistribute(turned, grid, [Replicate(), Shard(1)])

    source, outcomes = on_grid(grid, [Shard(0), Shard(1)]).requires_grad_(), []
    for way in function, torch.compile(function, fullgraph=True, backend="aot_eager"):
        for _ in range(2):
            with enable():
                result = way(source)
                (gradient,) = torch.autograd.grad(result, source, result.detach())
        outcomes.append((result.to_local(), gradient.to_local()))
        assert "tessera" in paths()
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_a_host_out_is_refused(rank):
    source = on_gpu(random_dtensor([4], mesh_of(MESHES[0]), [Partial()]), MESHES[0])
    with pytest.raises(tessera.Error, match="not on the device"):
        redistribute(source, None, [Replicate()], out=torch.zeros(4) if rank == 1 else None)


def test_weight_sync(rank):
    weights = {f"layer{i}": values([40 + i, 64], i) for i in range(5)}
    source = {
        n: on_gpu(split(w, mesh_of(MESHES[0]), [Shard(0)]), MESHES[0]) for n, w in weights.items()
    }
    expected = {n: split(w.bfloat16(), mesh_of((2, 3)), [Shard(1)]) for n, w in weights.items()}
    target = {name: on_gpu(weight, (2, 3)) for name, weight in expected.items()}
    sync = WeightSync(source, target)
    for _ in range(2):
        for weight in target.values():
            weight.to_local().zero_()
        sync.run()
        for name in weights:
            assert_local(target[name], expected[name])


def test_a_groups_collectives(rank):
    group = tessera.torch.init(tessera.Options(timeout=30), device_type="cuda").group()
    stream = torch.cuda.current_stream().cuda_stream
    mine, whole = torch.full([5], rank + 1.0, device="cuda"), torch.empty(20, device="cuda")
    group.all_gather(mine, whole, stream=stream)
    assert group.all_reduce(whole, stream=stream, blocking=False).wait()
    assert whole.tolist() == [4.0 * (other + 1) for other in range(4) for _ in range(5)]


def test_weight_sync_through_a_mapping():
    """Padding reads a zero on the device. The second run reuses the addresses of the first."""
    steps = [{"op": "interleave", "groups": 2}, {"op": "pad"}]
    rules = {"rules": [{"from": ["a", "b"], "to": "c", "steps": steps}]}
    a, b, line = values([8, 6], 1), values([4, 6], 2), MESHES[0]
    wholes = {"a": a, "b": b}
    source = {n: on_gpu(split(w, mesh_of(line), [Shard(1)]), line) for n, w in wholes.items()}
    whole = torch.cat([a[:4], b[:2], a[4:], b[2:], torch.zeros(5, 6)])
    expected = split(whole, mesh_of(line), [Shard(0)])
    target = on_gpu(expected, line)
    sync = WeightSync(source, {"c": target}, mapping=rules)
    for _ in range(2):
        target.to_local().fill_(9)
        sync.run()
        assert_local(target, expected)


@pytest.mark.parametrize("writer", ["save", "async_save", "dcp"])
def test_checkpoints(folder, writer):
    """As in an optimiser's state, the step stays on the host."""
    whole, line = values([9, 6]), mesh_of(MESHES[0])
    rows, columns = (split(whole, line, [Shard(dim)]) for dim in (0, 1))
    source = on_gpu(rows, MESHES[0])
    state = {"model": {"w": source}, "step": torch.tensor(3.0)}
    if writer == "save":
        save(state, folder)
    elif writer == "async_save":
        pending = async_save(state, folder)
        source.to_local().zero_()
        pending.wait()
    else:
        dcp.save(state | {"model": {"w": rows}}, checkpoint_id=folder)
    target = on_gpu(split(torch.zeros(9, 6).bfloat16(), line, [Shard(1)]), MESHES[0])
    step = torch.tensor(0.0)
    load({"model": {"w": target}, "step": step}, folder)
    assert_local(target, columns.bfloat16())
    assert step == 3


@pytest.mark.parametrize("snapshot", [False, True])
def test_publish_and_subscribe(rank, folder, snapshot):
    """Ranks that share a GPU go through host memory, and others through NCCL."""
    groups, is_trainer = [dist.new_group([0, 1]), dist.new_group([2, 3])], rank < 2
    mesh = tessera.Mesh([2], [0, 1] if is_trainer else [2, 3])
    layout = tessera.Layout(mesh, [9, 6], "S0" if is_trainer else "S1")
    dtype = torch.float32 if is_trainer else torch.bfloat16
    local = torch.zeros(layout.local_shape(rank), dtype=dtype, device="cuda")
    state, store = {"w": Sharded(local, layout)}, dist.FileStore(str(folder))
    with (Publisher if is_trainer else Subscriber)(state, store, group=groups[rank // 2]) as end:
        for version in range(3):
            expected = values([9, 6], version)[layout.boxes(rank)[0].slices].to(dtype)
            if is_trainer:
                local.copy_(expected)
                outcome = end.publish(version, 1, snapshot=snapshot)
                local.zero_()
                assert len((outcome.result() if snapshot else outcome).served) == 1
            else:
                assert end.receive() == version and torch.equal(local.cpu(), expected)
