"""Message passing over an edge list: from nodes to edges, and from edges back to nodes.

Edge e runs from sender j to receiver i.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.data.graphs import Graph
from tmnlite.fast.jit import in_place, kernel
from tmnlite.fast.lanes import dot, lanes
from tmnlite.fast.products import product
from tmnlite.fast.rows import add_at, transposed
from tmnlite.layers.parameters import Parameters


def sum_into(rows: int, values: Array, index: Array) -> Array:
    """y[n] = Σ values[e] over the e with index[e] = n: the backward pass of values = y[index]."""
    values = shaped("values", values, (None, None), np.result_type(values, np.float32))
    y = np.zeros((rows, values.shape[1]), values.dtype)
    add_at(y, indices("index", index, (len(values),), rows), values)
    return y


class IncomingMean:
    """y_i = the mean of weight_e value_e over the edges into node i, or zero if there are none."""

    def forward(self, value: Array, weight: Array, graph: Graph) -> tuple[Array, Any]:
        value = shaped(
            "value", value, (graph.edges, value.shape[-1]), np.result_type(value, np.float32)
        )
        weight = shaped("weight", weight, (len(value),), value.dtype)
        y, share = np.zeros((graph.nodes, value.shape[1]), value.dtype), np.zeros(graph.nodes)
        _mean(value, weight, graph.receiver, share, y)
        return y, (value, weight, graph.receiver, share)

    def backward(self, dy: Array, cache: Any) -> tuple[Array, Array]:
        """Return dvalue and dweight."""
        value, weight, receiver, share = cache
        dy = shaped("dy", dy, (len(share), value.shape[1]), value.dtype)
        dvalue, dweight = np.empty(value.shape, value.dtype), np.empty(len(value), value.dtype)
        _mean_backward(dy, value, weight, receiver, share, dvalue, dweight)
        return dvalue, dweight


@in_place
def _mean(value: Array, weight: Array, receiver: Array, share: Array, y: Array) -> None:
    for e in range(len(value)):
        share[receiver[e]] += 1
    for i in range(len(y)):
        share[i] = 1 / max(share[i], 1.0)  # each edge's share of node i's mean
    for e in range(len(value)):
        y_i, value_e = y[receiver[e]], value[e]
        scale = y.dtype.type(weight[e] * share[receiver[e]])
        for h in lanes(len(y_i)):
            y_i[h] += scale * value_e[h]


@in_place
def _mean_backward(
    dy: Array,
    value: Array,
    weight: Array,
    receiver: Array,
    share: Array,
    dvalue: Array,
    dweight: Array,
) -> None:
    for e in range(len(value)):
        dy_i, value_e, dvalue_e, share_i = dy[receiver[e]], value[e], dvalue[e], share[receiver[e]]
        # dvalue_e = share_i weight_e dy_i, and dweight_e = share_i dy_i · value_e
        scale, dweight[e] = dy.dtype.type(weight[e] * share_i), share_i * dot(dy_i, value_e)
        for h in lanes(len(dy_i)):
            dvalue_e[h] = scale * dy_i[h]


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
        _ends(x, W, graph, y)
        return y, (x, graph)

    def backward(self, dy: Array, cache: Any) -> Array:
        (x, graph), W = cache, self.W.value
        x = shaped("the cached x", x, (graph.nodes, W.shape[1]), W.dtype)
        dy, dx = (
            shaped("dy", dy, (graph.edges, W.shape[2]), W.dtype),
            np.empty(x.shape, W.dtype),
        )
        _ends_backward(dy, x, W, self.W.grad, graph, dx)
        return dx


@kernel
def _ends(x: Array, W: Array, graph: Graph, y: Array) -> None:
    ends = np.empty((2, len(x), y.shape[1]), y.dtype)
    for end in range(2):
        product(ends[end], x, W[end], False)
    for e in range(len(y)):
        j, i = graph.sender[e], graph.receiver[e]
        for h in lanes(y.shape[1]):
            y[e, h] = ends[0, j, h] + ends[1, i, h]


@kernel
def _ends_backward(dy: Array, x: Array, W: Array, dW: Array, graph: Graph, dx: Array) -> None:
    WT = transposed(W, W.shape[1])
    for end in range(2):
        # Each node collects its edges' dy; from there on, it is an ordinary linear layer.
        dend = np.zeros((len(x), dy.shape[1]), dy.dtype)
        add_at(dend, graph.receiver if end else graph.sender, dy)
        product(dW[end], x.T, dend, True)
        product(dx, dend, WT[end], end > 0)
