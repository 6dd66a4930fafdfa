"""The exact forms of `Program` and `ProgramCell`."""

import numpy as np
import sympy

from keras_nsr._core.symbols import columns
from keras_nsr.harden.drafts import Constants, Entry
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.recurrent import state_dtype
from keras_nsr.layers.control.drafting import RoundedProgram
from keras_nsr.layers.control.exact_cell import ExactProgramCell
from keras_nsr.layers.control.exact_program import ExactProgram
from keras_nsr.layers.control.listing import listing
from keras_nsr.layers.control.registers import RegisterLayer
from keras_nsr.routine.expression import as_truth
from keras_nsr.routine.values import warn_of_float_limit
from keras_nsr.search.programs.layout import IF_TRUE, Layout
from keras_nsr.search.programs.probing import Sequences
from keras_nsr.search.programs.rivals import decided

_JITTER = 0.03  # a rounding by more is reported, unless labels can check it


def exact_program(layer: RegisterLayer, evidence: Evidence) -> ExactProgram:
    rounded, entry, values = _drafted(layer, evidence)
    program, x = rounded.program(values), evidence.rows()
    if (shown := Sequences.of(layer.layout, x[:, None], np.ones((len(x), 1), bool))) is not None:
        program = rounded.simplified(values, shown)
    lines, width = listing(program, layer.layout).lines, layer.layout.features
    steps, outputs = _steps_and_outputs(lines, width, layer.units)
    if layer.units == 1 and _is_flag(outputs[0]):
        outputs = [as_truth(outputs[0])]
    options = {"name": layer.name, "dtype": layer.dtype_policy}
    entry.copy = ExactProgram.of_steps(steps, outputs, width, **options)
    return entry.copy


def _steps_and_outputs(
    lines: list[sympy.Expr], width: int, units: int
) -> tuple[list[sympy.Expr], list[sympy.Expr]]:
    """The last `units` lines are outputs. One is a step too, only if a later line reads it."""
    results = columns(width + len(lines))[width:]  # what each line is called in later ones
    first_unread = len(lines) - units
    while any(line.has(*results[first_unread:]) for line in lines):
        first_unread += 1
    values = [*results[:first_unread], *lines[first_unread:]]
    return lines[:first_unread], values[-units:]


def exact_cell(layer: RegisterLayer, evidence: Evidence) -> ExactProgramCell:
    rounded, entry, values = _drafted(layer, evidence)
    program, x = rounded.program(values), evidence.rows()
    shown = None
    if layer.is_learned() and "sequences" in evidence.options:
        shown = Sequences.of(layer.layout, *evidence.options["sequences"])
    if shown is not None and entry.copy is None:
        # A revision needs the registers as they were learned, so the first build keeps them.
        entry.needs_rebuilding = not rounded.is_final
    elif shown is not None:
        program = rounded.simplified(values, shown)
    found = listing(program, layer.layout)
    dtype = state_dtype(layer, evidence.dtype)
    is_whole = _whole_registers(program, layer.layout) & (not (x % 1).any())
    is_checked = is_whole[found.registers].all() and (dtype == "float64" or x.dtype.kind != "f")
    if is_whole[-layer.units :].any() and not is_whole[found.registers].all():
        warn_of_float_limit(dtype, f"stands beside a fractional one in '{layer.name}'")
    cell = ExactProgramCell.of(
        found.lines,
        found.starts,
        features=layer.layout.features,
        history=found.history,
        units=layer.units,
        whole=bool(is_checked),
        name=layer.name,
        dtype=dtype,
    )
    if shown is not None and (rounded.is_final or entry.copy is not None):
        cell.domain = decided(program, shown)
    entry.copy = cell.step
    return cell


def _whole_registers(program: np.ndarray, layout: Layout) -> np.ndarray:
    """For each register, whether whole items leave it whole. Its condition has no part in that."""
    sums = program[:, IF_TRUE:]
    is_whole = np.all(sums % 1 == 0, axis=(1, 2))
    reads = np.any(sums[..., layout.register_columns], axis=1)
    for _ in range(layout.registers):
        is_whole &= ~reads[:, ~is_whole].any(axis=1)
    return is_whole


def _drafted(layer: RegisterLayer, evidence: Evidence) -> tuple[RoundedProgram, Entry, np.ndarray]:
    """The layer's program, its entry in the ledger, and the numbers of its latest draft."""
    (learned,) = layer.programs()
    if not np.isfinite(learned).all():
        raise ValueError(f"Cannot harden the layer '{layer.name}': its weights are not finite.")
    rounded = RoundedProgram(learned, layer.layout, evidence.rows())
    entry = evidence.ledger.visit(layer, rounded.draft)
    draft = entry.draft
    assert isinstance(draft, Constants)
    if (np.abs(draft.values - draft.estimates) > _JITTER).any():
        entry.with_jitter = draft.with_values(draft.estimates.round(3))
    return rounded, entry, draft.values


def _is_flag(formula: sympy.Basic) -> bool:
    is_choice = isinstance(formula, sympy.Piecewise)
    return is_choice and {branch.expr for branch in formula.args} == {0, 1}
