from collections import abc
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias

from tessera._records import Algorithm, Box, Call, Cost, Options, Path, Solution, Traffic, Transport

__version__: str
NOTICE_BYTES: int

_Split: TypeAlias = Literal["chunk", "balanced", "flat"]
_Range: TypeAlias = tuple[int, int]
# Objects with __dlpack__, DLPack capsules or buffers; None where a rank has no array.
_Arrays: TypeAlias = Sequence[object]
# A name, or a dtype of PyTorch, NumPy or JAX.
_Dtype: TypeAlias = object

class _Array(Protocol):
    def tolist(self) -> Any: ...

_Ranks: TypeAlias = Sequence[int] | Sequence[Sequence[Any]] | _Array

def shut_out_progress_threads() -> None: ...
def fingerprint(containers: list[Any], tensors: list[Any], exchange_api: object) -> bytes: ...
def advise_huge_pages(address: int, nbytes: int) -> None: ...
def check_algorithm(
    algorithm: Algorithm, size: int, count: int, nodes: Sequence[int] | None, root: int
) -> None: ...

class Mesh:
    def __init__(
        self,
        shape: Sequence[int],
        ranks: _Ranks | None = None,
        names: Sequence[str] | None = None,
    ) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ranks(self) -> tuple[int, ...]: ...
    @property
    def names(self) -> tuple[str, ...]: ...
    def coordinate(self, rank: int) -> tuple[int, ...] | None: ...
    def along(self, rank: int, *axes: int | str) -> Mesh: ...
    def select(self, axis: int | str, coordinate: int) -> Mesh: ...
    def __contains__(self, rank: int, /) -> bool: ...
    def __len__(self) -> int: ...

class Placement:
    @staticmethod
    def from_text(text: str) -> Placement: ...
    def to_text(self) -> str: ...

class Replicate(Placement):
    def __init__(self) -> None: ...

class Shard(Placement):
    def __init__(
        self,
        dim: int,
        *,
        split_factor: int = 1,
        block: int | Sequence[int] = 1,
        repeat: bool = False,
        sections: Sequence[int] = (),
        sizes: Sequence[int] = (),
        cyclic: int = 0,
        zigzag: bool = False,
    ) -> None: ...
    @property
    def dim(self) -> int: ...
    @property
    def split_factor(self) -> int: ...
    @property
    def block(self) -> int | tuple[int, ...]: ...
    @property
    def repeat(self) -> bool: ...
    @property
    def sections(self) -> tuple[int, ...]: ...
    @property
    def sizes(self) -> tuple[int, ...]: ...
    @property
    def cyclic(self) -> int: ...
    @property
    def zigzag(self) -> bool: ...

class Ranges(Placement):
    def __init__(self, ranges: Iterable[Iterable[_Range | Sequence[_Range] | None]]) -> None: ...
    @property
    def ranges(self) -> tuple[tuple[tuple[_Range, ...] | None, ...], ...]: ...

class Partial(Placement):
    def __init__(self, op: str = "sum") -> None: ...
    @property
    def op(self) -> str: ...

class Layout:
    def __init__(
        self,
        mesh: Mesh,
        shape: Sequence[int],
        placements: str | Iterable[Placement | str] = (),
        *,
        order: Sequence[int] | None = None,
        split: _Split = "chunk",
    ) -> None: ...
    @staticmethod
    def from_partition_spec(
        mesh: Mesh,
        shape: Sequence[int],
        spec: Iterable[str | Iterable[str] | None],
        *,
        split: _Split = "chunk",
    ) -> Layout: ...
    @staticmethod
    def from_dims_mapping(
        mesh: Mesh,
        shape: Sequence[int],
        dims_mapping: Sequence[int | Sequence[int]],
        *,
        partial: abc.Mapping[int, str] | None = None,
        split: _Split = "chunk",
    ) -> Layout: ...
    @staticmethod
    def from_json(text: str) -> Layout: ...
    def to_json(self) -> str: ...
    @property
    def mesh(self) -> Mesh: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def placements(self) -> tuple[Placement, ...]: ...
    @property
    def order(self) -> tuple[int, ...]: ...
    @property
    def split(self) -> _Split: ...
    @property
    def num_shard(self) -> int: ...
    @property
    def dims_mapping(self) -> tuple[tuple[int, ...], ...]: ...
    def local_shape(self, rank: int) -> tuple[int, ...]: ...
    def boxes(self, rank: int) -> tuple[Box, ...]: ...
    def ranges(self, rank: int, dim: int) -> tuple[_Range, ...]: ...

