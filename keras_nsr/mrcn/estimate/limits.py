"""What `estimate_complexity` accepts, and the memory that a job needs."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from keras_nsr._core import checks
from keras_nsr.mrcn.estimate.dataset import CASES
from keras_nsr.mrcn.estimate.oracle import MAX_SYMBOLS
from keras_nsr.mrcn.estimate.polish import BATCH
from keras_nsr.mrcn.estimate.search import POOL
from keras_nsr.mrcn.machine.cell import OPTIONS, MRCNCell

MAX_LENGTHS = 100
MAX_BYTES = 4e9
_TENSORS = 6  # that a step keeps for its gradient, of each size
_COPIES = 3  # of the examples


def checked_lengths(lengths: Any) -> list[int]:
    if not isinstance(lengths, Iterable):
        raise TypeError(f"`lengths` must be sizes such as range(4, 11). Received: {lengths!r}")
    listed = list(itertools.islice(lengths, MAX_LENGTHS + 1))
    if not 1 <= len(listed) <= MAX_LENGTHS:
        raise ValueError(
            f"`lengths` must hold from 1 to {MAX_LENGTHS} sizes: more would be too large a job for "
            "the memory."
        )
    return sorted({checks.positive_int("lengths", n) for n in listed})


def checked_alphabet(symbols: Any) -> int:
    if not 2 <= checks.positive_int("symbols", symbols) <= MAX_SYMBOLS:
        raise ValueError(
            f"`symbols` must be from 2 to {MAX_SYMBOLS}, as the memory holds them one-hot. "
            f"Received: symbols={symbols}"
        )
    return int(symbols)


def checked_options(options: dict[str, Any], inputs: int, symbols: int) -> MRCNCell:
    """A cell with the user's options, which checks their values."""
    allowed = sorted(set(OPTIONS) - {"symbols", "output_symbols", "exact", "seed"})
    if unknown := sorted(set(options) - set(allowed)):
        raise TypeError(f"Unknown argument {unknown[0]!r}. The cell's options are {allowed}.")
    if inputs > MAX_LENGTHS:
        raise ValueError(f"`inputs` may be at most {MAX_LENGTHS}. Received: inputs={inputs}")
    if "directions" in options and "read_heads" not in options:
        raise ValueError("`directions` needs `read_heads`, which fixes the number of heads.")
    given = {"read_heads": (1,) * inputs, **options}
    cell = MRCNCell(symbols=symbols, output_symbols=symbols, **given)
    if len(cell.read_heads) != inputs:
        raise ValueError(f"`read_heads` must have one count for each of the {inputs} inputs.")
    return cell


@dataclass
class Job:
    """A rough estimate of memory, from the largest arrays. It sharpens as more becomes known."""

    inputs: int
    lengths: list[int]
    symbols: int
    cell: MRCNCell
    output_symbols: int = 2

    def check(self, cells: int = 1, output_symbols: int = 2) -> None:
        """Refuses a job that cannot take one pass over an output of `cells`."""
        self.output_symbols = max(self.output_symbols, output_symbols)
        steps = self.lengths[-1] + cells + 2
        if (size := self._fixed(cells, steps) + steps * self._per_step(cells)) > MAX_BYTES:
            raise ValueError(
                f"The job is too large: it would need at least {size / 1e9:,.1f} GB of memory, and "
                f"the limit is {MAX_BYTES / 1e9:g} GB. Use shorter `lengths` or fewer `symbols`. "
                "A machine that is learned on short inputs runs on long ones."
            )

    def most_steps(self, cells: int) -> int:
        per_step = self._fixed(cells, 1) - self._fixed(cells, 0) + self._per_step(cells)
        return int((MAX_BYTES - self._fixed(cells, 0)) / per_step)

    def _fixed(self, cells: int, steps: int) -> float:
        """The examples, and the validation's record of each step."""
        rows = POOL + 2 * CASES * len(self.lengths)
        return 4.0 * rows * (_COPIES * (self.inputs * self.lengths[-1] + cells) + steps)

    def _per_step(self, cells: int) -> float:
        read = sum(self.cell.read_heads) * self.lengths[-1] * self.symbols
        written = cells * self.output_symbols * (1 + self.cell.output_heads)
        return 4.0 * BATCH * (read + written + _TENSORS * (4 * self.cell.units + cells))
