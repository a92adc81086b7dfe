"""Speed normalisation, and the other facts that LoCS takes from its training data.

Every scale is one number, the same along all axes, so no direction is changed.
"""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data import graphs
from tmnlite.data.grid import Grid
from tmnlite.errors import InputError
from tmnlite.locs.settings import LoCSSettings

SAMPLED_ROWS = 20_000  # enough to tell how far apart neighbours are
LEAST_CHANGE = 1e-3  # of the typical speed
WILD = 10  # a vector this many times longer than nearly all the others is taken for a fault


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
        self, position: Array, velocity: Array | None, length: Array
    ) -> tuple[Array, Array]:
        """The network's positions and velocities, (rows, D), for runs of `length` rows each.

        A model takes the kind of velocity that it was trained on. Lacking given ones it converts
        the backward difference. A run's first row has none, so it borrows its second's.
        """
        if velocity is None or not self.given_velocity:
            velocity, first = np.zeros(position.shape), length.cumsum() - length
            velocity[1:] = (position[1:] - position[:-1]) / self.pace
            velocity[first] = 0
            velocity[first] = velocity[first + (length > 1)]
        return position / self.length, velocity / self.speed


def measure(grid: Grid, settings: LoCSSettings) -> Scales:
    has_graph = grid.tracks.graph is not None
    if settings.graph == "given" and not has_graph:
        raise InputError("graph=given needs tracks that come with a graph; try graph=nearest")
    given_graph = has_graph and settings.graph in ("given", "auto") and not settings.radius

    later = np.flatnonzero(np.diff(grid.track) == 0) + 1  # rows with one before them
    moved = grid.position[later] - grid.position[later - 1]
    velocity, pace = _velocities(moved, None if grid.velocity is None else grid.velocity[later])
    typical = _typical(velocity) or 1.0
    changes = np.diff(velocity, axis=0)[np.diff(later) == 1]
    change = max(_typical(changes), LEAST_CHANGE * typical)

    if settings.normalise == "typical":
        length, speed = typical * pace, typical
    elif settings.normalise == "fastest":
        length = speed = (
            float(np.linalg.norm(velocity[_sane(velocity)], axis=1).max(initial=0)) or 1.0
        )
    else:
        length = speed = 1.0
    reach = _usual_distance(grid, length, settings.neighbours) or 10.0
    return Scales(length, speed, pace, change / speed, reach, velocity is not moved, given_graph)


def _velocities(moved: Array, given: Array | None) -> tuple[Array, float]:
    """The velocities to work with, and their pace: the ratio of distance moved to velocity."""
    if given is None:
        return moved, 1.0
    sane = _sane(moved) & _sane(given)
    along, square = np.vdot(moved[sane], given[sane]), np.vdot(given[sane], given[sane])
    if along <= 0:
        logging.getLogger("tmnlite").warning(
            "the given velocities do not point the way that the agents move, so they are ignored"
        )
        return moved, 1.0
    return given, float(along / square)


def _typical(vectors: Array) -> float:
    """The root mean square length, without the wild ones and with the longest cut down."""
    vectors = vectors[_sane(vectors)]
    square = np.einsum("nd,nd->n", vectors, vectors)
    return float(np.sqrt(np.minimum(square, _ceiling(square)).mean())) if square.any() else 0.0


def _sane(vectors: Array) -> Array:
    square = np.einsum("nd,nd->n", vectors, vectors)
    return square <= WILD**2 * _ceiling(square)


def _ceiling(square: Array) -> float:
    """The value that all but 0.5% of the positive ones stay under, and in any case all but four.

    One bad position spoils two velocities, and three changes of velocity.
    """
    square = square[square > 0]
    share = np.clip(1 - 4 / max(len(square) - 1, 1), 0.5, 0.995)
    return float(np.quantile(square, share)) if len(square) else 0.0


def _usual_distance(grid: Grid, length: float, neighbours: int) -> float:
    """The median distance to a near neighbour, or 0 if no agent has one."""
    moments = np.unique(grid.moment)[:: len(grid) // SAMPLED_ROWS + 1]
    rows = grid.company(np.flatnonzero(np.isin(grid.moment, moments)))
    position = grid.position[rows] / length
    graph = graphs.nearest(position, grid.moment[rows], min(neighbours, 8))
    distance = np.linalg.norm(position[graph.sender] - position[graph.receiver], axis=1)
    return float(np.median(distance[distance > 0])) if distance.any() else 0.0
