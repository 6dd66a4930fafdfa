"""Times `train` on one loop, with whichever `keras_nsr` the path gives. `train_speed.py` runs it.

It uses only what 0.2.0 has too. The arguments are the loop's name and the number of seeds, and it
prints a line of JSON for each seed.
"""

import json
import sys
import time
import warnings
from itertools import accumulate, pairwise

import keras
import numpy as np

import keras_nsr
from keras_nsr.tasks import programs
from keras_nsr.tasks.programs import Loop

# Neither the layer nor the search was tuned on these.
NEW_LOOPS = {
    "best profit": Loop(
        lambda xs: accumulate((x - min(xs[: i + 1]) for i, x in enumerate(xs)), max), 0, 20
    ),
    "count of the falls": Loop(
        lambda xs: accumulate(int(b < a) for a, b in pairwise([0, *xs])), 0, 20
    ),
    "total variation": Loop(
        lambda xs: accumulate(abs(b - a) for a, b in pairwise([0, *xs])), -10, 10
    ),
    "sum since a negative": Loop(
        lambda xs: list(accumulate(xs, lambda s, x: 0 if x < 0 else s + x, initial=0))[1:], -5, 15
    ),
    "fading peak": Loop(
        lambda xs: list(accumulate(xs, lambda s, x: max(x, s - 2), initial=0))[1:], 0, 20
    ),
}
TUNED_ON = ["largest subarray", "second largest", "sum mod 5"]
LOOPS = {name: programs.LOOPS[name] for name in TUNED_ON} | NEW_LOOPS
IN_QUARTERS = "largest subarray, in quarters"  # fractions, on which gradient descent always runs
NAMES = [*LOOPS, IN_QUARTERS]


def run(name: str, seed: int) -> dict[str, float]:
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    loop = LOOPS[name.split(",")[0]]
    sets = [loop.examples(1000, 6, rng), loop.examples(20, 200, rng)]
    sets.append(loop.examples(20, 200, rng, largest=10**9))
    (x, y), *tests = [(x / 4, y / 4) for x, y in sets] if name == IN_QUARTERS else sets

    rnn = keras.layers.RNN(keras_nsr.ProgramCell(), return_sequences=True)
    model = keras.Sequential([keras.Input((None, 1)), rnn])
    model.compile("adam", "mae")
    cpu, wall = time.process_time(), time.perf_counter()
    keras_nsr.train(model, x, y, starts=256, verbose=0)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall

    exact = keras_nsr.harden(model, x, y)
    try:
        solved = all(np.array_equal(exact.predict_on_batch(x), y) for x, y in tests)
    except ValueError:  # an overflow, or a refusal
        solved = False
    return {"solved": solved, "cpu": cpu, "wall": wall}


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)
    for seed in range(int(sys.argv[2])):
        print(json.dumps(run(sys.argv[1], seed)), flush=True)
