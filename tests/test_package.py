import doctest
import importlib
import pkgutil

import keras
import numpy as np
import pytest
from helpers import python, tensorflow_only

import keras_nsr

MODULES = [module.name for module in pkgutil.walk_packages(keras_nsr.__path__, "keras_nsr.")]


def test_import_is_silent_and_loads_no_extra():
    script = """
import contextlib, io, os, sys, keras, tensorflow
before, environment, policy = set(sys.modules), dict(os.environ), keras.config.dtype_policy()
with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
    import keras_nsr
extras = {"tensorflow_gnn", "tf_keras", "tensorflow_datasets", "pandas", "matplotlib", "sklearn"}
assert not extras & (set(sys.modules) - before)
assert (out.getvalue(), dict(os.environ), keras.config.dtype_policy()) == ("", environment, policy)
"""
    assert python("-c", script).stdout == ""


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    names = {"np": np, "keras": keras, "keras_nsr": keras_nsr}
    assert not doctest.testmod(importlib.import_module(name), extraglobs=names).failed


LAYER_TESTS = [
    "tests/layers",
    "tests/conformance/test_layers.py",
    "tests/conformance/test_cells.py",
    "tests/training/test_train.py",
    "tests/complexity/formula/test_formula.py",
    "tests/mrcn/machine/test_machine.py",
]
# JAX is slow to run small tests, so by default it gets those that depend most on the backend.
ON_JAX = [
    "tests/layers",
    "tests/conformance/test_layers.py::test_every_weight_gets_a_gradient",
    "tests/conformance/test_cells.py::test_padded_equals_unpadded",
    "tests/training/test_train.py::test_the_schedule_advances_and_rows_keep_64_bits",
]


@tensorflow_only
@pytest.mark.parametrize(
    ("backend", "paths"),
    [
        pytest.param("torch", LAYER_TESTS, id="torch"),
        pytest.param("jax", ON_JAX, id="jax"),
        pytest.param("jax", LAYER_TESTS, id="jax, all", marks=pytest.mark.slow),
    ],
)
def test_other_backend(backend, paths):
    env = {"KERAS_BACKEND": backend, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # compiles faster
    done = python("-m", "pytest", "-q", "--tb=short", *paths, env=env)
    assert " passed" in done.stdout
