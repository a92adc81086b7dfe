"""The anisotropic filter: each edge gets a weight matrix of its own, chosen by the sender's pose.

    a  (edges, F)  an edge's features, of which a[:, pose] are the pose
    h  (edges, G)  elu(a[:, pose] W₁ + b₁), and then a 1 that stands in for a bias
    W  (F, G, H)   edge e's own matrix is Σ_g h_eg W[:, g]
    y  (edges, H)  y_e = Σ_f Σ_g a_ef h_eg W[f, g]

Summing over g first would build a matrix for every edge. Multiplying a by h first gives the same y
as one ordinary product, (a ⊗ h) W, and a ⊗ h is cheap to make again, a block of edges at a time.
Within a block, edges run along the last axis, so that the inner loops are long.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import in_place, kernel
from tmnlite.fast.products import product
from tmnlite.layers.mlp import ELU, Dense, rows_at_once
from tmnlite.layers.parameters import Parameters


class AnisotropicFilter:
    def __init__(
        self, params: Parameters, inputs: int, pose: slice, hidden: int, outputs: int
    ) -> None:
        self.pose = pose
        self.first = Dense(params.scope("1"), pose.stop - pose.start, hidden, ELU)
        self.W = params.uniform("W", (inputs, hidden + 1, outputs), hidden)
        self.block = min(rows_at_once(self.W.value.size), 500)

    def forward(self, a: Array) -> tuple[Array, Any]:
        F, G, H = self.W.value.shape
        a = shaped("a", a, (None, F), self.W.value.dtype)
        h, first_cache = self.first.forward(a[:, self.pose])
        y = np.empty((len(a), H), a.dtype)
        _filter(a, h, self.W.value.reshape(F * G, H), self.block, y)
        return y, (a, h, first_cache)

    def backward(self, dy: Array, cache: Any) -> Array:
        (F, G, H), (a, h, first_cache) = self.W.value.shape, cache
        a = shaped("the cached a", a, (None, F), self.W.value.dtype)
        h = shaped("the cached h", h, (len(a), G - 1), a.dtype)
        dy = shaped("dy", dy, (len(a), H), a.dtype)
        W, dW = self.W.value.reshape(F * G, H), self.W.grad.reshape(F * G, H)
        da, dh = np.empty(a.shape, a.dtype), np.empty(h.shape, h.dtype)
        _filter_backward(dy, a, h, W, dW, self.block, da, dh)
        da[:, self.pose] += self.first.backward(dh, first_cache)
        return da


@kernel
def _scratch(a: Array, h: Array, block: int) -> tuple[Array, Array]:
    """Room for one block of [a, h, 1], and of a ⊗ [h, 1]."""
    F, G, edges = a.shape[1], h.shape[1] + 1, max(min(len(a), block), 1)
    return np.empty((F + G, edges), a.dtype), np.empty((F * G, edges), a.dtype)


@in_place
def _outer(a: Array, h: Array, factors: Array, outer: Array) -> None:
    """Fill a block: factors = [a, h, 1] and outer = a ⊗ [h, 1], both transposed."""
    edges, F, G = len(a), a.shape[1], h.shape[1] + 1
    for e in range(edges):
        for f in range(F):
            factors[f, e] = a[e, f]
        for g in range(G - 1):
            factors[F + g, e] = h[e, g]
        factors[F + G - 1, e] = 1
    for f in range(F):
        for g in range(G):
            a_f, h_g, both = factors[f], factors[F + g], outer[f * G + g]
            for e in range(edges):
                both[e] = a_f[e] * h_g[e]


@kernel
def _filter(a: Array, h: Array, W: Array, size: int, y: Array) -> None:
    factors, outer = _scratch(a, h, size)
    for first in range(0, len(a), outer.shape[1]):
        block = slice(first, first + outer.shape[1])
        _outer(a[block], h[block], factors, outer)
        # y = (a ⊗ h) W
        product(y[block], outer[:, : len(y[block])].T, W, False)


@kernel
def _filter_backward(
    dy: Array, a: Array, h: Array, W: Array, dW: Array, size: int, da: Array, dh: Array
) -> None:
    (factors, outer), F, G = _scratch(a, h, size), a.shape[1], h.shape[1] + 1
    dfactors = np.empty(factors.shape, a.dtype)
    for first in range(0, len(a), outer.shape[1]):
        block = slice(first, first + outer.shape[1])
        edges = len(a[block])
        _outer(a[block], h[block], factors, outer)
        # dW = (a ⊗ h)ᵀ dy, and then d(a ⊗ h) = dy Wᵀ takes the place of a ⊗ h
        product(dW, outer[:, :edges], dy[block], True)
        product(outer[:, :edges], W, dy[block].T, False)
        dfactors.fill(0)
        for f in range(F):
            for g in range(G):
                # da_f = Σ_g d(a ⊗ h)_fg h_g, and dh_g = Σ_f d(a ⊗ h)_fg a_f
                dboth, da_f, dh_g = outer[f * G + g], dfactors[f], dfactors[F + g]
                a_f, h_g = factors[f], factors[F + g]
                for e in range(edges):
                    da_f[e] += dboth[e] * h_g[e]
                    dh_g[e] += dboth[e] * a_f[e]
        for e in range(edges):
            for f in range(F):
                da[first + e, f] = dfactors[f, e]
            for g in range(G - 1):
                dh[first + e, g] = dfactors[F + g, e]
