"""The S-LSTM cell (the TMN paper's eq. 8 to 14), which merges two children into their parent.

children  (4, rows, k)   hL, hR, cL, cR
gates     (5, rows, k)   input i, forget fL and fR, candidate g = tanh(β), output o
parent    (2, rows, k)   h, c

There are no biases, as in the paper, so two empty children have an empty parent.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.elementary import ONE, sigmoid, tanh
from tmnlite.fast.jit import in_place
from tmnlite.fast.products import product
from tmnlite.layers.parameters import Parameters


class SLSTMWeights(NamedTuple):
    Wh: Array  # (2, 5, k, k) from hL and hR to every gate
    Wc: Array  # (2, 3, k, k) from cL and cR to i, fL and fR
    Wco: Array  # (k, k) from the parent's c to o


@in_place
def _merge(w: SLSTMWeights, children: Array, gates: Array, parent: Array) -> None:
    for side in range(2):
        for gate in range(5):
            product(gates[gate], children[side], w.Wh[side, gate], side > 0)
            if gate < 3:
                product(gates[gate], children[2 + side], w.Wc[side, gate], True)
    size = parent[0].size
    flat = gates.reshape(5, size)
    i, fL, fR, g, o = flat[0], flat[1], flat[2], flat[3], flat[4]
    cL, cR = children[2].reshape(size), children[3].reshape(size)
    h, c = parent[0].reshape(size), parent[1].reshape(size)
    for n in range(len(c)):
        # (8-11)  i, fL, fR = σ(hL W + hR W + cL W + cR W),   β = hL W + hR W
        i[n], fL[n], fR[n], g[n] = sigmoid(i[n]), sigmoid(fL[n]), sigmoid(fR[n]), tanh(g[n])
        # (12)  c = fL cL + fR cR + i tanh(β)
        c[n] = fL[n] * cL[n] + fR[n] * cR[n] + i[n] * g[n]
    product(gates[4], parent[1], w.Wco, True)
    for n in range(len(c)):
        # (13, 14)  o = σ(hL W + hR W + c Wco),   h = o tanh(c)
        o[n] = sigmoid(o[n])
        h[n] = o[n] * tanh(c[n])


@in_place
def _merge_backward(
    wT: SLSTMWeights,
    dw: SLSTMWeights,
    children: Array,
    gates: Array,
    parent: Array,
    dparent: Array,
    dchildren: Array,
) -> None:
    """Fills dchildren and adds to dw. The gates' gradients take the place of the gates."""
    size = parent[0].size
    flat = gates.reshape(5, size)
    i, fL, fR, g, o = flat[0], flat[1], flat[2], flat[3], flat[4]
    cL, cR, c = children[2].reshape(size), children[3].reshape(size), parent[1].reshape(size)
    dh, dc = dparent[0].reshape(size), dparent[1].reshape(size)
    dcL, dcR = dchildren[2].reshape(size), dchildren[3].reshape(size)
    for n in range(len(c)):
        # (14)  h = o tanh(c)
        squashed = tanh(c[n])
        dc[n] += dh[n] * o[n] * (ONE - squashed * squashed)
        o[n] = dh[n] * squashed * o[n] * (ONE - o[n])
    # (13)  o looks at c, so dc is complete only after this
    product(dw.Wco, parent[1].T, gates[4], True)
    product(dparent[1], gates[4], wT.Wco, True)
    for n in range(len(c)):
        # (12)  c = fL cL + fR cR + i g
        dcL[n], dcR[n] = dc[n] * fL[n], dc[n] * fR[n]
        fL[n], fR[n] = dcL[n] * cL[n] * (ONE - fL[n]), dcR[n] * cR[n] * (ONE - fR[n])
    for n in range(len(c)):
        i[n], g[n] = dc[n] * g[n] * i[n] * (ONE - i[n]), dc[n] * i[n] * (ONE - g[n] * g[n])
    for side in range(2):
        for gate in range(5):
            # (8-11, 13)  each gate is a sum of products
            product(dw.Wh[side, gate], children[side].T, gates[gate], True)
            product(dchildren[side], gates[gate], wT.Wh[side, gate], gate > 0)
            if gate < 3:
                product(dw.Wc[side, gate], children[2 + side].T, gates[gate], True)
                product(dchildren[2 + side], gates[gate], wT.Wc[side, gate], True)


class SLSTM:
    """A cache serves for one backward pass."""

    def __init__(self, params: Parameters, hidden: int) -> None:
        self.hidden, self.dtype, k = hidden, params.dtype, hidden
        self.Wh = params.uniform("Wh", (2, 5, k, k), 2 * k)
        self.Wc = params.uniform("Wc", (2, 3, k, k), 4 * k)
        self.Wco = params.uniform("Wco", (k, k), 2 * k)

    def forward(self, children: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        children = shaped("children", children, (4, None, self.hidden), self.dtype)
        gates = np.empty((5, *children.shape[1:]), self.dtype)
        parent = np.empty((2, *children.shape[1:]), self.dtype)
        _merge(self._weights(), children, gates, parent)
        return parent, (children, gates, parent)

    def backward(
        self, dparent: Array, cache: tuple[Array, Array, Array], wT: SLSTMWeights | None = None
    ) -> Array:
        """Return dchildren. A caller with many merges may make `wT = transposed()` once."""
        children, gates, parent = cache
        dparent = shaped("dparent", dparent, (2, parent.shape[1], self.hidden), self.dtype).copy()
        dchildren = np.empty((4, *dparent.shape[1:]), self.dtype)
        dw = SLSTMWeights(self.Wh.grad, self.Wc.grad, self.Wco.grad)
        _merge_backward(wT or self.transposed(), dw, children, gates, parent, dparent, dchildren)
        return dchildren

    def transposed(self) -> SLSTMWeights:
        return SLSTMWeights(*(W.mT.copy() for W in self._weights()))

    def _weights(self) -> SLSTMWeights:
        return SLSTMWeights(self.Wh.value, self.Wc.value, self.Wco.value)
