"""Tuning for a context of any transport. The wheel's `tessera tune` can launch only threads."""

import functools
import json
import math
import os
import shutil
import statistics
import time
from array import array
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tessera._core import Context, Group, Mesh
from tessera._errors import InvalidError, MismatchError, PeerError, UnsupportedError

# Whether the input and the output are one rank's block of the longer array.
BLOCK_SIDES = {
    "all_gather": (True, False),
    "reduce_scatter": (False, True),
    "all_reduce": (False, False),
    "all_to_all": (False, False),
    "broadcast": (False, False),
    "reduce": (False, False),
    "gather": (True, False),
    "scatter": (False, True),
}
SINCE_VERSION_2 = {"reduce", "gather", "scatter"}
LAUNCHES = 5
LAUNCH_BYTES = 2 << 20
MOST_CALLS = 100
WORTH_CHANGING = 0.95  # Noise should not change the choice from one size to the next.
PERIOD = 1021  # Of the inputs: small integers, whose sums are exact in any order.


def tune(
    context: Context,
    path: str | os.PathLike[str],
    *,
    mesh: Mesh | None = None,
    collectives: Iterable[str] | None = None,
    min_bytes: int = 256,
    max_bytes: int = 16 << 20,
) -> None:
    """Collective over all ranks. Times every algorithm on f32 host arrays, and loads the best.

    It tunes the group of all ranks, and those along each axis of `mesh`. Rank 0 saves the result
    in `path`, for Context.load_tuning(), and keeps whatever else the file has. An algorithm that
    differs from one_shot raises MismatchError.
    """
    collectives = [collectives] if isinstance(collectives, str) else collectives
    min_bytes, max_bytes = int(min_bytes), int(max_bytes)
    chosen = list(BLOCK_SIDES if collectives is None else collectives)
    if unknown := set(chosen) - set(BLOCK_SIDES):
        raise InvalidError(f"{min(unknown)!r} is not one of {', '.join(BLOCK_SIDES)}")
    if not 0 < min_bytes <= max_bytes:
        raise InvalidError(f"there are no sizes from {min_bytes} to {max_bytes} bytes")
    if mesh is not None and len(mesh) != context.size:
        raise InvalidError(f"the mesh has {len(mesh)} ranks, and the context {context.size}")
    sizes = [min_bytes << 2 * i for i in range(((max_bytes // min_bytes).bit_length() + 1) // 2)]
    world, file = context.group(), Path(path).resolve()
    if ask_rank_0(world, lambda: has_tuning(file)):
        context.load_tuning(file)  # It refuses a file that is no tuning.
    axes = [context.group(mesh, axis) for axis in range(len(mesh.shape) if mesh else 0)]
    found: dict[str, dict[str, Any]] = {}
    for group in [world, *(line for line in axes if 1 < line.size < world.size)]:
        for collective in chosen:
            races = [race(context, group, collective, nbytes) for nbytes in sizes]
            found.setdefault(group.topology(), {})[collective] = rules_of(sizes, races)
    ask_rank_0(world, lambda: save(file, found))
    context.load_tuning(file)


def ask_rank_0(world: Group, question: Callable[[], bool | None]) -> bool:
    """Gives all ranks its answer. If it raises, so do they."""
    answer = array("b", [-1])
    try:
        if world.rank == 0:
            answer[0] = bool(question())
    finally:
        world.broadcast(answer)
    if answer[0] < 0:
        raise PeerError("rank 0 cannot read or write the tuning")
    return bool(answer[0])


def race(context: Context, group: Group, collective: str, nbytes: int) -> dict[str, float]:
    """The slowest rank's time for each algorithm; infinite if it cannot make the call."""
    block = max(1, nbytes // 4 // group.size)
    inputs, outputs = (block * (1 if side else group.size) for side in BLOCK_SIDES[collective])
    pattern = array("f", [(i + 31 * group.rank) % PERIOD + 1 for i in range(PERIOD)])
    source = (pattern * (inputs // PERIOD + 1))[:inputs]
    call = functools.partial(getattr(group, collective), source)

    def output_of(name: str) -> "memoryview[float]":
        call(output := memoryview(bytearray(4 * outputs)).cast("f"), algorithm=name)
        return output

    names, expected = context.algorithms(collective), output_of("one_shot")
    launches: dict[str, list[float]] = {}
    seconds = array("d", [math.inf] * len(names))
    wrong = array("b", bytes(len(names)))
    for index, name in enumerate(names):
        try:
            wrong[index] = output_of(name).obj != expected.obj
        except UnsupportedError:
            continue
        launches[name] = []
    calls = max(1, min(MOST_CALLS, LAUNCH_BYTES // nbytes))
    for _ in range(LAUNCHES):  # They take turns, so that no disturbance falls on one.
        for name, times in launches.items():
            group.barrier()
            began = time.perf_counter()
            for _ in range(calls):
                call(expected, algorithm=name)
            times.append(time.perf_counter() - began)
            seconds[names.index(name)] = statistics.median(times)
    context.group().all_reduce(seconds, op="max")
    context.group().all_reduce(wrong, op="max")
    if any(wrong):
        name = names[wrong.index(1)]
        raise MismatchError(f'algorithm "{name}" gets {collective} wrong at {nbytes} bytes')
    return dict(zip(names, seconds, strict=True))


def rules_of(sizes: Sequence[int], races: Sequence[dict[str, float]]) -> list[dict[str, Any]]:
    """A rule reaches halfway, geometrically, to the next size. The last has no end."""
    rules: list[dict[str, Any]] = []
    for nbytes, seconds in zip(sizes, races, strict=True):
        best = min(seconds, key=seconds.__getitem__)
        if rules and seconds[best] > WORTH_CHANGING * seconds[rules[-1]["algorithm"]]:
            best = rules.pop()["algorithm"]
        rules.append({"max_bytes": 2 * nbytes, "algorithm": best})
    del rules[-1]["max_bytes"]
    return rules


def has_tuning(file: Path) -> bool:
    if file.exists() and not file.is_file():
        raise InvalidError(f"{file} is not a regular file")
    if not os.access(file.parent, os.W_OK):
        raise InvalidError(f"{file} cannot be written: its directory is missing or read-only")
    return file.exists() and file.stat().st_size > 0


def with_lower_keys(members: dict[str, Any]) -> dict[str, Any]:
    """The library reads keys in any letter case."""
    return {key.lower(): value for key, value in members.items()}


def save(file: Path, found: dict[str, dict[str, Any]]) -> None:
    """Replaces the file whole or not at all."""
    text = file.read_bytes() if has_tuning(file) else b"{}"
    saved = json.loads(text, object_hook=with_lower_keys).get("topologies", [])
    entries = {entry["topology"].lower(): entry for entry in saved}
    for topology, rules in found.items():
        entries.setdefault(topology, {"topology": topology}).update(rules)
    version = 2 if any(entry.keys() & SINCE_VERSION_2 for entry in entries.values()) else 1
    document = {"version": version, "topologies": [*entries.values()]}
    draft = file.with_name(f"{file.name}.{os.getpid()}.tmp")
    try:
        draft.write_text(json.dumps(document, indent=2))
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
