"""Lesson 15's exercise: the greatest message in each unit.

Only the winner moves the output, so it gets all of dy. Where several tie there is no derivative,
and any split is a fair answer for finite differences. But the first edge is first only because of
the agents' names, so picking it makes training depend on them. An even split does not. Ties are
not rare here: two agents may coincide, and a ReLU gives many exact zeros.
"""

import numpy as np

from tmnlite import check, layers


class Greatest:
    def __init__(self, params, width):
        self.width = width

    def forward(self, x, graph):
        y = np.full((graph.nodes, self.width), -np.inf)
        np.maximum.at(y, graph.receiver, x)
        won = x == y[graph.receiver]
        return np.where(np.isinf(y), 0, y), (won, graph.receiver)

    def backward(self, dy, cache):
        won, i = cache
        winners = np.zeros(dy.shape)
        np.add.at(winners, i, won)
        return won * dy[i] / winners[i]


class First(Greatest):
    def backward(self, dy, cache):
        won, i = cache
        earlier = np.tril(i[:, None] == i, -1) @ won
        return (won & ~earlier) * dy[i]


edges = np.array([[1, 2, 3, 0], [0, 0, 0, 1]])
x = np.random.default_rng(0).normal(size=(4, 2))


def symmetric(part):
    """Whether each edge gets the same gradient under any names, when all the messages tie."""

    def gradient(p, graph):
        y, cache = part.forward(np.ones((4, 2)), layers.Graph(4, *graph))
        return part.backward(np.ones_like(y), cache)

    inputs = {"p": (np.zeros((4, 2)), "point"), "graph": (edges, "graph")}
    return check.equivariance(gradient, inputs, "edge", tolerance=np.inf, trials=5) < 1e-12


for kind in (Greatest, First):
    check.layer(kind(None, 2), x, layers.Graph(4, *edges))
    print(f"{kind.__name__}: the gradient is right, and symmetric: {symmetric(kind(None, 2))}")
assert symmetric(Greatest(None, 2)) and not symmetric(First(None, 2))
