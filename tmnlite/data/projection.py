"""Latitude and longitude to a map and back. No flat map is true everywhere, so there are two kinds.

A local map is in metres from its centre, and under 1% false for 1,500 km around. Tracks are read
onto one, and a model that has learnt lengths or places keeps the one that it was trained on.

The world map serves every other model. It is the same for all data, so no row can change it. It is
conformal: a small shape keeps its form, but not its size. So each agent's motion is measured on
its *own plane*, the local map whose centre is the agent, with `to_own_plane`.

Points on a map are complex numbers here, x + iy, so that to multiply is to turn and scale.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Observed, Paths
from tmnlite.errors import InputError

Steps = TypeVar("Steps", Observed, Paths)

METRES_PER = {"m": 1.0, "ft": 0.3048, "km": 1000.0}
EARTH_RADIUS = 6_371_000.0  # metres
NEAR_CENTRE = 500e3  # metres from the centre of a local map, where lengths are 0.1% false

# The world map is stereographic: it shows all but the point opposite its centre, here on the
# plateau of East Antarctica. A point at an angle c from the centre lies DIAMETER tan(c/2) from it.
WORLD_CENTRE = 80.5, -121.5
DIAMETER = 12_714_769.55
NORTH_POLE = 0.0836452422j  # in units of DIAMETER
EQUATOR, POLAR_LOSS = 6_378_137.0, 0.0033453  # see `_metres_per_radian`


@dataclass(frozen=True)
class Projection:
    """A map of WGS 84. At its centre x is east and y is north; z is up, in metres."""

    latitude: float
    longitude: float
    altitude_unit: str = "m"
    whole_world: bool = False  # or else local: azimuthal equidistant

    def __post_init__(self) -> None:
        on_earth = abs(self.latitude) <= 90 and abs(self.longitude) <= 360
        if not on_earth or self.altitude_unit not in METRES_PER:
            raise InputError(f"{self} needs degrees, and an altitude unit of m, ft or km")

    @staticmethod
    def world(altitude_unit: str = "m") -> "Projection":
        return Projection(*WORLD_CENTRE, altitude_unit, whole_world=True)

    @cached_property
    def _map(self) -> Callable[..., Any]:
        import pyproj  # slow to import, and most data never needs it

        kind = "stere" if self.whole_world else "aeqd"
        return pyproj.Proj(proj=kind, lat_0=self.latitude, lon_0=self.longitude, ellps="WGS84")

    def to_metres(self, places: Array) -> Array:
        """Places (..., D) in latitude, longitude and perhaps altitude, as x, y and perhaps z."""
        # Rounding to 10 micrometres leaves no trace of a map that the places were on before.
        degrees = places[..., :2].round(10) if self.whole_world else places
        x, y = self._map(degrees[..., 1:2], degrees[..., :1])
        return np.concatenate([x, y, places[..., 2:] * METRES_PER[self.altitude_unit]], axis=-1)

    def to_degrees(self, position: Array) -> Array:
        """The inverse of `to_metres`."""
        longitude, latitude = self._map(position[..., :1], position[..., 1:2], inverse=True)
        altitude = position[..., 2:] / METRES_PER[self.altitude_unit]
        return np.concatenate([latitude, longitude, altitude], axis=-1)

    def taken_from(self, other: "Projection", position: Array) -> Array:
        """Positions (..., D) on another map, as positions on this one."""
        if replace(other, altitude_unit=self.altitude_unit) == self:
            return position
        return _with_xy(position, as_complex(self.to_metres(other.to_degrees(position[..., :2]))))

    def along_map(self, position: Array, velocity: Array, back: bool = False) -> Array:
        """Velocities east and north, as the rates at which x and y change; or `back`."""
        if self.whole_world:
            a = as_complex(position) / DIAMETER
            north = np.angle(NORTH_POLE - a) - np.angle(1 + a.conj() * NORTH_POLE)
            factor = np.exp(1j * (north - np.pi / 2)) / metres_per_unit(self, position)
            return _with_xy(velocity, as_complex(velocity) * (1 / factor if back else factor))

        # The line from the centre: its bearing on the map, and on the ground where it arrives.
        # A sphere is near enough for those angles.
        centre, x, y = np.radians(self.latitude), position[..., 0], position[..., 1]
        arc, on_map = np.hypot(x, y) / EARTH_RADIUS, np.arctan2(x, y)
        north = np.cos(arc) * np.cos(centre) * np.cos(on_map) - np.sin(centre) * np.sin(arc)
        on_ground = np.arctan2(np.sin(on_map) * np.cos(centre), north)
        stretch = 1 / np.sinc(arc / np.pi)  # across that line
        start, end, stretch = (
            (on_map, on_ground, 1 / stretch) if back else (on_ground, on_map, stretch)
        )
        v = as_complex(velocity) * np.exp(1j * start)  # across + i along
        return _with_xy(velocity, (stretch * v.real + 1j * v.imag) * np.exp(-1j * end))

    def columns(self, position: Array) -> dict[str, Any]:
        """Positions as the columns of a table, rounded to hide the projection's last digits."""
        places = self.to_degrees(position).round(11)  # a micrometre
        columns = {"latitude": places[:, 0], "longitude": places[:, 1]}
        if places.shape[1] == 2:
            return columns
        return columns | {"altitude": places[:, 2].round(8), "altitude_unit": self.altitude_unit}


