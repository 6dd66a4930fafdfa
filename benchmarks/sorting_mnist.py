"""Four-digit MNIST numbers, ordered by `NSRSort` and by diffsort behind the same CNN.

It needs all of MNIST in the TensorFlow Datasets folder, and diffsort the `baselines` extra.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import mnist_numbers
import numpy as np
import tensorflow as tf
from keras import layers, ops
from mnist_data import Digits
from mnist_model import small_cnn
from mnist_numbers import DIGITS, IMAGE, EachRow, Sets, draw_sets

import keras_nsr
from benchmarks import harness
from benchmarks.images import Distortion, load

STEPS, TEST_SETS = 5000, 1000
STEEPNESSES = (0.2, 2, 20, 200)
VALIDATION = 10_000  # the last training images, on which the steepness is chosen

Ranker = Callable[[np.ndarray], np.ndarray]  # from sets of images to ranks


def trained(model: keras.Model, loss: Any, sets: Sets, steps: int) -> keras.Model:
    model.compile(mnist_numbers.optimizer(steps), loss)
    keras_nsr.train(model, sets, steps=steps, verbose=0)
    return model


def by_scores(model: keras.Model) -> Ranker:
    scorer = keras.Model(model.input, model.get_layer("each").output)
    return lambda sets: scorer.predict(sets, verbose=0)[..., 0].argsort().argsort()


def ours(sets: Sets, steps: int) -> Ranker:
    model = trained(mnist_numbers.build(), "sparse_categorical_crossentropy", sets, steps)
    exact = keras_nsr.harden(model, sets[0][0])
    return lambda images: exact.predict(images, verbose=0).argmax(axis=-1)


def with_diffsort(steepness: float, sets: Sets, steps: int) -> Ranker:
    """Its odd-even network and Cauchy's law, under its authors' loss."""
    import diffsort
    import torch

    sorter = diffsort.DiffSortNet("odd_even", sets.size, steepness=steepness)

    def loss_and_gradient(scores: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        leaf, truth = torch.tensor(scores, requires_grad=True), torch.eye(sets.size)[ranks.copy()]
        loss = torch.nn.functional.binary_cross_entropy(sorter(leaf)[1].clamp(0, 1), truth)
        loss.backward()
        return loss.detach().numpy(), leaf.grad.numpy()

    def loss(ranks: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        scores = tf.reshape(scores, (-1, sets.size))
        operands = [tf.stop_gradient(scores), tf.cast(ranks, "int64")]
        value, gradient = tf.numpy_function(loss_and_gradient, operands, [tf.float32] * 2)
        return tf.reshape(value + tf.reduce_sum(gradient * (scores - operands[0])), ())

    images = keras.Input((None, *IMAGE))
    model = keras.Model(images, EachRow(mnist_numbers.scorer(), name="each")(images))
    return by_scores(trained(model, loss, sets, steps))


def digit_by_digit(sets: Sets, steps: int) -> Ranker:
    """`Symbols` reads each digit, and an automaton compares two numbers, lowest digit first."""
    symbols = keras_nsr.Symbols()
    pairs = keras.Input((2 * DIGITS * symbols.count,))
    columns = ops.swapaxes(ops.reshape(pairs, (-1, 2, DIGITS, symbols.count)), 1, 2)
    verdicts = layers.RNN(keras_nsr.AutomatonCell(2, states=8))(ops.flip(columns, axis=1))
    sort = keras_nsr.NSRSort(comparator=keras.Model(pairs, verdicts[:, 1:]), output="ranks")

    images = keras.Input((sets.size, *IMAGE))
    digits = ops.swapaxes(ops.reshape(images, (-1, sets.size, 28, DIGITS, 28, 1)), 2, 3)
    cnn = keras.Sequential([keras.Input((28, 28, 1)), Distortion(), *small_cnn()])
    features = EachRow(cnn)(ops.reshape(digits, (-1, sets.size * DIGITS, 28, 28, 1)))
    rows = ops.reshape(symbols(features), (-1, sets.size, DIGITS * symbols.count))
    model = trained(keras.Model(images, sort(rows)), "sparse_categorical_crossentropy", sets, steps)
    exact = keras_nsr.harden(model, draw_sets(sets.data, 1000, sets.size, sets.rng)[0])

    def ranks(images: np.ndarray) -> np.ndarray:
        """A set that is refused gets none."""
        try:
            return exact.predict(images, verbose=0).argmax(axis=-1)
        except ValueError:
            if len(images) == 1:
                return np.full(images.shape[:2], -1)
            return np.concatenate([ranks(half) for half in np.array_split(images, 2)])

    return ranks


def row(
    learn: Callable[[Sets, int], Ranker],
    data: tuple[Digits, Digits],
    size: int,
    steps: int,
    seed: int,
) -> dict[str, Any]:
    keras.utils.set_random_seed(seed)
    began = time.process_time()
    ranker = learn(Sets(data[0], size, np.random.default_rng(seed)), steps)
    seconds = round(time.process_time() - began, 1)
    images, ranks = draw_sets(data[1], TEST_SETS, size, np.random.default_rng(0))
    is_right = ranker(images) == ranks
    shares = {"sets": is_right.all(axis=1).mean(), "numbers": is_right.mean()}
    return {name: round(100 * float(share), 2) for name, share in shares.items()} | {
        "seconds": seconds
    }


def with_validation(training: Digits) -> tuple[Digits, Digits]:
    first, last = (
        Digits(*(part[rows] for part in training)) for rows in np.s_[:-VALIDATION, -VALIDATION:]
    )
    return first, last


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)
    results = harness.Results("sorting_mnist", __doc__)
    data = load("sample" if results.quick else "MNIST")
    steps = 100 if results.quick else STEPS

    def measure(name: str, learn: Any, size: int) -> None:
        for seed in results.seeds(3):
            results.measure(
                f"{name}, {size}, seed {seed}", row, learn, data, size, steps, seed, kept=True
            )

    measure("digit by digit", digit_by_digit, 5)
    for size in (5, 15):
        measure("ours", ours, size)
        trials = {s: f"tuning, {size}, steepness {s}" for s in STEEPNESSES if results.saves}
        for steepness, key in trials.items():
            learn = partial(with_diffsort, steepness)
            results.measure(key, row, learn, with_validation(data[0]), size, steps, 0, kept=True)
        saved = harness.load(results.path)
        if trials and all(key in saved for key in trials.values()):
            best = max(trials, key=lambda steepness: saved[trials[steepness]]["numbers"])
            measure("diffsort", partial(with_diffsort, best), size)
