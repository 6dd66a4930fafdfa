"""The neural CPU as layers."""

from keras_nsr.mrcn.machine.layer import MRCN

__all__ = ["MRCN"]
