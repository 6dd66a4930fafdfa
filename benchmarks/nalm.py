"""The NALM single-module benchmark (Mistry, Farrahi and Hare, JMLR 2022), and NAU then NMU.

All the runs of one row train side by side, under `jax.vmap` of the layers' stateless calls. Each
has its own weights, Adam state and batches. These are the papers' tables, so every row is kept.
"""

import os

os.environ["KERAS_BACKEND"] = "jax"
os.environ["KERAS_X64_MODE"] = "explicit_x64"

import operator
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras
import numpy as np

import keras_nsr
from benchmarks.harness import Results
from keras_nsr import INALU, NAC, NALU, NAU, NMRU, NMU, NPU, RealNPU
from keras_nsr.tasks.nalm import RANGES, Range, sample
from keras_nsr.training.schedules import scheduled_layers

jax.config.update("jax_threefry_partitionable", False)  # twice as fast on a CPU

BATCH, EVERY, POINTS = 128, 1000, 10_000
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Recipe(NamedTuple):
    layers: Callable[[], list[keras.Layer]]
    rate: float = 1e-3
    clipnorm: float | None = None


def published(name: str, operation: str) -> Recipe:
    l1 = 1e-7 if operation == "/" else 1e-5
    return {
        "NAC": Recipe(lambda: [NAC(1)]),
        "NALU": Recipe(lambda: [NALU(1)]),
        "INALU": Recipe(lambda: [INALU(1, fade=False)], clipnorm=0.1),
        "NAU": Recipe(lambda: [NAU(1, fade=False)]),
        "NMU": Recipe(lambda: [NMU(1, stochastic=False, fade=False)]),
        "NMRU": Recipe(lambda: [NMRU(1, fade=False)]),
        "NPU": Recipe(lambda: [NPU(1, sparsity=l1, fade=False)], 5e-3),
        "RealNPU": Recipe(lambda: [RealNPU(1, sparsity=l1, fade=False)], 5e-3),
    }[name]


OURS = {
    "NAU": Recipe(lambda: [NAU(1)]),
    "NMU": Recipe(lambda: [NMU(1)]),
    "NMRU": Recipe(lambda: [NMRU(1)]),
}


def train_side_by_side(
    recipe: Recipe, target: Any, ranges: list[Range], width: int, steps: int, first_seed: int
) -> tuple[keras.Model, list[np.ndarray]]:
    """A model, and every run's weights at its best validation step."""
    models = []
    for seed in range(len(ranges)):
        keras.utils.set_random_seed(first_seed + seed)
        models.append(keras.Sequential([keras.Input((width,)), *recipe.layers()]))
    model = models[0]
    optimizer = keras.optimizers.Adam(recipe.rate, global_clipnorm=recipe.clipnorm, epsilon=1e-8)
    optimizer.build(model.trainable_variables)

    def stacked(kind: str) -> list[Any]:
        return [
            jnp.stack([v.value for v in vs])
            for vs in zip(*(getattr(m, kind) for m in models), strict=True)
        ]

    def loss(weights: Any, state: Any, x: Any) -> tuple[Any, Any]:
        y, state, penalties = model.stateless_call(
            weights, state, x, training=True, return_losses=True
        )
        return jnp.mean((y[:, 0] - target(x.T)) ** 2) + sum(penalties), state

    def scheduled(values: list[Any], progress: Any) -> list[Any]:
        variables = [model.trainable_variables, model.non_trainable_variables]
        pairs = zip(keras.tree.flatten(variables), keras.tree.flatten(values), strict=True)
        with keras.StatelessScope(pairs) as scope:
            for layer in scheduled_layers(model):
                layer.schedule(progress)
        return keras.tree.map_structure(scope.get_current_value, variables)

    def step(run: Any, x: Any, progress: Any) -> Any:
        *values, moments = run
        weights, state = scheduled(values, progress)
        gradients, state = jax.grad(loss, has_aux=True)(weights, state, x)
        weights, moments = optimizer.stateless_apply(moments, gradients, weights)
        return weights, state, moments

    low, high = np.array([r.train for r in ranges], "float32").T[..., None, None]

    @jax.jit
    def advance(runs: Any, first: Any, validation: Any) -> Any:
        def body(i: Any, runs: Any) -> Any:
            key = jax.random.fold_in(jax.random.key(first_seed), i)
            x = jax.random.uniform(key, (len(ranges), BATCH, width), minval=low, maxval=high)
            return jax.vmap(step, (0, 0, None))(runs, x, i / steps)

        def error(weights: Any, state: Any, x: Any) -> Any:
            return jnp.mean((model.stateless_call(weights, state, x)[0][:, 0] - target(x.T)) ** 2)

        runs = jax.lax.fori_loop(first, first + EVERY, body, runs)
        return runs, jax.vmap(error)(*runs[:2], validation)

    rng = np.random.default_rng(first_seed)
    validation = jnp.stack([sample([r.train], POINTS, width, rng) for r in ranges])
    moments = [jnp.stack([v.value] * len(ranges)) for v in optimizer.variables]
    runs = (stacked("trainable_variables"), stacked("non_trainable_variables"), moments)
    best, least = [np.array(w) for w in runs[0]], np.full(len(ranges), np.inf)
    for first in range(0, steps, EVERY):
        runs, errors = advance(runs, first, validation)
        better = np.array(errors) < least
        least[better] = np.array(errors)[better]
        for kept, weights in zip(best, runs[0], strict=True):
            kept[better] = np.array(weights)[better]
    return model, best


