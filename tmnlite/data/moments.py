"""Moments: the steps of all scenes, numbered one after another."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.sampling import LONGEST_GAP, ON_TIME


class Moments:
    """Where each track lies among the moments, and the time of each moment.

    A spell is a stretch of a scene that is never empty for long. Each spell has its own clock, set
    by its first row or, with `from_end`, by its last. So a stray time or an earlier recording
    cannot put later rows out of phase.
    """

    def __init__(
        self, scene: Array, appears: Array, vanishes: Array, step: float, from_end: bool
    ) -> None:
        """Each array has one value for each track."""
        spell, earliest, latest = _spells(scene, appears, vanishes, LONGEST_GAP * step)
        span = np.ceil((latest - earliest) / step - ON_TIME).astype(np.int64)  # (spells,) in steps
        closes = np.cumsum(span + 1) - 1  # (spells,) the last moment of each

        # A track's clock reads `set_time` at moment `set_moment`.
        self.step = step
        self.set_time = (latest if from_end else earliest)[spell]
        self.set_moment = (closes if from_end else closes - span)[spell]

        # A row counts from the first moment by which it has come.
        appears, vanishes = (appears - self.set_time) / step, (vanishes - self.set_time) / step
        self.first = self.set_moment + np.ceil(appears - ON_TIME).astype(np.int64)
        self.last = self.set_moment + np.ceil(vanishes - ON_TIME).astype(np.int64)

        # A track is known to have ended once it has been away too long, or its spell is over.
        still_awaited = self.set_moment + np.floor(vanishes + LONGEST_GAP).astype(np.int64)
        self.ended = np.minimum(still_awaited, closes[spell]) + 1

    def time(self, track: Array, steps: Array) -> Array:
        """The time so many steps after each track's first moment."""
        steps = self.first[track] + steps - self.set_moment[track]
        return self.set_time[track] + steps * self.step


def _spells(scene: Array, appears: Array, vanishes: Array, gap: float) -> tuple[Array, ...]:
    """Each track's spell, and each spell's first and last time. A longer gap parts two spells."""
    order = np.lexsort((appears, scene))
    busy_until = pd.Series(vanishes[order]).groupby(scene[order]).cummax().to_numpy()
    opens = np.ones(len(order) + 1, bool)
    opens[1:-1] = (np.diff(scene[order]) > 0) | (appears[order][1:] - busy_until[:-1] > gap)
    spell = np.empty_like(order)
    spell[order] = np.cumsum(opens[:-1]) - 1
    return spell, appears[order][opens[:-1]], busy_until[opens[1:]]
