"""From a model to a sympy formula."""

from collections.abc import Hashable, Sequence
from typing import Any

import keras
import sympy
from keras import tree

from keras_nsr._core import checks
from keras_nsr.harden.formulas.inputs import input_symbols
from keras_nsr.harden.formulas.naming import as_assignments, as_expressions
from keras_nsr.harden.formulas.walk import formula_of as formula_of
from keras_nsr.routine.assignments import Assignments
from keras_nsr.routine.rows import is_row
from keras_nsr.routine.variables import Declarations, declarations, written_out


def explain(
    model: keras.Layer,
    feature_names: Sequence[Hashable] | None = None,
    *,
    assignments: bool = False,
) -> sympy.Basic | list[sympy.Basic] | Assignments:
    """The model's function as a formula.

    A hardened model gives a short, exact one: a Boolean where the model outputs 0 or 1, else
    arithmetic with `Min`, `Max`, `Abs` and `Piecewise`. A soft model gives its own long one, with
    `tanh` and `exp`. A recurrent model gives its step: the new output in terms of the input and
    of `state`. A TF-GNN model gives a node's `state` after the message along one edge.

    Args:
        model: A Keras 3 or Keras 2 model, or a built layer.
        feature_names: One name per input column; by default `x0`, `x1`, ..., or the keys of a
            model that takes a dict of columns. Each becomes a plain `Symbol` as it is.
        assignments: Always give assignments. They show each state's update apart from the layers
            after it, and say which layer keeps the state and where it starts.

    Returns:
        A sympy expression, or a list of them if the model has several outputs. Several layers'
        states are `state`, `state_`, ..., in the layers' order.

        `Assignments`, which maps names to expressions in order, if they are asked for. Also for a
        cell of your own, an `RNN` that returns its states, or a graph, unless the model has one
        state and that is its output. Always for a hardened `ProgramCell` with a learned start.

    Raises:
        ValueError: Naming the first layer or operation that has no formula. `register_layer`
            adds one.

    Examples:
        >>> import sympy
        >>> add = keras_nsr.Exact.of([sum(sympy.symbols("x:2"))], width=2)
        >>> rnn = keras.layers.RNN(keras_nsr.NAUCell(1, unit=add), name="total")
        >>> model = keras.Sequential([keras.Input((None, 1)), rnn, keras.layers.ReLU()])
        >>> keras_nsr.explain(model, ["item"])
        Max(0, item + state)
        >>> keras_nsr.explain(model, ["item"], assignments=True)
        state = item + state  # in 'total', starts at 0
        output = Max(0, state)
    """
    if not hasattr(model, "built"):
        raise TypeError(f"`explain` needs a Keras model. Received: {type(model).__name__}")
    assignments = checks.flag("assignments", assignments)
    model = getattr(model, "keras3_layer", model)
    inputs = input_symbols(model, feature_names)
    columns = {symbol.name for row in filter(is_row, tree.flatten(inputs)) for symbol in row.flat}

    with declarations(by_name=True) as declared:
        outputs = _entries(formula_of(model, inputs))
    if assignments or _needs_assignments(declared, outputs):
        return as_assignments(outputs, declared, columns)
    if declared.updates:
        with declarations(by_name=False):
            outputs = _entries(formula_of(model, inputs))
    outputs = as_expressions(outputs, columns)
    return outputs[0] if len(outputs) == 1 else outputs


def _needs_assignments(declared: Declarations, outputs: list[sympy.Basic]) -> bool:
    results = [update.result for update in declared.updates]
    is_one_update = len(results) == 1 and outputs == results
    return declared.needs_assignments or (declared.prefers_assignments and not is_one_update)


def _entries(rows: Any) -> list[sympy.Basic]:
    return [written_out(entry) for row in tree.flatten(rows) for entry in row.flat]
