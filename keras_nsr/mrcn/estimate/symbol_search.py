"""The search for an MRCN: its budgets of steps, its heads, and how those walk.

Gradient descent seldom turns a head round, and a generous budget invites a slow program. So the
starts have heads that walk each way, and the tightest budget comes first.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import sympy

from keras_nsr.harden.model import HardenedModel
from keras_nsr.mrcn.estimate.extraction import NoTable, can_have_a_table, extracted
from keras_nsr.mrcn.estimate.polish import Candidate, polish, validate
from keras_nsr.mrcn.estimate.profile import GOOD_ERROR_RATE, scores_of
from keras_nsr.mrcn.estimate.result import Estimate
from keras_nsr.mrcn.estimate.scoring import Standing, check_longer_inputs, not_learned
from keras_nsr.mrcn.estimate.trials import CellOptions, Design, Trainer, Trial
from keras_nsr.mrcn.machine.addressing import BACK, FORWARD, STAY
from keras_nsr.training.starts import FoundBy, Starts

# The constants are settings, not derived values. `python -m benchmarks.mrcn` judges a change.
# The least stints that a trial gets at a time. It goes on while its loss falls.
_FIRST_START_STINTS = 5  # a design's most promising start
_OTHER_START_STINTS = 2
_LEADER_STINTS = (10, 4)  # the best two trials so far, after each design but the first

_LEVELS_PER_HEAD = 1.5  # a second head on each column is tried after one more level, before two
_UPDATES_FOR_A_TABLE = 3_000  # that other starts get, once a good machine has proved to have none
_VALIDATION_ERROR_RATE = 0.005  # the most that a learned machine may have on those harder cases


def estimate_on_symbols(trainer: Trainer, check_up_to: int) -> Estimate:
    """Searches, and scores the best machine on inputs that it was not trained on."""
    data, candidate = trainer.data, SymbolSearch(trainer).best_candidate()
    trainer.report("Scoring on held-out inputs")
    inputs = keras.Input((data.columns, None), dtype="int32", name="symbols")
    estimate = Estimate(
        scores=scores_of(candidate.machine, {n: data.held_out(n) for n in data.lengths}),
        model=HardenedModel(inputs, candidate.machine(inputs), name="mrcn"),
        starts=trainer.started,
    )

    # Uniform inputs may hardly ever show a rare answer, such as that a list is sorted.
    if estimate.exact_match < 1 - GOOD_ERROR_RATE or candidate.error_rate > _VALIDATION_ERROR_RATE:
        failure = (
            f"at its worst length, the best of {trainer.started} machines gets "
            f"{estimate.exact_match:.2%} of the held-out inputs right, and "
            f"{1 - candidate.error_rate:.2%} of the validation inputs, which are more varied. Try "
            f"another `seed`, more `updates`, a higher `max_steps` than {trainer.max_steps}, or "
            "fewer `symbols`."
        )
        return not_learned(estimate, failure)

    estimate.fit = candidate.fit
    estimate.steps = {n: candidate.counts[n] for n in data.lengths}
    estimate.wrong_cells = {n: candidate.profiles[n].wrong.mean(axis=1) for n in data.lengths}
    estimate.program = candidate.table
    estimate.why_no_program = None if candidate.table else candidate.why_no_table
    check_longer_inputs(estimate, data, check_up_to, trainer.report)
    return estimate


class Turn(NamedTuple):
    """A trial's time to train.

    Attributes:
        trial: A new one, or one of the best so far.
        stints: The least that it gets.
        may_wait: Whether more starts of its design follow, of which one may be quicker.
    """

    trial: Trial
    stints: int
    may_wait: bool = False


class SymbolSearch(Starts[Turn, Candidate, Standing]):
    """Trains one trial a round, and polishes those that are nearly right.

    It ends with a good machine, and if possible with one that has a table.
    """

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self._trainer, self._data = trainer, trainer.data
        self._turns = self._all_turns()
        self._unfinished: list[Trial] = []
        self._waiting: dict[Turn, int] = {}  # the nearly right ones of a design, with their steps

    def best_candidate(self) -> Candidate:
        """If no trial was nearly right, that with the lowest loss."""
        if best := self.run():
            return best.result
        trial = min(self._unfinished, key=lambda trial: trial.loss)
        return validate(self._trainer, trial, trial.machine)

    def propose(self) -> list[Turn]:
        return [next(self._turns)] if self._trainer.updates_left > 0 else []

    def _all_turns(self) -> Iterator[Turn]:
        """Round and round the designs."""
        trainer, data = self._trainer, self._data
        designs = _designs(trainer.options, data.columns, trainer.top_level())
        for index, design in enumerate(itertools.cycle(designs)):
            walks = _directions(trainer.options, design.read_heads, data.output_length)
            for walk in walks:
                stints = _FIRST_START_STINTS if walk == walks[0] else _OTHER_START_STINTS
                yield Turn(trainer.new_trial(design, walk), stints, may_wait=walk != walks[-1])
            if index > 0:  # a hard function improves slowly, so the best trials get more time
                leaders = sorted(self._unfinished, key=lambda trial: trial.loss)
                yield from map(Turn, leaders, _LEADER_STINTS)

    def train(self, starts: Sequence[Turn]) -> list[Turn]:
        """The turns whose trials are ready to be polished, the quickest first."""
        (turn,) = starts
        trainer, trial = self._trainer, turn.trial
        if is_leader := trial in self._unfinished:
            self._unfinished.remove(trial)
        steps = trainer.train(trial, turn.stints)

        ready = []
        if steps is None and not (is_leader and trainer.has_stalled_close(trial)):
            self._unfinished.append(trial)
        elif steps is None or steps <= self._data.output_length_at(self._data.lengths[-1]) + 1:
            ready.append(turn)  # no other start can be much quicker
        else:
            self._waiting[turn] = steps
        if not turn.may_wait or trainer.updates_left <= 0:
            ready += sorted(self._waiting, key=self._waiting.__getitem__)
            self._waiting.clear()
        return ready

    def mend(self, trained: Sequence[Turn]) -> Iterator[tuple[Candidate, FoundBy]]:
        """Polishes each, and reads a good one out as a table."""
        trainer = self._trainer
        for turn in trained:
            candidate = polish(trainer, turn.trial)
            if candidate.error_rate <= GOOD_ERROR_RATE:
                try:
                    candidate.table = extracted(candidate.machine, self._data, trainer.report)
                except NoTable as reason:
                    candidate.why_no_table = str(reason)
                    trainer.updates_left = min(trainer.updates_left, _UPDATES_FOR_A_TABLE)
            yield candidate, "gradient descent"

    def score(self, result: Candidate) -> Standing:
        may_find_a_table = can_have_a_table(result.machine) and self._trainer.updates_left > 0
        is_good = result.error_rate <= GOOD_ERROR_RATE
        is_final = is_good and (result.table is not None or not may_find_a_table)
        return Standing(result.error_rate, is_final)


def _designs(options: CellOptions, columns: int, top_level: int) -> list[Design]:
    """Every design up to the budget `top_level`, the cheapest first."""
    levels = range(top_level + 1)
    if options.read_heads is not None:
        return [Design(level, tuple(options.read_heads)) for level in levels]

    def cost(design: Design) -> float:
        return design.level + _LEVELS_PER_HEAD * design.read_heads[0]

    one_head = [Design(level, (1,) * columns) for level in levels]
    two_heads = [Design(level, (2,) * columns) for level in levels]
    return sorted(one_head + two_heads, key=cost)


def _directions(
    options: CellOptions, read_heads: tuple[int, ...], output_length: sympy.Expr
) -> list[tuple[int, ...]]:
    """The values of `MRCNCell`'s `directions` to try, the most promising first."""
    if options.directions is not None:
        return [tuple(options.directions)]
    readers = sum(read_heads) + options.output_heads

    def alternating(odd: int) -> tuple[int, ...]:
        return tuple(odd if head % 2 else FORWARD for head in range(readers))

    all_forward, all_back = (FORWARD,) * readers, (BACK,) * readers
    if options.read_heads is None and max(read_heads) > 1:
        # A second head that walks with the first would see nothing new.
        walks = [(alternating(BACK), FORWARD), (alternating(STAY), FORWARD)]
    else:
        walks = [
            (all_forward, FORWARD),
            (all_forward, BACK),
            (all_back, BACK),
            (all_back, FORWARD),
            (alternating(BACK), FORWARD),
        ]

    distinct = []
    for reading, writing in walks:
        if output_length == 1:  # the write head has nowhere to go
            writing = FORWARD
        all_heads = reading + (writing,) * options.write_heads
        if all_heads not in distinct:
            distinct.append(all_heads)
    return distinct
