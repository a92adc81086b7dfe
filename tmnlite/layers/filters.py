"""The anisotropic filter: each edge gets a weight matrix of its own, chosen by the sender's pose.

    a  (edges, F)      an edge's features, of which a[:, pose] are the pose
    h  (edges, G)      elu(a[:, pose] W₁ + b₁)
    W  (F, G + 1, H)   edge e's own matrix is Σ_k h_ek W[:, k] + W[:, G]
    y  (edges, H)      y_e = (a_e ⊗ [h_e, 1]) W

Lesson 7 derives it. The last line is one ordinary product, so no edge's matrix is ever built. The
outer product a ⊗ [h, 1] is large, and cheap to make again, so it is made in blocks of edges.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import kernel, scalar
from tmnlite.fast.lanes import dot, lanes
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

    def buffers(self, edges: int) -> list[Array]:
        """For the pose, h and y."""
        widths = *self.first.W.value.shape, self.W.value.shape[2]
        return [np.empty((edges, width), self.W.value.dtype) for width in widths]

    def fill(self, a: Array, buffers: list[Array]) -> Array:
        """`forward` into buffers. Nothing is checked."""
        pose, h, y = buffers
        pose[:] = a[:, self.pose]
        self.first.fill(pose, h)
        _filter(a, h, self.W.value.reshape(-1, y.shape[1]), self.block, y)
        return y

    def fill_backward(
        self, dy: Array, a: Array, buffers: list[Array], want_da: bool = True
    ) -> Array:
        """Return da. If it is not wanted, it has no rows."""
        pose, h, y = buffers
        WT, dW = self.W.value.reshape(-1, y.shape[1]).T.copy(), self.W.grad.reshape(-1, y.shape[1])
        da, dh = np.empty_like(a if want_da else a[:0]), np.zeros(h.shape, h.dtype)
        _filter_backward(dy, a, h, WT, dW, self.block, da, dh)
        dpose, _ = self.first.fill_backward(dh, pose, h, want_da)
        da[:, self.pose] += dpose  # the pose was used twice
        return da

    def forward(self, a: Array) -> tuple[Array, Any]:
        a = shaped("a", a, (None, len(self.W.value)), self.W.value.dtype)
        buffers = self.buffers(len(a))
        return self.fill(a, buffers), (self, a, buffers)

    def backward(self, dy: Array, cache: Any) -> Array:
        owner, a, buffers = cache
        if owner is not self:
            raise ValueError("this cache belongs to another layer")
        return self.fill_backward(shaped("dy", dy, buffers[-1].shape, a.dtype), a, buffers)


@scalar
def _outer(a: Array, h: Array, outer: Array) -> Array:
    """Fill outer[e, f] = a_ef [h_e, 1]. Return it as a matrix, with a row for each edge."""
    (edges, F), G = a.shape, h.shape[1]
    for e in range(edges):
        for f in range(F):
            for k in lanes(G):
                outer[e, f, k] = a[e, f] * h[e, k]
            outer[e, f, G] = a[e, f]
    return outer[:edges].reshape(edges, F * (G + 1))


@kernel
def _filter(a: Array, h: Array, W: Array, block: int, y: Array) -> None:
    outer = np.empty((min(len(a), block), a.shape[1], h.shape[1] + 1), a.dtype)
    for first in range(0, len(a), block):
        rows = slice(first, first + block)
        product(y[rows], _outer(a[rows], h[rows], outer), W, False)


@kernel
def _filter_backward(
    dy: Array, a: Array, h: Array, WT: Array, dW: Array, block: int, da: Array, dh: Array
) -> None:
    F, G = a.shape[1], h.shape[1]
    outer = np.empty((min(len(a), block), F, G + 1), a.dtype)
    douter = np.empty(outer.shape, a.dtype)
    for first in range(0, len(a), block):
        rows, edges = slice(first, first + block), min(block, len(a) - first)
        # y = outer W, so dW = outerᵀ dy and douter = dy Wᵀ
        product(dW, _outer(a[rows], h[rows], outer).T, dy[rows], True)
        product(douter[:edges].reshape(edges, len(dW)), dy[rows], WT, False)
        # outer_fk = a_f h_k, so da_f = Σ_k douter_fk h_k and dh_k = Σ_f douter_fk a_f
        for row in range(edges):
            e = first + row
            for f in range(F if len(da) else 0):
                da[e, f] = dot(douter[row, f, :G], h[e]) + douter[row, f, G]
            for k in lanes(G):
                total = dh[e, k]
                for f in range(F):
                    total = total + douter[row, f, k] * a[e, f]
                dh[e, k] = total
