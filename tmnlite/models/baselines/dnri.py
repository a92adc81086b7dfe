"""Dynamic neural relational inference (Graber and Schwing): LoCS's network in the world's frame."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.data.grid import Grid
from tmnlite.layers.messages import sum_into
from tmnlite.layers.pairs import Motion
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.models.locs import LoCS
from tmnlite.models.locs.geometry import Geometry
from tmnlite.models.locs.network import Network
from tmnlite.models.locs.places import Places
from tmnlite.models.locs.scales import Scales
from tmnlite.models.locs.settings import LoCSSettings


@dataclass(frozen=True)
class GlobalSettings(LoCSSettings):
    """LoCS's settings, less those about frames and filters. A ClassVar is not a setting."""

    frame: ClassVar[str] = "world"  # type: ignore[misc]
    features: ClassVar[str] = "continuous"  # type: ignore[misc]
    place: ClassVar[bool] = False  # type: ignore[misc]
    softness: ClassVar[float] = 0.0  # type: ignore[misc]
    filter: ClassVar[str] = "isotropic"  # type: ignore[misc]
    filter_hidden: ClassVar[int] = 0  # type: ignore[misc]


class GlobalFeatures:
    """With the state x = [place, u]:  own_i = [x_i, trend_i],  a_ji = [x_j, x_i]."""

    def __init__(self, dimensions: int, trends: int, places: Places, dtype: str) -> None:
        self.places, self.dimensions, self.dtype = places, dimensions, dtype
        self.velocity_size = 2 * dimensions  # the part of `own` that is not a trend
        self.own_size, self.edge_size = (2 + trends) * dimensions, 4 * dimensions

    def forward(self, motion: Motion, graph: Graph) -> tuple[tuple[Array, Array], Any]:
        place, cache = self.places.forward(motion.position)
        x = np.hstack([place, motion.velocity], dtype=self.dtype)
        own = np.hstack([x, motion.trend.reshape(len(x), -1)], dtype=self.dtype)
        return (own, np.hstack([x[graph.sender], x[graph.receiver]])), (graph, cache)

    def backward(self, dfeatures: tuple[Array, Array], cache: Any) -> Motion:
        (down, da), (graph, place_cache), D = dfeatures, cache, self.dimensions
        dx = down[:, : 2 * D].astype(np.float64)
        for end, dend in zip((graph.sender, graph.receiver), np.hsplit(da, 2), strict=True):
            dx += sum_into(len(dx), dend, end)
        dp, dtrend = self.places.backward(dx[:, :D], place_cache), down[:, 2 * D :]
        n = len(dx)
        return Motion(dp, dx[:, D:], dtrend.reshape(n, -1, D), np.zeros((n, D, D))).checked(n)


class DNRI(LoCS):
    """Latent edges that change from step to step, inferred and used in global coordinates."""

    name = "dnri"
    Settings = GlobalSettings
    Geometry: ClassVar[type[Geometry]] = Geometry
    presets = {}

    def measure(self, grid: Grid) -> dict[str, Array]:
        return super().measure(grid) | Places.measure(grid)

    def build(self, params: Parameters) -> Network:
        D, statistics = self.dimensions, self.statistics
        geometry = self.Geometry(self.settings, D, Scales.of(statistics))
        geometry.features = GlobalFeatures(
            D, len(geometry.decay), Places(statistics, D), self.settings.dtype
        )
        return Network(params, Running(statistics), self.settings, geometry)
