"""Distributed tensor sharding and resharding. `tessera.torch` has the calls for PyTorch."""

from tessera._core import (
    Context,
    Executor,
    Graph,
    Layout,
    Mapping,
    Mesh,
    Move,
    Partial,
    Placement,
    Plan,
    Ranges,
    Replicate,
    Shard,
    __version__,
)
from tessera._errors import (
    DeadlineError,
    Error,
    InvalidError,
    MismatchError,
    OutOfMemoryError,
    PeerError,
    PeerLostError,
    SystemFailureError,
    UnsupportedError,
)
from tessera._records import (
    Box,
    Cost,
    Instruction,
    Options,
    Path,
    PlacedTensor,
    Solution,
    Traffic,
    Transport,
    Value,
)
from tessera._threads import launch_threads

__all__ = [
    "Box",
    "Context",
    "Cost",
    "DeadlineError",
    "Error",
    "Executor",
    "Graph",
    "Instruction",
    "InvalidError",
    "Layout",
    "Mapping",
    "Mesh",
    "MismatchError",
    "Move",
    "Options",
    "OutOfMemoryError",
    "Partial",
    "Path",
    "PeerError",
    "PeerLostError",
    "PlacedTensor",
    "Placement",
    "Plan",
    "Ranges",
    "Replicate",
    "Shard",
    "Solution",
    "SystemFailureError",
    "Traffic",
    "Transport",
    "UnsupportedError",
    "Value",
    "__version__",
    "launch_threads",
]

# Tracebacks and pickles name the package, not its private modules.
for _name in set(__all__) - {"__version__"}:
    globals()[_name].__module__ = __name__
