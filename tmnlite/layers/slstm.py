"""The S-LSTM cell (the TMN paper's eq. 8 to 14), which merges two children. Lesson 3 derives it.

    (8-10)  i, fL, fR = σ(hL W + hR W + cL W + cR W)      children  (4, rows, k)   hL, hR, cL, cR
    (11)    g = tanh(hL W + hR W)                         s, gates  (5, rows, k)   i, fL, fR, g, o
    (12)    c = fL cL + fR cR + i g                       parent    (2, rows, k)   h, c
    (13)    o = σ(hL W + hR W + c W)
    (14)    h = o tanh(c)

Every W is a matrix of its own, and s is the sum inside each gate. There are no biases, as in the
paper, so two empty children have an empty parent.
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.elementary import sigmoid, tanh
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import lanes
from tmnlite.fast.products import product
from tmnlite.layers.parameters import Parameters


class SLSTMWeights(NamedTuple):
    Wh: Array  # (2, 5, k, k) from hL and hR to every gate
    Wc: Array  # (2, 3, k, k) from cL and cR to i, fL and fR
    Wco: Array  # (k, k) from the parent's c to o


@in_place
def merge(w: SLSTMWeights, children: Array, s: Array, gates: Array, parent: Array) -> None:
    """Fills s, the gates and the parent."""
    cL, cR, h, c = children[2], children[3], parent[0], parent[1]
    rows, k = c.shape
    for side in range(2):
        for gate in range(5):
            product(s[gate], children[side], w.Wh[side, gate], side > 0)
            if gate < 3:
                product(s[gate], children[2 + side], w.Wc[side, gate], True)
    for row in range(rows):
        for n in lanes(k):
            i = gates[0, row, n] = sigmoid(s[0, row, n])  # (8)
            fL = gates[1, row, n] = sigmoid(s[1, row, n])  # (9)
            fR = gates[2, row, n] = sigmoid(s[2, row, n])  # (10)
            g = gates[3, row, n] = tanh(s[3, row, n])  # (11)
            c[row, n] = fL * cL[row, n] + fR * cR[row, n] + i * g  # (12)
    product(s[4], c, w.Wco, True)
    for row in range(rows):
        for n in lanes(k):
            o = gates[4, row, n] = sigmoid(s[4, row, n])  # (13)
            h[row, n] = o * tanh(c[row, n])  # (14)


@in_place
def merge_backward(
    wT: SLSTMWeights, dw: SLSTMWeights, children: Array, gates: Array, c: Array,
    dh: Array, dc: Array, ds: Array, dchildren: Array,
) -> None:  # fmt: skip
    """Adds to dw, and to dc what h and o ask of c. Fills ds and dchildren."""
    cL, cR, dcL, dcR = children[2], children[3], dchildren[2], dchildren[3]
    rows, k = c.shape
    for row in range(rows):
        for n in lanes(k):
            # (14)  h = o tanh(c)
            o, squashed = gates[4, row, n], tanh(c[row, n])
            do = dh[row, n] * squashed
            dc[row, n] += dh[row, n] * o * (1 - squashed * squashed)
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


class SLSTM:
    def __init__(self, params: Parameters, hidden: int) -> None:
        self.hidden, self.dtype, k = hidden, params.dtype, hidden
        self.Wh = params.uniform("Wh", (2, 5, k, k), 2 * k)
        self.Wc = params.uniform("Wc", (2, 3, k, k), 4 * k)
        self.Wco = params.uniform("Wco", (k, k), 2 * k)

    def transposed(self) -> SLSTMWeights:
        return SLSTMWeights(*(W.value.mT.copy() for W in (self.Wh, self.Wc, self.Wco)))

    def forward(self, children: Array) -> tuple[Array, Any]:
        children = shaped("children", children, (4, None, self.hidden), self.dtype)
        s, gates = np.empty((2, 5, *children.shape[1:]), self.dtype)
        parent = np.empty((2, *children.shape[1:]), self.dtype)
        merge(
            SLSTMWeights(self.Wh.value, self.Wc.value, self.Wco.value), children, s, gates, parent
        )
        return parent, (self, children, gates, parent[1])

    def backward(self, dparent: Array, cache: Any, wT: SLSTMWeights | None = None) -> Array:
        """Return dchildren. A caller with many merges may make `wT = transposed()` once."""
        owner, children, gates, c = cache
        if owner is not self:
            raise ValueError("this cache belongs to another layer")
        dh, dc = shaped("dparent", dparent, (2, *c.shape), self.dtype)
        ds, dchildren = np.empty(gates.shape, self.dtype), np.empty(children.shape, self.dtype)
        wT, dw = wT or self.transposed(), SLSTMWeights(self.Wh.grad, self.Wc.grad, self.Wco.grad)
        merge_backward(wT, dw, children, gates, c, dh, dc.copy(), ds, dchildren)
        return dchildren
