"""A rounding down or up in the labels, which a fit has taken for a constant of half a step."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import keras
import numpy as np

from keras_nsr._keras import graph_of, steps
from keras_nsr.harden.labels import Labels, outputs_of
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.nodes import Node, is_constant, joined, name_of, operands_of
from keras_nsr.search.round_numbers import number_length, simplest_near
from keras_nsr.search.values.target import Precision

_TIE = 1e-3  # of a step


def write_the_rounding(model: keras.Model, x: Any, labels: list[Labels]) -> None:
    """Gives the model's last formula a floor or a ceiling, if it then gives every label."""
    graph = graph_of(model)
    if graph is None:
        return
    layer = list(steps(graph))[-1].operation
    is_a_formula = type(layer) is Exact and layer.activation is keras.activations.linear
    if not (is_a_formula and len(labels) == 1 and len(layer.routine.outputs) == 1):
        return
    y, routine = labels[0].values, layer.routine
    precision = Precision.shown_by(y.ravel().astype("float64"))
    if precision.step is None:
        return
    outputs = outputs_of(model, x)
    if np.ma.is_masked(outputs) or outputs.shape != y.shape:
        return
    errors = (y - outputs.astype("float64")).ravel()
    if not errors.any() or not np.ptp(errors) <= (1 + _TIE) * precision.step:
        return

    for node in _roundings(routine.outputs[0], errors, precision.step):
        layer.routine = replace(routine, outputs=[node])
        if precision.is_same(outputs_of(model, x).ravel(), y.ravel()).all():
            return
    layer.routine = routine


def _roundings(output: Node, errors: np.ndarray, step: Fraction) -> Iterator[Node]:
    """Those whose constant is shorter than any that rounding to the nearest would allow."""
    terms = operands_of(output) if name_of(output) == "Add" else [output]
    varying = [term for term in terms if not is_constant(term)]
    old = sum(Fraction(str(term)) for term in terms if is_constant(term))
    middle = float(old) + (errors.min() + errors.max()) / 2
    margin = (step - np.ptp(errors)) / 2
    by_nearest = simplest_near(middle, max(margin - _TIE * step, 0))
    if errors.min() < 0 < errors.max() and np.abs(errors).max() <= (0.5 + _TIE) * step:
        by_nearest = min(by_nearest, Fraction(old), key=number_length)
    for name, shift in (("floor", step / 2), ("ceil", -step / 2)):
        constant = simplest_near(middle + shift, margin + _TIE * step)
        if varying and number_length(constant) < number_length(by_nearest):
            value = joined("Add", [*varying, *[_number(constant)] * bool(constant)], 0)
            yield (name, value) if step == 1 else _in_steps(name, value, step)


def _in_steps(name: str, value: Node, step: Fraction) -> Node:
    if step > 1:
        return ("Mul", int(step), (name, ("Divide", value, int(step))))
    return ("Divide", (name, ("Mul", value, step.denominator)), step.denominator)


def _number(number: Fraction) -> Node:
    return int(number) if number.denominator == 1 else number
