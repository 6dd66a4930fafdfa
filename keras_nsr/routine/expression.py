"""The saved form of a formula: nested lists such as `["Gt", ["column", 0], 65]`.

Only the operations below exist, so loading a model never evaluates text.
"""

import json
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import sympy
from sympy.codegen.cfunctions import isnan

from keras_nsr._core.symbols import as_number, choices_in, is_boolean, number, piecewise
from keras_nsr.routine.building import built, substituted

Tree: TypeAlias = bool | int | float | list[Any]  # a constant, or a name and then its operands

RELATIONS = ("Gt", "Ge", "Lt", "Le", "Eq", "Ne")
CONNECTIVES = ("And", "Or", "Not")
FUNCTIONS = ("sign", "exp", "log", "cos", "sin", "tanh")  # named alike in sympy and `keras.ops`
_ARITHMETIC = ("Add", "Mul", "Pow", "Abs", "Min", "Max", "Piecewise")
_CLASSES = {
    name: getattr(sympy, name) for name in (*RELATIONS, *CONNECTIVES, *FUNCTIONS, *_ARITHMETIC)
} | {"isnan": isnan}
_NAMES = {cls: name for name, cls in _CLASSES.items()}
_MAX_CASES = 4  # conditions over which a relation is expanded, as each doubles its length


def to_json(formulas: Sequence[sympy.Basic]) -> str:
    return json.dumps([to_tree(formula) for formula in formulas])


def to_tree(formula: sympy.Basic) -> Tree:
    """From a formula over `columns(...)`."""
    if formula in (sympy.true, sympy.false):
        return bool(formula)
    if formula.is_Symbol:
        return ["column", _column_index(formula)]
    if formula.is_number:
        return _constant_tree(formula)
    if isinstance(formula, sympy.ITE):
        return to_tree(formula.to_nnf())
    if formula.func not in _NAMES:
        raise ValueError(f"`{formula.func.__name__}` has no exact form, in: {formula}")
    operands = formula.args
    if isinstance(formula, sympy.Piecewise):
        if formula.args[-1].cond != sympy.true:
            raise ValueError(f"A `Piecewise` must end in the condition True, unlike: {formula}")
        operands = [part for branch in formula.args for part in branch]
    return [_NAMES[formula.func], *map(to_tree, operands)]


def _column_index(symbol: sympy.Symbol) -> int:
    if not (symbol.name.startswith("x") and symbol.name[1:].isdecimal()):
        raise ValueError(f"The columns in a formula are x0, x1, ... Received: {symbol.name!r}")
    return int(symbol.name[1:])


def _constant_tree(value: sympy.Expr) -> Tree:
    if value.is_Integer:
        return int(value)
    if value.is_Rational and Fraction(repr(float(value))) != Fraction(value.p, value.q):
        return ["Mul", value.p, ["Pow", value.q, -1]]  # no decimal is 1/3
    return float(value)


def from_tree(tree: Tree, inputs: Sequence[sympy.Basic]) -> sympy.Basic:
    """The formula, with `inputs` in place of the columns."""
    if isinstance(tree, bool):
        return sympy.true if tree else sympy.false
    if not isinstance(tree, list):
        return number(tree)
    name, *subtrees = tree
    if name == "column":
        return as_number(inputs[subtrees[0]])
    operands = [from_tree(subtree, inputs) for subtree in subtrees]
    if name == "Piecewise":
        return piecewise(*zip(operands[::2], operands[1::2], strict=True))
    formula = built(_CLASSES[name], operands)
    return by_cases(formula) if name in RELATIONS else formula


def check_tree(tree: Tree) -> int:
    """Refuses anything but a formula. Returns how many columns it needs."""
    match tree:
        case int() | float():
            return 0
        case ["column", int(index)] if index >= 0:
            return index + 1
        case [str(name), *operands] if name in _CLASSES and operands:
            return max(map(check_tree, operands))
    raise ValueError(f"Not a formula that keras_nsr knows: {str(tree)[:80]}")


def columns_in(tree: Tree) -> set[int]:
    match tree:
        case ["column", index]:
            return {index}
        case [_, *operands]:
            return set().union(*map(columns_in, operands))
    return set()


def constants_in(tree: Tree) -> list[int | float]:
    match tree:
        case ["column", _] | bool():
            return []
        case [_, *operands]:
            return [number for operand in operands for number in constants_in(operand)]
    return [tree]  # type: ignore[list-item]


def is_condition(tree: Tree) -> bool:
    if isinstance(tree, list):
        return tree[0] in (*RELATIONS, *CONNECTIVES, "isnan")
    return isinstance(tree, bool)


def multiplies_columns(tree: Tree) -> bool:
    """Whether a formula's value holds a product or a power of columns."""
    match tree:
        case ["Pow", *_]:
            return True
        case ["Mul", *factors] if sum(isinstance(factor, list) for factor in factors) > 1:
            return True
        case [_, *operands] if not is_condition(tree):
            return any(map(multiplies_columns, operands))
    return False


def as_condition(probability: sympy.Basic) -> sympy.Basic:
    """Whether the probability is above a half."""
    if is_boolean(probability):
        return probability
    return by_cases(sympy.Gt(probability, sympy.S.Half))


def as_truth(value: sympy.Basic) -> sympy.Basic:
    """Whether the value is not zero, which is how Keras reads a number as a bool."""
    return value if is_boolean(value) else by_cases(sympy.Ne(value, 0))


def if_else(condition: sympy.Basic, if_true: sympy.Expr, if_false: sympy.Expr) -> sympy.Expr:
    """Ordered so that the condition reads `a > b` or `a == b` rather than their negations."""
    if isinstance(condition, sympy.Ne | sympy.Ge | sympy.Le):
        return piecewise((if_false, condition.negated), (if_true, True))
    return piecewise((if_true, condition), (if_false, True))


def by_cases(relation: sympy.Basic) -> sympy.Basic:
    """Turns a comparison of a few earlier comparisons' results into and, or and not."""
    steps = sorted(filter(_is_step_function, choices_in(relation)), key=sympy.default_sort_key)
    conditions = sum(len(step.args) - 1 for step in steps)
    if not 0 < conditions <= _MAX_CASES:
        return relation
    try:
        return sympy.simplify_logic(_expanded(relation, steps), deep=False)
    except (TypeError, ValueError):  # a case divides by zero, and sympy cannot compare the result
        return relation


def _expanded(relation: sympy.Basic, steps: list[sympy.Piecewise]) -> sympy.Basic:
    if not steps:
        return relation
    step, *others = steps
    formula = sympy.false
    for value, condition in reversed(step.args):
        case = _expanded(substituted(relation, {step: value}), others)
        formula = (condition & case) | (~condition & formula)
    return formula


def _is_step_function(choice: sympy.Piecewise) -> bool:
    return all(value.is_number for value, _ in choice.args)
