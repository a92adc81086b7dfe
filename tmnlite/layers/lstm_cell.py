"""One step of the LSTM, for networks whose next input depends on the state.

state  (2, rows, k)   h and c
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped, with_ones
from tmnlite.layers.lstm import LSTM, LSTMWeights, lstm_step, lstm_step_backward
from tmnlite.layers.parameters import Parameters


class LSTMCell:
    """A cache serves for one backward pass."""

    def __init__(self, params: Parameters, inputs: int, hidden: int) -> None:
        self.lstm = LSTM(params, inputs, hidden)

    def forward(self, x: Array, before: Array) -> tuple[Array, Any]:
        """The state after input x, (rows, inputs)."""
        lstm, rows = self.lstm, len(x)
        x = with_ones(x, (rows, lstm.inputs + 1), lstm.dtype)
        before = shaped("the state", before, (2, rows, lstm.hidden), lstm.dtype)
        gates, after = np.empty((4, rows, lstm.hidden), lstm.dtype), np.empty_like(before)
        lstm_step(lstm.weights(), x, before[0], before[1], gates, after[0], after[1])
        return after, (self, x, before, gates, after)

    def backward(
        self, dafter: Array, cache: Any, wT: LSTMWeights | None = None
    ) -> tuple[Array, Array]:
        """Return dx and the gradient of the state before. wT is `lstm.transposed()`, if at hand."""
        owner, x, before, gates, after = cache
        if owner is not self:
            raise ValueError("this cache belongs to another cell")
        lstm = self.lstm
        dstate = shaped("dafter", dafter, after.shape, lstm.dtype).copy()
        dx = np.empty((len(x), lstm.inputs), lstm.dtype)
        weights = wT or lstm.transposed(), lstm.gradients()
        lstm_step_backward(
            *weights, x, before[0], before[1], gates, after[1], dx, dstate[0], dstate[1]
        )
        return dx, dstate
