"""Runs a command under a time limit, and leaves none of its processes holding the GPU."""

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from gpu_check import PROJECT

GRACE_SECONDS = 3  # Between SIGTERM and SIGKILL, for a launcher to say which ranks it had.
PR_SET_CHILD_SUBREAPER = 36


def descendants() -> list[int]:
    """Found by parent, since mpirun and torchrun put their ranks in process groups of their own."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):  # The process has just ended.
            state, parent = stat.read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(stat.parent.name))
    found = [os.getpid()]
    for process in found:
        found += children.pop(process, [])
    return found[1:]


def end_descendants() -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in descendants():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)
        deadline = time.monotonic() + GRACE_SECONDS
        while descendants() and time.monotonic() < deadline:
            time.sleep(0.05)


def run(command: Sequence[str], log: IO[bytes], seconds: float) -> int | None:
    """The exit status, or None at the limit. The command writes straight into the log."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphans remain descendants.
    process = subprocess.Popen(
        command, cwd=PROJECT, stdin=subprocess.DEVNULL, stdout=log, stderr=log
    )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        end_descendants()
        process.poll()
