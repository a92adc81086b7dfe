"""The systems that the two papers compare against.

`nri` and `dnri` are made of LoCS's parts, and trained as it is. The others are trained as `lstm`
is, on the same examples and with the same loss. Each of those brings only its network, which turns
`inputs` into a velocity for every step of the horizon.
"""
