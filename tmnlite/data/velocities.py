"""Given velocities and headings: their unit, and what stands in for one that is unknown.

The `pace` of a unit is how far a velocity of 1 takes an agent in one unit of time. With metres and
seconds it is 1 for m/s, and 1/3.6 for km/h.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.frame import Frame
from tmnlite.data.sampling import LONGEST_GAP
from tmnlite.errors import log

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
