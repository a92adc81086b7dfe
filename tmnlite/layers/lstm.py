"""The LSTM (the TMN paper's eq. 3), and backpropagation through time. Lesson 2 derives it.

    s       = x Wx + h0 Wh + b               x       (rows, inputs)
    i, f, o = σ(s),   g = tanh(s)            s       (4, rows, k)   a block for each of i, f, g, o
    c       = f c0 + i g                     h0, c0  (rows, k)      the state before the step
    h       = o tanh(c)                      h, c    (rows, k)      and after it

Over time there is one row for each sequence at each step, and two arrays say which is which:

    starts  (steps + 1,)   step t owns rows starts[t]:starts[t + 1]
    before  (rows,)        the row that each one continues, counted within the step before;
                           or -1 for one that begins here, from zero
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, own, shaped
from tmnlite.fast.jit import Sealed, empty, kernel, sealed, zeros
from tmnlite.fast.lanes import ZERO, lanes, sigmoid, tanh
from tmnlite.fast.products import product
from tmnlite.fast.rows import add_to, take, take_backward
from tmnlite.layers.parameters import Parameters, View, gradients, transposed, values

State = tuple[Array, Array]  # h, c
Cache = tuple[Array, ...]


class LSTMWeights(NamedTuple):
    Wx: Array  # (4, inputs + 1, k); the last row is the bias b
    Wh: Array  # (4, k, k)


@kernel
def lstm_cell(w: LSTMWeights, x: Array, h0: Array, c0: Array) -> tuple[State, Cache]:
    """One step. h0 and c0 may have fewer rows than x: the rest start from zero."""
    (Wx, Wh), (rows, b), k = w, x.shape, h0.shape[1]  # b is the bias's row
    s = gates = empty((4, rows, k), x)  # each gate takes the place of its sum
    h, c = empty((rows, k), x), empty((rows, k), x)
    for gate in range(4):
        product(s[gate], x, Wx[gate, :b], False)
        product(s[gate, : len(h0)], h0, Wh[gate], True)
    for row in range(rows):
        for n in lanes(k):
            i = gates[0, row, n] = sigmoid(s[0, row, n] + Wx[0, b, n])
            f = gates[1, row, n] = sigmoid(s[1, row, n] + Wx[1, b, n])
            g = gates[2, row, n] = tanh(s[2, row, n] + Wx[2, b, n])
            gates[3, row, n] = sigmoid(s[3, row, n] + Wx[3, b, n])
            c[row, n] = f * c0[row, n] + i * g if row < len(c0) else i * g
    for row in range(rows):
        for n in lanes(k):
            h[row, n] = gates[3, row, n] * tanh(c[row, n])
    return (h, c), (x, h0, c0, gates, c)


@kernel
def lstm_cell_backward(
    dh: Array, dc: Array, cache: Cache, wT: LSTMWeights, dw: LSTMWeights, want_dx: bool
) -> tuple[Array, Array, Array]:
    """Return dx, which has no rows unless it is wanted, dh0 and dc0."""
    (x, h0, c0, gates, c), (dWx, dWh) = cache, dw
    (rows, k), b, begun = c.shape, x.shape[1], len(h0)
    ds, dx = empty((4, rows, k), x), empty((rows * want_dx, b), x)
    dh0, dc0 = empty((begun, k), x), empty((rows, k), x)
    for row in range(rows):
        for n in lanes(k):
            i, f, g, o = gates[0, row, n], gates[1, row, n], gates[2, row, n], gates[3, row, n]
            # h = o tanh(c), and c also goes to the next step
            squashed = tanh(c[row, n])
            do = dh[row, n] * squashed
            dcell = dc[row, n] + dh[row, n] * o * (1 - squashed * squashed)
            # c = f c0 + i g
            di, dg = dcell * g, dcell * i
            df, dc0[row, n] = dcell * c0[row, n] if row < begun else ZERO, dcell * f
            # σ' = σ (1 - σ),   tanh' = 1 - tanh²
            ds[0, row, n] = di * i * (1 - i)
            ds[1, row, n] = df * f * (1 - f)
            ds[2, row, n] = dg * (1 - g * g)
            ds[3, row, n] = do * o * (1 - o)
            for gate in range(4):
                dWx[gate, b, n] += ds[gate, row, n]
    for gate in range(4):
        # s = x Wx + h0 Wh + b
        product(dWx[gate, :b], x.T, ds[gate], True)
        product(dWh[gate], h0.T, ds[gate, :begun], True)
        product(dh0, ds[gate, :begun], wT.Wh[gate], gate > 0)
        if want_dx:
            product(dx, ds[gate], wT.Wx[gate, :, :b], gate > 0)
    return dx, dh0, dc0[:begun]


@kernel
def lstm(
    w: LSTMWeights, x: Array, starts: Array, before: Array, first_h: Array, first_c: Array
) -> tuple[State, Sealed]:
    """Each row's (h, c), from (first_h, first_c), or from zero if those have no rows."""
    h, c = zeros((len(x), w.Wh.shape[2]), x), zeros((len(x), w.Wh.shape[2]), x)
    last_h, last_c, steps = first_h, first_c, []
    for t in range(len(starts) - 1):
        a, b, earlier = starts[t], starts[t + 1], len(last_h)
        continued = before[a : b if earlier else a]
        h0, c0 = take(last_h, continued), take(last_c, continued)
        (last_h, last_c), cell_cache = lstm_cell(w, x[a:b], h0, c0)
        add_to(h[a:b], last_h)
        add_to(c[a:b], last_c)
        steps.append((cell_cache, continued, earlier))
    return (h, c), sealed((steps, starts, x.shape, last_h.shape))


