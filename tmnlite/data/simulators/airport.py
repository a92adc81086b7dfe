"""An airport whose runway is used from the east or the west, as the weather turns.

An arrival flies towards the field for its first 25 points, whatever the weather. Only then does it
swing out to one end of the runway. So its own past cannot say which way it will go, but the flights
that have just ended can. Distances are in km and times in seconds.

A storm lasts for the middle third of the flights. The runway then changes five times as often, and
a wind that slowly veers pushes each flight off its course near the field.
"""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array

FLIGHTS = 3000
POINTS, INBOUND = 50, 25  # of a flight, and of an arrival before it turns
STEP = 15  # seconds between points
SPACING = 16  # steps between flights, on average
SPELL = 150  # flights between changes of weather, on average
STORM_SPELL = 30
STORM_DRIFT = 5.0  # how far the storm pushes a flight, at most
VEER = 60  # flights for each turn of the storm's wind
HEADWIND = 5.0  # m/s along the runway; the storm adds twice as much
RADAR_NOISE = np.array([0.02, 0.02, 0.005])
EAST, NORTH, UP = np.eye(3)


def simulate(
    count: int = FLIGHTS, seed: int = 0, storm: bool = False, wind: bool = False
) -> tuple[pd.DataFrame, None]:
    """`count` flights, two in three of them arrivals. Ids are `arr` or `dep` and a running number.

    `wind` adds the columns wind_x and wind_y: what each flight is told of the weather.
    """
    rng = np.random.default_rng(seed)
    spells = np.cumsum(rng.uniform(0.5, 1.5, 2 * count // SPELL + 1) * SPELL)
    turns = np.searchsorted(spells, np.arange(count)) + rng.integers(2)
    gale = np.zeros((count, 3))  # the way that the storm blows
    if storm:
        stormy = np.arange(count // 3, 2 * count // 3)
        turns[stormy] = stormy // STORM_SPELL
        angle = 2 * np.pi * stormy[:, None] / VEER
        gale[stormy] = np.cos(angle) * EAST + np.sin(angle) * NORTH
    runway = (-1.0) ** turns[:, None] * EAST  # (flights, 3) the way that aircraft roll

    arriving = rng.random(count) < 2 / 3
    paths = np.empty((count, POINTS, 3))
    paths[arriving] = arrivals(runway[arriving], rng)
    paths[~arriving] = departures(runway[~arriving], rng)
    # Nothing at the runway or beyond 30 km, and most halfway between.
    out = np.minimum(np.linalg.norm(paths, axis=2, keepdims=True) / 30, 1)
    paths += STORM_DRIFT * np.sin(np.pi * out) ** 2 * gale[:, None]
    paths += rng.normal(size=paths.shape) * RADAR_NOISE

    first = np.cumsum(rng.integers(SPACING // 2, SPACING * 3 // 2 + 1, count))
    ids = np.array([f"{'arr' if a else 'dep'}{n}" for n, a in enumerate(arriving)], object)
    time = STEP * (first[:, None] - first[0] + np.arange(POINTS))
    x, y, z = paths.reshape(-1, 3).round(4).T
    table = pd.DataFrame({"time": time.ravel(), "id": ids.repeat(POINTS), "x": x, "y": y, "z": z})
    if wind:
        told = HEADWIND * (2 * gale - runway) + rng.normal(size=(count, 3))
        table[["wind_x", "wind_y"]] = told[:, :2].round(1).repeat(POINTS, axis=0)
    return table, None


def arrivals(runway: Array, rng: np.random.Generator) -> Array:
    """(flights, POINTS, 3): from a gate to a fix beside the field, then round to the runway."""
    count = len(runway)
    side = rng.choice([-1.0, 1.0], (count, 1)) * NORTH
    gate = 48 * side + rng.normal([0, 0, 4.5], [14, 3, 0.3], (count, 3))
    fix = 13 * side + rng.normal([0, 0, 2.2], [1.5, 1, 0.1], (count, 3))
    heading = rng.normal(11, 0.5, (count, 1)) * -side - 0.6 * UP  # as it passes the fix
    inbound = _bezier(gate, (2 * gate + fix) / 3, fix - heading, fix, INBOUND)
    final = -rng.normal(22, 0.5, (count, 1)) * runway + 0.7 * UP
    approach = _bezier(fix, fix + heading, final, -1.5 * runway, POINTS - INBOUND + 1)
    return np.concatenate([inbound, approach[:, 1:]], axis=1)


def departures(runway: Array, rng: np.random.Generator) -> Array:
    """(flights, POINTS, 3): off the runway's far end, then a climbing turn to a gate."""
    count = len(runway)
    side = rng.choice([-1.0, 1.0], (count, 1)) * NORTH
    gate = 55 * side + rng.normal([0, 0, 6], [20, 4, 0.4], (count, 3))
    climb = rng.normal(20, 1, (count, 1)) * runway + 2 * UP
    return _bezier(1.5 * runway, climb, (climb + gate) / 2 + 8 * runway, gate, POINTS)


def _bezier(a: Array, b: Array, c: Array, d: Array, points: int) -> Array:
    """(flights, points, 3): the cubic from a, setting out towards b, that reaches d from c."""
    t = np.linspace(0, 1, points)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return weights @ np.stack([a, b, c, d], axis=1)
