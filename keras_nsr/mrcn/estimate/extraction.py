"""The table of a hardened MRCN: from traces of what it sees and does, by merging states.

AALpy's RPNI merges them first. More are then merged by trial, while the answers stay right.
"""

import gc
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from keras import ops

from keras_nsr.complexity.parse import parse
from keras_nsr.mrcn.estimate.data import Batch, Dataset
from keras_nsr.mrcn.estimate.scoring import Report, verdicts
from keras_nsr.mrcn.machine.addressing import BACK, STAY
from keras_nsr.mrcn.machine.integer_machine import IntegerMachine
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.machine.memory import BLANK
from keras_nsr.mrcn.program.frame import STOPPED, Action, Frame, Sight
from keras_nsr.mrcn.program.program import MachineProgram
from keras_nsr.mrcn.program.step import Transitions, table_step

Word: TypeAlias = tuple[tuple[Any, Any], ...]  # questions with their replies

_COMPLETE = 20_000  # up to so many inputs of a length are all checked, and all traced if wrong
_CHECKED = 1_500  # of any other length, in each round
_TRACED = 200  # of those
_ROUNDS = 20  # each takes seconds, and another start takes a minute
MAX_STATES = 300
_MOVE = -1  # the question for the moves; that for a write is the write head's number


class NoTable(Exception):
    """Says why."""


class Step(NamedTuple):
    """One of a trace. A write that a later one replaces is `BLANK`. A last step has no moves."""

    sight: Sight
    writes: list[int]
    moves: tuple[int, ...] | None


class _TooManyStates(Exception):
    pass


def can_have_a_table(machine: MRCN) -> bool:
    layout = machine.cell.layout
    return layout.addressing == "shift" and not layout.output_heads


def extracted(machine: MRCN, data: Dataset, report: Report) -> MachineProgram:
    """A table that is right on all short inputs and on fresh ones.

    The machine is traced wherever the table so far is wrong, until that is nowhere.

    Raises:
        NoTable: If there is no such table.
    """
    if not can_have_a_table(machine):
        raise NoTable("a table is made only for heads that shift, and do not read the output.")
    frame = _frame_of(machine)
    complete = {n: data.complete(n, _COMPLETE) for n in data.training_lengths}
    recorded: list[list[Step]] = []
    transitions: Transitions = [{}]
    for _ in range(_ROUNDS):
        cases = [batch or data.training(n, _CHECKED) for n, batch in complete.items()]
        are_right = [np.fromiter(_verdicts(frame, transitions, batch), bool) for batch in cases]
        if all(map(np.all, are_right)):
            return MachineProgram(table_step(frame, _minimal(frame, transitions, cases)), frame)
        for batch, is_right, is_complete in zip(cases, are_right, complete.values(), strict=True):
            if len(rows := np.flatnonzero(~is_right)):
                recorded += _traces(machine, batch.take(rows if is_complete else rows[:_TRACED]))
        try:
            transitions = _merged(recorded)
        except _TooManyStates:
            raise NoTable(f"its controller has more than {MAX_STATES} states.") from None
        report(f"Tabulating: {len(transitions)} states from {len(recorded):,} runs")
    raise NoTable(f"{len(transitions)} states, from {len(recorded):,} runs, still make mistakes.")


def _frame_of(machine: MRCN) -> Frame:
    cell = machine.cell
    formulas = parse(machine.output_length), parse(machine.steps.text)
    return Frame(cell.read_heads, cell.write_heads, *formulas, (STAY,) * cell.heads, cell.in_place)


def _verdicts(frame: Frame, transitions: Transitions, cases: Batch) -> Iterator[bool]:
    runs = frame.runs(lambda state, sight: transitions[state].get(sight), cases.x)
    return verdicts(runs, cases)


