"""Reading a track at regular times from rows at any times.

Everything that a model sees goes through `resample`, which is told the last row that it may use.
That is what keeps the future out of a forecast.
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import empty, kernel, scalar

# All in steps.
ON_TIME = 0.047  # a row this near a step is that step's row: times are often rounded
LONGEST_GAP = 6 + ON_TIME  # up to five missing rows are filled; a longer gap ends the track
LONGEST_MEASURED = 1.75  # between rows any further apart, a row is missing


def steps_within(duration: Array, step: float, most: int) -> Array:
    """How many steps, counted from one end, lie on tracks that last for `duration`: 1 to `most`."""
    return ((duration / step + ON_TIME).astype(np.int64) + 1).clip(1, most)


def tidy(time: Array, step: float) -> Array:
    """Times made by adding steps, less their rounding errors: 0.3, not 0.30000000000000004."""
    return time if step % 1 == 0 else time.round(6 - int(np.log10(step)))


@scalar
def row_at(time: Array, row: int, last: int, now: float, step: float) -> int:
    """The row that is on time for `now`, or else the latest before it. Walks on from `row`."""
    while row < last and time[row + 1] <= now:
        row += 1
    if row < last and time[row + 1] - now <= min(ON_TIME * step, now - time[row]):
        row += 1
    return row


@kernel
def resample(
    time: Array,  # (rows,)
    values: Array,  # (rows, D)
    first: Array,  # (n,) the first row of each run
    last: Array,  # (n,) the last row that it may use
    end: Array,  # (n,) the time of its last sample
    length: Array,  # (n,) its number of samples, `step` apart
    step: float,
) -> Array:
    """Sample n runs of rows. They come back end to end, as (sum of length, D)."""
    out, sample = empty((length.sum(), values.shape[1]), time), 0
    for i in range(len(first)):
        row = last[i]
        while row > first[i] and time[row] > end[i] - length[i] * step:  # back before the samples
            row -= 1
        for back in range(length[i] - 1, -1, -1):
            now = end[i] - back * step
            row = row_at(time, row, last[i], now, step)
            other = row  # the sample lies on the line through `row` and `other`
            if now - time[row] > ON_TIME * step:
                if row < last[i]:
                    other = row + 1
                else:  # no later row is known: carry on at the latest velocity
                    while other > first[i] and time[row] - time[other] < step / 2:
                        other -= 1
                    if time[row] - time[other] < step / 2:  # too brief to tell a velocity
                        other = row
            share = 0.0 if other == row else (now - time[row]) / (time[other] - time[row])
            for d in range(values.shape[1]):
                out[sample, d] = values[row, d] + share * (values[other, d] - values[row, d])
            sample += 1
    return out
