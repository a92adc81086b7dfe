"""Between positions in the user's units and the numbers that the network sees.

Each step is described twice. On the map, the network can learn where doors and runways are. In the
agent's axes, along and across its course, what is learnt in one direction holds in all the others.

    columns   on the map, or zero if it is withheld    in the agent's axes
    basic     place, displacement                      displacement
    1         a flag: 0 on the map, 1 off it, -1 played backwards
    full      place, turned into the agent's axes      offset from the present position,
                                                       departure from the course, magnified
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import kernel, zeros

SAMPLE = 200_000  # rows from which the scales are taken
MAGNIFIED = 5.0  # a turn's first sign is a change of a few percent of the usual speed
BACKWARDS = -1  # the flag of an example that is played backwards

Course = tuple[Array, Array]  # each agent's axes (n, D, D), and its velocity in them (n, D)


class Scales(NamedTuple):
    """Facts about the training data. Each is (D,); x and y share a scale, and z has its own."""

    centre: Array
    extent: Array  # the usual distance from the centre
    reach: Array  # beyond this distance from the centre, a place is unknown
    speed: Array  # the usual displacement in a step

    @classmethod
    def of(cls, tracks: Array, start: Array) -> "Scales":
        """From regular steps: track i is tracks[start[i] : start[i + 1]]."""
        rows = np.linspace(0, len(tracks) - 1, min(len(tracks), SAMPLE)).astype(np.int64)
        position = tracks[rows]
        moved = position - tracks[np.where(np.isin(rows, start), rows, rows - 1)]
        centre = np.median(position, axis=0)
        extent = _usual(position - centre)
        reach = np.quantile(abs(position - centre), 0.999, axis=0) + extent
        return cls(centre, extent, reach, _usual(moved))

    def familiar(self, position: Array) -> Array:
        """(n,) whether each of the positions (n, D) lies where the training data did."""
        return np.all(abs(position - self.centre) <= self.reach, axis=1)


def _usual(vectors: Array) -> Array:
    """The root mean square of each coordinate, with wild values capped. Never zero."""
    size = abs(vectors)
    if not size.any():
        return np.ones(size.shape[1])
    size = np.minimum(size, 10 * np.quantile(size[size > 0], 0.99))
    square = np.mean(size**2, axis=0)
    square[:2] = square[:2].mean()
    return np.sqrt(np.maximum(square, 1e-4 * square.max()))


def width(dimensions: int, features: str) -> int:
    """How many of the columns the network reads."""
    return (6 if features == "full" else 3) * dimensions + 1


def windows(
    position: Array,
    length: Array,
    on_map: Array,
    scales: Scales,
    span: int,
    observe: int,
    dtype: np.dtype,
) -> tuple[Array, Course]:
    """The columns (n, steps, full width) for observed positions (n, steps, D), and the course.

    The course is the mean displacement over the last `span` steps. An agent's axes, the rows, run
    along it, across it and up. The decoder starts at that velocity, and works in those axes.
    The model's `observe` scales the offsets, so that padding a window changes nothing.
    """
    n, steps, D = position.shape
    position = shaped("position", position, (n, steps, len(scales.centre)), np.float64)
    if D not in (2, 3) or not steps:
        raise ValueError("positions must be 2D or 3D, and have a step")
    course = _courses(position, shaped("length", length, (n,), np.int64), span, scales.speed)

    before = np.concatenate([position[:, :1], position[:, :-1]], axis=1)
    on_map = shaped("on_map", on_map, (n,), np.float64)
    x = np.empty((n, steps, width(D, "full")), dtype)
    _describe(position, before, course, on_map, scales, observe, x)
    return x, course


def summaries(position: Array, start: Array, points: int, scales: Scales, dtype: np.dtype) -> Array:
    """The same columns for finished tracks: `points` steps each, evenly spread to its end.

    Track i is position[start[i] : start[i + 1]].
    """
    first, last = start[:-1, None], start[1:, None] - 1
    rows = first + np.rint((last - first) * np.linspace(0, 1, points + 1)).astype(np.int64)
    n, D = len(rows), len(scales.centre)
    position = shaped("position", position[rows], (n, points + 1, D), np.float64)
    moved = np.diff(position, axis=1) / np.maximum(np.diff(rows), 1)[..., None]  # in one step
    position = position[:, 1:].copy()
    x = np.empty((n, points, width(D, "full")), dtype)
    no_course = np.zeros((n, D, D)), np.zeros((n, D))
    _describe(position, position - moved, no_course, np.ones(n), scales, points, x)
    return x


@kernel
def _courses(position: Array, length: Array, span: int, speed: Array) -> Course:
    """Each agent's axes, and its velocity in them."""
    agents, steps, D = position.shape
    axes, velocity = zeros((agents, D, D), position), zeros((agents, D), position)
    for n in range(agents):
        known = max(min(length[n] - 1, span), 1)
        now, then = position[n, steps - 1], position[n, max(steps - 1 - known, 0)]
        east, north = now[0] - then[0], now[1] - then[1]
        ground = np.hypot(east, north)
        cos, sin = (east / ground, north / ground) if ground else (1.0, 0.0)
        axes[n, 0, 0], axes[n, 0, 1], axes[n, 1, 0], axes[n, 1, 1] = cos, sin, -sin, cos
        velocity[n, 0] = ground / known / speed[0]
        if D == 3:
            axes[n, 2, 2], velocity[n, 2] = 1, (now[2] - then[2]) / known / speed[2]
    return axes, velocity


@kernel
def _describe(
    position: Array,
    before: Array,
    course: Course,
    on_map: Array,
    scales: Scales,
    observe: int,
    x: Array,
) -> None:
    """Fills x. Differences are taken in float64, so that large coordinates lose nothing."""
    (agents, steps, D), (axes, velocity) = position.shape, course
    for n in range(agents):
        for t in range(steps):
            for d in range(D):
                on_course = 0.0
                for e in range(D):
                    on_course += axes[n, d, e] * (position[n, t, e] - before[n, t, e])
                x[n, t, d] = on_map[n] * (position[n, t, d] - scales.centre[d]) / scales.extent[d]
                x[n, t, D + d] = on_map[n] * (position[n, t, d] - before[n, t, d]) / scales.speed[d]
                x[n, t, 2 * D + d] = on_course / scales.speed[d]
            x[n, t, 3 * D] = 1 - on_map[n]
            for d in range(D):
                place = offset = 0.0
                for e in range(D):
                    place += axes[n, d, e] * x[n, t, e]
                    offset += axes[n, d, e] * (position[n, t, e] - position[n, steps - 1, e])
                departure = MAGNIFIED * (x[n, t, 2 * D + d] - velocity[n, d])
                x[n, t, 3 * D + 1 + d] = place
                x[n, t, 4 * D + 1 + d] = offset / (scales.speed[d] * observe / 2)
                x[n, t, 5 * D + 1 + d] = departure / np.sqrt(1 + departure**2)
