"""Runs the Python in each page. A comment after a `print` is what it must print."""

import inspect
import json
import re

import pytest
from helpers import ROOT, needs_tf_gnn

import keras_nsr

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("saved_models/*.md")])
OTHER_LANGUAGES = {"c", "sh", "sql", "text"}
NOTEBOOK = ROOT / "docs/guide.ipynb"


def name_of(page):
    return str(page.relative_to(ROOT))


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def check_what_is_printed(code, name, capsys):
    exec(compile(code, name, "exec"), {})
    printed, expected = capsys.readouterr().out.splitlines(), re.findall(r"  # (.*)", code)
    assert expected and set(expected) <= set(printed)


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=name_of)
@pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")
def test_snippets(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "".join(snippets(page))
    if "tensorflow_gnn" in code or "keras_nsr.gnn" in code:
        needs_tf_gnn()
    check_what_is_printed(code, page.name, capsys)


def test_ci_runs_the_snippets_of_every_page():
    """It leaves out what is `slow`. Make a costly snippet cheaper instead."""
    marks = {mark.name: mark for mark in test_snippets.pytestmark}
    assert marks.keys() == {"exhaustive", "parametrize", "filterwarnings"}
    assert marks["parametrize"].args[1] == [page for page in PAGES if snippets(page)]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_snippet_hides_in_another_kind_of_block(page):
    fences = re.findall(r"^[ \t>]*(?:```|~~~).*", page.read_text("utf-8"), re.MULTILINE)
    others = [fence for fence in fences[::2] if fence.removeprefix("```") not in OTHER_LANGUAGES]
    assert others == ["```python"] * len(snippets(page))


def code_cells():
    cells = json.loads(NOTEBOOK.read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def notebook_code():
    cells = [cell for cell in code_cells() if "install" not in cell["metadata"].get("tags", ())]
    return "".join("".join(cell["source"]) + "\n" for cell in cells)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
def test_the_notebook_runs(tmp_path, monkeypatch, capsys):
    from matplotlib import pyplot

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pyplot, "show", pyplot.close)
    check_what_is_printed(notebook_code(), NOTEBOOK.name, capsys)


def test_the_notebook_has_the_code_of_the_guide_and_no_outputs():
    for snippet in snippets(ROOT / "docs/index.md"):
        assert re.sub(r"\A(import .*\n+)+", "", snippet) in notebook_code()
    assert not any(cell["outputs"] or cell["execution_count"] for cell in code_cells())


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in keras_nsr.__all__ if not re.search(rf"`{name}\b", page)] == []


def test_each_public_function_says_what_it_returns_and_raises():
    functions = filter(inspect.isfunction, map(vars(keras_nsr).get, keras_nsr.__all__))
    for function in functions:
        returns_nothing = inspect.signature(function).return_annotation is None
        assert returns_nothing or "Returns:" in function.__doc__, function.__name__
        assert "Raises:" in function.__doc__, function.__name__


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
