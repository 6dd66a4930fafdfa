"""Random formulas on extreme values of every dtype, in memory and in every saved format."""

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy, tensorflow_only

from keras_nsr import Exact, HardeningWarning
from routine import oracle
from routine.oracle import FLOAT_DTYPES, FRACTIONS, INTEGER_DTYPES, NAMES, WHOLE

A, B, C = NAMES
INT64 = np.iinfo("int64")
MIXTURES = [("int64", "uint64", "int8"), ("uint64", "int32", "int64")]
INTEGERS = [(dtype,) * 3 for dtype in INTEGER_DTYPES] + MIXTURES
pytestmark = pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")


def model_of(formulas, dtypes):
    inputs = [keras.Input((1,), dtype=dtype, name=f"x{i}") for i, dtype in enumerate(dtypes)]
    return keras.Model(inputs, Exact.of(formulas, 3)(inputs))


def after_loading(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def as_saved_model(model, folder):
    import tensorflow as tf

    model.export(str(folder / "model"), verbose=False)
    loaded = tf.saved_model.load(str(folder / "model"))
    return lambda x: loaded.serve(x)


def in_onnx(model, folder):
    import onnxruntime

    model([np.zeros((1, 1), tensor.dtype) for tensor in model.inputs])
    model.export(str(folder / "model.onnx"), format="onnx", verbose=False)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    return lambda x: session.run(None, {i.name: x[int(i.name[1])] for i in session.get_inputs()})[0]


def under_xla(model, folder):
    model.compile(jit_compile=True)
    return model.predict_on_batch


def fits_int64(rows):
    return np.array([all(INT64.min <= value <= INT64.max for value in row) for row in rows])


def check_verdicts(run, formulas, x):
    expected = np.array(oracle.truth(formulas, x), float)
    wrong = np.argwhere(numpy(run(x)) != expected)
    assert not len(wrong), (formulas[wrong[0][1]], [column[wrong[0][0]] for column in x])


def check_whole_results(run, formulas, x, error):
    """Exact in the rows where int64 holds them, and an error in each of a few others."""
    expected = np.array(oracle.truth(formulas, x), object)
    fits = fits_int64(expected)
    assert numpy(run([column[fits] for column in x])).tolist() == expected[fits].tolist(), formulas
    for row in np.flatnonzero(~fits)[:3]:
        with pytest.raises(error, match="overflows_int64|overflows int64"):
            run([column[[row]] for column in x])


def plain_conditions(rng, count):
    """Those that involve no float arithmetic, and so are exact on floats too."""
    sides = [A, B, C, sympy.Abs(A)]
    constants = [*WHOLE, sympy.Float(0.5), sympy.Rational(1, 3)]
    return [
        oracle.pick(rng, list(oracle.RELATIONS))(
            oracle.pick(rng, sides),
            oracle.pick(rng, constants if i % 2 else [B, C]),
            evaluate=False,
        )
        for i in range(count)
    ]


@pytest.mark.parametrize("dtypes", INTEGERS, ids="-".join)
def test_verdicts_on_integers(dtypes):
    rng = np.random.default_rng(INTEGERS.index(dtypes))
    formulas = [oracle.random_condition(rng, 3, WHOLE + FRACTIONS) for _ in range(12)]
    check_verdicts(Exact.of(formulas, 3), formulas, oracle.extreme_columns(rng, dtypes))


@pytest.mark.parametrize("dtypes", INTEGERS, ids="-".join)
def test_whole_results(dtypes):
    rng = np.random.default_rng(INTEGERS.index(dtypes))
    x = oracle.extreme_columns(rng, dtypes)
    for _ in range(5):
        formulas = [oracle.random_value(rng, 3, WHOLE)]
        check_whole_results(Exact.of(formulas, 3), formulas, x, ValueError)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "uint64"])
def test_fractional_results_are_right_to_the_last_digits(dtype):
    rng = np.random.default_rng(0)
    formulas = [oracle.random_value(rng, 2, FRACTIONS) + A / 2 - B / 2 for _ in range(6)]
    x = oracle.extreme_columns(rng, [dtype] * 3)
    found = numpy(Exact.of(formulas, 3)(x))
    expected = np.array(oracle.truth(formulas, x), float)
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(found.dtype).eps)


