"""Prints the directory of NVIDIA's NCCL wheel, which PyTorch installs, if this Python has it."""

import sys
from pathlib import Path

for entry in sys.path:
    root = Path(entry, "nvidia", "nccl")
    if (root / "include" / "nccl.h").is_file() and (root / "lib" / "libnccl.so.2").is_file():
        print(root.resolve())
        break
