"""The orders in which a value may have been computed in floats.

They differ only in the last bit. But that decides how an amount that ends in half a cent is
rounded, and a rate such as 0.85 leaves one such amount in twenty.
"""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import reduce
from itertools import islice, permutations, product, zip_longest
from typing import TypeAlias

from keras_nsr.routine.nodes import Node, is_constant
from keras_nsr.search.sums import ONE, Coefficient, Sum, Term, inverse, is_linear
from keras_nsr.search.values.value import UNIT, Value

Step: TypeAlias = tuple[str, Node]  # "Mul" or "Divide", and by what

_MOST_OF_A_TERM, _MOST_OF_A_FORM = 40, 80
_INNER_SUMS = 3


class Orders:
    """Writes values as nodes.

    Args:
        leaves: For each column, a node that is a float.
        limits: The rule's thresholds, from which a tariff's branches may count.
        finish: What is done to each term of the outermost sum.
    """

    def __init__(
        self,
        leaves: Sequence[Node],
        limits: Sequence[Fraction],
        finish: Callable[[Node], Node] | None = None,
    ) -> None:
        self._leaves, self._limits, self._finish = leaves, limits, finish

    def of(self, value: Value) -> list[Node]:
        """The likelier ones first."""
        above, below = value
        if below != UNIT:
            forms = [self._quotients(above, below)]
        elif self._finish:
            forms = [self._sums(above.terms), self._with_a_surcharge(above)]
        else:
            forms = [self._sums(above.terms), self._with_a_surcharge(above)]
            forms += [self._factored(above), self._from_a_limit(above)]
        in_turn = zip_longest(*(islice(form, _MOST_OF_A_FORM) for form in forms))
        return list(dict.fromkeys(x for nodes in in_turn for x in nodes if x is not None))

    def _quotients(self, above: Sum, below: Sum) -> Iterator[Node]:
        for divisor in islice(self._sums(below.terms), _INNER_SUMS):
            if len(above.terms) == 1:
                ((term, coefficient),) = above.terms
                yield from _products(coefficient, [*self._steps(term), ("Divide", divisor)])
            else:
                yield from (("Divide", node, divisor) for node in self._sums(above.terms))

    def _sums(self, terms: Sequence[tuple[Term, Coefficient]]) -> Iterator[Node]:
        options = [list(_products(coefficient, self._steps(term))) for term, coefficient in terms]
        if finish := self._finish:
            options = [[x if is_constant(x) else finish(x) for x in nodes] for nodes in options]
        choices = islice(product(*(range(len(nodes)) for nodes in options)), 5_000)
        for choice in sorted(choices, key=sum):
            addends = [nodes[index] for nodes, index in zip(options, choice, strict=True)]
            yield from map(_added, _orders_of(addends))

    def _with_a_surcharge(self, total: Sum) -> Iterator[Node]:
        """`x + 0.19*x`, or `x - 0.15*x`."""
        for index, (term, coefficient) in enumerate(total.terms):
            if term != ONE and 0 < coefficient < 2 and coefficient != 1:
                others = total.terms[:index] + total.terms[index + 1 :]
                yield from self._sums([(term, 1), (term, coefficient - 1), *others])

    def _factored(self, total: Sum) -> Iterator[Node]:
        """`1.19*(a + b)`, or `price*(1 - discount)`."""
        shared = total.common_factor()
        for coefficient in dict.fromkeys([1, *(c for _, c in total.terms)]):
            rest = total.times(inverse(shared), 1 / Fraction(coefficient))
            if len(total.terms) > 1 and (shared or coefficient != 1):
                for inner in islice(self._sums(rest.terms), _INNER_SUMS):
                    yield from _products(coefficient, [*self._steps(shared), ("Mul", inner)])

    def _from_a_limit(self, total: Sum) -> Iterator[Node]:
        """`base + rate*(x - limit)`."""
        varying = [(term, rate) for term, rate in total.terms if term != ONE]
        if len(varying) == 1 and is_linear(varying[0][0]):
            ((term, rate),) = varying
            ((_, column),) = self._steps(term)
            for limit in self._limits:
                base = _constant(total.constant + rate * limit)
                excess: Node = ("Add", column, _constant(-limit))
                yield from (("Add", node, base) for node in _products(rate, [("Mul", excess)]))

    def _steps(self, term: Term) -> list[Step]:
        steps: list[Step] = []
        for (left, right), power in term:
            factor = self._leaves[left]
            if right is not None:
                factor = ("Add", factor, ("Mul", -1, self._leaves[right]))
            factor = factor if abs(power) == 1 else ("pow", factor, abs(power))
            steps.append(("Mul" if power > 0 else "Divide", factor))
        return steps


def _products(coefficient: Coefficient, steps: list[Step]) -> Iterator[Node]:
    if not steps:
        yield _constant(coefficient)
        return
    for own in _ways_to_multiply(Fraction(coefficient)):
        for (name, first), *others in islice(permutations([*steps, *own]), _MOST_OF_A_TERM):
            are_constants = is_constant(first) and others and is_constant(others[0][1])
            if name == "Mul" and not are_constants:
                yield reduce(lambda node, step: (step[0], node, step[1]), others, first)


def _ways_to_multiply(coefficient: Fraction) -> Iterator[list[Step]]:
    """As it is, as a quotient, as 1 and a rate, or as a percentage."""
    if coefficient == 1:
        yield []
    if coefficient.numerator == 1 and coefficient.denominator > 1:
        yield [("Divide", coefficient.denominator)]
    yield [("Mul", _constant(coefficient))]
    if coefficient.denominator > 1:
        if (with_one := 1 + float(coefficient - 1)) != float(coefficient):
            yield [("Mul", Fraction(repr(with_one)))]
        divisor = 100 if 10**4 % coefficient.denominator == 0 else coefficient.denominator
        yield [("Mul", _constant(coefficient * divisor)), ("Divide", divisor)]


def _orders_of(addends: list[Node]) -> list[list[Node]]:
    """Swapping the first two changes nothing."""
    if len(addends) < 3:
        return [addends]
    return [[*addends[:i], *addends[i + 1 :], addends[i]] for i in range(len(addends))]


def _added(addends: list[Node]) -> Node:
    return reduce(lambda total, addend: ("Add", total, addend), addends)


def _constant(number: Coefficient) -> Node:
    return int(number) if number.denominator == 1 else number
