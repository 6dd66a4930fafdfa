"""From text to sympy through an allow-list. Nothing in the text is ever run."""

import ast
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import sympy

from keras_nsr.complexity import bounds
from keras_nsr.complexity.bounds import Refused

N = sympy.Symbol("n")

# Far beyond any law of complexity. They bound Python's recursion and sympy's time, which grows
# steeply with nested calls and with the arguments of `min` and `max`.
MAX_LENGTH = 500
MAX_DEPTH = 40
MAX_CALL_DEPTH = 5
MAX_ARGUMENTS = 6


def _log(x: sympy.Expr, base: sympy.Expr = sympy.E) -> sympy.Expr:
    return sympy.log(x) / sympy.log(base)


class _Function(NamedTuple):
    build: Callable[..., sympy.Expr]
    min_arguments: int = 1
    max_arguments: int = 1


# A new function also needs a case in `bounds.py`, `formula.py` and `growth.py`.
_FUNCTIONS = {
    "log": _Function(_log, max_arguments=2),
    "ln": _Function(sympy.log),
    "log2": _Function(lambda x: sympy.log(x, 2)),
    "log10": _Function(lambda x: sympy.log(x, 10)),
    "sqrt": _Function(lambda x: bounds.power(x, sympy.S.Half)),
    "exp": _Function(lambda x: bounds.power(sympy.E, x)),
    "ceil": _Function(sympy.ceiling),
    "floor": _Function(sympy.floor),
    "min": _Function(sympy.Min, min_arguments=2, max_arguments=MAX_ARGUMENTS),
    "max": _Function(sympy.Max, min_arguments=2, max_arguments=MAX_ARGUMENTS),
    "abs": _Function(bounds.absolute),
}
_SYMPY_SPELLINGS = {"ceiling": "ceil", "Min": "min", "Max": "max", "Abs": "abs"}
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Pow, ast.UAdd, ast.USub)
_LAMBDA = "λ"  # stands in for the keyword; the text itself is ASCII


def parse(text: str) -> sympy.Expr:
    """A formula as a sympy expression over plain symbols.

    It may hold numbers, names, `+ - * / // ** ^`, and calls of `log` (natural, or with a base),
    `ln`, `log2`, `log10`, `sqrt`, `exp`, `ceil`, `floor`, `min`, `max` and `abs`. No name is a
    constant: `E` and `pi` are symbols like any other.

    Args:
        text: The formula, of up to 500 characters.

    Returns:
        The expression, with floats cut to the 15 digits that sympy prints.

    Raises:
        TypeError: If `text` is not a string.
        ValueError: If it holds anything else, or is too long, too deeply nested or too large to
            compute, such as a tower of powers.

    Examples:
        >>> from keras_nsr.complexity.parse import parse
        >>> parse("a*n^2 + log2(n)")
        a*n**2 + log(n)/log(2)
    """
    if not isinstance(text, str):
        raise TypeError(
            f"A formula must be a string, such as 'a*n^2 + b'. Received: {type(text).__name__}"
        )
    try:
        tree = _syntax_tree(text)
        _check_allowed(tree)
        expression = _build(tree)
        return bounds.checked(bounds.printable(expression))
    except (Refused, ValueError, ArithmeticError) as error:
        shown = text if len(text) <= 80 else text[:77] + "..."
        raise ValueError(f"Cannot use the formula {shown!r}: {error}.") from None


def parameter_names(expression: sympy.Expr) -> list[str]:
    """Every name but `n`, sorted. A `Formula` keeps its weights in this order."""
    return sorted(symbol.name for symbol in expression.free_symbols - {N})


