"""Runs one table under each of NCCL's settings, and makes its rows."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product

from ..process import RunError, progress
from ..report import Section, figure_text, markdown, marked, size_text, wrong_paths
from .runs import Sample
from .tables import Case, Table, settings

Measure = Callable[[Table, Case, int, Mapping[str, str]], Sequence[Sample]]
Tried = dict[str, list[Sample]]
"""One row's rounds under each setting."""


def compare(table: Table, measure: Measure, rounds: int) -> Section:
    found: dict[tuple[int, str, bool, int], Tried] = defaultdict(lambda: defaultdict(list))
    failures: dict[tuple[int, str], str] = {}
    for number, ranks, case in product(range(rounds), table.ranks, table.cases):
        progress(f"{table.name}: {ranks} ranks, round {number + 1} of {rounds}")
        for setting in settings(table.access, ranks):
            sizes = tuple(size for size in case.sizes if size <= setting.largest)
            if not sizes or (ranks, str(setting)) in failures:
                continue
            try:
                for it in measure(table, replace(case, sizes=sizes), ranks, setting.env):
                    found[ranks, it.work, it.in_graph, it.size][str(setting)].append(it)
            except RunError as error:
                failures[ranks, str(setting)] = str(error)

    rows = [_row(key[0], tried) for key, tried in found.items()]
    notes = [f"{ranks} ranks with {it} failed: {why}" for (ranks, it), why in failures.items()]
    samples = (it for tried in found.values() for runs in tried.values() for it in runs)
    notes += wrong_paths(table.path, (it.path for it in samples))
    lines = [list(rows[0]), *(list(row.values()) for row in rows)] if rows else [["No results"]]
    return Section(markdown(table.title, lines, notes), passed=not notes)


def _row(ranks: int, tried: Tried) -> dict[str, str]:
    """NCCL's best setting, and byway in the same runs."""
    best = min(tried, key=lambda setting: statistics.median(it.nccl for it in tried[setting]))
    rounds, first = tried[best], tried[best][0]
    nccl = statistics.median(it.nccl for it in rounds)
    byway = statistics.median(it.byway for it in rounds)
    more = {name: statistics.median(it.more[name] for it in rounds) for name in first.more}
    paths = sorted({it.path for it in rounds if it.path})
    return {
        "Ranks": str(ranks),
        "Work": first.work + (" in a graph" if first.in_graph else ""),
        "Size": size_text(first.size),
        "NCCL": figure_text(nccl),
        "byway": figure_text(byway),
        **{name: figure_text(time) for name, time in more.items()},
        "NCCL's setting": best,
        **({"Path": ", ".join(paths)} if paths else {}),
        "Ratio": marked(nccl / byway),
    }
