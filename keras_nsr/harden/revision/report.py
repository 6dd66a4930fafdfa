"""What `harden` must tell the user about its result."""

from typing import Any

import numpy as np
import sympy
from keras import tree

from keras_nsr._core.symbols import columns
from keras_nsr.harden.drafts import REACH, Constants, Entry, Rules, Scores, routine_of
from keras_nsr.harden.labels import Finding, percent
from keras_nsr.routine.formulas import formula_of_node
from keras_nsr.routine.nodes import variables_in

_FAR = 0.1  # of the outputs' standard deviation: more than a trained soft layer's blur
# By a fraction's decimals: how near training must have come, for it to be no coincidence.
_NEAR = {1: 2e-3, 2: 1e-3, 3: 1e-5}
_NAMED_LAYERS = 4
# An NSR's threshold is rounded past up to this share of rows, if their probabilities are not sure.
_FEW, _SURE = 0.01, 0.88


def doubts(
    entries: list[Entry], soft_outputs: Any, exact_outputs: Any, finding: Finding | None
) -> list[str]:
    """The message for each warning that is due. There is a `finding` if there are labels."""
    entries = [entry for entry in entries if not entry.is_fixed]
    rules = [entry.draft for entry in entries if isinstance(entry.draft, Rules)]
    messages = [remark for draft in rules for remark in draft.remarks.values()]
    approximate = _named({entry: _approximate_terms(entry) for entry in entries})
    lacks_constants = any(not draft.constants for draft in rules)
    advice = " A comparison with a threshold needs `constants=True`." if lacks_constants else ""
    if finding is not None:
        if not finding.fits:
            terms = f" It is only approximate in {approximate}." if approximate else ""
            messages.append(
                f"The hardened model {finding.shortfall()}{terms} Check those labels, or train for "
                f"more steps or from more `starts`.{advice}"
            )
        return messages

    wrong = _disagreement(entries, soft_outputs, exact_outputs)
    if wrong.any():
        messages.append(
            f"The hardened model disagrees with the original on {percent(wrong.mean())} of `x` "
            f"({wrong.sum()} of {len(wrong)} rows). Pass the labels as `y`: the exact one may be "
            f"the right one. If not, train for more steps or from another seed.{advice}"
        )
    if approximate:
        messages.append(
            f"The hardened model is only approximate in {approximate}. Far from `x` it may be "
            "wrong. Pass the labels as `y`, to have that refitted and checked."
        )
    if jitter := _named({entry: _jitter_terms(entry) for entry in entries}):
        messages.append(
            f"The hardened model takes {jitter} for the noise of training, and rounds that away. "
            "Pass the labels as `y`, to have it checked."
        )
    return messages


def _named(terms: dict[Entry, list[sympy.Basic]]) -> str:
    """Such as "0.0037*x0 of the layer 'nau'", or nothing if there are no terms."""
    parts = [
        f"{', '.join(map(_text, found)):.200} of the layer '{entry.layer.name}'"
        for entry, found in terms.items()
        if found
    ]
    return ", and ".join(parts[:_NAMED_LAYERS])


def _text(term: sympy.Basic) -> str:
    return sympy.sstr(term, full_prec=False)  # `str` pads a lone number with zeros


def _approximate_terms(entry: Entry) -> list[sympy.Basic]:
    draft = entry.draft
    if isinstance(draft, Constants):
        return _terms(draft, entry.width, ~_are_settled(draft))
    if isinstance(draft, Rules):
        atoms = [atom for guesses in draft.guesses.values() for atom in guesses]
        return [atom.formula(columns(draft.width)) for atom in atoms]
    return []


def _jitter_terms(entry: Entry) -> list[sympy.Basic]:
    if entry.with_jitter is None or not isinstance(entry.draft, Constants):
        return []
    return _terms(entry.with_jitter, entry.width, entry.with_jitter.values != entry.draft.values)


