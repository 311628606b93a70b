"""Runs byway and its peers in alternation on the same work, and prints Markdown tables.

A figure is the median over the rounds, with their range in brackets if that is wide.
The ratio is the fastest peer's time over byway's. Best is the same for the best rounds.
A ratio in bold is a loss.
The exit status is 1 if a library failed or byway took the wrong path, and 2 if nothing could run.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from . import chart, install, machine, pack, report
from .budgets import BUDGETS, Budget
from .contenders import AsNccl, Contender, Rig, measure
from .one_card import runs, section
from .one_card import tables as one_card
from .process import RunError, progress
from .tables import TABLES, K, M, Table

GROUPS = (*(it.name for it in TABLES), *(it.name for it in one_card.TABLES), "budgets")


def _groups(text: str) -> list[str]:
    """The groups that a list names, where `gpu` stands for every `gpu-...`."""
    chosen = []
    for word in text.split(","):
        found = [group for group in GROUPS if f"{group}-".startswith(f"{word}-")]
        if not found:
            raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(GROUPS)}")
        chosen += found
    return chosen


def _sizes(text: str) -> list[int]:
    sizes = [re.fullmatch(r"(\d+)([KM]?)", word) for word in text.split(",")]
    if not all(sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 8,64K,1M")
    return [int(size[1]) * {"": 1, "K": K, "M": M}[size[2]] for size in sizes if size]


def _ranks(text: str) -> list[int]:
    if not set(text.split(",")) <= set(map(str, one_card.RANKS)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list from 2, 4 and 8")
    return list(map(int, text.split(",")))


def _rounds(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count of at least 1")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/compare", description=__doc__)
    parser.add_argument(
        "--only",
        type=_groups,
        metavar="GROUP,...",
        help=f"from {', '.join(GROUPS)}; first words, such as gpu, stand for all that begin so",
    )
    parser.add_argument(
        "--sizes", type=_sizes, metavar="SIZE,...", help="only the rows of these, such as 8,64K"
    )
    parser.add_argument(
        "--ranks", type=_ranks, metavar="N,...", help="of the one-card tables, only these ranks"
    )
    parser.add_argument(
        "--nccl",
        type=Path,
        metavar="FILE",
        help="NCCL's library, if `byway bench` is not to find it",
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--rounds", type=_rounds, default=5, help="default: 5")
    length.add_argument("--quick", dest="rounds", action="store_const", const=1, help="one round")
    parser.add_argument("--peers-only", action="store_true", help="neither build nor run byway")
    place = parser.add_mutually_exclusive_group()
    place.add_argument(
        "--pack",
        type=Path,
        metavar="DIR",
        help="measure nothing, but put byway, the benchmarks and the MPIs they need in DIR",
    )
    place.add_argument(
        "--from",
        dest="packed",
        type=Path,
        metavar="DIR",
        help="run what --pack put in DIR; needs no cargo, micromamba or network",
    )
    place.add_argument(
        "--chart",
        type=Path,
        metavar="PAGE.md",
        help="measure nothing, but draw the ratios in a page of these tables as PAGE.svg",
    )
    return parser.parse_args()


def _compare(table: Table, rig: Rig, rounds: int, *, with_byway: bool) -> report.Section:
    everyone: list[Contender] = [*table.peers, table.byway]
    columns = {contender.name: report.Column() for contender in everyone}
    order = everyone if with_byway else list(table.peers)
    for number in range(rounds if order else 0):
        progress(f"{table.name}: round {number + 1} of {rounds}")
        # Each round starts with another contender, so that none always follows the same one.
        first = number % len(order)
        for contender in order[first:] + order[:first]:
            column = columns[contender.name]
            if column.failure is None:
                try:
                    column.rounds.append(measure(contender, rig, table.work))
                except RunError as error:
                    column.failure = str(error)
    return report.comparison(table, columns)


def _budgets(rig: Rig, rounds: int) -> report.Section:
    figures: dict[Budget, list[float]] = {budget: [] for budget in BUDGETS}
    failures: dict[Budget, str] = {}
    for budget in BUDGETS:
        progress(f"budgets: {budget.title}")
        try:
            figures[budget] = [budget.measure(rig.layout) for _ in range(rounds)]
        except RunError as error:
            failures[budget] = str(error)
    return report.budgets(figures, failures)


def _sections(
    options: argparse.Namespace, tables: Sequence[Table], layout: install.Layout, *, budgets: bool
) -> Iterator[report.Section]:
    cpus, gpus = machine.cpus(), machine.gpus()

    def rig(count: int) -> Rig:
        # byway pins its ranks to the CPUs that it may use, which are now the same as the peers'.
        os.sched_setaffinity(0, cpus[:count])
        return Rig(layout, cpus[:count])

    versions = [f"{name} {v}" for name in install.PACKAGES if (v := layout.version(name))]
    facts = [
        f"- Machine: {machine.describe()}",
        f"- GPU: {'; '.join(gpus) or 'none'}",
        f"- Peers: {', '.join(versions) or 'none'}",
        f"- Rounds: {options.rounds}",
    ]
    yield report.Section("\n".join(facts), passed=True)
    for table in tables:
        if table.needs_gpu and not gpus:
            lack = "nvidia-smi finds no GPU"
        elif table.cpus > len(cpus):
            lack = f"it needs {table.cpus} CPUs, and this process may use {len(cpus)}"
        else:
            with_byway = not options.peers_only
            yield _compare(table, rig(table.cpus), options.rounds, with_byway=with_byway)
            continue
        yield report.Section(f"### {table.title}\n\nNOT RUN: {lack}.", passed=options.only is None)
    if budgets:
        yield _budgets(rig(2), options.rounds)
    os.sched_setaffinity(0, cpus)


def _one_card_sections(
    options: argparse.Namespace, tables: Sequence[one_card.Table], layout: install.Layout
) -> Iterator[report.Section]:
    heading = "### Beside NCCL on one card\n\n"
    if not machine.gpus():
        yield report.Section(f"{heading}NOT RUN: nvidia-smi finds no GPU.", options.only is None)
        return
    try:
        runner = runs.Runner(layout, runs.find_nccl(layout, options.nccl))
    except RunError as error:
        yield report.Section(f"{heading}NOT RUN: {error}", passed=False)
        return
    yield report.Section(f"{heading}NCCL {runner.nccl.version} from {runner.nccl.file}", True)
    for table in tables:
        yield section.compare(table, runner.measure, options.rounds)


def _tables(groups: Sequence[str], sizes: Sequence[int] | None) -> Iterator[Table]:
    for table in TABLES:
        left = tuple(size for size in table.sizes if sizes is None or size in sizes)
        if table.name in groups and left:
            yield dataclasses.replace(table, sizes=left)


def _run(options: argparse.Namespace, scratch: Path) -> bool:
    groups = options.only or GROUPS
    tables = list(_tables(groups, options.sizes))
    budgets = "budgets" in groups and not options.peers_only and not options.sizes
    chosen = (it for it in one_card.TABLES if it.name in groups and not options.peers_only)
    on_one_card = [left for it in chosen if (left := it.narrowed(options.ranks, options.sizes))]
    mpis = install.MPIS if tables or budgets else ()
    if not tables and not budgets and not on_one_card:
        raise RunError("that selects nothing to measure")
    if options.packed:
        layout = pack.unpack(options.packed.resolve(), scratch)
    else:
        layout = install.LOCAL
        needed = {peer.package for table in tables for peer in table.peers if peer.package}
        install.install_peers(mpis if options.pack else sorted(needed))
        if not options.peers_only:
            packs = options.pack is not None
            nccl = any(isinstance(table.byway, AsNccl) for table in tables)
            nccl |= any(table.is_overlap for table in on_one_card)
            install.build_byway(budgets=budgets or packs, nccl=nccl or packs)
    if options.pack:
        pack.pack(options.pack, mpis, with_byway=not options.peers_only)
        return True
    passed = True
    last = _one_card_sections(options, on_one_card, layout) if on_one_card else ()
    for part in chain(_sections(options, tables, layout, budgets=budgets), last):
        print(part.text, end="\n\n", flush=True)
        passed &= part.passed
    return passed


def _draw(page: Path) -> None:
    try:
        page.with_suffix(".svg").write_text(chart.draw(page.read_text("utf-8")), "utf-8")
    except (OSError, ValueError, RunError) as error:
        raise RunError(f"no chart of {page}: {error}") from error


def main() -> int:
    options = _parse()
    # The contenders have sessions of their own, and are ended on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if options.chart:
            _draw(options.chart)
            return 0
        with tempfile.TemporaryDirectory(prefix="byway-compare-") as scratch:
            return 0 if _run(options, Path(scratch)) else 1
    except RunError as error:
        progress(f"benches/compare: {error}")
        return 2
