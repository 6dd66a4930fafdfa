"""Cells learn a minimum, a count and a running sum from five or six numbers up to 10."""

import argparse
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure
from output import writable_folder

import keras_nsr
from keras_nsr.tasks import sequences

CELLS = {
    "min": ("min", keras_nsr.NSRSelectCell),
    "max": ("max", keras_nsr.NSRSelectCell),
    "count": ("count", keras_nsr.NSRCountCell),
    "sum by NAU": ("sum", lambda: keras_nsr.NAUCell(1)),
    "sum by NALU": ("sum", lambda: keras_nsr.NALUCell(1)),
}
SIZES = [10**k for k in range(1, 7)]
LENGTHS = [5, 50, 500, 5000]


def learn(name: str, seed: int) -> tuple[keras.Model, keras.Model, int]:
    """The soft and the hardened model, and the restarts that it took to get all answers exact."""
    task, cell = CELLS[name]
    keras.utils.set_random_seed(seed)
    x, y = sequences.training_set(task, np.random.default_rng(seed))
    soft = keras.Sequential([keras.Input((None, 1)), keras.layers.RNN(cell())])
    # `NALU` has no pace of its own, so it needs a high rate.
    soft.compile(keras.optimizers.Adam(0.1, beta_2=0.9) if "NALU" in name else "adam", "mse")
    history = keras_nsr.train(soft, x, y, batch_size=64, starts=32)
    return soft, keras_nsr.harden(soft, x, y), history.params["starts"] - 1


def error(model: keras.Model, x: np.ndarray, y: np.ndarray) -> float:
    return float(np.abs(model.predict_on_batch(x) - y).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/sequences"), metavar="DIR")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    out = writable_folder(parser, args.out)
    rng = np.random.default_rng(args.seed)

    figure = Figure(figsize=(9, 5), layout="constrained")
    panels = dict(zip(("min", "count"), figure.subplots(2, 2), strict=True))
    for name in ("min", "count", "sum by NAU", "sum by NALU"):
        soft, exact, restarts = learn(name, args.seed)
        far = sequences.far_set(CELLS[name][0], 10, 10_000, 10**6, rng)
        print(f"{name}: state ← {keras_nsr.explain(exact, ['item'])}  ({restarts} restarts)")
        both = f"{error(exact, *far):g}; soft {error(soft, *far):.3g}"
        print(f"  error on 10,000 numbers to 1e6: {both}")
        exact.save(out / f"{name.replace(' ', '_')}.keras")
        if name not in panels:
            continue
        tests = [[sequences.far_set(name, 20, n, size, rng) for size in SIZES] for n in LENGTHS]
        for axes, model, kind in zip(
            panels[name], (soft, exact), ("soft", "hardened"), strict=True
        ):
            errors = np.array([[error(model, *test) for test in row] for row in tests])
            axes.imshow(errors, cmap="Reds", vmin=0, vmax=2, aspect="auto")
            for (row, column), value in np.ndenumerate(errors):
                axes.text(column, row, f"{value:.2g}", ha="center", va="center", size=8)
            axes.set_xticks(range(len(SIZES)), [f"{size:.0e}" for size in SIZES])
            axes.set_yticks(range(len(LENGTHS)), LENGTHS)
            axes.set(title=f"{name}, {kind}", xlabel="largest number", ylabel="length")
    figure.suptitle("Mean absolute error")
    figure.savefig(out / "errors.png")
    print(f"Wrote errors.png and the models to {out}")


if __name__ == "__main__":
    main()
