"""`x · mixture`, for mixtures that sum to zero, without the rounding error of a plain product."""

from keras import ops

from keras_nsr._core.numerics import Tensor, difference, dtype_of
from keras_nsr.layers.comparison.standardize import in_units


def from_first_column(inputs: Tensor, mixture: Tensor, unit: float) -> Tensor:
    """What the columns have in common cancels first. A large first column swamps small ones."""
    shifted = difference(inputs[..., 1:], inputs[..., :1])
    return ops.matmul(in_units(shifted, unit, dtype_of(mixture)), mixture[1:])


def from_own_pair(inputs: Tensor, mixture: Tensor, unit: float) -> Tensor:
    """Each register's two main columns are subtracted directly, and the rest is added to that.

    So a register with only two columns is exact, at any size of these and of the others.
    """
    columns, dtype = mixture.shape[0], dtype_of(mixture)
    minuend, subtrahend = ops.argmax(mixture, axis=0), ops.argmin(mixture, axis=0)
    pair = ops.one_hot(minuend, columns, axis=0, dtype=dtype)
    pair -= ops.one_hot(subtrahend, columns, axis=0, dtype=dtype)
    weight = ops.stop_gradient(ops.minimum(ops.max(mixture, axis=0), -ops.min(mixture, axis=0)))

    of_pair = difference(ops.take(inputs, minuend, axis=-1), ops.take(inputs, subtrahend, axis=-1))
    of_rest = from_first_column(inputs, mixture - weight * pair, unit)
    return weight * in_units(of_pair, unit, dtype) + of_rest
