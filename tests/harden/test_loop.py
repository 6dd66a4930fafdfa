"""Hardened loops: their masks, sequences of no items, and what their labels have not decided."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import sympy
from helpers import cell_of, numpy, tensorflow_only
from keras import layers, ops
from programs import LOOP, larger, model_with, written
from running import FAILED, in_c, in_python

from keras_nsr import NAU, Exact, NAUCell, NSRSelectCell, explain, harden
from keras_nsr._core.domain import Bound, Domain, Span
from keras_nsr.harden.loop import ExactRNN

A, B = sympy.symbols("x:2")
PAD = -99
ITEMS = np.random.default_rng(0).integers(1, 10, (40, 6, 1))
ROW = [-4, -1, -7]
SUMS = np.cumsum(ROW)


def padded(*rows):
    return np.array(rows, "float64")[..., None]


PADDED = padded([*ROW, PAD, PAD], [PAD, PAD, *ROW], [ROW[0], PAD, ROW[1], PAD, ROW[2]])


def total():
    return NAUCell(1, unit=Exact.of([A + B], 2))


def least():
    return NSRSelectCell(Exact.of([B < A], 2), select=True)


def sums(**options):
    return layers.RNN(total(), return_sequences=True, **options)


def masked(function, x=ITEMS, batch_size=None):
    """The hardened model of `function`, behind `Masking`."""
    inputs = keras.Input((None, 1), batch_size)
    return harden(keras.Model(inputs, function(layers.Masking(PAD)(inputs))), x)


def values(result):
    return numpy(result).ravel().tolist()


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def both_ways(x):
    return layers.Bidirectional(sums(), merge_mode="sum")(x)


BOTH_WAYS = SUMS + np.cumsum(ROW[::-1])[::-1]
AFTER_A_LOOP = {
    "loop": (lambda x: layers.RNN(total())(sums()(x)), sum(SUMS)),
    "backwards": (lambda x: layers.RNN(total())(sums(go_backwards=True)(x)), -7 - 8 - 12),
    "both ways": (lambda x: layers.RNN(total())(both_ways(x)), sum(BOTH_WAYS)),
    "stacked": (
        lambda x: layers.RNN(total())(layers.RNN([total(), least()], return_sequences=True)(x)),
        sum(np.minimum.accumulate(SUMS)),
    ),
    "nested": (lambda x: layers.RNN(total())(keras.Sequential([sums()])(x)), sum(SUMS)),
    "arithmetic": (lambda x: layers.RNN(total())(sums()(x)[..., :1] + 1), sum(SUMS + 1)),
    "average": (lambda x: layers.GlobalAveragePooling1D()(sums()(x)), np.mean(SUMS)),
    "maximum": (lambda x: layers.GlobalMaxPooling1D()(both_ways(x)), max(BOTH_WAYS)),
    "sum": (lambda x: ops.sum(sums()(x), axis=1), sum(SUMS)),
    "first step": (lambda x: sums()(x)[:, 0], SUMS[0]),
    "lambda": (lambda x: layers.Lambda(lambda h: ops.max(h, axis=1))(sums()(x)), max(SUMS)),
}


@pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
@pytest.mark.parametrize("name", AFTER_A_LOOP)
def test_padding_does_not_count_after_a_loop(name, tmp_path):
    function, expected = AFTER_A_LOOP[name]
    exact = masked(function, PADDED)
    assert values(exact(PADDED)) == values(reloaded(exact, tmp_path)(PADDED)) == [expected] * 3


class TwoLoops(keras.Model):
    def __init__(self):
        super().__init__()
        self.masking, self.first, self.second = layers.Masking(PAD), sums(), layers.RNN(total())

    def call(self, x):
        return self.second(self.first(self.masking(x)))


@pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
def test_nor_does_it_in_a_subclassed_model():
    model = TwoLoops()
    model(PADDED)
    assert values(harden(model, PADDED).predict(PADDED, verbose=0)) == [sum(SUMS)] * 3


def test_what_cannot_skip_padding_refuses_it():
    exact = masked(lambda x: ops.mean(sums()(x), axis=1))
    assert values(exact(padded(ROW))) == [np.mean(SUMS)]
    with pytest.raises(ValueError, match="would depend on its padding"):
        exact(PADDED)


@pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
@pytest.mark.parametrize("has_labels", [False, True])
def test_a_second_loop_is_revised_on_the_real_steps(has_labels):
    x = ITEMS.copy()
    x[::2, 3:] = PAD
    y = ((x * (x != PAD)).cumsum(axis=1) * (x != PAD)).sum(axis=1)
    cell = NAUCell(1)
    model = keras.Sequential(
        [keras.Input((None, 1)), layers.Masking(PAD), sums(), layers.RNN(cell)]
    )
    cell.unit.kernel.assign([[0.999], [1.0002]])
    exact = harden(model, x, y if has_labels else None)
    assert values(exact(PADDED * np.where(PADDED == PAD, 1, 10**9))) == [sum(SUMS) * 10**9] * 3
    assert in_python(exact)([PAD, *ROW, PAD]) == sum(SUMS)


def test_an_initial_state_does_not_lose_the_mask():
    inputs = [keras.Input((None, 1)), keras.Input((1,))]
    cell = NAUCell(1, unit=Exact.of([A + B + 1], 2))
    outputs = layers.RNN(cell)(layers.Masking(PAD)(inputs[0]), initial_state=inputs[1])
    exact = harden(keras.Model(inputs, outputs), [ITEMS, ITEMS[:, 0]])
    assert values(exact([padded([5, PAD], [PAD, PAD]), np.full((2, 1), 100.0)])) == [106, 100]


class Lowest(keras.Layer):
    """A cell of the user's, whose output is its second state."""

    state_size = [1, 1]

    def __init__(self):
        super().__init__()
        self.same = NAU(1, kernel_initializer="ones")

    def get_initial_state(self, batch_size):
        return [ops.zeros((batch_size, 1)), ops.full((batch_size, 1), 1000.0)]

    def call(self, item, states):
        lowest = ops.minimum(states[1], self.same(item))
        return lowest, [states[0] + 1, lowest]


