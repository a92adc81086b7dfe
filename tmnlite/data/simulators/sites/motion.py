"""One law of motion for walkers, cars, ships and aircraft: steer along a line of waypoints.

Units are metres and seconds. A place or velocity seen from above is the complex number x + iy, so
multiplying by a unit number turns it, and dividing by a heading gives ahead + i · left.
"""

import cmath
import math
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import kernel, scalar


class Point(NamedTuple):
    """A waypoint."""

    at: complex
    z: float
    speed: float  # on the way to it
    spread: float  # how far one agent's waypoint is from another's
    wait: float = 0.0  # seconds spent there
    signal: float = 0.0  # if not 0, the phase of a light there


WAYPOINT = np.dtype(list(Point.__annotations__.items()))
AGENT = np.dtype(
    [(name, int) for name in ("next", "last", "role")]  # its waypoints; its route or kind
    + [("leader", int), ("beside", complex)]  # of its group, or itself; its place in the group
    + [(name, complex) for name in ("at", "velocity", "heading", "wish")]
    + [(name, float) for name in ("enters", "speed", "turn", "z", "climb", "waited")]
    + [(name, float) for name in ("veer", "hurry", "restless")]  # its whims, and their size
    + [("gone", bool)]
)
ROW = np.dtype(  # an agent at one step. Its velocity is in metres a step.
    [(name, int) for name in ("when", "who", "role")]
    + [("at", complex), ("velocity", complex), ("z", float)]
)
MOST_AT_ONCE = 400


class Manner(NamedTuple):
    """How the agents of one site move."""

    lag: float  # s, to take up a new speed or heading
    push: float  # m/s², speeding up or slowing down
    grip: float  # m/s², sideways
    radius: float  # m, of the tightest turn
    sight: float  # s; the shorter, the more closely a line is held
    veer: float  # radians of wandering
    hurry: float  # the share by which speed wanders
    whim: float  # s, that such wandering lasts
    room: float = 0.0  # m, kept from others by stepping aside
    headway: float = 0.0  # s, kept from the one ahead by braking
    cycle: float = 60.0  # s, of the signals
    green: float = 0.45  # the share of that
    wind: complex = 0j  # m/s, above the ground


@kernel
def move(
    agents: Array, waypoints: Array, manner: Manner, step: float, rows: int, seed: int
) -> Array:
    """A `ROW` for each agent at every step from 0, up to `rows` in all."""
    np.random.seed(seed)
    moved = np.empty(rows, ROW)
    parts = math.ceil(2.5 * step / manner.lag)  # of a step, each short enough to be stable
    here, count, entered, row, tick = np.empty(MOST_AT_ONCE, np.int64), 0, 0, 0, 0
    while row + count <= rows and (count or entered < len(agents)):
        if not count:
            tick = math.ceil(agents[entered].enters * parts / step)
        time = tick * step / parts
        if tick >= 0 and tick % parts == 0:
            for n in here[:count]:
                me, out = agents[n], moved[row]
                out.when, out.who, out.at, out.z = tick // parts, n, me.at, me.z
                out.velocity, out.role = me.velocity * step, me.role
                row += 1
        while entered < len(agents) and agents[entered].enters <= time + 1e-6:
            new = agents[entered]
            new.gone = count == MOST_AT_ONCE or _clear_speed(new, agents, here[:count], manner) < 1
            if not new.gone:
                here[count], count = entered, count + 1
            entered += 1
        staying = 0
        for n in here[:count]:
            _advance(n, agents, here[:count], waypoints, manner, time, step / parts)
        for n in here[:count]:
            if not agents[n].gone:
                here[staying], staying = n, staying + 1
        count, tick = staying, tick + 1
    return moved[:row]


