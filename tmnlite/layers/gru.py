"""The gated recurrent unit. Its gates read m, which in the ordinary GRU is its own state h0.

    reset     = σ(x Wx₀ + b₀ + m Wm₀)                x         (rows, inputs)
    keep      = σ(x Wx₁ + b₁ + m Wm₁)                m, h0, h  (rows, k)
    candidate = tanh(x Wx₂ + b₂ + reset · m Wm₂)     gates     (4, rows, k)  those three, and m Wm₂
    h         = (1 - keep) candidate + keep h0

Over time, `starts` and `before` say which row is which, as in lstm.py. Lesson 13 derives it.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, own, shaped
from tmnlite.fast.jit import empty, kernel, zeros
from tmnlite.fast.lanes import lanes, sigmoid, tanh
from tmnlite.fast.products import product
from tmnlite.fast.rows import add_at, add_to, take
from tmnlite.layers.parameters import Parameters, View, gradients, transposed, values


class GRUWeights(NamedTuple):
    Wx: Array  # (3, inputs + 1, k); the last row is the bias b
    Wm: Array  # (3, k, k)


@kernel
def gru(
    w: GRUWeights, x: Array, m: Array, starts: Array, before: Array, first_h: Array
) -> tuple[Array, tuple]:
    """Each row's h, from first_h, or from zero if that has no rows. An m with no rows means h0."""
    (Wx, Wm), (rows, bias), k = w, x.shape, w.Wm.shape[2]
    h0, h, gates = zeros((rows, k), x), empty((rows, k), x), empty((4, rows, k), x)
    read, last_h = m if len(m) else h0, first_h
    for gate in range(3):
        product(gates[gate], x, Wx[gate, :bias], False)
    for t in range(len(starts) - 1):
        a, b = starts[t], starts[t + 1]
        add_to(h0[a:b], take(last_h, before[a:b]))
        for gate in range(3):
            product(gates[gate if gate < 2 else 3, a:b], read[a:b], Wm[gate], gate < 2)
        for row in range(a, b):
            for n in lanes(k):
                gates[0, row, n] = sigmoid(gates[0, row, n] + Wx[0, bias, n])
                gates[1, row, n] = sigmoid(gates[1, row, n] + Wx[1, bias, n])
        for row in range(a, b):
            for n in lanes(k):
                reset, keep, mW = gates[0, row, n], gates[1, row, n], gates[3, row, n]
                candidate = gates[2, row, n] = tanh(gates[2, row, n] + Wx[2, bias, n] + reset * mW)
                h[row, n] = (1 - keep) * candidate + keep * h0[row, n]
        last_h = h[a:b]
    return h, (x, m, starts, before, len(first_h), h0, gates)


@kernel
def gru_backward(
    dh: Array, cache: tuple, wT: GRUWeights, dw: GRUWeights
) -> tuple[Array, Array, Array]:
    """Return dx, dm and dfirst_h. Each step hands its dh0 to the step before."""
    x, m, starts, before, firsts, h0, gates = cache
    (dWx, dWm), (rows, bias), k = dw, x.shape, dh.shape[1]
    dx, ds = empty(x.shape, x), empty(gates.shape, x)
    dm, dh0 = empty(h0.shape, x), empty(h0.shape, x)
    handed, dfirst_h = zeros((rows, k), x), zeros((firsts, k), x)
    for t in range(len(starts) - 2, -1, -1):
        a, b = starts[t], starts[t + 1]
        for row in range(a, b):
            for n in lanes(k):
                reset, keep = gates[0, row, n], gates[1, row, n]
                candidate, mW = gates[2, row, n], gates[3, row, n]
                # h = (1 - keep) candidate + keep h0 is an output, and also went on to the next step
                dstate = dh[row, n] + handed[row, n]
                dcandidate, dkeep = dstate * (1 - keep), dstate * (h0[row, n] - candidate)
                dh0[row, n] = dstate * keep
                # candidate = tanh(... + reset mW),   tanh' = 1 - tanh²,   σ' = σ (1 - σ)
                dsum = ds[2, row, n] = dcandidate * (1 - candidate * candidate)
                ds[3, row, n] = dsum * reset
                ds[0, row, n] = dsum * mW * reset * (1 - reset)
                ds[1, row, n] = dkeep * keep * (1 - keep)
                for gate in range(3):
                    dWx[gate, bias, n] += ds[gate, row, n]
        for gate in range(3):
            product(dm[a:b], ds[gate if gate < 2 else 3, a:b], wT.Wm[gate], gate > 0)
        dlast_h = handed[starts[t - 1] :] if t else dfirst_h
        add_at(dlast_h, before[a:b], dh0[a:b])
        if not len(m):  # h0 was m too
            add_at(dlast_h, before[a:b], dm[a:b])
    for gate in range(3):
        product(dWx[gate, :bias], x.T, ds[gate], True)
        product(dWm[gate], (m if len(m) else h0).T, ds[gate if gate < 2 else 3], True)
        product(dx, ds[gate], wT.Wx[gate, :, :bias], gate > 0)
    return dx, dm, dfirst_h


class GRU:
    def __init__(self, params: Parameters, inputs: int, hidden: int) -> None:
        self.Wx = params.uniform("Wx", (3, inputs + 1, hidden), inputs + 1)
        self.Wm = params.uniform("Wm", (3, hidden, hidden), hidden)

    def weights(self, view: View = values) -> GRUWeights:
        return GRUWeights(view(self.Wx), view(self.Wm))

    def forward(self, x: Array, m: Array, h0: Array) -> tuple[Array, tuple]:
        """One step."""
        Wx, Wm = w = self.weights()
        x = shaped("x", x, (None, Wx.shape[1] - 1), Wx.dtype)
        m = shaped("m", m, (len(x), Wm.shape[1]), Wx.dtype)
        h0 = shaped("h0", h0, m.shape, Wx.dtype)
        h, cache = gru(w, x, m, np.array([0, len(x)]), np.arange(len(x)), h0)
        return h, (self, (m, cache))

    def backward(self, dh: Array, cache: tuple) -> tuple[Array, Array, Array]:
        """Return dx, dm and dh0."""
        m, cache = own(self, cache)
        dh = shaped("dh", dh, m.shape, m.dtype)
        return gru_backward(dh, cache, self.weights(transposed), self.weights(gradients))
