"""The saved form of a formula: nested lists such as `["Gt", ["column", 0], 65]`.

Only the operations below exist, so loading a model never evaluates text.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import sympy

from keras_nsr._core.symbols import as_number, is_boolean, number
from keras_nsr._core.symbols import columns as columns  # `Exact.of` takes formulas over these

Tree: TypeAlias = Any

RELATIONS = ("Gt", "Ge", "Lt", "Le", "Eq", "Ne")
_NAMES = (*RELATIONS, "And", "Or", "Not", "Add", "Mul", "Pow", "Abs", "Min", "Max", "Piecewise")
_FUNCTIONS = ("sign", "exp", "log", "cos", "sin", "tanh")
_CLASSES = {name: getattr(sympy, name) for name in (*_NAMES, *_FUNCTIONS)}
_MAX_CASES = 8  # conditions over which a relation is expanded


def as_condition(probability: Any) -> Any:
    if is_boolean(probability):
        return probability
    return _by_cases(sympy.Gt(probability, sympy.S.Half))


def if_else(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Ordered so that the condition reads `a > b` or `a == b` rather than their negations."""
    if isinstance(condition, sympy.Ne | sympy.Ge | sympy.Le):
        condition, if_true, if_false = condition.negated, if_false, if_true
    return sympy.Piecewise((if_true, condition), (if_false, True))


def to_tree(formula: Any) -> Tree:
    """From a formula over `columns(...)`."""
    if formula in (sympy.true, sympy.false):
        return bool(formula)
    if formula.is_Symbol:
        return ["column", int(formula.name[1:])]
    if formula.is_number:
        return int(formula) if formula.is_Integer else float(formula)
    if isinstance(formula, sympy.ITE):
        return to_tree(formula.to_nnf())
    name = next((name for name, cls in _CLASSES.items() if formula.func is cls), None)
    if name is None:
        raise ValueError(f"`{formula.func.__name__}` has no exact form, in: {formula}")
    parts = [p for pair in formula.args for p in pair] if name == "Piecewise" else formula.args
    return [name, *map(to_tree, parts)]


def from_tree(tree: Tree, inputs: Sequence[Any]) -> Any:
    """The formula, with `inputs` in place of the columns."""
    if isinstance(tree, bool):
        return sympy.true if tree else sympy.false
    if not isinstance(tree, list):
        return number(tree)
    if tree[0] == "column":
        return as_number(inputs[tree[1]])
    parts = [from_tree(part, inputs) for part in tree[1:]]
    if tree[0] == "Piecewise":
        return sympy.Piecewise(*zip(parts[::2], parts[1::2], strict=True))
    formula = _CLASSES[tree[0]](*parts)
    return _by_cases(formula) if tree[0] in RELATIONS else formula


def check_tree(tree: Tree) -> int:
    """Refuses anything but a formula. Returns how many columns it needs."""
    if isinstance(tree, int | float):
        return 0
    if isinstance(tree, list) and len(tree) > 1 and isinstance(tree[0], str):
        if tree[0] == "column" and isinstance(tree[1], int) and tree[1] >= 0:
            return tree[1] + 1
        if tree[0] in _CLASSES:
            return max(map(check_tree, tree[1:]))
    raise ValueError(f"Not a formula that keras_nsr knows: {str(tree)[:80]}")


def _by_cases(relation: Any) -> Any:
    """Turns a comparison of earlier comparisons' results into and, or and not."""
    steps = [p for p in relation.atoms(sympy.Piecewise) if all(e.is_number for e, _ in p.args)]
    if not steps or len(steps) > _MAX_CASES:
        return relation
    step = min(steps, key=sympy.default_sort_key)
    formula = sympy.false
    for value, condition in reversed(step.args):
        case = _by_cases(relation.xreplace({step: value}))
        formula = (condition & case) | (~condition & formula)
    return sympy.simplify_logic(formula, deep=False)
