"""The search for a value machine: through its designs, the quickest first, until one is exact."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import keras
import numpy as np
import sympy

from keras_nsr._core.numerics import widest
from keras_nsr.complexity.fit import ComplexityFit, fit_complexity
from keras_nsr.complexity.parse import N
from keras_nsr.harden.model import HardenedModel
from keras_nsr.mrcn.estimate.data import Batch, Dataset, Orderings
from keras_nsr.mrcn.estimate.result import Estimate, Score
from keras_nsr.mrcn.estimate.scoring import (
    Report,
    Standing,
    check_longer_inputs,
    not_learned,
    step_law,
    steps_if_right,
    verdicts,
)
from keras_nsr.mrcn.estimate.value_training import Design, Trainer
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import MOVES, STAY
from keras_nsr.mrcn.machine.value_layer import ValueMachine, checked_wiring, on_grid
from keras_nsr.mrcn.machine.wiring import FIRM, LOOSE, Weights
from keras_nsr.mrcn.program.rules import HardWeights
from keras_nsr.training.starts import FoundBy, Starts

LONGEST_LIST = 8  # that takes part in training or in the choice among starts
UPDATES_A_ROUND = 3_000  # what one round of starts counts for; it takes about as long
_CASES = 160  # of each length, on which a start must be right
_TIMED_CASES = 2_000  # of each kind, on which it must keep to `max_steps`

_SCORED_CASES = 2_000  # of each length, or as many as take `_SCORED_STEPS`
_SCORED_STEPS = 200_000
_FAR = 10_000  # a length at which a law's leading term shows
_NO_LOWER_BOUND = sympy.Integer(1)  # in place, no step need write


@dataclass(frozen=True)
class Options:
    """What the user has fixed. `None` leaves it to the search."""

    read_heads: Sequence[int] | None
    write_heads: int | None
    registers: int | None
    in_place: bool
    max_steps: int | None


class Found(NamedTuple):
    """A hardened start, and whether it is right on every case in the steps allowed."""

    machine: HardWeights
    is_exact: bool


def estimate_on_values(
    data: Orderings, options: Options, updates: int, check_up_to: int, report: Report
) -> Estimate:
    search = ValueSearch(data, designs(options, data), updates, report)
    if (best := search.run()) is None:
        return Estimate(failure="`max_steps` and the other options leave no value machine to try.")
    return final_estimate(best.result, search.proposed, data, check_up_to, report)


class ValueSearch(Starts[Weights, Found, Standing]):
    """A round trains many starts of one design. Of its exact ones, the quickest is kept."""

    def __init__(self, data: Dataset, allowed: list[Design], updates: int, report: Report) -> None:
        super().__init__()
        self._data, self._report = data, report
        self._short = [n for n in data.training_lengths if n <= LONGEST_LIST]
        if not self._short:
            raise ValueError(
                f"A value machine learns from lists of at most {LONGEST_LIST} items. Put one such "
                "length, at which `function` works, in `lengths`."
            )
        self._cases = [data.training(n, _CASES) for n in self._short]
        self._trainer = Trainer(allowed, data, self._short)

        # The first two designs solve most functions, so they get two rounds before the others.
        order = itertools.chain(allowed[:2], itertools.cycle(allowed))
        self._designs = itertools.islice(order, math.ceil(updates / UPDATES_A_ROUND))

    def propose(self) -> list[Weights]:
        if (design := next(self._designs, None)) is None:
            return []
        self._design = design
        self._report(f"Searching: round {len(self.rounds) + 1}, {_in_words(design)}")
        return self._trainer.new_starts(design)

    def train(self, starts: Sequence[Weights]) -> list[Weights]:
        return self._trainer.trained(self._design, starts)

    def mend(self, trained: Sequence[Weights]) -> Iterator[tuple[Found, FoundBy]]:
        """The quickest exact start, pruned. Failing that, each as it is."""
        design, output_length = self._design, self._data.output_length
        machines = [
            HardWeights(design.wiring, on_grid(weights), output_length, design.budget)
            for weights in trained
        ]
        costs = {each: cost for each in machines if (cost := _cost_if_right(each, self._cases))}
        for machine in filter(self._is_quick, sorted(costs, key=costs.__getitem__)):
            self._report("Pruning the quickest exact start")
            plain = _pruned(machine, self._cases)
            yield Found(plain if self._is_quick(plain) else machine, True), "gradient descent"
        for machine in machines:
            yield Found(machine, False), "gradient descent"

    def score(self, result: Found) -> Standing:
        longest = self._cases[-1]
        are_right = list(verdicts(result.machine.runs(longest.x), longest))
        return Standing(1 - float(np.mean(are_right)), result.is_exact)

    def _is_quick(self, machine: HardWeights) -> bool:
        """Whether it keeps to its share of the budget at the user's greatest length."""
        if self._design.share == 1:
            return True
        data, n = self._data, self._data.lengths[-1]
        varied = data.training(n, _TIMED_CASES).x
        # A sort's worst case may be one ordering in thousands, yet is common among zeros and ones.
        bits = data.rng.integers(2, size=varied.shape)
        allowed = round(self._design.share * sizes.count(machine.steps, n))
        runs = machine.runs(np.concatenate([varied, bits]))
        return all(run and run.steps <= allowed for run in runs)


