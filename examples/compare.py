"""Learn the six comparisons from integers in [-10, 9], then compare far larger ones."""

import argparse
from pathlib import Path

import keras
import numpy as np
from output import writable_folder

import keras_nsr
from keras_nsr.tasks import comparisons

POWERS = range(1, 8)


def nsr() -> keras.Model:
    model = keras.Sequential([keras.Input((2,)), keras_nsr.RedundantNSR(1)])
    model.compile("adam", "binary_crossentropy")
    return model


def mlp() -> keras.Model:
    hidden = keras.layers.Dense(32, "relu")
    model = keras.Sequential([keras.Input((2,)), hidden, keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
    return model


def accuracy(model: keras.Model, comparison: str, pairs: np.ndarray) -> float:
    """True and false cases count half each, so that a constant answer scores 50%."""
    truth = comparisons.labels(comparison, pairs) > 0.5
    right = (keras.ops.convert_to_numpy(model(pairs)) > 0.5) == truth
    return float(right[truth].mean() + right[~truth].mean()) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", help="save the NSR for > here")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    out = args.out and writable_folder(parser, args.out)
    keras.utils.set_random_seed(args.seed)

    x = comparisons.training_pairs()
    print("Balanced accuracy on the training pairs, then on (p, p±5) for p = ±10^k")
    print(f"{'':7}{'train':>7}" + "".join(f"{f'1e{k}':>7}" for k in POWERS))
    for comparison in comparisons.COMPARISONS:
        for name, model in [("NSR", nsr()), ("MLP", mlp())]:
            keras_nsr.train(model, x, comparisons.labels(comparison, x), verbose=0)
            tests = [x, *(comparisons.pairs_near(10**k) for k in POWERS)]
            scores = "".join(f"{accuracy(model, comparison, pairs):7.0%}" for pairs in tests)
            print(f"{comparison:3}{name:4}{scores}", flush=True)
            if out and (comparison, name) == (">", "NSR"):
                model.save(out / "model.keras")
                model.export(str(out / "saved_model"), verbose=False)


if __name__ == "__main__":
    main()
