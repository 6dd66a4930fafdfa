"""Trains one NSR on two workers with `MultiWorkerMirroredStrategy`, both on this machine.

Without TF_CONFIG it starts the two workers itself. On a cluster, run it on each machine with
that machine's TF_CONFIG.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from output import writable_folder


def launch() -> None:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (a, b)]}
    workers = []
    for index in range(2):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        environment = os.environ | {"TF_CONFIG": json.dumps(config)}
        workers.append(subprocess.Popen([sys.executable, __file__, *sys.argv[1:]], env=environment))
    try:
        sys.exit(any(worker.wait(timeout=600) for worker in workers))
    finally:
        for worker in workers:
            worker.kill()


def work(out: Path | None) -> None:
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # before anything else uses TensorFlow

    import tf_keras

    import keras_nsr
    from keras_nsr.tasks import comparisons

    with strategy.scope():
        nsr = keras_nsr.as_tf_keras(keras_nsr.RedundantNSR())
        model = tf_keras.Sequential([tf_keras.Input((2,)), nsr])
        model.compile(tf_keras.optimizers.Adam(0.1), "binary_crossentropy")

    x = comparisons.training_pairs()
    data = tf.data.Dataset.from_tensor_slices((x, comparisons.labels(">", x)))
    data = data.shuffle(len(x), seed=0).batch(100)  # one seed, so that the workers' shards fit
    model.fit(
        data.repeat(), steps_per_epoch=300, callbacks=[keras_nsr.callbacks.Schedule()], verbose=0
    )

    far = comparisons.pairs_near(10**7)
    right = (model(far).numpy() > 0.5) == comparisons.labels(">", far)
    checksum = sum(float(abs(weights).sum()) for weights in model.get_weights())
    worker = strategy.cluster_resolver.task_id
    print(f"Worker {worker}: {right.mean():.0%} right at 1e7; weights sum to {checksum:.5f}")
    if out and worker == 0:
        # Saving the distributed model itself would wait for the other worker's metrics.
        local = tf_keras.models.clone_model(model)
        local.set_weights(model.get_weights())
        local.save(out / "model.keras")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", help="worker 0 saves the model here")
    args = parser.parse_args()
    out = args.out and writable_folder(parser, args.out)
    if "TF_CONFIG" in os.environ:
        work(out)
    else:
        launch()
