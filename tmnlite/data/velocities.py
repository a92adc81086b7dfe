"""Given velocities and headings: their unit, and what stands in for one that is unknown.

The `pace` of a unit is how far a velocity of 1 takes an agent in one unit of time. With metres and
seconds it is 1 for m/s, and 1/3.6 for km/h.
"""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.frame import Frame
from tmnlite.data.sampling import LONGEST_GAP

log = logging.getLogger("tmnlite")

MOST_MOVES = 4096  # that are asked about the unit
SAME_UNIT = 1.25  # paces within this factor differ by noise alone
# km/h, knots, mph and ft/s in 1 m/s; km/h in a knot and in a mph
FAMILIAR = np.array([3.6, 3600 / 1852, 3600 / 1609.344, 1 / 0.3048, 1.852, 1.609344])


class Gauge:
    """Settles the pace by setting the earliest moves against the velocities given with them."""

    def __init__(self) -> None:
        self.moves = np.empty((0, 2))  # the given speed of each, and the pace that it suggests
        self.pace: float | None = None

    @classmethod
    def of(cls, tracks: Any, step: float) -> "Gauge":
        """The gauge after all of some `Tracks`."""
        gauge, time = cls(), tracks.time
        follows = np.ones(len(time), bool)
        follows[tracks.start[:-1]] = False
        scenes = tracks.start[np.flatnonzero(np.diff(tracks.scene, prepend=-1, append=-1))]
        for first, stop in zip(scenes, scenes[1:], strict=False):
            if gauge.full or tracks.velocity is None:
                break
            rows = first + np.flatnonzero(follows[first:stop])
            while len(rows) and not gauge.full:  # the earliest first, without sorting them all
                some = min(len(rows) - 1, max(4 * MOST_MOVES, len(rows) // 16))
                early = time[rows] <= np.partition(time[rows], some)[some]
                gauge.add(tracks.columns(), rows[early], step)
                rows = rows[~early]
        return gauge

    @property
    def full(self) -> bool:
        return len(self.moves) >= MOST_MOVES

    def add(self, rows: Frame, later: Array, step: float) -> None:
        """Take the moves that end at the `later` of these rows, each from the row before."""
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
        had = len(self.moves)
        self.moves = np.concatenate([self.moves, new])[:MOST_MOVES]
        for power in range(max(had.bit_length(), 2), len(self.moves).bit_length()):
            self.pace = _settled(self.moves[: 2**power]) or self.pace

    def unit(self, wanted: float | None) -> float:
        """These velocities over the same ones in a unit whose pace is `wanted`."""
        ratio = wanted / self.pace if wanted and self.pace else 1.0
        size = max(ratio, 1 / ratio)
        if size < SAME_UNIT:
            return 1.0
        nearest = FAMILIAR[np.argmin(abs(FAMILIAR - size))]
        size = float(nearest if abs(nearest / size - 1) < 0.04 else f"{size:.2g}")
        return size if ratio > 1 else 1 / size

    def state(self) -> dict[str, Array]:
        return {"moves": self.moves, "pace": np.array(self.pace or 0.0)}

    def restore(self, state: Any) -> None:
        self.moves, self.pace = state["moves"].reshape(-1, 2), float(state["pace"]) or None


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


def filled(
    given: Array, moves: Callable[[], Array], stride: Callable[[], float] = lambda: 1.0
) -> Array:
    """Velocities, or the vectors of headings, with the agent's own move in place of each NaN.

    `stride` is the move that goes with a velocity of 1. Neither is worked out unless it is needed.
    """
    unknown = np.isnan(given)
    if not unknown.any():
        return given
    return np.where(unknown, moves()[..., : given.shape[-1]] / stride(), given)
