"""Pairs of DTensor specs as text, which is how a compiled graph carries them.

A cached graph outlives its process, so the text refers to nothing in memory. It leaves out the
tensor's shape, which may be symbolic.
"""

import json
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._python_dispatch import _disable_current_modes

from tessera.torch._layouts import convert_placement


def write_placement(placement: Any) -> list[Any]:
    convert_placement(placement)  # Refuses any other kind.
    if type(placement) is _StridedShard:
        return ["strided", placement.dim, int(placement.split_factor)]
    if type(placement) is Shard:
        return ["shard", placement.dim]
    return ["partial", placement.reduce_op] if type(placement) is Partial else ["replicate"]


def read_placement(kind: str, *fields: Any) -> Placement:
    if kind == "strided":
        return _StridedShard(fields[0], split_factor=fields[1])
    return {"shard": Shard, "partial": Partial, "replicate": Replicate}[kind](*fields)


def write_mesh(mesh: DeviceMesh, with_groups: bool) -> dict[str, Any]:
    with _disable_current_modes():  # The ranks are a real tensor, and no part of the graph.
        ranks = mesh.mesh.tolist()
    groups = list(mesh._dim_group_names) if with_groups else None
    return {"device": mesh.device_type, "ranks": ranks, "groups": groups}


def read_mesh(device: str, ranks: list[Any], groups: list[Any] | None) -> DeviceMesh:
    """Local: it makes no process group."""
    if groups is None:
        return DeviceMesh(device, ranks, _init_backend=False)
    found = list(map(dist.distributed_c10d._resolve_process_group, groups))
    names = tuple(map(str, range(len(found))))
    return DeviceMesh.from_group(found, device, ranks, mesh_dim_names=names)


def write_specs(source: DTensorSpec, target: DTensorSpec, *, with_groups: bool = False) -> str:
    """`with_groups` names this rank's process groups, so that PyTorch too can make the move."""
    meshes = [source.mesh] if source.mesh == target.mesh else [source.mesh, target.mesh]
    sides = [
        {"placements": list(map(write_placement, spec.placements)), "order": spec.shard_order}
        for spec in (source, target)
    ]
    document = {"meshes": [write_mesh(mesh, with_groups) for mesh in meshes], "sides": sides}
    return json.dumps(document, separators=(",", ":"))


def read_specs(
    text: str, source: TensorMeta, target: TensorMeta
) -> tuple[DTensorSpec, DTensorSpec]:
    def read(mesh: DeviceMesh, meta: TensorMeta, placements: Any, order: Any) -> DTensorSpec:
        placements = tuple(read_placement(*fields) for fields in placements)
        if order is None:  # The strided shards stand for it.
            return DTensorSpec(mesh, placements, meta)
        order = tuple(ShardOrderEntry(dim, tuple(axes)) for dim, axes in order)
        return DTensorSpec(mesh, placements, meta, order, use_strided_shard_as_shard_order=False)

    document = json.loads(text)
    with torch.device("cpu"):
        meshes = [read_mesh(**mesh) for mesh in document["meshes"]]
    before, after = document["sides"]
    return read(meshes[0], source, **before), read(meshes[-1], target, **after)
