"""A hardened model gives the value of its formula or an error, however it is called."""

import pickle
from decimal import Decimal

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy
from helpers import integers, needs_dtypes, numpy, python, sequential, tensorflow_only

import keras_nsr
from keras_nsr import Exact, explain, harden

pytestmark = pytest.mark.filterwarnings("error:.*goes through:keras_nsr.HardeningWarning")
A, B = sympy.symbols("x:2")
X = integers(50, 2)
FRAME = pd.DataFrame(X, columns=["price", "budget"])
WAYS = {
    "call": lambda model, x: numpy(model(x)),
    "predict": lambda model, x: model.predict(x, batch_size=2, verbose=0),
    "predict_on_batch": lambda model, x: model.predict_on_batch(x),
}


@pytest.fixture(params=WAYS)
def answers(request):
    return lambda model, x: WAYS[request.param](model, x).ravel().tolist()


def hardened(formula=A > B, dtype="int64", x=X):
    inputs = keras.Input((2,), dtype=dtype, name="pairs")
    return harden(keras.Sequential([inputs, Exact.of([formula], 2)]), x)


def running(formula, dtype, x_dtype=None):
    cell = keras_nsr.NAUCell(1, unit=Exact.of([formula], 2))
    model = keras.Sequential(
        [keras.Input((None, 1), dtype=dtype, name="items"), keras.layers.RNN(cell)]
    )
    return harden(model, X[..., None].astype(x_dtype or dtype))


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32", "float64"])
@pytest.mark.parametrize(
    "row",
    [
        [10.9, 10.1],
        [250000.02, 250000.01],
        [np.inf, 5],
        [10**18 + 1, 10**18],
        [Decimal("0.3"), Decimal("0.2")],
        np.array([2**63 + 5, 1], "uint64"),
    ],
    ids=str,
)
def test_a_formula_computes_in_the_dtype_of_its_input(answers, dtype, row):
    needs_dtypes(np.asarray(row).dtype.name)
    exact = hardened(dtype=dtype, x=X.astype(dtype))
    assert answers(exact, np.array([row, row[::-1]])) == [1, 0]


def test_a_nan_gets_no_verdict(answers):
    assert np.isnan(answers(hardened(), np.array([[5, np.nan]]))).all()


def test_lists_and_tensors_keep_their_values(answers):
    exact = hardened(A - B, "float32", X.astype("float32"))
    assert answers(exact, [[10**18 + 1, 10**18]]) == [1]
    wide = keras.ops.convert_to_tensor(np.array([[2.0**40 + 1, 2.0**40]]), "float64")
    assert answers(exact, wide) == answers(exact, [wide]) == [1]


@pytest.mark.parametrize(
    ("dtype", "items", "problem"),
    [
        ("int64", [1, 2.5], "2.5 in row 0, which int64 cannot hold"),
        ("int64", [1, np.nan], "nan in row 0, which int64 cannot hold"),
        ("float64", [1, 2**53 + 1], "9007199254740993 in row 0, which float64 cannot hold"),
        ("float32", [1, 20_000_001.0], "20000001.0 in row 0, which float32 cannot hold"),
        ("float32", [1, 1e39], "which float32 cannot hold"),
        ("float32", [250000.02, 250000.01], "which float32 makes equal to another"),
        ("float32", [1, 0.1000000001], "which float32 makes equal to another"),
        ("float64", [1, 1e-320], "which float64 takes for 0"),
    ],
)
def test_a_loop_names_the_input_that_it_cannot_hold(answers, dtype, items, problem):
    exact = running(sympy.Max(A, B, 0.1), dtype)
    with pytest.raises(ValueError, match=f"'items' holds .*{problem}"):
        answers(exact, np.array(items)[None, :, None])


def test_a_float32_loop_takes_ordinary_fractions(answers):
    items = np.array([0.1, 10.9, np.pi])[None, :, None]
    assert answers(running(sympy.Max(A, B, 0.1), "float32"), items) == [np.float32(10.9)]


def test_a_loop_keeps_float64_and_the_order_of_its_sums(answers):
    items = np.array([20_000_001.0, 0])[None, :, None]
    assert answers(running(A + B, "float64"), items) == [20_000_001]
    assert answers(running(A - B + 1, "float64"), np.full((1, 2, 1), 1e17)) == [1]


def test_a_network_gets_its_floats_unchecked(answers):
    model = sequential((2,), keras.layers.Dense(2, "relu"), Exact.of([A + B], 2))
    x = np.array([[250000.02, 250000.01]])
    assert answers(harden(model, X), x) == pytest.approx(numpy(model(x)).ravel())


def test_an_overflow_is_the_same_error_every_way(answers):
    with pytest.raises(ValueError, match="row 4 overflows int64"):
        answers(hardened(A * B), np.array([[1, 1]] * 4 + [[2**32, 2**32]]))


def test_no_rows(answers):
    assert answers(hardened(), X[:0]) == answers(hardened(x=FRAME), FRAME[:0]) == []


