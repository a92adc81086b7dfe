"""The kinds of site: where their routes run, and how their agents move along them."""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.simulators.sites.motion import Manner, Point

# What describes a site, and the random draws that its kinds share.


@dataclass
class Place:
    """A site before anyone has come. Units are metres and seconds."""

    route: Callable[[int], list[Point]]  # draws a new one, for a spell: such as the runway in use
    manner: Manner
    step: float  # between two measurements
    view: float  # how far from the centre the tracker sees
    crowd: float  # how many are about, on average
    habits: int  # routes that are taken again and again
    strays: float  # the share of agents on a route of their own
    pace: float  # the spread of the logarithm of agents' speeds
    blur: float  # the size of the tracker's errors
    bend: float = 0.0  # radians by which a straight line through the view is curved
    groups: float = 0.0  # the chance of one more companion
    riders: float = 0.0  # the share that go about three times as fast
    sway: tuple[float, float] = (0, 1)  # how far agents stray from a smooth path, and for how long


class Dice(np.random.Generator):
    """A generator with a few more ways to draw."""

    def scale(self, least: float, most: float) -> float:
        """Evenly on a logarithmic scale."""
        return least * (most / least) ** self.random()

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def sometimes(self, probability: float, least: float, most: float) -> float:
        """On that scale with this probability, and otherwise 0."""
        return self.chance(probability) * self.scale(least, most)

    def pick(self, options: Any) -> Any:
        return options[int(self.random() * len(options))]

    def bearing(self) -> complex:
        return cmath.rect(1, 2 * math.pi * self.random())

    def spot(self, radius: float) -> complex:
        """Anywhere in a disc."""
        return radius * math.sqrt(self.random()) * self.bearing()

    def scatter(self, count: int) -> Array:
        """Places that are normally distributed along each axis."""
        return self.normal(size=2 * count).view(complex)

    def ramble(self, start: complex, legs: Any, length: float, turn: float) -> list[complex]:
        """The corners of a random walk, whose legs turn by about `turn` radians."""
        way, corners = self.bearing(), [start]
        for _ in range(legs):
            way *= cmath.rect(1, turn * self.normal())
            corners.append(corners[-1] + way * length * self.scale(0.3, 2))
        return corners


def by_way_of(hubs: list[complex], start: complex, end: complex, detour: float) -> list[complex]:
    """Those hubs, in order, that each lengthen the way by less than the share `detour`."""
    chosen = [start]
    for hub in sorted(hubs, key=lambda hub: abs(hub - start)):
        here = chosen[-1]
        onward = 0.1 < abs(hub - end) / (abs(here - end) + 1e-9) < 0.9
        if onward and abs(hub - here) + abs(end - hub) < (1 + detour) * abs(end - here):
            chosen.append(hub)
    return chosen[1:]


# Sites on land: people on foot, road traffic, and the lines of buses and the like.

LANE = 3.5  # m


