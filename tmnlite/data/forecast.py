"""`Forecast`: where some agents will be, with their ids and times."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.clock import Clock
from tmnlite.data.projection import Projection
from tmnlite.data.sampling import tidy
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Observed, Paths
from tmnlite.data.writing import write_table
from tmnlite.files import PathLike


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The next steps of n agents. With K samples, `position` and `velocity` gain a first axis."""

    ids: Array  # (n,)
    scenes: Array  # (n,) the name of each agent's scene
    issued: Array  # (n,) the time of the last observed step
    step: float
    observed: Observed  # in metres, for geographic data
    paths: Paths  # likewise
    clock: Clock
    projection: Projection | None

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        samples = f", samples={len(self.paths.position)}" if self.sampled else ""
        return f"Forecast(agents={len(self)}, horizon={self.horizon}{samples})"

    @property
    def horizon(self) -> int:
        return self.paths.position.shape[-2]

    @property
    def sampled(self) -> bool:
        return self.paths.position.ndim == 4

    @property
    def position(self) -> Array:
        """(n, horizon, D) in the input's coordinates: x, y, z or latitude, longitude, altitude."""
        metres = self.paths.position
        if self.projection is None:
            return metres
        places = self.projection.to_degrees(metres.reshape(-1, metres.shape[-1]))
        return places.reshape(metres.shape)

    @property
    def velocity(self) -> Array | None:
        """(n, horizon, D) in the unit of the given velocities, if the model forecasts them."""
        return self.paths.velocity

    @property
    def time(self) -> Array:
        """(n, horizon) in the input's unit; seconds since 1970 for dates."""
        return tidy(self.issued[:, None] + self.step * np.arange(1, self.horizon + 1), self.step)

    def to_frame(self) -> pd.DataFrame:
        """A track table in the input's ids, times and units, with a `sample` column if sampled."""
        *_, n, horizon, dimensions = self.paths.position.shape
        samples = len(self.paths.position) if self.sampled else 1
        scene, scene_names = pd.factorize(self.scenes)
        position = self.paths.position.reshape(-1, dimensions)
        velocity = None if self.velocity is None else self.velocity.reshape(-1, dimensions)
        time = np.tile(self.time.ravel(), samples)
        start = np.arange(n + 1) * horizon
        tracks = Tracks(  # only to name the rows as the input did
            *(time, position, start, scene, self.ids, scene_names, self.step),
            clock=self.clock,
            projection=self.projection,
        )
        extra = {"sample": np.repeat(np.arange(samples), n * horizon)} if self.sampled else {}
        return tracks.table(np.tile(tracks.agent, samples), time, position, velocity, **extra)

    def save(self, path: PathLike) -> None:
        """Write `to_frame()` as CSV."""
        write_table(self.to_frame(), str(path))

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the forecast; see `tmnlite.plots.plot_forecast`."""
        from tmnlite.plots import plot_forecast

        return plot_forecast(self, *args, **options)
