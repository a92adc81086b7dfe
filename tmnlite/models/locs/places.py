"""Absolute position. LoCS has no use for it, but models that are built from its parts do."""

from collections.abc import Mapping

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.grid import Grid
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
