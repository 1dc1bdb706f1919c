"""Has Dynamo record redistribute() as one call. It is imported late, since it imports Dynamo."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement

from tessera.torch._traced import redistribute_traced

# Before PyTorch 2.12, a graph's call cannot take a mesh or a placement, so it takes a number.
TAKES_MESHES = torch.__version__ >= "2.12"
_targets: list[tuple[DeviceMesh, Sequence[Placement]]] = []


@torch.compiler.assume_constant_result  # type: ignore[misc, unused-ignore]
def number_target(mesh: DeviceMesh, placements: Sequence[Placement]) -> int:
    _targets.append((mesh, placements))
    return len(_targets) - 1


@torch.compiler.allow_in_graph  # type: ignore[misc, unused-ignore]
def redistribute_call(dtensor: DTensor, target: Any, *options: Any) -> DTensor:
    mesh, placements = target if TAKES_MESHES else _targets[target]
    return redistribute_traced(dtensor, mesh, placements, *options)


def redistribute_in_graph(
    dtensor: DTensor, mesh: DeviceMesh, placements: Sequence[Placement], *options: Any
) -> DTensor:
    target = (mesh, placements) if TAKES_MESHES else number_target(mesh, placements)
    result: DTensor = redistribute_call(dtensor, target, *options)
    return result
