"""The model that mnist_compare.py trains: a CNN reads each image, and an NSR compares them."""

import math
import sys
import textwrap
from itertools import islice

import keras
import numpy as np
from keras import KerasTensor, layers, ops
from mnist_data import BATCH, TRUTH, Digits, batches

import keras_nsr

CODE = 16  # numbers per image for `eq`, where a single one is too crowded


def build(task: str, quick: bool = False, by_hand: bool = True) -> keras.Model:
    """From `[left, right]` images to the probability that the comparison holds.

    `quick` gives a smaller CNN, which learns from a few thousand images in seconds.
    For `eq`, `by_hand` starts each register on its own pair of numbers.
    """
    cnn = small_cnn() if quick else large_cnn()
    if task == "gt":
        numbers = [keras_nsr.Numeral(name="digit")]
        nsr = keras_nsr.RedundantNSR(resolution=0.7, name="nsr")
    else:
        numbers = [*_dense(CODE), layers.Activation("tanh")]
        nsr = _set_by_hand() if by_hand else keras_nsr.RedundantNSR(redundancy=CODE, name="nsr")
    reader = keras.Sequential([keras.Input((28, 28, 1)), *cnn, *numbers], name="reader")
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


def large_cnn() -> list[keras.Layer]:
    stack = []
    for filters, size, stride in [(24, 5, 2), (48, 3, 1), (64, 3, 2), (96, 3, 1)]:
        padding = "same" if stride == 2 else "valid"
        stack.append(layers.Conv2D(filters, size, stride, padding, use_bias=False))
        stack += [layers.BatchNormalization(momentum=0.9), layers.ReLU()]
    return [*stack, layers.Flatten(), *_dense(128, use_bias=False), layers.ReLU()]


def _dense(units: int, use_bias: bool = True) -> list[keras.Layer]:
    return [layers.Dense(units, use_bias=use_bias), layers.BatchNormalization(momentum=0.9)]


class AllPairs(keras.Model):
    """For training: reads each image of a batch once, and compares it with all the others."""

    def __init__(self, reader: keras.Model, nsr: keras.Layer) -> None:
        super().__init__()
        self.reader = reader
        self.nsr = nsr

    def call(self, images: KerasTensor, training: bool = False) -> KerasTensor:
        numbers = self.reader(images, training=training)
        left = ops.repeat(numbers[:, None], BATCH, axis=1)
        right = ops.swapaxes(left, 0, 1)
        return self.nsr(ops.concatenate([left, right], axis=-1))


def fit(model: keras.Model, data: Digits, task: str, steps: int, seed: int) -> None:
    """Trains `model`'s layers inside a model that compares all the pairs in a batch."""
    reader, nsr = model.get_layer("reader"), model.get_layer("nsr")
    is_short = steps < 2000
    peak_rate, warmup, decay = (1.2e-2, 40, 0.1) if is_short else (6e-3, 100, 0.05)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps, warmup_target=peak_rate, warmup_steps=warmup
    )
    optimizer = keras.optimizers.AdamW(rate, weight_decay=decay)
    optimizer.exclude_from_weight_decay(nsr.weights, ["gamma", "beta", "values"])
    trainer = AllPairs(reader, nsr)
    trainer.compile(optimizer, "binary_crossentropy")

    # Not `trainer.fit`: given a generator, TensorFlow 2.22 changes malloc's settings for the whole
    # process, and page faults then take most of each step.
    bar = keras.utils.Progbar(steps)
    for step, batch in enumerate(islice(batches(data, task, seed), steps), start=1):
        loss = trainer.train_on_batch(*batch)
        if sys.stdout.isatty():
            bar.update(step, [("loss", loss)])
        elif step % math.ceil(steps / 10) == 0:
            print(f"Step {step:,} of {steps:,}: loss {loss:.3f}", flush=True)


def hardened(model: keras.Model, data: Digits) -> keras.Model:
    """On 2,000 pairs of images."""
    left, right = np.random.default_rng(0).integers(len(data.digits), size=(2, 2000))
    return keras_nsr.harden(model, [data.images[left], data.images[right]])


def formula(exact: keras.Model, task: str) -> str:
    """For `eq` it is a long vote over the CNN's numbers, so this gives its beginning."""
    if task == "gt":
        return str(keras_nsr.explain(exact))
    head = keras.Sequential([keras.Input((2 * CODE,)), exact.get_layer("nsr")])
    names = [f"{side}{index}" for side in "ab" for index in range(CODE)]
    return textwrap.shorten(str(keras_nsr.explain(head, names)), 200)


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
