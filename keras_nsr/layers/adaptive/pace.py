"""A layer's own learning rate and schedule, under a Keras optimiser in any training loop.

Adam's default rate moves a weight by 0.001 a step. That suits a `Dense` or a CNN, but a register
needs a hundred times more. So a layer keeps a *probe* for each weight: a zero that gets the
weight's gradient. After the optimiser's update the probe holds the step that was taken, and the
probes' constraint lengthens that step to what the layer wants, clears them and advances a clock. It
takes over the weights' own constraints too, so an optimiser has only one to run, in any order. The
weights keep their meaning, and no callback is needed.
"""

import math
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_nsr import _migrate
from keras_nsr._core import checks
from keras_nsr._core.numerics import Tensor, constant
from keras_nsr.layers.base import AfterStep, NumericLayer, Penalty

Slots: TypeAlias = Mapping[str, Tensor]

_STEPS = 1500  # that the schedule spans when nothing drives it: 24 epochs of 2,000 rows in `fit`
_COOL_FROM = 0.5  # share of the schedule
_SMALLEST_RATE = 1e-4  # an optimiser that is slower than this is taken to mean it
_LARGEST_RATE = 0.1  # a longer step comes of a large gradient, and not of a high rate
_HURRY_FROM = 0.01  # an optimiser's rate
_MOST_HURRY = 5.0

# The clock's slots, and their starting values. Weight decay shows in `one`, and is undone.
_CLOCK = {"one": 1.0, "progress": 0.0, "tick": 1 / _STEPS, "largest_step": 0.0}


@dataclass(frozen=True)
class Paced:
    """How one of a layer's weights moves, or an extra value that the pace keeps for it.

    Attributes:
        rate: Its step early in training, where the optimiser's own is smaller.
        shape: That of an extra value, which starts at 0. `None` for a weight.
        unit: A factor on its step, from the values of all the parts before the step.
        move: From its value, its step and that unit to its new value, in place of their sum.
        constraint: Applied to an extra value after each step.
        growth: The opposite of weight decay while the layer settles, and like that a factor on the
            optimiser's own rate.
        shrink: Applied to a weight after each step, with the length of a full step. That is 0
            once the layer has settled.
    """

    rate: float
    shape: tuple[int, ...] | None = None
    unit: Callable[[Slots], Tensor] | None = None
    move: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    constraint: Callable[[Tensor], Tensor] | None = None
    growth: float = 0.0
    shrink: Callable[[Tensor, Tensor], Tensor] | None = None


