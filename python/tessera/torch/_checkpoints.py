"""save(), async_save() and load()."""

import atexit
import functools
import json
import operator
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

import tessera
from tessera._core import Checkpoint, Save, scheme_text
from tessera._mappings import config_text
from tessera.torch._census import Copy
from tessera.torch._checksums import same_bits
from tessera.torch._contents import SavedContents
from tessera.torch._dcp_reader import DcpReader, is_dcp_folder
from tessera.torch._entries import Sharded
from tessera.torch._job import Census, Connection, Entry, Job
from tessera.torch._matching import essence
from tessera.torch._reader import Reader, SafetensorsReader
from tessera.torch._restoring import LoadedContents
from tessera.torch._sources import choose_sources
from tessera.torch._states import State, arrays_in
from tessera.torch._values import decode, differ, encode, merge, to_text

Folder: TypeAlias = str | os.PathLike[str]
MappingLike: TypeAlias = tessera.Mapping | str | os.PathLike[str] | dict[str, Any] | None

# A plain tensor up to this size is saved from one rank, so that it is never a mixture of copies
# that have drifted apart, as the statistics of a BatchNorm do.
SMALL_BYTES = 1 << 16


class Storage(NamedTuple):
    """The arguments of a save that decide its files."""

    max_file_bytes: int
    dtype: torch.dtype | None
    quantize: str | None
    unquantized: str | Iterable[str]

    def checked(self) -> dict[str, Any]:
        """As the binding takes them."""
        if self.dtype is not None and not isinstance(self.dtype, torch.dtype):
            raise TypeError(f"dtype must be a torch.dtype, not {type(self.dtype).__name__}")
        if self.quantize is not None and not isinstance(self.quantize, str):
            raise TypeError(f"quantize must be a str, not {type(self.quantize).__name__}")
        patterns = [self.unquantized] if isinstance(self.unquantized, str) else self.unquantized
        return self._asdict() | {
            "quantize": None if self.quantize is None else scheme_text(self.quantize),
            "unquantized": ",".join(sorted(patterns)) or None,
        }


class PendingSave:
    """What async_save() returns. The save goes on whether or not this is kept."""

    _save: Save
    _connection: Connection

    def test(self) -> bool:
        """Says, without waiting, whether this rank has finished writing, well or badly."""
        return self._save.test()

    def wait(self) -> None:
        """Collective. Returns once the checkpoint is whole and synced; or raises on every rank."""
        if UNFINISHED.get(self._connection.ranks) is self:
            del UNFINISHED[self._connection.ranks]
        with self._connection.guard:
            self._save.wait()


UNFINISHED: dict[tuple[int, ...], PendingSave] = {}  # By the ranks that save.


@atexit.register
def finish_writing() -> None:
    for pending in UNFINISHED.values():
        pending._save.close()


def begin(group: dist.ProcessGroup | None) -> Job:
    """Waits for the ranks' last save, so that there is one snapshot and no error is lost."""
    job = Job(group)
    if job.ranks in UNFINISHED:
        UNFINISHED[job.ranks].wait()
    return job


def global_names(mapping: MappingLike) -> Callable[[str], str]:
    if mapping is None:
        return lambda name: name
    rules = tessera.Mapping(mapping)
    return lambda name: rules.global_name(name, "target")


def configured(
    job: Job, mapping: MappingLike, folder: Folder, census: Census
) -> tessera.Mapping | None:
    """Collective. The folder's config.json, then any rank's model, give what a mapping lacks."""
    if mapping is None:
        return None
    path, made = Path(folder), []
    config = (path.parent if path.is_file() else path) / "config.json"

    def read() -> list[str]:
        made.append(tessera.Mapping(mapping, config if config.exists() else None))
        return list(map(config_text, census.contents.configs))

    texts = dict.fromkeys(text for own in job.gather(read).values() for text in own)
    return functools.reduce(tessera.Mapping, texts, made[0])


def terms_of(call: str, folder: Folder, mapping: MappingLike, **sizes: int) -> dict[str, object]:
    """Checks the arguments, and gives those that the ranks must agree on."""
    if "\0" in str(Path(folder)):
        raise tessera.InvalidError(f"{folder!r} is not a path")
    for name, size in sizes.items():
        if not 0 <= operator.index(size) < 1 << 63:
            raise tessera.InvalidError(f"{name} cannot be {size}")
    rules = None if mapping is None else tessera.Mapping(mapping)
    return {"the function that they call": call, "the mapping": essence(rules), **sizes}


