"""Message passing over an edge list. Lesson 7 derives it.

Edge e runs from sender j to receiver i. Copying rows from nodes to edges, and adding rows from
edges into nodes, are each other's backward pass.
"""

import math
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.fast.jit import empty, kernel, zeros
from tmnlite.fast.lanes import dot, lanes
from tmnlite.fast.products import product
from tmnlite.fast.rows import take_backward
from tmnlite.layers.graphs import Graph


class Mean(NamedTuple):
    """y_i = the mean of the messages m_e on the edges into node i, or zero if there are none."""

    width: int

    @kernel
    def forward(self, m: Array, graph: Graph) -> tuple[Array, tuple[Array, Array]]:
        y, count = zeros((graph.nodes, self.width), m), zeros(graph.nodes, m)
        receiver = graph.receiver
        for e in range(len(m)):
            count[receiver[e]] += 1
        for e in range(len(m)):
            i, share = receiver[e], 1 / count[receiver[e]]
            for n in lanes(self.width):
                y[i, n] += share * m[e, n]
        return y, (receiver, count)

    @kernel
    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        receiver, count = cache
        dm = empty((len(receiver), self.width), dy)
        for e in range(len(dm)):
            i, share = receiver[e], 1 / count[receiver[e]]
            for n in lanes(self.width):
                dm[e, n] = share * dy[i, n]
        return dm


@kernel
def weigh(m: Array, z: Array) -> Array:
    """y_e = z_e m_e, for messages m (edges, H) and weights z (edges,)."""
    y = empty(m.shape, m)
    for e in range(len(m)):
        for n in lanes(m.shape[1]):
            y[e, n] = z[e] * m[e, n]
    return y


@kernel
def weigh_backward(dy: Array, m: Array, z: Array) -> tuple[Array, Array]:
    """Return dm and dz."""
    dz = empty(len(m), m)
    for e in range(len(m)):
        dz[e] = dot(dy[e], m[e])
    return weigh(dy, z), dz


class IncomingMean:
    """y_i = the mean of weight_e value_e over the edges into node i, or zero if there are none."""

    def forward(self, value: Array, weight: Array, graph: Graph) -> tuple[Array, tuple]:
        dtype = np.result_type(value, np.float32)
        m = shaped("value", value, (graph.edges, value.shape[-1]), dtype)
        z = shaped("weight", weight, (graph.edges,), dtype)
        y, mean_cache = Mean(m.shape[1]).forward(weigh(m, z), graph)
        return y, (m, z, y.shape, mean_cache)

    def backward(self, dy: Array, cache: tuple) -> tuple[Array, Array]:
        """Return dvalue and dweight."""
        m, z, shape, mean_cache = cache
        dweighed = Mean(shape[1]).backward(shaped("dy", dy, shape, m.dtype), mean_cache)
        return weigh_backward(dweighed, m, z)


@kernel
def pair_linear(W: Array, x: Array, graph: Graph) -> Array:
    """y_e = x_j W[0] + x_i W[1], a linear layer on [x_j, x_i], with one product for each node."""
    (_, sender, receiver), outputs = graph, W.shape[2]
    xW, y = empty((2, len(x), outputs), x), empty((len(sender), outputs), x)
    for end in range(2):
        product(xW[end], x, W[end], False)
    for e in range(len(y)):
        for n in lanes(outputs):
            y[e, n] = xW[0, sender[e], n] + xW[1, receiver[e], n]
    return y


@kernel
def pair_linear_backward(dy: Array, x: Array, graph: Graph, WT: Array, dW: Array) -> Array:
    dx = empty(x.shape, x)
    for end in range(2):
        # Each node collects its edges' dy; from there on, it is an ordinary linear layer.
        dxW = take_backward(dy, graph.receiver if end else graph.sender, len(x))
        product(dW[end], x.T, dxW, True)
        product(dx, dxW, WT[end], end > 0)
    return dx


def sum_into(rows: int, values: Array, index: Array) -> Array:
    """y[n] = Σ values[e] over the e with index[e] = n: the backward pass of values = y[index]."""
    values = np.ascontiguousarray(values, np.result_type(values, np.float32))
    index = indices("index", index, (len(values),), rows)
    flat = values.reshape(len(values), math.prod(values.shape[1:]))
    return take_backward(flat, index, rows).reshape(rows, *values.shape[1:])
