"""The exact form of an NSR: the rule that each of its outputs has learned.

The weights name the operands. Only for one pair of columns do they also give the relation.
Otherwise a search fits relations, constants and connectives to the soft layer's own verdicts.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Protocol

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr._core.running import to_numpy
from keras_nsr._core.symbols import columns
from keras_nsr.harden.drafts import Rules, Scores
from keras_nsr.harden.protocol import Evidence
from keras_nsr.routine.layer import Exact
from keras_nsr.search.conditions.find import find_logic
from keras_nsr.search.conditions.logic import Atom, Logic, Quantity
from keras_nsr.search.conditions.vote import Vote, find_vote
from keras_nsr.search.round_numbers import roundings
from keras_nsr.search.table import Pair

_BATCH = 50_000  # rows, so that a large table's registers fit in memory
_SILENT = 0.03  # share of the strongest register's weight below which one is dropped
_RUNNER_UP = 0.3  # share of an operand's weight from which a second column is considered

# Shares of the soft verdicts with which a rule may disagree, before a longer one is tried.
_WITHOUT_MARGINS = 0.01
_WITHOUT_A_VOTE = 0.001
_FAR_BETTER = 4  # a longer rule must disagree this many times less
_SHORT_VOTE = 12  # comparisons: a few joined by and/or
_LONG_VOTE = 160  # comparisons: ten for each of 16 noisy pairs of operands
_SURE = 2.0  # a logit, at which the probability is 88%
_RECOMBINED_ROWS = 20_000
_TIES_PER_PAIR = 20
_TIE_WEIGHT = 1e-5  # next to none: made-up ties only decide between `>` and `>=`
_PROBE_ROWS = 200
_MATTERS = 0.05  # share of made-up rows on which a comparison must turn the verdict


class SoftLayer(Protocol):
    """What is read of an NSR."""

    name: str
    dtype_policy: keras.DTypePolicy
    units: int
    constants: bool
    activation: Callable[[Tensor], Tensor]
    kernel: keras.Variable
    bias: keras.Variable

    def mixture(self) -> Tensor: ...

    def never_tied(self) -> np.ndarray: ...

    def logits(self, inputs: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Registers:
    """The weights behind one output, as NumPy arrays."""

    mixture: np.ndarray  # softmax(W_M) − softmax(W_S), shape (columns, registers)
    kernel: np.ndarray  # [W_+, W_0], shape (2, registers)
    bias: float
    constants: bool

    def pairs(self) -> list[Pair]:
        """The operands that the registers lean to, the strongest register's first."""
        strength = np.abs(self.kernel).sum(axis=0)
        found: list[Pair] = []
        for register in np.argsort(-strength):
            if strength[register] < _SILENT * strength.max():
                break
            minuends = _heaviest_columns(self.mixture[:, register])
            subtrahends = _heaviest_columns(-self.mixture[:, register])
            found += [(min(a, b), max(a, b)) for a, b in product(minuends, subtrahends) if a != b]
            if self.constants:
                found += [(column, None) for column in minuends + subtrahends]
        return list(dict.fromkeys(found))

    def read_off(self, left: int, right: int, *, strict: bool) -> Logic:
        """If all registers compare these columns, `sign` for `tanh` gives the relation.

        With `strict`, an order is `>` or `<`, whichever way the weights lean at a tie.
        """
        direction = np.sign(self.mixture[left] - self.mixture[right])
        sign_bits = np.outer([-1, 0, 1], direction)
        zero_bits = 1 - 2 * sign_bits**2
        logits = sign_bits @ self.kernel[0] + zero_bits @ self.kernel[1] + self.bias
        if_less, if_equal, if_greater = logits > 0
        if strict and if_less != if_greater:
            if_equal = np.False_
        if if_less == if_equal:
            relation, if_holds = ">", if_greater
        elif if_equal == if_greater:
            relation, if_holds = ">=", if_equal
        else:
            relation, if_holds = "==", if_equal
        if if_less == if_holds:
            return Logic.always(bool(if_holds))
        return Logic.of_atom(Atom(Quantity.of_pair(left, right), relation), bool(if_holds))


