"""Absolute position: for the setting `place`, and for the baselines in global coordinates."""

from collections.abc import Mapping

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.graphs import Graph
from tmnlite.data.grid import Grid
from tmnlite.layers.pairs import Features, Motion
from tmnlite.layers.vectors import Turn
from tmnlite.tmn.features import Scales as MapScales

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

    def forward(self, p: Array) -> Array:
        return LIMIT * np.tanh((p - self.centre) / (LIMIT * self.extent))

    def backward(self, dplace: Array, place: Array) -> Array:
        return dplace * (1 - (place / LIMIT) ** 2) / self.extent


class PlacedFeatures:
    """LoCS's local features, with own_i <- [own_i, place_i, u_i, Q_iᵀ place_i]."""

    def __init__(self, local: Features, places: Places) -> None:
        self.local, self.places, self.turn = local, places, Turn()
        self.own_size = local.own_size + 3 * len(places.centre)
        self.velocity_size, self.edge_size = local.velocity_size, local.edge_size
        self.pose = local.pose

    def fill(self, motion: Motion, graph: Graph, own: Array, a: Array) -> None:
        local = np.empty((len(own), self.local.own_size), own.dtype)
        self.local.fill(motion, graph, local, a)
        place = self.places.forward(motion.position)
        turned = self.turn.forward(motion.axes, place[:, None])[0][:, 0]
        np.concatenate([local, place, motion.velocity, turned], axis=1, out=own)

    def fill_backward(
        self, d_own: Array, da: Array, motion: Motion, graph: Graph, dmotion: Motion
    ) -> None:
        dlocal, dmore = np.hsplit(d_own, [self.local.own_size])
        self.local.fill_backward(dlocal.copy(), da, motion, graph, dmotion)
        (dplace, du, dturned), place = np.hsplit(dmore, 3), self.places.forward(motion.position)
        cache = self.turn.forward(motion.axes, place[:, None])[1]
        daxes, dunturned = self.turn.backward(dturned[:, None], cache)
        dmotion.position[:] += self.places.backward(dplace + dunturned[:, 0], place)
        dmotion.velocity[:] += du
        dmotion.axes[:] += daxes
