"""`Tracks`: the measured rows of every agent, in one set of flat arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tmnlite.data.aside import Aside, leaps, screened, unscreened
from tmnlite.data.clock import Clock
from tmnlite.data.projection import Projection
from tmnlite.data.readers import read_tracks
from tmnlite.data.readers.arrays import array_table
from tmnlite.data.readers.columns import parse_columns
from tmnlite.data.readers.files import Paths
from tmnlite.data.readers.rows import Options
from tmnlite.data.writing import write_table
from tmnlite.errors import InputError

ENOUGH_SCENES = 5  # to split between scenes
NEAR = 4 / 3  # a part of a split may be this much larger or smaller than was asked
BRIEF = 200  # rows of a track, too few to give windows on both sides of a cut
LONG_ABSENCE = 50  # steps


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
    aside: Aside | None = None  # wild rows, which a forecast must meet as they came
    source: np.ndarray | None = None  # (rows,) where each stood among the rows that were read
    source_rows: int = 0  # as in the files, before any repair
    source_tracks: int = 0

    @staticmethod
    def from_frame(
        frame: pd.DataFrame,
        columns: Mapping[str, str] | str | None = None,
        step: float | None = None,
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

    def stay_start(self) -> np.ndarray:
        """Like `start`, but an id that passes at once to another agent begins another track."""
        return np.union1d(self.start, leaps(self))

    def track_start(self) -> np.ndarray:
        """Like `stay_start`, but so does an id that returns after a long absence."""
        returns = np.flatnonzero(np.diff(self.time) > LONG_ABSENCE * self.step) + 1
        return np.union1d(self.stay_start(), returns)

    def select(self, row_mask: ArrayLike) -> Tracks:
        """Keep the rows where the mask is true. Agents and scenes left with no row go."""
        mask = np.asarray(row_mask)
        if mask.dtype != bool or mask.shape != self.time.shape:
            raise InputError(f"select needs one boolean for each of the {len(self.time)} rows")
        rows = np.flatnonzero(mask)
        start = np.searchsorted(rows, self.start)
        agents = np.flatnonzero(np.diff(start))
        agents = agents[np.lexsort((self.time[rows[start[agents]]], self.scene[agents]))]
        lengths = np.diff(start)[agents]
        new_start = np.append(0, np.cumsum(lengths))
        rows = rows[np.arange(len(rows)) + np.repeat(start[agents] - new_start[:-1], lengths)]
        scenes, scene = np.unique(self.scene[agents], return_inverse=True)
        return replace(
            self,
            time=self.time[rows],
            position=self.position[rows],
            velocity=None if self.velocity is None else self.velocity[rows],
            heading=None if self.heading is None else self.heading[rows],
            extra={name: values[rows] for name, values in self.extra.items()},
            source=None if self.source is None else self.source[rows],
            aside=None,
            start=new_start,
            scene=scene,
            ids=self.ids[agents],
            scene_names=self.scene_names[scenes],
        )

    def until(self, time: Any) -> Tracks:
        """Keep the rows at or before a time: a number, or a date if the data has dates."""
        whole = unscreened(self)  # so that no later row decides which are wild
        return screened(whole.select(whole.time <= self.clock.parse(time)), times=False)[0]

    def split(self, fraction: float) -> tuple[Tracks, Tracks]:
        """Part the earliest `fraction` of the rows from the rest. No row is on both sides.

        Whole scenes are taken where there are enough. Otherwise the cut is at a moment, so that the
        first part holds nothing of the second's future. Only if most tracks are brief and share a
        moment, as when each has a clock of its own, are they shared out whole.
        """
        if not 0 < fraction < 1:
            raise InputError(f"the fraction to split at must lie between 0 and 1, not {fraction}")
        best, least = None, np.inf
        for rank in self._ranks():
            share = np.cumsum(np.bincount(rank))[:-1] / len(rank)  # before each possible cut
            # By what factor the worse part is too large or too small.
            miss = np.abs(np.log([share / fraction, (1 - share) / (1 - fraction)])).max(axis=0)
            if miss.min(initial=np.inf) < least - 1e-9:
                best, least = rank <= miss.argmin(), miss.min()
            if least <= np.log(NEAR):
                break
        if best is None:
            raise InputError("there is nothing to split: all the rows are of one time")
        return self.select(best), self.select(~best)

    def _ranks(self) -> Iterator[np.ndarray]:
        """Ways to rank the rows, best first: by scene, between lulls, by track, and by moment."""
        scene, scenes = np.repeat(self.scene, np.diff(self.start)), len(self.scene_names)
        start = self.track_start()
        opens = self.time[start[:-1]], scene[start[:-1]]  # (tracks,) each
        # Where each scene's agents all start together, or form a graph, they stay together.
        together = len(set(zip(*opens, strict=True))) == scenes > 1 or self.graph is not None
        if scenes >= ENOUGH_SCENES or together:
            yield scene
        moment = pd.factorize(self.time, sort=True)[0]
        moment = pd.factorize(scene * len(moment) + moment, sort=True)[0]
        begun, ended = (
            np.bincount(moment[rows], minlength=moment.max() + 1)
            for rows in (start[:-1], start[1:] - 1)
        )
        going_on = np.cumsum(begun - ended)  # (moments,) the tracks that a cut there would sever
        if not together:
            yield np.append(0, np.cumsum(going_on == 0))[moment]
            if going_on.max() > len(opens[0]) / 2 and np.median(np.diff(start)) < BRIEF:
                yield np.repeat(np.argsort(np.lexsort(opens)), np.diff(start))
        yield moment

    def reprojected(self, projection: Projection | None) -> Tracks:
        """The same places on another map, such as a model's. Altitudes keep their own unit."""
        if self.projection is None and projection is None:
            return self
        if self.projection is None:
            raise InputError("the model was trained on latitude and longitude; this data has x, y")
        if projection is None:
            raise InputError("the model was trained on x, y; this data has latitude and longitude")
        projection = replace(projection, altitude_unit=self.projection.altitude_unit)
        if projection == self.projection:
            return self
        old, new = self.projection, projection

        def moved(position: np.ndarray) -> np.ndarray:
            return new.to_metres(old.to_degrees(position))

        position, velocity = moved(self.position), self.velocity
        if velocity is not None:
            velocity = new.along_map(position, old.along_map(self.position, velocity, back=True))
        aside = self.aside and self.aside.moved(moved)
        return replace(self, position=position, velocity=velocity, projection=new, aside=aside)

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
        """The track table, agent by agent."""
        heading = {} if self.heading is None else {"heading": self.heading}
        frame = self.table(self.agent, self.time, self.position, self.velocity, **heading)
        return frame.join(pd.DataFrame(self.extra))

    def save(self, path: str | Path) -> None:
        """Write the track table, in the format that the name's extension says."""
        write_table(self.to_frame(), path)

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the tracks; see `tmnlite.plots.plot_tracks`."""
        from tmnlite.plots import plot_tracks

        return plot_tracks(self, *args, **options)


def read(
    paths: Paths | pd.DataFrame | np.ndarray,
    format: str | None = None,
    columns: Mapping[str, str] | str | None = None,
    step: float | None = None,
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
    step: the time between steps, in the data's unit (seconds for dates); by default inferred.
    altitude_unit: "m", "ft" or "km", where the table does not settle it.
    date_format: as for `strptime`, where dates are ambiguous or unusual.
    decimal: "." or ",", where a number such as 1,234 is ambiguous.
    join: the files are one scene, on one clock.
    separate_sites: each scene is a place of its own.
    """
    if step is not None and not (isinstance(step, Real) and 0 < float(step) < np.inf):
        raise InputError(f"the step must be a positive number, not {step!r}")
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be . or , and not {decimal!r}")
    marks = altitude_unit, date_format, decimal
    options = Options(parse_columns(columns), *marks, format, step, join, separate_sites)
    return read_tracks(paths, options, Tracks)
