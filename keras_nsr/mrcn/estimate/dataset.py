"""Inputs for the user's function: split by a hash into training and held-out ones."""

import contextlib
import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_nsr.mrcn.estimate.oracle import Oracle, length_law
from keras_nsr.mrcn.machine import sizes

CASES = 10_000  # per length, for each of validation and the final score
_HELD_OUT = 5  # one input in this many
_LISTED = 100_000  # up to this many inputs, all are listed, so that the split is exact
_PROBES = 24
_SHORTER = 8


class Batch(NamedTuple):
    """Inputs `(rows, columns, n)` and answers `(rows, length)`, padded with -1."""

    x: np.ndarray
    y: np.ndarray

    @property
    def n(self) -> np.ndarray:
        return (self.x[:, 0] >= 0).sum(axis=1)

    def take(self, rows: np.ndarray | slice) -> "Batch":
        return Batch(self.x[rows], self.y[rows])

    @staticmethod
    def join(batches: "list[Batch]") -> "Batch":
        def padded(parts: tuple[np.ndarray, ...]) -> np.ndarray:
            width = max(part.shape[-1] for part in parts)
            gaps = [[(0, 0)] * (p.ndim - 1) + [(0, width - p.shape[-1])] for p in parts]
            pairs = zip(parts, gaps, strict=True)
            return np.concatenate([np.pad(p, gap, constant_values=-1) for p, gap in pairs])

        return Batch(*map(padded, zip(*batches, strict=True)))


class Dataset:
    """Examples of a function at `lengths`. `check_size(cells, symbols)` may refuse its outputs.

    Attributes:
        output_length: The answers' length, as a formula in `n`.
        trained: `lengths`, after any shorter ones at which the function also works.
    """

    def __init__(
        self,
        oracle: Oracle,
        columns: int,
        lengths: list[int],
        symbols: int,
        shorter: bool,
        rng: np.random.Generator,
        check_size: Callable[[int, int], None],
    ) -> None:
        self.oracle, self.columns, self.lengths, self.symbols = oracle, columns, lengths, symbols
        self.rng = rng
        self._limits: dict[int, int] = {}
        known = {}
        for n in lengths:  # the shortest first, so that a huge output is refused before it is made
            answers = oracle.probe(self.varied(n, _PROBES))
            known[n] = answers.shape[1]
            check_size(known[n], int(answers.max()) + 1)
        below = np.geomspace(1, lengths[0], _SHORTER + 1).round().astype(int).tolist()
        short = self._optional(sorted(set(below) - {lengths[0]}))
        beyond = self._optional([lengths[-1] + extra for extra in range(1, 5)])
        # Neighbouring sizes help to find the law, unless the function is different there.
        attempts = ({**short, **known, **beyond}, {**known, **beyond}, known)
        law = next((law for law in map(length_law, attempts) if law is not None), None)
        if law is None:
            raise ValueError(f"The output's length follows no simple formula in n: {known}.")
        self.output_length = law
        usable = [n for n, length in short.items() if shorter and length == self.cells(n)]
        self.trained = [*usable, *lengths]

    def cells(self, n: int) -> int:
        return sizes.count(self.output_length, n)

    def varied(self, n: int, rows: int) -> np.ndarray:
        """Uniform inputs, and a share with few distinct symbols, for long carries and repeats."""
        rng, shape = self.rng, (self.columns, n)
        x = rng.integers(self.symbols, size=(rows, *shape), dtype="int32")
        for start, spread in enumerate((0.3, 0.07, 0.01)):
            part = x[start::8]
            shares = rng.dirichlet([spread * 10 / self.symbols] * self.symbols, part.shape[:2])
            draws, bounds = rng.random(part.shape), shares.cumsum(axis=-1)
            part[:] = sum(draws > bounds[..., s, None] for s in range(self.symbols - 1))
        odd = x[2::8]  # one symbol among a run of another
        odd[np.arange(len(odd)), :, rng.integers(n, size=len(odd))] = rng.integers(
            self.symbols, size=odd.shape[:2]
        )
        return x

    def labelled(self, x: np.ndarray) -> Batch:
        return Batch(x, self.oracle.answers(x, self.cells(x.shape[2])))

    def training(self, n: int, rows: int) -> Batch:
        """Fresh examples, none of them held out."""
        x = np.empty((0, self.columns, n), "int32")
        while len(x) < rows:
            more = self.varied(n, rows + rows // 3 + 8)
            x = np.concatenate([x, more[~self._is_held_out(more)]])
        distinct, index = _distinct(x[:rows])
        return self.labelled(distinct).take(index)

    def mixed(self, rows: int) -> Batch:
        """About `rows` training examples, of all lengths alike."""
        parts, each = {}, -(-rows // len(self.trained))
        for n in self.trained:
            try:
                parts[n] = self.training(n, each)
            except (ValueError, TypeError):
                if n in self.lengths:  # a shorter one was our idea, so it is dropped
                    raise
        self.trained = list(parts)
        return Batch.join(list(parts.values()))

    def held_out(self, n: int) -> Batch:
        """`CASES` different, uniformly drawn inputs; or a fifth of all, if that is fewer."""
        x = self._all(n)
        if x is not None:
            return self.labelled(self.rng.permutation(x[self._is_held_out(x)])[:CASES])
        x = np.empty((0, self.columns, n), "int32")
        while len(x) < CASES:
            more = self.rng.integers(self.symbols, size=(3 * CASES, *x.shape[1:]), dtype="int32")
            x = _distinct(np.concatenate([x, more[self._is_held_out(more)]]))[0]
        return self.labelled(self.rng.permutation(x)[:CASES])

    def _is_held_out(self, x: np.ndarray) -> np.ndarray:
        n = x.shape[2]
        if n not in self.lengths:
            return np.zeros(len(x), bool)
        if n not in self._limits:
            self._limits[n] = 2**64 // _HELD_OUT
            if (every := self._all(n)) is not None:
                self._limits[n] = int(np.sort(_hashes(every))[max(1, len(every) // _HELD_OUT)])
        return _hashes(x) < self._limits[n]

    def _all(self, n: int) -> np.ndarray | None:
        places = self.columns * n
        if self.symbols**places > _LISTED:
            return None
        every = np.indices([self.symbols] * places, "int32").reshape(places, -1).T
        return every.reshape(-1, self.columns, n)

    def _optional(self, lengths: list[int]) -> dict[int, int]:
        """The output's length at sizes that the user did not ask for, where the function works."""
        known = {}
        for n in lengths:
            with contextlib.suppress(ValueError, TypeError):
                known[n] = self.oracle.answers(self.varied(n, _PROBES)).shape[1]
        return known


def _hashes(x: np.ndarray) -> np.ndarray:
    digests = (hashlib.blake2b(row, digest_size=8).digest() for row in x.astype("<u2", order="C"))
    return np.frombuffer(b"".join(digests), "<u8")


def _distinct(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different rows, and where each row is among them."""
    _, first, index = np.unique(_hashes(x), return_index=True, return_inverse=True)
    return x[first], index
