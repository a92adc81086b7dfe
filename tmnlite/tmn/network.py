"""The Tree Memory Network's whole step, forward and then backward, with the paper's equations.

    finished tracks -> encoder -> leaves -> tree -> nodes M
                                                      |
    observed steps  -> encoder -> (h, c) -------> decoder -> a velocity u for each step ahead

The encoder is one LSTM (eq. 3), which serves both rows and gets a gradient from both. The tree
merges its leaves with the S-LSTM (eq. 8 to 14). The decoder runs freely, and at each step:

    (3)  h, c = LSTM([r, u], h, c)
    (4)  m = score(M, h)
    (5)  α = softmax(m)
    (6)  z = Σ α M
    (7)  y = relu(γ z + (1 - γ) h)          the paper's W z + (1 - W) h, with W = diag(γ)
         u = u + y W,   r = r + dt u        ours: a change of velocity, then of displacement

n windows, D dimensions, k hidden units, N nodes, and A units in the network that scores them.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from tmnlite.arrays import Array, own, shaped
from tmnlite.fast.jit import Sealed, empty, kernel, sealed, step, zeros
from tmnlite.fast.lanes import dot, lanes, where
from tmnlite.fast.products import product
from tmnlite.fast.rows import add_to, take, take_backward, transpose
from tmnlite.layers.attention import Attention, OwnScore, Score, mix, mix_backward, rows_first
from tmnlite.layers.categorical import softmax, softmax_backward
from tmnlite.layers.lstm import LSTM, LSTMWeights, State, lstm_cell, lstm_cell_backward
from tmnlite.layers.parameters import Parameters, gradients, transposed
from tmnlite.memory import Flat, Tree


class Sequences(NamedTuple):
    """The encoder's input. Sequence i is the last length[i] steps of x[i]."""

    x: Array  # (n, steps, features)
    length: Array  # (n,)


class Inputs(NamedTuple):
    """Windows to forecast, with the memory writes that they lie among."""

    past: Sequences
    velocity: Array | None  # (n, D) at which the decoder starts
    finished: Sequences | None = None  # one of length 0 is an empty slot
    seen: Array | None = None  # (n,) how many of the finished tracks each window knows


class TreeMemoryNetwork:
    """Without a `tree`, it is a plain encoder and decoder."""

    def __init__(self, encoder: LSTM, decoder: Any, tree: Tree | Flat | None = None) -> None:
        self.encoder, self.decoder, self.tree = encoder, decoder, tree

    def forward(self, inputs: Inputs, nodes: Array | None = None) -> tuple[Array, Any]:
        """Each step's velocity, (horizon, n, D). `nodes`, if given, stand in for the writes."""
        leaves_cache = tree_cache = None
        if self.tree and inputs.finished and inputs.seen is not None:
            (leaf_h, leaf_c), leaves_cache = self.encode(inputs.finished, keep=True)
            nodes, tree_cache = self.tree.forward(leaf_h, leaf_c, inputs.seen)
        (h, c), past_cache = self.encode(inputs.past, keep=True)
        u, decoder_cache = self.decoder.forward(h, c, inputs.velocity, nodes)
        return u, (leaves_cache, tree_cache, past_cache, decoder_cache)

    def backward(self, du: Array, cache: Any) -> None:
        leaves_cache, tree_cache, past_cache, decoder_cache = cache
        wT, dw = self.encoder.weights(transposed), self.encoder.weights(gradients)
        dh, dc, _, dnodes = self.decoder.backward(du, decoder_cache)
        encode_backward(dh, dc, past_cache, wT, dw)
        if self.tree and tree_cache:
            dleaf_h, dleaf_c = self.tree.backward(dnodes, tree_cache)
            encode_backward(dleaf_h, dleaf_c, leaves_cache, wT, dw)

    def encode(self, sequences: Sequences, keep: bool = False) -> tuple[State, Sealed]:
        """The encoder's last h and c, each (n, k). Without `keep`, no backward pass can follow."""
        x = shaped("x", sequences.x, (None, None, self.encoder.inputs), self.encoder.dtype)
        length = shaped("length", sequences.length, (len(x),), np.int64)
        return encode(self.encoder.weights(), x, length, (-length).argsort(kind="stable"), keep)

    def forecast(self, inputs: Inputs, nodes: Array | None) -> Array:
        """`forward`'s velocities, from a memory already written, and with nothing kept."""
        (h, c), _ = self.encode(inputs.past)
        return self.decoder.forward(h, c, inputs.velocity, nodes, keep=False)[0]


# The encoder