@scalar
def _advance(
    n: int, agents: Array, here: Array, waypoints: Array, manner: Manner, time: float, dt: float
) -> None:
    me, leader = agents[n], agents[agents[n].leader]
    # Whims fade and are renewed: w = keep · w + √(1 - keep²) · noise
    keep = math.exp(-dt / manner.whim)
    renew = math.sqrt(1 - keep**2) * me.restless
    me.veer = keep * me.veer + renew * manner.veer * np.random.randn()
    me.hurry = keep * me.hurry + renew * manner.hurry * np.random.randn()
    whim = cmath.rect(math.exp(me.hurry), me.veer)

    if me.leader == n:
        me.wish = _along_route(me, waypoints, manner, time, dt) * whim
    else:
        astray = leader.at + me.beside - me.at
        me.wish = leader.wish * (1 + 0.4 * (whim - 1)) + 0.3 * astray * min(abs(leader.wish), 1)
        me.gone = leader.gone
    wish = me.wish
    if manner.room and wish != 0:
        wish += min(abs(wish), 1.5) * _aside(me, agents, here, manner.room)

    # Turn towards the wish and take up its speed, as far as the limits allow.
    off = cmath.phase(wish / me.heading) if wish != 0 else 0.0
    speed = min(abs(wish), _clear_speed(me, agents, here, manner))
    if manner.radius < 1:  # on foot, one slows down to turn round
        speed *= max(math.cos(off), 0.1)
    most = min(manner.grip / (me.speed + 1e-3), (me.speed + 1e-3) / manner.radius)
    me.turn += (_within(0.7 * off / manner.lag, most) - me.turn) * 2.5 * dt / manner.lag
    me.heading *= cmath.rect(1.0, me.turn * dt)
    change = (speed - me.speed) / manner.lag
    me.speed += dt * min(max(change, -2.5 * manner.push), manner.push)
    tailwind = (manner.wind / me.heading).real * min(me.z / 100, 1)
    me.velocity = (me.speed + tailwind) * me.heading
    me.at += dt * me.velocity
    me.z = max(me.z + dt * me.climb, 0)


@scalar
def _along_route(me: Any, waypoints: Array, manner: Manner, time: float, dt: float) -> complex:
    """The velocity that follows the route. Also sets the climb, and passes waypoints."""
    last, goal = waypoints[me.next - 1], waypoints[me.next]
    after = waypoints[min(me.next + 1, me.last)]
    length = abs(goal.at - last.at) + 1e-9
    way = (goal.at - last.at + 1e-9) / length
    left = ((goal.at - me.at) / way).real  # of this leg
    coasting = me.speed * manner.lag

    red = goal.signal > 0 and (time / manner.cycle + goal.signal) % 1 > manner.green
    red = red and me.speed**2 < 5 * manner.push * max(left, 0) + 1  # or it is too late to stop
    stops = red or me.waited < goal.wait
    # v² = u² + 2 a s: slow down in time for the next leg
    then = 0.0 if stops else after.speed
    speed = min(goal.speed, math.sqrt(then**2 + 1.5 * manner.push * max(left - 1.5 * coasting, 0)))
    if stops and (me.waited > 0 or speed < 0.02 * goal.speed):
        speed, me.waited = 0.0, me.waited + dt * (goal.wait > 0)

    slope = (goal.z - last.z) / length
    climb = slope * me.speed + (goal.z - slope * max(left, 0) - me.z) / (8 * manner.lag)
    me.climb += (_within(climb, 0.15 * me.speed) - me.climb) * dt / manner.lag

    # A turn through an angle a, at radius r, begins r tan(a / 2) before the corner.
    angle = min(abs(cmath.phase((after.at - goal.at + 1e-9 * way) / way)), 2.0)
    corner = max(manner.radius, me.speed**2 / manner.grip) * math.tan(angle / 2)
    if not stops and (goal.wait > 0 or left < corner + coasting):
        me.gone, me.next, me.waited = me.next == me.last, min(me.next + 1, me.last), 0.0
    near = 3 * coasting + manner.radius + 0.1
    aim = goal.at + way * (max(min(me.speed * manner.sight, left), near) - left)
    return speed * (aim - me.at) / abs(aim - me.at)


@scalar
def _aside(me: Any, agents: Array, here: Array, room: float) -> complex:
    """Away from where each other agent will be when the two are closest."""
    total = 0j
    for n in here:
        other = agents[n]
        to = other.at - me.at
        if other.leader != me.leader and to.real**2 + to.imag**2 < (12 * room) ** 2:
            closing = me.speed * me.heading - other.speed * other.heading
            soon = max((to * closing.conjugate()).real, 0) / (abs(closing) ** 2 + 0.05)
            miss = to - soon * closing
            total -= miss / (abs(miss) + 0.05) * math.exp(-((abs(miss) / room) ** 2) - soon / 2)
    return 0.6 * total / max(abs(total), 1)


@scalar
def _clear_speed(me: Any, agents: Array, here: Array, manner: Manner) -> float:
    """The highest speed that is safe behind those ahead in the same lane."""
    speed = 1e9
    if manner.headway:
        for n in here:
            other = agents[n]
            to = (other.at - me.at) * me.heading.conjugate()
            if to.real > 0 and abs(to.imag) < 1.7 and (other.heading / me.heading).real > 0.7:
                gap = max(to.real - 6.5, 0)
                braking = math.sqrt(other.speed**2 + 1.5 * manner.push * gap)
                speed = min(speed, gap / manner.headway, braking)
    return speed


@scalar
def _within(x: float, most: float) -> float:
    return min(max(x, -most), most)
