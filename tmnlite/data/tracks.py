"""`Tracks`: the measured rows of every agent, in one set of flat arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tmnlite.data.clock import Clock
from tmnlite.data.projection import Projection
from tmnlite.data.writing import write_table
from tmnlite.errors import InputError

ENOUGH_SCENES = 5  # to split between scenes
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
    velocity: np.ndarray | None = None  # (rows, D)
    heading: np.ndarray | None = None  # (rows,) radians
    extra: dict[str, np.ndarray] = field(default_factory=dict)  # other columns, each (rows,)
    clock: Clock = field(default_factory=Clock)
    projection: Projection | None = None
    graph: pd.DataFrame | None = None  # an edge table, such as a skeleton
    repairs: dict[str, int] = field(default_factory=dict)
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
        from tmnlite.data.readers import read  # which builds Tracks, so imports this module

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
        from tmnlite.data.readers.arrays import array_table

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

    def track_start(self) -> np.ndarray:
        """Like `start`, but an id that returns after a long absence begins another track."""
        returns = np.flatnonzero(np.diff(self.time) > LONG_ABSENCE * self.step) + 1
        return np.union1d(self.start, returns)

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
            start=new_start,
            scene=scene,
            ids=self.ids[agents],
            scene_names=self.scene_names[scenes],
        )

    def until(self, time: Any) -> Tracks:
        """Keep the rows at or before a time: a number, or a date if the data has dates."""
        return self.select(self.time <= self.clock.parse(time))

    def split(self, fraction: float) -> tuple[Tracks, Tracks]:
        """Part the earliest `fraction` from the rest. No row is on both sides.

        Whole scenes are taken where there are enough, and otherwise whole tracks by start time.
        """
        if not 0 < fraction < 1:
            raise InputError(f"the fraction to split at must lie between 0 and 1, not {fraction}")
        start = self.track_start()
        time = self.time[start[:-1]]  # (tracks,)
        scene = self.scene[np.searchsorted(self.start, start[:-1], side="right") - 1]
        scenes = len(self.scene_names)
        # Where each scene's agents all start together, no track of it is earlier than another.
        together = len(set(zip(scene, time, strict=True))) == scenes > 1
        if scenes >= ENOUGH_SCENES or together or self.graph is not None:
            rank, count, unit = scene, scenes, "scenes"
        else:
            rank, count, unit = np.argsort(np.lexsort((time, scene))), len(time), "tracks"
        if count < 2:
            raise InputError(f"splitting takes at least 2 {unit}, and the data has {count}")
        early = np.repeat(rank < np.clip(round(fraction * count), 1, count - 1), np.diff(start))
        return self.select(early), self.select(~early)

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
        position = projection.to_metres(self.projection.to_degrees(self.position))
        return replace(self, position=position, projection=projection)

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
            table.update(zip(("vx", "vy", "vz"), velocity.T, strict=False))
        return pd.DataFrame(table | columns)

    def to_frame(self) -> pd.DataFrame:
        """The track table, agent by agent."""
        heading = {} if self.heading is None else {"heading": self.heading}
        frame = self.table(self.agent, self.time, self.position, self.velocity, **heading)
        return frame.join(pd.DataFrame(self.extra))

    def save(self, path: str | Path) -> None:
        """Write the track table, which `tmnlite.read` reads back."""
        write_table(self.to_frame(), path)

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the tracks; see `tmnlite.plots.plot_tracks`."""
        from tmnlite.plots import plot_tracks

        return plot_tracks(self, *args, **options)
