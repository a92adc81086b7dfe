"""Random sites of every kind, on which the pretrained model learns how far to trust precedents.

A site is drawn in four steps: its layout (layouts.py); who comes, when and by which
route (here); how they move (motion.py); and what a tracker makes of that (tracker.py). Movers with
no route take the first three steps in roaming.py.
"""

from typing import Any

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.simulators.sites import layouts, tracker
from tmnlite.data.simulators.sites.layouts import Dice, Place
from tmnlite.data.simulators.sites.motion import AGENT, WAYPOINT, Manner, move
from tmnlite.data.simulators.sites.roaming import roamers
from tmnlite.settings import choice

SITES, ROWS = 20, 20_000
KINDS = {  # name: (its share of the sites, the share that report velocities, its layout if any)
    "walkers": (0.24, 0.15, layouts.walkers),
    "roads": (0.13, 0.6, layouts.roads),
    "lines": (0.14, 0.55, layouts.lines),
    "ships": (0.05, 0.7, layouts.ships),
    "airfield": (0.1, 0.4, layouts.airfield),
    "cruise": (0.08, 0.8, layouts.cruise),
    "game": (0.09, 0.2, None),
    "herd": (0.08, 0.2, None),
    "foragers": (0.045, 0.2, None),
    "drifters": (0.045, 0.2, None),
}


def simulate(count: int = SITES, seed: int = 0) -> tuple[pd.DataFrame, None]:
    """`count` sites, each a scene. Time is in steps, and z is 0 on land and at sea."""
    tables = []
    for number in range(count):
        one = site([seed, number])
        tables.append(one.assign(scene=number, site=f"{one.attrs['kind']}{number}"))
    table = pd.concat(tables, ignore_index=True)
    return table.reindex(columns=["scene", "time", "id", *"xyz", "site"]).fillna({"z": 0.0}), None


def site(seed: int | list[int], kind: str | None = None, rows: int = ROWS) -> pd.DataFrame:
    """A random site, of any kind unless one is named, watched for about `rows` rows.

    They are in order of track, then of time in steps, and a track may skip some. Some sites have a
    z, a class or reported velocities. `attrs` has the kind, and the units in seconds and metres.
    """
    dice = Dice(np.random.PCG64(seed))
    drawn = str(dice.choice(list(KINDS), p=[share for share, *_ in KINDS.values()]))
    kind = choice("kind of site", kind or drawn, KINDS)
    _, reporting, layout = KINDS[kind]
    if layout:
        place = layout(dice)
        moved, step, view, blur = _travel(place, rows, dice), place.step, place.view, place.blur
    else:
        moved, step, blur = roamers(kind, rows, dice), 1.0, dice.scale(0.003, 0.25)
        view = 2 * abs(moved["at"]).max()

    track, z, D = np.unique(moved["who"], return_inverse=True)[1], moved["z"], 2 + moved["z"].any()
    lost = tracker.bursts(len(z), dice.sometimes(0.25, 0.001, 0.03), dice)
    seen, metres = (abs(moved["at"]) < view) & ~lost, view / dice.scale(3, 3000)
    flat = np.array([moved["at"], moved["velocity"]]) * dice.bearing()
    at, velocity = flat.conj() if dice.chance(0.5) else flat
    at = tracker.measured(at, velocity, track, blur, 0.36 if kind == "walkers" else 0.15, dice)
    position = np.column_stack([at.real, at.imag, tracker.measured_height(z, dice)])
    columns = dict(zip("xyz"[:D], position.T / metres, strict=False))
    if told := dice.chance(reporting) * dice.pick([2, D]):  # how many axes of the velocity
        reports = tracker.reported(velocity, z, track, dice).T / metres
        columns |= dict(zip(["vx", "vy", "vz"][:told], reports, strict=False))
    if dice.chance(0.45):
        columns["class"] = tracker.labels(moved["role"], track, dice)
    table = pd.DataFrame({"time": moved["when"], **columns})[seen].reset_index(drop=True)
    table.insert(1, "id", tracker.broken(track[seen], dice))
    table.attrs = {"kind": kind, "seconds": step, "metres": metres}
    return table


