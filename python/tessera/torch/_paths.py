"""Warning of data that takes a slower path than the options allow."""

import warnings
from collections.abc import Sequence

import tessera

NCCL_CURE = (
    "Install a PyTorch with NCCL 2.27 or later, or else nvidia-nccl-cu12 or nvidia-nccl-cu13. "
    'In tessera.torch.init(), cuda_transport="nccl" makes this an error and "staged" accepts it.'
)

_given: set[str] = set()


def warn_of_fallback(context: tessera.Context, device_type: str, members: Sequence[int]) -> None:
    """Warns once in a process for each kind of path. `members` are the job's ranks."""
    for number, rank in enumerate(members):
        path = context.path(number, device_type)
        if not path.fallback or path.name in _given:
            continue
        _given.add(path.name)
        if path.name == "staged":
            text = f"CUDA tensors go through host memory and Gloo: {path.reason}. {NCCL_CURE}"
        else:
            text = f"{device_type} tensors take a slower path to rank {rank}: {path.reason}"
        warnings.warn(text, RuntimeWarning, stacklevel=2)
