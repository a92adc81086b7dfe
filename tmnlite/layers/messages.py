"""Message passing over an edge list: from nodes to edges, and from edges back to nodes.

Edge e runs from sender j to receiver i.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.data.graphs import Graph
from tmnlite.jit import kernel
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.products import product


def sum_into(rows: int, values: Array, index: Array) -> Array:
    """y[n] = Σ values[e] over the e with index[e] = n: the backward pass of values = y[index]."""
    values = shaped("values", values, (None, None), values.dtype)
    y = np.zeros((rows, values.shape[1]), values.dtype)
    _sum_into(values, indices("index", index, (len(values),), rows), y)
    return y


@kernel
def _sum_into(values: Array, index: Array, y: Array) -> None:
    for e in range(len(values)):
        row, value = y[index[e]], values[e]
        for h in range(len(row)):
            row[h] += value[h]


class IncomingMean:
    """y_i = the mean of weight_e value_e over the edges into node i, or zero if there are none."""

    def forward(self, value: Array, weight: Array, graph: Graph) -> tuple[Array, Any]:
        value = shaped("value", value, (graph.edges, None), value.dtype)
        share = shaped("weight", weight * graph.share, (graph.edges,), value.dtype)
        y = np.zeros((graph.nodes, value.shape[1]), value.dtype)
        _mean(value, share, graph.receiver, y)
        return y, (value, share, graph)

    def backward(self, dy: Array, cache: Any) -> tuple[Array, Array]:
        """Return dvalue and dweight."""
        value, share, graph = cache
        dy = shaped("dy", dy, (graph.nodes, value.shape[1]), value.dtype)
        dvalue, dshare = np.empty_like(value), np.empty_like(share)
        _mean_backward(dy, value, share, graph.receiver, dvalue, dshare)
        dshare *= graph.share
        return dvalue, dshare


@kernel
def _mean(value: Array, share: Array, receiver: Array, y: Array) -> None:
    for e in range(len(value)):
        y_i, value_e, share_e = y[receiver[e]], value[e], share[e]
        for h in range(len(y_i)):
            y_i[h] += share_e * value_e[h]


@kernel
def _mean_backward(
    dy: Array, value: Array, share: Array, receiver: Array, dvalue: Array, dshare: Array
) -> None:
    for e in range(len(value)):
        dy_i, value_e, dvalue_e, share_e = dy[receiver[e]], value[e], dvalue[e], share[e]
        total = share_e - share_e  # zero, in the arrays' own precision
        for h in range(len(dy_i)):
            # dvalue_e = share_e dy_i, and dshare_e = dy_i · value_e
            dvalue_e[h] = share_e * dy_i[h]
            total += dy_i[h] * value_e[h]
        dshare[e] = total


class Ends:
    """y_e = x_j W_sender + x_i W_receiver: a linear layer on [x_j, x_i].

    Each product is taken once a node, not once an edge.
    """

    def __init__(self, params: Parameters, inputs: int, outputs: int, gain: float = 1.0) -> None:
        self.W = params.uniform("W", (2, inputs, outputs), inputs, gain)  # sender's, receiver's

    def forward(self, x: Array, graph: Graph) -> tuple[Array, Any]:
        W = self.W.value
        x = shaped("x", x, (graph.nodes, W.shape[1]), W.dtype)
        y = np.empty((graph.edges, W.shape[2]), W.dtype)
        _add_ends(x @ W, graph.sender, graph.receiver, y)
        return y, (x, graph)

    def backward(self, dy: Array, cache: Any) -> Array:
        (x, graph), W = cache, self.W.value
        x = shaped("the cached x", x, (graph.nodes, W.shape[1]), W.dtype)
        dy = shaped("dy", dy, (graph.edges, W.shape[2]), W.dtype)
        dends, dx = np.zeros((2, graph.nodes, W.shape[2]), W.dtype), np.empty_like(x)
        _ends_backward(dy, x, W.mT.copy(), self.W.grad, graph.sender, graph.receiver, dends, dx)
        return dx


@kernel
def _add_ends(ends: Array, sender: Array, receiver: Array, y: Array) -> None:
    for e in range(len(y)):
        y_e, from_j, from_i = y[e], ends[0, sender[e]], ends[1, receiver[e]]
        for h in range(len(y_e)):
            y_e[h] = from_j[h] + from_i[h]


@kernel
def _ends_backward(
    dy: Array,
    x: Array,
    WT: Array,
    dW: Array,
    sender: Array,
    receiver: Array,
    dends: Array,
    dx: Array,
) -> None:
    for end in range(2):
        # Each node collects its edges' dy; from there on, it is an ordinary linear layer.
        _sum_into(dy, receiver if end else sender, dends[end])
        product(dW[end], x.T, dends[end], True)
        product(dx, dends[end], WT[end], end > 0)
