"""From what each rank holds of two state dicts to the list of moves, the same on every rank."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

import tessera
from tessera.torch._layouts import dtype_name, on_mesh


class Form(NamedTuple):
    """A layout without its ranks, a dtype and a device type. Holdings of one form are replicas."""

    layout: str  # JSON, on ranks 0, 1, 2, ...
    dtype: str
    device_type: str


@functools.lru_cache(maxsize=64)
def shared_ranks(mesh: tessera.Mesh) -> tuple[int, ...]:
    """One object for each mesh, so that a report's pickle has it once."""
    return mesh.ranks


class Holding(NamedTuple):
    """One rank's entry of a state dict."""

    form: Form
    ranks: tuple[int, ...]
    tied: bool | None  # Its memory is an earlier entry's; None if it has no memory.

    @staticmethod
    def of(layout: tessera.Layout, local: torch.Tensor, tied: bool | None) -> "Holding":
        text = on_mesh(layout, tessera.Mesh(layout.mesh.shape)).to_json()
        form = Form(text, dtype_name(local.dtype), local.device.type)
        return Holding(form, shared_ranks(layout.mesh), tied)


class Report(NamedTuple):
    rank: int
    source: dict[str, Holding]
    target: dict[str, Holding]
    failure: str | None


Holders = dict[int, Holding]  # By rank.


def by_name(holdings: Iterable[tuple[int, dict[str, Holding]]]) -> dict[str, Holders]:
    holders: dict[str, Holders] = {}
    for rank, entries in holdings:
        for name, holding in entries.items():
            holders.setdefault(name, {})[rank] = holding
    return holders


def join_replicas(what: str, holders: Holders) -> list[tuple[tessera.Layout, Form]]:
    """One layout for each form, with its meshes stacked along a Replicate axis."""
    stacks: dict[Form, list[int]] = {}
    for rank, holding in holders.items():
        first = holders.get(holding.ranks[0])
        for other in holding.ranks if first is holding else holding.ranks[:1]:
            if other not in holders:
                raise tessera.MismatchError(f"rank {rank} has {what}, but rank {other} does not")
            if holders[other][:2] != holding[:2]:
                raise tessera.MismatchError(
                    f"rank {rank} and rank {other} differ in the layout, dtype or device of {what}"
                )
        if first is holding:
            stacks.setdefault(holding.form, []).extend(holding.ranks)
    return [(stacked(form, ranks), form) for form, ranks in stacks.items()]


def stacked(form: Form, ranks: list[int]) -> tessera.Layout:
    layout = tessera.Layout.from_json(form.layout)
    shape, copies = layout.mesh.shape, len(ranks) // len(layout.mesh)
    if copies == 1:
        return on_mesh(layout, tessera.Mesh(shape, ranks))
    return on_mesh(layout, tessera.Mesh([copies, *shape], ranks), [tessera.Replicate()])


def list_moves(reports: Sequence[Report]) -> tuple[list[tessera.Move], str]:
    """The moves, and the device type that they share."""
    sources = by_name((report.rank, report.source) for report in reports)
    targets = by_name((report.rank, report.target) for report in reports)
    if not targets:
        raise tessera.InvalidError("no rank has a target")
    moves = []
    devices: dict[str, str] = {}  # The first name on each type.
    for name, holders in targets.items():
        for target, after in join_replicas(f"the target {name}", holders):
            if {holders[rank].tied for rank in target.mesh.ranks} - {None} == {True}:
                continue
            if name not in sources:
                raise tessera.InvalidError(f"no rank has a source for {name}")
            source, before = join_replicas(f"the source {name}", sources[name])[0]
            moves.append(tessera.Move(source, target, before.dtype, after.dtype, name=name))
            devices = {before.device_type: name, after.device_type: name} | devices
    if len(devices) > 1:
        places = " and ".join(f"{name} is on {device}" for device, name in devices.items())
        raise tessera.UnsupportedError(f"all tensors must be on one device type, but {places}")
    return moves, next(iter(devices))