def program_minimum():
    least = written(LOOP, r2=({"r2": 1, "x0": -1}, {"x0": 1}, {"r2": 1}, {"x0": 1}))
    return model_with(least, LOOP).layers[0].cell


@pytest.mark.parametrize("cell", [least, program_minimum, Lowest, lambda: [least(), least()]])
def test_no_items_have_no_minimum(cell):
    exact = masked(layers.RNN(cell()))
    assert values(exact(PADDED)) == [min(ROW)] * 3
    for nothing in (padded([1, 2], [PAD, PAD]), np.zeros((2, 0, 1))):
        with pytest.raises(ValueError, match="needs at least one item"):
            exact(nothing)


def test_an_empty_row_in_the_data_is_reported_and_does_not_stop_hardening():
    with pytest.warns(UserWarning, match="needs at least one item"):
        exact = masked(layers.RNN(least()), padded([3, 1], [PAD, PAD]))
    assert values(exact(padded([2, 5]))) == [2]


def test_no_items_have_a_sum_and_no_steps():
    nothing = np.zeros((2, 0, 1))
    assert values(masked(layers.RNN(total()))(nothing)) == [0, 0]
    assert tuple(masked(sums())(nothing).shape) == (2, 0, 1)
    plain = harden(keras.Sequential([keras.Input((None, 1)), layers.RNN(total())]), ITEMS)
    assert values(plain(nothing)) == [0, 0]


@pytest.mark.exhaustive
def test_a_stateful_loop_keeps_its_answer_over_a_call_of_only_padding():
    exact = masked(layers.RNN(least(), stateful=True), batch_size=1)
    with pytest.raises(ValueError, match="needs at least one item"):
        exact(padded([PAD, PAD]))
    found = [values(exact(padded(items))) for items in ([5, 3], [PAD, PAD], [PAD, 4])]
    assert found == [[3], [3], [3]]


