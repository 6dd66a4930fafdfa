import keras
import numpy as np
import pytest
import sympy
from helpers import integers, numpy, tensorflow_only, trained

from keras_nsr import NAU, Conditional, RedundantNSR, explain, harden
from keras_nsr._core.symbols import columns
from keras_nsr.routine.layer import Exact
from keras_nsr.tasks import piecewise

A, B, C, D, E = columns(5)


def test_it_blends_any_three_layers():
    parts = [keras.layers.Dense(1, "sigmoid"), keras.Sequential([keras.layers.Dense(2)]), NAU(2)]
    x = integers(10, 3, dtype="float32")
    found = numpy(Conditional(*parts)(x))
    p, a, b = (numpy(part(x)) for part in parts)
    np.testing.assert_allclose(found, p * a + (1 - p) * b, 1e-5, 1e-6)


@pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")
def test_hardened_it_ignores_the_branch_not_taken():
    layer = Conditional(Exact.of([A > B], 2), Exact.of([sympy.log(A - B)], 2), Exact.of([A * B], 2))
    soft = keras.Sequential([keras.Input((2,)), layer])
    x = np.array([[1, 2], [3e30, 1e30]], "float32")  # a NaN in one branch, an overflow in the other
    assert np.isnan(numpy(soft(x))).all()
    np.testing.assert_allclose(numpy(harden(soft, x)(x))[:, 0], [2, np.log(2e30)], 1e-6)


@tensorflow_only
@pytest.mark.parametrize(("name", "condition"), [("f", A > B), ("g", sympy.Eq(A, B))])
@pytest.mark.slow
def test_the_papers_functions_are_exact_at_1e18(name, condition):
    rng = np.random.default_rng(0)
    x, y = piecewise.training_set(name, rng)
    layer = Conditional(RedundantNSR(), NAU(1, use_bias=True), NAU(1, use_bias=True))
    exact = harden(trained(x, y, layer, dtype="int64", loss="mae", rate=0.05, steps=10_000), x)
    far, truth = piecewise.far_set(name, 10**18, rng, others=10**18)
    assert explain(exact) == sympy.Piecewise((E + 4, condition), (D - C, True))
    assert numpy(exact(far))[:, 0].tolist() == truth.tolist()


def test_parts_that_do_not_fit_are_named():
    with pytest.raises(TypeError, match="if_true"):
        Conditional(RedundantNSR(), "x + 1", NAU(1))
    with pytest.raises(ValueError, match="one shape"):
        Conditional(RedundantNSR(), NAU(2), NAU(1))(np.ones((1, 2)))
    with pytest.raises(ValueError, match="`condition`"):
        Conditional(RedundantNSR(3), NAU(2), NAU(2))(np.ones((1, 2)))


def test_branches_that_reduce_a_sequence_leave_no_mask():
    parts = [keras.layers.GRU(1, "sigmoid") for _ in range(3)]
    model = keras.Sequential([keras.Input((None, 1)), keras.layers.Masking(), Conditional(*parts)])
    model.compile(loss="mae")
    x = np.triu(np.ones((4, 4)))[::-1, ::-1, None].astype("float32")
    y = np.arange(4.0)[:, None]
    assert model.evaluate(x, y, verbose=0) == pytest.approx(abs(numpy(model(x)) - y).mean())


@tensorflow_only
@pytest.mark.exhaustive
def test_after_a_plain_fit_it_is_exact_on_large_numbers():
    def rule(x):
        return np.where(x[:, :1] > x[:, 1:2], x[:, 2:3], x[:, 3:4])

    rng = np.random.default_rng(0)
    x, far = (rng.integers(-n, n, (2016, 5)).astype("float32") for n in (10, 10**6))
    far[::2, 0] = far[::2, 1] + rng.integers(-2, 3, 1008)
    model = keras.Sequential([keras.Input((5,)), Conditional(RedundantNSR(), NAU(1), NAU(1))])
    model.compile("adam", "mae", steps_per_execution=63)
    model.fit(x, rule(x), epochs=30, verbose=0)
    np.testing.assert_array_equal(numpy(model(far)), rule(far))


def test_at_first_each_row_trains_one_branch_whatever_the_condition_says():
    condition = RedundantNSR(bias_initializer=keras.initializers.Constant(30))
    layer = Conditional(condition, Exact.of([A], 2), Exact.of([B], 2))
    x = np.tile(np.array([1, 3], "float32"), (1000, 1))
    found = numpy(layer(x, training=True))
    assert set(found.ravel()) == {1, 3} and found.mean() == pytest.approx(2, abs=0.1)
    assert (numpy(layer(x)) == 1).all()
