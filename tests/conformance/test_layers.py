import inspect
import json

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy, randomize
from keras import tree

import keras_nsr
from conformance.cases import CASES, GRAPHS, MACHINES, TYPICAL_FIRST

# `harden` sets the first two. `MRCNCell`'s case has the other addressing, and the machine's own
# tests freeze its cell.
COVERED_ELSEWHERE = ("select", "exact", "addressing", "train_cell")
WITH_SHARES = (keras_nsr.Symbols, keras_nsr.LookupTable)
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
row_cases = pytest.mark.parametrize(
    "case", [case for case in CASES if case.kind in ("rows", "reader")], ids=lambda case: case.name
)


def gradients(model, x):
    """Of the sum of the outputs, for each trainable weight, from the backend's own autodiff."""
    weights = model.trainable_weights
    # Probabilities always sum to one, so of a machine's or a reader's only the first counts.
    are_shares = len(model.output.shape) == 3 or isinstance(model.layers[-1], WITH_SHARES)
    part = (..., slice(1 if are_shares else None))
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape() as tape:
            total = keras.ops.sum(model(x)[part])
        return [numpy(g) for g in tape.gradient(total, weights)]
    if keras.backend.backend() == "torch":
        import torch

        total = model(x)[part].sum()
        return [numpy(g) for g in torch.autograd.grad(total, [w.value for w in weights])]
    import jax

    fixed = [v.value for v in model.non_trainable_variables]
    gradient = jax.grad(lambda values: model.stateless_call(values, fixed, x)[0][part].sum())
    return [numpy(g) for g in gradient([w.value for w in weights])]


def test_every_public_layer_is_on_the_list():
    public = {
        value
        for name, value in vars(keras_nsr).items()
        if inspect.isclass(value) and issubclass(value, keras.layers.Layer)
    }
    # `Exact` has no weights. It is checked here as the hardened form of the others.
    assert public - {case.cls for case in CASES} == {keras_nsr.Exact}


@every_case
def test_every_argument_is_set_and_survives_the_config(case):
    options = case.options() | case.other_form
    for name, parameter in inspect.signature(case.cls).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD and name not in COVERED_ELSEWHERE:
            assert options[name] != parameter.default, name
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(case.cls(**options))))
    again = keras.saving.serialize_keras_object(keras.saving.deserialize_keras_object(config))
    assert json.loads(json.dumps(again)) == config
    for name, value in options.items():
        if isinstance(value, int | float | str):
            assert config["config"][name] == value
        else:
            assert config["config"][name] is not None


@every_case
def test_a_misspelt_option_is_named(case):
    with pytest.raises((ValueError, TypeError), match="resolutoin"):
        case.layer(resolutoin=1)


@every_case
def test_build_makes_every_weight(case):
    layer = case.layer()
    shape = tree.map_structure(lambda a: a.shape, case.inputs())
    layer.build(shape[::2] if case.kind == "cell" else shape)
    count = len(layer.weights)
    case.model(layer)(case.inputs())
    assert count == len(layer.weights) > 0


@every_case
def test_every_weight_gets_a_gradient(case):
    model = case.model()
    randomize(model, low=0.1, high=0.4)
    for weight, gradient in zip(
        model.trainable_weights, gradients(model, case.inputs(rows=64)), strict=True
    ):
        assert np.isfinite(gradient).all() and gradient.any(), weight.path


@every_case
def test_outputs_have_the_declared_shape(case):
    model = case.model()
    found = model(case.inputs()).shape
    declared = zip((6, *model.output.shape[1:]), found, strict=True)
    assert all(size in (None, other) for size, other in declared)


@every_case
@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8"])
def test_integers_give_the_answers_that_floats_give(case, dtype):
    floats, ints = case.model(), case.model(dtype=dtype)
    ints.set_weights(floats.get_weights())
    expected = numpy(floats(case.inputs()))
    np.testing.assert_allclose(numpy(ints(case.inputs(dtype=dtype))), expected, 1e-4, 1e-5)


