"""The Tree Memory Network's whole step, forward and then backward, with the paper's equations.

    finished tracks -> encoder -> leaves -> tree -> nodes M
                                                      |
    observed steps  -> encoder -> (h, c) -------> decoder -> a velocity u for each step ahead

The encoder is one LSTM (eq. 3), which serves both rows and gets a gradient from both. The tree
merges its leaves with the S-LSTM (eq. 8 to 14). The decoder runs freely, and at each step:

    (3)  h, c = LSTM([r, u], h, c)
    (4)  m = v · tanh(M Wk + place + h Wq)
    (5)  α = softmax(m)
    (6)  z = Σ α M
    (7)  y = relu(γ z + (1 - γ) h)          γ = σ(gate) is the memory's share of each unit
         u = u + y W,   r = r + pace u      a change of velocity, then of the way travelled

velocities.py sums the u into positions, and takes the loss.

n windows, D dimensions, k hidden units, N nodes, and A units in the network that scores them.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import lanes, where
from tmnlite.fast.products import product
from tmnlite.layers.attention import (
    Attention,
    mix,
    mix_backward,
    score,
    score_backward,
    softmax,
    softmax_backward,
)
from tmnlite.layers.lstm import LSTM, LSTMWeights, lstm_cell, lstm_cell_backward
from tmnlite.layers.packing import ending_together
from tmnlite.layers.parameters import Parameters

ROWS_AT_ONCE = 64  # of a forecast: few enough for their nodes to stay in the processor's cache


class Sequences(NamedTuple):
    """The encoder's input. Sequence i is the last length[i] steps of x[i]."""

    x: Array  # (n, steps, features)
    length: Array  # (n,)


class Inputs(NamedTuple):
    """Windows to forecast, with the memory writes that they lie among."""

    past: Sequences
    velocity: Array  # (n, D) at which the decoder starts
    finished: Sequences | None = None  # one of length 0 is an empty slot
    seen: Array | None = None  # (n,) how many of the finished tracks each window knows


class TreeMemoryNetwork:
    """With N = 0 it is a plain encoder and decoder. Otherwise, give it a `tree`."""

    def __init__(
        self,
        params: Parameters,
        features: int,
        D: int,
        horizon: int,
        k: int,
        N: int = 0,
        A: int = 0,
    ) -> None:
        self.encoder = LSTM(params.scope("encoder"), features, k)
        self.decoder = Decoder(params.scope("decoder"), D, horizon, k, N, A)
        self.tree: Any = None  # a `Tree`, or a `Flat` in its place

    def forward(self, inputs: Inputs, nodes: Array | None = None) -> tuple[Array, Any]:
        """Each step's velocity, (horizon, n, D). `nodes`, if given, stand in for the writes."""
        written = None
        if inputs.finished is not None:
            (leaf_h, leaf_c), leaves_cache = self.encode(inputs.finished)
            filled = (inputs.finished.length > 0)[:, None]  # an empty slot's leaf is zero
            nodes, tree_cache = self.tree.forward(filled * leaf_h, filled * leaf_c, inputs.seen)
            written = leaves_cache, filled, tree_cache
        (h, c), past_cache = self.encode(inputs.past)
        u, decoder_cache = self.decoder.forward(h, c, inputs.velocity, nodes)
        return u, (written, past_cache, decoder_cache)

    def backward(self, du: Array, cache: Any) -> None:
        written, past_cache, decoder_cache = cache
        dh, dc, _, dnodes = self.decoder.backward(du, decoder_cache)
        self.encoder.backward((dh, dc), past_cache, want_dx=False)
        if written:
            leaves_cache, filled, tree_cache = written
            dleaf_h, dleaf_c = self.tree.backward(dnodes, tree_cache)
            self.encoder.backward((filled * dleaf_h, filled * dleaf_c), leaves_cache, want_dx=False)

    def encode(self, sequences: Sequences) -> tuple[tuple[Array, Array], Any]:
        """The encoder's last h and c, each (n, k)."""
        x, length = sequences
        packed, order = ending_together(np.asarray(x, self.encoder.dtype), length)
        return self.encoder.forward(packed, order, slice(len(packed) - len(x), None))

    def forecast(self, inputs: Inputs, nodes: Array | None) -> Array:
        """`forward`'s velocities, from a memory already written, and with nothing kept."""
        (x, length), parts = inputs.past, []
        for first in range(0, max(len(x), 1), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            (h, c), _ = self.encode(Sequences(x[rows], length[rows]))
            read = None if nodes is None else nodes[:, rows]
            parts.append(self.decoder.forward(h, c, inputs.velocity[rows], read, keep=False)[0])
        return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]