@kernel
def lstm_backward(
    dh: Array, dc: Array, cache: Sealed, wT: LSTMWeights, dw: LSTMWeights
) -> tuple[Array, Array, Array]:
    """Return dx, dfirst_h and dfirst_c. Each step hands its dh0 and dc0 to the step before."""
    steps, starts, x_shape, last_shape = cache.value
    dx, dlast_h, dlast_c = zeros(x_shape, dh), zeros(last_shape, dh), zeros(last_shape, dh)
    for t in range(len(steps) - 1, -1, -1):
        (cell_cache, continued, earlier), rows = steps[t], slice(starts[t], starts[t + 1])
        add_to(dlast_h, dh[rows])  # h and c are outputs, and also went on to the next step
        add_to(dlast_c, dc[rows])
        dstep, dh0, dc0 = lstm_cell_backward(dlast_h, dlast_c, cell_cache, wT, dw, True)
        add_to(dx[rows], dstep)
        dlast_h = take_backward(dh0, continued, earlier)
        dlast_c = take_backward(dc0, continued, earlier)
    return dx, dlast_h, dlast_c


class Packing:
    """Sequences of unequal length in one array: step by step, and within a step the longest first.

        lengths (2, 3, 1)  ->  rows  b0 a0 c0 | b1 a1 | b2      starts (0, 3, 5, 6)

    sequence  (rows,)        the sequence that each row belongs to
    step      (rows,)        and its place in that sequence
    rank      (sequences,)   each sequence's place within a step
    """

    def __init__(self, lengths: ArrayLike) -> None:
        lengths = shaped("lengths", lengths, (None,), np.int64)
        if lengths.size and lengths.min() < 1:
            raise ValueError("every sequence needs at least one step")
        order = np.argsort(-lengths, kind="stable")
        running = np.bincount(lengths)[:0:-1].cumsum()[::-1]  # (steps,)
        self.starts = np.concatenate([[0], running.cumsum()])
        self.step = np.repeat(np.arange(len(running)), running)
        self.before = np.arange(len(self.step)) - self.starts[self.step]
        self.sequence = order[self.before]
        self.rank = np.empty_like(order)
        self.rank[order] = np.arange(len(order))


class LSTM:
    def __init__(self, params: Parameters, inputs: int, hidden: int) -> None:
        self.inputs, self.hidden, self.dtype = inputs, hidden, params.dtype
        self.Wx = params.uniform("Wx", (4, inputs + 1, hidden), inputs + 1)
        self.Wh = params.uniform("Wh", (4, hidden, hidden), hidden)
        self.Wx.value[:, -1] = [[0], [1], [0], [0]]  # biases: start by remembering

    def weights(self, view: View = values) -> LSTMWeights:
        return LSTMWeights(view(self.Wx), view(self.Wh))

    def forward(self, x: Array, packing: Packing) -> tuple[State, Any]:
        """Return each row's (h, c)."""
        x = shaped("x", x, (len(packing.before), self.inputs), self.dtype)
        zero = np.empty((0, self.hidden), self.dtype)
        state, cache = lstm(self.weights(), x, packing.starts, packing.before, zero, zero)
        return state, (self, (cache, len(x)))

    def backward(self, dstate: Any, cache: Any) -> Array:
        """Return dx, from (dh, dc). dc may be 0."""
        cache, rows = own(self, cache)
        dh, dc = np.zeros((2, rows, self.hidden), self.dtype)
        dh[:], dc[:] = dstate
        return lstm_backward(dh, dc, cache, self.weights(transposed), self.weights(gradients))[0]
