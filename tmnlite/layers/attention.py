"""The attention read (the TMN paper's eq. 4 to 6). Lesson 5 derives it.

    (4)  m = v · tanh(M Wk + place + h Wq)      M       (rows, N, k)   the N items of each row
    (5)  α = exp(m) / Σ exp(m)                  h, z    (rows, k)      the query, and what is read
    (6)  z = Σ α M                              m, αᵀ   (rows, N)

key = M Wk + place does not depend on the query, so a decoder makes the keys once for all its steps.
Eq. 5 is the softmax of categorical.py, which takes the items along its first axis.
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array, own, shaped
from tmnlite.fast.jit import empty, kernel, zeros
from tmnlite.fast.lanes import ZERO, dot, lanes, tanh, total
from tmnlite.fast.products import product
from tmnlite.fast.rows import transpose
from tmnlite.layers.categorical import softmax, softmax_backward
from tmnlite.layers.parameters import Parameters, transposed
from tmnlite.layers.parts import Checked


class Score(NamedTuple):
    """(4)  m = v · tanh(key + h Wq). A part: a user's class can take its place."""

    Wq: Array  # (k, width), or transposed for a backward pass
    v: Array  # (width,)
    dWq: Array
    dv: Array

    @kernel
    def forward(self, keys: Array, h: Array) -> tuple[Array, tuple[Array, Array]]:
        (rows, N, width), v = keys.shape, self.v
        query, hidden, m = empty((rows, width), h), empty(keys.shape, h), zeros((rows, N), h)
        product(query, h, self.Wq, False)
        for n in lanes(width):
            for row in range(rows):
                asked = query[row, n]
                for item in range(N):
                    hidden[row, item, n] = tanh(keys[row, item, n] + asked)
        # m = hidden · v, for the items of all rows in one run
        layer, scores = hidden.reshape(rows * N, width), m.reshape(rows * N)
        for n in lanes(width):
            weight = v[n]
            for item in range(rows * N):
                scores[item] += total(weight * layer[item, n])
        return m, (h, hidden)

    @kernel
    def backward(self, dm: Array, cache: tuple[Array, Array]) -> tuple[Array, Array]:
        """Return dkeys and dh."""
        (h, hidden), (WqT, v, dWq, dv) = cache, self
        rows, N, width = hidden.shape
        dkeys, dquery, dh = empty(hidden.shape, h), empty((rows, width), h), empty(h.shape, h)
        for row in range(rows):
            for n in lanes(width):
                to_query = to_v = ZERO
                for item in range(N):
                    squashed = hidden[row, item, n]
                    ds = dkeys[row, item, n] = dm[row, item] * v[n] * (1 - squashed * squashed)
                    to_query += ds  # the query was added to every key
                    to_v += dm[row, item] * squashed
                dquery[row, n] = to_query
                dv[n] += to_v
        # query = h Wq
        product(dWq, h.T, dquery, True)
        product(dh, dquery, WqT, False)
        return dkeys, dh


@kernel
def mix(alpha: Array, M: Array) -> Array:
    """(6)  z = Σ α M"""
    rows, N, k = M.shape
    z = empty((rows, k), M)
    for row in range(rows):
        for n in lanes(k):
            sums = ZERO
            for item in range(N):
                sums += alpha[item, row] * M[row, item, n]
            z[row, n] = sums
    return z


@kernel
def mix_backward(dz: Array, alpha: Array, M: Array, dM: Array) -> Array:
    """(6)  Return dα = M · dz. Like a weight, M serves many reads, so α dz is added to dM."""
    (rows, N, k), dalpha = M.shape, empty(alpha.shape, M)
    for row in range(rows):
        for item in range(N):
            dalpha[item, row] = dot(M[row, item], dz[row])
            for n in lanes(k):
                dM[row, item, n] += alpha[item, row] * dz[row, n]
    return dalpha


class Attention:
    """Eq. 4 to 6. `nodes` is M as a memory gives it: (N, rows, k)."""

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

    def score(self, backward: bool = False) -> Score:
        Wq = transposed(self.Wq) if backward else self.Wq.value
        return Score(Wq, self.v.value, self.Wq.grad, self.v.grad)

    def keys(self, M: Array) -> Array:
        """key = M Wk + place"""
        keys = (M.reshape(-1, self.hidden) @ self.Wk.value).reshape(len(M), self.nodes, self.width)
        keys += self.place.value.reshape(self.nodes, self.width)
        return keys

    def keys_backward(self, dkeys: Array, M: Array) -> Array:
        """Return what the keys add to dM."""
        self.place.grad += dkeys.sum(axis=0).reshape(self.place.grad.shape)
        dkeys = dkeys.reshape(len(M) * self.nodes, self.width)
        self.Wk.grad += M.reshape(-1, self.hidden).T @ dkeys
        return (dkeys @ transposed(self.Wk)).reshape(M.shape)

    def forward(self, nodes: Array, h: Array) -> tuple[Array, Any]:
        """Return z, and a cache."""
        h = shaped("h", h, (None, self.hidden), self.dtype)
        M = rows_first(nodes, (len(h), self.nodes, self.hidden), self.dtype)
        m, score_cache = self.score().forward(self.keys(M), h)  # (4)
        alpha = softmax(transpose(m), 1.0)  # (5)
        return mix(alpha, M), (self, (M, score_cache, alpha))  # (6)

    def backward(self, dz: Array, cache: Any) -> tuple[Array, Array]:
        """Return dnodes and dh. dnodes has two terms, since M is both read and scored."""
        M, score_cache, alpha = own(self, cache)
        dz, dM = shaped("dz", dz, (len(M), self.hidden), self.dtype), np.zeros_like(M)
        dm = transpose(softmax_backward(mix_backward(dz, alpha, M, dM), alpha, 1.0))
        dkeys, dh = self.score(backward=True).backward(dm, score_cache)
        return (dM + self.keys_backward(dkeys, M)).swapaxes(0, 1), dh


class OwnScore:
    """What a decoder asks of `Attention`, from a user's class for eq. 4. Its keys are M itself."""

    def __init__(self, kind: type, params: Parameters, hidden: int, nodes: int, width: int) -> None:
        self.part = Checked("score", kind(params, hidden, nodes, width), lambda M, _: M.shape[:2])

    def score(self, backward: bool = False) -> Checked:
        return self.part

    def keys(self, M: Array) -> Array:
        return M

    def keys_backward(self, dkeys: Array, M: Array) -> Array:
        return dkeys


def rows_first(nodes: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """M (rows, N, k), from nodes (N, rows, k). For those that a memory gave, nothing is copied."""
    return shaped("nodes, with the rows first,", np.swapaxes(nodes, 0, 1), shape, dtype)
