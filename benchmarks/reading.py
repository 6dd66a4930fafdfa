"""Programs from images and final answers, with one recipe for `fit` and one for `train`.

The rows on all of MNIST need it in the TensorFlow Datasets folder. Those on Fashion-MNIST need
Debian's `dataset-fashion-mnist`, or its four files in `FASHION_MNIST_DIR`.
"""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import layers
from mnist_model import small_cnn
from mnist_programs import build
from mnist_tasks import TASKS, Task, sequences

import keras_nsr
from benchmarks.harness import Results
from benchmarks.images import Network, Reader, augmented_cnn, load, nsil_cnn

Learn: TypeAlias = Callable[[Task, Network, Any, np.random.Generator], keras.Model]

PAIR = {"lengths": (1, 1), "step": (2,), "every_step": True}
BY_FIT = {
    "a + b": Task(lambda pair: pair.sum(axis=1), classes=19, **PAIR),
    "a*b": Task(lambda pair: pair.prod(axis=1), classes=82, **PAIR),
    "(a + b) % 10": Task(lambda pair: pair.sum(axis=1) % 10, classes=10, **PAIR),
    "long addition": TASKS["add"],
    "which is greater": TASKS["compare"],
    "maximum": Task(np.max, lengths=(2, 4), classes=10),
    "parity of the sum": TASKS["parity"],
}
BY_TRAIN = {
    name: TASKS[name] for name in ("sum", "max", "range", "second", "drawdown", "balance", "rises")
}
PRODUCT = Task(lambda digits: math.prod(digits.tolist()))

FIT_IMAGES, FIT_EPOCHS, IMAGES_PER_BATCH = 48_000, 3, 96
TRAIN_ROWS, TRAIN_STEPS = 3000, 1500


def by_fit(task: Task, network: Network, data: Any, rng: np.random.Generator) -> keras.Model:
    per_row = task.lengths[1] * math.prod(task.step)
    x, y = sequences(task, data, FIT_IMAGES // per_row, task.lengths, rng)
    if task.lengths == (1, 1):
        head = keras_nsr.LookupTable(task.classes)
    else:
        head = layers.RNN(keras_nsr.AutomatonCell(task.classes), return_sequences=task.every_step)
    model = build(task, keras_nsr.Symbols(name="digit"), head, network())
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=IMAGES_PER_BATCH // per_row, epochs=FIT_EPOCHS, verbose=0)
    return keras_nsr.harden(model, x, y)


def by_train(task: Task, network: Network, data: Any, rng: np.random.Generator) -> keras.Model:
    x, y = sequences(task, data, TRAIN_ROWS, task.lengths, rng)
    loop = layers.RNN(keras_nsr.ProgramCell())
    model = build(task, keras_nsr.Numeral(name="digit"), loop, network())
    model.compile(keras.optimizers.AdamW(4e-3, weight_decay=0.1, beta_2=0.99), "mae")
    keras_nsr.train(model, x, y, steps=TRAIN_STEPS, verbose=0)
    return keras_nsr.harden(model, x, y)


def row(data: str, learn: Learn, task: Task, network: Network, seed: int) -> dict[str, Any]:
    training, test = load(data)
    keras.utils.set_random_seed(seed)
    began = time.perf_counter()
    with warnings.catch_warnings(record=True, action="always") as caught:
        exact = learn(task, network, training, np.random.default_rng(seed))
    seconds = round(time.perf_counter() - began, 1)

    reader, (shortest, longest) = Reader(exact, task, test), task.lengths
    lengths = (1,) if longest == 1 else (shortest, longest + 1, 12 if task is PRODUCT else 1000)
    figures = {
        "exact": reader.is_exact(lengths),
        "warned": any(issubclass(x.category, keras_nsr.HardeningWarning) for x in caught),
        "digits": round(100 * reader.share_right(), 2),
        "symbols": len(np.unique(reader.symbols)),
        "seconds": seconds,
    }
    if task is BY_TRAIN["sum"]:
        for length in (10, 100):
            chosen = np.random.default_rng(0).integers(len(test.digits), size=(2000, length))
            errors = np.abs(reader.answers(chosen) - reader.truth(chosen))
            figures[f"error_at_{length}"] = round(float(errors.mean()), 3)
    return figures


if __name__ == "__main__":
    results = Results("reading", __doc__)

    def measure(data: str, name: str, seeds: int, *recipe: Any) -> None:
        for seed in results.seeds(seeds):
            key = f"{data}, {name}, seed {seed}"
            results.measure(key, row, data, *recipe, seed, kept=data != "sample")

    measure("sample", "fit, a + b", 3, by_fit, BY_FIT["a + b"], small_cnn)
    for data, seeds in {"MNIST": 10, "Fashion-MNIST": 1}.items():
        for name, task in BY_FIT.items():
            measure(data, f"fit, {name}", seeds, by_fit, task, small_cnn)
        for name, task in BY_TRAIN.items():
            measure(data, f"train, {name}", seeds, by_train, task, augmented_cnn)
    measure("MNIST", "NSIL's CNN, sum", 1, by_train, BY_TRAIN["sum"], nsil_cnn)
    measure("MNIST", "open, product", 1, by_train, PRODUCT, augmented_cnn)
