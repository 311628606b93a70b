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
TABLE = Table("name", "<A> & `B`, µs", (), {8: 1.5, 1024: 1.5}, (Ucx("peer"),))
COLUMNS = {
    "peer": Column([{8: Sample(4, None), 1024: Sample(1, None)}]),
    "byway": Column([{8: Sample(1, "shm"), 1024: Sample(2, "shm")}]),
}


class Chart(unittest.TestCase):
    def test_each_row_is_a_dot_on_a_logarithmic_scale(self) -> None:
        page = comparison(TABLE, COLUMNS).text
        expected = [Row("<A> & B", "8 B", 4, True), Row("<A> & B", "1 KiB", 0.5, False)]
        self.assertEqual(list(rows(page)), expected)
        image = ElementTree.fromstring(draw(page))
        texts = {text.text: text.get("x") for text in image.findall("{*}text")}
        dots = {dot[0].text: dot.get("cx") for dot in image.findall("{*}circle")}
        self.assertIn("<A> & B", texts)
        self.assertEqual((dots["8 B: 4.0"], dots["1 KiB: 0.5"]), (texts["4"], texts["0.5"]))

    def test_a_page_without_ratios_is_refused(self) -> None:
        self.assertRaises(RunError, draw, "| Size | Ratio |\n|---|---|\n| 8 B | 2 |")

    def test_the_manuals_chart_is_of_its_tables(self) -> None:
        page, chart = (DOCS / name for name in ("performance.md", "performance.svg"))
        hint = "run: benches/compare --chart docs/performance.md"
        self.assertTrue(draw(page.read_text("utf-8")) == chart.read_text("utf-8"), hint)