def save(
    state_dict: State | None,
    folder: Folder,
    *,
    mapping: MappingLike = None,
    group: dist.ProcessGroup | None = None,
    scratch_limit: int = 0,
    max_file_bytes: int = 0,
    dtype: torch.dtype | None = None,
    quantize: str | None = None,
    unquantized: str | Iterable[str] = (),
) -> None:
    """Collective. Writes a Hugging Face safetensors folder, which appears whole or not at all.

    Args:
        state_dict: What WeightSync takes, with any modules, optimisers, schedulers and plain values
            inside it. If it has an entry "model", other readers see only that.
        folder: A folder that all ranks share. Files that are not a checkpoint's are kept. If it has
            a config.json, the quantization_config there is made true of the new weights.
        mapping: From the files' names to the model's, as for load(); its inverse is applied.
        group: The ranks that call; None for all, or for a process with no process group.
        scratch_limit: A hard cap on each rank's scratch bytes; 0 for none.
        max_file_bytes: The most data in a file of several tensors; 0 chooses up to 5 GB.
        dtype: The type in which to store the model's floats of 16 bits or more.
        quantize: The scheme in which to store the matrices of the model's linear layers. A
            Quantized entry is always stored as it is.
        unquantized: Modules or tensors not to quantise, as shell patterns of the stored names.
    """
    storage = Storage(max_file_bytes, dtype, quantize, unquantized)
    write(state_dict, folder, mapping, group, scratch_limit, storage, False)


def async_save(
    state_dict: State | None,
    folder: Folder,
    *,
    mapping: MappingLike = None,
    group: dist.ProcessGroup | None = None,
    scratch_limit: int = 0,
    max_file_bytes: int = 0,
    dtype: torch.dtype | None = None,
    quantize: str | None = None,
    unquantized: str | Iterable[str] = (),
) -> PendingSave:
    """As save(), but returns once each rank has a snapshot of its share in host memory.

    The tensors may then change. The same ranks' next save or load first waits for this one.
    """
    storage = Storage(max_file_bytes, dtype, quantize, unquantized)
    return write(state_dict, folder, mapping, group, scratch_limit, storage, True)


def write(
    state: State | None,
    folder: Folder,
    mapping: MappingLike,
    group: dist.ProcessGroup | None,
    scratch_limit: int,
    storage: Storage,
    background: bool,
) -> PendingSave:
    options: dict[str, Any] = {}

    def read() -> tuple[SavedContents, dict[str, object]]:
        call = "async_save" if background else "save"
        terms = terms_of(
            call,
            folder,
            mapping,
            scratch_limit=scratch_limit,
            max_file_bytes=storage.max_file_bytes,
        )
        options.update(storage.checked())
        return SavedContents(state, global_names(mapping)), terms | options

    job = begin(group)
    census = Census(job, read, note_for_save)
    check_own_names(census)
    tree = merge({rank: decode(note["tree"]) for rank, note in census.notes.items()})
    entries = entries_to_save(census)
    rules = configured(job, mapping, folder, census)
    pending = PendingSave()
    pending._connection = connection = Connection(job, entries)
    with connection.guard:
        pending._save = Save(
            connection.context,
            os.fsencode(folder),
            connection.exported(entries, written=False),
            mapping=rules,
            stream=connection.stream,
            scratch_limit=scratch_limit,
            values=to_text(tree) if tree else None,
            background=background,
            **options,
        )
    if background:
        UNFINISHED[job.ranks] = pending
    return pending


def is_small_and_whole(copy: Copy) -> bool:
    size = torch.Size(copy.layout.shape).numel() * getattr(torch, copy.form.dtype).itemsize
    return size <= SMALL_BYTES and all(p == tessera.Replicate() for p in copy.layout.placements)


