import inspect

import keras
import numpy as np
import pytest
import sympy
from helpers import examples, numpy, randomize, tensorflow_only
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, softmax

import keras_nsr
from keras_nsr import MRCN, Formula
from keras_nsr.harden.protocol import Evidence
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.rnn_states import next_noise

SMALL = {"units": 6, "symbols": 4, "output_symbols": 5, "registers": 2, "read_heads": (2, 1)}
MODES = pytest.mark.parametrize("addressing", ["shift", "gaussian"])
compiled_only = pytest.mark.skipif(
    keras.backend.backend() == "torch", reason="PyTorch calls eagerly, which raises"
)


def built(seed=0, output_length="n + 1", **options):
    machine = MRCN(output_length, **{**SMALL, **options})
    machine.build((None, 2, None))
    randomize(machine.cell, seed, -2, 2)
    return machine


def digits(rows, n, seed=0):
    return np.random.default_rng(seed).integers(4, size=(rows, 2, n))


def reference(cell, x, cells, steps, hard=False):
    """The output column after each step, for one example, from the docstring's equations."""
    kernel, bias, w_y, b_y, w_m, b_m, w_r = map(numpy, cell.weights)
    memory = [np.eye(4)[column] for column in x] + [np.full((cells, 5), 0.2)]
    columns = [0, 0, 1] + [2] * (cell.output_heads + cell.write_heads)
    heads = [np.eye(len(memory[column]))[0] for column in columns]
    position, sharpness = np.zeros(len(heads)), np.full(len(heads), 4.0)
    h, c, r, history = np.zeros(6), np.zeros(6), np.zeros(2), []
    choose = (lambda scores: np.eye(len(scores))[np.argmax(scores)]) if hard else softmax
    for _ in range(steps):
        if cell.addressing == "gaussian":
            for k, w in enumerate(heads):
                heads[k] = choose(-sharpness[k] * (np.arange(len(w)) - position[k]) ** 2)
        reads = [w @ memory[k] for w, k in zip(heads, columns, strict=True)][: -cell.write_heads]
        i, f, g, o = np.split(
            np.hstack([*reads, *(w[[0, -1]] for w in heads), r, h]) @ kernel + bias, 4
        )
        c = expit(f) * c + expit(i) * np.tanh(g)
        c = cell.state_grid * np.round(c / cell.state_grid) if cell.state_grid else c
        h = expit(o) * np.tanh(c)
        r = np.tanh(h @ w_r)
        symbols = np.split(h @ w_y + b_y, cell.write_heads)
        for w, y in zip(heads[-cell.write_heads :], symbols, strict=True):
            memory[2] = w[:, None] * choose(y) + (1 - w[:, None]) * memory[2]
        for k, m in enumerate(np.split(h @ w_m + b_m, len(heads))):
            if cell.addressing == "gaussian":
                position[k], sharpness[k] = position[k] + m[0], np.logaddexp(0, m[1])
            else:
                heads[k] = choose(m) @ [np.roll(heads[k], by) for by in (-1, 0, 1)]
        history.append(memory[2])
    return np.array(history)


def check_the_equations(addressing, seed, n, **options):
    machine, x = built(seed, steps=7, addressing=addressing, **options), digits(3, n, seed)
    for layer, hard in ((machine, False), (machine.hardened(7), True)):
        expected = [reference(machine.cell, row, n + 1, 7, hard)[-1] for row in x]
        np.testing.assert_allclose(numpy(layer(x)), expected, atol=1e-3)
        clock, cell = np.zeros((3, 7, 1), "float32"), layer.cell
        _, *states = keras.layers.RNN(cell, return_state=True)(
            clock, initial_state=cell.initial_state(x, "n + 1")
        )
        np.testing.assert_allclose(numpy(cell.output_column(states)), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("addressing", "n", "options"),
    [
        ("shift", 1, {"write_heads": 2}),
        ("shift", 4, {"output_heads": 1, "state_grid": 0.5}),
        ("gaussian", 3, {"write_heads": 2, "output_heads": 1}),
    ],
)
def test_soft_and_hard_follow_the_equations(addressing, n, options):
    check_the_equations(addressing, 0, n, **options)


