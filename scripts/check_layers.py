#!/usr/bin/env python3
"""Check that includes point down the layers. Usage: check_layers.py [PROJECT_DIRECTORY]"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each directory of src/ may include, besides itself.
BELOW: dict[str, set[str]] = {
    "base": set(),
    "mesh": {"base"},
    "placement": {"base", "mesh"},
    "plan": {"base", "mesh", "placement"},
    "propagate": {"base", "mesh", "placement", "plan"},
    "graph": {"base", "mesh", "placement", "plan", "propagate"},
    "cases": {"base", "mesh", "placement", "plan", "propagate", "graph"},
    "kernels": {"base"},
    "trace": {"base"},
    "comm": {"base", "kernels", "trace"},
    "exec": {"base", "kernels", "trace", "comm"},
    "reshard": {"base", "mesh", "placement", "plan", "kernels", "trace", "comm", "exec"},
    "collective": {"base", "mesh", "placement", "kernels", "trace", "comm", "exec"},
    "mapping": {"base", "mesh", "placement", "plan", "kernels", "trace", "comm", "exec", "reshard"},
}
BELOW["sync"] = BELOW["mapping"] | {"mapping"}
BELOW["checkpoint"] = BELOW["sync"] - {"kernels", "trace"} | {"sync"}

# The layer that a public header belongs to. Any other is judged by what it includes.
PUBLIC = {
    "tessera/mesh.h": "mesh",
    "tessera/placement.h": "placement",
    "tessera/context.h": "comm",
    "tessera/plan.h": "plan",
    "tessera/einsum.h": "propagate",
    "tessera/graph.h": "graph",
    "tessera/reshard.h": "reshard",
    "tessera/collective.h": "collective",
    "tessera/mapping.h": "mapping",
    "tessera/sync.h": "sync",
    "tessera/checkpoint.h": "checkpoint",
}

# Users of the public headers, and the layers that they may reach into.
CLIENTS: dict[str, set[str]] = {
    "include": set(),
    "src/cli": set(),
    "examples": set(),
    "python": set(),
    "bench": {"base", "kernels", "trace"},
}

# The program compiles these modules too. It may include their headers, and they nothing private.
STANDALONE_HEADERS = {"base/file.h", "base/forward.h", "base/scan.h", "comm/cuda/loaded/forwards.h"}
STANDALONE_FILES = {f"src/{header[:-1]}{end}" for header in STANDALONE_HEADERS for end in "ch"}

SUFFIXES = {".c", ".h", ".cu", ".cuh", ".cpp", ".hpp"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def includes(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := INCLUDE.match(line):
            yield number, match[1]


def public_layers(root: Path, header: str) -> set[str]:
    """The layers that a public header exposes, itself or through the ones it includes."""
    layers, seen, pending = set(), set(), [header]
    while pending:
        name = pending.pop()
        if name not in seen and (root / "include" / name).is_file():
            seen.add(name)
            if name in PUBLIC:
                layers.add(PUBLIC[name])
            pending += [included for _, included in includes(root / "include" / name)]
    return layers


def private_layers(root: Path, path: Path, header: str) -> set[str]:
    """The layer whose private header this is, whether named from src/ or by a relative path."""
    for base in (path.parent, root / "src"):
        target = (base / header).resolve()
        if target.is_file():
            return {layer for layer in BELOW if target.is_relative_to(root / "src" / layer)}
    return set()


def faults(root: Path) -> Iterator[str]:
    rules = {f"src/{layer}": below | {layer} for layer, below in BELOW.items()} | CLIENTS
    for directory in sorted((root / "src").iterdir()):
        if directory.is_dir() and f"src/{directory.name}" not in rules:
            yield f"src/{directory.name} is not a layer; add it to scripts/check_layers.py"
    for owner, allowed in rules.items():
        for path in sorted(p for p in (root / owner).rglob("*") if p.suffix in SUFFIXES):
            for number, header in includes(path):
                used = private_layers(root, path, header)
                where = f"{path.relative_to(root)}:{number}"
                standalone = str(path.relative_to(root)) in STANDALONE_FILES
                if header in STANDALONE_HEADERS and (standalone or owner == "src/cli"):
                    continue
                if standalone and used:
                    yield f"{where}: it must stand alone, without {header}"
                if owner not in CLIENTS:
                    used |= public_layers(root, header)
                if forbidden := ", ".join(sorted(used - allowed)):
                    yield f"{where}: {owner} may not include {header} (layer {forbidden})"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    found = list(faults(root.resolve()))
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
