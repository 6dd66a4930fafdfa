"""`estimate_complexity` with `symbols=None`: from a function on any numbers to a value machine.

`examples.py` asks the function, and `training.py` trains many starts side by side. `search.py`
goes through the designs and keeps the quickest exact start. `pruning.py` makes its table plain, and
`scoring.py` checks it and counts its steps.
"""
