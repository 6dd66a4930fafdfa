"""`python -m benchmarks`, and the budget of the rows that it measures."""

import sys

import pytest

from benchmarks import __main__ as command
from benchmarks import harness


def test_every_saved_row_names_its_commit():
    for path in harness.RESULTS.glob("*.json"):
        for key, row in harness.load(path).items():
            assert row["record"]["commit"], (path.name, key)


def test_our_recorded_rows_are_within_the_budget():
    hours = sum(map(command.recorded_hours, command.our_records().values()))
    assert 0 < hours < command.BUDGET_HOURS, "See `python -m benchmarks --cost`."


def test_a_rerun_skips_kept_tables_and_goes_on_after_a_failure(tmp_path, monkeypatch, capfd):
    def row(seconds, kept=False):
        return {"record": {"cpu_seconds": seconds, "kept": kept}}

    tables = {
        "broken": {"untimed": row(None)},
        "mixed": {"ours": row(1800), "peer": row(7200, kept=True)},
        "paper": {"table": row(7200, kept=True)},
    }
    package = tmp_path / "benchmarks"
    (package / "results").mkdir(parents=True)
    for name, rows in tables.items():
        harness.save(package / f"results/{name}.json", rows)
        script = f"import sys; print('ran {name}', *sys.argv[1:]); sys.exit({name == 'broken'})"
        (package / f"{name}.py").write_text(script)
    (package / "__init__.py").touch()
    monkeypatch.setattr(harness, "ROOT", tmp_path)
    monkeypatch.setattr(harness, "RESULTS", package / "results")
    monkeypatch.setattr(sys, "argv", ["benchmarks"])

    with pytest.raises(SystemExit, match="Failed: broken."):
        command.main()
    lines = capfd.readouterr().out.splitlines()
    runs = [line for line in lines if line.startswith("ran")]
    assert runs == ["ran broken --fresh", "ran mixed --fresh"]
    assert lines[-2].split() == ["all", "2", "1", "0.50"]
