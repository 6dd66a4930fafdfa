"""Table 4: four heads compare the digits that one CNN reads, from the comparison label alone.

It needs MNIST in the TensorFlow Datasets folder (see examples/mnist_compare.py --download).
"""

import os

os.environ["KERAS_BACKEND"] = "tensorflow"  # its convolutions are three times as fast on a CPU

import sys
import time
from collections.abc import Iterator
from typing import Any

import keras
import mnist_data
import numpy as np
from keras import layers, ops

from benchmarks.harness import Results
from benchmarks.paper.comparators import comparator
from keras_nsr.training.callbacks import scheduled_layers

HEADS = ("MLP", "NALU", "NAU", "NSR")
BATCH = {">": 50, "==": 100}
IMAGES = 30_000  # seen in training: half an epoch


def build(head: str, batch: int) -> keras.Model:
    """From a batch of images to a probability for each pair. Each image is read only once."""
    digits = keras.initializers.Constant(np.arange(10.0)[:, None])
    reader = [  # the CNN of PyTorch's MNIST example
        layers.Rescaling(1 / 0.3081, -0.1307 / 0.3081),
        layers.Conv2D(32, 3, activation="relu"),
        layers.Conv2D(64, 3),
        layers.MaxPooling2D(),
        layers.Dropout(0.25),
        layers.Flatten(),
        layers.Dense(128, "relu"),
        layers.Dropout(0.5),
        layers.Dense(10, "softmax"),
        layers.Dense(1, use_bias=False, kernel_initializer=digits, trainable=False),
    ]
    images = keras.Input((28, 28, 1), batch_size=batch)
    numbers = ops.repeat(keras.Sequential(reader)(images)[:, None], batch, axis=1)
    pairs = ops.concatenate([numbers, ops.swapaxes(numbers, 0, 1)], axis=-1)
    return keras.Model(images, comparator(head, True, resolution=0.1)(pairs))


def pairs(comparison: str, digits: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Every pair's label, and how often the pair counts.

    For `>` each pair counts once. For `==` each equal pair does, and brings one unequal pair.
    """
    later = np.triu(np.ones((len(digits),) * 2), 1)
    if comparison == ">":
        return digits[:, None] > digits, later
    equal = digits[:, None] == digits
    counts = later * equal
    unequal = ~equal / (~equal).sum(axis=1, keepdims=True)
    return equal, counts + rng.multinomial(counts.sum(axis=1).astype(int), unequal)


def batches(
    data: mnist_data.Digits, comparison: str, images: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, ...]]:
    for rows in rng.permutation(len(data.digits))[:images].reshape(-1, BATCH[comparison]):
        labels, counts = pairs(comparison, data.digits[rows], rng)
        yield data.images[rows], labels[..., None].astype("float32"), counts / counts.mean()


def set_schedules(model: keras.Model, progress: float) -> None:
    for layer in scheduled_layers(model):
        layer.schedule(progress)


def score(model: keras.Model, test: mnist_data.Digits, comparison: str, images: int) -> float:
    """The percentage of the test pairs that the model gets right."""
    right = []
    for x, y, counts in batches(test, comparison, images, np.random.default_rng(0)):
        says = model.predict_on_batch(x)[..., 0] > 0.5
        right.append(np.average(says == y[..., 0], weights=counts))
    return 100 * float(np.mean(right))


def accuracy(
    data: list[mnist_data.Digits], head: str, comparison: str, seed: int, images: int
) -> dict[str, Any]:
    start, (training, test) = time.process_time(), data
    keras.utils.set_random_seed(seed)
    model, steps = build(head, BATCH[comparison]), images // BATCH[comparison]
    model.compile(keras.optimizers.Adam(epsilon=1e-8), "mae")
    # Not `fit`, whose wrapping of a generator slows the whole process's memory allocation down.
    bar = keras.utils.Progbar(steps, verbose=int(sys.stdout.isatty()))
    for step, batch in enumerate(
        batches(training, comparison, images, np.random.default_rng(seed))
    ):
        set_schedules(model, step / steps)
        model.train_on_batch(*batch)
        bar.add(1)
    set_schedules(model, 1.0)
    percent = score(model, test, comparison, images)
    budget = {"steps": steps, "cpu_seconds": round(time.process_time() - start)}
    return {"accuracy": round(percent, 2), **budget}


if __name__ == "__main__":
    results = Results("paper_table4", __doc__)
    data = mnist_data.load()
    if len(data[0].digits) < IMAGES and not results.quick:
        raise SystemExit("The full MNIST is not there. Run the example with --download.")
    for seed in results.seeds(2):
        for comparison in BATCH:
            for head in HEADS[-1:] if results.quick else HEADS:
                key, images = f"{head} {comparison} seed {seed}", 200 if results.quick else IMAGES
                results.measure(key, accuracy, data, head, comparison, seed, images)
