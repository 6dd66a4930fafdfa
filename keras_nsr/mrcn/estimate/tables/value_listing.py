"""A value machine's decisions as rules that a person can follow."""

import math
from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple, TypeAlias

import numpy as np

from keras_nsr.mrcn.estimate.tables.symbol_listing import ARROWS, head_names, numbered, shortened
from keras_nsr.mrcn.machine.addressing import MOVES, STAY
from keras_nsr.mrcn.machine.values.wiring import Weights, Wiring

Clause: TypeAlias = dict[int, set[int]]  # for some questions, the answers that it allows

_MOST_CASES = 20_000  # of one decision
_RELATIONS = {(-1,): "<", (0,): "==", (1,): ">", (-1, 0): "<=", (0, 1): ">=", (-1, 1): "!="}


class Cases(NamedTuple):
    """Each possible set of answers to the questions that one decision asks, with its choice."""

    asked: list[int]
    answers: np.ndarray  # (cases, all the questions)
    choices: np.ndarray


def cases_of(wiring: Wiring, kernel: np.ndarray) -> Cases | None:
    """For one state's weights of one decision, `(bits, choices)`. `None` if they are too many."""
    questions = wiring.questions
    asked = [i for i, question in enumerate(questions) if kernel[list(question.bits)].any()]
    options = [question.answers if i in asked else [0] for i, question in enumerate(questions)]
    if math.prod(map(len, options)) > _MOST_CASES:
        return None
    answers = np.array(list(product(*options)))
    answers = answers[_is_possible(wiring, asked, answers)]
    return Cases(asked, answers, (wiring.bits_for(answers) @ kernel).argmax(axis=1))


def _is_possible(wiring: Wiring, asked: list[int], answers: np.ndarray) -> np.ndarray:
    """For each case, whether its comparisons are transitive. No rule need cover the others."""
    signs = {pair: answers[:, i] for i, pair in enumerate(wiring.pairs) if i in asked}
    is_possible = np.ones(len(answers), bool)
    for a, b, c in combinations(range(wiring.values), 3):
        if {(a, b), (b, c), (a, c)} <= signs.keys():
            first, second = signs[a, b], signs[b, c]
            is_possible &= (first * second < 0) | (signs[a, c] == np.sign(first + second))
    return is_possible


def reachable_states(wiring: Wiring, kernel: np.ndarray) -> list[int]:
    states = [0]
    for state in states:
        cases = cases_of(wiring, kernel[state][:, wiring.decisions[-1]])
        successors = range(wiring.states) if cases is None else np.unique(cases.choices).tolist()
        states += [new for new in successors if new not in states]
    return states


def clauses_for(wiring: Wiring, cases: Cases, choice: int) -> list[Clause]:
    """Between them they hold exactly where that is the choice. Each is as wide as it can be."""
    is_chosen = cases.choices == choice

    def holds(clause: Clause) -> np.ndarray:
        tests = [np.isin(cases.answers[:, i], list(allowed)) for i, allowed in clause.items()]
        return np.all([np.ones_like(is_chosen), *tests], axis=0)

    clauses, is_left = [], is_chosen.copy()
    while is_left.any():
        clause = {i: {int(cases.answers[is_left.argmax(), i])} for i in cases.asked}
        for i in cases.asked:
            for answer in wiring.questions[i].answers:
                wider = {**clause, i: clause[i] | {answer}}
                clause = wider if is_chosen[holds(wider)].all() else clause
        is_left &= ~holds(clause)
        clauses.append({i: a for i, a in clause.items() if a != set(wiring.questions[i].answers)})
    return clauses


def listing(wiring: Wiring, weights: Weights) -> str:
    names = [*head_names(wiring.read_heads, wiring.write_heads), *numbered("r", wiring.registers)]
    states = reachable_states(wiring, weights.kernel)
    count = "1 state" if len(states) == 1 else f"{len(states)} states, from 0 on"
    lines = [f"{count}. The heads are {', '.join(names[: wiring.heads])}, each on a ring."]
    lines += ["The output starts as a copy of the list a."]
    if wiring.registers:
        lines[-1] += f" The register {', '.join(names[wiring.heads :])} starts as a[0]."
    for name, choice in zip(names, weights.first_moves.argmax(axis=1), strict=False):
        lines += [f"{name} starts on the {['last', 'first', 'second'][choice]} cell."]
    for state in states:
        lines += ["", "In each step, all at once:" if len(states) == 1 else f"In state {state}:"]
        lines += [f"  {rule}" for rule in _rules(wiring, weights.kernel[state], state, names)]
    return shortened(lines)


def _rules(wiring: Wiring, kernel: np.ndarray, state: int, names: list[str]) -> Iterator[str]:
    """What stays as it is has no rule."""
    moves, sources, next_state = wiring.parted([kernel[:, part] for part in wiring.decisions])
    for taker, logits in enumerate(sources, start=wiring.readers):
        deeds = {i: f"{names[taker]} gets {name}" for i, name in enumerate(names) if i != taker}
        yield from _decision(wiring, logits, deeds, names)
    for name, logits in zip(names, moves, strict=False):
        deeds = {i: f"{name} moves {ARROWS[m]}" for i, m in enumerate(MOVES) if m != STAY}
        yield from _decision(wiring, logits, deeds, names)
    deeds = {other: f"go to state {other}" for other in range(wiring.states) if other != state}
    yield from _decision(wiring, next_state, deeds, names)


def _decision(
    wiring: Wiring, kernel: np.ndarray, deeds: dict[int, str], names: list[str]
) -> Iterator[str]:
    if (cases := cases_of(wiring, kernel)) is None:
        yield f"{' or '.join(deeds.values())}, by more cases than can be listed"
        return
    for choice, deed in deeds.items():
        for clause in clauses_for(wiring, cases, choice):
            tests = [_test(wiring, i, allowed, names) for i, allowed in clause.items()]
            yield f"{deed}  if {' and '.join(tests)}" if tests else deed


def _test(wiring: Wiring, question: int, allowed: set[int], names: list[str]) -> str:
    if question < len(wiring.pairs):
        left, right = wiring.pairs[question]
        return f"{names[left]} {_RELATIONS[tuple(sorted(allowed))]} {names[right]}"
    is_last, head = divmod(question - len(wiring.pairs), wiring.heads)
    return f"{names[head]} is {'not ' * (0 in allowed)}{'last' if is_last else 'first'}"
