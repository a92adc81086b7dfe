"""The tracks of a live scene, fed a frame at a time.

The rules and the sampling are those of `Grid`, so a live forecast equals the batch forecast.
"""

from collections.abc import Hashable

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.sampling import LONGEST_GAP, ON_TIME, resample, steps_within
from tmnlite.data.windows import Finished, finished_tracks, ranges, tie_breakers


class LiveTracks:
    """The recent raw rows of each agent, in a slot that is used again once its track has ended."""

    def __init__(self, step: float, keep: int, dimensions: int, columns: int) -> None:
        """Rows have `columns` values, the position first. The last `keep` steps are kept."""
        self.step, self.keep, self.dimensions = step, keep, dimensions
        self.slot_of: dict[Hashable, int] = {}
        self.free: list[int] = []
        self.ids = np.empty(0, object)  # (slots,)
        self.count = np.zeros(0, np.int64)  # (slots,) rows in each
        self.latest = np.zeros(0)  # (slots,) the time of the last row; NaN in a free slot
        self.time = np.zeros((0, 16))  # (slots, room)
        self.values = np.zeros((0, 16, columns))  # (slots, room, columns)

    def away(self, now: float) -> Array:
        """The slots whose agents have been away too long for their tracks to go on."""
        return (now - self.latest > LONGEST_GAP * self.step).nonzero()[0]

    def end(self, slots: Array) -> Finished:
        """Free these slots. Returns their tracks, in the order in which they ended."""
        count = self.count[slots]
        rows = ranges(slots * self.time.shape[1], count)
        time, values = self._rows()
        time, position = time[rows], values[rows, : self.dimensions]
        last = np.cumsum(count) - 1
        first = last - count + 1
        if len(slots) > 1:
            ties = tie_breakers(finished_tracks(time, position, first, last, self.step))
            order = np.lexsort([*ties, self.latest[slots]])
            first, last = first[order], last[order]
        for name in self.ids[slots]:
            self.free.append(self.slot_of.pop(name))
        self.count[slots], self.latest[slots] = 0, np.nan
        return finished_tracks(time, position, first, last, self.step)

    def add(self, now: float, ids: list[Hashable], values: Array) -> Array:
        """Append a row to each agent's track. Returns the slots of all who are present: these,
        then any other whose last row is under a step old."""
        slot_of = self.slot_of
        slots = np.array([slot_of[i] if i in slot_of else self._open(i) for i in ids], np.int64)
        count = self.count[slots]
        if count.max(initial=0) == self.time.shape[1]:
            self._make_room()
            count = self.count[slots]
        self.time[slots, count], self.values[slots, count] = now, values
        self.count[slots], self.latest[slots] = count + 1, now
        if len(slots) == len(slot_of):
            return slots
        present = now - self.latest < (1 - ON_TIME) * self.step
        present[slots] = False
        return np.concatenate([slots, present.nonzero()[0]])

    def recent(self, slots: Array, now: float, observe: int) -> tuple[Array, Array]:
        """The last steps of each slot, (n, observe, columns), and how many are real, (n,)."""
        first = slots * self.time.shape[1]
        last = first + self.count[slots] - 1
        length = np.minimum(steps_within(now - self.time[slots, 0], self.step), observe)
        end = np.full(len(slots), now)
        return resample(*self._rows(), first, last, end, length, self.step, observe), length

    def _rows(self) -> tuple[Array, Array]:
        return self.time.ravel(), self.values.reshape(-1, self.values.shape[2])

    def _open(self, name: Hashable) -> int:
        if not self.free:
            slots = len(self.ids)
            more = max(slots, 8)
            self.free = list(range(slots, slots + more))[::-1]
            self.ids, self.count = np.pad(self.ids, (0, more)), np.pad(self.count, (0, more))
            self.latest = np.pad(self.latest, (0, more), constant_values=np.nan)
            self.time = np.pad(self.time, [(0, more), (0, 0)])
            self.values = np.pad(self.values, [(0, more), (0, 0), (0, 0)])
        slot = self.slot_of[name] = self.free.pop()
        self.ids[slot] = name
        return slot

    def _make_room(self) -> None:
        """Drop the rows that no step needs any more. If that frees too little, double the room."""
        room = self.time.shape[1]
        for slot in (self.count > room // 2).nonzero()[0]:
            count = self.count[slot]
            oldest = self.latest[slot] - (self.keep + LONGEST_GAP) * self.step
            drop = np.searchsorted(self.time[slot, :count], oldest)
            self.time[slot, : count - drop] = self.time[slot, drop:count]
            self.values[slot, : count - drop] = self.values[slot, drop:count]
            self.count[slot] -= drop
        if self.count.max() > 0.75 * room:
            self.time = np.pad(self.time, [(0, 0), (0, room)])
            self.values = np.pad(self.values, [(0, 0), (0, room), (0, 0)])
