"""The base of the layers that learn under Keras's defaults, from data in any units."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np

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
