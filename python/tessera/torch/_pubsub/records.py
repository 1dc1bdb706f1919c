"""All that jobs write in the store: JSON objects, which a reader checks before it uses them."""

import dataclasses
import functools
import json
import re
import secrets
import typing
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, TypeVar

import tessera

# Jobs of different releases meet. Whatever else a later one changes, its records stay objects with
# a "format", and those of the trainer and the roster stay under the two keys below.
FORMAT = 1
MOST_SERVERS = 1024
MOST_SERVER_RANKS = 1024
MOST_TRAINER_RANKS = 16384
LONGEST_NAME = 200
LONGEST_REASON = 1000
LONGEST_SECONDS = 1e8
INTEGERS = range(-(1 << 63), 1 << 63)

# The keys that belong to no job.
TRAINER_KEY, ROSTER_KEY = "trainer", "servers"

# A type's annotation is a test that its values must pass.
Id: TypeAlias = Annotated[str, re.compile("[0-9a-f]{16}").fullmatch]
Reason: TypeAlias = Annotated[str, lambda text: len(text) <= LONGEST_REASON]
Count: TypeAlias = Annotated[int, lambda number: number >= 0]
Seconds: TypeAlias = Annotated[float, lambda seconds: 0 < seconds <= LONGEST_SECONDS]


def new_id() -> str:
    return secrets.token_hex(8)


def job_key(job: str, what: Literal["description", "order", "form", "result"]) -> str:
    return f"{job}/{what}"


def status_key(job: str, rank: int) -> str:
    return f"{job}/{rank}"


def address_key(job: str, rank: int) -> str:
    return f"{job}/{rank}/address"


def keys_of(job: str, ranks: typing.Iterable[int]) -> list[str]:
    """All the keys of some ranks. Those of the whole job go with rank 0."""
    keys = [key(job, rank) for rank in ranks for key in (status_key, address_key)]
    if status_key(job, 0) in keys:
        keys += [f"{job}/{what}" for what in ("description", "order", "form", "result")]
    return keys


def reason_of(cause: object) -> str:
    """A text or an error, as a record can hold it."""
    text = str(cause)
    if isinstance(cause, BaseException) and not isinstance(cause, tessera.Error):
        text = f"{type(cause).__name__}: {text}".removesuffix(": ")
    return text[:LONGEST_REASON].encode(errors="replace").decode().replace("\0", "?")


class Record:
    MOST_BYTES: ClassVar[int] = 1 << 16


@dataclass(frozen=True)
class Announcement(Record):
    """The trainer that servers follow, and the settings on which a link's ranks must agree."""

    id: Id
    size: Annotated[int, lambda size: 1 <= size <= MOST_TRAINER_RANKS]
    timeout: Seconds
    deadline: Seconds  # A context's.
    scratch_limit: Count
    peer_memory: bool
    ranks_per_node: Count
    max_message_bytes: Count


@dataclass(frozen=True)
class Roster(Record):
    """Each server adds itself, and does so again if it finds itself missing."""

    sizes: Annotated[
        dict[Id, Annotated[int, lambda size: 1 <= size <= MOST_SERVER_RANKS]],
        lambda sizes: len(sizes) <= MOST_SERVERS,
    ]


@dataclass(frozen=True)
class Status(Record):
    """One rank's state. Only that rank writes it."""

    beat: int = 0  # Changes at every write.
    call: int = 0  # Counts its calls of publish() or receive().
    in_call: bool = False
    version: int = 0  # That a trainer's rank is publishing.
    roll: Id | None = None  # The roll call that the first rank holds, or that this one answers.
    round: Id | None = None  # That it is in.
    progress: int = 0  # Grows while its part of a round is under way.
    links: list[Id] = field(default_factory=list)  # That it holds open.
    held: Id | None = None  # The last round that it knows to have filled all ranks of its server.
    failed: Id | None = None  # The last round that failed on it, with `error`.
    error: Reason = ""
    at_fault: bool = False  # The error began on this rank.
    gpu: Reason = ""  # The UUID of the one that has its tensors.
    fault: Reason = ""  # From the trainer's first rank: why the trainer cannot publish.


@dataclass(frozen=True)
class Address(Record):
    """What one rank's Gloo tells the others of a link, with the values in hexadecimal."""

    MOST_BYTES = 1 << 20
    link: Id
    entries: dict[str, Annotated[str, re.compile("(?:[0-9a-f]{2})*").fullmatch]]


