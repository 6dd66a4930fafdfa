"""The one list of public layers that drives every conformance test."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import keras
import numpy as np
import pytest

import keras_nsr
from keras_nsr.harden.custom_cells import StepCell

MACHINES = ("machine", "machine cell")
LISTS = ("cell", "sort")
GRAPHS = ("graph", "graph with senders")


@dataclass
class Case:
    cls: type
    options: Callable[[], dict]  # every argument, none at its default
    kind: str = "rows"
    width: int = 3
    other_form: dict = field(default_factory=dict)  # the arguments that need other inputs

    @property
    def name(self):
        return self.cls.__name__

    def layer(self, **kwargs):
        return self.cls(**self.options(), **kwargs)

    def inputs(self, rows=6, length=4, dtype="float32"):
        rng = np.random.default_rng(rows)
        if self.kind in MACHINES:
            digits = rng.integers(5, size=(rows, 2, length)).astype(dtype)
            clock = np.zeros((rows, length + 2, 1), dtype)
            return digits if self.kind == "machine" else [digits, clock]
        shape = (rows, length, self.width) if self.kind in LISTS else (rows, self.width)
        values = rng.integers(1, 5, shape).astype(dtype)
        if self.kind == "table":
            return values[:, None]
        if self.kind not in GRAPHS:
            return values
        messages = rng.integers(1, 5, (rows * length, self.width)).astype(dtype)
        receivers = rng.integers(rows, size=len(messages)).astype("int32")
        if self.kind == "graph":
            return [values, messages, receivers]
        # A node gets one message, from an earlier one, so that any rule settles. Node 2 sends none.
        receivers = np.maximum(receivers, 1)
        senders = np.where(receivers == 3, 0, receivers - 1)
        return [values, messages[receivers], senders, receivers]

    def hardened(self, model=None):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", keras_nsr.HardeningWarning)  # it is untrained
            return keras_nsr.harden(model or self.model(), self.inputs(rows=40))

    def model(self, layer=None, dtype="float32", keras=keras):
        """Pass `tf_keras` and a wrapped layer for a Keras 2 model."""
        layer = layer or self.layer()
        if self.kind == "machine cell":
            inputs = [keras.Input(shape, dtype=dtype) for shape in ((2, None), (None, 1))]
            rnn = keras.layers.RNN(layer, return_state=True)
            _, *states = rnn(inputs[1], initial_state=layer.initial_state(inputs[0], "n + 1"))
            return keras.Model(inputs, layer.output_column(states))
        if self.kind == "machine":
            inputs = keras.Input((2, None), dtype=dtype)
        elif self.kind in GRAPHS:
            inputs = [keras.Input((self.width,), dtype=dtype) for _ in range(2)]
            inputs += [keras.Input((), dtype="int32") for _ in self.inputs()[2:]]
        elif self.kind == "cell":
            inputs, layer = keras.Input((None, self.width), dtype=dtype), keras.layers.RNN(layer)
        elif self.kind == "sort":
            inputs = keras.Input((None, self.width), dtype=dtype)
        else:
            inputs = keras.Input(self.inputs().shape[1:], dtype=dtype)
        return keras.Model(inputs, layer(inputs))


def nsr_options():
    return {
        "units": 2,
        "resolution": 2.0,
        "constants": True,
        "activation": "tanh",
        "anneal_from": 0.1,
        "operand_initializer": keras.initializers.RandomNormal(stddev=0.05, seed=1),
        "kernel_initializer": keras.initializers.RandomNormal(stddev=0.2),
        "bias_initializer": keras.initializers.Constant(0.1),
        "kernel_regularizer": keras.regularizers.L2(0.1),
        "kernel_constraint": keras.constraints.MaxNorm(0.5),
        "adaptive": True,
        "prune": True,
    }


def unit_options(**more):
    start = keras.initializers.RandomUniform(0.1, 0.3, seed=1)
    return lambda: {"units": 2, "kernel_initializer": start, **more}


def conditional_options():
    return {
        "condition": keras_nsr.RedundantNSR(),
        "if_true": keras_nsr.NAU(2),
        "if_false": keras.layers.Dense(2),
    }


def comparing_options(**more):
    return lambda: {"comparator": keras_nsr.NSR(resolution=2.0), "key": 1, **more}


def propagation_options():
    return comparing_options(message=keras_nsr.Program(3), rounds=2)()


def cell_options(unit):
    return lambda: {"units": 2, "unit": unit(2, use_bias=True, kernel_initializer="random_normal")}


def step_options():
    item, total, last = (keras.Input((width,)) for width in (3, 2, 3))
    new_total = keras_nsr.NAU(2)(keras.layers.Concatenate()([item, last, total]))
    step = keras.Model([item, total, last], [new_total, new_total, item])
    # Zeros, because Keras resets a stateful RNN to them.
    starts = [[0, 0], [0, 0, 0]]
    return {"step": step, "state_size": [2, 3], "starts": starts, "state_names": ["total", "last"]}


def machine_options(addressing="gaussian", **more):
    return {
        "units": 8,
        "symbols": 5,
        "output_symbols": 6,
        "read_heads": (1, 2),
        "write_heads": 2,
        "registers": 3,
        "addressing": addressing,
        "output_heads": 1,
        "in_place": True,
        "directions": (1, -1, 0, 1, 1, -1),
        "state_grid": 2.0**-12,
        "seed": 1,
        **more,
    }


def whole_machine_options():
    steps = keras_nsr.Formula("n^a + b", initial={"b": 0.7})
    return machine_options(
        "shift", output_length="n + 1", steps=steps, max_steps="2*n", step_cost=1
    )


def value_machine_options():
    parts = {"read_heads": (1, 2), "write_heads": 2, "registers": 2, "states": 2}
    return {"output_length": "n + 1", "steps": "2*n", "seed": 1, **parts}


PENALTY = {"sparsity": 0.3, "fade": False}
CASES = [
    Case(keras_nsr.NSR, nsr_options),
    Case(keras_nsr.RedundantNSR, lambda: {**nsr_options(), "redundancy": 3}),
    Case(keras_nsr.NAC, unit_options(use_bias=True)),
    Case(keras_nsr.NALU, unit_options(use_bias=True)),
    Case(keras_nsr.INALU, unit_options(**PENALTY)),
    Case(keras_nsr.NAU, unit_options(use_bias=True, adaptive=True, snap=True, **PENALTY)),
    Case(
        keras_nsr.NMU, unit_options(stochastic=False, seed=1, adaptive=True, snap=True, **PENALTY)
    ),
    Case(
        keras_nsr.NMRU, unit_options(stochastic=True, seed=1, adaptive=False, snap=False, **PENALTY)
    ),
    Case(keras_nsr.NPU, unit_options(bounded=True, **PENALTY)),
    Case(keras_nsr.RealNPU, unit_options(bounded=True, **PENALTY)),
    Case(keras_nsr.Conditional, conditional_options),
    Case(keras_nsr.Program, lambda: {"units": 2, "registers": 4}),
    Case(
        keras_nsr.ProgramCell,
        lambda: {"units": 2, "registers": 2, "history": 2, "features": 3},
        "cell",
    ),
    Case(keras_nsr.NSRSelectCell, comparing_options(features=3), "cell"),
    Case(keras_nsr.NSRCountCell, comparing_options(features=3), "cell"),
    Case(keras_nsr.NAUCell, cell_options(keras_nsr.NAU), "cell"),
    Case(keras_nsr.NALUCell, cell_options(keras_nsr.NALU), "cell"),
    Case(keras_nsr.Symbols, lambda: {"count": 4}, "reader"),
    Case(
        keras_nsr.Numeral,
        lambda: {"symbols": 3, "seed": 1},
        "reader",
        other_form={"values": [1, 2, 5]},
    ),
    Case(keras_nsr.LookupTable, lambda: {"classes": 4}, "table", other_form={"symbols": 5}),
    Case(
        keras_nsr.AutomatonCell,
        lambda: {"classes": 2, "states": 2},
        "cell",
        other_form={"symbols": 5},
    ),
    Case(
        keras_nsr.NSRSort,
        lambda: {"k": 2},
        "sort",
        other_form={"comparator": keras_nsr.NSR(), "output": "ranks"},
    ),
    Case(StepCell, step_options, "cell"),
    Case(keras_nsr.NSRAggregation, comparing_options(), "graph"),
    Case(keras_nsr.NSRPropagation, propagation_options, "graph with senders"),
    Case(keras_nsr.Formula, lambda: {"text": "n^a + b", "initial": {"a": 1.5}}, "sizes"),
    Case(keras_nsr.MRCNCell, machine_options, "machine cell"),
    Case(keras_nsr.MRCN, whole_machine_options, "machine"),
    Case(keras_nsr.ValueMachine, value_machine_options, "machine"),
]

# A few layers of different kinds. The costly tests take the others only with `-m slow`.
TYPICAL = {"RedundantNSR", "Conditional", "NSRAggregation"}
TYPICAL_FIRST = [
    pytest.param(case, id=case.name, marks=[] if case.name in TYPICAL else pytest.mark.slow)
    for case in CASES
]
