"""A hardened controller as a finite table, which cannot drift and which a person can read.

For an MRCN, `traces.py` records what the machine does, `merging.py` folds those records into a
table, and `extraction.py` checks that against the function. A value machine's table follows from
its weights. Each kind has a `*_table.py` that runs it, and a `*_listing.py` that prints it.
"""
