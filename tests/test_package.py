import doctest
import importlib
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import needs_tf_gnn, python, tensorflow_only

import keras_nsr

PACKAGE = Path(keras_nsr.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
]


def test_import_is_silent_and_loads_no_extra():
    script = """
import contextlib, io, os, sys
extras = {"tensorflow_gnn", "tf_keras", "tensorflow_datasets", "pandas", "matplotlib", "sklearn"}
extras.add("aalpy")

# Keras loads some of them itself if it finds them, which would hide that we do.
sys.modules.update(dict.fromkeys(extras))
import keras, tensorflow
for name in extras:
    del sys.modules[name]

environment, policy = dict(os.environ), keras.config.dtype_policy()
with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
    import keras_nsr
assert not extras & set(sys.modules), extras & set(sys.modules)
assert (out.getvalue(), dict(os.environ), keras.config.dtype_policy()) == ("", environment, policy)
"""
    assert python("-c", script).stdout == ""


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.exhaustive
def test_docstring_examples(name):
    if name.startswith("keras_nsr.gnn"):
        needs_tf_gnn()
    names = {"np": np, "keras": keras, "keras_nsr": keras_nsr}
    assert not doctest.testmod(importlib.import_module(name), extraglobs=names).failed


QUICK = "not slow and not exhaustive"
LAYER_TESTS = [
    "tests/layers",
    "tests/routine",
    "tests/conformance/test_layers.py",
    "tests/conformance/test_cells.py",
    "tests/training/test_train.py",
    "tests/complexity/test_formula.py",
    "tests/mrcn/machine/test_machine.py",
]
# CI runs only those that depend most on the backend.
MOST_DEPENDENT = [
    "tests/layers/graph",
    "tests/layers/adaptive/test_pace.py::test_the_clock_counts_updates",
    "tests/layers/adaptive/test_defaults.py::test_a_training_step_works_in_any_dtype_and_rank",
    "tests/routine/test_layer.py",
    "tests/routine/test_routine.py::test_keras_and_numpy_agree",
    "tests/routine/test_routine.py::test_floats_are_rounded_as_in_numpy",
    "tests/conformance/test_cells.py::test_padded_equals_unpadded",
    "tests/training/test_train.py::test_the_schedule_advances_and_rows_keep_64_bits",
]


@tensorflow_only
@pytest.mark.skipif(not hasattr(keras.config, "x64_mode"), reason="64 bits there need Keras 3.16")
@pytest.mark.parametrize(
    ("backend", "paths", "marks"),
    [
        pytest.param("torch", MOST_DEPENDENT, QUICK, id="torch", marks=pytest.mark.exhaustive),
        pytest.param("jax", MOST_DEPENDENT, QUICK, id="jax", marks=pytest.mark.exhaustive),
        pytest.param("torch", LAYER_TESTS, "not slow", id="torch, all", marks=pytest.mark.slow),
        pytest.param("jax", LAYER_TESTS, "not slow", id="jax, all", marks=pytest.mark.slow),
    ],
)
def test_other_backend(backend, paths, marks):
    env = {"KERAS_BACKEND": backend, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # compiles faster
    done = python("-m", "pytest", "-q", "--tb=short", "-m", marks, *paths, env=env)
    assert " passed" in done.stdout
