"""The base of the layers that learn under Keras's defaults, from data in any units."""

from collections.abc import Mapping
from typing import Any

from keras_nsr import _migrate
from keras_nsr._core import checks
from keras_nsr._core.numerics import Tensor
from keras_nsr.layers.adaptive.pace import Pace
from keras_nsr.layers.base import NumericLayer


class AdaptiveLayer(NumericLayer):
    """With `adaptive`, it has a `Pace`: one more weight than the published layer has.

    The other weights mean the same either way, so the published layer's saved files load here.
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

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        super().load_own_variables(_migrate.adaptive_weights(self, store))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "adaptive": self.adaptive}
