"""The chart shows what the tables say."""

from __future__ import annotations

import unittest
from pathlib import Path
from xml.etree import ElementTree

from .chart import Row, draw, rows
from .contenders import Sample, Ucx
from .process import RunError
from .report import Column, comparison
from .tables import Table

DOCS = Path(__file__).parents[2] / "docs"
TABLE = Table("name", "<A> & `B`, µs", (), (8, 1024), (Ucx("peer"),))
COLUMNS = {
    "peer": Column([{8: Sample(4, None), 1024: Sample(1, None)}]),
    "byway": Column([{8: Sample(1, "shm"), 1024: Sample(2, "shm")}]),
}


class Chart(unittest.TestCase):
    def test_each_row_is_a_dot_on_a_logarithmic_scale(self) -> None:
        page = comparison(TABLE, COLUMNS).text
        expected = [Row("<A> & B", "8 B", 4), Row("<A> & B", "1 KiB", 0.5)]
        self.assertEqual(list(rows(page)), expected)
        image = ElementTree.fromstring(draw(page))
        texts = {text.text: text.get("x") for text in image.findall("{*}text")}
        dots = {dot[0].text: dot.get("cx") for dot in image.findall("{*}circle")}
        self.assertIn("<A> & B", texts)
        self.assertEqual((dots["8 B: 4.0"], dots["1 KiB: 0.5"]), (texts["4"], texts["0.5"]))

    def test_only_a_loss_is_a_ring(self) -> None:
        image = ElementTree.fromstring(draw("| Size | Ratio |\n| 1 B | **0.99** |\n| 2 B | 1.00 |"))
        rings = [dot[0].text for dot in image.findall("{*}circle[@fill='none']")]
        self.assertEqual(rings, ["slower", "1 B: 0.99"])

    def test_a_column_for_each_size_counts_if_its_cells_have_ratios(self) -> None:
        page = "# T\n| Ranks | 8 B | 1 KiB | 1 MiB |\n| 2 | **0.50** (3.0) | 4.5 | |"
        self.assertEqual(list(rows(page)), [Row("T", "Ranks 2, 8 B", 0.5)])

    def test_a_page_without_ratios_is_refused(self) -> None:
        self.assertRaises(RunError, draw, "| Size | byway |\n|---|---|\n| 8 B | 2.00 |")

    def test_the_manuals_chart_is_of_its_tables(self) -> None:
        page, chart = (DOCS / name for name in ("performance.md", "performance.svg"))
        hint = "run: benches/compare --chart docs/performance.md"
        self.assertTrue(draw(page.read_text("utf-8")) == chart.read_text("utf-8"), hint)
