#!/usr/bin/env python3
"""Plot bus bandwidth against size from `tessera bench -o` files, as SVG on standard output."""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path

WIDTH, HEIGHT, LEFT, TOP, LEGEND, BOTTOM = 900, 480, 60, 30, 260, 45
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]

# For each label, the bandwidths at each size: Tessera's, then the baseline's if there is one.
Series = dict[str, dict[int, list[float]]]


def read(path: Path, series: Series) -> None:
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            if "version" in row and row["version"] != 1:
                sys.exit(f"{path}:{number}: this script reads version 1, not {row['version']}")
            label = f"{row['name']}, kernel {row['kernel']}, {row['ranks']} ranks"
            speeds = [float(row["busBw"])]
            if "baselineTime" in row:
                speeds.append(speeds[0] * row["time"] / row["baselineTime"])
            series.setdefault(label, {})[max(int(row["size"]), 1)] = speeds
        except (ValueError, KeyError, TypeError, ZeroDivisionError) as error:
            sys.exit(f"{path}:{number}: not a row of results: {error!r}")


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "black") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def line(points: list[tuple[float, float]], colour: str, dashed: bool = False) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    dashes = ' stroke-dasharray="5 4"' if dashed else ""
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"{dashes}/>'


def draw(series: Series) -> str:
    sizes = [size for rows in series.values() for size in rows]
    low = math.floor(math.log2(min(sizes)))
    high = max(math.ceil(math.log2(max(sizes))), low + 1)
    fastest = max(max(speeds) for rows in series.values() for speeds in rows.values()) or 1.0
    step = 2.0 ** math.ceil(math.log2(fastest / 8))
    ticks = math.ceil(fastest / step)

    def at(power: float, speed: float) -> tuple[float, float]:
        across = (WIDTH - LEFT - LEGEND) * (power - low) / (high - low)
        return LEFT + across, HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * speed / (step * ticks)

    shapes = [
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(LEFT, 16, "Bus bandwidth, GB/s; a baseline is dashed", "start"),
        text(at((low + high) / 2, 0)[0], HEIGHT - 8, "Size, bytes"),
    ]
    for speed in (tick * step for tick in range(ticks + 1)):
        shapes.append(line([at(low, speed), at(high, speed)], "#e8e8e8"))
        shapes.append(text(LEFT - 6, at(low, speed)[1] + 4, f"{speed:g}", "end"))
    for power in range(low, high + 1, math.ceil((high - low) / 10)):
        label = f"{2 ** (power % 10)}{' KMGTPE'[power // 10]}"
        shapes.append(text(at(power, 0)[0], HEIGHT - BOTTOM + 16, label))
    for index, (label, rows) in enumerate(series.items()):
        colour = COLOURS[index % len(COLOURS)]
        shapes.append(text(WIDTH - LEGEND + 16, TOP + 18 * index, label, "start", colour))
        for which in range(2):
            known = [size for size in sorted(rows) if len(rows[size]) > which]
            points = [at(math.log2(size), rows[size][which]) for size in known]
            shapes.append(line(points, colour, dashed=which == 1))
            shapes += [
                f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2" fill="{colour}"/>' for x, y in points
            ]
    frame = f'width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    series: Series = {}
    for path in parser.parse_args().files:
        try:
            read(path, series)
        except (OSError, UnicodeError) as error:
            sys.exit(f"cannot read {path}: {error}")
    if not series:
        sys.exit("the files have no results")
    print(draw(series))


if __name__ == "__main__":
    main()
