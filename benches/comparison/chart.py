"""A chart of the ratios in a page of this program's tables."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from .process import RunError

WIDTH, LEFT, RIGHT, TOP, LINE = 960, 470, 930, 64, 22
INK, GRID, BLUE, RED = "#222", "#ddd", "#1769aa", "#d1491b"
SIZE = re.compile(r"\d+ (B|KiB|MiB)")
RATIO = re.compile(r"\**(\d+\.\d+)")


@dataclass(frozen=True)
class Row:
    table: str
    label: str
    ratio: float


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().strip("|").split("|")]


def _ratios(header: list[str], cells: list[str]) -> Iterator[tuple[str, str]]:
    """A row's labels and cells of ratios. Its table has a row for each size, or a column."""
    if "Size" in header and "Ratio" in header:
        yield " ".join(cells[: header.index("Size") + 1]), cells[header.index("Ratio")]
    labels = [f"{name} {cell}" for name, cell in zip(header, cells) if not SIZE.fullmatch(name)]
    for name, cell in zip(header, cells):
        # Such a cell has a ratio, and then a time in brackets.
        if SIZE.fullmatch(name) and "(" in cell:
            yield ", ".join([*labels, name]), cell


def rows(page: str) -> Iterator[Row]:
    """The ratios that belong to a size. A table has the name of the heading above it."""
    title, header = "", None
    for line in page.splitlines():
        if line.startswith("#"):
            title = line.lstrip("# ").replace("`", "").split(", µs")[0]
        if not line.startswith("|"):
            header = None
            continue
        cells = _cells(line)
        header = header or cells
        for label, cell in _ratios(header, cells):
            if ratio := RATIO.match(cell):
                # A ratio is rounded down, and a logarithmic scale has no place for 0.
                yield Row(title, label.replace("`", ""), max(float(ratio[1]), 0.01))


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _dot(x: float, y: float, words: str, *, is_loss: bool) -> str:
    paint = f'fill="none" stroke="{RED}"' if is_loss else f'fill="{BLUE}" opacity="0.75"'
    return f'<circle cx="{x:.0f}" cy="{y}" r="5" {paint}><title>{escape(words)}</title></circle>'


def draw(page: str) -> str:
    """An SVG image with a line for each table, and a dot for each row."""
    found = list(rows(page))
    if not found:
        raise RunError("it has no table with sizes and ratios")
    tables = list(dict.fromkeys(row.table for row in found))
    powers = [math.log2(row.ratio) for row in found]
    low, high = min(-1, math.floor(min(powers))), max(1, math.ceil(max(powers)))
    bottom = TOP + LINE * len(tables)

    def x(ratio: float) -> float:
        return LEFT + (math.log2(ratio) - low) / (high - low) * (RIGHT - LEFT)

    def y(table: str) -> int:
        return TOP + LINE * tables.index(table) + LINE // 2

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 12}"'
        f' font-family="sans-serif" font-size="13" fill="{INK}" stroke-width="2">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(LEFT - 16, 24, "The fastest peer's time over byway's, for each size", "end"),
        _dot(LEFT + 24, 20, "slower", is_loss=True),
        _text(LEFT + 36, 24, "byway is slower", "start"),
        _dot(LEFT + 174, 20, "not slower", is_loss=False),
        _text(LEFT + 186, 24, "as fast, or faster", "start"),
    ]
    for table in tables:
        parts.append(_text(LEFT - 16, y(table) + 4, table, "end"))
        parts.append(f'<path d="M{LEFT} {y(table)}H{RIGHT}" stroke="{GRID}" stroke-width="1"/>')
    for tick in (2.0**power for power in range(low, high + 1)):
        ink = INK if tick == 1 else GRID
        parts.append(f'<path d="M{x(tick):.0f} {TOP}V{bottom}" stroke="{ink}" stroke-width="1"/>')
        parts.append(_text(x(tick), TOP - 8, f"{tick:g}", "middle"))
    for row in found:
        words = f"{row.label}: {row.ratio}"
        parts.append(_dot(x(row.ratio), y(row.table), words, is_loss=row.ratio < 1))
    return "\n".join([*parts, "</svg>", ""])
