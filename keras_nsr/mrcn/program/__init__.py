"""A hardened machine as a program, which cannot drift and which a person can read.

The controller's step is a `Routine`: a look-up in a table for a symbol machine, and comparisons for
a value machine. Both run in the same *frame* of heads on rings, which `frame.py` defines.
`program.py` puts the two together, and `rules.py` finds the comparisons in a value machine's
weights. `listing.py` prints a program for a person, and `source.py` for a compiler.
"""
