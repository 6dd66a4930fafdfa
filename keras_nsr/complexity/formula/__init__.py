"""A formula in the size `n`: parsing it, computing it, and the layer that trains it."""

from keras_nsr.complexity.formula.layer import Formula

__all__ = ["Formula"]
