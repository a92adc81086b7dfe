"""The attention read (the TMN paper's eq. 4 to 6). Lesson 5 derives it.

    (4)  m = v · tanh(M Wk + place + h Wq)      M       (rows, N, k)   the N items of each row
    (5)  α = exp(m) / Σ exp(m)                  h, z    (rows, k)      the query, and what is read
    (6)  z = Σ α M                              m, α    (rows, heads, N)

key = M Wk + place does not depend on the query, so a decoder makes the keys once for all its steps.
Eq. 5 and 6 also serve other scores than eq. 4's: there may be several heads, each of which reads
its own share of the k columns, and a row may have only its first `count` items.
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.fast.elementary import ZERO, exp, tanh
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import dot, lanes, total
from tmnlite.layers.parameters import Parameters


@in_place
def score(keys: Array, query: Array, v: Array, hidden: Array, m: Array) -> None:
    """(4)  hidden = tanh(key + query),   m = v · hidden. keys and hidden are (rows, N, width)."""
    rows, N, width = keys.shape
    for n in lanes(width):
        for row in range(rows):
            asked = query[row, n]
            for item in range(N):
                hidden[row, item, n] = tanh(keys[row, item, n] + asked)
    for row in range(rows):
        for item in range(N):
            m[row, 0, item] = dot(v, hidden[row, item])


@in_place
def score_backward(
    dm: Array, hidden: Array, v: Array, dkeys: Array, dquery: Array, dv: Array
) -> None:
    """(4)  Adds to dkeys and dv, and fills dquery."""
    rows, N, width = hidden.shape
    for row in range(rows):
        for n in lanes(width):
            to_query = to_v = ZERO
            for item in range(N):
                squashed = hidden[row, item, n]
                ds = dm[row, 0, item] * v[n] * (1 - squashed * squashed)  # before the tanh
                dkeys[row, item, n] += ds
                to_query += ds  # the query was added to every key
                to_v += dm[row, 0, item] * squashed
            dquery[row, n] = to_query
            dv[n] += to_v


@in_place
def softmax(m: Array, count: Array, alpha: Array) -> None:
    """(5)  α = exp(m) / Σ exp(m)"""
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
                upstream = dz[row, head, n]
                for item in range(count[row]):
                    dM[row, item, head, n] += alpha[row, head, item] * upstream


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


class Attention:
    """Eq. 4 to 6, with one head. `nodes` is M as a memory gives it: (N, rows, k)."""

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

    def keys(self, nodes: Array, rows: int) -> tuple[Array, Array]:
        """M, and key = M Wk + place."""
        shape = rows, self.nodes, self.hidden
        M = shaped("nodes, with the rows first,", np.swapaxes(nodes, 0, 1), shape, self.dtype)
        keys = (M.reshape(-1, self.hidden) @ self.Wk.value).reshape(rows, self.nodes, self.width)
        keys += self.place.value[:, 0]
        return M, keys

    def keys_backward(self, dM: Array, dkeys: Array, M: Array) -> Array:
        """Return dnodes. It has two terms, since M is both what is read and what is scored."""
        self.place.grad[:, 0] += dkeys.sum(axis=0)
        dkeys = dkeys.reshape(-1, self.width)
        self.Wk.grad += M.reshape(-1, self.hidden).T @ dkeys
        return (dM + (dkeys @ self.Wk.value.T).reshape(M.shape)).swapaxes(0, 1)

    def forward(self, nodes: Array, h: Array) -> tuple[Array, Any]:
        """Return z, and a cache whose last item is α, (rows, N)."""
        h = shaped("h", h, (None, self.hidden), self.dtype)
        M, keys = self.keys(nodes, len(h))
        hidden, m = np.empty_like(keys), np.empty((len(h), 1, self.nodes), self.dtype)
        score(keys, h @ self.Wq.value, self.v.value, hidden, m)
        z, attended = Attend().forward(m.mT, M)
        return z, (M, h, hidden, attended, attended.alpha[:, 0])

    def backward(self, dz: Array, cache: Any) -> tuple[Array, Array]:
        """Return dnodes and dh."""
        M, h, hidden, attended, _ = cache
        hidden = shaped("the cache", hidden, (len(h), self.nodes, self.width), self.dtype)
        dm, dM = Attend().backward(dz, attended)
        dkeys, dquery = np.zeros_like(hidden), np.empty((len(h), self.width), self.dtype)
        score_backward(dm.mT, hidden, self.v.value, dkeys, dquery, self.v.grad)
        self.Wq.grad += h.T @ dquery
        return self.keys_backward(dM, dkeys, M), dquery @ self.Wq.value.T