def walkers(dice: Dice) -> Place:
    """A hall, pavement or square: doors, corners to go round, and things to stop at."""
    view = dice.scale(5.5, 14) if dice.chance(0.6) else dice.scale(12, 45)
    speed = dice.scale(0.8, 1.6)
    doors = [1.25 * view * dice.bearing() for _ in range(dice.integers(1, 7))]
    doors += [-doors[0] * cmath.rect(1, 0.2 * dice.normal())] * dice.integers(1, 4)  # a way through
    doors += [dice.spot(view) for _ in range(dice.poisson(0.7))]
    width = {door: dice.scale(0.2, 0.25 * view if abs(door) > view else 0.6) for door in doors}
    spread, detour = dice.scale(0.25, 2), dice.scale(0.01, 0.35)
    hubs = {}
    for _ in range(dice.poisson(dice.scale(1, 12))):
        at, slowed = dice.spot(view), dice.scale(0.4, 1) if dice.chance(0.2) else 1
        wait, signal = dice.sometimes(0.06, 2, 20), dice.sometimes(0.02, 0.01, 1)
        hubs[at] = Point(at, 0, speed * slowed, spread * dice.scale(0.5, 1.5), wait, signal)
    idlers, dawdlers = dice.sometimes(0.7, 0.015, 0.25), dice.sometimes(0.85, 0.04, 0.4)

    def route(spell: int) -> list[Point]:
        start = dice.pick(doors)
        end = dice.pick([door for door in doors if door != start])
        way = [hubs[at] for at in by_way_of(list(hubs), start, end, detour * dice.scale(0.5, 2))]
        if not way and dice.chance(0.6):  # few walk quite straight
            aside = complex(dice.uniform(0.25, 0.75), 0.06 * dice.normal())
            way = [Point(start + aside * (end - start), 0, speed, 0.08 * view)]
        last = Point(end, 0, speed, width[end])
        if dice.chance(idlers):  # is found standing, and shifts about
            corners = dice.ramble(dice.spot(view), dice.integers(1, 4), dice.scale(0.2, 3), 2)
            slow = speed * dice.scale(0.15, 0.7)
            way = [Point(at, 0, slow, 0.3, dice.scale(4, 60)) for at in corners]
            return [way[0], *way, last] if dice.chance(0.5) else [way[0], *way]
        if dice.chance(dawdlers):  # turns aside on the way, to look at something
            near = start + (end - start) * dice.uniform(0.3, 0.7) + dice.spot(0.3 * view)
            corners = dice.ramble(near, dice.poisson(1), dice.scale(1, 5), 1)
            speeds = [speed] + [speed * dice.scale(0.3, 1)] * len(corners)
            waits = [dice.sometimes(0.5, 1, 20) for _ in corners]
            stops = zip(corners, speeds, waits, strict=False)
            way = [Point(at, 0, v, 0.5, wait) for at, v, wait in stops]
        return [Point(start, 0, speed, width[start]), *way, last]

    manner = Manner(
        lag=dice.scale(0.4, 1.1),
        push=dice.scale(0.4, 1.2),
        grip=dice.scale(0.4, 1.5),
        radius=1e-3,
        sight=dice.scale(4, 40),
        veer=dice.scale(0.06, 0.3),
        hurry=dice.scale(0.05, 0.25),
        whim=dice.scale(1, 8),
        room=dice.sometimes(0.9, 0.4, 1),
        cycle=dice.scale(20, 70),
    )
    return Place(
        route,
        manner,
        step=dice.scale(0.3, 0.55) if dice.chance(0.4) else dice.scale(0.04, 1.0),
        view=view,
        crowd=min(dice.scale(1.5, 100), 0.6 * view**2),
        habits=int(dice.scale(3, 50)),
        strays=1 if dice.chance(0.12) else dice.scale(0.05, 0.7),
        pace=dice.uniform(0.08, 0.28),
        blur=dice.scale(0.004, 0.12),
        sway=(dice.sometimes(0.85, 0.02, 0.16), dice.scale(0.25, 1.5)),
        bend=dice.sometimes(0.5, 0.05, 0.5),
        groups=dice.sometimes(0.9, 0.1, 0.55),
        riders=dice.sometimes(0.6 if view > 12 else 0.1, 0.05, 0.6),
    )


