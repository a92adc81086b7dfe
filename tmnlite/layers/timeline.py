"""Things that come and go over time, such as agents or edges, and an LSTM that follows them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, indices, shaped
from tmnlite.jit import kernel
from tmnlite.layers.lstm import LSTM, LSTMWeights, lstm_step, lstm_step_backward

FRESH = -1


class Timeline:
    """One row for each thing at each step. Step t owns rows start[t]:start[t + 1].

    A recurrence keeps its states in a table: `carried` rows that were handed over from the step
    before the first, then its own rows, then one row of zeros. before[r] is the table's row for the
    same thing one step earlier or, for a thing that has just appeared, FRESH: the zeros.
    """

    def __init__(self, start: ArrayLike, before: ArrayLike, carried: int = 0) -> None:
        self.rows, self.carried = len(np.asarray(before)), carried
        self.before = indices("before + 1", np.add(before, 1), (None,), carried + self.rows + 1) - 1
        self.start = indices("start", start, (None,), self.rows + 1)
        ends = self.start.tolist()
        if len(ends) < 2 or ends[0] != 0 or ends[-1] != self.rows or ends != sorted(ends):
            raise ValueError("start must rise from 0 to the number of rows")
        self.steps = [slice(a, b) for a, b in zip(ends[:-1], ends[1:], strict=True)]

    def table(self, carried: Array | None, shape: tuple[int, ...], dtype: Any) -> Array:
        """A table of states, zero but for those handed over."""
        table = np.zeros((self.carried + self.rows + 1, *shape), dtype)
        if carried is not None:
            table[: self.carried] = carried
        return table

    def own(self, table: Array) -> Array:
        """A view of the table's own rows."""
        return table[self.carried : -1]

    def part(self, first: int, stop: int) -> "Timeline":
        """Steps first to stop - 1, carrying on from step first - 1."""
        a, b = self.start[first], self.start[stop]
        earlier = self.carried + self.start[first - 1] if first else 0
        before = np.where(self.before[a:b] == FRESH, FRESH, self.before[a:b] - earlier)
        return Timeline(self.start[first : stop + 1] - a, before, int(self.carried + a - earlier))

    def reversed(self) -> "Timeline":
        """The timeline of the same rows in reverse order, with nothing handed over."""
        after = np.full(self.carried + self.rows + 1, FRESH)
        after[self.before] = np.arange(self.rows)[::-1]
        return Timeline(self.rows - self.start[::-1], self.own(after)[::-1])


class TimelineLSTM(LSTM):
    """An LSTM for each thing on a timeline. A cache serves for one backward pass.

    A state is (2, rows, k): each row's h and c.
    """

    def forward(  # type: ignore[override]
        self, x: Array, timeline: Timeline, state: Array | None = None
    ) -> tuple[tuple[Array, Array], Any]:
        """Return h at every row, and the last step's state. `state` is the one handed over."""
        rows, k = timeline.rows, self.hidden
        with_ones = np.ones((rows, self.inputs + 1), self.dtype)
        with_ones[:, :-1] = shaped("x", x, (rows, self.inputs), self.dtype)
        tables = np.zeros((2, timeline.carried + rows + 1, k), self.dtype)  # h and c
        if state is not None:
            tables[:, : timeline.carried] = state
        earlier, gates = np.empty((2, rows, k), self.dtype), np.empty((4 * rows, k), self.dtype)
        arrays = timeline.start, timeline.before, with_ones, earlier, gates, tables
        _follow(*self.weights(), *arrays)
        own = tables[:, timeline.carried : -1]
        return (own[0], own[:, timeline.steps[-1]]), (self, timeline, arrays, state is not None)

    def backward(  # type: ignore[override]
        self, dy: tuple[Array, Array | None], cache: Any
    ) -> Any:
        """Return dx and, if a state was handed over, its gradient too."""
        (dh, dlast), (owner, timeline, arrays, handed_over) = dy, cache
        if owner is not self:
            raise ValueError("this cache belongs to another layer")
        dtables, dx = np.zeros_like(arrays[-1]), np.empty((timeline.rows, self.inputs), self.dtype)
        down = dtables[:, timeline.carried : -1]
        down[0] = dh
        if dlast is not None:
            down[:, timeline.steps[-1]] += dlast
        arguments = *self.transposed(), *self.gradients(), *arrays, dtables, dx
        _follow_backward(*arguments)
        return (dx, dtables[:, : timeline.carried]) if handed_over else dx


@kernel
def _follow(
    Wx: Array,
    Wh: Array,
    start: Array,
    before: Array,
    x: Array,
    earlier: Array,  # (2, rows, k) each row's h0 and c0
    gates: Array,
    tables: Array,
) -> None:
    h0, c0, h, c = earlier[0], earlier[1], tables[0], tables[1]
    k, own = h.shape[1], len(h) - len(x) - 1
    for t in range(len(start) - 1):
        a, b = start[t], start[t + 1]
        for row in range(a, b):
            for n in range(k):
                h0[row, n], c0[row, n] = h[before[row], n], c[before[row], n]
        block, now = gates[4 * a : 4 * b].reshape(4, b - a, k), slice(own + a, own + b)
        lstm_step(LSTMWeights(Wx, Wh), x[a:b], h0[a:b], c0[a:b], block, h[now], c[now])


@kernel
def _follow_backward(
    WxT: Array,
    WhT: Array,
    dWx: Array,
    dWh: Array,
    start: Array,
    before: Array,
    x: Array,
    earlier: Array,
    gates: Array,
    tables: Array,
    dtables: Array,
    dx: Array,
) -> None:
    wT, dw = LSTMWeights(WxT, WhT), LSTMWeights(dWx, dWh)
    h0, c0, c, dh, dc = earlier[0], earlier[1], tables[1], dtables[0], dtables[1]
    k, own = c.shape[1], len(c) - len(x) - 1
    for t in range(len(start) - 2, -1, -1):
        a, b = start[t], start[t + 1]
        block, now = gates[4 * a : 4 * b].reshape(4, b - a, k), slice(own + a, own + b)
        lstm_step_backward(
            wT, dw, x[a:b], h0[a:b], c0[a:b], block, c[now], dx[a:b], dh[now], dc[now]
        )
        for row in range(a, b):
            # The gradients of h0 and c0 go back to the rows that they were copied from.
            for n in range(k):
                dh[before[row], n] += dh[own + row, n]
                dc[before[row], n] += dc[own + row, n]
