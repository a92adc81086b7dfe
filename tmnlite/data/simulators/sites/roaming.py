"""Movers with no route: herds, players, foragers and drifters, under one law.

Each heads for a spot of its own choosing, which may be drawn towards a mate and towards the first
agent: the ball, or the leader. It keeps in step with its neighbours, and a flow carries it. Time is
in steps, and a usual speed is 1. Places are complex numbers, as in motion.py.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.simulators.sites.layouts import Dice
from tmnlite.data.simulators.sites.motion import ROW
from tmnlite.fast.jit import kernel, scalar

ROAMER = np.dtype(
    [(name, complex) for name in ("at", "velocity", "wish", "whim", "spot", "post")]
    + [(name, float) for name in ("pace", "lag", "marks", "follows", "fickle")]
    + [(name, int) for name in ("mate", "mood", "born", "role")]
)
PARTS = 3  # of a step


class Ways(NamedTuple):
    """How the roamers of one site move. A mood is to travel, to search or to rest."""

    spots: Array  # that an agent chooses among, as seen from its post
    reach: float  # how far off those usually are
    patience: float  # steps until it chooses another
    dwell: float  # or so many, once it is there
    bouts: Array  # (3,) steps that each mood lasts
    speeds: Array  # (3,) in each mood
    veers: Array  # (3,) radians of wandering in each mood
    hurry: float  # the share by which speed wanders
    whim: float  # steps that such wandering lasts
    copies: float  # the chance of taking the mate's mood
    aligns: float  # the share of its velocity that is its neighbours'
    room: float  # kept from others
    flow: float  # the speed of the eddies
    life: float  # steps until another agent takes its place


def roamers(kind: str, rows: int, dice: Dice) -> Array:
    """About `rows` of `motion.ROW`, in order of agent."""
    game, herd, drift = kind == "game", kind == "herd", kind == "drifters"
    count = int(dice.scale(5, 30) if game or herd else dice.scale(1, 20))
    lag = dice.scale(0.7, 8) if game else dice.scale(0.1, 2 if herd else 0.9)
    reach = lag * dice.scale(3, 20) if game else dice.scale(2, 40) * (1 if herd else 4)
    moody = not drift and dice.chance(0.8)
    spots = reach * dice.scatter(int(dice.scale(4, 200)))
    spots[: int(len(spots) * dice.uniform(0.25, 0.7)) * (kind == "foragers")] = 0  # they go home
    ways = Ways(
        spots=spots,
        reach=reach,
        patience=reach * (dice.scale(0.4, 2.5) if game or herd else dice.scale(0.5, 5)),
        dwell=lag * dice.scale(1, 10) if game else dice.scale(2, 60) * (1 if herd else 8),
        bouts=lag**0.5 * dice.scale(5, 60) * dice.lognormal([0, 0, -1 if game else 0.9], 0.7),
        speeds=np.array([1, dice.scale(0.15, 0.6), dice.sometimes(0.4, 0.005, 0.15)]) ** moody,
        veers=dice.scale(0.12, 0.7) * np.array([1, dice.scale(1, 4), 3]) ** moody,
        hurry=dice.scale(0.1, 0.5),
        whim=lag * dice.scale(1, 4) if game else dice.scale(0.7, 15),
        copies=dice.uniform(0.2, 0.9) * (game or herd),
        aligns=dice.uniform(0, 0.8 if herd else 0.45) * (game or herd),
        room=reach * dice.sometimes(0.8, 0.05, 0.3) * (game or herd),
        flow=dice.scale(0.4, 3) if drift else dice.sometimes(0.4 * (not game), 0.003, 0.08),
        life=dice.scale(15, 300) if drift else 1e9 if game or herd else dice.scale(500, 9000),
    )
    agents = np.zeros(count, ROAMER)
    agents["role"] = role = dice.integers(dice.integers(1, 4), size=count)
    posts = dice.scatter(count) * reach * dice.scale(0.03, 1.5)
    agents["post"] = posts[role % count] if kind == "foragers" else posts
    agents["pace"] = dice.lognormal(0, 0.3, 3)[role] * dice.lognormal(0, 0.12, count)
    agents["lag"], agents["fickle"] = lag, 1 / ways.patience
    agents["marks"] = herd * dice.uniform(0, 0.8, count) * dice.random()
    agents["follows"] = (game or herd) * dice.uniform(0.3, 1, count) * dice.uniform(0.1, 0.8)
    if game:  # every other player marks the one before, and the ball goes from one to another
        agents["role"], agents["pace"] = 1 + np.arange(count) % dice.pick([1, 2]), 1
        agents["mate"], agents["fickle"] = np.maximum(np.arange(count) - 1, 0), 0.1 / ways.patience
        agents["marks"][2::2] = dice.uniform(0.4, 0.95)
        ball = ["role", "pace", "lag", "marks", "fickle"]
        agents[ball][0] = 0, dice.scale(2, 4), lag / 3, 1, 1 / lag / dice.scale(3, 15)

    # The posts move together, in bouts: from pasture to pasture, or from one end to the other.
    steps, leg = rows // count + 1, reach * dice.sometimes(0.85 * (game or herd), 1, 8)
    legs = int(steps / (leg or steps)) + 2
    turns = dice.normal(np.pi * game, dice.scale(0.1, 1.2), legs)
    corners = leg * np.exp(1j * turns.cumsum()) * dice.uniform(0.3, 1, legs)
    corners = corners.real + 0.3j * corners.imag.clip(-reach, reach) if game else corners.cumsum()
    takes = (leg or steps) * (1 + dice.exponential([0.3, dice.scale(0.3, 5)], (legs, 2))) - [0, leg]
    centre = np.interp(np.arange(steps), takes.cumsum(), corners.repeat(2))
    # An eddy is a plane wave: its wave vector, its phase, and how fast that shifts.
    k = dice.scatter(4) / (1 + ways.flow) / dice.scale(3, 40)
    shifts = dice.normal(size=4) * dice.scale(0.01, 0.3) * [0, 0, 1, 1]
    eddies = k, dice.uniform(0, 2 * np.pi, 4), shifts
    moved = roam(agents, ways, centre, eddies, int(dice.integers(2**32)))
    return moved[np.argsort(moved["who"], kind="stable")]


@kernel
def roam(agents: Array, ways: Ways, centre: Array, eddies: tuple[Array, ...], seed: int) -> Array:
    """A `motion.ROW` for each agent at each step for which the posts' `centre` is given."""
    np.random.seed(seed)
    count, dt, (k, phase, shift) = len(agents), 1 / PARTS, eddies
    rows, keep = np.zeros(len(centre) * count, ROW), math.exp(-dt / ways.whim)
    for tick in range(len(centre) * PARTS):
        for n in range(count):
            me, home = agents[n], centre[tick // PARTS] + agents[n].post
            if born := tick == 0 or np.random.rand() < dt / ways.life:
                me.at, me.born = home + 0.3 * ways.reach * _normal(), tick
            there = abs(me.spot - me.at) < 0.1 * ways.reach
            if born or np.random.rand() < dt / (ways.dwell if there else ways.patience):
                me.spot = home + ways.spots[np.random.randint(len(ways.spots))]
            if np.random.rand() < dt * me.fickle:
                me.mate = np.random.randint(count)
            mate = agents[me.mate]
            if np.random.rand() < dt / ways.bouts[me.mood]:
                me.mood = mate.mood if np.random.rand() < ways.copies else np.random.randint(3)

            goal = me.spot + me.follows * (agents[0].at - me.spot)
            goal += me.marks * (mate.at + 3 * me.lag * mate.velocity - goal)
            me.whim = keep * me.whim + math.sqrt(1 - keep**2) * _normal()
            whim = complex(ways.hurry * me.whim.real, ways.veers[me.mood] * me.whim.imag)
            speed = me.pace * ways.speeds[me.mood]
            wish = (goal - me.at) / math.hypot(abs(goal - me.at), 4 * me.lag * me.pace)
            wish *= speed * cmath.exp(whim)
            if ways.aligns:
                theirs, weights = 0j, 1e-9
                for other in agents:
                    to = other.at - me.at
                    near = (to != 0) / (ways.room**2 + to.real**2 + to.imag**2 + 1e-9) ** 2
                    theirs, weights = theirs + near * other.velocity, weights + near
                    wish -= 2 * speed * ways.room**3 * near * to
                wish += ways.aligns * min(3 * speed, 1) * (theirs / weights - wish)
            for e in range(len(k) * (ways.flow > 0)):  # along the crests, so nothing piles up
                wave = math.cos((k[e].conjugate() * me.at).real + phase[e] + shift[e] * tick * dt)
                wish += 0.7j * ways.flow * wave * k[e] / abs(k[e])

            # Two lags in a row make the acceleration smooth.
            taken = 1.0 if born else 1 - math.exp(-dt / me.lag)
            me.wish += taken * (wish - me.wish)
            me.velocity += taken * (me.wish - me.velocity)
            me.at += dt * me.velocity
            row = rows[tick // PARTS * count + n]
            row.when, row.who = tick // PARTS, me.born * count + n
            row.at, row.velocity, row.role = me.at, me.velocity, me.role
    return rows


@scalar
def _normal() -> complex:
    return complex(np.random.randn(), np.random.randn())