@dataclass(frozen=True)
class Order(Record):
    """What the trainer's first rank tells a server, or the trainer's other ranks.

    A round's order leaves "go" by one compare-and-set, for "done" or "off". So all the ranks of a
    server, and the trainer, agree on whether that server has the version.
    """

    trainer: Id
    state: Literal["go", "done", "off", "dropped", "refused"]
    roll: Id | None = None
    round: Id | None = None
    link: Id | None = None
    servers: Annotated[list[Id], lambda ids: len(ids) <= MOST_SERVERS] = field(default_factory=list)
    server_size: Annotated[int, lambda size: 0 <= size <= MOST_SERVER_RANKS] = 0
    version: int = 0
    shares_gpu: bool = False
    reason: Reason = ""
    calls: list[int] = field(default_factory=list)  # By rank: the call that "dropped" ends.


@dataclass(frozen=True)
class Result(Record):
    """How a call of publish() ended, for the trainer's other ranks."""

    MOST_BYTES = 8_000_000
    call: int
    served: list[str] = field(default_factory=list)
    dropped: dict[str, Reason] = field(default_factory=dict)
    links: list[Id] = field(default_factory=list)  # That are kept.
    error: Literal["", "PeerError", "MismatchError", "DeadlineError"] = ""
    reason: Reason = ""


R = TypeVar("R", bound=Record)
ENCODER = json.JSONEncoder(separators=(",", ":"), default=vars)


@functools.cache
def readers_of_fields(kind: Any) -> dict[str, typing.Callable[[Any], Any]]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {f.name: reader_of(hints[f.name]) for f in dataclasses.fields(kind)}


@functools.cache
def reader_of(kind: Any) -> typing.Callable[[Any], Any]:
    """A function that gives a JSON value as a `kind`, or raises ValueError."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)

    def require(holds: object, value: Any) -> Any:
        if not holds:
            raise ValueError(f"{value!r:.60} is of the wrong type, or out of range")
        return value

    def typed(value: Any, wanted: type) -> Any:
        return require(type(value) is wanted, value)

    if origin is Literal:
        return lambda value: require(value in parts, value)
    if origin is Annotated:
        base = reader_of(parts[0])
        return lambda value: require(parts[1](value := base(value)), value)
    if type(None) in parts:
        present = reader_of(parts[0])
        return lambda value: None if value is None else present(value)
    if origin in (list, tuple):
        item = reader_of(parts[0])
        return lambda value: origin(map(item, typed(value, list)))
    if origin is dict:
        key, item = map(reader_of, parts)
        return lambda value: {key(k): item(v) for k, v in typed(value, dict).items()}
    if dataclasses.is_dataclass(kind):
        return functools.partial(read_fields, kind)
    if kind is int:
        return lambda value: require(typed(value, int) in INTEGERS, value)
    if kind is str:  # Encoding refuses half a surrogate pair.
        return lambda value: require(b"\0" not in typed(value, str).encode(), value)
    return lambda value: typed(value, kind)


def read_fields(kind: Any, value: Any) -> Any:
    fields, found = readers_of_fields(kind), {}
    if type(value) is not dict or value.keys() != fields.keys():
        raise ValueError(f"expected an object with the keys {', '.join(fields)}")
    for name, read in fields.items():
        try:
            found[name] = read(value[name])
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return kind(**found)


def encode(record: Record) -> bytes:
    """Equal records give equal bytes."""
    text = ENCODER.encode({"format": FORMAT, **vars(record)})
    check_length(type(record), len(text))
    return text.encode()


def check_length(kind: type[Record], length: int) -> None:
    if length > kind.MOST_BYTES:
        raise tessera.InvalidError(
            f"the {kind.__name__.lower()} has {length} bytes; the limit is {kind.MOST_BYTES}"
        )


def decode(kind: type[R], data: bytes) -> R:
    """Raises InvalidError for anything but a record of this kind and format."""
    check_length(kind, len(data))
    try:
        value = json.loads(data)
        found = value.pop("format", None) if type(value) is dict else None
        if found != FORMAT:
            raise ValueError(f"its format is {found!r:.20}")
        record: R = read_fields(kind, value)
    except (ValueError, RecursionError) as error:
        fault = newer_format(data) or f"is malformed: {error}"
        raise tessera.InvalidError(f"the {kind.__name__.lower()} {fault}") from None
    return record


def newer_format(data: bytes) -> str | None:
    """What to say of a record that a later release has written; None for any other."""
    try:
        found = json.loads(data)["format"]
    except (ValueError, RecursionError, TypeError, KeyError):
        return None
    if type(found) is not int or found <= FORMAT:
        return None
    return f"is from a later release of Tessera: its format is {found}, and this one reads {FORMAT}"


def decode_or_none(kind: type[R], data: bytes) -> R | None:
    try:
        return decode(kind, data) if data else None
    except tessera.InvalidError:
        return None
