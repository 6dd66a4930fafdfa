"""The base of the layers that learn under Keras's defaults, from data in any units."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from keras_nsr._core import checks
from keras_nsr._core.numerics import Tensor
from keras_nsr.layers.adaptive.pace import Pace
from keras_nsr.layers.base import NumericLayer


class AdaptiveLayer(NumericLayer):
    """With `adaptive`, it has a `Pace`: one more weight than the published layer has.

    The other weights mean the same either way, so the published layer's load into this one.
    """

    adaptive: bool
    pace: Pace | None = None

    def set_adaptive(self, adaptive: bool | None, default: bool) -> None:
        self.adaptive = default if adaptive is None else checks.flag("adaptive", adaptive)

    def trained_values(self) -> dict[str, Tensor]:
        """The trainable weights by name, and the pace's extra values, for `call` to read."""
        return self.pace.read() if self.pace else {weight.name: weight for weight in self.weights}

    def is_guided(self, training: bool | None) -> bool:
        """Whether this call gives the weights the layer's own gradients."""
        return bool(training) and self.adaptive and self.trainable

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        super().set_weights(self._with_pace(list(weights)))

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        saved = self._with_pace([store[str(i)] for i in range(len(store.keys()))])
        super().load_own_variables({str(i): value for i, value in enumerate(saved)})

    def _with_pace(self, values: list[np.ndarray]) -> list[np.ndarray]:
        """Completes the weights of a layer that had no pace, as if its schedule had ended."""
        if self.pace is None or len(values) != len(self.weights) - 1:
            return values
        place = [weight is self.pace.variable for weight in self.weights].index(True)
        return [*values[:place], self.pace.start(progress=1.0), *values[place:]]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "adaptive": self.adaptive}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config({"adaptive": False, **config})  # 0.1.0 had no such option