def roads(dice: Dice) -> Place:
    """A motorway, one junction, or a town's streets."""
    if dice.chance(0.35):
        return _motorway(dice)
    reach = 0 if dice.chance(0.65) else dice.integers(1, 4)  # junctions each way from the centre
    block, speed = dice.scale(70, 300), dice.scale(7, 17)
    lanes, side = dice.integers(1, 3), dice.pick([1j, -1j])
    ring, turning = dice.sometimes(0.25, 9, 22), dice.uniform(0.15, 0.6)  # a roundabout's radius
    lit, phase = not ring and dice.chance(0.8), dice.random()
    mixed = dice.sometimes(0.6 * (not reach), 0.03, 0.3)  # the share who walk or cycle

    def route(spell: int) -> list[Point]:
        way, kerb = dice.pick([1, 1j, -1, -1j]), side * LANE * (dice.integers(lanes) + 0.5)
        if dice.chance(mixed):
            kerb, slow = dice.pick([1j, -1j]) * (ring + LANE * lanes + 3), dice.pick([1.4, 4.5])
            light = lit * (1 + phase + 0.5 * abs(way.imag))
            stops = [(-15 * slow, 0), (-abs(kerb), light), (15 * slow, 0)]
            return [Point(way * (kerb + x), 0, slow, 1, 0, signal) for x, signal in stops]
        node = way * complex(-reach, dice.integers(-reach, reach + 1))
        points = [Point((node - way) * block + way * kerb, 0, speed, 0.2)]
        while max(abs(node.real), abs(node.imag)) <= reach and len(points) < 60:
            turn = dice.pick([1j, -1j]) if dice.chance(turning / (1 + reach / 2)) else 1
            centre, edge = node * block, ring + LANE * lanes + 4
            light = lit * (1 + phase + 0.37 * (node.real + node.imag) + 0.5 * abs(way.imag))
            wait = 0 if lit else dice.sometimes(0.35, 0.5, 6)
            points.append(Point(centre + way * (kerb - edge), 0, speed, 0.2, wait, light))
            if ring:
                eighths = range(1, {side: 2, 1: 4, -side: 6}[turn])
                arc = [-way * cmath.exp(-side * n * math.pi / 4) for n in eighths]
                points += [Point(centre + ring * at, 0, math.sqrt(2.5 * ring), 0.3) for at in arc]
            elif turn != 1:
                points.append(Point(centre + way * kerb * (1 + turn), 0, 5.5, 0.4))
            way *= turn
            points.append(Point(centre + way * (kerb + edge), 0, speed if turn == 1 else 7, 0.2))
            node += way
        if dice.chance(0.06):  # parks
            return [*points, Point(points[-1].at + way * (20 + 4 * side), 0, 4, 3, 90)]
        return [*points, Point(node * block + way * kerb, 0, speed, 0.2)]

    step = dice.scale(0.5, 10) if reach else dice.scale(0.05, 1)
    view, crowd = block * (reach + dice.scale(0.22, 0.9)), dice.scale(2, 30) * (1 + reach)
    blur = dice.scale(0.3, 5) if reach else dice.scale(0.01, 0.3)
    return Place(route, _driving(dice), step, view, crowd, 40, 0.3, 0.12, blur, dice.random())


def lines(dice: Dice) -> Place:
    """A network of ways, plied by buses or ferries that call at stops, or by anyone at all."""
    speed, seconds, side = dice.scale(4, 15), dice.scale(8, 50), int(dice.scale(3, 12))  # of a leg
    leg, step = speed * seconds, seconds / dice.scale(1.3, 60)
    grid = np.add.outer(np.arange(side), 1j * np.arange(side)).ravel() - (side - 1) * (0.5 + 0.5j)
    nodes = leg * (grid + dice.scale(0.02, 0.5) * dice.scatter(side**2))
    near = np.argsort(abs(nodes[:, None] - nodes))[:, : dice.pick([5, 5, 8])].tolist()
    limits = speed * dice.lognormal(0, dice.scale(0.05, 0.4), side**2)
    lit = dice.random(side**2) * (dice.random(side**2) < dice.sometimes(0.6, 0.1, 0.6))
    heights = dice.random(side**2) * dice.sometimes(0.08, 0.05, 0.5) * leg  # for drones
    spreads = np.full(side**2, leg * dice.scale(0.001, 0.06))
    hubs = list(map(Point, nodes, heights, limits, spreads, np.zeros(side**2), lit))
    calling, dwell = dice.sometimes(0.75, 0.05, 0.7), seconds * dice.scale(0.1, 1.5)
    runs = int(dice.scale(0.3, 2) + 10 * step / seconds)  # there and back
    layover = seconds * dice.scale(0.5, 8)

    def route(spell: int) -> list[Point]:
        way, end = [int(dice.integers(side**2))], dice.pick(hubs).at
        while (node := min(near[way[-1]], key=lambda n: abs(hubs[n].at - end))) != way[-1]:
            way.append(node)
        way += near[node][1 : 3 - len(way)] if len(way) < 2 else []
        line = [hubs[n]._replace(wait=dwell * dice.chance(calling)) for n in way]
        for n in (0, -1) if runs else ():
            line[n] = line[n]._replace(wait=layover)
        return [line[0]] * bool(runs) + line + (line[-2::-1] + line[1:]) * runs

    push = speed / dice.scale(3, 12)
    manner = _driving(dice)._replace(lag=max(dice.scale(0.5, 2), step / 4), push=push)
    manner = manner._replace(grip=push * dice.scale(1.2, 3), headway=manner.headway * (step < 2))
    crowd, habits, strays = dice.scale(2, 40), int(dice.scale(3, 40)), dice.scale(0.03, 1)
    blur = speed * step * dice.scale(0.003, 0.15)
    pace, bend = dice.scale(0.04, 0.3), dice.random()
    return Place(route, manner, step, leg * side, crowd, habits, strays, pace, blur, bend)


