"""A CNN learns to read digits and a program learns to use them, from the final answers alone."""

import argparse
import warnings
from pathlib import Path

import keras
import mnist_data
import numpy as np
from keras import layers
from matplotlib.figure import Figure
from mnist_model import small_cnn
from mnist_tasks import TASKS, Task, sequences
from output import writable_folder

import keras_nsr

BATCH = 32
LENGTHS = (2, 5, 10, 20, 50, 100)
TEST_ROWS = 100


def build(
    task: Task, reader: keras.Layer, head: keras.Layer, network: list[keras.Layer] | None = None
) -> keras.Model:
    """From `[images, is_real]` to the answer: a CNN and the `reader` on each image, then a loop."""
    images = keras.Input((None, *task.step, 28, 28, 1), name="images")
    is_real = keras.Input((None,), dtype="bool", name="is_real")
    cnn = keras.Sequential([keras.Input((28, 28, 1)), *(network or small_cnn())])
    for _ in range(1 + len(task.step)):
        cnn = layers.TimeDistributed(cnn)
    model = keras.Model([images, is_real], head(reader(cnn(images)), mask=is_real))
    loss = "sparse_categorical_crossentropy" if task.classes else "mae"
    model.compile(keras.optimizers.Adam(3e-3), loss)
    return model


def learn(task: Task, x: list[np.ndarray], y: np.ndarray, steps: int) -> keras.Model:
    """Trains a model of this library's layers, and gives its hardened form."""
    if task.classes:
        reader, cell = keras_nsr.Symbols(name="digit"), keras_nsr.AutomatonCell(task.classes)
    else:
        reader, cell = keras_nsr.Numeral(name="digit"), keras_nsr.ProgramCell()
        steps //= 2  # as it trains the CNN twice
    model = build(task, reader, layers.RNN(cell, return_sequences=task.every_step, name="loop"))
    keras_nsr.train(model, x, y, steps=steps, batch_size=BATCH)
    return keras_nsr.harden(model, x, y)


def learn_with_an_lstm(task: Task, x: list[np.ndarray], y: np.ndarray, steps: int) -> keras.Model:
    lstm = layers.LSTM(64, return_sequences=task.every_step)
    answer = layers.Dense(task.classes or 1, "softmax" if task.classes else None)
    side_by_side = layers.TimeDistributed(layers.Flatten())
    model = build(task, side_by_side, lambda steps, mask: answer(lstm(steps, mask=mask)))
    keras_nsr.train(model, x, y, steps=steps, batch_size=BATCH)
    return model


def accuracies(
    task: Task, models: dict[str, keras.Model], test: mnist_data.Digits
) -> dict[str, list[float]]:
    """By model and then by length: the share of held-out sequences that are wholly right."""
    rng, found = np.random.default_rng(0), {name: [] for name in models}
    for length in LENGTHS:
        x, y = sequences(task, test, TEST_ROWS, (length, length), rng)
        for name, model in models.items():
            outputs = keras.ops.convert_to_numpy(model(x))
            answers = outputs.argmax(axis=-1) if task.classes else outputs[:, 0].round()
            found[name].append(float((answers == y).reshape(TEST_ROWS, -1).all(axis=1).mean()))
    return found


def read(task: Task, exact: keras.Model, images: np.ndarray) -> np.ndarray:
    """The symbol or the number that the hardened model reads in each image."""
    reader = keras.Model(exact.inputs[0], exact.get_layer("digit").output)
    outputs = reader.predict(images.reshape(-1, 1, *task.step, 28, 28, 1), 500, verbose=0)
    return (outputs.argmax(axis=-1) if task.classes else outputs).ravel()


def draw(
    images: np.ndarray, symbols: np.ndarray, scores: dict[str, list[float]], path: Path
) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(1, 3))
    top.suptitle("The mean held-out image of each symbol")
    in_use = np.unique(symbols)
    for axes, symbol in zip(top.subplots(1, len(in_use), squeeze=False).flat, in_use, strict=True):
        axes.imshow(images[symbols == symbol].mean(axis=0), cmap="gray_r")
        axes.set(title=f"{symbol:g}", xticks=[], yticks=[])
    axes = bottom.subplots()
    for name, shares in scores.items():
        axes.semilogx(LENGTHS, 100 * np.array(shares), "o-", label=name)
    axes.set_xticks(LENGTHS, map(str, LENGTHS))
    axes.set(xlabel="length", ylabel="sequences wholly right, %", ylim=(0, 103))
    axes.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="add")
    parser.add_argument("--out", type=Path, default=Path("out/mnist_programs"), metavar="DIR")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--steps", type=int, default=1000, metavar="N", help="for each model")
    parser.add_argument("--download", action="store_true", help="fetch the full MNIST if needed")
    args = parser.parse_args()
    if not 0 <= args.seed < 2**32 or args.steps < 2:
        parser.error("--seed must be from 0 to 2**32 - 1, and --steps at least 2")
    task, out = TASKS[args.task], writable_folder(parser, args.out)
    training, test = mnist_data.load(args.download)

    warnings.filterwarnings("ignore", ".*destroy the mask")  # no layer after the loop needs it
    keras.utils.set_random_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    x, y = sequences(task, training, 6000, task.lengths, rng, distorted=True)
    exact = learn(task, x, y, args.steps)
    print(keras_nsr.explain(exact), flush=True)

    models = {"learned program": exact, "LSTM": learn_with_an_lstm(task, x, y, args.steps)}
    scores = accuracies(task, models, test)
    print(f"{'Wholly right at length':<24}", *(f"{length:>5}" for length in LENGTHS))
    for name, shares in scores.items():
        print(f"{name:<24}", *(f"{share:>5.0%}" for share in shares))
    exact.save(out / f"{args.task}.keras")
    draw(test.images, read(task, exact, test.images), scores, out / f"{args.task}.png")
    print(f"Wrote {args.task}.keras and {args.task}.png to {out}")


if __name__ == "__main__":
    main()
