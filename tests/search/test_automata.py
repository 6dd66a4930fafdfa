import numpy as np
import pytest

from keras_nsr.search.automata.machine import Machine, Run, Traces
from keras_nsr.search.automata.merging import smallest


def answers_of(moves, answers, symbols):
    found = []
    for row in symbols.tolist():
        state = 0
        for symbol in row:
            found.append(answers[state][symbol])
            state = moves[state][symbol]
    return np.reshape(found, symbols.shape)


def traces_of(moves, answers, symbols):
    is_sure = np.ones(symbols.shape, bool)
    return Traces(symbols[..., None], answers_of(moves, answers, symbols), is_sure, classes=3)


@pytest.mark.parametrize("seed", range(20))
def test_copies_of_a_random_machine_are_merged_into_one(seed):
    rng = np.random.default_rng(seed)
    states, count = rng.integers(1, 6), rng.integers(2, 5)
    moves, answers = (
        rng.integers(states, size=(states, count)),
        rng.integers(3, size=(states, count)),
    )
    tripled = np.tile(moves, (3, 1)) + states * rng.integers(3, size=(3 * states, count))
    traces = traces_of(moves, answers, rng.integers(count, size=(500, 10)))

    run = smallest(Machine(tripled, np.arange(count)[None]), traces, alphabets=[])
    assert run.machine.states <= states
    longer = rng.integers(count, size=(20, 200))
    found = answers_of(run.machine.moves, run.answers, longer)
    np.testing.assert_array_equal(found, answers_of(moves, answers, longer))


def test_a_wrong_move_is_mended():
    moves, symbols = (
        np.maximum(*np.indices((3, 3))),
        np.random.default_rng(0).integers(3, size=(99, 4)),
    )
    traces, wrong = traces_of(moves, moves, symbols), moves.copy()
    wrong[1, 0] = 0
    machine = Machine(wrong, np.arange(3)[None])
    assert Run(machine, traces).errors > 0
    np.testing.assert_array_equal(smallest(machine, traces, alphabets=[]).machine.moves, moves)


def test_a_move_that_few_answers_test_follows_from_its_own_answer():
    """Which number is greater. A move matters only if the next digits are equal."""
    symbols = np.random.default_rng(0).integers(10, size=(3000, 3, 2))
    state, a, b = np.indices((2, 10, 10))
    moves = (a + state > b).astype(int)
    lengths = 1 + np.arange(3000) % 3
    numbers = np.cumsum(symbols * 10 ** np.arange(3)[:, None], axis=1)
    is_due = np.arange(1, 4) == lengths[:, None]
    answers = np.where(is_due, numbers[..., 0] > numbers[..., 1], -1)
    wrong = moves.copy()
    wrong[1, 2:, 0] = 0
    machine = Machine(wrong, np.tile(np.arange(10), (2, 1)))
    run = smallest(machine, Traces(symbols, answers, is_due, classes=2), alphabets=[(0, 1)])
    is_known = (run.machine.moves >= 0) & (run.answers >= 0)
    np.testing.assert_array_equal(run.machine.moves[is_known], moves[is_known])


def test_a_rare_symbol_that_keeps_acting_otherwise_is_not_merged():
    symbols = np.repeat([0, 1, 2], [2000, 2000, 8])[:, None]
    traces = traces_of([[0, 0, 0]], [[0, 1, 2]], symbols)
    run = smallest(Machine(np.zeros((1, 3), int), np.arange(3)[None]), traces, alphabets=[(0,)])
    assert run.answers.tolist() == [[0, 1, 2]]