class _Shape(NamedTuple):
    """A design before the user's options. Without heads on the inputs, it works in place."""

    heads_an_input: int
    write_heads: int
    registers: int
    states: int
    budget: sympy.Expr
    lean: float = FIRM

    @property
    def is_in_place(self) -> bool:
        return self.heads_an_input == 0


def designs(options: Options, data: Dataset) -> list[Design]:
    """Those that the options allow, in the order in which to try them."""
    if options.read_heads is not None and np.shape(options.read_heads) != (data.columns,):
        raise ValueError(f"`read_heads` must have one count for each of the {data.columns} inputs.")
    shapes = _shapes(data)
    if options.in_place:
        shapes = [shape for shape in shapes if shape.is_in_place]
    found = [_with_options(shape, options, data) for shape in shapes]
    return list(dict.fromkeys(filter(None, found)))


def _shapes(data: Dataset) -> list[_Shape]:
    m = data.output_length
    one_pass, two_passes, all_pairs = sympy.Max(N, m) + 1, N + m + 1, N**2
    shapes = [
        _Shape(1, 1, 1, 1, one_pass),
        _Shape(0, 2, 0, 1, all_pairs),
        _Shape(1, 1, 1, 2, one_pass),
        _Shape(1, 2, 1, 1, one_pass),
        _Shape(1, 1, 1, 2, two_passes),
        _Shape(1, 1, 0, 2, two_passes, LOOSE),
    ]
    can_be_in_place = data.columns == 1 and m == N
    return [shape for shape in shapes if can_be_in_place or not shape.is_in_place]


def _with_options(shape: _Shape, options: Options, data: Dataset) -> Design | None:
    """`None` if it would be too slow, or have no two values to compare."""
    share = (options.max_steps or sizes.LARGEST) / sizes.count(shape.budget, data.lengths[-1])
    # Only work in place can end long before its budget does.
    if share < 1 and not shape.is_in_place:
        return None
    read_heads = tuple(options.read_heads or [shape.heads_an_input] * data.columns)
    write_heads = shape.write_heads if options.write_heads is None else options.write_heads
    registers = shape.registers if options.registers is None else options.registers
    if sum(read_heads) + write_heads + registers <= 1:
        return None
    wiring = checked_wiring(read_heads, write_heads, registers, shape.states)
    return Design(wiring, shape.budget, min(share, 1), shape.lean)


def _in_words(design: Design) -> str:
    wiring = design.wiring
    parts = f"{wiring.heads} heads, {wiring.registers} register(s), {wiring.states} state(s)"
    return f"{parts}, {design.budget} steps"


class _Cut(NamedTuple):
    """In `state`, the decision with these `logits` no longer looks at `bits`.

    If it loses them all, it makes the choice `always`.
    """

    state: int
    logits: slice
    bits: int | slice
    always: int | None = None


def _cost_if_right(machine: HardWeights, cases: Sequence[Batch]) -> tuple[int, float] | None:
    """The worst and the mean count on the last batch. `None` at the first mistake in any."""
    for batch in cases:
        if (counts := steps_if_right(machine.runs(batch.x), batch)) is None:
            return None
        cost = max(counts), float(np.mean(counts))
    return cost


def _pruned(machine: HardWeights, cases: Sequence[Batch]) -> HardWeights:
    """Without each decision and each test that it can lose, and be as right and as quick.

    That makes it readable. It also drops whatever it would do in cases that never arose.
    """
    cost = _cost_if_right(machine, cases)
    assert cost is not None
    for state, logits, bits, always in _cuts(machine):
        kernel = machine.weights.kernel.copy()
        kernel[state, bits, logits] = 0
        if always is not None:
            kernel[state, -1, logits.start + always] = 1
        if np.array_equal(kernel, machine.weights.kernel):
            continue
        trial = replace(machine, weights=machine.weights._replace(kernel=kernel))
        new_cost = _cost_if_right(trial, cases)
        if new_cost is not None and new_cost[0] <= cost[0]:
            machine, cost = trial, new_cost
    return machine