@kernel
def encode(
    w: LSTMWeights, x: Array, length: Array, order: Array, keep: bool
) -> tuple[State, Sealed]:
    """The sequences end together. `order` has the longest first, so later ones join at the end."""
    (n, steps, _), caches = x.shape, []
    h = c = empty((0, w.Wh.shape[2]), x)
    begun = 0
    for t in range(steps):
        while begun < n and length[order[begun]] >= steps - t:
            begun += 1
        (h, c), cache = lstm_cell(w, take(x[:, t], order[:begun]), h, c)  # (3)
        if keep:
            caches.append(cache)
    order = order[:begun]  # a sequence of no steps is left at zero
    return (take_backward(h, order, n), take_backward(c, order, n)), sealed((order, caches))


@kernel
def encode_backward(dh: Array, dc: Array, cache: Sealed, wT: LSTMWeights, dw: LSTMWeights) -> None:
    order, caches = cache.value
    dh, dc = take(dh, order), take(dc, order)
    for t in range(len(caches) - 1, -1, -1):
        _, dh, dc = lstm_cell_backward(dh, dc, caches[t], wT, dw, False)


# The decoder


class DecoderWeights(NamedTuple):
    lstm: LSTMWeights
    share: Array  # (k,) γ = σ(gate), the memory's share of each unit
    WT: Array  # (D, k) W is so narrow that both passes are quicker with its transpose
    dt: float


@step
def decode(
    w: DecoderWeights, score: Score, keys: Array, M: Array, h: Array, c: Array, x: Array, keep: bool
) -> Sealed:
    """x (horizon + 1, n, 2 D) holds [r, u] for the start, and gets them for each step ahead."""
    caches = []
    for t in range(len(x) - 1):
        (h, c), lstm_cache = lstm_cell(w.lstm, x[t], h, c)  # (3)
        m, score_cache = score.forward(keys, h)  # (4)
        alpha = softmax(transpose(m), 1.0)  # (5)
        z = mix(alpha, M)  # (6)
        y = blend(w.share, z, h)  # (7)
        advance(w, y, x[t], out=x[t + 1])
        if keep:
            caches.append((lstm_cache, h, score_cache, alpha, z, y))
    return sealed(caches)


@step
def decode_backward(
    du: Array, cache: Sealed, wT: DecoderWeights, dw: DecoderWeights, score: Score,
    keys: Array, M: Array,
) -> tuple[Array, Array, Array, Array, Array]:  # fmt: skip
    """Return dkeys and dM, which sum over the steps, and dh, dc and dx of the start."""
    (_, n, D), k, caches = du.shape, M.shape[2], cache.value
    dkeys, dM = zeros(keys.shape, M), zeros(M.shape, M)
    dh, dc, dx = zeros((n, k), M), zeros((n, k), M), zeros((n, 2 * D), M)
    for t in range(len(caches) - 1, -1, -1):
        lstm_cache, h, score_cache, alpha, z, y = caches[t]
        dy = advance_backward(du[t], dx, y, wT, dw)
        dz, dh_blended = blend_backward(dy, z, h, y, wT.share, dw.share)  # (7)
        dalpha = mix_backward(dz, alpha, M, dM)  # (6)
        dm = transpose(softmax_backward(dalpha, alpha, 1.0))  # (5)
        dkeys_now, dh_scored = score.backward(dm, score_cache)  # (4)
        add_to(dkeys, dkeys_now)
        add_to(dh, dh_blended)  # h had three uses: these two, and the next step
        add_to(dh, dh_scored)
        dinput, dh, dc = lstm_cell_backward(dh, dc, lstm_cache, wT.lstm, dw.lstm, True)  # (3)
        add_to(dx, dinput)  # x had two: the LSTM's input, and the next x
    return dkeys, dM, dh, dc, dx


@kernel
def blend(share: Array, z: Array, h: Array) -> Array:
    """(7)  y = relu(γ z + (1 - γ) h)"""
    y = empty(h.shape, h)
    for row in range(len(h)):
        for n in lanes(len(share)):
            s = share[n] * z[row, n] + (1 - share[n]) * h[row, n]
            y[row, n] = where(s < 0, 0, s)
    return y


@kernel
def blend_backward(
    dy: Array, z: Array, h: Array, y: Array, share: Array, dshare: Array
) -> tuple[Array, Array]:
    """(7)  Return dz and dh."""
    dz, dh = empty(h.shape, h), empty(h.shape, h)
    for row in range(len(h)):
        for n in lanes(len(share)):
            ds = where(y[row, n] > 0, dy[row, n], 0)
            dz[row, n], dh[row, n] = ds * share[n], ds * (1 - share[n])
            dshare[n] += ds * (z[row, n] - h[row, n])
    return dz, dh


