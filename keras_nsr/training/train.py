"""Fast training on in-memory arrays."""

import copy
import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Literal

import keras
import numpy as np

from keras_nsr._core import checks
from keras_nsr._core.random_state import generator_for, own_random_state
from keras_nsr.training import fit_loop
from keras_nsr.training.data import Arrays, Data, build_and_adapt, checked_data, warn_of_rounding
from keras_nsr.training.plan import Plan, Report
from keras_nsr.training.schedules import constant_rate, scheduled_layers
from keras_nsr.training.starts import best_of_starts


def train(
    model: keras.Model,
    x: Arrays,
    y: Arrays,
    *,
    steps: int = 2000,
    starts: int = 1,
    batch_size: int | None = 512,
    sample_weight: Arrays | None = None,
    decay: bool = True,
    jit_compile: bool | Literal["auto"] | None = None,
    seed: int | None = None,
    verbose: Literal["auto"] | int = "auto",
) -> keras.callbacks.History:
    """Trains a compiled model for exactly `steps` steps, with the library's schedules on.

    Each step is the model's own `train_step`, so the optimiser's options act as they do in `fit`.
    On TensorFlow many steps run in one call into the backend. Other backends, `run_eagerly` and
    `tf.distribute` go through `model.fit`. 64-bit data is never rounded on the way in.

    Args:
        model: A compiled Keras 3 or Keras 2 model.
        x: An array, or a list or dict of arrays, or one `GraphTensor`.
        y: The targets, likewise.
        steps: Number of batches, which is also the number of updates. With the optimiser's
            `gradient_accumulation_steps=k`, it is still batches, and makes `steps // k` updates.
        starts: Train up to this many times, for `steps` each: first from the model's own weights,
            then from new ones. The model keeps the start whose hardened form has the least error,
            and of equals the simplest; after an interrupt, the best that has finished. An exact
            start ends the search. From the fifth on, a start is dropped if its loss is in
            the worse half after a quarter or half of its steps. Frozen weights are kept. Harden
            the result with `y`, as it was when it was judged. If the model ends in a `Program` or
            a `ProgramCell` and trains nothing else, up to 64 starts share each batch instead, and
            a search over whole weights mends the best.
        batch_size: Rows per batch, drawn from shuffles of the data. `None`, or more than there
            are rows, uses all the data each time. So does a graph, which has no batches.
        sample_weight: One weight per row, or per step of a sequence. A label with a weight of
            zero has no say in the choice among starts.
        decay: Lower the learning rate along a cosine over the second half of training, and
            restore it afterwards. Applies if the model has one of this library's layers and its
            optimiser has a constant rate.
        jit_compile: Whether to compile TensorFlow's loop with XLA. By default it follows
            `compile(jit_compile=...)`, and where that was not given, small models get XLA
            for more than 500 steps. With only a CPU, Keras 3 does not record whether `False` was
            given. A small model then gets XLA unless its step holds something that XLA would
            refuse or skip, such as `tf.print` or a `tf.debugging` check. Pass `False` here to
            rule XLA out.
        seed: For the shuffles, and for any weights that are not built yet. It leaves the global
            random state as it was. By default both follow `keras.utils.set_random_seed`.
        verbose: 0 is silent, 1 shows a progress bar, `"auto"` shows one on a terminal.

    Returns:
        A `History` with up to 20 entries. Each is what `train_step` returned at the end of its
        share of the steps. For compiled losses and metrics, that is the mean over the share.
        With several starts it is the kept one's, and its `params` has the `"starts"` that were
        made and the hardened form's `"share_wrong"`. A program's has one entry, for the result.

    Raises:
        ValueError: If the model is not compiled, an option is out of range, or the data is
            empty, uneven in length or not finite. With several starts, also if `y` does not fit
            the outputs, or the model cannot be restarted or hardened. No step has run by then.
        TypeError: If the data is not an in-memory array of real numbers.

    Warns:
        UserWarning: If an `Input`'s dtype rounds `x`, or the last loss is not finite.
        HardeningWarning: If none of several starts fits the labels, up to their rounding or noise.

    Examples:
        >>> x = np.random.default_rng(0).integers(-10, 10, (400, 2))
        >>> model = keras.Sequential([keras.Input((2,)), keras_nsr.RedundantNSR(1)])
        >>> model.compile("adam", "binary_crossentropy")
        >>> history = keras_nsr.train(model, x, x[:, 0] > x[:, 1], steps=200, verbose=0)
        >>> history.history["loss"][-1] < 0.1
        True
    """
    steps = checks.positive_int("steps", steps)
    starts = checks.positive_int("starts", starts)
    if batch_size is not None:
        batch_size = checks.positive_int("batch_size", batch_size)
    if verbose not in ("auto", 0, 1, 2):
        raise ValueError(f'`verbose` must be "auto", 0 or 1. Received: verbose={verbose!r}')
    if getattr(model, "optimizer", None) is None:
        raise ValueError("`train` needs a compiled model. Call `model.compile(...)` first.")
    if jit_compile == "auto":  # as `compile` spells it
        jit_compile = None
    data = checked_data(model, x, y, sample_weight, batch_size)
    if data.rows is None or batch_size is None or batch_size >= data.rows:
        batch_size = None

    with nullcontext() if seed is None else own_random_state(_number_from(seed)):
        build_and_adapt(model, data)
    warn_of_rounding(model, data)
    layers = scheduled_layers(model)
    rate = constant_rate(model.optimizer) if decay and layers else None
    plan = Plan(steps, batch_size, layers, rate, jit_compile, starts)

    rng = generator_for(seed)
    run = partial(_run, rng)
    with nullcontext() if seed is None else _own_torch_state(_number_from(seed)):
        if starts == 1:
            history = run(model, data, plan, partial(_show, _progress_bar(steps, "step", verbose)))
        else:
            bar = _progress_bar(starts, "start", verbose)
            history = best_of_starts(model, data, run, plan, rng, bar)

    losses = [values[-1] for name, values in history.history.items() if "loss" in name]
    if not all(map(math.isfinite, losses)):
        warnings.warn("The loss is not finite. Try a lower learning rate.", stacklevel=2)
    return history


