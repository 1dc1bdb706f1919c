"""The `tessera` command: becomes the C program that the package carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from tessera import _core


def main() -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    os.execv(Path(_core.__file__).parent / "bin" / "tessera", ["tessera", *sys.argv[1:]])


if __name__ == "__main__":
    main()