def test_text_is_refused(answers):
    with pytest.raises(ValueError, match="'pairs' must hold real numbers"):
        answers(hardened(), np.array([["1", "2"]]))


def test_a_graph_is_never_cut_up(answers):
    inputs = [keras.Input((1,)), keras.Input((1,)), keras.Input((), dtype="int32")]
    layer = keras_nsr.NSRAggregation(Exact.of([B < A], 2), select=True)
    graph = [np.full((100, 1), 900.0), np.arange(100.0)[:, None], np.arange(100)[::-1]]
    exact = harden(keras.Model(inputs, layer(inputs)), graph)
    assert answers(exact, graph) == list(range(99, -1, -1))
    assert answers(exact, [graph[0][:2], graph[1][:3], [1, 1, 0]]) == [2, 0]
    with pytest.raises(ValueError, match="only 2 nodes"):
        answers(exact, [graph[0][:2], graph[1][:3], [1, 1, 2]])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, dict])
def test_columns_are_read_by_name(answers, table):
    exact = hardened(x=FRAME)
    rows = {"note": ["a", "b"], "budget": [1, 10**18], "price": [5, 10**18]}
    assert answers(exact, table(rows)) == [1, 0]
    with pytest.raises(ValueError, match="needs one column 'price'"):
        answers(exact, table({"budget": [1], "cost": [5]}))


def test_names_that_look_like_positions_are_names(answers):
    exact = hardened(x=pd.DataFrame(X, columns=["x0", "x1"]))
    assert answers(exact, pd.DataFrame({"x1": [1], "x0": [5]})) == [1]


def test_a_float32_decimal_meets_its_constant(answers):
    assert answers(hardened(A >= 19.99, "float64"), np.array([[19.99, 0]], "float32")) == [1]
    assert answers(hardened(A > 0, "float64"), np.array([[1e-40, 0]], "float32")) == [1]


