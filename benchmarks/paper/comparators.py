"""The paper's five ways from numbers to a probability. The widths are those of its code."""

from typing import Any

import keras
from keras.layers import Dense

from keras_nsr import NALU, NAU, NPU, RedundantNSR

HIDDEN = 20


def nsr(published: bool, **options: Any) -> keras.Layer:
    if not published:
        return RedundantNSR(adaptive=False, **options)
    # Glorot's limit for each selector. Keras would count both of them in the fans.
    glorot = keras.initializers.VarianceScaling(2.0, "fan_avg", "uniform")
    return RedundantNSR(
        anneal_from=1, kernel_regularizer=None, operand_initializer=glorot, **options
    )


def comparator(name: str, published: bool, **nsr_options: Any) -> keras.Layer:
    """An NSR, or a hidden layer with a linear readout and about as many weights."""
    if name == "NSR":
        return nsr(published, **nsr_options)
    hidden = {
        "MLP": lambda: Dense(HIDDEN, "sigmoid"),
        "NPU": lambda: NPU(HIDDEN, fade=not published),
        "NALU": lambda: NALU(HIDDEN // 2),
        "NAU": lambda: NAU(HIDDEN, fade=not published, adaptive=False),
    }[name]()
    return keras.Sequential([hidden, Dense(1, "sigmoid")])
