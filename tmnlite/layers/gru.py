"""One step of a gated recurrent unit, whose gates read a message m in place of the old state.

    r = σ(x Wx₀ + b₀ + m Wm₀)            reset
    u = σ(x Wx₁ + b₁ + m Wm₁)            update
    n = tanh(x Wx₂ + b₂ + r · m Wm₂)     candidate
    h = (1 - u) n + u h0

With m = h0 it is the ordinary GRU.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped, with_ones
from tmnlite.fast.elementary import ONE, sigmoid, tanh
from tmnlite.fast.jit import kernel
from tmnlite.fast.products import product
from tmnlite.fast.rows import add_at, take, transposed
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.timeline import Timeline


class GRUCell:
    """x must end with a column of ones, for the biases. A cache serves for one backward pass."""

    def __init__(self, params: Parameters, inputs: int, hidden: int) -> None:
        self.Wx = params.uniform("Wx", (3, inputs + 1, hidden), inputs + 1)
        self.Wm = params.uniform("Wm", (3, hidden, hidden), hidden)

    def forward(self, x: Array, m: Array, h0: Array) -> tuple[Array, Any]:
        Wx, Wm = self.Wx.value, self.Wm.value
        x = shaped("x", x, (None, Wx.shape[1]), Wx.dtype)
        m = shaped("m", m, (len(x), Wm.shape[1]), Wx.dtype)
        h0 = shaped("h0", h0, m.shape, Wx.dtype)
        gates, h = np.empty((4, *m.shape), Wx.dtype), np.empty_like(m)  # r, u, n and m Wm₂
        _step(Wx, Wm, x, m, h0, gates, h)
        return h, (self, x, m, h0, gates)

    def backward(self, dh: Array, cache: Any) -> tuple[Array, Array, Array]:
        """Return dx, dm and dh0."""
        owner, x, m, h0, gates = cache
        if owner is not self:
            raise ValueError("this cache belongs to another cell")
        dh = shaped("dh", dh, m.shape, m.dtype)
        dx, dm, dh0 = np.empty_like(x), np.empty_like(m), np.empty_like(m)
        WxT, WmT = self.Wx.value.mT.copy(), self.Wm.value.mT.copy()
        _step_backward(WxT, WmT, self.Wx.grad, self.Wm.grad, x, m, h0, gates, dh, dx, dm, dh0)
        return dx, dm, dh0


@kernel
def _step(Wx: Array, Wm: Array, x: Array, m: Array, h0: Array, gates: Array, h: Array) -> None:
    for gate in range(3):
        product(gates[gate], x, Wx[gate], False)
        product(gates[gate if gate < 2 else 3], m, Wm[gate], gate < 2)
    r, u, n, heard = gates[0].ravel(), gates[1].ravel(), gates[2].ravel(), gates[3].ravel()
    h0, h = h0.ravel(), h.ravel()
    for k in range(len(h)):
        r[k], u[k] = sigmoid(r[k]), sigmoid(u[k])
    for k in range(len(h)):
        n[k] = tanh(n[k] + r[k] * heard[k])
        h[k] = (ONE - u[k]) * n[k] + u[k] * h0[k]


@kernel
def _step_backward(
    WxT: Array,
    WmT: Array,
    dWx: Array,
    dWm: Array,
    x: Array,
    m: Array,
    h0: Array,
    gates: Array,
    dh: Array,
    dx: Array,
    dm: Array,
    dh0: Array,
) -> None:
    """Each of the gates is replaced by the gradient of the sum that it was made from."""
    r, u, n, heard = gates[0].ravel(), gates[1].ravel(), gates[2].ravel(), gates[3].ravel()
    h0, dh, dh0 = h0.ravel(), dh.ravel(), dh0.ravel()
    for k in range(len(dh)):
        # h = (1 - u) n + u h0, with tanh' = 1 - tanh² and σ' = σ (1 - σ)
        dh0[k] = dh[k] * u[k]
        dn = dh[k] * (ONE - u[k]) * (ONE - n[k] * n[k])
        u[k], n[k] = dh[k] * (h0[k] - n[k]) * u[k] * (ONE - u[k]), dn
    for k in range(len(dh)):
        # the candidate's sum holds r · heard
        r[k], heard[k] = n[k] * heard[k] * r[k] * (ONE - r[k]), n[k] * r[k]
    for gate in range(3):
        dof_x, dof_m = gates[gate], gates[gate if gate < 2 else 3]
        product(dWx[gate], x.T, dof_x, True)
        product(dWm[gate], m.T, dof_m, True)
        product(dx, dof_x, WxT[gate], gate > 0)
        product(dm, dof_m, WmT[gate], gate > 0)


class TimelineGRU(GRUCell):
    """An ordinary GRU for each thing on a timeline. It adds the column of ones itself."""

    def forward(self, x: Array, timeline: Timeline, h0: Array) -> tuple[Array, Any]:  # type: ignore[override]
        """Return h at every row. h0 is the rows handed over."""
        Wx, Wm = self.Wx.value, self.Wm.value
        x = with_ones(x, (timeline.rows, Wx.shape[1]), Wx.dtype)
        gates = np.empty((4 * len(x), Wm.shape[1]), Wx.dtype)
        h = timeline.table(h0, gates)
        _follow(Wx, Wm, timeline, x, gates, h)
        return timeline.own(h), (self, timeline, x, gates, h)

    def backward(self, dy: Array, cache: Any) -> tuple[Array, Array]:  # type: ignore[override]
        """Return dx and dh0. dy may be that of the last rows alone."""
        (owner, timeline, x, gates, h), Wx, Wm = cache, self.Wx, self.Wm
        if owner is not self:
            raise ValueError("this cache belongs to another layer")
        dh, dx = timeline.gradients(dy, h), np.empty((len(x), x.shape[1] - 1), x.dtype)
        _follow_backward(Wx.value, Wm.value, Wx.grad, Wm.grad, timeline, x, gates, h, dh, dx)
        return dx, dh[: timeline.carried]


@kernel
def _follow(Wx: Array, Wm: Array, timeline: Timeline, x: Array, gates: Array, h: Array) -> None:
    for t in range(len(timeline.start) - 1):
        a, b = timeline.start[t], timeline.start[t + 1]
        h0, now = take(h, timeline.before[a:b]), slice(timeline.carried + a, timeline.carried + b)
        _step(Wx, Wm, x[a:b], h0, h0, gates[4 * a : 4 * b].reshape(4, b - a, h.shape[1]), h[now])


@kernel
def _follow_backward(
    Wx: Array,
    Wm: Array,
    dWx: Array,
    dWm: Array,
    timeline: Timeline,
    x: Array,
    gates: Array,
    h: Array,
    dh: Array,
    dx: Array,
) -> None:
    WxT, WmT = transposed(Wx, dx.shape[1]), transposed(Wm, h.shape[1])
    for t in range(len(timeline.start) - 2, -1, -1):
        a, b = timeline.start[t], timeline.start[t + 1]
        before, now = timeline.before[a:b], slice(timeline.carried + a, timeline.carried + b)
        h0, block = take(h, before), gates[4 * a : 4 * b].reshape(4, b - a, h.shape[1])
        dm, dh0 = np.empty(h0.shape, h.dtype), np.empty(h0.shape, h.dtype)
        _step_backward(WxT, WmT, dWx, dWm, x[a:b], h0, h0, block, dh[now], dx[a:b], dm, dh0)
        add_at(dh, before, dh0)
        add_at(dh, before, dm)  # h0 was m too
