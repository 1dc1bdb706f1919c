"""choose_layouts(): the graph search over an exported program."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement, Replicate, Shard
from torch.export import ExportedProgram

import tessera
from tessera.torch._calls import Symbol
from tessera.torch._layouts import convert_mesh, convert_placement, dtype_name
from tessera.torch._programs import Translation


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelLayouts:
    """What choose_layouts() found."""

    placements: Mapping[str, tuple[Placement, ...]]
    """Of each parameter, buffer and argument, by name."""
    unknown: Mapping[str, str]
    """The calls that have no rule and are kept whole: PyTorch's operator, by the call's name."""
    solution: tessera.Solution
    _mesh: tessera.Mesh = field(repr=False)
    _program: ExportedProgram = field(repr=False)
    _translation: Translation = field(repr=False)


def placements_of(layout: tessera.Layout) -> tuple[Placement, ...]:
    """The nearest that DTensor has: blocks and sections are dropped."""
    return tuple(
        Shard(p.dim) if isinstance(p, tessera.Shard) else Replicate() for p in layout.placements
    )


def make_layout(
    mesh: tessera.Mesh, symbol: Symbol, placements: Sequence[Placement] | None
) -> tessera.Layout:
    if placements is None:
        return tessera.Layout(mesh, symbol.shape)
    if any(type(placement) not in (Shard, Replicate) for placement in placements):
        raise tessera.InvalidError(
            f"{symbol.name} is {placements}, but may only be Shard or Replicate"
        )
    try:
        return tessera.Layout(mesh, symbol.shape, [convert_placement(p) for p in placements])
    except tessera.InvalidError as error:
        raise tessera.InvalidError(f"{symbol.name}: {error}") from None


def build_graph(
    translation: Translation,
    mesh: tessera.Mesh,
    backward: bool,
    layouts: Mapping[Symbol, tessera.Layout],
    cuts: Mapping[Symbol, str] | None = None,
) -> tessera.Graph:
    """`layouts` has those of the outputs, and of the inputs that are not free."""
    graph = tessera.Graph(mesh, backward=backward)
    state = dict.fromkeys(translation.state.values())
    for symbol in [*state, *translation.tensor_arguments, *translation.used_constants]:
        given, frozen = layouts.get(symbol, symbol.shape), symbol not in translation.trainable
        graph.add_input(symbol.name, given, dtype_name(symbol.dtype), frozen=frozen)
    for op in translation.operators:
        graph.add_operator(
            op.result.name,
            op.equation,
            [symbol.name for symbol in op.inputs],
            dtype=dtype_name(op.result.dtype),
            cuts=cuts[op.result] if cuts else None,
            frozen=op.detaches,
            **op.keywords,
        )
    for symbol in translation.tensor_outputs:
        graph.want(symbol.name, layouts[symbol])
    return graph


def given_layouts(
    translation: Translation,
    mesh: tessera.Mesh,
    placements: Mapping[str, Sequence[Placement]],
    outputs: Sequence[Sequence[Placement] | None] | None,
) -> dict[Symbol, tessera.Layout]:
    arguments, results = translation.tensor_arguments, translation.tensor_outputs
    named = translation.state | {symbol.name: symbol for symbol in arguments}
    layouts: dict[Symbol, tessera.Layout] = {}
    for name, given in placements.items():
        if name not in named:
            raise tessera.InvalidError(
                f"{name!r} is not a parameter, a buffer or one of the arguments "
                f"{[symbol.name for symbol in arguments]}"
            )
        layout = make_layout(mesh, named[name], given)
        if layouts.setdefault(named[name], layout) != layout:
            raise tessera.InvalidError(f"{name} is tied to a tensor that has other placements")
    outputs = [None] * len(results) if outputs is None else outputs
    if len(outputs) != len(results):
        raise tessera.InvalidError(
            f"outputs has {len(outputs)} entries, but the module returns {len(results)} tensors"
        )
    wanted = {s: make_layout(mesh, s, p) for s, p in zip(results, outputs, strict=True)}
    return {symbol: make_layout(mesh, symbol, None) for symbol in arguments} | layouts | wanted


def search_plainly(
    translation: Translation,
    mesh: tessera.Mesh,
    backward: bool,
    layouts: dict[Symbol, tessera.Layout],
    options: Mapping[str, Any],
) -> tessera.Solution:
    """Pins the parameters and buffers that DTensor could not hold to plain shards, and retries."""
    while True:
        solution = build_graph(translation, mesh, backward, layouts).search(**options)
        chosen = {s: solution.tensors[s.name].value.layout for s in translation.state.values()}
        plain = {s: make_layout(mesh, s, placements_of(layout)) for s, layout in chosen.items()}
        pinned = {s: plain[s] for s in chosen if s not in layouts and plain[s] != chosen[s]}
        if not pinned:
            return solution
        layouts = layouts | pinned


def choose_layouts(
    program: ExportedProgram,
    mesh: DeviceMesh | tessera.Mesh,
    *,
    backward: bool = False,
    placements: Mapping[str, Sequence[Placement]] | None = None,
    outputs: Sequence[Sequence[Placement] | None] | None = None,
    memory_limit: int = 0,
    flop_rate: float = 0,
    memory_rate: float = 0,
    link_rate: float = 0,
    node_rate: float = 0,
    latency: float = 0,
    ranks_per_node: int = 0,
) -> ModelLayouts:
    """Chooses the layouts of an exported module's parameters and operators. Local.

    Args:
        program: From torch.export.export(), with fixed shapes. It may be on the meta device.
        mesh: With a tessera.Mesh, no process group is needed.
        backward: Also plans the gradients of the parameters and arguments that require one.
        placements: Those that are settled, by the name of a parameter, buffer or argument. Other
            parameters and buffers are placed by the search, and other arguments are replicated.
        outputs: The placements of each tensor that the module returns; None for replicated.
        memory_limit: This and the rest are those of Graph.search().
    """
    if not isinstance(program, ExportedProgram):
        raise TypeError(
            f"expected the result of torch.export.export(), not {type(program).__name__}"
        )
    if not isinstance(mesh, DeviceMesh | tessera.Mesh):
        raise TypeError(f"mesh must be a DeviceMesh or a tessera.Mesh, not {type(mesh).__name__}")
    ranks = mesh if isinstance(mesh, tessera.Mesh) else convert_mesh(mesh)
    translation = Translation(program)
    layouts = given_layouts(translation, ranks, placements or {}, outputs)
    unknown = {op.result.name: op.unknown for op in translation.operators if op.unknown}
    if unknown:
        names = ", ".join(sorted(set(unknown.values())))
        warnings.warn(
            f"Tessera has no rule for these calls, so every rank runs them whole: {names}",
            RuntimeWarning,
            stacklevel=2,
        )
    options = {
        "memory_limit": memory_limit,
        "flop_rate": flop_rate,
        "memory_rate": memory_rate,
        "link_rate": link_rate,
        "node_rate": node_rate,
        "latency": latency,
        "ranks_per_node": ranks_per_node,
    }
    solution = search_plainly(translation, ranks, backward, layouts, options)
    named = translation.state | {symbol.name: symbol for symbol in translation.tensor_arguments}
    return ModelLayouts(
        placements={
            n: placements_of(solution.tensors[s.name].value.layout) for n, s in named.items()
        },
        unknown=unknown,
        solution=solution,
        _mesh=ranks,
        _program=program,
        _translation=translation,
    )
