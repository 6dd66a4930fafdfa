"""The shortest rule for some data, in NumPy and sympy alone."""
