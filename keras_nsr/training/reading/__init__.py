"""Training a network that reads numbers, and the program over them, from the final answers.

Gradient descent on both at once fails, as each needs the other to be right. So `stages` runs three
steps in turn: `stand_in` finds the symbols, `values` finds what they stand for and the program, and
`likelihood` fits the network to that program. With a given program, only the last is needed.
"""
