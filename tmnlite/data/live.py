"""The tracks of a live scene, fed a frame at a time.

The screening and the sampling are those of `Grid`, so a live forecast equals the batch forecast.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data import velocities
from tmnlite.data.crowd import Crowd, is_sampled, no_samples, usual_sizes
from tmnlite.data.frame import Frame
from tmnlite.data.grid import Grid
from tmnlite.data.judged import Judged
from tmnlite.data.sampling import LONGEST_GAP, ON_TIME, resample, steps_within
from tmnlite.data.screening import AGREEING, FORGOTTEN, Verdicts, awaited, judge
from tmnlite.data.slots import NO_TRACK, Slots
from tmnlite.data.windows import (
    Finished,
    Observed,
    as_angles,
    as_vectors,
    finished_tracks,
    ranges,
    tie_breakers,
)

ALWAYS = np.array([-np.inf])  # a time before every row


class Arrival(NamedTuple):
    """What a frame changed."""

    slots: Array  # of all who are present: the frame's, then any who are still awaited
    serial: Array  # (rows,) the track of each row that was accepted, in order within each track
    time: Array  # (rows,)
    position: Array  # (rows, D)
    ended: Array  # the serial numbers of the tracks that are now known to have ended
    finished: Finished  # those tracks, in that order


class LiveTracks(Slots):
    """Each id's latest track, and what screening knows of the scene."""

    def __init__(self, step: float, keep: int, dimensions: int, begun: int = 0) -> None:
        """The last `keep` steps of a track are kept. Serial numbers count on from `begun`."""
        super().__init__(step, keep, dimensions)
        self.now, self.begun = -np.inf, begun
        self._quiet_until = -np.inf  # no track ends by absence, and no id is forgotten, till then
        self.counts = no_samples()  # see crowd.py
        self.usual = np.zeros((2, 2))  # the usual sizes before `now`, and with its rows too

    # A frame

    def add(self, now: float, frame: Frame, gauge: velocities.Gauge) -> Arrival:
        """Judge the frame's rows and keep the sound ones. `gauge` is shown their velocities."""
        if now > self.now:
            self.now, self.usual[0] = now, self.usual[1]
        slots, values = self._slots(frame.ids), self._values(frame)
        away, ends = self._away(slots)
        take, begin, cadence, _ = self._judge(slots, values, gauge)
        if self.count.max(initial=0) + AGREEING > self.time.shape[1]:
            self._make_room()

        if np.count_nonzero((take != 1) | begin):
            cut = np.setdiff1d(slots[(begin > 0) & (self.serial[slots] != NO_TRACK)], away)
            ends = np.append(ends, np.full(len(cut), now - ON_TIME * self.step))
            ended = self._end(np.append(away, cut), ends)
            accepted = self._accept(slots, values, take, begin)
        else:  # as in most frames, each row simply adds to its track
            ended = self._end(away, ends)
            self._append(slots, now, values)
            accepted = self.serial[slots], np.full(len(slots), now), frame.position

        self.heard[slots, :-1] = self.heard[slots, 1:]
        self.heard[slots, -1, 0], self.heard[slots, -1, 1:] = now, values
        until = now + (awaited(cadence) - ON_TIME) * self.step
        self.until[slots] = np.maximum(self.until[slots], until)
        for name, column in frame.extra.items():
            self._column(name, column.dtype)[slots[take > 0]] = column[take > 0]
        return Arrival(self._present(slots), *accepted, *ended)

    def _away(self, seen: Array) -> tuple[Array, Array]:
        """The slots whose tracks have ended by absence, and when. Forgets ids long gone."""
        if self.now <= self._quiet_until:
            return seen[:0], np.empty(0)
        expires, heard, live = self.agents["expires"], self.agents["heard"], self.serial != NO_TRACK
        forgotten = self.now - heard > FORGOTTEN * self.step  # NaN in a free slot
        away = (live & ((expires < self.now) | forgotten)).nonzero()[0]
        self.agents["rows"][forgotten] = 0
        forgotten[seen] = False
        for slot in forgotten.nonzero()[0]:
            self._forget(slot)  # its rows stay until the next frame's ids take slots
        due = np.where(live, expires, heard + (FORGOTTEN - 1) * self.step)
        self._quiet_until = np.fmin.reduce(due, initial=self.now + self.step * LONGEST_GAP / 2)
        return away, expires[away]

    def _present(self, seen: Array) -> Array:
        """The slots just seen, then any whose agents are still awaited."""
        if len(seen) == len(self.slot_of):
            return seen
        waiting = self.until > self.now
        waiting[seen] = False
        others = waiting.nonzero()[0]
        return np.append(seen, others[np.argsort(self.serial[others])])

    def _values(self, frame: Frame) -> Array:
        """(n, columns) the frame's values, with NaN for what other frames have and this lacks."""
        d = self.dimensions
        if frame.ids:
            self._widen(frame.velocity is not None, frame.heading is not None)
        if self.values.shape[2] == d:
            return frame.position
        values = np.full((len(frame.ids), self.values.shape[2]), np.nan)
        values[:, :d] = frame.position
        if frame.ids and frame.velocity is not None:
            values[:, d : 2 * d] = frame.velocity
        if frame.ids and frame.heading is not None:
            values[:, 2 * d :] = as_vectors(frame.heading)
        return values

    def _judge(self, slots: Array, values: Array, gauge: velocities.Gauge) -> Verdicts:
        """Judge the rows by the earlier ones, blank their wild velocities, and learn from them."""
        n, d = len(slots), self.dimensions
        number = self.agents["rows"][slots]  # of each id's move
        position, velocity = values[:, :d], values[:, d : 2 * d] if self.has_velocity else None
        zeros = np.zeros(n, np.int64)
        crowd = Crowd(ALWAYS, self.usual[:1], zeros, zeros + 1)
        time, start = np.full(n, self.now), np.arange(n + 1)
        verdicts = judge(time, position, velocity, start, slots, self.agents, crowd, self.step)

        def moves(which: Array) -> tuple[Array, Array, Array]:
            before = self.heard[slots[which], -1]
            return position[which] - before[:, 1 : 1 + d], self.now - before[:, 0], before[:, 1:]

        if velocity is not None:
            velocity[verdicts.wild_velocity] = np.nan
            if not gauge.full:
                moved, interval, before = moves(known := number > 0)
                ends = before[:, d : 2 * d], velocity[known]
                gauge.add(time[known], moved, interval, *ends, self.step)
        if np.count_nonzero(sampled := is_sampled(number)):
            moved, interval, _ = moves(sampled)
            given = None if velocity is None else velocity[sampled]
            sizes = usual_sizes(moved, interval / self.step, given, zeros[sampled], self.counts)
            self.usual[1] = sizes[-1]
        return verdicts

    def _accept(
        self, slots: Array, values: Array, take: Array, begin: Array
    ) -> tuple[Array, Array, Array]:
        """Add to the tracks as the verdicts say. Return the new rows' serial, time and position."""
        for i in (take > 1).nonzero()[0]:  # doubted rows that have been borne out
            for row in self.heard[slots[i], 1 - take[i] :]:
                self._append(slots[i], row[0], row[1:])
        self._append(slots[take > 0], self.now, values[take > 0])
        for i in begin.nonzero()[0]:
            self._drop(slots[i], self.count[slots[i]] - begin[i])
            self.serial[slots[i]], self.begun = self.begun, self.begun + 1
            for column in self.extra.values():
                column[slots[i]] = np.nan
        new, (time, values) = np.maximum(take, begin).astype(np.int64), self._rows()
        rows = ranges(slots * self.time.shape[1] + self.count[slots] - new, new)
        return np.repeat(self.serial[slots], new), time[rows], values[rows, : self.dimensions]

    def _end(self, slots: Array, ends: Array) -> tuple[Array, Finished]:
        """End these slots' tracks. Return their serial numbers and them, in the order of `ends`."""
        if len(slots) == 0:
            return slots, Finished(np.empty((0, self.dimensions)), np.zeros(1, np.int64))
        time, position, start = self._tracks(slots)
        first, last, order = start[:-1], start[1:] - 1, np.zeros(1, np.int64)
        if len(slots) > 1:
            ties = tie_breakers(finished_tracks(time, position, first, last, self.step))
            order = np.lexsort([*ties, ends])
        serial = self.serial[slots[order]]
        self.serial[slots], self.until[slots] = NO_TRACK, -np.inf
        return serial, finished_tracks(time, position, first[order], last[order], self.step)

    def end_all(self) -> tuple[Array, Finished]:
        """End every track. Returns their serial numbers and them, in the order of their ends."""
        slots = self.live_slots()
        return self._end(slots, self.agents["expires"][slots])

    # What is known

    def live_slots(self) -> Array:
        """The slots whose tracks are not known to have ended."""
        return (self.serial != NO_TRACK).nonzero()[0]

    def observed(self, slots: Array, observe: int, unit: float, pace: float) -> Observed:
        """The last steps of each slot, with velocities divided by `unit` and so of that `pace`."""
        n, d = len(slots), self.dimensions
        first = slots * self.time.shape[1]
        length = np.minimum(steps_within(self.now - self.time[slots, 0], self.step), observe)
        runs = first, first + self.count[slots] - 1, np.full(n, self.now), length
        values = resample(*self._rows(), *runs, self.step, observe)
        position = np.ascontiguousarray(values[..., :d])
        velocity, heading = velocities.completed(
            position,
            length,
            values[..., d : 2 * d] / unit if self.has_velocity else None,
            values[..., 2 * d :] if self.has_heading else None,
            lambda: pace * self.step,
        )
        extra = {name: column[slots] for name, column in self.extra.items()}
        moment = np.zeros(n, np.int64)
        return Observed(position, length, moment, velocity, heading, self.ids[slots], None, extra)

    def first_frames(self) -> Iterator[tuple[float, Frame]]:
        """The frames so far, with their times, provided that each id has come only once."""
        slots, d = self.live_slots(), self.dimensions
        for time in np.unique(self.time[slots, 0]):
            some = slots[self.time[slots, 0] == time]
            values, extra = self.values[some, 0], {k: v[some] for k, v in self.extra.items()}
            velocity = values[:, d : 2 * d] if self.has_velocity else None
            heading = as_angles(values[:, 2 * d :]) if self.has_heading else None
            yield time, Frame(self.ids[some].tolist(), values[:, :d], velocity, heading, extra)

    def with_frame(self, now: float, frame: Frame) -> tuple[Array, Array, Array]:
        """The time, position and start of the tracks that `frame` would add to, as if it had."""
        slots = np.array([self.slot_of.get(name, -1) for name in frame.ids], np.int64)
        known = np.flatnonzero(slots >= 0)
        known = known[self.agents["expires"][slots[known]] >= now]
        time, position, start = self._tracks(slots[known])
        position = np.insert(position, start[1:], frame.position[known], axis=0)
        return np.insert(time, start[1:], now), position, start + np.arange(len(start))

    # Starting from earlier rows

    def carry_on(self, grid: Grid) -> None:
        """Take up the end of the grid's last scene. Its tracks' numbers are their serials."""
        judged, accepted = Judged(grid._rows, grid.step), grid.accepted
        tracks, agent = judged.tracks, judged.recent
        self.now, self.begun = judged.now, len(grid.agent)
        self.counts, self.usual[:] = judged.counts, judged.usual
        track = np.searchsorted(grid.agent, agent, "right") - 1  # each agent's latest
        live = grid.ends[track] >= self.now

        def values(rows: Array) -> Array:
            columns = tracks.position, judged.velocity, tracks.heading
            parts: Any = (None if column is None else column[rows] for column in columns)
            return self._values(Frame(rows.tolist(), *parts, {}))  # type: ignore[call-arg]

        slots = self._slots(tracks.ids[agent].tolist())
        self.agents[slots], self.serial[slots[live]] = judged.states, track[live]
        for back in range(1, AGREEING):
            rows = np.maximum(tracks.start[agent + 1] - back, 0)
            latest = np.column_stack([tracks.time[rows], values(rows)])
            self.heard[slots, -back] = latest

        slots, track = slots[live], track[live]
        stop, source = accepted.start[track + 1], judged.accepted(np.arange(len(tracks.time)))
        needed = [
            self._needed(accepted.time[a:b])
            for a, b in zip(accepted.start[track], stop, strict=True)
        ]
        self.count[slots] = needed
        rows = source[ranges(stop - self.count[slots], self.count[slots])]
        self._fill(slots, tracks.time[rows], values(rows))

        until = np.full(len(grid.agent), -np.inf)
        waiting, _, awaited_until = judged.waits()
        np.maximum.at(until, waiting, awaited_until)
        fresh_until = accepted.time[stop - 1] + (1 - ON_TIME) * self.step
        self.until[slots] = np.maximum(until[track], fresh_until)
        for name, column in tracks.extra.items():
            self._column(name, column.dtype)[slots] = column[source[stop - 1]]

    def state(self) -> dict[str, Array]:
        scene = {"now": self.now, "begun": self.begun, "counts": self.counts, "usual": self.usual}
        return super().state() | {name: np.array(value) for name, value in scene.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        super().restore(state)
        self.now, self.begun, self._quiet_until = float(state["now"]), int(state["begun"]), -np.inf
        self.counts[:], self.usual[:] = state["counts"], state["usual"]
        if min(self.counts.min(), self.agents["accepted"].min(initial=0)) < 0:
            raise ValueError("a count is negative")
