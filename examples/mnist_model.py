"""The model that mnist_compare.py trains: a CNN reads each image, and an NSR compares them."""

import math
import sys
from itertools import islice

import keras
import numpy as np
from keras import KerasTensor, layers, ops
from mnist_data import BATCH, TRUTH, Digits, batches

import keras_nsr

CODE = 16  # numbers per image for `eq`, where a single one is too crowded
LEVELS = np.linspace(0, 9, 20, dtype="float32")  # with only ten, two digits get stuck on one


def build(task: str, quick: bool = False, by_hand: bool = True) -> keras.Model:
    """From `[left, right]` images to the probability that the comparison holds.

    For `gt`, `quick` gives a smaller model, which learns from a few thousand images in seconds.
    For `eq`, `by_hand` starts each register on its own pair of numbers.
    """
    if task == "gt" and quick:
        scores = keras.Sequential([*small_cnn(), *_dense(len(LEVELS))], name="scores")
        # Sharpened to the likeliest level, as a number between two levels is wrong for both.
        reading = [scores, layers.Rescaling(1e4), *_choice_among(LEVELS)]
        nsr = keras_nsr.RedundantNSR(resolution=0.7, name="nsr")
    elif task == "gt":
        reading = [*_large_cnn(), *_dense(10), *_choice_among(np.arange(10.0))]
        nsr = keras_nsr.RedundantNSR(resolution=0.5, name="nsr")
    else:
        reading = [*_large_cnn(), *_dense(CODE), layers.Activation("tanh")]
        nsr = _set_by_hand() if by_hand else keras_nsr.RedundantNSR(redundancy=CODE, name="nsr")
    reader = keras.Sequential([keras.Input((28, 28, 1)), *reading], name="reader")
    left, right = (keras.Input((28, 28, 1), name=name) for name in ("left", "right"))
    return keras.Model([left, right], nsr(layers.Concatenate()([reader(left), reader(right)])))


def _set_by_hand() -> keras.Layer:
    """Register k starts on the k-th number of each image, and on its zero bit."""
    operands = 20 * np.eye(2 * CODE).reshape(2 * CODE, 2, CODE).transpose(1, 0, 2)
    return keras_nsr.RedundantNSR(
        redundancy=CODE,
        resolution=1.0,
        operand_initializer=keras.initializers.Constant(operands),
        kernel_initializer=keras.initializers.Constant(np.outer([0, 0.5], np.ones(CODE))),
        bias_initializer=keras.initializers.Constant(-CODE / 4),
        kernel_regularizer=None,
        name="nsr",
    )


def small_cnn() -> list[keras.Layer]:
    stack = []
    for filters, size, stride, pool in [(24, 5, 2, False), (32, 3, 1, True), (64, 3, 1, False)]:
        stack.append(layers.Conv2D(filters, size, stride, use_bias=False))
        if pool:
            stack.append(layers.MaxPooling2D())
        stack += [layers.BatchNormalization(momentum=0.9), layers.ReLU()]
    return [*stack, layers.Flatten(), *_dense(128, use_bias=False), layers.ReLU()]


def _large_cnn() -> list[keras.Layer]:
    stack = []
    for filters, size, stride in [(24, 5, 2), (48, 3, 1), (64, 3, 2), (96, 3, 1)]:
        padding = "same" if stride == 2 else "valid"
        stack.append(layers.Conv2D(filters, size, stride, padding, use_bias=False))
        stack += [layers.BatchNormalization(momentum=0.9), layers.ReLU()]
    return [*stack, layers.Flatten(), *_dense(128, use_bias=False), layers.ReLU()]


def _dense(units: int, use_bias: bool = True) -> list[keras.Layer]:
    """Normalised, which also stops all images from choosing one level."""
    return [layers.Dense(units, use_bias=use_bias), layers.BatchNormalization(momentum=0.9)]


