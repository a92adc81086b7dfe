"""`Tracker`: the one rule that turns an id's rows into tracks, for files and streams alike.

A file is one large block of rows, and a frame a small one. Each row is gated by earlier rows alone,
so how the rows are cut into blocks changes nothing, and no later row can change a forecast.

    a move      the distance from the last accepted row, shared out over any rows that are missing
    the gate    GATE times the larger of the agent's own recent moves and its scene's usual move

A row within the gate is accepted. One beyond it is pending, and the agent is carried on without it.
If the next row is back on course, the pending one was an outlier. If instead three rows in a row
agree with each other, they are accepted together: on the same track if the agent has set off, and
on a new one if the id has passed to another agent.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.frame import Frame, taken
from tmnlite.data.sampling import LONGEST_GAP, ON_TIME, Accepted
from tmnlite.data.windows import ranges
from tmnlite.fast.jit import empty, kernel, scalar

GATE = 20.0
AGREEING = 3  # rows that overrule a track
OPENING = 8  # rows of a track that are gated again, since little was known when they came
FADING = 0.9  # how much of an agent's largest recent move is remembered after one more

# An agent's cadence is its usual interval, in steps.
SLOW = 1.25  # above this cadence it is a slow reporter, and is awaited for this many cadences
PATIENCE = 3.5 + ON_TIME  # cadences, if that is over LONGEST_GAP, after which its track has ended
FORGOTTEN = 100 + ON_TIME  # steps of absence after which even its cadence is forgotten

MOVE, SPEED = 0, 1  # the two sizes that are gated: of a move, and of a given velocity
TIME, SCENE = 2, 3  # the other columns of a sample of them
BINS, BINS_PER_DOUBLING = 512, 4  # of their histograms

# All that the rule remembers of an id.
AGENT = np.dtype(
    [
        ("rows", "i8"),  # seen so far; at 0, the rest means nothing
        ("last_seen", "f8"),  # the time of the latest
        ("intervals", "f8", (2,)),  # between the latest three
        ("accepted", "i8"),  # rows in its track
        ("time", "f8"),  # of the latest of them
        ("position", "f8", (3,)),
        ("expires", "f8"),  # the time at which the track ends, unless a row comes
        ("recent", "f8", (2,)),  # its largest recent MOVE and SPEED
        ("opening", "f8", (2, OPENING)),  # those of the track's first rows
        ("pending", "i8"),  # rows in a row that failed the gate and agree with each other
        ("pending_position", "f8", (3,)),  # of the latest of them
        ("jump", "f8"),  # the move to the first of them
        ("until", "f8"),  # the agent counts as present before this time
        ("serial", "i8"),  # of its track
    ]
)

TRACK = np.dtype(
    [
        ("agent", "i8"),
        ("serial", "i8"),  # how many tracks began before it
        ("first", "i8"),  # it has the accepted rows from this one
        ("last", "i8"),  # to this one
        ("opened", "i8"),  # the row that showed it to have begun
        ("ends", "f8"),  # the time from which it is known to have ended
        ("cut", "?"),  # whether a jump ended it, and not an absence
        ("false_start", "?"),  # whether it proved to open with outliers
    ]
)


class Tracked(NamedTuple):
    """What became of a block of rows.

    A false start keeps all its rows, as forecasts were made from them, and the track after it
    repeats the sound ones.
    """

    tracks: Array  # of TRACK, in order of agent and time
    rows: Frame  # with no wild velocity, and `since` when each was accepted, or else infinity
    until: Array  # (rows,) before when its agent then counted as present
    wild_velocity: Array  # (rows,)

    def accepted(self, step: float) -> Accepted:
        tracks, time, accepted = self.tracks, self.rows["time"], self.rows["since"] < np.inf
        if accepted.all() and not tracks["cut"].any():  # nothing need be copied
            return Accepted(self.rows, np.append(tracks["first"], len(time)), step)
        row = np.flatnonzero(accepted)
        first, stop = row.searchsorted([tracks["first"], tracks["last"] + 1])
        rows = taken(self.rows, row[ranges(first, stop - first)])
        rows["since"] = np.maximum(rows["since"], time[tracks["opened"]].repeat(stop - first))
        return Accepted(rows, np.append(0, np.cumsum(stop - first)), step)

    def outliers(self) -> Array:
        """(rows,) with hindsight, whether no sound track has the row."""
        false = np.flatnonzero(self.tracks["false_start"])
        first, stop = self.tracks["first"][false], self.tracks["first"][false + 1]
        outlier = self.rows["since"] == np.inf
        outlier[ranges(first, stop - first)] = True
        return outlier

    def handovers(self) -> Array:
        """The rows at which an id passed to another agent."""
        before = np.flatnonzero(self.tracks["cut"] & ~self.tracks["false_start"])
        return self.tracks["first"][before + 1]


@dataclass
class Tracker:
    """What is remembered from one block of rows to the next."""

    step: float
    begun: int = 0  # tracks
    agents: Array = field(default_factory=lambda: np.zeros(0, AGENT))

    # An agent that is new or standing has no moves of its own to be gated by, so it is gated by
    # what is usual in its scene. That is an upper quartile, read from a histogram, which neither
    # outliers nor the order of a frame's rows can sway.
    histogram: Array = field(default_factory=lambda: np.zeros((2, BINS), np.int64))
    usual: Array = field(default_factory=lambda: np.array([[0, 0, -np.inf, 0]] * 2))

    def __post_init__(self) -> None:
        """The kernels trust these, and a file may hold anything."""
        kinds = self.agents.dtype, self.histogram.dtype, self.histogram.shape, self.usual.shape
        if kinds != (AGENT, np.int64, (2, BINS), (2, 4)) or not (
            (self.agents["accepted"] >= 0).all() and (self.histogram >> 40 == 0).all()
        ):
            raise ValueError("this is not the state of a tracker")

    def add(self, rows: Frame, start: Array, scene: Array) -> Tracked:
        """Gate the new rows. Any others are of live tracks, and have the `since` that they had.

        Agent k has rows start[k]:start[k + 1], in order of time. `scene` has a number for each
        agent, and never decreases. The first are those of `self.agents`, and any more are new.
        """
        time, position, n = rows["time"], rows["position"], len(rows["time"])
        velocity = rows.get("velocity", np.empty((n, 0)))  # (rows, D or 0)
        since = rows["since"].copy() if "since" in rows else np.full(n, np.nan)  # NaN: a new row
        if not (
            n == len(position) == len(velocity) == len(since) == start[-1]
            and position.shape[1] <= 3
            and len(self.agents) <= len(scene) == len(start) - 1
        ):
            raise ValueError("the agents must cover the rows, which have at most 3 coordinates")
        # A new array, so that a copy of the tracker is a snapshot; and one layout for all callers,
        # so that the kernels are compiled once.
        known, self.agents = self.agents, np.zeros(len(scene), AGENT)
        self.agents.view(np.uint8)[: known.nbytes] = known.view(np.uint8)
        columns = time, position, velocity, since, start, scene.astype(np.int64)
        block = tuple(a if a.flags.carray else a.copy() for a in columns)

        given = block, self.agents, float(self.step)
        usual = self._usual(_sample_moves(*given))
        tracks, until, wild, self.begun = _gate(*given, usual, self.begun)
        rows = rows | {"since": time if np.array_equal(since, time) else since}
        if wild.any():
            rows["velocity"] = np.where(wild[:, None], np.nan, velocity)
        return Tracked(tracks.copy(), rows, until, wild)

    def _usual(self, samples: Array) -> Array:
        """The usual sizes after each sample, in order of scene and time. `self.usual` keeps the
        latest, and those before that time, for more rows of the same time."""
        if not len(samples):
            return self.usual
        first = samples[:, SCENE] == self.usual[-1, SCENE]  # a late sample counts from now
        samples[first, TIME] = np.maximum(samples[first, TIME], self.usual[-1, TIME])
        usual = np.concatenate([self.usual, samples[np.lexsort(samples[:, TIME:].T)]])
        self.histogram = self.histogram.copy()
        _upper_quartiles(usual[1:], self.histogram)
        earlier = np.flatnonzero((usual[:, TIME:] != usual[-1, TIME:]).any(axis=1))
        self.usual = usual[[earlier[-1], -1]]
        return usual


@kernel
def _gate(
    block: tuple[Array, ...], agents: Array, step: float, usual: Array, begun: int
) -> tuple[Array, Array, Array, int]:
    """Fill in `since`. Return the three arrays of `Tracked`, and `begun`."""
    (time, position, velocity, since, start, scene), count = block, 0
    tracks, until = np.empty(len(time), TRACK), empty(len(time), time)
    wild_velocity = np.zeros(len(time), np.bool_)
    for k in range(len(agents)):
        agent, live = agents[k], False  # whether tracks[count - 1] is this agent's
        recent, opening = agent["recent"], agent["opening"]
        for i in range(start[k], start[k + 1]):
            if not np.isnan(since[i]):  # from an earlier block
                if since[i] < np.inf:
                    if not live:
                        _open(tracks[count], k, agent, i, i)
                        count, live = count + 1, True
                    tracks[count - 1]["last"] = i
                continue

            interval = time[i] - agent["last_seen"]
            cadence = _note_time(agent, time[i], step) / step
            move_time = step * min(cadence, 1.0) if cadence else step
            cadence = cadence if cadence > SLOW else 0.0
            present_until = time[i] + (max(SLOW * cadence, 1.0) - ON_TIME) * step
            until[i] = agent["until"] = max(agent["until"], present_until)

            distance, speed = _distance(position[i], agent["position"]), _speed(velocity[i])
            move = distance / max((time[i] - agent["time"]) / move_time, 1.0)
            restart = 0  # if not 0, a new track begins, with so many of the latest accepted rows
            if not live or time[i] >= agent["expires"]:
                restart, agent["accepted"], agent["pending"] = 1, 0, 0
                recent[MOVE] = recent[SPEED] = move = 0.0

            # An agent that carries on as before has no need of what is usual in its scene.
            usual_move = usual_speed = 0.0
            unsettled = agent["accepted"] < OPENING or agent["pending"] > 0
            if unsettled or move > GATE * recent[MOVE] or speed > GATE * recent[SPEED]:
                usual_move, usual_speed = _usual_before(usual, scene[k], time[i])
            expected = max(recent[MOVE], usual_move)

            # A velocity is wild if it has leapt and the position has not kept up.
            kept_up = max(move / expected if expected else 1.0, 1.0)
            wild_velocity[i] = speed > GATE * max(recent[SPEED], usual_speed) * kept_up > 0
            if wild_velocity[i] or speed < 0:
                recent[SPEED] /= FADING  # the longer without one, the less is known
                speed = 0.0

            # Does the row bear out the pending ones?
            agrees, pending = False, agent["pending_position"]
            if agent["pending"] > 0 and _distance(position[i], pending) < distance:
                onward = _distance(position[i], pending)
                next_move = onward / max(interval / move_time, 1.0)
                # It goes on within 60° of the jump if, by the law of cosines, it has got this far.
                jump = _distance(pending, agent["position"])
                sets_off = distance**2 > jump**2 + onward**2 + jump * onward
                sets_off &= next_move < GATE * agent["jump"]
                agrees = next_move <= GATE * expected or sets_off
                move = next_move if agrees else move

            # Let it wait, or accept it together with them.
            if agrees or move > GATE * expected > 0:
                if not agrees:
                    agent["pending"], agent["jump"] = 0, move
                agent["pending"] += 1
                if agent["pending"] < min(AGREEING, agent["accepted"] + 1):
                    since[i] = np.inf
                    _copy(position[i], pending)
                    continue
                for j in range(max(i + 1 - agent["pending"], start[k]), i):
                    since[j] = time[i]
                agent["accepted"] = OPENING
                if agent["jump"] > GATE * max(expected, move):  # too far even at its new speed
                    restart = agent["pending"]
                    recent[MOVE] = recent[SPEED] = 0.0
            since[i] = time[i]

            # Gate a young track's earlier rows again, and begin anew after the last outlier.
            n = agent["accepted"]
            if n < OPENING:
                opening[MOVE, n], opening[SPEED, n] = move, speed
                # A wild move leads to the first sound row. A wild velocity is on the row before.
                sound = max(
                    _last_wild(opening[MOVE], n, usual_move),
                    _last_wild(opening[SPEED], n, usual_speed) + 1,
                )
                if sound > 0:
                    restart, agent["accepted"] = n + 1 - sound, OPENING
                    recent[MOVE], recent[SPEED] = opening[MOVE, n - 1], opening[SPEED, n - 1]

            # Standing still forgets nothing: a jitter of whole pixels is mostly that.
            if move > 0:
                recent[MOVE] = max(move, FADING * recent[MOVE])
            if speed > 0:
                recent[SPEED] = max(speed, FADING * recent[SPEED])
            agent["accepted"], agent["pending"], agent["time"] = agent["accepted"] + 1, 0, time[i]
            agent["expires"] = time[i] + min(max(PATIENCE * cadence, LONGEST_GAP), FORGOTTEN) * step
            _copy(position[i], agent["position"])

            if restart:
                first = i
                while restart > 1 and first > start[k]:
                    first -= 1
                    restart -= since[first] < np.inf
                if live and time[i] < tracks[count - 1]["ends"]:
                    _cut(tracks[count - 1], first, time[i], since)
                agent["serial"], agent["until"], until[i] = begun, present_until, present_until
                _open(tracks[count], k, agent, first, i)
                count, begun, live = count + 1, begun + 1, True
            tracks[count - 1]["last"], tracks[count - 1]["ends"] = i, agent["expires"]
    return tracks[:count], until, wild_velocity, begun


@scalar
def _open(track: np.void, number: int, agent: np.void, first: int, opened: int) -> None:
    track["agent"], track["serial"], track["ends"] = number, agent["serial"], agent["expires"]
    track["first"], track["opened"] = first, opened
    track["cut"] = track["false_start"] = False


@scalar
def _cut(track: np.void, successor: int, time: float, since: Array) -> None:
    """End a track at `time`, because another has begun at row `successor`."""
    own = 0
    for row in range(track["first"], successor):
        own += since[row] < np.inf
    track["cut"], track["ends"] = True, time
    track["false_start"] = own < AGREEING or successor <= track["last"]


@scalar
def _note_time(agent: np.void, time: float, step: float) -> float:
    """Note a row's time. Return the median of the last three intervals; 0 until there are two."""
    intervals = agent["intervals"]
    a, b, c = intervals[0], intervals[1], time - agent["last_seen"]
    if agent["rows"] == 0 or c > FORGOTTEN * step:
        a = b = c = 0.0
        agent["rows"] = 0
    intervals[0], intervals[1] = b, c
    agent["rows"], agent["last_seen"] = agent["rows"] + 1, time
    return max(min(a, b), min(max(a, b), c))


