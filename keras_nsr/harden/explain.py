"""From a model to a sympy formula, or to assignments with names and an order."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from string import ascii_lowercase
from typing import Any

import keras
import numpy as np
import sympy
from keras import tree

from keras_nsr._core import checks
from keras_nsr._core.symbols import as_number, substituted
from keras_nsr._keras import all_layers
from keras_nsr.harden.formulas.sorting import as_one_sort
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.graph import declared_inputs, described, takes_any_length
from keras_nsr.harden.protocol import has_a_reader, is_reader
from keras_nsr.harden.readers import ExactSymbols
from keras_nsr.harden.split import Split
from keras_nsr.routine.assignments import Assignments, look_ups_in
from keras_nsr.routine.rows import class_of, is_row
from keras_nsr.routine.scope import Declarations, Scope, Update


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

    A hardened `NSRSort` gives a line such as `sorted((a, b), key=-b)[:2]`, for a row's columns.

    A hardened `LookupTable` or `AutomatonCell` gives its class, and not its one-hot row. A hardened
    `Symbols` or `Numeral` and the network before it are one function, named after that layer.

    Args:
        model: A Keras 3 or Keras 2 model, or a built layer.
        feature_names: One name per input column; by default `x0`, `x1`, ..., or the keys of a
            model that takes a dict of columns. Each becomes a plain `Symbol` as it is. With
            `Symbols` or a `Numeral`, they name what is read; by default `a`, `b`, ...
        assignments: Always give assignments. They show each state's update apart from the layers
            after it, and say which layer keeps the state and where it starts.

    Returns:
        A sympy expression, or a list of them if the model has several outputs. Several layers'
        states are `state`, `state_`, ..., in the layers' order.

        `Assignments`, which maps names to expressions in order, if they are asked for. Also for a
        cell of your own, an `RNN` that returns its states, or a graph, unless the model has one
        state and that is its output. Always for a hardened `ProgramCell` with a learned start,
        for a table that has no formula, and for a model that reads symbols.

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
    if has_a_reader(model):
        return _with_readings(model, feature_names)
    inputs = input_symbols(model, feature_names)
    columns = {symbol.name for row in filter(is_row, tree.flatten(inputs)) for symbol in row.flat}

    declared = Declarations(by_name=True)
    outputs = _outputs(model, inputs, Scope(declared))
    if assignments or _needs_assignments(declared, outputs):
        return as_assignments(outputs, declared, columns)
    if declared.updates:
        outputs = _outputs(model, inputs, Scope(Declarations(by_name=False)))
    outputs = as_expressions(outputs, columns)
    return outputs[0] if len(outputs) == 1 else outputs


def _needs_assignments(declared: Declarations, outputs: list[sympy.Basic]) -> bool:
    results = [update.result for update in declared.updates]
    is_one_update = len(results) == 1 and outputs == results
    if look_ups_in([*outputs, *(update.formula for update in declared.updates)]):
        return True  # only they show a table
    return declared.needs_assignments or (declared.prefers_assignments and not is_one_update)


def _outputs(model: keras.Layer, inputs: Any, scope: Scope) -> list[sympy.Basic]:
    """A one-hot row gives its class."""
    outputs: list[sympy.Basic] = []
    for array in tree.flatten(formula_of(model, inputs, scope=scope)):
        for row in array.reshape(-1, *array.shape[-1:] or (1,)):
            entries = list(map(scope.written_out, row))
            index = class_of(entries)
            outputs += as_one_sort(entries) if index is None else [_as_verdict(index)]
    return outputs


def _as_verdict(index: sympy.Basic) -> sympy.Basic:
    """A class that is 1 or 0 by a condition, as that condition."""
    is_a_choice = isinstance(index, sympy.Piecewise) and len(index.args) == 2
    return index.args[0].cond if is_a_choice and index == as_number(index.args[0].cond) else index


def program_of(
    model: keras.Model, feature_names: Sequence[Hashable] | None
) -> tuple[Split, Sequence[Hashable]]:
    """A model with readers in its two parts, and the names of what they read: `a`, `b`, ...

    Raises:
        ValueError: If a reader is soft, or not in a model.
    """
    for layer in filter(is_reader, all_layers(model)):
        if not isinstance(layer, ExactSymbols):
            raise ValueError(f"The layer {described(layer)} is soft. Harden the model first.")
    if declared_inputs(model) is None:
        raise ValueError(f"The layer {described(model)} reads symbols, and has no formula.")
    split = Split(model, for_printing=True)
    if feature_names is None:
        count = sum(math.prod(row_shape(split.program, x)) for x in split.program.inputs)
        feature_names = ascii_lowercase[:count] if count <= len(ascii_lowercase) else None
        return split, list(feature_names or (f"x{i}" for i in range(count)))
    return split, feature_names


def _with_readings(model: keras.Model, feature_names: Sequence[Hashable] | None) -> Assignments:
    """The program's assignments, after one for each symbol or number that is read."""
    split, names = program_of(model, feature_names)
    program = explain(split.program, names, assignments=True)
    assert isinstance(program, Assignments)
    formulas, notes = {}, {}
    rows = tree.flatten(input_symbols(split.program, names))
    by_input = dict(zip(map(id, split.program.inputs), rows, strict=True))
    for reading in split.readings:
        row = by_input[id(reading.symbols)]
        for index, symbol in enumerate(row.flat):
            sources = [f"{name}[{index}]" if row.size > 1 else name for name in reading.sources]
            formulas[symbol.name] = sympy.Function(reading.reader.name)(*map(sympy.Symbol, sources))
            notes[symbol.name] = _in_words(reading.reader)
    return program.after(formulas, notes)


