"""The picture that mnist_compare.py draws."""

from pathlib import Path

import keras
import numpy as np
from keras import ops
from matplotlib.figure import Figure, SubFigure
from mnist_data import TRUTH, Digits


def draw(model: keras.Model, test: Digits, task: str, path: Path) -> None:
    """Left: the numbers learned for each digit. Right: held-out pairs with their verdicts."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subfigures(1, 2)
    _draw_numbers(left, model, test)
    _draw_pairs(right, model, test, task)
    figure.savefig(path, dpi=100)


def _draw_numbers(figure: SubFigure, model: keras.Model, test: Digits) -> None:
    numbers = model.get_layer("reader").predict(test.images, batch_size=500, verbose=0)
    by_digit = [numbers[test.digits == digit] for digit in range(10)]
    axes = figure.subplots()
    if numbers.shape[1] == 1:
        highest, flip = int(numbers.max()), _counts_down(model)
        shown = [highest - n[:, 0] if flip else n[:, 0] for n in by_digit]
        axes.boxplot(shown, positions=range(10), flierprops={"marker": "."})
        label = f"{highest} − learned number" if flip else "learned number"
        axes.set(xlabel="digit", ylabel=label, yticks=range(highest + 1))
        note = "Oriented for display: comparisons fix the order, not its direction"
        axes.set_title(note, fontsize=9)
    else:
        figure.colorbar(axes.imshow(np.array([np.median(n, axis=0) for n in by_digit]).T))
        axes.set(xlabel="digit", ylabel="learned number (median of each)", xticks=range(10))
    figure.suptitle("What the CNN reads, never having seen a digit label")


def _counts_down(model: keras.Model) -> bool:
    """Whether the NSR takes the lower number for the greater digit, which works just as well."""
    pairs = np.array([[0, 1], [1, 0]], "float32")
    low_wins, high_wins = ops.convert_to_numpy(model.get_layer("nsr")(pairs))[:, 0]
    return bool(low_wins > high_wins)


def _draw_pairs(figure: SubFigure, model: keras.Model, test: Digits, task: str) -> None:
    rng = np.random.default_rng(0)
    symbol, truth = {"gt": ">", "eq": "="}[task], TRUTH[task]
    pairs = rng.integers(len(test.digits), size=(1000, 2))
    holds = truth(*test.digits[pairs].T)
    first, second = rng.permutation(np.concatenate([pairs[holds][:6], pairs[~holds][:6]])).T
    verdicts = ops.convert_to_numpy(model([test.images[first], test.images[second]]))[:, 0] > 0.5
    for axes, i, j, says in zip(figure.subplots(4, 3).flat, first, second, verdicts, strict=True):
        axes.imshow(np.hstack([test.images[i], test.images[j]]), cmap="gray_r")
        correct = says == truth(test.digits[i], test.digits[j])
        title = ("yes" if says else "no") + ("" if correct else " (wrong)")
        axes.set_title(title, color="darkgreen" if correct else "red", fontsize=10)
        axes.set(xticks=[], yticks=[])
    figure.suptitle(f"left {symbol} right?")