def _syntax_tree(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise Refused(f"it is too long, with {len(text)} characters; the limit is {MAX_LENGTH}")
    source = " ".join(text.split())
    if not source:
        raise Refused("it is empty")
    # Only printable ASCII, without Python's comments and line continuations.
    if forbidden := re.search(r"[^ -~]|[#\\]", source):
        raise Refused(f"the character {forbidden.group()!r} is not allowed")
    source = re.sub(r"\blambda\b", _LAMBDA, source).replace("^", "**")
    try:
        return ast.parse(source, mode="eval").body
    except SyntaxError as error:
        hint = "" if "paren" in error.msg else "; write products as 2*n and calls as log(n)"
        raise Refused(f"it is not an expression ({error.msg}){hint}") from None
    except (RecursionError, MemoryError):
        raise Refused("it is nested too deeply") from None


def _check_allowed(node: ast.expr, depth: int = 0, calls: int = 0) -> None:
    """Refuses whatever is not on the allow-list, before sympy sees any of it."""
    if depth > MAX_DEPTH or calls > MAX_CALL_DEPTH:
        raise Refused(
            f"it is nested too deeply; the limits are {MAX_DEPTH} operations and "
            f"{MAX_CALL_DEPTH} calls"
        )
    match node:
        case ast.Name():
            pass
        case ast.Constant(value=value) if type(value) in (int, float):
            pass
        case ast.UnaryOp(op=op) if isinstance(op, _OPERATORS):
            _check_allowed(node.operand, depth + 1, calls)
        case ast.BinOp(op=op) if isinstance(op, _OPERATORS):
            if isinstance(op, ast.FloorDiv):  # a call of `floor`
                calls += 1
            _check_allowed(node.left, depth + 1, calls)
            _check_allowed(node.right, depth + 1, calls)
        case ast.Call():
            _allowed_function(node)
            for argument in node.args:
                _check_allowed(argument, depth + 1, calls + 1)
        case ast.Attribute():
            raise Refused(f"the attribute `.{node.attr}` is not allowed")
        case _:
            kind = type(getattr(node, "op", node)).__name__
            raise Refused(f"it may hold only real numbers, names, arithmetic and calls, not {kind}")


def _allowed_function(call: ast.Call) -> Callable[..., sympy.Expr]:
    if isinstance(call.func, ast.Attribute):
        raise Refused(f"the attribute `.{call.func.attr}` is not allowed")
    if not isinstance(call.func, ast.Name):
        raise Refused("only a function's name can be called; write products as 2*(n + 1)")
    name = _SYMPY_SPELLINGS.get(call.func.id, call.func.id)
    if name not in _FUNCTIONS:
        raise Refused(f"`{name}` is an unknown function; the known are {', '.join(_FUNCTIONS)}")
    function, least, most = _FUNCTIONS[name]
    if call.keywords or not least <= len(call.args) <= most:
        count = "one argument" if most == 1 else f"{least} to {most} arguments"
        raise Refused(f"`{name}` takes {count}, without keywords")
    return function


def _build(node: ast.expr) -> sympy.Expr:
    """The expression for an allowed tree, with its size checked at every step."""
    match node:
        case ast.Name():
            return sympy.Symbol("lambda" if node.id == _LAMBDA else node.id)
        case ast.Constant(value=value):
            result = sympy.Integer(value) if isinstance(value, int) else sympy.Float(value)
        case ast.Call():
            result = _call(_allowed_function(node), *map(_build, node.args))
        case ast.BinOp(op=ast.Add()):
            result = _build(node.left) + _build(node.right)
        case ast.BinOp(op=ast.Sub()):
            result = _build(node.left) - _build(node.right)
        case ast.BinOp(op=ast.Pow()):
            result = bounds.power(_build(node.left), _build(node.right))
        case ast.BinOp(op=ast.FloorDiv()):
            quotient = bounds.checked(_build(node.left) / _build(node.right))
            result = _call(sympy.floor, quotient)
        case _:  # a product, a quotient or a sign
            result = sympy.Mul(*_factors(node))
    return bounds.checked(result)


def _call(function: Callable[..., sympy.Expr], *arguments: sympy.Expr) -> sympy.Expr:
    return function(*map(bounds.operand, arguments))


def _factors(node: ast.expr, exponent: int = 1) -> Iterator[sympy.Expr]:
    """A whole product at once: pair by pair, sympy would turn `2*(n + 1)*a` into `a*(2*n + 2)`."""
    match node:
        case ast.UnaryOp(op=op):
            yield sympy.Integer(-1 if isinstance(op, ast.USub) else 1)
            yield from _factors(node.operand, exponent)
        case ast.BinOp(op=ast.Mult() | ast.Div() as op):
            yield from _factors(node.left, exponent)
            yield from _factors(node.right, -exponent if isinstance(op, ast.Div) else exponent)
        case _:
            yield bounds.checked(_build(node) ** exponent)
