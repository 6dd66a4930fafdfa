"""The layer of a rule that reads the row before."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_nsr._core.base_layer import FullPrecisionLayer, register
from keras_nsr._core.loops import repeat
from keras_nsr._core.numerics import Shape, Tensor, dtype_of
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.values import as_numbers, to_tensors


@register
class ExactRecurrence(FullPrecisionLayer):
    """Computes each step's answer from that step and the one before, its answer included.

    Unlike a cell's, its numbers keep their own dtypes, so whole ones are exact.

    Args:
        routine: From the columns to one answer, or the JSON text of that.
        reads: For each of its columns, the index of an input, and 1 if that is read a step before.

    Input shape: a list of `(batch, steps, 1)`. The last holds the answers, of which only the first
    step's is read. Output shape: `(batch, steps, 1)`, in that one's dtype.

    Examples:
        >>> import sympy
        >>> paid, before = sympy.symbols("paid before")
        >>> layer = ExactRecurrence(Routine.of([paid, before], [before + paid]), [(0, 0), (1, 1)])
        >>> balances = layer([np.array([[[0], [5], [-2]]]), np.array([[[10], [0], [0]]])])
        >>> keras.ops.convert_to_numpy(balances).ravel().tolist()
        [10, 15, 13]
    """

    def __init__(
        self, routine: Routine | str, reads: Sequence[Sequence[int]], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.routine = routine if isinstance(routine, Routine) else Routine.from_json(routine)
        self.reads = tuple(map(tuple, reads))

    def build(self, input_shape: list[Shape]) -> None:
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        *sequences, firsts = (ops.swapaxes(x, 0, 1) for x in inputs)

        def with_the_next(before: Tensor, answers: Tensor) -> Tensor:
            sources = [*sequences, answers]
            columns = [ops.take(sources[i], before + 1 - lag, axis=0) for i, lag in self.reads]
            (answer,) = to_tensors(as_numbers(self.routine.run(columns), self.compute_dtype))
            answer = ops.cast(answer, dtype_of(firsts))
            return ops.scatter_update(answers, ops.reshape(before + 1, (1, 1)), answer[None])

        return ops.swapaxes(repeat(ops.shape(firsts)[0] - 1, with_the_next, firsts), 0, 1)

    def compute_output_spec(self, inputs: list[Tensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[-1].shape, inputs[-1].dtype)

    def get_config(self) -> dict[str, Any]:
        own = {"routine": self.routine.to_json(), "reads": list(map(list, self.reads))}
        return {**super().get_config(), **own}
