"""Random formulas in each language and database, against Python's own arithmetic."""

import math
import operator
import random
from fractions import Fraction

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy
from running import DIALECTS, DOUBLE, FAILED, in_a_table, in_c, in_python

from keras_nsr import Exact
from keras_nsr.routine.formulas import formula_of_node
from keras_nsr.routine.nodes import Variable
from keras_nsr.routine.table import Table

COLUMNS = A, B, C = "a", "b", "c"
INTEGERS = [0, 1, -1, 2, 7, -6, 50, -100, 2**31, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, 1.0, -1.0, 0.1, 0.2, 0.3, 2.5, -7.5, 1e15 + 1, 1e300, -1.7e308, math.inf, math.nan]
SMALL = 8  # how many of each are
CONSTANTS = [-1, 2, -5, 100, Fraction("-0.1"), Fraction("2.5"), Fraction("0.43"), 3]
SEEDS = range(20)
ODD_NAMES = [
    *["class", "int", "NULL", "select", "errno", "math", "max", "rule", "rule_max_double", "n"],
    *[" ", "2nd", "a b", "a_b", "収入", "ﬁ", "fi", "é", "x²", "_", "is_missing", "size_t", "true"],
    *['"; DROP TABLE t; --', "*/ exit(1); /*", "a\nimport os", "\\", "??/", "'", '"""', "{0}%s"],
]
FEES = Table(
    {(0,): (5, Fraction("0.25")), (1,): (-3, Fraction("19.99")), (2,): (10**5, 1)}, "Fees."
)
SUMS = Table({(a, b): (a + 2 * b,) for a in range(-1, 3) for b in range(3) if a != b})
TABLES = {"fees": FEES, "sums": SUMS}
ROUNDINGS = {"floor": math.floor, "ceil": math.ceil, "round": round}
RELATIONS = {name: getattr(operator, name.lower()) for name in ("Gt", "Ge", "Lt", "Le", "Eq", "Ne")}
OPERATIONS = {
    **{"Add": operator.add, "Mul": operator.mul, "Divide": operator.truediv, "Mod": operator.mod},
    **{"Min": min, "Max": max, "Abs": abs, "pow": pow, "sign": lambda x: (x > 0) - (x < 0)},
    **ROUNDINGS,
    **RELATIONS,
}
each_target = pytest.mark.parametrize("target", ["python", "c", *DIALECTS])


def exact_value(node, row):
    """`FAILED` where it has none. `And` and `Or` have one if either side settles it."""
    match node:
        case str():
            return Fraction(row[COLUMNS.index(node)])
        case int() | Fraction():
            return Fraction(node)
        case ("If", condition, then, otherwise):
            holds = exact_value(condition, row)
            return FAILED if holds is FAILED else exact_value(then if holds else otherwise, row)
        case ("LookUp", table, column, *key):
            entry = TABLES[table].entries.get(tuple(exact_value(part, row) for part in key))
            return Fraction(entry[column]) if entry else FAILED
    name, operands = node[0], [exact_value(operand, row) for operand in node[1:]]
    if name in ("And", "Or"):
        settles = name == "Or"
        return settles if settles in operands else FAILED if FAILED in operands else not settles
    if FAILED in operands or (name in ("Divide", "Mod") and operands[1] == 0):
        return FAILED
    value = OPERATIONS[name](*operands)
    return value if name in RELATIONS else Fraction(value)


def random_value(rng, depth, are_exact):
    if depth == 0:
        return rng.choice(COLUMNS)
    x, y = (random_value(rng, below, are_exact) for below in (depth - 1, rng.randrange(depth)))
    constant = rng.choice(CONSTANTS)
    other = rng.choice([y, constant]) if y != x else constant
    options = [
        (rng.choice(["Add", "Mul"]), x, other),
        (rng.choice(["Min", "Max"]), x, other),
        ("Add", x, ("Mul", -1, other)),
        (rng.choice(["Abs", "sign"]), x),
        ("If", (rng.choice(list(RELATIONS)), x, other), y, constant),
        (rng.choice(list(ROUNDINGS)), rng.choice([x, ("Divide", x, other)])),
        ("Mod", x, other if are_exact else rng.choice([3, -5])),
    ]
    if are_exact:
        options += [
            ("Add", x, ("pow", rng.choice(COLUMNS), rng.choice([2, 3]))),
            ("LookUp", "fees", rng.randrange(2), x),
            ("LookUp", "sums", 0, y, ("Mod", x, 3)),
        ]
    return rng.choice(options)


def random_formula(rng, are_exact):
    value, other = (random_value(rng, rng.randint(low, low + 2), are_exact) for low in (1, 0))
    test = (rng.choice(list(RELATIONS)), value, rng.choice([other, *CONSTANTS[-2:]]))
    return rng.choice([value, value, test, (rng.choice(["And", "Or"]), test, ("Gt", A, 0))])


class Untraced(Exact):
    """Tracing its long integers would take most of the time, and only its formula is needed."""

    def compute_output_spec(self, inputs):
        return keras.KerasTensor((None, 1), "float64")


def model_for(node, dtype):
    variables = {name: Variable(name) for name in COLUMNS}

    def resolved(part):
        return (
            tuple(map(resolved, part))
            if isinstance(part, tuple)
            else (variables | TABLES).get(part, part)
        )

    formula = formula_of_node(
        resolved(node), dict(zip(variables.values(), sympy.symbols("x:3"), strict=True))
    )
    inputs = keras.Input((3,), dtype=dtype)
    return keras.Model(inputs, Untraced.of([formula], 3)(inputs))


