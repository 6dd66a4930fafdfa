"""Laws from counts and timings."""

from keras_nsr.complexity.fit.fitting import ComplexityFit, fit_complexity

__all__ = ["ComplexityFit", "fit_complexity"]
