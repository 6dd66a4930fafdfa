"""From a Python function to a learned machine and its time complexity."""

import inspect
import itertools
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

import numpy as np

from keras_nsr._core import checks
from keras_nsr._core.random_state import generator_for
from keras_nsr.mrcn.estimate.data import CASES, MAX_SYMBOLS, Dataset, Oracle, Orderings
from keras_nsr.mrcn.estimate.result import Estimate
from keras_nsr.mrcn.estimate.symbol_search import estimate_on_symbols
from keras_nsr.mrcn.estimate.trials import (
    BATCH_SIZE,
    TRAINING_EXAMPLES,
    TWO_PASSES,
    CellOptions,
    Trainer,
    budget_of,
)
from keras_nsr.mrcn.estimate.value_search import Options, estimate_on_values
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.cell import LSTM_GATES, MRCNCell

_REGISTERS = 16

# The size of job that is accepted, and for `Job` the memory that it needs.
MAX_LENGTHS = 100
MAX_INPUTS = 100
MAX_BYTES = 4e9
_BYTES_PER_NUMBER = 4  # int32 and float32
_COPIES_OF_EXAMPLES = 3  # that exist at once while batches are joined
_TENSORS_PER_STEP = 6  # of each size, that a step keeps for its gradient

_SECONDS_BETWEEN_LINES = 10
_LINE_START = "\r"
_ERASE_REST = "\x1b[K"


