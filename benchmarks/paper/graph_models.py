"""One step of Bellman-Ford, three ways: from `[distances, senders, receivers, weights]`."""

from typing import Any

import keras
from keras import ops
from keras.layers import Dense

from benchmarks.paper.comparators import nsr
from keras_nsr import NAU, NSRAggregation

HIDDEN = 10


class MinConv(keras.Layer):
    """`update([h, min(message([h_sender, weight]))])`, over the edges and a free self-loop.

    With biases this is the paper's NEG. Without, it scales with its inputs, and is its IterGNN.
    """

    def __init__(self, use_bias: bool) -> None:
        super().__init__()
        self.message, self.update = Dense(HIDDEN, use_bias=use_bias), Dense(1, use_bias=use_bias)

    def build(self, input_shape: Any) -> None:
        self.message.build((None, 2))
        self.update.build((None, 1 + HIDDEN))

    def call(self, inputs: list[Any]) -> Any:
        distances, senders, receivers, weights = inputs
        sent = self.message(ops.concatenate([ops.take(distances, senders, axis=0), weights], 1))
        own = self.message(ops.concatenate([distances, ops.zeros_like(distances)], 1))
        least = -ops.segment_max(-sent, receivers, num_segments=ops.shape(distances)[0])
        return self.update(ops.concatenate([distances, ops.minimum(own, least)], 1))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape[0]


def build(name: str, published: bool) -> keras.Model:
    distances, weights = keras.Input((1,)), keras.Input((1,))
    senders, receivers = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")
    inputs = [distances, senders, receivers, weights]
    if name != "NSR":
        return keras.Model(inputs, MinConv(use_bias=name == "NEG")(inputs))
    message = Dense(1) if published else NAU(1, adaptive=False)
    sent = message(ops.concatenate([ops.take(distances, senders, axis=0), weights], 1))
    return keras.Model(inputs, NSRAggregation(nsr(published))([distances, sent, receivers]))
