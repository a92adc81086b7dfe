"""The anisotropic filter: each edge gets a weight matrix of its own, chosen by the sender's pose.

    a  (edges, F)      an edge's features, of which a[:, pose] are the pose
    h  (edges, G)      elu(a[:, pose] W₁ + b₁)
    W  (F, G + 1, H)   edge e's own matrix is Σ_k h_ek W[:, k] + W[:, G]
    y  (edges, H)      y_e = (a_e ⊗ [h_e, 1]) W

Lesson 7 derives it. The last line is one ordinary product, so no edge's matrix is ever built. h and
a ⊗ [h, 1] are large, and cheap to make again, so each pass makes them in blocks of edges.
"""

from typing import NamedTuple

from tmnlite.arrays import Array, own, shaped
from tmnlite.fast.jit import empty, kernel
from tmnlite.fast.lanes import ZERO, dot, lanes
from tmnlite.fast.products import product
from tmnlite.fast.rows import add_columns, columns
from tmnlite.layers.mlp import ELU, Dense, DenseWeights, dense, dense_backward
from tmnlite.layers.parameters import VIEWS, Parameters


class Filter(NamedTuple):
    """The two passes, with the weights that they read and the gradients that they add to."""

    pose: tuple[int, int]  # its first column, and the one after its last
    block: int
    first: tuple[DenseWeights, ...]  # w, wT and dw
    second: tuple[Array, ...]  # W as a matrix, its transpose, and its gradient

    @kernel
    def forward(self, a: Array) -> tuple[Array, Array]:
        W, pose, block = self.second[0], columns(a, self.pose[0], self.pose[1]), self.block
        y = empty((len(a), W.shape[1]), a)
        for start in range(0, len(a), block):
            rows = slice(start, start + block)
            h, _ = dense(self.first[0], pose[rows], a[:0])
            product(y[rows], _outer(a[rows], h), W, False)
        return y, a

    @kernel
    def backward(self, dy: Array, a: Array, want_da: bool) -> Array:
        """Return da. If it is not wanted, it has no rows."""
        (w, wT, dw), (_, WT, dW), block = self.first, self.second, self.block
        da, pose = empty((len(a) * want_da, a.shape[1]), a), columns(a, self.pose[0], self.pose[1])
        for start in range(0, len(a), block):
            rows = slice(start, start + block)
            h, first_cache = dense(w, pose[rows], a[:0])
            outer = _outer(a[rows], h)
            # y = outer W, so dW = outerᵀ dy and douter = dy Wᵀ, which takes outer's place
            product(dW, outer.T, dy[rows], True)
            product(outer, dy[rows], WT, False)
            dh = _outer_backward(outer, a[rows], h, da[rows])
            dpose, _ = dense_backward(dh, first_cache, wT, dw, want_da)
            add_columns(da[rows], self.pose[0], dpose)  # the pose was used twice
        return da


@kernel
def _outer(a: Array, h: Array) -> Array:
    """outer[e, f] = a_ef [h_e, 1], with a row for each edge."""
    (edges, F), G = a.shape, h.shape[1]
    outer = empty((edges, F, G + 1), a)
    for e in range(edges):
        for f in range(F):
            for k in lanes(G):
                outer[e, f, k] = a[e, f] * h[e, k]
            outer[e, f, G] = a[e, f]
    return outer.reshape(edges, F * (G + 1))


@kernel
def _outer_backward(drows: Array, a: Array, h: Array, da: Array) -> Array:
    """outer_fk = a_f h_k, so da_f = Σ_k douter_fk h_k and dh_k = Σ_f douter_fk a_f."""
    (edges, F), G = a.shape, h.shape[1]
    douter, dh = drows.reshape(edges, F, G + 1), empty(h.shape, h)
    for e in range(edges):
        for f in range(F if len(da) else 0):
            da[e, f] = dot(douter[e, f, :G], h[e]) + douter[e, f, G]
        for k in lanes(G):
            total = ZERO
            for f in range(F):
                total = total + douter[e, f, k] * a[e, f]
            dh[e, k] = total
    return dh


class AnisotropicFilter:
    def __init__(
        self, params: Parameters, inputs: int, pose: slice, hidden: int, outputs: int
    ) -> None:
        self.pose = pose.indices(inputs)[:2]
        self.first = Dense(params.scope("1"), self.pose[1] - self.pose[0], hidden, ELU)
        self.W = params.uniform("W", (inputs, hidden + 1, outputs), hidden)
        self.block = 512  # edges

    def compiled(self) -> Filter:
        """Its transposes are copies of the weights as they are now."""
        W, dW = (array.reshape(-1, array.shape[2]) for array in (self.W.value, self.W.grad))
        first = tuple(self.first.weights(view) for view in VIEWS)
        return Filter(self.pose, self.block, first, (W, W.T.copy(), dW))

    def forward(self, a: Array) -> tuple[Array, tuple]:
        a = shaped("a", a, (None, len(self.W.value)), self.W.value.dtype)
        y, cache = self.compiled().forward(a)
        return y, (self, (y, cache))

    def backward(self, dy: Array, cache: tuple) -> Array:
        y, cache = own(self, cache)
        return self.compiled().backward(shaped("dy", dy, y.shape, y.dtype), cache, True)
