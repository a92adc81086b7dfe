"""The systems that the two papers compare against, a file each.

All are trained as `lstm` is, on the same examples and with the same loss. Each brings only its
network, which turns `inputs` into a velocity for every step of the horizon.
"""
