"""The memory of one site: what agents did from each place, going each way.

A precedent is one step of a track, with at least half a horizon after it. It may be read once its
next horizon of steps is in the past, or its track is known to have ended. So the walker just ahead
counts, and so does the agent's own last lap.

Files and streams feed their rows to the same `watch`, in blocks or a frame at a time. How the rows
are cut up changes nothing, which is why a stream forecasts as `predict` does.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.projection import metres_per_unit, to_own_plane
from tmnlite.data.sampling import LONGEST_GAP, ON_TIME
from tmnlite.files import under
from tmnlite.models.base import Model
from tmnlite.models.memory import UNKNOWN, Rows, row_hashes
from tmnlite.precedent.columns import Columns
from tmnlite.precedent.copies import Copies
from tmnlite.precedent.index import Index
from tmnlite.precedent.situation import SHARED_KNOTS, Others, spans_of

LEAD = 0.7  # the key is [position, LEAD horizon velocity]
OTHER_CLASS = 0.2  # in the key, another class counts as this much of a usual horizon's travel
HEIGHT = 0.5  # in the key, a usual step's climb counts as this much of a usual step
FLATTEST = 30  # and a unit of height as at most this many of length
OTHER_UNIT = 8  # earlier scenes whose speed is off by this factor are taken to be in another unit
FEW, DISAGREEMENT = 50, 30  # or by this one, while the present scene has shown fewer velocities
PIECES = 2**22  # that a track can have
ROWS_AT_ONCE = 32_768  # watched
SPARE = 2 * LONGEST_GAP + 4  # steps of a live track, kept beyond what a precedent spans
TRACK, BEGAN, TIME, SINCE, CLASS, WHERE = range(6)  # the columns of a waiting row


class Asking(NamedTuple):
    """n agents of the scene being watched."""

    track: Array  # as in `watch`
    time: Array  # of the forecast; never decreasing
    row_hash: Array  # of the agent's latest row
    classes: Array
    position: Array  # (n, D)
    velocity: Array  # (n, D)
    company: Array  # (n, 3) the `speeds` of all those present, and their count


class Site:
    """Remembers the latest `capacity` precedents. Scenes follow one another on its clock."""

    def __init__(self, model: Model) -> None:
        self.projection = model.projection  # positions are on this map, and motions in true metres
        self.spans = spans = spans_of(model.observe, model.horizon)
        self.step, self.capacity = model.step, model.settings.capacity
        self.other_class = model.facts.get("other_class", OTHER_CLASS)  # 0 for older models
        dimensions, dtype = model.dimensions, model.settings.dtype
        self.entries = Columns(  # in the order in which they could be read
            position=(float, dimensions),
            # mean velocities: now, over the shared lags, and to the shared knots
            motion=(dtype, (len(spans.shared) + len(SHARED_KNOTS), dimensions)),
            lasted=np.int32,  # steps that followed, up to the horizon
            classes=np.uint32,
            piece=np.int64,  # track * PIECES + which horizon of that track
            clock=float,  # in steps since the site's first row
            known=float,  # the clock after which it may be read
            travelled=(float, 2),  # the sum of `speeds`, up to and with this one
        )
        self.index = Index(2 * dimensions)  # of the entries, made when a search needs it
        self.forgotten = 0  # entries
        # Where each scene began: its first time, the clock, the count of tracks and of entries.
        self.scenes = Columns(
            time=float, clock=float, track=np.int64, entry=np.int64, travelled=(float, 2)
        )
        self.waiting = np.empty((0, WHERE + dimensions))  # rows to cut more precedents from
        self.now = self.latest = -np.inf  # the time watched up to, and that of the last row
        self.tracks = 0  # in all scenes
        self.copies = Copies(dimensions, spans.horizon, self.capacity)
        self._begin_scene(0)
        # (scene, the time from which they are needed, rows, which of them). No rows end the scene.
        self.unwatched: deque[tuple[int, float, Rows | None, Array]] = deque()
        self.sources: list[Rows] = []  # each scene's rows, if they have names, for explanations
        self.found: tuple[Array, Array]  # likewise: the entries that were fetched last, and ages

    # Watching. It is put off until a reader needs it, so other sites cost nothing.

    def take(self, scene: int, rows: Rows) -> None:
        self.sources += [] if rows.ids is None else [rows]
        order = np.argsort(rows.since, kind="stable")
        for first in range(0, len(order), ROWS_AT_ONCE):
            since = rows.since[order[first]] if first else -np.inf
            self.unwatched.append((scene, since, rows, order[first : first + ROWS_AT_ONCE]))

    def watch_until(self, scene: float, time: float = np.inf) -> float:
        """Return the time in that scene from which readers would need still more rows."""
        while self.unwatched and self.unwatched[0][:2] <= (scene, time):
            _, _, rows, which = self.unwatched.popleft()
            self.end_scene() if rows is None else self.watch(rows.select(which))
        return self.unwatched[0][1] if self.unwatched else np.inf

    def watch(self, new: Rows) -> None:
        """Take rows in order of `since`, the time from which each may be used.

        That is its own time, unless it was doubted for a while. `track` counts from 0 in a scene.
        """
        track, time, since, position, classes = new[:5]
        if self.latest == -np.inf:
            self.scenes["time"][-1] = since[0]
        self._forget()
        self.copies.hashes.append(hash=row_hashes(time, position))
        self.tracks = max(self.tracks, int(self.scenes["track"][-1] + track.max() + 1))
        rows = np.column_stack([track, time, time, since, classes, position])
        rows = np.concatenate([self.waiting, rows])
        rows = rows[np.argsort(rows[:, TRACK], kind="stable")]
        first, count = self._runs(rows)
        rows[:, BEGAN] = np.repeat(rows[first, BEGAN], count)
        self.waiting, self.latest = rows, since[-1]
        self.wait_until(self.latest)

    def wait_until(self, now: float) -> None:
        """Let time pass. All rows before `now` have been watched."""
        if len(self.waiting) and now > self.now:
            rows, (first, count) = self.waiting, self._runs(self.waiting)
            self._cut(rows, first, count, now)
            latest = np.repeat(rows[first + count - 1, SINCE], count)
            spanned = (self.spans.observe + self.spans.horizon + SPARE) * self.step
            live = latest + LONGEST_GAP * self.step >= now
            self.waiting = rows[live & (rows[:, SINCE] >= latest - spanned)]
        self.now = max(now, self.now)

    def end_scene(self) -> None:
        """End every track. The next rows may start from any time."""
        if self.latest > -np.inf:
            self.wait_until(end := self.latest + np.ceil(LONGEST_GAP) * self.step)
            self._begin_scene(float(self._clock(end)))
            self.copies.end_scene(len(self.scenes) - 2)
        self.now = self.latest = -np.inf

    def _begin_scene(self, clock: float) -> None:
        counts = {"track": [self.tracks], "entry": [self.forgotten + len(self.entries)]}
        travelled = self.entries["travelled"][-1:].sum(axis=0)  # 0 if there are none
        self.scenes.append(time=[0], clock=[clock], travelled=[travelled], **counts)

    def _runs(self, rows: Array) -> tuple[Array, Array]:
        """The first row of each unbroken track, and its count of rows."""
        away = np.diff(rows[:, SINCE]) > LONGEST_GAP * self.step
        breaks = away | (np.diff(rows[:, TRACK]) != 0)
        edges = np.flatnonzero(np.concatenate([[True], breaks, [True]]))
        return edges[:-1], np.diff(edges)

    def _clock(self, time: Array | float) -> Array:
        return self.scenes["clock"][-1] + (time - self.scenes["time"][-1]) / self.step

    def _cut(self, rows: Array, first: Array, count: Array, now: float) -> None:
        """Add the precedents that came to be known between `self.now` and `now`."""
        spans, horizon, last = self.spans, self.spans.horizon, first + count - 1
        # A track's steps count from its own first row, so no later row can move them.
        age = (rows[:, TIME] - rows[:, BEGAN]) / self.step  # (rows,) in steps
        begin, end = np.ceil(age[first] - ON_TIME), np.floor(age[last] + ON_TIME)
        steps = (end - begin + 1).astype(np.int64)  # (tracks,)
        start = np.cumsum(steps) - steps
        track = np.repeat(np.arange(len(steps)), steps)  # (steps,)
        number = np.arange(len(track)) - start[track] + begin[track]
        # A step is known from the first row that is on time for it, or later.
        apart = (end - begin).max() + 4
        places = age + np.repeat(np.arange(len(first)) * apart - begin, count)
        row = np.searchsorted(places, number - begin[track] + track * apart - ON_TIME)
        row = np.minimum(row, last[track])

        late = age[row] - number
        back = np.where(late > ON_TIME, late / np.maximum(age[row] - age[row - 1], ON_TIME), 0)
        source, before = (rows.take(at, axis=0) for at in (row, row - 1))
        position = source[:, WHERE:] + back[:, None] * (before - source)[:, WHERE:]
        clock = self._clock(source[:, BEGAN]) + number

        def due(known: Array) -> Array:
            new = np.flatnonzero((self.now <= known) & (known < now))
            return new[np.argsort(known[new], kind="stable")]

        def around(new: Array, offsets: Array) -> tuple[Array, Array]:
            """Its track's positions so many steps from each step, and the mean velocity to them."""
            offsets = np.clip(offsets, (start[track[new]] - new)[:, None], lasted[new, None])
            there = position.take(new[:, None] + offsets, axis=0)
            there = to_own_plane(self.projection, position[new], there)
            return there, (there - position[new, None]) / np.where(offsets, offsets, 1)[..., None]

        lasted = np.minimum(end[track] - number, horizon).astype(np.int64)
        if len(self.scenes) > 1 and len(new := due(source[:, SINCE])):
            lately, motion = around(new, np.array([-spans.lags[spans.velocity], -3, -2, -1, 0]))
            when = {"clock": clock[new], "known": self._clock(source[new, SINCE])}
            self.copies.add_steps(lately[:, 1:], source[new, WHERE:], velocity=motion[:, 0], **when)

        known = np.where(
            lasted == horizon,
            source[np.arange(len(row)) + lasted, SINCE],
            rows[last, SINCE][track] + LONGEST_GAP * self.step,
        )
        if not len(new := due(np.where(2 * lasted >= horizon, known, np.inf))):
            return
        offsets = np.concatenate([-spans.lags[spans.shared], spans.knots[SHARED_KNOTS]])
        motion = around(new, offsets)[1]
        serial = source[new, TRACK].astype(np.int64) + self.scenes["track"][-1]
        before = self.entries["travelled"][-1:].sum(axis=0)
        self.entries.append(
            position=position[new],
            motion=motion,
            lasted=lasted[new],
            classes=source[new, CLASS],
            piece=serial * PIECES + (number[new] // horizon).astype(np.int64) % PIECES,
            clock=clock[new],
            known=self._clock(known[new]),
            travelled=before + np.cumsum(speeds(motion[:, 0]), axis=0),
        )

    def _forget(self) -> None:
        """Drop what no search will read again."""
        readable = np.searchsorted(self.entries["known"], self._clock(self.now) - 2)
        if (old := int(readable) - self.capacity - 1) > 0:
            self.forgotten += old
            self.entries.forget(old)
            self.index.forget(self.forgotten)
        self.copies.forget(float(self._clock(self.now)) - 2)

    # Reading

    def fetch(self, asking: Asking, count: int) -> tuple[Others, Array]:
        """The best `count` precedents that were known by each agent's time, with five facts each.

        Also return (n, 2), the mean step at the site so far: along the ground, and up.
        """
        entries, scenes, now = self.entries, self.scenes, self._clock(asking.time)
        # A copy of an earlier scene reads as if the site's past had stopped before that scene.
        this = len(scenes) - 1
        cut = self.copies.originals(asking.row_hash, now - ON_TIME, this, self._twins)
        stop = np.searchsorted(entries["known"], now - ON_TIME)
        opened = scenes["entry"][this]
        travelled = np.zeros((len(stop), 2))
        travelled[stop > 0] = entries["travelled"][stop[stop > 0] - 1]
        travelled -= scenes["travelled"][this]
        here = asking.company + np.column_stack([travelled, stop + self.forgotten - opened])
        cut, speed = self._scale(here, cut)

        first, known = stop - self.capacity, entries["known"]
        full = first > 0  # and those known at one time are forgotten together
        first[full] = known.searchsorted(known[first[full] - 1], "right")
        first, stop = first + self.forgotten, stop + self.forgotten  # as the index counts them
        readable = np.column_stack([first, scenes["entry"][cut], np.maximum(first, opened), stop])
        clock = np.column_stack([now - scenes["clock"][this] + scenes["clock"][cut], now])
        if count:
            self.extend_index(stop.max())  # and no further: later entries only slow a search
        key, horizon = self._key(asking.position, asking.velocity), self.spans.horizon
        near = self._stretch(asking.position, speed), speed[:, 0] * horizon, asking.classes
        number = self.index.search(key, *near, self.other_class, readable, clock, horizon, count)

        found = number >= 0
        agent, entry = found.nonzero()[0], number[found] - self.forgotten
        same_scene = number[found] >= opened
        age = clock[agent, 1 * same_scene] - entries["clock"][entry]
        own = entries["piece"][entry] // PIECES == asking.track[agent] + scenes["track"][this]
        ours, theirs = asking.classes[agent], entries["classes"][entry]
        other_class = (ours != theirs) & (ours != UNKNOWN) & (theirs != UNKNOWN)
        timing = 1 - entries["lasted"][entry] / horizon, np.log1p(age / horizon) / 4
        which, facts = np.full(found.shape, -1), np.zeros((*found.shape, 5), np.float32)
        which[found], facts[found] = entry, np.column_stack([*timing, same_scene, own, other_class])
        self.found = entry, age
        return Others.picked(which, facts, entries["position"], entries["motion"]), speed

    def _twins(self, steps: Array) -> Array:
        """(n, 3) each step's twin in the earlier scenes, as copies.py describes it."""
        entries, opened, n = self.entries, self.scenes["entry"][-1], len(steps["clock"])
        if opened <= self.forgotten:
            return np.full((n, 3), np.nan)
        self.extend_index(opened)
        key, speed = self._key(steps["position"], steps["velocity"]), speeds(steps["velocity"])
        stretch = self._stretch(steps["position"], speed[:, [0, 0]])
        scale = speed[:, 0] * (0.1 + 0.02 * self.spans.horizon)  # rounding moves a key less
        readable = np.tile([self.forgotten, opened, opened, opened], (n, 1))
        anyone, ageless = (np.zeros(n), 0.0), (np.zeros((n, 2)), 1e18)
        number = self.index.search(key, stretch, scale, *anyone, readable, *ageless, 2)
        entry = np.maximum(number - self.forgotten, 0)  # (n, 2) the two nearest
        theirs = self._key(entries["position"][entry], entries["motion"][entry, 0])
        gap = np.where(number[..., None] < 0, np.inf, (theirs - key[:, None]) * stretch[:, None])
        nearest, rival = np.linalg.norm(gap, axis=2).T
        # Where others have gone exactly the same way, it is a habit of the site and not a copy.
        alone = rival > 1.5 * nearest + 1e-3 * speed[:, 0]
        found = alone & (np.hypot(gap[:, 0, 0], gap[:, 0, 1]) < steps["precision"])
        age = steps["clock"] - entries["clock"][entry[:, 0]]
        scene = self.scenes["entry"].searchsorted(number[:, 0], "right") - 1
        until = self.scenes["clock"][scene + 1] - np.ceil(LONGEST_GAP) + age
        whole = np.floor(age + 1 / np.pi)  # so that no round age lies on a boundary
        return np.where(found[:, None], np.column_stack([whole, scene, until]), np.nan)

    def extend_index(self, stop: int) -> None:
        """Add the entries up to this number."""
        if len(entries := self.entries[self.index.count - self.forgotten : stop - self.forgotten]):
            position, velocity = entries["position"], entries["motion"][:, 0]
            speed = entries["travelled"][-1:] / (self.index.count + len(position))
            per_code = self.other_class * speed[0, 0] * self.spans.horizon / 2**31
            stretch = np.append(per_code, self._stretch(position[-1:], speed))
            labels = entries["clock"], entries["piece"], entries["classes"]
            self.index.extend(self._key(position, velocity), *labels, stretch)

    def _scale(self, here: Array, cut: Array) -> tuple[Array, Array]:
        """The site's speed, from this scene's sums and those of the scenes before `cut`.

        If those were far faster or slower they are in another unit, and the cut moves before them.
        """
        before = np.column_stack([self.scenes["travelled"][cut], self.scenes["entry"][cut]])
        if self.projection and self.projection.whole_world:  # metres are never another unit
            return cut, (here + before)[:, :2] / (here + before)[:, 2:]
        lately, then = here[:, :2] / here[:, 2:], before[:, 0] / np.maximum(before[:, 2], 1)
        limit = np.where(here[:, 2] < FEW, DISAGREEMENT, OTHER_UNIT)
        slower, faster = np.minimum(lately[:, 0], then), np.maximum(lately[:, 0], then)
        same_unit = (slower == 0) | (faster <= limit * slower)
        everywhere = here + before * same_unit[:, None]
        speed = everywhere[:, :2] / everywhere[:, 2:]
        near = np.clip(speed, lately / DISAGREEMENT, lately * DISAGREEMENT)
        return cut * same_unit, np.where(lately > 0, near, speed)

    def _key(self, position: Array, velocity: Array) -> Array:
        return np.concatenate([position, LEAD * self.spans.horizon * velocity.astype(float)], -1)

    def _stretch(self, position: Array, speed: Array) -> Array:
        dimensions = self.entries["position"].shape[1]
        stretch = np.ones((len(speed), 2, dimensions))
        stretch[:, 0, :2] = metres_per_unit(self.projection, position)[:, None]
        climb = np.maximum(speed[:, 1], HEIGHT * speed[:, 0] / FLATTEST)
        stretch[..., 2:] = (HEIGHT * speed[:, 0] / np.where(climb, climb, 1))[:, None, None]
        return stretch.reshape(len(speed), -1)

    # Saving

    def state(self) -> dict[str, Array]:
        """Views, which later watching leaves alone. A stream takes them whenever time leaps."""
        state = {
            "counts": np.array([self.forgotten, self.tracks]),
            "now": np.array([self.now, self.latest]),
            "waiting": self.waiting,
        }
        for label, table in self._tables().items():
            state |= {f"{label}.{name}": table[name] for name in table.names}
        return state

    def restore(self, state: dict[str, Array]) -> None:
        """Make an empty site what another was."""
        self.forgotten, self.tracks = state["counts"].tolist()
        self.now, self.latest = state["now"].tolist()
        self.waiting = shaped("waiting", state["waiting"], (None, self.waiting.shape[1]), float)
        for label, table in self._tables().items():
            table.forget(len(table))
            if columns := under(f"{label}.", state):
                table.append(**columns)
        counts = [0, *self.scenes["entry"], self.forgotten + len(self.entries)]
        if len(counts) < 3 or min(self.forgotten, *np.diff(counts)) < 0:
            raise ValueError("the scenes do not fit the entries")
        self.index.forget(self.forgotten)
        self.copies.scene_of = dict(self.copies.earlier["pair"].tolist())

    def _tables(self) -> dict[str, Columns]:
        parts = vars(self) | vars(self.copies)
        return {label: part for label, part in parts.items() if isinstance(part, Columns)}


def speeds(velocity: Array) -> Array:
    """(n, 2) the speeds along the ground and upwards."""
    v = velocity.astype(np.float64)
    return np.column_stack([np.hypot(v[:, 0], v[:, 1]), np.abs(v[:, 2:]).sum(axis=1)])
