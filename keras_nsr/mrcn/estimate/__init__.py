"""From a Python function to a learned machine and the law of its steps.

`estimation.py` runs the stages in order: `data/` makes examples of the function, `learning/` finds
a machine for them, `tables/` reads it out as a table, and `scoring.py` tests both on inputs that
they have never seen. `values/` does the same for a function on any numbers.
"""
