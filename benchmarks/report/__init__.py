"""Writes the tables and plots of the manual and the README from benchmarks/results/*.json.

A page names what goes where. Between `<!-- report: module.function -->` and `<!-- end -->`
stands what that function of this package returns: Markdown, or a Matplotlib figure, which is saved
as docs/function.png with the function's docstring as its description.
"""
