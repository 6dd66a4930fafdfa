"""`estimate_complexity` with `symbols=None`."""

import itertools
import pickle
import random
import re
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy
from hypothesis import given
from hypothesis import strategies as st

from keras_nsr import estimate_complexity, fit_complexity
from keras_nsr.mrcn.estimate.data import Orderings
from keras_nsr.mrcn.estimate.value_search import Found, Options, _law_of, designs, final_estimate
from keras_nsr.mrcn.estimate.value_training import STARTS, SideBySide, Trainer, _padded
from keras_nsr.mrcn.machine.wiring import Weights, Wiring
from keras_nsr.mrcn.program import rules
from keras_nsr.tasks.algorithms import ON_VALUES

n = sympy.Symbol("n")
pytestmark = pytest.mark.xdist_group("values")


def running_minimum(a):
    return list(itertools.accumulate(a, min))


@pytest.fixture(scope="module")
def learned():
    state = random.getstate()
    result = estimate_complexity(
        running_minimum, symbols=None, lengths=range(4, 8), seed=0, check_up_to=60
    )
    assert random.getstate() == state
    return result


def test_the_program_is_short_and_its_law_holds(learned):
    assert learned.is_law and learned.big_o == n and learned.checked_up_to == 60
    assert learned.program.states == 1 and "out moves →" in str(learned.program)
    assert all(learned.mean_steps[size] <= worst for size, worst in learned.steps.items())


@given(st.lists(st.integers() | st.floats(allow_nan=False) | st.fractions(), min_size=1))
def test_it_is_right_on_any_numbers(learned, items):
    assert learned.run(items) == running_minimum(items)


def test_numbers_of_mixed_types_are_compared_exactly(learned):
    items = [np.float64(2**63), np.uint64(2**63 - 1), Fraction(1, 3), Decimal("0.3333")]
    assert learned.run(items) == [2.0**63, 2**63 - 1, Fraction(1, 3), Decimal("0.3333")]


def test_it_saves_as_a_model_and_as_a_pickle(learned, tmp_path):
    items = [1e15, 1e15 + 1, 1e15 - 1, 7.0]
    learned.model.save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    assert numpy(model(np.array([[items]]))).tolist() == [running_minimum(items)]
    again = pickle.loads(pickle.dumps(learned))
    assert again.run(items) == running_minimum(items) and str(again.program) == str(learned.program)


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([1.0, np.nan], "NaN at index 1"),
        ([Decimal("NaN")], "NaN at index 0"),
        ([1, "2"], "'2' at index 1"),
        ([None], "None at index 0"),
        ([], "non-zero length"),
        (np.ma.array([1, 2], mask=[True, False]), "masked"),
    ],
)
def test_run_refuses_what_has_no_order(learned, items, cause):
    with pytest.raises(ValueError, match=cause):
        learned.run(items)


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda a: [sum(a)], {}, "not in its input.*ProgramCell"),
        (lambda a: [max(x, 0) for x in a], {}, "gave 0, which is not in its input"),
        (lambda a: [round(x) for x in a], {}, "not in its input"),
        (lambda a: sorted(a, key=abs), {}, "more than the order"),
        (lambda a: [random.choice(a)], {}, "not deterministic"),
        (lambda a: sorted(set(a)), {}, "depend on n only"),
        (max, {}, "list of numbers"),
        (sorted, {"units": 8}, "`units`.*needs `symbols`"),
        (sorted, {"read_heads": (1, 1)}, "read_heads"),
        (sorted, {"lengths": [20], "shorter": False}, "at most 8 items"),
        (sorted, {"lengths": [10**9]}, "limit"),
    ],
)
def test_bad_input_is_named_before_any_training(function, options, cause, monkeypatch):
    monkeypatch.delattr(Trainer, "trained")
    with pytest.raises((ValueError, TypeError), match=cause):
        estimate_complexity(function, symbols=None, seed=0, **options)


def bubble_sort(steps):
    """Written by hand: two heads, one cell apart, exchange unless they span the ring's ends."""
    wiring = Wiring((0,), 2, 0, 1)
    kernel = np.zeros((1, wiring.bits, wiring.decisions[-1].stop))
    kernel[0, -1, [2, 5]] = 1  # both move forward
    kernel[0, 0, [7, 8]] = 2  # each takes the other's value if the first is greater
    kernel[0, 3, [7, 8]] = -4  # but not if the second head is on the first cell
    kernel[0, -1, [7, 8]] = -1
    return rules.HardWeights(wiring, Weights(kernel, np.eye(3)[1:]), n, steps)


def scored(table, function=sorted, lengths=(4, 5, 6, 7), shorter=True, up_to=30):
    data = Orderings(function, 1, list(lengths), shorter, np.random.default_rng(0))
    return final_estimate(Found(table, True), 1, data, up_to, report=lambda text: None)


@pytest.fixture(scope="module")
def sort():
    return scored(bubble_sort(n**2))


def test_a_sort_gets_its_worst_and_its_mean_steps(sort):
    assert sort.formula == ((n - 1) ** 2).expand() and sort.is_law
    every = [sort.program.after(16, [p], 4).steps or 1 for p in itertools.permutations(range(4))]
    assert sort.mean_steps[4] == pytest.approx(np.mean(every), abs=0.3)
    assert "out1 gets out2  if out1 > out2 and out2 is not first" in str(sort.program)
    with pytest.raises(ValueError, match="limit is 16,777,216"):
        sort.run(range(5000))


