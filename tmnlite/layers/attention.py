"""The attention read (the TMN paper's eq. 4 to 6).

nodes   (rows, N, k)   M: the N nodes of the memory that each row may read
h       (rows, k)      the query, which the paper calls c
keys    (rows, N, A)   exp(2 key), key being the nodes' share of the scoring network's first layer
hidden  (rows, N, A)   that layer's output
alpha   (rows, N)      the attention weights α
z       (rows, k)      what is read

A forecast reads the same nodes at every step, so their keys are computed once. So is most of the
tanh, because tanh(key + query) = 1 - 2 / (exp(2 key) exp(2 query) + 1). In float32 that holds
unless key and query are both beyond ±35, with opposite signs.

`Attention` takes nodes, and gives their gradient, as (N, rows, k).
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.fast.elementary import ONE, ZERO, exp
from tmnlite.fast.jit import in_place, kernel, scalar
from tmnlite.fast.lanes import dot, lanes, total
from tmnlite.fast.products import product
from tmnlite.layers.parameters import Parameters

TWO = ONE + ONE


class Readable(NamedTuple):
    """All that a read needs but its query. The same shapes hold the gradients."""

    nodes: Array  # (rows, N, k)
    keys: Array  # (rows, N, A); the gradient is that of key itself
    Wq: Array  # (k, A)
    v: Array  # (A,)
    query: Array  # (rows, A): room for h Wq


@scalar
def _exp_of(factor: Any, array: Array) -> None:
    """array = exp(factor array)"""
    flat = array.reshape(array.size)
    for n in range(len(flat)):
        flat[n] = exp(factor * flat[n])


@in_place
def _make_keys(nodes: Array, Wk: Array, place: Array, keys: Array) -> None:
    rows, N, A = keys.shape
    for row in range(rows):
        # key = M Wk + place
        for node in range(N):
            for a in lanes(A):
                keys[row, node, a] = place[node, 0, a]
        product(keys[row], nodes[row], Wk, True)
    _exp_of(TWO, keys)


@in_place
def read(memory: Readable, h: Array, hidden: Array, alpha: Array, z: Array) -> None:
    """Fills hidden, alpha and z."""
    rows, N, A = hidden.shape
    nodes, keys, Wq, v, query = memory
    product(query, h, Wq, False)
    _exp_of(TWO, query)
    for row in range(rows):
        for node in range(N):
            # (4)  hidden = tanh(key + h Wq),   m = v · hidden
            score = ZERO
            for a in lanes(A):
                out = ONE - TWO / (keys[row, node, a] * query[row, a] + ONE)
                hidden[row, node, a] = out
                score += total(v[a] * out)
            alpha[row, node] = score
    _softmax(alpha)
    for row in range(rows):
        for j in lanes(z.shape[1]):
            # (6)  z = Σ α M
            mix = ZERO
            for node in range(N):
                mix += alpha[row, node] * nodes[row, node, j]
            z[row, j] = mix


@scalar
def _softmax(scores: Array) -> None:
    """(5)  α = exp(m) / Σ exp(m) along each row, in place. Taking off the largest m is free."""
    rows, N = scores.shape
    for row in range(rows):
        top = scores[row, 0]
        for node in range(N):
            top = max(top, scores[row, node])
        for node in range(N):
            scores[row, node] -= top
    _exp_of(ONE, scores)
    for row in range(rows):
        whole = ZERO
        for node in range(N):
            whole += scores[row, node]
        for node in range(N):
            scores[row, node] /= whole


@kernel
def read_backward(
    memory: Readable, dmemory: Readable, h: Array, hidden: Array, alpha: Array, dz: Array, dh: Array
) -> None:
    """Adds to dh and to dmemory, but for its nodes: `Attention.close` does those for all steps.

    memory.Wq is transposed here, as `Attention.reopen` gives it.
    """
    rows, N, A = hidden.shape
    nodes, v, (_, dkeys, dWq, dv, dquery) = memory.nodes, memory.v, dmemory
    dalpha = np.empty(N, h.dtype)
    for row in range(rows):
        mean = ZERO
        for node in range(N):
            # (6)  dα = M · dz
            dalpha[node] = dot(nodes[row, node], dz[row])
            mean += alpha[row, node] * dalpha[node]
        for a in lanes(A):
            to_v = to_query = ZERO
            for node in range(N):
                # (5)  dm = α (dα - Σ α dα)
                dscore = alpha[row, node] * (dalpha[node] - mean)
                # (4)  m = v · hidden,   hidden = tanh(key + h Wq)
                out = hidden[row, node, a]
                dsum = dscore * v[a] * (ONE - out * out)
                dkeys[row, node, a] += dsum
                to_v, to_query = to_v + dscore * out, to_query + dsum
            dv[a] += to_v
            dquery[row, a] = to_query
    product(dWq, h.T, dquery, True)
    product(dh, dquery, memory.Wq, True)


@in_place
def _close(
    nodes: Array, dkeys: Array, alpha: Array, dz: Array, WkT: Array, dWk: Array, dnodes: Array
) -> None:
    for row in range(len(nodes)):
        # key = M Wk + place
        product(dWk, nodes[row].T, dkeys[row], True)
        product(dnodes[:, row], dkeys[row], WkT, False)
        # (6)  dM = Σ α dz over the steps
        product(dnodes[:, row], alpha[:, row].T, dz[:, row], True)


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
        by_row = rows, self.nodes, self.hidden
        nodes = shaped("nodes, with the rows first,", np.swapaxes(nodes, 0, 1), by_row, self.dtype)
        keys = np.empty((rows, self.nodes, self.width), self.dtype)
        _make_keys(nodes, self.Wk.value, self.place.value, keys)
        query = np.empty((rows, self.width), self.dtype)
        return Readable(nodes, keys, self.Wq.value, self.v.value, query)

    def reopen(self, memory: Readable) -> tuple[Readable, Readable]:
        """What `read_backward` reads, and where it adds its results."""
        nodes, keys, Wq, v, room = memory
        dmemory = Readable(nodes[:0], np.zeros_like(keys), self.Wq.grad, self.v.grad, room)
        return Readable(nodes, keys, Wq.T.copy(), v, room), dmemory

    def close(self, memory: Readable, dmemory: Readable, alpha: Array, dz: Array) -> Array:
        """Return dnodes, given every step's alpha (steps, rows, N) and dz (steps, rows, k)."""
        nodes, dkeys, rows = memory.nodes, dmemory.keys, len(memory.nodes)
        alpha = shaped("alpha", alpha, (None, rows, self.nodes), self.dtype)
        dz = shaped("dz", dz, (len(alpha), rows, self.hidden), self.dtype)
        dnodes = np.empty((self.nodes, rows, self.hidden), self.dtype)
        self.place.grad += dkeys.sum(axis=0)[:, None]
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