def _in_words(reader: ExactSymbols) -> str:
    readings = reader.readings()
    listed = ", ".join(sympy.sstr(reading, full_prec=False) for reading in readings)
    if len(readings) > 2 and set(np.diff(readings)) == {1}:
        listed = f"{readings[0]} to {readings[-1]}"
    return (
        f"one of {len(readings)} {'values' if hasattr(reader, 'values') else 'symbols'}: {listed}"
    )


def symbols(feature_names: Sequence[Hashable], count: int) -> list[sympy.Symbol]:
    """One symbol for each of `count` columns."""
    if isinstance(feature_names, str):
        raise TypeError(f"`feature_names` must be a list of names. Received: {feature_names!r}")
    names = [str(name) for name in feature_names]
    if len(names) != count:
        raise ValueError(f"`feature_names` has {len(names)} names for {count} columns.")
    if repeated := sorted(name for name, uses in Counter(names).items() if uses > 1):
        raise ValueError(f"Column names must differ, but these repeat: {repeated}")
    return [sympy.Symbol(name) for name in names]


def input_symbols(model: keras.Layer, feature_names: Sequence[Hashable] | None) -> Any:
    """One row of the model's inputs, with a symbol in each place."""
    specs = input_specs(model)
    if not all(hasattr(spec, "dtype") for spec in map(_type_spec, tree.flatten(specs))):
        if feature_names is not None:
            raise ValueError("A model of a graph takes no `feature_names`: the graph has its own.")
        return _type_spec(specs)
    is_dict = isinstance(specs, dict)  # named in its own order, whereas `flatten` sorts the keys
    shapes = [row_shape(model, s) for s in (specs.values() if is_dict else tree.flatten(specs))]
    count = sum(map(math.prod, shapes))
    if feature_names is None and len(getattr(model, "feature_names", None) or ()) == count:
        feature_names = model.feature_names
    if feature_names is None:
        one_key_each = is_dict and count == len(specs)
        feature_names = list(specs) if one_key_each else [f"x{i}" for i in range(count)]
    remaining = iter(symbols(feature_names, count))
    rows = [np.fromiter(remaining, object, math.prod(shape)).reshape(shape) for shape in shapes]
    return dict(zip(specs, rows, strict=True)) if is_dict else tree.pack_sequence_as(specs, rows)


def _type_spec(tensor: Any) -> Any:
    """Keras 2 describes an input that is no tensor, such as a graph, by a spec without a dtype."""
    return getattr(tensor, "type_spec", tensor)


