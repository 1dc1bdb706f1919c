"""Tessera for PyTorch: DTensors and state dicts moved over the job's group, and models placed."""

# These register the back end, and the operator that a stored graph may need.
from tessera.torch import _backend, _traced  # noqa: F401
from tessera.torch._checkpoints import PendingSave, async_save, load, quantization_config, save
from tessera.torch._dcp_sharded import wrap_default_planners as _wrap_default_planners
from tessera.torch._dtensor import redistribute
from tessera.torch._entries import Quantized, Sharded
from tessera.torch._hook import disable, enable
from tessera.torch._layouts import layout_of
from tessera.torch._megatron import megatron_state_dict
from tessera.torch._model_layouts import ModelLayouts, choose_layouts
from tessera.torch._pubsub.publisher import Delivery, Publisher
from tessera.torch._pubsub.subscriber import Subscriber
from tessera.torch._report import MoveCount, MoveReport, report
from tessera.torch._sessions import init, shutdown
from tessera.torch._sharded_module import ShardedModule
from tessera.torch._weights import WeightSync

__all__ = [
    "Delivery",
    "ModelLayouts",
    "MoveCount",
    "MoveReport",
    "PendingSave",
    "Publisher",
    "Quantized",
    "Sharded",
    "ShardedModule",
    "Subscriber",
    "WeightSync",
    "async_save",
    "choose_layouts",
    "disable",
    "enable",
    "init",
    "layout_of",
    "load",
    "megatron_state_dict",
    "quantization_config",
    "redistribute",
    "report",
    "save",
    "shutdown",
]

_wrap_default_planners()
