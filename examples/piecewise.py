"""Learn `e + 4 if a > b else d - c` from small numbers, and plot the error on large ones."""

import argparse
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure
from output import writable_folder

import keras_nsr
from keras_nsr.tasks import piecewise

SIZES = [10**k for k in range(1, 10)]


def compiled(layers: list[keras.Layer]) -> keras.Model:
    model = keras.Sequential([keras.Input((5,), dtype="float64"), *layers])
    model.compile("adam", "mae")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--function", choices="fg", default="f", help="g has a == b for a > b")
    parser.add_argument("--out", type=Path, default=Path("out/piecewise"), metavar="DIR")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    out = writable_folder(parser, args.out)
    keras.utils.set_random_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    x, y = piecewise.training_set(args.function, rng)

    branches = (keras_nsr.NAU(1, use_bias=True) for _ in range(2))
    soft = compiled([keras_nsr.Conditional(keras_nsr.RedundantNSR(), *branches)])
    keras_nsr.train(soft, x, y, starts=32)
    exact = keras_nsr.harden(soft, x, y)
    hidden = (keras.layers.Dense(64, "relu") for _ in range(2))
    mlp = compiled([*hidden, keras.layers.Dense(1)])
    keras_nsr.train(mlp, x, y, steps=10_000)
    print("Hardened layers:", keras_nsr.explain(exact, list("abcde")))
    print(
        "learn_rule:     ", keras_nsr.learn_rule(x, y, feature_names=list("abcde"), seed=args.seed)
    )

    tests = [piecewise.far_set(args.function, size, rng) for size in SIZES]
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name, model in {"MLP": mlp, "soft": soft, "hardened": exact}.items():
        errors = [np.abs(model.predict_on_batch(a)[:, 0] - b).mean() for a, b in tests]
        axes.plot(SIZES, errors, "o-", label=name)
        print(f"Mean absolute error at 1e9, {name}: {errors[-1]:.3g}")
    axes.set_yscale("symlog", linthresh=1e-3)
    axes.set(xscale="log", xlabel="size of a and b", ylabel="mean absolute error")
    axes.legend()
    figure.savefig(out / "errors.png")
    exact.save(out / "model.keras")
    print(f"Wrote errors.png and model.keras to {out}")


if __name__ == "__main__":
    main()
