"""Which rows the harness measures, and what it records of them."""

import shutil
import subprocess
import sys

import pytest

from benchmarks import harness

OLD = {"commit": "aaa", "dirty": False}
NEW = {"commit": "bbb", "dirty": False}
EDITED = {"commit": "aaa", "dirty": True}
UNKNOWN = {"commit": None, "dirty": None}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives `Results` as a command with these flags would, under this version of the code."""
    monkeypatch.setattr(harness, "RESULTS", tmp_path)

    def results(*flags, code=OLD):
        monkeypatch.setattr(sys, "argv", ["benchmark", *flags])
        monkeypatch.setattr(harness, "code_version", lambda: code)
        return harness.Results("table", None)

    return results


def measured(results):
    """Runs a benchmark of three rows, and names those that it measured."""
    keys = []

    def row(key):
        keys.append(key)
        return {"solved": 1}

    for key in ("first", "second", "peer"):
        results.measure(key, row, key, kept=key == "peer")
    return keys


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], []),
        (["--fresh"], ["first", "second"]),
        (["--fresh", "--only", "sec", "peer"], ["second"]),
        (["--redo-kept"], ["first", "second", "peer"]),
        (["--redo-kept", "--only", "peer"], ["peer"]),
    ],
)
def test_only_the_rows_asked_for_are_measured_again(start, flags, expected):
    assert measured(start()) == ["first", "second", "peer"]
    results = start(*flags, code=NEW)
    assert measured(results) == expected
    commits = {key: row["record"]["commit"] for key, row in harness.load(results.path).items()}
    assert commits == {key: "bbb" if key in expected else "aaa" for key in commits}
    assert len(commits) == 3


def test_a_stopped_rerun_loses_no_row_and_resumes(start):
    measured(start())
    results = start("--fresh", code=NEW)
    results.measure("first", dict)
    with pytest.raises(ZeroDivisionError):
        results.measure("second", lambda: 1 / 0)
    assert harness.load(results.path)["second"]["solved"] == 1
    assert measured(start("--fresh", code=NEW)) == ["second"]


@pytest.mark.parametrize(
    ("then", "now"), [(OLD, EDITED), (EDITED, OLD), (EDITED, EDITED), (UNKNOWN, UNKNOWN)]
)
def test_code_that_no_commit_holds_is_never_taken_for_the_same(start, then, now):
    measured(start(code=then))
    assert measured(start("--fresh", code=now)) == ["first", "second"]


@pytest.mark.parametrize("flag", ["--trial", "--quick"])
def test_a_trial_measures_every_row_and_saves_none(start, flag):
    measured(start())
    results = start(flag, code=NEW)
    before = results.path.read_text()
    assert measured(results) == ["first", "second", "peer"]
    assert results.path.read_text() == before


def test_more_than_ten_seeds_need_a_reason(start):
    assert start().seeds() == range(10)
    assert start().seeds(20, reason="the target is 19 of 20") == range(20)
    assert start("--trial").seeds() == range(3)
    with pytest.raises(ValueError, match="reason"):
        start("--quick").seeds(11)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not count a child's time")
def test_the_record_counts_the_time_of_children(start):
    def row():
        busy = "import time\nwhile time.process_time() < 0.4: pass"
        subprocess.run([sys.executable, "-c", busy], check=True)
        return {}

    results = start()
    results.measure("peer", row, kept=True)
    record = harness.load(results.path)["peer"]["record"]
    assert record.pop("cpu_seconds") >= 0.3
    assert record == {**OLD, "kept": True}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_version_follows_the_code_and_not_the_results(tmp_path, monkeypatch):
    def git(*arguments):
        author = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *author, *arguments], cwd=tmp_path, text=True)

    def commit():
        git("add", ".")
        git("commit", "-m", "Change")
        return git("rev-parse", "HEAD")[:10]

    monkeypatch.setattr(harness, "ROOT", tmp_path)
    (tmp_path / "benchmarks/results").mkdir(parents=True)
    script = tmp_path / "benchmarks/table.py"
    script.write_text("1")
    assert harness.code_version() == UNKNOWN

    git("init")
    first = commit()
    (tmp_path / "benchmarks/results/table.json").write_text("{}")
    assert harness.code_version() == {"commit": first, "dirty": False}
    commit()
    assert harness.code_version() == {"commit": first, "dirty": False}
    script.write_text("2")
    assert harness.code_version() == {"commit": first, "dirty": True}
