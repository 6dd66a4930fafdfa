"""What a hardened model's `predict` and `evaluate` need: batches, and the soft model's loss."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree

from keras_nsr._core.data_sets import batches_in, is_data_set
from keras_nsr._core.numerics import Tensor, constant, widest
from keras_nsr._core.running import batch_slices, is_stateful, reads_a_graph, to_numpy

_METRICS = ("metrics", "weighted_metrics")
# The classes of losses and metrics that subtract a label, by the names that `compile` takes.
_DISTANCES = {
    "huber": "Huber",
    "mae": "MeanAbsoluteError",
    "mean_absolute_error": "MeanAbsoluteError",
    "mean_squared_error": "MeanSquaredError",
    "mse": "MeanSquaredError",
    "root_mean_squared_error": "RootMeanSquaredError",
}


class Batch(NamedTuple):
    inputs: list[Tensor]
    y: Any
    sample_weight: Any


def batches_of(
    model: keras.Model,
    admitted: Callable[[Any], list[Tensor]],
    data: tuple[Any, Any, Any],
    batch_size: int | None,
    steps: int | None,
) -> tuple[int | None, Iterator[Batch]]:
    """The number of batches, if it is known, and the batches.

    Args:
        model: The model that is to get them.
        admitted: Reads and checks its inputs.
        data: `x`, `y` and `sample_weight`. `x` may be a data set or a generator of all three.
        batch_size: As in Keras. A model without weights needs little memory, and gets all its rows.
        steps: The most batches to give.
    """

    def batch_of(x: Any, y: Any, sample_weight: Any) -> Batch:
        if isinstance(y, list) and len(y) > len(model.outputs):  # rows, and not outputs
            y = np.asarray(y)
        return Batch(admitted(x), _as_tensors(y), _as_tensors(sample_weight))

    if (given := _given_batches(data[0])) is not None:
        unpacked = map(keras.utils.unpack_x_y_sample_weight, islice(given, steps))
        return steps, (batch_of(*parts) for parts in unpacked)

    whole = batch_of(*data)
    lengths = {array.shape[0] for array in tree.flatten(tuple(whole)) if array is not None}
    if len(lengths) > 1 and not reads_a_graph(model):
        raise ValueError(f"The data must have one length, but has {sorted(lengths)} rows.")
    needs_batches = model.weights or is_stateful(model) or steps
    slices = batch_slices(model, whole.inputs, batch_size) if needs_batches else [slice(None)]
    slices = slices[:steps]
    return len(slices), (tree.map_structure(partial(_rows_of, rows), whole) for rows in slices)


def _given_batches(x: Any) -> Iterator[Any] | None:
    """`None` for data in memory."""
    is_a_loader = hasattr(x, "batch_sampler")  # PyTorch's
    return batches_in(x) if is_data_set(x) or is_a_loader or isinstance(x, Iterator) else None


def _as_tensors(data: Any) -> Any:
    """Labels or weights. A nested list of numbers is one tensor."""
    if isinstance(data, dict):
        return {key: _as_tensors(part) for key, part in data.items()}
    if isinstance(data, list | tuple) and all(getattr(part, "shape", ()) for part in data):
        return [_as_tensors(part) for part in data]
    if data is None:
        return None
    return constant(to_numpy(data), widest("float"))


def _rows_of(rows: slice, x: Tensor | None) -> Tensor | None:
    return x if x is None or rows == slice(None) else x[rows]


def scoring_options(compile_arguments: dict[str, Any]) -> dict[str, Any]:
    """Those that `evaluate` needs, with metrics of their own. Nothing if there is no loss."""
    if compile_arguments.get("loss") is None:
        return {}
    options = {name: compile_arguments[name] for name in ("loss", "loss_weights")}
    for name in _METRICS:
        options[name] = tree.map_structure(_unshared, compile_arguments[name])
    return options


def _unshared(metric: Any) -> Any:
    has_state = hasattr(metric, "update_state")
    return type(metric).from_config(metric.get_config()) if has_state else metric


def with_wide_distances(options: dict[str, Any]) -> dict[str, Any]:
    """In float32, an answer of a billion would be at no distance from a label that is 20 more."""
    widened = dict(options)
    for name in ("loss", *_METRICS):
        module = keras.losses if name == "loss" else keras.metrics
        widened[name] = tree.map_structure(partial(_widened, module), options.get(name))
    return widened


def _widened(module: ModuleType, given: Any) -> Any:
    if isinstance(given, str):
        cls = getattr(module, _DISTANCES.get(given, ""), None)
        return given if cls is None else cls(name=given, dtype=widest("float"))
    if type(given).__name__ not in _DISTANCES.values():
        return given
    return type(given).from_config({**given.get_config(), "dtype": widest("float")})
