"""The terms of which `fit_complexity` builds its laws."""

import math
from dataclasses import dataclass

import numpy as np
import sympy

from keras_nsr.complexity.formula.parse import N


@dataclass(frozen=True, order=True)
class Term:
    """`base**n * n**power * log(n)**logs`. Terms sort by growth, and log(0) counts as 0."""

    base: int = 1
    power: float = 0
    logs: int = 0

    def expression(self, log_base: sympy.Expr = sympy.E) -> sympy.Expr:
        logs = sympy.log(N, log_base) ** self.logs
        return sympy.Integer(self.base) ** N * N ** sympy.Rational(self.power) * logs

    def at(self, n: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return float(self.base) ** n * n**self.power * np.log(n + (n == 0)) ** self.logs

    def in_range(self, n: np.ndarray) -> bool:
        """Whether floats can hold the term at these sizes, and it is not zero at all of them."""
        return bool(0 < np.abs(self.at(n)).max() < 1e303)

    def whole_at(self, n: int, log_base: int) -> int | None:
        """The exact value, if it is a whole number."""
        root = math.isqrt(n) if self.power % 1 else 1
        log = round(math.log(n or 1, log_base))
        if (self.power % 1 and root**2 != n) or (self.logs and log_base**log != (n or 1)):
            return None
        return self.base**n * n ** int(self.power) * root * log**self.logs


ONE, LOG, SQRT, LINEAR = Term(), Term(logs=1), Term(power=0.5), Term(power=1)
N_LOG, SQUARE, CUBE = Term(power=1, logs=1), Term(power=2), Term(power=3)

# How much rarer each is as a leading term than the common ones, as -2 log(odds).
RARITY = {
    ONE: 0,
    LOG: 0,
    Term(logs=2): 6,
    SQRT: 1,
    LINEAR: 0,
    N_LOG: 0,
    Term(power=1, logs=2): 7,
    Term(power=1.5): 4,
    SQUARE: 0,
    Term(power=2, logs=1): 5,
    CUBE: 0,
    Term(power=4): 3,
    Term(power=5): 6,
    Term(base=2): 1,
    Term(base=2, power=1): 6,
    Term(base=2, power=2): 7,
    Term(base=3): 4,
    Term(base=4): 6,
}
