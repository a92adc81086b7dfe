"""The TMN's encoder: an LSTM of which only the last state is wanted.

x       (n, steps, inputs)   sequence i is the last length[i] steps of x[i]
h, c    (n, k)               its state at the end; zero if it has no steps

All sequences end together, so they take rows in the order in which they begin. Those running at
step t are then the first rows, and those of the step before are the first of them.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.elementary import ZERO
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import lanes
from tmnlite.layers.lstm import LSTM, LSTMWeights, lstm_step, lstm_step_backward
from tmnlite.layers.parameters import Parameters


class Steps(NamedTuple):
    """Every step's values or, with no backward pass to come, only the latest step's."""

    x: Array  # (steps, n, inputs + 1), with a one for the bias
    gates: Array  # (steps, 4 n, k), of which the running rows use the start
    state: Array  # (steps + 1, 2, n, k): h and c
    running: Array  # (steps + 1,) how many sequences began before each step
    sequence: Array  # (n,) that each row holds


@in_place
def _encode(w: LSTMWeights, given: Array, length: Array, steps: Steps, last: Array) -> None:
    x, gates, state, running, sequence = steps
    (n, count, inputs), k = given.shape, last.shape[2]
    rows, after = 0, state[0]
    for t in range(count):
        now, before, after = t % len(x), after, state[(t + 1) % len(state)]
        running[t] = rows
        for i in range(n):
            if max(count - length[i], 0) == t:  # it begins here, from c = 0 and with no h
                sequence[rows] = i
                for unit in lanes(k):
                    before[1, rows, unit] = ZERO
                rows += 1
        for row in range(rows):
            for feature in lanes(inputs):
                x[now, row, feature] = given[sequence[row], t, feature]
            x[now, row, inputs] = 1
        h0, c0, h, c = before[0, : running[t]], before[1, :rows], after[0, :rows], after[1, :rows]
        lstm_step(w, x[now, :rows], h0, c0, gates[now, : 4 * rows].reshape(4, rows, k), h, c)
    running[count] = rows
    for row in range(rows):
        for half in range(2):
            for unit in lanes(k):
                last[half, sequence[row], unit] = after[half, row, unit]


@in_place
def _encode_backward(wT: LSTMWeights, dw: LSTMWeights, steps: Steps, dh: Array, dc: Array) -> None:
    """dh and dc are in the order of the rows."""
    x, gates, state, running, _ = steps
    no_dx = x[0, :0]
    for t in range(len(running) - 2, -1, -1):
        rows = running[t + 1]
        h0, c0, c = state[t, 0, : running[t]], state[t, 1, :rows], state[t + 1, 1, :rows]
        block = gates[t, : 4 * rows].reshape(4, rows, dh.shape[1])
        lstm_step_backward(wT, dw, x[t, :rows], h0, c0, block, c, no_dx, dh[:rows], dc[:rows])


class Encoder:
    """x is data, and gets no gradient. A cache serves for one backward pass."""

    def __init__(self, params: Parameters, inputs: int, hidden: int) -> None:
        self.inputs, self.hidden, self.dtype = inputs, hidden, params.dtype
        self.lstm = LSTM(params, inputs, hidden)

    def forward(self, x: Array, length: Array, keep: bool = True) -> tuple[Array, Steps]:
        """Return h and c, as (2, n, k). Without `keep`, the cache is of no use."""
        k, dtype = self.hidden, self.dtype
        n, count = np.shape(x)[:2]
        x = shaped("x", x, (n, count, self.inputs), dtype)
        kept = count if keep and count else 1
        steps = Steps(
            np.empty((kept, n, self.inputs + 1), dtype),
            np.empty((kept, 4 * n, k), dtype),
            np.empty((kept + 1, 2, n, k), dtype),
            np.empty(count + 1, np.int64),
            np.empty(n, np.int64),
        )
        last = np.zeros((2, n, k), dtype)
        _encode(self.lstm.weights(), x, shaped("length", length, (n,), np.int64), steps, last)
        return last, steps

    def backward(self, dlast: tuple[Array, Array] | Array, steps: Steps) -> None:
        n, count = len(steps.sequence), max(len(steps.running) - 1, 1)
        shaped("the cached x", steps.x, (count, n, self.inputs + 1), self.dtype)
        shaped("the cached gates", steps.gates, (count, 4 * n, self.hidden), self.dtype)
        begun = steps.sequence[: steps.running[-1]]
        dh, dc = shaped("dlast", dlast, (2, n, self.hidden), self.dtype).take(begun, axis=1)
        _encode_backward(self.lstm.transposed(), self.lstm.gradients(), steps, dh, dc)