def answers(target, model, rows, sql_type, names="abc"):
    options = {"feature_names": list(names)}
    if target in DIALECTS:
        return in_a_table(model, target, dict.fromkeys(names, sql_type), rows, **options)
    run = (in_python if target == "python" else in_c)(model, **options)
    return [run(*row) for row in rows]


def rows_of(values):
    picks = np.random.default_rng(0).integers(len(values), size=(80, 3))
    picks[:40] %= SMALL
    return [[values[i] for i in row] for row in picks]


def assert_exact(node, target, rows, sql_type="BIGINT", names="abc", may_cancel=True):
    """Only C and SQL may fail where there is a value, and only on large numbers."""
    model = model_for(node, "int64")
    found, python = answers(target, model, rows, sql_type, names), in_python(model)
    for row, answer in zip(rows, found, strict=True):
        expected = exact_value(node, row)
        if expected is FAILED and may_cancel:  # as sympy makes 1 of `a / a`
            expected = python(*row)
        if answer is FAILED and expected is not FAILED:
            assert target != "python" and max(map(abs, row)) > 100, (node, row)
        elif isinstance(answer, float) and expected is not FAILED:
            assert answer == pytest.approx(float(expected), rel=1e-15, abs=0), (node, row)
        else:
            assert answer == expected, (node, row)


@each_target
def test_on_integers_it_is_exact_or_fails(target):
    for rng in map(random.Random, SEEDS):
        node, names = random_formula(rng, are_exact=True), rng.sample(ODD_NAMES, 3)
        assert_exact(node, target, rows_of(INTEGERS), names=names)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("sql_type", ["SMALLINT", "REAL", "NUMERIC(9, 2)", "BOOLEAN"])
def test_the_type_of_a_column_changes_nothing(dialect, sql_type):
    values = [False, True] * 4 if sql_type == "BOOLEAN" else [*INTEGERS[:SMALL], 30_000]
    for seed in SEEDS:
        node = random_formula(random.Random(f"{sql_type} {seed}"), are_exact=True)
        assert_exact(node, dialect, rows_of(values), sql_type)


@pytest.mark.exhaustive
@each_target
@pytest.mark.parametrize("name", [*ROUNDINGS, "Mod"])
def test_integers_are_divided_as_in_python(target, name):
    """With every sign, and with ties."""
    rows = [[a, b, 0] for a in [*range(-7, 8), *INTEGERS] for b in [*range(-4, 5), *INTEGERS]]
    for divisor in (B, 4, -1, Fraction("0.4")):
        node = ("Mod", A, divisor) if name == "Mod" else (name, ("Divide", A, divisor))
        assert_exact(node, target, rows, may_cancel=False)
        if divisor == 4:
            large = answers(target, model_for(node, "int64"), [[-(2**60) - 6, 0, 0]], "BIGINT")
            assert large == [exact_value(node, [-(2**60) - 6])]


@each_target
def test_what_has_no_value_is_not_passed_over(target):
    rows = [[a, b, 1] for a in (-7, 1, 2) for b in (-2, 0, 2)]
    for partial in [("Mod", A, B), ("floor", ("Divide", A, B)), ("LookUp", "fees", 1, B)]:
        test = ("Gt", partial, C)
        choice = ("Add", A, ("If", ("Gt", A, 1), partial, C))
        for node in [("Max", partial, C), ("If", test, A, C), ("Or", test, ("Gt", A, 1)), choice]:
            assert_exact(node, target, rows, may_cancel=False)


def assert_agrees(node, expected, found, rows):
    """A value that is not finite is a visible failure, which needs a large input or a cause."""
    for row, wanted, answer in zip(rows, expected, found, strict=True):
        if answer is FAILED or not math.isfinite(answer):
            is_small = all(abs(value) < 100 for value in row)
            assert not (math.isfinite(wanted) and is_small and exact_value(node, row) is not FAILED)
        else:
            assert answer == wanted, (node, row)


@each_target
def test_on_floats_it_agrees_with_the_model_or_fails(target):
    # PostgreSQL raises an error for the whole query if a float overflows.
    rows = rows_of([x for x in FLOATS if target != "postgres" or not 1e299 < abs(x) < math.inf])
    for rng in map(random.Random, SEEDS):
        node = random_formula(rng, are_exact=False)
        model = model_for(node, "float64")
        expected = numpy(model.layers[-1](np.array(rows)))[:, 0]
        assert_agrees(node, expected, answers(target, model, rows, DOUBLE), rows)


@each_target
def test_floats_are_rounded_and_divided_as_in_numpy(target):
    values = [*np.arange(-3.5, 4, 0.25).tolist(), 0.49999999999999994, 2.0**52 + 1, -1e-20, *FLOATS]
    x = np.array([[a, b, 0] for a in values for b in (0.0, 0.75, -2.0)])
    a, b, _ = x.T
    with np.errstate(all="ignore"):
        cases = {(name, A): getattr(np, name)(a) for name in (*ROUNDINGS, "sign")}
        cases |= {("Mod", A, -3): a % -3, ("Mod", A, B): a % b}
    if target == "postgres":
        with pytest.raises(ValueError, match="remainder of a float"):
            answers(target, model_for(("Mod", A, B), "float64"), x.tolist(), DOUBLE)
        del cases["Mod", A, B]
    for node, expected in cases.items():
        found = answers(target, model_for(node, "float64"), x.tolist(), DOUBLE)
        assert_agrees(node, expected, found, x.tolist())
        assert all(answer is FAILED or type(answer) is float for answer in found), node
