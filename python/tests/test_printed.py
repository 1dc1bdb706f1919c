"""What PyTorch and NumPy print reads back, in Python, in stored layouts and in the program."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from tessera import InvalidError, Layout, Mesh, Move, Partial, Replicate, Shard
from torch.distributed import ReduceOp, tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._dtype_abbrs import dtype_abbrs

ONE = Layout(Mesh([1]), [4])
NUMPY_TYPES = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
NUMPY_TYPES += [f"{kind}{bits}" for kind in ["int", "uint"] for bits in [8, 16, 32, 64]]

# Makes PyTorch's own dumps of one all-reduce over Gloo, and prints two meshes of eight ranks.
TORCH_JOB = """
import pathlib, sys, torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(torch.ones(4))
c10d = torch._C._distributed_c10d
pathlib.Path(sys.argv[1]).write_bytes(c10d._dump_fr_trace())
pathlib.Path(sys.argv[2]).write_bytes(c10d._dump_fr_trace_json())
dist.destroy_process_group()
dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=8)
print(init_device_mesh("cpu", (2, 1, 4), mesh_dim_names=("dp", "cp", "tp")))
print(init_device_mesh("cpu", (8,)))
"""


def dtype_of(text):
    return Move(ONE, ONE, text).dtype


def read(shape, **layout):
    return Layout.from_json(json.dumps({"shape": shape, "layout": layout}))


@pytest.mark.parametrize("name", NUMPY_TYPES)
def test_numpy_dtypes(name):
    dtype = np.dtype(name)
    for given in dtype, dtype.type, repr(dtype), dtype.str, str(dtype.type):
        assert dtype_of(given) == dtype_of(name)
    if dtype.itemsize > 1:
        for given in dtype.newbyteorder(">"), repr(dtype.newbyteorder(">")):
            with pytest.raises(InvalidError, match="unknown dtype"):
                dtype_of(given)


@pytest.mark.parametrize("code", ["U8", "S8", "V2", "M8", "O", "f4,f4"])
def test_numpy_dtypes_that_are_no_numbers(code):
    with pytest.raises(InvalidError, match="unknown dtype"):
        dtype_of(np.dtype(code))


@pytest.mark.parametrize("given", [float, int, 4, b"f32", ["f32"], None])
def test_what_is_no_dtype(given):
    with pytest.raises(TypeError):
        dtype_of(given)


def test_torch_dtypes():
    known = set()
    for name, dtype in vars(torch).items():
        if not isinstance(dtype, torch.dtype):
            continue
        try:
            plain = dtype_of(str(dtype))
        except InvalidError:
            continue
        known.add(plain)
        for given in dtype, name, f"torch.{name}", dtype_abbrs[dtype]:
            assert dtype_of(given) == Move(ONE, ONE, "f32", given).to_dtype == plain
    assert len(known) == 21
    assert dtype_of(torch.ones(1, dtype=torch.int8).type()) == "i8"


def test_torch_reductions():
    assert Partial(str(ReduceOp.MAX)) == Partial(repr(ReduceOp.MAX)) == Partial("max")


def test_torch_placements():
    placements = (_StridedShard(0, split_factor=2), tensor.Shard(0))
    placements += (tensor.Replicate(), tensor.Partial("avg"))
    mesh = Mesh([2, 2, 1, 2])
    names = [str(placement) for placement in placements]
    spec = DTensorSpec.format_shard_order_str(placements, None)
    for text in repr(placements), repr(names), json.dumps(names), names, spec:
        assert Layout(mesh, [8], text) == Layout(mesh, [8], "S0(split_factor=2),S0,R,P(avg)")


@pytest.mark.parametrize("shape", [(), (5,), (50257, 768), (8, 128, 0)])
def test_shapes(shape):
    array = np.array(shape, np.int32)
    for value in shape, list(shape), torch.Size(shape), array, tuple(array), torch.tensor(shape):
        for text in str(value), repr(value):
            assert read(text, mesh=[1]).shape == shape


def test_ranks():
    ranks = torch.arange(24, dtype=torch.int32).reshape(4, 3, 2).permute(2, 1, 0)
    for given in ranks.tolist(), str(ranks), str(ranks.numpy()), repr(ranks.numpy()):
        mesh = read([], mesh=str(ranks.shape), ranks=given).mesh
        assert mesh == Mesh(ranks.shape, ranks.flatten().tolist())
    for given in ranks, ranks.numpy(), ranks.tolist(), list(ranks.numpy()), ranks.flatten():
        assert Mesh(ranks.shape, given) == mesh


@pytest.mark.parametrize(
    "ranks", [[[0, 1], [2, 3], [4, 5]], [[0, 1, 2], [3, 4]], [[0, 1, 2], 3], [[[0]] * 3] * 2]
)
def test_ranks_nested_in_another_shape(ranks):
    with pytest.raises(InvalidError, match=r"nested in the mesh's shape, \(2, 3\)"):
        Mesh([2, 3], ranks)


@pytest.mark.parametrize("ranks", [3, "01", ["0", "1"], [0.0, 1.0], {0, 1}, torch.ones(2)])
def test_ranks_that_are_no_list_of_integers(ranks):
    with pytest.raises(TypeError, match="list of integers"):
        Mesh([2], ranks)


def test_what_tessera_prints():
    mesh = Mesh([2, 1, 2], [3, 1, 2, 0], ["dp", "cp", "tp"])
    placements = [Shard(0, sections=[4, 2], block=2), Replicate(), Partial("max")]
    layout = Layout(mesh, [6, 3], placements, order=[2, 0, 1], split="balanced")
    move = Move(layout, Layout(mesh, [6, 3]), "bf16", "f32", name="w")
    names = {kind.__name__: kind for kind in (Layout, Mesh, Move)}
    for value in mesh, layout, move:
        assert eval(repr(value), names) == value
    assert Layout(mesh, [6, 3], repr(placements)).placements == layout.placements


def test_device_meshes_and_recorder_dumps(tmp_path):
    dumps = [tmp_path / "pickle/nccl_trace_rank_0", tmp_path / "json/rank_0.json"]
    for path in dumps:
        path.parent.mkdir()
    printed = subprocess.check_output(
        [sys.executable, "-c", TORCH_JOB, *dumps],
        text=True,
        env=os.environ | {"TORCH_FR_BUFFER_SIZE": "16", "GLOO_SOCKET_IFNAME": "lo"},
    )
    assert [read([], mesh=line).mesh.shape for line in printed.splitlines()] == [(2, 1, 4), (8,)]
    for path in dumps:
        command = [sys.executable, "-m", "tessera", "trace", path.parent]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 2
        assert "PyTorch's flight recorder" in done.stderr
        assert "torchfrtrace" in done.stderr
