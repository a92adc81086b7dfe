"""Absolute position: for the setting `place`, and for the baselines in global coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.graphs import Graph
from tmnlite.data.grid import Grid
from tmnlite.layers.pairs import Motion
from tmnlite.layers.vectors import Turn
from tmnlite.models.tmn.features import Scales as MapScales

LIMIT = 3.0  # extents; a far-off place cannot swamp the network


class Places:
    """place = LIMIT tanh((p - centre) / (LIMIT extent)), for p in the network's lengths."""

    def __init__(self, statistics: Mapping[str, Array], dimensions: int) -> None:
        self.centre, self.extent = (
            shaped(name, statistics[name], (dimensions,), np.float64) / statistics["length"]
            for name in ("centre", "extent")
        )

    @staticmethod
    def measure(grid: Grid) -> dict[str, Array]:
        scales = MapScales.of(grid)
        return {"centre": scales.centre, "extent": scales.extent}

    def forward(self, p: Array) -> tuple[Array, Array]:
        squashed = np.tanh((p - self.centre) / (LIMIT * self.extent))
        return LIMIT * squashed, squashed

    def backward(self, dplace: Array, squashed: Array) -> Array:
        return dplace * (1 - squashed**2) / self.extent


class PlacedFeatures:
    """LoCS's local features, with own_i <- [own_i, place_i, u_i, Q_iᵀ place_i]."""

    def __init__(self, local: Any, places: Places) -> None:
        self.local, self.places, self.turn = local, places, Turn()
        self.own_size = local.own_size + 3 * len(places.centre)
        self.velocity_size, self.edge_size = local.velocity_size, local.edge_size
        self.pose = local.pose

    def forward(self, motion: Motion, graph: Graph) -> tuple[tuple[Array, Array], Any]:
        (own, a), local_cache = self.local.forward(motion, graph)
        place, place_cache = self.places.forward(motion.position)
        turned, turn_cache = self.turn.forward(motion.axes, place[:, None])
        own = np.hstack([own, place, motion.velocity, turned[:, 0]], dtype=own.dtype)
        return (own, a), (local_cache, place_cache, turn_cache)

    def backward(self, dfeatures: tuple[Array, Array], cache: Any) -> Motion:
        (down, da), (local_cache, place_cache, turn_cache) = dfeatures, cache
        down, dmore = np.hsplit(down, [self.local.own_size])
        dplace, du, dturned = np.hsplit(dmore, 3)
        daxes, dunturned = self.turn.backward(dturned[:, None], turn_cache)
        dp = self.places.backward(dplace + dunturned[:, 0], place_cache)
        d = self.local.backward((down, da), local_cache)
        return Motion(d.position + dp, d.velocity + du, d.trend, d.axes + daxes).checked(len(dp))