@pytest.mark.parametrize("first", FLOAT_DTYPES)
@pytest.mark.parametrize("second", [*FLOAT_DTYPES, "uint8", "int32", "int64", "uint64"])
def test_floats_compare_exactly_with_anything(first, second):
    rng = np.random.default_rng(0)
    formulas = plain_conditions(rng, 30)
    x = oracle.extreme_columns(rng, [first, second, second])
    check_verdicts(Exact.of(formulas, 3), formulas, x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_arithmetic_is_that_of_numpy(dtype):
    x = oracle.extreme_columns(np.random.default_rng(0), [dtype] * 3)
    a, b, c = x = [np.where(np.abs(column) < 0.5, 0, column) for column in x]  # no underflow
    with np.errstate(all="ignore"):
        expected = np.hstack([a + b, a - b + 1, a * b, np.maximum(a, c), a - b > 0.5])
    formulas = [A + B, A - B + 1, A * B, sympy.Max(A, C), A - B > 0.5]
    np.testing.assert_array_equal(numpy(Exact.of(formulas, 3)(x)), expected)


@tensorflow_only
@pytest.mark.parametrize("runtime", [after_loading, as_saved_model, in_onnx])
@pytest.mark.parametrize("dtypes", [("int64",) * 3, ("uint64", "int32", "uint8")], ids="-".join)
def test_saved_integer_formulas(runtime, dtypes, tmp_path):
    rng = np.random.default_rng(100)
    x = oracle.extreme_columns(rng, dtypes)
    conditions = [
        A + B > C,
        *(oracle.random_condition(rng, 2, WHOLE + FRACTIONS) for _ in range(4)),
    ]
    check_verdicts(runtime(model_of(conditions, dtypes), tmp_path), conditions, x)
    values = [A + B, oracle.random_value(rng, 2, WHOLE[:5])]
    check_whole_results(runtime(model_of(values, dtypes), tmp_path), values, x, Exception)


@tensorflow_only
@pytest.mark.parametrize("runtime", [after_loading, as_saved_model, in_onnx, under_xla])
def test_saved_float_comparisons(runtime, tmp_path):
    rng, dtypes = np.random.default_rng(100), ("float32", "float64", "int64")
    formulas = plain_conditions(rng, 12)
    run = runtime(model_of(formulas, dtypes), tmp_path)
    check_verdicts(run, formulas, oracle.extreme_columns(rng, dtypes))


@tensorflow_only
@pytest.mark.parametrize("runtime", [as_saved_model, in_onnx, under_xla])
def test_a_nan_stays_visible(runtime, tmp_path):
    formulas = [A > B, sympy.Max(A, B), sympy.Piecewise((C, A - B > 0.5), (2, True))]
    x = list(np.array([[np.nan, 1, 3], [1, np.nan, 1], [7, 7, 7]], "float32")[..., None])
    found = numpy(runtime(model_of(formulas, ["float32"] * 3), tmp_path)(x))
    np.testing.assert_array_equal(found, [[np.nan] * 3, [np.nan] * 3, [1, 3, 7]])


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="XLA is not PyTorch's compiler")
def test_under_xla_verdicts_are_true_and_an_overflow_stops_at_the_limit():
    rng, dtypes = np.random.default_rng(100), ("int64",) * 3
    x = oracle.extreme_columns(rng, dtypes)
    conditions = [A + B > C, A * B >= C * A, 3 * A - B < 2**64]
    check_verdicts(under_xla(model_of(conditions, dtypes), None), conditions, x)
    values = [A + B - C, A * B]
    expected = np.clip(np.array(oracle.truth(values, x), object), INT64.min, INT64.max)
    assert under_xla(model_of(values, dtypes), None)(x).tolist() == expected.tolist()


@pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
def test_a_whole_result_warns_when_it_is_rounded():
    layer = Exact.of([A + B, C / 2], 3)
    assert numpy(layer(np.array([[2**52, 2**52, 1]]))).tolist() == [[2**53, 0.5]]
    with pytest.warns(HardeningWarning, match=r"float64.*2\*\*53"):
        layer(np.array([[2**53, 1, 1]]))
