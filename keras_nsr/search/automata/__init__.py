"""The smallest table or automaton that gives a soft one's answers, and a formula for it."""
