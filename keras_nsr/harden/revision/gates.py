"""Refits a comparison to the verdicts that serve the whole model best."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keras_nsr.harden.drafts import Entry, Rules
from keras_nsr.harden.revision.judge import Flip, Judge, Trial
from keras_nsr.search.conditions.find import find_logic
from keras_nsr.search.conditions.logic import Atom, Logic, Quantity
from keras_nsr.search.conditions.vote import Vote
from keras_nsr.search.table import Pair

_PROBED_CALLS = 8  # steps of a loop, as each costs a run of the model
_REVIVED_PAIRS = 2
_NO_STAKE = 1e-9  # of the labels' spread
_INSISTENCE = 20  # times the weight of each row, for a rule that must make no mistake


@dataclass(frozen=True)
class Wishes:
    """The rows on which one output of a comparison matters, and what it should say there.

    Attributes:
        rows: By the index of a call to the layer, which of its rows these are.
        verdicts: The verdict that leaves the smaller error.
        weights: How much is at stake, with a mean of 1.
    """

    rows: dict[int, np.ndarray]
    verdicts: np.ndarray
    weights: np.ndarray

    def table(self, calls: list[np.ndarray]) -> np.ndarray:
        """These rows of a layer's inputs."""
        return np.concatenate([calls[call][rows] for call, rows in self.rows.items()])

    def mistakes(self, rule: Logic | Vote, x: np.ndarray) -> float:
        return float(self.weights[rule.holds(list(x.T)) != self.verdicts].sum())


def wishes_for(judge: Judge, trial: Trial, entry: Entry, unit: int) -> Wishes | None:
    """Reverses the verdicts, one call at a time, to see which rows gain by it.

    Returns:
        `None` if no row depends on the verdict, or the layer's rows are not the model's.
    """
    calls = trial.inputs[entry]
    probed = np.linspace(0, len(calls) - 1, min(len(calls), _PROBED_CALLS)).round().astype(int)
    rows, verdicts, stakes = {}, [], []
    for call in probed.tolist():
        shape = calls[call].shape[:-1]
        errors = trial.errors_at(shape)
        if errors is None:
            continue
        flipped = judge.run(trial.drafts, flip=Flip(entry, call, unit))
        gains = errors - flipped.errors_at(shape)
        matters = np.abs(gains) > max(_NO_STAKE, trial.rounding)
        matters &= np.isfinite(calls[call]).all(axis=-1)
        present = trial.verdicts[entry][call][:, unit].reshape(shape)
        rows[call] = matters
        verdicts.append((present ^ (gains > 0))[matters])
        stakes.append(np.abs(gains[matters]))
    if not sum(map(len, stakes)):
        return None
    weights = np.concatenate(stakes)
    weights = np.minimum(weights, np.median(weights))  # an outlier must not choose the rule
    return Wishes(rows, np.concatenate(verdicts), weights / weights.mean())


def refit_gate(judge: Judge, trial: Trial, entry: Entry) -> Trial:
    """Gives each output of the layer a better rule, or a shorter one that is as good."""
    if not isinstance(trial.drafts[entry], Rules):
        return trial
    for unit in range(len(trial.rules(entry).rules)):
        if not judge.is_exhausted:
            trial = _refit_rule(judge, trial, entry, unit)
    return trial


def _refit_rule(judge: Judge, trial: Trial, entry: Entry, unit: int) -> Trial:
    draft = trial.rules(entry)
    rule = draft.rules[unit]
    is_plain = rule_length(rule) <= 1
    if is_plain and (trial.is_exact or not judge.has_labels):
        return trial  # no rule is shorter, and nothing says that it is wrong
    if (wishes := wishes_for(judge, trial, entry, unit)) is None:
        return _plain_order(judge, trial, entry, unit) if judge.has_labels else trial
    x = wishes.table(trial.inputs[entry])
    mistakes = wishes.mistakes(rule, x)
    if len(rule.atoms) <= 1 and not mistakes and (is_plain or draft.constants):
        return trial  # it is right, and has no constant that the layer could not have meant
    constants = draft.constants or any(atom.constant for atom in rule.atoms)
    new_rule = rule_for(judge, wishes, x, draft.pairs[unit], constants)
    if wishes.mistakes(new_rule, x) > mistakes and not judge.has_labels:
        return trial  # a comparison that few rows need is no less real for that
    new = judge.run({**trial.drafts, entry: draft.with_rule(unit, new_rule, x)})
    is_simpler = rule_length(new_rule) < rule_length(rule)
    is_welcome = judge.is_better(new, trial) or (is_simpler and judge.is_as_good(new, trial))
    return new if is_welcome else trial


def _plain_order(judge: Judge, trial: Trial, entry: Entry, unit: int) -> Trial:
    """Where no row's verdict can be told, as in a graph: tries `>` and `<` on the main operands."""
    draft = trial.rules(entry)
    if trial.is_exact or not draft.pairs[unit] or not trial.inputs[entry]:
        return trial
    left, right = draft.pairs[unit][0]
    if right is None:
        return trial
    x = trial.inputs[entry][0].reshape(-1, draft.width)
    for quantity in (Quantity.of_pair(left, right), Quantity.of_pair(right, left)):
        revised = draft.with_rule(unit, Logic.of_atom(Atom(quantity, ">")), x)
        new = judge.run({**trial.drafts, entry: revised})
        if judge.is_better(new, trial):
            return new
    return trial


def revivals(trial: Trial, entry: Entry) -> Iterator[Rules]:
    """If an output always gives one verdict: plain comparisons of its operands, to start from."""
    draft = trial.drafts[entry]
    if not isinstance(draft, Rules) or not trial.inputs[entry]:
        return
    x = np.concatenate([call.reshape(-1, draft.width) for call in trial.inputs[entry]])
    verdicts = np.concatenate(trial.verdicts[entry])
    for unit in np.flatnonzero(verdicts.all(axis=0) | ~verdicts.any(axis=0)).tolist():
        for left, right in draft.pairs[unit][:_REVIVED_PAIRS]:
            constant = np.median(x[:, left]).item() if right is None else 0
            atom = Atom(Quantity.of_pair(left, right), ">", constant)
            yield draft.with_rule(unit, Logic.of_atom(atom), x)


def rule_for(
    judge: Judge, wishes: Wishes, x: np.ndarray, pairs: list[Pair], constants: bool
) -> Logic:
    """The shortest rule over `pairs` that grants the wishes; without constants, if that will do."""

    def search(weights: np.ndarray, constants: bool) -> Logic:
        return find_logic(list(x.T), wishes.verdicts, weights, pairs, constants=constants)

    rule = search(wishes.weights, constants=False)
    if constants and wishes.mistakes(rule, x) > judge.tolerance * len(x):
        rule = search(wishes.weights, constants=True)
    if judge.has_labels and 0 < wishes.mistakes(rule, x) < _INSISTENCE:
        # The search takes a few mistakes for noise, but a rule that makes none is the true one.
        strict = search(_INSISTENCE * wishes.weights, constants)
        if not wishes.mistakes(strict, x) and len(strict.atoms) <= len(rule.atoms):
            return strict
    return rule


def rule_length(rule: Logic | Vote) -> int:
    """The number of comparisons and of constants."""
    return sum(1 + (atom.constant != 0) for atom in rule.atoms)
