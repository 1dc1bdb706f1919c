"""Running plans on NumPy arrays, with ranks as threads: which works only if the GIL is released."""

import os
import threading
import weakref

import numpy as np
import pytest
import tessera
import torch
from tessera import Context, Executor, Layout, Mesh, Move, Options, Plan
from transpose import COLUMNS, MOVE, PAIR, ROWS, WHOLE, blank, check_transpose, on_ranks, part


@pytest.mark.parametrize(
    "dtype",
    [f"{kind}{bits}" for kind in ["int", "uint"] for bits in [8, 16, 32, 64]]
    + ["bool", "float16", "float32", "float64", "complex64", "complex128"],
)
def test_dtypes(dtype):
    def body(context):
        whole, target = (WHOLE % 3).astype(dtype), blank(context, dtype)
        context.reshard([Move(ROWS, COLUMNS, dtype)], [part(ROWS, context.rank, whole)], [target])
        np.testing.assert_array_equal(target, part(COLUMNS, context.rank, whole))

    on_ranks(body)


@pytest.mark.parametrize(
    "name", ["float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn_x2"]
)
def test_copy_only_dtypes(name):
    dtype = getattr(torch, name)
    whole = (WHOLE * 7 % 256).astype(np.uint8)

    def body(context):
        source, target = part(ROWS, context.rank, whole), blank(context, "uint8")
        views = [[torch.from_numpy(array).view(dtype)] for array in (source, target)]
        context.reshard([Move(ROWS, COLUMNS, str(dtype))], *views)
        np.testing.assert_array_equal(target, part(COLUMNS, context.rank, whole))

    on_ranks(body)
    with pytest.raises(tessera.InvalidError, match='"scales": .* can only be copied'):
        Plan([Move(ROWS, COLUMNS, name, "f32", name="scales")])


def test_views_are_used_in_place():
    def body(context):
        source = part(ROWS, context.rank)[::-1].copy()[::-1]
        source.flags.writeable = False
        frame = np.full((9, 10), -1, np.float32)
        expected = frame.copy()
        where = np.s_[1 : 1 + COLUMNS.local_shape(context.rank)[1], ::2]
        expected[where] = part(COLUMNS, context.rank).T
        context.reshard([MOVE], [source], [frame[where].T])
        np.testing.assert_array_equal(frame, expected)

    on_ranks(body)


def test_batch_with_a_reduction_a_cast_and_absent_shards():
    second = Mesh([1], [1])
    moves = [
        Move(Layout(PAIR, [], "P"), Layout(second, []), "f64", "f16"),
        Move(Layout(PAIR, [1], "S0"), Layout(second, [1]), "i32"),
    ]

    def body(context):
        if context.rank == 0:
            return context.reshard(moves, [np.array(1.5), np.array([7], np.int32)], [None, None])
        targets = [np.zeros((), np.float16), np.zeros(1, np.int32)]
        context.reshard(moves, [np.array(2.0), None], targets)
        return [target.tolist() for target in targets]

    assert on_ranks(body)[1] == [3.5, [7]]


def test_executor_runs_with_new_arrays_and_holds_them_meanwhile():
    plan = Plan([MOVE])

    def body(context):
        executor = Executor(context, plan, [part(ROWS, context.rank)], [blank(context)])
        for step in range(3):
            source, target = part(ROWS, context.rank) + step, blank(context)
            alive = weakref.ref(source)
            executor.start([source], [target])
            del source
            assert alive() is not None
            while step == 1 and not executor.test():
                pass
            executor.wait()
            assert alive() is None
            np.testing.assert_array_equal(target, part(COLUMNS, context.rank) + step)
        assert executor.traffic == plan.traffic(context.rank)
        with pytest.raises(tessera.InvalidError, match="weight: the strides are not those"):
            executor.run([part(ROWS, context.rank)], [np.asfortranarray(target)])

    on_ranks(body)


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ([np.zeros((3, 5), np.float32)], r"weight: the target has shape \(3, 5\).* \(5, 3\)"),
        ([np.zeros((5, 3))], "dtype f64, not f32"),
        ([np.broadcast_to(np.float32(0), (5, 3))], "cannot be written through DLPack"),
        ([np.zeros((5, 3), ">f4")], "cannot be written through DLPack"),
        ([torch.zeros(5, 3, dtype=torch.cfloat).conj().imag], "conjugated or negated"),
        ([[1.0]], "of type list, cannot"),
        ([None], "is None, but rank 1 holds"),
        ([], "1 moves, 1 sources and 0 targets"),
    ],
)
def test_one_bad_array_fails_every_rank_and_spares_the_context(targets, message, prepared):
    def body(context):
        arrays = [part(ROWS, context.rank)], targets if context.rank else [blank(context)]
        error = tessera.InvalidError if context.rank else tessera.PeerError
        with pytest.raises(error, match=message):
            if prepared:
                Executor(context, Plan([MOVE]), *arrays)
            else:
                context.reshard([MOVE], *arrays)
        assert not context.failed
        check_transpose(context)

    on_ranks(body)


def test_ranks_that_differ():
    def body(context):
        move = Move(ROWS, COLUMNS, "f32", "f64" if context.rank else "f32")
        target = blank(context, np.float64 if context.rank else np.float32)
        with pytest.raises(tessera.MismatchError, match="dtype"):
            context.reshard([move], [part(ROWS, context.rank)], [target])

    on_ranks(body)


def test_deadline_and_trace(tmp_path):
    contexts = Context.threads(2, Options(timeout=0.05, trace_dir=tmp_path / "failed"))
    with pytest.raises(TimeoutError, match="waiting for rank 1"):
        contexts[0].barrier()
    assert contexts[0].failed
    contexts[1].dump_trace(tmp_path)
    assert (tmp_path / "failed/rank_0.json").exists() and (tmp_path / "rank_1.json").exists()


def test_abort():
    contexts = Context.threads(2)
    contexts[1].abort("out of tokens")
    with pytest.raises(tessera.PeerError, match="out of tokens"):
        contexts[0].barrier()


@pytest.mark.parametrize(
    ("size", "options"), [(0, {}), (2, {"timeout": -1}), (2, {"max_message_bytes": -1})]
)
def test_bad_options(size, options):
    with pytest.raises(tessera.InvalidError, match="0|-1"):
        Context.threads(size, Options(**options))


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")
def test_cuda_without_a_gpu_spares_the_host_path():
    def body(context):
        with pytest.raises(tessera.UnsupportedError, match="CUDA"):
            context.enable_cuda(0)
        check_transpose(context)

    on_ranks(body)


def test_native_reductions_exclude_reproducible():
    options = {"native_reductions": True, "reproducible": True}
    with pytest.raises(tessera.InvalidError, match="reproducible"):
        tessera.Plan([MOVE], **options)
    with pytest.raises(tessera.InvalidError, match="reproducible"):
        on_ranks(lambda c: c.reshard([MOVE], [part(ROWS, c.rank)], [blank(c)], **options))


def test_a_cached_call_with_check_once_waits_for_no_vote():
    """The sender makes its second call before the receiver begins its own."""
    one, other = (tessera.Layout(tessera.Mesh([1], [rank]), [4]) for rank in range(2))
    move, sent = tessera.Move(one, other, "f64"), threading.Event()

    def body(context):
        target = np.zeros(4)
        for value in 1.0, 2.0:
            arrays = ([None], [target]) if context.rank else ([np.full(4, value)], [None])
            assert context.rank == 0 or value == 1 or sent.wait(10)
            context.reshard([move], *arrays, check_once=True)
        sent.set()
        return target.tolist()

    assert on_ranks(body)[1] == [2.0] * 4
