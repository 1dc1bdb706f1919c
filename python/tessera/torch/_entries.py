"""The entries of a state dict that are no tensors."""

from typing import NamedTuple, TypeAlias

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

import tessera
from tessera._core import scheme_layouts
from tessera.torch._layouts import layout_of, local_shape

# Those of a Quantized besides its values, in the order that the binding takes.
ROLES = "scales", "global_scale", "zero_points"


def own_rank() -> int:
    """A process with no process group is rank 0 of a job of one."""
    return int(dist.get_rank()) if dist.is_initialized() else 0


def torch_dtype(name: str) -> torch.dtype:
    """Of a scheme's values or scales."""
    known = {"f8e4m3": torch.float8_e4m3fn, "i8": torch.int8, "u8": torch.uint8}
    return known.get(name, torch.float32)


class Sharded(NamedTuple):
    """This rank's local tensor of a layout, in ranks of the default group.

    It describes what a DTensor cannot: fused sections, whole heads, ragged shards.
    """

    local: torch.Tensor
    layout: tessera.Layout


Part: TypeAlias = torch.Tensor | Sharded


class Quantized(NamedTuple):
    """A weight as narrow values and their scales. Each part is a DTensor, a Sharded or a tensor.

    `scheme` is a name and its options, such as "fp8-block", "mxfp4,even" or "int4,group=32".
    nvfp4 may have a `global_scale`, and the int4 schemes `zero_points`.
    """

    values: Part
    scales: Part
    scheme: str
    global_scale: Part | None = None
    zero_points: Part | None = None

    @staticmethod
    def empty(
        weight: Part | tessera.Layout, scheme: str, *, device: torch.device | str | None = None
    ) -> "Quantized":
        """Local. Makes a target that is laid out as `weight` is, and by default on its device.

        The parts are Sharded, or plain if `weight` is. nvfp4 gets a global scale for each matrix.
        """
        if isinstance(weight, tessera.Layout):
            layout = weight
        elif isinstance(weight, Sharded):
            layout, device = weight.layout, device or weight.local.device
        elif isinstance(weight, DTensor):
            layout, device = layout_of(weight), device or weight.device
        else:
            layout = tessera.Layout(tessera.Mesh([1], [own_rank()]), weight.shape)
            device = device or weight.device
        described = list(scheme_layouts(scheme, layout))
        if described[1][1] == "f8e4m3":
            described.append((tessera.Layout(layout.mesh, layout.shape[:-2]), "f32"))
        parts: list[Part] = []
        for own, dtype in described:
            local = torch.empty(
                local_shape(own, own_rank()), dtype=torch_dtype(dtype), device=device
            )
            is_plain = not isinstance(weight, tessera.Layout | Sharded | DTensor)
            parts.append(local if is_plain else Sharded(local, own))
        values, scales, *rest = parts
        return Quantized(values, scales, scheme, *rest)


def part_name(name: str, role: str) -> str:
    """A Quantized's values go by its own name, and its other parts by these."""
    return f"{name} ({role})"


def parts_of(name: str, entry: Quantized) -> dict[str, object]:
    """By name, with the values first."""
    others = {part_name(name, role): getattr(entry, role) for role in ROLES}
    return {name: entry.values} | {n: part for n, part in others.items() if part is not None}
