"""From a task, a model and a recipe to a row of results."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import keras
import numpy as np

import keras_nsr
from benchmarks.harness import Results, Row
from benchmarks.paper.recipes import Recipe, at_one_rate
from benchmarks.paper.side_by_side import Batch, SideBySide, Weights
from keras_nsr.training.schedules import scheduled_layers

Build: TypeAlias = Callable[[], keras.Model]
T = TypeVar("T")

_SHUFFLES = 10  # of the training set, through which a run cycles


class Task(NamedTuple):
    training_set: Callable[[np.random.Generator], Batch]
    errors: Callable[[keras.Model, np.random.Generator], Any]  # on test data
    collate: Callable[[Batch], Batch] = lambda rows: rows  # from rows to what the model takes


class Run(NamedTuple):
    start: Weights
    batches: list[Batch]
    data: Batch


class Experiment(Results):
    """Results that are all kept. The quick mode takes a few rows, one seed and a few steps."""

    def __init__(self, name: str, description: str | None) -> None:
        super().__init__(f"paper_{name}", description)

    def measure(
        self, key: str, function: Callable[..., Row], *args: Any, kept: bool = True
    ) -> None:
        super().measure(key, function, *args, kept=kept)

    def cases(self, cases: Sequence[T]) -> Sequence[T]:
        return cases[-1:] if self.quick else cases

    def recipes(self, *recipes: Recipe) -> list[Recipe]:
        return [r._replace(steps=100) if self.quick else r for r in recipes]

    def compare(self, key: str, build: Build, task: Task, recipe: Recipe) -> None:
        """Measures ten seeds. With our recipe, a model whose key names the NSR is also hardened."""
        recipe = at_one_rate(recipe) if "NSR" in key else recipe
        harden = "NSR" in key and not recipe.published
        self.measure(f"{recipe.name} {key}", measure, build, task, recipe, self.seeds(), harden)


def prepare(build: Build, task: Task, recipe: Recipe, seed: int) -> Run:
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    data = task.training_set(rng)
    rows = len(data[1])
    if recipe.batch >= rows:
        indices = [np.arange(rows)]
    else:
        order = np.concatenate([rng.permutation(rows) for _ in range(_SHUFFLES)])
        indices = order[: len(order) // recipe.batch * recipe.batch].reshape(-1, recipe.batch)
    batches = [task.collate(jax.tree.map(lambda a, i=i: a[i], data)) for i in indices]
    return Run([np.array(v) for v in build().trainable_variables], batches, task.collate(data))


def train(build: Build, recipe: Recipe, runs: list[Run]) -> tuple[float, Iterator[keras.Model]]:
    """The rate chosen, and a float64 model that holds each run's weights in turn."""
    tried = [(run.start, run.batches, rate) for rate in recipe.rates for run in runs]
    weights, losses = SideBySide(build(), recipe)(*zip(*tried, strict=True))
    losses = np.nan_to_num(losses, nan=np.inf).reshape(len(recipe.rates), -1)
    best = int(losses.mean(axis=1, dtype="float64").argmin())
    model = _in_float64(build)
    for layer in scheduled_layers(model):
        layer.schedule(1.0)

    def models() -> Iterator[keras.Model]:
        for values in weights[best * len(runs) :][: len(runs)]:
            for variable, value in zip(model.trainable_variables, values, strict=True):
                variable.assign(value.astype("float64"))
            yield model

    return recipe.rates[best], models()


def measure(build: Build, task: Task, recipe: Recipe, seeds: range, harden: bool) -> dict[str, Any]:
    """Each seed's test errors: soft, and with `harden` also hardened."""
    runs = [prepare(build, task, recipe, seed) for seed in seeds]
    rate, models = train(build, recipe, runs)
    errors: dict[str, list[Any]] = {}
    for seed, run, model in zip(seeds, runs, models, strict=True):
        forms = {"soft": model}
        if harden:
            with warnings.catch_warnings(action="ignore", category=keras_nsr.HardeningWarning):
                forms["hardened"] = keras_nsr.harden(model, run.data[0])
        for form, m in forms.items():
            errors.setdefault(form, []).append(task.errors(m, np.random.default_rng([seed, 1])))
    return row(recipe, rate, seeds, **errors)


def row(recipe: Recipe, rate: float, seeds: range, **values: Any) -> dict[str, Any]:
    """The budget, and `values` to three significant digits."""
    rounded = np.vectorize(lambda value: float(f"{value:.3g}"))
    budget = {"seeds": len(seeds), "steps": recipe.steps, "batch": recipe.batch, "rate": rate}
    return budget | {name: rounded(np.array(part)).tolist() for name, part in values.items()}


def mean_errors(model: keras.Model, tests: list[Batch]) -> np.ndarray:
    """The mean absolute error on each of several test sets of one shape."""
    x, y = (np.concatenate(part).astype("float64") for part in zip(*tests, strict=True))
    return np.abs(model.predict_on_batch(x) - y).reshape(len(tests), -1).mean(axis=1)


def _in_float64(build: Build) -> keras.Model:
    """Tests run in float64, as the paper's did, so that rounding counts against no model."""
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    try:
        with jax.enable_x64():  # JAX draws float64 normals in no other mode
            return build()
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")
