"""Other heads in place of the NSR, with the CNN, augmentation and budget of the MNIST example.

It needs MNIST in the TensorFlow Datasets folder (see examples/mnist_compare.py --download).
"""

import time
from typing import Any

import keras
import mnist_compare
import mnist_data
import mnist_model
from keras import layers

from benchmarks.harness import Results
from keras_nsr import NALU, NAU

HIDDEN = 32  # for `==`, an MLP then has about as many weights as the NSR
HEADS = {
    "MLP": lambda: layers.Dense(HIDDEN, "relu"),
    "NALU": lambda: NALU(HIDDEN // 2),  # which has a gate for each unit too
    "NAU": lambda: NAU(HIDDEN),
}


class Head(keras.Layer):
    """A hidden layer and a readout. Unlike a `Sequential`, it takes inputs of any rank."""

    def __init__(self, hidden: keras.Layer, name: str) -> None:
        super().__init__(name=name)
        self.hidden, self.readout = hidden, layers.Dense(1, "sigmoid")

    def call(self, pairs: keras.KerasTensor) -> keras.KerasTensor:
        return self.readout(self.hidden(pairs))


def build(head: str, task: str) -> keras.Model:
    """The example's recipe finds its head by the name `nsr`."""
    example = mnist_model.build(task)
    if head == "NSR":
        return example
    numbers = example.get_layer("nsr").input
    other = Head(HEADS[head](), name="nsr")
    return keras.Model(example.input, other(numbers))


def run(data: list[mnist_data.Digits], head: str, task: str, seed: int, steps: int) -> Any:
    start, (training, test) = time.perf_counter(), data
    keras.utils.set_random_seed(seed)
    model = build(head, task)
    mnist_model.fit(model, training, task, steps, seed)
    accuracy = round(100 * mnist_model.accuracy(model, test, task), 2)
    return {"accuracy": accuracy, "seconds": round(time.perf_counter() - start)}


if __name__ == "__main__":
    results = Results("mnist_heads", __doc__)
    prepared = mnist_data.find()
    if not prepared and not results.quick:
        raise SystemExit("The full MNIST is not there. Run the example with --download.")
    data = mnist_data.read(prepared)
    for seed in results.seeds(3):
        for task in ("gt", "eq"):
            steps = 20 if results.quick else mnist_compare.STEPS[task]
            for head in (*HEADS, "NSR"):
                key = f"{head} {task} seed {seed}"
                results.measure(key, run, data, head, task, seed, steps, kept=True)
