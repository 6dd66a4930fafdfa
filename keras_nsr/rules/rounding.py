"""The rounding that a rule's answers show, written into the formula so that it gives them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy

from keras_nsr._core import symbols
from keras_nsr.routine.formulas import formula_of_node, node_of
from keras_nsr.routine.nodes import Node, Variable
from keras_nsr.rules.orders import Orders
from keras_nsr.search.round_numbers import number_length, simplest_near
from keras_nsr.search.sums import ONE, Sum
from keras_nsr.search.values.target import Target
from keras_nsr.search.values.value import UNIT, Value, is_rounded_by_line

_HALF = Fraction(1, 2)
_MOSTLY = 0.95  # of the rows, which a rounding must explain
_MOST_MISSED = 0.3  # of the rows. Halving leaves ties on half, and gets half of those right
_MOST_TIES = 300
_NEAR_A_TIE = 64  # units in the last place
_SPLITTER = 2**27 + 1  # Veltkamp's, for float64

Round = Callable[[Node, Node], Node]  # of a value in steps; it also gets the value itself


def _by(name: str, offset: Fraction | int = 0, as_a_decimal: bool = False) -> Round:
    """`as_a_decimal`, it first drops the error of floats, as a spreadsheet does."""

    def rounded(steps: Node, _: Node) -> Node:
        steps = ("Divide", ("round", ("Mul", steps, 10**6)), 10**6) if as_a_decimal else steps
        return (name, ("Add", steps, offset) if offset else steps)

    return rounded


def _by_size(round_up: Round) -> Round:
    return lambda steps, value: ("Mul", ("sign", steps), round_up(("Abs", steps), value))


def _as_python_does(steps: Node, value: Node) -> Node:
    """A product that lands on a half goes the way of its own rounding error (Dekker, 1971)."""
    match steps:
        case ("Mul", _, int(scale)):
            wide: Node = ("Mul", value, _SPLITTER)
            high: Node = _less(wide, _less(wide, value))
            error = ("Add", _less(("Mul", high, scale), steps), ("Mul", _less(value, high), scale))
            is_half = ("Eq", _less(steps, ("floor", steps)), _HALF)
            return (
                "round",
                ("If", is_half, ("Add", steps, ("Mul", ("sign", error), _HALF)), steps),
            )
    return ("round", steps)


def _less(left: Node, right: Node) -> Node:
    return ("Add", left, ("Mul", -1, right))


class _Direction(NamedTuple):
    """Its function in NumPy, and its forms, which differ only on a tie."""

    function: Callable[[np.ndarray], np.ndarray]
    forms: Sequence[Round]


_HALF_UP = [_by("floor", _HALF), _by("floor", _HALF, as_a_decimal=True)]
_DOWN = [_by("floor"), _by("floor", as_a_decimal=True)]
_NEAREST = _Direction(
    np.round,
    [_by("round"), *_HALF_UP, _by("round", 0, True), _as_python_does, *map(_by_size, _HALF_UP)],
)
_DIRECTIONS = [
    _NEAREST,
    _Direction(np.floor, _DOWN),
    _Direction(np.ceil, [_by("ceil"), _by("ceil", as_a_decimal=True)]),
    _Direction(np.trunc, list(map(_by_size, _DOWN))),
]


class Written(NamedTuple):
    """A value as a routine computes it, and as it prints."""

    node: Node
    formula: sympy.Expr


class Rounded(NamedTuple):
    """A value with its rounding, and the number of ties by which that was chosen."""

    written: Written
    ties: int = 0


class _Recipe(NamedTuple):
    """A value that is rounded as a whole, or `by_line` in each term and then as a whole."""

    value: Value
    direction: _Direction
    by_line: bool = False


@dataclass(frozen=True)
class Rounder:
    """For the rows of one branch.

    Attributes:
        columns: Their numbers, with zeros in the gaps.
        target: Their answers, which have a step.
        leaves: How each column is computed, and printed.
        limits: The rule's thresholds.
        run: From some nodes and the indices of some of the rows, to a row of results for each node.
    """

    columns: list[np.ndarray]
    target: Target
    leaves: Sequence[Written]
    limits: Sequence[Fraction]
    run: Callable[[Sequence[Node], np.ndarray], np.ndarray]

    def rounded(self, value: Value) -> Rounded | None:
        """With the rounding and the order that give the most answers, if it needs either."""
        (predicted,) = self.run([self._plainly(value)], np.arange(len(self.target)))
        if self.target.precision.is_same(predicted, self.target.values).all():
            exact = self._to_the_last_bit(value, predicted)
            return None if exact is None else Rounded(exact)
        explained = [(recipe, *self._explained(recipe)) for recipe in self._recipes(value)]
        most = max(share for _, share, _ in explained)
        best = [(recipe, ties) for recipe, share, ties in explained if share == most]
        if most < _MOSTLY:
            return None

        best.sort(key=lambda pair: number_length(pair[0].value.numerator.constant))
        fewest, chosen = _MOST_MISSED, None
        for in_floats in (False, True):
            for recipe, ties in best[:3]:
                misses, written = self._on_ties(recipe, ties[:_MOST_TIES], in_floats)
                share = misses * max(1, len(ties) / _MOST_TIES) / len(self.target)
                if share < fewest:
                    fewest, chosen = share, Rounded(written, len(ties))
                if not fewest:
                    return chosen
        return chosen

    def _to_the_last_bit(self, value: Value, predicted: np.ndarray) -> Written | None:
        """Answers that are all plain decimals have had the errors of floats rounded away."""
        y, precision = self.target.values, self.target.precision
        decimals = precision.decimals or 0
        if decimals < 1 or precision.is_single or (y.round(decimals) != y).any():
            return None
        if (predicted == y).all():
            return None
        divided = self._orders().of(value)[0]  # as `cents/100` is
        if (self.run([divided], np.arange(len(y))) == y).all():
            return Written(divided, self._formula(value))
        node = _in_steps(Fraction(1, 10**decimals), _by("round"), self._plainly(value))
        return Written(node, symbols.Round(self._formula(value), decimals))

    def _recipes(self, value: Value) -> Iterator[_Recipe]:
        """A fit has put half a step into the constant, if the answers were rounded down or up."""
        above, below = value
        varying = above - Sum.of([(ONE, above.constant)])
        if below != UNIT:
            yield from (_Recipe(value, direction) for direction in _DIRECTIONS)
            return

        step, rests = float(self._step), self.target.values - varying.on(self.columns)
        low, high = np.quantile(rests, [0.002, 0.998], method="nearest").tolist()
        margin = max(step - (high - low), 0) / 2 + 1e-6 * step
        constants = [0, above.constant]
        constants += [simplest_near((low + high + k * step) / 2, margin) for k in (0, 1, -1)]
        for constant in dict.fromkeys(constants):
            whole = Value(varying + Sum.of([(ONE, constant)]))
            yield from (_Recipe(whole, direction) for direction in _DIRECTIONS)
        if is_rounded_by_line(value, self.columns, self.target):
            for direction in _DIRECTIONS:
                lines = sum(direction.function(x) for x in self._lines(Value(varying), True))
                constant = round(np.median(self.target.values / step - lines)) * self._step
                yield _Recipe(Value(varying + Sum.of([(ONE, constant)])), direction, by_line=True)

    def _explained(self, recipe: _Recipe) -> tuple[float, np.ndarray]:
        """The share of the answers that it gives if each tie may go either way, and the ties."""
        lines = self._lines(recipe.value, recipe.by_line)
        size = sum(np.abs(x) for x in self._lines(recipe.value, recipe.value.denominator == UNIT))
        is_single = self.target.precision.is_single
        doubt = self.target.precision.eps * (2 if is_single else _NEAR_A_TIE) * size
        low, high = (
            sum(recipe.direction.function(x + sign * doubt) for x in lines) for sign in (-1, 1)
        )
        steps = (self.target.values / float(self._step)).round()
        is_explained = (low <= steps) & (steps <= high)
        return float(is_explained.mean()), np.flatnonzero(is_explained & (low != high))

    def _lines(self, value: Value, by_line: bool) -> list[np.ndarray]:
        """In steps."""
        parts = [Value(Sum((entry,))) for entry in value.numerator.terms] if by_line else [value]
        return [part.on(self.columns) / float(self._step) for part in parts]

    def _on_ties(self, recipe: _Recipe, ties: np.ndarray, in_floats: bool) -> tuple[int, Written]:
        """The form that misses the fewest, and how many. `in_floats`, all orders are tried."""
        results = []
        for form in recipe.direction.forms:
            nodes = list(self._nodes(recipe, form, in_floats))
            misses = np.zeros(len(nodes), int)
            if len(ties):
                errors = np.abs(self.run(nodes, ties) - self.target.values[ties])
                misses = (~(errors < self._step / 2)).sum(axis=1)
            results.append((int(misses.min()), nodes[misses.argmin()], form))
            if not misses.min():
                break
        fewest, node, form = min(results, key=lambda result: result[0])
        return fewest, Written(node, self._printed(recipe, form))

    def _nodes(self, recipe: _Recipe, form: Round, in_floats: bool) -> Iterator[Node]:
        rounded = partial(_in_steps, self._step, form)
        if recipe.by_line:
            sums = self._orders(rounded).of(recipe.value)[: None if in_floats else 1]
            yield from (_in_steps(self._step, _by("round"), total) for total in sums)
        elif in_floats:
            yield from map(rounded, self._orders().of(recipe.value))
        else:
            yield rounded(self._plainly(recipe.value))

    def _printed(self, recipe: _Recipe, form: Round) -> sympy.Expr:
        value = Variable("value")
        node = _in_steps(self._step, _by("round") if form is _as_python_does else form, value)
        if not recipe.by_line:
            return formula_of_node(node, {value: self._formula(recipe.value)})
        lines = [self._formula(Value(Sum((entry,)))) for entry in recipe.value.numerator.terms]
        return sympy.Add(*(x if x.is_number else formula_of_node(node, {value: x}) for x in lines))

    def _plainly(self, value: Value) -> Node:
        """As any formula is computed: exactly, if its columns are whole."""
        names = symbols.columns(len(self.leaves))
        nodes = {name: leaf.node for name, leaf in zip(names, self.leaves, strict=True)}
        return node_of(value.formula(names), nodes)

    def _formula(self, value: Value) -> sympy.Expr:
        return value.formula([leaf.formula for leaf in self.leaves])

    def _orders(self, finish: Callable[[Node], Node] | None = None) -> Orders:
        floats = [
            node if isinstance(node, Variable) and column.dtype.kind == "f" else ("Float", node)
            for (node, _), column in zip(self.leaves, self.columns, strict=True)
        ]
        return Orders(floats, self.limits, finish)

    @property
    def _step(self) -> Fraction:
        assert self.target.precision.step is not None
        return self.target.precision.step


def _in_steps(step: Fraction, form: Round, value: Node) -> Node:
    """The value, rounded to a multiple of the step. Cents are `round(100*x)/100`, as in NumPy."""
    if step == 1:
        return form(value, value)
    if step.numerator == 1:
        return ("Divide", form(("Mul", value, step.denominator), value), step.denominator)
    size: Node = int(step) if step.denominator == 1 else step
    return ("Mul", size, form(("Divide", value, size), value))
