"""Attention along edges: how an agent reads its neighbours and precedents, and borrows futures.

    x  (edges, width)   an other, in its agent's frame. Agent i has edges start[i]:start[i + 1]
    h  (n, hidden)      the agent's state, which asks
    e  (edges, read)    what the agent makes of each other
    α  (edges, heads)   weights, which add up to 1 over each agent's edges

The numbers in brackets are those of the same equations in the TMN paper.
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.allocate import empty
from tmnlite.fast.elementary import ZERO, exp
from tmnlite.fast.jit import in_place, kernel, scalar
from tmnlite.fast.lanes import dot, lanes, where
from tmnlite.fast.products import product
from tmnlite.layers.mlp import SILU, Affine, Dense
from tmnlite.layers.parameters import Parameters
from tmnlite.precedent.frames import Edges

HEADS = 4
FAINTEST = -30  # a score further below the best is raised to this: tinier weights multiply slowly


@kernel
def edge_softmax(m: Array, start: Array) -> Array:
    """(5)  α = exp(m) / Σ exp(m), for each column of scores, over each agent's edges."""
    alpha = empty(m.shape, m)
    for i in range(len(start) - 1):
        for c in lanes(m.shape[1]):
            top, whole = m[start[i], c], ZERO
            for edge in range(start[i], start[i + 1]):
                top = where(m[edge, c] > top, m[edge, c], top)
            for edge in range(start[i], start[i + 1]):
                whole += _floored_exp(m[edge, c] - top)  # top cancels in the division
            for edge in range(start[i], start[i + 1]):
                alpha[edge, c] = _floored_exp(m[edge, c] - top) * (1 / whole)
    return alpha


@scalar
def _floored_exp(x: Any) -> Any:
    return exp(where(x < FAINTEST, FAINTEST, x))


@kernel
def edge_softmax_backward(dalpha: Array, alpha: Array, start: Array) -> Array:
    """(5)  dm = α (dα - Σ α dα)"""
    dm = empty(alpha.shape, alpha)
    for i in range(len(start) - 1):
        for c in lanes(alpha.shape[1]):
            mean = ZERO
            for edge in range(start[i], start[i + 1]):
                mean += alpha[edge, c] * dalpha[edge, c]
            for edge in range(start[i], start[i + 1]):
                dm[edge, c] = alpha[edge, c] * (dalpha[edge, c] - mean)
    return dm


@kernel
def edge_sum(x: Array, start: Array) -> Array:
    """(n, k) the sum over each agent's edges."""
    sums = empty((len(start) - 1, x.shape[1]), x)
    for i in range(len(sums)):
        for c in lanes(x.shape[1]):
            whole = ZERO
            for edge in range(start[i], start[i + 1]):
                whole += x[edge, c]
            sums[i, c] = whole
    return sums


@in_place
def weighted_sum(alpha: Array, e: Array, start: Array, z: Array) -> None:
    """(6)  z = Σ α e, each head over its own part of e. Here e and z have an axis of heads."""
    for i in range(len(z)):
        for head in range(HEADS):
            for c in lanes(z.shape[2]):
                whole = ZERO
                for edge in range(start[i], start[i + 1]):
                    whole += alpha[edge, head] * e[edge, head, c]
                z[i, head, c] = whole


@in_place
def weighted_sum_backward(
    dz: Array, alpha: Array, e: Array, start: Array, dalpha: Array, de: Array
) -> None:
    """(6)  Fills dα = dz · e and de = α dz."""
    for i in range(len(dz)):
        for edge in range(start[i], start[i + 1]):
            for head in range(HEADS):
                dalpha[edge, head] = dot(dz[i, head], e[edge, head])
                for c in lanes(dz.shape[2]):
                    de[edge, head, c] = alpha[edge, head] * dz[i, head, c]


class ReadCache(NamedTuple):
    start: Array
    e: Array
    alpha: Array
    layers: tuple[Any, ...]  # each dense layer's own


