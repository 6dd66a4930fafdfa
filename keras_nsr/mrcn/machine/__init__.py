"""The neural CPU as layers.

`layer.py` is the whole machine, and `cell.py` one step of it. A *soft* machine has blurred
pointers and distributions over symbols, so that it can be trained. A *hardened* one, which
`integer_machine.py` runs, has one position for each head and one symbol in each cell of memory.
"""
