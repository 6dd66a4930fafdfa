"""A hardened model is exact or says why not, and `harden` leaves everything else alone."""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import sympy
from helpers import integers, numpy, sequential
from keras import layers, ops
from keras.initializers import Constant

import keras_nsr
from keras_nsr import NAU, NMU, Exact, HardeningWarning, RedundantNSR, explain, harden

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
X = integers(400, 4)


def all_greater(*pairs, columns=4):
    """An NSR set by hand to `x[a] > x[b]` for each of the pairs."""
    operands = np.zeros((2, columns, len(pairs)))
    for register, (a, b) in enumerate(pairs):
        operands[[0, 1], [a, b], register] = 50
    return RedundantNSR(
        redundancy=len(pairs),
        resolution=0.1,
        operand_initializer=Constant(operands),
        kernel_initializer=Constant(np.outer([10, 0], np.ones(len(pairs)))),
        bias_initializer=Constant(5 - 10 * len(pairs)),
    )


def unit(cls, kernel):
    return cls(len(kernel[0]), kernel_initializer=Constant(kernel))


def test_sums_and_products_of_integers_are_exact_or_an_error():
    total, product = (
        harden(sequential((2,), unit(cls, [[1], [1]]), dtype="int64"), X[:, :2])
        for cls in (NAU, NMU)
    )
    assert numpy(total(np.array([[2**62, 2**62 - 1]]))).item() == 2**63 - 1
    assert numpy(product(np.array([[10**9 + 7, 10**9 + 9]]))).item() == (10**9 + 7) * (10**9 + 9)
    for model in (total, product):
        with pytest.raises(ValueError, match="row 1.*overflows int64"):
            model(np.array([[1, 1], [2**62, 2**62]]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: [unit(NAU, [[1, 0.5], [1, 0]])],
        lambda: [unit(NAU, [[1], [1]]), layers.ReLU()],
    ],
    ids=["beside a fraction", "into a Keras layer"],
)
def test_whole_results_that_pass_through_floats_are_announced(make):
    with pytest.warns(HardeningWarning, match=r"float64.*2\*\*53"):
        harden(sequential((2,), *make(), dtype="int64"), X[:, :2])


@pytest.mark.parametrize("make", [lambda: layers.Dropout(0.1), layers.ReLU, layers.Masking])
def test_integers_pass_whole_through_a_layer_that_declares_floats(make):
    model = sequential((4,), make(), keras.Sequential([all_greater((0, 1))]), dtype="int64")
    assert numpy(harden(model, X + 11)(np.array([[2**62 + 1, 2**62, 1, 1]]))).item() == 1


def test_integers_beside_a_verdict_are_not_cut_to_float32():
    x = keras.Input((4,))
    joined = layers.Concatenate()([x, all_greater((0, 1))(x)])
    model = keras.Model(x, unit(NAU, [[1], [0], [0], [0], [1]])(joined))
    with pytest.warns(HardeningWarning, match=r"float64.*2\*\*53"):
        exact = harden(model, X, dtype="int64")
    assert numpy(exact(np.array([[1_700_000_001, 5, 0, 0]]))).item() == 1_700_000_002


def test_small_whole_results_need_no_warning():
    model = sequential((2,), unit(NAU, [[1], [1]]), layers.ReLU(), dtype="int32")
    assert numpy(harden(model, X[:, :2])(np.full((1, 2), 2**31 - 1))).item() == 2**32 - 2


def test_uint64_on_both_sides_of_the_sign_bit():
    x = (X - X.min()).astype("uint64") + np.uint64(2**63 - 10)
    exact = harden(sequential((4,), all_greater((0, 1), (2, 3)), dtype="uint64"), x)
    assert str(explain(exact)) == "(x0 > x1) & (x2 > x3)"
    assert numpy(exact(np.array([[2**64 - 1, 0, 2**63, 2**63 - 1]], "uint64"))).item() == 1