@scalar
def _distance(row: Array, other: Array) -> float:
    square = 0.0
    for d in range(len(row)):
        square += (row[d] - other[d]) ** 2
    return np.sqrt(square)


@scalar
def _speed(velocity: Array) -> float:
    """The length of the known components, or -1 if only unknown ones could give it any."""
    square, unknown = 0.0, False
    for d in range(len(velocity)):
        unknown |= np.isnan(velocity[d])
        square += 0.0 if np.isnan(velocity[d]) else velocity[d] ** 2
    return -1.0 if unknown and not square else np.sqrt(square)


@scalar
def _copy(row: Array, into: Array) -> None:
    for d in range(len(row)):
        into[d] = row[d]


@scalar
def _last_wild(sizes: Array, latest: int, usual: float) -> int:
    """The last of sizes[:latest + 1] that dwarfs all after it, at least two of them, or -1."""
    for j in range(latest, -1, -1):
        if j < latest - 1 and sizes[j] > GATE * usual > 0:
            return j
        usual = max(usual, sizes[j])
    return -1


# What is usual in a scene


@kernel
def _sample_moves(block: tuple[Array, ...], agents: Array, step: float) -> Array:
    """Sample each id's 1st, 2nd, 4th, 8th... move.

    So the cost is small, and one long stay does not outweigh many short ones.
    """
    (time, position, velocity, since, start, scene), count = block, 0
    samples = empty((len(time), 4), time)
    for k in range(len(agents)):
        agent = agents[k]
        number, last_seen = agent["rows"], agent["last_seen"]
        before = agent["pending_position"][:] if agent["pending"] else agent["position"][:]
        for i in range(start[k], start[k + 1]):
            if np.isnan(since[i]):
                steps = (time[i] - last_seen) / step
                number = 0 if steps > FORGOTTEN else number
                if number > 0 and number & (number - 1) == 0:
                    samples[count, MOVE] = _distance(position[i], before) / max(steps, 1.0)
                    samples[count, SPEED] = _speed(velocity[i])
                    samples[count, TIME], samples[count, SCENE] = time[i], scene[k]
                    count += 1
                number, last_seen, before = number + 1, time[i], position[i]
    return samples[:count]