def test_a_sort_that_fails_on_longer_lists_has_counts_and_no_law():
    result = scored(bubble_sort(7 * n))
    assert (result.is_law, result.program, result.failed_at) == (False, None, 9)
    assert "no law" in str(result) and "36 at n = 7" in str(result)
    assert result.run([3, 1, 2, 0]) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="fails at n = 9"):
        result.run(range(20))


@pytest.mark.parametrize(
    ("function", "lengths", "failed_at"),
    [
        (lambda a: sorted(a[:20]), (4, 5, 6, 7), 28),
        (lambda a: a if len(a) % 2 else sorted(a), (4, 6, 8), 5),
    ],
)
def test_the_checks_see_a_shorter_answer_and_a_gap_in_the_lengths(function, lengths, failed_at):
    result = scored(bubble_sort(n**2), function, lengths, shorter=False)
    assert not result.is_law and result.checked_up_to < result.failed_at == failed_at


def test_lengths_that_were_never_tried_are_not_vouched_for():
    result = scored(bubble_sort(n**2), shorter=False, up_to=0)
    assert not result.is_law
    with pytest.raises(ValueError, match="fewer than 4 items"):
        result.run([2, 1])


@pytest.mark.parametrize("budget", [n**2, sympy.Max(n, n**2 // 2) + 1])
def test_a_law_grows_no_faster_than_the_budget(budget):
    counts = dict(zip(range(4, 11), [7, 9, 11, 16, 19, 29, 33], strict=True))
    assert fit_complexity(list(counts), list(counts.values())).big_o == n**3
    assert _law_of(counts, budget).big_o == n**2


def test_a_wrong_table_is_not_learned():
    result = scored(replace(bubble_sort(n**2), steps=n))
    assert not result.learned and result.steps == {} and "not learned" in str(result)


@given(st.integers(0, 10**6))
def test_the_printed_clauses_hold_exactly_where_the_weights_choose(seed):
    rng, wiring = np.random.default_rng(seed), Wiring((1,), 1, 1, 1)
    kernel = rng.normal(size=(wiring.bits, 3)) * (rng.random((wiring.bits, 1)) < 0.4)
    cases = rules.cases_of(wiring, kernel)
    clauses = [rules.clauses_for(wiring, cases, choice) for choice in range(3)]
    for _ in range(20):
        signs = [np.sign(a - b) for a, b in itertools.combinations(rng.integers(3, size=3), 2)]
        answers = np.array([*signs, *rng.integers(2, size=2 * wiring.heads)])
        holding = [any(all(answers[i] in c[i] for i in c) for c in group) for group in clauses]
        assert np.flatnonzero(holding).tolist() == [(wiring.bits_for(answers) @ kernel).argmax()]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sort", "descending sort", "pool", "reverse"])
def test_the_defaults(name):
    function = ON_VALUES[name].function
    result = estimate_complexity(function, symbols=None, seed=10)
    items = np.random.default_rng(0).integers(-(10**15), 10**15, 1000).tolist()
    assert result.run(items) == function(items) and re.fullmatch(r"n(\*\*2)?", str(result.big_o))
    assert all(
        result.run(bits) == function(list(bits)) for bits in itertools.product((0, 1), repeat=9)
    )


@pytest.mark.slow
def test_one_head_learns_to_wait_for_another():
    result = estimate_complexity(ON_VALUES["interleave"].function, inputs=2, symbols=None, seed=10)
    assert result.run(range(0, 100, 2), range(1, 100, 2)) == list(range(100))


def test_with_max_steps_only_work_in_place_is_hurried():
    data = Orderings(sorted, 1, [4, 10], True, np.random.default_rng(0))
    allowed = designs(Options(None, None, None, False, max_steps=15), data)
    assert {(design.budget, design.share) for design in allowed} == {(n + 1, 1), (n**2, 0.15)}


def test_a_shared_loop_gives_a_start_the_loss_that_its_own_would():
    wiring, rng = Wiring((1,), 1, 1, 1), np.random.default_rng(0)
    starts = [wiring.start(rng) for _ in range(STARTS)]
    own, shared = SideBySide(wiring, 4), SideBySide(replace(wiring, states=2), 9)
    own.restart(starts)
    shared.restart([_padded(start, 2) for start in starts])
    x = rng.integers(3, size=(2, 1, 3), dtype="int32")
    inputs = [x, np.sort(x[:, 0]), np.array([[2, 3], [4, 4]], "int32")]
    np.testing.assert_allclose(numpy(shared(inputs)), numpy(own(inputs)), 1e-5)


def test_a_sort_that_is_too_slow_is_not_taken(monkeypatch):
    slow = bubble_sort(n**2).weights
    monkeypatch.setattr(Trainer, "trained", lambda self, design, starts: [slow])
    options = {"symbols": None, "lengths": [4, 5], "in_place": True, "updates": 1, "check_up_to": 0}
    assert estimate_complexity(sorted, max_steps=16, **options).steps == {4: 9, 5: 16}
    with pytest.warns(UserWarning, match="in the steps allowed"):
        assert not estimate_complexity(sorted, max_steps=15, **options).learned
