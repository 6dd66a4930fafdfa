"""Trains the small models of the guide, and draws its three pictures into docs/."""

import argparse
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure

import keras_nsr
from benchmarks.harness import ROOT

ROWS, EPOCHS = 2_000, 60
GAPS = np.linspace(-8, 8, 161)


def trained(layers: list[keras.Layer], columns: int) -> tuple[keras.Model, np.ndarray]:
    """On whether the first of some integers from −10 to 9 is greater than the second."""
    x = np.random.default_rng(0).integers(-10, 10, (ROWS, columns))
    model = keras.Sequential([keras.Input((columns,), dtype="float64"), *layers])
    model.compile("adam", "binary_crossentropy", steps_per_execution=32)
    model.fit(x, x[:, 0] > x[:, 1], epochs=EPOCHS, verbose=0)
    return model, x


def mlp() -> list[keras.Layer]:
    return [keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")]


def boundaries() -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    models = {"An MLP": mlp(), "A RedundantNSR": [keras_nsr.RedundantNSR()]}
    for axes, (title, layers) in zip(panels, models.items(), strict=True):
        model, _ = trained(layers, columns=2)
        for b, style in [(0, "-"), (100, "--"), (1000, ":")]:
            pairs = np.column_stack([b + GAPS, np.full_like(GAPS, b)])
            axes.plot(GAPS, model.predict_on_batch(pairs), style, linewidth=2, label=f"b = {b:,}")
        axes.set(title=title, xlabel="a − b")
    panels[0].set(ylabel="P(a > b)")
    panels[1].legend()
    return figure


def register() -> Figure:
    figure = Figure(figsize=(5, 2.6), layout="constrained")
    axes, sign = figure.subplots(), np.tanh(GAPS)
    axes.plot(GAPS, sign, label="sign bit S")
    axes.plot(GAPS, 1 - 2 * sign**2, "--", label="zero bit Z")
    axes.set(xlabel="a − b")
    axes.legend()
    return figure


def hardening() -> Figure:
    """In each test row, `a` and `b` differ by 1, and the spare column is as large as they are."""
    soft, x = trained([keras_nsr.RedundantNSR()], columns=3)
    models = {"MLP": trained(mlp(), columns=3)[0], "NSR, as trained": soft}
    models["NSR, hardened"] = keras_nsr.harden(soft, x)

    rng, sizes = np.random.default_rng(1), 10 ** np.arange(1, 16)
    tests = [rng.integers(-size, size, (ROWS, 3)).astype("float64") for size in sizes]
    for rows in tests:
        rows[:, 0] = rows[:, 1] + rng.choice([-1, 1], ROWS)

    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    for name, model in models.items():
        says = [model.predict_on_batch(rows)[:, 0] > 0.5 for rows in tests]
        is_right = np.equal(says, [rows[:, 0] > rows[:, 1] for rows in tests])
        axes.semilogx(sizes, 100 * is_right.mean(axis=1), "o-", markersize=4, label=name)
    axes.set(xlabel="size of the numbers", ylabel="right, %")
    axes.legend()
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "docs", metavar="DIR")
    folder = parser.parse_args().out
    for draw in (boundaries, register, hardening):
        keras.utils.set_random_seed(0)
        draw().savefig(folder / f"{draw.__name__}.png", dpi=90)
