"""Examples of the user's function, and the length of its answers."""