def input_specs(model: keras.Layer) -> Any:
    """The symbolic tensors that a model declares, or that a layer was built for."""
    if (declared := declared_inputs(model)) is not None:
        return declared
    build_config = model.get_build_config() if model.built else None
    shape = (build_config or {}).get("input_shape")
    if shape is None:
        raise ValueError(f"A formula needs a built model. Call '{model.name}' first.")
    if isinstance(shape[0], list | tuple):
        return [keras.KerasTensor(part) for part in shape]
    return keras.KerasTensor(shape)


def row_shape(model: keras.Layer, spec: keras.KerasTensor) -> tuple[int, ...]:
    """One row's shape; one step's, for a recurrent model, a sort or an axis of free length."""
    shape = tuple(spec.shape[1:])
    has_steps = any(map(takes_any_length, all_layers(model)))
    if shape[-1:] == (None,):
        return ()
    return shape[-1:] if has_steps or None in shape else shape


def as_expressions(outputs: list[sympy.Basic], columns: set[str]) -> list[sympy.Basic]:
    """The outputs, with a plain symbol for each variable that they read: `state`, `state_`, ..."""
    read = set().union(*(output.atoms(sympy.Dummy) for output in outputs))
    taken = set(columns)
    in_order = sorted(read, key=lambda variable: variable.dummy_index)
    symbols = {variable: _unused_symbol(variable.name, taken) for variable in in_order}
    return [substituted(output, symbols) for output in outputs]


def as_assignments(
    outputs: list[sympy.Basic], declared: Declarations, columns: set[str]
) -> Assignments:
    """The updates and then the outputs. With several owners, a name starts with its owner's."""
    taken = set(columns)
    all_owners = {variable.owner for variable in declared.variables.values()} - {None}
    symbols, owners, notes = {}, {}, {}
    for dummy, (owner, note, _) in declared.variables.items():
        prefix = f"{owner}_" if owner and len(all_owners) > 1 else ""
        symbol = symbols[dummy] = _unused_symbol(prefix + dummy.name, taken)
        if owner:
            owners[symbol.name] = owner
        if note:
            notes[symbol.name] = note

    pending = list(declared.updates)
    output_names = []
    for index, output in enumerate(outputs):
        variable = sympy.Dummy()
        symbols[variable] = _unused_symbol(f"output{index if len(outputs) > 1 else ''}", taken)
        output_names.append(symbols[variable].name)
        pending.append(Update(variable, output, sympy.Dummy()))
    symbols |= {update.result: symbols[update.variable] for update in pending}
    starts = {
        symbols[dummy].name: substituted(variable.start, symbols)
        for dummy, variable in declared.variables.items()
        if variable.start is not None
    }
    formulas = _in_order(pending, symbols, taken)
    limits = [
        limit._replace(item=[substituted(column, symbols) for column in limit.item])
        for limit in declared.limits
    ]
    return Assignments(formulas, output_names, owners, notes, starts, declared.masked, limits)


def _in_order(
    updates: list[Update], symbols: dict[sympy.Dummy, sympy.Symbol], taken: set[str]
) -> dict[str, sympy.Basic]:
    """Overwrites a variable only once its old value has been read, or else has been copied."""
    symbols = dict(symbols)
    pending = {update: update.formula.free_symbols for update in updates}
    formulas = {}

    def is_ready(update: Update) -> bool:
        return not any(other.result in pending[update] for other in pending)

    def is_still_read(update: Update) -> bool:
        return any(update.variable in read for other, read in pending.items() if other != update)

    while pending:
        update = min(filter(is_ready, pending), key=is_still_read)
        symbol = symbols[update.variable]
        formula = substituted(update.formula, symbols)
        if is_still_read(update):
            copy = symbols[update.variable] = _unused_symbol(f"old_{symbol.name}", taken)
            formulas[copy.name] = symbol
        formulas[symbol.name] = formula
        del pending[update]
    return formulas


def _unused_symbol(name: str, taken: set[str]) -> sympy.Symbol:
    while name in taken:
        name += "_"
    taken.add(name)
    return sympy.Symbol(name)
