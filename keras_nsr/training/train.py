"""`train`: its arguments, and the choice of a method."""

import copy
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

import keras
import numpy as np

from keras_nsr._core import checks
from keras_nsr._core.failure import HardeningWarning
from keras_nsr._core.random_state import generator_for, own_random_state
from keras_nsr.harden.protocol import has_a_reader
from keras_nsr.harden.split import Split
from keras_nsr.layers.control.registers import RegisterLayer
from keras_nsr.training.data import (
    Arrays,
    Data,
    build_and_adapt,
    check_labels,
    check_symbols,
    checked_data,
    checked_validation,
    warn_of_rounding,
)
from keras_nsr.training.descent import descend
from keras_nsr.training.model_starts import (
    Score,
    check_hardening,
    judged_rows,
    score_of,
)
from keras_nsr.training.monitor import Monitor
from keras_nsr.training.plan import Plan
from keras_nsr.training.program_starts import history_as_it_stands, starts_for, validation_task
from keras_nsr.training.reading.stages import Stages, default_starts, split_for_stages
from keras_nsr.training.schedules import constant_rate, scheduled_layers
from keras_nsr.training.value_starts import ValueStarts, value_data

_BATCH, _BATCH_OF_A_NETWORK = 512, 32


def train(
    model: keras.Model,
    x: Arrays,
    y: Arrays = None,
    *,
    steps: int = 2000,
    starts: int | None = None,
    batch_size: int | Literal["auto"] | None = "auto",
    sample_weight: Arrays | None = None,
    class_weight: dict[int, float] | None = None,
    validation_data: Any = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    decay: bool = True,
    jit_compile: bool | Literal["auto"] | None = None,
    seed: int | None = None,
    verbose: Literal["auto"] | int = "auto",
) -> keras.callbacks.History:
    """Trains a compiled model for exactly `steps` steps, with the library's schedules on.

    Each step is the model's own `train_step`, so the optimiser's options act as they do in `fit`.
    On TensorFlow many steps run in one call into the backend. Other backends, `run_eagerly`,
    `tf.distribute` and data sets go through `model.fit`. 64-bit data is never rounded on the way
    in.

    A model with a `Numeral` takes up to three stages of `steps` each. A stand-in for the program
    lets the network find its symbols. The starts then find their values and the program. Last, the
    network is fitted to that program by the labels' likelihood. Before exact layers, a `Numeral`
    with fixed `values` takes only the last stage.

    Args:
        model: A compiled Keras 3 or Keras 2 model.
        x: An array, or a list or dict of arrays, or one `GraphTensor`. Or a `tf.data.Dataset` or a
            `PyDataset` of batches with their labels, which is read as often as the steps need. Its
            first 20,000 rows judge the starts, as in `harden`. A search for programs, and the
            stages of a `Numeral`, learn from those rows alone.
        y: The targets, likewise. None beside a data set.
        steps: Number of batches, which is also the number of updates. With the optimiser's
            `gradient_accumulation_steps=k`, it is still batches, and makes `steps // k` updates.
        starts: Train up to this many times, for `steps` each: first from the model's own weights,
            then from new ones. By default 1. Behind a `Numeral` it is 384, or 4 for a given
            program. The model keeps the start whose hardened form has the least error, and of
            equals the simplest; after an interrupt, the best that has finished. An exact start ends
            the search. From the fifth on, a start is dropped if its loss is in the worse half after
            a quarter or half of its steps. Frozen weights are kept, and a network before `Symbols`
            goes on from what it has learned. Harden the result with `y`, as it was when it was
            judged.

            If the model ends in a `Program` or a `ProgramCell` and trains nothing else, up to 64
            starts share each batch instead, and a search over whole weights mends the best. On
            whole numbers that search first tries the untrained starts, and if it succeeds no step
            is taken. An `Embedding` of width 1 before the program is learned with it.
        batch_size: Rows per batch, drawn from shuffles of the data: by default 512, or 32 with
            `Symbols` or a `Numeral`. `None`, or more than there are rows, uses all the data each
            time. So does a graph, which has no batches. A data set has its own.
        sample_weight: One weight per row, or per step of a sequence. A label with a weight of
            zero has no say in the choice among starts.
        class_weight: In place of that, a weight for each class.
        validation_data: `(x, y)`, `(x, y, sample_weight)`, or a data set, whose first 20,000 rows
            are used. Each entry of the history gains its figures, as in `fit`. Of starts that fit
            the labels, the one that fits these too is kept. A program that fails only these is
            searched for again, with their help. So longer sequences settle rival loops, and
            `harden` knows afterwards that they have.
        callbacks: As in `fit`, with each entry of the history as an epoch, and one call of
            `on_train_batch_end` for each. Epochs are counted on through all starts and stages, and
            a last one is for the result that is kept. `EarlyStopping` acts on each by itself.
        decay: Lower the learning rate along a cosine over the second half of training, and
            restore it afterwards. Applies if the model has one of this library's layers and its
            optimiser has a constant rate, which no callback sets.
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
        With several starts it is the kept one's, and a program's has one entry, for the result.
        Its `params` has the `"starts"` that were made, and `"found_by"`: `"gradient descent"`, or
        `"search"` if the result owes its answers to the search for programs. With several starts or
        a program, it also has the hardened form's `"share_wrong"`.

    Raises:
        ValueError: If the model is not compiled, an option is out of range, or the data is
            empty, uneven in length or not finite. Also if the labels do not fit the outputs, though
            one start with a loss or a step of your own takes any. With several starts, if the model
            cannot be restarted or hardened. Also if a token or a class is out of range, or a given
            program has over 2^20 readings that it tells apart. No step has run by then.
        TypeError: If the data is neither arrays of real numbers nor a data set of them, or
            `class_weight` is no dict.

    Warns:
        UserWarning: If an `Input`'s dtype rounds `x`, or the last loss is not finite.
        HardeningWarning: If none of several starts fits the labels, up to their rounding or noise.
            Likewise for the one start of a model with a `Program` or a `ProgramCell`, and for
            `validation_data`.

    Examples:
        >>> x = np.random.default_rng(0).integers(-10, 10, (400, 2))
        >>> model = keras.Sequential([keras.Input((2,)), keras_nsr.RedundantNSR(1)])
        >>> model.compile("adam", "binary_crossentropy")
        >>> history = keras_nsr.train(model, x, x[:, 0] > x[:, 1], steps=200, verbose=0)
        >>> history.history["loss"][-1] < 0.1
        True
    """
    steps = checks.positive_int("steps", steps)
    if starts is not None:
        starts = checks.positive_int("starts", starts)
    if batch_size == "auto":
        batch_size = _BATCH_OF_A_NETWORK if has_a_reader(model) else _BATCH
    if batch_size is not None:
        batch_size = checks.positive_int("batch_size", batch_size)
    if verbose not in ("auto", 0, 1, 2):
        raise ValueError(f'`verbose` must be "auto", 0 or 1. Received: verbose={verbose!r}')
    if getattr(model, "optimizer", None) is None:
        raise ValueError("`train` needs a compiled model. Call `model.compile(...)` first.")
    if jit_compile == "auto":  # as `compile` spells it
        jit_compile = None
    data = checked_data(model, x, y, sample_weight, batch_size, class_weight)
    callbacks = keras.tree.flatten(callbacks or [])

    with nullcontext() if seed is None else own_random_state(_number_from(seed)):
        build_and_adapt(model, data)
    check_symbols(model, data)
    check_labels(model, data)
    validation = checked_validation(model, validation_data, batch_size)
    if data.rows is None or batch_size is None or batch_size >= data.rows:
        batch_size = None
    warn_of_rounding(model, data)
    layers = scheduled_layers(model)
    decays = decay and layers and not any(map(_sets_the_rate, callbacks))
    rate = constant_rate(model.optimizer) if decays else None
    split = split_for_stages(model, data)
    starts = starts or (1 if split is None else default_starts(split))
    plan = Plan(steps, batch_size, layers, rate, jit_compile, starts)

    rng = generator_for(seed)
    with (
        nullcontext() if seed is None else _own_torch_state(_number_from(seed)),
        Monitor(model, plan, callbacks, validation, verbose) as monitor,
    ):
        history, score = _trained(model, split, data, plan, rng, monitor)

    if score is not None:
        model.history = history
        history.params.update(share_wrong=score.share_wrong)
        _warn_of_a_misfit(score, history.params["starts"])
    losses = [values[-1] for name, values in history.history.items() if "loss" in name]
    if not all(map(math.isfinite, losses)):
        warnings.warn("The loss is not finite. Try a lower learning rate.", stacklevel=2)
    return history


