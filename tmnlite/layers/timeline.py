"""Things that come and go over time, such as agents or edges, and an LSTM that follows them."""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, indices, shaped, with_ones
from tmnlite.fast.jit import kernel
from tmnlite.fast.rows import add_at, take, transposed
from tmnlite.layers.lstm import LSTM, LSTMWeights, lstm_step, lstm_step_backward

FRESH = -1


class _Timeline(NamedTuple):
    start: Array  # (steps + 1,)
    before: Array  # (rows,)
    carried: int


class Timeline(_Timeline):
    """One row for each thing at each step. Step t owns rows start[t]:start[t + 1].

    A recurrence keeps its states in a table: `carried` rows that were handed over from the step
    before the first, then its own rows, then one row of zeros. before[r] is the table's row for the
    same thing one step earlier or, for a thing that has just appeared, FRESH: the zeros.
    """

    def __new__(cls, start: ArrayLike, before: ArrayLike, carried: int = 0) -> Self:
        start, before = (shaped("rows", x, (None,), np.int64) for x in (start, before))
        indices("before + 1", before + 1, (None,), carried + len(before) + 1)
        ends = start.tolist()
        if len(ends) < 2 or ends[0] != 0 or ends[-1] != len(before) or ends != sorted(ends):
            raise ValueError("start must rise from 0 to the number of rows")
        return super().__new__(cls, start, before, int(carried))

    @property
    def rows(self) -> int:
        return len(self.before)

    @cached_property
    def steps(self) -> list[slice]:
        return [slice(a, b) for a, b in pairwise(self.start.tolist())]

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

    def table(self, carried: Array | float, like: Array) -> Array:
        """A table of states, as wide as `like`, and zero but for those handed over."""
        table = np.zeros((self.carried + self.rows + 1, like.shape[1]), like.dtype)
        table[: self.carried] = carried
        return table

    def gradients(self, last: Array, like: Array) -> Array:
        """A table that is zero but for its last own rows, which may be all of them."""
        table = self.table(0, like)
        table[-1 - len(last) : -1] = last
        return table

    def own(self, table: Array) -> Array:
        """A view of the table's own rows."""
        return table[self.carried : -1]


class TimelineLSTM(LSTM):
    """An LSTM for each thing on a timeline. A cache serves for one backward pass."""

    def forward(  # type: ignore[override]
        self, x: Array, timeline: Timeline, h0: Array, c0: Array
    ) -> tuple[tuple[Array, Array], Any]:
        """Return h and c at every row. h0 and c0 are the rows handed over."""
        x = with_ones(x, (timeline.rows, self.inputs + 1), self.dtype)
        gates = np.empty((4 * len(x), self.hidden), self.dtype)
        h, c = timeline.table(h0, gates), timeline.table(c0, gates)
        _follow(self.Wx.value, self.Wh.value, timeline, x, gates, h, c)
        return (timeline.own(h), timeline.own(c)), (self, timeline, x, gates, h, c)

    def backward(  # type: ignore[override]
        self, dy: tuple[Array, Array], cache: Any
    ) -> tuple[Array, Array, Array]:
        """Return dx, dh0 and dc0. dh and dc may be those of the last rows alone."""
        (owner, timeline, x, gates, h, c), Wx, Wh = cache, self.Wx, self.Wh
        if owner is not self:
            raise ValueError("this cache belongs to another layer")
        dh, dc = timeline.gradients(dy[0], h), timeline.gradients(dy[1], c)
        dx = np.empty((len(x), self.inputs), self.dtype)
        _follow_backward(Wx.value, Wh.value, Wx.grad, Wh.grad, timeline, x, gates, h, c, dh, dc, dx)
        return dx, dh[: timeline.carried], dc[: timeline.carried]


@kernel
def _follow(
    Wx: Array, Wh: Array, timeline: Timeline, x: Array, gates: Array, h: Array, c: Array
) -> None:
    for t in range(len(timeline.start) - 1):
        a, b = timeline.start[t], timeline.start[t + 1]
        before, now = timeline.before[a:b], slice(timeline.carried + a, timeline.carried + b)
        block = gates[4 * a : 4 * b].reshape(4, b - a, h.shape[1])
        h0, c0 = take(h, before), take(c, before)
        lstm_step(LSTMWeights(Wx, Wh), x[a:b], h0, c0, block, h[now], c[now])


@kernel
def _follow_backward(
    Wx: Array,
    Wh: Array,
    dWx: Array,
    dWh: Array,
    timeline: Timeline,
    x: Array,
    gates: Array,
    h: Array,
    c: Array,
    dh: Array,
    dc: Array,
    dx: Array,
) -> None:
    wT = LSTMWeights(transposed(Wx, dx.shape[1]), transposed(Wh, h.shape[1]))
    dw = LSTMWeights(dWx, dWh)
    for t in range(len(timeline.start) - 2, -1, -1):
        a, b = timeline.start[t], timeline.start[t + 1]
        before, now = timeline.before[a:b], slice(timeline.carried + a, timeline.carried + b)
        block = gates[4 * a : 4 * b].reshape(4, b - a, h.shape[1])
        h0, c0 = take(h, before), take(c, before)
        lstm_step_backward(wT, dw, x[a:b], h0, c0, block, c[now], dx[a:b], dh[now], dc[now])
        # Those rows now hold dh0 and dc0, which go back to the rows that h0 and c0 came from.
        add_at(dh, before, dh[now])
        add_at(dc, before, dc[now])
