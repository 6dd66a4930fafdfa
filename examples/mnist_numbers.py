"""The data, the model and the picture of mnist_sort.py."""

from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from matplotlib.figure import Figure
from mnist_data import Digits
from mnist_model import small_cnn

import keras_nsr

DIGITS = 4
IMAGE = (28, 28 * DIGITS, 1)
NUMBERS_PER_BATCH = 60


def draw_sets(
    data: Digits, count: int, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """So many sets of `size` images of numbers, and the rank of each in its set."""
    chosen = rng.integers(len(data.digits), size=(count, size, DIGITS))
    images = np.concatenate(np.moveaxis(data.images[chosen], 2, 0), axis=3)
    numbers = data.digits[chosen] @ 10 ** np.arange(DIGITS)[::-1]
    return images, numbers.argsort(axis=1, kind="stable").argsort(axis=1)


class Sets(keras.utils.PyDataset):
    """Batches of new sets, without an end."""

    num_batches = None

    def __init__(self, data: Digits, size: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.data, self.size, self.rng = data, size, rng

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return draw_sets(self.data, max(1, NUMBERS_PER_BATCH // self.size), self.size, self.rng)


def scorer() -> keras.Model:
    """From the image of a number to one score."""
    return keras.Sequential([keras.Input(IMAGE), *small_cnn(), layers.Dense(1)], name="scorer")


def build() -> keras.Model:
    """From a set of images to each one's probability of each place."""
    sets = keras.Input((None, *IMAGE))
    scores = EachRow(scorer(), name="each")(sets)
    return keras.Model(sets, keras_nsr.NSRSort(output="ranks")(scores))


class EachRow(layers.TimeDistributed):
    """It reads all the images of a batch at once, where `TimeDistributed` takes them in turn."""

    def call(self, inputs: keras.KerasTensor, training: bool | None = None) -> keras.KerasTensor:
        outputs = self.layer(ops.reshape(inputs, (-1, *inputs.shape[2:])), training=training)
        return ops.reshape(outputs, (*ops.shape(inputs)[:2], outputs.shape[-1]))


def optimizer(steps: int, rate: float = 6e-3) -> keras.Optimizer:
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps, warmup_target=rate, warmup_steps=steps // 20
    )
    return keras.optimizers.Adam(schedule, beta_2=0.99)


def plot(sets: np.ndarray, found: np.ndarray, ranks: np.ndarray, path: Path) -> None:
    """A row for each set, in the order that was found. A misplaced number is red."""
    count, size = sets.shape[:2]
    figure = Figure(figsize=(1.6 * size, 0.5 * count), layout="constrained")
    for row, axes in enumerate(figure.subplots(count, size, squeeze=False)):
        for axis, index in zip(axes, found[row].argsort(), strict=True):
            is_right = found[row, index] == ranks[row, index]
            axis.imshow(sets[row, index, ..., 0], cmap="Greys" if is_right else "Reds")
            axis.set_axis_off()
    figure.savefig(path, dpi=120)
