"""`Tracks`: the measured rows of every agent, in one set of flat arrays."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tmnlite import plots
from tmnlite.data.clock import Clock, infer_step, is_duration
from tmnlite.data.frame import Frame, extra_of, remapped, taken
from tmnlite.data.projection import Projection
from tmnlite.data.readers import Paths, read_tracks
from tmnlite.data.readers.columns import parse_columns
from tmnlite.data.readers.formats import array_table
from tmnlite.data.readers.rows import Options
from tmnlite.data.tracker import AGREEING, Tracked, Tracker
from tmnlite.data.windows import ranges
from tmnlite.data.writing import write_table
from tmnlite.errors import InputError
from tmnlite.settings import number

ENOUGH_SCENES = 5  # to split between scenes
NEAR = 4 / 3  # a part of a split may be this much larger or smaller than was asked
BRIEF = 200  # rows of a track, too few to give windows on both sides of a cut
LONG_ABSENCE = 50  # steps

# A time is wild if it lies further from the rest of its scene than both of these.
STRAY_STEPS = 1000
STRAY_SPANS = 3  # of the time that the rest of the scene covers

PER_ROW = ("time", "position", "velocity", "heading")


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """Where each agent was measured: sorted and repaired, but neither gap-filled nor resampled.

    Agent `a` owns rows `start[a]:start[a + 1]`, in order of time. Agents are ordered by scene,
    then by their first time.
    """

    time: np.ndarray  # (rows,) in the file's unit; seconds for dates
    position: np.ndarray  # (rows, D); metres for geographic data
    start: np.ndarray  # (agents + 1,)
    scene: np.ndarray  # (agents,) index into scene_names
    ids: np.ndarray  # (agents,)
    scene_names: np.ndarray  # (scenes,)
    step: float
    step_given: bool = False
    velocity: np.ndarray | None = None  # (rows, D); m/s for geographic data; NaN if unknown
    heading: np.ndarray | None = None  # (rows,) radians; NaN if unknown
    extra: dict[str, np.ndarray] = field(default_factory=dict)  # other columns, each (rows,)
    clock: Clock = field(default_factory=Clock)
    projection: Projection | None = None
    graph: pd.DataFrame | None = None  # an edge table, such as a skeleton
    repairs: dict[str, int] = field(default_factory=dict)
    left_out: pd.DataFrame | None = None  # the reason, file and line of each row that was repaired
    outliers: Frame | None = None  # rows that are not measurements; see `_set_aside`
    source_rows: int = 0  # as in the files, before any repair

    @staticmethod
    def from_frame(
        frame: pd.DataFrame,
        columns: Mapping[str, str] | str | None = None,
        step: float | str | None = None,
        **options: Any,
    ) -> Tracks:
        """Take tracks from a track table. The options are those of `tmnlite.read`."""
        return read(frame, columns=columns, step=step, **options)

    @staticmethod
    def from_arrays(
        positions: ArrayLike,
        velocities: ArrayLike | None = None,
        headings: ArrayLike | None = None,
    ) -> Tracks:
        """Take tracks from arrays of (scene, time, agent, value), with NaN for an absent agent.

        The scene axis is optional. The values are 2 or 3 coordinates, or 4 or 6 with velocities.
        Times and ids count from 0.
        """
        return Tracks.from_frame(array_table(positions, velocities, headings))

    @property
    def dimensions(self) -> int:
        return self.position.shape[1]

    @property
    def agent(self) -> np.ndarray:
        """The agent of each row."""
        return np.repeat(np.arange(len(self)), np.diff(self.start))

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return (
            f"Tracks(rows={len(self.time)}, agents={len(self)}, scenes={len(self.scene_names)}, "
            f"dimensions={self.dimensions}, step={self.step:g})"
        )

    def track_start(self, absence: float = LONG_ABSENCE) -> np.ndarray:
        """Like `start`, but an id begins another track if it passes at once to another agent, or
        returns after an `absence` of over so many steps."""
        returns = np.flatnonzero(np.diff(self.time) > absence * self.step) + 1
        return np.unique(np.concatenate([self.start, self.tracked(self.step).handovers(), returns]))

    def tracked(self, step: float) -> Tracked:
        """These rows as one block of a `Tracker`."""
        return Tracker(step).add(self.columns(), self.start, self.scene)

    def numbered(self, edges: pd.DataFrame) -> pd.DataFrame:
        """An edge table with these agents' numbers and times, less the edges of other agents.

        A table without a scene column holds in every scene.
        """
        agents = pd.DataFrame({"scene": self.scene_names[self.scene], "id": self.ids}).astype(str)
        agents["agent"] = np.arange(len(agents))
        edges = edges.astype({key: str for key in ("scene", "sender", "receiver") if key in edges})
        for end in ("sender", "receiver"):
            keys = ["scene", end] if "scene" in edges else [end]
            edges = edges.merge(agents.rename(columns={"id": end}), on=keys)
            edges[end] = edges.pop("agent")
        if "time" in edges:
            which, times = pd.factorize(edges["time"], use_na_sentinel=False)
            edges["time"] = np.array([self.clock.parse(time) for time in times], float)[which]
        return edges

    # Outliers. Tables, figures and training have the whole recording to go by, so they get clean
    # rows. A forecast may not know what a later row will show, so it meets them all, as they came.

    def screened(self) -> tuple[Tracks, dict[str, np.ndarray]]:
        """These tracks without outliers, and which of the present rows had each fault."""
        tracked = self.tracked(self.step)
        outlier, (early, late) = tracked.outliers(), self._stray_times(tracked)
        found = {
            "wild_rows": np.setdiff1d(np.flatnonzero(outlier), np.append(early, late)),
            "wild_times": np.append(early, late),
            "wild_velocities": np.flatnonzero(tracked.wild_velocity & ~outlier),
            "reused_ids": tracked.handovers(),
        }
        outlier[early], kept = True, np.ones(len(outlier), bool)
        kept[late] = False  # for good, since a scene's last time is when `predict` forecasts
        return self._selected(kept, outlier) if len(late) else self._set_aside(outlier), found

    def _stray_times(self, tracked: Tracked) -> tuple[np.ndarray, np.ndarray]:
        """The rows of one or two that lie far before all the real tracks of their scene; after."""
        first, last, agent = (tracked.tracks[name] for name in ("first", "last", "agent"))
        count, scene = last - first + 1, self.scene[agent]
        real = count >= AGREEING
        opens, closes = np.full((2, len(self.scene_names)), np.nan)  # if a scene has no real track
        np.fmin.at(opens, scene[real], self.time[first[real]])
        np.fmax.at(closes, scene[real], self.time[last[real]])
        margin = np.maximum(STRAY_STEPS * self.step, STRAY_SPANS * (closes - opens))
        early = self.time[last] < (opens - margin)[scene]
        early &= np.bincount(agent, real)[agent] > 0  # an id with no other rows does no harm there
        late = self.time[first] > (closes + margin)[scene]
        return ranges(first[early], count[early]), ranges(first[late], count[late])

    def _set_aside(self, outlier: np.ndarray) -> Tracks:
        """Move these rows to `outliers`, but for those of an agent that has no other."""
        if not outlier.any():
            return self
        agent = self.agent
        outlier = outlier & ~np.logical_and.reduceat(outlier, self.start[:-1])[agent]
        rows = np.flatnonzero(outlier)
        start = self.start - np.searchsorted(rows, self.start)
        outliers = taken(self.columns() | {"agent": agent}, rows)
        outliers["place"] = rows - np.arange(len(rows))  # each belongs before this clean row,
        outliers["beside"] = np.maximum(outliers["place"] - 1, start[agent[rows]])  # and by this
        return self._with_rows(taken(self.columns(), ~outlier), start=start, outliers=outliers)

    def with_outliers(self) -> Tracks:
        """Every row, as it came. A column that was added since gets the values beside them."""
        if self.outliers is None:
            return self
        ours = self.columns()
        theirs = taken(ours, self.outliers["beside"]) | self.outliers
        rows = {name: np.insert(ours[name], theirs["place"], theirs[name], axis=0) for name in ours}
        start = self.start + np.searchsorted(theirs["agent"], np.arange(len(self.start)))
        return self._with_rows(rows, start=start, outliers=None)

    def columns(self) -> Frame:
        """Every array that has a value for each row."""
        own = {name: column for name in PER_ROW if (column := getattr(self, name)) is not None}
        return own | {f"extra/{name}": column for name, column in self.extra.items()}

    def _with_rows(self, rows: Frame, **changes: Any) -> Tracks:
        """A copy that has these `columns`."""
        own: Any = {name: rows.get(name) for name in PER_ROW}
        return replace(self, **own, extra=extra_of(rows), **changes)

    # Parts. Each has the step and the outliers that a file of its rows alone would show a forecast.

    def select(self, row_mask: ArrayLike) -> Tracks:
        """Keep the rows where the mask is true. Agents and scenes left with no row go."""
        mask = np.asarray(row_mask)
        if mask.dtype != bool or mask.shape != self.time.shape:
            raise InputError(f"select needs one boolean for each of the {len(self.time)} rows")
        return self._part(mask)

    def until(self, time: Any) -> Tracks:
        """Keep the rows at or before a time: a number, or a date if the data has dates."""
        if time is None:
            return self
        return self._part(self.time <= self.clock.parse(time), self.clock.parse(time))

    def _part(self, mask: np.ndarray, end: float = np.nan) -> Tracks:
        """An outlier goes with the row beside it or, if all rows up to some time are chosen, with
        those. But it never makes a scene end later than they do, or than `end`."""
        if self.outliers is None:
            return self._selected(mask)
        scene = np.repeat(self.scene, np.diff(self.start))
        place, beside = self.outliers["place"], self.outliers["beside"]
        last = np.full(len(self.scene_names), end)  # the time at which each scene now ends
        np.fmax.at(last, scene[mask], self.time[mask])
        with_all = not (~mask & (self.time <= last[scene])).any()
        kept = (self.outliers["time"] <= last[scene[beside]]) & (mask[beside] | with_all)
        outlier = np.insert(np.zeros(len(mask), bool), place, True)
        return self.with_outliers()._selected(np.insert(mask, place, kept), outlier)

    def _selected(self, mask: np.ndarray, outlier: np.ndarray | None = None) -> Tracks:
        rows = np.flatnonzero(mask)
        start = np.searchsorted(rows, self.start)
        agents = np.flatnonzero(np.diff(start))
        agents = agents[np.lexsort((self.time[rows[start[agents]]], self.scene[agents]))]
        lengths = np.diff(start)[agents]
        rows, start = rows[ranges(start[agents], lengths)], np.append(0, np.cumsum(lengths))
        scenes, scene = np.unique(self.scene[agents], return_inverse=True)
        names = {"ids": self.ids[agents], "scene_names": self.scene_names[scenes]}
        part = self._with_rows(taken(self.columns(), rows), start=start, scene=scene, **names)
        if not self.step_given:
            part = replace(part, step=infer_step(part.time, start))
        return part if outlier is None else part._set_aside(outlier[rows])

    def split(self, fraction: float) -> tuple[Tracks, Tracks]:
        """Part the earliest `fraction` of the rows from the rest. No row is on both sides.

        Whole scenes are taken where there are enough. Otherwise the cut is at a moment, so that the
        first part holds nothing of the second's future. Only if most tracks are brief and share a
        moment, as when each has a clock of its own, are they shared out whole.
        """
        if not 0 < fraction < 1:
            raise InputError(f"the fraction to split at must lie between 0 and 1, not {fraction}")
        best, least = None, np.inf
        for rank, rows in self._ranks(fraction):
            share = np.cumsum(np.bincount(rank, rows))[:-1] / len(self.time)  # before each cut
            # By what factor the worse part is too large or too small.
            miss = np.abs(np.log([share / fraction, (1 - share) / (1 - fraction)])).max(axis=0)
            if miss.min(initial=np.inf) < least - 1e-9:
                best, least = np.repeat(rank <= miss.argmin(), rows), miss.min()
            if least <= np.log(NEAR):
                break
        if best is None:
            raise InputError("there is nothing to split: all the rows are of one time")
        return self.select(best), self.select(~best)

    def _ranks(self, fraction: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Ways to rank runs of rows, best first: by scene, between lulls, by track, and by moment.

        Each is the rank of each run, and its count of rows.
        """
        start = self.track_start()
        rows, scene = np.diff(start), self.scene[np.searchsorted(self.start, start[1:]) - 1]
        ends = self.time[[start[:-1], start[1:] - 1]]  # (2, tracks)
        opens, closes = np.unique(scene + 1j * ends, return_inverse=True)[1].reshape(2, -1)
        # Where each scene's agents all start together, or form a graph, they stay together.
        scenes = len(self.scene_names)
        together = len(np.unique(opens)) == scenes > 1 or self.graph is not None
        if scenes >= ENOUGH_SCENES or together:
            yield scene, rows
        if not together:
            # How many tracks a cut would sever, at each moment when one opens or closes
            severed = np.cumsum(
                np.bincount(opens, minlength=closes.max() + 1) - np.bincount(closes)
            )
            yield np.append(0, np.cumsum(severed == 0))[opens], rows
            if severed.max() > len(rows) / 2 and np.median(rows) < BRIEF:
                yield np.argsort(np.argsort(opens, kind="stable")), rows

        # Only one moment matters: that of the row at the fraction. The cut is before it or after.
        moment = self.scene[self.agent] + 1j * self.time  # in order of scene, and then of time
        middle = int(fraction * len(moment))
        cut = np.partition(moment, middle)[middle]
        rank = (moment >= cut).astype(np.int8) + (moment > cut)
        yield rank - rank.min(), np.ones(len(rank), np.int8)

    def reprojected(self, projection: Projection | None) -> Tracks:
        """The same places on another map, such as a model's. Altitudes keep their own unit."""
        if self.projection is None or projection is None:
            return self
        old, new = self.projection, replace(projection, altitude_unit=self.projection.altitude_unit)
        if new == old:
            return self
        outliers = self.outliers and remapped(self.outliers, old, new)
        rows = remapped(self.columns(), old, new)
        return self._with_rows(rows, projection=new, outliers=outliers)

    def table(
        self,
        agent: np.ndarray,  # (n,)
        time: np.ndarray,  # (n,)
        position: np.ndarray,  # (n, D)
        velocity: np.ndarray | None = None,  # (n, D)
        **columns: Any,
    ) -> pd.DataFrame:
        """Write any rows as a track table, in this data's own ids, times, coordinates and units."""
        table: dict[str, Any] = {
            "scene": pd.Index(self.scene_names.tolist())[self.scene[agent]],
            "time": self.clock.restore(time),
            "id": pd.Index(self.ids.tolist())[agent],
        }
        if self.projection is None:
            table.update(zip("xyz", position.T, strict=False))
        else:
            table.update(self.projection.columns(position))
            if velocity is not None:
                velocity = self.projection.along_map(position, velocity, back=True).round(6)
        if velocity is not None:
            table.update(zip(("vx", "vy", "vz"), velocity.T, strict=False))
        return pd.DataFrame(table | columns)

    def to_frame(self) -> pd.DataFrame:
        """The track table, agent by agent. A wild velocity is left empty."""
        velocity = None if self.velocity is None else self.tracked(self.step).rows["velocity"]
        heading = {} if self.heading is None else {"heading": self.heading}
        frame = self.table(self.agent, self.time, self.position, velocity, **heading)
        return frame.join(pd.DataFrame(self.extra))

    def save(self, path: str | Path) -> None:
        """Write the track table, in the format that the name's extension says."""
        write_table(self.to_frame(), path)

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the tracks; see `tmnlite.plots.plot_tracks`."""
        return plots.plot_tracks(self, *args, **options)


def read(
    paths: Paths | pd.DataFrame | np.ndarray,
    format: str | None = None,
    columns: Mapping[str, str] | str | None = None,
    step: float | str | None = None,
    *,
    altitude_unit: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    join: bool = False,
    separate_sites: bool = False,
) -> Tracks:
    """Read tracks from files or folders, a DataFrame, or an array of (scene, time, agent, value).

    format: as listed in docs/formats.md; by default it is recognised for each file.
    columns: roles and their columns, as {"x": "east"} or "x=east,time=tick".
    step: the time between steps, as "1min" or a number in the data's unit; by default inferred.
    altitude_unit: "m", "ft" or "km", where the table does not settle it.
    date_format: as for `strptime`, where dates are ambiguous or unusual.
    decimal: "." or ",", where a number such as 1,234 is ambiguous.
    join: the files are one scene, on one clock.
    separate_sites: each scene is a place of its own.
    """
    if not (step is None or is_duration(step)):
        step = number("the step", step, float, 1e-300, 1e300)
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be . or , and not {decimal!r}")
    marks = altitude_unit, date_format, decimal
    options = Options(parse_columns(columns), *marks, format, step, join, separate_sites)
    return read_tracks(paths, options, Tracks)


Data: TypeAlias = Tracks | pd.DataFrame | np.ndarray | Paths


def as_tracks(data: Data) -> Tracks:
    """Tracks, however the user gives them."""
    if isinstance(data, Tracks):
        return data
    if not isinstance(data, pd.DataFrame | np.ndarray | str | os.PathLike | Sequence):
        raise InputError(f"give Tracks, a DataFrame or a path, not a {type(data).__name__}")
    return read(data)


def as_history(history: Data | None) -> Tracks | None:
    """The same for earlier tracks, which may be left out, or be "none"."""
    if history is None or (isinstance(history, str) and history == "none"):
        return None
    return as_tracks(history)