def estimate_complexity(
    function: Callable[..., Sequence[float]],
    *,
    inputs: int = 1,
    lengths: Iterable[int] = range(4, 11),
    symbols: int | None = 10,
    max_steps: int | None = None,
    seed: int | None = None,
    updates: int = 40_000,
    shorter: bool = True,
    check_up_to: int = 1000,
    verbose: Literal["auto", 0, 1] = "auto",
    units: int = 64,
    read_heads: Sequence[int] | None = None,
    write_heads: int | None = None,
    registers: int | None = None,
    addressing: str = "shift",
    output_heads: int = 0,
    in_place: bool = False,
    directions: Sequence[int] | None = None,
    state_grid: float | None = None,
) -> Estimate:
    """Trains a neural CPU on `function`'s inputs and outputs, and counts the steps that it takes.

    On symbols such as digits, the machine is an `MRCN`. It searches over budgets of steps, numbers
    of heads and the ways that they first walk, polishes the first program that nearly works,
    hardens it and reads it out as a table. The count at a length is the first step at which its
    error rate on 10,000 validation cases is at most 1.5 times its lowest, plus 0.02%.
    The function is learned if, at every length, 99.9% of the held-out cases and
    99.5% of the validation cases, many of them repetitive, are then exactly right.

    With `symbols=None` it is a `ValueMachine`, which compares and moves any numbers. It learns from
    lists of up to 8 items, in one pass, in place or in two passes, and must get every case right.
    The count is the last step that changes the output, on the worst of 2,000 lists.

    Args:
        function: Takes `inputs` lists of `n` integers below `symbols`, and returns a list of
            integers from 0 to 1023 whose length depends on `n` only. With `symbols=None` it takes
            any numbers, and returns some of them, chosen by their order and places alone. It must
            be deterministic and quick, as it is called some 300,000 times, at other lengths too.
        inputs: The number of lists.
        lengths: The values of `n` to count and score. Of symbols, a fifth is held out.
        symbols: From 2 to 1024, or `None` for any numbers.
        max_steps: The most steps to allow at the greatest length. By default n² + 2, or four
            times what reading the input and writing the output take, if that is more. A value
            machine that works in place is trained to finish in time, and more heads help it to.
        seed: By default it follows `keras.utils.set_random_seed`. With one, no global generator is
            read or changed.
        updates: Start nothing new after this many updates. Long budgets count for more, and a
            round of 32 value machines for 3,000.
        shorter: Also train on lengths below `lengths`, which speeds learning up.
        check_up_to: Afterwards, test up to 100 cases at the next three lengths, and at doubling
            ones up to this, or as far as 12,000 steps reach; a table is checked further. One
            length in each gap of `lengths` is tested too. They have no part in training.
        verbose: 0 is silent, and 1 prints progress. `"auto"` prints it to standard error.
        units: Size of the controller's LSTM. A value machine has none, and takes only
            `read_heads`, `write_heads`, `registers` and `in_place`.
        read_heads: The number of heads on each list. By default it tries one, then two.
        write_heads: Heads that write to the output at every step. By default 1, or as the search
            for a value machine finds best.
        registers: Size of the controller's registers; may be 0. By default 16; for a value
            machine, the search chooses.
        addressing: `"shift"` for steps on a ring, or `"gaussian"` for the paper's pointers.
        output_heads: Heads that read the output.
        in_place: Start the output as a copy of the first list, not blank. A value machine's always
            does, and with this it only tries working in place.
        directions: -1, 0 or 1 for each head, as in `MRCN`; it needs `read_heads`. By default it
            tries several.
        state_grid: Round the LSTM's cell state to multiples of this, or not at all for 0. By
            default it polishes with 1, and then with 0 if mistakes remain.

    Returns:
        An `Estimate`. If the function was not learned, it has no formula and a warning says why.

    Raises:
        TypeError: If `function` is not callable, or returns anything but a list of numbers.
        ValueError: If an argument is out of range; if `function` raises, is not deterministic or
            gives an answer out of range or of an irregular length; or if the job would need more
            than 4 GB. With `symbols=None`, also if it returns a number that is not in its input, or
            depends on more than their order.

    Examples:
        >>> keras_nsr.estimate_complexity(lambda a: a[::-1], seed=0).formula  # doctest: +SKIP
        n + 1
    """
    oracle = Oracle(function)
    inputs = _checked_inputs(inputs)
    lengths = _checked_lengths(lengths)
    updates = checks.positive_int("updates", updates)
    shorter = checks.flag("shorter", shorter)
    check_up_to = checks.count("check_up_to", check_up_to)
    if max_steps is not None:
        max_steps = checks.positive_int("max_steps", max_steps)
    if write_heads is not None:
        write_heads = checks.positive_int("write_heads", write_heads)
    if registers is not None:
        registers = checks.count("registers", registers)
    in_place = checks.flag("in_place", in_place)
    if verbose not in ("auto", 0, 1):
        raise ValueError(f'`verbose` must be "auto", 0 or 1. Received: verbose={verbose!r}')
    options = CellOptions(
        units=units,
        read_heads=read_heads,
        write_heads=1 if write_heads is None else write_heads,
        registers=_REGISTERS if registers is None else registers,
        addressing=addressing,
        output_heads=output_heads,
        in_place=in_place,
        directions=directions,
        state_grid=state_grid,
    )
    rng = generator_for(seed)
    with closing(ProgressLine(verbose)) as progress:
        if symbols is None:
            _refuse_lstm_options(options)
            orderings = Orderings(function, inputs, lengths, shorter, rng)
            fixed = Options(read_heads, write_heads, registers, in_place, max_steps)
            estimate = estimate_on_values(orderings, fixed, updates, check_up_to, progress.show)
        else:
            job = Job(_smallest_cell(options, inputs, _checked_alphabet(symbols)), lengths)
            job.check()
            data = Dataset(oracle, inputs, lengths, symbols, shorter, rng, check_size=job.check)
            estimate = _on_symbols(data, job, options, max_steps, updates, check_up_to, progress)
    if not estimate.learned:
        warnings.warn(str(estimate), stacklevel=2)
    return estimate


