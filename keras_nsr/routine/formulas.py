"""Between a routine's nodes and sympy, in which formulas are shown and users write theirs."""

import math
from collections.abc import Mapping
from fractions import Fraction

import sympy

from keras_nsr._core.symbols import IsClass, Round, number, piecewise
from keras_nsr.routine.nodes import Node, Variable, choice, operands_of, product
from keras_nsr.routine.operations import OPERATIONS

_NAMES = {operation.in_sympy: name for name, operation in OPERATIONS.items()}
_SCALES = [10**decimals for decimals in range(1, 16)]


def node_of(formula: sympy.Basic, leaves: Mapping[sympy.Basic, Node]) -> Node:
    """The formula, with `leaves` in place of its symbols.

    Raises:
        ValueError: Naming a symbol that is no leaf, or a function that is no operation.
    """
    if formula in leaves:
        return leaves[formula]
    if formula.is_Symbol:
        raise ValueError(f"The columns in a formula are x0, x1, ... Received: {formula.name!r}")
    if formula in (sympy.true, sympy.false):
        return bool(formula)
    if formula.is_number:
        return _constant(formula)
    if isinstance(formula, sympy.ITE | sympy.Xor | sympy.Equivalent | sympy.Implies):
        return node_of(formula.to_nnf(), leaves)
    if isinstance(formula, sympy.Piecewise):
        if formula.args[-1].cond != sympy.true:
            raise ValueError(f"A `Piecewise` must end in the condition True, unlike: {formula}")
        return choice([(node_of(c, leaves), node_of(value, leaves)) for value, c in formula.args])
    if isinstance(formula, sympy.Mul | sympy.Pow):
        return _product(formula, leaves)

    parts = formula.args
    if isinstance(formula, Round) and len(parts) == 2:
        scale = 10 ** int(parts[1])
        return ("Divide", ("round", ("Mul", node_of(parts[0], leaves), scale)), scale)
    if isinstance(formula, sympy.floor | sympy.ceiling | Round):
        above, below = parts[0].as_numer_denom()
        if below.free_symbols and parts[0].is_Add:  # only one quotient is exact on integers
            quotient = ("Divide", node_of(above, leaves), node_of(below, leaves))
            return (_NAMES[formula.func], quotient)
    if isinstance(formula, sympy.And | sympy.Or):  # printed code tests for a gap before it reads
        parts = sorted(parts, key=lambda part: not part.has(OPERATIONS["IsMissing"].in_sympy))
    operands = [node_of(part, leaves) for part in parts]
    if hasattr(formula, "table"):
        return ("LookUp", formula.table, formula.column, *operands)
    if isinstance(formula, IsClass):
        return ("If", ("Eq", *operands), 1, 0)
    if formula.func not in _NAMES:
        raise ValueError(f"`{formula.func.__name__}` has no exact form, in: {formula}")
    return (_NAMES[formula.func], *operands)


def _constant(value: sympy.Expr) -> Node:
    """A decimal counts as it prints."""
    if value.is_Rational:
        return int(value) if value.is_Integer else Fraction(value.p, value.q)
    if not (value.is_extended_real or value is sympy.nan):
        raise ValueError(f"The constant {value} has no exact form.")
    nearest = float(value)
    if not math.isfinite(nearest):
        return nearest
    return int(nearest) if nearest.is_integer() else Fraction(repr(nearest))


def _product(formula: sympy.Expr, leaves: Mapping[sympy.Basic, Node]) -> Node:
    """Negative powers and denominators divide, so that `a / b` and `a / 3` are rounded once."""
    above: list[Node] = []
    below: list[Node] = []
    for factor in sympy.Mul.make_args(formula):
        if factor.is_Rational:
            above.append(factor.p)
            below.append(factor.q)
        elif not factor.is_Pow or factor.is_number:
            above.append(node_of(factor, leaves))
        else:
            divides = factor.exp.is_number and factor.exp.is_negative
            base = node_of(factor.base, leaves)
            exponent = node_of(-factor.exp if divides else factor.exp, leaves)
            (below if divides else above).append(base if exponent == 1 else ("pow", base, exponent))
    return product(above) if product(below) == 1 else ("Divide", product(above), product(below))


def formula_of_node(node: Node, leaves: Mapping[Variable, sympy.Basic]) -> sympy.Basic:
    """The formula, with `leaves` in place of the variables."""
    match node:
        case Variable():
            return leaves[node]
        case bool():
            return sympy.true if node else sympy.false
        case float() if not math.isfinite(node):
            return number(node)
        case int() | float() | Fraction():
            exact = Fraction(str(node))
            is_decimal = exact.denominator > 1 and Fraction(repr(float(exact))) == exact
            return number(float(exact)) if is_decimal else sympy.Rational(exact)
        case ("If", *_):
            return piecewise(*_branches(node, leaves))
        case ("Divide", ("round", ("Mul", value, scale)), int(same)) if same == scale in _SCALES:
            return Round(formula_of_node(value, leaves), _SCALES.index(scale) + 1)
        case ("LookUp", table, column, *key):
            function = sympy.Function(f"{table.name}{column or ''}", table=table, column=column)
            return function(*(formula_of_node(part, leaves) for part in key))
    operands = [formula_of_node(part, leaves) for part in operands_of(node)]
    return OPERATIONS[node[0]].formula(*operands)


def _branches(
    node: Node, leaves: Mapping[Variable, sympy.Basic]
) -> list[tuple[sympy.Basic, sympy.Basic]]:
    match node:
        case ("If", condition, then, otherwise):
            first = formula_of_node(then, leaves), formula_of_node(condition, leaves)
            return [first, *_branches(otherwise, leaves)]
    return [(formula_of_node(node, leaves), sympy.true)]