def successes(
    recipe: Recipe,
    target: Any,
    threshold: Callable[[Range], float],
    ranges: list[Range],
    width: int,
    steps: int,
    first_seed: int = 0,
) -> dict[str, Any]:
    start = time.perf_counter()
    model, weights = train_side_by_side(recipe, target, ranges, width, steps, first_seed)
    rng = np.random.default_rng(first_seed + 1)
    solved = np.zeros((len(ranges), 2), int)
    for run, r in enumerate(ranges):
        for variable, values in zip(model.trainable_variables, weights, strict=True):
            variable.assign(values[run])
        x, test = sample([r.train], 1000, width, rng), sample(r.test, POINTS, width, rng)
        finite = np.isfinite(model(x)).all()
        for kind, m in enumerate([model, keras_nsr.harden(model, x)] if finite else []):
            solved[run, kind] = np.mean(
                (np.array(m(test))[:, 0] - target(test.T)) ** 2
            ) < threshold(r)
    by_range = solved[:, 0].reshape(len(set(ranges)), -1).sum(axis=1)
    return {
        "soft": int(solved[:, 0].sum()),
        "hardened": int(solved[:, 1].sum()),
        "runs": len(ranges),
        "soft_by_range": by_range.tolist(),
        "seconds": round(time.perf_counter() - start),
    }


def single(
    recipe: Recipe, operation: str, spare: int, seeds: int, steps: int, first_seed: int = 0
) -> Any:
    ranges = [r for r in RANGES for _ in range(seeds)]
    threshold = partial(Range.threshold, operation=operation)
    function = OPERATIONS[operation]
    return successes(
        recipe, lambda x: function(x[0], x[1]), threshold, ranges, 2 + spare, steps, first_seed
    )


def two_layers(recipe: Recipe, seeds: int, steps: int, first_seed: int = 0) -> Any:
    """Trained on U(1, 2) and tested on U(2, 6), against a first layer that is off by 1e-5."""
    span = RANGES[6]

    def target(x: Any, error: float = 0.0) -> Any:
        first = (1 - error) * (x[0] + x[1]) + error * (x[2] + x[3])
        return first * (1 - error) * (x[0] + x[1] + x[2] + x[3])

    x = sample(span.test, 10**6, 4, np.random.default_rng(0)).astype("float64").T
    threshold = float(np.mean((target(x, 1e-5) - target(x)) ** 2))
    return successes(recipe, target, lambda _: threshold, [span] * seeds, 4, steps, first_seed)


TASKS = {"NAU": "+-", "NMU": "*", "NMRU": "/*", "NAC": "+-", "NALU": "+-*/", "INALU": "+-*/"}
TASKS |= {"NPU": "*/", "RealNPU": "*/"}
STACKS = {
    "ours": Recipe(lambda: [NAU(2), NMU(1)]),
    "published": Recipe(lambda: [NAU(2, fade=False), NMU(1, stochastic=False, fade=False)]),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)
    results = Results("nalm", __doc__)
    seeds = len(results.seeds(25, reason="as in Mistry, Farrahi and Hare"))
    stack_seeds = len(results.seeds(100, reason="ten could not tell 100% from the published 94%"))
    steps = 2 * EVERY if results.quick else 50_000
    for spare in (0, 3):
        for name, recipe in OURS.items():
            for op in TASKS[name]:
                key = f"ours {name} {op}, {spare} spare"
                results.measure(key, single, recipe, op, spare, seeds, steps, kept=True)
    for name, recipe in STACKS.items():
        results.measure(f"{name} NAU then NMU", two_layers, recipe, stack_seeds, steps, kept=True)
    for name, operations in TASKS.items():
        for op in operations:
            key = f"published {name} {op}, 0 spare"
            results.measure(key, single, published(name, op), op, 0, seeds, steps, kept=True)