@dataclass(frozen=True)
class Output:
    """One output of a soft layer: its weights, and its logit for each row of a table.

    `never_tied` says which columns are known to have equalled no other in training.
    """

    registers: Registers
    logits: Callable[[np.ndarray], np.ndarray]
    never_tied: np.ndarray


def exact_form(layer: SoftLayer, evidence: Evidence) -> Exact:
    x = evidence.rows()
    # A verdict of 0 or 1 is what the sigmoid tends to.
    activation = None if layer.activation is keras.activations.sigmoid else layer.activation
    make_draft = partial(_draft, layer, x, evidence.importance)
    return evidence.revisable(layer, make_draft, width=x.shape[1], activation=activation)


def _outputs(layer: SoftLayer) -> list[Output]:
    mixture = to_numpy(layer.mixture())
    if layer.constants:
        mixture = mixture[:-1]  # the last operand is zero, and no column
    mixtures = np.split(mixture, layer.units, axis=1)
    kernels = np.split(ops.convert_to_numpy(layer.kernel), layer.units, axis=1)
    outputs = []
    for unit, bias in enumerate(ops.convert_to_numpy(layer.bias)):
        registers = Registers(mixtures[unit], kernels[unit], bias, layer.constants)
        outputs.append(Output(registers, partial(_logits, layer, unit), layer.never_tied()))
    return outputs


def _logits(layer: SoftLayer, unit: int, x: np.ndarray) -> np.ndarray:
    logits = np.empty(len(x))
    for start in range(0, len(x), _BATCH):
        batch = ops.convert_to_tensor(x[start : start + _BATCH], x.dtype.name)
        logits[start : start + _BATCH] = to_numpy(layer.logits(batch)[:, unit])
    return logits


def _draft(layer: SoftLayer, x: np.ndarray, importance: np.ndarray | None) -> Rules | Scores:
    outputs = _outputs(layer)
    if layer.activation is keras.activations.sigmoid:
        return _rules(layer, outputs, x, importance)
    if layer.activation is keras.activations.linear and layer.units == 1:
        logits = outputs[0].logits(x)
        if logits.min() < 0 < logits.max():
            levels = _typical(logits[logits <= 0]), _typical(logits[logits > 0])
            return replace(_rules(layer, outputs, x, importance), levels=levels)
    return Scores(tuple(_value_rule(output, x) for output in outputs), x.shape[1])


def _rules(
    layer: SoftLayer, outputs: list[Output], x: np.ndarray, importance: np.ndarray | None
) -> Rules:
    names = columns(x.shape[1])
    rules = tuple(_verdict_rule(output, x, importance) for output in outputs)
    remarks, guesses = {}, {}
    for unit, (output, rule) in enumerate(zip(outputs, rules, strict=True)):
        if layer.constants:
            guesses[unit] = [atom for atom in rule.atoms if atom.is_a_guess(list(x.T))]
        if pairs := _unexercised_pairs(output, x, rule):
            omitted = ", and ".join(f"x{left} with x{right}" for left, right in pairs)
            remarks[unit] = (
                f"The layer '{layer.name}' also compares {omitted}, but `x` has them in one order "
                f"only. Its exact form, {str(rule.formula(names)):.200}, leaves that out. If the "
                "other order can occur, harden on rows that have it."
            )
    operands = tuple(output.registers.pairs() for output in outputs)
    return Rules(rules, operands, x.shape[1], layer.constants, remarks=remarks, guesses=guesses)


def _typical(logits: np.ndarray) -> float:
    return float(f"{np.median(logits):.3g}")


