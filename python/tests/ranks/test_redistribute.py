"""What redistribute() adds to DTensor's, and how it fails."""

import pytest
import tessera
import tessera.torch
import torch
import torch.distributed as dist
from tensors import WHOLE, assert_same, mesh_of, random_dtensor, split, values
from tessera.torch import redistribute
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int64, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
)
def test_dtypes(rows, line, dtype):
    result = redistribute(split(WHOLE.to(dtype), line, [Shard(0)])).to_local()
    assert result.dtype == dtype
    assert torch.equal(result.float(), WHOLE.to(dtype).float())


def test_cast_follows_the_reduction_and_is_undone_for_the_gradient(line, rank):
    terms = DTensor.from_local(torch.full([4], [257.0, -256.0, 0.0, 0.0][rank]), line, [Partial()])
    result = redistribute(terms.requires_grad_(), line, [Shard(0)], dtype=torch.bfloat16)
    assert (result.dtype, result.to_local().tolist()) == (torch.bfloat16, [1.0])
    (result * 3).sum().backward()
    assert_same(terms.grad, split(torch.full([4], 3.0), line, [Replicate()]))


def test_second_derivative(rows, line):
    rows.requires_grad_()
    loss = (redistribute(rows, line, [Shard(1)]) ** 3).sum()
    (first,) = torch.autograd.grad(loss, rows, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), rows)
    assert torch.equal(second.full_tensor(), 6 * WHOLE)


def test_a_loss_on_another_mesh(rows, rank):
    result = redistribute(rows.requires_grad_(), mesh_of((2, 3)), [Shard(1)])
    if rank >= 2:
        (result.to_local() ** 2).sum().backward()
    else:
        result.backward(result.detach())
    assert torch.equal(rows.grad.full_tensor(), 2 * WHOLE)


def test_a_rank_with_no_gradient_gives_zeros(rows, line, rank):
    class Forget(torch.autograd.Function):
        forward = staticmethod(lambda ctx, tensor: tensor * 1)
        backward = staticmethod(lambda ctx, gradient: None if rank == 1 else gradient)

    result = Forget.apply(redistribute(rows.requires_grad_(), line, [Shard(1)]))
    result.backward(result.detach())
    assert torch.equal(rows.grad.full_tensor(), WHOLE * (torch.arange(8) // 2 != 1))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="DTensor may refuse the view")
def test_the_gradient_of_a_flattened_view_has_its_spec(line):
    flat = split(values([3, 4, 2]), line, [Shard(1)]).view(12, 2).detach().requires_grad_()
    result = redistribute(flat)
    (gradient,) = torch.autograd.grad(result, flat, result.detach())
    assert gradient._spec == flat._spec
    assert_same(gradient, flat)


def test_dtensor_still_refuses_what_the_manual_says(rows, line):
    for mesh, placement in [(mesh_of((2, 3)), Shard(1)), (line, Partial("max"))]:
        with pytest.raises((RuntimeError, NotImplementedError)):
            rows.redistribute(mesh, [placement])
    assert rows.redistribute(mesh_of((2, 3)), rows.placements).device_mesh == line


def test_scalar(line, rank):
    terms = DTensor.from_local(torch.tensor(float(rank)), line, [Partial()])
    assert redistribute(terms).to_local().tolist() == 6.0


def test_large_tensor(transport, line):
    if transport == "process-group":
        tessera.torch.init(tessera.Options(peer_memory=False))
    source = random_dtensor([1100, 1000], line, [Partial()])
    assert_same(redistribute(source), source.redistribute(line, [Replicate()]))


def test_views_and_pending_collectives_as_sources(rows, columns, line):
    assert_same(redistribute(columns.t(), line, [Shard(1)]), rows.t())
    assert_same(
        redistribute(rows.redistribute(async_op=True, placements=[Replicate()]), line, [Shard(1)]),
        columns,
    )
    numbers = torch.complex(WHOLE, WHOLE)
    local = numbers.chunk(4, 1)[dist.get_rank()].conj()
    result = redistribute(DTensor.from_local(local, line, [Shard(1)]))
    assert torch.equal(result.to_local(), numbers.conj())


def test_out_may_be_a_dtensor(rows, columns, line):
    out = torch.zeros_like(columns)
    assert redistribute(rows, line, [Shard(1)], out=out) is out
    assert_same(out, columns)


def test_out_may_be_a_view_that_differs_between_ranks(rows, columns, line, rank):
    for step in range(3):
        frame = torch.zeros(6, 2 + rank * step)
        result = redistribute(rows, line, [Shard(1)], out=frame[:, :2])
        assert_same(result, columns)
        assert result.to_local().data_ptr() == frame.data_ptr()
        assert not frame[:, 2:].any()


def test_autograd_notices_that_out_was_overwritten(rows, columns, line):
    product = (torch.ones_like(columns).requires_grad_() * columns).sum()
    redistribute(rows, line, [Shard(1)], out=columns)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_inside_a_compiled_function(rows, columns, line):
    compiled = torch.compile(lambda x: redistribute(x * 2, line, [Shard(1)]) + 1, backend="eager")
    assert_same(compiled(rows), columns * 2 + 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rows: torch.zeros(2, 6), r"shape \(2, 6\), but its layout gives rank 1 \(6, 2\)"),
        (lambda rows: torch.zeros(6, 2, dtype=torch.float16), "dtype f16, not f32"),
        (lambda rows: torch.zeros(1, 1).expand(6, 2), "overlap"),
        (lambda rows: torch.zeros(6, 2, requires_grad=True), "records no gradient"),
        (lambda rows: rows, "out is Spec"),
    ],
)
def test_one_bad_out_fails_every_rank(rows, columns, line, rank, make, message):
    with pytest.raises(tessera.InvalidError if rank == 1 else tessera.PeerError, match=message):
        redistribute(rows, line, [Shard(1)], out=make(rows) if rank == 1 else None)
    assert_same(redistribute(rows, line, [Shard(1)]), columns)


class MaskedPartial(Partial):
    pass


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"placements": [Shard(2)]}, "tensor of 2 dimensions"),
        ({"placements": [Shard(0), Shard(1)]}, "2 placements"),
        ({"placements": [Partial("bxor")]}, "bxor"),
        ({"placements": [MaskedPartial()]}, "is not one of DTensor's"),
        ({"dtype": torch.float8_e4m3fnuz}, "f8e4m3fnuz can only be copied"),
    ],
)
def test_refusals(rows, arguments, message):
    with pytest.raises(tessera.Error, match=message):
        redistribute(rows, **arguments)


def test_one_rank_that_cannot_begin_fails_every_rank(rows, columns, line, rank):
    error = tessera.InvalidError if rank == 1 else tessera.PeerError
    with pytest.raises(error, match="does not fit"):
        redistribute(rows, line, [Shard(5 if rank == 1 else 1)])
    with pytest.raises(error, match="records no gradient"):
        redistribute(rows.requires_grad_(), line, [Shard(1)], out=columns if rank == 1 else None)
    assert_same(redistribute(rows, line, [Shard(1)]), columns)
