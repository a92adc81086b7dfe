"""The gated recurrent unit. Its gates read m, which in the ordinary GRU is its own state h0.

    reset     = σ(x Wx₀ + b₀ + m Wm₀)                x         (rows, inputs)
    keep      = σ(x Wx₁ + b₁ + m Wm₁)                m, h0, h  (rows, k)
    candidate = tanh(x Wx₂ + b₂ + reset · m Wm₂)     gates     (4, rows, k)  those three, and m Wm₂
    h         = (1 - keep) candidate + keep h0

The last row of Wx is the bias b. Over time, rows are in the order of a `Timeline`.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.elementary import sigmoid, tanh
from tmnlite.fast.jit import in_place, kernel
from tmnlite.fast.lanes import lanes
from tmnlite.fast.products import product
from tmnlite.fast.rows import add_at, gather
from tmnlite.layers.parameters import Parameters


@in_place
def gru_cell(
    Wx: Array, Wm: Array, x: Array, m: Array, h0: Array, s: Array, gates: Array, h: Array
) -> None:
    """One step. Fills s, (3, rows, k), with the sums inside the gates; then the gates, and h."""
    (rows, k), b = h.shape, x.shape[1]
    for gate in range(3):
        product(s[gate], x, Wx[gate, :b], False)
        product(s[gate] if gate < 2 else gates[3], m, Wm[gate], gate < 2)
    for row in range(rows):
        for n in lanes(k):
            gates[0, row, n] = sigmoid(s[0, row, n] + Wx[0, b, n])
            gates[1, row, n] = sigmoid(s[1, row, n] + Wx[1, b, n])
    for row in range(rows):
        for n in lanes(k):
            reset, keep, mW = gates[0, row, n], gates[1, row, n], gates[3, row, n]
            candidate = gates[2, row, n] = tanh(s[2, row, n] + Wx[2, b, n] + reset * mW)
            h[row, n] = (1 - keep) * candidate + keep * h0[row, n]


@in_place
def gru_cell_backward(
    WxT: Array, WmT: Array, dWx: Array, dWm: Array, x: Array, m: Array, h0: Array, gates: Array,
    dh: Array, ds: Array, dx: Array, dm: Array, dh0: Array,
) -> None:  # fmt: skip
    """One step back. Adds to dWx and dWm. Fills dx, dm, dh0, and ds, whose ds[3] is d(m Wm₂)."""
    (rows, k), b = dh.shape, x.shape[1]
    for row in range(rows):
        for n in lanes(k):
            reset, keep = gates[0, row, n], gates[1, row, n]
            candidate, mW = gates[2, row, n], gates[3, row, n]
            # h = (1 - keep) candidate + keep h0
            dcandidate, dkeep = dh[row, n] * (1 - keep), dh[row, n] * (h0[row, n] - candidate)
            dh0[row, n] = dh[row, n] * keep
            # candidate = tanh(... + reset mW),   tanh' = 1 - tanh²,   σ' = σ (1 - σ)
            dsum = ds[2, row, n] = dcandidate * (1 - candidate * candidate)
            ds[3, row, n] = dsum * reset
            ds[0, row, n] = dsum * mW * reset * (1 - reset)
            ds[1, row, n] = dkeep * keep * (1 - keep)
            for gate in range(3):
                dWx[gate, b, n] += ds[gate, row, n]
    for gate in range(3):
        dxW, dmW = ds[gate], ds[gate if gate < 2 else 3]
        product(dWx[gate, :b], x.T, dxW, True)
        product(dWm[gate], m.T, dmW, True)
        product(dx, dxW, WxT[gate], gate > 0)
        product(dm, dmW, WmT[gate], gate > 0)


@kernel
def gru_steps(
    Wx: Array, Wm: Array, starts: Array, before: Array,
    x: Array, first_h: Array, gates: Array, h: Array,
) -> None:  # fmt: skip
    """The ordinary GRU at every step, from the state first_h. Fills gates, (4 rows, k), and h."""
    k, last_h = h.shape[1], first_h
    for t in range(len(starts) - 1):
        a, b = starts[t], starts[t + 1]
        work = np.empty((4, b - a, k), h.dtype)
        h0, s = work[0], work[1:]
        gather(last_h, before[a:b], h0)
        gru_cell(Wx, Wm, x[a:b], h0, h0, s, gates[4 * a : 4 * b].reshape(work.shape), h[a:b])
        last_h = h[a:b]


@kernel
def gru_steps_backward(
    WxT: Array, WmT: Array, dWx: Array, dWm: Array, starts: Array, before: Array,
    x: Array, first_h: Array, gates: Array, h: Array, dh: Array, dx: Array, dfirst_h: Array,
) -> None:  # fmt: skip
    """From the last step to the first. Each adds to dh of the step before it."""
    for t in range(len(starts) - 2, -1, -1):
        a, b, last = starts[t], starts[t + 1], starts[max(t - 1, 0)]
        work = np.empty((7, b - a, h.shape[1]), h.dtype)
        h0, dm, dh0, ds = work[0], work[1], work[2], work[3:]
        gather(h[last:] if t else first_h, before[a:b], h0)
        block = gates[4 * a : 4 * b].reshape(ds.shape)
        gru_cell_backward(WxT, WmT, dWx, dWm, x[a:b], h0, h0, block, dh[a:b], ds, dx[a:b], dm, dh0)
        dlast_h = dh[last:] if t else dfirst_h
        add_at(dlast_h, before[a:b], dh0)
        add_at(dlast_h, before[a:b], dm)  # h0 was m too


class GRU:
    def __init__(self, params: Parameters, inputs: int, hidden: int) -> None:
        self.Wx = params.uniform("Wx", (3, inputs + 1, hidden), inputs + 1)
        self.Wm = params.uniform("Wm", (3, hidden, hidden), hidden)

    def for_backward(self) -> tuple[Array, Array, Array, Array]:
        """WxT, WmT, dWx and dWm. Products are slow on a transposed view, so those are copies."""
        return self.Wx.value[:, :-1].mT.copy(), self.Wm.value.mT.copy(), self.Wx.grad, self.Wm.grad

    def forward(self, x: Array, m: Array, h0: Array) -> tuple[Array, Any]:
        """One step."""
        Wx, Wm = self.Wx.value, self.Wm.value
        x = shaped("x", x, (None, Wx.shape[1] - 1), Wx.dtype)
        m = shaped("m", m, (len(x), Wm.shape[1]), Wx.dtype)
        h0 = shaped("h0", h0, m.shape, Wx.dtype)
        gates, h = np.empty((4, *m.shape), Wx.dtype), np.empty_like(m)
        gru_cell(Wx, Wm, x, m, h0, np.empty_like(gates[:3]), gates, h)
        return h, (self, x, m, h0, gates)

    def backward(self, dh: Array, cache: Any) -> tuple[Array, Array, Array]:
        """Return dx, dm and dh0."""
        owner, x, m, h0, gates = cache
        if owner is not self:
            raise ValueError("this cache belongs to another layer")
        dh = shaped("dh", dh, m.shape, m.dtype)
        ds, dx, dm, dh0 = map(np.empty_like, (gates, x, m, h0))
        WxT, WmT, dWx, dWm = self.for_backward()
        gru_cell_backward(WxT, WmT, dWx, dWm, x, m, h0, gates, dh, ds, dx, dm, dh0)
        return dx, dm, dh0
