"""Distributed tensor sharding and resharding. `tessera.torch` has the calls for PyTorch."""

from tessera._core import (
    Context,
    Executor,
    Layout,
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
from tessera._records import Box, Cost, Options, Path, Traffic, Transport
from tessera._threads import launch_threads

__all__ = [
    "Box",
    "Context",
    "Cost",
    "DeadlineError",
    "Error",
    "Executor",
    "InvalidError",
    "Layout",
    "Mesh",
    "MismatchError",
    "Move",
    "Options",
    "OutOfMemoryError",
    "Partial",
    "Path",
    "PeerError",
    "PeerLostError",
    "Placement",
    "Plan",
    "Ranges",
    "Replicate",
    "Shard",
    "SystemFailureError",
    "Traffic",
    "Transport",
    "UnsupportedError",
    "__version__",
    "launch_threads",
]

# Tracebacks and pickles name the package, not its private modules.
for _name in set(__all__) - {"__version__"}:
    globals()[_name].__module__ = __name__
