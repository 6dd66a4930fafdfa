"""What `explain` does behind the scenes: the walk over a model, and Keras's own formulas."""

from keras_nsr.harden.formulas import (  # noqa: F401 (they register their formulas)
    axes,
    elementwise,
    layers,
)