def from_middle(places: Array) -> Array:
    """(n,) how far each latitude and longitude is from their median, in radii of the Earth."""
    north, east = np.radians(places.T)
    on_globe = np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)
    return np.linalg.norm(on_globe - np.median(on_globe, axis=1, keepdims=True), axis=0)


# Own planes. `origin` is (n, D), on the map, and keeps its coordinates on its own plane. `points`
# are (n, D) or (..., n, steps, D). A local map, or none, already is everyone's own plane.


def to_own_plane(projection: Projection | None, origin: Array, points: Array) -> Array:
    """Points of the map, each at its true distance and bearing from its origin."""
    if not (projection and projection.whole_world):
        return points
    centre = _origins(origin, points)
    a, z = centre / DIAMETER, as_complex(points) / DIAMETER
    # Turn the globe until a is the centre. Then |u| = tan(c/2), with c the angle from a to z.
    u = (z - a) / (1 + a.conj() * z)
    return _with_xy(points, centre + _metres_per_radian(a) * 2 * np.arctan(abs(u)) * np.sign(u))


def from_own_plane(projection: Projection | None, origin: Array, points: Array) -> Array:
    """The inverse of `to_own_plane`."""
    if not (projection and projection.whole_world):
        return points
    centre = _origins(origin, points)
    a, offset = centre / DIAMETER, as_complex(points) - centre
    u = np.tan(abs(offset) / _metres_per_radian(a) / 2) * np.sign(offset)
    return _with_xy(points, DIAMETER * (u + a) / (1 - a.conj() * u))


def on_own_planes(projection: Projection | None, steps: Steps, origin: Array) -> Steps:
    """Observed or true steps on the world map, with positions and velocities in true metres."""
    if not (projection and projection.whole_world):
        return steps
    return _remapped(steps, partial(to_own_plane, projection, origin))


def in_true_metres(projection: Projection | None, origin: Array, steps: Steps) -> Steps:
    """Steps on a local map, with those of agents far from its centre put on their own planes."""
    if projection is None or projection.whole_world:
        return steps
    if not (far := abs(as_complex(origin)) > NEAR_CENTRE).any():
        return steps
    world, here = Projection.world(), origin[far]
    there, north = world.taken_from(projection, here), np.tile([0.0, 1.0], (len(here), 1))
    turn = as_complex(projection.along_map(here, north)) / as_complex(world.along_map(there, north))
    turn = np.sign(turn)[:, None]  # from the world map's axes to this one's

    def move(points: Array) -> Array:
        points, some = points.copy(), world.taken_from(projection, points[..., far, :, :])
        offset = as_complex(to_own_plane(world, there, some) - there[:, None])
        points[..., far, :, :] = _with_xy(some, as_complex(here)[:, None] + turn * offset)
        return points

    return _remapped(steps, move)


def _remapped(steps: Steps, move: Callable[[Array], Array]) -> Steps:
    """The steps in other coordinates, to which `move` takes points (..., n, steps, D)."""
    new: dict[str, Any] = {"position": move(steps.position)}
    if steps.velocity is not None:  # the move in one second
        new["velocity"] = move(steps.position + steps.velocity) - new["position"]
    if isinstance(steps, Observed):
        return replace(steps, **new)
    if steps.modes is not None:
        new["modes"] = move(steps.modes.swapaxes(0, 1)).swapaxes(0, 1)
    return steps._replace(**new)


def metres_per_unit(projection: Projection | None, position: Array) -> Array:
    """(...,) the true length of one unit of x or y, at positions (..., D) on the map."""
    if not (projection and projection.whole_world):
        return np.ones(position.shape[:-1])
    a = as_complex(position) / DIAMETER
    return 2 * _metres_per_radian(a) / (DIAMETER * (1 + abs(a) ** 2))


def _metres_per_radian(a: Array) -> Array:
    """The world map draws the ellipsoid on a sphere first, whose radius so varies a little."""
    chord = 4 * abs(a - NORTH_POLE) ** 2 / ((1 + abs(a) ** 2) * (1 + abs(NORTH_POLE) ** 2))  # ²
    return EQUATOR * (1 - POLAR_LOSS * (1 - chord / 2) ** 2)  # 1 - chord² / 2 = sin(latitude)


def _origins(origin: Array, points: Array) -> Array:
    return as_complex(origin if points.ndim == 2 else origin[:, None])


def as_complex(points: Array) -> Array:
    return points[..., 0] + 1j * points[..., 1]


def _with_xy(points: Array, xy: Array) -> Array:
    """The points with another x + iy, and the same z."""
    return np.concatenate([xy.real[..., None], xy.imag[..., None], points[..., 2:]], axis=-1)
