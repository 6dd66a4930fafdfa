"""What the benchmarks on images share: the data, the networks, and judging a hardened model."""

import gzip
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import keras
import mnist_data
import numpy as np
from keras import layers, ops
from mnist_data import Digits
from mnist_model import large_cnn, small_cnn
from mnist_tasks import Task

from keras_nsr._core.failure import refusing_nothing

Network: TypeAlias = Callable[[], list[keras.Layer]]

FASHION = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))
CHECKED_ROWS = 200  # of each length


@cache
def load(name: str) -> tuple[Digits, Digits]:
    """The training and test images of `"MNIST"`, its `"sample"`, or `"Fashion-MNIST"`."""
    if name == "Fashion-MNIST":
        return _fashion("train"), _fashion("t10k")
    prepared = None if name == "sample" else mnist_data.find()
    if name == "MNIST" and not prepared:
        raise SystemExit("The full MNIST is not there. Run mnist_compare.py with --download.")
    return mnist_data.read(prepared)


def _fashion(part: str) -> Digits:
    def numbers(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, "uint8", offset=header)

    images = numbers("images-idx3", 16).reshape(-1, 28, 28, 1).astype("float32") / 255
    return Digits(images, numbers("labels-idx1", 8).astype(int))


def lenet(dropout: float = 0.0) -> list[keras.Layer]:
    """That of the published figures for addition."""
    return [
        layers.Conv2D(6, 5),
        layers.MaxPooling2D(),
        layers.ReLU(),
        layers.Conv2D(16, 5),
        layers.MaxPooling2D(),
        layers.ReLU(),
        layers.Flatten(),
        layers.Dropout(dropout),
        layers.Dense(120, "relu"),
        layers.Dense(84, "relu"),
    ]


def nsil_cnn() -> list[keras.Layer]:
    """That of the published figures for the sum of a sequence."""
    return [
        layers.Conv2D(32, 3, activation="relu"),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Dropout(0.25),
        layers.Flatten(),
        layers.Dense(128, "relu"),
    ]


def distortions() -> list[keras.Layer]:
    """In training, these turn, zoom and shift each image a little."""
    return [
        layers.RandomRotation(0.03, fill_mode="constant"),
        layers.RandomZoom(0.12, 0.12, fill_mode="constant"),
        layers.RandomTranslation(0.07, 0.07, fill_mode="constant"),
    ]


def augmented_cnn() -> list[keras.Layer]:
    return [*distortions(), *small_cnn()]


class Distortion(keras.Layer):
    """About what `distortions` do, and a shear, in one pass over each image."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, images: Any, training: bool = False) -> Any:
        if not training:
            return images
        noise = keras.random.uniform((ops.shape(images)[0], 2, 3), -1, 1, seed=self.seed_generator)
        linear = ops.eye(2) + 0.15 * noise[..., :2]
        center = (images.shape[1] - 1) / 2
        shift = center - center * ops.sum(linear, axis=-1, keepdims=True) + 2 * noise[..., 2:]
        affine = ops.reshape(ops.concatenate([linear, shift], axis=-1), (-1, 6))
        return ops.image.affine_transform(images, ops.pad(affine, [(0, 0), (0, 2)]))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


def best_cnn() -> list[keras.Layer]:
    return [Distortion(), *large_cnn()]


class Reader:
    """What a hardened model of `mnist_programs.build` makes of some labelled images.

    Attributes:
        symbols: For each image, the symbol or the number that is read.
        usual: For each digit, the commonest of those.
    """

    def __init__(self, exact: keras.Model, task: Task, data: Digits) -> None:
        self._task, self._digits = task, data.digits
        reader = exact.get_layer("digit")
        self._program = keras.Model([reader.input, exact.inputs[1]], exact.output)
        network = keras.Model(exact.inputs[0], reader.input)
        images = data.images.reshape(-1, 1, *task.step, 28, 28, 1)
        features = network.predict(images, 250, verbose=0)
        outputs = keras.ops.convert_to_numpy(reader(features))
        self._features = features.reshape(len(data.digits), -1)
        self.symbols = (outputs.argmax(axis=-1) if task.classes else outputs).ravel()
        self.usual = np.array([_commonest(self.symbols[data.digits == d]) for d in range(10)])

    def share_right(self) -> float:
        """Of the images, if each symbol stands for its commonest digit."""
        groups = (self._digits[self.symbols == symbol] for symbol in np.unique(self.symbols))
        return sum(int(np.bincount(group).max()) for group in groups) / len(self._digits)

    def answers(self, chosen: np.ndarray) -> np.ndarray:
        """For these sequences of image indices. A refused row gets NaN."""
        with refusing_nothing():
            outputs = self._program([self._features[chosen], np.ones(chosen.shape[:2], bool)])
        outputs = keras.ops.convert_to_numpy(outputs)
        answers = outputs.argmax(axis=-1) if self._task.classes else outputs[:, 0]
        answers = answers.astype("float64")
        answers[np.isnan(outputs).reshape(len(chosen), -1).any(axis=1)] = np.nan
        return answers

    def truth(self, chosen: np.ndarray) -> np.ndarray:
        return np.array([self._task.answer(digits) for digits in self._digits[chosen]])

    def is_exact(self, lengths: tuple[int, ...]) -> bool:
        """On one image of each digit that gets that digit's usual symbol."""
        is_usual = self.symbols == self.usual[self._digits]
        images = np.array([np.argmax(is_usual & (self._digits == d)) for d in range(10)])
        rng = np.random.default_rng(0)
        trials = (images[hard_digits(self._task, length, rng)] for length in lengths)
        return all(np.array_equal(self.answers(rows), self.truth(rows)) for rows in trials)


def _commonest(symbols: np.ndarray) -> float:
    distinct, counts = np.unique(symbols, return_counts=True)
    return distinct[counts.argmax()]


def hard_digits(task: Task, length: int, rng: np.random.Generator) -> np.ndarray:
    """Each row has its own range of digits, as uniform ones have 9 for their maximum.

    In half the rows, two numbers agree from some place on, so that a low digit decides.
    """
    shape = (CHECKED_ROWS, length, *task.step)
    ends = np.sort(rng.integers(10, size=(2, CHECKED_ROWS, *[1] * (len(shape) - 1))), axis=0)
    ends[0, ::4], ends[1, ::4] = 0, 9
    digits = rng.integers(ends[0], ends[1] + 1, shape)
    if task.step:
        agrees = np.arange(length) >= rng.integers(2 * length, size=(CHECKED_ROWS, 1))
        digits[agrees, 1] = digits[agrees, 0]
    return digits
