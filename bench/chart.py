"""Draws what bench/frameworks.py measured. Usage: chart.py RESULTS.jsonl > docs/frameworks.svg"""

import json
import math
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

BARS = [
    ("tessera_out", "Tessera, out=", "#0b5cad"),
    ("tessera", "Tessera", "#5b9bd5"),
    ("jax", "JAX", "#a6adb4"),
    ("dtensor", "DTensor", "#6e7781"),
]
LEFT, TOP, PANEL, LONGEST_BAR, ROW = 100, 56, 220, 140, 22


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{words}</text>'


def size_label(size: int) -> str:
    return f"{size / 2**20:g} MiB" if size >= 2**20 else f"{size / 2**10:g} KiB"


def time_label(us: float) -> str:
    return f"{us / 1000:.3g} ms" if us >= 999.5 else f"{us:.3g} µs"


def panel(left: int, size: int, cases: list[dict[str, float]]) -> Iterator[str]:
    means = {key: statistics.geometric_mean(us[key] for us in cases) for key, _, _ in BARS}
    yield text(left, TOP - 8, size_label(size), ' font-weight="bold"')
    for row, (key, _, colour) in enumerate(BARS):
        y, length = TOP + row * ROW, LONGEST_BAR * means[key] / max(means.values())
        yield f'<rect x="{left}" y="{y}" width="{length:.1f}" height="16" fill="{colour}"/>'
        yield text(left + length + 6, y + 12, time_label(means[key]))


def chart(by_size: dict[int, list[dict[str, float]]]) -> Iterator[str]:
    width, height = LEFT + PANEL * len(by_size), TOP + ROW * len(BARS) + 8
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">'
    )
    yield f'<rect width="{width}" height="{height}" fill="white"/>'
    title = (
        "Time to redistribute a tensor from Python, on 2 CPU ranks. Each size has its own scale."
    )
    yield text(10, 20, title, ' font-size="13"')
    for row, (_, label, _) in enumerate(BARS):
        yield text(LEFT - 8, TOP + row * ROW + 12, label, ' text-anchor="end"')
    for column, size in enumerate(sorted(by_size)):
        yield from panel(LEFT + column * PANEL, size, by_size[size])
    yield "</svg>"


def read_results(path: Path) -> dict[int, list[dict[str, float]]]:
    by_size: dict[int, list[dict[str, float]]] = {}
    for line in filter(str.strip, path.read_text(encoding="utf-8-sig").splitlines()):
        row = json.loads(line)
        if not all(0 < us < math.inf for us in row["us"].values()):
            raise ValueError(f"{row['name']} has the times {row['us']}")
        by_size.setdefault(row["bytes"], []).append(row["us"])
    if not by_size:
        raise ValueError("it has no results")
    return by_size


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        print("\n".join(chart(read_results(Path(sys.argv[1])))))
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"{sys.argv[1]} is not the output of frameworks.py: {error!r}")


if __name__ == "__main__":
    main()
