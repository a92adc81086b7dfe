"""Tracks on a regular clock, and the windows that can be cut from them."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.arrays import Array, indices
from tmnlite.data import sampling
from tmnlite.data.edges import GivenGraph
from tmnlite.data.frame import Frame, taken
from tmnlite.data.projection import on_own_planes
from tmnlite.data.sampling import LONGEST_GAP, LONGEST_MEASURED, ON_TIME, Accepted, Gauge
from tmnlite.data.tracker import Tracked
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Finished, Observed, Paths, ranges
from tmnlite.errors import InputError, log
from tmnlite.fast.jit import kernel


class Grid:
    """One row for each track at each step of its scene's clock.

    A track is an agent's stay: a long gap or a jump ends it, and a short gap is filled. It runs on
    past its last row for as long as the agent is awaited. A window is named by the row of its last
    observed step. The grid only points into the accepted rows, and `observed` reads none that was
    accepted later than the window's own time.
    """

    def __init__(
        self,
        tracks: Tracks,
        step: float,
        from_end: bool = False,
        *,
        replay: bool = False,
        pace: float | None = None,
    ) -> None:
        """Clocks are set by their first rows or, with `from_end`, by their last.

        With `replay`, the outliers that reading set aside are gated again as they came, as for a
        forecast. With `pace`, velocities are brought to that unit; see sampling.py.
        """
        self.tracks, self.step, self._pace = tracks, float(step), pace
        self._counted = False  # whether the user has been told of windows left out
        rows = tracks.with_outliers() if replay else tracks
        tracked = rows.tracked(step)
        self.accepted = tracked.accepted(self.step)
        self._graph = None if tracks.graph is None else GivenGraph(tracks, tracks.graph, self.step)
        self.gauge = Gauge.of(rows, self.step)
        self.velocity_unit = self.gauge.unit(pace)  # the data's over the grid's: 3.6 for km/h

        # (tracks,) each
        self.agent, self._ends = tracked.tracks["agent"].copy(), tracked.tracks["ends"].copy()
        self.scene = tracks.scene[self.agent]
        self._moments = moments = Moments(rows, tracked, self.step, from_end)
        self.lengths = moments.lengths  # steps from its first row to its last
        count = moments.last - moments.first + 1
        self.start = np.concatenate([[0], np.cumsum(count)])  # (tracks + 1,)
        self._last_seen = self.start[:-1] + self.lengths - 1  # (tracks,) at this row
        self.track = np.repeat(np.arange(len(count)), count)  # (rows,)
        # (rows,) equal for the rows of one scene and step; increasing with scene, then step
        self.moment = ranges(moments.first, count)

        # (rows,) each. `known` is the latest accepted row. A forecast may be issued where
        # `present`. It is scored if issued where `_fresh`, with a row under a step old, on the
        # steps that are `measured`. In a regular grid, each step has a row of its own.
        self.known, flags, own_rows = moments.locate(tracked, self.accepted)
        self.present, self._fresh, self.measured = flags
        self._regular = own_rows == len(self) == len(rows.time)

    @classmethod
    def of(
        cls, tracks: Tracks, step: float | None = None, from_end: bool = False, **options: Any
    ) -> "Grid":
        """The grid of `tracks`, by default at their own step. Refuses a step far too short."""
        step = tracks.step if step is None else step
        gaps = _gaps(tracks)
        if len(gaps) > 1 and np.mean(gaps > LONGEST_GAP * step) > 0.75:
            raise InputError(
                f"an agent's rows are about {np.median(gaps):g} apart, too coarse for a step of "
                f"{step:g}; check the unit of time, or train a model at the data's step"
            )
        if len(gaps) and not np.isclose(tracks.step, step, rtol=1e-3, atol=0):
            log.info(f"resampling from the data's step of {tracks.step:g} to {step:g}")
        return cls(tracks, step, from_end, **options)

    def __len__(self) -> int:
        return len(self.track)

    # The clock

    def time(self, rows: Array) -> Array:
        """The time of each row, in the unit of the tracks."""
        return self._moments.time[self.moment[rows]]

    @cached_property
    def first(self) -> Array:
        """(tracks,) the step of its scene at which each begins."""
        first = pd.Series(self._moments.first)
        return (first - first.groupby(self.scene).transform("min")).to_numpy()

    # Whole columns. They are filled with hindsight, so no forecast may start from them.

    @cached_property
    def _motion(self) -> Frame:
        rows, length = self.accepted, np.diff(self.start)
        end = self._moments.nominal(self._moments.last)
        runs = rows.start[:-1], rows.start[1:] - 1, end, length, self.step

        def sample(values: Array) -> Array:
            return values if self._regular else sampling.resample(rows.time, values, *runs)

        return rows.motion(sample, length, self.gauge, self._pace)

    @property
    def position(self) -> Array:
        return self._motion["position"]

    @property
    def velocity(self) -> Array | None:
        return self._motion.get("velocity")

    @property
    def heading(self) -> Array | None:
        return self._motion.get("heading")

    @cached_property
    def extra(self) -> dict[str, Array]:
        """The other columns, each at its latest known value."""
        return self.accepted.extra if self._regular else taken(self.accepted.extra, self.known)

    @property
    def filled(self) -> int:
        """How many steps lie in the gaps of a track."""
        return int(np.count_nonzero(~self.measured[ranges(self.start[:-1], self.lengths)]))

    def to_frame(self) -> pd.DataFrame:
        """The measured steps as a track table. Filled gaps are left out, so none becomes truth."""
        rows = np.flatnonzero(self.measured)
        agent, time = self.agent[self.track[rows]], sampling.tidy(self.time(rows), self.step)
        table = self.tracks.table(agent, time, **taken(self._motion, rows))
        return table.join(pd.DataFrame(taken(self.extra, rows)))

    # Windows

    def windows(
        self,
        observe: int,
        horizon: int,
        stride: int = 1,
        max_windows: int | None = None,
        least: int | None = None,  # steps of the horizon that must be measured; by default all
    ) -> Array:
        """The rows, in order of moment, with `observe` steps so far and `horizon` measured ahead.

        Of each track, every `stride`th window is taken, and at most the earliest `max_windows`.
        """
        least = least or horizon
        room = np.maximum(self.lengths - observe - least + 1, 0)  # (tracks,)
        rows = ranges(self.start[:-1] + observe - 1, room)
        if stride > 1:
            rows = rows[ranges(0 * room, room) % stride == 0]
        if not self._regular:
            measured = np.cumsum(self.measured)
            until = np.minimum(rows + horizon, self._last_seen[self.track[rows]])
            enough = self._fresh[rows] & (measured[until] - measured[rows] >= least)
            if least == horizon and 0 < enough.sum() < len(rows) and not self._counted:
                self._counted = True
                hint = "; a longer step would keep more" if enough.mean() < 0.5 else ""
                share = f"{np.sum(~enough):,} of {len(rows):,}"
                log.info(f"left out {share} windows with gaps in their truth{hint}")
            rows = rows[enough]
        if max_windows is not None:
            count = np.bincount(self.track[rows])
            rows = rows[ranges(0 * count, count) < max_windows]
        return rows[np.argsort(self.moment[rows], kind="stable")]

    def windows_in_view(
        self, observe: int, horizon: int, stride: int = 1, max_windows: int | None = None
    ) -> Array:
        """As `windows`, but one measured step within the horizon is enough. See `partial_future`.

        These are the windows to learn from. Near an exit, those who stay for the whole horizon
        are those who slow down, so a model that sees only them slows everyone.
        """
        return self.windows(observe, horizon, stride, max_windows, least=1)

    def why_no_windows(self, observe: int, horizon: int) -> str:
        """Which rule left `windows` empty, and what would fit."""
        longest, needed = self.lengths.max(initial=0), observe + horizon
        if longest < needed:
            splits = len(self.agent) - len(self.tracks.ids)
            return (
                f"a window needs observe + horizon = {needed} steps of {self.step:g}, but the "
                f"longest track has {longest}"
                + (f" (long gaps or leaps split tracks {splits:,} times)" if splits else "")
                + (f"; make observe + horizon at most {longest}; or" if longest > 2 else ";")
                + " check the time and id columns and the step"
            )
        return (
            f"no track has {horizon} steps in a row without a missing one, and filled gaps are "
            f"never used as truth; rows are about {np.median(_gaps(self.tracks)):g} apart and the "
            f"step is {self.step:g}, so use a longer step or a shorter horizon"
        )

    # Who is there, and what is known of them

    @cached_property
    def _by_moment(self) -> tuple[Array, Array]:
        rows = np.argsort(self.moment, kind="stable")
        rows = rows if self._regular else rows[self.present[rows]]
        return rows, self.moment[rows]

    def company(self, rows: Array) -> Array:
        """The rows of every agent present at the moment of any of `rows`, in order of moment."""
        everyone, moment = self._by_moment
        wanted = np.unique(self.moment[rows])
        first = np.searchsorted(moment, wanted)
        return everyone[ranges(first, np.searchsorted(moment, wanted, "right") - first)]

    def around(self, row: int, most: int) -> Array:
        """`row` and the rows nearest to it at its moment: `most` in all, if there are so many."""
        rows = self.company(np.array([row]))
        if len(rows) <= most:
            return rows
        offset = self.position[rows] - self.position[row]
        square = np.where(rows == row, -1, np.einsum("nd,nd->n", offset, offset))
        return rows[np.argpartition(square, most - 1)[:most]]

    def last_rows(self) -> Array:
        """The rows of every agent present at the last step of its scene."""
        end = self._moments.last  # (tracks,)
        scene_end = np.maximum.accumulate(end)[np.searchsorted(self.scene, self.scene, "right") - 1]
        rows = self.start[1:][end == scene_end] - 1
        return rows[self.present[rows]]

    def observed(self, rows: Array, observe: int) -> Observed:
        """The last `observe` steps up to each row, from the rows accepted by then alone."""
        rows = indices("rows", rows, (None,), len(self))
        track, moment, now = self.track[rows], self.moment[rows], self.time(rows)
        length, agent = np.minimum(rows - self.start[track] + 1, observe), self.agent[track]
        runs = track, self.known[rows], now, length
        observed = self.accepted.observed(*runs, observe, self.gauge, self._pace)
        edges = self._graph.among(agent, moment, now) if self._graph else None
        observed = replace(observed, moment=moment, ids=self.tracks.ids[agent], edges=edges)
        return on_own_planes(self.tracks.projection, observed, observed.position[:, -1])

    def partial_future(self, rows: Array, horizon: int) -> tuple[Paths, Array]:
        """The next `horizon` steps after each row, and (n, horizon) which of them were measured.

        Only those are truth. A step in a gap is interpolated, and one after the track's end
        repeats its last, so every number is finite and may be multiplied by the mask.
        """
        rows = indices("rows", rows, (None,), len(self))
        ahead = rows[:, None] + np.arange(1, horizon + 1)  # (n, horizon)
        last = self._last_seen[self.track[rows]][:, None]
        measured = (ahead <= last) & self.measured.take(ahead, mode="clip")
        np.minimum(ahead, last, out=ahead)
        velocity = None if self.velocity is None else self.velocity.take(ahead, axis=0)
        truth, on_map = Paths(self.position.take(ahead, axis=0), velocity), self.tracks.projection
        if on_map and on_map.whole_world:  # in the coordinates that `observed` gives at `rows`
            truth = on_own_planes(on_map, truth, self.observed(rows, 1).position[:, 0])
        return truth, measured

    # Finished tracks, for the memory

    def finished(self, tracks: Array) -> Finished:
        """These tracks, up to their ends."""
        return self.accepted.finished(indices("tracks", tracks, (None,), len(self.agent)))

    @cached_property
    def finish_order(self) -> Array:
        """(tracks,) the order in which tracks are known to have ended."""
        return self.accepted.in_order(np.arange(len(self.agent)), self._ends, self.scene)

    def finished_before(self, rows: Array) -> Array:
        """How many of `finish_order` are known to have ended at each row's time."""
        return np.searchsorted(self._moments.endings, self.moment[rows], "right")


def _gaps(tracks: Tracks) -> Array:
    """The time between each two rows of an agent."""
    return np.delete(np.diff(tracks.time), tracks.start[1:-1] - 1)


# Moments: the steps of all scenes, numbered one after another, and what is known at each.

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


@kernel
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


@kernel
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
            row = sampling.row_at(time, row, final, beat, step)
            on_time = beat - time[row] <= ON_TIME * step
            bridged = row < final and time[row + 1] - time[row] <= LONGEST_MEASURED * step
            measured[at] = (on_time or bridged) and not track["false_start"]
            own += on_time and measured[at] and fresh[at] and row == usable
            at += 1
    return own
