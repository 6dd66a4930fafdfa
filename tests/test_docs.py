"""Runs the Python in each page. A comment after a `print` is what it must print."""

import inspect
import re

import pytest
from helpers import ROOT, needs_tf_gnn

import keras_nsr

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]
SLOW = ("programs.md", "complexity.md")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            p, marks=pytest.mark.slow if p.name in SLOW else pytest.mark.exhaustive, id=p.name
        )
        for p in PAGES
    ],
)
@pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")
def test_snippets(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    if "tensorflow_gnn" in code or "keras_nsr.gnn" in code:
        needs_tf_gnn()
    exec(compile(code, page.name, "exec"), {})
    printed, expected = capsys.readouterr().out.splitlines(), re.findall(r"  # (.*)", code)
    assert expected and set(expected) <= set(printed)


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in keras_nsr.__all__ if not re.search(rf"`{name}\b", page)] == []


def test_each_public_function_says_what_it_returns_and_raises():
    functions = filter(inspect.isfunction, map(vars(keras_nsr).get, keras_nsr.__all__))
    for function in functions:
        returns_nothing = inspect.signature(function).return_annotation is None
        assert returns_nothing or "Returns:" in function.__doc__, function.__name__
        assert "Raises:" in function.__doc__, function.__name__


@pytest.mark.parametrize(
    "page",
    sorted([*ROOT.glob("*.md"), *ROOT.glob("[ds]*/*.md")]),
    ids=lambda p: str(p.relative_to(ROOT)),
)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