@kernel
def _upper_quartiles(samples: Array, histogram: Array) -> None:
    """Count each sample after the first, and replace it by its scene's upper quartile so far."""
    for kind in (MOVE, SPEED):
        counts = histogram[kind]
        total = at = below = 0  # `below` samples lie in the bins before `at`
        for b in range(BINS):
            total += counts[b]
        for i in range(1, len(samples)):
            if samples[i, SCENE] != samples[i - 1, SCENE]:
                total = at = below = 0
                for b in range(BINS):
                    counts[b] = 0
            if samples[i, kind] > 0:  # neither standing still nor unknown
                place = np.ceil(np.log2(samples[i, kind]) * BINS_PER_DOUBLING) + BINS // 2
                b = int(min(max(place, 0), BINS - 1))
                counts[b], total, below = counts[b] + 1, total + 1, below + (b < at)
            rank = min(3 * total // 4, total - 3)  # one outlier makes two wild moves
            while below > rank >= 0:
                at -= 1
                below -= counts[at]
            while below + counts[at] <= rank:
                below += counts[at]
                at += 1
            samples[i, kind] = np.exp2((at - BINS // 2) / BINS_PER_DOUBLING) if rank >= 0 else 0.0


@scalar
def _usual_before(usual: Array, scene: int, time: float) -> tuple[float, float]:
    """The usual move and speed of the scene, from its samples before `time`; 0 while unknown."""
    low, high = 0, len(usual) - 1
    while low < high:
        middle = (low + high + 1) // 2
        if (usual[middle, SCENE], usual[middle, TIME]) < (float(scene), time):
            low = middle
        else:
            high = middle - 1
    return (usual[low, MOVE], usual[low, SPEED]) if usual[low, SCENE] == scene else (0.0, 0.0)
