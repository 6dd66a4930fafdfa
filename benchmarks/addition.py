"""The MNIST addition benchmark, with the program learned, and with `a + b` given.

It needs all of MNIST in the TensorFlow Datasets folder, and ABLkit's rows the `baselines` extra.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import sympy
from keras import layers, ops
from mnist_data import Digits
from mnist_programs import build
from mnist_tasks import TASKS, long_addition

import keras_nsr
from benchmarks.harness import Results
from benchmarks.images import Network, Reader, best_cnn, lenet, load

DIGITS = 15  # of each number in training
TEST_DIGITS = (1, 4, 15, 100)
TEST_SUMS = 2000
GOAL = 98.0  # percent of the sums of two digits


class Recipe(NamedTuple):
    network: Network
    steps: int
    rows: int  # in a batch
    rate: float
    decay: float


READERS = {
    "LeNet": Recipe(lambda: lenet(dropout=0.25), steps=9000, rows=4, rate=3e-3, decay=0.25),
    "large CNN": Recipe(best_cnn, steps=15_000, rows=4, rate=6e-3, decay=0.1),
}
GIVEN = Recipe(lenet, steps=500, rows=32, rate=5e-3, decay=0.1)


def optimizer(recipe: Recipe, steps: int) -> keras.Optimizer:
    warmup = steps // 20
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - warmup, warmup_target=recipe.rate, warmup_steps=warmup
    )
    adam = keras.optimizers.AdamW(rate, recipe.decay, beta_2=0.99)
    adam.exclude_from_weight_decay(var_names=["gamma", "beta", "answers", "moves"])
    return adam


def with_blanks(data: Digits) -> Digits:
    """With two empty images at the end. They lead both numbers, for the sum's highest digit."""
    blanks = np.zeros((2, *data.images.shape[1:]), "float32")
    return Digits(np.concatenate([data.images, blanks]), np.append(data.digits, [0, 0]))


def padded(chosen: np.ndarray) -> np.ndarray:
    """The indices of some sums' images, lowest digits first, and then those of the blanks."""
    return np.pad(chosen, [(0, 0), (0, 1), (0, 0)], constant_values=-1)


def learned(data: tuple[Digits, Digits], recipe: Recipe, seed: int) -> dict[str, Any]:
    """Each training image is in one sum."""
    keras.utils.set_random_seed(seed)
    order = np.random.default_rng(seed).permutation(len(data[0].digits))
    chosen = padded(order[: len(order) // (2 * DIGITS) * 2 * DIGITS].reshape(-1, DIGITS, 2))
    training, test = map(with_blanks, data)
    x, y = training.images[chosen], np.array([long_addition(r) for r in training.digits[chosen]])

    began = time.perf_counter()
    exact = learn_addition(x, y, recipe)
    seconds = round(time.perf_counter() - began, 1)

    reader, rng, figures = Reader(exact, TASKS["add"], test), np.random.default_rng(0), {}
    for length in TEST_DIGITS:
        sums = padded(rng.integers(len(data[1].digits), size=(TEST_SUMS, length, 2)))
        is_right = (reader.answers(sums) == reader.truth(sums)).all(axis=1)
        figures[f"at_{length}"] = round(100 * float(is_right.mean()), 2)
    digits = round(100 * reader.share_right(), 2)
    return {**figures, "digits": digits, "exact": reader.is_exact((1000,)), "seconds": seconds}


def learn_addition(x: np.ndarray, y: np.ndarray, recipe: Recipe) -> keras.Model:
    """The trainer reads a batch's images at once, where `TimeDistributed` takes them in turn."""
    network, reader = recipe.network(), keras_nsr.Symbols(name="digit")
    loop = layers.RNN(keras_nsr.AutomatonCell(10), return_sequences=True)
    images = keras.Input(x.shape[1:])
    features = keras.Sequential(network)(ops.reshape(images, (-1, *x.shape[3:])))
    features = ops.reshape(features, (-1, *x.shape[1:3], features.shape[-1]))
    trainer = keras.Model(images, loop(reader(features)))
    trainer.compile(optimizer(recipe, recipe.steps), "sparse_categorical_crossentropy")
    keras_nsr.train(trainer, x, y, steps=recipe.steps, batch_size=recipe.rows, verbose=0)

    model = build(TASKS["add"], reader, loop, network)
    return keras_nsr.harden(model, [x, np.ones(y.shape, bool)], y)


def ours_given(x: np.ndarray, y: np.ndarray, effort: int) -> Callable[[np.ndarray], np.ndarray]:
    """Gives the reader."""
    cnn = keras.Sequential([keras.Input(x.shape[2:]), *GIVEN.network()])
    numeral = keras_nsr.Numeral(values=range(10))
    add = keras_nsr.Exact.of([sum(sympy.symbols("x:2"))], width=2)
    parts = [layers.TimeDistributed(cnn), numeral, layers.Flatten(), add]
    model, steps = keras.Sequential([keras.Input(x.shape[1:]), *parts]), effort * GIVEN.steps
    model.compile(optimizer(GIVEN, steps), "mae")
    keras_nsr.train(model, x, y, steps=steps, batch_size=GIVEN.rows, verbose=0)
    return lambda images: ops.convert_to_numpy(numeral(cnn(images)))[:, 0]


def ablkit_given(x: np.ndarray, y: np.ndarray, effort: int) -> Callable[[np.ndarray], np.ndarray]:
    from benchmarks.ablkit_addition import trained_reader

    return trained_reader(x, y, passes=effort)


def soonest(data: tuple[Digits, Digits], learn: Callable[..., Any], seed: int) -> dict[str, Any]:
    """New runs with more and more effort, up to the first that reaches the goal."""
    training, test = data
    pairs = np.random.default_rng(seed).permutation(len(training.digits)).reshape(-1, 2)
    x, y = training.images[pairs], training.digits[pairs].sum(axis=1)
    for effort in (1, 2, 3, 4, 6, 8):
        keras.utils.set_random_seed(10 * seed + effort)  # so one bad start does not spoil them all
        began = time.process_time()
        read = learn(x, y, effort)
        seconds = round(time.process_time() - began, 1)
        errors = (read(test.images) - test.digits).reshape(-1, 2).sum(axis=1)
        if (accuracy := round(100 * float((errors == 0).mean()), 2)) >= GOAL:
            break
    return {"accuracy": accuracy, "effort": effort, "seconds": seconds}


def given(data: tuple[Digits, Digits], seed: int) -> dict[str, Any]:
    return {"ours": soonest(data, ours_given, seed), "ABLkit": soonest(data, ablkit_given, seed)}


if __name__ == "__main__":
    results = Results("addition", __doc__)
    data = load("sample" if results.quick else "MNIST")
    if results.quick:  # the sample alone makes so few sums that they may be learned by heart
        data = Digits(*(part.repeat(5, axis=0) for part in data[0])), data[1]
    for name, recipe in READERS.items():
        recipe = recipe._replace(steps=1000) if results.quick else recipe
        for seed in results.seeds(3):
            results.measure(f"{name}, seed {seed}", learned, data, recipe, seed, kept=True)
    for seed in results.seeds(3):
        results.measure(f"given, seed {seed}", given, data, seed, kept=True)
