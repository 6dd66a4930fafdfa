"""The size of job that `estimate_complexity` accepts, and the memory that a job needs."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from keras_nsr._core import checks
from keras_nsr.mrcn.estimate.data.dataset import CASES
from keras_nsr.mrcn.estimate.data.oracle import MAX_SYMBOLS
from keras_nsr.mrcn.estimate.learning.polish import LARGEST_BATCH
from keras_nsr.mrcn.estimate.learning.search import TRAINING_EXAMPLES
from keras_nsr.mrcn.machine.cell import LSTM_GATES, MRCNCell

MAX_LENGTHS = 100
MAX_INPUTS = 100
MAX_BYTES = 4e9
_BYTES_PER_NUMBER = 4  # int32 and float32
_COPIES_OF_EXAMPLES = 3  # that exist at once while batches are joined
_TENSORS_PER_STEP = 6  # of each size, that a step keeps for its gradient


def checked_lengths(lengths: Iterable[int]) -> list[int]:
    """The distinct lengths, in rising order."""
    if not isinstance(lengths, Iterable):
        raise TypeError(f"`lengths` must be sizes such as range(4, 11). Received: {lengths!r}")
    listed = list(itertools.islice(lengths, MAX_LENGTHS + 1))  # it may be endless
    if not 1 <= len(listed) <= MAX_LENGTHS:
        raise ValueError(
            f"`lengths` must hold from 1 to {MAX_LENGTHS} sizes: more would be too large a job for "
            "the memory."
        )
    return sorted({checks.positive_int("lengths", n) for n in listed})


def checked_inputs(inputs: int) -> int:
    if checks.positive_int("inputs", inputs) > MAX_INPUTS:
        raise ValueError(f"`inputs` may be at most {MAX_INPUTS}. Received: inputs={inputs}")
    return int(inputs)


def checked_alphabet(symbols: int) -> int:
    if not 2 <= checks.positive_int("symbols", symbols) <= MAX_SYMBOLS:
        raise ValueError(
            f"`symbols` must be from 2 to {MAX_SYMBOLS}, as the memory holds them one-hot. "
            f"Received: symbols={symbols}"
        )
    return int(symbols)


@dataclass
class Job:
    """A rough estimate of memory, from the largest arrays. It sharpens as more becomes known.

    Attributes:
        cell: One of the size that will be trained.
        lengths: The user's, in rising order.
        output_symbols: The size of the output's alphabet, as far as it has been seen.
    """

    cell: MRCNCell
    lengths: list[int]
    output_symbols: int = 2

    def check(self, output_length: int = 1, output_symbols: int = 2) -> None:
        """Refuses a job that cannot take one pass over its input and one over its output."""
        self.output_symbols = max(self.output_symbols, output_symbols)
        steps = self.lengths[-1] + output_length + 2
        size = self._bytes_for_examples(output_length) + steps * self._bytes_per_step(output_length)
        if size > MAX_BYTES:
            raise ValueError(
                f"The job is too large: it would need at least {size / 1e9:,.1f} GB of memory, and "
                f"the limit is {MAX_BYTES / 1e9:g} GB. Use shorter `lengths` or fewer `symbols`. "
                "A machine that is learned on short inputs runs on long ones."
            )

    def most_steps(self, output_length: int) -> int:
        """The longest budget that fits in the memory."""
        free = MAX_BYTES - self._bytes_for_examples(output_length)
        return int(free / self._bytes_per_step(output_length))

    @property
    def _examples(self) -> int:
        """Those for training, and at each length those for validation and for the score."""
        return TRAINING_EXAMPLES + 2 * CASES * len(self.lengths)

    def _bytes_for_examples(self, output_length: int) -> int:
        numbers_each = self.cell.layout.input_columns * self.lengths[-1] + output_length
        return _BYTES_PER_NUMBER * _COPIES_OF_EXAMPLES * self._examples * numbers_each

    def _bytes_per_step(self, output_length: int) -> int:
        """What a step keeps for its gradient, and its record of each example's mistakes."""
        cell = self.cell
        read = sum(cell.read_heads) * self.lengths[-1] * cell.symbols
        written = output_length * self.output_symbols * (1 + cell.output_heads)
        working = _TENSORS_PER_STEP * (LSTM_GATES * cell.units + output_length)
        return _BYTES_PER_NUMBER * (LARGEST_BATCH * (read + written + working) + self._examples)
