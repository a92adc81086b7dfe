"""The one rule that turns an id's rows into tracks, for files and streams alike.

Each row is judged as it arrives, from earlier rows alone, so no later row can change a forecast.

    a move      the distance from the last accepted row, shared out over any rows that are missing
    the limit   WILD times the larger of the agent's own recent moves and its scene's usual move

A row within the limit is accepted. One beyond it is doubted, and the agent is carried on without
it. If the next row is back on course, the doubted one was wild. If instead three rows in a row
agree with each other, they are accepted together: on the same track if the agent has set off, and
on a new one if the id has passed to another agent.
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.crowd import Crowd
from tmnlite.data.sampling import LONGEST_GAP, ON_TIME
from tmnlite.fast.jit import in_place, scalar

WILD = 20.0
AGREEING = 3  # rows that overrule a track
OPENING = 8  # rows of a track that are judged again, since little was known when they came
FADING = 0.9  # how much of an agent's largest recent move is remembered after one more

# An agent's cadence is its usual interval, in steps.
SLOW = 1.25  # above this cadence it is a slow reporter, and is awaited for this many cadences
PATIENCE = 3.5 + ON_TIME  # cadences, if that is over LONGEST_GAP, after which its track has ended
FORGOTTEN = 100 + ON_TIME  # steps of absence after which even its cadence is forgotten

MOVE, SPEED = 0, 1  # the two sizes that are watched: of a move, and of a given velocity

# All that the rule remembers of an id.
AGENT = np.dtype(
    [
        ("rows", "i8"),  # heard so far; at 0, the rest means nothing
        ("heard", "f8"),  # the time of the latest
        ("intervals", "f8", (2,)),  # between the latest three
        ("accepted", "i8"),  # rows in its track
        ("time", "f8"),  # of the latest of them
        ("position", "f8", (3,)),
        ("expires", "f8"),  # the time after which the track has ended
        ("recent", "f8", (2,)),  # its largest recent MOVE and SPEED
        ("opening", "f8", (2, OPENING)),  # those of the track's first rows
        ("doubts", "i8"),  # doubted rows in a row that agree with each other
        ("doubted", "f8", (3,)),  # the position of the latest of them
        ("leap", "f8"),  # the move to the first of them
    ]
)


class Verdicts(NamedTuple):
    """What was decided as each row arrived. Each is (rows,)."""

    take: Array  # so many of the id's latest rows are accepted now: 0 if this one is doubted
    begin: Array  # if not 0, a new track begins, with so many of the latest accepted rows
    cadence: Array  # of a slow reporter, and otherwise 0
    wild_velocity: Array


def awaited(cadence: Array) -> Array:
    """For how many steps after a row its agent counts as present."""
    return np.maximum(SLOW * cadence.astype(np.float64), 1)


def patience(cadence: Array) -> Array:
    """After how many steps without an accepted row a track has ended."""
    return np.clip(PATIENCE * cadence.astype(np.float64), LONGEST_GAP, FORGOTTEN)


def judge(
    time: Array,  # (rows,)
    position: Array,  # (rows, D)
    velocity: Array | None,  # (rows, D)
    start: Array,  # (n + 1,) run k is rows start[k]:start[k + 1], of one id
    slot: Array,  # (n,) its place in `agents`, or -1 for an id that is new and need not be kept
    agents: Array,  # of AGENT; brought up to date. Slot -1 uses the last.
    crowd: Crowd,
    step: float,
) -> Verdicts:
    """Judge n runs of rows: whole recordings of each id, or one more row of each."""
    rows, n = len(time), len(slot)
    velocity = np.empty((rows, 0)) if velocity is None else velocity
    if not (
        rows == len(position) == len(velocity) == start[-1]
        and position.shape[1] <= 3
        and n == len(start) - 1 == len(crowd.first)
    ):
        raise ValueError("the runs must cover the rows, and positions have at most 3 coordinates")
    out = Verdicts._make([np.zeros(rows, kind) for kind in (np.int8, np.int8, np.float32, bool)])
    # One layout for all callers, so that the kernel is compiled once.
    time, position, velocity = (
        a if a.flags.carray else a.copy() for a in (time, position, velocity)
    )
    _judge(time, position, velocity, start, slot, agents, *crowd, float(step), *out)
    return out


@in_place
def _judge(
    time: Array,
    position: Array,
    velocity: Array,
    start: Array,
    slot: Array,
    agents: Array,
    crowd_time: Array,
    crowd_size: Array,
    crowd_first: Array,
    crowd_stop: Array,
    step: float,
    take: Array,
    begin: Array,
    cadence: Array,
    wild_velocity: Array,
) -> None:
    for k in range(len(slot)):
        agent = agents[slot[k]]
        recent, opening = agent["recent"], agent["opening"]
        if slot[k] < 0:
            agent["rows"] = 0
        for i in range(start[k], start[k + 1]):
            interval = time[i] - agent["heard"]
            usual = _hear(agent, time[i])
            if usual > SLOW * step:
                cadence[i] = usual / step
            row_time = min(usual, step) if usual else step  # the time that one move takes

            # How far the row lies from the track, and from the doubted row before it
            far = near = onward = stride = speed = 0.0
            for d in range(position.shape[1]):
                gained = position[i, d] - agent["doubted"][d]
                before = agent["doubted"][d] - agent["position"][d]
                far += (position[i, d] - agent["position"][d]) ** 2
                near += gained**2
                stride += before**2
                onward += gained * before
            unknown = 0  # components of the velocity
            for d in range(velocity.shape[1]):
                if np.isnan(velocity[i, d]):
                    unknown += 1
                else:
                    speed += velocity[i, d] ** 2
            speed = np.sqrt(speed)
            move = np.sqrt(far) / max((time[i] - agent["time"]) / row_time, 1.0)
            if agent["rows"] == 1 or time[i] > agent["expires"]:
                begin[i] = 1
                agent["accepted"] = agent["doubts"] = 0
                recent[MOVE] = recent[SPEED] = move = 0.0

            # What is usual in the scene. An agent that carries on as before has no need of it.
            usual_move = usual_speed = 0.0
            unsettled = agent["accepted"] < OPENING or agent["doubts"] > 0
            if unsettled or move > WILD * recent[MOVE] or speed > WILD * recent[SPEED]:
                j = _latest_before(crowd_time, crowd_first[k], crowd_stop[k], time[i])
                if j >= 0:
                    usual_move, usual_speed = crowd_size[j, MOVE], crowd_size[j, SPEED]
            pace = max(recent[MOVE], usual_move)

            # A velocity is wild if it has leapt and the position has not kept up.
            expected = max(recent[SPEED], usual_speed) * max(move / pace if pace else 1.0, 1.0)
            wild_velocity[i] = speed > WILD * expected > 0
            if wild_velocity[i] or (unknown and not speed):
                recent[SPEED] /= FADING  # the longer without one, the less is known
                speed = 0.0

            # Doubt the row, or accept it together with the doubted ones that it bears out.
            follows = False  # whether this row agrees with the doubted ones
            if agent["doubts"] > 0 and near < far:
                own = np.sqrt(near) / max(interval / row_time, 1.0)
                sets_off = onward > 0.5 * np.sqrt(near * stride) and own < WILD * agent["leap"]
                follows = own <= WILD * pace or sets_off
                move = own if follows else move
            take[i] = 1
            if follows or move > WILD * pace > 0:
                if not follows:
                    agent["doubts"], agent["leap"] = 0, move
                agent["doubts"] += 1
                if agent["doubts"] < min(AGREEING, agent["accepted"] + 1):
                    take[i] = 0
                    for d in range(position.shape[1]):
                        agent["doubted"][d] = position[i, d]
                    continue
                take[i], agent["accepted"] = agent["doubts"], OPENING
                if agent["leap"] > WILD * max(pace, move):  # too far even at its new pace
                    begin[i] = take[i]
                    recent[MOVE] = recent[SPEED] = 0.0

            # Judge a young track's earlier rows again, and begin anew after the last wild one.
            n = agent["accepted"]
            if n < OPENING:
                opening[MOVE, n], opening[SPEED, n] = move, speed
                # A wild move leads to the first sound row. A wild velocity is on the row before.
                sound = max(
                    _last_wild(opening[MOVE], n, usual_move),
                    _last_wild(opening[SPEED], n, usual_speed) + 1,
                )
                if sound > 0:
                    begin[i], agent["accepted"] = n + 1 - sound, OPENING
                    recent[MOVE], recent[SPEED] = opening[MOVE, n - 1], opening[SPEED, n - 1]

            # Standing still forgets nothing: a jitter of whole pixels is mostly that.
            if move > 0:
                recent[MOVE] = max(move, FADING * recent[MOVE])
            if speed > 0:
                recent[SPEED] = max(speed, FADING * recent[SPEED])
            agent["accepted"] += 1
            agent["doubts"], agent["time"] = 0, time[i]
            wait = min(max(PATIENCE * cadence[i], LONGEST_GAP), FORGOTTEN)  # as `patience`
            agent["expires"] = time[i] + wait * step
            for d in range(position.shape[1]):
                agent["position"][d] = position[i, d]


@scalar
def _hear(agent: Any, time: float) -> float:
    """Note a row's time. Return the median of the last three intervals; 0 until there are two."""
    intervals = agent["intervals"]
    a, b, c = intervals[0], intervals[1], time - agent["heard"]
    if agent["rows"] == 0:
        a = b = c = 0.0
    intervals[0], intervals[1] = b, c
    agent["rows"] += 1
    agent["heard"] = time
    return max(min(a, b), min(max(a, b), c))


@scalar
def _latest_before(times: Array, first: int, stop: int, time: float) -> int:
    """The last place in times[first:stop] that is before `time`, or -1."""
    low, high = first, stop
    while low < high:
        middle = (low + high) // 2
        if times[middle] < time:
            low = middle + 1
        else:
            high = middle
    return low - 1 if low > first else -1


@scalar
def _last_wild(sizes: Array, latest: int, usual: float) -> int:
    """The last of sizes[:latest + 1] that dwarfs all after it, at least two of them, or -1."""
    for j in range(latest, -1, -1):
        if j < latest - 1 and sizes[j] > WILD * usual > 0:
            return j
        usual = max(usual, sizes[j])
    return -1
