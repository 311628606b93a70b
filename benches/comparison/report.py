"""Samples, and the Markdown tables made of them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .budgets import Budget
from .contenders import CAP_US, Sample
from .tables import K, M, Table

WIDE_SPREAD = 1.5
"""Rounds that differ by this factor are shown as a range. A virtual machine's CPUs can move to
cores that share no cache between one launch and the next, which triples a small message's time."""


@dataclass
class Column:
    """One contender's rounds on one table. After a failure none of them counts."""

    rounds: list[dict[int, Sample]] = field(default_factory=list)
    failure: str | None = None

    def is_capped(self, size: int) -> bool:
        return not self.failure and any(size not in samples for samples in self.rounds)

    def median(self, size: int) -> float | None:
        if self.failure or not self.rounds or self.is_capped(size):
            return None
        return statistics.median(samples[size].microseconds for samples in self.rounds)

    def best(self, size: int) -> float | None:
        times = (samples[size].microseconds for samples in self.rounds)
        return None if self.failure or self.is_capped(size) else min(times, default=None)

    def paths(self, size: int) -> str:
        return ", ".join(sorted({samples[size].path or "" for samples in self.rounds}))


@dataclass(frozen=True)
class Section:
    text: str
    passed: bool


def figure_text(value: float) -> str:
    """At least three significant digits."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}"


def size_text(size: int) -> str:
    unit, name = next(u for u in ((M, "MiB"), (K, "KiB"), (1, "B")) if max(size, 1) % u[0] == 0)
    return f"{size // unit} {name}"


def _time(column: Column, size: int) -> str:
    time = column.median(size)
    if time is None:
        return "failed" if column.failure else "capped" if column.is_capped(size) else "not run"
    rate = f" ({figure_text(size / time / 1000)} GB/s)" if size >= 64 * M else ""
    fastest, *_, slowest = sorted([time, *(r[size].microseconds for r in column.rounds)])
    wide = slowest > fastest * WIDE_SPREAD
    spread = f" [{figure_text(fastest)} to {figure_text(slowest)}]" if wide else ""
    return figure_text(time) + spread + rate


def markdown(title: str, rows: Sequence[Sequence[str]], notes: Iterable[str]) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    lines = [f"### {title}", "", header, "|---" * len(rows[0]) + "|", *body]
    return "\n".join([*lines, *(f"\n{note}" for note in notes)])


def ratio_text(ratio: float) -> str:
    """Rounded down, so that a loss never reads as a tie."""
    return f"{math.floor(ratio * 100) / 100:.2f}"


def marked(ratio: float) -> str:
    """In bold if byway is the slower."""
    return f"**{ratio_text(ratio)}**" if ratio < 1 else ratio_text(ratio)


def wrong_paths(expected: str | None, taken: Iterable[str | None]) -> list[str]:
    """A note for each path that byway took in a table that is about another."""
    wrong = {path for path in taken if expected and path and path != expected}
    return [f"byway took `{path}`, but this table is about `{expected}`." for path in sorted(wrong)]


def _best(table: Table, size: int, columns: Mapping[str, Column]) -> str:
    """The ratio of the best rounds, in which all are likely to have had neighbouring cores."""
    own = columns[table.byway.name].best(size)
    times = [t for peer in table.peers if (t := columns[peer.name].best(size)) is not None]
    return ratio_text(min(times) / own) if own and times else ""


def _ratio(table: Table, size: int, columns: Mapping[str, Column]) -> str:
    own = columns[table.byway.name].median(size)
    times = [t for peer in table.peers if (t := columns[peer.name].median(size)) is not None]
    return marked(min(times) / own) if own and times else ""


def comparison(table: Table, columns: Mapping[str, Column]) -> Section:
    """It has passed if nobody failed, and byway took the table's path."""
    byway = columns[table.byway.name]
    rows = [["Size", *columns, "Path", *(["Best", "Ratio"] if table.peers else [])]]
    for size in table.sizes:
        times = [_time(column, size) for column in columns.values()]
        ratios = [_best(table, size, columns), _ratio(table, size, columns)] if table.peers else []
        rows.append([size_text(size), *times, byway.paths(size), *ratios])
    notes = [f"{name} failed: {c.failure}" for name, c in columns.items() if c.failure]
    notes += wrong_paths(table.path, (it.path for run in byway.rounds for it in run.values()))
    passed = not notes
    if any("capped" in row for row in rows):
        notes.append(f"Capped: not run, as a smaller size took over {CAP_US // 1000} ms a call.")
    return Section(markdown(table.title, rows, notes), passed)


def budgets(figures: Mapping[Budget, Sequence[float]], failures: Mapping[Budget, str]) -> Section:
    rows = [["Cost", "byway"]]
    for budget, values in figures.items():
        value = None if budget in failures else statistics.median(values)
        shown = "failed" if value is None else f"{figure_text(value)} {budget.unit}"
        rows.append([budget.title, shown])
    notes = [f"{budget.title}: {failure}" for budget, failure in failures.items()]
    return Section(markdown("Start-up, idle CPU and memory", rows, notes), not failures)