class Move:
    def __init__(
        self,
        source: Layout,
        target: Layout,
        dtype: _Dtype = "f32",
        to_dtype: _Dtype | None = None,
        *,
        name: str | None = None,
    ) -> None: ...
    @property
    def source(self) -> Layout: ...
    @property
    def target(self) -> Layout: ...
    @property
    def dtype(self) -> str: ...
    @property
    def to_dtype(self) -> str: ...
    @property
    def name(self) -> str | None: ...

class Plan:
    def __init__(
        self,
        moves: Iterable[Move],
        *,
        scratch_limit: int = 0,
        nodes: Sequence[int] = (),
        ranks_per_node: int = 0,
        reproducible: bool = False,
        native_reductions: bool = False,
        partial_on_zero: bool = False,
    ) -> None: ...
    @staticmethod
    def from_json(text: str) -> Plan: ...
    def to_json(self) -> str: ...
    @property
    def moves(self) -> tuple[Move, ...]: ...
    @property
    def steps(self) -> tuple[str, ...]: ...
    def backward(self, gradient: Literal["terms", "copies"]) -> Plan: ...
    def cost(self) -> Cost: ...
    def traffic(self, rank: int) -> Traffic: ...

class Graph:
    def __init__(
        self,
        mesh: Mesh,
        *,
        backward: bool = False,
        order: Sequence[int] | None = None,
        split: _Split = "chunk",
    ) -> None: ...
    def add_input(
        self,
        name: str,
        shape_or_layout: Sequence[int] | Layout,
        dtype: _Dtype = "f32",
        *,
        frozen: bool = False,
    ) -> None: ...
    def add_operator(
        self,
        output: str,
        equation: str,
        inputs: Sequence[str],
        *,
        sizes: abc.Mapping[str, int] | None = None,
        whole: str | None = None,
        index: str | None = None,
        combine: str = "product",
        reduction: str = "sum",
        dtype: _Dtype | None = None,
        cuts: str | None = None,
        flops: float = 0,
        frozen: bool = False,
    ) -> None: ...
    def want(self, name: str, layout: Layout) -> None: ...
    def shape(self, name: str) -> tuple[int, ...]: ...
    def search(
        self,
        *,
        memory_limit: int = 0,
        flop_rate: float = 0,
        memory_rate: float = 0,
        link_rate: float = 0,
        node_rate: float = 0,
        latency: float = 0,
        nodes: Sequence[int] = (),
        ranks_per_node: int = 0,
    ) -> Solution: ...

class Mapping:
    def __init__(
        self,
        rules: Mapping | str | PathLike[str] | abc.Mapping[str, Any],
        config: object = None,
        *,
        offsets: abc.Mapping[str, int] | None = None,
    ) -> None: ...
    def inverse(self) -> Mapping: ...
    def to_json(self) -> str: ...
    def global_name(self, name: str, side: Literal["source", "target"]) -> str: ...
    def derive(self, shapes: abc.Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]: ...

# A name, a Layout and a dtype. A box adds its whole shape and its offset. Quantised values add,
# last, a tuple of the scheme and, for each other part, a Layout and a dtype or None.
_Tensors: TypeAlias = Iterable[tuple[Any, ...]]

