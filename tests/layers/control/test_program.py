"""`Program` and `ProgramCell`, soft and hardened, against NumPy and a plain-Python interpreter."""

import keras
import numpy as np
import pytest
import sympy
from helpers import cell_of, examples, integers, numpy, tensorflow_only
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import KADANE, LOOP, interpreted, larger, model_with, random_program, written
from scipy.special import expit

import keras_nsr
from keras_nsr import Program, ProgramCell, explain, harden
from keras_nsr.search.programs.layout import Layout

LINES = Layout(3, 0, 3, 2, False)
WIDE_LOOP = Layout(2, 2, 3, 2, True)
ITEMS = integers(40, 6)[..., None]
TOTAL = written(LOOP, r2=({}, {"r2": 1, "x0": 1}, {"r2": 1, "x0": 1}))


def carried_out(lines, items):
    """The outputs of `Assignments` for a loop whose states start at zero."""
    values, outputs = dict.fromkeys(lines, 0), []
    for item in items:
        values |= {f"x{i}": value for i, value in enumerate(item)}
        for name, formula in lines.items():
            values[name] = formula.xreplace(
                {sympy.Symbol(n): sympy.S(v) for n, v in values.items()}
            )
        outputs.append([values[name] for name in lines.outputs])
    return outputs


def test_a_soft_register_blends_by_a_sigmoid():
    layout = Layout(2, 0, 2, 1, False)
    program = np.random.default_rng(0).uniform(-1, 1, layout.shape) * layout.usable()
    x = integers(30, 2, dtype="float32")
    columns = np.column_stack([x, np.zeros((30, 2)), np.ones(30)])
    for index, register in enumerate(program):
        condition, if_true, if_false = register[:3] @ columns.T
        gate = expit(8 * condition)  # halfway from 2 to 32
        columns[:, 2 + index] = gate * if_true + (1 - gate) * if_false
    found = model_with(program, layout, progress=0.5)(x)
    np.testing.assert_allclose(numpy(found)[:, 0], columns[:, 3], 1e-4, 1e-4)


@settings(max_examples=examples(12))
@given(st.sampled_from([LINES, LOOP, WIDE_LOOP]), st.integers(0, 10**6))
@pytest.mark.exhaustive
def test_soft_hardened_and_printed_are_the_interpreter(layout, seed):
    program, rng = random_program(layout, seed), np.random.default_rng(seed)
    program[:, 3] *= seed % 2
    x = rng.integers(-9, 10, (6, 3 if layout.is_loop else 1, layout.features))
    soft, rows = model_with(program, layout, "int64"), x if layout.is_loop else x[:, 0]
    exact = harden(soft, rows)
    for model, scale in ((soft, 1), (exact, 1), (exact, 10**8)):
        expected = [interpreted(program, layout, items) for items in (scale * x).tolist()]
        assert numpy(model(scale * rows)).reshape(6, -1, layout.units).tolist() == expected
    if not program[:, 3].any():
        items = x[0].tolist()
        printed = carried_out(explain(exact, assignments=True), items)
        assert printed == interpreted(program, layout, items)


def test_copies_side_by_side_compute_what_each_does_alone():
    programs = np.random.default_rng(0).uniform(-0.5, 0.5, (3, *WIDE_LOOP.shape))
    x = integers(6, 8, dtype="float32").reshape(6, 4, 2)
    together = keras.layers.RNN(ProgramCell(2, history=2).side_by_side(3), return_sequences=True)
    together.build(x.shape)
    together.cell.set_programs(programs)
    pairs = zip(programs, np.split(x, 3), strict=True)
    alone = [numpy(model_with(program, WIDE_LOOP, progress=0.0)(rows)) for program, rows in pairs]
    np.testing.assert_allclose(numpy(together(x)), np.concatenate(alone), 1e-4, 1e-4)


def test_kadane_prints_as_a_person_writes_it():
    exact = harden(model_with(KADANE, LOOP), ITEMS)
    assert repr(explain(exact, ["x"])).splitlines() == [
        "r0 = Max(0, r0 + x)  # in 'loop', starts at 0",
        "r1 = Max(r0, r1)  # in 'loop', starts at 0",
        "output = r1",
    ]
    assert exact.layers[0].cell.state_size == [1, 1] and not exact.weights


