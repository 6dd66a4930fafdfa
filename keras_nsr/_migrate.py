"""Opens models, weights and pickles of earlier formats. `tests/released/` holds samples of them.

Any part of the package may call this module, so it imports none. Where it needs a class, it names
it by the path that pickles store.
"""

import importlib
import pkgutil
import sys
import warnings
from collections.abc import Mapping
from typing import Any

# For a layer's class and its subclasses: what a saved config means by each key that it lacks.
# A new option needs an entry if its default would change the answers or weights of a saved layer.
ABSENT_KEYS: dict[str, dict[str, Any]] = {
    "AdaptiveLayer": {"adaptive": False},
    "Exact": {"version": 1},
    "Keras3Layer": {"freeze_parts": False},
    "RedundantNSR": {"prune": False},
}

# The paths that pickles store, and where those modules and classes are now.
MOVED_MODULES = {
    "keras_nsr.complexity.fit.fitting": "keras_nsr.complexity.fit",
    "keras_nsr.complexity.formula.layer": "keras_nsr.complexity.formula",
    "keras_nsr.exact.layer": "keras_nsr.routine.layer",
    "keras_nsr.symbolic.layer": "keras_nsr.routine.layer",
    "keras_nsr.mrcn.measure": "keras_nsr.mrcn.estimate.measure",
    "keras_nsr.mrcn.result": "keras_nsr.mrcn.estimate.result",
}
MOVED_CLASSES: dict[str, str] = {}  # "module:Class", out of a module that still exists


def restore_pickled_paths() -> None:
    """Lets `pickle` find what has moved. The package calls it once, at the end of its import."""
    for stored, current in MOVED_MODULES.items():
        sys.modules[stored] = importlib.import_module(current)
    for stored, current in MOVED_CLASSES.items():
        module, name = stored.split(":")
        setattr(importlib.import_module(module), name, pkgutil.resolve_name(current))


def layer_config(cls: type, saved: Mapping[str, Any]) -> dict[str, Any]:
    """A saved config of the class, with the keys that its format did not have."""
    config = dict(saved)
    for base in cls.__mro__:
        if base.__module__.startswith("keras_nsr."):  # a user's class may share a name with ours
            config = ABSENT_KEYS.get(base.__name__, {}) | config
    return config


def adaptive_weights(layer: Any, store: Mapping[str, Any]) -> Mapping[str, Any]:
    """An `AdaptiveLayer`'s saved weights. Those without a pace get one whose schedule has ended."""
    count = len(store.keys())
    if layer.pace is None or count != len(layer.weights) - 1:
        return store
    values = [store[str(index)] for index in range(count)]
    place = [weight is layer.pace.variable for weight in layer.weights].index(True)
    values.insert(place, layer.pace.start(progress=1.0))
    return {str(index): value for index, value in enumerate(values)}


def warn_of_trained_parts(wrapper: Any) -> None:
    """For a built `Keras3Layer`, whose frozen parts are trained if it lacks `freeze_parts`.

    Loading cannot turn that on, as Keras 2 orders the weights of a `.h5` file by what is frozen.
    """
    if len(wrapper.trainable_weights) > len(wrapper.keras3_layer.trainable_weights):
        warnings.warn(
            f"The frozen parts of '{wrapper.name}' would be trained, as they were in 0.1.0. To "
            "freeze them, set its `freeze_parts` to True once the weights have loaded.",
            stacklevel=3,
        )


def estimate_attributes(pickled: dict[str, Any]) -> dict[str, Any]:
    """A pickled `Estimate`'s attributes. Up to 0.2.0, its model was a plain Functional one."""
    model = pickled.get("model")
    if model is None or hasattr(model, "headers"):
        return pickled
    return pickled | {"model": pkgutil.resolve_name("keras_nsr.harden.model:guarded")(model)}


def rule_attributes(pickled: dict[str, Any]) -> dict[str, Any]:
    """A pickled `Rule`'s attributes, in today's format."""
    if "_schema" in pickled:
        return pickled
    return _rule_of_0_1_0(pickled)


def _rule_of_0_1_0(pickled: dict[str, Any]) -> dict[str, Any]:
    """That version read only numbers and times, and judged only the held-out rows."""
    kind_class = pkgutil.resolve_name("keras_nsr.search.table:Kind")
    precision_class = pkgutil.resolve_name("keras_nsr.search.values.target:Precision")
    findings_class = pkgutil.resolve_name("keras_nsr.rules.findings:Findings")

    kept = {key: pickled[key] for key in ("_layer", "expression", "score", "held_out", "fits")}
    findings = findings_class(
        score=pickled["score"],
        held_out=pickled["held_out"],
        fits=pickled["fits"],
        error=pickled["_error"],
        guess=pickled["_guess"],
    )
    return kept | {
        "classes": None,
        "exact": False,
        "_findings": findings,
        "_kind": kind_class.NUMBER,
        "_precision": precision_class(),
        "_schema": _schema_of_0_1_0(pickled),
    }


def _schema_of_0_1_0(pickled: dict[str, Any]) -> Any:
    """That version took every date for a duration, and its models took every column."""
    kind_class = pkgutil.resolve_name("keras_nsr.search.table:Kind")
    schema_class = pkgutil.resolve_name("keras_nsr.rules.schema:Schema")

    names, times = pickled["_names"], pickled["_times"]
    columns = list(range(len(names)))
    return schema_class(
        names=names,
        keys=pickled["_keys"],
        kinds=[kind_class.DURATION if i in times else kind_class.NUMBER for i in columns],
        dtypes=pickled["_dtypes"],
        needed=[i for i in columns if names[i] in pickled["expression"].free_symbols],
        taken=columns,
        tells_times_apart=False,
    )
