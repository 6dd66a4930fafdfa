from importlib.util import find_spec

import pytest
from helpers import python

SCRIPT = """
import sys
sys.modules["tensorflow"] = None
import keras, numpy as np, keras_nsr

x = np.random.default_rng(0).integers(-10, 10, (200, 2))
model = keras.Sequential([keras.Input((2,)), keras_nsr.RedundantNSR()])
model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
keras_nsr.train(model, x, x[:, 0] > x[:, 1], steps=150, batch_size=128)
print(keras_nsr.explain(keras_nsr.harden(model, x)))
"""


@pytest.mark.skipif(find_spec("jax") is None, reason="needs JAX")
@pytest.mark.exhaustive
def test_jax_trains_and_hardens_without_tensorflow():
    env = {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # compiles faster
    assert python("-c", SCRIPT, env=env).stdout.strip() == "x0 > x1"
