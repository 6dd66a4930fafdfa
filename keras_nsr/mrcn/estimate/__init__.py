"""From a Python function to a learned machine and the law of its steps.

`estimation.py` checks the arguments, and `data.py` asks the function for examples. A search over
`Starts` finds the best machine, `scoring.py` tests it on longer inputs, and `result.py` holds it.

On symbols, `symbol_search.py` trains `trials.py` until one is nearly right, `polish.py` trains that
one on, and `extraction.py` reads it out as a table. On numbers, `value_search.py` has
`value_training.py` train many starts side by side, and prunes the quickest exact one.
"""
