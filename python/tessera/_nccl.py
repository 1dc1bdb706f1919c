"""Finding the NCCL that PyTorch ships, before PyTorch has loaded it.

A process gets whichever libnccl.so.2 it loads first. If that were the system's, a later
`import torch` would be given it too.
"""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

NAME = "libnccl.so.2"


def _candidates() -> Iterator[Path]:
    sites = [Path(entry).absolute() for entry in sys.path if entry]
    for site in sorted(sites, key=lambda site: not os.path.isdir(site / "torch")):
        folders = [site / "torch" / "lib", site / "nvidia" / "nccl" / "lib"]
        if site.name == "site-packages":
            conda = site.parent.parent
            has_torch = os.path.exists(conda / "libtorch_cuda.so")
            folders.insert(0 if has_torch else len(folders), conda)
        yield from (folder / NAME for folder in folders)


def preload() -> None:
    """If this loads nothing, the CUDA library asks the system, and reports a failure."""
    with contextlib.suppress(OSError):
        ctypes.CDLL(NAME, os.RTLD_NOLOAD)
        return
    if path := next(filter(os.path.isfile, _candidates()), None):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(path))
