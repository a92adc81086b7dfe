"""Neural relational inference, in the world's frame: LoCS's network without the local frames.

`dnri` (Graber and Schwing) has edges that change at each step, and `nri` (Kipf et al.) one type for
an edge's whole life.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.graphs import Graph
from tmnlite.layers.messages import sum_into
from tmnlite.layers.parameters import Parameters
from tmnlite.locs.build import Network
from tmnlite.locs.features import DECAYS, Motion, Sizes
from tmnlite.locs.graph import NEW, DynamicGraph, Timeline
from tmnlite.locs.model import LatentEdgeForecaster
from tmnlite.locs.scales import Places
from tmnlite.locs.settings import LoCSSettings


@dataclass(frozen=True)
class GlobalSettings(LoCSSettings):
    """LoCS's settings, less those about frames and filters. A ClassVar is not a setting."""

    frame: ClassVar[str] = "world"  # type: ignore[misc]
    features: ClassVar[str] = "continuous"  # type: ignore[misc]
    place: ClassVar[bool] = True  # type: ignore[misc]
    softness: ClassVar[float] = 0.0  # type: ignore[misc]
    filter: ClassVar[str] = "isotropic"  # type: ignore[misc]
    filter_hidden: ClassVar[int] = 0  # type: ignore[misc]


class GlobalFeatures:
    """With the state x = [place, u]:  own_i = [x_i, trend_i],  a_ji = [x_j, x_i]."""

    def __init__(self, places: Places, D: int) -> None:
        self.places, self.sizes = places, Sizes((2 + len(DECAYS)) * D, 2 * D, 4 * D, slice(0, 0))

    def forward(
        self, p: Array, u: Array, trend: Array, axes: Array, graph: Graph
    ) -> tuple[tuple[Array, Array], Any]:
        x = np.hstack([place := self.places.forward(p), u])
        own = np.hstack([x, trend.reshape(len(x), len(DECAYS) * p.shape[1])])
        return (own, np.hstack([x[graph.sender], x[graph.receiver]])), (place, graph)

    def backward(self, dfeatures: tuple[Array, Array], cache: Any) -> Motion:
        (d_own, da), (place, (n, sender, receiver)), D = dfeatures, cache, cache[0].shape[1]
        dx, dtrend = np.hsplit(d_own, [2 * D])
        dx_j, dx_i = np.hsplit(da, 2)
        dx = dx + sum_into(n, dx_j, sender) + sum_into(n, dx_i, receiver)
        dp = self.places.backward(dx[:, :D], place)
        return dp, dx[:, D:], dtrend.reshape(n, len(DECAYS), D), np.zeros((n, D, D))


class GlobalNetwork(Network):
    def _features(self, params: Parameters, D: int) -> tuple[Any, Sizes]:
        features = GlobalFeatures(Places(self.running.store, D), D)
        return self._checked(features, features.sizes)


class DNRI(LatentEdgeForecaster):
    """Latent edges that change from step to step, inferred and used in global coordinates."""

    name = "dnri"
    Settings = GlobalSettings
    network_class: ClassVar[type[Network]] = GlobalNetwork


def births(edges: Timeline) -> Array:
    """(rows,) for an edge at any step, the row at which that edge appeared."""
    birth, previous = np.arange(len(edges.before)), edges.previous()
    for t in range(len(edges.starts) - 1):
        now = edges.rows(t, t + 1)
        birth[now] = np.where(previous[now] == NEW, birth[now], birth[previous[now]])
    return birth


class StaticNetwork(GlobalNetwork):
    same_types = True

    def pooled(self, logits: Array, edges: Timeline) -> Array:
        """Each edge's logits as their mean over its life."""
        birth = births(edges)
        total = sum_into(len(birth), logits.T, birth)[birth].T
        return np.ascontiguousarray(total / np.bincount(birth)[birth], logits.dtype)


class NRI(DNRI):
    """Latent edges that never change, inferred and used in global coordinates."""

    name = "nri"
    network_class = StaticNetwork

    def _gumbel(self, dynamic: DynamicGraph, rng: np.random.Generator) -> Array:
        """An edge's type is drawn once, so all its steps share the noise of its first."""
        return super()._gumbel(dynamic, rng).take(births(dynamic.edges), axis=1)
