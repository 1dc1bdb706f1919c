"""Tessera for PyTorch: DTensors and state dicts, moved over the job's process group."""

from tessera.torch._dtensor import redistribute
from tessera.torch._layouts import layout_of
from tessera.torch._sessions import init, shutdown
from tessera.torch._states import Sharded
from tessera.torch._weights import WeightSync

__all__ = ["Sharded", "WeightSync", "init", "layout_of", "redistribute", "shutdown"]
