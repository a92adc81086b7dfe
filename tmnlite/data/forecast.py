"""`Forecast`: where some agents will be, with their ids and times."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tmnlite import plots
from tmnlite.arrays import Array
from tmnlite.data.clock import Clock
from tmnlite.data.projection import METRES_PER, Projection, from_own_plane, metres_per_unit
from tmnlite.data.sampling import tidy
from tmnlite.data.tracks import Tracks, read
from tmnlite.data.windows import Observed, Paths
from tmnlite.data.writing import write_table
from tmnlite.files import PathLike

CLASS_COLUMNS = {"class", "type", "label", "category", "kind", "agent_type", "object_type"}
EARLIER_ROWS, PIXELS = 100_000, 1000  # the most to draw; across a figure


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The next steps of n agents. K samples or modes add a first axis to what they change."""

    ids: Array  # (n,)
    scenes: Array  # (n,) the name of each agent's scene
    issued: Array  # (n,) the time of the last observed step
    step: float
    observed: Observed  # in metres, for geographic data; see `as_input`
    paths: Paths  # likewise
    clock: Clock
    projection: Projection | None
    modes: Array | None = None  # (K, n, horizon, D) like `paths`; the likeliest first
    probability: Array | None = None  # (K, n)
    level: float | None = None
    reach: Array | None = None  # (K, n, horizon, D - 1) radius and half-height around `futures`
    surprise: Array | None = None  # (n,) of each agent's latest move, from a stream
    earlier: Callable[[], Iterable[Any]] = list  # the `Rows` of each scene known, on the map

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        several = f", {self.several}s={len(self.futures)}" if self.several else ""
        level = f", level={self.level:g}" if self.level else ""
        return f"Forecast(agents={len(self)}, horizon={self.horizon}{several}{level})"

    @property
    def horizon(self) -> int:
        return self.paths.position.shape[-2]

    @property
    def several(self) -> str | None:
        """What the first axis of `position` counts, if there are several futures."""
        return "sample" if self.paths.position.ndim == 4 else None if self.modes is None else "mode"

    @property
    def futures(self) -> Array:
        """(K, n, horizon, D) like `paths`: the modes, the samples, or the one forecast."""
        futures = self.paths.position if self.modes is None else self.modes
        return futures if self.several else futures[None]

    @property
    def position(self) -> Array:
        """(n, horizon, D) in the input's coordinates: x, y, z or latitude, longitude, altitude."""
        return self.as_input(self.futures if self.several else self.paths.position)

    def as_input(self, points: Array, agents: Array | slice = slice(None)) -> Array:
        """Points (..., n, steps, D) of the n `agents`, given as in `paths`, as in `position`."""
        if self.projection is None:
            return points
        return self.projection.to_degrees(self._on_map(points, agents))

    def _on_map(self, points: Array, agents: Array | slice = slice(None)) -> Array:
        return from_own_plane(self.projection, self.observed.position[agents, -1], points)

    def earlier_tracks(self, agents: Array, margin: float = 1) -> list[Array]:
        """The site's latest tracks near `agents`, in `position`'s axes, to be drawn behind them.

        `margin` is how far around to look, in widths of the agents' own paths.
        """
        scenes, own = list(self.earlier()), str(self.scenes[agents[-1]])
        while scenes and scenes[-1].scene != own:
            scenes.pop()
        paths = self.observed.position[agents], *self.futures[:, agents]
        drawn = self._on_map(np.hstack(paths), agents)[..., :2].reshape(-1, 2)
        middle, width = (drawn.min(axis=0) + drawn.max(axis=0)) / 2, np.ptp(drawn, axis=0).max()
        if self.reach is not None:
            metres = np.nan_to_num(self.reach[:, agents, :, 0], posinf=0).max()
            width += 2 * metres / metres_per_unit(self.projection, middle)
        lines: list[Array] = []
        for rows in reversed(scenes):
            if rows.site != scenes[-1].site or sum(map(len, lines)) > EARLIER_ROWS or not width:
                continue
            shown = abs(rows.position[:, :2] - middle).max(axis=1) < (0.5 + margin) * width
            if rows is scenes[-1]:
                shown &= rows.time <= self.issued[agents[-1]]
            kept = np.flatnonzero(shown)
            line = np.cumsum(
                (np.diff(kept, prepend=-2) > 1) | (np.diff(rows.track[kept], prepend=-1) != 0)
            )
            # A row in the same pixel as the one before adds nothing.
            pixel = np.column_stack([line, rows.position[kept, :2] // (width / PIXELS)])
            moved = np.diff(pixel, axis=0, prepend=np.nan).any(axis=1)
            position, line = rows.position[kept[moved][-EARLIER_ROWS:]], line[moved][-EARLIER_ROWS:]
            places = self.projection.to_degrees(position) if self.projection else position
            lines += [x for x in np.split(places, np.flatnonzero(np.diff(line)) + 1) if len(x) > 1]
        return lines

    @property
    def velocity(self) -> Array | None:
        """(n, horizon, D) in the unit and axes of the given velocities, if they are forecast."""
        velocity = self.paths.velocity if self.modes is None else None
        if velocity is None or self.projection is None:
            return velocity
        position = self._on_map(self.paths.position)
        velocity = self._on_map(self.paths.position + velocity) - position  # the move in a second
        return self.projection.along_map(position, velocity, back=True).round(6)

    @property
    def radius(self) -> Array | None:
        """(n, horizon) of the disc around each position; in metres, for geographic data."""
        if self.reach is None:
            return None
        return self.reach[..., 0] if self.several else self.reach[0, ..., 0]

    @property
    def radius_z(self) -> Array | None:
        """(n, horizon) how far that disc reaches up and down, in the unit of z or altitude."""
        if self.reach is None or self.reach.shape[-1] == 1:
            return None
        unit = METRES_PER[self.projection.altitude_unit] if self.projection else 1
        return (self.reach[..., 1] if self.several else self.reach[0, ..., 1]) / unit

    @property
    def present(self) -> Array | None:
        """(n, horizon) the probability of being still in view, if the model knows it."""
        return self.paths.present

    @property
    def time(self) -> Array:
        """(n, horizon) in the input's unit; seconds since 1970 for dates."""
        return tidy(self.issued[:, None] + self.step * np.arange(1, self.horizon + 1), self.step)

    def shortened(self, horizon: int) -> "Forecast":
        """The first so many steps."""

        def cut(array: Array | None) -> Any:
            return None if array is None else array[..., :horizon, :]

        present = None if self.present is None else self.present[..., :horizon]
        paths = Paths(*map(cut, self.paths[:3]))._replace(present=present)
        return replace(self, paths=paths, modes=cut(self.modes), reach=cut(self.reach))

    def to_frame(self) -> pd.DataFrame:
        """A track table in the input's ids, times and units: a row for each future and step."""
        K, n, horizon, dimensions = self.futures.shape
        agent = np.tile(np.arange(n).repeat(horizon), K)
        scene, ids = (pd.Index(names.tolist())[agent] for names in (self.scenes, self.ids))
        time = self.clock.restore(np.tile(self.time.ravel(), K))
        position = self._on_map(self.futures).reshape(-1, dimensions)
        xyz = dict(zip("xyz", position.T, strict=False))
        place = self.projection.columns(position) if self.projection else xyz
        table = pd.DataFrame({"scene": scene, "time": time, "id": ids, **place})
        if (velocity := self.velocity) is not None:
            table[["vx", "vy", "vz"][:dimensions]] = velocity.reshape(-1, dimensions)

        columns: dict[str, Any] = (
            {self.several: np.arange(K)[:, None, None]} if self.several else {}
        )
        columns |= {
            "probability": None if self.probability is None else self.probability[..., None],
            "radius": self.radius,
            "radius_z": self.radius_z,
            "present": self.present,
            "observed": self.observed.length[:, None],
        }
        for name, values in self.observed.extra.items():  # the agent's class
            if values.dtype.kind in "OU" or name.lower() in CLASS_COLUMNS:
                taken = name in table or name in (*columns, "mode", "sample")
                columns[f"{name}_input" if taken else name] = values[:, None]
        for name, values in columns.items():
            if values is not None:
                table[name] = np.broadcast_to(values, (K, n, horizon)).ravel()
        return table

    def save(self, path: PathLike) -> None:
        """Write `to_frame()` in the format that the name's extension gives."""
        write_table(self.to_frame(), str(path))

    def plot(
        self, path: PathLike | None = None, truth: Any = None, *args: Any, **options: Any
    ) -> Any:
        """Draw the forecast; see `tmnlite.plots.plot_forecast`."""
        truth = truth if truth is None or isinstance(truth, Tracks) else read(truth)
        return plots.plot_forecast(self, path, truth, *args, **options)