class CrossAttention:
    """The agent's state reads its others."""

    def __init__(self, params: Parameters, width: int, hidden: int, read: int) -> None:
        self.query = Affine(params.scope("query"), hidden, read, bias=False)
        self.first = Dense(params.scope("1"), width, read, SILU)
        self.second = Dense(params.scope("2"), read, read, SILU)
        self.score = Affine(params.scope("score"), read, HEADS, bias=False)
        self.out = Affine(params.scope("out"), read, hidden, bias=False)

    def forward(self, edges: Edges, h: Array) -> tuple[Array, ReadCache]:
        """Return what the read adds to h. The cache has e."""
        # e = SiLU(SiLU(x W₁ + h Wq) W₂)
        q, query = self.query.forward(h)
        hidden, first = self.first.forward(edges.x, q.repeat(np.diff(edges.start), axis=0))
        e, second = self.second.forward(hidden)
        # (4) m = e V,   (5) α = softmax(m),   (6) z = Σ α e
        m, score = self.score.forward(e)
        alpha = edge_softmax(m, edges.start)
        z = np.empty_like(q)
        weighted_sum(alpha, _by_head(e), edges.start, _by_head(z))
        read, out = self.out.forward(z)
        return read, ReadCache(edges.start, e, alpha, (query, first, second, score, out))

    def backward(self, dread: Array, de_elsewhere: Array | None, cache: ReadCache) -> Array:
        """Return dh. `de_elsewhere` is the gradient from any other use of e."""
        start, e, alpha, (query, first, second, score, out) = cache
        dz, dalpha, de = self.out.backward(dread, out), np.empty_like(alpha), np.empty_like(e)
        weighted_sum_backward(_by_head(dz), alpha, _by_head(e), start, dalpha, _by_head(de))
        de += self.score.backward(edge_softmax_backward(dalpha, alpha, start), score)
        if de_elsewhere is not None:
            de += de_elsewhere
        _, dsum = self.first.backward_with_extra(self.second.backward(de, second), first, False)
        # The query went to all of an agent's edges, so its gradient is the sum of theirs.
        return self.query.backward(edge_sum(dsum, start), query)


def _by_head(x: Array) -> Array:
    return x.reshape(len(x), HEADS, -1)


@in_place
def mix(beta: Array, offers: Array, start: Array, borrowed: Array) -> None:
    """borrowed = βᵀ offers, for each agent and axis: (n, D, paths, OFFERS)."""
    for i in range(len(borrowed)):
        a, b = start[i], start[i + 1]
        for axis in range(borrowed.shape[1]):
            product(borrowed[i, axis], beta[a:b].T, offers[a:b, axis], False)


@in_place
def mix_backward(dborrowed: Array, offers: Array, start: Array, dbeta: Array) -> None:
    """Fills dβ = offers dborrowedᵀ, summed over the axes."""
    for i in range(len(dborrowed)):
        a, b = start[i], start[i + 1]
        for axis in range(dborrowed.shape[1]):
            product(dbeta[a:b], offers[a:b, axis], dborrowed[i, axis].T, axis > 0)


class FutureAttention:
    """Each path attends to the precedents, and takes on what they did next, number for number."""

    def __init__(self, params: Parameters, read: int, paths: int) -> None:
        self.score = Affine(params, read, paths, bias=False)
        # At first, each path leans to "none of these", and the one forecast most of all.
        self.caution = np.array([4] + [2] * (paths - 1), params.dtype)

    def forward(self, e: Array, precedents: Edges) -> tuple[Array, tuple[Any, Array, Edges]]:
        """Return what each path borrows: (n, D, paths, OFFERS)."""
        _, start, offers = precedents
        # β = softmax over the precedents of e U,   borrowed = Σ β offers
        m, score = self.score.forward(e)
        m[start[:-1]] += self.caution
        beta = edge_softmax(m, start)
        _, D, width = offers.shape
        borrowed = np.empty((len(start) - 1, D, len(self.caution), width), e.dtype)
        mix(beta, offers, start, borrowed)
        return borrowed, (score, beta, precedents)

    def backward(self, dborrowed: Array, cache: tuple[Any, Array, Edges]) -> Array:
        """Return de."""
        score, beta, (_, start, offers) = cache
        dbeta = np.empty_like(beta)
        mix_backward(dborrowed, offers, start, dbeta)
        return self.score.backward(edge_softmax_backward(dbeta, beta, start), score)
