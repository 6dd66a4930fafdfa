"""The exact forms of `Program` and `ProgramCell`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from keras_nsr.harden.drafts import BIAS_REACH, REACH, Constants
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.recurrent import state_dtype
from keras_nsr.layers.control.listing import listed_routine, literal_routine
from keras_nsr.layers.control.registers import RegisterLayer
from keras_nsr.routine.cell import ExactCell
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.values import warn_of_float_limit
from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.layout import (
    BRANCHES,
    CONDITION,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    Layout,
    extreme_sign,
    without_dead_code,
)
from keras_nsr.search.programs.plainness import plainest
from keras_nsr.search.programs.probing import Sequences, outputs
from keras_nsr.search.programs.rivals import decided
from keras_nsr.search.programs.rounding import has_whole_weights, is_round, rounded
from keras_nsr.search.programs.shortening import shortest

_REACH = 0.2  # the layer draws its weights to whole numbers, so few belong this near to one
_JITTER = 0.03  # a rounding by more is reported, unless labels can check it


def exact_program(layer: RegisterLayer, evidence: Evidence) -> Exact:
    x = evidence.rows()
    program = RoundedProgram(layer, x)
    options = {"name": layer.name, "dtype": layer.dtype_policy}
    if program.is_final:
        return Exact(listed_routine(program.first, layer.layout), **options)

    def finish(draft: Constants) -> Routine:
        shown = Sequences.of(layer.layout, x[:, None], np.ones((len(x), 1), bool))
        return listed_routine(program.simplified(draft.values, shown), layer.layout)

    exact = Exact(literal_routine(program.first, layer.layout), **options)
    evidence.offer(exact, program.draft(), finish=finish, with_jitter=program.jittery_draft())
    return exact


def exact_cell(layer: RegisterLayer, evidence: Evidence) -> ExactCell:
    x, layout = evidence.rows(), layer.layout
    program, dtype = RoundedProgram(layer, x), state_dtype(layer, evidence.dtype)
    shown = None
    if layer.is_learned() and "sequences" in evidence.options:
        shown = Sequences.of(layout, *evidence.options["sequences"])

    are_whole = evidence.is_provisional or (x % 1 == 0).all()  # the items, once all is exact

    def loop_of(weights: np.ndarray) -> Routine:
        is_whole = _whole_registers(without_dead_code(weights, layout), layout) & are_whole
        if is_whole[-layer.units :].any() and not is_whole.all():
            warn_of_float_limit(dtype, f"stands beside a fractional one in '{layer.name}'")
        is_checked = is_whole.all() and (dtype == "float64" or x.dtype.kind != "f")
        routine = replace(listed_routine(weights, layout), whole=bool(is_checked))
        if shown is None:
            return routine
        validated = layer.validated_lengths if program.is_final else ()
        return replace(routine, domain=decided(weights, shown, validated))

    def finish(draft: Constants) -> Routine:
        return loop_of(program.simplified(draft.values, shown))

    if program.is_final:
        return ExactCell(loop_of(program.first), name=layer.name, dtype=dtype)

    # Until `revise` calls `finish`, the cell holds the program as it stands. The finished routine
    # may need any of the soft cell's states, so there is room for all.
    routine = literal_routine(program.first, layout)
    state_size = [layer.units, *[1] * (len(routine.states) - layer.units + 1)]
    cell = ExactCell(routine, state_size=state_size, name=layer.name, dtype=dtype)
    evidence.offer(cell, program.draft(), finish=finish, with_jitter=program.jittery_draft())
    return cell


def _whole_registers(program: np.ndarray, layout: Layout) -> np.ndarray:
    """For each register, whether whole items leave it whole. Its condition has no part in that."""
    sums = program[:, IF_TRUE:]
    is_whole = np.all(sums % 1 == 0, axis=(1, 2))
    reads = np.any(sums[..., layout.register_columns], axis=1)
    for _ in range(layout.registers):
        is_whole &= ~reads[:, ~is_whole].any(axis=1)
    return is_whole


class RoundedProgram:
    """A layer's program, rounded on its inputs `x`, as a draft that `harden` may revise.

    The draft's numbers are the branches' weights, on the columns that rounding has left in use.

    Attributes:
        first: The program before any revision.
        is_final: Whether the numbers were round already. A search or a person has then settled on
            them, perhaps by more data than `x`, and so nothing is refitted or dropped.
    """

    def __init__(self, layer: RegisterLayer, x: np.ndarray) -> None:
        (self._learned,), self._layout = layer.programs(), layer.layout
        if not np.isfinite(self._learned).all():
            raise ValueError(f"Cannot harden the layer '{layer.name}': its weights are not finite.")
        self.is_final = is_round(self._learned)
        whole = self._learned if self.is_final else rounded(self._learned, x, _REACH)
        self.first = without_dead_code(whole, self._layout)
        self._is_free = np.zeros(self._layout.shape, bool)
        self._is_free[:, BRANCHES] = self.first[:, BRANCHES].any(axis=1, keepdims=True)

    def draft(self) -> Constants:
        reach = np.full(self._layout.shape, REACH)
        reach[..., CONSTANT] = BIAS_REACH
        return Constants(
            values=self._values_of(self.first),
            estimates=self._values_of(self._learned),
            write=lambda values: literal_routine(self._with(values), self._layout),
            reach=self._values_of(reach),
            refit=bool(self._is_free.any()),
            shortcuts=self._with_one_branch_less,
        )

    def jittery_draft(self) -> Constants | None:
        """With the learned numbers, if rounding has moved them so far that the user must know."""
        draft = self.draft()
        has_moved = (np.abs(draft.values - draft.estimates) > _JITTER).any()
        return draft.with_values(draft.estimates.round(3)) if has_moved else None

    def simplified(self, values: np.ndarray, shown: Sequences | None) -> np.ndarray:
        """With a draft's numbers, less the terms that make no difference on `shown`."""
        program = self._with(values)
        if shown is None:
            return program
        (answers,) = outputs(program[None], shown.items, self._layout)
        if not np.isfinite(answers).all():
            return program
        if has_whole_weights(program):
            examples = Examples.of(self._layout, shown.items, answers, shown.labelled)
            program = examples.off_grid(shortest(examples.on_grid(program), examples))
        return plainest(program, shown)

    def _with(self, values: np.ndarray) -> np.ndarray:
        """The program with a draft's numbers. A `max` or a `min` stays one."""
        program, signs = self.first.copy(), extreme_sign(self.first)[:, None]
        program[self._is_free] = values.ravel()
        gaps = program[:, IF_TRUE] - program[:, IF_FALSE]
        program[:, CONDITION] = np.where(signs != 0, signs * gaps, program[:, CONDITION])
        return program

    def _values_of(self, weights: np.ndarray) -> np.ndarray:
        return weights[self._is_free][:, None]

    def _with_one_branch_less(self, values: np.ndarray) -> Iterator[np.ndarray]:
        for index, (if_true, if_false) in enumerate(self._with(values)[:, BRANCHES]):
            if np.array_equal(if_true, if_false):
                continue
            for kept in (if_true, if_false):
                program = self._with(values)
                program[index, BRANCHES] = kept
                yield self._values_of(program)
