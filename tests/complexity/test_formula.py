import json
import math
import zipfile

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy, sequential

import keras_nsr
from keras_nsr.complexity.formula import Formula

VALUES = {"a": 1.5, "b": -0.25, "c": 0.75, "d": 0.5}
FORMULAS = {
    "n^a + b": lambda n, a, b: n**a + b,
    "n^c*log2(n)^d + b": lambda n, b, c, d: n**c * math.log2(n) ** d + b,
    "n^a + n^c*log2(n)^d + b": lambda n, a, b, c, d: n**a + n**c * math.log2(n) ** d + b,
    "a*n^2 + b*n + c": lambda n, a, b, c: a * n**2 + b * n + c,
    "max(a*n, 9) + min(n, 3)/n": lambda n, a: max(a * n, 9) + min(n, 3) / n,
    "abs(b*sqrt(n)) + exp(-n)": lambda n, b: abs(b * n**0.5) + math.exp(-n),
    "ceil(log2(n)) + n//3": lambda n: (n - 1).bit_length() + n // 3,
    "5": lambda n: 5,
}


def with_values(text, **kwargs):
    names = Formula(text).values
    return Formula(text, initial={name: VALUES[name] for name in names}, **kwargs)


@pytest.mark.parametrize("text", FORMULAS)
@pytest.mark.parametrize("dtype", ["int32", "uint8", "float16", "float32", "float64"])
def test_it_computes_what_python_does(text, dtype):
    layer, sizes = with_values(text), np.arange(1, 241).reshape(2, 3, -1)
    expected = [FORMULAS[text](n, **layer.values) for n in range(1, 241)]
    found = numpy(layer(sizes.astype(dtype)))
    assert found.shape == sizes.shape
    np.testing.assert_allclose(found.ravel(), expected, 1e-5)


def test_plain_numbers_and_lists_are_sizes():
    layer = Formula("2*n + 1")
    assert numpy(layer(4)).tolist() == 9
    assert numpy(layer([1, 2.5])).tolist() == [3, 6]
    assert numpy(layer(range(3))).tolist() == [1, 3, 5]


def test_whole_powers_are_exact():
    sizes = np.arange(1, 256)
    np.testing.assert_array_equal(numpy(Formula("n^3")(sizes.astype("float32"))), sizes**3)
    assert int(numpy(Formula("n^2")(np.array(10**7 + 1)))) == (10**7 + 1) ** 2


def test_mixed_precision_does_not_lower_it(mixed_policy):
    model = sequential((1,), Formula("n^2 + b", initial={"b": 0.125}))
    assert numpy(model(np.array([[1001.0]]))).item() == 1001**2 + 0.125


def test_weights_exist_at_once_in_the_order_of_their_names():
    layer = Formula("z*n + lambda + E", initial={"z": 0.1})
    assert [weight.name for weight in layer.trainable_weights] == ["E", "lambda", "z"]
    assert layer.values == {"E": 1.0, "lambda": 1.0, "z": 0.1}
    layer.assign({"lambda": 2}, E=np.float32(3))
    assert layer.fitted == 0.1 * sympy.Symbol("n") + 5
    assert "z*n + lambda + E" in repr(layer) and "0.1" in repr(layer)


@pytest.mark.parametrize(
    ("initial", "error", "cause"),
    [
        ({"n": 1}, ValueError, "'n' is not a parameter"),
        ({"a": float("nan")}, ValueError, "finite"),
        ({"a": "1"}, ValueError, "finite"),
        ([1.0], TypeError, "dict"),
    ],
)
def test_bad_values_are_refused(initial, error, cause):
    with pytest.raises(error, match=cause):
        Formula("a*n", initial=initial)
    with pytest.raises(error, match=cause):
        Formula("a*n").assign(initial)


def test_a_compiled_step_follows_the_true_gradient_from_size_one():
    text, sizes = "n^a + n^c*log2(n)^d + b", [1, 2, 5]
    model = keras.Sequential([keras.Input((1,)), layer := with_values(text)])
    xla = keras.backend.backend() != "torch"
    model.compile(keras.optimizers.SGD(1.0), "mae", jit_compile=xla)
    model.train_on_batch(np.float32(sizes)[:, None], np.zeros((3, 1)))

    def mean(**change):
        return np.mean([FORMULAS[text](n, **{**VALUES, **change}) for n in sizes])

    for name, value in VALUES.items():
        slope = (mean(**{name: value + 1e-6}) - mean()) / 1e-6
        assert value - layer.values[name] == pytest.approx(slope, rel=1e-3)


def test_explain_gives_the_fitted_formula():
    model = sequential((1,), Formula("n^a + b", initial={"a": 2}))
    assert keras_nsr.explain(model, ["size"]) == sympy.Symbol("size") ** 2 + 1


def test_it_saves_and_a_changed_file_is_refused(tmp_path):
    layer = Formula("n^a + b", initial={"a": 2})
    model = keras.Sequential([keras.Input((1,)), layer])
    layer.assign(b=7)
    model.save(tmp_path / "good.keras")
    loaded = keras.models.load_model(tmp_path / "good.keras").layers[0]
    assert (loaded.text, loaded.initial, loaded.values) == ("n^a + b", {"a": 2}, {"a": 2, "b": 7})

    marker = tmp_path / "marker"
    code = json.dumps(f"open({marker.as_posix()!r}, 'w')").encode()
    with (
        zipfile.ZipFile(tmp_path / "good.keras") as good,
        zipfile.ZipFile(tmp_path / "bad.keras", "w") as bad,
    ):
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(b'"n^a + b"', code))
    # Keras turns a constructor's error into a TypeError.
    with pytest.raises((ValueError, TypeError), match="`open` is an unknown function"):
        keras.models.load_model(tmp_path / "bad.keras")
    assert not marker.exists()
