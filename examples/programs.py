"""Three loops that people really write, each learned from sequences of six small numbers.

Each is printed as code, and then checked on long sequences of large numbers, beside an LSTM that
has learned from the same examples.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from output import writable_folder

import keras_nsr
from keras_nsr.tasks.programs import LOOPS

# Each one's rule, and what an item is.
TASKS = {
    "drawdown": (LOOPS["largest drawdown"], "price"),
    "queue": (LOOPS["floored balance"], "excess"),  # a service time, less the gap to the next
    "kadane": (LOOPS["largest subarray"], "x"),
}
TITLES = {
    "drawdown": "A stock's largest drawdown",
    "queue": "The wait in a queue",
    "kadane": "Kadane's largest subarray sum",
}
TESTS = [(6, None), (1000, None), (1000, 10**9)]  # the length, and the largest item


def learn_program(x: np.ndarray, y: np.ndarray) -> keras.Model:
    rnn = keras.layers.RNN(keras_nsr.ProgramCell(), return_sequences=True, name="loop")
    model = keras.Sequential([keras.Input((None, 1)), rnn])
    model.compile("adam", "mae")
    keras_nsr.train(model, x, y, starts=256)
    return keras_nsr.harden(model, x, y)


def learn_lstm(x: np.ndarray, y: np.ndarray) -> keras.Model:
    lstm = keras.layers.LSTM(32, return_sequences=True)
    model = keras.Sequential([keras.Input((None, 1)), lstm, keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.01), "mae")
    keras_nsr.train(model, x, y, batch_size=64)
    return model


def report(models: dict[str, keras.Model], task: str, rng: np.random.Generator) -> None:
    loop, _ = TASKS[task]
    print(f"  {'Mean error on':28}", *(f"{name:>10}" for name in models))
    for length, largest in TESTS:
        x, y = loop.examples(20, length, rng, largest)
        errors = [np.abs(model.predict_on_batch(x) - y).mean() for model in models.values()]
        items = f"{length:,} items up to {largest or loop.high:g}"
        print(f"  {items:28}", *(f"{error:10.3g}" for error in errors))


def draw(axes: Axes, models: dict[str, keras.Model], task: str, rng: np.random.Generator) -> None:
    loop, _ = TASKS[task]
    x, y = loop.examples(1, 200, rng, largest=3 * loop.high)
    axes.plot(y.ravel(), color="lightgray", linewidth=5, label="truth")
    for name, model in models.items():
        axes.plot(model.predict_on_batch(x).ravel(), label=name)
    axes.set(title=TITLES[task], xlabel="step")
    axes.legend()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=list(TASKS), help="only this one")
    parser.add_argument("--out", type=Path, default=Path("out/programs"), metavar="DIR")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    out = writable_folder(parser, args.out)
    keras.utils.set_random_seed(args.seed)
    rng = np.random.default_rng(args.seed)

    tasks = [args.task] if args.task else list(TASKS)
    figure = Figure(figsize=(4.5 * len(tasks), 3.5), layout="constrained")
    for task, axes in zip(tasks, figure.subplots(1, len(tasks), squeeze=False)[0], strict=True):
        loop, item = TASKS[task]
        print(f"\n{TITLES[task]}", flush=True)
        x, y = loop.examples(1000, 6, rng)
        program = learn_program(x, y)
        print(keras_nsr.explain(program, [item], assignments=True), flush=True)
        program.save(out / f"{task}.keras")

        models = {"program": program, "LSTM": learn_lstm(x, y)}
        report(models, task, rng)
        draw(axes, models, task, rng)
    figure.savefig(out / "programs.png")
    print(f"\nWrote programs.png and the models to {out}")


if __name__ == "__main__":
    main()