@in_place
def softmax(m: Array, count: Array, alpha: Array) -> None:
    """(5)  α = exp(m) / Σ exp(m), over each row's first `count` items: (rows, heads, N)."""
    rows, heads, _ = m.shape
    for row in range(rows):
        for head in range(heads):
            top = m[row, head, 0]
            for item in range(count[row]):
                top = max(top, m[row, head, item])
            for items in lanes(count[row]):
                alpha[row, head, items] = exp(m[row, head, items] - top)  # top cancels below
    for row in range(rows):
        for head in range(heads):
            whole = ZERO
            for items in lanes(count[row]):
                whole += total(alpha[row, head, items])
            for items in lanes(count[row]):
                alpha[row, head, items] /= whole


@in_place
def softmax_backward(dalpha: Array, alpha: Array, count: Array, dm: Array) -> None:
    """(5)  dm = α (dα - Σ α dα)"""
    rows, heads, _ = alpha.shape
    for row in range(rows):
        for head in range(heads):
            mean = ZERO
            for items in lanes(count[row]):
                mean += total(alpha[row, head, items] * dalpha[row, head, items])
            for items in lanes(count[row]):
                dm[row, head, items] = alpha[row, head, items] * (dalpha[row, head, items] - mean)


@in_place
def mix(alpha: Array, M: Array, count: Array, z: Array) -> None:
    """(6)  z = Σ α M. M is (rows, N, heads, width), and z (rows, heads, width)."""
    rows, heads, width = z.shape
    for row in range(rows):
        for head in range(heads):
            for n in lanes(width):
                sums = ZERO
                for item in range(count[row]):
                    sums += alpha[row, head, item] * M[row, item, head, n]
                z[row, head, n] = sums


@in_place
def mix_backward(dz: Array, alpha: Array, M: Array, count: Array, dalpha: Array, dM: Array) -> None:
    """(6)  dα = M · dz,   dM += α dz"""
    rows, heads, width = dz.shape
    for row in range(rows):
        for head in range(heads):
            for item in range(count[row]):
                dalpha[row, head, item] = dot(M[row, item, head], dz[row, head])
                for n in lanes(width):
                    dM[row, item, head, n] += alpha[row, head, item] * dz[row, head, n]


class Attended(NamedTuple):
    M: Array  # (rows, N, heads, k / heads)
    count: Array  # type: ignore[assignment]
    alpha: Array  # (rows, heads, N)


class Attend:
    """Eq. 5 and 6 alone, for scores from anywhere. Each head reads its own share of the columns.

    scores  (rows, N, heads)      count  (rows,)   how many of a row's N items are there
    values  (rows, N, k)          z      (rows, k)
    """

    def forward(
        self, scores: Array, values: Array, count: Array | None = None
    ) -> tuple[Array, Attended]:
        (rows, N, heads), k, dtype = np.shape(scores), np.shape(values)[-1], values.dtype
        if not (N and heads) or k % heads:
            raise ValueError(f"{heads} heads cannot read {N} items of {k} columns")
        M = shaped("values", values, (rows, N, k), dtype).reshape(rows, N, heads, k // heads)
        m = shaped("scores", np.swapaxes(scores, 1, 2), (rows, heads, N), dtype)
        count = np.full(rows, N) if count is None else indices("count", count, (rows,), N + 1)
        alpha, z = np.zeros_like(m), np.empty((rows, heads, k // heads), dtype)
        softmax(m, count, alpha)
        mix(alpha, M, count, z)
        return z.reshape(rows, k), Attended(M, count, alpha)

    def backward(self, dz: Array, cache: Attended) -> tuple[Array, Array]:
        """Return dscores and dvalues."""
        M, count, alpha = cache
        rows, N, heads, width = M.shape
        dz = shaped("dz", dz, (rows, heads * width), M.dtype).reshape(rows, heads, width)
        dalpha, dm, dM = np.empty_like(alpha), np.zeros_like(alpha), np.zeros_like(M)
        mix_backward(dz, alpha, M, count, dalpha, dM)
        softmax_backward(dalpha, alpha, count, dm)
        return dm.swapaxes(1, 2), dM.reshape(rows, N, heads * width)
