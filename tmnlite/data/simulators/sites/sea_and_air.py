"""Sites at sea and in the air: a coast, an airfield, and airways."""

import cmath
import math

from tmnlite.data.simulators.sites.motion import Manner, Point
from tmnlite.data.simulators.sites.place import Dice, Place, by_way_of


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
