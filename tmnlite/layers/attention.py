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
from tmnlite.jit import kernel
from tmnlite.layers.elementary import ONE, ZERO, exp, tanh
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.products import product


class Readable(NamedTuple):
    """All that a read needs but its query. The same shapes hold the gradients."""

    nodes: Array  # (N, rows, k)
    keys: Array  # (N, rows, A)
    Wq: Array  # (k, A)
    v: Array  # (A,)


@kernel
def read(memory: Readable, h: Array, hidden: Array, alpha: Array, z: Array) -> None:
    """Fills hidden, alpha and z."""
    N, rows, A = hidden.shape
    nodes, v, query = memory.nodes, memory.v, np.empty((rows, A), h.dtype)
    product(query, h, memory.Wq, False)
    for node in range(N):
        # (4)  hidden = tanh(key + h Wq),   m = v · hidden
        out, key, q = hidden[node].ravel(), memory.keys[node].ravel(), query.ravel()
        for n in range(len(out)):
            out[n] = tanh(key[n] + q[n])
        for row in range(rows):
            score = ZERO
            for a in range(A):
                score += v[a] * hidden[node, row, a]
            alpha[node, row] = score
    _softmax(alpha)
    z[:] = 0
    for node in range(N):
        for row in range(rows):
            # (6)  z = Σ α M
            weight = alpha[node, row]
            for j in range(z.shape[1]):
                z[row, j] += weight * nodes[node, row, j]


@kernel
def _softmax(scores: Array) -> None:
    """(5)  α = exp(m) / Σ exp(m) down each column, in place. Taking off the largest m is free."""
    N, rows = scores.shape
    top, total = scores[0].copy(), np.zeros(rows, scores.dtype)
    for node in range(N):
        for row in range(rows):
            top[row] = max(top[row], scores[node, row])
    for node in range(N):
        for row in range(rows):
            scores[node, row] = exp(scores[node, row] - top[row])
            total[row] += scores[node, row]
    for node in range(N):
        for row in range(rows):
            scores[node, row] /= total[row]


@kernel
def read_backward(
    memory: Readable, dmemory: Readable, h: Array, hidden: Array, alpha: Array, dz: Array, dh: Array
) -> None:
    """Adds to dh and to dmemory, but for its nodes: `Attention.close` does those for all steps."""
    N, rows, A = hidden.shape
    nodes, v, dkeys, dv = memory.nodes, memory.v, dmemory.keys, dmemory.v
    dalpha, mean = np.empty((N, rows), h.dtype), np.zeros(rows, h.dtype)
    for node in range(N):
        for row in range(rows):
            # (6)  dα = M · dz
            total = ZERO
            for j in range(dz.shape[1]):
                total += nodes[node, row, j] * dz[row, j]
            dalpha[node, row] = total
            mean[row] += alpha[node, row] * total
    dquery = np.zeros((rows, A), h.dtype)
    for node in range(N):
        for row in range(rows):
            # (5)  dm = α (dα - Σ α dα)
            dscore = alpha[node, row] * (dalpha[node, row] - mean[row])
            for a in range(A):
                # (4)  m = v · hidden,   hidden = tanh(key + h Wq)
                out = hidden[node, row, a]
                dsum = dscore * v[a] * (ONE - out * out)
                dv[a] += dscore * out
                dkeys[node, row, a] += dsum
                dquery[row, a] += dsum
    product(dmemory.Wq, h.T, dquery, True)
    product(dh, dquery, memory.Wq.T, True)


class Attention:
    """`forward` is one read. A decoder calls `open`, the kernels at each step, then `close`."""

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
        # key = M Wk + place
        return Readable(
            nodes, nodes @ self.Wk.value + self.place.value, self.Wq.value, self.v.value
        )

    def gradients(self, memory: Readable) -> Readable:
        """Where `read_backward` adds its results."""
        return Readable(memory.nodes[:0], np.zeros_like(memory.keys), self.Wq.grad, self.v.grad)

    def close(self, memory: Readable, dmemory: Readable, alpha: Array, dz: Array) -> Array:
        """Return dnodes, given every step's alpha (steps, N, rows) and dz (steps, rows, k)."""
        # key = M Wk + place
        self.Wk.grad += (memory.nodes.mT @ dmemory.keys).sum(axis=0)
        self.place.grad += dmemory.keys.sum(axis=1, keepdims=True)
        dnodes = dmemory.keys @ self.Wk.value.T
        # (6)  dM = Σ α dz over the steps: one product for each row
        dnodes += (alpha.transpose(2, 1, 0).copy() @ dz.swapaxes(0, 1)).swapaxes(0, 1)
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
        dmemory = self.gradients(memory)
        read_backward(memory, dmemory, h, hidden, alpha, dz, dh)
        return self.close(memory, dmemory, alpha[None], dz[None]), dh
