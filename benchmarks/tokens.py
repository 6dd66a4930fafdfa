"""An `AutomatonCell` on the regular languages of Delétang et al., ICLR 2023, from the last label.

Arithmetic mod 5 is an open problem, and gets more states and more data.
"""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

import keras_nsr
from benchmarks.harness import Results

PADDING = -1
PLUS, MINUS, TIMES = 5, 6, 7
TEST_ROWS, TEST_LENGTH = 200, 500


class Language(NamedTuple):
    answer: Callable[[np.ndarray], int]
    symbols: int
    classes: int
    states: int = 32
    rows: int = 2000
    epochs: int = 25
    alternates: bool = False  # between digits and operators

    def examples(
        self, rows: int, longest: int, lengths: np.ndarray, rng: np.random.Generator
    ) -> Any:
        tokens = rng.integers(self.symbols, size=(rows, longest))
        if self.alternates:
            tokens[:, ::2] = rng.integers(PLUS, size=tokens[:, ::2].shape)
            tokens[:, 1::2] = rng.integers(PLUS, self.symbols, tokens[:, 1::2].shape)
            lengths = lengths - 1 + lengths % 2
        answers = [self.answer(row[:length]) for row, length in zip(tokens, lengths, strict=True)]
        tokens[np.arange(longest) >= lengths[:, None]] = PADDING
        return tokens[..., None], np.array(answers)


def arithmetic(tokens: np.ndarray) -> int:
    """Products come first."""
    terms = [[int(tokens[0])]]
    for operator, digit in tokens[1:].reshape(-1, 2).tolist():
        if operator == TIMES:
            terms[-1].append(digit)
        else:
            terms.append([digit if operator == PLUS else -digit])
    return sum(map(math.prod, terms)) % 5


LANGUAGES = {
    "parity": Language(lambda bits: bits.sum() % 2, 2, 2),
    "even pairs": Language(lambda bits: np.count_nonzero(np.diff(bits)) % 2, 2, 2),
    "cycle of five": Language(lambda moves: (moves - 1).sum() % 5, 3, 5),
}
ARITHMETIC = Language(arithmetic, 8, 5, states=128, rows=20_000, epochs=3, alternates=True)


def is_solved(language: Language, seed: int) -> bool:
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    x, y = language.examples(language.rows, 10, rng.integers(1, 11, language.rows), rng)
    cell = keras_nsr.AutomatonCell(
        language.classes, states=language.states, symbols=language.symbols
    )
    model = keras.Sequential([keras.Input((None, 1)), layers.Masking(PADDING), layers.RNN(cell)])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=language.epochs, verbose=0)
    exact = keras_nsr.harden(model, x, y)

    x, y = language.examples(TEST_ROWS, TEST_LENGTH, np.full(TEST_ROWS, TEST_LENGTH), rng)
    try:
        return np.array_equal(exact.predict(x, verbose=0).argmax(axis=-1), y)
    except ValueError:  # it needs an entry that training never met
        return False


def row(language: Language, seeds: range) -> dict[str, Any]:
    began = time.process_time()
    solved = sum(is_solved(language, seed) for seed in seeds)
    seconds = round((time.process_time() - began) / len(seeds), 1)
    return {"solved": solved, "seeds": len(seeds), "seconds": seconds}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = Results("tokens", __doc__)
    for name, language in LANGUAGES.items():
        results.measure(name, row, language, results.seeds())
    results.measure("arithmetic mod 5", row, ARITHMETIC, results.seeds(3))
