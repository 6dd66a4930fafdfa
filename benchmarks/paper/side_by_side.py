"""Trains many runs of one model at once, each with its own weights, Adam state and data."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import keras
import numpy as np

from benchmarks.paper.recipes import Recipe
from keras_nsr.training.schedules import scheduled_layers, set_progress

Batch: TypeAlias = tuple[Any, np.ndarray]  # inputs, and targets of shape (rows, 1)
Weights: TypeAlias = list[np.ndarray]  # the trainable ones

_CHUNK = 1000  # steps between updates of the progress bar


def stack(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *parts)


class SideBySide:
    """A training loop for `model`. It compiles once for each shape of data."""

    def __init__(self, model: keras.Model, recipe: Recipe) -> None:
        self.model, self.recipe = model, recipe
        self.loss = keras.losses.get(recipe.loss)
        model.optimizer = keras.optimizers.Adam(epsilon=1e-8)  # PyTorch's, which the paper used
        model.optimizer.build(model.trainable_variables)
        self.advance = jax.jit(jax.vmap(self._advance, (0, 0, 0, 0, None)))

    def __call__(
        self, starts: Sequence[Weights], data: Sequence[list[Batch]], rates: Sequence[float]
    ) -> tuple[list[Weights], np.ndarray]:
        """Each run's weights and its mean loss in the last steps. Runs cycle through their data."""
        counts = np.array([len(batches) for batches in data], "int32")
        padded = stack([stack(b + b[:1] * (counts.max() - len(b))) for b in data])
        padded = jax.tree.map(_in_32_bits, padded)
        moments = [np.array(v) for v in self.model.optimizer.variables]
        runs = stack([(start, moments) for start in starts])
        bar = keras.utils.Progbar(self.recipe.steps, verbose=int(sys.stdout.isatty()))
        for first in range(0, self.recipe.steps, _CHUNK):
            runs, losses = self.advance(runs, padded, counts, np.array(rates, "float32"), first)
            losses = np.array(losses)
            bar.update(min(first + _CHUNK, self.recipe.steps))
        return [list(run) for run in zip(*map(np.array, runs[0]), strict=True)], losses

    def _advance(self, run: Any, batches: Any, count: Any, rate: Any, first: Any) -> Any:
        def step(i: Any, carried: Any) -> Any:
            (weights, moments), total = carried
            state, moments = self._scheduled(moments, i / self.recipe.steps, rate)
            batch = jax.tree.map(lambda a: a[i % count if len(a) > 1 else 0], batches)
            gradients, loss = jax.grad(self._objective, has_aux=True)(weights, state, *batch)
            return self.model.optimizer.stateless_apply(moments, gradients, weights), total + loss

        last = jnp.minimum(first + _CHUNK, self.recipe.steps)
        run, total = jax.lax.fori_loop(first, last, step, (run, 0.0))
        return run, total / (last - first)

    def _scheduled(self, moments: Any, progress: Any, rate: Any) -> tuple[Any, Any]:
        """The layers' and the optimiser's state, with `keras_nsr.train`'s schedules applied."""
        model, optimizer = self.model, self.model.optimizer
        layers = scheduled_layers(model)
        with keras.StatelessScope(zip(optimizer.variables, moments, strict=True)) as scope:
            optimizer.learning_rate.assign(rate)
            set_progress(layers, optimizer, progress, None if self.recipe.published else rate)
            state = [v.value for v in model.non_trainable_variables]
        return state, [scope.get_current_value(v) for v in optimizer.variables]

    def _objective(self, weights: Any, state: Any, x: Any, y: Any) -> tuple[Any, Any]:
        outputs, _, penalties = self.model.stateless_call(weights, state, x, return_losses=True)
        loss = jnp.mean(self.loss(y, outputs))
        return loss + sum(penalties), loss


def _in_32_bits(array: np.ndarray) -> Any:
    return jnp.asarray(array, "float32" if array.dtype.kind == "f" else "int32")
