"""The attention read (the TMN paper's eq. 4 to 6).

nodes   (N, rows, k)   M: the N nodes of the memory that each row may read
h       (rows, k)      the query, which the paper calls c
keys    (N, rows, A)   the nodes' share of the scoring network's first layer
hidden  (N, rows, A)   that layer's output
alpha   (N, rows)      the attention weights α
z       (rows, k)      what is read

A forecast reads the same nodes at every step, so their keys are computed once.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.jit import kernel, scalar
from tmnlite.layers.elementary import ONE, ZERO, exp, tanh
from tmnlite.layers.lanes import dot, lanes, larger
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.products import product


class Readable(NamedTuple):
    """All that a read needs but its query. The same shapes hold the gradients."""

    nodes: Array  # (N, rows, k)
    keys: Array  # (N, rows, A)
    Wq: Array  # (k, A)
    v: Array  # (A,)


@kernel
def _make_keys(memory: Readable, Wk: Array, place: Array) -> None:
    nodes, keys = memory.nodes, memory.keys
    for node in range(len(nodes)):
        # key = M Wk + place
        product(keys[node], nodes[node], Wk, False)
        for row in range(keys.shape[1]):
            for a in lanes(keys.shape[2]):
                keys[node, row, a] += place[node, 0, a]


@kernel
def read(memory: Readable, h: Array, hidden: Array, alpha: Array, z: Array) -> None:
    """Fills hidden, alpha and z."""
    N, rows, A = hidden.shape
    nodes, keys, Wq, v = memory
    query = np.empty((rows, A), h.dtype)
    product(query, h, Wq, False)
    # (4)  hidden = tanh(key + h Wq),   m = v · hidden
    for node in range(N):
        for row in range(rows):
            for a in lanes(A):
                hidden[node, row, a] = keys[node, row, a] + query[row, a]
    flat = hidden.ravel()
    for n in range(len(flat)):
        flat[n] = tanh(flat[n])
    for node in range(N):
        for row in range(rows):
            alpha[node, row] = dot(v, hidden[node, row])
    _softmax(alpha)
    for row in range(rows):
        for j in lanes(z.shape[1]):
            # (6)  z = Σ α M
            total = ZERO
            for node in range(N):
                total += alpha[node, row] * nodes[node, row, j]
            z[row, j] = total


@scalar
def _softmax(scores: Array) -> None:
    """(5)  α = exp(m) / Σ exp(m) down each column, in place. Taking off the largest m is free."""
    N, rows = scores.shape
    for row in lanes(rows):
        top = scores[0, row]
        for node in range(N):
            top = larger(top, scores[node, row])
        for node in range(N):
            scores[node, row] -= top
    flat = scores.ravel()
    for n in range(len(flat)):
        flat[n] = exp(flat[n])
    for row in lanes(rows):
        total = ZERO
        for node in range(N):
            total += scores[node, row]
        for node in range(N):
            scores[node, row] /= total


@kernel
def read_backward(
    memory: Readable, dmemory: Readable, h: Array, hidden: Array, alpha: Array, dz: Array, dh: Array
) -> None:
    """Adds to dh and to dmemory, but for its nodes: `Attention.close` does those for all steps.

    memory.Wq is transposed here, as `Attention.reopen` gives it.
    """
    N, rows, A = hidden.shape
    nodes, v, dkeys, dv = memory.nodes, memory.v, dmemory.keys, dmemory.v
    dalpha, dquery = np.empty((rows, N), h.dtype), np.empty((rows, A), h.dtype)
    for node in range(N):
        for row in range(rows):
            # (6)  dα = M · dz
            dalpha[row, node] = dot(nodes[node, row], dz[row])
    for row in range(rows):
        mean = ZERO
        for node in range(N):
            mean += alpha[node, row] * dalpha[row, node]
        for a in lanes(A):
            to_v = to_query = ZERO
            for node in range(N):
                # (5)  dm = α (dα - Σ α dα)
                dscore = alpha[node, row] * (dalpha[row, node] - mean)
                # (4)  m = v · hidden,   hidden = tanh(key + h Wq)
                out = hidden[node, row, a]
                dsum = dscore * v[a] * (ONE - out * out)
                dkeys[node, row, a] += dsum
                to_v, to_query = to_v + dscore * out, to_query + dsum
            dv[a] += to_v
            dquery[row, a] = to_query
    product(dmemory.Wq, h.T, dquery, True)
    product(dh, dquery, memory.Wq, True)


@kernel
def _close(
    nodes: Array, dkeys: Array, alpha: Array, dz: Array, WkT: Array, dWk: Array, dnodes: Array
) -> None:
    for node in range(len(nodes)):
        # key = M Wk + place
        product(dWk, nodes[node].T, dkeys[node], True)
        product(dnodes[node], dkeys[node], WkT, False)
    for row in range(nodes.shape[1]):
        # (6)  dM = Σ α dz over the steps
        product(dnodes[:, row], alpha[:, :, row].T, dz[:, row], True)


class Attention:
    """`forward` is one read. A decoder calls `open` and `read`, then `reopen`, `read_backward`
    and `close`."""

    def __init__(self, params: Parameters, hidden: int, nodes: int, width: int) -> None:
        self.hidden, self.nodes, self.width, self.dtype = hidden, nodes, width, params.dtype
        self.Wk = params.uniform("Wk", (hidden, width), hidden, gain=2)
        self.Wq = params.uniform("Wq", (hidden, width), hidden, gain=2)
        # A bias for each place in the tree, by which a read can tell recent nodes from old ones.
        self.place = params.uniform("place", (nodes, 1, width), 4)
        self.v = params.uniform("v", (width,), width, gain=2)

    def prefer(self, liking: Array) -> None:
        """Before training, raise the scores of nodes whose `liking`, (N,), is above the mean."""
        self.place.value += 0.5 * (liking - liking.mean())[:, None, None] * np.sign(self.v.value)

    def open(self, nodes: Array, rows: int) -> Readable:
        nodes = shaped("nodes", nodes, (self.nodes, rows, self.hidden), self.dtype)
        keys = np.empty((self.nodes, rows, self.width), self.dtype)
        memory = Readable(nodes, keys, self.Wq.value, self.v.value)
        _make_keys(memory, self.Wk.value, self.place.value)
        return memory

    def reopen(self, memory: Readable) -> tuple[Readable, Readable]:
        """What `read_backward` reads, and where it adds its results."""
        nodes, keys, Wq, v = memory
        dmemory = Readable(nodes[:0], np.zeros_like(keys), self.Wq.grad, self.v.grad)
        return Readable(nodes, keys, Wq.T.copy(), v), dmemory

    def close(self, memory: Readable, dmemory: Readable, alpha: Array, dz: Array) -> Array:
        """Return dnodes, given every step's alpha (steps, N, rows) and dz (steps, rows, k)."""
        nodes, dkeys, dnodes = memory.nodes, dmemory.keys, np.empty_like(memory.nodes)
        alpha = shaped("alpha", alpha, (None, *nodes.shape[:2]), self.dtype)
        dz = shaped("dz", dz, (len(alpha), nodes.shape[1], self.hidden), self.dtype)
        self.place.grad += np.ones((1, nodes.shape[1]), self.dtype) @ dkeys  # Σ over the rows
        _close(nodes, dkeys, alpha, dz, self.Wk.value.T.copy(), self.Wk.grad, dnodes)
        return dnodes

    def forward(self, nodes: Array, h: Array) -> tuple[Array, tuple[Readable, Array, Array, Array]]:
        """Return z, and a cache whose last item is alpha."""
        h = shaped("h", h, (None, self.hidden), self.dtype)
        memory = self.open(nodes, len(h))
        hidden, z = np.empty_like(memory.keys), np.empty_like(h)
        alpha = np.empty(hidden.shape[:2], self.dtype)
        read(memory, h, hidden, alpha, z)
        return z, (memory, h, hidden, alpha)

    def backward(
        self, dz: Array, cache: tuple[Readable, Array, Array, Array]
    ) -> tuple[Array, Array]:
        """Return dnodes and dh."""
        memory, h, hidden, alpha = cache
        dz, dh = shaped("dz", dz, h.shape, self.dtype), np.zeros_like(h)
        memory, dmemory = self.reopen(memory)
        read_backward(memory, dmemory, h, hidden, alpha, dz, dh)
        return self.close(memory, dmemory, alpha[None], dz[None]), dh
