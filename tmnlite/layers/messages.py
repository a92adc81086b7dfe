"""Message passing over an edge list. Lesson 7 derives it.

Edge e runs from sender j to receiver i. Copying rows from nodes to edges, and adding rows from
edges into nodes, are each other's backward pass.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.data.graphs import Graph
from tmnlite.fast.jit import kernel, scalar
from tmnlite.fast.lanes import dot, lanes
from tmnlite.fast.products import product
from tmnlite.fast.rows import add_at
from tmnlite.layers.parameters import Parameters


@kernel
def incoming_mean(m: Array, z: Array, receiver: Array, y: Array) -> None:
    """Add to y_i the mean of z_e m_e over the edges into i. m is (edges, H), and y (nodes, H)."""
    count = _count(receiver, len(y))
    for e in range(len(m)):
        i = receiver[e]
        share = z[e] / count[i]
        for n in lanes(m.shape[1]):
            y[i, n] += share * m[e, n]


@kernel
def incoming_mean_backward(
    dy: Array, m: Array, z: Array, receiver: Array, dm: Array, dz: Array
) -> None:
    """Fills dm and dz."""
    count = _count(receiver, len(dy))
    for e in range(len(m)):
        i = receiver[e]
        share = z[e] / count[i]
        dz[e] = dot(dy[i], m[e]) / count[i]
        for n in lanes(m.shape[1]):
            dm[e, n] = share * dy[i, n]


@scalar
def _count(receiver: Array, nodes: int) -> Array:
    """The number of edges into each node."""
    count = np.zeros(nodes)
    for i in receiver:
        count[i] += 1
    return count


class IncomingMean:
    """y_i = the mean of weight_e value_e over the edges into node i, or zero if there are none."""

    def forward(self, value: Array, weight: Array, graph: Graph) -> tuple[Array, Any]:
        dtype = np.result_type(value, np.float32)
        m = shaped("value", value, (graph.edges, value.shape[-1]), dtype)
        z = shaped("weight", weight, (graph.edges,), dtype)
        y = np.zeros((graph.nodes, m.shape[1]), dtype)
        incoming_mean(m, z, graph.receiver, y)
        return y, (m, z, graph)

    def backward(self, dy: Array, cache: Any) -> tuple[Array, Array]:
        """Return dvalue and dweight."""
        m, z, graph = cache
        dy = shaped("dy", dy, (graph.nodes, m.shape[1]), m.dtype)
        dm, dz = np.empty_like(m), np.empty_like(z)
        incoming_mean_backward(dy, m, z, graph.receiver, dm, dz)
        return dm, dz


class PairLinear:
    """y_e = x_j W_sender + x_i W_receiver: a linear layer on [x_j, x_i]. Nothing is checked.

    Each product is taken once a node, not once an edge.
    """

    def __init__(self, params: Parameters, inputs: int, outputs: int, gain: float = 1.0) -> None:
        self.W = params.uniform("W", (2, inputs, outputs), inputs, gain)  # sender's, receiver's

    def forward(self, x: Array, graph: Graph) -> Array:
        y = np.empty((len(graph.sender), self.W.value.shape[2]), x.dtype)
        _pair_linear(x, self.W.value, graph.sender, graph.receiver, y)
        return y

    def backward(self, dy: Array, x: Array, graph: Graph) -> Array:
        dx, WT = np.empty_like(x), self.W.value.mT.copy()
        _pair_linear_backward(dy, x, WT, self.W.grad, graph.sender, graph.receiver, dx)
        return dx


@kernel
def _pair_linear(x: Array, W: Array, sender: Array, receiver: Array, y: Array) -> None:
    xW = np.empty((2, len(x), y.shape[1]), y.dtype)
    for end in range(2):
        product(xW[end], x, W[end], False)
    for e in range(len(y)):
        for n in lanes(y.shape[1]):
            y[e, n] = xW[0, sender[e], n] + xW[1, receiver[e], n]


@kernel
def _pair_linear_backward(
    dy: Array, x: Array, WT: Array, dW: Array, sender: Array, receiver: Array, dx: Array
) -> None:
    for end in range(2):
        # Each node collects its edges' dy; from there on, it is an ordinary linear layer.
        dxW = np.zeros((len(x), dy.shape[1]), dy.dtype)
        add_at(dxW, receiver if end else sender, dy)
        product(dW[end], x.T, dxW, True)
        product(dx, dxW, WT[end], end > 0)


def sum_into(rows: int, values: Array, index: Array) -> Array:
    """y[n] = Σ values[e] over the e with index[e] = n: the backward pass of values = y[index]."""
    values = shaped("values", values, (None, None), np.result_type(values, np.float32))
    y = np.zeros((rows, values.shape[1]), values.dtype)
    add_at(y, indices("index", index, (len(values),), rows), values)
    return y