EVEN_AND_POSITIVE = Domain((Span(2, step=2),), (Bound(0, 0.0, is_upper=False),))


def limited(*before, domain=EVEN_AND_POSITIVE, **options):
    cell = cell_of([A + B], [sympy.S.Zero], features=1)
    cell.routine = replace(cell.routine, domain=domain)
    loop = ExactRNN(cell, name="loop", **options)
    return keras.Sequential([keras.Input((None, 1)), *before, loop])


@pytest.mark.parametrize("backwards", [False, True])
def test_undecided_sequences_are_refused_with_the_cure(backwards, tmp_path):
    model = reloaded(limited(layers.Masking(PAD), go_backwards=backwards), tmp_path)
    assert values(model(padded([1, PAD, 2], [PAD, 3, 4]))) == [3, 7]
    with pytest.raises(ValueError, match="row 1 is undecided.*2, 4 and so on.*several lengths"):
        model(padded([1, 2, PAD, PAD], [1, 2, 3, PAD]))
    with pytest.raises(ValueError, match="an item below 0.*such numbers"):
        model(padded([1, -2]))


def test_steps_on_the_way_to_a_decided_length_are_no_numbers():
    model = limited(return_sequences=True)
    np.testing.assert_equal(values(model(padded([1, 2, 3, 4]))), [np.nan, 3, np.nan, 10])
    assert in_python(model)([1, 2]) is FAILED


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("spans", [(Span(2, step=2),), (Span(2, 2), Span(4, 4)), (Span(2, 4, 2),)])
def test_printed_source_refuses_the_same(is_masked, spans):
    domain = Domain(spans, EVEN_AND_POSITIVE.bounds)
    masking, padding = [layers.Masking(PAD)] * is_masked, [PAD] * is_masked
    model = limited(*masking, Exact.of([A - 1], 1), domain=domain)
    python, c = in_python(model), in_c(model)
    for items, expected in [([2, 3], 3), ([2, 3, 4], FAILED), ([2] * 4, 4), ([2, 0], FAILED)]:
        items = [*items, *padding]
        assert python(items) == c(items, len(items)) == expected


def test_explain_says_what_is_refused():
    assert repr(explain(limited(), ["x"])).splitlines()[-1] == (
        "# 'loop' refuses any number of items but 2, 4 and so on, and an item with x < 0"
    )


