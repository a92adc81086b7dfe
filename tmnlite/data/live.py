"""The tracks of a live scene: a `Tracker`, and the rows that a forecast or a memory may still need.

The gate and the sampling are those of `Grid`, so a live forecast equals the batch forecast.
"""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data import velocities
from tmnlite.data.frame import Frame, count, extra_of, joined, taken, verify
from tmnlite.data.sampling import LONGEST_GAP, LONGEST_MEASURED, resample, steps_within
from tmnlite.data.tracker import AGREEING, FORGOTTEN, GATE, MOVE, OPENING, Tracked, Tracker
from tmnlite.data.windows import (
    Finished,
    Observed,
    as_vectors,
    finished_tracks,
    ranges,
    tie_breakers,
)


class Arrival(NamedTuple):
    """What a frame changed."""

    rows: Frame  # those that were accepted, with their track's `serial`, in order of `since`
    finished: Finished  # the tracks that are now known to have ended, in that order
    left_out: dict[str, int]


@dataclass
class LiveTracks:
    """`add` leaves these as they were, so a frame can be refused or undone."""

    tracker: Tracker
    observe: int
    keep: int  # so many of a track's latest steps
    rows: Frame  # of the live tracks, by `agent` and time: the accepted ones, then any pending
    now: float = -np.inf
    ids: Array = field(default_factory=lambda: np.empty(0, object))  # of the tracker's agents
    gauge: velocities.Gauge = field(default_factory=velocities.Gauge)

    @staticmethod
    def empty(tracker: Tracker, observe: int, keep: int, dimensions: int) -> "LiveTracks":
        none = {"agent": np.empty(0, np.int64), "time": np.empty(0), "since": np.empty(0)}
        return LiveTracks(tracker, observe, keep, none | {"position": np.empty((0, dimensions))})

    @property
    def step(self) -> float:
        return self.tracker.step

    # A frame

    def add(self, frame: Frame, now: float) -> tuple["LiveTracks", Arrival]:
        """The tracks after these rows, which may come in any order, and with the time at `now`."""
        if not count(frame):  # which brings no new columns
            frame = {"id": self.ids[:0], **{k: self.rows[k][:0] for k in ("time", "position")}}
        live = replace(self, tracker=copy.copy(self.tracker), now=max(now, self.now))
        new, live.ids, late = self._numbered(frame)
        rows = joined(self.rows, new)
        key = _key(rows["agent"], rows["time"])
        order = key.argsort(kind="stable")
        key = key[order]
        if repeated := np.count_nonzero(again := key[1:] == key[:-1]):  # the first to come counts
            order, key = (np.delete(x, again.nonzero()[0] + 1) for x in (order, key))
        rows = taken(rows, order)

        start = rows["agent"].searchsorted(np.arange(len(live.ids) + 1))
        columns = rows["time"], rows["position"], rows.get("velocity")
        tracked = live.tracker.add(*columns, start, 0 * start[1:], rows["since"])
        if "velocity" in rows:
            rows["velocity"] = tracked.sound(rows["velocity"])
            live.gauge = self._gauged(rows)
        ended = tracked.tracks["ends"] <= live.now
        arrival = Arrival(
            self._accepted(rows, tracked),
            self._finished(rows, tracked, ended.nonzero()[0]),
            {"late_rows": late, "repeated_times": repeated},
        )
        live._keep(rows | {"since": tracked.since}, key, start, tracked.tracks[~ended])
        return live, arrival

    def _numbered(self, frame: Frame) -> tuple[Frame, Array, int]:
        """The rows that can be used, with their `agent` and `since`; all ids; how many cannot.

        A row that is its agent's latest goes through the gate, unless no window reaches back to it.
        """
        oldest = self.now - max(self.observe, LONGEST_GAP) * self.step
        earliest = frame["time"].min(initial=np.inf)
        new = frame if earliest >= oldest else taken(frame, frame["time"] >= oldest)
        number = dict(zip(self.ids.tolist(), range(len(self.ids)), strict=True))
        new = new | {"since": np.full(count(new), np.nan)}
        agent = np.array([number.setdefault(i, len(number)) for i in new.pop("id")], np.int64)
        ids = self.ids if len(number) == len(self.ids) else np.fromiter(number, object)
        new["agent"] = agent
        if count(self.rows):
            for name in extra_of(self.rows).keys() - extra_of(new).keys():  # a value holds
                last = self.rows["agent"].searchsorted(agent, "right") - 1
                held = self.rows[f"extra/{name}"][last]
                new[f"extra/{name}"] = np.where(self.rows["agent"][last] == agent, held, np.nan)

        if earliest <= self.now:
            seen = np.append(self.tracker.agents["last_seen"], -np.inf).take(agent, mode="clip")
            behind = (new["time"] <= seen).nonzero()[0]
            new["since"][behind] = np.where(self._fit(taken(new, behind)), self.now, np.inf)
            new = taken(new, new["since"] != np.inf)
        return new, ids, count(frame) - count(new)

    def _fit(self, late: Frame) -> Array:
        """Whether each row that comes after a later one of its agent belongs on a live track.

        It is gated by the accepted row after it. It then helps to forecast, but is not remembered.
        """
        rows, agent = self.rows, late["agent"]
        if not count(rows):
            return np.zeros(len(agent), bool)
        after = _key(rows["agent"], rows["time"]).searchsorted(_key(agent, late["time"]))
        after = taken(rows, np.minimum(after, count(rows) - 1))
        steps = (after["time"] - late["time"]) / self.step
        move = np.linalg.norm(after["position"] - late["position"], axis=1) / np.maximum(steps, 1)
        recent = self.tracker.agents["recent"][agent, MOVE]
        gate = GATE * np.maximum(recent, self.tracker.usual[-1, MOVE])
        on_track = (after["agent"] == agent) & (after["since"] < np.inf) & (steps >= 0)
        return on_track & (steps <= LONGEST_GAP) & ((move <= gate) | (gate == 0))

    def _gauged(self, rows: Frame) -> velocities.Gauge:
        """The gauge of the velocities' unit, after the moves to the new rows."""
        if self.gauge.full:
            return self.gauge
        later = np.flatnonzero(np.isnan(rows["since"][1:]) & (np.diff(rows["agent"]) == 0)) + 1
        gauge, a, b = copy.copy(self.gauge), taken(rows, later - 1), taken(rows, later)
        moved, interval = b["position"] - a["position"], b["time"] - a["time"]
        gauge.add(b["time"], moved, interval, a["velocity"], b["velocity"], self.step)
        return gauge

    def _accepted(self, rows: Frame, tracked: Tracked) -> Frame:
        """The rows that have joined a track. A late one may be used from the time that it came."""
        row = tracked.accepted(np.arange(count(rows)))
        serial = tracked.tracks["serial"].repeat(np.diff(tracked.start))
        new = (~(rows["since"][row] < np.inf) | (serial >= self.tracker.begun)).nonzero()[0]
        since = np.maximum(tracked.usable_since(rows["time"])[new], self.now)
        order = since.argsort(kind="stable")
        return taken(rows, row[new[order]]) | {"serial": serial[new[order]], "since": since[order]}

    def _finished(self, rows: Frame, tracked: Tracked, ended: Array) -> Finished:
        if not len(ended):
            return Finished(rows["position"][:0], np.zeros(1, np.int64))
        time, position = tracked.accepted(rows["time"]), tracked.accepted(rows["position"])

        def finished(tracks: Array) -> Finished:
            first, stop = tracked.start[tracks], tracked.start[tracks + 1]
            return finished_tracks(time, position, first, stop - 1, self.step)

        if len(ended) > 1:
            ended = ended[
                np.lexsort([*tie_breakers(finished(ended)), tracked.tracks["ends"][ended]])
            ]
        return finished(ended)

    def _keep(self, rows: Frame, key: Array, start: Array, tracks: Array) -> None:
        """Keep the latest rows of these live tracks, and the ids that have not been forgotten."""
        agent, last = tracks["agent"], tracks["last"]
        oldest = key.searchsorted(_key(agent, rows["time"][last] - (self.keep + 1) * self.step))
        first = np.maximum(np.minimum(oldest - 1, last - 2 * OPENING), tracks["first"])
        length = start[agent + 1] - first
        kept = ranges(first, length)
        self.rows = taken(rows, kept[(rows["since"][kept] < np.inf) | (kept > last.repeat(length))])

        known = self.now - self.tracker.agents["last_seen"] <= FORGOTTEN * self.step
        if not known.all():
            self.ids, self.tracker.agents = self.ids[known], self.tracker.agents[known]
            self.rows["agent"] = (known.cumsum() - 1)[self.rows["agent"]]

    # Wild times

    def ahead(self, frame: Frame) -> Array:
        """(rows,) whether each is one of a few that leap ahead, where many agents had been present.

        To believe them is to believe that all the others missed over GATE rows between them.
        """
        time, step = frame["time"], self.step
        if time.max(initial=-np.inf) > self.now + LONGEST_MEASURED * step:
            seen = np.append(self.tracker.agents["last_seen"], time)
            order = seen.argsort()
            seen, ids = seen[order], np.append(self.ids, frame["id"])[order]
            gap = np.diff(seen) / step
            for n in np.flatnonzero((gap > LONGEST_MEASURED) & (seen[1:] > self.now)):
                present = len(set(ids[seen.searchsorted(seen[n] - step) : n + 1]))
                if 2 * (len(gap) - n) < present and present * gap[n] > GATE:
                    return time > seen[n]
        return np.zeros(len(time), bool)

    # What is known

    def present(self, first: Sequence[Hashable] = ()) -> Array:
        """The agents who may be forecast: any with these ids, and then the others, oldest first."""
        agents = self.tracker.agents
        present = ((self.now < agents["until"]) & (self.now < agents["expires"])).nonzero()[0]
        ids = self.ids[present].tolist()
        if ids == first:  # as in most frames
            return present
        place = {name: n for n, name in enumerate(dict.fromkeys(first))}
        rank = [place.get(name, len(place)) for name in ids]
        return present[np.lexsort([agents["serial"][present], rank])]

    def observed(self, agent: Array, unit: float, scale: float) -> Observed:
        """The agents' last steps. Velocities are divided by `unit`, and then have this `scale`."""
        rows, n, now = self.rows, len(agent), np.full(len(agent), self.now)
        first, last = self._runs(agent)
        length = np.minimum(steps_within(now - rows["time"][first], self.step), self.observe)

        def sample(values: Array) -> Array:
            return resample(rows["time"], values, first, last, now, length, self.step, self.observe)

        position = sample(rows["position"])
        velocity, heading = velocities.completed(
            position,
            length,
            sample(rows["velocity"]) / unit if "velocity" in rows else None,
            sample(as_vectors(rows["heading"])) if "heading" in rows else None,
            lambda: scale * self.step,
        )
        extra = {name: column[last] for name, column in extra_of(rows).items()}
        moment = np.zeros(n, np.int64)
        return Observed(position, length, moment, velocity, heading, self.ids[agent], None, extra)

    def _runs(self, agent: Array) -> tuple[Array, Array]:
        """The first row that is kept of each agent's live track, and its last accepted one."""
        latest = _key(agent, self.tracker.agents["time"][agent])
        key = _key(self.rows["agent"], self.rows["time"])
        return self.rows["agent"].searchsorted(agent), key.searchsorted(latest)

    def motion(self) -> tuple[Array, Array, Array]:
        """The time and position of the accepted rows that are kept, and where each track starts."""
        rows = taken(self.rows, self.rows["since"] < np.inf)
        return (
            rows["time"],
            rows["position"],
            np.diff(rows["agent"], prepend=-1, append=-1).nonzero()[0],
        )

    def verify(self, dimensions: int) -> None:
        """Raise ValueError unless these are tracks, as those from a damaged file may not be."""
        agents, rows, tracker = self.tracker.agents, self.rows, self.tracker
        verify(rows, dimensions, "agent", "since")
        live = (self.now < agents["expires"]).nonzero()[0]
        if not (
            len(set(self.ids)) == len(self.ids) == len(agents)
            and min(agents["accepted"].min(initial=0), tracker.histogram.min()) >= 0
            and tracker.histogram.max() < 2**40
            and np.isin(agents["pending"], range(AGREEING)).all()
            and np.array_equal(np.unique(rows["agent"]), live)
            and np.array_equal(_key(rows["agent"], rows["time"]).argsort(), range(count(rows)))
            and np.array_equal(rows["time"][self._runs(live)[1]], agents["time"][live])
        ):
            raise ValueError("the rows and the agents do not fit together")


def _key(agent: Array, time: Array) -> Array:
    """What to sort and search by: complex numbers are in order of agent, and then of time."""
    return agent + 1j * time
