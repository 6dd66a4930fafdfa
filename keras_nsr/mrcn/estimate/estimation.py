"""From a Python function to a learned machine and its time complexity."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import Literal

import numpy as np

from keras_nsr._core import checks
from keras_nsr._core.random_state import generator_for
from keras_nsr.mrcn.estimate.data.dataset import Dataset
from keras_nsr.mrcn.estimate.data.oracle import Oracle
from keras_nsr.mrcn.estimate.job import Job, checked_alphabet, checked_inputs, checked_lengths
from keras_nsr.mrcn.estimate.learning.choice import best_candidate
from keras_nsr.mrcn.estimate.learning.search import Search
from keras_nsr.mrcn.estimate.learning.starts import TWO_PASSES, CellOptions, budget
from keras_nsr.mrcn.estimate.progress import ProgressLine
from keras_nsr.mrcn.estimate.result import Estimate
from keras_nsr.mrcn.estimate.scoring import final_estimate
from keras_nsr.mrcn.estimate.values.estimation import estimate_on_values
from keras_nsr.mrcn.estimate.values.examples import Orderings
from keras_nsr.mrcn.estimate.values.search import Options
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.cell import MRCNCell

_REGISTERS = 16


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
    inputs = checked_inputs(inputs)
    lengths = checked_lengths(lengths)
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
            job = Job(_smallest_cell(options, inputs, checked_alphabet(symbols)), lengths)
            job.check()
            data = Dataset(oracle, inputs, lengths, symbols, shorter, rng, check_size=job.check)
            estimate = _on_symbols(data, job, options, max_steps, updates, check_up_to, progress)
    if not estimate.learned:
        warnings.warn(str(estimate), stacklevel=2)
    return estimate


def _on_symbols(
    data: Dataset,
    job: Job,
    options: CellOptions,
    max_steps: int | None,
    updates: int,
    check_up_to: int,
    progress: ProgressLine,
) -> Estimate:
    output_length = data.output_length_at(data.lengths[-1])
    max_steps = max_steps or _default_max_steps(data)
    if max_steps * options.write_heads < output_length:
        failure = f"writing {output_length} outputs takes more than `max_steps`={max_steps}."
        return Estimate(failure=failure)
    max_steps = min(max_steps, job.most_steps(output_length))
    progress.show("Calling the function")
    search = Search(data, max_steps, updates, options, report=progress.show)
    return final_estimate(best_candidate(search), search, check_up_to)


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
    two_passes = sizes.count(budget(TWO_PASSES, data.output_length), longest)
    return max(longest**2 + 2, 4 * two_passes)
