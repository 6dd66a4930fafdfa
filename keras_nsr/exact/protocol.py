"""How `harden` and `explain` ask a layer for its exact form and its formula.

A layer of your own defines `exact_form(evidence)`, which returns a new layer, and
`formula(inputs)`. Someone else's layer gets them through `register_layer`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from keras_nsr._core.keras_private import all_layers


@dataclass(frozen=True)
class Evidence:
    """What a layer gets to see when it is hardened.

    Attributes:
        inputs: What the soft layer received, as NumPy arrays.
        options: The other arguments of that call, such as `mask`.
        importance: For each row, how much the layer's output matters there. `None`: equally.
        dtype: The dtype of what the exact form will receive, if known.
        tolerance: The change that rounding a weight may make, as a share of the output's spread.
    """

    inputs: Any
    options: dict[str, Any] = field(default_factory=dict)
    importance: np.ndarray | None = None
    dtype: Any = None
    tolerance: float = 0.005

    def rows(self) -> np.ndarray:
        """The inputs as a table, without masked positions."""
        mask = self.options.get("mask")
        table = self.inputs.reshape(-1, self.inputs.shape[-1])
        return table if mask is None or not mask.any() else table[mask.ravel()]


_REGISTRY: dict[str, dict[Any, Callable[..., Any]]] = {"exact_form": {}, "formula": {}}


def register_layer(
    cls: type | str,
    *,
    exact_form: Callable[[Any, Evidence], Any] | None = None,
    formula: Callable[[Any, Any], Any] | None = None,
) -> None:
    """Teaches `harden` and `explain` about a class of layers.

    Args:
        cls: The class. For a function of `keras.ops`, the name of its operation.
        exact_form: `exact_form(layer, evidence)` returns a new, exact layer.
        formula: `formula(layer, inputs)` returns the outputs for one row. `inputs` is an object
            array of sympy expressions without the batch axis, or a list of such arrays.

    Example:

    >>> class Double(keras.layers.Layer):
    ...     def call(self, x):
    ...         return 2 * x
    >>> keras_nsr.register_layer(Double, formula=lambda layer, inputs: 2 * inputs)
    >>> keras_nsr.explain(keras.Sequential([keras.Input((1,)), Double()]), ["a"])
    2*a
    """
    for kind, function in {"exact_form": exact_form, "formula": formula}.items():
        if function is not None:
            _REGISTRY[kind][cls] = function


def method(layer: Any, kind: str) -> Callable[..., Any] | None:
    """The layer's `"exact_form"` or `"formula"`, or `None`."""
    for cls in type(layer).__mro__:
        if cls in _REGISTRY[kind]:
            return partial(_REGISTRY[kind][cls], layer)
        if kind in vars(cls):
            return getattr(layer, kind)
        if (
            kind == "formula"
            and "call" in vars(cls)
            and not cls.__module__.startswith("keras_nsr.")
        ):
            break  # a subclass that computes something else must not inherit a formula
    is_operation = not hasattr(layer, "weights")
    by_name = _REGISTRY[kind].get(type(layer).__name__) if is_operation else None
    return partial(by_name, layer) if by_name else None


def is_soft(layer: Any) -> bool:
    """Whether the layer is, or holds, one that has an exact form of its own."""
    return any(hasattr(inner, "exact_form") for inner in all_layers(layer))