def _trained(
    model: keras.Model,
    split: Split | None,
    data: Data,
    plan: Plan,
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[keras.callbacks.History, Score | None]:
    """By the method that suits the model."""
    if split is None and plan.starts == 1:
        return _one_start(model, data, plan, rng, monitor)
    if split is not None:
        history, score = Stages(model, split, data, plan, rng, monitor).run()
    elif (values := value_data(model, judged := judged_rows(data))) is not None:
        starts = ValueStarts(model, values, plan, rng, are_read=False)
        starts.keep_best()
        history = history_as_it_stands(model, judged, plan)
        history.params.update(starts=starts.proposed, found_by="search")
        score = score_of(model, judged, monitor.validation)
    else:
        history, score = starts_for(model, data, plan, rng, monitor).keep_best()
    _note_validated_lengths(model, plan, score, monitor.validation)
    monitor.conclude(history)
    return history, score


def _one_start(
    model: keras.Model, data: Data, plan: Plan, rng: np.random.Generator, monitor: Monitor
) -> tuple[keras.callbacks.History, Score | None]:
    """Only a program is scored, as its one start seldom fits. Other models may never harden."""
    with monitor.run() as watch:
        history = descend(model, data, plan, rng, watch)
    history.params.update(starts=1, found_by="gradient descent")
    if not any(isinstance(layer, RegisterLayer) for layer in plan.layers):
        return history, None
    try:
        judged = judged_rows(data)
        check_hardening(model, judged)
    except (TypeError, ValueError):  # one start needs no hardening, so this is no error
        return history, None
    return history, score_of(model, judged, monitor.validation)


def _note_validated_lengths(
    model: keras.Model, plan: Plan, score: Score, validation: Data | None
) -> None:
    """`harden` then need not refuse the lengths that those labels have decided."""
    for layer in plan.layers:
        if isinstance(layer, RegisterLayer):
            layer.validated_lengths = ()
    if validation is None or score.validation is None or not score.validation.fits:
        return
    task = validation_task(model, validation)
    if task is not None and task.program.layout.is_loop:
        task.program.validated_lengths = task.lengths


def _warn_of_a_misfit(score: Score, starts: int) -> None:
    finding, labels = score.finding, "the labels"
    if finding.fits and score.validation is not None:
        finding, labels = score.validation, "`validation_data`"
    if finding.fits:
        return
    opening = f"None of the {starts} starts fits {labels}. Hardened, the best one"
    if starts == 1:
        opening = f"The one start does not fit {labels}. Hardened, it"
    warnings.warn(
        f"{opening} {finding.shortfall()} Check the labels, or try more starts, more steps "
        "or a larger model.",
        HardeningWarning,
        stacklevel=3,
    )


def _sets_the_rate(callback: keras.callbacks.Callback) -> bool:
    classes = {cls.__name__ for cls in type(callback).__mro__}  # of Keras 3 or Keras 2
    return not classes.isdisjoint(("LearningRateScheduler", "ReduceLROnPlateau"))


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