def scheme_text(scheme: str) -> str: ...
def weight_shape(scheme: str, values_shape: Sequence[int]) -> tuple[int, ...]: ...
def scheme_layouts(scheme: str, weight: Layout) -> tuple[tuple[Layout, str], ...]: ...
def plan_sync(
    sources: _Tensors,
    targets: _Tensors,
    *,
    mapping: Mapping | None = None,
    scratch_limit: int = 0,
    nodes: Sequence[int] = (),
    native_reductions: bool = False,
) -> Plan: ...
def match_tensors(
    mapping: Mapping | None, sources: _Tensors, targets: _Tensors, *, skip_missing: bool = False
) -> tuple[tuple[int | None, int], ...]: ...

class Context:
    def __init__(self, transport: Transport, options: Options | None = None) -> None: ...
    @staticmethod
    def threads(size: int, options: Options | None = None) -> list[Context]: ...
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def nodes(self) -> tuple[int, ...]: ...
    @property
    def failed(self) -> bool: ...
    def path(self, rank: int, device: str = "cpu") -> Path: ...
    def reshard(
        self,
        moves: Iterable[Move],
        sources: _Arrays,
        targets: _Arrays,
        *,
        stream: int = 0,
        scratch_limit: int = 0,
        reproducible: bool = False,
        native_reductions: bool = False,
        check_once: bool = False,
        partial_on_zero: bool = False,
        in_place: bool = False,
    ) -> None: ...
    def decline(self, moves: Iterable[Move], reason: str) -> None: ...
    def allocate(self, nbytes: int) -> memoryview: ...
    def enable_cuda(
        self,
        device: int,
        *,
        transport: Literal["auto", "nccl", "staged"] = "auto",
        ipc: bool = False,
    ) -> None: ...
    def wait_stream(self, stream: int) -> None: ...
    def barrier(self) -> None: ...
    def abort(self, reason: str) -> None: ...
    def dump_trace(self, directory: str | PathLike[str] | None = None) -> None: ...
    def group(self, mesh: Mesh | None = None, axis: int | str | None = None) -> Group: ...
    def algorithms(self, collective: str) -> tuple[str, ...]: ...
    def add_algorithm(self, algorithm: Algorithm) -> None: ...
    def add_schedule(self, path: str | PathLike[str]) -> None: ...
    def set_selector(self, selector: Callable[[Call], str | None] | None) -> None: ...
    def load_tuning(self, path: str | PathLike[str]) -> None: ...

class Request:
    def test(self) -> bool: ...
    def wait(self, timeout: float | None = None) -> bool: ...

class Batch:
    def __enter__(self) -> Request: ...
    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...

class Group:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def last_algorithm(self) -> str | None: ...
    def topology(self, device: str = "cpu") -> str: ...
    def coalesce(self, *, blocking: bool = True) -> Batch: ...
    def all_gather(
        self,
        input: object,
        output: object,
        *,
        counts: Sequence[int] | None = None,
        algorithm: str | None = None,
        blocking: bool = True,
        stream: int = 0,
        unchecked: bool = False,
    ) -> Request: ...
    def reduce_scatter(
        self,
        input: object,
        output: object,
        *,
        op: str = "sum",
        counts: Sequence[int] | None = None,
        reproducible: bool = False,
        native_reductions: bool = False,
        algorithm: str | None = None,
        blocking: bool = True,
        stream: int = 0,
        unchecked: bool = False,
    ) -> Request: ...
    def all_reduce(
        self,
        input: object,
        output: object = None,
        *,
        op: str = "sum",
        reproducible: bool = False,
        native_reductions: bool = False,
        algorithm: str | None = None,
        blocking: bool = True,
        stream: int = 0,
        unchecked: bool = False,
    ) -> Request: ...
    def all_to_all(
        self,
        input: object,
        output: object = None,
        *,
        counts: Sequence[int] | None = None,
        receive_counts: Sequence[int] | None = None,
        discovered_counts: object = None,
        algorithm: str | None = None,
        blocking: bool = True,
        stream: int = 0,
        unchecked: bool = False,
    ) -> Request: ...
    def broadcast(
        self,
        input: object,
        output: object = None,
        *,
        root: int = 0,
        algorithm: str | None = None,
        blocking: bool = True,
        stream: int = 0,
        unchecked: bool = False,
    ) -> Request: ...
    def reduce(
        self,
        input: object,
        output: object = None,
        *,
        op: str = "sum",
        root: int = 0,
        reproducible: bool = False,
        native_reductions: bool = False,
        algorithm: str | None = None,
        blocking: bool = True,
        stream: int = 0,
        unchecked: bool = False,
    ) -> Request: ...
    def gather(
        self,
        input: object,
        output: object,
        *,
        root: int = 0,
        counts: Sequence[int] | None = None,
        algorithm: str | None = None,
        blocking: bool = True,
        stream: int = 0,
        unchecked: bool = False,
    ) -> Request: ...
    def scatter(
        self,
        input: object,
        output: object,
        *,
        root: int = 0,
        counts: Sequence[int] | None = None,
        algorithm: str | None = None,
        blocking: bool = True,
        stream: int = 0,
        unchecked: bool = False,
    ) -> Request: ...
    def send(
        self, input: object, peer: int, *, blocking: bool = True, stream: int = 0
    ) -> Request: ...
    def receive(
        self, output: object, peer: int, *, blocking: bool = True, stream: int = 0
    ) -> Request: ...
    def barrier(self, *, blocking: bool = True) -> Request: ...

