"""The tracks of a live scene: a `Tracker`, and the rows that a forecast or a memory may still need.

The gate and the sampling are those of `Grid`, so a live forecast equals the batch forecast.
"""

import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.frame import Frame, count, extra_of, joined, taken
from tmnlite.data.sampling import LONGEST_GAP, LONGEST_MEASURED, Accepted, Gauge
from tmnlite.data.tracker import FORGOTTEN, GATE, MOVE, OPENING, SLOW, Tracker
from tmnlite.data.windows import Finished, ranges


class Arrival(NamedTuple):
    """The tracks after a frame, and what it changed."""

    accepted: Accepted  # of the tracks that were live or have begun, with their `id` and `serial`
    present: Array  # those that may be forecast
    new: Frame  # the rows that have joined them, in order of `since`
    finished: Finished  # those that are now known to have ended, in that order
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
    gauge: Gauge = field(default_factory=Gauge)

    @property
    def step(self) -> float:
        return self.tracker.step

    # A frame

    def add(self, frame: Frame, now: float) -> tuple["LiveTracks", Arrival]:
        """The tracks after these rows, which may come in any order, and with the time at `now`."""
        if not count(frame):  # which brings no new columns
            frame = {name: self.rows[name][:0] for name in ("id", "time", "position")}
        live = replace(self, tracker=copy.copy(self.tracker), now=max(now, self.now))
        new, live.ids, late = self._numbered(frame)
        rows = joined(self.rows, new)
        key, order = np.unique(_key(rows["agent"], rows["time"]), return_index=True)
        left_out = {"late_rows": late, "repeated_times": count(rows) - len(key)}  # the first counts
        rows = taken(rows, order)

        start = rows["agent"].searchsorted(np.arange(len(live.ids) + 1))
        tracked = live.tracker.add(rows | {"was": rows["since"]}, start, 0 * start[1:])
        tracks, accepted = tracked.tracks, tracked.accepted(self.step)
        if "velocity" in rows and not self.gauge.full:
            later = np.flatnonzero(np.isnan(rows["since"][1:]) & (np.diff(rows["agent"]) == 0)) + 1
            live.gauge = self.gauge.after(tracked.rows, later, self.step)

        # A late row may be used from the time that it came.
        serial = accepted.rows["serial"] = tracks["serial"].repeat(np.diff(accepted.start))
        joining = (~(accepted.rows["was"] < np.inf) | (serial >= self.tracker.begun)).nonzero()[0]
        new = taken(accepted.rows, joining[accepted.since[joining].argsort(kind="stable")])
        new["since"] = np.maximum(new["since"], self.now)

        ended = tracks["ends"] <= live.now
        finished = accepted.finished(accepted.in_order(ended.nonzero()[0], tracks["ends"][ended]))
        present = (live.now < live.tracker.agents["until"][tracks["agent"]]) & ~ended
        live._keep({name: tracked.rows[name] for name in rows}, key, start, tracks[~ended])
        return live, Arrival(accepted, present.nonzero()[0], new, finished, left_out)

    def _numbered(self, frame: Frame) -> tuple[Frame, Array, int]:
        """The rows that can be used, with their `agent` and `since`; all ids; how many cannot.

        A row that is its agent's latest goes through the gate, unless no window reaches back to it.
        """
        oldest = self.now - max(self.observe, LONGEST_GAP) * self.step
        earliest = frame["time"].min(initial=np.inf)
        new = frame if earliest >= oldest else taken(frame, frame["time"] >= oldest)
        number = dict(zip(self.ids.tolist(), range(len(self.ids)), strict=True))
        new = new | {"since": np.full(count(new), np.nan)}
        agent = np.array([number.setdefault(i, len(number)) for i in new["id"]], np.int64)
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
        place = _key(rows["agent"], rows["time"]).searchsorted(_key(agent, late["time"]))
        after = taken(rows, np.minimum(place, count(rows) - 1))
        steps = (after["time"] - late["time"]) / self.step
        move = np.linalg.norm(after["position"] - late["position"], axis=1) / np.maximum(steps, 1)
        recent = self.tracker.agents["recent"][agent, MOVE]
        gate = GATE * np.maximum(recent, self.tracker.usual[-1, MOVE])
        on_track = (after["agent"] == agent) & (after["since"] < np.inf) & (steps >= 0)
        return on_track & (steps <= LONGEST_GAP) & ((move <= gate) | (gate == 0))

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
                present = set(ids[seen.searchsorted(seen[n] - SLOW * step) : n + 1])
                few = 2 * (len(gap) - n) < len(present)
                if few and len(present.difference(ids[n + 1 :])) * gap[n] > GATE:
                    return time > seen[n]
        return np.zeros(len(time), bool)


def _key(agent: Array, time: Array) -> Array:
    """What to sort and search by: complex numbers are in order of agent, and then of time."""
    return agent + 1j * time