def _cuts(machine: HardWeights) -> Iterator[_Cut]:
    """First whole decisions, and then single tests, the weakest first."""
    wiring = machine.wiring
    for state in range(wiring.states):
        idle = [MOVES.index(STAY)] * wiring.heads + [*range(wiring.readers, wiring.values), state]
        for logits, own in zip(wiring.decisions, idle, strict=True):
            others = [choice for choice in range(logits.stop - logits.start) if choice != own]
            yield from (_Cut(state, logits, slice(None), choice) for choice in [*others, own])
    # Twice, as one test may be needed only to make up for another.
    for state in 2 * list(range(wiring.states)):
        for logits in wiring.decisions:
            sizes_by_bit = np.ptp(machine.weights.kernel[state, :-1, logits], axis=1)
            yield from (
                _Cut(state, logits, bit) for bit in np.argsort(sizes_by_bit, kind="stable").tolist()
            )


def final_estimate(
    found: Found, starts: int, data: Orderings, check_up_to: int, report: Report
) -> Estimate:
    """Scores the machine. If it has learned the function, adds its steps and the longer checks."""
    machine = found.machine
    report("Scoring on new inputs")
    estimate = Estimate(model=_model_of(machine), starts=starts)
    worst, means = {}, {}
    for n in data.lengths:
        rows = int(np.clip(_SCORED_STEPS // sizes.count(machine.steps, n), 8, _SCORED_CASES))
        estimate.scores[n], counts = _measured(machine, data.training(n, rows))
        worst[n], means[n] = int(counts.max()), float(counts[data.is_shuffled(rows)].mean())
    if not found.is_exact or estimate.exact_match < 1:
        failure = (
            f"none of {starts} value machines is right on every list in the steps allowed. "
            f"At its worst length, the best gets {estimate.exact_match:.2%}. Try another `seed`, "
            "more `updates`, or more `read_heads`, `write_heads` or `registers`."
        )
        return not_learned(estimate, failure)

    estimate.steps, estimate.mean_steps = worst, means
    estimate.fit, estimate.program = _law_of(worst, machine.steps), machine.program()
    longer_worst = check_longer_inputs(estimate, data, check_up_to, report)
    # So few long lists may miss the worst case. They join the law only if it is in doubt.
    if estimate.program and estimate.fit and not _holds(estimate.fit, longer_worst):
        estimate.fit = _law_of(worst | longer_worst, machine.steps)
    return estimate


def _law_of(counts: dict[int, int], budget: sympy.Expr) -> ComplexityFit | None:
    """One that grows no faster than the budget, at which the machine stops."""
    law = step_law(counts, _NO_LOWER_BOUND)
    if law is None or law.predict(_FAR) <= budget.subs(N, _FAR) + 0.5:
        return law
    return fit_complexity(list(counts), list(counts.values()), formula=f"a*({budget}) + b")


def _holds(law: ComplexityFit, counts: dict[int, int]) -> bool:
    """Whether it is exact where it was fitted, and none of these further counts exceeds it."""
    return law.exact and all(count <= law.predict(n) + 0.5 for n, count in counts.items())


def _measured(machine: HardWeights, cases: Batch) -> tuple[Score, np.ndarray]:
    """With each case's steps, until the output no longer changes; at least 1."""
    outputs, steps = zip(*filter(None, machine.runs(cases.x)), strict=True)
    wrong = (np.array(outputs) != cases.y).sum(axis=1)
    return Score.of(wrong, cases.y.shape[1]), np.maximum(steps, 1)


def _model_of(hard: HardWeights) -> keras.Model:
    wiring = hard.wiring
    machine = ValueMachine(
        hard.output_length,
        steps=hard.steps,
        read_heads=wiring.read_heads,
        write_heads=wiring.write_heads,
        registers=wiring.registers,
        states=wiring.states,
        exact=True,
        seed=0,  # so that building it draws nothing from the global generator
        trainable=False,
        dtype="float32",
    )
    inputs = keras.Input((len(wiring.read_heads), None), dtype=widest("float"), name="numbers")
    model = HardenedModel(inputs, machine(inputs), name="value_machine")
    machine.set_weights(hard.weights)
    return model
