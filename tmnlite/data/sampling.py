"""What a model is shown of the rows that passed the gate: regular steps, in its own units.

Everything that a model sees, of a file or a stream, goes through `resample`, which is told the last
row that it may use. That is what keeps the future out of a forecast.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.frame import Frame, extra_of, taken
from tmnlite.data.windows import REMEMBERED_STEPS, Finished, Observed, as_angles, as_vectors
from tmnlite.errors import log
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


# Given velocities and headings: their unit, and what stands in for one that is unknown.
#
# The `pace` of a unit is how far a velocity of 1 takes an agent in one unit of time. With metres
# and seconds it is 1 for m/s, and 1/3.6 for km/h.

MOST_MOVES = 4096  # that are asked about the unit
SAME_UNIT = 1.25  # paces within this factor differ by noise alone
# km/h, knots, mph and ft/s in 1 m/s; km/h in a knot and in a mph
FAMILIAR = np.array([3.6, 3600 / 1852, 3600 / 1609.344, 1 / 0.3048, 1.852, 1.609344])


@dataclass(frozen=True)
class Gauge:
    """Settles the pace by setting the earliest moves against the velocities given with them."""

    moves: Array = field(default_factory=lambda: np.empty((0, 2)))  # given speed, suggested pace
    pace: float = 0.0  # until it is settled

    @staticmethod
    def of(tracks: Any, step: float) -> "Gauge":
        """The gauge after all of some `Tracks`."""
        gauge, time = Gauge(), tracks.time
        if tracks.velocity is None:
            return gauge
        later = np.delete(np.arange(len(time)), tracks.start[:-1])
        scenes = tracks.start[np.flatnonzero(np.diff(tracks.scene)) + 1]
        for rows in np.split(later, later.searchsorted(scenes)):
            while len(rows) and not gauge.full:  # the earliest first, without sorting them all
                some = min(len(rows) - 1, max(4 * MOST_MOVES, len(rows) // 16))
                early = time[rows] <= np.partition(time[rows], some)[some]
                gauge, rows = gauge.after(tracks.columns(), rows[early], step), rows[~early]
        return gauge

    @property
    def full(self) -> bool:
        return len(self.moves) >= MOST_MOVES

    def after(self, rows: Frame, later: Array, step: float) -> "Gauge":
        """With the moves that end at the `later` of these rows, each from the row before."""
        time, velocity = rows["time"][later], rows["velocity"]
        before, after = velocity[later - 1], velocity[later]
        moved, interval = (rows[key][later] - rows[key][later - 1] for key in ("position", "time"))
        # Unknown components count for nothing. Only a steady velocity says how far a move was.
        mean, change = np.nan_to_num((before + after) / 2), np.nan_to_num(after - before)
        square = (mean**2).sum(axis=1)
        steady = ((change**2).sum(axis=1) < 0.04 * square) & (interval <= LONGEST_GAP * step)
        square = square[steady]
        pace = (moved * mean).sum(axis=1)[steady] / (square * interval[steady])
        new = np.column_stack([np.sqrt(square), pace])[np.lexsort((-square, time[steady]))]
        moves = np.concatenate([self.moves, new])[:MOST_MOVES]
        # It is settled anew whenever the count of moves doubles.
        for power in reversed(range(max(len(self.moves).bit_length(), 2), len(moves).bit_length())):
            if settled := _settled(moves[: 2**power]):
                return Gauge(moves, settled)
        return Gauge(moves, self.pace)

    def unit(self, wanted: float | None) -> float:
        """These velocities over the same ones in a unit whose pace is `wanted`."""
        ratio = wanted / self.pace if wanted and self.pace else 1.0
        size = max(ratio, 1 / ratio)
        if size < SAME_UNIT:
            return 1.0
        nearest = FAMILIAR[np.argmin(abs(FAMILIAR - size))]
        size = float(nearest if abs(nearest / size - 1) < 0.04 else f"{size:.2g}")
        return size if ratio > 1 else 1 / size


def say_converted(unit: float) -> None:
    if unit != 1:
        log.info(
            f"for the same moves, these velocities are {unit:.4g} times the training data's; "
            "they are converted to its unit, and forecast velocities back"
        )


def _settled(moves: Array) -> float | None:
    """The pace that these moves agree on, if they do. A few must agree almost exactly."""
    speed, pace = moves.T
    if len(moves) >= 32:
        pace = pace[speed >= np.median(speed)]  # noise matters less to the faster half
    pace = pace.clip(*np.quantile(pace, [0.15, 0.85]))
    doubt = 1.5 * pace.std() / np.sqrt(len(pace))
    return float(pace.mean()) if doubt < min(len(moves) / 800, 0.04) * pace.mean() else None


def filled(given: Array, position: Array, length: Array, stride: float = 1.0) -> Array:
    """Velocities, or the vectors of headings, with the agent's own move in place of each NaN.

    Runs of `length` steps lie end to end, and the first step of each borrows the second's move.
    `stride` is the move that goes with a velocity of 1.
    """
    unknown = np.isnan(given)
    if not unknown.any():
        return given
    first = np.repeat(np.cumsum(length) - length, length)
    later = np.clip(np.arange(len(given)), first + 1, first + np.repeat(length, length) - 1)
    moves = position[later] - position[np.maximum(later - 1, first)]
    return np.where(unknown, moves[:, : given.shape[1]] / stride, given)


# The accepted rows

TRACKS_AT_ONCE = 2048


class Accepted:
    """Track k has rows start[k]:start[k + 1]. An unknown velocity or heading is NaN."""

    def __init__(self, rows: Frame, start: Array, step: float) -> None:
        self.rows, self.start, self.step, self.extra = rows, start, step, extra_of(rows)
        self.time, self.position = rows["time"], rows["position"]
        self.since = rows["since"]  # when each may be used: its own time, unless it was pending
        self.facing = as_vectors(rows["heading"]) if "heading" in rows else None

    def motion(
        self, sample: Callable[[Array], Array], length: Array, gauge: Gauge, pace: float | None
    ) -> Frame:
        """Positions, and any velocities and headings, at the runs of `length` steps that `sample`
        takes from a column. With `pace`, velocities are brought to that unit."""
        position = sample(self.position)
        motion = {"position": position}
        if "velocity" in self.rows:
            given, unit = sample(self.rows["velocity"]), gauge.unit(pace)
            given = given if unit == 1 else given / unit
            stride = (pace or gauge.pace or 1.0) * self.step
            motion["velocity"] = filled(given, position, length, stride)
        if self.facing is not None:
            motion["heading"] = as_angles(filled(sample(self.facing), position, length))
        return motion

    def observed(
        self,
        track: Array,  # (n,)
        last: Array,  # (n,) the last row that may be used
        now: Array,  # (n,)
        length: Array,  # (n,) real steps
        observe: int,
        gauge: Gauge,
        pace: float | None,
    ) -> Observed:
        """The last steps of these tracks, on their map, with no ids and as if at one moment."""
        runs = self.start[track], last, now, length, self.step
        motion = self.motion(lambda values: resample(self.time, values, *runs), length, gauge, pace)
        back = np.minimum(np.arange(observe, 0, -1), length[:, None])  # the first step repeats
        steps = taken(motion, np.cumsum(length)[:, None] - back)
        return Observed(length=length, moment=0 * length, extra=taken(self.extra, last), **steps)

    def finished(self, tracks: Array) -> Finished:
        """These tracks, each sampled back from its own last row."""
        first, last = self.start[tracks], self.start[tracks + 1] - 1
        end = self.time[last]
        length = steps_within(end - self.time[first], self.step, REMEMBERED_STEPS)
        position = resample(self.time, self.position, first, last, end, length, self.step)
        return Finished(position, np.append(0, np.cumsum(length)))

    def in_order(self, tracks: Array, *keys: Array) -> Array:
        """The tracks sorted by `keys`, as np.lexsort does it, and then by their motion.

        Duration decides, then distance travelled, then distance gained, so that neither renaming
        nor turning the scene changes the order. Coordinates decide only between equal motions.
        """
        if len(tracks) < 2:
            return tracks
        ties = []
        for part in np.array_split(tracks, len(tracks) // TRACKS_AT_ONCE + 1):
            position, start = self.finished(part)
            first, last = start[:-1], start[1:] - 1
            moved = np.linalg.norm(np.diff(position, axis=0, prepend=position[:1]), axis=1)
            moved[first] = 0
            gained = np.linalg.norm(position[last] - position[first], axis=1)
            rounded = np.array([gained, np.add.reduceat(moved, first)], np.float32)  # hides a turn
            ties.append(np.vstack([position[first].T, position[last].T, rounded, last - first]))
        return tracks[np.lexsort([*np.hstack(ties), *keys])]
