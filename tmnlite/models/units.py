"""Keeping a model from data in other units than it was trained in.

`measure` takes a few facts from the training data, which the model keeps as `model.units`. New data
is then converted where it settles its own unit, and otherwise refused:

    velocities         converted, since the data's own moves show their unit
    lengths and times  refused, if agents move far too fast or too slowly
    the map            refused, if the data lies so far from its centre that metres are false

`Model` imports this file, which therefore takes it as `Any`.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.projection import Projection
from tmnlite.data.tracks import Tracks
from tmnlite.data.velocities import Gauge
from tmnlite.data.windows import Observed, Paths
from tmnlite.errors import InputError

log = logging.getLogger("tmnlite")

SAMPLE = 4096  # rows or stretches
OTHER_UNIT = 8  # speeds that differ by this factor are taken to be in different units
FINEST = 500  # rows in one step of the model
OWN_MAP = 500e3  # metres from its map's centre, beyond which a model that can takes the data's map
OFF_MAP = 1500e3  # and beyond which, and its training data, any other refuses: 1% is false there


def measure(tracks: Tracks) -> dict[str, Any]:
    """The facts about training data that later data is checked against."""
    speeds = _steady_speeds(tracks.time, tracks.position, tracks.start)
    distance = np.linalg.norm(_sample(tracks.position), axis=1)
    climbs = np.delete(np.diff(tracks.position[:, 2:], axis=0), tracks.start[1:-1] - 1, axis=0)
    return {
        "speed": float(np.quantile(speeds, 0.75)) if len(speeds) else None,
        "least_speed": float(np.quantile(speeds, 0.01)) if len(speeds) else None,
        "top_speed": float(np.quantile(speeds, 0.99)) if len(speeds) else None,
        "distance": float(np.median(distance)),  # from the origin
        "top_distance": float(np.quantile(distance, 0.99)),
        "pace": None if tracks.velocity is None else Gauge.of(tracks, tracks.step).pace,
        "level": tracks.dimensions == 3 and not climbs.any(),
    }


def grid_for(model: Any, tracks: Tracks, from_end: bool) -> Grid:
    """`tracks` on the model's map, at its step and in its units. Refuses what cannot be."""
    if model.projection is not None and len(tracks):
        places = tracks.projection.to_degrees(_sample(tracks.position))  # type: ignore[union-attr]
        projection = map_for(model, tracks.projection)
        check_place(model, projection, places)
        tracks = tracks.reprojected(projection)
    grid = Grid.of(tracks, model.step, from_end, replay=True, pace=pace(model))
    check_motion(model, *grid.accepted[:3])
    say_converted(grid.velocity_unit)
    return grid


def pace(model: Any) -> float | None:
    """The unit in which the model takes velocities, if it takes them; see data/velocities.py."""
    return model.units.get("pace") if model.uses_velocities else None


def say_converted(unit: float) -> None:
    if unit != 1:
        log.info(
            f"for the same moves, these velocities are {unit:.4g} times the training data's; "
            "they are converted to its unit, and forecast velocities back"
        )


def map_for(model: Any, own: Projection | None) -> Projection:
    """The map for data that is centred as `own` is."""
    if own is None or not model.unit_free:
        return model.projection
    centre = np.array([[own.latitude, own.longitude]])
    if np.linalg.norm(model.projection.to_metres(centre)) <= OWN_MAP:
        return model.projection
    return replace(own, altitude_unit=model.projection.altitude_unit)


def check_place(model: Any, projection: Projection, places: Array) -> None:
    """Refuse rows of latitude and longitude that mostly lie far off the map."""
    distance = np.median(np.linalg.norm(projection.to_metres(places[:, :2]), axis=1))
    reach = max(OFF_MAP, 1.5 * model.units.get("top_distance", 0))
    if distance > reach and projection == model.projection:
        raise InputError(
            f"these tracks lie {distance / 1000:,.0f} km from the centre of the model's map, at "
            f"{projection.latitude:.2f}, {projection.longitude:.2f}, where its metres are false; "
            "check that latitude and longitude are not swapped, or train a model on this region"
        )


def check_motion(model: Any, time: Array, position: Array, start: Array) -> bool:
    """Refuse tracks in another unit of length or time. Return whether they move enough to tell.

    Track k has rows start[k]:start[k + 1].
    """
    rows = np.arange(0, len(time), len(time) // SAMPLE + 1)
    rows = rows[~np.isin(rows, start)]
    if len(rows) < 2:
        return False
    facts, interval = model.units, float(np.median(time[rows] - time[rows - 1]))
    usual, finer = facts.get("speed"), model.step / interval  # rows in one of the model's steps

    # In another unit of time, a row moves about as far as a whole step did in training.
    hurried = finer >= FINEST
    if usual and finer > OTHER_UNIT and len(speeds := _steady_speeds(time, position, start)) >= 3:
        hurried |= np.quantile(speeds, 0.75) > usual * max(finer / 8, 4)
    if hurried:
        raise InputError(
            f"an agent's rows are about {interval:g} apart and the model's step is {model.step:g}, "
            "so these times seem to be in another unit than the training data's; convert them"
        )

    speeds = _steady_speeds(time, position, start, finer)
    if len(speeds) < 3 or not usual or model.unit_free or model.projection:
        return len(speeds) >= 3
    speed, distance = np.quantile(speeds, 0.75), np.median(np.linalg.norm(position[rows], axis=1))
    if _rescaled(facts, float(speed), float(distance), agents=len(start) - 1):
        raise InputError(
            f"agents here move about {speed * model.step:.2g} in a step, and in the training data "
            f"{usual * model.step:.2g}, so these positions seem to be in another unit; convert "
            "them to the training data's, or train a model on data like this"
        )
    return True


def _rescaled(facts: Mapping[str, Any], speed: float, distance: float, agents: int) -> bool:
    """Whether only another unit of length explains this speed, at this distance from the origin.

    An agent may well race or crawl. But a unit scales the whole scene along with the speed.
    """
    faster = speed / facts["speed"]
    larger = distance / facts["distance"] if facts.get("distance") else None
    if faster > OTHER_UNIT and speed > 2 * facts["top_speed"]:
        return faster > 4 * OTHER_UNIT or larger is None or larger > 2
    least = facts.get("least_speed", facts["speed"] / 100)
    if faster > 1 / OTHER_UNIT or (agents < 5 and speed > least / 2):
        return False  # the training data had some as slow as these few
    return faster < 1 / 200 if larger is None else larger < 1 / OTHER_UNIT


def levelled(facts: Mapping[str, Any], observed: Observed, paths: Paths) -> Paths:
    """`paths`, with z held for agents who keep their height, if all did so in training."""
    if not facts.get("level"):
        return paths
    z = observed.position[..., 2]
    level = (z == z[:, -1:]).all(axis=1)

    def held(array: Array | None, value: Array) -> Array | None:
        if array is None:
            return None
        array = array.copy()
        array[level, ..., 2] = value[level].reshape(-1, *[1] * (array.ndim - 2))
        return array

    return paths._replace(
        position=held(paths.position, z[:, -1]),  # type: ignore[arg-type]
        modes=held(paths.modes, z[:, -1]),
        velocity=held(paths.velocity, np.zeros(len(z))),
    )


def _steady_speeds(time: Array, position: Array, start: Array, finer: float = 1.0) -> Array:
    """The speeds along a sample of straight, even stretches of three steps, or of a whole track.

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
    return gained[steady] / (time[points[steady, 3]] - time[points[steady, 0]])


def _sample(rows: Array) -> Array:
    return rows[:: len(rows) // SAMPLE + 1]
