"""How `harden` and `explain` ask a layer for its exact form and its formula.

A layer of your own defines `exact_form(evidence)`, which returns a new layer, and
`formula(inputs)`. Someone else's layer gets them through `register_layer`. An exact form made
with `Evidence.revisable` is also judged, refitted and rounded as a part of the whole model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import keras
import numpy as np

from keras_nsr._core.arrays import spread_over
from keras_nsr._core.numerics import Tensor
from keras_nsr._keras import all_layers
from keras_nsr.harden.drafts import Draft, Entry, routine_of
from keras_nsr.routine.cell import ExactCell
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.routine import Routine

T = TypeVar("T")


class Naming(NamedTuple):
    """The numbers that an exact table has given to learned symbols.

    Attributes:
        layer: The table or its cell, whose routine starts by looking them up.
        legends: For each of its inputs, the number of each symbol, or -1 if it has not met it.
        plain_routine: Its routine for the case that the symbols' readers give those numbers.
    """

    layer: keras.Layer
    legends: np.ndarray
    plain_routine: Routine


@dataclass
class Choice:
    """Among how many exact forms a layer leaves the labels to decide, and which one it takes."""

    count: int
    taken: int = 0


@dataclass(frozen=True)
class Evidence:
    """What a layer gets to see when it is hardened.

    Attributes:
        inputs: What the soft layer received, as NumPy arrays.
        options: The other arguments of that call, such as `mask`, or a cell's `states`.
        importance: For each row, how much the layer's output matters there. `None`: equally.
        dtype: The dtype of what the exact form will receive, if known; a list for several inputs.
        tolerance: The change that rounding a weight may make, as a share of the output's spread.
        weighted: For each row or step of the model's output, whether its `sample_weight` is
            above zero. `None`: all are, or several loops lead there.
        classified: If the model's only output has classes for labels: the soft model's scores and
            the true class, for each row or step that counts.
        is_provisional: Whether a layer before this one may yet be revised to give integers in
            place of floats, or the other way round.
        is_compared: Whether a comparison may read the layer's output, with no weights between.
        may_pick: Whether an `Attention` whose weights are nearly one-hot may pick outright.
        choices: Those that layers have made with `choose`, by their `id`.
        entries: The model's drafts so far.
        readers: The exact forms of the model's `Symbols` so far.
        namings: What the model's tables so far make of those symbols.
        afterwards: Functions that `harden` calls once all routines are final, such as to warn.

    Examples:
        >>> padded = np.array([[[1, 2], [3, 4], [0, 0]]])
        >>> keras_nsr.Evidence(padded, {"mask": padded.any(axis=-1)}).rows().tolist()
        [[1, 2], [3, 4]]
    """

    inputs: Any
    options: dict[str, Any] = field(default_factory=dict)
    importance: np.ndarray | None = None
    dtype: str | list[str] | None = None
    tolerance: float = 0.005
    weighted: np.ndarray | None = None
    classified: tuple[np.ndarray, np.ndarray] | None = None
    is_provisional: bool = False
    is_compared: bool = False
    may_pick: bool = True
    choices: dict[int, Choice] = field(default_factory=dict, repr=False, compare=False)
    entries: list[Entry] = field(default_factory=list, repr=False, compare=False)
    readers: list[keras.Layer] = field(default_factory=list, repr=False, compare=False)
    namings: list[Naming] = field(default_factory=list, repr=False, compare=False)
    afterwards: list[Callable[[], None]] = field(default_factory=list, repr=False, compare=False)

    def rows(self) -> np.ndarray:
        """The inputs as a table, without masked positions."""
        mask = self.options.get("mask")
        table = self.inputs.reshape(-1, self.inputs.shape[-1])
        if mask is None or not mask.any():
            return table
        return table[spread_over(self.inputs.shape[:-1], mask).ravel()]

    def choose(self, layer: keras.Layer, options: Sequence[T]) -> T:
        """The first of a layer's options. If labels are missed, `harden` tries the others too."""
        choice = self.choices.setdefault(id(layer), Choice(len(options)))
        return options[min(choice.taken, len(options) - 1)]

    def revisable(
        self,
        layer: keras.Layer,
        make_draft: Callable[[], Draft],
        *,
        width: int,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> Exact:
        """An exact form for `layer` that `harden` may improve, by the whole model's outputs.

        `harden` runs the model with other numbers or rules in this place. If it finds better
        ones, it gives them to the layer that this method returns.

        Args:
            layer: The soft layer, whose name and dtype the result takes.
            make_draft: Gives the first formulas, as one of the classes in `harden/drafts.py`.
            width: The number of columns that the formulas read from.
            activation: Applied to the formulas' values.

        Returns:
            The layer for the first draft. It may be the exact form itself, or a part of one.
        """
        draft = make_draft()
        options = {"activation": activation, "name": layer.name, "dtype": layer.dtype_policy}
        exact = Exact(routine_of(draft, width), **options)
        self.offer(exact, draft)
        return exact

    def offer(self, layer: Exact | ExactCell, draft: Draft, **options: Any) -> None:
        """As `revisable`, for an exact layer that has been made. The options are `Entry`'s."""
        self.entries.append(Entry(layer, draft, **options))


ExactForm: TypeAlias = Callable[[Any, Evidence], keras.Layer]
FormulaOf: TypeAlias = Callable[..., Any]

# By class, or by the name of an operation's class.
_EXACT_FORMS: dict[type | str, ExactForm] = {}
_CONTAINERS: dict[type | str, ExactForm] = {}
_FORMULAS: dict[type | str, FormulaOf] = {}


def register_layer(
    cls: type | str, *, exact_form: ExactForm | None = None, formula: FormulaOf | None = None
) -> None:
    """Teaches `harden` and `explain` about a class of layers.

    Args:
        cls: The class. For a function of `keras.ops`, the name of its operation.
        exact_form: `exact_form(layer, evidence)` returns a new, exact layer.
        formula: `formula(layer, inputs)` returns the outputs for one row. `inputs` is an object
            array of sympy expressions without the batch axis, or a list of such arrays.

    Raises:
        TypeError: If `cls` is neither a class nor a name.

    Examples:
        >>> class Double(keras.layers.Layer):
        ...     def call(self, x):
        ...         return 2 * x
        >>> keras_nsr.register_layer(Double, formula=lambda layer, inputs: 2 * inputs)
        >>> keras_nsr.explain(keras.Sequential([keras.Input((1,)), Double()]), ["a"])
        2*a
    """
    if not isinstance(cls, type | str):
        raise TypeError(f"`cls` must be a class, or the name of an operation. Received: {cls!r}")
    if exact_form is not None:
        _EXACT_FORMS[cls] = exact_form
    if formula is not None:
        _FORMULAS[cls] = formula


def register_container(cls: type, exact_form: ExactForm) -> None:
    """For a layer such as `RNN`, which needs its exact form only if it holds a soft layer."""
    _CONTAINERS[cls] = exact_form


def is_operation(layer: keras.Operation) -> bool:
    """Whether it is a function of `keras.ops` in a graph, and no layer of Keras 3 or Keras 2."""
    return not hasattr(layer, "weights")


def runs_users_code(layer: keras.Operation) -> bool:
    """Whether it is a `Lambda`, or a layer of a class that is neither Keras's nor ours."""
    is_built_in = type(layer).__module__.startswith(("keras.", "keras_nsr."))
    return isinstance(layer, keras.layers.Lambda) or not (is_built_in or is_operation(layer))


def exact_form_of(layer: keras.Operation) -> Callable[[Evidence], keras.Layer] | None:
    own = _method(layer, "exact_form", _EXACT_FORMS, type(layer).__mro__)
    return own or _method(layer, "exact_form", _CONTAINERS, type(layer).__mro__)


def formula_method_of(layer: keras.Operation) -> FormulaOf | None:
    classes = []
    for cls in type(layer).__mro__:
        classes.append(cls)
        if "call" in vars(cls) and not cls.__module__.startswith("keras_nsr."):
            break  # a subclass that computes something else must not inherit a formula
    return _method(layer, "formula", _FORMULAS, tuple(classes))


def _method(
    layer: keras.Operation, name: str, registry: dict[type | str, Any], classes: tuple[type, ...]
) -> Callable[..., Any] | None:
    """The method that the nearest of `classes` has registered or defined."""
    if name in vars(layer):
        return getattr(layer, name)
    for cls in classes:
        if cls in registry:
            return partial(registry[cls], layer)
        if name in vars(cls):
            return getattr(layer, name)
    if is_operation(layer) and type(layer).__name__ in registry:
        return partial(registry[type(layer).__name__], layer)
    return None


def is_comparison(layer: keras.Operation) -> bool:
    """Whether it is a soft layer whose verdicts do not change with the scale of its operands."""
    return getattr(layer, "gives_verdicts", False)


def is_reader(layer: keras.Operation) -> bool:
    """Whether it reads a symbol from a network's features, softly or exactly."""
    return getattr(layer, "reads_symbols", False)


def has_a_reader(layer: keras.Operation) -> bool:
    return any(map(is_reader, all_layers(layer)))


def is_soft_itself(layer: keras.Operation) -> bool:
    """Whether the layer has an exact form of its own, apart from the layers in it."""
    return _method(layer, "exact_form", _EXACT_FORMS, type(layer).__mro__) is not None


def is_soft(layer: keras.Operation) -> bool:
    """Whether the layer is, or holds, one that has an exact form of its own."""
    return any(map(is_soft_itself, all_layers(layer)))