def _motorway(dice: Dice) -> Place:
    view, speed, lanes = dice.scale(120, 1200), dice.scale(14, 33), int(dice.integers(1, 5))
    ways, changing = dice.pick([[1], [1, -1]]), dice.scale(0.03, 0.3)
    jam, signal = dice.sometimes(0.45, 0.1, 0.7), dice.sometimes(0.4, 0.01, 1)

    def route(spell: int) -> list[Point]:
        way, lane, points = dice.pick(ways), int(dice.integers(lanes)), []
        for n in range(-5, 6):
            if dice.chance(changing / 3):
                lane = min(max(lane + dice.pick([1, -1]), 0), lanes - 1)
            slow = jam and n == 3 and spell != 1
            at = way * complex(n * view / 4, LANE * (lanes - lane))
            limit = speed * (jam if slow else 1 + 0.1 * lane)
            points.append(Point(at, 0, limit, 0.2, 0, signal if slow else 0))
        if lane == 0 and dice.chance(0.2):  # takes the slip road
            points[7:] = [Point(way * view * (1.1 + 0.3j), 0, 0.6 * speed, 0.3)]
        return points

    step, crowd = view / 300 * dice.scale(0.06, 1.2), min(lanes * view / dice.scale(15, 200), 70)
    blur = dice.scale(0.01, 0.5)
    return Place(route, _driving(dice), step, view, crowd, 30, 0.5, 0.1, blur, dice.random() ** 2)


def _driving(dice: Dice) -> Manner:
    return Manner(
        lag=dice.scale(0.5, 0.9),
        push=dice.scale(1, 2.2),
        grip=dice.scale(2.5, 4),
        radius=5.0,
        sight=1.5,
        veer=dice.scale(0.002, 0.012),
        hurry=dice.scale(0.02, 0.25),
        whim=dice.scale(4, 20),
        headway=dice.uniform(1, 2),
        cycle=dice.scale(30, 130),
        green=dice.uniform(0.2, 0.5),
    )


# Sites at sea and in the air: a coast, an airfield, and airways.


