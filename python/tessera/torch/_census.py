"""What each rank holds of two state dicts, and how the ranks' parts make up tensors."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import torch

import tessera
from tessera._core import weight_shape
from tessera.torch._entries import ROLES, part_name
from tessera.torch._layouts import dtype_name, on_mesh


class Form(NamedTuple):
    """A layout without its ranks, a dtype and a device type. Holdings of one form are replicas."""

    layout: str  # JSON, on ranks 0, 1, 2, ...
    dtype: str
    device_type: str
    # For each part of a Quantized: its scheme, and a digest of the forms of all its parts.
    scheme: str = ""
    family: str = ""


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
    others: "tuple[Copy | None, ...]" = ()  # Of quantised values: the parts in each of the ROLES.

    def parts(self) -> "list[Copy]":
        """Each array that it has, with itself first."""
        return [self, *filter(None, self.others)]


Holders = dict[int, Holding]  # By rank.


def by_name(holdings: Iterable[tuple[int, dict[str, Holding]]]) -> dict[str, Holders]:
    holders: dict[str, Holders] = {}
    for rank, entries in holdings:
        for name, holding in entries.items():
            holders.setdefault(name, {})[rank] = holding
    return holders


def shape_of(copy: Copy) -> tuple[int, ...]:
    """The weight's, which packed values do not have."""
    if not copy.form.scheme:
        return copy.layout.shape
    try:
        return weight_shape(copy.form.scheme, copy.layout.shape)
    except tessera.InvalidError as error:
        raise tessera.InvalidError(f"{copy.name}: {error}") from None


def split_off_parts(holders: dict[str, Holders]) -> dict[str, Holders]:
    """Removes, and gives, the parts of Quantized entries other than their values."""
    endings = tuple(part_name("", role) for role in ROLES)
    parts = [
        name
        for name, own in holders.items()
        if name.endswith(endings) and any(holding.form.scheme for holding in own.values())
    ]
    return {name: holders.pop(name) for name in parts}


def with_parts(role: str, values: Copy, parts: dict[str, Holders]) -> Copy:
    if not values.form.scheme:
        return values
    others = []
    for name in (part_name(values.name, role) for role in ROLES):
        own = {r: h for r, h in parts.get(name, {}).items() if h.form.family == values.form.family}
        found = stack_replicas(role, name, own)
        if len(found) > 1:
            raise tessera.MismatchError(f"ranks differ in the layout or dtype of the {role} {name}")
        others.append(found[0] if found else None)
    return values._replace(others=tuple(others))


def stack_replicas(role: str, name: str, holders: Holders) -> list[Copy]:
    """One copy for each form, with its meshes stacked along a Replicate axis."""
    what = f"the {role} {name}"
    stacks: dict[Form, list[int]] = {}
    checked: set[int] = set()
    for rank, (form, ranks, _) in holders.items():
        if rank in checked:
            continue
        for other in ranks:
            if (theirs := holders.get(other)) is None:
                raise tessera.MismatchError(f"rank {rank} has {what}, but rank {other} does not")
            if theirs.form != form or theirs.ranks != ranks:
                is_plain = not form.scheme and not theirs.form.scheme
                traits = "layout, dtype or device" if is_plain else "scheme, layouts or dtypes"
                raise tessera.MismatchError(
                    f"rank {rank} and rank {other} differ in the {traits} of {what}"
                )
        checked.update(ranks)
        stacks.setdefault(form, []).extend(ranks)
    return [Copy(name, stacked(form, tuple(ranks)), form) for form, ranks in stacks.items()]


def join_replicas(
    role: str, name: str, holders: Holders, parts: dict[str, Holders] | None = None
) -> list[Copy]:
    """The copies of one weight. `parts` is what split_off_parts() gave."""
    copies = [with_parts(role, c, parts or {}) for c in stack_replicas(role, name, holders)]
    for copy in copies[1:]:
        one, two = shape_of(copies[0]), shape_of(copy)
        if one != two:
            ranks = copies[0].layout.mesh.ranks[0], copy.layout.mesh.ranks[0]
            raise tessera.MismatchError(
                f"the {role} {name} has shape {one} on rank {ranks[0]}, but {two} on rank "
                f"{ranks[1]}; give a shard as a DTensor or a Sharded"
            )
    return copies


@functools.lru_cache(maxsize=256)
def stacked(form: Form, ranks: tuple[int, ...]) -> tessera.Layout:
    layout = tessera.Layout.from_json(form.layout)
    shape, copies = layout.mesh.shape, len(ranks) // len(layout.mesh)
    if copies == 1:
        return on_mesh(layout, tessera.Mesh(shape, ranks))
    return on_mesh(layout, tessera.Mesh([copies, *shape], ranks), [tessera.Replicate()])