class Pace:
    """The clock, the probes and the extra values, in the slots of one more trainable weight.

    Args:
        layer: The layer, whose other trainable weights have been added.
        parts: Its weights by their names, and its extra values.
        hurry: Run the clock faster under a high learning rate, with which runs are shorter.
    """

    def __init__(
        self, layer: NumericLayer, parts: Mapping[str, Paced], hurry: bool = False
    ) -> None:
        self._parts = dict(parts)
        self._hurry = hurry
        self._weights = {weight.name: weight for weight in layer.weights if weight.name in parts}
        self._extras = {name: part.shape for name, part in parts.items() if part.shape is not None}
        self._probes = {_probe(name): self._shape_of(name) for name in parts}
        self._shapes = dict.fromkeys(_CLOCK, ()) | self._extras | self._probes
        self._sizes = [math.prod(shape) for shape in self._shapes.values()]

        start = self.start()
        self.variable = layer.add_full_weight(
            "pace",
            start.shape,
            lambda shape, dtype: constant(start, dtype),
            constraint=AfterStep(self._after_step),
        )
        self._constraints = {name: part.constraint for name, part in parts.items()}
        for name, weight in self._weights.items():
            self._constraints[name], weight.constraint = weight.constraint, None
            if weight.regularizer is not None:
                weight.regularizer = Penalty(partial(self._penalty, name, weight.regularizer))

    def _shape_of(self, name: str) -> tuple[int, ...]:
        return self._extras[name] if name in self._extras else tuple(self._weights[name].shape)

    def start(self, progress: float = 0.0) -> np.ndarray:
        """The contents of `variable` while no extra value has been learned."""
        clock = list((_CLOCK | {"progress": progress}).values())
        return np.pad(clock, (0, sum(self._sizes) - len(clock)))

    def read(self) -> dict[str, Tensor]:
        """Each part's value, through which its probe gets a gradient too, and `"progress"`."""
        slots = self._slots(self.variable)
        values = {"progress": ops.stop_gradient(slots["progress"])}
        for name in self._extras:
            values[name] = ops.stop_gradient(slots[name]) + slots[_probe(name)]
        for name, weight in self._weights.items():
            values[name] = _with_probe(weight, slots[_probe(name)])
        return values

    def largest_step(self) -> Tensor:
        """That an optimiser has taken. It is 0 for weights that were never trained."""
        return self._slots(self.variable)["largest_step"]

    def assign(self, **slots: Tensor) -> None:
        """Sets extra values, or the clock."""
        self.variable.assign(self._packed(self._slots(self.variable) | slots))

    def schedule(self, progress: Tensor) -> None:
        """Sets the share of training that is done, and stops the clock from advancing itself."""
        places = np.arange(sum(self._sizes))
        is_progress, is_tick = (places == list(_CLOCK).index(x) for x in ("progress", "tick"))
        kept = self.variable * constant(~(is_progress | is_tick), self.variable.dtype)
        progress = ops.cast(progress, self.variable.dtype)
        self.variable.assign(kept + progress * constant(is_progress, self.variable.dtype))

    def _slots(self, packed: Tensor) -> dict[str, Tensor]:
        """Each operation adds to the time of tracing, so a vector is not reshaped."""
        sizes = [len(_CLOCK), *self._sizes[len(_CLOCK) :]]
        clock, *pieces = ops.split(ops.convert_to_tensor(packed), np.cumsum(sizes)[:-1].tolist())
        pieces = [*ops.unstack(clock, len(_CLOCK)), *pieces]
        named = zip(self._shapes.items(), pieces, strict=True)
        return {name: _in_shape(piece, shape) for (name, shape), piece in named}

    def _packed(self, slots: Slots) -> Tensor:
        pieces = [ops.cast(slots[name], self.variable.dtype) for name in self._shapes]
        return ops.concatenate(list(map(_in_shape, pieces, [(size,) for size in self._sizes])))

    def _penalty(self, name: str, regularizer: keras.Regularizer, weight: Tensor) -> Tensor:
        return regularizer(_with_probe(weight, self._slots(self.variable)[_probe(name)]))

    def _after_step(self, packed: Tensor) -> Tensor:
        """Redoes the optimiser's step on the layer's weights, and gives the new `variable`."""
        slots = self._slots(packed)
        # The slot "one" has no gradient, so it shows how far weight decay shrank what is kept.
        decay = ops.maximum(slots["one"], 0.5)
        slots |= {name: slots[name] / decay for name in [*_CLOCK, *self._extras]}
        moved = {name: weight for name, weight in self._weights.items() if weight.trainable}
        slots |= {name: ops.convert_to_tensor(weight) for name, weight in self._weights.items()}
        slots |= {name: slots[name] - slots[_probe(name)] for name in moved}
        first_probe = sum(self._sizes[: -len(self._probes)])
        step = _Step(slots, size=ops.max(ops.abs(packed[first_probe:])))

        for name, weight in moved.items():
            weight.assign(self._stepped(name, slots, step))
        clock = {
            "one": ops.ones_like(decay),
            "progress": ops.minimum(slots["progress"] + self._tick(slots, step), 1.0),
            "tick": slots["tick"],
            "largest_step": step.largest,
        }
        extras = [ops.reshape(self._stepped(name, slots, step), (-1,)) for name in self._extras]
        probes = ops.zeros_like(packed[first_probe:])
        return ops.concatenate([ops.stack([clock[name] for name in _CLOCK]), *extras, probes])

    def _stepped(self, name: str, slots: Slots, step: "_Step") -> Tensor:
        """A part's value in `slots`, after the layer's own step."""
        part = self._parts[name]
        gain, unit = step.gain(part.rate), 1.0 if part.unit is None else part.unit(slots)
        change = slots[_probe(name)] * gain
        change = change if part.unit is None else change * unit
        value = slots[name] + change if part.move is None else part.move(slots[name], change, unit)
        if part.growth:
            value *= 1 + part.growth * step.settling_rate
        if part.shrink:
            value = part.shrink(value, step.size * gain * step.heat)
        constraint = self._constraints[name]
        return value if constraint is None else constraint(value)

    def _tick(self, slots: Slots, step: "_Step") -> Tensor:
        # An optimiser that accumulates gradients applies the constraints without taking a step.
        tick = ops.where(step.size > 0, slots["tick"], 0.0)
        if not self._hurry:
            return tick
        return tick * ops.clip(step.largest / _HURRY_FROM, 1.0, _MOST_HURRY)