def ships(dice: Dice) -> Place:
    """Fairways between berths and the open sea, with fishing boats and ships at anchor."""
    view, speed = dice.scale(1500, 50_000), dice.scale(3.5, 8)
    seaward = [1.2 * view * dice.bearing() for _ in range(dice.integers(1, 4))]
    seaward.append(-seaward[0] * cmath.rect(1, 0.3 * dice.normal()))
    berths = [dice.spot(view) for _ in range(dice.poisson(1.5))]
    buoys = [dice.spot(view) for _ in range(dice.poisson(6))]
    spread, detour, passage = view * dice.scale(0.004, 0.08), dice.scale(0.005, 0.3), view / speed
    moored, fishing = dice.sometimes(0.7, 0.05, 0.6), dice.sometimes(0.6, 0.03, 0.3)

    def route(spell: int) -> list[Point]:
        if dice.chance(moored):
            at = dice.pick(berths) if berths and dice.chance(0.7) else dice.spot(view)
            swing = dice.ramble(at + dice.spot(400), 3, dice.sometimes(0.3, 10, 60), 1)
            away = [Point(dice.pick(seaward), 0, speed, spread)] * dice.chance(0.5)
            return [Point(at, 0, 0.1, 0, passage / (1 + 4 * len(away))) for at in swing] + away
        if dice.chance(fishing):
            ground, legs = dice.spot(view), dice.integers(3, 9)
            tows = dice.ramble(ground, legs, view * dice.scale(0.03, 0.3), 1.5)
            return [Point(at, 0, speed * dice.scale(0.2, 0.9), spread) for at in tows]
        start = dice.pick(seaward)
        end = dice.pick([at for at in seaward + berths if at != start])
        starboard = -1j * spread * (end - start) / abs(end - start)
        way = [start, *by_way_of(buoys, start, end, detour), end]
        points = [Point(at + 1.5 * starboard, 0, speed, spread) for at in way]
        if end in berths:  # slowly in, and a stay
            outside = end + 0.06 * (way[-2] - end)
            points[-1:] = [Point(outside, 0, speed, 30), Point(end, 0, speed / 3, 15, passage / 3)]
        return [points[-1], *points[::-1]] if end in berths and dice.chance(0.5) else points

    step = min(max(passage / dice.scale(15, 300), 2), 600)
    manner = Manner(
        lag=max(dice.scale(10, 30), step / 4),
        push=dice.scale(0.01, 0.06),
        grip=0.15,
        radius=dice.scale(50, 400),
        sight=dice.scale(150, 2000),
        veer=dice.scale(0.003, 0.05),
        hurry=dice.scale(0.004, 0.06),
        whim=dice.scale(100, 2000),
    )
    crowd, strays, blur = dice.scale(2, 60), dice.scale(0.1, 1), dice.scale(1, 15)
    return Place(route, manner, step, view, crowd, 25, strays, 0.3, blur, 0.3 * dice.random() ** 2)


def airfield(dice: Dice) -> Place:
    """A runway along x, used from either end: circuits, arrivals, departures and passers-by.

    Most are for light aircraft. At the others everything is larger and faster, and none goes round.
    """
    light = dice.chance(0.72)
    size = dice.scale(1100, 1900) if light else dice.scale(5e3, 9e3)
    speed = dice.scale(33, 48) if light else 95
    view = size * dice.scale(2.8, 6)
    height = size * dice.uniform(0.16, 0.27) / (1 if light else 1.7)
    half, loose = 600 if light else 1400, size * dice.scale(0.05, 0.22)  # half the runway; spread
    sides = dice.pick([[1, 1], [1, 1], [-1, -1], [1, -1]])  # of the circuit, for each end
    gates = [dice.bearing() for _ in range(12 if light else 4)]
    training, taxiing = light * dice.uniform(0.2, 0.7), dice.pick([0, 0.5, 0.9])
    touchdown = speed * 0.75

    def leg(x: float, y: float, z: float, pace: float, spread: float) -> Point:
        """In units of the circuit."""
        return Point(size * complex(x, y), z * height, pace * speed, spread * loose)

    def far(gate: complex) -> Point:
        return Point(1.2 * view * gate, height * dice.uniform(1.2, 3), 1.35 * speed, view / 6)

    def approach() -> list[Point]:
        base = -dice.uniform(1.4, 2.4)
        descent = [leg(-0.5, 1, 1, 1.1, 0.7), leg(base, 1, 0.75, 1, 1), leg(base, 0, 0.45, 0.9, 0)]
        return [*descent, Point(-0.7 * half, 0, touchdown, 2)]

    def climb_out() -> list[Point]:
        return [Point(0.1 * half, 0, touchdown, 2), leg(dice.uniform(1.3, 2.1), 0, 0.55, 0.95, 0)]

    def route(spell: int) -> list[Point]:
        end, side = (-1) ** spell, sides[spell % 2]
        gate, points = dice.pick(gates), []
        if dice.chance(0.14):  # passes by, or practises turns
            turns = dice.ramble(dice.spot(view), dice.pick([0, 0, 6]), 1.5 * size, 1.3)
            level = far(gate)
            return [level._replace(at=at) for at in (level.at, *turns, far(-gate).at)]
        if departs := dice.chance(0.5):
            if dice.chance(taxiing):
                points += [Point(100j, 0, 6, 10), Point(-half + 70j, 0, 6, 4, 40)]
            points += [Point(-half, 0, 5, 2), *climb_out()]
        else:
            points += [far(gate)]
            if gate.real < -0.8 and dice.chance(0.7):  # straight in
                points += [leg(-3, 0, 0.9, 1.1, 0.2), approach()[-1]]
            else:
                overhead = [leg(0.5, -0.3, 1.4, 1.2, 2)] if gate.imag < 0 else []
                points += [*overhead, leg(0.6, 1.1, 1.05, 1.2, 1.5), *approach()]
        while dice.chance(training) and len(points) < 30:  # once more round the circuit
            points += [] if points[-1].z else climb_out()
            points += [leg(points[-1].at.real / size, 1, 0.9, 1, 1), *approach()]
            departs = False
        if departs:
            points += [leg(2, 1.3 * math.copysign(1, gate.imag), 1.1, 1.1, 2)] * (gate.real < 0)
            points += [far(gate)]
        else:
            points += [Point(0.3 * half, 0, 0.5 * touchdown, 2)]
            if dice.chance(taxiing):
                points += [Point(0.4 * half + 70j, 0, 7, 4), Point(100j, 0, 6, 10, 20)]
        return [p._replace(at=end * complex(p.at.real, side * p.at.imag)) for p in points]

    manner = Manner(
        lag=dice.scale(2.5, 4.5),
        push=dice.scale(0.8, 1.5),
        grip=dice.scale(2.8, 4.5),
        radius=15.0,
        sight=dice.scale(10, 30),
        veer=dice.scale(0.015, 0.08) if light else dice.scale(0.003, 0.02),
        hurry=dice.scale(0.02, 0.08),
        whim=dice.scale(10, 60),
        wind=dice.spot(7),
    )
    step = dice.scale(0.8, 5) if light else dice.scale(1, 15)
    crowd, blur = dice.scale(0.7, 5 if light else 20), dice.scale(1, 20)
    return Place(route, manner, step, view, crowd, 60, dice.scale(0.2, 1), 0.13, blur)