def _travel(place: Place, rows: int, dice: Dice) -> Array:
    """Rows of `motion.ROW`, in order of agent, of which about `rows` are in view."""
    numbers: list[Any] = [x if isinstance(x, complex) else float(x) for x in place.manner]
    clock = float(place.step), int(1.3 * rows), int(dice.integers(2**32))
    agents, waypoints = _visitors(place, rows, dice)
    moved = move(agents, waypoints, Manner(*numbers), *clock)
    moved = moved[np.argsort(moved["who"], kind="stable")]
    moved["at"] += tracker.sway(moved["who"], place.sway[0], place.sway[1] / place.step, dice)
    # The map is bent by w = z + b z², which multiplies a velocity by 1 + 2 b z.
    bent = place.bend * dice.bearing() / (4 * place.view) * moved["at"]
    moved["at"], moved["velocity"] = moved["at"] * (1 + bent), moved["velocity"] * (1 + 2 * bent)
    return moved


def _visitors(place: Place, rows: int, dice: Dice) -> tuple[Array, Array]:
    """Enough agents to fill `rows`, in the order that they come, and all their waypoints."""
    # Habits last for a spell. Then another set of routes is in favour, or the runway changes.
    spells, change = dice.pick([1, 2, 2, 3]), dice.scale(0.005, 0.08)
    habits: dict[tuple[int, int], Array] = {}
    favour = dice.dirichlet(np.full(place.habits, dice.scale(0.4, 3)), spells).cumsum(axis=1)
    spell, routes, parties, seconds = dice.integers(spells), [], [], 0.0
    stays: list[float] = []
    roles: list[int] = []
    while seconds < 2 * rows * place.step + place.crowd * sum(stays[:20]) / 20:
        spell = dice.integers(spells) if dice.chance(change) else spell
        habit = spell, int(favour[spell].searchsorted(dice.random()))
        stray = dice.chance(place.strays)
        route = None if stray else habits.get(habit)
        if route is None:
            route = np.array([tuple(point) for point in place.route(spell)], WAYPOINT)
            if not stray:
                habits[habit] = route
        routes.append(route)
        roles.append(0 if stray else 1 + habit[1] + place.habits * int(spell))
        stays.append(np.sum(abs(np.diff(route["at"])) / route["speed"][1:] + route["wait"][1:]))
        parties.append(min(dice.geometric(1 - place.groups), 5))
        seconds += stays[-1] * parties[-1]

    # Each party is off its route in its own way: partly all along it, and partly at each point.
    count, lengths = len(routes), np.array([len(route) for route in routes])
    points, party = np.concatenate(routes, dtype=WAYPOINT), np.repeat(np.arange(count), lengths)
    first = np.cumsum(lengths) - lengths
    own, each = dice.scatter(count), dice.scatter(len(points))
    each[1:][np.diff(points["at"]) == 0] = each[:-1][np.diff(points["at"]) == 0]
    points["at"] += points["spread"] * (0.8 * own[party] + 0.6 * each)
    points["z"] *= dice.lognormal(0, 0.5 * place.pace, count)[party]
    rides = dice.random(count) < place.riders
    pace = dice.lognormal(0, place.pace, count) * np.where(rides, dice.uniform(2, 4, count), 1)
    points["speed"] *= pace[party]
    punctual = dice.pick([2, 2, 12])
    points["wait"] *= dice.gamma(punctual, 1 / punctual, len(points))
    fastest = np.maximum.reduceat(points["speed"], first)
    kinds = np.log(fastest / fastest.min()) // dice.uniform(0.4, 1)

    # They come at random, or in waves. Some are there before the tracker is switched on.
    waves = dice.pick([1, 1, 0.4])
    enters = np.cumsum(dice.gamma(waves, seconds / count / place.crowd / waves, count))
    enters -= min(np.mean(stays), enters[-1] / 3)
    sizes = np.where(rides, 1, parties)
    party, leader = np.repeat(np.arange(count), sizes), np.repeat(np.cumsum(sizes) - sizes, sizes)
    agents, rank = np.zeros(len(party), AGENT), np.arange(len(party)) - leader
    start, goal = points[first[party]], points[first[party] + 1]
    agents["next"], agents["last"] = first[party] + 1, (first + lengths - 1)[party]
    agents["role"] = (np.array(roles) if dice.chance(1 - place.strays) else kinds)[party]
    agents["leader"], agents["enters"] = leader, enters[party]
    agents["heading"] = np.exp(1j * np.angle(goal["at"] - start["at"]))
    abreast = 0.7j * np.array([0, 1, -1, 0.5 + 1.3j, -0.5 + 1.3j])[rank]
    agents["beside"] = abreast * agents["heading"] * (1 + 0.25 * dice.scatter(len(rank)))
    agents["at"], agents["z"] = start["at"] + agents["beside"], start["z"]
    agents["speed"] = np.where(start["wait"] > 0, 0, start["speed"])
    agents["restless"] = dice.lognormal(-0.1, 0.45, len(party))
    return agents, points
