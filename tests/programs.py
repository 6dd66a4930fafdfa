"""Programs written by hand, and a plain-Python interpreter to check the library's against."""

import keras
import numpy as np

import keras_nsr
from keras_nsr.search.programs.layout import Layout

LOOP = Layout(features=1, history=1, registers=3, units=1, is_loop=True)


def written(layout, **registers):
    """Weights from `r0=(condition, if_true, if_false, start)`, each a dict by column's name.

    The columns are `x0`, `x1`, ... for the items, `r0`, `r1`, ... and `one`.
    """
    names = [f"x{i}" for i in range(layout.inputs)] + [f"r{i}" for i in range(layout.registers)]
    program = np.zeros(layout.shape)
    for register, sums in registers.items():
        for row, terms in enumerate(sums):
            for name, weight in terms.items():
                program[int(register[1:]), row, [*names, "one"].index(name)] = weight
    return program


def larger(a, b):
    return {name: a.get(name, 0) - b.get(name, 0) for name in {*a, *b}}, a, b


KADANE = written(
    LOOP,
    r0=({"x1": 1}, {"r1": 2}, {"one": 7}),  # dead
    r1=larger({"r1": 1, "x0": 1}, {}),
    r2=larger({"r1": 1}, {"r2": 1}),
)


def random_program(layout, seed, density=0.3):
    rng = np.random.default_rng(seed)
    weights = rng.choice([-2, -1, -1, 1, 1, 3], layout.shape) * (rng.random(layout.shape) < density)
    return (weights * layout.usable()).astype("float64")


def interpreted(program, layout, items):
    """The outputs after each of `items`, in Python's own numbers."""

    def total(weights, columns):
        return sum((int(w) if w % 1 == 0 else w) * c for w, c in zip(weights, columns, strict=True))

    earlier, outputs = [0] * (layout.inputs - layout.features), []
    zeros = [0] * layout.registers
    registers = [total(sums[3], [*items[0], *earlier, *zeros, 1]) for sums in program.tolist()]
    for item in items:
        for index, (condition, if_true, if_false, _) in enumerate(program.tolist()):
            columns = [*item, *earlier, *registers, 1]
            registers[index] = total(
                if_true if total(condition, columns) > 0 else if_false, columns
            )
        earlier = [*item, *earlier][: len(earlier)]
        outputs.append(registers[-layout.units :])
    return outputs


def model_with(program, layout, dtype="float32", progress=1.0, **rnn_options):
    """A soft model that holds `program`."""
    if layout.is_loop:
        layer = keras_nsr.ProgramCell(
            layout.units, registers=layout.registers, history=layout.history
        )
        outer = keras.layers.RNN(layer, name="loop", **{"return_sequences": True, **rnn_options})
    else:
        layer = outer = keras_nsr.Program(layout.units, registers=layout.registers)
    shape = (None, layout.features) if layout.is_loop else (layout.features,)
    model = keras.Sequential([keras.Input(shape, dtype=dtype), outer])
    layer.set_programs(program[None])
    layer.schedule(progress)
    return model
