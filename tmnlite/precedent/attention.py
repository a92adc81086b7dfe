"""Attention along edges: how an agent reads its neighbours and precedents, and borrows futures.

    x  (edges, width)   an other, in its agent's frame. Agent i has edges start[i]:start[i + 1]
    h  (n, hidden)      the agent's state, which asks
    e  (edges, read)    what the agent makes of each other
    α  (edges, heads)   weights, which add up to 1 over each agent's edges

The numbers in brackets are those of the same equations in the TMN paper.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import empty, kernel, scalar
from tmnlite.fast.lanes import ZERO, dot, exp, lanes, where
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
def weighted_sum(alpha: Array, e: Array, start: Array) -> Array:
    """(6)  z = Σ α e, each head over its own part of e. Here e and z have an axis of heads."""
    z = empty((len(start) - 1, HEADS, e.shape[2]), e)
    for i in range(len(z)):
        for head in range(HEADS):
            for c in lanes(z.shape[2]):
                whole = ZERO
                for edge in range(start[i], start[i + 1]):
                    whole += alpha[edge, head] * e[edge, head, c]
                z[i, head, c] = whole
    return z


@kernel
def weighted_sum_backward(dz: Array, alpha: Array, e: Array, start: Array) -> tuple[Array, Array]:
    """(6)  dα = dz · e,   de = α dz"""
    dalpha, de = empty(alpha.shape, e), empty(e.shape, e)
    for i in range(len(dz)):
        for edge in range(start[i], start[i + 1]):
            for head in range(HEADS):
                dalpha[edge, head] = dot(dz[i, head], e[edge, head])
                for c in lanes(dz.shape[2]):
                    de[edge, head, c] = alpha[edge, head] * dz[i, head, c]
    return dalpha, de


class CrossAttention:
    """The agent's state reads its others."""

    def __init__(self, params: Parameters, width: int, hidden: int, read: int) -> None:
        self.query = Affine(params.scope("query"), hidden, read, bias=False)
        self.first = Dense(params.scope("1"), width, read, SILU)
        self.second = Dense(params.scope("2"), read, read, SILU)
        self.score = Affine(params.scope("score"), read, HEADS, bias=False)
        self.out = Affine(params.scope("out"), read, hidden, bias=False)

    def forward(self, edges: Edges, h: Array) -> tuple[Array, Array, Array, Any]:
        """Return what the read adds to h; e; α; and the cache."""
        # e = SiLU(SiLU(x W₁ + h Wq) W₂)
        q, query = self.query.forward(h)
        hidden, first = self.first.forward(edges.x, q.repeat(np.diff(edges.start), axis=0))
        e, second = self.second.forward(hidden)
        # (4) m = e V,   (5) α = softmax(m),   (6) z = Σ α e
        m, score = self.score.forward(e)
        alpha = edge_softmax(m, edges.start)
        parts = e.reshape(len(e), HEADS, -1)
        read, out = self.out.forward(weighted_sum(alpha, parts, edges.start).reshape(q.shape))
        return read, e, alpha, (edges.start, parts, alpha, query, first, second, score, out)

    def backward(self, dread: Array, de_elsewhere: Array | float, cache: Any) -> Array:
        """Return dh. `de_elsewhere` is the gradient from any other use of e."""
        start, parts, alpha, query, first, second, score, out = cache
        dz = self.out.backward(dread, out).reshape(len(dread), HEADS, -1)
        dalpha, dparts = weighted_sum_backward(dz, alpha, parts, start)
        de = dparts.reshape(len(alpha), -1)
        de += self.score.backward(edge_softmax_backward(dalpha, alpha, start), score)
        de += de_elsewhere
        _, dsum = self.first.backward_with_extra(self.second.backward(de, second), first, False)
        # The query went to all of an agent's edges, so its gradient is the sum of theirs.
        dq = weighted_sum(np.ones_like(alpha), dsum.reshape(parts.shape), start)
        return self.query.backward(dq.reshape(len(dq), -1), query)


@kernel
def borrow(m: Array, offers: Array, start: Array) -> tuple[Array, Array]:
    """Each path attends to the precedents, and takes on what they did next, number for number.

    β = softmax(m) is (edges, paths), and borrowed = Σ β offers is (n, D OFFERS, paths).
    """
    beta = edge_softmax(m, start)
    borrowed = empty((len(start) - 1, offers.shape[1], m.shape[1]), m)
    for i in range(len(borrowed)):
        a, b = start[i], start[i + 1]
        product(borrowed[i], offers[a:b].T, beta[a:b], False)
    return borrowed, beta


@kernel
def borrow_backward(dborrowed: Array, beta: Array, offers: Array, start: Array) -> Array:
    """dβ = offers · dborrowed. Return dm."""
    dbeta = empty(beta.shape, beta)
    for i in range(len(dborrowed)):
        a, b = start[i], start[i + 1]
        product(dbeta[a:b], offers[a:b], dborrowed[i], False)
    return edge_softmax_backward(dbeta, beta, start)
