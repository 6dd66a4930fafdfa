"""Refits and rounds the numbers in one layer's formulas."""

from dataclasses import replace

import numpy as np

from keras_nsr.harden.drafts import Constants, Entry
from keras_nsr.harden.revision.judge import Judge, Trial
from keras_nsr.search.regression import robust_fit
from keras_nsr.search.round_numbers import description_length

_MOST_REFITTED = 64  # numbers in one layer, as each costs a run of the model
_NEWTON_STEPS = 4  # one is enough unless the layer is in a loop, or a curve follows it
_NUDGE = 2.0**-7  # small beside a weight, and still seen in float32
# Adam leaves a weight within a few of its steps, of up to 0.01, from where it belongs.
_JITTER = 0.03
_JITTER_ALIKE = 20  # deviations that are all jitter are within this factor of each other
_JITTER_TOLERANCES = 10
_CONVERGED = 2e-4  # this near to two decimals, a weight has settled there


def refit(judge: Judge, trial: Trial, entry: Entry) -> Trial:
    """Fits the layer's numbers to the labels that they affect, with all verdicts as they are."""
    draft = trial.drafts[entry]
    if not isinstance(draft, Constants) or not draft.refit or draft.values.size > _MOST_REFITTED:
        return trial
    for _ in range(_NEWTON_STEPS):
        draft = trial.constants(entry)
        needs_fit = judge.has_labels and not trial.is_exact
        if judge.is_exhausted or (draft.is_whole and not needs_fit):
            break
        fitted = _newton_step(judge, trial, entry)
        if fitted is None or np.array_equal(fitted.values, draft.values):
            break
        new = judge.run({**trial.drafts, entry: fitted})
        is_simpler = description_length(fitted.values) < description_length(draft.values)
        if not (judge.is_better(new, trial) or (is_simpler and judge.is_as_good(new, trial))):
            break
        if not judge.has_labels:
            return new
        trial = snap(judge, new, [entry])
        if trial.constants(entry).is_whole:
            break
    return trial


def _newton_step(judge: Judge, trial: Trial, entry: Entry) -> Constants | None:
    """The roundest numbers that fit, were the model linear in them. `None`: they affect nothing."""
    draft = trial.constants(entry)
    if not len(trial.residuals):
        return None
    slopes = []
    for nudge in _NUDGE * np.eye(draft.values.size):
        nudged = draft.with_values(draft.values + nudge.reshape(draft.values.shape))
        residuals = judge.run({**trial.drafts, entry: nudged}, held=trial).residuals
        if residuals.shape != trial.residuals.shape:
            return None
        slopes.append((trial.residuals - residuals) / _NUDGE)
    design = np.stack(slopes, axis=1)
    affected = design.any(axis=1)
    if not affected.any():
        return None
    fit = robust_fit(design[affected], trial.residuals[affected], start=draft.values.ravel())
    reach = np.broadcast_to(np.inf if judge.has_labels else draft.reach, draft.values.shape)
    values, estimates = fit.rounded(max(judge.tolerance, trial.rounding), reach.ravel())
    shape = draft.values.shape
    return replace(draft, values=values.reshape(shape), estimates=estimates.reshape(shape))


def snap(judge: Judge, trial: Trial, entries: list[Entry]) -> Trial:
    """Makes whole, all at once, the numbers that are within reach of that, if it does no harm."""
    drafts = dict(trial.drafts)
    for entry in entries:
        draft = trial.constants(entry)
        whole = draft.values.round()
        values = np.where(np.abs(whole - draft.values) <= draft.reach, whole, draft.values)
        if not np.array_equal(values, draft.values):
            drafts[entry] = draft.with_values(values)
    if drafts == trial.drafts:
        return trial
    new = judge.run(drafts)
    return new if judge.is_as_good(new, trial) else trial


def drop_jitter(judge: Judge, trial: Trial, entry: Entry) -> Trial:
    """Makes an output's weights whole if they lie around whole numbers as training leaves them.

    That may move the output by several times the tolerance, so the user must be told.
    """
    draft = trial.constants(entry)
    jitters = [_is_jitter(draft, unit) for unit in range(draft.values.shape[1])]
    values = np.where(jitters, draft.values.round(), draft.values)
    if np.array_equal(values, draft.values):
        return trial
    new = judge.run({**trial.drafts, entry: draft.with_values(values)})
    return new if judge.growth(new, trial) <= _JITTER_TOLERANCES * judge.tolerance else trial


def drop_idle_biases(judge: Judge, trial: Trial, entry: Entry) -> Trial:
    """Drops a sum's constant if it is too small to have been learned, and has not settled.

    Beside numbers in the thousands, a bias of 13.2 is where training happened to leave it.
    """
    draft = trial.drafts[entry]
    if not isinstance(draft, Constants) or not draft.is_linear or not trial.inputs[entry]:
        return trial
    x = np.concatenate([call.reshape(-1, call.shape[-1]) for call in trial.inputs[entry]])
    if len(draft.values) == x.shape[1]:
        return trial
    bias, estimate = draft.values[-1], draft.estimates[-1]
    has_settled = np.abs(estimate - estimate.round()) <= _JITTER
    has_settled |= np.abs(estimate - estimate.round(2)) <= _CONVERGED
    blur = np.abs(x @ (draft.estimates - draft.values)[:-1]).mean(axis=0)
    is_idle = (bias != 0) & ~has_settled & (np.abs(bias) <= _JITTER_ALIKE * blur)
    if not is_idle.any():
        return trial
    values = np.vstack([draft.values[:-1], np.where(is_idle, 0.0, bias)])
    new = judge.run({**trial.drafts, entry: draft.with_values(values)})
    return new if judge.is_as_good(new, trial) else trial


def _is_jitter(draft: Constants, unit: int) -> bool:
    weights = draft.estimates[:, unit]
    deviations = np.abs(weights - weights.round())
    if deviations.max() > _JITTER or np.abs(weights - weights.round(2)).max() <= _CONVERGED:
        return False
    if not draft.is_linear:  # nobody means a factor such as `0.01*x + 0.99`
        return True
    second, first = np.sort([0.0, *deviations])[-2:]
    return first <= _JITTER_ALIKE * second