def test_earlier_items_and_starts_are_named():
    jump = written(LOOP, r2=larger({"x0": 1, "x1": -1}, {"x0": -1, "x1": 1}))
    lines = explain(harden(model_with(jump, LOOP), ITEMS), ["x"])
    assert list(map(str, lines.values())) == ["Abs(prev_x - x)", "x"]
    least = written(LOOP, r2=({"r2": 1, "x0": -1}, {"x0": 1}, {"r2": 1}, {"x0": 1}))
    exact = harden(model_with(least, LOOP), ITEMS)
    assert "starts at x of the first item" in repr(explain(exact, ["x"]))
    assert numpy(exact(np.array([[[1e15 + 1], [1e15]]]))).ravel().tolist()[1] == 10**15


def test_a_short_program_is_one_expression_and_a_flag_is_a_condition():
    layout, x = Layout(3, 0, 3, 1, False), integers(50, 3)
    largest = written(layout, r0=larger({"x0": 1}, {"x1": 1}), r2=larger({"r0": 1}, {"x2": 1}))
    assert str(explain(harden(model_with(largest, layout), x))) == "Max(x0, x1, x2)"
    flag = written(layout, r2=({"x0": 1, "x1": -2}, {"one": 1}, {}))
    assert str(explain(harden(model_with(flag, layout), x))) == "x0 > 2*x1"


def test_a_long_program_stays_short_as_assignments(tmp_path):
    layout, x = Layout(3, 0, 10, 1, False), integers(5, 3)
    program = random_program(layout, 0, density=0.6)
    harden(model_with(program, layout, "int64"), x).save(tmp_path / "m.keras")
    exact = keras.saving.load_model(tmp_path / "m.keras")
    assert 2 < len(lines := explain(exact)) <= 10 and len(repr(lines)) < 2000
    expected = [interpreted(program, layout, [row])[0] for row in x.tolist()]
    assert numpy(exact(x)).tolist() == expected == [carried_out(lines, [r])[0] for r in x.tolist()]


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_register_that_overflows_is_an_error(dtype):
    exact = harden(model_with(TOTAL, LOOP, dtype), ITEMS)
    x = np.array([[[2**52], [2**52 - 1], [2], [-5]]], exact.inputs[0].dtype)
    assert numpy(exact(x[:, :2])).ravel().tolist() == [2**52, 2**53 - 1]
    for call in (exact, exact.predict_on_batch):
        if keras.backend.backend() == "jax":  # whose loops are always compiled
            assert np.isnan(numpy(call(x))).ravel().tolist() == [False, False, True, True]
        else:
            with pytest.raises(ValueError, match="overflows a float64 register"):
                call(x)


def test_a_fraction_in_a_condition_leaves_the_check_and_one_in_a_branch_is_reported():
    total = {"r2": 1, "x0": 1}
    gated = written(LOOP, r2=({**total, "one": 0.2}, total, {}))
    assert harden(model_with(gated, LOOP, "int64"), ITEMS).layers[0].cell.routine.whole
    two = LOOP._replace(units=2)
    halved = written(two, r1=({}, {"x0": 0.5}, {"x0": 0.5}), r2=({}, total, total))
    with pytest.warns(keras_nsr.HardeningWarning, match=r"exact only up to 2\*\*53"):
        harden(model_with(halved, two, "int64"), ITEMS)


def test_a_start_that_overflows_is_not_rounded():
    layout, step = Layout(2, 0, 1, 1, True), {"r0": 1, "x0": -1}
    program = written(layout, r0=({}, step, step, {"x0": 1, "x1": 1}))
    cell = harden(model_with(program, layout, "int64"), ITEMS.reshape(40, 3, 2)).layers[0].cell
    item = np.array([[2.0**52 + 1, 2.0**52 + 2]])
    with pytest.raises(ValueError, match="overflows a float64 register"):
        cell(item, [np.zeros((1, 1))] * 2)


