"""The search for programs with rates, against plain NumPy rules."""

import numpy as np
import pytest

from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.layout import Layout, run, windows
from keras_nsr.search.programs.rates import fitted_program, may_have_rates
from keras_nsr.search.programs.rounding import is_round


def running(step):
    def rule(x):
        states = [np.zeros_like(x[:, 0])]
        for item in x.transpose(1, 0, 2):
            states.append(step(states[-1], item))
        return np.stack(states[1:], axis=1)

    return rule


RULES = {
    "two rates": (1, lambda x: 0.1 * x + 0.17 * np.maximum(x - 40, 0)),
    "a discount on all": (1, lambda x: np.where(x > 60, 0.2 * x, 0.25 * x)),
    "a moving average": (6, running(lambda state, x: 0.75 * state + 0.25 * x)),
    "a leaky bucket": (6, running(lambda state, x: np.maximum(0, 0.9 * state + x - 50))),
}
LABELS = {
    "exact": lambda y, rng: y,
    "rounded": lambda y, rng: y.round(1),
    "noisy": lambda y, rng: y + rng.normal(0, 0.005 * y.std(), y.shape),
}


def examples_of(x, y):
    is_loop = x.shape[1] > 1
    layout = Layout(1, history=int(is_loop), registers=3, units=1, is_loop=is_loop)
    return Examples.of(layout, x, y, np.ones(x.shape[:2], bool))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("name", RULES)
def test_the_rates_hold_far_away(name, labels):
    rng = np.random.default_rng(0)
    steps, rule = RULES[name]
    x = rng.uniform(0, 100, (1000, steps, 1)).round(2)
    examples = examples_of(x, LABELS[labels](rule(x), rng))
    layout = examples.layout
    program = examples.off_grid(fitted_program(np.zeros((1, *layout.shape)), examples, rng))

    far = 10 ** rng.uniform(0, 9, x.shape)
    (answers,) = run(program[None], windows(far, layout.history), layout)
    np.testing.assert_allclose(answers.transpose(2, 0, 1), rule(far), rtol=1e-9, atol=1e-9)
    assert is_round(program)


def test_a_few_whole_labels_are_no_rounding():
    x = np.arange(200).reshape(-1, 1, 1)
    assert may_have_rates(examples_of(x, (0.37 * x).round()))
    assert not may_have_rates(examples_of(x, x % 7))
