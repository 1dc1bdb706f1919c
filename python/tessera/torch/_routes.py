"""Moves between two DTensor specs, and their cache."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec

import tessera
from tessera.torch._layouts import (
    convert_mesh,
    convert_spec,
    dtype_name,
    export,
    is_ambiguous,
    local_shape,
    telltale_shape,
    warn_if_undecidable,
)
from tessera.torch._memory import allocate
from tessera.torch._sessions import registry
from tessera.torch._specs import dtype_of

MOST_ROUTES = 4096
Cached = TypeVar("Cached")


class Settings(NamedTuple):
    """The options of a call, which its gradient inherits."""

    native_reductions: bool
    check_once: bool


def are_alike(given: DTensorSpec, spec: DTensorSpec) -> bool:
    return (
        given.placements == spec.placements
        and given.mesh == spec.mesh
        and given.shape == spec.shape
        and (given.shard_order == spec.shard_order or convert_spec(given) == convert_spec(spec))
    )


def check_out(source: DTensor, out: Any, spec: DTensorSpec) -> None:
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out must be a DTensor or a local tensor, not {type(out).__name__}")
    if (source.requires_grad or out.requires_grad) and torch.is_grad_enabled():
        raise tessera.InvalidError(
            "out= records no gradient, but a tensor requires one; call under torch.no_grad()"
        )
    if isinstance(out, DTensor) and out._spec is not spec and not are_alike(out._spec, spec):
        raise tessera.InvalidError(
            f"out is {out._spec} on {out.device_mesh}, not {spec} on {spec.mesh}"
        )


class Route:
    """All that a call needs apart from the tensors, worked out once for each pair of specs.

    Whatever fails on one rank, once it knows the two meshes, is reported to the others.
    """

    def __init__(
        self,
        source: DTensorSpec,
        mesh: DeviceMesh,
        make_target: Callable[[], DTensorSpec],
        settings: Settings,
        target_in_sections: bool = False,
    ) -> None:
        """Collective over the source's mesh and `mesh`, which is the target's."""
        if source.mesh.device_type != mesh.device_type:
            raise tessera.UnsupportedError(
                f"cannot move from a {source.mesh.device_type} mesh to a {mesh.device_type} mesh"
            )
        rank = dist.get_rank()
        self._device = torch.device(mesh.device_type)
        self._ranks = {*convert_mesh(source.mesh).ranks, *convert_mesh(mesh).ranks}
        takes_part = rank in self._ranks
        self._session = registry.session(self._ranks, mesh.device_type) if takes_part else None
        self.settings, self._source = settings, source
        try:
            self._spec = make_target()
            self._dtype = dtype_of(self._spec)
            self._read_specs(False, target_in_sections)
            self._ambiguous = is_ambiguous(source) or is_ambiguous(self._spec)
            self._telltales = telltale_shape(source), telltale_shape(self._spec)
            warn_if_undecidable(source)
            warn_if_undecidable(self._spec)
        except Exception as error:
            self._decline(error)
            raise
        self._variants: dict[tuple[bool, bool], Route] = {}

    def for_tensors(self, source: DTensor, out: object) -> "Route":
        """The route that reads the specs as these tensors are split. Collective if that is open."""
        if not self._ambiguous or self._session is None:
            return self
        given = out._local_tensor if isinstance(out, DTensor) else out
        flags = [
            source._local_tensor.shape == self._telltales[0],
            isinstance(given, torch.Tensor) and given.shape == self._telltales[1],
        ]
        from_sections, to_sections = self._session.on_any_rank(self._ranks, flags)
        key = from_sections, to_sections or self._target_in_sections
        if key not in self._variants:
            variant = copy.copy(self)
            variant._variants = {}  # A cycle would keep the context after shutdown().
            variant._read_specs(*key)
            self._variants[key] = variant
        return self._variants[key]

    def run(self, source: DTensor, out: torch.Tensor | None) -> DTensor:
        try:
            result, target = self._allocate() if out is None else self._adopt(source, out)
            sources = (export(source._local_tensor, written=False),)
            targets = (export(target, written=True),)
        except Exception as error:
            self._decline(error)
            raise
        if (session := self._session) is not None:
            with session:
                session.context.reshard(
                    self._moves,
                    sources,
                    targets,
                    stream=session.stream(),
                    native_reductions=self.settings.native_reductions,
                    check_once=self.settings.check_once,
                )
        if out is not None:
            torch.autograd.graph.increment_version((result, target))
        return result

    def zeros(self) -> DTensor:
        """A tensor like a result."""
        result, local = self._allocate()
        local.zero_()
        return result

    def _read_specs(self, source_in_sections: bool, target_in_sections: bool) -> None:
        self.source_in_sections, self._target_in_sections = source_in_sections, target_in_sections
        move = tessera.Move(
            convert_spec(self._source, in_sections=source_in_sections),
            convert_spec(self._spec, in_sections=target_in_sections),
            dtype_name(dtype_of(self._source)),
            dtype_name(self._dtype),
        )
        self._local_shape = local_shape(move.target, dist.get_rank())
        self._moves = () if self._session is None else (self._session.renumber(move),)

    def _decline(self, error: Exception) -> None:
        if self._session is None:
            return
        if self.settings.check_once:  # The others may be past their only vote.
            self._session.context.abort(str(error))
        else:
            self._session.decline(self._ranks, error)

    def _allocate(self) -> tuple[DTensor, torch.Tensor]:
        local = allocate(self._local_shape, self._dtype, self._device)
        return self._wrap(local), local

    def _adopt(self, source: DTensor, out: Any) -> tuple[DTensor, torch.Tensor]:
        check_out(source, out, self._spec)
        if isinstance(out, DTensor):
            return out, out._local_tensor
        return self._wrap(out.detach() if out.requires_grad else out), out

    def _wrap(self, local: torch.Tensor) -> DTensor:
        # DTensor.__init__ only hides itself from the compiler, and takes longer than a small move.
        return DTensor.__new__(DTensor, local, self._spec, requires_grad=False)


def remember(key: object, route: Cached) -> Cached:
    if len(registry.routes) >= MOST_ROUTES:
        del registry.routes[next(iter(registry.routes))]
    registry.routes[key] = route
    return route
