"""Programs of registers as arrays of weights: running them, and finding better or shorter ones."""