@tensorflow_only
def test_an_export_refuses_too(tmp_path):
    import tensorflow as tf

    limited(layers.Masking(PAD)).export(tmp_path / "limited", verbose=False)
    masked(lambda x: layers.RNN(least())(sums()(x))).export(tmp_path / "least", verbose=False)
    first, second = (tf.saved_model.load(tmp_path / name) for name in ("limited", "least"))
    assert values(first.serve(padded([1, PAD, 2]).astype("float32"))) == [3]
    assert values(second.serve(PADDED)) == [min(SUMS)] * 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="undecided_at_its_length"):
        first.serve(padded([1, 2, 3]).astype("float32"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs_at_least_one_item"):
        second.serve(padded([PAD, PAD]))


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="its loops are never compiled")
def test_a_compiled_loop_gives_nan_for_what_it_would_refuse():
    model = limited(layers.Masking(PAD))
    model.compile(jit_compile=True)
    x = padded([1, 2, PAD], [1, 2, 3], [1, -2, PAD])
    # Keras's own `predict` compiles on JAX too, after an eager call on the first batch.
    found = keras.Model.predict(model, x, batch_size=1, verbose=0)
    np.testing.assert_equal(values(found), [3, np.nan, np.nan])


def learned(program, **options):
    """A soft model as training leaves it, with its numbers a little off."""
    jitter = 1 + 1e-4 * np.random.default_rng(0).random(program.shape)
    model = model_with(program * jitter, LOOP, return_sequences=False, **options)
    model.layers[0].cell.pace.assign(largest_step=0.001)
    return model


def test_a_maximum_of_positive_numbers_starts_at_the_first_item():
    maximum = written(LOOP, r2=larger({"r2": 1}, {"x0": 1}))
    for y in (None, ITEMS.max(axis=1)):
        assert values(harden(learned(maximum), ITEMS, y)(padded(ROW))) == [max(ROW)]
    as_written = harden(model_with(maximum, LOOP, return_sequences=False), ITEMS)
    assert values(as_written(padded(ROW))) == [0]


def test_a_rival_is_found_after_the_soft_model_was_saved(tmp_path):
    step = {"r2": 1, "x0": 1, "one": 1}
    exact = harden(reloaded(learned(written(LOOP, r2=({}, step, step))), tmp_path), ITEMS)
    assert values(exact(padded([10**9] * 6))) == [6 * 10**9 + 6]
    with pytest.raises(ValueError, match="number of items is 6"):
        exact.predict(padded([1] * 7), verbose=0)


def test_steps_without_weight_have_no_labels():
    step = {"r2": -1, "x0": -1}
    model = model_with(written(LOOP, r2=({}, step, step)), LOOP)
    model.layers[0].cell.pace.assign(largest_step=0.001)
    y, weights = numpy(model(ITEMS)), np.tile([0, 0, 0, 0, 0, 1.0], (len(ITEMS), 1))
    assert values(harden(model, ITEMS, y)(padded(ROW))) == [4, -3, 10]
    exact = harden(model, ITEMS, y, sample_weight=weights)
    np.testing.assert_equal(values(exact(padded(ROW[:2]))), [np.nan, -3])
    with pytest.raises(ValueError, match="undecided at its length"):
        exact(padded(ROW))


@pytest.mark.parametrize(
    ("weights", "decided"), [([1, 1], [4, 5, 7]), ([-1, -1], [4]), ([0.2, 1], [5])]
)
def test_an_arithmetic_cell_has_the_same_rivals(weights, decided):
    cell = NAUCell(1)
    model = keras.Sequential([keras.Input((None, 1)), layers.RNN(cell)])
    cell.unit.kernel.assign(np.array(weights, "float32")[:, None])
    domain = harden(model, ITEMS[:, : decided[0]]).layers[0].domain
    assert [length for length in (4, 5, 7) if domain.has_length(length)] == decided


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("cell", ["arithmetic", "program"])
def test_an_overflow_is_an_error_or_nan_on_every_backend(cell, sign):
    doubling = {"x0": 1, "r2": 2}
    program = model_with(written(LOOP, r2=({}, doubling, doubling)), LOOP).layers[0].cell
    steps = {"arithmetic": NAUCell(1, unit=Exact.of([A + 4096 * B], 2)), "program": program}
    model = keras.Sequential([keras.Input((None, 1), dtype="int64"), layers.RNN(steps[cell])])
    exact = harden(model, ITEMS[:, :2])
    for items in ([2**53 - 1, 1], [2**53 + 1, 0]):
        try:
            assert np.isnan(numpy(exact(sign * np.array([items])[..., None]))).all()
        except ValueError as error:
            assert "overflows" in str(error) or "would be rounded" in str(error)


def running_sum(*after):
    cell = cell_of([A + B], [sympy.S.Zero], features=1, whole=True, dtype="float64")
    loop = layers.RNN(cell, return_sequences=True, dtype="float64")
    model = keras.Sequential([keras.Input((None, 1), dtype="float64"), loop, *after])
    return harden(model, np.ones((2, 3, 1)))


def test_a_long_call_shows_a_users_layer_the_length():
    exact = running_sum(layers.Lambda(lambda x: keras.ops.sum(x, axis=1) / (x.shape[1] or 1)))
    for length in (49, 50, 60):
        assert numpy(exact(np.ones((1, length, 1)))).item() == (length + 1) / 2


@tensorflow_only
def test_a_nan_in_one_row_of_a_long_call_hides_no_overflow_in_another():
    x = np.full((2, 60, 1), 2.0**50)
    x[0, 0] = np.nan
    with pytest.raises(ValueError, match="row 1 overflows"):
        running_sum()(x)
