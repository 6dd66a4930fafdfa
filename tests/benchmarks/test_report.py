"""The generator of docs/results.md and docs/papers.md."""

import json

import pytest

from benchmarks.report import tables
from benchmarks.report.page import DOCS, PAGES, render

TEXT = "".join(page.read_text("utf-8") for page in PAGES)


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    return tmp_path


def test_without_results_every_block_says_so(results):
    text, plots = render(TEXT)
    assert not plots and text.count("-->\n\nNot run.\n") == TEXT.count("<!-- report:") > 0


def test_a_block_is_replaced_and_the_prose_is_kept(results):
    (results / "comparisons.json").write_text(json.dumps({"> int64": {"solved": 7, "seeds": 9}}))
    text, _ = render("Before\n<!-- report: comparisons.solved -->\nstale\n<!-- end -->\nAfter")
    assert text.startswith("Before\n") and text.endswith("\nAfter") and "stale" not in text
    assert "| int64 | 1e15 | 7/9 | not run |" in text
    assert render(text)[0] == text


def test_the_pages_are_current():
    text, plots = render(TEXT)
    assert text == TEXT, "Run `python -m benchmarks.report`."
    assert all((DOCS / name).exists() for name in plots)