@dataclass(frozen=True)
class _Sample:
    """Rows, with the soft layer's logits and how much each row counts."""

    x: np.ndarray
    logits: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(x: np.ndarray, logits: np.ndarray, importance: np.ndarray | None = None) -> "_Sample":
        """Rows count for less where the layer hesitates. Their weights have a mean of 1."""
        weights = np.abs(np.tanh(logits / 2)) * (1.0 if importance is None else importance)
        return _Sample(x, logits, weights * (len(x) / max(weights.sum(), 1e-30)))

    def plus(self, other: "_Sample") -> "_Sample":
        return _Sample(
            np.concatenate([self.x, other.x]),
            np.concatenate([self.logits, other.logits]),
            np.concatenate([self.weights, other.weights]),
        )

    def disagreement(self, rule: Logic | Vote) -> float:
        wrong = rule.holds(list(self.x.T)) != (self.logits > 0)
        return float(self.weights[wrong].sum()) / len(self.x)

    def may_replace(self, new: Logic, old: Logic) -> bool:
        """Whether `new` turns only a few verdicts, of which the layer is unsure."""
        turned = new.holds(list(self.x.T)) != old.holds(list(self.x.T))
        is_sure = np.abs(self.logits) > _SURE
        return bool(turned.mean() <= _WITHOUT_MARGINS and not (turned & is_sure).any())

    def far_better(self, longer: Logic | Vote, shorter: Logic | Vote) -> bool:
        return self.disagreement(longer) < self.disagreement(shorter) / _FAR_BETTER

    def closest_rule(self, pairs: list[Pair], constants: bool, vote_size: int) -> Logic | Vote:
        """A short formula, unless a long one is flawless or a vote agrees far better."""
        columns = list(self.x.T)
        search = partial(find_logic, columns, self.logits > 0, self.weights, pairs)
        logic = search(constants=constants)
        if self.disagreement(logic) <= _WITHOUT_A_VOTE:
            return logic
        longer = search(constants=constants, is_long=True)
        if self.disagreement(longer) <= _WITHOUT_A_VOTE and self.far_better(longer, logic):
            return longer
        vote = find_vote(
            columns, self.logits, pairs, vote_size, constants=constants, signs_only=True
        )
        return vote if self.far_better(vote, logic) else logic


def _verdict_rule(output: Output, x: np.ndarray, importance: np.ndarray | None) -> Logic | Vote:
    """The plainest rule for `logit > 0` that agrees with it on `x`."""
    registers, pairs = output.registers, output.registers.pairs()
    seen = _Sample.of(x, output.logits(x), importance)
    ties = _ties(output, x)
    match pairs:
        case [(left, int(right))] if not registers.constants:
            has_ties = (x[:, left] == x[:, right]).any()
            has_learned_that_ties_hold = (ties.weights * ties.logits > 0).any()
            is_strict = not has_ties and not has_learned_that_ties_hold
            plain = registers.read_off(left, right, strict=is_strict)
            if seen.disagreement(plain) <= _WITHOUT_MARGINS:
                return plain

    with_ties = seen.plus(ties)
    rule = with_ties.closest_rule(pairs, registers.constants, _SHORT_VOTE)
    if seen.disagreement(rule) <= _WITHOUT_MARGINS:
        if isinstance(rule, Vote):
            return rule
        return _with_rounder_constants(_with_lone_columns(rule, seen), seen)

    # Noisy operands need margins, and those must match the soft layer away from `x` too.
    made_up = _recombined(x, seen.logits > 0)
    logits = np.concatenate([seen.logits, output.logits(made_up)])
    wide = _Sample.of(np.concatenate([x, made_up]), logits)
    with_margins = wide.closest_rule(pairs, constants=True, vote_size=_LONG_VOTE)
    is_worth_it = seen.far_better(with_margins, rule) and wide.far_better(with_margins, rule)
    return with_margins if is_worth_it else rule


def _with_lone_columns(rule: Logic, seen: _Sample) -> Logic:
    """`a > 900` in place of `a - b > 900`, where `b` is too small to have been learned."""
    pairs: list[Pair] = []
    for atom, (left, right) in zip(rule.atoms, rule.pairs, strict=True):
        if right is not None and atom.constant != 0:
            pairs += [(left, None), (right, None)]
        else:
            pairs.append((left, right))
    if pairs == list(rule.pairs):
        return rule
    lone = find_logic(list(seen.x.T), seen.logits > 0, seen.weights, pairs, constants=True)
    return lone if len(lone.atoms) <= len(rule.atoms) and seen.may_replace(lone, rule) else rule


