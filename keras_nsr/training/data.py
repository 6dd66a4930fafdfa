"""The data that `train` is given: checking it, and showing it to the model before any step."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from keras import tree
from numpy.typing import NDArray

from keras_nsr._core import checks
from keras_nsr._core.arrays import as_arrays
from keras_nsr._core.data_sets import first_rows, is_data_set
from keras_nsr._core.failure import refusing_nothing
from keras_nsr._core.recording import recording
from keras_nsr._core.running import fixed_batch_size, reads_a_graph, run
from keras_nsr._keras import all_layers
from keras_nsr.harden.graph import declared_inputs
from keras_nsr.harden.labels import checked_labels
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.widening import in_input_order
from keras_nsr.layers.symbols.tables import TableLayer
from keras_nsr.training.schedules import scheduled_layers
from keras_nsr.training.streams import ClassWeights, Stream

Arrays: TypeAlias = Any  # an array, a list or dict of arrays, or a `GraphTensor`

# Samples of these sizes keep the work before the first step short, however large the data.
_SAMPLE_ROWS = 20_000
_SAMPLE_VALUES = 100_000
_LABELLED_ROWS = 256
_DISTINCT_SHARE = 0.9  # float32 merges a few of any 100,000 floats, which does no harm


class Data(NamedTuple):
    """Checked training data.

    Attributes:
        parts: `(x, y)` or `(x, y, sample_weight)`, as `train_step` takes them.
        rows: The number of rows, or `None` if the data must stay whole.
        fixed_batch: The number of rows that the model must get at a time, if it has one.
        stream: A data set, of which `parts` are the first rows. Gradient descent reads all of it.
        other_shapes: If those rows differ in shape, the ones outside the commonest.
    """

    parts: tuple[Arrays, ...]
    rows: int | None
    fixed_batch: int | None = None
    stream: Stream | None = None
    other_shapes: tuple["Data", ...] = ()

    @property
    def x(self) -> Arrays:
        return self.parts[0]

    @property
    def y(self) -> Arrays:
        return self.parts[1]

    @property
    def sample_weight(self) -> Arrays | None:
        return self.parts[2] if len(self.parts) > 2 else None

    @property
    def shapes(self) -> list["Data"]:
        """The rows of each shape."""
        return [self._replace(other_shapes=()), *self.other_shapes]

    def take(self, indices: NDArray[np.integer]) -> "Data":
        """The data at these row indices."""
        parts = tree.map_structure(lambda array: array[indices], self.parts)
        return Data(parts, len(indices), self.fixed_batch)

    def batches(self, size: int) -> list["Data"]:
        """In order. There is only one if the data must stay whole."""
        if self.rows is None:
            return [self]
        starts = range(size, self.rows, size)
        return [self.take(rows) for rows in np.split(np.arange(self.rows), starts)]

    def with_weight(self) -> "Data":
        """Without the rows whose `sample_weight` is zero."""
        weights = tree.flatten(self.parts[2:])
        if self.rows is None or not weights:
            return self
        counts = np.any([w.reshape(self.rows, -1).any(axis=1) for w in weights], axis=0)
        return self.take(np.flatnonzero(counts))

    def sample(self, rows: int) -> "Data":
        """At most `rows` rows, the same ones each time. A fixed batch stays whole."""
        if self.rows is None:
            return self
        if self.fixed_batch:
            rows = max(min(rows, self.rows) // self.fixed_batch, 1) * self.fixed_batch
        if self.rows <= rows:
            return self
        return self.take(np.random.default_rng(0).choice(self.rows, rows, replace=False))


def checked_data(
    model: keras.Model,
    x: Arrays,
    y: Arrays,
    sample_weight: Arrays | None,
    batch_size: int | None,
    class_weight: dict[int, float] | None = None,
) -> Data:
    """Reads the arguments of `train`, and refuses data that the model cannot train on."""
    if isinstance(x, Iterator):
        raise TypeError(
            "`x` is an iterator, which can be read only once. Pass arrays, a `tf.data.Dataset` or "
            "a `PyDataset`."
        )
    stream = None
    if is_data_set(x):
        shapes = first_rows("x", x, model, y, sample_weight)
        if not isinstance(x, keras.utils.PyDataset) and next(iter(x), None) is None:
            raise ValueError(
                "`x` is empty when it is read again. Give `from_generator` a function that makes "
                "a new generator each time."
            )
        stream = Stream(x, class_weight=None, is_uneven=len(shapes) > 1)
        batch_size = fixed_batch_size(model) or batch_size
        x, y, sample_weight = shapes[0]
    if y is None:
        raise ValueError("`train` needs labels: `y`, or a data set of `(inputs, labels)`.")
    data = _checked_arrays(model, x, y, sample_weight, batch_size)._replace(stream=stream)
    if class_weight is None:
        return data
    if sample_weight is not None:
        raise ValueError("Pass `sample_weight` or `class_weight`, and not both.")
    weights = _checked_class_weight(model, class_weight, data.y)
    if stream is not None:
        stream = stream._replace(class_weight=weights)
    return data._replace(parts=(data.x, data.y, weights.of(data.y)), stream=stream)


def checked_validation(model: keras.Model, given: Any, batch_size: int | None) -> Data | None:
    """Likewise for `validation_data`, which must be in memory or is read into it."""
    if given is None:
        return None
    shapes = first_rows("validation_data", given, model) if is_data_set(given) else [given]
    commonest, *others = (_checked_validation_arrays(model, rows, batch_size) for rows in shapes)
    return commonest._replace(other_shapes=tuple(others))


def _checked_validation_arrays(model: keras.Model, given: Any, batch_size: int | None) -> Data:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3) or given[1] is None:
        raise ValueError("`validation_data` must be `(x, y)`, `(x, y, weights)` or a data set.")
    try:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(given)
        data = _checked_arrays(model, x, y, sample_weight, batch_size)
        check_labels(model, data)
    except ValueError as error:
        raise ValueError(f"In `validation_data`: {error}") from error
    return data


def check_labels(model: keras.Model, data: Data) -> None:
    """Refuses those that do not fit the outputs. A loss or a step of the user's may take any."""
    losses = tree.flatten(model.loss)
    methods = (model.train_step, model.compute_loss)
    if not (all(map(_is_stock, methods)) and all(map(_takes_plain_labels, losses))):
        return
    shape = getattr(model.outputs[0], "shape", None) if _has_one_output(model) else None
    if shape and None not in shape[1:] and isinstance(data.y, np.ndarray):  # it need not run
        checked_labels(data.y, np.broadcast_to(0.0, (len(data.y), *shape[1:])))
        return
    sample = data.sample(_LABELLED_ROWS)
    with refusing_nothing():  # untrained layers may give an exact one anything
        outputs = run(model, sample.x)
    arrays = tree.flatten(outputs)
    are_all_labelled = not isinstance(model.loss, dict) or len(losses) == len(arrays)
    if are_all_labelled and all(isinstance(array, np.ndarray) for array in arrays):
        checked_labels(sample.y, outputs, getattr(model, "output_names", None))


