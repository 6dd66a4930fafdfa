"""Layers that read symbols without labels, and that compute on symbols by tables."""