def _are_settled(draft: Constants) -> np.ndarray:
    """Whether each number is whole, or a short decimal that training has come very near."""
    values = draft.values
    settled = values % 1 == 0
    is_leftover = np.abs(values - values.round()) < REACH
    for decimals, near in _NEAR.items():
        is_short = values.round(decimals) == values
        if decimals == max(_NEAR):
            is_short &= ~is_leftover
        settled |= is_short & (np.abs(values - draft.estimates) <= near)
    return settled


def _terms(draft: Constants, width: int, chosen: np.ndarray) -> list[sympy.Basic]:
    """The terms with the chosen numbers; of anything but a sum, the whole formulas."""
    if not chosen.any():
        return []
    if draft.is_linear:
        draft = draft.with_values(np.where(chosen, draft.values, 0.0))
    routine = routine_of(draft, width)
    symbols = {variable: sympy.Symbol(variable.name) for variable in variables_in(routine.nodes())}
    formulas = [formula_of_node(node, symbols) for node in routine.nodes()]
    if not draft.is_linear:
        return [formula for formula in formulas if formula.atoms(sympy.Float)]
    return [term for formula in formulas if formula != 0 for term in formula.as_ordered_terms()]


def _disagreement(entries: list[Entry], soft_outputs: Any, exact_outputs: Any) -> np.ndarray:
    """For each row of the output that agrees least, whether it disagrees."""
    score_counts = {len(entry.draft.votes) for entry in entries if isinstance(entry.draft, Scores)}
    per_output = []
    for soft, exact in zip(tree.flatten(soft_outputs), tree.flatten(exact_outputs), strict=True):
        if not isinstance(soft, np.ndarray):
            continue
        soft, values = soft.astype("float64"), np.ma.getdata(exact).astype("float64")
        agrees = _agrees(soft, values) | np.ma.getmaskarray(exact)
        if _are_classes(values, score_counts):
            same_class = soft.argmax(axis=-1) == values.argmax(axis=-1)
            agrees = (agrees.all(axis=-1) & _is_tied(values)) | same_class
        if not _are_near_a_threshold(soft, values, ~agrees):
            per_output.append(~agrees.reshape(len(agrees), -1).all(axis=1))
    return max(per_output, key=np.mean, default=np.zeros(1, bool))


def _are_near_a_threshold(soft: np.ndarray, exact: np.ndarray, differs: np.ndarray) -> bool:
    """Whether only a few verdicts differ, all of which the soft model was unsure of."""
    are_verdicts = np.isin(exact, (0, 1)).all()
    is_unsure = np.abs(soft - 0.5) < _SURE - 0.5
    return bool(are_verdicts and differs.mean() <= _FEW and is_unsure[differs].all())


def _are_classes(exact: np.ndarray, score_counts: set[int]) -> bool:
    """Whether the last axis holds one probability or one score for each class."""
    if exact.ndim < 2 or exact.shape[-1] < 2:
        return False
    are_shares = exact.min() >= 0 and np.allclose(exact.sum(axis=-1), 1, atol=1e-3)
    return bool(are_shares) or exact.shape[-1] in score_counts


def _is_tied(scores: np.ndarray) -> np.ndarray:
    return (scores == scores.max(axis=-1, keepdims=True)).sum(axis=-1) > 1


def _agrees(soft: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """For each entry: whether the values are close, or stand for one verdict."""
    with np.errstate(all="ignore"):
        size = np.abs(soft[np.isfinite(soft)]).max(initial=0)  # squares must not overflow
        spread = size * (np.std(soft[np.isfinite(soft)] / size) or 1.0) if size else 0.0
        is_close = (np.abs(soft - exact) <= _FAR * spread) | (soft == exact)
    is_close |= np.isnan(soft) & np.isnan(exact)
    levels = np.unique(exact)
    are_probabilities = min(soft.min(), levels[0]) >= 0 and max(soft.max(), levels[-1]) <= 1
    are_logits = len(levels) == 2 and levels[0] < 0 < levels[1]
    if are_probabilities:
        is_close |= (soft > 0.5) == (exact > 0.5)
    elif are_logits:
        is_close |= (soft > 0) == (exact > 0)
    return is_close