def _run(
    rng: np.random.Generator, model: keras.Model, data: Data, plan: Plan, watch: Report
) -> keras.callbacks.History:
    """One run of the plan, from the weights that the model has now."""
    history = plan.new_history(model)

    def report(steps_done: int, logs: dict[str, float]) -> None:
        history.on_epoch_end(len(history.epoch), logs)
        watch(steps_done, logs)

    run_loop = fit_loop.run
    if keras.backend.backend() == "tensorflow":
        from keras_nsr.training import tf_loop  # only here, as other backends need no TensorFlow

        if tf_loop.can_train(model):
            run_loop = tf_loop.run
    try:
        run_loop(model, data, plan, plan.chunks(data.rows, rng), report)
    finally:
        for layer in plan.layers:
            layer.schedule(1.0)
        if plan.rate is not None:
            model.optimizer.learning_rate.assign(plan.rate)
    model.history = history
    return history


def _progress_bar(total: int, unit: str, verbose: Literal["auto"] | int) -> keras.utils.Progbar:
    shown = sys.stdout.isatty() if verbose == "auto" else verbose
    return keras.utils.Progbar(total, verbose=int(shown), unit_name=unit)


def _show(bar: keras.utils.Progbar, steps_done: int, logs: dict[str, float]) -> None:
    bar.stateful_metrics.update(logs)  # shown as they are, not averaged again
    bar.update(steps_done, list(logs.items()))


def _number_from(seed: int) -> int:
    """A plain integer from whatever NumPy takes as a seed. A generator is not advanced."""
    rng = copy.deepcopy(np.random.default_rng(seed))
    return int(rng.integers(2**32))


@contextmanager
def _own_torch_state(seed: int) -> Iterator[None]:
    """On PyTorch, `fit` makes a data loader, which draws from the global generator."""
    if keras.backend.backend() != "torch":
        yield
        return
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
