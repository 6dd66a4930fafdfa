"""A Keras 2 `.h5` file from 0.1.0, whose first NAU was frozen in Keras 3 but listed as trained."""

from pathlib import Path

import numpy as np
import pytest
import tf_keras

import keras_nsr.interop.wrapper  # noqa: F401


def test_a_partly_frozen_model_loads_its_weights_in_order():
    with pytest.warns(UserWarning, match="freeze_parts"):
        model = tf_keras.models.load_model(Path(__file__).with_name("partly_frozen.h5"))
    assert model(np.array([[3, 4]], "float32")).numpy().tolist() == [[-4, 3.5]]
    model.layers[0].freeze_parts = True
    assert [w.numpy().tolist() for w in model.trainable_weights] == [[[1, 0], [-1, 0.5]]]