@every_case
def test_mixed_precision_gives_about_the_same(case, mixed_policy):
    lowered = case.model()
    keras.config.set_dtype_policy("float32")
    full = case.model()
    full.set_weights(lowered.get_weights())
    found = numpy(keras.ops.cast(lowered(case.inputs()), "float32"))
    np.testing.assert_allclose(found, numpy(full(case.inputs())), rtol=0.03, atol=0.03)


@row_cases
@pytest.mark.parametrize("saturated", [False, True])
def test_values_and_gradients_stay_finite(case, saturated):
    model = case.model()
    if saturated:
        for weight in model.trainable_weights:
            value = keras.ops.convert_to_tensor(50 * np.sign(numpy(weight)), "float32")
            weight.assign(weight.constraint(value) if weight.constraint else value)
    values = np.array([0, 1e-30, -1e-30, 1, -1, 1e7, -1e7], "float32")
    x = np.stack(np.meshgrid(*[values] * case.width), axis=-1).reshape(-1, case.width)
    assert np.isfinite(numpy(model(x))).all()
    assert all(np.isfinite(gradient).all() for gradient in gradients(model, x))


@every_case
def test_a_nan_stays_in_its_row(case):
    model, x = case.model(), case.inputs()
    clean = numpy(model(x))
    tree.flatten(x)[0][2] = np.nan
    if case.kind in MACHINES:
        with pytest.raises(ValueError, match="Example 2 holds nan"):
            model(x)
        return
    np.testing.assert_array_equal(np.delete(numpy(model(x)), 2, 0), np.delete(clean, 2, 0))


@row_cases
def test_any_rank_and_masks(case):
    layer, x = case.layer(), case.inputs()
    flat = numpy(layer(x))
    np.testing.assert_allclose(numpy(layer(x.reshape(1, 2, 3, -1))).reshape(6, -1), flat, 1e-5)
    if case.cls is not keras_nsr.Conditional:  # its `Dense` branch needs a batch axis
        np.testing.assert_allclose(numpy(layer(x[0])), flat[0], 1e-5)
    padded = np.concatenate([x, np.full_like(x[:2], -1)])[None]
    pooled = keras.layers.GlobalAveragePooling1D()(layer(keras.layers.Masking(-1)(padded)))
    np.testing.assert_allclose(numpy(pooled)[0], flat.mean(axis=0), 1e-4)


@row_cases
def test_the_wrong_width_is_refused(case):
    layer = case.layer()
    layer(case.inputs())
    with pytest.raises(ValueError, match=f"axis -1.*{case.width}"):
        layer(np.ones((2, case.width + 1), "float32"))


@pytest.mark.parametrize("case", [c for c in CASES if c.kind == "rows"], ids=lambda c: c.name)
@pytest.mark.parametrize("hardened", [False, True])
def test_the_formula_is_the_function(case, hardened):
    model, x = case.model(), case.inputs() - 2.5
    randomize(model, low=0.0, high=1.0)
    model = case.hardened(model) if hardened else model
    symbols, lines = sympy.symbols(f"x:{case.width}"), keras_nsr.explain(model, assignments=True)
    expected = []
    for row in x.tolist():
        values = dict(zip(symbols, map(sympy.Float, row), strict=True))
        for name, formula in lines.items():
            values[sympy.Symbol(name)] = formula.xreplace(values)
        expected.append([float(values[sympy.Symbol(name)]) for name in lines.outputs])
    np.testing.assert_allclose(numpy(model(x)), expected, 1e-3, 1e-4)


@pytest.mark.parametrize("case", TYPICAL_FIRST)
@pytest.mark.parametrize("hardened", [False, True])
@pytest.mark.skipif(keras.backend.backend() == "torch", reason="XLA is not PyTorch's compiler")
def test_xla_agrees_with_eager(case, hardened):
    model, x = case.hardened() if hardened else case.model(), case.inputs()
    eager = numpy(model(x))
    model.compile("sgd", "mse", jit_compile=True)
    if case.kind in GRAPHS:  # Keras wants one length for all the inputs of a batch
        x = [part[:6] for part in x]
        eager = numpy(model(x))
    np.testing.assert_allclose(model.predict_on_batch(x), eager, 1e-4, 1e-5)
    assert hardened or np.isfinite(model.train_on_batch(x, eager + 1))
