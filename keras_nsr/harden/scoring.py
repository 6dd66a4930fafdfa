"""The loss and the metrics that a hardened model takes from the soft one, for `evaluate`."""

from functools import partial
from types import ModuleType
from typing import Any

import keras
from keras import tree

from keras_nsr._core.numerics import widest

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
