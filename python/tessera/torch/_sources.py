"""Which stored tensor fills each of a load's. Every rank finds the same, or raises the same."""

from collections.abc import Callable, Collection, Mapping

import tessera
from tessera.torch._job import Census, Entry
from tessera.torch._reader import StoredTensor, mapped_sources, shape_of


def first_parts(names: Collection[str]) -> set[str]:
    return {name.partition(".")[0] + "." for name in names if "." in name}


def across_prefix(census: Census, stored: Mapping[str, StoredTensor]) -> Callable[[str], str]:
    """A transformers model with a head has its base under a prefix, which a file may have or lack.

    One is assumed only if it alone explains missing names, and just one side uses it.
    """
    wanted = census.holders.keys() - census.extra
    offered = {name for name, tensor in stored.items() if not tensor.is_extra}
    missing, unused = wanted - stored.keys(), offered - wanted
    sections = {f"{key}." for keys in census.notes.values() for key in keys}
    swaps = [(part, "") for part in first_parts(missing) - first_parts(offered) - sections]
    swaps += [("", part) for part in first_parts(unused) - first_parts(wanted)]
    found = [
        (old, new)
        for old, new in swaps
        if not (old + new)[:-1].isdigit()
        and any(name.startswith(old) and new + name[len(old) :] in unused for name in missing)
    ]
    if len(found) != 1:
        return lambda name: name
    ((old, new),) = found
    renamed = {name: new + name[len(old) :] for name in missing if name.startswith(old)}
    return lambda name: renamed[name] if renamed.get(name) in unused else name


def aliases_of(census: Census) -> dict[str, list[str]]:
    """For each tied name, all those that some rank ties it to, or that its model says are tied."""
    pairs = dict.fromkeys(census.declared_ties.items())
    for name, holders in census.holders.items():
        pairs |= {(name, h.memory): None for h in holders.values() if h.memory and h.memory != name}
    groups: dict[str, list[str]] = {}
    for alias, source in pairs:
        joined = list(dict.fromkeys([*groups.get(source, [source]), *groups.get(alias, [alias])]))
        groups |= dict.fromkeys(joined, joined)
    return groups


def check_fit(entry: Entry, source: str, stored: StoredTensor, folder: str) -> None:
    if stored.dtype is None:
        raise tessera.UnsupportedError(f"{source} in {folder} has a type that Tessera cannot hold")
    if stored.weight and stored.weight[1]:  # The library says why, unless only bytes are wanted.
        return
    if (shape := stored.shape_for(entry)) != shape_of(entry):
        called = "" if source == entry.name else f" as {source}"
        raise tessera.InvalidError(
            f"{entry.name} has shape {shape_of(entry)}, but {shape}{called} in {folder}"
        )


def distinct_through(
    mapping: tessera.Mapping, names: list[str], entry: Entry, stored: Mapping[str, StoredTensor]
) -> list[str]:
    """Of tied names, one for each set of stored tensors that the mapping can make them from."""
    candidates = [entry._replace(name=name) for name in names]
    found = mapped_sources(stored, candidates, mapping, skip_missing=True) if names[1:] else {}
    by_sources = {tuple(stored[s].tied_to or s for s in found[name]): name for name in found}
    return list(by_sources.values()) or names[:1]


def choose_sources(
    census: Census,
    stored: Mapping[str, StoredTensor],
    mapping: tessera.Mapping | None,
    folder: str,
) -> tuple[list[Entry], list[tuple[Entry, Entry]]]:
    """Gives the entries to fill, by their stored names; with a mapping, that finds the model's.

    Where tied names are stored apart, each is read, and the pairs that must be equal are given too.
    """
    in_file = across_prefix(census, stored) if mapping is None else lambda name: name
    aliases = aliases_of(census)
    entries, missing = [], []
    twins: list[tuple[Entry, Entry]] = []
    for names in census.tied_groups():
        first = names[0]
        copies = census.copies(first)
        if mapping is not None and first not in census.extra:
            sources = distinct_through(mapping, names, census.entry(copies[0]), stored)
        else:
            sources = [name for name in map(in_file, names) if name in stored]
            sources = (
                sources or [n for n in map(in_file, aliases.get(first, ())) if n in stored][:1]
            )
            sources = list({stored[name].tied_to or name: name for name in sources}.values())
            for source in sources:
                check_fit(census.entry(copies[0]), source, stored[source], folder)
        missing += [] if sources else [first]
        for copy in copies if sources else ():
            entries.append(entry := census.entry(copy)._replace(name=sources[0]))
            for source in sources[1:]:
                entries.append(spare := entry.spare()._replace(name=source))
                twins += zip(entry.parts(), spare.parts(), strict=True)
    if missing:
        more = f", nor {len(missing) - 1} more, such as {missing[-1]}" if missing[1:] else ""
        raise tessera.InvalidError(f"{folder} has no tensor {missing[0]}{more}")
    return entries, twins
