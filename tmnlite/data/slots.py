"""Where a stream keeps each id's recent rows."""

from collections.abc import Hashable, Mapping

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.screening import AGENT, AGREEING, OPENING
from tmnlite.data.windows import ranges

NO_TRACK = -1
PER_SLOT = ("ids", "agents", "serial", "count", "until", "heard")


class Slots:
    """Arrays with a row for each id. A slot is used again once its id has been forgotten.

    A row's values are its position, then its velocity and its heading's vector if any were given.
    """

    def __init__(self, step: float, keep: int, dimensions: int) -> None:
        self.step, self.keep, self.dimensions = step, keep, dimensions
        self.has_velocity = self.has_heading = False
        self.slot_of: dict[Hashable, int] = {}
        self.free: list[int] = []

        self.ids = np.empty(0, object)
        self.agents = np.zeros(0, AGENT)  # what screening remembers
        self.serial = np.zeros(0, np.int64)  # of the id's live track, or NO_TRACK
        self.count = np.zeros(0, np.int64)  # the track's rows that are kept
        self.until = np.zeros(0)  # the agent is present before this time
        self.heard = np.zeros((0, AGREEING - 1, 1 + dimensions))  # the latest times and values
        self.time = np.zeros((0, 16))  # (slots, room) of the track's rows
        self.values = np.zeros((0, 16, dimensions))  # (slots, room, columns)
        self.extra: dict[str, Array] = {}  # (slots,) each other column's latest value

    def state(self) -> dict[str, Array]:
        """A copy of all that `restore` needs. Ids and text are arrays of objects."""
        slots = np.array([*self.slot_of.values()], np.int64)
        state = {name: getattr(self, name)[slots] for name in PER_SLOT}
        state["count"][state["serial"] == NO_TRACK] = 0
        rows, (time, values) = ranges(slots * self.time.shape[1], state["count"]), self._rows()
        state |= {"time": time[rows], "values": values[rows]}
        state["given"] = np.array([self.has_velocity, self.has_heading])
        return state | {f"extra/{name}": column[slots] for name, column in self.extra.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        Slots.__init__(self, self.step, self.keep, self.dimensions)
        self._widen(*state["given"].tolist())
        slots = self._slots(state["ids"].tolist())
        for name in PER_SLOT:
            getattr(self, name)[slots] = state[name]
        self._fill(slots, state["time"], state["values"])
        for name, column in state.items():
            if name.startswith("extra/"):
                self._column(name.removeprefix("extra/"), column.dtype)[slots] = column

    def _slots(self, ids: list[Hashable]) -> Array:
        slot_of = self.slot_of
        return np.array([slot_of[i] if i in slot_of else self._open(i) for i in ids], np.int64)

    def _open(self, name: Hashable) -> int:
        if not self.free:
            slots, more = len(self.ids), max(len(self.ids), 8)
            self.free = list(range(slots, slots + more))[::-1]
            for field in (*PER_SLOT, "time", "values"):
                setattr(self, field, _longer(getattr(self, field), more))
            self.extra = {key: _longer(column, more) for key, column in self.extra.items()}
            self.agents["heard"][slots:] = np.nan
            self.serial[slots:], self.until[slots:] = NO_TRACK, -np.inf
        slot = self.slot_of[name] = self.free.pop()
        self.ids[slot], self.count[slot] = name, 0
        return slot

    def _forget(self, slot: int) -> None:
        self.free.append(self.slot_of.pop(self.ids[slot]))
        self.agents["heard"][slot] = np.nan

    def _column(self, name: str, dtype: np.dtype) -> Array:
        """One of `extra`, able to hold values of this type."""
        column = self.extra.get(name, np.full(len(self.ids), np.nan))
        self.extra[name] = column if dtype.kind in "biuf" else column.astype(object, copy=False)
        return self.extra[name]

    def _widen(self, velocity: bool, heading: bool) -> None:
        self.has_velocity |= velocity
        self.has_heading |= heading
        d = self.dimensions
        columns = 2 * d + 2 if self.has_heading else 2 * d if self.has_velocity else d
        if more := columns - self.values.shape[2]:
            self.values, self.heard = (
                np.pad(array, [(0, 0), (0, 0), (0, more)], constant_values=np.nan)
                for array in (self.values, self.heard)
            )

    def _rows(self) -> tuple[Array, Array]:
        return self.time.ravel(), self.values.reshape(self.time.size, self.values.shape[2])

    def _tracks(self, slots: Array) -> tuple[Array, Array, Array]:
        """The time and position of these slots' rows, end to end, and where each slot's start."""
        count, (time, values) = self.count[slots], self._rows()
        rows = ranges(slots * self.time.shape[1], count)
        return time[rows], values[rows, : self.dimensions], np.append(0, np.cumsum(count))

    def _append(self, slots: Array, time: float, values: Array) -> None:
        count = self.count[slots]
        self.time[slots, count], self.values[slots, count] = time, values
        self.count[slots] = count + 1

    def _fill(self, slots: Array, time: Array, values: Array) -> None:
        """Give these slots their `count` rows each."""
        self._enlarge(max(int(self.count.max(initial=0)) - self.time.shape[1], 0))
        rows = ranges(slots * self.time.shape[1], self.count[slots])
        self._rows()[0][rows], self._rows()[1][rows] = time, values

    def _drop(self, slot: int, rows: int) -> None:
        """Drop a slot's earliest rows."""
        count = self.count[slot]
        self.time[slot, : count - rows] = self.time[slot, rows:count]
        self.values[slot, : count - rows] = self.values[slot, rows:count]
        self.count[slot] -= rows

    def _needed(self, time: Array) -> int:
        """How many of a track's latest rows its last `keep` steps may need."""
        oldest = np.searchsorted(time, time[-1] - (self.keep + 1) * self.step) - 1
        return len(time) - max(min(int(oldest), len(time) - OPENING), 0)

    def _make_room(self) -> None:
        """Drop the rows that no step needs any more. If that frees too little, double the room."""
        room = self.time.shape[1]
        for slot in (self.count > room // 4).nonzero()[0].tolist():
            self._drop(slot, self.count[slot] - self._needed(self.time[slot, : self.count[slot]]))
        if self.count.max() > max(room // 4, room - 256):
            self._enlarge(room)

    def _enlarge(self, more: int) -> None:
        self.time = np.pad(self.time, [(0, 0), (0, more)])
        self.values = np.pad(self.values, [(0, 0), (0, more), (0, 0)])


def _longer(array: Array, more: int) -> Array:
    return np.concatenate([array, np.zeros((more, *array.shape[1:]), array.dtype)])
