"""From a value machine's hardened weights to a step of plain comparisons."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import NamedTuple, TypeAlias

import numpy as np
import sympy

from keras_nsr.complexity.parse import parse
from keras_nsr.mrcn.machine.addressing import MOVES, STAY
from keras_nsr.mrcn.machine.memory import BLANK
from keras_nsr.mrcn.machine.value_layer import GRID, ValueMachine
from keras_nsr.mrcn.machine.wiring import Weights, Wiring
from keras_nsr.mrcn.program.frame import Action, Frame, Run, Sight
from keras_nsr.mrcn.program.program import MachineProgram
from keras_nsr.mrcn.program.step import Parts
from keras_nsr.routine.nodes import Node, Variable, all_of, any_of, choice, joined
from keras_nsr.routine.routine import Step

Clause: TypeAlias = dict[int, set[int]]  # for some questions, the answers that it allows

_MOST_CASES = 20_000  # of one decision
_RELATIONS = {(-1,): "Lt", (0,): "Eq", (1,): "Gt", (-1, 0): "Le", (0, 1): "Ge", (-1, 1): "Ne"}


@dataclass(frozen=True, eq=False)
class HardWeights:
    """A hardened value machine. A search runs thousands of these, and makes a program of one.

    Attributes:
        wiring: The machine's heads and registers.
        weights: Its logits.
        output_length: A formula in `n`.
        steps: Likewise, how many it runs.
    """

    wiring: Wiring
    weights: Weights
    output_length: sympy.Expr
    steps: sympy.Expr
    _actions: dict[tuple[int, Sight], Action] = field(default_factory=dict, init=False)

    @staticmethod
    def of(machine: ValueMachine) -> "HardWeights":
        """Those of a hardened layer."""
        formulas = parse(machine.output_length), parse(machine.steps)
        return HardWeights(machine.wiring, Weights(*machine.get_weights()), *formulas)

    @property
    def frame(self) -> Frame:
        return Frame(
            self.wiring.read_heads,
            self.wiring.write_heads,
            self.output_length,
            self.steps,
            first_moves=tuple(MOVES[i] for i in self.weights.first_moves.argmax(axis=1)),
            in_place=True,
            holds_numbers=True,
            registers=self.wiring.registers,
        )

    def runs(self, x: np.ndarray) -> Iterator[Run | None]:
        """For each of the cases `(rows, columns, n)` in turn."""
        return self.frame.runs(self.action, x)

    def action(self, state: int, sight: Sight) -> Action:
        """The likeliest, as the frame's controller."""
        if (state, sight) not in self._actions:
            firsts, lasts = zip(*sight.ends, strict=True)
            bits = self.wiring.bits_for(np.array([*sight.readings, *firsts, *lasts]))
            logits = bits @ self.weights.kernel[state]
            choices = [int(logits[part].argmax()) for part in self.wiring.decisions]
            moves, sources, next_state = self.wiring.parted(choices)
            takers = enumerate(sources, self.wiring.readers)
            writes = tuple(BLANK if source == taker else source for taker, source in takers)
            self._actions[state, sight] = Action(writes, tuple(MOVES[i] for i in moves), next_state)
        return self._actions[state, sight]

    def program(self) -> MachineProgram:
        """One that does the same."""
        frame, states = self.frame, _reachable_states(self.wiring, self.weights.kernel)
        parts = Parts(frame)
        rules = _Rules(self.wiring, parts)
        by_state = [rules.decisions(self.weights.kernel[state], state) for state in states]

        decisions = []
        for alternatives in zip(*by_state, strict=True):
            *others, last = alternatives
            pairs = zip(states, others, strict=False)
            special = [(("Eq", parts.state, state), node) for state, node in pairs if node != last]
            decisions.append(choice([*special, (True, last)]))
        return MachineProgram(parts.routine(decisions, before=rules.scores), frame)


