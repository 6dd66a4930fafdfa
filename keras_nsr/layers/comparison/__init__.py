"""Neural Status Registers, their read-out, and the cells that decide with them."""

from keras_nsr.layers.comparison.nsr import NSR, RedundantNSR

__all__ = ["NSR", "RedundantNSR"]
