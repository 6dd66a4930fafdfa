"""The exact forms of `LookupTable` and `AutomatonCell`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_nsr._core.arrays import spread_over
from keras_nsr._core.domain import Domain, Span
from keras_nsr._core.running import to_numpy
from keras_nsr.harden.protocol import Evidence, Naming
from keras_nsr.routine.finite import ExactAutomatonCell, ExactTable, FiniteLayer
from keras_nsr.routine.nodes import Node, Variable
from keras_nsr.routine.routine import Routine, Step
from keras_nsr.routine.table import Table
from keras_nsr.search.automata.formulas import Term
from keras_nsr.search.automata.machine import UNKNOWN, Machine, Traces
from keras_nsr.search.automata.merging import Alphabet, period, smallest
from keras_nsr.search.automata.naming import Column, Named, named

_SURE = 1 / 3  # of the median lead of the likeliest class over the next
_PRODUCTS_PER_BATCH = 2**24  # of a state's and some symbols' probabilities


def exact_table(layer: Any, evidence: Evidence) -> FiniteLayer:
    row_shape = evidence.inputs.shape[-1 if layer.symbols else -2 :]
    rows = evidence.inputs.reshape(-1, *row_shape)
    if (mask := layer.compute_mask(evidence.inputs, evidence.options.get("mask"))) is not None:
        leading = evidence.inputs.shape[: -len(row_shape)]
        rows = rows[spread_over(leading, to_numpy(mask)).ravel()]
    chances = _in_batches(layer, layer, rows)
    traces = _traces(layer, rows[:, None], chances[:, None], np.ones((len(rows), 1), bool))
    moves = np.zeros(layer.answers.shape[:-1], int)
    return _exact_form(ExactTable, layer, moves, traces, evidence)


def exact_cell(cell: Any, evidence: Evidence) -> FiniteLayer:
    if "sequences" not in evidence.options:
        raise ValueError(
            f"Cannot harden '{cell.name}': an AutomatonCell must be the only cell of its `RNN`, "
            "of Keras 3 and with no `initial_state`. Chain `RNN`s in place of stacking cells."
        )
    items, is_due = evidence.options["sequences"]
    loop = keras.layers.RNN(cell, return_sequences=True, dtype=cell.dtype_policy)
    traces = _traces(cell, items, _in_batches(loop, cell, items), is_due)
    moves = to_numpy(cell.prepare())[:, cell.classes :].argmax(axis=-1)
    moves = moves.reshape(cell.moves.shape[:-1])
    return _exact_form(ExactAutomatonCell, cell, moves, traces, evidence)


def _in_batches(function: keras.Layer, layer: Any, x: np.ndarray) -> np.ndarray:
    rows = max(1, _PRODUCTS_PER_BATCH // (layer.states * layer.count**layer.inputs))
    outputs = [to_numpy(function(x[first : first + rows])) for first in range(0, len(x), rows)]
    return np.concatenate(outputs).astype("float32")


def _traces(layer: Any, items: np.ndarray, chances: np.ndarray, is_due: np.ndarray) -> Traces:
    """The likeliest symbols and classes. A tie, which training has never broken, is no answer."""
    symbols = items if layer.symbols else items.argmax(axis=-1)
    second, first = np.moveaxis(np.sort(chances, axis=-1)[..., -2:], -1, 0)
    lead = first - second
    is_due = is_due & (lead > 0)
    if not is_due.any():
        raise ValueError(f"Cannot harden '{layer.name}': it has learned no answer for `x`.")
    return Traces(
        symbols=symbols.reshape(*is_due.shape, layer.inputs).astype(int),
        answers=np.where(is_due, chances.argmax(axis=-1), UNKNOWN),
        is_sure=lead >= _SURE * np.median(lead[is_due]),
        classes=layer.classes,
    )


def _exact_form(
    cls: type[FiniteLayer], layer: Any, moves: np.ndarray, traces: Traces, evidence: Evidence
) -> FiniteLayer:
    alphabets = _alphabets(layer, evidence)
    legends = np.tile(np.arange(layer.count), (layer.inputs, 1))
    run = smallest(Machine(moves, legends), traces, alphabets)
    machine = named(run, alphabets)

    lengths = np.flatnonzero(traces.is_due.any(axis=0)) + 1
    stride = period(run.machine, lengths)
    domain = Domain((Span(int(lengths[0] - 1) % stride + 1, None, stride),))
    exact = cls(
        _routine(machine, domain, with_legends=bool(alphabets)),
        symbols=layer.count,
        classes=layer.classes,
        takes_tokens=layer.symbols is not None,
        states=run.machine.states,
        name=layer.name,
        dtype=layer.variable_dtype,
    )
    if alphabets:
        plain = _routine(machine, domain, with_legends=False)
        evidence.namings.append(Naming(exact, machine.legends, plain))
    return exact


def _alphabets(layer: Any, evidence: Evidence) -> list[Alphabet]:
    """The symbols of a model's only reader mean the same in every input."""
    if layer.symbols or not evidence.readers:
        return []
    inputs = tuple(range(layer.inputs))
    return [inputs] if len(evidence.readers) == 1 else [(index,) for index in inputs]


