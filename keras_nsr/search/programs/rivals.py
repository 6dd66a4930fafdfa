"""The sequences on which the labels have decided a loop.

A rival is a rule that is about as short as the loop, and gives all of its labels. Where a rival
gives another answer, the data has not decided. Labels at a single length leave room for many:

| The loop, learned on six items | A rival |
|---|---|
| The sum, plus 6 | The sum, plus 1 for each item |
| The sum, divided by 6 | The mean |
| An alternating sum that ends on a minus | One that begins on a plus |
| The fourth item from the end | The third item |
| Whether the ones are odd in number | Whether the zeros are |

A sum, a count or a maximum has none, as every other reading of it is the same function.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, product
from typing import TypeAlias

import numpy as np

from keras_nsr._core.domain import Bound, Domain, Span
from keras_nsr.search.programs.layout import CONSTANT, START, without_dead_code
from keras_nsr.search.programs.plainness import is_as_plain, with_a_constant_moved
from keras_nsr.search.programs.probing import (
    FAR,
    Sequences,
    agree,
    directions,
    outputs,
    period,
    unshown_sides,
)

# From sequences of one length, `(rows, steps, features)`, to the answers after their last items.
Rule: TypeAlias = Callable[[np.ndarray], np.ndarray]

_PROBE_ROWS = 200
_REACH = 12  # lengths that are probed on either side of the labelled ones
_FEW = 3  # items, which a rule may well name one by one
_NEAR = 0.25  # of what one more step adds


def decided(program: np.ndarray, shown: Sequences, validated: Sequence[int] = ()) -> Domain:
    """The sequences on which no rival of the loop gives another answer.

    The loop is known to have given other labels too, at the `validated` lengths.
    """
    program = without_dead_code(program, shown.layout)
    return Domain(_spans(program, shown.with_lengths(validated)), _bounds(program, shown))


def _spans(program: np.ndarray, shown: Sequences) -> tuple[Span, ...]:
    labelled = shown.lengths
    if len(labelled) == 1 and _is_tuned_to_its_length(program, shown):
        return _runs(labelled)
    disputed = _disputed_lengths(program, shown)
    clock = period(program, shown)
    if clock > 1 and len(labelled) > 1 and _is_patched(program, shown, clock):
        return _runs(labelled)
    # The shortest stride at which the labelled lengths can be carried on without a dispute.
    for stride in range(clock, max(clock, _REACH // 2) + 1, clock):
        phases = {length % stride for length in labelled}
        too_short = max((length for length in disputed if length % stride in phases), default=0)
        if too_short > labelled[0]:
            continue
        if len(phases) == stride:
            return (Span(too_short + 1),)
        firsts = range(too_short + 1, too_short + 1 + stride)
        return tuple(Span(first, None, stride) for first in firsts if first % stride in phases)
    return _runs(labelled)


def _is_patched(program: np.ndarray, shown: Sequences, clock: int) -> bool:
    """Whether a phase of its clock has one labelled length, which alone leaves that phase open.

    A loop can treat each phase in its own way, so labels in the others say nothing of this one.
    """
    phases = [length % clock for length in shown.lengths]
    for length in shown.lengths:
        if phases.count(length % clock) == 1 and length > _window(shown):
            is_labelled = shown.labelled & (np.arange(shown.labelled.shape[1]) == length - 1)
            alone = Sequences.of(shown.layout, shown.items, is_labelled)
            disputed = _disputed_lengths(program, alone) if alone else ()
            if any(other > length and (other - length) % clock == 0 for other in disputed):
                return True
    return False


def _runs(labelled: list[int]) -> tuple[Span, ...]:
    """Exactly these lengths."""
    groups = groupby(enumerate(labelled), key=lambda pair: pair[1] - pair[0])
    runs = [[length for _, length in group] for _, group in groups]
    return tuple(Span(run[0], run[-1]) for run in runs)


def _disputed_lengths(program: np.ndarray, shown: Sequences) -> set[int]:
    labelled = shown.lengths
    shortest, longest = labelled[0], labelled[-1]
    # Labels before and after a step, once the earlier items are all real, show the step itself.
    if longest - 1 in labelled and longest > _window(shown):
        return set()

    own = partial(_last_answers, program, shown)
    drawn = shown.drawn(_PROBE_ROWS, longest + _REACH)
    known = [drawn[:, :length] for length in labelled]
    known += [shown.items[shown.labelled[:, length - 1], :length] for length in labelled]
    rivals = list(_other_readings(program, shown))
    for items in known:
        expected = own(items)
        rivals = [rival for rival in rivals if agree(expected, rival(items))]

    disputed = set()
    nearby = {*range(1, _REACH), *range(max(1, shortest - 2), shortest)}
    for length in nearby.union(range(longest, longest + _REACH + 1)).difference(labelled):
        expected = own(drawn[:, :length])
        if not all(agree(expected, rival(drawn[:, :length])) for rival in rivals):
            disputed.add(length)
    return disputed


def _window(shown: Sequences) -> int:
    """The most items that a short rule can take in at once, with no need of a loop."""
    layout = shown.layout
    with_spare_registers = layout.history + layout.registers - layout.units
    return max(layout.history + 1, min(_FEW, with_spare_registers))


def _last_answers(program: np.ndarray, shown: Sequences, items: np.ndarray) -> np.ndarray:
    return outputs(program[None], items, shown.layout)[0, :, -1]


def _other_readings(program: np.ndarray, shown: Sequences) -> Iterator[Rule]:
    """Rules that take about as long to state as the program. Most do not give its labels."""
    own = partial(_last_answers, program, shown)
    shortest, longest = shown.lengths[0], shown.lengths[-1]
    yield from _mirror_images(own, shown, has_constants=bool(program[:, :START, CONSTANT].any()))
    if longest <= _window(shown):
        yield lambda items: own(items[:, -longest:])
    if _ignores_the_end(own, shown):
        yield lambda items: own(items[:, :shortest])
    if _adds_its_length(program, shown):
        yield lambda items: own(items) + items.shape[1] - shortest
    edits = [without_dead_code(e, shown.layout) for e in with_a_constant_moved(program, shortest)]
    edits = [edit for edit in edits if is_as_plain(edit, program)]
    if edits:
        for edit in shown.alike(program, np.array(edits)):
            yield partial(_last_answers, edit, shown)


def _mirror_images(own: Rule, shown: Sequences, has_constants: bool) -> Iterator[Rule]:
    """The rule read from the other end, or with large and small numbers swapped."""
    both_ends = shown.pool.min(axis=0) + shown.pool.max(axis=0)

    def reflected(numbers: np.ndarray) -> np.ndarray:
        return both_ends - numbers

    def image(items: np.ndarray, order: int, before: Rule, after: Rule) -> np.ndarray:
        return after(own(before(items[:, ::order])))

    signs: list[Rule] = [np.positive, np.negative]
    maps = [*product(signs, signs), (reflected, signs[0])]
    if len(both_ends) == 1 and not has_constants:  # two reflections then leave no constant
        maps.append((reflected, reflected))
    _, *changes = product((1, -1), maps)  # the first changes nothing
    for order, (before, after) in changes:
        yield partial(image, order=order, before=before, after=after)


def _ignores_the_end(own: Rule, shown: Sequences) -> bool:
    """Whether so many last items have no say that the others may be counted from the start."""
    length = shown.lengths[0]
    ignored = max(2, length // 3)
    items = shown.drawn(_PROBE_ROWS, length)
    changed = items.copy()
    changed[:, -ignored:] = items[::-1, -ignored:]
    return length > ignored and agree(own(items), own(changed))


def _adds_its_length(program: np.ndarray, shown: Sequences) -> bool:
    """Whether constants that equal the length do nothing but move every answer by that much."""
    length, without = shown.lengths[0], program.copy()
    without[np.abs(program[..., CONSTANT]) == length, CONSTANT] = 0
    with_it, without_it = shown.few.answers(np.array([program, without]))
    return agree(with_it, without_it + length) or agree(with_it, without_it - length)


def _is_tuned_to_its_length(program: np.ndarray, shown: Sequences) -> bool:
    """Whether a number in it stands for the length, as the 6 of `sum/6` or `sum - 6*first` does.

    On even sequences, the answer then grows with each step, and passes a special value just at
    the labelled length: 0, 1 or the item.
    """
    (length,) = shown.lengths
    size = FAR * shown.size
    moves = directions(shown.layout.features)
    shapes = (np.ones(3 * length), np.arange(3 * length))  # level, and rising
    items = [sign * size * np.outer(*pair) for sign in (1, -1) for pair in product(shapes, moves)]
    (found,) = outputs(program[None], np.array(items), shown.layout)
    once, twice, thrice = (found[:, times * length - 1] for times in (1, 2, 3))
    with np.errstate(all="ignore"):
        growth = np.abs(twice - once)
        grows_evenly = np.abs(thrice - 2 * twice + once) < _NEAR * growth
        grows_evenly &= growth > np.abs(found).max(axis=1) / FAR
        gaps = np.abs(np.abs(once)[..., None] - [0, 1, size]).min(axis=-1)
        return bool((grows_evenly & (gaps < _NEAR * growth / length)).any())


def _bounds(program: np.ndarray, shown: Sequences) -> tuple[Bound, ...]:
    """They keep the items from a constant that no label depends on."""
    bounds = set()
    for direction, sign in unshown_sides(program, shown):
        for column in np.flatnonzero(direction).tolist():
            outermost = sign * (sign * shown.pool[:, column]).max()
            # Without a constant of its own, a program can only meet 0.
            meets_zero = not program[..., CONSTANT].any() and shown.layout.features == 1
            limit = 0.0 if meets_zero and sign * outermost < 0 else float(outermost)
            bounds.add(Bound(column, limit, is_upper=sign > 0))
    return tuple(sorted(bounds))
