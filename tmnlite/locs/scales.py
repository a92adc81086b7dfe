"""Speed normalisation, and absolute position for the models that give up the symmetry.

Every scale is one number, the same along all axes, so no direction is changed.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.layers.graphs import Graph
from tmnlite.layers.vectors import Turn
from tmnlite.locs.features import Motion, Sizes

LIMIT = 3.0  # extents; a far-off place cannot swamp the network


class Scales(NamedTuple):
    """The network works with position / length and velocity / speed."""

    length: float = 1.0
    speed: float = 1.0
    pace: float = 1.0  # how far a velocity of 1 takes an agent in a step, in the data's units
    change: float = 1.0  # the typical change of the network's velocity in a step
    reach: float = 1.0  # the typical distance to a neighbour, in the network's lengths
    given_velocity: float = 0.0  # 1 if the data had velocities; 0 if they were differences
    given_graph: float = 0.0  # 1 if the graph is the one that comes with the data

    @property
    def stride(self) -> float:
        """The pace in the network's units."""
        return self.pace * self.speed / self.length

    @classmethod
    def of(cls, statistics: Mapping[str, Array]) -> "Scales":
        scales = cls(*(float(statistics[name].item()) for name in cls._fields))
        if min(scales.length, scales.speed, scales.pace, scales.change, scales.reach) <= 0:
            raise ValueError("every scale must be positive")
        return scales

    def statistics(self) -> dict[str, Array]:
        return {name: np.array(value, np.float64) for name, value in self._asdict().items()}

    def normalised(
        self, position: Array, velocity: Array | None, start: Array, length: Array
    ) -> tuple[Array, Array]:
        """The network's p and u, (rows, D), for runs of `length` rows from each `start`.

        A model takes the kind of velocity that it was trained on. Lacking given ones it converts
        the backward difference. A run's first row has none, so it borrows its second's.
        """
        if velocity is None or not self.given_velocity:
            velocity = np.zeros(position.shape)
            velocity[1:] = (position[1:] - position[:-1]) / self.pace
            velocity[start] = 0
            velocity[start] = velocity[start + (length > 1)]
        return position / self.length, velocity / self.speed


class Places:
    """place = LIMIT tanh((p - centre) / (LIMIT extent)), for p in the network's lengths."""

    def __init__(self, statistics: Mapping[str, Array], dimensions: int) -> None:
        self.centre, self.extent = (
            shaped(name, statistics[name], (dimensions,), np.float64) / statistics["length"]
            for name in ("centre", "extent")
        )

    def forward(self, p: Array) -> Array:
        return LIMIT * np.tanh((p - self.centre) / (LIMIT * self.extent))

    def backward(self, dplace: Array, place: Array) -> Array:
        return dplace * (1 - (place / LIMIT) ** 2) / self.extent


class PlacedFeatures:
    """Local features, with own_i <- [own_i, place_i, u_i, Q_iᵀ place_i]."""

    def __init__(self, local: Any, sizes: Sizes, places: Places) -> None:
        self.local, self.places = local, places
        self.sizes = sizes._replace(own=sizes.own + 3 * len(places.centre))

    def forward(
        self, p: Array, u: Array, trend: Array, axes: Array, graph: Graph
    ) -> tuple[tuple[Array, Array], Any]:
        (own, a), local_cache = self.local.forward(p, u, trend, axes, graph)
        place = self.places.forward(p)
        turned, turn_cache = Turn().forward(axes, place[:, None])
        return (np.hstack([own, place, u, turned[:, 0]]), a), (local_cache, place, turn_cache)

    def backward(self, dfeatures: tuple[Array, Array], cache: Any) -> Motion:
        (d_own, da), (local_cache, place, turn_cache) = dfeatures, cache
        dlocal, dplace, du_own, dturned = np.hsplit(d_own, np.arange(-3, 0) * place.shape[1])
        dp, du, dtrend, daxes = self.local.backward((dlocal.copy(), da), local_cache)
        daxes_turned, dunturned = Turn().backward(dturned[:, None], turn_cache)
        dp += self.places.backward(dplace + dunturned[:, 0], place)
        return dp, du + du_own, dtrend, daxes + daxes_turned
