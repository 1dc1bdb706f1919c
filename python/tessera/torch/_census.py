"""What each rank holds of two state dicts, and how the ranks' parts make up tensors."""

import functools
from collections.abc import Iterable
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


@functools.lru_cache(maxsize=256)
def shared_form(layout: tessera.Layout, dtype: torch.dtype, device_type: str) -> Form:
    text = on_mesh(layout, tessera.Mesh(layout.mesh.shape)).to_json()
    return Form(text, dtype_name(dtype), device_type)


class Holding(NamedTuple):
    """One rank's entry of a state dict."""

    form: Form
    ranks: tuple[int, ...]
    memory: str | None  # The first entry with the same memory, maybe itself; None if it is empty.

    @staticmethod
    def of(layout: tessera.Layout, local: torch.Tensor, memory: str | None) -> "Holding":
        form = shared_form(layout, local.dtype, local.device.type)
        return Holding(form, shared_ranks(layout.mesh), memory)


class Refusal(NamedTuple):
    """Why an entry cannot be moved. That is an error only if it would have to be."""

    kind: type[Exception]
    message: str
    is_array: bool


class Inventory(NamedTuple):
    holdings: dict[str, Holding]
    refusals: dict[str, Refusal]
    # The name and mesh of each DTensor whose local shape shows distribute_tensor's split.
    in_sections: set[tuple[str, tuple[int, ...]]]


class Terms(NamedTuple):
    """What a rank asks of a WeightSync, apart from its tensors."""

    strict: bool
    mapping: tessera.Mapping | None
    configs: tuple[str, ...]  # Of its modules, as JSON.


class Report(NamedTuple):
    rank: int
    source: Inventory
    target: Inventory
    terms: Terms
    failure: str | None


class Copy(NamedTuple):
    """The holdings of one name that have one form."""

    name: str
    layout: tessera.Layout
    form: Form


Holders = dict[int, Holding]  # By rank.


def by_name(holdings: Iterable[tuple[int, dict[str, Holding]]]) -> dict[str, Holders]:
    holders: dict[str, Holders] = {}
    for rank, entries in holdings:
        for name, holding in entries.items():
            holders.setdefault(name, {})[rank] = holding
    return holders


def join_replicas(role: str, name: str, holders: Holders) -> list[Copy]:
    """One copy for each form, with its meshes stacked along a Replicate axis."""
    what = f"the {role} {name}"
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
    copies = [Copy(name, stacked(form, tuple(ranks)), form) for form, ranks in stacks.items()]
    for copy in copies[1:]:
        one, two = copies[0].layout, copy.layout
        if one.shape != two.shape:
            raise tessera.MismatchError(
                f"{what} has shape {one.shape} on rank {one.mesh.ranks[0]}, but {two.shape} on "
                f"rank {two.mesh.ranks[0]}; give a shard as a DTensor or a Sharded"
            )
    return copies


@functools.lru_cache(maxsize=256)
def stacked(form: Form, ranks: tuple[int, ...]) -> tessera.Layout:
    layout = tessera.Layout.from_json(form.layout)
    shape, copies = layout.mesh.shape, len(ranks) // len(layout.mesh)
    if copies == 1:
        return on_mesh(layout, tessera.Mesh(shape, ranks))
    return on_mesh(layout, tessera.Mesh([copies, *shape], ranks), [tessera.Replicate()])