@pytest.mark.exhaustive
@MODES
@settings(max_examples=examples(10))
@given(
    seed=st.integers(0, 999),
    n=st.integers(1, 5),
    write_heads=st.integers(1, 2),
    output_heads=st.integers(0, 1),
    state_grid=st.sampled_from([0.0, 0.5]),
)
def test_any_machine_follows_the_equations(addressing, seed, n, **options):
    check_the_equations(addressing, seed, n, **options)


@MODES
@pytest.mark.parametrize("hard", [False, True])
def test_padded_equals_unpadded(addressing, hard):
    machine = built(steps="2*n", addressing=addressing, output_heads=1, in_place=True)
    machine, x = machine.hardened("2*n") if hard else machine, digits(4, 3)
    padded = numpy(machine(np.pad(x, ((0, 0), (0, 0), (0, 2)), constant_values=-1)))
    np.testing.assert_allclose(padded[:, :4], numpy(machine(x)), atol=1e-5)
    np.testing.assert_allclose(padded[:, 4:], 0.2, atol=1e-5)


def test_in_place_starts_from_the_first_column():
    x = digits(2, 3)
    first = next(built(in_place=True).trace(x))
    assert not first.cells.any()
    assert first.output[:, 1:].tolist() == [[*row[0, 1:], -1] for row in x]


def test_the_gate_is_equations_10_to_12():
    steps = Formula("n^a + b", initial={"a": 1.2, "b": 0.5})
    machine, x, y = built(steps=steps, step_cost=0.2), digits(3, 3), digits(3, 4)[:, 0]
    centre = 3**1.2 + 0.5
    gate = softmax(-0.05 * (np.arange(1, 11) - centre) ** 2)
    columns = np.array([reference(machine.cell, row, 4, 10) for row in x])
    np.testing.assert_allclose(numpy(machine(x)), np.einsum("t,btls->bls", gate, columns), 1e-3)
    assert numpy(sum(machine.losses)) == pytest.approx(0.2 * centre / 4, 1e-4)
    squared = np.square(columns - np.eye(5)[y][:, None]).sum(axis=(2, 3))
    np.testing.assert_allclose(numpy(machine.error(x, y)), squared @ gate + 0.2 * centre, 1e-3)
    assert machine.steps_at(3) == round(centre)


def test_hardening_rounds_the_gate_only_as_far_as_the_steps_allow():
    x = np.where(np.arange(10) < np.arange(4, 11)[:, None, None], digits(7, 10), -1)
    for a, law in ((0.9995, "n"), (1.503, "n**1.5")):
        machine = built(steps=Formula("n^a + b", initial={"a": a, "b": -0.09}))
        assert machine.exact_form(Evidence(x)).steps.text == law


def test_the_gate_reaches_a_formula_that_starts_high():
    machine = built(steps="a*n^2 + b*n + c")
    assert Formula(machine.max_steps)(10) > machine.steps_at(10) == 111


def test_a_frozen_cell_stays_frozen():
    machine = built(steps="a*n")
    machine.cell.trainable = False
    again = MRCN.from_config(machine.get_config())
    assert again.gate.trainable and not again.cell.trainable


def test_the_machine_takes_every_option_of_the_cell():
    of_cell = inspect.signature(keras_nsr.MRCNCell.__init__).parameters
    of_machine = inspect.signature(MRCN.__init__).parameters
    assert all(of_machine[name].default == option.default for name, option in of_cell.items())
    assert set(of_cell) - set(MRCN("n").cell.get_options()) == {"self", "kwargs"}


NOT_SYMBOLS = {
    "float32": [77, 1.5, -0.5, np.nan, np.inf],
    "float64": [1 + 1e-12],
    "int32": [10, -2],
    "int64": [2**32 + 1, 2**32 - 1, -(2**63)],
    "uint64": [2**63 + 1, 2**64 - 1],
}


def finite_rows(outputs):
    """For each example, whether its outputs are finite. They must be all or none."""
    finite = np.isfinite(outputs).reshape(len(outputs), -1)
    assert np.array_equal(finite.all(axis=1), finite.any(axis=1))
    return finite.all(axis=1).tolist()


