"""`to_source`, which hands each kind of learned thing to the printers."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Literal

import keras

from keras_nsr._keras import all_layers, own_weights
from keras_nsr.harden.explain import program_of
from keras_nsr.harden.graph import described
from keras_nsr.harden.protocol import has_a_reader
from keras_nsr.harden.routines import (
    formula_function,
    only_layer,
    recurrent_function,
    recurrent_layers,
)
from keras_nsr.layers.graph.aggregation import NSRAggregation
from keras_nsr.layers.graph.propagation import NSRPropagation
from keras_nsr.layers.graph.source import graph_function
from keras_nsr.layers.sorting.exact import ExactSort
from keras_nsr.layers.sorting.sort import NSRSort
from keras_nsr.layers.sorting.source import sort_function
from keras_nsr.mrcn.estimate.result import Estimate
from keras_nsr.mrcn.machine.cell import MRCNCell
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.machine.value_layer import ValueMachine
from keras_nsr.mrcn.program.program import MachineProgram
from keras_nsr.mrcn.program.rules import HardWeights
from keras_nsr.mrcn.program.source import machine_function
from keras_nsr.routine.printers import LANGUAGES, printed
from keras_nsr.routine.printers.statements import Function
from keras_nsr.rules.log_rule import LogRule
from keras_nsr.rules.rule import Rule
from keras_nsr.rules.source import rule_function


def to_source(
    model: keras.Layer | Rule | Estimate,
    language: Literal["python", "c", "sql"],
    *,
    feature_names: Sequence[Hashable] | None = None,
    name: str = "rule",
    dialect: str = "sqlite",
) -> str:
    """Prints what was learned as source code that needs no library.

    Python and C give a function with one parameter for each input column, used or not. For a
    recurrent model, a sort, a graph or an `Estimate`, each is a list. The rule of a log takes a
    list for each column that it reads, and the first answer. SQL gives one expression over the
    quoted column names. For a model with `Symbols` or a `Numeral`, it is the program over the
    symbols or the values that those read. A `LookupTable` or an `AutomatonCell` gives its class.

    The code gives the value of the formula, or it fails: Python raises, C calls `KERAS_NSR_FAIL`,
    which aborts unless you define it, and SQL gives NULL. Integers are exact, and floats are
    64-bit.

    Args:
        model: A hardened model or layer, a `Rule`, or an `Estimate` that has a `program`.
        language: `"python"`, `"c"` or `"sql"`.
        feature_names: One name per input column, as for `explain`. A `Rule` has its own. Any text
            will do: it becomes a valid identifier in Python and C, and is quoted in SQL.
        name: That of the function.
        dialect: That of SQL: `"sqlite"`, `"duckdb"` or `"postgres"`.

    Returns:
        The text.

    Raises:
        TypeError: If `model` is none of those.
        ValueError: If it is not hardened, or has a layer without a formula. Also naming whatever
            the language cannot express, such as a loop or a date in SQL.

    Examples:
        >>> import sympy
        >>> debt, income = sympy.symbols("x:2")
        >>> exact = keras_nsr.Exact.of([debt > income], width=2)
        >>> model = keras.Sequential([keras.Input((2,)), exact])
        >>> print(keras_nsr.to_source(model, "sql", feature_names=["debt", "net income"]))
        CASE
          WHEN typeof("debt") IN ('text', 'blob') THEN NULL
          WHEN typeof("net income") IN ('text', 'blob') THEN NULL
          ELSE "debt" > "net income"
        END
    """
    if language not in LANGUAGES:
        raise ValueError(f'`language` must be "python", "c" or "sql". Received: {language!r}')
    if not isinstance(model, Rule | Estimate):
        if not hasattr(model, "built"):
            raise TypeError(
                "`to_source` needs a hardened model, a `Rule` (an estimator's `rule_`) or an "
                "`Estimate`. "
                f"Received: {type(model).__name__}"
            )
        model = getattr(model, "keras3_layer", model)
        if has_a_reader(model):
            split, feature_names = program_of(model, feature_names)
            model = split.program
        _check_layers(model)
    if isinstance(model, Rule) and not model.fits:
        warnings.warn("This rule does not fit its data. It is only the closest.", stacklevel=2)
    if language == "sql" and (loops := _loops_in(model)):
        raise ValueError(f"{loops[0]} is a loop, which SQL cannot express. Use Python or C.")
    function = _function_of(model, feature_names, in_one_expression=language == "sql")
    return printed(function, language, name=name, dialect=dialect)


def _function_of(
    model: keras.Layer | Rule | Estimate,
    feature_names: Sequence[Hashable] | None,
    in_one_expression: bool,
) -> Function:
    if isinstance(model, Rule):
        return rule_function(model, feature_names)
    if isinstance(model, Estimate) or _has_a(ValueMachine, model):
        return machine_function(_program_of(model), feature_names)
    if _has_a(NSRPropagation, model):
        return graph_function(model, feature_names)
    if _has_a(ExactSort, model):
        return sort_function(model, feature_names)
    if recurrent_layers(model):
        return recurrent_function(model, feature_names)
    return formula_function(model, feature_names, in_one_expression)


def _program_of(model: Estimate | keras.Layer) -> MachineProgram:
    """That of an estimate, or of a model that is a hardened `ValueMachine`."""
    if not isinstance(model, Estimate):
        return HardWeights.of(only_layer(model, ValueMachine)).program()
    if model.program is None:
        reason = model.why_no_program or model.failure or "it was made by version 0.1.0."
        raise ValueError(f"This `Estimate` has no `program` to print: {reason}")
    return model.program


def _check_layers(model: keras.Layer) -> None:
    """A soft layer's formula is only close to the rule, and only near the training data."""
    for layer in all_layers(model):
        if isinstance(layer, MRCN | MRCNCell):
            raise ValueError(f"The machine {described(layer)} has no table. Print its `Estimate`.")
        if isinstance(layer, NSRAggregation):
            raise ValueError(f"The layer {described(layer)} cannot be printed as source.")
        is_ours = isinstance(layer, keras.Layer) and type(layer).__module__.startswith("keras_nsr")
        is_soft = (
            not layer.exact if isinstance(layer, ValueMachine) else is_ours and own_weights(layer)
        )
        if is_soft or isinstance(layer, NSRSort):
            raise ValueError(
                f"The layer {described(layer)} is soft. Print what `keras_nsr.harden` returns."
            )


def _loops_in(model: keras.Layer | Rule | Estimate) -> list[str]:
    if isinstance(model, Estimate):
        return ["An `Estimate`"]
    if isinstance(model, LogRule):
        return ["A rule that reads the row before"]
    kinds = NSRPropagation | ValueMachine | ExactSort
    others = [layer for layer in all_layers(model) if isinstance(layer, kinds)]
    return [f"The layer '{layer.name}'" for layer in [*recurrent_layers(model), *others]]


def _has_a(kind: type[keras.Layer], model: keras.Layer | Rule) -> bool:
    return any(isinstance(layer, kind) for layer in all_layers(model))
