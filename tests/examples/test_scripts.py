import re

import pytest
from helpers import script


@pytest.mark.exhaustive
def test_compare():
    rows = [line.split() for line in script("examples/compare.py").splitlines()[2:]]
    assert [row[2:] for row in rows if row[1] == "NSR"] == [["100%"] * 8] * 6
    assert all(row[-1] != "100%" for row in rows if row[1] == "MLP")


@pytest.mark.exhaustive
def test_learn_rule():
    output = script("examples/learn_rule.py")
    assert "\nfavscr > undscr\n" in output and "Eq(billed, paid)" in output
    assert "100*expendA/(expendA + expendB)" in output and "A rule with 3 exceptions" in output
    assert all(f"\n{row} " in output for row in (17, 604, 1410, 77))
    assert "round(paid_in + 1.0025*prev_balance, 2)" in output and "with 1 exception" in output


@pytest.mark.slow
def test_mnist_programs(tmp_path):
    options = ("--task", "parity", "--steps", 300, "--out", tmp_path)
    output = script("examples/mnist_programs.py", *options)
    assert "a = digit(images)  # one of 2 symbols" in output and (tmp_path / "parity.png").exists()


@pytest.mark.slow
def test_mnist_sort(tmp_path):
    output = script("examples/mnist_sort.py", "--steps", 150, "--out", tmp_path)
    assert float(re.findall(r"right place: (.*)%", output)[0]) > 50  # by chance, 20
    assert (tmp_path / "sorted.png").exists()


@pytest.mark.slow
def test_piecewise(tmp_path):
    output = script("examples/piecewise.py", "--out", tmp_path)
    assert "1e9, hardened: 0\n" in output and (tmp_path / "errors.png").exists()


@pytest.mark.slow
def test_arithmetic():
    rows = [line.split("  ") for line in script("examples/arithmetic.py").splitlines()[-6:]]
    assert {"a - c", "0.37*b + 4", "a*c", "b/d"} <= {row[-1] for row in rows}
    assert all(float(row[-2]) < 1e-9 for row in rows)  # the hardened errors


@pytest.mark.slow
def test_sequences(tmp_path):
    output = script("examples/sequences.py", "--out", tmp_path)
    assert output.count("to 1e6: 0;") == 4 and (tmp_path / "errors.png").exists()


@pytest.mark.slow
def test_programs(tmp_path):
    output = script("examples/programs.py", "--task", "queue", "--out", tmp_path)
    errors = [line.split()[-2:] for line in output.splitlines() if "items up to" in line]
    assert [ours for ours, _ in errors] == ["0"] * 3 and float(errors[-1][1]) > 1e6
    assert "Max(0, " in output and (tmp_path / "programs.png").exists()
