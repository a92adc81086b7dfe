"""`DataSpec`: the kind of data that a model is for. `describe` makes one, and `Model.bind` uses it.

Data in other units is converted where it settles its own unit, and otherwise refused:

    velocities         converted, since the data's own moves show their unit; see sampling.py
    lengths and times  refused, if agents move far too fast or too slowly
    places             refused, if they lie far off a local map; see projection.py
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.clock import in_units, is_duration
from tmnlite.data.projection import NEAR_CENTRE, Projection, from_middle, metres_per_unit
from tmnlite.data.sampling import Gauge
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Observed, Paths
from tmnlite.errors import InputError, log

SAMPLE = 4096  # rows or stretches
OTHER_UNIT = 8  # speeds that differ by this factor are taken to be in different units
FINEST = 500  # rows in one step of the model
OFF_MAP = 1500e3  # metres from the centre of a local map, where lengths are 1% false
STRAYS = 0.05  # the share of the training rows that may lie further off


@dataclass(frozen=True)
class DataSpec:
    """None is "not known". A model that has met no data knows nothing, or only its step."""

    step: float | None = None
    dimensions: int | None = None
    projection: Projection | None = None  # the map, for latitude and longitude
    seconds: float | None = None  # in one unit of time

    # The motion, in the data's units
    velocity_scale: float | None = None  # how far a given velocity of 1 goes in a unit of time
    speed: float | None = None  # the typical speed: the upper quartile of steady motion
    least_speed: float | None = None  # its 1st percentile
    top_speed: float | None = None  # and its 99th
    distance: float | None = None  # from the origin: the median
    top_distance: float | None = None  # and the 99th percentile
    level: bool = False  # whether there is a z, and no agent ever changed it

    def steps(self, name: str, length: Any) -> Any:
        """A duration such as "20min" as the nearest number of steps. Anything else as it is."""
        if not is_duration(length) or self.step is None:
            return length
        return max(round(in_units(name, length, self.seconds) / self.step), 1)

    def say_steps(self, name: str, duration: Any, steps: int) -> None:
        if self.step and self.seconds and is_duration(duration):
            step = self.step * self.seconds
            log.info(f"{name} {duration} is taken as {steps} step{'s' * (steps > 1)} of {step:g} s")

    def adopting(self, data: "DataSpec", any_map: bool) -> "DataSpec":
        """This spec, with what it leaves open taken from `data`. Refuses data of another kind.

        A model that works on `any_map` takes the world map, unless it was saved with a local one
        and the data begins near that.
        """
        world = data.projection and Projection.world(
            (self.projection or data.projection).altitude_unit
        )
        if self.dimensions is None:
            step = self.step or data.step
            return replace(self, step=step, dimensions=data.dimensions, projection=world)
        if data.dimensions != self.dimensions:
            raise InputError(
                f"the model was trained on {self.dimensions}D tracks but these are "
                f"{data.dimensions}D; check the z column, or train on data like this"
            )
        if (data.projection is None) != (self.projection is None):
            kinds = ["latitude and longitude", "x and y"][:: 1 if self.projection else -1]
            raise InputError(
                f"the model was trained on {kinds[0]}, but these tracks have {kinds[1]}"
            )
        if any_map and self.projection and data.projection:
            centre = self.projection.taken_from(data.projection, np.zeros(2))
            if np.linalg.norm(centre) > NEAR_CENTRE:
                return replace(self, projection=world)
        return self

    def check_place(self, position: Array) -> None:
        """Refuse positions on the model's map that mostly lie far from its centre."""
        if self.projection is None or not len(position):
            return
        distance = np.median(np.linalg.norm(_sample(position)[:, :2], axis=1))
        if distance > max(OFF_MAP, 1.5 * (self.top_distance or 0)):
            centre = f"{self.projection.latitude:.2f}, {self.projection.longitude:.2f}"
            raise InputError(
                f"these tracks lie {distance / 1000:,.0f} km from the centre of the model's map, "
                f"at {centre}, where its metres are false; check that latitude and longitude are "
                "not swapped, or use precedent, or train a model on this region"
            )

    def check_motion(self, time: Array, position: Array, start: Array, any_length: bool) -> bool:
        """Refuse tracks in another unit of time or length. Return whether they move enough to tell.

        Track k has rows start[k]:start[k + 1].
        """
        rows = np.arange(0, len(time), len(time) // SAMPLE + 1)
        rows = rows[~np.isin(rows, start)]
        if len(rows) < 2 or self.step is None:
            return False
        interval = float(np.median(time[rows] - time[rows - 1]))
        usual, finer = self.speed, self.step / interval  # rows in one of the model's steps

        # In another unit of time, a row moves about as far as a whole step did in training.
        hurried = finer >= FINEST
        if usual and finer > OTHER_UNIT:
            speeds = self._steady_speeds(time, position, start)
            hurried |= len(speeds) >= 3 and np.quantile(speeds, 0.75) > usual * max(finer / 8, 4)
        if hurried:
            raise InputError(
                f"an agent's rows are about {interval:g} apart and the model's step is "
                f"{self.step:g}, so these times seem to be in another unit than the training "
                "data's; convert them"
            )

        speeds = self._steady_speeds(time, position, start, finer)
        if len(speeds) < 3 or not usual or any_length or self.projection:
            return len(speeds) >= 3
        speed = float(np.quantile(speeds, 0.75))
        distance = float(np.median(np.linalg.norm(position[rows], axis=1)))
        if self._rescaled(speed, distance, agents=len(start) - 1):
            raise InputError(
                f"agents here move about {speed * self.step:.2g} in a step, and in the training "
                f"data {usual * self.step:.2g}, so these positions seem to be in another unit; "
                "convert them to the training data's, or train a model on data like this"
            )
        return True

    def _rescaled(self, speed: float, distance: float, agents: int) -> bool:
        """Whether only another unit of length explains this speed at this distance from the origin.

        An agent may well race or crawl. But a unit scales the whole scene along with the speed.
        """
        assert self.speed and self.top_speed
        faster = speed / self.speed
        larger = distance / self.distance if self.distance else None
        if faster > OTHER_UNIT and speed > 2 * self.top_speed:
            return faster > 4 * OTHER_UNIT or larger is None or larger > 2
        least = self.least_speed or self.speed / 100
        if faster > 1 / OTHER_UNIT or (agents < 5 and speed > least / 2):
            return False  # the training data had some as slow as these few
        return faster < 1 / 200 if larger is None else larger < 1 / OTHER_UNIT

    def _steady_speeds(
        self, time: Array, position: Array, start: Array, finer: float = 1.0
    ) -> Array:
        """Speeds along a sample of straight, even stretches of three steps, or of a whole track.

        Neither jitter nor a wild row makes such a stretch. There are `finer` rows in a step.
        """
        rows = np.arange(0, len(time), len(time) // SAMPLE + 1)
        track = np.searchsorted(start, rows, "right") - 1
        leg = np.minimum(max(round(finer), 1), (np.diff(start)[track] - 1) // 3)  # in rows
        fits = (leg > 0) & (rows + 3 * leg < start[track + 1])
        points = rows[fits, None] + leg[fits, None] * np.arange(4)  # (stretches, 4)
        legs = np.linalg.norm(np.diff(position[points], axis=1), axis=2)
        gained = np.linalg.norm(position[points[:, 3]] - position[points[:, 0]], axis=1)
        steady = (gained > 0.9 * legs.sum(axis=1)) & (legs.min(axis=1) > 0.3 * legs.max(axis=1))
        by_chance = 0.03 * np.count_nonzero(gained)
        if steady.sum() < by_chance + 3 * np.sqrt(by_chance):
            return np.empty(0)
        first, last = points[steady, 0], points[steady, 3]
        scale = metres_per_unit(self.projection, position[first])
        return scale * gained[steady] / (time[last] - time[first])

    def levelled(self, observed: Observed, paths: Paths) -> Paths:
        """`paths`, with z held for agents who keep their height, if all did so in training."""
        if not self.level:
            return paths
        z = observed.position[..., 2]
        level = (z == z[:, -1:]).all(axis=1)

        def held(array: Array, value: Array) -> Array:
            array = array.copy()
            array[level, ..., 2] = value[level].reshape(-1, *[1] * (array.ndim - 2))
            return array

        return paths._replace(
            position=held(paths.position, z[:, -1]),
            modes=None if paths.modes is None else held(paths.modes, z[:, -1]),
            velocity=None if paths.velocity is None else held(paths.velocity, np.zeros(len(z))),
        )


def describe(tracks: Tracks, motion: bool = False) -> DataSpec:
    """The tracks' step, dimensions and map. Training also measures their `motion`."""
    spec = DataSpec(tracks.step, tracks.dimensions, tracks.projection, tracks.clock.seconds)
    if not motion:
        return spec
    if len(speeds := spec._steady_speeds(tracks.time, tracks.position, tracks.start)):
        least, usual, top = np.quantile(speeds, [0.01, 0.75, 0.99]).tolist()
        spec = replace(spec, least_speed=least, speed=usual, top_speed=top)
    distance = np.linalg.norm(_sample(tracks.position), axis=1)
    climbs = np.delete(np.diff(tracks.position[:, 2:], axis=0), tracks.start[1:-1] - 1, axis=0)
    return replace(
        spec,
        velocity_scale=Gauge.of(tracks, tracks.step).pace or None,
        distance=float(np.median(distance)),
        top_distance=float(np.quantile(distance, 0.99)),
        level=tracks.dimensions == 3 and not climbs.any(),
    )


def map_to_train_on(tracks: Tracks, any_map: bool) -> Projection | None:
    """The world map, or else a local one that holds the tracks. Refuses those that none holds."""
    projection = tracks.projection
    if projection is None:
        return None
    if any_map:
        return Projection.world(projection.altitude_unit)
    places = projection.to_degrees(_sample(tracks.position)[:, :2])
    latitude, longitude = places[from_middle(places).argmin()].tolist()
    middle = Projection(latitude, longitude, projection.altitude_unit)
    distance = np.linalg.norm(projection.to_metres(places), axis=1)
    if (
        projection.whole_world
        or np.median(distance) > NEAR_CENTRE
        or np.quantile(distance, 1 - STRAYS) > OFF_MAP
    ):
        projection, distance = middle, np.linalg.norm(middle.to_metres(places), axis=1)
    if (off := np.mean(distance > OFF_MAP)) > STRAYS:
        raise InputError(
            f"this model needs one flat map, but {off:.0%} of the rows lie over "
            f"{OFF_MAP / 1000:,.0f} km from the middle of the data, where its metres are false; "
            "train on one region, or use precedent without `place`, which works over any extent"
        )
    return projection


def _sample(rows: Array) -> Array:
    return rows[:: len(rows) // SAMPLE + 1]