def _traces(machine: MRCN, cases: Batch) -> Iterator[list[Step]]:
    """Of the cases, all of one length, that the machine gets right."""
    layout, n = machine.cell.layout, cases.x.shape[2]
    runner = IntegerMachine(
        machine.cell, ops.convert_to_tensor(cases.x), parse(machine.output_length)
    )
    state, records = runner.start(), []
    for _ in range(machine.steps_at(n)):
        decision = runner.decide(state)
        _, symbol_logits, move_logits = decision
        written = ops.argmax(ops.stack(symbol_logits, 1), -1)
        moved = BACK + ops.argmax(ops.stack(move_logits, 1), -1)
        records.append([ops.stack(state.indices, 1), written, moved])
        state = runner.act(state, decision)

    # Each of the shape (cases, steps, heads).
    places, symbols, moves = (
        ops.convert_to_numpy(ops.stack(parts, 1)) for parts in zip(*records, strict=True)
    )
    lengths = [n if head in layout.readers else cases.y.shape[1] for head in range(moves.shape[2])]
    moves = np.where(np.array(lengths) == 1, STAY, moves)  # on one cell, all moves are alike
    is_right = (ops.convert_to_numpy(runner.output(state)) == cases.y).all(axis=1)
    for row in np.flatnonzero(is_right):
        tapes = [cases.x[row, layout.columns[head]].tolist() for head in layout.readers]
        records_of_row = places[row].tolist(), symbols[row].tolist(), moves[row].tolist()
        yield _steps(tapes, lengths, *records_of_row)


def _steps(
    tapes: list[list[int]],
    lengths: list[int],
    places: list[list[int]],
    symbols: list[list[int]],
    moves: list[list[int]],
) -> list[Step]:
    """`tapes` are the read heads' columns, and `lengths` those of all the heads' columns."""
    steps, last_writes = [], {}
    for at, written, move in zip(places, symbols, moves, strict=True):
        read = tuple(tape[i] for tape, i in zip(tapes, at, strict=False))
        ends = tuple((i == 0, i == length - 1) for i, length in zip(at, lengths, strict=True))
        steps.append(Step(Sight(read, ends), [BLANK] * len(written), tuple(move)))
        for writer, symbol in enumerate(written):
            last_writes[at[len(tapes) + writer]] = steps[-1], writer, symbol
    for step, writer, symbol in last_writes.values():
        step.writes[writer] = symbol
    return [*steps[:-1], steps[-1]._replace(moves=None)]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Millions of small objects would have Python look through all the others again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def _merged(traces: Sequence[list[Step]]) -> Transitions:
    """A table that repeats every move, and every write that lasts.

    Raises:
        _TooManyStates: If it would need more than `MAX_STATES`.
    """
    numbers: dict[Sight, int] = {}  # which are quicker to hash
    words = dict.fromkeys(word for trace in traces for word in _words(trace, numbers))
    nodes = _rpni(list(words))
    sights = list(numbers)
    transitions: Transitions = [{} for _ in nodes]
    for node, actions in zip(nodes, transitions, strict=True):
        for (number, question), reply, successor in node.transition_iterator():
            sight = sights[number]
            action = actions.get(sight) or _last_action(sight, [BLANK] * len(traces[0][0].writes))
            if question == _MOVE:
                actions[sight] = action._replace(moves=reply, state=nodes.index(successor))
            else:
                writes = list(action.writes)
                writes[question] = reply
                actions[sight] = action._replace(writes=tuple(writes))
    return _reachable(_alike_at_the_ends(transitions, traces) or transitions)


def _rpni(words: list[Word]) -> list[Any]:
    """The states of a small Mealy machine that gives each reply, the first state first."""
    # Only now, as Python 3.14 prints warnings when it compiles AALpy.
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        from aalpy.learning_algs import run_GSM
        from aalpy.learning_algs.general_passive.GeneralizedStateMerging import Instrumentation
        from aalpy.learning_algs.general_passive.ScoreFunctionsGSM import ScoreCalculation

    class Limit(Instrumentation):
        states = 0

        def log_promote(self, node: Any) -> None:
            self.states += 1
            if self.states > MAX_STATES:
                raise _TooManyStates

    class Compatibility(ScoreCalculation):
        """AALpy's own test, turned round so that it loops over the fewer transitions."""

        def override_default_checks(self) -> bool:
            return True

        def local_compatibility(self, established: Any, new: Any) -> bool:
            return new.deterministic_compatible(established)

    root = run_GSM(
        words,
        output_behavior="mealy",
        data_format="io_traces",
        score_calc=Compatibility(),
        consider_only_min_blue=True,
        instrumentation=Limit(),
        convert=False,
    )
    return root.get_all_nodes()


