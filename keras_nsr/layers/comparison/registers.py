"""The weights behind one output of an NSR, and the operands that they point to."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from keras_nsr.search.conditions.logic import Atom, Logic, Quantity
from keras_nsr.search.table import Pair

_SILENT = 0.03  # share of the strongest register's weight below which one is dropped
_RUNNER_UP = 0.3  # share of an operand's weight from which a second column is considered


@dataclass(frozen=True)
class Registers:
    """The weights behind one output, as NumPy arrays."""

    mixture: np.ndarray  # softmax(W_M) − softmax(W_S), shape (columns, registers)
    kernel: np.ndarray  # [W_+, W_0], shape (2, registers)
    bias: float
    constants: bool

    def pairs(self) -> list[Pair]:
        """The operands that the registers lean to, the strongest register's first."""
        strength = np.abs(self.kernel).sum(axis=0)
        found: list[Pair] = []
        for register in np.argsort(-strength):
            if strength[register] < _SILENT * strength.max():
                break
            minuends = _heaviest_columns(self.mixture[:, register])
            subtrahends = _heaviest_columns(-self.mixture[:, register])
            found += [(min(a, b), max(a, b)) for a, b in product(minuends, subtrahends) if a != b]
            if self.constants:
                found += [(column, None) for column in minuends + subtrahends]
        return list(dict.fromkeys(found))

    def read_off(self, left: int, right: int, *, strict: bool) -> Logic:
        """If all registers compare these columns, `sign` for `tanh` gives the relation.

        With `strict`, an order is `>` or `<`, whichever way the weights lean at a tie.
        """
        direction = np.sign(self.mixture[left] - self.mixture[right])
        sign_bits = np.outer([-1, 0, 1], direction)
        zero_bits = 1 - 2 * sign_bits**2
        logits = sign_bits @ self.kernel[0] + zero_bits @ self.kernel[1] + self.bias
        if_less, if_equal, if_greater = logits > 0
        if strict and if_less != if_greater:
            if_equal = np.False_
        if if_less == if_equal:
            relation, if_holds = ">", if_greater
        elif if_equal == if_greater:
            relation, if_holds = ">=", if_equal
        else:
            relation, if_holds = "==", if_equal
        if if_less == if_holds:
            return Logic.always(bool(if_holds))
        return Logic.of_atom(Atom(Quantity.of_pair(left, right), relation), bool(if_holds))


def _heaviest_columns(weights: np.ndarray) -> list[int]:
    """The column with the most weight, and the next if it comes close."""
    first, *rest = np.argsort(-weights)[:2].tolist()
    return [first, *(i for i in rest if weights[i] > _RUNNER_UP * abs(weights[first]))]
