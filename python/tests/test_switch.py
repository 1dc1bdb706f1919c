"""enable() and disable(): the hooks, their checks, and which moves are left."""

import pytest
import tessera
import torch
import torch.distributed as dist
from jobs import run_job
from tessera.torch import _eligibility, _specs, disable, enable, report
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    _api,
    _dispatch,
    _redistribute,
)
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.testing._internal.distributed.fake_pg import FakeStore

ORIGINAL = _redistribute.redistribute_local_tensor


def replaced():
    return [m.redistribute_local_tensor is not ORIGINAL for m in (_api, _dispatch, _redistribute)]


@pytest.fixture(autouse=True)
def switched_off():
    yield
    disable()


@pytest.fixture
def fake_job():
    """Rank 0 of 4, as tools that estimate memory make it."""
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=4)
    yield
    dist.destroy_process_group()


@torch.compiler.config.patch(cache_key_tag="the user's")
def test_switches_nest_and_leave_no_trace():
    with pytest.raises(KeyError), enable():
        with enable():
            with disable():
                assert not any(replaced())
            assert all(replaced())
        assert all(replaced())
        raise KeyError
    assert not any(replaced()) and torch.compiler.config.cache_key_tag == "the user's"
    enable()
    enable()
    assert all(replaced()) and torch.compiler.config.cache_key_tag.count("tessera") == 1
    disable()
    assert not any(replaced())


@pytest.mark.parametrize(
    ("owner", "name", "value", "message"),
    [
        (torch, "__version__", "3.4.0", r"it knows PyTorch 2\.11, .*, not 3\.4\.0"),
        (_redistribute, "_optimize_transform_infos", None, "has no _optimize_transform_infos"),
        (_redistribute, "_gen_transform_infos_non_cached", lambda spec: [], "has no _gen_"),
        (_dispatch, "redistribute_local_tensor", print, r"_dispatch\..* has been replaced"),
    ],
)
def test_an_unknown_pytorch_is_refused(monkeypatch, owner, name, value, message):
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(tessera.UnsupportedError, match=message):
        enable()
    assert _api.redistribute_local_tensor is ORIGINAL


def test_a_fake_group_keeps_its_moves(fake_job):
    rows = DTensor.from_local(torch.ones(2), DeviceMesh("cpu", [0, 1, 2, 3]), [Shard(0)])
    report(reset=True)
    with enable():
        assert rows.full_tensor().shape == (8,)
    assert [move.reason for move in report().moves] == ["cpu tensors on the back end fake"]


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ([Shard(0), Partial()], [Shard(0), Replicate()], "one collective"),
        ([Replicate(), Shard(0)], [Replicate(), Shard(1)], "one collective"),
        ([Replicate(), Replicate()], [Shard(0), Shard(1)], "no communication"),
        ([Shard(0), Shard(1)], [Shard(1), Shard(0)], None),
        ([Replicate(), Shard(0)], [Shard(0), Shard(0)], None),
        ([Partial(), Partial()], [Replicate(), Replicate()], None),
    ],
)
def test_cuda_keeps_plain_collectives_on_its_group(fake_job, monkeypatch, before, after, reason):
    """The choice needs no GPU."""
    mesh = DeviceMesh("cpu", [[0, 1], [2, 3]])
    mesh._device_type = "cuda"
    monkeypatch.setattr(_eligibility, "back_end_of", lambda mesh: "nccl")
    meta = _specs.row_major_meta(torch.Size([8, 8]), torch.float32)
    specs = (DTensorSpec(mesh, tuple(placements), meta) for placements in (before, after))
    assert _eligibility.reason_to_leave(*specs, torch.float32) == reason


def move_on_the_back_end(rank):
    mesh = DeviceMesh("cpu", [0, 1])
    terms = DTensor.from_local(torch.eye(2) * (rank + 1), mesh, [Partial()])
    with enable():
        whole = terms.redistribute(mesh, [Shard(0)]).redistribute(mesh, [Shard(1)]).full_tensor()
    return whole.tolist(), sorted(move.reason for move in report().moves)


def test_tesseras_back_end_keeps_plain_reductions(tmp_path):
    results = run_job(tmp_path, 2, move_on_the_back_end, backend="tessera")
    assert results == [([[3, 0], [0, 3]], ["", "", "one collective"])] * 2
