"""A row beside NCCL has NCCL's best setting, and its table passes only if every setting ran."""

from __future__ import annotations

import unittest
from collections.abc import Mapping

from .one_card.runs import Sample
from .one_card.section import compare
from .one_card.tables import TABLES, Case, Table
from .process import RunError
from .report import Section
from .tables import M


def _table(ranks: list[int], sizes: list[int]) -> Table | None:
    (table,) = (it for it in TABLES if it.name == "one-card-no-peer-all-reduce")
    return table.narrowed(ranks, sizes)


def _section(size: int, byway: float, path: str = "staged", failing: str = "") -> Section:
    """NCCL takes 10 µs at best with LL, and 20 with Simple."""

    def measure(table: Table, case: Case, ranks: int, env: Mapping[str, str]) -> list[Sample]:
        if env["NCCL_PROTO"] == failing:
            raise RunError("why")
        nccl = {"LL": 20, "Simple": 40}[env["NCCL_PROTO"]] * 2 / int(env["NCCL_MAX_CTAS"])
        return [Sample("sum", graph, size, nccl, byway, path) for graph in (False, True)]

    table = _table([2], [size])
    assert table
    return compare(table, measure, rounds=1)


class OneCard(unittest.TestCase):
    def test_the_best_setting_counts(self) -> None:
        section = _section(64, byway=8)
        figures = "64 B | 10.0 | 8.00 | MAX_CTAS=4 PROTO=LL | staged | 1.25"
        self.assertIn(f"| 2 | sum | {figures} |", section.text)
        self.assertIn(f"| 2 | sum in a graph | {figures} |", section.text)
        self.assertTrue(section.passed)

    def test_a_loss_is_bold_and_no_failure(self) -> None:
        section = _section(64, byway=20)
        self.assertIn("| staged | **0.50** |", section.text)
        self.assertTrue(section.passed)

    def test_ll_is_not_tried_at_large_sizes(self) -> None:
        self.assertIn("MAX_CTAS=4 PROTO=Simple | staged | 2.00 |", _section(64 * M, 10).text)

    def test_the_wrong_path_is_a_failure(self) -> None:
        section = _section(64, 1, "cuda-ipc")
        self.assertIn("byway took `cuda-ipc`, but this table is about `staged`.", section.text)
        self.assertFalse(section.passed)

    def test_a_failed_setting_is_shown_and_is_a_failure(self) -> None:
        section = _section(64, 1, failing="LL")
        self.assertIn("| 20.00 |", section.text)
        self.assertIn("2 ranks with MAX_CTAS=2 PROTO=LL failed: why", section.text)
        self.assertFalse(section.passed)

    def test_a_choice_that_leaves_no_row_leaves_no_table(self) -> None:
        self.assertIsNone(_table([3], [64]))
        self.assertIsNone(_table([2], [65]))