# Each is a name, a Layout, a dtype, an array, whether it is on a GPU and is extra, and its tie.
_Entries: TypeAlias = Sequence[Sequence[Any]]  # The tensors, and then their arrays and traits.
_Weight: TypeAlias = tuple[str, tuple[int, ...], str]

class Checkpoint:
    def __init__(self, path: bytes, verify: bool) -> None: ...
    @property
    def tensors(
        self,
    ) -> tuple[tuple[str, str | None, tuple[int, ...], bool, str | None, _Weight | None], ...]: ...
    @property
    def values(self) -> str | None: ...
    def config(self, config: str) -> str: ...
    def load(
        self,
        context: Context,
        entries: _Entries,
        *,
        mapping: Mapping | None,
        stream: int,
        scratch_limit: int,
    ) -> None: ...

class Save:
    def __init__(
        self,
        context: Context,
        folder: bytes,
        entries: _Entries,
        *,
        mapping: Mapping | None,
        stream: int,
        scratch_limit: int,
        max_file_bytes: int,
        values: str | None,
        dtype: _Dtype | None,
        quantize: str | None,
        unquantized: str | None,
        background: bool,
    ) -> None: ...
    def test(self) -> bool: ...
    def wait(self) -> None: ...
    def close(self) -> None: ...

class Executor:
    def __init__(
        self,
        context: Context,
        plan: Plan,
        sources: _Arrays,
        targets: _Arrays,
        *,
        in_place: bool = False,
        independent: bool = False,
    ) -> None: ...
    def start(self, sources: _Arrays, targets: _Arrays, *, stream: int = 0) -> None: ...
    def test(self) -> bool: ...
    def wait(self) -> None: ...
    def run(self, sources: _Arrays, targets: _Arrays, *, stream: int = 0) -> None: ...
    @property
    def traffic(self) -> Traffic: ...
    @property
    def scratch_bytes(self) -> int: ...

class Sync:
    def __init__(
        self,
        context: Context,
        sources: _Tensors,
        targets: _Tensors,
        source_arrays: _Arrays,
        target_arrays: _Arrays,
        *,
        mapping: Mapping | None = None,
        scratch_limit: int = 0,
        on_cuda: bool = False,
        native_reductions: bool = False,
        independent: bool = False,
    ) -> None: ...
    @staticmethod
    def decline(context: Context, reason: str) -> None: ...
    def test(self) -> bool: ...
    def wait(self) -> None: ...
    @property
    def traffic(self) -> Traffic: ...
    @property
    def scratch_bytes(self) -> int: ...
    def start(
        self,
        sources: _Arrays | None,
        targets: _Arrays | None,
        *,
        stream: int = 0,
        keep: object = None,
    ) -> None: ...
