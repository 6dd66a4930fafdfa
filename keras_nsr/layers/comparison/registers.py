"""Hardens the registers behind one output of an NSR."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import sympy

from keras_nsr._core.symbols import columns as column_names
from keras_nsr._core.symbols import number
from keras_nsr.search.atoms import Atom, Pair, Quantity
from keras_nsr.search.logic import Logic, find_logic
from keras_nsr.search.vote import Vote, find_vote

_SILENT = 0.03  # share of the strongest register's weight below which one is dropped
_RUNNER_UP = 0.3  # share of an operand's weight from which a second column is considered
_PLAIN_ENOUGH = 0.01  # disagreement below which a margin is not considered
_SHORT_ENOUGH = 0.001  # disagreement below which a vote is not considered
_SHORT_VOTE, _LONG_VOTE = 12, 160  # atoms
_RECOMBINED = 20_000  # rows
_SURE = 2.0  # a logit
_PROBES = 20  # rows per pair


@dataclass(frozen=True)
class Registers:
    """The weights behind one output, as NumPy arrays."""

    mixture: np.ndarray  # softmax(W_M) − softmax(W_S), shape (columns, registers)
    kernel: np.ndarray  # [W_+, W_0], shape (2, registers)
    bias: float
    constants: bool

    def pairs(self, silent: float = _SILENT) -> list[Pair]:
        """The operands that the registers lean to, the strongest register's first."""
        strength = np.abs(self.kernel).sum(axis=0)
        found: list[Pair] = []
        for register in np.argsort(-strength):
            if strength[register] < silent * strength.max():
                break
            mixture = self.mixture[:, register]
            lefts, rights = _leaders(mixture), _leaders(-mixture)
            found += [
                (min(pair), max(pair)) for pair in product(lefts, rights) if len(set(pair)) > 1
            ]
            if self.constants:
                found += [(column, None) for column in lefts + rights]
        return list(dict.fromkeys(found))

    def verdict(
        self, x: np.ndarray, logits_of: Callable[[np.ndarray], np.ndarray], importance: Any
    ) -> Any:
        """A Boolean formula for `logit > 0`: the plainest that agrees with it on `x`."""
        pairs, logits = self.pairs(), logits_of(x)
        seen = _Verdicts(x, logits, 1.0 if importance is None else importance)
        if len(pairs) == 1 and not self.constants:
            plain = self._read_off(pairs[0])
            if seen.disagreement(plain) <= _PLAIN_ENOUGH:
                return plain.formula(column_names(x.shape[1]))

        ties = _ties(x, pairs)  # of next to no weight: they only decide between `>` and `>=`
        at_ties = logits_of(ties)
        with_ties = seen.extended(ties, at_ties, 1e-5 * (np.abs(at_ties) > _SURE))
        best = with_ties.closest(pairs, self.constants, _SHORT_VOTE)
        if seen.disagreement(best) > _PLAIN_ENOUGH:
            # Noisy operands need margins, and those must match the soft layer off `x` too.
            mixed = _recombined(x, logits > 0)
            wide = _Verdicts(np.concatenate([x, mixed]), np.append(logits, logits_of(mixed)), 1.0)
            faithful = wide.closest(pairs, True, _LONG_VOTE)
            if all(v.disagreement(faithful) < v.disagreement(best) / 4 for v in (seen, wide)):
                best = faithful
        return best.formula(column_names(x.shape[1]))

    def value(self, x: np.ndarray, logits: np.ndarray) -> Any:
        """A step function for the logit itself, for activations other than the sigmoid."""
        for constants in (self.constants, True):
            vote = find_vote(
                list(x.T), logits, self.pairs(), _LONG_VOTE, constants=constants, signs_only=False
            )
            if np.var(vote.logits(list(x.T)) - logits) <= 0.25 * np.var(logits):
                break
        return vote.value(column_names(x.shape[1]))

    def _read_off(self, pair: Pair) -> Logic:
        """With one pair of operands, `sign` for `tanh` gives the relation without any data."""
        signs = np.outer([-1, 0, 1], np.sign(self.mixture[pair[0]] - self.mixture[pair[1]]))
        votes = signs @ self.kernel[0] + (1 - 2 * signs**2) @ self.kernel[1]
        below, equal, above = votes + self.bias > 0
        relation = ">" if below == equal else ">=" if equal == above else "=="
        table = np.array([below, above if relation == ">" else equal])
        return Logic((Atom(Quantity(*pair), relation),), table, errors=0.0, cost=0.0)


class _Verdicts:
    """Rows with the soft layer's verdicts, which count for less where it hesitates."""

    def __init__(self, x: np.ndarray, logits: np.ndarray, importance: Any) -> None:
        self.x, self.logits = x, logits
        self.weights = np.abs(np.tanh(logits / 2)) * importance
        self.weights *= len(x) / max(self.weights.sum(), 1e-30)

    def extended(self, x: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> "_Verdicts":
        more = _Verdicts(np.concatenate([self.x, x]), np.append(self.logits, logits), 1.0)
        more.weights = np.append(self.weights, weights)
        return more

    def disagreement(self, rule: Logic | Vote) -> float:
        wrong = rule.holds(list(self.x.T)) != (self.logits > 0)
        return float(self.weights[wrong].sum()) / len(self.x)

    def closest(self, pairs: list[Pair], constants: bool, vote_size: int) -> Logic | Vote:
        """A short formula, unless a vote agrees far better."""
        columns = list(self.x.T)
        logic = find_logic(columns, self.logits > 0, self.weights, pairs, constants=constants)
        if self.disagreement(logic) <= _SHORT_ENOUGH:
            return logic
        vote = find_vote(
            columns, self.logits, pairs, vote_size, constants=constants, signs_only=True
        )
        return vote if self.disagreement(vote) < self.disagreement(logic) / 4 else logic


def two_levels(verdict: Any, logits: np.ndarray) -> Any:
    """A logit that stands for a verdict: the soft layer's typical one for each answer."""
    yes, no = (
        number(float(f"{np.median(part):.3g}"))
        for part in (logits[logits > 0], logits[logits <= 0])
    )
    return sympy.Piecewise((yes, verdict), (no, True))


def _leaders(weights: np.ndarray) -> list[int]:
    first, *rest = np.argsort(-weights)[:2].tolist()
    return [first, *(i for i in rest if weights[i] > _RUNNER_UP * abs(weights[first]))]


def _recombined(x: np.ndarray, verdicts: np.ndarray) -> np.ndarray:
    """Rows of either verdict, with some of their values taken from other rows."""
    rng = np.random.default_rng(0)
    chance = 1 / np.where(verdicts, verdicts.sum(), (~verdicts).sum())
    rows = x[rng.choice(len(x), _RECOMBINED, p=chance / chance.sum())]
    swapped = rng.random(rows.shape) < rng.uniform(0, 0.5, (len(rows), 1))
    return np.where(swapped, x[rng.integers(len(x), size=len(rows))], rows)


def _ties(x: np.ndarray, pairs: list[Pair]) -> np.ndarray:
    """Rows of `x` in which one operand is set to the other."""
    rng, probes = np.random.default_rng(0), [x[:0]]
    for left, right in pairs:
        if right is not None:
            probes.append(x[rng.integers(len(x), size=_PROBES)])
            probes[-1][:, left] = probes[-1][:, right]
    return np.concatenate(probes)
