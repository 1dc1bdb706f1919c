"""Loading from a folder of torch.distributed.checkpoint.

Each chunk is a torch.save() archive inside a file. One rank maps it and holds it as a box of the
tensor, and the load is the moves from those boxes to the targets.
"""

import collections
import contextlib
import functools
import io
import itertools
import math
import mmap
import os
import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import FileSystemReader, TensorStorageMetadata
from torch.distributed.checkpoint._traverse import set_element

import tessera
from tessera._core import Sync, plan_sync
from tessera.torch._contents import MODEL, stored_name
from tessera.torch._job import Connection, Entry, Job
from tessera.torch._layouts import export
from tessera.torch._reader import StoredTensor, mapped_sources
from tessera.torch._values import STORED, Unreadable, torch_dtypes

# For each rank, of the CUDA tensors that are filled through the host at once.
STAGED_BYTES = 1 << 30
Tensors = tuple[
    Sequence[tuple[Any, ...]], Sequence[tuple[Any, ...]]
]  # The sources and the targets.


def is_dcp_folder(path: str | os.PathLike[str]) -> bool:
    """A folder that also has safetensors files is read as those, which run no pickle."""
    folder = Path(path)
    marked = (folder / ".metadata").exists() or any(folder.glob("*.distcp"))
    return marked and not any(folder.glob("*.safetensors*"))


class Chunk(NamedTuple):
    name: str
    offset: tuple[int, ...]
    shape: tuple[int, ...]
    place: Any  # DCP's record of its file, and of where it lies there.