def _takes_plain_labels(loss: Any) -> bool:
    """Whether it is one of Keras's, for labels that are like the outputs or are their classes."""
    if isinstance(loss, str):
        with suppress(ValueError):
            loss = keras.losses.get(loss)
    function = getattr(loss, "fn", loss)  # a class of losses wraps one
    if not (_is_stock(loss) and _is_stock(function)):
        return False
    if hasattr(loss, "get_config") and loss.get_config().get("ignore_class") is not None:
        return False
    return getattr(function, "__name__", "") not in ("circle", "ctc")


def _is_stock(code: Any) -> bool:
    return getattr(code, "__module__", "").startswith(("keras.", "tf_keras."))


def _checked_class_weight(
    model: keras.Model, class_weight: dict[int, float], y: Arrays
) -> ClassWeights:
    """For labels that are classes, or one-hot rows."""
    if not isinstance(class_weight, Mapping):
        raise TypeError(
            "`class_weight` must be a dict with a weight for each class, such as `{0: 1, 1: 3}`. "
            f"Received: class_weight={class_weight!r}"
        )
    if not isinstance(y, np.ndarray) or (y % 1).any():
        raise ValueError("`class_weight` needs one output, with classes for its labels.")
    weights = {
        int(label): checks.positive_float(f"class_weight[{label!r}]", weight, or_zero=True)
        for label, weight in class_weight.items()
    }
    is_one_hot = np.isin(y, (0, 1)).all() and (y.sum(axis=-1) == 1).all()
    if outputs := getattr(model, "outputs", None):  # else one step of each sequence may be marked
        is_one_hot = is_one_hot and len(outputs[0].shape) == y.ndim
    return ClassWeights(weights, has_class_axis=y.ndim > 1 and bool(y.shape[-1] == 1 or is_one_hot))


