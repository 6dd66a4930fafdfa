"""Computes a saved formula with `keras.ops`."""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce

import numpy as np
from keras import ops

from keras_nsr._core.numerics import (
    Tensor,
    constant,
    dtype_of,
    select,
    significant_bits,
    widest,
    widest_bits,
)
from keras_nsr.routine import arithmetic
from keras_nsr.routine.expression import FUNCTIONS, Tree
from keras_nsr.routine.values import (
    Value,
    common_float_dtype,
    from_tensor,
    is_exact,
    is_whole,
    nearest_float,
    to_floats,
)
from keras_nsr.routine.verdicts import Order, Verdict


class Evaluator:
    """Evaluates formulas on the columns that `column(index)` gives, for an `Exact`'s `version`."""

    def __init__(self, column: Callable[[int], Value], version: int) -> None:
        self.column = column
        self.version = version

    def value(self, tree: Tree) -> Value:
        """A formula whose result is a number."""
        match tree:
            case int() | float() if abs(tree) < math.inf:
                return Fraction(tree) if tree % 1 == 0 else Fraction(str(tree))  # as it prints
            case float():
                return constant(tree, "float32")
            case ["column", index]:
                return self.column(index)
            case ["Add", *terms]:
                return arithmetic.total([self.value(term) for term in terms])
            case ["Mul", *factors]:
                return self._product(factors)
            case ["Pow", _, _]:
                return self._product([tree])
            case ["Abs", part]:
                return arithmetic.absolute(self.value(part))
            case ["Min", *parts]:
                return self._extreme("Le", parts)
            case ["Max", *parts]:
                return self._extreme("Ge", parts)
            case ["Piecewise", *parts]:
                return self._piecewise(branches=parts[::2], conditions=parts[1::2])
            case [name, part] if name in FUNCTIONS:
                argument = self.value(part)
                return getattr(ops, name)(to_floats(argument, common_float_dtype(argument)))
        raise ValueError(f"This part of a formula must be a number: {str(tree)[:80]}")

    def verdict(self, tree: Tree) -> Verdict:
        """A formula whose result is true or false."""
        match tree:
            case bool():
                return Verdict(constant(tree, "bool"), constant(not tree, "bool"), total=True)
            case ["Not", part]:
                return ~self.verdict(part)
            case ["And", *parts]:
                return reduce(operator.and_, map(self.verdict, parts))
            case ["Or", *parts]:
                return reduce(operator.or_, map(self.verdict, parts))
            case ["isnan", part]:
                return self._is_a_gap(self.value(part))
            case [relation, left, right]:
                return self._order(left, right).verdict(relation)
        raise ValueError(f"This part of a formula must be a condition: {str(tree)[:80]}")

    def _is_a_gap(self, value: Value) -> Verdict:
        """Among integers, int64's lowest stands for a gap, as it does in NumPy's NaT."""
        if is_exact(value):
            return arithmetic.compare(value, Fraction(np.iinfo("int64").min)).verdict("Eq")
        return Verdict(ops.isnan(value), ~ops.isnan(value), total=True)

    def _product(self, factors: list[Tree]) -> Value:
        """Negative powers divide, so that `a / b` is correctly rounded."""
        above: list[Value] = []
        below: list[Value] = []
        for factor in factors:
            match factor:
                case ["Pow", base, int() | float() as exponent] if exponent < 0:
                    below.append(arithmetic.power(self.value(base), self.value(-exponent)))
                case ["Pow", base, exponent]:
                    above.append(arithmetic.power(self.value(base), self.value(exponent)))
                case _:
                    above.append(self.value(factor))
        dividend = reduce(arithmetic.multiply, above or [Fraction(1)])
        if not below:
            return dividend
        return arithmetic.divide(dividend, reduce(arithmetic.multiply, below))

    def _extreme(self, relation: str, parts: list[Tree]) -> Value:
        best, *others = map(self.value, parts)
        for other in others:
            best = arithmetic.extreme(relation, best, other)
        return best

    def _piecewise(self, branches: list[Tree], conditions: list[Tree]) -> Value:
        *choices, result = map(self.value, branches)
        if isinstance(result, Fraction):  # it takes the kind of number that the others have
            constants = [choice for choice in choices if isinstance(choice, Fraction)]
            if len(constants) == len(choices):
                result = self.spread(result, beside=constants)
            elif not all(map(is_exact, choices)):
                result = to_floats(result, common_float_dtype(*choices))
        for choice, condition in reversed(list(zip(choices, conditions, strict=False))):
            result = arithmetic.choose(self.verdict(condition), choice, result)
        return result

    def spread(self, number: Fraction, beside: Sequence[Fraction] = ()) -> Value:
        """A constant for each row, in the first column's kind of number.

        It is exact if floats would round it, or a whole number `beside` it.
        """
        first = self.column(0)
        if is_exact(first):
            return arithmetic.add(arithmetic.multiply(first, Fraction(0)), number)
        sizes = [abs(n) for n in (number, *beside) if is_whole(n)]
        float_limit = 2 ** significant_bits(dtype_of(first))
        integer_limit = 2 ** (widest_bits() - 1)
        if float_limit < max(sizes, default=0) < integer_limit:
            return arithmetic.add(from_tensor(ops.zeros_like(first, widest("int"))), number)
        return arithmetic.add(ops.zeros_like(first), number)

    def _order(self, left: Tree, right: Tree) -> Order:
        if not isinstance(right, list) and (gap := self._float_gap(left)) is not None:
            return arithmetic.compare(gap, self._as_in_data(self.value(right), gap))
        a, b = self.value(left), self.value(right)
        order = arithmetic.compare(self._as_in_data(a, b), self._as_in_data(b, a))
        for tree, side in ((left, a), (right, b)):
            if not is_exact(side) and _may_overflow(tree):
                # After an overflow on the way, the true value could be anything.
                order = order.only_where(ops.abs(side) < math.inf)
        return order

    def _as_in_data(self, value: Value, other: Value) -> Value:
        """Compared with floats, a decimal such as 0.1 stands for the float that prints as it."""
        if not isinstance(value, Fraction) or is_exact(other):
            return value
        if is_whole(value) and self.version > 1:  # 0.1.0 wrote large floats in that way too
            return value
        with np.errstate(over="ignore"):
            nearest = np.dtype(dtype_of(other)).type(nearest_float(value))
        prints_as_it = np.isfinite(nearest) and Fraction(str(nearest)) == value
        return Fraction(float(nearest)) if prints_as_it else value

    def _float_gap(self, tree: Tree) -> Tensor | None:
        """`a - b` or `abs(a - b)` for two float columns, which is 0 for equal infinities."""
        match tree:
            case ["Abs", part] if (gap := self._float_gap(part)) is not None:
                return ops.abs(gap)
            case ["Add", ["Mul", -1, _] as subtrahend, ["column", _] as minuend]:
                return self._float_gap(["Add", minuend, subtrahend])
            case ["Add", ["column", i], ["Mul", -1, ["column", j]]]:
                a, b = self.column(i), self.column(j)
                if not (is_exact(a) or is_exact(b)):
                    a, b = (to_floats(side, common_float_dtype(a, b)) for side in (a, b))
                    return select(ops.equal(a, b), constant(0, dtype_of(a)), a - b)
        return None


def _may_overflow(tree: Tree) -> bool:
    if not isinstance(tree, list):
        return False
    return tree[0] in ("Add", "Mul", "Pow", "exp") or any(map(_may_overflow, tree[1:]))
