"""Reading a track at regular times from rows at any times.

Everything that a model sees goes through `resample`, which is told the last row that it may use.
That is what keeps the future out of a forecast.
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import kernel, scalar

# All in steps.
ON_TIME = 0.047  # a row this near a step is that step's row: times are often rounded
LONGEST_GAP = 6 + ON_TIME  # up to five missing rows are filled; a longer gap ends the track
LONGEST_MEASURED = 1.75  # between rows any further apart, a row is missing


def steps_within(duration: Array, step: float) -> Array:
    """How many steps, counted from one end, lie on tracks that last for `duration`."""
    return (duration / step + ON_TIME).astype(np.int64) + 1


def tidy(time: Array, step: float) -> Array:
    """Times made by adding steps, less their rounding errors: 0.3, not 0.30000000000000004."""
    return time if step % 1 == 0 else time.round(6 - int(np.log10(step)))


def resample(
    time: Array,  # (rows,)
    values: Array,  # (rows, D)
    first: Array,  # (n,) the first row of each run
    last: Array,  # (n,) the last row that it may use
    end: Array,  # (n,) the time of its last sample
    length: Array,  # (n,) its number of samples, `step` apart
    step: float,
    width: int | None = None,
) -> Array:
    """Sample n runs of rows. They come back end to end, as (sum of length, D).

    With `width` they come back as (n, width, D), and a short run repeats its first sample.
    """
    n, dimensions = len(first), values.shape[1]
    if not (len(last) == len(end) == len(length) == n and len(time) == len(values)):
        raise ValueError("the arrays that describe the runs must have equal lengths")
    widths = length if width is None else np.full(n, width)
    out = np.empty((n * width if width is not None else widths.sum(), dimensions))
    if not _resample(time, values, first, last, end, length, widths, float(step), out):
        raise ValueError("every run must lie within the rows and have a sample")
    return out if width is None else out.reshape(n, width, dimensions)


@scalar
def row_at(time: Array, row: int, last: int, now: float, step: float) -> int:
    """The row that is on time for `now`, or else the latest before it. Walks on from `row`."""
    while row < last and time[row + 1] <= now:
        row += 1
    if row < last and time[row + 1] - now <= min(ON_TIME * step, now - time[row]):
        row += 1
    return row


@kernel
def _resample(
    time: Array,
    values: Array,
    first: Array,
    last: Array,
    end: Array,
    length: Array,
    widths: Array,
    step: float,
    out: Array,
) -> bool:
    for i in range(len(first)):
        if not (0 <= first[i] <= last[i] < len(time) and length[i] > 0 and widths[i] > 0):
            return False
    sample = 0
    for i in range(len(first)):
        row, high = first[i], last[i]
        while row < high:  # bisect, to the last row before the first sample
            middle = (row + high + 1) // 2
            if time[middle] <= end[i] - length[i] * step:
                row = middle
            else:
                high = middle - 1
        for back in range(widths[i] - 1, -1, -1):
            now = end[i] - min(back, length[i] - 1) * step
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
    return True
