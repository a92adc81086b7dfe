"""The LSTM (the TMN paper's eq. 3), and backpropagation through time.

x        (rows, inputs)   this step's input
h0, c0   (rows, k)        the output and the cell state of the step before
h, c     (rows, k)        and of this step
gates    (4, rows, k)     input i, forget f, candidate g and output o

Each gate is a block of its own, so the element-wise work is one long loop over rows · k numbers.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, indices, shaped, with_ones
from tmnlite.fast.elementary import ONE, sigmoid, tanh
from tmnlite.fast.jit import in_place, kernel
from tmnlite.fast.products import product
from tmnlite.layers.packing import Packing
from tmnlite.layers.parameters import Parameters


class LSTMWeights(NamedTuple):
    Wx: Array  # (4, inputs + 1, k); the last row is the bias, so x ends with a column of ones
    Wh: Array  # (4, k, k)


@in_place
def lstm_step(
    w: LSTMWeights, x: Array, h0: Array, c0: Array, gates: Array, h: Array, c: Array
) -> None:
    """One step. Fills gates, h and c. h0 may stop short: the rows that it lacks are zero."""
    for gate in range(4):
        # gate = x Wx + h0 Wh
        product(gates[gate], x, w.Wx[gate], False)
        product(gates[gate, : len(h0)], h0, w.Wh[gate], True)
    flat = gates.reshape(4, c.size)
    i, f, g, o = flat[0], flat[1], flat[2], flat[3]
    c0, c, h = c0.reshape(c.size), c.reshape(c.size), h.reshape(c.size)
    for n in range(len(h)):
        i[n], f[n], g[n], o[n] = sigmoid(i[n]), sigmoid(f[n]), tanh(g[n]), sigmoid(o[n])
    for n in range(len(h)):
        # c = f c0 + i g,   h = o tanh(c)
        c[n] = f[n] * c0[n] + i[n] * g[n]
        h[n] = o[n] * tanh(c[n])


@in_place
def lstm_step_backward(
    wT: LSTMWeights,
    dw: LSTMWeights,
    x: Array,
    h0: Array,
    c0: Array,
    gates: Array,
    c: Array,
    dx: Array,
    dh: Array,
    dc: Array,
) -> None:
    """One step back. dh and dc become the gradients of h0 and c0; dx is filled; dw is added to.

    wT holds the weights transposed. The gates are used up: their gradients take their place.
    Rows that h0 lacks get no gradient, and dx may have no rows if it is not wanted.
    """
    flat = gates.reshape(4, c.size)
    i, f, g, o = flat[0], flat[1], flat[2], flat[3]
    c0, c, dh_flat, dc = (
        c0.reshape(c.size),
        c.reshape(c.size),
        dh.reshape(c.size),
        dc.reshape(c.size),
    )
    for n in range(len(c)):
        # h = o tanh(c), with tanh' = 1 - tanh² and σ' = σ (1 - σ)
        squashed = tanh(c[n])
        dc[n] += dh_flat[n] * o[n] * (ONE - squashed * squashed)
        o[n] = dh_flat[n] * squashed * o[n] * (ONE - o[n])
    for n in range(len(c)):
        # c = f c0 + i g
        di = dc[n] * g[n] * i[n] * (ONE - i[n])
        df = dc[n] * c0[n] * f[n] * (ONE - f[n])
        dg = dc[n] * i[n] * (ONE - g[n] * g[n])
        dc[n] *= f[n]
        i[n], f[n], g[n] = di, df, dg
    for gate in range(4):
        # gate = x Wx + h0 Wh
        dgate = gates[gate]
        product(dw.Wx[gate], x.T, dgate, True)
        product(dw.Wh[gate], h0.T, dgate[: len(h0)], True)
        product(dh[: len(h0)], dgate[: len(h0)], wT.Wh[gate], gate > 0)
        if len(dx):
            product(dx, dgate, wT.Wx[gate], gate > 0)


class LSTMCache(NamedTuple):
    x: Array  # (rows, inputs + 1)
    gates: Array  # (4 rows, k), a block for each step
    h: Array  # (rows, k)
    c: Array  # (rows, k)
    h0: Array  # (sequences, k), longest first
    c0: Array
    starts: Array  # (steps + 1,)


@kernel
def _through_time(w: LSTMWeights, cache: LSTMCache) -> None:
    x, gates, h, c, h0, c0, starts = cache
    for t in range(len(starts) - 1):
        a, b = starts[t], starts[t + 1]
        block = gates[4 * a : 4 * b].reshape(4, b - a, h.shape[1])
        lstm_step(w, x[a:b], h0[: b - a], c0[: b - a], block, h[a:b], c[a:b])
        h0, c0 = h[a:b], c[a:b]


@kernel
def _back_through_time(
    wT: LSTMWeights, dw: LSTMWeights, cache: LSTMCache, dh: Array, dc: Array, dx: Array
) -> None:
    x, gates, h, c, first_h, first_c, starts = cache
    for t in range(len(starts) - 2, -1, -1):
        a, b = starts[t], starts[t + 1]
        block = gates[4 * a : 4 * b].reshape(4, b - a, h.shape[1])
        before = starts[max(t - 1, 0)]
        h0 = h[before : before + b - a] if t else first_h
        c0 = c[before : before + b - a] if t else first_c
        lstm_step_backward(wT, dw, x[a:b], h0, c0, block, c[a:b], dx[a:b], dh[a:b], dc[a:b])
        if t:
            # The step before gets this gradient, on top of whatever came to it from outside.
            add(dh[before : before + b - a], dh[a:b])
            add(dc[before : before + b - a], dc[a:b])


@kernel
def add(total: Array, part: Array) -> None:
    """total += part, for contiguous arrays of one shape."""
    total, part = total.ravel(), part.ravel()
    for n in range(len(total)):
        total[n] += part[n]


class LSTM:
    """An LSTM over packed sequences. A cache serves for one backward pass."""

    def __init__(self, params: Parameters, inputs: int, hidden: int) -> None:
        self.inputs, self.hidden, self.dtype = inputs, hidden, params.dtype
        self.Wx = params.uniform("Wx", (4, inputs + 1, hidden), inputs + 1)
        self.Wh = params.uniform("Wh", (4, hidden, hidden), hidden)
        self.Wx.value[:, -1] = [[0], [1], [0], [0]]  # biases: start by remembering

    def weights(self) -> LSTMWeights:
        return LSTMWeights(self.Wx.value, self.Wh.value)

    def transposed(self) -> LSTMWeights:
        """For the backward pass, without the biases. BLAS is faster on these than on views."""
        return LSTMWeights(self.Wx.value[:, :-1].mT.copy(), self.Wh.value.mT.copy())

    def gradients(self) -> LSTMWeights:
        return LSTMWeights(self.Wx.grad, self.Wh.grad)

    def forward(
        self,
        x: Array,
        packing: Packing,
        rows: Array | None = None,
        start: tuple[Array, Array] | None = None,
    ) -> tuple[tuple[Array, Array], tuple[LSTMCache, Array | slice]]:
        """Return (h, c) at the given distinct packed `rows`, or at all of them.

        `start` is each sequence's (h, c) before its first step: zero unless given, and a constant.
        """
        count, k = len(packing.step), self.hidden
        x = with_ones(x, (count, self.inputs + 1), self.dtype)
        h0, c0 = np.zeros((2, len(packing.rank), k), self.dtype)
        if start is not None:
            h0[packing.rank], c0[packing.rank] = start
        h, c = np.empty((2, count, k), self.dtype)
        gates = np.empty((4 * count, k), self.dtype)
        cache = LSTMCache(x, gates, h, c, h0, c0, packing.starts)
        _through_time(self.weights(), cache)
        wanted = slice(None) if rows is None else indices("rows", rows, (None,), count)
        return (h[wanted], c[wanted]), (cache, wanted)

    def backward(
        self, dstate: tuple[Array, Array | float], saved: tuple[LSTMCache, Array | slice]
    ) -> Array:
        """Return dx, from (dh, dc) at the rows that `forward` returned. dc may be 0."""
        cache, wanted = saved
        shaped("the cached h", cache.h, (None, self.hidden), self.dtype)
        shaped("the cached x", cache.x, (None, self.inputs + 1), self.dtype)
        dh, dc = np.zeros((2, *cache.h.shape), self.dtype)
        dh[wanted], dc[wanted] = dstate
        dx = np.empty((len(dh), self.inputs), self.dtype)
        _back_through_time(self.transposed(), self.gradients(), cache, dh, dc, dx)
        return dx