class DcpReader:
    def __init__(self, path: str | os.PathLike[str], verify: bool) -> None:
        self._folder, self._verify = Path(path), verify
        self._maps: dict[str, mmap.mmap] = {}
        self._chunks: dict[str, list[Chunk]] = {}
        self.tensors: dict[str, StoredTensor] = {}
        self.tree: dict[Any, Any] = {}
        with self._blaming(".metadata"):
            metadata = FileSystemReader(self._folder).read_metadata()
            self._places = {
                (index.fqn, None if index.offset is None else tuple(index.offset)): place
                for index, place in metadata.storage_data.items()
            }
            self.identity: object = getattr(metadata.storage_meta, "save_id", None)
            paths = metadata.planner_data or {}
            items = [(k, paths.get(k, (k,)), v) for k, v in metadata.state_dict_metadata.items()]
        has_model = any(len(path) > 1 and path[0] == MODEL for _, path, _ in items)
        for key, keys, item in items:
            if not isinstance(item, TensorStorageMetadata):
                set_element(self.tree, keys, self._read_value(key))
                continue
            is_extra = keys[0] != MODEL if has_model else "state" in keys[:-1]
            self._add_tensor(key, stored_name(key, has_model), item, is_extra)
            if is_extra or "param_groups" in keys:
                set_element(self.tree, keys, STORED)

    def fill(
        self,
        job: Job,
        connection: Connection,
        entries: Sequence[Entry],
        mapping: tessera.Mapping | None,
        scratch_limit: int,
    ) -> None:
        self._ranks, self._renumber = job.ranks, connection.renumber
        entries = [entry for entry in entries if 0 not in entry.layout.shape]
        for entry in entries:
            if entry.scheme:
                raise tessera.UnsupportedError(
                    f"{entry.name} is a Quantized, which loads only from safetensors; load its "
                    "parts as tensors, or a wide tensor to quantise with a WeightSync"
                )
        steps = [
            (batch, self._sources_of(batch, mapping))
            for batch in batches(entries, (scratch_limit or STAGED_BYTES) * len(job.ranks))
        ]
        views: dict[int, torch.Tensor] = {}
        self._refuse_bare_values(entries, mapping)

        def map_own_chunks() -> None:
            for chunk in itertools.chain.from_iterable(chunks for _, chunks in steps):
                if self._reader_of(chunk) == job.rank and id(chunk) not in views:
                    views[id(chunk)] = self._view(chunk)

        job.gather(map_own_chunks)
        described = [self._describe(chunks, batch) for batch, chunks in steps]
        for tensors in described[1:]:  # No batch is filled unless all can be.
            plan_sync(*tensors, mapping=mapping)
        for (batch, chunks), tensors in zip(steps, described, strict=True):
            sources = [views.get(id(chunk)) for chunk in chunks]
            run(connection, tensors, mapping, sources, batch, scratch_limit)

    def _refuse_bare_values(
        self, entries: Sequence[Entry], mapping: tessera.Mapping | None
    ) -> None:
        """DCP records no scheme, and a cast would drop the scales."""
        scaled = {
            name: tensor.dtype
            for name, tensor in self.tensors.items()
            if tensor.dtype and tensor.dtype.itemsize == 1 and len(tensor.shape) > 1
            if f"{name}_scale" in self.tensors or f"{name}_scale_inv" in self.tensors
        }
        found = {}
        if scaled and mapping is not None:
            found = mapped_sources(self.tensors, entries, mapping, skip_missing=False)
        for entry in entries:
            for name in found.get(entry.name, [entry.name]):
                if scaled.get(name) not in (None, getattr(torch, entry.dtype)):
                    raise tessera.UnsupportedError(
                        f"{name} in {self._folder} is quantised, so load it as {scaled[name]} "
                        "with its scales"
                    )

    def _add_tensor(self, key: str, name: str, item: Any, is_extra: bool) -> None:
        if name in self.tensors:
            raise tessera.InvalidError(f"two tensors in {self._folder} would be loaded as {name}")
        dtype = item.properties.dtype
        held = dtype if dtype in torch_dtypes().values() else None
        self.tensors[name] = StoredTensor(held, tuple(item.size), is_extra)
        boxes = dict.fromkeys((tuple(chunk.offsets), tuple(chunk.sizes)) for chunk in item.chunks)
        self._chunks[name] = [
            Chunk(name, offset, shape, self._places.get((key, offset)))
            for offset, shape in boxes
            if 0 not in shape
        ]

    def _sources_of(self, entries: Sequence[Entry], mapping: tessera.Mapping | None) -> list[Chunk]:
        names = [entry.name for entry in entries]
        if mapping is not None:
            found = mapped_sources(self.tensors, entries, mapping, skip_missing=False)
            names = list(itertools.chain.from_iterable(found.values()))
        chunks = []
        for name in dict.fromkeys(names):
            placed = [chunk for chunk in self._chunks[name] if chunk.place]
            count = sum(math.prod(chunk.shape) for chunk in placed)
            if count != math.prod(self.tensors[name].shape):
                raise tessera.InvalidError(
                    f"the shards of {name} in {self._folder / '.metadata'} have {count} elements, "
                    f"but its shape is {self.tensors[name].shape}"
                )
            chunks += placed
        return chunks

    @functools.cached_property
    def _file_numbers(self) -> dict[str, int]:
        """In the order of the ranks that wrote them, whose numbers begin their names."""
        files = {str(place.relative_path) for place in self._places.values()}
        return {name: i for i, name in enumerate(sorted(files, key=lambda name: (len(name), name)))}

    def _reader_of(self, chunk: Chunk) -> int:
        """A job that resumes as it was saved reads its own files, and sends next to nothing. With
        more ranks than files, several share each file, and the chunk's place there chooses one."""
        number, files = self._file_numbers[str(chunk.place.relative_path)], len(self._file_numbers)
        begin, end = (n * len(self._ranks) // files for n in (number, number + 1))
        return self._ranks[begin + zlib.crc32(b"%d" % chunk.place.offset) % max(end - begin, 1)]

    def _describe(self, chunks: Sequence[Chunk], entries: Sequence[Entry]) -> Tensors:
        @functools.cache
        def layout(rank: int, shape: tuple[int, ...]) -> tessera.Layout:
            return self._renumber(tessera.Layout(tessera.Mesh([1], [rank]), shape))

        sources = []
        for chunk in chunks:
            whole = self.tensors[chunk.name]
            box = layout(self._reader_of(chunk), chunk.shape)
            sources.append((chunk.name, box, whole.dtype, whole.shape, chunk.offset))
        targets = [(entry.name, self._renumber(entry.layout), entry.dtype) for entry in entries]
        return sources, targets

    @contextlib.contextmanager
    def _blaming(self, file: str, name: str | None = None) -> Iterator[None]:
        """PyTorch's readers and zipfile raise all kinds of errors for damage, and name no file."""
        what = f"{self._folder / file}" + (f", which holds {name}" if name else "")
        try:
            yield
        except tessera.Error as error:
            raise type(error)(f"{what}: {error}") from None
        except FileNotFoundError:
            raise tessera.InvalidError(f"{what}: the file is missing") from None
        except OSError as error:
            raise tessera.SystemFailureError(f"{what}: {error}") from error
        except Exception as error:
            raise tessera.InvalidError(f"{what}: cannot be read: {error}") from error

    def _bytes_of(self, place: Any) -> memoryview:
        file = str(place.relative_path)
        if getattr(place, "transform_descriptors", None):
            raise tessera.UnsupportedError(f"it is stored as {place.transform_descriptors[0]}")
        if os.path.isabs(file) or ".." in Path(file).parts:
            raise tessera.InvalidError("the path leaves the folder")
        size, end = (self._folder / file).stat().st_size, place.offset + place.length
        if not 0 <= place.offset < end <= size:
            raise tessera.InvalidError(f"the file has {size} bytes, but should have {end} or more")
        if file not in self._maps:
            with open(self._folder / file, "rb") as stream:
                self._maps[file] = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return memoryview(self._maps[file])[place.offset : end]

    def _read_value(self, key: str) -> object:
        """A value that cannot be read is an error only if it is asked for."""
        place = self._places.get((key, None))
        try:
            with self._blaming(place.relative_path if place else ".metadata", key):
                return torch.load(io.BytesIO(self._bytes_of(place)), "cpu", weights_only=True)
        except tessera.Error as error:
            return Unreadable(error)

    def _view(self, chunk: Chunk) -> torch.Tensor:
        with self._blaming(chunk.place.relative_path, chunk.name):
            like, data = read_archive(self._bytes_of(chunk.place), self._verify)
            if (like.shape, like.dtype) != (chunk.shape, self.tensors[chunk.name].dtype):
                raise tessera.InvalidError(f"a shard is {like.dtype} of {tuple(like.shape)}")
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That the memory is read-only.
                elements = torch.frombuffer(data, dtype=like.dtype)
            view = elements.as_strided(like.shape, like.stride(), like.storage_offset())
            view = view.conj() if like.is_conj() else view  # Both marks are saved as marks.
            return view.neg() if like.is_neg() else view


class MemoryFile(io.RawIOBase):
    """BytesIO would copy the whole."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._position = data, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, len(self._data))[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = self._data[self._position :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def read_archive(item: memoryview, verify: bool) -> tuple[torch.Tensor, memoryview]:
    """The tensor of a torch.save() archive, on the meta device, and the bytes of its storage."""
    archive = MemoryFile(item)
    records = {i.filename.partition("/")[2]: i for i in zipfile.ZipFile(archive).infolist()}
    contents = {}
    for name in ("data.pkl", "data/0"):
        record = records[name]
        start = record.header_offset + 30  # Past the fixed part of its header.
        start += sum(struct.unpack_from("<HH", item, start - 4))
        contents[name] = item[start : start + record.file_size]
        if verify and record.CRC and zlib.crc32(contents[name]) != record.CRC:
            raise tessera.InvalidError("a shard does not match its checksum")
    archive.seek(0)
    return torch.load(archive, map_location="meta", weights_only=True), contents["data/0"]


def batches(entries: Sequence[Entry], limit: int) -> list[list[Entry]]:
    """The entries on the host, and then those on GPUs in groups of about `limit` bytes."""
    found: dict[int, list[Entry]] = collections.defaultdict(list)
    total = 0
    for entry in entries:
        found[total // limit if entry.is_cuda else -1].append(entry)
        if entry.is_cuda:
            total += math.prod(entry.layout.shape) * getattr(torch, entry.dtype).itemsize
    return list(found.values())


def run(
    connection: Connection,
    tensors: Tensors,
    mapping: tessera.Mapping | None,
    sources: Sequence[torch.Tensor | None],
    entries: Sequence[Entry],
    scratch_limit: int,
) -> None:
    context = connection.context
    staged = [
        torch.empty_like(e.local, device="cpu") if e.is_cuda and e.local is not None else e.local
        for e in entries
    ]

    def arrays() -> tuple[list[object], list[object]]:
        return (
            [None if view is None else export(view, written=False) for view in sources],
            [None if local is None else export(local, written=True) for local in staged],
        )

    with connection.guard:
        sync = Sync(context, *tensors, *arrays(), mapping=mapping, scratch_limit=scratch_limit)
        sync.start(*arrays())
        sync.wait()
    for entry, local in zip(entries, staged, strict=True):
        if entry.local is not None and entry.is_cuda:
            entry.local.copy_(local)
