"""Computes the nodes of a routine, on Keras's tensors or on NumPy's arrays."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from keras_nsr._core.numerics import Tensor, dtype_of, significant_bits
from keras_nsr.routine import arithmetic
from keras_nsr.routine.backend import backend_for
from keras_nsr.routine.nodes import Node, Variable, is_constant, kind_of, name_of, parts_of
from keras_nsr.routine.operations import OPERATIONS, RELATIONS, Kind
from keras_nsr.routine.values import (
    Value,
    Verdict,
    all_to_floats,
    common_float_dtype,
    from_tensor,
    is_exact,
    is_whole,
    nearest_float,
    to_floats,
)

_MAY_OVERFLOW = ("Add", "Mul", "Divide", "pow", "exp")


class Evaluator:
    """Holds the variables' values while a routine runs.

    Args:
        variables: One for each column of the `tensors`, which stand side by side.
        tensors: Of any dtypes. A column that is never read costs nothing.
        whole: Whether floats stand for whole numbers, so that a sum that they may round is NaN.
    """

    def __init__(
        self, variables: Sequence[Variable], tensors: Sequence[Tensor], whole: bool
    ) -> None:
        places = [(tensor, i) for tensor in tensors for i in range(tensor.shape[-1])]
        self._places = dict(zip(variables, places, strict=True))
        self._values: dict[Variable, Value] = {}
        self._first = variables[0]
        self._whole = whole
        self._backend = backend_for(tensors[0])

    def assign(self, variable: Variable, node: Node) -> None:
        self._values[variable] = self.result(node)

    def result(self, node: Node) -> Value | Verdict:
        """The node's value, with an entry for each row even if it is a constant."""
        if isinstance(node, bool):
            ones = self._spread(Fraction(node))
            return arithmetic.compare(ones, arithmetic.ZERO).verdict("Gt")
        value = self._value(node)
        return self._spread(value) if isinstance(value, Fraction) else value

    def _value(self, node: Node) -> Any:
        match node:
            case Variable():
                return self._read(node)
            case bool():
                return self.result(node)
            case float() if not math.isfinite(node):
                return self._backend.constant(node, "float32")
            case int() | float() | Fraction():
                return Fraction(str(node))  # as it prints
            case ("If", *_):
                return self._choice(node)
            case ("LookUp", table, column, *key):
                return table.look_up(column, *map(self.result, key))
            case (name, left, right) if name in RELATIONS:
                return self._relation(name, left, right)
            case (name, ("Divide", *quotient)) if kind_of(node) == Kind.ROUNDING:
                return self._apply(name, [self._value(part) for part in quotient])
            case ("Add" | "Mul" as name, *operands) if self._whole:
                return self._whole_arithmetic(name, operands)
            case (name, *operands):
                return self._apply(name, [self._value(operand) for operand in operands])

    def _apply(self, name: str, operands: list[Any]) -> Any:
        if all(isinstance(operand, Fraction) for operand in operands):
            operands[0] = self._spread(operands[0])
        return OPERATIONS[name].compute(*operands)

    def _read(self, variable: Variable) -> Value:
        if variable not in self._values:
            self._values[variable] = from_tensor(self._column(variable))
        return self._values[variable]

    def _column(self, variable: Variable) -> Tensor:
        tensor, index = self._places[variable]
        if tensor.shape[-1] == 1:
            return tensor
        # TensorFlow would copy the slice `index : index + 1` row by row.
        return self._backend.ops.expand_dims(tensor[..., index], -1)

    def _spread(self, number: Fraction, beside: Sequence[Fraction] = ()) -> Value:
        """A constant for each row, in the first column's kind of number.

        It is exact if floats would round it, or a whole number `beside` it.
        """
        first, backend = self._read(self._first), self._backend
        if is_exact(first):
            return arithmetic.add(arithmetic.multiply(first, arithmetic.ZERO), number)

        sizes = [abs(n) for n in (number, *beside) if is_whole(n)]
        float_limit = 2 ** significant_bits(dtype_of(first))
        integer_limit = 2 ** (backend.bits - 1)
        needs_integers = float_limit < max(sizes, default=0) < integer_limit
        zeros = backend.ops.zeros_like(first, backend.widest("int") if needs_integers else None)
        return arithmetic.add(from_tensor(zeros), number)

    def _choice(self, node: Any) -> Value:
        """A chain of choices as a whole, so that its last constant is of the others' kind."""
        conditions, choices = [], []
        while name_of(node) == "If":
            _, condition, then, node = node
            conditions.append(self._value(condition))
            choices.append(self._value(then))

        result = self._value(node)
        if isinstance(result, Fraction):
            if all(isinstance(choice, Fraction) for choice in choices):
                result = self._spread(result, beside=choices)
            elif not all(map(is_exact, choices)):
                result = to_floats(result, common_float_dtype(*choices), self._backend)
        for place, choice in reversed(list(enumerate(choices))):
            verdict = conditions[place]
            if is_exact(choice) and is_exact(result) and not verdict.total:
                # Integers refuse an undecided test, which an earlier one may have made moot.
                fails = reduce(
                    or_, (earlier.holds for earlier in conditions[:place]), verdict.fails
                )
                verdict = Verdict(verdict.holds, fails)
            result = arithmetic.choose(verdict, choice, result)
        return result

    def _whole_arithmetic(self, name: str, operands: list[Node]) -> Value:
        """Checks each addition as it is made, since a later one may hide that it was rounded."""
        result, *others = (self._value(operand) for operand in operands)
        rounds_nothing = name == "Mul" and len(others) == 1 and operands[0] in (-2, -1, 2)
        for other in others:
            result = OPERATIONS[name].compute(result, other)
            if not rounds_nothing:
                result = arithmetic.unless_rounded(result)
        return result

    def _relation(self, name: str, left: Node, right: Node) -> Verdict:
        if is_constant(right) and (gap := self._float_gap(left)) is not None:
            return self._apply(name, [gap, self._as_in_data(right, beside=gap)])

        a, b = self._value(left), self._value(right)
        sides = [
            self._as_in_data(left, beside=b) if is_constant(left) else a,
            self._as_in_data(right, beside=a) if is_constant(right) else b,
        ]
        verdict = self._apply(name, sides)
        for node, side in ((left, a), (right, b)):
            if not is_exact(side) and any(name_of(p) in _MAY_OVERFLOW for p in parts_of(node)):
                # After an overflow on the way, the true value could be anything.
                verdict = verdict.only_where(self._backend.ops.abs(side) < math.inf)
        return verdict

    def _as_in_data(self, constant: Node, beside: Value) -> Value:
        """Compared with floats, a decimal such as 0.1 stands for the float that prints as it."""
        value = self._value(constant)
        if isinstance(constant, int) or not is_exact(value) or is_exact(beside):
            return value
        with np.errstate(over="ignore"):
            nearest = np.dtype(dtype_of(beside)).type(nearest_float(value))
        prints_as_it = np.isfinite(nearest) and Fraction(str(nearest)) == value
        return Fraction(float(nearest)) if prints_as_it else value

    def _float_gap(self, node: Node) -> Tensor | None:
        """`a - b` or `abs(a - b)` for two float columns, which is 0 for equal infinities."""
        match node:
            case ("Abs", part) if (gap := self._float_gap(part)) is not None:
                return arithmetic.absolute(gap)
            case ("Add", ("Mul", -1, _) as subtrahend, Variable() as minuend):
                return self._float_gap(("Add", minuend, subtrahend))
            case ("Add", Variable() as minuend, ("Mul", -1, Variable() as subtrahend)):
                a, b = self._read(minuend), self._read(subtrahend)
                if not (is_exact(a) or is_exact(b)):
                    a, b = all_to_floats(a, b)
                    zero = self._backend.constant(0, dtype_of(a))
                    return self._backend.select(a == b, zero, a - b)
        return None
