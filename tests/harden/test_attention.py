"""A look-up by `keras.layers.Attention`, before an NSR."""

import keras
import numpy as np
import pytest
from helpers import numpy
from keras import layers

import keras_nsr
from keras_nsr._core.numerics import widest_bits
from keras_nsr.harden.attention import PickingAttention

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")


def look_ups(rows, largest, sharpness=6.0):
    """A query, four values, their keys and a limit. The value that is asked for is a small one."""
    rng = np.random.default_rng(0)
    asked, values = rng.integers(4, size=rows), rng.integers(-largest, largest, (rows, 4, 1))
    values[np.arange(rows), asked, 0] = wanted = rng.integers(-10, 10, rows)
    keys, limit = np.tile(np.eye(4), (rows, 1, 1)), rng.integers(-10, 10, (rows, 1, 1))
    return [sharpness * np.eye(4)[asked, None], 1.0 * values, keys, 1.0 * limit], wanted


def model_with(head, **options):
    inputs = [keras.Input(shape) for shape in [(1, 4), (None, 1), (None, 4), (1, 1)]]
    found = layers.Attention(name="attention", **options)(inputs[:3])
    return keras.Model(inputs, head(layers.Concatenate()([found, inputs[3]])))


def first_column():
    unit = keras_nsr.NAU(1)
    unit.build((None, 2))
    unit.kernel.assign([[1.0], [0.0]])
    return unit


@pytest.mark.parametrize("use_scale", [False, True])
def test_large_rows_no_longer_leak_into_the_one_that_is_looked_up(use_scale, tmp_path):
    model, (x, wanted) = (
        model_with(keras_nsr.RedundantNSR(), use_scale=use_scale),
        look_ups(500, 10),
    )
    y = wanted[:, None, None] > x[3]
    model.compile("adam", "binary_crossentropy")
    keras_nsr.train(model, x, y, steps=300, verbose=0)
    keras_nsr.harden(model, x, y).save(tmp_path / "exact.keras")
    x, wanted = look_ups(500, 10**7)
    verdicts = numpy(keras.saving.load_model(tmp_path / "exact.keras")(x))
    np.testing.assert_array_equal(verdicts, wanted[:, None, None] > x[3])


def test_a_blend_stays_one():
    model, (x, _) = model_with(first_column()), look_ups(200, 10, sharpness=1.0)
    np.testing.assert_allclose(numpy(keras_nsr.harden(model, x)(x)), numpy(model(x)), atol=1e-5)


def test_labels_that_need_the_blend_keep_it():
    model, (x, _) = model_with(first_column()), look_ups(200, 10, sharpness=3.0)
    weights = np.exp(x[0]) / np.exp(x[0]).sum(axis=-1, keepdims=True)
    exact = keras_nsr.harden(model, x, weights @ x[1])
    np.testing.assert_allclose(numpy(exact(x)), weights @ x[1], atol=1e-5)


def test_a_tie_between_two_values_is_refused():
    x, wanted = look_ups(200, 10)
    exact = keras_nsr.harden(model_with(first_column()), x, wanted[:, None, None])
    x[0][7], x[1][7, :, 0] = 1.0, range(4)
    with pytest.raises(ValueError, match="row 7 needs one row to pick"):
        exact(x)


def test_a_masked_row_is_never_picked():
    query, values = keras.Input((1, 1)), keras.Input((None, 1))
    highest = layers.Attention()([query, layers.Masking(99)(values)])
    model = keras.Model([query, values], layers.Rescaling(1)(highest))
    model = keras.Model(model.inputs, keras_nsr.NAU(1, kernel_initializer="ones")(model.output))
    x = [np.full((2, 1, 1), 9.0), np.array([[-3, 99, -1, -2], [4, 5, 99, 99.0]])[..., None]]
    assert numpy(keras_nsr.harden(model, x)(x)).ravel().tolist() == [-1, 5]


@pytest.mark.parametrize(("is_causal", "expected"), [(False, [2e8, 2e8, 0]), (True, [3e8, 2e8, 0])])
def test_padding_loses_to_any_score(is_causal, expected):
    queries, prices = np.full((1, 3, 1), -10.0), np.array([[[3e8], [2e8], [0]]])
    mask = [keras.ops.convert_to_tensor([[True, True, False]])] * 2
    layer = PickingAttention(layers.Attention())
    picked = layer([queries, prices], mask=mask, use_causal_mask=is_causal)
    assert numpy(picked).ravel().tolist() == expected


@pytest.mark.skipif(widest_bits() < 64, reason="needs int64")
def test_a_large_integer_is_picked_unchanged():
    inputs = [keras.Input((None, 1), dtype="int64") for _ in range(2)]
    found = keras_nsr.NAU(1, kernel_initializer="ones")(layers.Attention()(inputs))
    query, values = np.array([[[10]]]), np.array([[[1], [3], [2]]])
    exact = keras_nsr.harden(keras.Model(inputs, found), [query, values])
    assert numpy(exact([query, np.array([[[2**53 + 1], [5]]])])).item() == 2**53 + 1
    with pytest.raises(ValueError, match="needs one row to pick"):
        exact([query, np.array([[[2**53], [2**53 + 1]]])])
