import importlib
import os
import sys
from types import SimpleNamespace

import keras
import pytest
import tensorflow as tf
from helpers import python

needs_gnn = pytest.mark.skipif(
    importlib.util.find_spec("tensorflow_gnn") is None, reason="needs TF-GNN"
)

FIRST_IMPORT = """
import keras_nsr.gnn
import keras, tensorflow as tf, tensorflow.compat.v2, tensorflow_gnn as tfgnn
from tensorflow.compat.v1.keras.layers import Dense as DenseOfV1
from tensorflow.compat.v2.keras.layers import Dense as DenseOfV2
from tensorflow.keras import layers
from tensorflow.keras.optimizers import Adam

for cls in (layers.Dense, DenseOfV1, DenseOfV2, Adam, tf.keras.Model, tf.optimizers.Adam):
    assert cls.__module__.startswith("tf_keras"), cls
assert keras.version().startswith("3.")
next_state = tfgnn.keras.layers.NextStateFromConcat(layers.Dense(1))
next_state((tf.ones((3, 2)), {}, {}))
print(len(next_state.trainable_weights))
"""


def import_gnn_again(monkeypatch):
    monkeypatch.delitem(sys.modules, "keras_nsr.gnn", raising=False)
    importlib.import_module("keras_nsr.gnn")


@needs_gnn
@pytest.mark.exhaustive
def test_as_the_first_import_it_switches_every_name_of_tf_keras():
    assert python("-c", FIRST_IMPORT).stdout.strip() == "2"


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_gnn", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[gnn\]"'):
        import_gnn_again(monkeypatch)


@needs_gnn
def test_once_tf_keras_is_keras_3_it_refuses_and_switches_nothing(monkeypatch):
    monkeypatch.setattr(tf, "keras", SimpleNamespace(layers=keras.layers))
    monkeypatch.delenv("TF_USE_LEGACY_KERAS")
    with pytest.raises(ImportError, match="TF_USE_LEGACY_KERAS=1"):
        import_gnn_again(monkeypatch)
    assert "TF_USE_LEGACY_KERAS" not in os.environ
