"""The code of scripts/gpu-check. It needs only Python's standard library."""

from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]


class SetupError(Exception):
    """This machine or the bundle lacks something that every step needs."""
