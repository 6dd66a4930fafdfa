import io
import os
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import sympy
from packaging.version import Version

import keras_nsr
from keras_nsr._core.symbols import substituted
from keras_nsr.layers.control.listing import earlier_names
from keras_nsr.routine.cell import ExactCell
from keras_nsr.routine.routine import Routine

ROOT = Path(__file__).parents[1]
tensorflow_only = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="needs the TensorFlow backend"
)


def examples(count):
    """For a property-based test. JAX compiles each operation anew for each shape."""
    return 3 if keras.backend.backend() == "jax" else count


def needs_tf_gnn():
    if not find_spec("tensorflow_gnn"):
        pytest.skip("TF-GNN is not installed")


def needs_dtypes(*dtypes):
    if keras.backend.backend() == "torch" and {"uint16", "uint32", "uint64"} & set(dtypes):
        pytest.skip("PyTorch has no wide unsigned integers")


def needs_keras_3_16(reason):
    if Version(keras.__version__) < Version("3.16"):
        pytest.skip(reason)


def exhaustive(*values):
    """Parameters that only CI and `-m exhaustive` run."""
    return [pytest.param(value, marks=pytest.mark.exhaustive) for value in values]


def script(path, *args):
    """Runs an example in this process, which saves importing TensorFlow, and gives its output."""
    arguments = [str(ROOT / path), *map(str, args)]
    with mock.patch.object(sys, "argv", arguments), redirect_stdout(io.StringIO()) as output:
        runpy.run_path(arguments[0], run_name="__main__")
    return output.getvalue()


def numpy(x):
    return keras.ops.convert_to_numpy(x)


def python(*args, env=None, check=True):
    """Runs Python in a fresh process, in the checkout, with Keras's settings as users have them."""
    ours = ("TF_USE_LEGACY_KERAS", "KERAS_X64_MODE")
    base = {key: value for key, value in os.environ.items() if key not in ours}
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=ROOT,
        env={**base, **{key: str(value) for key, value in (env or {}).items()}},
        capture_output=True,
        text=True,
    )
    assert not (check and done.returncode), done.stdout[-4000:] + done.stderr[-4000:]
    return done


def sequential(shape, *layers, dtype="float32", loss="binary_crossentropy", rate=0.1):
    model = keras.Sequential([keras.Input(shape, dtype=dtype), *layers])
    model.compile(keras.optimizers.Adam(rate), loss)
    return model


def trained(x, y, *layers, steps=2000, **options):
    model = sequential(x.shape[1:], *(layers or [keras_nsr.RedundantNSR()]), **options)
    keras_nsr.train(
        model, x, y, steps=steps, jit_compile=steps > 2000, verbose=0
    )  # XLA must pay off
    return model


def integers(rows, columns, low=-10, high=10, seed=0, dtype="int64"):
    return np.random.default_rng(seed).integers(low, high, (rows, columns)).astype(dtype)


def randomize(layer, seed=0, low=-1.0, high=1.0):
    rng = np.random.default_rng(seed)
    for weight in layer.trainable_weights:
        weight.assign(rng.uniform(low, high, weight.shape))


def random_value_machine(seed, scale=1, **options):
    rng = np.random.default_rng(seed)
    machine = keras_nsr.ValueMachine(
        ["n", "n + 2", "2"][seed % 3],
        steps="2*n",
        read_heads=[(1,), (0,), (1, 1)][seed // 3 % 3],
        write_heads=2,
        registers=int(rng.integers(2)),
        states=int(rng.integers(1, 4)),
        **options,
    )
    machine.build((None, len(machine.wiring.read_heads), None))
    machine.set_weights([scale * rng.integers(-999, 999, w.shape) for w in machine.weights])
    return machine


def cell_of(lines, starts, *, features, history=0, whole=False, **options):
    """A cell whose last line is its output. `x0`, `x1`, ... are the item, the earlier items, the
    old registers and the new ones."""
    window, count = features * (1 + history), len(lines)
    inputs = list(sympy.symbols(f"x:{window + 2 * count}"))
    item = inputs[:features]
    earlier = list(map(sympy.Symbol, earlier_names([x.name for x in item], history)))
    registers = [sympy.Symbol("state")] if count == 1 else list(sympy.symbols(f"r:{count}"))
    old = list(sympy.symbols(f"old:{count}"))
    renamed = dict(zip(inputs, [*item, *earlier, *old, *registers], strict=True))

    steps = dict(zip(old, registers, strict=True))
    steps |= {r: substituted(line, renamed) for r, line in zip(registers, lines, strict=True)}
    steps |= reversed(list(zip(earlier, [*item, *earlier], strict=False)))
    states = {registers[-1]: starts[-1]} | dict(zip(registers, starts, strict=True))
    states |= dict.fromkeys(earlier, sympy.S.Zero)
    return ExactCell(Routine.of(item, registers[-1:], steps, states, whole=whole), **options)