def test_an_input_that_only_keras_computes_on_is_checked(answers):
    inputs = keras.Input((2,))
    exact = harden(keras.Model(inputs, inputs[:, :1] > inputs[:, 1:]), X.astype("float32"))
    with pytest.raises(ValueError, match="float32 cannot hold"):
        answers(exact, np.array([[20_000_001, 20_000_000]]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_mask_value_that_float32_rounds(answers, dtype):
    loop = keras.layers.RNN(keras_nsr.NAUCell(1, unit=Exact.of([A + B], 2)))
    model = keras.Sequential([keras.Input((None, 1)), keras.layers.Masking(-999.9), loop])
    exact = pickle.loads(pickle.dumps(harden(model, X[..., None])))
    assert answers(exact, np.array([[[1], [-999.9]]], dtype)) == [1]


def test_evaluate_keeps_large_labels():
    model = keras.Sequential([keras.Input((2,), dtype="int64"), Exact.of([A + B], 2)])
    model.compile("adam", "mae", metrics=["mse"])
    exact = harden(model, X)
    for copy in (exact, pickle.loads(pickle.dumps(exact))):
        logs = copy.evaluate([[10**9, 7]], [10**9 + 27], verbose=0, return_dict=True)
        assert logs == {"loss": 20, "mse": 400}


@pytest.mark.parametrize("functional", [False, True])
def test_a_h5_file_loads(functional, tmp_path):
    model = sequential((2,), Exact.of([A > B], 2), dtype="int64")
    model = keras.Model(model.inputs, model.outputs) if functional else model
    harden(model, X).save(tmp_path / "exact.h5")
    assert numpy(keras.saving.load_model(tmp_path / "exact.h5")([[10.9, 10.1]])).item() == 1


@tensorflow_only
def test_an_export_is_not_rewritten(tmp_path, caplog):
    hardened(x=FRAME).export(tmp_path / "exact", verbose=False)
    assert "AutoGraph" not in caplog.text


def test_a_gap_in_a_frame_is_a_nan(answers):
    rows = pd.DataFrame({"budget": pd.array([1, None], "Int64"), "price": [5, 5]})
    np.testing.assert_equal(answers(hardened(x=FRAME), rows), [1, np.nan])


@pytest.mark.parametrize("functional", [False, True])
def test_the_names_and_the_checks_are_saved(functional, tmp_path):
    model = sequential((2,), Exact.of([A > B], 2), dtype="int64")
    if functional:
        model = keras.Model(model.inputs, model.outputs)
    exact = harden(model, FRAME)
    exact.save(tmp_path / "exact.keras")
    loaded = keras.saving.load_model(tmp_path / "exact.keras")
    for copy in (exact, loaded, pickle.loads(pickle.dumps(exact)), harden(exact, X)):
        assert type(copy) is type(exact) and copy.feature_names == ["price", "budget"]
        assert str(explain(copy)) == "price > budget"
        assert '"price" > "budget"' in keras_nsr.to_source(copy, "sql")
        assert numpy(copy(pd.DataFrame({"budget": [10.1], "price": [10.9]}))).item() == 1


def test_evaluate_has_the_soft_models_loss_and_metrics(tmp_path):
    model = keras.Sequential([keras.Input((2,), dtype="float64"), Exact.of([A > B], 2)])
    model.compile("adam", "mae", metrics=[keras.metrics.BinaryAccuracy()])
    exact = harden(model, X)
    exact.save(tmp_path / "exact.keras")
    x, y = np.array([[250000.02, 250000.01]] * 4), np.array([True, True, True, False])
    for copy in (exact, keras.saving.load_model(tmp_path / "exact.keras")):
        assert copy.evaluate(x, y, verbose=0) == copy.test_on_batch(x, y) == [0.25, 0.75]
    logs = exact.evaluate(x, y, sample_weight=y * 1.0, return_dict=True, verbose=0)
    assert logs["loss"] == 0 and type(logs["loss"]) is float
    with pytest.raises(ValueError, match="one length"):
        exact.evaluate(x, y[:3], verbose=0)


def test_a_loss_of_the_users_is_not_needed_to_load(tmp_path):
    model = sequential((2,), Exact.of([A - B], 2), loss=lambda y, z: keras.ops.abs(y - z))
    exact = harden(model, X)
    assert exact.evaluate(np.array([[5, 1]]), np.array([[3]]), verbose=0) == 1
    exact.save(tmp_path / "exact.keras")
    assert not keras.saving.load_model(tmp_path / "exact.keras").compiled


@tensorflow_only
def test_data_sets_are_checked_batch_by_batch():
    import tensorflow as tf

    x = np.array([[10.9, 10.1], [1, 2], [4, 3]])
    batches = tf.data.Dataset.from_tensor_slices((x, [1, 0, 1])).batch(2)
    exact = harden(sequential((2,), Exact.of([A > B], 2), dtype="int64", loss="mae"), X)
    for given in (batches, iter([x[:1], x[1:]])):
        assert exact.predict(given, verbose=0).ravel().tolist() == [1, 0, 1]
    assert exact.evaluate(batches, verbose=0) == 0


@tensorflow_only
def test_the_callers_own_graph_is_checked():
    import tensorflow as tf

    assert tf.function(hardened())(tf.constant([[10.9, 10.1]])).numpy().item() == 1
    loop = tf.function(running(A + B, "int64"))
    assert loop(tf.constant([[[2.0], [3.0]]])).numpy().item() == 5
    with pytest.raises(tf.errors.InvalidArgumentError, match="int64_cannot_hold"):
        loop(tf.constant([[[2.5], [3.0]]]))


def test_a_rules_model_reads_its_frame(answers):
    table = pd.DataFrame({"qty": integers(200, 1, 1, 20)[:, 0], "tier": ["gold", "basic"] * 100})
    table["day"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(200), "D")
    rule = keras_nsr.learn_rule(table, table.qty * np.where(table.tier == "gold", 2, 3), seed=0)
    rows = table[:2].assign(qty=[2.5, 10])
    assert answers(rule.model, rows) == [5, 30]
    with pytest.raises(ValueError, match="'tier' has 'silver', a category that is new"):
        answers(rule.model, rows.assign(tier="silver"))
    with pytest.raises(ValueError, match="'day' has no time in row 0"):
        answers(rule.model, rows.assign(day=pd.NaT))
    with pytest.raises(ValueError, match="category that is new"):
        answers(rule.model, rule.inputs(table[:1]) | {"tier": np.array([[7.0]])})


@pytest.mark.exhaustive
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_a_backend_without_64_bits_refuses_what_needs_them(backend):
    pytest.importorskip(backend)
    script = """
import keras, numpy as np, sympy, keras_nsr
a, b = sympy.symbols("x:2")
layer = keras_nsr.Exact.of([a * b], 2)
model = keras.Sequential([keras.Input((2,), dtype="int64"), layer])
exact = keras_nsr.harden(model, np.array([[1, 2], [3, 4]]))
for row in ([3, 4], [2.5, 0.1], [50000, 50000], [2**32 + 1, 1], [20_000_001.5, 1]):
    try:
        print(exact.predict(np.array([row]), verbose=0)[0, 0])
    except ValueError:
        print("refused")
try:
    print(layer(np.array([[2**32 + 1, 1]])))
except ValueError:
    print("refused")
"""
    printed = python("-c", script, env={"KERAS_BACKEND": backend}).stdout.split()
    assert printed == ["12", "0.25", *["refused"] * 4]


def test_a_model_of_a_dict_of_columns_is_hardened_on_a_frame():
    frame = pd.DataFrame({"b": [1.0, 5.0], "note": ["x", "y"], "a": [2.0, 3.0]})
    inputs = {name: keras.Input((1,), name=name) for name in "ab"}
    a, b = sympy.symbols("x:2")
    model = keras.Model(inputs, Exact.of([a > b], 2)([inputs["a"], inputs["b"]]))
    assert harden(model, frame).predict(frame, verbose=0).tolist() == [[1], [0]]