@compiled_only
@pytest.mark.parametrize("dtype", NOT_SYMBOLS)
def test_a_compiled_model_spoils_the_answer_to_a_bad_symbol(dtype):
    if dtype.endswith("64") and keras.backend.backend() == "jax":
        pytest.skip("JAX cuts the input to 32 bits before the layer sees it")
    model = keras.Sequential([keras.Input((1, 2), dtype=dtype), MRCN("n", units=2, exact=True)])
    x = np.array([[[1, value]] for value in [*NOT_SYMBOLS[dtype], 2]], dtype)
    assert finite_rows(model.predict_on_batch(x)) == [False] * len(NOT_SYMBOLS[dtype]) + [True]


@pytest.mark.parametrize("dtype", NOT_SYMBOLS)
def test_a_trace_refuses_a_bad_symbol(dtype):
    machine = MRCN("n", units=2)
    for value in NOT_SYMBOLS[dtype]:
        with pytest.raises(ValueError, match="0 to 9"):
            next(machine.trace(np.array([[[1, value]]], dtype).tolist()))


@compiled_only
@pytest.mark.parametrize("exact", [False, True])
def test_a_compiled_model_spoils_misplaced_padding_once_it_is_hardened(exact):
    machine = MRCN("n", units=2, read_heads=(1, 1), exact=exact)
    model = keras.Sequential([keras.Input((2, 2), dtype="int32"), machine])
    x = [[[1, -1], [1, -1]], [[-1, 1], [-1, 1]], [[1, 1], [1, -1]], [[-1, -1], [-1, -1]]]
    assert finite_rows(model.predict_on_batch(np.array(x))) == [True] + [not exact] * 3


@compiled_only
def test_a_compiled_cell_spoils_the_answer_to_a_bad_symbol():
    cell = keras_nsr.MRCNCell(2, exact=True)
    x, clock = keras.Input((1, 2)), keras.Input((2, 1))
    rnn = keras.layers.RNN(cell, return_state=True)
    written, *states = rnn(clock, initial_state=cell.initial_state(x))
    model = keras.Model([x, clock], [written, cell.output_column(states)])
    rows = np.array([[[1, 77]], [[1, 0.5]], [[1, 2]]], "float32")
    for outputs in model.predict_on_batch([rows, np.zeros((3, 2, 1))]):
        assert finite_rows(outputs) == [False, False, True]


@tensorflow_only
def test_a_graph_for_any_length_spoils_a_run_past_the_limit():
    import tensorflow as tf

    machine = MRCN("1", steps="2^n", units=2, exact=True)
    run = tf.function(machine, input_signature=[tf.TensorSpec((1, 1, None), "int32")])
    assert finite_rows(run(np.zeros((1, 1, 3), "int32"))) == [True]
    assert finite_rows(run(np.zeros((1, 1, 40), "int32"))) == [False]


def test_a_tensor_is_counted_exactly_up_to_the_limit():
    lengths = [1, 2**23 - 1, 2**23 + 1, 2**24 - 1]
    counted = sizes.count(sympy.Symbol("n"), keras.ops.array(lengths, "int32"))
    assert numpy(counted).tolist() == lengths


def test_a_cell_without_a_memory_says_so():
    with pytest.warns(UserWarning, match="initial_state"):
        keras.layers.RNN(keras_nsr.MRCNCell(2))(np.zeros((1, 2, 1)))


@pytest.mark.parametrize("output_heads", [0, 1])
def test_crossentropy_by_step(output_heads):
    machine, x, y = built(output_heads=output_heads), digits(3, 3), digits(3, 4)[:, 0]
    machine.trainable = False  # no noise
    found = machine.crossentropy(x, y, np.tile(np.eye(5, dtype="float32"), (3, 1, 1)))
    chances = [reference(machine.cell, a, 4, 5)[:, range(4), b] for a, b in zip(x, y, strict=True)]
    np.testing.assert_allclose(numpy(found), -np.log(np.add(chances, 1e-6)).sum(-1), 1e-3)


def test_steps_without_weight_do_not_change_the_crossentropy():
    machine, x, y = built(), digits(3, 3), digits(3, 4)[:, 0]
    machine.trainable = False  # no noise
    by_step = machine.crossentropy(x, y, np.tile(np.eye(6, dtype="float32"), (3, 1, 1)))
    own_steps = [0, 3, 1]
    found = machine.crossentropy(x, y, np.eye(6, dtype="float32")[own_steps, :, None])
    np.testing.assert_allclose(numpy(found)[:, 0], numpy(by_step)[range(3), own_steps], 1e-5)


