import keras
import numpy as np
import pytest
from complexity import plot_heads, plot_steps
from helpers import ROOT, python
from matplotlib.figure import Figure

import keras_nsr


def test_the_plots():
    steps = {n: n + 1 for n in range(4, 8)}
    model = keras.saving.load_model(ROOT / "saved_models/complexity_add.keras")
    fit = keras_nsr.fit_complexity(list(steps), list(steps.values()))
    result = keras_nsr.Estimate(steps, fit, model=model, checked_up_to=1000)
    left, right = Figure().subplots(1, 2)
    plot_steps(left, result)
    plot_heads(right, result, [[1, 2, 3], [4, 5, 6]])
    assert left.lines[0].get_label() == "n + 1"
    assert right.lines[-1].get_ydata().round().tolist() == [0, 1, 2, 3]


def test_no_law_is_drawn_for_a_machine_that_fails_on_longer_inputs():
    axes = Figure().subplots()
    plot_steps(axes, keras_nsr.Estimate({4: 7, 5: 9}, checked_up_to=5, failed_at=10))
    assert [line.get_label() for line in axes.lines] == ["counted; no law, as it fails at n = 10"]


@pytest.mark.slow
def test_the_script(tmp_path):
    output = python("examples/complexity.py", "--task", "pool", "--out", tmp_path).stdout
    assert "As a rule:" in output and "O(n): n + 1" in output and "n = 1000." in output
    assert {path.name for path in tmp_path.iterdir()} == {"pool.png", "pool.keras"}


@pytest.mark.slow
def test_the_script_learns_to_sort_any_numbers(tmp_path):
    output = python("examples/complexity.py", "--task", "sort", "--out", tmp_path).stdout
    assert "out1 gets out2" in output and "O(n**2)" in output and "Quicksort" in output
    model = keras.saving.load_model(tmp_path / "sort.keras")
    assert model.predict_on_batch(np.array([[[1e15 + 1, -0.5, 1e15]]])).tolist() == [
        [-0.5, 1e15, 1e15 + 1]
    ]
