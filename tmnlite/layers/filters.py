"""The anisotropic filter: each edge gets a weight matrix of its own, chosen by the sender's pose.

    a  (edges, F)  an edge's features, of which a[:, pose] are the pose
    h  (edges, G)  elu(a[:, pose] W₁ + b₁), and then a 1 that stands in for a bias
    W  (F, G, H)   edge e's own matrix is Σ_g h_eg W[:, g]
    y  (edges, H)  y_e = Σ_f Σ_g a_ef h_eg W[f, g]

Summing over g first would build a matrix for every edge. Multiplying a by h first gives the same y
as one ordinary product, (a ⊗ h) W, and a ⊗ h is cheap to make again, a block of edges at a time.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.mlp import ELU, Dense
from tmnlite.layers.parameters import Parameters

BLOCK = 1000  # edges


class AnisotropicFilter:
    def __init__(
        self, params: Parameters, inputs: int, pose: slice, hidden: int, outputs: int
    ) -> None:
        self.pose = pose
        self.first = Dense(params.scope("1"), pose.stop - pose.start, hidden, ELU)
        self.W = params.uniform("W", (inputs, hidden + 1, outputs), hidden)

    def forward(self, a: Array) -> tuple[Array, Any]:
        h, first_cache = self.first.forward(a[:, self.pose])
        W = self.W.value.reshape(-1, self.W.value.shape[2])  # (F G, H)
        y = np.empty((len(a), W.shape[1]), W.dtype)
        for block, _, _, outer in _blocks(a, h):
            # y = (a ⊗ h) W
            np.matmul(outer.reshape(len(W), -1).T, W, out=y[block])
        return y, (a, h, first_cache)

    def backward(self, dy: Array, cache: Any) -> Array:
        a, h, first_cache = cache
        W, dW = (part.reshape(-1, dy.shape[1]) for part in (self.W.value, self.W.grad))
        da, dh = np.empty_like(a), np.empty_like(h)
        for block, a_T, h_T, outer in _blocks(a, h):
            # dW = (a ⊗ h)ᵀ dy, and then d(a ⊗ h) = dy Wᵀ takes the place of a ⊗ h
            dW += outer.reshape(len(W), -1) @ dy[block]
            np.matmul(W, dy[block].T, out=outer.reshape(len(W), -1))
            da[block] = np.einsum("fge,ge->fe", outer, h_T).T
            dh[block] = np.einsum("fge,fe->ge", outer, a_T)[:-1].T
        da[:, self.pose] += self.first.backward(dh, first_cache)
        return da


def _blocks(a: Array, h: Array) -> Iterator[tuple[slice, Array, Array, Array]]:
    """Each block's edges, a, h and a ⊗ h. Edges go last, so that NumPy's inner loops are long."""
    for first in range(0, len(a), BLOCK):
        block = slice(first, first + BLOCK)
        a_T = np.ascontiguousarray(a[block].T)  # (F, block)
        h_T = np.ones((h.shape[1] + 1, a_T.shape[1]), h.dtype)  # (G, block)
        h_T[:-1] = h[block].T
        yield block, a_T, h_T, a_T[:, None] * h_T  # (F, G, block)