def _choice_among(levels: np.ndarray) -> list[keras.Layer]:
    """From a score for each level to one number."""
    fixed = keras.initializers.Constant(levels[:, None])
    mean = layers.Dense(1, use_bias=False, kernel_initializer=fixed, trainable=False)
    return [layers.Softmax(), mean]


class AllPairs(keras.Model):
    """For training: reads each image of a batch once, and compares it with all the others."""

    def __init__(self, reader: keras.Model, nsr: keras.Layer) -> None:
        super().__init__()
        self.reader = reader
        self.nsr = nsr

    def call(self, images: KerasTensor, training: bool = False) -> KerasTensor:
        return self.compare(self.reader(images, training=training), BATCH)

    def compare(self, numbers: KerasTensor, count: int) -> KerasTensor:
        left = ops.repeat(numbers[:, None], count, axis=1)
        right = ops.swapaxes(left, 0, 1)
        return self.nsr(ops.concatenate([left, right], axis=-1))


class AllLevels(AllPairs):
    """Compares all pairs of levels, and weighs the verdicts by each image's chance of each level.

    The gradient then reaches the right level however far off it is, so fewer steps are needed.
    """

    def call(self, images: KerasTensor, training: bool = False) -> KerasTensor:
        chances = ops.softmax(self.reader(images, training=training))
        verdicts = self.compare(LEVELS[:, None], len(LEVELS))[..., 0]
        return (chances @ verdicts @ ops.transpose(chances))[..., None]


def fit(model: keras.Model, data: Digits, task: str, steps: int, seed: int) -> None:
    """Trains `model`'s layers inside a model that compares all the pairs in a batch."""
    reader, nsr = model.get_layer("reader"), model.get_layer("nsr")
    if reader.layers[0].name == "scores":  # the quick model
        trainer = AllLevels(reader.get_layer("scores"), nsr)
        peak_rate, warmup, decay, smoothing = 1.2e-2, 40, 0.1, 0.05
    else:
        trainer = AllPairs(reader, nsr)
        peak_rate, warmup, decay, smoothing = 6e-3, 100, 0.05, 0.0
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps, warmup_target=peak_rate, warmup_steps=warmup
    )
    optimizer = keras.optimizers.AdamW(rate, weight_decay=decay)
    optimizer.exclude_from_weight_decay(nsr.weights, ["gamma", "beta"])
    trainer.compile(optimizer, keras.losses.BinaryCrossentropy(label_smoothing=smoothing))

    # Not `trainer.fit`: given a generator, TensorFlow 2.22 changes malloc's settings for the whole
    # process, and page faults then take most of each step.
    bar = keras.utils.Progbar(steps)
    for step, batch in enumerate(islice(batches(data, task, seed), steps), start=1):
        loss = trainer.train_on_batch(*batch)
        if sys.stdout.isatty():
            bar.update(step, [("loss", loss)])
        elif step % math.ceil(steps / 10) == 0:
            print(f"Step {step:,} of {steps:,}: loss {loss:.3f}", flush=True)


def accuracy(model: keras.Model, test: Digits, task: str) -> float:
    """Pairs each image with 100 others. For `eq`, equal and unequal pairs count half each."""
    order = np.random.default_rng(0).permutation(len(test.digits))
    first = np.tile(order, 100)
    second = np.concatenate([np.roll(order, step) for step in range(1, 101)])
    numbers = model.get_layer("reader").predict(test.images, batch_size=500, verbose=0)
    says = [
        ops.convert_to_numpy(model.get_layer("nsr")(np.hstack([numbers[i], numbers[j]]))) > 0.5
        for i, j in zip(np.split(first, 10), np.split(second, 10), strict=True)
    ]
    truth = TRUTH[task](test.digits[first], test.digits[second])
    right = np.concatenate(says)[:, 0] == truth
    return float(right.mean() if task == "gt" else (right[truth].mean() + right[~truth].mean()) / 2)
