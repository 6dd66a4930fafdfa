"""The value machine: an MRCN whose memory holds numbers, and whose controller sees status bits.

`wiring.py` says what the controller sees and decides. `soft.py` runs the machine so that it can be
trained, `hard.py` runs it exactly, and `layer.py` is both as a layer.
"""