class _Step:
    """What all the parts need to know of one step of the optimiser.

    Attributes:
        size: The furthest that it has moved a probe.
        largest: Likewise, of all steps so far. It stands for the optimiser's rate, and lets that
            rate's own decay through.
    """

    def __init__(self, slots: Slots, size: Tensor) -> None:
        self._slots, self.size, self.heat = slots, size, heat(slots["progress"])
        self.largest = ops.maximum(slots["largest_step"], size)
        self._rate = ops.maximum(self.largest, _SMALLEST_RATE)
        self._gains: dict[float, Tensor] = {}

    def gain(self, rate: float) -> Tensor:
        """The factor that gives the step this rate at first, and falls to 1 by the end."""
        if rate not in self._gains:
            self._gains[rate] = ops.maximum(rate / self._rate, 1.0) ** self.heat
        return self._gains[rate]

    @cached_property
    def settling_rate(self) -> Tensor:
        """About the optimiser's rate as it decays, and 0 before that."""
        rate = ops.minimum(self._slots["largest_step"], _LARGEST_RATE) * self.heat**2
        return ops.where(self._slots["progress"] > _COOL_FROM, rate, 0.0)


def heat(progress: Tensor) -> Tensor:
    """1 while a layer explores, and falling to 0 as it settles."""
    return 1 - ramp(progress, _COOL_FROM, 1.0)


def ramp(progress: Tensor, start: float, end: float) -> Tensor:
    """0 up to `start`, and rising evenly to 1 at `end`."""
    return ops.clip((progress - start) / (end - start), 0.0, 1.0)


def _in_shape(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if tuple(x.shape) == shape else ops.reshape(x, shape)


def _probe(name: str) -> str:
    return f"{name} probe"


def _with_probe(weight: Tensor, probe: Tensor) -> Tensor:
    return weight + (probe - ops.stop_gradient(probe))


class AdaptiveLayer(NumericLayer):
    """With `adaptive`, it has a `Pace`: one more weight than the published layer has.

    The other weights mean the same either way, so the published layer's saved files load here.
    """

    adaptive: bool
    pace: Pace | None = None
    # An option that changes what the weights compute, and its mark in a file of weights. Weights
    # that were trained without it may need what it ignores, so loading them turns it off.
    marked_option: tuple[str, str]

    def set_adaptive(self, adaptive: bool | None, default: bool) -> None:
        self.adaptive = default if adaptive is None else checks.flag("adaptive", adaptive)

    def trained_values(self) -> dict[str, Tensor]:
        """The trainable weights by name, and the pace's extra values, for `call` to read."""
        return self.pace.read() if self.pace else {weight.name: weight for weight in self.weights}

    def is_guided(self, training: bool | None) -> bool:
        """Whether this call gives the weights the layer's own gradients."""
        return bool(training) and self.adaptive and self.trainable

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        super().save_own_variables(store)
        option, mark = self.marked_option
        if getattr(self, option):
            store[mark] = np.ones(())

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        option, mark = self.marked_option
        keys = list(store.keys())
        if mark not in keys:
            setattr(self, option, False)
        weights = {key: store[key] for key in keys if key != mark}
        super().load_own_variables(_migrate.adaptive_weights(self, weights))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "adaptive": self.adaptive}