def _on_symbols(
    data: Dataset,
    job: "Job",
    options: CellOptions,
    max_steps: int | None,
    updates: int,
    check_up_to: int,
    progress: "ProgressLine",
) -> Estimate:
    output_length = data.output_length_at(data.lengths[-1])
    max_steps = max_steps or _default_max_steps(data)
    if max_steps * options.write_heads < output_length:
        failure = f"writing {output_length} outputs takes more than `max_steps`={max_steps}."
        return Estimate(failure=failure)
    max_steps = min(max_steps, job.most_steps(output_length))
    progress.show("Calling the function")
    trainer = Trainer(data, max_steps, updates, options, progress.show)
    return estimate_on_symbols(trainer, check_up_to)


def _checked_lengths(lengths: Iterable[int]) -> list[int]:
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


def _checked_inputs(inputs: int) -> int:
    if checks.positive_int("inputs", inputs) > MAX_INPUTS:
        raise ValueError(f"`inputs` may be at most {MAX_INPUTS}. Received: inputs={inputs}")
    return int(inputs)


def _checked_alphabet(symbols: int) -> int:
    if not 2 <= checks.positive_int("symbols", symbols) <= MAX_SYMBOLS:
        raise ValueError(
            f"`symbols` must be from 2 to {MAX_SYMBOLS}, as the memory holds them one-hot. "
            f"Received: symbols={symbols}"
        )
    return int(symbols)


def _refuse_lstm_options(options: CellOptions) -> None:
    defaults = inspect.signature(estimate_complexity).parameters
    for name in ("units", "addressing", "output_heads", "directions", "state_grid"):
        if not np.array_equal(getattr(options, name), defaults[name].default):
            raise ValueError(f"`{name}` is an option of the MRCN, and needs `symbols`.")


def _smallest_cell(options: CellOptions, inputs: int, symbols: int) -> MRCNCell:
    """The search's first cell, without weights. Making it checks the user's options."""
    if options.directions is not None and options.read_heads is None:
        raise ValueError("`directions` needs `read_heads`, which fixes the number of heads.")
    cell = MRCNCell(
        options.units,
        symbols=symbols,
        output_symbols=symbols,
        read_heads=(1,) * inputs if options.read_heads is None else options.read_heads,
        write_heads=options.write_heads,
        registers=options.registers,
        addressing=options.addressing,
        output_heads=options.output_heads,
        in_place=options.in_place,
        directions=options.directions,
        state_grid=0.0 if options.state_grid is None else options.state_grid,
    )
    if cell.layout.input_columns != inputs:
        raise ValueError(f"`read_heads` must have one count for each of the {inputs} inputs.")
    return cell


def _default_max_steps(data: Dataset) -> int:
    longest = data.lengths[-1]
    two_passes = sizes.count(budget_of(TWO_PASSES, data.output_length), longest)
    return max(longest**2 + 2, 4 * two_passes)


class ProgressLine:
    """On a terminal, one line that changes; elsewhere, a line every ten seconds.

    Args:
        verbose: 0 is silent, 1 prints to standard output, and `"auto"` to standard error.
    """

    def __init__(self, verbose: int | str) -> None:
        self._silent = not verbose
        self._stream = sys.stderr if verbose == "auto" else sys.stdout
        self._on_terminal = self._stream.isatty()
        self._began = time.monotonic()
        self._last_line_at = -math.inf

    def show(self, text: str) -> None:
        seconds = time.monotonic() - self._began
        line = f"{seconds:4.0f} s  {text}"
        if self._on_terminal:
            self._write(_LINE_START + line + _ERASE_REST)
        elif seconds - self._last_line_at >= _SECONDS_BETWEEN_LINES:
            self._last_line_at = seconds
            self._write(line + "\n")

    def close(self) -> None:
        if self._on_terminal:
            self._write(_LINE_START + _ERASE_REST)

    def _write(self, text: str) -> None:
        if not self._silent:
            print(text, end="", file=self._stream, flush=True)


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
        return _BYTES_PER_NUMBER * (BATCH_SIZE * (read + written + working) + self._examples)
