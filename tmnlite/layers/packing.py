"""Sequences of unequal length in one array, with no padding."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, shaped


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
