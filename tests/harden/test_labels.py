import keras
import numpy as np
import pytest
from helpers import sequential
from keras import layers

import keras_nsr
from keras_nsr.harden.labels import checked_labels, misfit, outputs_of

COLUMN = np.array([[0.9], [0.2], [0.6], [0.1]], "float32")
SCORES = np.array([[2.0, 1, 0], [0, 3, 1], [1, 1, 0], [-1, -2, 5]])
THIRDS = np.arange(4.0)[:, None] / 3 + 2


def share_wrong(outputs, y, names=None):
    return misfit(outputs, checked_labels(y, outputs, names)).share_wrong


@pytest.mark.parametrize(
    ("outputs", "y", "expected"),
    [
        (COLUMN, [True, False, True, False], 0),
        (COLUMN, np.array([[1.0], [0], [0], [0]]), 0.25),
        (10 * COLUMN - 5, [1, 0, 1, 0], 0),
        (np.array([[1.01], [-0.01], [1], [0]]), [1, 0, 1, 0], 0.5),
        (COLUMN * np.nan, [0, 0, 0, 0], 1),
        (SCORES, [0, 1, 0, 2], 0.25),  # a tie names no class
        (SCORES, np.eye(3)[[0, 1, 2, 0]], 0.5),
        (THIRDS, THIRDS.astype("float32"), 0),
        (THIRDS.astype("float32"), list(THIRDS), 0),
        (THIRDS, THIRDS + 1e-9, 1),
        (np.array([[2e6], [2e6 + 9]]), [2e6 + 0.5, 2e6 + 9], 0.5),  # an offset excuses little
        (THIRDS + 2e6, (THIRDS + 2e6).astype("float32"), 0),
        (np.array([[1e7], [2]], "float32"), [10**7 + 1, 2], 0.5),
        (np.array([[2**62], [2]]), [2**62 + 1, 2], 0.5),
        ([COLUMN, THIRDS], [COLUMN > 0.5, THIRDS + 1], 0.5),
        ({"b": COLUMN, "a": THIRDS}, {"a": THIRDS, "b": COLUMN > 0.5}, 0),
    ],
)
def test_the_share_of_wrong_labels(outputs, y, expected):
    assert share_wrong(outputs, y) == expected


def test_a_dict_labels_named_outputs():
    assert share_wrong([COLUMN, THIRDS], {"a": THIRDS, "b": COLUMN > 0.5}, ["b", "a"]) == 0


def test_masked_steps_do_not_count():
    x = np.array([[[3.0], [4], [0]], [[5], [0], [0]]], "float32")
    outputs = outputs_of(sequential((None, 1), layers.Masking()), x)
    assert share_wrong(outputs, [[3, 4, 9], [6, 9, 9]]) == 1 / 3


@pytest.mark.parametrize(
    ("outputs", "y", "cause"),
    [
        (COLUMN, [1, 0], "2 rows, but the model gives 4"),
        (COLUMN, SCORES, r"shape \(4, 3\), but the model gives shape \(4, 1\)"),
        (SCORES, [0, 1, 2, 3], "class indices below 3"),
        (COLUMN, COLUMN * np.nan, "NaN"),
        ([COLUMN, COLUMN], COLUMN, "2 outputs, but `y` has 1"),
        ({"a": COLUMN}, {"b": COLUMN}, "keys"),
    ],
)
def test_labels_that_do_not_fit_are_refused(outputs, y, cause):
    with pytest.raises(ValueError, match=cause):
        checked_labels(y, outputs)


def test_counts_are_no_logits():
    counts = np.array([[0.0], [3.0], [7.0], [1.0]])
    assert misfit(counts, checked_labels([0, 1, 1, 1], counts)).share_wrong == 0.5


@pytest.mark.parametrize(
    ("truth", "text"),
    [(lambda n: n // 2, "floor(0.5*x0)"), (lambda n: -(-n // 4) + 3, "ceiling(0.25*x0) + 3")],
)
def test_labels_that_were_rounded_down_or_up_leave_no_false_constant(truth, text):
    x = np.random.default_rng(0).integers(-100, 100, (500, 1))
    model = keras.Sequential([keras.Input((1,)), keras_nsr.NAU(1, use_bias=True)])
    model.compile("adam", "mse")
    model.fit(x, truth(x), epochs=10, verbose=0)
    exact, far = keras_nsr.harden(model, x, truth(x)), 10**9 + np.arange(8)[:, None]
    assert str(keras_nsr.explain(exact)) == text
    assert exact.predict(far, verbose=0).tolist() == truth(far).tolist()
