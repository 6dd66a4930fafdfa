"""What the routines of both machines share: their lists, their heads and their loop."""

from collections.abc import Hashable, Sequence

import sympy

from keras_nsr.complexity.parse import N
from keras_nsr.harden.formulas.inputs import symbols
from keras_nsr.mrcn.estimate.tables.symbol_listing import head_names
from keras_nsr.mrcn.estimate.tables.symbol_table import SymbolTable
from keras_nsr.mrcn.estimate.tables.value_table import ValueTable
from keras_nsr.routine.nodes import Node, Type, Variable, is_whole, node_of
from keras_nsr.routine.printers.exactness import exactly
from keras_nsr.routine.printers.statements import (
    Assign,
    For,
    Function,
    Return,
    Statement,
    failing_if,
)


class Memory:
    """A machine's input lists, its output list, and the place of each head."""

    def __init__(
        self,
        table: SymbolTable | ValueTable,
        read_heads: Sequence[int],
        write_heads: int,
        item: Type,
        feature_names: Sequence[Hashable] | None,
    ) -> None:
        self.n, self.i = Variable("n", Type.INDEX), Variable("i", Type.INDEX)
        self.steps = _count(table.steps, self.n)
        names = head_names([1] * len(read_heads), 0) if feature_names is None else feature_names
        names = [symbol.name for symbol in symbols(names, len(read_heads))]
        self.inputs = [Variable(name, item, self.n, is_input=True) for name in names]
        width = _count(table.output_length, self.n)
        self.output = Variable("output", item, width, note="gets the result")
        self.m = self.n if width == self.n else Variable("m", Type.INDEX)

        self.names = head_names(read_heads, write_heads)
        columns = [self.inputs[i] for i, count in enumerate(read_heads) for _ in range(count)]
        columns += [self.output] * write_heads
        self.lengths = [self.m if column is self.output else self.n for column in columns]
        self.places = [Variable(f"at_{name}", Type.INDEX) for name in self.names]
        self.cells: list[Node] = [
            ("Item", *pair) for pair in zip(columns, self.places, strict=True)
        ]

    def ends(self, head: int) -> tuple[Node, Node]:
        """Whether the head is on its first cell, and whether on its last."""
        place = self.places[head]
        return ("Eq", place, 0), ("Eq", place, ("Add", self.lengths[head], -1))

    def move(self, head: int, by: Node) -> Assign:
        """On a ring. C's remainder of a negative number is negative."""
        place, length = self.places[head], self.lengths[head]
        total = ("Add", place, 1) if by == 1 else ("Add", place, length, by)
        return Assign(place, ("Mod", total, length))

    def copy_of_the_input(self, beyond_it: Node) -> Node:
        """For the output's cell `i`."""
        item = ("Item", self.inputs[0], self.i)
        return item if self.m is self.n else ("If", ("Lt", self.i, self.n), item, beyond_it)

    def routine(
        self, cell: Node, before: list[Statement], step: list[Statement], after: list[Statement]
    ) -> Function:
        """`cell` is what the output's cell `i` holds at first."""
        body = [
            *failing_if(("Eq", self.n, 0), "there are no items"),
            *([] if self.m is self.n else [Assign(self.m, self.output.length or 0)]),
            For(self.i, self.m, [Assign(("Item", self.output, self.i), cell)]),
            *before,
            For(Variable("step", Type.INDEX), self.steps, step),
            *after,
            Return([self.output]),
        ]
        return Function(self.inputs, body, [self.output])


def _count(formula: sympy.Expr, n: Variable) -> Node:
    """As `sizes.count`: to the nearest whole number, and at least 1."""
    count = exactly(node_of(formula, {N: n}))
    if not is_whole(count):
        count = ("floor", exactly(node_of(formula + sympy.S.Half, {N: n})))
    is_enough = (formula.subs(N, 1 + sympy.Dummy(nonnegative=True)) - 1).expand().is_nonnegative
    return count if is_enough else ("Max", count, 1)
