"""Latitude and longitude to metres and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tmnlite.errors import InputError

METRES_PER = {"m": 1.0, "ft": 0.3048, "km": 1000.0}
EARTH_RADIUS = 6_371_000.0  # metres


@dataclass(frozen=True)
class Projection:
    """An azimuthal equidistant map: x east, y north and z up, in metres from a centre."""

    latitude: float
    longitude: float
    altitude_unit: str = "m"

    def __post_init__(self) -> None:
        on_earth = abs(self.latitude) <= 90 and abs(self.longitude) <= 360
        if not on_earth or self.altitude_unit not in METRES_PER:
            raise InputError(f"{self} needs degrees, and an altitude unit of m, ft or km")

    @cached_property
    def _map(self) -> Any:
        import pyproj  # slow to import, and most data never needs it

        return pyproj.Proj(proj="aeqd", lat_0=self.latitude, lon_0=self.longitude, ellps="WGS84")

    def to_metres(self, places: np.ndarray) -> np.ndarray:
        """Rows of latitude, longitude and perhaps altitude, as x, y and perhaps z."""
        x, y = self._map(places[:, 1], places[:, 0])
        return np.column_stack([x, y, places[:, 2:] * METRES_PER[self.altitude_unit]])

    def to_degrees(self, position: np.ndarray) -> np.ndarray:
        """The inverse of `to_metres`."""
        longitude, latitude = self._map(position[:, 0], position[:, 1], inverse=True)
        altitude = position[:, 2:] / METRES_PER[self.altitude_unit]
        return np.column_stack([latitude, longitude, altitude])

    def along_map(
        self, position: np.ndarray, velocity: np.ndarray, back: bool = False
    ) -> np.ndarray:
        """Velocities to the east and north as velocities along x and y, or `back`.

        Away from the centre north is not along y. A sphere is near enough for that angle.
        """
        centre, x, y = np.radians(self.latitude), position[:, 0], position[:, 1]
        arc = np.hypot(x, y) / EARTH_RADIUS
        # The line from the centre: its bearing on the map, and on the ground where it arrives.
        on_map = np.arctan2(x, y)
        north = np.cos(arc) * np.cos(centre) * np.cos(on_map) - np.sin(centre) * np.sin(arc)
        on_ground = np.arctan2(np.sin(on_map) * np.cos(centre), north)
        stretch = 1 / np.sinc(arc / np.pi)  # across that line
        start, end, stretch = (
            (on_map, on_ground, 1 / stretch) if back else (on_ground, on_map, stretch)
        )
        v = (velocity[:, 1] + 1j * velocity[:, 0]) * np.exp(-1j * start)  # along + i across
        v = (v.real + 1j * stretch * v.imag) * np.exp(1j * end)
        return np.column_stack([v.imag, v.real, velocity[:, 2:]])

    def columns(self, position: np.ndarray) -> dict[str, Any]:
        """Positions as the columns of a table, rounded to hide the projection's last digits."""
        places = self.to_degrees(position).round(11)  # a micrometre
        columns = {"latitude": places[:, 0], "longitude": places[:, 1]}
        if places.shape[1] == 2:
            return columns
        return columns | {"altitude": places[:, 2].round(8), "altitude_unit": self.altitude_unit}
