"""Sorting, ranking and selecting rows by a learned comparison."""
