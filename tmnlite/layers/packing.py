"""Sequences of unequal length in one array, with no padding."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import lanes


class Packing:
    """Rows are laid out step by step, and within a step the longest sequence comes first.

    So the sequences still running at any step are the first few of the step before:

        lengths (2, 3, 1)  ->  rows  b0 a0 c0 | b1 a1 | b2      starts (0, 3, 5, 6)

    starts    (steps + 1,)   step t owns rows starts[t]:starts[t + 1]
    before    (rows,)        the row that each continues, within the step before (see lstm.py)
    sequence  (rows,)        the sequence that each row belongs to
    step      (rows,)        and its place in that sequence
    rank      (sequences,)   each sequence's place within a step
    last      (sequences,)   each sequence's final row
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
        self.before[: len(order)] = order  # the first step continues each sequence's start
        self.rank = np.empty_like(order)
        self.rank[order] = np.arange(len(order))
        self.last = self.starts[lengths - 1] + self.rank


class Layout(NamedTuple):
    """The least that an LSTM needs to know of its rows: see lstm.py."""

    starts: Array
    before: Array


def ending_together(x: Array, length: Array) -> tuple[Array, Layout]:
    """Pack the last length[i] steps of each x[i], and at least one. x is (n, steps, features).

    Within a step the sequences keep their order, so the last n rows are their last steps.
    """
    x = np.ascontiguousarray(x)
    n, steps, features = x.shape
    if not steps:
        raise ValueError("every sequence needs at least one step")
    packed, before = np.empty((n * steps, features), x.dtype), np.empty(n * steps, np.int64)
    starts, place = np.zeros(steps + 1, np.int64), np.empty(n, np.int64)
    _pack(x, shaped("length", length, (n,), np.int64), place, starts, before, packed)
    return packed[: starts[-1]], Layout(starts, before[: starts[-1]])


@in_place
def _pack(
    x: Array, length: Array, place: Array, starts: Array, before: Array, packed: Array
) -> None:
    """place[i] is sequence i's row within the latest step."""
    (n, steps, features), row = x.shape, 0
    for t in range(steps):
        for i in range(n):
            first = max(steps - max(length[i], 1), 0)
            if t >= first:
                before[row] = place[i] if t > first else -1
                place[i] = row - starts[t]
                for column in lanes(features):
                    packed[row, column] = x[i, t, column]
                row += 1
        starts[t + 1] = row
