"""Tracks on a regular clock, and the windows that can be cut from them."""

import logging
from functools import cached_property

import numpy as np
import pandas as pd

from tmnlite.arrays import Array, indices
from tmnlite.data.given_graph import GivenGraph
from tmnlite.data.moments import Moments
from tmnlite.data.sampling import LONGEST_GAP, locate, resample, tidy
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import (
    Finished,
    Observed,
    Paths,
    as_angles,
    as_vectors,
    finished_tracks,
    ranges,
    tie_breakers,
)
from tmnlite.errors import InputError

log = logging.getLogger("tmnlite")

TRACKS_AT_ONCE = 2048


class Grid:
    """One row for each track at each step of its scene's clock.

    A track is an agent's stay: a long gap ends it, and a short one is filled. A window is named
    by the row of its last observed step. The grid only points into the raw rows, and `observed`
    reads no row later than the window's own time.
    """

    def __init__(self, tracks: Tracks, step: float, from_end: bool = False) -> None:
        """Clocks are set by their first rows or, with `from_end`, by their last."""
        self.tracks, self.step = tracks, float(step)
        self._counted = False  # whether the user has been told of windows left out
        time = tracks.time

        # Tracks: an agent's raw rows, cut at each long gap.
        begins = np.ones(len(time) + 1, bool)
        begins[1:-1] = np.diff(time) > LONGEST_GAP * step
        begins[tracks.start] = True
        self._raw_start = np.flatnonzero(begins)  # (tracks + 1,)
        self.agent = np.searchsorted(tracks.start, self._raw_start[:-1], "right") - 1  # (tracks,)
        self.scene = tracks.scene[self.agent]  # (tracks,)
        appears, self._vanishes = time[self._raw_start[:-1]], time[self._raw_start[1:] - 1]

        self._moments = moments = Moments(self.scene, appears, self._vanishes, step, from_end)
        scene_opens = moments.first[np.searchsorted(self.scene, self.scene)]
        self.first = moments.first - scene_opens  # (tracks,) in steps
        count = moments.last - moments.first + 1
        self.start = np.concatenate([[0], np.cumsum(count)])  # (tracks + 1,)
        self.track = np.repeat(np.arange(len(count)), count)  # (rows,)
        # (rows,) each: a forecast may be issued where `present`, and scored where `measured`
        self._known, self.present, self.measured, self._regular = locate(
            time, self._raw_start, self.time(self.start[:-1]), self.start, step
        )

    @classmethod
    def of(cls, tracks: Tracks, step: float | None = None, from_end: bool = False) -> "Grid":
        """The grid of `tracks`, by default at their own step. Refuses a step far too short."""
        step = tracks.step if step is None else step
        if not 0 < step < np.inf:
            raise InputError(f"the step must be a positive number, not {step}")
        grid = cls(tracks, step, from_end)
        gaps, splits = len(tracks.time) - len(tracks.ids), len(grid.agent) - len(tracks.ids)
        if gaps > 1 and splits > 0.75 * gaps:
            raise InputError(
                f"an agent's rows are about {grid._usual_gap():g} apart, too coarse for a step of "
                f"{step:g}; check the unit of time, or train a model at the data's step"
            )
        if gaps and not np.isclose(tracks.step, step, rtol=1e-3, atol=0):
            log.info(f"resampling from the data's step of {tracks.step:g} to {step:g}")
        return grid

    def __len__(self) -> int:
        return len(self.track)

    # The clock

    def time(self, rows: Array) -> Array:
        """The time of each row, in the unit of the tracks."""
        track = self.track[rows]
        return self._moments.time(track, rows - self.start[track])

    @cached_property
    def moment(self) -> Array:
        """(rows,) equal for the rows of one scene and step; increasing with scene, then step."""
        return ranges(self._moments.first, np.diff(self.start))

    # Whole columns. They are filled with hindsight, so no forecast may start from them.

    @cached_property
    def position(self) -> Array:
        return self._column(self.tracks.position)

    @cached_property
    def velocity(self) -> Array | None:
        return None if self.tracks.velocity is None else self._column(self.tracks.velocity)

    @cached_property
    def heading(self) -> Array | None:
        return None if self._facing is None else as_angles(self._column(self._facing))

    @cached_property
    def extra(self) -> dict[str, Array]:
        """The other columns, each at its latest known value."""
        known = slice(None) if self._regular else self._known
        return {name: column[known] for name, column in self.tracks.extra.items()}

    def to_frame(self) -> pd.DataFrame:
        """The measured steps as a track table. Filled gaps are left out, so none becomes truth."""
        rows = np.flatnonzero(self.measured)
        others = {"heading": self.heading, **self.extra}
        table = self.tracks.table(
            self.agent[self.track[rows]],
            tidy(self.time(rows), self.step),
            self.position[rows],
            None if self.velocity is None else self.velocity[rows],
        )
        return table.join(pd.DataFrame({k: v[rows] for k, v in others.items() if v is not None}))

    def _column(self, values: Array) -> Array:
        if self._regular:
            return values
        first, last = self._raw_start[:-1], self._raw_start[1:] - 1
        end, length = self.time(self.start[1:] - 1), np.diff(self.start)
        return resample(self.tracks.time, values, first, last, end, length, self.step)

    @cached_property
    def _facing(self) -> Array | None:
        return None if self.tracks.heading is None else as_vectors(self.tracks.heading)

    # Windows

    def windows(
        self, observe: int, horizon: int, stride: int = 1, max_windows: int | None = None
    ) -> Array:
        """The rows, in order of moment, with `observe` steps so far and `horizon` measured ahead.

        Of each track, every `stride`th window is taken, and at most the earliest `max_windows`.
        """
        room = np.maximum(np.diff(self.start) - observe - horizon + 1, 0)  # (tracks,)
        rows = ranges(self.start[:-1] + observe - 1, room)
        if stride > 1:
            rows = rows[ranges(0 * room, room) % stride == 0]
        if not self._regular:
            filled = np.cumsum(~self.measured)
            whole = self.present[rows] & (filled[rows + horizon] == filled[rows])
            self._count_left_out(int(np.sum(~whole)), len(rows))
            rows = rows[whole]
        if max_windows is not None:
            count = np.bincount(self.track[rows])
            rows = rows[ranges(0 * count, count) < max_windows]
        return rows[np.argsort(self.moment[rows], kind="stable")]

    def _count_left_out(self, left_out: int, windows: int) -> None:
        if 0 < left_out < windows and not self._counted:
            self._counted = True
            hint = "; a longer step would keep more" if left_out > windows / 2 else ""
            log.info(f"left out {left_out:,} of {windows:,} windows with gaps in their truth{hint}")

    def why_no_windows(self, observe: int, horizon: int) -> str:
        """Which rule left `windows` empty, and what would fit."""
        longest, needed = np.diff(self.start).max(initial=0), observe + horizon
        if longest < needed:
            splits = len(self.agent) - len(self.tracks.ids)
            return (
                f"a window needs observe + horizon = {needed} steps of {self.step:g}, but the "
                f"longest track has {longest}"
                + (f" ({splits} gaps of over 6 steps split tracks)" if splits else "")
                + (f"; make observe + horizon at most {longest}" if longest > 2 else "")
                + ("; or" if longest > 2 else ";")
                + " check the time and id columns and the step"
            )
        return (
            f"no track has {horizon} steps in a row without a missing one, and filled gaps are "
            f"never used as truth; rows are about {self._usual_gap():g} apart and the step is "
            f"{self.step:g}, so use a longer step or a shorter horizon"
        )

    def _usual_gap(self) -> float:
        gaps = np.delete(np.diff(self.tracks.time), self.tracks.start[1:-1] - 1)
        return float(np.median(gaps))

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
        return self.start[1:][end == scene_end] - 1

    def observed(self, rows: Array, observe: int) -> Observed:
        """The last `observe` steps up to each row, from the raw rows known by then alone."""
        rows = indices("rows", rows, (None,), len(self))
        tracks, track, moment = self.tracks, self.track[rows], self.moment[rows]
        length = np.minimum(rows - self.start[track] + 1, observe)
        runs = (self._raw_start[track], self._known[rows], self.time(rows), length)

        def sample(values: Array) -> Array:
            return resample(tracks.time, values, *runs, self.step, observe)

        return Observed(
            position=sample(tracks.position),
            length=length,
            moment=moment,
            velocity=None if tracks.velocity is None else sample(tracks.velocity),
            heading=None if self._facing is None else as_angles(sample(self._facing)),
            ids=tracks.ids[self.agent[track]],
            edges=self._graph.among(self.agent[track], moment, runs[2]) if self._graph else None,
            extra={name: column[self._known[rows]] for name, column in tracks.extra.items()},
        )

    @cached_property
    def _graph(self) -> GivenGraph | None:
        graph = self.tracks.graph
        return None if graph is None else GivenGraph(self.tracks, graph, self.step)

    def future(self, rows: Array, horizon: int) -> Paths:
        """The true next `horizon` steps after each row. Its track must last that long."""
        rows = indices("rows", rows, (None,), len(self))
        if (rows + horizon >= self.start[self.track[rows] + 1]).any():
            raise ValueError(f"a track ends within {horizon} steps of one of these rows")
        ahead = rows[:, None] + np.arange(1, horizon + 1)  # (n, horizon)
        velocity = None if self.velocity is None else self.velocity.take(ahead, axis=0)
        return Paths(self.position.take(ahead, axis=0), velocity)

    # Finished tracks, for the memory

    def finished(self, tracks: Array) -> Finished:
        """These tracks, up to their ends."""
        tracks = indices("tracks", tracks, (None,), len(self.agent))
        first, last = self._raw_start[tracks], self._raw_start[tracks + 1] - 1
        return finished_tracks(self.tracks.time, self.tracks.position, first, last, self.step)

    @cached_property
    def finish_order(self) -> Array:
        """(tracks,) the order in which tracks are known to have ended."""
        every = np.arange(len(self.agent))
        parts = np.array_split(every, len(every) // TRACKS_AT_ONCE + 1)
        ties = np.hstack([tie_breakers(self.finished(part)) for part in parts])
        return np.lexsort([*ties, self._vanishes, self.scene])

    @cached_property
    def _known_ended(self) -> Array:
        return self._moments.ended[self.finish_order]  # never decreasing

    def finished_before(self, rows: Array) -> Array:
        """How many of `finish_order` are known to have ended at each row's time."""
        return np.searchsorted(self._known_ended, self.moment[rows], "right")
