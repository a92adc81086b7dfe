"""Moments: the steps of all scenes, numbered one after another, and what is known at each."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.accepted import Accepted
from tmnlite.data.sampling import LONGEST_MEASURED, ON_TIME, row_at
from tmnlite.data.tracker import Tracked
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import ranges
from tmnlite.fast.jit import in_place

Arrays = tuple[Array, ...]

ROUNDING = 1e-3  # of a step: what the arithmetic of large times may lose


class Moments:
    """Where each track lies among the moments, and the time of each moment.

    A spell is a stretch of a scene that is never empty for long. Each spell has its own clock, set
    by its first row or, with `from_end`, by its last. So a stray time or an earlier recording
    cannot put later rows out of phase.

    No row after a moment's time is known at it. But times are often rounded, so a moment waits for
    a row that keeps the beat and is a little late, and then takes that row's time as its own.
    """

    def __init__(self, rows: Tracks, tracked: Tracked, step: float, from_end: bool) -> None:
        tracks, self.step = tracked.tracks, step
        latest_row = np.append(tracks["opened"], len(rows.time))[1:] - 1  # pending ones included
        appears, last_seen = rows.time[tracks["first"]], rows.time[latest_row]
        scene = rows.scene[tracks["agent"]]
        spell, earliest, latest = _spells(scene, appears, last_seen, tracks["ends"])
        span = np.ceil((latest - earliest) / step - ON_TIME).astype(np.int64)  # (spells,) in steps
        closes = np.cumsum(span + 1) - 1  # (spells,) the last moment of each

        # A track's clock reads `_set_time` at moment `_set_moment`.
        set_time, set_step = (latest, span) if from_end else (earliest, 0 * span)
        self._set_time, self._set_moment = set_time[spell], (closes - span + set_step)[spell]
        self._beyond = closes[spell] + 1
        self.time = np.repeat(set_time, span + 1) + ranges(-set_step, span + 1) * step  # (moments,)
        _wait_for_rows(rows.time, tracks, self._set_time, self._set_moment, step, self.time)

        # (tracks,) each. A track lasts for as long as its agent is awaited.
        self.first = self._on_the_beat(appears - ON_TIME * step)
        ended = self._at_or_after(tracks["ends"])
        awaited = np.minimum(self._at_or_after(tracked.until[latest_row]), ended) - 1
        self.last = np.maximum(self._on_the_beat(last_seen - ON_TIME * step), awaited)
        past = self._on_the_beat(rows.time[tracks["last"]] + ON_TIME * step)
        self.lengths = np.maximum(past - self.first, 1)
        self.endings = np.sort(ended)  # the moments at which they are known to have ended

    def nominal(self, moment: Array) -> Array:
        """The time of one moment of each track, if it did not wait."""
        return self._set_time + (moment - self._set_moment) * self.step

    def _on_the_beat(self, time: Array) -> Array:
        """The first moment of each track's clock whose nominal time is not before its `time`."""
        return self._set_moment + np.ceil((time - self._set_time) / self.step).astype(np.int64)

    def _at_or_after(self, time: Array) -> Array:
        """The same by the moments' own times, and no further than the end of the spell."""
        moment = self._on_the_beat(time - ON_TIME * self.step)
        return np.minimum(moment + (self.time.take(moment, mode="clip") < time), self._beyond)

    def locate(self, tracked: Tracked, accepted: Accepted) -> tuple[Array, Array, int]:
        """For each step of each track: its latest accepted row, and whether it is present, fresh
        and measured, as `Grid` has them. Then the count of steps that have a row of their own."""
        steps = int(np.sum(self.last - self.first + 1))
        known, flags = np.empty(steps, np.int64), np.empty((3, steps), bool)
        seen = tracked.tracks, tracked.rows["time"], tracked.until
        rows = accepted.start, accepted.time, accepted.since
        clock = self.time, self.first, self.last, self.nominal(self.first)
        return known, flags, _locate(seen, rows, clock, self.step, known, flags)


def _spells(scene: Array, appears: Array, last_seen: Array, ends: Array) -> Arrays:
    """Each track's spell, and each spell's first and last time. It is over when all have ended."""
    order = np.lexsort((appears, scene))
    busy_until = pd.Series(ends[order]).groupby(scene[order]).cummax().to_numpy()
    opens = np.ones(len(order), bool)
    opens[1:] = (np.diff(scene[order]) > 0) | (appears[order][1:] > busy_until[:-1])
    spell = np.empty_like(order)
    spell[order] = np.cumsum(opens) - 1
    latest = np.maximum.reduceat(last_seen[order], np.flatnonzero(opens))
    return spell, appears[order][opens], latest


@in_place
def _wait_for_rows(
    time: Array, tracks: Array, set_time: Array, set_moment: Array, step: float, moment_time: Array
) -> None:
    kept_beat = True
    for k in range(len(tracks)):
        opened = tracks[k]["opened"]
        kept_beat |= not tracks[k - 1]["cut"]  # a newcomer has yet to miss it
        for row in range(opened, tracks[k + 1]["opened"] if k + 1 < len(tracks) else len(time)):
            steps = (time[row] - set_time[k]) / step
            late = steps - np.rint(steps)
            if -ROUNDING <= late <= (ON_TIME if kept_beat else ROUNDING):
                moment = min(set_moment[k] + int(np.rint(steps)), len(moment_time) - 1)
                moment_time[moment] = max(moment_time[moment], time[row])
            kept_beat = abs(late) <= ON_TIME


@in_place
def _locate(
    tracked: Arrays, accepted: Arrays, clock: Arrays, step: float, known: Array, flags: Array
) -> int:
    (tracks, seen, until), (start, time, since) = tracked, accepted
    moment_time, first, last, begin = clock
    present, fresh, measured = flags[0], flags[1], flags[2]
    at = own = 0
    for k in range(len(tracks)):
        track, final = tracks[k], start[k + 1] - 1
        stop = tracks[k + 1]["opened"] if k + 1 < len(tracks) else len(seen)
        latest, usable, recent, row = track["opened"], start[k], start[k], start[k]
        for moment in range(first[k], last[k] + 1):
            now = moment_time[moment]
            while latest + 1 < stop and seen[latest + 1] <= now:
                latest += 1
            while usable < final and since[usable + 1] <= now:
                usable += 1
            known[at] = usable
            present[at] = seen[latest] <= now < min(until[latest], track["ends"])

            # With hindsight, and so only to choose what is scored
            while recent < final and time[recent + 1] <= now:
                recent += 1
            fresh[at] = present[at] and now - time[recent] < (1 - ON_TIME) * step
            beat = begin[k] + (moment - first[k]) * step
            row = row_at(time, row, final, beat, step)
            on_time = beat - time[row] <= ON_TIME * step
            bridged = row < final and time[row + 1] - time[row] <= LONGEST_MEASURED * step
            measured[at] = (on_time or bridged) and not track["false_start"]
            own += on_time and measured[at] and fresh[at] and row == usable
            at += 1
    return own
