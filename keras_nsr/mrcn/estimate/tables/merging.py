"""From traces to a small table, by merging states: with AALpy's RPNI, and then by trial."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from aalpy.learning_algs import run_GSM
from aalpy.learning_algs.general_passive.GeneralizedStateMerging import Instrumentation
from aalpy.learning_algs.general_passive.GsmNode import GsmNode
from aalpy.learning_algs.general_passive.ScoreFunctionsGSM import ScoreCalculation

from keras_nsr.mrcn.estimate.tables.traces import Step
from keras_nsr.mrcn.estimate.tables.transitions import Action, Cell, Seen, Transitions

MAX_STATES = 300
_MOVE = -1  # the question for the moves; that for a write is the head's number


class TooManyStates(Exception):
    pass


class _Limit(Instrumentation):
    states = 0

    def log_promote(self, node: GsmNode) -> None:
        self.states += 1
        if self.states > MAX_STATES:
            raise TooManyStates


class _Compatibility(ScoreCalculation):
    """AALpy's own test, turned round so that it loops over the fewer transitions."""

    def override_default_checks(self) -> bool:
        return True

    def local_compatibility(self, established: GsmNode, new: GsmNode) -> bool:
        return new.deterministic_compatible(established)


def table_of(traces: Sequence[list[Step]]) -> Transitions:
    """A table that repeats every move, and every write that lasts.

    Raises:
        TooManyStates: If it would need more than `MAX_STATES`.
    """
    numbers: dict[Seen, int] = {}  # which are quicker to hash
    root = run_GSM(
        [word for trace in traces for word in _words(trace, numbers)],
        output_behavior="mealy",
        data_format="io_traces",
        score_calc=_Compatibility(),
        consider_only_min_blue=True,
        instrumentation=_Limit(),
        convert=False,
    )
    nodes, sights = root.get_all_nodes(), list(numbers)
    transitions: Transitions = [{} for _ in nodes]
    for node, actions in zip(nodes, transitions, strict=True):
        for (number, question), reply, successor in node.transition_iterator():
            action = actions.get(sights[number], Action((), None, 0))
            if question == _MOVE:
                action = action._replace(moves=reply, state=nodes.index(successor))
            else:
                action = action._replace(writes=tuple(sorted([*action.writes, (question, reply)])))
            actions[sights[number]] = action
    return _reachable(_alike_at_the_ends(transitions, traces) or transitions)


def _words(trace: list[Step], numbers: dict[Seen, int]) -> Iterator[list[tuple[Any, Any]]]:
    """Questions with their replies. A write is a dead end, so one that is left out is free."""
    path: list[tuple[Any, Any]] = []
    for step in trace:
        number = numbers.setdefault(step.seen, len(numbers))
        for head, symbol in step.writes:
            yield [*path, ((number, head), symbol)]
        path.append(((number, _MOVE), step.moves))


def _alike_at_the_ends(
    transitions: Transitions, traces: Sequence[list[Step]]
) -> Transitions | None:
    """With the same next states at the ends of the lists as inside, if the traces allow that.

    Merging is free to give the states other meanings there, such as the opposite carry.
    """
    inside: dict[Seen, Seen] = {}  # each sight as it would be away from the ends
    alike: Transitions = [{} for _ in transitions]
    for trace in traces:
        state = 0
        for seen, writes, moves in trace:
            if seen not in inside:
                inside[seen] = tuple(Cell(cell.symbol, False, False) for cell in seen)
            leader = transitions[state].get(inside[seen]) or transitions[state].get(seen)
            observed = Action(tuple(writes), moves, leader.state if leader else 0)
            so_far = alike[state].get(seen, observed)
            action = observed if so_far == observed else _joined(so_far, observed)
            if action is None:
                return None
            alike[state][seen] = action
            state = action.state
    return alike


def _joined(old: Action, new: Action) -> Action | None:
    """One that does both, unless they disagree."""
    writes = sorted({*old.writes, *new.writes})
    moves = {old.moves, new.moves} - {None}
    if len(dict(writes)) < len(writes) or len(moves) > 1:
        return None
    return Action(tuple(writes), next(iter(moves), None), old.state)


def minimal(transitions: Transitions, is_right: Callable[[Transitions], bool]) -> Transitions:
    """Without each state that an earlier one can stand in for, though the machine's differ."""
    state = len(transitions) - 1
    while state > 0:
        alike = [k for k in range(state) if _write_alike(transitions[state], transitions[k])]
        trials = (_merged(transitions, state, earlier) for earlier in alike)
        transitions = next(filter(is_right, trials), transitions)
        state = min(state, len(transitions)) - 1
    return transitions


def _write_alike(first: dict[Seen, Action], second: dict[Seen, Action]) -> bool:
    pairs = ((first[seen].writes, second[seen].writes) for seen in first if seen in second)
    return all(one == other for one, other in pairs if one and other)


def _merged(transitions: Transitions, gone: int, kept: int) -> Transitions:
    merged = list(transitions)
    merged[kept] = {**transitions[gone], **transitions[kept]}
    return _reachable([_renamed(actions, {gone: kept}) for actions in merged])


def _reachable(transitions: Transitions) -> Transitions:
    """The states that the start leads to, numbered in the order in which it does."""
    order = [0]
    for state in order:
        successors = (action.state for _, action in sorted(transitions[state].items()))
        order += [new for new in dict.fromkeys(successors) if new not in order]
    names = {state: index for index, state in enumerate(order)}
    return [_renamed(transitions[state], names) for state in order]


def _renamed(actions: dict[Seen, Action], names: dict[int, int]) -> dict[Seen, Action]:
    return {
        seen: Action(writes, moves, names.get(state, state))
        for seen, (writes, moves, state) in actions.items()
    }
