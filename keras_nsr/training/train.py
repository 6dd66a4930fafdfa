"""Fast training on in-memory arrays."""

import math
import random
import sys
import warnings
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_nsr._core import checks
from keras_nsr._core.arrays import as_arrays
from keras_nsr._core.keras_private import all_layers
from keras_nsr._core.recording import recording
from keras_nsr._core.running import run
from keras_nsr.exact.protocol import Evidence
from keras_nsr.training import fit_loop, tf_loop
from keras_nsr.training.callbacks import scheduled_layers
from keras_nsr.training.steps import Plan, batches

_ENTRIES = 20  # in the history
_XLA_UP_TO = 20_000  # weights; on a CPU, XLA speeds small models up and slows convolutions down
_ADAPT_ROWS = 20_000


def train(
    model: Any,
    x: Any,
    y: Any,
    *,
    steps: int = 2000,
    batch_size: int | None = 512,
    sample_weight: Any = None,
    decay: bool = True,
    jit_compile: bool | None = None,
    seed: int | None = None,
    verbose: Any = "auto",
) -> keras.callbacks.History:
    """Trains a compiled model for exactly `steps` steps, with the library's schedules on.

    On TensorFlow many steps run in one call into the backend. Other backends, and models under
    `tf.distribute`, go through `model.fit`. 64-bit data is never rounded on the way in.

    Args:
        model: A compiled Keras 3 or Keras 2 model.
        x: An array, or a list or dict of arrays, or one `GraphTensor`.
        y: The targets, likewise.
        steps: Number of updates.
        batch_size: Rows per update, drawn from shuffles of the data. `None`, or more than there
            are rows, uses all the data each time. Graphs need `None`.
        sample_weight: One weight per row.
        decay: Lower the learning rate along a cosine over the second half of training, and
            restore it afterwards. Applies if the model has one of this library's layers and its
            optimiser has a constant rate.
        jit_compile: Whether to compile the loop with XLA. By default, for small models.
        seed: For the shuffles. By default it follows `keras.utils.set_random_seed`.
        verbose: 0 is silent, 1 shows a progress bar, `"auto"` shows one on a terminal.

    Returns:
        A `History` with up to 20 entries, each the mean over its share of the steps.
    """
    steps = checks.positive_int("steps", steps)
    if batch_size is not None:
        batch_size = checks.positive_int("batch_size", batch_size)
    if verbose not in ("auto", 0, 1, 2):
        raise ValueError(f'`verbose` must be "auto", 0 or 1. Received: verbose={verbose!r}')
    if getattr(model, "optimizer", None) is None:
        raise ValueError("`train` needs a compiled model. Call `model.compile(...)` first.")
    data, rows = _checked_data(model, x, y, sample_weight, aligned=batch_size is not None)
    _check_fixed_batch(model, min(batch_size or math.inf, rows) if rows else None)
    _build_and_adapt(model, data[0], rows)
    _warn_of_rounding(model, data[0])

    layers = scheduled_layers(model)
    constant_rate = isinstance(
        model.optimizer.get_config().get("learning_rate"), float | np.floating
    )
    plan = Plan(
        steps=steps,
        chunk=math.ceil(steps / _ENTRIES),
        layers=layers,
        rate=float(model.optimizer.learning_rate.numpy())
        if decay and layers and constant_rate
        else None,
        full_batch=batch_size is None or rows is None or batch_size >= rows,
        jit_compile=model.count_params() <= _XLA_UP_TO if jit_compile is None else jit_compile,
    )
    rng = np.random.default_rng(random.getrandbits(32) if seed is None else seed)
    show = sys.stdout.isatty() if verbose == "auto" else verbose
    bar = keras.utils.Progbar(steps, verbose=int(show), stateful_metrics=["loss"])
    history = keras.callbacks.History()
    history.set_model(model)
    history.set_params({"steps": steps})
    history.on_train_begin()

    loop = tf_loop if tf_loop.can_train(model) else fit_loop
    advance = loop.run_steps(model, data, plan)
    try:
        for entry, indices in enumerate(batches(rows or 1, batch_size or 1, plan, rng)):
            logs = advance(entry * plan.chunk, indices)
            history.on_epoch_end(entry, logs)
            bar.update(entry * plan.chunk + len(indices), list(logs.items()))
    finally:
        for layer in layers:
            layer.schedule(1.0)
        if plan.rate is not None:
            model.optimizer.learning_rate.assign(plan.rate)
    if not math.isfinite(logs["loss"]):
        warnings.warn("The loss is not finite. Try a lower learning rate.", stacklevel=2)
    return history


def _checked_data(
    model: Any, x: Any, y: Any, sample_weight: Any, aligned: bool
) -> tuple[Any, int | None]:
    """The tuple that `train_step` takes, and its number of rows (`None` for a graph)."""
    named = {"x": x, "y": y} | ({} if sample_weight is None else {"sample_weight": sample_weight})
    named = {
        name: as_arrays(name, part, model if name == "x" else None, same_length=aligned)
        for name, part in named.items()
    }
    named["y"] = tree.map_structure(
        lambda a: a.astype("float32") if a.dtype == bool else a, named["y"]
    )
    data = tuple(tree.lists_to_tuples(part) for part in named.values())
    first = {name: tree.flatten(part)[0] for name, part in named.items()}
    if not isinstance(first["x"], np.ndarray):
        return data, None
    lengths = {name: len(array) for name, array in first.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"`{name}` has {count} rows" for name, count in lengths.items())
        raise ValueError(f"The data must have one length, but {found}.")
    return data, lengths["x"] if aligned else None


def _check_fixed_batch(model: Any, size: float | None) -> None:
    fixed = model.inputs[0].shape[0] if size and getattr(model, "inputs", None) else None
    if fixed not in (None, size):
        raise ValueError(f"The model's batch size is fixed. Pass batch_size={fixed}.")


def _warn_of_rounding(model: Any, x: Any) -> None:
    for declared, array in zip(getattr(model, "inputs", None) or [], tree.flatten(x), strict=False):
        if not isinstance(array, np.ndarray) or array.dtype.kind == "b":
            continue
        dtype = keras.backend.standardize_dtype(declared.dtype)
        sample = np.unique(array[:_ADAPT_ROWS].ravel()[:100_000])
        if dtype != array.dtype.name and len(np.unique(sample.astype(dtype))) < 0.9 * len(sample):
            warnings.warn(
                f"The model's {dtype} input makes different values of `x` equal. "
                f'Build it on `keras.Input(..., dtype="{array.dtype.name}")`.',
                stacklevel=3,
            )


def _build_and_adapt(model: Any, x: Any, rows: int | None) -> None:
    def sample(count: int) -> Any:
        if rows is None or rows <= count:
            return x
        chosen = np.random.default_rng(0).choice(rows, count, replace=False)
        return tree.map_structure(lambda a: a[chosen], x)

    if not all(layer.built for layer in all_layers(model)):
        run(model, sample(2))
    for layer in scheduled_layers(model):  # in order, as one may feed the next
        if getattr(layer, "needs_adapt", False):
            with recording([layer]) as calls:
                run(model, sample(_ADAPT_ROWS))
            if calls[id(layer)]:
                seen = (Evidence(*call).rows() for call in calls[id(layer)])
                layer.adapt(np.concatenate(list(seen)))