class _Rules:
    """Writes decisions as conditions on a step's variables.

    Attributes:
        scores: The sums that some of them compare, which the step must compute first.
    """

    def __init__(self, wiring: Wiring, parts: Parts) -> None:
        self._wiring, self._parts = wiring, parts
        self._flags = [*parts.flags[::2], *parts.flags[1::2]]  # in the order of the questions
        self.scores: list[Step] = []

    def decisions(self, kernel: np.ndarray, state: int) -> list[Node]:
        """The writes, the moves and the next state, from one state's weights."""
        wiring = self._wiring
        moves, sources, states = wiring.parted([kernel[:, part] for part in wiring.decisions])
        decisions = []
        for taker, logits in enumerate(sources, start=wiring.readers):
            decisions.append(self._decision(logits, range(wiring.values), taker, BLANK))
        decisions += [self._decision(logits, MOVES, MOVES.index(STAY), STAY) for logits in moves]
        return [*decisions, self._decision(states, range(wiring.states), state, self._parts.state)]

    def _decision(self, kernel: np.ndarray, options: Sequence[int], idle: int, stay: Node) -> Node:
        """The option with the greatest logit. That at `idle` changes nothing, and is `stay`."""
        outcomes = [stay if index == idle else option for index, option in enumerate(options)]
        if (cases := cases_of(self._wiring, kernel)) is None:
            return self._by_scores(kernel, outcomes)
        chosen = np.unique(cases.choices).tolist()
        if len(chosen) == 1:
            return outcomes[chosen[0]]
        branches = [(self._condition(cases, i), outcomes[i]) for i in chosen if i != idle]
        return choice([*branches, (True, stay)])

    def _condition(self, cases: "Cases", index: int) -> Node:
        clauses = clauses_for(self._wiring, cases, index)
        return any_of([all_of([self._test(*test) for test in each.items()]) for each in clauses])

    def _test(self, question: int, allowed: set[int]) -> Node:
        pairs = self._wiring.pairs
        if question >= len(pairs):
            return ("Eq", self._flags[question - len(pairs)], *allowed)
        left, right = (self._parts.values[i] for i in pairs[question])
        return (_RELATIONS[tuple(sorted(allowed))], left, right)

    def _by_scores(self, kernel: np.ndarray, outcomes: list[Node]) -> Node:
        """Where the cases are too many to list, it adds up the logits, in whole numbers."""
        if (kernel % GRID).any():
            raise ValueError("A decision of this machine has more cases than can be printed.")
        sums = [self._sum(weights) for weights in (kernel / GRID).astype(int).T]
        scores = [Variable(f"score{len(self.scores) + i}") for i in range(len(sums))]
        self.scores += map(Step, scores, sums)

        branches = []
        for index, score in enumerate(scores):
            wins = all_of([("Ge", score, later) for later in scores[index + 1 :]])
            branches.append((wins, outcomes[index]))
        return choice(branches)

    def _sum(self, weights: np.ndarray) -> Node:
        terms: list[Node] = [int(weights[-1])]
        for index, question in enumerate(self._wiring.questions):
            for answer in question.answers:
                bits = [answer, answer == 0][: len(question.bits)]  # a flag has no zero bit
                if weight := int(weights[list(question.bits)] @ bits):
                    terms.append(("If", self._test(index, {answer}), weight, 0))
        return joined("Add", terms, 0)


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


def _reachable_states(wiring: Wiring, kernel: np.ndarray) -> list[int]:
    states = [0]
    for state in states:
        cases = cases_of(wiring, kernel[state][:, wiring.decisions[-1]])
        successors = range(wiring.states) if cases is None else np.unique(cases.choices).tolist()
        states += [new for new in successors if new not in states]
    return states


def clauses_for(wiring: Wiring, cases: Cases, index: int) -> list[Clause]:
    """Between them they hold exactly where that choice is made. Each is as wide as it can be."""
    is_chosen = cases.choices == index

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
