"""Sites on land: people on foot, road traffic, and the lines of buses and the like."""

import cmath
import math

import numpy as np

from tmnlite.data.simulators.sites.motion import Manner, Point
from tmnlite.data.simulators.sites.place import Dice, Place, by_way_of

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
