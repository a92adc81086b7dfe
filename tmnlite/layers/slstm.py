"""The S-LSTM cell (the TMN paper's eq. 8 to 14), which merges two children. Lesson 3 derives it.

    (8)   i  = σ(hL Wh[L, i]  + hR Wh[R, i]  + cL Wc[L, i]  + cR Wc[R, i])
    (9)   fL = σ(hL Wh[L, fL] + hR Wh[R, fL] + cL Wc[L, fL] + cR Wc[R, fL])
    (10)  fR = σ(hL Wh[L, fR] + hR Wh[R, fR] + cL Wc[L, fR] + cR Wc[R, fR])
    (11)  g  = tanh(hL Wh[L, g] + hR Wh[R, g])
    (12)  c  = fL cL + fR cR + i g                        children  (4, rows, k)   hL, hR, cL, cR
    (13)  o  = σ(hL Wh[L, o] + hR Wh[R, o] + c Wco)       s, gates  (5, rows, k)   i, fL, fR, g, o
    (14)  h  = o tanh(c)                                  parent    (2, rows, k)   h, c

s is the sum inside each gate. There are no biases, as in the paper, so two empty children have an
empty parent.
"""

from typing import Any, NamedTuple

from tmnlite.arrays import Array, own, shaped
from tmnlite.fast.jit import empty, kernel
from tmnlite.fast.lanes import lanes, sigmoid, tanh
from tmnlite.fast.products import product
from tmnlite.layers.parameters import Parameters, View, gradients, transposed, values

Cache = tuple[Array, Array, Array]  # the children, the gates and c


class SLSTMWeights(NamedTuple):
    Wh: Array  # (2, 5, k, k) from hL and hR to every gate
    Wc: Array  # (2, 3, k, k) from cL and cR to i, fL and fR
    Wco: Array  # (k, k) from the parent's c to o


@kernel
def merge(w: SLSTMWeights, children: Array) -> tuple[Array, Cache]:
    """The parent of each row's two children."""
    (Wh, Wc, Wco), (_, rows, k) = w, children.shape
    s = gates = empty((5, rows, k), children)  # each gate takes the place of its sum
    parent = empty((2, rows, k), children)
    cL, cR, h, c = children[2], children[3], parent[0], parent[1]
    for side in range(2):
        for gate in range(5):
            product(s[gate], children[side], Wh[side, gate], side > 0)
            if gate < 3:
                product(s[gate], children[2 + side], Wc[side, gate], True)
    for row in range(rows):
        for n in lanes(k):
            i = gates[0, row, n] = sigmoid(s[0, row, n])  # (8)
            fL = gates[1, row, n] = sigmoid(s[1, row, n])  # (9)
            fR = gates[2, row, n] = sigmoid(s[2, row, n])  # (10)
            g = gates[3, row, n] = tanh(s[3, row, n])  # (11)
            c[row, n] = fL * cL[row, n] + fR * cR[row, n] + i * g  # (12)
    product(s[4], c, Wco, True)
    for row in range(rows):
        for n in lanes(k):
            o = gates[4, row, n] = sigmoid(s[4, row, n])  # (13)
            h[row, n] = o * tanh(c[row, n])  # (14)
    return parent, (children, gates, c)


@kernel
def merge_backward(dparent: Array, cache: Cache, wT: SLSTMWeights, dw: SLSTMWeights) -> Array:
    """Return dchildren."""
    children, gates, c = cache
    rows, k = c.shape
    ds, dchildren, dc = empty(gates.shape, c), empty(children.shape, c), empty(c.shape, c)
    cL, cR, dcL, dcR, dh = children[2], children[3], dchildren[2], dchildren[3], dparent[0]
    for row in range(rows):
        for n in lanes(k):
            # (14)  h = o tanh(c), and c is also an output
            o, squashed = gates[4, row, n], tanh(c[row, n])
            do = dh[row, n] * squashed
            dc[row, n] = dparent[1, row, n] + dh[row, n] * o * (1 - squashed * squashed)
            ds[4, row, n] = do * o * (1 - o)
    # (13)  o looks at c, so dc is complete only after this
    product(dw.Wco, c.T, ds[4], True)
    product(dc, ds[4], wT.Wco, True)
    for row in range(rows):
        for n in lanes(k):
            i, fL, fR, g = gates[0, row, n], gates[1, row, n], gates[2, row, n], gates[3, row, n]
            # (12)  c = fL cL + fR cR + i g
            di, dg = dc[row, n] * g, dc[row, n] * i
            dfL, dfR = dc[row, n] * cL[row, n], dc[row, n] * cR[row, n]
            dcL[row, n], dcR[row, n] = dc[row, n] * fL, dc[row, n] * fR
            # (8-11)  σ' = σ (1 - σ),   tanh' = 1 - tanh²
            ds[0, row, n] = di * i * (1 - i)
            ds[1, row, n] = dfL * fL * (1 - fL)
            ds[2, row, n] = dfR * fR * (1 - fR)
            ds[3, row, n] = dg * (1 - g * g)
    for side in range(2):
        for gate in range(5):
            # each s is a sum of products
            product(dw.Wh[side, gate], children[side].T, ds[gate], True)
            product(dchildren[side], ds[gate], wT.Wh[side, gate], gate > 0)
            if gate < 3:
                product(dw.Wc[side, gate], children[2 + side].T, ds[gate], True)
                product(dchildren[2 + side], ds[gate], wT.Wc[side, gate], True)
    return dchildren


class SLSTM:
    def __init__(self, params: Parameters, hidden: int) -> None:
        self.hidden, self.dtype, k = hidden, params.dtype, hidden
        self.Wh = params.uniform("Wh", (2, 5, k, k), 2 * k)
        self.Wc = params.uniform("Wc", (2, 3, k, k), 4 * k)
        self.Wco = params.uniform("Wco", (k, k), 2 * k)

    def weights(self, view: View = values) -> SLSTMWeights:
        return SLSTMWeights(view(self.Wh), view(self.Wc), view(self.Wco))

    def forward(self, children: Array) -> tuple[Array, Any]:
        children = shaped("children", children, (4, None, self.hidden), self.dtype)
        parent, cache = merge(self.weights(), children)
        return parent, (self, cache)

    def backward(self, dparent: Array, cache: Any, wT: SLSTMWeights | None = None) -> Array:
        """Return dchildren. A caller with many merges may make `wT` once."""
        cache = own(self, cache)
        dparent = shaped("dparent", dparent, (2, *cache[-1].shape), self.dtype)
        wT, dw = wT or self.weights(transposed), self.weights(gradients)
        return merge_backward(dparent, cache, wT, dw)