def cruise(dice: Dice) -> Place:
    """Airliners on long straight legs. A few turn at a beacon, change level, climb or descend."""
    view, speed = dice.scale(60e3, 400e3), dice.uniform(200, 245)
    beacons = [dice.spot(view) for _ in range(dice.poisson(8))]
    detour, spread = dice.scale(0.001, 0.06), dice.scale(50, 5000)
    changing, vectored = dice.scale(0.03, 0.4), dice.scale(0.05, 0.5)

    def route(spell: int) -> list[Point]:
        start = 1.1 * view * dice.bearing()
        end = -start * cmath.rect(1, 0.6 * dice.normal())
        corners = [start, *by_way_of(beacons, start, end, detour), end]
        if dice.chance(vectored):
            corners[1:-1] = [start + (end - start) * dice.uniform(0.2, 0.8) + dice.spot(view / 8)]
        level = 304.8 * dice.integers(28, 42)
        points = [Point(at, level, speed, spread) for at in corners]
        if dice.chance(changing):  # on the last leg, at a slope of about 1 in 20
            a, b = corners[-2:]
            drop = dice.pick([-610, -305, 305, 610, dice.uniform(1500, 7000)])
            begin = dice.uniform(0.05, 0.5)
            finish = min(begin + abs(drop) * dice.uniform(15, 30) / abs(b - a), 0.95)
            lower = Point(a + finish * (b - a), level - drop, speed * (1 - drop / 25e3), 0)
            points[-1:] = [Point(a + begin * (b - a), level, speed, 0), lower, lower._replace(at=b)]
        return points[:: dice.pick([1, -1])]

    step = dice.scale(2, 60)
    manner = Manner(
        lag=max(dice.scale(5, 9), step / 4),
        push=0.4,
        grip=dice.scale(2, 4),
        radius=1000.0,
        sight=dice.scale(60, 600),
        veer=dice.scale(0.0002, 0.004),
        hurry=dice.scale(0.001, 0.015),
        whim=dice.scale(100, 800),
        wind=dice.spot(45),
    )
    crowd, strays, blur = dice.scale(3, 60), dice.scale(0.15, 1), dice.scale(3, 80)
    return Place(route, manner, step, view, crowd, 40, strays, 0.05, blur, 0.02 * dice.random())
