"""The terms of which `fit_complexity` builds its laws. A new kind of growth goes here."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.special
import sympy

from keras_nsr.complexity.fit.series import Floats
from keras_nsr.complexity.formula.parse import N

_LARGEST_VALUE = 1e303  # leaves room to add values up below float64's 1.8e308


@dataclass(frozen=True, order=True)
class Term:
    """`n!**factorials * base**n * n**power * log(n)**logs`. Terms sort by growth.

    log(0) counts as 0. With a `cache` of so many items, the term is only the share that misses
    it, taken as `n/(n + cache)`.
    """

    factorials: int = 0
    base: float = 1
    power: float = 0
    logs: int = 0
    cache: int = 0

    @property
    def is_explosive(self) -> bool:
        """Whether it outgrows every power of `n`."""
        return self.base > 1 or self.factorials > 0

    @property
    def is_monomial(self) -> bool:
        """Whether the term is a whole power of `n`, and nothing else."""
        return not self.is_explosive and self.logs == 0 and self.power % 1 == 0

    def expression(self, log_base: sympy.Expr = sympy.E) -> sympy.Expr:
        explosive = sympy.factorial(N) ** self.factorials * sympy.Rational(self.base) ** N
        tame = N ** sympy.Rational(self.power) * sympy.log(N, log_base) ** self.logs
        return explosive * tame * N / (N + self.cache)

    def at(self, n: Floats) -> Floats:
        """The term's values, with natural logarithms."""
        with np.errstate(all="ignore"):
            log = np.log(np.where(n == 0, 1, n))
            values = float(self.base) ** n * n**self.power * log**self.logs
            if self.factorials:
                values *= scipy.special.gamma(n + 1) ** self.factorials
            return values * (n / (n + self.cache)) if self.cache else values

    def in_range(self, n: Floats) -> bool:
        """Whether floats can hold the term at these sizes, and it is not zero at all of them."""
        return bool(0 < np.abs(self.at(n)).max() < _LARGEST_VALUE)

    def whole_at(self, n: int, log_base: int) -> int | None:
        """The exact value if it is a whole number, for a whole base and a power in halves."""
        value = int(self.base) ** n * n ** int(self.power)
        if self.factorials:
            value *= math.factorial(n) ** self.factorials
        if self.power % 1:
            root = math.isqrt(n)
            if root**2 != n:
                return None
            value *= root
        if self.logs:
            log = round(math.log(max(n, 1), log_base))
            if log_base**log != max(n, 1):
                return None
            value *= log**self.logs
        return value


ONE = Term()
LOG = Term(logs=1)
SQRT = Term(power=0.5)
LINEAR = Term(power=1)
N_LOG = Term(power=1, logs=1)
SQUARE = Term(power=2)
CUBE = Term(power=3)

# The classes of a first course on algorithms. They win a tie against any other term.
COMMON_TERMS = (ONE, LOG, SQRT, LINEAR, N_LOG, SQUARE, CUBE, Term(base=2), Term(factorials=1))
RARE_TERMS = (
    Term(logs=2),
    Term(power=1, logs=2),
    Term(power=1.5),
    Term(power=2, logs=1),
    Term(power=4),
    Term(power=5),
    Term(base=2, power=1),
    Term(base=2, power=2),
    Term(base=3),
    Term(base=4),
    Term(factorials=1, power=1),
)
TERMS = COMMON_TERMS + RARE_TERMS
