"""The shortest sums and quotients that give some numbers."""