@kernel
def advance(w: DecoderWeights, y: Array, x: Array, out: Array) -> None:
    """The next x = [r, u]:   u = u + y W,   r = r + dt u"""
    WT, D = w.WT, len(w.WT)
    for row in range(len(y)):
        for d in range(D):
            u = out[row, D + d] = x[row, D + d] + dot(y[row], WT[d])
            out[row, d] = x[row, d] + w.dt * u


@kernel
def advance_backward(
    du: Array, dx: Array, y: Array, wT: DecoderWeights, dw: DecoderWeights
) -> Array:
    """Return dy. dx = [dr, du] carries what the later steps ask, and gains this step's `du`."""
    (rows, D), dy = du.shape, empty(y.shape, y)
    for row in range(rows):
        for d in range(D):
            dx[row, D + d] += du[row, d] + wT.dt * dx[row, d]
    product(dw.WT, dx[:, D:].T, y, True)
    product(dy, dx[:, D:], wT.WT, False)
    return dy


class Decoder:
    """The weights of `decode`. `score` is a user's class for eq. 4."""

    def __init__(
        self, params: Parameters, D: int, horizon: int, k: int,
        N: int = 0, A: int = 0, score: type | None = None,
    ) -> None:  # fmt: skip
        self.dimensions, self.horizon, self.hidden, self.nodes = D, horizon, k, N
        self.dtype = params.dtype
        self.dt: Any = np.array(2 / horizon, self.dtype)[()]  # keeps r near 1, whatever the horizon
        self.lstm = LSTM(params.scope("lstm"), 2 * D, k)
        # Training starts near constant velocity, with the memory nearly shut out.
        self.W = params.uniform("W", (k, D), k, gain=0.01)
        self.gate = params.add("gate", np.full(k, -2.0))
        # With no nodes to read, z is a sum of nothing.
        self.attention = self.no_attention = Attention(Parameters(dtype=self.dtype), k, 0, 0)
        if N:
            kind: Any = partial(OwnScore, score) if score else Attention
            self.attention = kind(params.scope("attention"), k, N, A)

    def forward(
        self, h: Array, c: Array, u: Array, nodes: Array | None = None, keep: bool = True
    ) -> tuple[Array, Any]:
        """Return each step's u, (horizon, n, D). Without `keep`, no backward pass can follow."""
        n, k, D, dtype = len(h), self.hidden, self.dimensions, self.dtype
        h, c = shaped("h", h, (n, k), dtype), shaped("c", c, (n, k), dtype)
        attention, M = self.no_attention, np.empty((n, 0, k), dtype)
        if nodes is not None:
            attention, M = self.attention, rows_first(nodes, (n, self.nodes, k), dtype)
        keys, x = attention.keys(M), np.zeros((self.horizon + 1, n, 2 * D), dtype)
        x[0, :, D:] = u
        w = DecoderWeights(
            self.lstm.weights(), expit(self.gate.value), self.W.value.T.copy(), self.dt
        )
        steps = decode(w, attention.score(), keys, M, h, c, x, keep)
        return x[1:, :, D:], (self if keep else None, (w, attention, keys, M, steps))

    def backward(self, du: Array, cache: Any) -> tuple[Array, Array, Array, Any]:
        """Return the start's dh, dc and du and, if any nodes were read, dnodes."""
        w, attention, keys, M, steps = own(self, cache)
        du = shaped("du", du, (self.horizon, len(M), self.dimensions), self.dtype)
        dshare, dWT = np.zeros_like(w.share), np.zeros_like(w.WT)
        wT = w._replace(lstm=self.lstm.weights(transposed))
        dw = DecoderWeights(self.lstm.weights(gradients), dshare, dWT, self.dt)
        score = attention.score(backward=True)
        dkeys, dM, dh, dc, dx = decode_backward(du, steps, wT, dw, score, keys, M)
        self.gate.grad += dshare * w.share * (1 - w.share)  # γ = σ(gate)
        self.W.grad += dWT.T
        dM += attention.keys_backward(dkeys, M)  # M is both what is read and what is scored
        return dh, dc, dx[:, self.dimensions :], dM.swapaxes(0, 1) if M.shape[1] else None

    def attention_weights(self, cache: Any) -> Array:
        """α (horizon, n, N), from the cache of a forward pass."""
        return np.array([alpha.T for *_, alpha, _, _ in own(self, cache)[-1].value])
