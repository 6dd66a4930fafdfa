"""Finds the values of a network's symbols and the program over them, with the network fixed."""

from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np

from keras_nsr._keras import all_layers, compile_arguments
from keras_nsr.harden.harden import Hardener
from keras_nsr.layers.symbols.readers import Numeral
from keras_nsr.training.data import Data, build_and_adapt
from keras_nsr.training.model_starts import OneByOne, judged_rows
from keras_nsr.training.plan import Plan
from keras_nsr.training.program_starts import new_optimizer, program_data, starts_for
from keras_nsr.training.schedules import scheduled_layers
from keras_nsr.training.value_starts import ValueStarts, value_data

_BATCH = 512  # rows of symbols
_MOST_STARTS = 4  # of any layer but a program, as they train one by one


class OnSymbols:
    """Trains a split model's program, as the whole model was compiled.

    Attributes:
        starts: The number of starts that have been made.
    """

    def __init__(self, model: keras.Model, plan: Plan, rng: np.random.Generator) -> None:
        self._model, self._plan, self._rng = model, plan, rng
        self.starts = 0

    def find_values(self, program: keras.Model, data: Data, numerals: Sequence[Numeral]) -> None:
        """Gives the numerals round values, and the program the weights that go with them."""
        plan = self._compiled(program, data)
        if (values := value_data(program, judged_rows(data))) is not None:
            starts = ValueStarts(program, values, plan, self._rng, are_read=True)
            starts.keep_best()
            self.starts += starts.proposed
            return

        tables = [numeral.values for numeral in numerals]
        in_tables = sum(len(table.trainable_weights) for table in tables)
        is_given = len(program.trainable_weights) == in_tables
        if not is_given:
            self._one_by_one(program, data, plan)
        judged = judged_rows(data)
        exact = Hardener(program, judged.x, judged.y, judged.sample_weight).copy(use_labels=True)
        for table in tables:
            (found,) = (layer for layer in all_layers(exact.model) if layer.name == table.name)
            table.take_over(found, may_turn=not is_given)
        if not is_given:
            self.find_program(program, data, numerals)

    def find_program(self, program: keras.Model, data: Data, numerals: Sequence[Numeral]) -> None:
        """Trains it with the numerals' values as they are."""
        tables = [numeral.values for numeral in numerals if numeral.values.trainable]
        for table in tables:
            table.trainable = False
        try:
            plan = self._compiled(program, data)
            if program_data(program, judged_rows(data)) is None:
                plan = replace(plan, starts=min(plan.starts, _MOST_STARTS))
            history, _ = starts_for(program, data, plan, self._rng).keep_best()
            self.starts += history.params["starts"]
        finally:
            for table in tables:
                table.trainable = True

    def _one_by_one(self, program: keras.Model, data: Data, plan: Plan) -> None:
        plan = replace(plan, starts=min(plan.starts, _MOST_STARTS))
        history, _ = OneByOne(program, data, plan, self._rng).keep_best()
        self.starts += history.params["starts"]

    def _compiled(self, program: keras.Model, data: Data) -> Plan:
        options = compile_arguments(self._model)
        loss = {name: options.get(name) for name in ("loss", "loss_weights")}
        program.output_names = getattr(self._model, "output_names", program.output_names)
        program.compile(new_optimizer(self._model), **loss, run_eagerly=self._model.run_eagerly)
        build_and_adapt(program, data)
        batch_size = _BATCH if (data.rows or 0) > _BATCH else None
        return replace(self._plan, batch_size=batch_size, layers=scheduled_layers(program))