class Weights(NamedTuple):
    """The decoder's weights outside its LSTM."""

    Wq: Array  # (k, A)
    v: Array  # (A,)
    share: Array  # (k,) γ
    W: Array  # (k, D)


class Steps(NamedTuple):
    """What the decoder makes at each step. x, h and c have one more, the start."""

    x: Array  # (steps + 1, n, 2 D) [r, u]
    h: Array  # (steps + 1, n, k)
    c: Array  # (steps + 1, n, k)
    gates: Array  # (steps, 4, n, k)
    hidden: Array  # (steps, n, N, A) the tanh of eq. 4
    alpha: Array  # (steps, n, 1, N)
    z: Array  # (steps, n, k)
    y: Array  # (steps, n, k)


@in_place
def decode(
    lstm: LSTMWeights, w: Weights, pace: float, M: Array, keys: Array, count: Array,
    steps: Steps, s: Array, query: Array, m: Array, change: Array,
) -> None:  # fmt: skip
    """Fills the steps from their start. If they hold too few, each is written over the oldest."""
    x, h, c, gates, hidden, alpha, z, y = steps
    (rows, D), k, share = change.shape, len(w.share), w.share
    for t in range(len(x) - 1):
        now, before, after = t % len(y), t % len(h), (t + 1) % len(h)
        lstm_cell(lstm, x[t], h[before], c[before], s, gates[now], h[after], c[after])  # (3)
        if M.size:
            product(query, h[after], w.Wq, False)
            score(keys, query, w.v, hidden[now], m)  # (4)
            softmax(m, count, alpha[now])  # (5)
            mix(alpha[now], M, count, z[now].reshape(rows, 1, k))  # (6)
        for row in range(rows):
            for n in lanes(k):
                blend = share[n] * z[now, row, n] + (1 - share[n]) * h[after, row, n]
                y[now, row, n] = where(blend < 0, 0, blend)  # (7)
        product(change, y[now], w.W, False)
        for row in range(rows):
            for d in range(D):
                u = x[t + 1, row, D + d] = x[t, row, D + d] + change[row, d]
                x[t + 1, row, d] = x[t, row, d] + pace * u


class Gradients(NamedTuple):
    """Those of one step. dr, du, dh and dc begin as zeros, and carry what later steps ask."""

    dr: Array  # (n, D)
    du: Array  # (n, D)
    dh: Array  # (n, k)
    dc: Array  # (n, k)
    dy: Array  # (n, k)
    dz: Array  # (n, k)
    dalpha: Array  # (n, 1, N)
    dm: Array  # (n, 1, N)
    dquery: Array  # (n, A)
    ds: Array  # (4, n, k)
    dx: Array  # (n, 2 D)


@in_place
def decode_backward(
    lstmT: LSTMWeights, dlstm: LSTMWeights, wT: Weights, dw: Weights, pace: float,
    M: Array, count: Array, steps: Steps,
    from_loss: Array, gradients: Gradients, dM: Array, dkeys: Array,
) -> None:  # fmt: skip
    """Adds to dlstm, dw, dM and dkeys. Leaves the start's gradient in du, dh and dc."""
    x, h, c, gates, hidden, alpha, z, y = steps
    dr, du, dh, dc, dy, dz, dalpha, dm, dquery, ds, dx = gradients
    (rows, D), k, share, dshare = du.shape, len(wT.share), wT.share, dw.share
    for t in range(len(y) - 1, -1, -1):
        # r = r + pace u,   u = u + y W
        for row in range(rows):
            for d in range(D):
                du[row, d] += from_loss[t, row, d] + pace * dr[row, d]
        product(dw.W, y[t].T, du, True)
        product(dy, du, wT.W, False)
        # (7)  y = relu(blend),   blend = γ z + (1 - γ) h
        for row in range(rows):
            for n in lanes(k):
                dblend = where(y[t, row, n] > 0, dy[row, n], 0)
                dz[row, n] = dblend * share[n]
                dh[row, n] += dblend * (1 - share[n])
                dshare[n] += dblend * (z[t, row, n] - h[t + 1, row, n])
        if M.size:
            mix_backward(dz.reshape(rows, 1, k), alpha[t], M, count, dalpha, dM)  # (6)
            softmax_backward(dalpha, alpha[t], count, dm)  # (5)
            score_backward(dm, hidden[t], wT.v, dkeys, dquery, dw.v)  # (4)
            product(dw.Wq, h[t + 1].T, dquery, True)
            product(dh, dquery, wT.Wq, True)
        # (3)  dh and dc move on to the step before, whose r and u were also the LSTM's input
        lstm_cell_backward(
            lstmT, dlstm, x[t], h[t], c[t], gates[t], c[t + 1], dh, dc, ds, dx, dh, dc
        )
        for row in range(rows):
            for d in range(D):
                dr[row, d] += dx[row, d]
                du[row, d] += dx[row, D + d]


