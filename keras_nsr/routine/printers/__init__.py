"""A small routine, and its text in Python, C and SQL.

`nodes` and `statements` define it. `exactness` and `guards` rewrite it so that it is exact or fails
visibly. The other modules print it.
"""
