"""Computes a saved formula with `keras.ops`."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce

from keras import ops

from keras_nsr._core.numerics import Tensor, constant, dtype_of, select
from keras_nsr.symbolic import arithmetic
from keras_nsr.symbolic.expression import FUNCTIONS, Tree
from keras_nsr.symbolic.values import Value, common_float_dtype, is_exact, to_floats
from keras_nsr.symbolic.verdicts import Order, Verdict


class Evaluator:
    """Evaluates formulas on the columns that `column(index)` gives."""

    def __init__(self, column: Callable[[int], Value]) -> None:
        self.column = column

    def value(self, tree: Tree) -> Value:
        """A formula whose result is a number."""
        match tree:
            case int() | float() if abs(tree) < math.inf:
                return Fraction(str(tree))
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
            case [relation, left, right]:
                return self._order(left, right).verdict(relation)
        raise ValueError(f"This part of a formula must be a condition: {str(tree)[:80]}")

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
            stays = arithmetic.compare(best, other).verdict(relation)
            best = arithmetic.choose(stays, best, other)
        return best

    def _piecewise(self, branches: list[Tree], conditions: list[Tree]) -> Value:
        *choices, result = map(self.value, branches)
        if isinstance(result, Fraction):  # it takes the kind of number that the others have
            if all(isinstance(choice, Fraction) for choice in choices):
                result = self.spread(result)
            elif not all(map(is_exact, choices)):
                result = to_floats(result, common_float_dtype(*choices))
        for choice, condition in reversed(list(zip(choices, conditions, strict=False))):
            result = arithmetic.choose(self.verdict(condition), choice, result)
        return result

    def spread(self, number: Fraction) -> Value:
        """A constant for each row: exact if the first column is integers, else in its floats."""
        first = self.column(0)
        zeros = (
            arithmetic.multiply(first, Fraction(0)) if is_exact(first) else ops.zeros_like(first)
        )
        return arithmetic.add(zeros, number)

    def _order(self, left: Tree, right: Tree) -> Order:
        if not isinstance(right, list) and (gap := self._float_gap(left)) is not None:
            return arithmetic.compare(gap, self.value(right))
        sides = [self.value(left), self.value(right)]
        order = arithmetic.compare(*sides)
        for tree, side in zip((left, right), sides, strict=True):
            if not is_exact(side) and _may_overflow(tree):
                # After an overflow on the way, the true value could be anything.
                order = order.only_where(ops.abs(side) < math.inf)
        return order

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