def test_a_constant_that_training_left_blurred_is_rounded():
    layout, x = Layout(1, 0, 1, 1, False), integers(200, 1)
    soft = model_with(written(layout, r0=({"x0": 1, "one": 0.2137846}, {"x0": 1}, {})), layout)
    assert str(explain(harden(soft, x, x.clip(0)))) == "Max(0, x0)"


def test_states_that_hardening_would_change_are_refused():
    inputs = keras.Input((None, 1))
    model = keras.Model(inputs, keras.layers.RNN(ProgramCell(), return_state=True)(inputs))
    with pytest.raises(ValueError, match="put the hardened cell into a new `RNN`"):
        harden(model, ITEMS)


@tensorflow_only
def test_an_integer_item_that_would_be_rounded_is_an_error():
    with pytest.raises(ValueError, match="would be rounded"):
        harden(model_with(KADANE, LOOP, "int64"), ITEMS)(np.array([[[2**53 + 1]]]))


def test_so_is_one_that_only_the_start_reads():
    flow, opening, total = sympy.symbols("x:3")
    cell = cell_of([total + flow], [opening], features=2, dtype="float64")
    with pytest.raises(ValueError, match="would be rounded"):
        cell(np.array([[0, 2**53 + 1]]), [np.zeros((1, 1))] * 2)


def test_straight_line_integers_overflow_only_in_the_result():
    layout = Layout(2, 0, 2, 1, False)
    total = {"x0": 1, "x1": 1}
    capped = written(
        layout, r0=({}, total, total), r1=({"r0": -1, "one": 9}, {"r0": 1}, {"one": 9})
    )
    exact = harden(model_with(capped, layout, "int64"), integers(50, 2))
    assert numpy(exact(np.array([[2**63 - 1, 2**63 - 1]]))).item() == 9
    with pytest.raises(ValueError, match="overflows int64"):
        exact(np.array([[-(2**63), -1]]))


def test_a_nan_item_gives_nan_from_there_on():
    exact = harden(model_with(KADANE, LOOP), ITEMS)
    found = numpy(exact(np.array([[[1], [np.nan], [5.0]]]))).ravel()
    assert np.isnan(found).tolist() == [False, True, True]


def test_labels_put_a_fraction_right_and_without_them_a_rounding_is_reported():
    layout, x = Layout(1, 0, 1, 1, False), integers(200, 1, -50, 50)
    soft = model_with(written(layout, r0=({"x0": 0.9}, {"x0": 0.88}, {"x0": 0.01})), layout)
    assert str(explain(harden(soft, x, np.maximum(0.9 * x, 0)))) == "Max(0, 0.9*x0)"
    with pytest.warns(keras_nsr.HardeningWarning) as caught:
        harden(soft, x)
    assert any("0.88" in str(warning.message) for warning in caught)


def test_a_wrong_program_warns_with_the_share_that_is_wrong():
    y = ITEMS.cumsum(axis=1)
    y[:10] = np.random.default_rng(0).integers(100, 200, y[:10].shape)
    with pytest.warns(keras_nsr.HardeningWarning, match="25.00% of the labels wrong"):
        harden(model_with(TOTAL, LOOP), ITEMS, y)


def test_states_of_wide_items_have_their_declared_shapes():
    rnn = keras.layers.RNN(ProgramCell(history=2, features=3), return_state=True)
    inputs = keras.Input((None, 3))
    model = keras.Model(inputs, rnn(inputs))
    found = model(np.ones((2, 4, 3)))
    assert [tuple(x.shape[1:]) for x in found] == [x.shape[1:] for x in model.outputs]


@pytest.mark.parametrize("cls", [Program, ProgramCell])
def test_bad_options(cls):
    with pytest.raises(ValueError, match="units=4, registers=3"):
        cls(4)
    with pytest.raises(ValueError, match="`registers` must be a positive integer"):
        cls(registers=2.5)


def test_items_of_another_width_are_refused():
    with pytest.raises(ValueError, match=r"\(batch, time, 2\)"):
        keras.layers.RNN(ProgramCell(features=2))(np.ones((1, 4, 3)))
