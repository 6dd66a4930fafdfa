"""The saved form of a formula, its exact evaluation, and the layer that holds it."""
