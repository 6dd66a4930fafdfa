"""A CNN learns to compare handwritten digits, from the comparison label alone."""

import argparse
import gc
import os
import sys
import tempfile
from pathlib import Path

import mnist_data
from output import writable_folder

STEPS = {"gt": 20_000, "eq": 10_000, "sample": 2_000, "quick": 1_100}
QUESTION = {"gt": "which of two digits is greater", "eq": "whether two digits are equal"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Set TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's start-up log."
    )
    parser.add_argument("--task", choices=QUESTION, default="gt", help="greater than, or equal")
    parser.add_argument("--out", type=Path, default=Path("out/mnist"), metavar="DIR")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--download", action="store_true", help="fetch the full MNIST if needed")
    parser.add_argument("--steps", type=int, metavar="N", help="default: set by the data's size")
    args = parser.parse_args()
    if not 0 <= args.seed < 2**32 or (args.steps is not None and args.steps < 1):
        parser.error("--seed must be from 0 to 2**32 - 1, and --steps must be positive")
    out = writable_folder(parser, args.out)

    gc.disable()  # collecting garbage while the libraries load takes seconds, and frees nothing
    if args.download:
        start_keras()  # before the download starts TensorFlow aloud
    prepared = mnist_data.find(args.download)
    print(f"Training a CNN to tell {QUESTION[args.task]}, without digit labels.", flush=True)
    start_keras()
    training, test = mnist_data.read(prepared)

    # These take seconds to import, so they wait until the arguments and the data are checked.
    import keras
    import mnist_model
    import mnist_plot

    gc.freeze()
    gc.enable()

    if len(training.digits) > 10_000:
        recipe = args.task
    else:
        recipe = "quick" if args.task == "gt" else "sample"
    keras.utils.set_random_seed(args.seed)
    model = mnist_model.build(args.task, quick=recipe == "quick")
    mnist_model.fit(model, training, args.task, args.steps or STEPS[recipe], args.seed)
    score = mnist_model.accuracy(model, test, args.task)
    print(f"Held-out accuracy on {args.task}: {score:.2%} ({len(test.digits):,} images)")

    model.save(out / "model.keras")
    model.export(str(out / "saved_model"), verbose=False)
    exact = mnist_model.hardened(model, training)
    exact.save(out / "hardened.keras")
    mnist_plot.draw(exact, test, args.task, out / "digits.png")
    print(f"Hardened, it gets {mnist_model.accuracy(exact, test, args.task):.2%} right:")
    print(mnist_model.formula(exact, args.task))
    print(f"Wrote model.keras, saved_model/, hardened.keras and digits.png to {out}")


def start_keras() -> None:
    """Starts Keras and its backend, and shows what they log only if that fails.

    TensorFlow writes some start-up messages straight to the file descriptor of stderr, whatever
    its log level. Its later warnings and errors are left alone.
    """
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1") == "0":
        return
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            import keras

            keras.ops.zeros(1)  # the first operation looks for a GPU
        except Exception:
            log.seek(0)
            os.write(stderr, log.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(stderr, 2)
            os.close(stderr)


if __name__ == "__main__":
    main()
