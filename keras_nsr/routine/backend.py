"""Where a routine runs: on Keras's tensors, or on NumPy's arrays."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_nsr._core import numerics
from keras_nsr._core.numerics import WIDE_DTYPES, Tensor, dtype_of
from keras_nsr._core.running import is_traced


class Backend:
    """Keras's backend. `ops` has the functions that Keras and NumPy name alike."""

    ops: Any = ops

    @property
    def bits(self) -> int:
        """The width of the widest numbers in which it computes."""
        return numerics.widest_bits()

    def widest(self, kind: str) -> str:
        """The widest `"int"`, `"uint"` or `"float"` dtype."""
        return f"{kind}{self.bits}"

    def float_dtype(self, x: Tensor) -> str:
        """float32, or the widest floats if `x` holds numbers that float32 cannot."""
        return self.widest("float") if dtype_of(x) in WIDE_DTYPES else "float32"

    def constant(self, value: ArrayLike, dtype: str) -> Tensor:
        return numerics.constant(value, dtype)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return ops.cast(x, dtype)

    def select(self, condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
        return numerics.select(condition, if_true, if_false)

    def nan_where(self, condition: Tensor, x: Tensor) -> Tensor:
        return self.ops.where(condition, self.constant(np.nan, dtype_of(x)), x)

    def sealed(self, x: Tensor) -> Tensor:
        """The floats `x`, which no optimiser of graphs can merge with the next operation.

        TensorFlow's, ONNX Runtime's and XLA's would reorder sums, and fuse a product with one.
        """
        return self.nan_where(self.ops.isnan(x), x) if is_traced(x) else x

    def hidden(self, number: Tensor, beside: Tensor) -> Tensor:
        """An operand that no optimiser takes for a constant. `x / 100` would become `x * 0.01`."""
        is_on_jax = self.ops is ops and keras.backend.backend() == "jax"  # which compiles each call
        if not (is_on_jax or is_traced(beside)):
            return number
        return self.ops.where(self.ops.isnan(beside), beside, number)


class NumPyBackend(Backend):
    """It has 64 bits whatever Keras has, and is many times faster on small arrays."""

    ops = np

    @property
    def bits(self) -> int:
        return 64

    def constant(self, value: ArrayLike, dtype: str) -> np.ndarray:
        return np.array(value, dtype)

    def cast(self, x: np.ndarray, dtype: str) -> np.ndarray:
        return x.astype(dtype, copy=False)

    def select(self, condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
        return np.where(condition, if_true, if_false)


KERAS, NUMPY = Backend(), NumPyBackend()


def backend_for(x: Tensor) -> Backend:
    return NUMPY if isinstance(x, np.ndarray | np.generic) else KERAS
