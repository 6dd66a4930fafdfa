"""Fills the marked blocks of a page."""

import importlib
import re
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.report.tables import NotRun

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [DOCS / "results.md", DOCS / "papers.md", DOCS.parent / "README.md"]
_BLOCK = re.compile(r"(<!-- report: (\w+)\.(\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def render(text: str) -> tuple[str, dict[str, Figure]]:
    """The page with every block made anew, and the plots that it shows, by file name."""
    plots = {}

    def fill(block: re.Match[str]) -> str:
        start, module, name, end = block.groups()
        function = getattr(importlib.import_module(f"benchmarks.report.{module}"), name)
        try:
            content = function()
        except NotRun:
            content = "Not run."
        if isinstance(content, Figure):
            plots[f"{name}.png"] = content
            content = f"![{function.__doc__}]({name}.png)"
        return f"{start}\n{content}\n\n{end}"

    return _BLOCK.sub(fill, text), plots
