"""Layers that branch."""
