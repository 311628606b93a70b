"""A target counts as met only on complete, verified figures."""

from __future__ import annotations

import json
import unittest
from dataclasses import dataclass

from .contenders import Byway, Rig, Sample, Ucx, Work, measure
from .install import LOCAL
from .process import RunError, output_of
from .report import Column, comparison
from .tables import Table

TABLE = Table("name", "Title", (), {8: 1.5}, (Ucx("slow"), Ucx("fast")), Byway("tcp"), "tcp")


def _column(*times: float, path: str = "tcp") -> Column:
    return Column([{8: Sample(time, path)} for time in times])


@dataclass(frozen=True)
class Printer:
    text: str
    name = "printer"
    package = None

    def launch(self, rig: Rig, work: Work) -> str:
        return self.text


class Verdicts(unittest.TestCase):
    def check(self, fast: Column, byway: Column, row: str) -> str:
        section = comparison(TABLE, {"slow": _column(9), "fast": fast, "byway": byway})
        self.assertIn(f"| 8 B | 9.00 | {row} |", section.text)
        self.assertEqual(section.passed, row.endswith("| met"))
        return section.text

    def test_the_ratio_is_the_fastest_peers_median_over_byways(self) -> None:
        row = "3.00 [1.00 to 8.00] | 2.00 | tcp | 0.50 | 1.50 | 1.5 | met"
        self.check(_column(8, 3, 1), _column(2), row)

    def test_a_near_miss_is_not_rounded_up(self) -> None:
        row = "3.00 | 2.00 | tcp | 1.49 | 1.49 | 1.5 | MISSED"
        self.check(_column(2.999), _column(2), row)

    def test_the_wrong_path_is_a_miss(self) -> None:
        row = "3.00 | 1.00 | shm | 3.00 | 3.00 | 1.5 | MISSED"
        self.check(_column(3), _column(1, path="shm"), row)

    def test_a_failed_peer_is_shown_and_leaves_no_verdict(self) -> None:
        row = "failed | 1.00 | tcp | 9.00 | 9.00 | 1.5 | no verdict"
        self.assertIn("fast failed: why", self.check(Column(failure="why"), _column(1), row))

    def test_a_capped_peer_is_shown_and_left_out(self) -> None:
        row = "capped | 1.00 | tcp | 9.00 | 9.00 | 1.5 | met"
        self.assertIn("Capped: not run", self.check(Column([{}]), _column(1), row))

    def test_an_absolute_target_needs_no_peer(self) -> None:
        table = Table("name", "Title", (), {8: 60}, (), absolute=True)
        section = comparison(table, {"byway": _column(60)})
        self.assertIn("| at most 60 µs | met |", section.text)
        self.assertFalse(comparison(table, {"byway": _column(60.1)}).passed)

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
