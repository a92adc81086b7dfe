"""Moments: the steps of all scenes, numbered one after another."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.sampling import ON_TIME


class Moments:
    """Where each track lies among the moments, and the time of each moment.

    A spell is a stretch of a scene that is never empty for long. Each spell has its own clock, set
    by its first row or, with `from_end`, by its last. So a stray time or an earlier recording
    cannot put later rows out of phase.
    """

    def __init__(
        self, scene: Array, appears: Array, heard: Array, ends: Array, step: float, from_end: bool
    ) -> None:
        """Each array has one value for each track: its scene, its first time, the time at which it
        was last heard of, and the time after which it is known to have ended."""
        spell, earliest, latest = _spells(scene, appears, heard, ends)
        span = np.ceil((latest - earliest) / step - ON_TIME).astype(np.int64)  # (spells,) in steps
        closes = np.cumsum(span + 1) - 1  # (spells,) the last moment of each

        # A track's clock reads `set_time` at moment `set_moment`.
        self.step = step
        self.set_time = (latest if from_end else earliest)[spell]
        self.set_moment = (closes if from_end else closes - span)[spell]

        # A row counts from the first moment by which it has come.
        self.first = self.at_or_after(slice(None), appears - ON_TIME * step)
        self.last = self.at_or_after(slice(None), heard - ON_TIME * step)
        self.ended = np.minimum(self.at_or_after(slice(None), ends), closes[spell] + 1)

    def at_or_after(self, track: Array | slice, time: Array) -> Array:
        """The first moment, on each track's clock, that is not before its `time`."""
        steps = (time - self.set_time[track]) / self.step
        return self.set_moment[track] + np.ceil(steps).astype(np.int64)

    def time(self, track: Array, steps: Array) -> Array:
        """The time so many steps after each track's first moment."""
        steps = self.first[track] + steps - self.set_moment[track]
        return self.set_time[track] + steps * self.step


def _spells(scene: Array, appears: Array, heard: Array, ends: Array) -> tuple[Array, ...]:
    """Each track's spell, and each spell's first and last time. It is over when all have ended."""
    order = np.lexsort((appears, scene))
    busy_until = pd.Series(ends[order]).groupby(scene[order]).cummax().to_numpy()
    opens = np.ones(len(order), bool)
    opens[1:] = (np.diff(scene[order]) > 0) | (appears[order][1:] > busy_until[:-1])
    spell = np.empty_like(order)
    spell[order] = np.cumsum(opens) - 1
    return spell, appears[order][opens], np.maximum.reduceat(heard[order], np.flatnonzero(opens))
