"""The rule of screening.py applied to a whole recording: which rows make up which tracks."""

from functools import cached_property
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.crowd import Crowd, no_samples, usual_sizes
from tmnlite.data.sampling import ON_TIME
from tmnlite.data.screening import AGENT, AGREEING, FORGOTTEN, awaited, judge, patience
from tmnlite.data.windows import ranges


class Judged:
    """Every row of some `Tracks`, judged in turn, and the tracks that came of it.

    The tracks are those that a stream would have had. One that was cut because its opening proved
    wild keeps all its rows, and the track after it repeats the sound ones.
    """

    def __init__(self, tracks: Any, step: float) -> None:
        self.tracks, self.step = tracks, step
        time = tracks.time

        # A visit is an id's rows, until it has been away for long enough to be forgotten.
        begins = np.ones(len(time) + 1, bool)
        begins[1:-1] = np.diff(time) > FORGOTTEN * step
        begins[tracks.start] = True
        visit = np.flatnonzero(begins)

        # A stream may carry on from here, with the agents that the last scene has not forgotten.
        last_scene = np.flatnonzero(tracks.scene == tracks.scene[-1:].max(initial=0))
        heard = time[tracks.start[last_scene + 1] - 1]
        self.now = heard.max(initial=-np.inf)
        self.recent = last_scene[self.now - heard <= FORGOTTEN * step]
        slot = np.full(len(visit) - 1, -1)
        slot[np.searchsorted(visit, tracks.start[self.recent + 1]) - 1] = range(len(self.recent))
        states = np.zeros(len(self.recent) + 1, AGENT)

        self.verdicts = judge(
            time, tracks.position, tracks.velocity, visit, slot, states, self._crowd(visit), step
        )
        self.states = states[:-1]  # of the `recent` agents
        take, begin, cadence, _ = self.verdicts

        # Doubted rows, and those of them that were never accepted
        self.doubted = np.flatnonzero(take == 0)
        overruling = np.flatnonzero(take > 1)
        self._late = ranges(overruling - take[overruling] + 1, take[overruling] - 1)
        self._late_since = np.repeat(time[overruling], take[overruling] - 1)
        self.refused = np.setdiff1d(self.doubted, self._late, assume_unique=True)

        # Track k was opened by row opened[k], and has accepted rows number _first[k] to _last[k].
        self.opened = opened = np.flatnonzero(begin)
        self.agent = np.searchsorted(tracks.start, opened, "right") - 1
        number = opened - np.searchsorted(self.refused, opened)
        self._first = number - begin[opened] + 1
        self._last = np.append(number - take[opened], len(time) - len(self.refused) - 1)[1:]

        last = self._row(self._last)
        expires = time[last] + patience(cadence[last]) * step
        successor = np.where(np.diff(self.agent, append=-1), np.inf, np.roll(time[opened], -1))
        self.cut = successor <= expires  # (tracks,) whether a leap ended it, and not an absence
        self.ends = np.where(self.cut, successor - ON_TIME * step, expires)
        self._own = np.roll(self._first, -1) - self._first  # rows before the next track's first
        self.false_start = self.cut & (
            (self._own < AGREEING) | (self._own <= self._last - self._first)
        )

    def _crowd(self, visit: Array) -> Crowd:
        """What was usual in each scene. Leaves the last one's in `counts` and `usual`."""
        tracks, moves = self.tracks, np.diff(visit) - 1
        scene = tracks.scene[np.searchsorted(tracks.start, visit[:-1], "right") - 1]
        samples = np.frexp(moves)[1].astype(np.int64)  # the moves for which `is_sampled`
        rows = np.repeat(visit[:-1], samples) + (1 << ranges(0 * samples, samples))
        of_scene = np.repeat(scene, samples)  # already in order
        rows = rows[np.lexsort((tracks.time[rows], of_scene))]
        time = tracks.time[rows]
        counts = no_samples()
        size = usual_sizes(
            tracks.position.take(rows, axis=0) - tracks.position.take(rows - 1, axis=0),
            (time - tracks.time[rows - 1]) / self.step,
            None if tracks.velocity is None else tracks.velocity.take(rows, axis=0),
            of_scene,
            counts,
        )
        first, stop = np.searchsorted(of_scene, [scene, scene + 1])
        sampled = len(rows) and of_scene[-1] == scene[-1]
        self.counts = counts if sampled else no_samples()
        self.usual: Array = size[-1] if sampled else np.zeros(2)
        return Crowd(time, size, first, stop)

    def _row(self, number: Array) -> Array:
        """The row of each accepted row's number."""
        skips = self.refused - np.arange(len(self.refused))
        return number + np.searchsorted(skips, number, "right")

    # The tracks, for forecasts

    @cached_property
    def start(self) -> Array:
        """(tracks + 1,) track k has the accepted rows start[k]:start[k + 1]."""
        return np.append(0, np.cumsum(self._last - self._first + 1))

    @cached_property
    def _rows(self) -> Array | None:
        """The accepted rows, track by track, or None if that is simply every row."""
        if len(self.doubted) == 0 and not self.cut.any():
            return None
        accepted = np.delete(np.arange(len(self.tracks.time)), self.refused)
        return accepted[ranges(self._first, np.diff(self.start))]

    def accepted(self, column: Array) -> Array:
        """The accepted rows of a column, track by track."""
        return column if self._rows is None else column.take(self._rows, axis=0)

    @cached_property
    def velocity(self) -> Array | None:
        """Every row's given velocity, with NaN for a wild one."""
        velocity, wild = self.tracks.velocity, self.verdicts.wild_velocity
        return np.where(wild[:, None], np.nan, velocity) if wild.any() else velocity

    def since(self) -> Array:
        """For each accepted row, the time at which its track accepted it."""
        time = self.tracks.time
        if self._rows is None:
            return time
        since = time.copy()
        since[self._late] = self._late_since
        return np.maximum(since[self._rows], np.repeat(time[self.opened], np.diff(self.start)))

    def waits(self) -> tuple[Array, Array, Array]:
        """(track, from, until): an agent counts as present after each doubted row, and between the
        rows of a slow reporter."""
        cadence = self.verdicts.cadence
        rows = np.flatnonzero((cadence > 0) | (self.verdicts.take == 0))
        track, time = np.searchsorted(self.opened, rows, "right") - 1, self.tracks.time[rows]
        return track, time, time + (awaited(cadence[rows]) - ON_TIME) * self.step

    # With hindsight

    def wild_rows(self) -> Array:
        """The rows that no sound track has."""
        false = self.false_start
        return np.union1d(self.refused, self._row(ranges(self._first[false], self._own[false])))

    def leaps(self) -> Array:
        """The rows at which an id passed to another agent."""
        return self._row(self._first[np.flatnonzero(self.cut & ~self.false_start) + 1])

    def spans(self) -> tuple[Array, Array]:
        """The first and last row of each track."""
        return self._row(self._first), self._row(self._last)