def digest_of(local: torch.Tensor, is_extra: bool) -> int | None:
    """What the ranks compare of a plain tensor, of which each may have a different one by mistake.

    That is some elements of a large one, which may be a shard, and the whole of small integers
    outside the model, which may be a generator's state.
    """
    if local.nbytes > SMALL_BYTES:
        local = local[tuple(slice(None, None, -(-length // 4)) for length in local.shape)]
    elif not is_extra or not local.is_cpu or local.is_floating_point() or local.is_complex():
        return None
    values = local.view(torch.uint8) if local.itemsize == 1 else local  # Python has no fp4.
    return zlib.crc32(repr(values.tolist()).encode())


def note_for_save(census: Census) -> dict[str, Any]:
    arrays = arrays_in(census.contents.arrays)
    digests = {
        name: digest_of(weight.local, name in census.contents.extra)
        for name, weight in census.weights.items()
        if dist.is_initialized() and not isinstance(arrays[name], DTensor | Sharded)
    }
    contents = census.contents
    return {"tree": encode(contents.tree), "digests": digests, "numbered": contents.numbered}


def check_own_names(census: Census) -> None:
    """Refuses one name for things that differ from rank to rank, of which one would be kept."""
    digests: dict[str, tuple[int, int | None]] = {}
    numbered: dict[str, tuple[int, list[str]]] = {}
    for rank, note in census.notes.items():
        for name, digest in note["digests"].items():
            if digests.setdefault(name, (rank, digest))[1] != digest:
                raise differ(name, digests[name][0], rank)
        for name, parameters in note["numbered"].items():
            if numbered.setdefault(name, (rank, parameters))[1] != parameters:
                raise tessera.MismatchError(
                    f"rank {numbered[name][0]} and rank {rank} hold different parts of the model, "
                    f"but both number their parameters from 0 in {name or 'the optimiser'}; give "
                    "each stage's optimiser a key of its own, or use get_state_dict()"
                )


def entries_to_save(census: Census) -> list[Entry]:
    """Of tied names, the one that is stored is the model's first that is not a known alias."""

    def is_alias(name: str) -> tuple[bool, bool]:
        return name in census.extra, name in census.declared_ties or "lm_head" in name.split(".")

    entries = []
    for names in census.tied_groups():
        first = min(names, key=is_alias)
        copy = census.copies(first)[0]
        if is_small_and_whole(copy):
            alone = tessera.Mesh([1], copy.layout.mesh.ranks[:1])
            copy = copy._replace(layout=tessera.Layout(alone, copy.layout.shape))
        entries.append(census.entry(copy))
        for name in names:
            if name != first:
                entries.append(census.entry(copy._replace(name=name))._replace(tied_to=first))
    return entries


def load(
    state_dict: State | None,
    folder: Folder,
    *,
    mapping: MappingLike = None,
    group: dist.ProcessGroup | None = None,
    scratch_limit: int = 0,
    verify: bool = True,
) -> None:
    """Collective. Fills the given tensors in place, under any layout and with a cast if need be.

    A quantised weight is dequantised into a tensor of floats. A Quantized entry gets a weight of
    its scheme bit for bit, and any other quantised on the way.

    Plain values are replaced in their dicts. Modules, optimisers and schedulers are restored, and
    an optimiser need not have stepped. If a name or a shape is wrong, all ranks raise before
    anything is changed.

    Args:
        state_dict: As for save(). What it leaves out is not read.
        folder: A safetensors folder or file; or a folder of torch.distributed.checkpoint, whose
            metadata is a pickle and so must be trusted.
        mapping: From the files' names to the model's: a Mapping, or what makes one.
        group: The ranks that call; None for all, or for a process with no process group.
        scratch_limit: A hard cap on each rank's scratch bytes; 0 for none.
        verify: Compares what is read with its checksum, where the files have one.
    """
    readers: list[Reader] = []

    def read() -> tuple[LoadedContents, dict[str, object]]:
        terms = terms_of("load", folder, mapping, scratch_limit=scratch_limit)
        reader = (DcpReader if is_dcp_folder(folder) else SafetensorsReader)(folder, bool(verify))
        readers.append(reader)
        listing = repr((reader.identity, reader.tensors)).encode()
        terms["the checkpoint that they see"] = zlib.crc32(listing)
        return LoadedContents(state_dict, global_names(mapping), reader.tree, reader.tensors), terms

    job = begin(group)
    census = Census(job, read, lambda census: census.contents.sections)
    rules = configured(job, mapping, folder, census)
    entries, twins = choose_sources(census, readers[0].tensors, rules, str(folder))
    connection = Connection(job, entries)
    try:
        readers[0].fill(job, connection, entries, rules, scratch_limit)
    finally:  # Lets autograd notice that tensors which it saved have changed.
        weights = census.weights.values()
        torch.autograd.graph.increment_version([t for w in weights for t in (w.tensor, w.local)])
    if twins:
        job.gather(lambda: check_twins(twins))
    job.gather(census.contents.commit)


def quantization_config(folder: Folder) -> dict[str, Any] | None:
    """Local. What config.json needs under that key for transformers and engines to open the folder.

    None if no weight there is quantised.
    """
    config = Path(folder) / "config.json"
    given = config.read_text("utf-8-sig") if config.is_file() else "{}"
    text = Checkpoint(os.fsencode(folder), True).config(given)
    found: dict[str, Any] | None = json.loads(text).get("quantization_config")
    return found


def check_twins(twins: list[tuple[Entry, Entry]]) -> None:
    for one, other in twins:
        if one.local is not None and not same_bits(one.local, other.local):
            raise tessera.InvalidError(
                f"{one.name} and {other.name} are the same memory, but differ in the checkpoint"
            )