class Decoder:
    """The weights of `decode`, and its buffers. With no nodes to read, z is zero."""

    def __init__(
        self, params: Parameters, dimensions: int, steps: int, hidden: int, nodes: int, width: int
    ) -> None:
        self.dimensions, self.steps, self.hidden = dimensions, steps, hidden
        self.dtype = params.dtype
        self.pace: Any = np.array(2 / steps, self.dtype)[()]  # keeps r near 1, whatever the horizon
        self.lstm = LSTM(params.scope("lstm"), 2 * dimensions, hidden)
        # Training starts near constant velocity, with the memory nearly shut out.
        self.W = params.uniform("W", (hidden, dimensions), hidden, gain=0.01)
        self.gate = params.add("gate", np.full(hidden, -2.0))
        owner = params.scope("attention") if nodes else Parameters(dtype=self.dtype)
        self.attention = Attention(owner, hidden, nodes, width)

    def forward(
        self, h: Array, c: Array, u: Array, nodes: Array | None = None, keep: bool = True
    ) -> tuple[Array, Any]:
        """Return each step's u, (steps, n, D). Without `keep`, there can be no backward pass."""
        n, k, D, A, dtype = len(h), self.hidden, self.dimensions, self.attention.width, self.dtype
        M, keys = np.empty((n, 0, k), dtype), np.empty((n, 0, A), dtype)
        if nodes is not None:
            M, keys = self.attention.keys(nodes, n)
        N, kept = M.shape[1], self.steps if keep else 1
        M, count = M.reshape(n, N, 1, k), np.full(n, N)  # one head, which reads every node
        steps = Steps(
            x=np.zeros((self.steps + 1, n, 2 * D), dtype),
            h=np.empty((kept + 1, n, k), dtype),
            c=np.empty((kept + 1, n, k), dtype),
            gates=np.empty((kept, 4, n, k), dtype),
            hidden=np.empty((kept, n, N, A), dtype),
            alpha=np.empty((kept, n, 1, N), dtype),
            z=(np.empty if N else np.zeros)((kept, n, k), dtype),
            y=np.empty((kept, n, k), dtype),
        )
        steps.h[0], steps.c[0], steps.x[0, :, D:] = h, c, u
        s, query = np.empty((4, n, k), dtype), np.empty((n, A), dtype)
        m, change = np.empty((n, 1, N), dtype), np.empty((n, D), dtype)
        Wq, v = self.attention.Wq.value, self.attention.v.value
        w = Weights(Wq, v, expit(self.gate.value), self.W.value)
        decode(self.lstm.weights(), w, self.pace, M, keys, count, steps, s, query, m, change)
        return steps.x[1:, :, D:], (self if keep else None, w, M, count, steps)

    def backward(self, du: Array, cache: Any) -> tuple[Array, Array, Array, Array | None]:
        """Return the start's dh, dc and du and, if any nodes were read, dnodes."""
        owner, w, M, count, steps = cache
        if owner is not self:
            raise ValueError("this cache was not kept, or belongs to another layer")
        (n, N, _, k), D, A, dtype = M.shape, self.dimensions, self.attention.width, self.dtype
        du = shaped("du", du, (self.steps, n, D), dtype)
        shapes = [(n, D)] * 2 + [(n, k)] * 4 + [(n, 1, N)] * 2 + [(n, A), (4, n, k), (n, 2 * D)]
        d = Gradients(*(np.zeros(shape, dtype) for shape in shapes))
        dM, dkeys = np.zeros(M.shape, dtype), np.zeros((n, N, A), dtype)
        wT = w._replace(Wq=w.Wq.T.copy(), W=w.W.T.copy())
        dw = Weights(self.attention.Wq.grad, self.attention.v.grad, np.zeros(k, dtype), self.W.grad)
        lstmT, dlstm = self.lstm.transposed(), self.lstm.gradients()
        decode_backward(lstmT, dlstm, wT, dw, self.pace, M, count, steps, du, d, dM, dkeys)
        self.gate.grad += dw.share * w.share * (1 - w.share)  # γ = σ(gate)
        dnodes = self.attention.keys_backward(dM[:, :, 0], dkeys, M[:, :, 0]) if N else None
        return d.dh, d.dc, d.du, dnodes
