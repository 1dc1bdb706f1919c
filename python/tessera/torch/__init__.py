"""Tessera for PyTorch: DTensors and state dicts, moved over the job's process group."""

from tessera.torch.dtensor import redistribute
from tessera.torch.layouts import layout_of
from tessera.torch.sessions import init, shutdown
from tessera.torch.weights import Sharded, WeightSync

__all__ = ["Sharded", "WeightSync", "init", "layout_of", "redistribute", "shutdown"]
