"""A CNN learns to order handwritten four-digit numbers, from their order alone."""

import argparse
from pathlib import Path

import mnist_data
from output import writable_folder

DRAWN_SETS = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=5, metavar="N", help="numbers in a set")
    parser.add_argument("--steps", type=int, default=1500, metavar="N")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--out", type=Path, default=Path("out/mnist_sort"), metavar="DIR")
    args = parser.parse_args()
    if args.size < 2 or args.steps < 1 or not 0 <= args.seed < 2**32:
        parser.error("--size must be 2 or more, --steps positive, and --seed from 0 to 2**32 - 1")
    out = writable_folder(parser, args.out)

    # These take seconds to import, so they wait until the arguments are checked.
    import keras
    import mnist_numbers
    import numpy as np

    import keras_nsr

    training, test = mnist_data.load()
    keras.utils.set_random_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    model = mnist_numbers.build()
    model.compile(mnist_numbers.optimizer(args.steps), "sparse_categorical_crossentropy")
    sets = mnist_numbers.Sets(training, args.size, rng)
    keras_nsr.train(model, sets, steps=args.steps)

    exact = keras_nsr.harden(model, mnist_numbers.draw_sets(training, 200, args.size, rng)[0])
    images, ranks = mnist_numbers.draw_sets(test, 1000, args.size, rng)
    found = exact.predict(images, verbose=0).argmax(axis=-1)
    print(f"Held-out sets that are wholly in order: {(found == ranks).all(axis=1).mean():.1%}")
    print(f"Numbers in their right place: {(found == ranks).mean():.1%}")

    model.get_layer("each").layer.save(out / "scorer.keras")
    mnist_numbers.plot(images[:DRAWN_SETS], found, ranks, out / "sorted.png")
    print(f"Wrote scorer.keras and sorted.png to {out}")


if __name__ == "__main__":
    main()
