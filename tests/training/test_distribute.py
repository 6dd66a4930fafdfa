import re

import pytest
from helpers import python

MIRRORED = """
import numpy as np, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras, keras_nsr, tf_keras

x = np.random.default_rng(0).integers(-10, 10, (64, 3)).astype("float32")
y = np.maximum(x[:, :1], 2 * x[:, 1:2])

def trained(strategy, api, adaptive):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        branches = (keras_nsr.NAU(1, adaptive=adaptive) for _ in range(2))
        layer = keras_nsr.Conditional(keras_nsr.RedundantNSR(adaptive=adaptive), *branches)
        wrapped = layer if api is keras else keras_nsr.as_tf_keras(layer)
        model = api.Sequential([api.Input((3,)), wrapped])
        eagerly = strategy.num_replicas_in_sync == 1  # quicker than tracing
        model.compile(api.optimizers.SGD(0.01), "mse", run_eagerly=eagerly)
    start = layer.get_weights()
    history = keras_nsr.train(model, x, y, steps=6, batch_size=32, seed=0, verbose=0)
    schedule = keras_nsr.callbacks.Schedule(12)
    model.fit(x, y, epochs=3, shuffle=False, callbacks=[schedule], verbose=0)
    assert not np.allclose(start[0], layer.get_weights()[0])
    assert adaptive or abs(layer.if_false.kernel.numpy()).max() == 1
    return layer, history.history["loss"]

def results(strategy, api):
    layer, losses = trained(strategy, api, adaptive=False)
    return np.concatenate([losses, *(w.ravel() for w in layer.get_weights())])

tf.data.Dataset.from_generator = None  # it slows the whole process down
for api in (keras, tf_keras):
    two = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    print(abs(results(two, api) - results(tf.distribute.get_strategy(), api)).max())

# An adaptive layer takes statistics of its own share of a batch, but the replicas stay equal.
for weight in trained(two, keras, adaptive=True)[0].weights:
    np.testing.assert_array_equal(*two.experimental_local_results(weight.value))
"""


@pytest.mark.slow
def test_two_mirrored_devices_match_one():
    differences = [float(line) for line in python("-c", MIRRORED).stdout.split()]
    assert len(differences) == 2 and max(differences) < 1e-4


@pytest.mark.slow  # as above, but with each replica in its own process
def test_two_workers_on_loopback_learn_the_same_weights():
    output = python("examples/multi_worker.py").stdout
    first, second = re.findall(r"100% right at 1e7; weights sum to ([\d.]+)", output)
    assert first == second
