"""Finding a machine that computes the examples.

`search.py` trains the starts that `starts.py` lists, until a *trial* is nearly right. `polish.py`
trains that one on, and `validation.py` hardens it into a *candidate* and counts its steps.
`learner.py` makes the updates for both, a *stint* of 300 at a time.
"""
