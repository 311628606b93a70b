"""A table passes only on complete, verified figures."""

from __future__ import annotations

import json
import unittest
from dataclasses import dataclass

from .contenders import Byway, Rig, Sample, Ucx, Work, measure
from .install import LOCAL
from .process import RunError, output_of
from .report import Column, comparison
from .tables import Table

TABLE = Table("name", "Title", (), (8,), (Ucx("slow"), Ucx("fast")), Byway("tcp"), "tcp")


def _column(*times: float, path: str = "tcp") -> Column:
    return Column([{8: Sample(time, path)} for time in times])


@dataclass(frozen=True)
class Printer:
    text: str
    name = "printer"
    package = None

    def launch(self, rig: Rig, work: Work) -> str:
        return self.text


class Report(unittest.TestCase):
    def check(self, fast: Column, byway: Column, row: str, *, passes: bool = True) -> str:
        section = comparison(TABLE, {"slow": _column(9), "fast": fast, "byway": byway})
        self.assertIn(f"| 8 B | 9.00 | {row} |", section.text.splitlines())
        self.assertEqual(section.passed, passes)
        return section.text

    def test_the_ratio_is_the_fastest_peers_median_over_byways(self) -> None:
        self.check(_column(8, 3, 1), _column(2), "3.00 [1.00 to 8.00] | 2.00 | tcp | 0.50 | 1.50")

    def test_a_narrow_loss_is_bold_and_not_rounded_up(self) -> None:
        self.check(_column(1.999), _column(2), "2.00 | 2.00 | tcp | 0.99 | **0.99**")

    def test_the_wrong_path_is_a_failure(self) -> None:
        row = "3.00 | 1.00 | shm | 3.00 | 3.00"
        text = self.check(_column(3), _column(1, path="shm"), row, passes=False)
        self.assertIn("byway took `shm`, but this table is about `tcp`.", text)

    def test_a_failed_peer_is_shown_and_is_a_failure(self) -> None:
        row = "failed | 1.00 | tcp | 9.00 | 9.00"
        text = self.check(Column(failure="why"), _column(1), row, passes=False)
        self.assertIn("fast failed: why", text)

    def test_a_capped_peer_is_shown_and_left_out(self) -> None:
        row = "capped | 1.00 | tcp | 9.00 | 9.00"
        self.assertIn("Capped: not run", self.check(Column([{}]), _column(1), row))

    def test_a_table_without_peers_has_no_ratios(self) -> None:
        section = comparison(Table("name", "Title", (), (8,), ()), {"byway": _column(60)})
        self.assertEqual(section.text.splitlines()[-1], "| 8 B | 60.0 | tcp |")
        self.assertTrue(section.passed)

    def test_wrong_data_or_a_missing_size_is_a_failure(self) -> None:
        def samples(size: int, verified: bool) -> dict[int, Sample]:
            result = {"bytes": size, "median_us": 2, "verified": verified}
            printer = Printer("a warning\n" + json.dumps({"results": [result]}))
            return measure(printer, Rig(LOCAL, (0, 1)), TABLE.work)

        self.assertEqual(samples(8, verified=True), {8: Sample(2, None)})
        self.assertRaises(RunError, samples, 8, verified=False)
        self.assertRaises(RunError, samples, 9, verified=True)

    def test_a_program_that_fails_or_hangs_is_a_failure(self) -> None:
        with self.assertRaisesRegex(RunError, "status 3: why"):
            output_of(["sh", "-c", "echo why >&2; exit 3"])
        with self.assertRaisesRegex(RunError, "did not finish"):
            output_of(["sleep", "600"], timeout=0.1)
