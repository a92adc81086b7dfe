"""Things that come and go over time, such as agents or edges: one row for each at each step."""

from itertools import pairwise

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.packing import Layout

NEW = -1


class Timeline(Layout):
    """The order in which the LSTM and the GRU take such rows.

    Step t owns rows starts[t]:starts[t + 1]. before[r] is the same thing's row, counted within the
    step before, or NEW. For example, if a leaves after step 1 and c comes at step 1:

        rows     a0  b0 | a1  b1  c1 | b2  c2        starts  0, 2, 5, 7
        before  NEW NEW |  0   1 NEW |  1   2
    """

    @classmethod
    def of(cls, starts: Array, previous: Array) -> "Timeline":
        """From the row that each one continues, counted from the first row of all."""
        return cls(starts, np.maximum(previous - _start_before(starts), NEW))

    def previous(self) -> Array:
        """The inverse of `of`."""
        return np.where(self.before == NEW, NEW, self.before + _start_before(self.starts))

    @property
    def steps(self) -> list[slice]:
        return [slice(a, b) for a, b in pairwise(self.starts.tolist())]

    def rows(self, steps: slice) -> slice:
        return slice(self.starts[steps.start], self.starts[steps.stop])

    def part(self, steps: slice) -> "Timeline":
        """These steps alone. The first of them still points into the step before it."""
        starts = self.starts[steps.start : steps.stop + 1]
        return Timeline(starts - starts[0], self.before[starts[0] : starts[-1]])

    def reversed(self) -> "Timeline":
        """The timeline of the same rows in reverse order."""
        rows = len(self.before)
        following = np.full(rows + 1, NEW)  # the spare last row takes the writes to NEW
        following[self.previous()] = np.arange(rows)[::-1]
        return Timeline.of(rows - self.starts[::-1], following[:rows][::-1])


def _start_before(starts: Array) -> Array:
    """For each row, the first row of the step before its own."""
    return np.concatenate([starts[:1], starts[:-2]]).repeat(starts[1:] - starts[:-1])
