"""The shortest rule for some data.

Every choice is made by description length: the nats that it takes to write a rule, plus those
that it takes to put its mistakes right. "Cost" and "length" mean that throughout.
"""
