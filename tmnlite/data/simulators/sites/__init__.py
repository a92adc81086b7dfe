"""Random sites of every kind, on which the pretrained model learns how far to trust precedents.

A site is drawn in four steps: its layout (land.py, sea_and_air.py); who comes, when and by which
route (here); how they move (motion.py); and what a tracker makes of that (tracker.py).
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.simulators.sites import land, sea_and_air, tracker
from tmnlite.data.simulators.sites.motion import AGENT, WAYPOINT, Manner, move
from tmnlite.data.simulators.sites.place import Dice, Place
from tmnlite.settings import choice

SITES, ROWS = 20, 20_000
KINDS = {  # name: (its share of the sites, its layout)
    "walkers": (0.5, land.walkers),
    "roads": (0.13, land.roads),
    "ships": (0.11, sea_and_air.ships),
    "airfield": (0.17, sea_and_air.airfield),
    "cruise": (0.09, sea_and_air.cruise),
}


class Site(NamedTuple):
    """One site's rows, in order of track and then of time. A track may skip some steps."""

    kind: str
    seconds: float  # in a step
    metres: float  # in a unit of length
    time: Array  # (rows,) in steps
    track: Array  # (rows,)
    position: Array  # (rows, 2), or (rows, 3) for aircraft

    def table(self) -> pd.DataFrame:
        axes = dict(zip("xyz", self.position.T, strict=False))
        return pd.DataFrame({"time": self.time, "id": self.track, **axes})


def simulate(count: int | None = None, seed: int = 0) -> tuple[pd.DataFrame, None]:
    """`count` sites, each a scene. Time is in steps, and z is 0 on land and at sea."""
    tables = []
    for number in range(count or SITES):
        one = site([seed, number])
        tables.append(one.table().assign(scene=number, site=f"{one.kind}{number}"))
    table = pd.concat(tables, ignore_index=True)
    return table.reindex(columns=["scene", "time", "id", *"xyz", "site"]).fillna({"z": 0.0}), None


def site(seed: int | list[int], kind: str | None = None, rows: int = ROWS) -> Site:
    """A random site, of any kind unless one is named, watched for about `rows` rows."""
    dice = Dice(np.random.PCG64(seed))
    drawn = str(dice.choice(list(KINDS), p=[share for share, _ in KINDS.values()]))
    kind = choice("kind of site", kind or drawn, KINDS)
    place = KINDS[kind][1](dice)
    agents, waypoints = _visitors(place, rows, dice)
    most = int(1.3 * rows)  # some are out of view
    numbers: list[Any] = [x if isinstance(x, complex) else float(x) for x in place.manner]
    clock = float(place.step), most, int(dice.integers(2**32))
    time, track, at, z = move(agents, waypoints, Manner(*numbers), *clock)

    order = np.argsort(track, kind="stable")
    time, track, at, z = time[order], track[order], at[order], z[order]
    seen = (np.abs(at) < place.view) & ~tracker.bursts(
        len(at), dice.sometimes(0.25, 0.001, 0.03), dice
    )
    at += tracker.sway(track, place.sway[0], place.sway[1] / place.step, dice)
    at = (at + place.bend * dice.bearing() * at**2 / (4 * place.view)) * dice.bearing()
    at = tracker.measured(at.conj() if dice.chance(0.5) else at, track, place.blur, dice)
    axes = [at.real, at.imag, tracker.measured_height(z, dice)] if z.any() else [at.real, at.imag]
    metres = place.view / dice.scale(3, 3000)
    position = np.column_stack(axes)[seen] / metres
    return Site(kind, place.step, metres, time[seen], tracker.broken(track[seen], dice), position)


def _visitors(place: Place, rows: int, dice: Dice) -> tuple[Array, Array]:
    """Enough agents to fill `rows`, in the order that they come, and all their waypoints."""
    # Habits last for a spell. Then another set of routes is in favour, or the runway changes.
    spells, change = dice.pick([1, 2, 2, 3]), dice.scale(0.005, 0.08)
    habits: dict[tuple[int, int], Array] = {}
    favour = dice.dirichlet(np.full(place.habits, dice.scale(0.4, 3)), spells).cumsum(axis=1)
    spell, routes, parties, seconds = dice.integers(spells), [], [], 0.0
    stays: list[float] = []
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
        stays.append(np.sum(abs(np.diff(route["at"])) / route["speed"][1:] + route["wait"][1:]))
        parties.append(min(dice.geometric(1 - place.groups), 5))
        seconds += stays[-1] * parties[-1]

    # Each party is off its route in its own way: partly all along it, and partly at each point.
    count, lengths = len(routes), np.array([len(route) for route in routes])
    points, party = np.concatenate(routes, dtype=WAYPOINT), np.repeat(np.arange(count), lengths)
    first = np.cumsum(lengths) - lengths
    own, each = (dice.normal(size=2 * n).view(complex) for n in (count, len(points)))
    each[1:][np.diff(points["at"]) == 0] = each[:-1][np.diff(points["at"]) == 0]
    points["at"] += points["spread"] * (0.8 * own[party] + 0.6 * each)
    points["z"] *= dice.lognormal(0, 0.5 * place.pace, count)[party]
    rides = dice.random(count) < place.riders
    pace = dice.lognormal(0, place.pace, count) * np.where(rides, dice.uniform(2, 4, count), 1)
    points["speed"] *= pace[party]
    points["wait"] *= dice.gamma(2, 0.5, len(points))

    # They come at random, or in waves. Some are there before the tracker is switched on.
    waves = dice.pick([1, 1, 0.4])
    enters = np.cumsum(dice.gamma(waves, seconds / count / place.crowd / waves, count))
    enters -= min(np.mean(stays), enters[-1] / 3)
    sizes = np.where(rides, 1, parties)
    party, leader = np.repeat(np.arange(count), sizes), np.repeat(np.cumsum(sizes) - sizes, sizes)
    agents, rank = np.zeros(len(party), AGENT), np.arange(len(party)) - leader
    start, goal = points[first[party]], points[first[party] + 1]
    agents["next"], agents["last"] = first[party] + 1, (first + lengths - 1)[party]
    agents["leader"], agents["enters"] = leader, enters[party]
    agents["heading"] = np.exp(1j * np.angle(goal["at"] - start["at"]))
    abreast = 0.7j * np.array([0, 1, -1, 0.5 + 1.3j, -0.5 + 1.3j])[rank]
    agents["beside"] = (
        abreast * agents["heading"] * (1 + 0.25 * dice.normal(size=2 * len(rank)).view(complex))
    )
    agents["at"], agents["z"] = start["at"] + agents["beside"], start["z"]
    agents["speed"] = np.where(start["wait"] > 0, 0, start["speed"])
    agents["restless"] = dice.lognormal(-0.1, 0.45, len(party))
    return agents, points