def _routine(machine: Named, domain: Domain, with_legends: bool) -> Routine:
    """`with_legends`, it takes the soft layer's symbols, and looks up their numbers."""
    inputs = [Variable(f"x{index}") for index in range(len(machine.legends))]
    symbols, steps = list(inputs), []
    if with_legends:
        symbols = [Variable(f"symbol{index}") for index in range(len(inputs))]
        for symbol, given, legend in zip(symbols, inputs, machine.legends, strict=True):
            numbers = _table("number", legend, [range(len(legend))])
            steps.append(Step(symbol, ("LookUp", numbers, 0, given)))

    state, answer = Variable("state"), Variable("answer")
    if len(machine.axes[0]) == 1:
        value = _value("table", machine.answers, machine.axes, [0, *symbols])
        return Routine(inputs, [value], steps)

    operands = [state, *symbols]
    move = Step(state, _value("next_state", machine.moves, machine.axes, operands))
    if machine.by_new_state is not None:
        value = _value("table", machine.by_new_state, machine.axes[:1], [state])
        return Routine(inputs, [value], [*steps, move], {state: 0}, domain=domain)

    # A step that needs only its answer, or only its move, must not fail for lack of the other.
    is_met = (machine.moves.entries != UNKNOWN) | (machine.answers.entries != UNKNOWN)
    is_met |= machine.moves.formula is not None or machine.answers.formula is not None
    move = Step(state, _value("next_state", machine.moves, machine.axes, operands, is_met))
    steps.append(Step(answer, _value("table", machine.answers, machine.axes, operands, is_met)))
    output: Node = answer
    if machine.answers.formula is None and UNKNOWN in machine.answers.entries[is_met]:
        classes = np.unique(machine.answers.entries)[1:]
        output = ("LookUp", _table("known", classes, [classes.tolist()]), 0, answer)
    return Routine(inputs, [output], [*steps, move], {state: 0}, domain=domain)


def _value(
    name: str,
    column: Column,
    axes: Sequence[Sequence[int]],
    operands: Sequence[Node],
    is_listed: np.ndarray | None = None,
) -> Node:
    """The column's formula, or else a look-up in the table of this name."""
    if column.formula is not None:
        return _node(column.formula, operands)
    if not isinstance(operands[0], Variable):  # there is one state
        return ("LookUp", _table(name, column.entries[0], axes[1:]), 0, *operands[1:])
    return ("LookUp", _table(name, column.entries, axes, is_listed), 0, *operands)


def _table(
    name: str,
    numbers: np.ndarray,
    axes: Sequence[Sequence[int]],
    is_listed: np.ndarray | None = None,
) -> Table:
    """By default, of the numbers that are known."""
    entries = {}
    for place in np.argwhere(numbers != UNKNOWN if is_listed is None else is_listed).tolist():
        key = tuple(axis[index] for axis, index in zip(axes, place, strict=True))
        entries[key] = (int(numbers[tuple(place)]),)
    has_gaps = (UNKNOWN,) in entries.values()
    return Table(entries, f"{UNKNOWN} is for what training never met." if has_gaps else "", name)


def _node(term: Term, operands: Sequence[Node]) -> Node:
    if not isinstance(term, tuple):
        return int(term)
    if term[0] == "Axis":
        return operands[term[1]]
    name, left, right = term[0], _node(term[1], operands), _node(term[2], operands)
    match name:
        case "Subtract":
            return ("Add", left, ("Mul", -1, right))
        case "Distance":
            return ("Abs", ("Add", left, ("Mul", -1, right)))
        case "Quotient":
            return ("floor", ("Divide", left, right))
        case "Gt" | "Ge" | "Eq" | "Ne":
            return ("If", (name, left, right), 1, 0)
    return (name, left, right)
