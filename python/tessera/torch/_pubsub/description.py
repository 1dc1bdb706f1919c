"""A job's tensors as a record, and the matching of a trainer's with some servers'."""

import dataclasses
import hashlib
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

import torch

import tessera
from tessera.torch._census import Form, Holding, Inventory, Refusal, Report, Terms
from tessera.torch._matching import Matching, agree_on_mapping
from tessera.torch._pubsub.records import (
    LONGEST_NAME,
    MOST_TRAINER_RANKS,
    Count,
    Reason,
    Record,
    encode,
    reason_of,
)

MOST_HOLDINGS = 1 << 23  # Of a job: its ranks' tensors, added up.
DTYPES = {name for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
NOTHING = Inventory({}, {}, set())

H = TypeVar("H", bound=Hashable)


@dataclass(frozen=True)
class Kind:
    """What tensors have in common: a Form, and its ranks."""

    layout: str
    dtype: Annotated[str, DTYPES.__contains__]
    device_type: Literal["cpu", "cuda"]
    scheme: str
    family: str
    ranks: tuple[Count, ...] | None  # None for the holder alone.


@dataclass(frozen=True)
class Contents:
    """One rank's Inventory."""

    kinds: dict[str, Count]  # By name, an index into the description's.
    ties: dict[str, str | None]  # A Holding's `memory`, where that is not its own name.
    refusals: dict[str, Reason]  # Of the arrays that cannot be moved.


@dataclass(frozen=True)
class Description(Record):
    """A job's ranks are numbered from 0. Those that hold the same share their contents."""

    MOST_BYTES = 8_000_000  # A TCPStore takes no more than 8 MiB.
    name: Annotated[str, lambda name: len(name) <= LONGEST_NAME]
    mapping: str | None  # As JSON, like the configs.
    configs: Annotated[list[str], lambda configs: len(configs) <= 8]
    kinds: list[Kind]
    contents: list[Contents]
    ranks: Annotated[list[Count], lambda ranks: 1 <= len(ranks) <= MOST_TRAINER_RANKS]

    def digest(self) -> bytes:
        """Equal for servers that can be replicas of each other."""
        return hashlib.sha256(encode(dataclasses.replace(self, name=""))).digest()


def index_of(value: H, table: dict[H, int]) -> int:
    return table.setdefault(value, len(table))


def describe(
    name: str, reports: Sequence[Report], role: Literal["source", "target"], configs: list[str]
) -> Description:
    numbers = {report.rank: number for number, report in enumerate(reports)}
    kinds: dict[tuple[Form, tuple[int, ...] | None], int] = {}
    distinct: dict[str, int] = {}
    ranks = []
    for report in reports:
        inventory: Inventory = getattr(report, role)
        holdings, alone = inventory.holdings.items(), (report.rank,)
        contents = Contents(
            {
                n: index_of((h.form, None if h.ranks == alone else h.ranks), kinds)
                for n, h in holdings
            },
            {n: h.memory for n, h in holdings if h.memory != n},
            {n: reason_of(r.message) for n, r in inventory.refusals.items() if r.is_array},
        )
        ranks.append(index_of(json.dumps(vars(contents)), distinct))
    if outside := {rank for _, mesh in kinds for rank in mesh or ()} - numbers.keys():
        raise tessera.InvalidError(f"a mesh names rank {min(outside)}, which is not in the group")
    mapping = agree_on_mapping(reports)
    return Description(
        name,
        None if mapping is None else mapping.to_json(),
        configs,
        [
            Kind(ranks=mesh and tuple(numbers[rank] for rank in mesh), **form._asdict())
            for form, mesh in kinds
        ],
        [Contents(**json.loads(text)) for text in distinct],
        ranks,
    )


def check(description: Description) -> None:
    """Refuses a description whose parts do not fit together, or that stands for too much."""
    size, kinds = len(description.ranks), description.kinds
    if max(description.ranks) >= len(description.contents):
        raise tessera.InvalidError("a rank of the description has no contents")
    total = sum(len(description.contents[index].kinds) for index in description.ranks)
    if total > MOST_HOLDINGS:
        raise tessera.InvalidError(f"its ranks hold {total} tensors; the limit is {MOST_HOLDINGS}")
    for kind in kinds:
        ranks = (0,) if kind.ranks is None else kind.ranks
        if len(ranks) != len(tessera.Layout.from_json(kind.layout).mesh) or max(ranks) >= size:
            raise tessera.InvalidError(f"a layout does not fit the job's {size} ranks")
    meshes = [None if kind.ranks is None else set(kind.ranks) for kind in kinds]
    used = [set(contents.kinds.values()) for contents in description.contents]
    for rank, index in enumerate(description.ranks):
        if any(k >= len(kinds) or rank not in (meshes[k] or (rank,)) for k in used[index]):
            raise tessera.InvalidError(f"rank {rank} has a tensor of no layout that includes it")


def inventories(description: Description, first: int) -> list[Inventory]:
    """With the job's ranks numbered from `first`."""
    forms = [Form(*(getattr(kind, f) for f in Form._fields)) for kind in description.kinds]
    meshes = [kind.ranks and tuple(first + r for r in kind.ranks) for kind in description.kinds]
    found = []
    for rank, index in enumerate(description.ranks, first):
        contents, alone = description.contents[index], (rank,)
        holdings = {
            name: Holding(forms[k], meshes[k] or alone, contents.ties.get(name, name))
            for name, k in contents.kinds.items()
        }
        refusals = {n: Refusal(tessera.InvalidError, r, True) for n, r in contents.refusals.items()}
        found.append(Inventory(holdings, refusals, set()))
    return found


def mapping_between(trainer: Description, server: Description) -> tessera.Mapping | None:
    """Texts are parsed here, since Mapping() would take some for the paths of files."""
    if (text := server.mapping or trainer.mapping) is None:
        return None
    try:
        rules, *configs = (dict(json.loads(each).items()) for each in (text, *trainer.configs))
    except (ValueError, AttributeError, RecursionError):
        raise tessera.InvalidError("a mapping or a config is not a JSON object") from None
    mapping = tessera.Mapping(rules)
    for config in configs:
        mapping = tessera.Mapping(mapping, config)
    return mapping


def match(trainer: Description, server: Description, replicas: int, rank: int) -> Matching:
    """The trainer's ranks come first, and then those of each replica of the server."""
    terms = Terms(False, mapping_between(trainer, server), ())
    sides = [(source, NOTHING) for source in inventories(trainer, 0)]
    for _ in range(replicas):
        sides += [(NOTHING, target) for target in inventories(server, len(sides))]
    return Matching([Report(r, *pair, terms, None) for r, pair in enumerate(sides)], rank)