def _with_rounder_constants(rule: Logic, seen: _Sample) -> Logic:
    """Shortens each long constant, as far as the layer is unsure of it."""
    for atom in rule.atoms:
        if not atom.is_a_guess(list(seen.x.T)):
            continue
        for number in roundings(atom.constant):
            constant = int(number) if number.denominator == 1 else float(number)
            rounder = rule.replaced(atom, replace(atom, constant=constant))
            if seen.may_replace(rounder, rule):
                rule = rounder
                break
    return rule


def _value_rule(output: Output, x: np.ndarray) -> Vote:
    """A step function for the logit itself, for activations other than the sigmoid."""
    columns, logits, pairs = list(x.T), output.logits(x), output.registers.pairs()
    for constants in (output.registers.constants, True):
        vote = find_vote(columns, logits, pairs, _LONG_VOTE, constants=constants, signs_only=False)
        unexplained = np.var(vote.logits(columns) - logits)
        if unexplained <= np.var(logits) / _FAR_BETTER:
            break
    return vote


def _unexercised_pairs(output: Output, x: np.ndarray, rule: Logic | Vote) -> list[Pair]:
    """Pairs that the rule omits, since `x` has them in one order, though the other one matters."""
    compared = {atom.quantity.pair for atom in rule.atoms}
    in_rule = {column for pair in compared for column in pair}
    rows = x[np.random.default_rng(0).integers(len(x), size=_PROBE_ROWS)]
    says = rule.holds(list(rows.T))
    found: list[Pair] = []
    for left, right in output.registers.pairs():
        if right is None or (left in in_rule and right in in_rule):
            continue
        if (x[:, left] < x[:, right]).any() and (x[:, left] > x[:, right]).any():
            continue
        # Reverses the order by moving a column that the rule does not read.
        free, fixed = (right, left) if left in in_rule else (left, right)
        logits = output.logits(_mirrored(rows, free, around=fixed))
        if np.mean((np.abs(logits) > _SURE) & ((logits > 0) != says)) > _MATTERS:
            found.append((left, right))
    return found


def _mirrored(x: np.ndarray, column: int, around: int) -> np.ndarray:
    mirrored = x.copy()
    with np.errstate(over="ignore"):
        mirrored[:, column] = x[:, around] + (x[:, around] - x[:, column])
    return mirrored


def _ties(output: Output, x: np.ndarray) -> _Sample:
    """Rows in which one operand is set to the other. They count where the layer is sure of them.

    Its verdict on a tie that training never met is an accident, however sure, and is left out.
    """
    rng, parts = np.random.default_rng(0), [x[:0]]
    for left, right in output.registers.pairs():
        if right is not None and not output.never_tied[[left, right]].any():
            rows = x[rng.integers(len(x), size=_TIES_PER_PAIR)]
            rows[:, left] = rows[:, right]
            parts.append(rows)
    ties = np.concatenate(parts)
    logits = output.logits(ties)
    return _Sample(ties, logits, _TIE_WEIGHT * (np.abs(logits) > _SURE))


def _recombined(x: np.ndarray, verdicts: np.ndarray) -> np.ndarray:
    """Rows of either verdict equally, with up to half of their values taken from other rows."""
    rng = np.random.default_rng(0)
    chance = 1 / np.where(verdicts, verdicts.sum(), (~verdicts).sum())
    rows = x[rng.choice(len(x), _RECOMBINED_ROWS, p=chance / chance.sum())]
    swapped = rng.random(rows.shape) < rng.uniform(0, 0.5, (len(rows), 1))
    donors = x[rng.integers(len(x), size=len(rows))]
    return np.where(swapped, donors, rows)


def _heaviest_columns(weights: np.ndarray) -> list[int]:
    """The column with the most weight, and the next if it comes close."""
    first, *rest = np.argsort(-weights)[:2].tolist()
    return [first, *(i for i in rest if weights[i] > _RUNNER_UP * abs(weights[first]))]
