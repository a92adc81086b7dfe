"""The TMN's decoder: a free rollout that reads the memory at every step.

    h, c = LSTM([p, u, 1], h, c)                   eq. 3
    z    = read(M, h)                              eq. 4 to 6
    y    = relu(g z + (1 - g) h)                   eq. 7, with a gate g for each unit
    u    = u + y W,   p = p + pace u               a change of velocity, then of position

p, u   (rows, D)   the way travelled so far, from zero, and the velocity
pace               a number: how far p moves in a step at u = 1
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.elementary import ZERO, sigmoid
from tmnlite.fast.jit import in_place, kernel, scalar
from tmnlite.fast.products import product
from tmnlite.layers.attention import Attention, Readable, read, read_backward
from tmnlite.layers.lstm import LSTM, LSTMWeights, lstm_step, lstm_step_backward
from tmnlite.layers.parameters import Parameters


class Output(NamedTuple):
    """The weights of the output. The same shapes hold the gradients."""

    gate: Array  # (rows, k), the same in every row
    W: Array  # (k, D), or its transpose for the backward pass


@scalar
def output(w: Output, z: Array, h: Array, y: Array, change: Array) -> None:
    """Fills y and the change of velocity."""
    g, z, h, out = w.gate.reshape(y.size), z.reshape(y.size), h.reshape(y.size), y.reshape(y.size)
    for n in range(len(out)):
        # (7)  y = relu(g z + (1 - g) h)
        out[n] = max(h[n] + g[n] * (z[n] - h[n]), ZERO)
    product(change, y, w.W, False)


@scalar
def output_backward(
    w: Output, dw: Output, z: Array, h: Array, y: Array, dchange: Array, dh: Array
) -> None:
    """Adds to dh and dw. dz takes the place of z."""
    dy = np.empty_like(y)
    # change = y W
    product(dw.W, y.T, dchange, True)
    product(dy, dchange, w.W, False)
    g, dg, z, h = w.gate.ravel(), dw.gate.ravel(), z.ravel(), h.ravel()
    y, dy_flat, dh = y.ravel(), dy.ravel(), dh.ravel()
    for n in range(len(y)):
        # (7)  y = relu(mix),   mix = g z + (1 - g) h
        upstream = dy_flat[n]
        dmix = upstream if y[n] > 0 else ZERO
        dg[n] += dmix * (z[n] - h[n])
        dh[n] += dmix - dmix * g[n]
        z[n] = dmix * g[n]


class Rollout(NamedTuple):
    """Every step's values. x, h and c have one more, the start.

    With no backward pass to come, all but x hold only the latest step.
    """

    x: Array  # (steps + 1, rows, 2 D + 1): p, u and a one for the LSTM's bias
    h: Array  # (steps + 1, rows, k)
    c: Array  # (steps + 1, rows, k)
    gates: Array  # (steps, 4, rows, k)
    hidden: Array  # (steps, rows, N, A)
    alpha: Array  # (steps, rows, N)
    z: Array  # (steps, rows, k)
    y: Array  # (steps, rows, k)


@in_place
def _roll(
    lstm: LSTMWeights, memory: Readable, logit: Array, out: Output, pace: float, rollout: Rollout
) -> None:
    """Fills the rollout from its start, and out.gate = σ(logit)."""
    x, h, c, gates, hidden, alpha, z, y = rollout
    rows, D = x.shape[1], out.W.shape[1]
    for row in range(rows):
        for unit in range(len(logit)):
            out.gate[row, unit] = sigmoid(logit[unit])
    for t in range(len(x) - 1):
        now, before, after = t % len(y), t % len(h), (t + 1) % len(h)
        lstm_step(lstm, x[t], h[before], c[before], gates[now], h[after], c[after])
        if len(memory.nodes):
            read(memory, h[after], hidden[now], alpha[now], z[now])
        output(out, z[now], h[after], y[now], x[t + 1, :, D:-1])  # the change, where u will be
        for d in range(D):
            for row in range(rows):
                # u = u + change,   p = p + pace u
                x[t + 1, row, D + d] += x[t, row, D + d]
                x[t + 1, row, d] = x[t, row, d] + pace * x[t + 1, row, D + d]


@kernel
def _roll_backward(
    lstmT: LSTMWeights,
    dlstm: LSTMWeights,
    memory: Readable,
    dmemory: Readable,
    out: Output,
    dout: Output,
    pace: float,
    rollout: Rollout,
    dvelocity: Array,
    dh: Array,
    dc: Array,
    du: Array,
) -> None:
    x, h, c, gates, hidden, alpha, z, y = rollout
    rows, D = du.shape
    dp, dx = np.zeros_like(du), np.empty((rows, 2 * D), x.dtype)
    for t in range(len(y) - 1, -1, -1):
        for d in range(D):
            for row in range(rows):
                # p = p + pace u,   u = u + change: the change gets all of du
                du[row, d] += dvelocity[t, row, d] + pace * dp[row, d]
        output_backward(out, dout, z[t], h[t + 1], y[t], du, dh)
        if len(memory.nodes):
            read_backward(memory, dmemory, h[t + 1], hidden[t], alpha[t], z[t], dh)
        lstm_step_backward(lstmT, dlstm, x[t], h[t], c[t], gates[t], c[t + 1], dx, dh, dc)
        for d in range(D):
            for row in range(rows):
                # the p and u of the step before were also the LSTM's input
                dp[row, d] += dx[row, d]
                du[row, d] += dx[row, D + d]


Cache = tuple[Rollout, Readable, Output]


class Decoder:
    """With no nodes to read, z is zero. A cache serves for one backward pass."""

    def __init__(
        self, params: Parameters, dimensions: int, steps: int, hidden: int, nodes: int, width: int
    ) -> None:
        self.dimensions, self.steps, self.hidden = dimensions, steps, hidden
        self.dtype = params.dtype
        self.pace: Any = np.array(2 / steps, self.dtype)[()]  # keeps p near 1, whatever the horizon
        self.lstm = LSTM(params.scope("lstm"), 2 * dimensions, hidden)
        # Training starts near constant velocity, with the memory nearly shut out.
        self.W = params.uniform("W", (hidden, dimensions), hidden, gain=0.01)
        self.gate = params.add("gate", np.full(hidden, -2.0))
        self.attention = (
            Attention(params.scope("attention"), hidden, nodes, width) if nodes else None
        )
        self._nothing = Readable(*(np.empty((0,) * axes, self.dtype) for axes in (3, 3, 2, 1, 2)))

    def forward(
        self, h: Array, c: Array, u: Array, nodes: Array | None = None, keep: bool = True
    ) -> tuple[Array, Cache]:
        """Return each step's velocity, (steps, rows, D), setting out at velocity u.

        Without `keep`, the cache is of no use.
        """
        rows, k, D, dtype = len(h), self.hidden, self.dimensions, self.dtype
        memory, steps = self._nothing, self.steps if keep else 1
        if self.attention and nodes is not None:
            memory = self.attention.open(nodes, rows)
        _, N, A = memory.keys.shape
        rollout = Rollout(
            x=np.zeros((self.steps + 1, rows, 2 * D + 1), dtype),
            h=np.empty((steps + 1, rows, k), dtype),
            c=np.empty((steps + 1, rows, k), dtype),
            gates=np.empty((steps, 4, rows, k), dtype),
            hidden=np.empty((steps, rows, N, A), dtype),
            alpha=np.empty((steps, rows, N), dtype),
            z=(np.empty if N else np.zeros)((steps, rows, k), dtype),
            y=np.empty((steps, rows, k), dtype),
        )
        rollout.h[0], rollout.c[0], rollout.x[0, :, D:-1], rollout.x[..., -1] = h, c, u, 1
        out = Output(np.empty((rows, k), dtype), self.W.value)
        _roll(self.lstm.weights(), memory, self.gate.value, out, self.pace, rollout)
        return rollout.x[1:, :, D:-1], (rollout, memory, out)

    def backward(self, dvelocity: Array, cache: Cache) -> tuple[Array, Array, Array, Array | None]:
        """Return dh, dc, du and, if any nodes were read, dnodes."""
        rollout, memory, (gate, W) = cache
        rows = len(gate)
        shaped("the cached y", rollout.y, (self.steps, rows, self.hidden), self.dtype)
        attention = self.attention if len(memory.nodes) else None
        dvelocity = shaped("dvelocity", dvelocity, (self.steps, rows, self.dimensions), self.dtype)
        dh, dc, dgate = np.zeros((3, rows, self.hidden), self.dtype)
        du = np.zeros((rows, self.dimensions), self.dtype)
        lstm = self.lstm.transposed(), self.lstm.gradients()
        reads = attention.reopen(memory) if attention else (memory, memory)
        outputs = Output(gate, W.T.copy()), Output(dgate, self.W.grad)
        _roll_backward(*lstm, *reads, *outputs, self.pace, rollout, dvelocity, dh, dc, du)
        # σ' = σ (1 - σ)
        self.gate.grad += (dgate * gate * (1 - gate)).sum(axis=0)
        if not attention:
            return dh, dc, du, None
        dz = rollout.z  # each step has left its gradient there
        return dh, dc, du, attention.close(*reads, rollout.alpha, dz)
