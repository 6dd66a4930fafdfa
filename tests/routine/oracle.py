"""Random formulas, extreme values, and what Python's integers and fractions make of them."""

import math
import operator
from fractions import Fraction

import numpy as np
import sympy
from helpers import needs_dtypes

NAMES = sympy.symbols("x:3")
INTEGER_DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOAT_DTYPES = ["float16", "float32", "float64"]
RELATIONS = {
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
}
WHOLE = [1, -1, 2, -3, 65, 2**24 + 1, -(2**31), 2**53 + 1, 2**63 - 1, -(2**63), 2**64, 10**30]
FRACTIONS = [sympy.Float(0.5), sympy.Float(-0.37), sympy.Float(1e-9), sympy.Rational(1, 3)]
OPERATIONS = {
    sympy.Add: sum,
    sympy.Mul: math.prod,
    sympy.Min: min,
    sympy.Max: max,
    sympy.And: all,
    sympy.Or: any,
    sympy.Abs: lambda values: abs(values[0]),
    sympy.Not: lambda values: not values[0],
    sympy.Pow: lambda values: values[0] ** values[1],
}


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_value(rng, depth, constants):
    """Sums, multiples, products, sizes, extremes and choices of the columns."""
    if depth == 0:
        return pick(rng, NAMES)
    a, b = (random_value(rng, rng.integers(depth), constants) for _ in range(2))
    factor = pick(rng, constants)
    makers = [
        lambda: a + b,
        lambda: a - b,
        lambda: a + factor,
        lambda: factor * a + b,
        lambda: a * b,
        lambda: sympy.Abs(a - b, evaluate=False),
        lambda: pick(rng, [sympy.Min, sympy.Max])(a, b, evaluate=False),
        lambda: sympy.Piecewise((a, random_condition(rng, 1, constants)), (b + 1, True)),
    ]
    return pick(rng, makers)()


def random_condition(rng, depth, constants):
    left = random_value(rng, depth, constants)
    right = random_value(rng, depth - 1, constants) if rng.random() < 0.7 else pick(rng, constants)
    relation = pick(rng, list(RELATIONS))(left, right, evaluate=False)
    if depth > 1 and rng.random() < 0.3:
        return pick(rng, [sympy.And, sympy.Or])(relation, random_condition(rng, 1, constants))
    return relation


def true_value(formula, row):
    """In integers and fractions of any size. A decimal counts as it prints."""
    if formula.is_Symbol:
        return Fraction(row[NAMES.index(formula)])
    if formula in (sympy.true, sympy.false):
        return bool(formula)
    if formula.is_Number:
        return Fraction(repr(float(formula)) if formula.is_Float else str(formula))
    if isinstance(formula, sympy.Piecewise):
        return next(true_value(v, row) for v, holds in formula.args if true_value(holds, row))
    if isinstance(formula, sympy.ITE):
        return true_value(formula.args[1 if true_value(formula.args[0], row) else 2], row)
    values = [true_value(part, row) for part in formula.args]
    if formula.func in RELATIONS:
        return RELATIONS[formula.func](*values)
    return OPERATIONS[formula.func](values)


def extremes(dtype):
    """The ends of the dtype, and each place where another dtype ends, with their neighbours."""
    if dtype == "bool":
        return np.array([False, True])
    landmarks = [0, 65, 10**18, *(2**bits for bits in (7, 15, 24, 27, 31, 32, 53, 54, 62, 63, 64))]
    near = {sign * v + step for v in landmarks for sign in (1, -1) for step in (-2, -1, 0, 1, 2)}
    if dtype in INTEGER_DTYPES:
        return np.array(
            sorted(v for v in near if np.iinfo(dtype).min <= v <= np.iinfo(dtype).max), dtype
        )
    largest, smallest = float(np.finfo(dtype).max), float(np.finfo(dtype).tiny)
    values = [float(v) for v in near if abs(v) <= largest]
    return np.unique(np.array([*values, 0.5, -0.5, largest, -largest, smallest, -smallest], dtype))


def extreme_columns(rng, dtypes, rows=120):
    """One array of shape (rows, 1) per dtype. In a third of the rows the columns nearly tie."""
    needs_dtypes(*dtypes)
    columns = [rng.choice(extremes(dtype), rows) for dtype in dtypes]
    for column in columns[1:]:
        options = extremes(column.dtype.name)
        for row in range(rows // 3):
            target = Fraction(columns[0][row].item())
            nearest = sorted(options, key=lambda value: abs(Fraction(value.item()) - target))
            column[row] = pick(rng, nearest[:2])
    return [column[:, None] for column in columns]


def truth(formulas, columns):
    rows = zip(*(column[:, 0].tolist() for column in columns), strict=True)
    return [[true_value(formula, row) for formula in formulas] for row in rows]