def test_the_grid_applies_only_to_the_chosen_examples():
    x, y, weights = digits(2, 3), digits(2, 4)[:, 0], np.ones((2, 5, 1), "float32")
    rounding, plain = built(state_grid=1.0), built()
    rounding.trainable = plain.trainable = False  # no noise
    on, off = (numpy(machine.crossentropy(x, y, weights)) for machine in (rounding, plain))
    found = rounding.crossentropy(x, y, weights, np.array([[True], [False]]))
    assert not np.isclose(on, off).any()
    np.testing.assert_allclose(numpy(found), [on[0], off[1]], 1e-5)


def test_noise_is_for_training_and_never_repeats():
    machine, x = built(seed=1), digits(3, 4)
    rnn, clock = keras.layers.RNN(machine.cell), np.zeros((3, 4, 1), "float32")

    def in_rnn(x, training):
        return rnn(clock, initial_state=machine.cell.initial_state(x), training=training)

    for run in (machine, in_rnn):
        quiet, again, first, second = (
            numpy(run(x, training=t)) for t in (False, False, True, True)
        )
        assert np.array_equal(quiet, again) and not np.allclose(first, second)


def test_the_noise_in_the_states_is_uniform():
    keys, noise = map(numpy, next_noise(keras.ops.arange(1, 32749, 7, dtype="float32")))
    assert noise.min() > 0 and noise.max() < 1 and stats.kstest(noise, "uniform").pvalue > 0.5
    assert abs(np.corrcoef(noise, numpy(next_noise(keras.ops.array(keys))[1]))[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output_length": "n + a"}, "n only"),
        ({"output_length": [1]}, "formula in n"),
        ({"steps": "__import__('os')"}, "__import__"),
        ({"read_heads": 2}, "read_heads"),
        ({"read_heads": (1, -1)}, "read_heads"),
        ({"addressing": "content"}, "gaussian"),
        ({"directions": (1,)}, "2 heads"),
        ({"in_place": True, "output_symbols": 2}, "in_place"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        MRCN(**{"output_length": "n", **options})


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ([[1, 2]], r"\(batch, 1, n\)"),
        ([[[1], [2]]], r"\(batch, 1, n\)"),
        ([[[1, 10]]], "0 to 9"),
        ([[[1.5, 2]]], "integers"),
        ([[[1, -1, 2]]], "padding"),
        (np.zeros((1, 1, 30)), "limit"),
    ],
)
def test_bad_inputs_are_named(x, cause):
    with pytest.raises(ValueError, match=cause):
        MRCN("2^n")(np.array(x))


def test_explain_names_the_layer():
    with pytest.raises(ValueError, match="MRCN"):
        keras_nsr.explain(keras.Sequential([keras.Input((1, 3)), MRCN("n")]))


def test_a_trace_of_padded_examples_ends_in_the_models_answer():
    machine = built(steps="2*n").hardened("2*n")
    x = np.random.default_rng(0).integers(4, size=(30, 2, 6))
    x[:, :, 2:] = -1
    *_, last = machine.trace(x)
    answers = numpy(machine(x))
    written = answers.max(axis=-1) == 1
    assert written.any() and (last.output == answers.argmax(axis=-1))[written].all()


@pytest.mark.parametrize("targets", [np.zeros((2, 1), int), np.full((2, 4), 0.5)])
def test_the_papers_loss_refuses_targets_that_are_no_column_of_symbols(targets):
    with pytest.raises(ValueError, match="The targets must"):
        built(steps="n").error(np.zeros((2, 2, 3), int), targets)


def test_the_rnns_output_is_not_taken_for_a_state():
    cell = keras_nsr.MRCNCell(2)
    x, clock = keras.Input((1, 2)), keras.Input((2, 1))
    result = keras.layers.RNN(cell, return_state=True)(clock, initial_state=cell.initial_state(x))
    with pytest.raises(ValueError, match="without the RNN's output"):
        cell.output_column(result)
