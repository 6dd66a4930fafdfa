"""Making layers without disturbing the random numbers of the user's program."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_ONE_AT_A_TIME = threading.RLock()  # or a thread would put back the state that another had seeded


def generator_for(seed: int | None) -> np.random.Generator:
    """Without a seed, it follows `keras.utils.set_random_seed`."""
    return np.random.default_rng(random.getrandbits(32) if seed is None else seed)


@contextmanager
def own_random_state(seed: int) -> Iterator[None]:
    """Seeds Python's generator for the block, and afterwards puts it back as it was.

    Keras draws the seed of each new initialiser and `SeedGenerator` from that generator.
    """
    with _ONE_AT_A_TIME:
        before = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(before)