def test_a_comparison_that_the_data_never_exercises_is_named():
    model = sequential((4,), all_greater((0, 1), (2, 3)))
    assert str(explain(harden(model, X))) == "(x0 > x1) & (x2 > x3)"
    with pytest.warns(HardeningWarning, match="also compares x2 with x3"):
        assert str(explain(harden(model, X[X[:, 2] > X[:, 3]]))) == "x0 > x1"


@pytest.mark.parametrize("constant", [1700000000.0000424, 0.1 + 0.2, 1 / 3, 5e-300, 0.37])
def test_a_constant_prints_in_full(constant):
    layer = Exact.of([sympy.Symbol("x0") > constant], 1)
    assert float(str(explain(sequential((1,), layer, dtype="float64"))).split(">")[1]) == constant


@pytest.mark.parametrize("scale", [1e-200, 1e300])
def test_extreme_scales_are_adapted_to_or_refused(scale):
    x = X * scale
    with pytest.raises(ValueError, match="Column 0.*float32 weights"):
        RedundantNSR(constants=True).adapt(x)
    wide = RedundantNSR(constants=True, dtype="float64")
    wide.adapt(x)
    np.testing.assert_allclose(numpy(wide.spread), X.std(axis=0) * scale)
    assert np.isfinite(numpy(wide(x))).all()


class Blurred(layers.Layer):
    def call(self, x):
        return x + 0.001


@pytest.mark.parametrize(
    "wrap",
    [lambda layer: layer, layers.TimeDistributed, lambda layer: keras.Sequential([layer])],
)
def test_a_registered_exact_form_is_used(wrap):
    seen = []

    def exact_form(layer, evidence):
        seen.append(evidence.rows())
        return layers.Identity()

    keras_nsr.register_layer(Blurred, exact_form=exact_form)
    x = X.reshape(-1, 5, 4).astype("float32")
    assert np.array_equal(harden(sequential((5, 4), wrap(Blurred())), x)(x), x)
    assert np.array_equal(*seen, X)


class Wrapper(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.nsr = layers.Dense(1), all_greater((0, 1))

    def call(self, x):
        return [self.nsr(x), self.dense(x)]


def functional():
    x = keras.Input((4,))
    return keras.Model(x, [all_greater((0, 1))(ops.negative(-x)), layers.Dense(1)(x)])


@pytest.mark.parametrize("make", [functional, Wrapper])
def test_harden_leaves_no_trace(make):
    model = make()
    model(X.astype("float32"))
    parts = [model, *getattr(model, "operations", model.layers)]

    def graph_sizes():
        return [(len(part._inbound_nodes), len(part._outbound_nodes)) for part in parts]

    sizes, state = graph_sizes(), random.getstate()
    with ThreadPoolExecutor(2) as threads:
        copies = list(threads.map(lambda _: harden(model, X), range(4)))
    assert [explain(copy)[0] for copy in copies] == [sympy.Gt(*sympy.symbols("x:2"))] * 4
    assert graph_sizes() == sizes and random.getstate() == state
    assert not any("call" in vars(part) for part in parts)

    references = [weakref.ref(layer) for copy in copies for layer in copy.layers]
    del copies
    gc.collect()
    assert not any(reference() for reference in references)


def test_a_cell_whose_unit_has_several_layers_warns_of_its_float_state():
    a, b = sympy.symbols("x:2")
    unit = keras.Sequential([keras.Input((2,)), keras_nsr.Exact.of([a + b], 2)], name="unit")
    cell = keras_nsr.NAUCell(1, unit=unit)
    with pytest.warns(keras_nsr.HardeningWarning, match="comes from 'unit'"):
        cell(keras.ops.ones((1, 1), "int64"), [keras.ops.zeros((1, 1))])


def test_a_formula_may_be_a_number_and_pythons_equality_is_pointed_out():
    a, b = sympy.symbols("x:2")
    assert numpy(keras_nsr.Exact.of([a, 1], 2)(np.array([[5, 6]]))).tolist() == [[5, 1]]
    with pytest.warns(keras_nsr.HardeningWarning, match="Eq"):
        keras_nsr.Exact.of([a == b], 2)
