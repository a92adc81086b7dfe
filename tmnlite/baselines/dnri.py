"""Dynamic neural relational inference (Graber and Schwing): LoCS's network in the world's frame."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.data.grid import Grid
from tmnlite.layers.messages import sum_into
from tmnlite.layers.pairs import Motion
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.locs.base import LatentEdgeForecaster
from tmnlite.locs.geometry import TREND_DECAYS, Geometry
from tmnlite.locs.places import Places
from tmnlite.locs.scales import Scales
from tmnlite.locs.settings import LoCSSettings
from tmnlite.locs.step import Network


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

    pose = slice(0, 0)  # its filter is isotropic

    def __init__(self, places: Places) -> None:
        self.places, D = places, len(places.centre)
        self.velocity_size, self.edge_size = 2 * D, 4 * D
        self.own_size = (2 + len(TREND_DECAYS)) * D

    def fill(self, motion: Motion, graph: Graph, own: Array, a: Array) -> None:
        x = np.hstack([self.places.forward(motion.position), motion.velocity])
        np.concatenate([x, motion.trend.reshape(len(x), -1)], axis=1, out=own)
        np.concatenate([x[graph.sender], x[graph.receiver]], axis=1, out=a)

    def fill_backward(
        self, d_own: Array, da: Array, motion: Motion, graph: Graph, dmotion: Motion
    ) -> None:
        (dx, dtrend), (dx_j, dx_i) = np.hsplit(d_own, [self.velocity_size]), np.hsplit(da, 2)
        dx = dx + sum_into(len(dx), dx_j, graph.sender) + sum_into(len(dx), dx_i, graph.receiver)
        dplace, du = np.hsplit(dx, 2)
        dmotion.position[:] += self.places.backward(dplace, self.places.forward(motion.position))
        dmotion.velocity[:] += du
        dmotion.trend[:] += dtrend.reshape(motion.trend.shape)


class GlobalForecaster(LatentEdgeForecaster):
    """What dNRI and NRI share: they work in global coordinates."""

    Settings = GlobalSettings
    knows_the_site = True

    def measure(self, grid: Grid) -> dict[str, Array]:
        return super().measure(grid) | Places.measure(grid)

    def _geometry(self, kind: type[Geometry] = Geometry) -> Geometry:
        geometry = kind(self.settings, self.dimensions, Scales.of(self.statistics))
        geometry.features = GlobalFeatures(Places(self.statistics, self.dimensions))
        return geometry


class DNRI(GlobalForecaster):
    """Latent edges that change from step to step, inferred and used in global coordinates."""

    name = "dnri"

    def build(self, params: Parameters) -> Network:
        return Network(params, Running(self.statistics), self._geometry())