def _checked_arrays(
    model: keras.Model, x: Arrays, y: Arrays, sample_weight: Arrays | None, batch_size: int | None
) -> Data:
    # Unbatched, the arrays of one input may differ in length, as a graph's nodes and edges do.
    if reads_a_graph(model) and any(map(_may_be_node_indices, tree.flatten(x))):
        batch_size = None
    batched = batch_size is not None
    if isinstance(y, list) and len(y) > 1 and _has_one_output(model):
        y = [np.asarray(row).tolist() for row in y]  # rows, and not one array for each output
    named = {
        "x": as_arrays("x", x, model, same_length=batched),
        "y": tree.map_structure(_bool_as_float, as_arrays("y", y, same_length=batched)),
    }
    if sample_weight is not None:
        named["sample_weight"] = as_arrays("sample_weight", sample_weight, same_length=batched)
    parts = tuple(tree.lists_to_tuples(part) for part in named.values())

    if not isinstance(tree.flatten(named["x"])[0], np.ndarray):  # a `GraphTensor`
        return Data(parts, None)
    rows = _common_length(named)
    if batch_size is None:
        return Data(parts, None)
    _check_fixed_batch(model, min(batch_size, rows))
    return Data(parts, rows, fixed_batch_size(model))


def build_and_adapt(model: keras.Model, data: Data) -> None:
    """Builds the model, and adapts each layer that needs it to the inputs that reach it."""
    if not all(layer.built for layer in all_layers(model)):
        run(model, data.sample(2).x)
    for layer in scheduled_layers(model):  # in order, as one may feed the next
        if not getattr(layer, "needs_adapt", False):
            continue
        with recording([layer]) as calls:
            run(model, data.sample(_SAMPLE_ROWS).x)
        seen = [Evidence(call.inputs, call.options).rows() for call in calls[id(layer)]]
        if seen:
            layer.adapt(np.concatenate(seen))


def check_symbols(model: keras.Model, data: Data) -> None:
    """Refuses a table's tokens and labels that are out of range, which XLA would let pass."""
    tables = [layer for layer in all_layers(model) if isinstance(layer, TableLayer)]
    if not tables:
        return
    checked = data if any(table.symbols for table in tables) else data.sample(2)
    outputs = run(model, checked.x)
    if isinstance(outputs, np.ndarray) and isinstance(data.y, np.ndarray):
        is_a_class = data.y.shape[1:] in (outputs.shape[1:-1], (*outputs.shape[1:-1], 1))
        if is_a_class and outputs.shape[-1] > 1:
            checked_labels(data.y, np.broadcast_to(0.0, (len(data.y), *outputs.shape[1:])))


def warn_of_rounding(model: keras.Model, data: Data) -> None:
    """Warns the caller of `train` if the dtype of an `Input` merges distinct values."""
    inputs = declared_inputs(model)
    if inputs is None:  # a subclassed model
        return
    for declared, array in zip(tree.flatten(inputs), in_input_order(data.x, inputs), strict=False):
        if not isinstance(array, np.ndarray) or array.dtype == bool:
            continue
        dtype = keras.backend.standardize_dtype(declared.dtype)
        if dtype == array.dtype.name:
            continue
        distinct = np.unique(array[:_SAMPLE_ROWS].ravel()[:_SAMPLE_VALUES])
        still_distinct = np.unique(distinct.astype(dtype))
        if len(still_distinct) < _DISTINCT_SHARE * len(distinct):
            warnings.warn(
                f"The model's {dtype} input makes different values of `x` equal. "
                f'Build it on `keras.Input(..., dtype="{array.dtype.name}")`.',
                stacklevel=3,
            )


def _has_one_output(model: keras.Model) -> bool:
    """As far as is known before it runs."""
    return len(tree.flatten(getattr(model, "outputs", None) or [])) == 1


def _may_be_node_indices(array: Any) -> bool:
    """A batch of separate graphs would have them on a second axis."""
    return len(getattr(array, "shape", ())) == 1 and "int" in str(getattr(array, "dtype", ""))


def _bool_as_float(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype("float32") if array.dtype == bool else array


def _common_length(named: dict[str, Arrays]) -> int:
    lengths = {name: len(tree.flatten(part)[0]) for name, part in named.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"`{name}` has {rows} rows" for name, rows in lengths.items())
        raise ValueError(f"The data must have one length, but {found}.")
    return lengths["x"]


def _check_fixed_batch(model: keras.Model, batch_size: int) -> None:
    fixed = fixed_batch_size(model)
    if fixed not in (None, batch_size):
        raise ValueError(f"The model's batch size is fixed. Pass batch_size={fixed}.")
