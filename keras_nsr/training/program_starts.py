"""Many starts of a model that ends in a `Program` or a `ProgramCell`, and trains nothing else.

One start in dozens finds a program, and others come within a few weights of it. So the starts
train side by side, each on its share of every batch, and simulated annealing mends the best. Where
no whole weights fit, a second search looks for rates.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import keras
import numpy as np
from keras import tree

from keras_nsr._core.random_state import own_random_state
from keras_nsr.search.programs.annealing import Annealer, first_steps
from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.plainness import plainest
from keras_nsr.search.programs.probing import Sequences
from keras_nsr.search.programs.rates import fitted_program, may_have_rates
from keras_nsr.search.programs.rounding import rounded
from keras_nsr.training.data import Data
from keras_nsr.training.plan import Plan, Run
from keras_nsr.training.program_data import ProgramData
from keras_nsr.training.restarts import restore, state_of

_ROUND = 64  # starts
_LEAST_ROWS = 8  # of a batch, for each start


def candidates(
    model: keras.Model, task: ProgramData, plan: Plan, run: Run, rng: np.random.Generator
) -> Iterator[int]:
    """Puts one promising program after another into `model`. Each time, gives the starts made."""
    program = task.program
    examples = Examples.of(program.layout, task.items, task.labels, task.weights != 0)
    shown = Sequences.of(program.layout, task.items, task.weights != 0)
    annealer = Annealer(examples, rng)
    rounds = math.ceil(plan.starts / _ROUND)
    copies = math.ceil(plan.starts / rounds)
    with own_random_state(0):
        descent = _Descent(model, task, plan, copies, first_steps(examples))

    for index in range(rounds):
        first_programs = program.programs() if index == 0 else None
        learned = descent.trained(first_programs, run, rng)
        learned = learned[np.isfinite(learned).all(axis=(1, 2, 3))]
        if not len(learned):  # every start has diverged, so annealing begins from scratch
            learned = descent.restarted(rng)
        annealer.improve(examples.on_grid(rounded(learned, task.items)))

        promising = [annealer.best()]
        # On whole numbers, whole weights get all their chances first.
        is_time_for_rates = examples.grid < 1 or index == rounds - 1
        if annealer.exact is None and is_time_for_rates and may_have_rates(examples):
            starts = np.concatenate([promising, examples.on_grid(learned)])
            promising.insert(0, fitted_program(starts, examples, rng))
        for weights in map(examples.off_grid, promising):
            program.set_programs((weights if shown is None else plainest(weights, shown))[None])
            program.settle_like(descent.program)
            yield min(plan.starts, (index + 1) * copies)


class _Descent:
    """A model of `copies` programs, with the loss and the optimiser of the user's."""

    def __init__(
        self, model: keras.Model, task: ProgramData, plan: Plan, copies: int, steps: int
    ) -> None:
        self.program = layer = task.program.side_by_side(copies)
        if task.program.layout.is_loop:
            layer = keras.layers.RNN(layer, return_sequences=True, dtype="float32")
        self._model = keras.Sequential([keras.Input((steps, task.items.shape[-1])), layer])
        optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
        optimizer = type(optimizer).from_config(optimizer.get_config())
        self._model.compile(optimizer, tree.flatten(model.loss)[0], run_eagerly=model.run_eagerly)
        optimizer.build(self._model.trainable_variables)
        self._untrained = state_of(self._model)

        # The loss is a mean over the copies, so that each would get a share of its gradient.
        arrays = (task.items, task.labels, task.weights * copies)
        self._data = Data(tuple(a[:, :steps].astype("float32") for a in arrays), len(task.items))
        rows = max(_LEAST_ROWS, (plan.batch_size or 0) // copies)
        self._plan = replace(plan, batch_size=rows * copies, layers=[self.program])

    def restarted(self, rng: np.random.Generator) -> np.ndarray:
        """Forgets all training, and draws new programs."""
        restore(self._untrained)
        return self.program.random_programs(rng)

    def trained(self, first: np.ndarray | None, run: Run, rng: np.random.Generator) -> np.ndarray:
        """The programs after one run from new weights. `first` replaces those of the first."""
        programs = self.restarted(rng)
        if first is not None:
            programs[:1] = first
        self.program.set_programs(programs)
        run(self._model, self._data, self._plan, lambda steps_done, logs: None)
        return self.program.programs()
