"""The neural CPUs as layers.

`layer.py` is the whole MRCN, and `cell.py` one step of it. A *soft* machine has blurred pointers
and distributions over symbols, so that it can be trained. A *hardened* one, which
`integer_machine.py` runs, has one position for each head and one symbol in each cell of memory.

`value_layer.py` is the value machine, soft and hardened, and `wiring.py` says what its controller
sees and decides.
"""
