"""Ordinary tasks as a user would set them up: the model, the loss, the rule and the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_nsr import NAU, NMRU, NMU, Conditional, NSRSelectCell, RedundantNSR

ROWS = 2000
FAR = 10**6
BCE = "binary_crossentropy"


@dataclass(frozen=True)
class Scale:
    draw: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    threshold: float


SCALES = {
    "±10": Scale(lambda rng, shape: rng.integers(-10, 11, shape), 3),
    "1e5": Scale(lambda rng, shape: rng.integers(0, 10**5 + 1, shape), 60_000),
    "[0, 1)": Scale(lambda rng, shape: rng.random(shape), 0.3),
}


@dataclass(frozen=True)
class Task:
    """`rule` takes the columns `a` to `e`, and the scale's threshold `t`."""

    stack: Callable[[], list[keras.Layer]]
    loss: str
    rule: Callable[..., np.ndarray]
    columns: int | None  # `None` for a sequence
    prepare: Callable[[np.ndarray], None] = lambda x: None  # alters the rows, far ones too
    boundary: Callable[..., np.ndarray] = lambda b, **_: b  # the `a` at which the answer turns

    def model(self, **compile_options: Any) -> keras.Model:
        shape = (self.columns,) if self.columns else (None, 1)
        model = keras.Sequential([keras.Input(shape), *self.stack()])
        model.compile("adam", self.loss, **compile_options)
        return model

    def training_set(self, scale: Scale, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        x = scale.draw(rng, (ROWS, self.columns) if self.columns else (ROWS, 6, 1))
        self.prepare(x)
        x = x.astype("float32") if x.dtype.kind == "f" else x
        return x, self.labels(x, scale).astype("float32")

    def far_set(self, scale: Scale, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Whole numbers up to 1e6: a third at random, a third close together, a third on edge."""
        x = rng.integers(-FAR, FAR, (3000, self.columns) if self.columns else (300, 100, 1))
        third = len(x) // 3
        x[:third] = FAR + rng.integers(-2, 3, x[:third].shape)
        self.prepare(x)
        if self.columns:
            edge = x[-third:]
            turn = self.boundary(**self._named(edge), t=scale.threshold)
            edge[:, 0] = np.round(turn) + rng.integers(-2, 3, third)
        return x, self.labels(x, scale)

    def labels(self, x: np.ndarray, scale: Scale) -> np.ndarray:
        if not self.columns:
            return self.rule(x)
        return self.rule(**self._named(x), t=scale.threshold)[:, None]

    def _named(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip("abcde", x.T, strict=False))


def with_ties(x: np.ndarray) -> None:
    x[::4, 1] = x[::4, 0]


def without_zero_divisors(x: np.ndarray) -> None:
    x[x[:, 1] == 0, 1] = 1


def positive(x: np.ndarray) -> None:
    x[:] = np.abs(x) + 1


def branches(*conditions: keras.Layer) -> list[keras.Layer]:
    """if, elif, ..., else, with a sum and a constant in each branch."""
    first, *rest = conditions
    otherwise = branches(*rest)[0] if rest else NAU(1, use_bias=True)
    return [Conditional(first, NAU(1, use_bias=True), otherwise)]


def two_selections() -> list[keras.Layer]:
    items = keras.Input((None, 1))
    held = [layers.RNN(NSRSelectCell())(items) for _ in range(2)]
    return [keras.Model(items, layers.Concatenate()(held)), NAU(1)]


def absolute(loss: str) -> Task:
    return Task(
        lambda: [Conditional(RedundantNSR(), NAU(1), NAU(1))], loss, lambda a, b, **_: abs(a - b), 4
    )


# For `compile("adam")` and `fit`, and `harden` without labels.
PLAIN = {
    "a > b": Task(lambda: [RedundantNSR()], BCE, lambda a, b, **_: a > b, 8),
    "a == b": Task(lambda: [RedundantNSR()], BCE, lambda a, b, **_: a == b, 8, with_ties),
    "a > b and c < d": Task(
        lambda: [RedundantNSR()], BCE, lambda a, b, c, d, **_: (a > b) & (c < d), 8
    ),
    "a > t": Task(
        lambda: [RedundantNSR(constants=True)],
        BCE,
        lambda a, t, **_: a > t,
        6,
        boundary=lambda t, **_: t,
    ),
    "a - b": Task(lambda: [NAU(1)], "mse", lambda a, b, **_: a - b, 8),
    "a * b": Task(lambda: [NMU(1)], "mse", lambda a, b, **_: a * b, 6),
    "a / b": Task(lambda: [NMRU(1)], "mse", lambda a, b, **_: a / b, 6, without_zero_divisors),
    "abs(a - b)": absolute("mae"),
    "running maximum": Task(
        lambda: [layers.RNN(NSRSelectCell(), return_sequences=True)],
        "mse",
        lambda x: np.maximum.accumulate(x, axis=1),
        None,
    ),
}

# For `train(starts=32)`, and `harden` with labels.
COMPOSED = {
    "clip(a, -3, 5)": Task(
        lambda: branches(RedundantNSR(constants=True), RedundantNSR(constants=True)),
        "mae",
        lambda a, **_: np.clip(a, -3, 5),
        1,
        boundary=lambda a, **_: np.where(a > 0, 5, -3),
    ),
    "three branches": Task(
        lambda: branches(RedundantNSR(), RedundantNSR()),
        "mae",
        lambda a, b, c, d, **_: np.where(a > b, c, np.where(c > d, a + 1, b - d)),
        4,
    ),
    "a > 2*b": Task(
        lambda: [NAU(2), RedundantNSR()],
        BCE,
        lambda a, b, **_: a > 2 * b,
        4,
        boundary=lambda b, **_: 2 * b,
    ),
    "a + b > c": Task(
        lambda: [NAU(2), RedundantNSR()],
        BCE,
        lambda a, b, c, **_: a + b > c,
        4,
        boundary=lambda b, c, **_: c - b,
    ),
    "a*b > c*d": Task(
        lambda: [NMU(2), RedundantNSR()],
        BCE,
        lambda a, b, c, d, **_: a * b > c * d,
        4,
        positive,
        boundary=lambda b, c, d, **_: np.clip(c * d / b, 3, FAR),
    ),
    "Dense, then NSR": Task(
        lambda: [layers.Dense(2), RedundantNSR()],
        BCE,
        lambda a, b, c, **_: a + 2 * b > c + 3,
        4,
        boundary=lambda b, c, **_: c + 3 - 2 * b,
    ),
    "range of a sequence": Task(two_selections, "mse", lambda x: np.ptp(x, axis=1), None),
    "g": Task(
        lambda: branches(RedundantNSR()),
        "mae",
        lambda a, b, c, d, e, **_: np.where(a == b, e + 4, d - c),
        5,
        with_ties,
    ),
}
