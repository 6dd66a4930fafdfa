"""From a Python function to a learned machine and the law of its steps.

`estimation.py` runs the stages in order: `data/` makes examples of the function, `learning/` finds
a machine for them, and `scoring.py` tests that machine on inputs that it has never seen.
"""

from keras_nsr.mrcn.estimate.estimation import estimate_complexity

__all__ = ["estimate_complexity"]
