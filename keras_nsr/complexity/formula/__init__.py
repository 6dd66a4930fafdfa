"""A formula in the size `n`: parsing it, computing it, and the layer that trains it."""