def _words(trace: list[Step], numbers: dict[Sight, int]) -> Iterator[Word]:
    """One for each write. That is a dead end, so a write that is left out is free."""
    path: list[tuple[Any, Any]] = []
    for step in trace:
        number = numbers.setdefault(step.sight, len(numbers))
        for writer, symbol in enumerate(step.writes):
            if symbol != BLANK:
                yield (*path, ((number, writer), symbol))
        path.append(((number, _MOVE), step.moves))


def _last_action(sight: Sight, writes: Sequence[int]) -> Action:
    return Action(tuple(writes), (STAY,) * len(sight.ends), STOPPED)


def _alike_at_the_ends(
    transitions: Transitions, traces: Sequence[list[Step]]
) -> Transitions | None:
    """With the same next states at the ends of the lists as inside, if the traces allow that.

    Merging is free to give the states other meanings there, such as the opposite carry.
    """
    inside: dict[Sight, Sight] = {}  # each sight as it would be away from the ends
    alike: Transitions = [{} for _ in transitions]
    for trace in traces:
        state = 0
        for sight, writes, moves in trace:
            if sight not in inside:
                inside[sight] = sight._replace(ends=((False, False),) * len(sight.ends))
            if moves is None:
                observed = _last_action(sight, writes)
            else:
                leader = transitions[state].get(inside[sight]) or transitions[state].get(sight)
                next_state = leader.state if leader and leader.state != STOPPED else 0
                observed = Action(tuple(writes), moves, next_state)
            so_far = alike[state].get(sight, observed)
            action = observed if so_far == observed else _joined(so_far, observed)
            if action is None:
                return None
            alike[state][sight] = action
            state = action.state
    return alike


def _joined(old: Action, new: Action) -> Action | None:
    """One that does both, unless they disagree."""
    going_on = [action for action in (old, new) if action.state != STOPPED] or [old]
    if not _write_alike(old, new) or going_on[0].moves != going_on[-1].moves:
        return None
    return going_on[0]._replace(writes=tuple(map(max, old.writes, new.writes)))  # BLANK is least


def _write_alike(first: Action, second: Action) -> bool:
    """Whether no head writes one symbol in the first, and another in the second."""
    pairs = zip(first.writes, second.writes, strict=True)
    return all(one == other or BLANK in (one, other) for one, other in pairs)


def _minimal(frame: Frame, transitions: Transitions, cases: list[Batch]) -> Transitions:
    """Without each state that an earlier one can stand in for, though the machine's differ."""

    def is_right(trial: Transitions) -> bool:
        return all(all(_verdicts(frame, trial, batch)) for batch in reversed(cases))

    state = len(transitions) - 1
    while state > 0:
        alike = [k for k in range(state) if _may_merge(transitions[state], transitions[k])]
        trials = (_without(transitions, state, earlier) for earlier in alike)
        transitions = next(filter(is_right, trials), transitions)
        state = min(state, len(transitions)) - 1
    return transitions


def _may_merge(first: dict[Sight, Action], second: dict[Sight, Action]) -> bool:
    return all(_write_alike(first[sight], second[sight]) for sight in first if sight in second)


def _without(transitions: Transitions, gone: int, kept: int) -> Transitions:
    joined = list(transitions)
    joined[kept] = {**transitions[gone], **transitions[kept]}
    return _reachable([_renamed(actions, {gone: kept}) for actions in joined])


def _reachable(transitions: Transitions) -> Transitions:
    """The states that the start leads to, numbered in the order in which it does."""
    order = [0]
    for state in order:
        successors = (action.state for _, action in sorted(transitions[state].items()))
        order += [new for new in dict.fromkeys(successors) if new not in (*order, STOPPED)]
    names = {state: index for index, state in enumerate(order)}
    return [_renamed(transitions[state], names) for state in order]


def _renamed(actions: dict[Sight, Action], names: dict[int, int]) -> dict[Sight, Action]:
    return {
        sight: Action(writes, moves, names.get(state, state))
        for sight, (writes, moves, state) in actions.items()
    }
