"""Arithmetic units find the exact operation from small numbers, and print it."""

import argparse
from pathlib import Path

import keras
import numpy as np
from output import writable_folder

import keras_nsr
from keras_nsr import NAU, NMRU, NMU, RealNPU

TASKS = {
    "a - c": (lambda a, b, c, d: a - c, lambda: [NAU(1)]),
    "0.37 b + 4": (lambda a, b, c, d: 0.37 * b + 4, lambda: [NAU(1, use_bias=True)]),
    "a c": (lambda a, b, c, d: a * c, lambda: [NMU(1)]),
    "b / d": (lambda a, b, c, d: b / d, lambda: [NMRU(1)]),
    "a² / √b": (lambda a, b, c, d: a**2 / b**0.5, lambda: [RealNPU(1)]),
    "(a + b)(c - d)": (lambda a, b, c, d: (a + b) * (c - d), lambda: [NAU(2), NMU(1)]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", help="save the last hardened model here")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    out = args.out and writable_folder(parser, args.out)
    keras.utils.set_random_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    x, far = rng.uniform(0.5, 3, (2000, 4)), rng.uniform(1e5, 1e6, (2000, 4))

    print("Trained on [0.5, 3). Largest relative error on [1e5, 1e6):")
    print(f"{'task':16}{'units':10}{'soft':>9}{'hardened':>10}  learned")
    for name, (function, units) in TASKS.items():
        model = keras.Sequential([keras.Input((4,)), *units()])
        model.compile(keras.optimizers.Adam(0.02, clipnorm=1), "mse")
        y = function(*x.T)
        keras_nsr.train(model, x, y, steps=10_000, batch_size=128, starts=8, verbose=0)
        exact = keras_nsr.harden(model, x, y)
        soft, hard = (
            np.abs(keras.ops.convert_to_numpy(m(far))[:, 0] / function(*far.T) - 1).max()
            for m in (model, exact)
        )
        used = ", ".join(type(layer).__name__ for layer in model.layers)
        formula = keras_nsr.explain(exact, list("abcd"))
        print(f"{name:16}{used:10}{soft:9.1e}{hard:10.1e}  {formula}", flush=True)
    if out:
        exact.save(out / "model.keras")


if __name__ == "__main__":
    main()
