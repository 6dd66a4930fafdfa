"""From a Python function to a learned program and its law."""

from keras_nsr.mrcn.estimate.estimation import estimate_complexity

__all__ = ["estimate_complexity"]
