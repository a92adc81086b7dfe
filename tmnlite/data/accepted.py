"""The rows that passed the gate, and what a model is shown of them: for files and streams alike."""

from collections.abc import Callable

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.frame import Frame, extra_of, taken
from tmnlite.data.sampling import resample, steps_within
from tmnlite.data.velocities import Gauge, filled
from tmnlite.data.windows import REMEMBERED_STEPS, Finished, Observed, as_angles, as_vectors

TRACKS_AT_ONCE = 2048


class Accepted:
    """Track k has rows start[k]:start[k + 1]. An unknown velocity or heading is NaN."""

    def __init__(self, rows: Frame, start: Array, step: float) -> None:
        self.rows, self.start, self.step, self.extra = rows, start, step, extra_of(rows)
        self.time, self.position = rows["time"], rows["position"]
        self.since = rows["since"]  # when each may be used: its own time, unless it was pending
        self.facing = as_vectors(rows["heading"]) if "heading" in rows else None

    def motion(
        self, sample: Callable[[Array], Array], length: Array, gauge: Gauge, pace: float | None
    ) -> Frame:
        """Positions, and any velocities and headings, at the runs of `length` steps that `sample`
        takes from a column. With `pace`, velocities are brought to that unit."""
        position = sample(self.position)
        motion = {"position": position}
        if "velocity" in self.rows:
            given, unit = sample(self.rows["velocity"]), gauge.unit(pace)
            given = given if unit == 1 else given / unit
            stride = (pace or gauge.pace or 1.0) * self.step
            motion["velocity"] = filled(given, position, length, stride)
        if self.facing is not None:
            motion["heading"] = as_angles(filled(sample(self.facing), position, length))
        return motion

    def observed(
        self,
        track: Array,  # (n,)
        last: Array,  # (n,) the last row that may be used
        now: Array,  # (n,)
        length: Array,  # (n,) real steps
        observe: int,
        gauge: Gauge,
        pace: float | None,
    ) -> Observed:
        """The last steps of these tracks, on their map, with no ids and as if at one moment."""
        runs = self.start[track], last, now, length, self.step
        motion = self.motion(lambda values: resample(self.time, values, *runs), length, gauge, pace)
        back = np.minimum(np.arange(observe, 0, -1), length[:, None])  # the first step repeats
        steps = taken(motion, np.cumsum(length)[:, None] - back)
        return Observed(length=length, moment=0 * length, extra=taken(self.extra, last), **steps)

    def finished(self, tracks: Array) -> Finished:
        """These tracks, each sampled back from its own last row."""
        first, last = self.start[tracks], self.start[tracks + 1] - 1
        end = self.time[last]
        length = steps_within(end - self.time[first], self.step, REMEMBERED_STEPS)
        position = resample(self.time, self.position, first, last, end, length, self.step)
        return Finished(position, np.append(0, np.cumsum(length)))

    def in_order(self, tracks: Array, *keys: Array) -> Array:
        """The tracks sorted by `keys`, as np.lexsort does it, and then by their motion.

        Duration decides, then distance travelled, then distance gained, so that neither renaming
        nor turning the scene changes the order. Coordinates decide only between equal motions.
        """
        if len(tracks) < 2:
            return tracks
        ties = []
        for part in np.array_split(tracks, len(tracks) // TRACKS_AT_ONCE + 1):
            position, start = self.finished(part)
            first, last = start[:-1], start[1:] - 1
            moved = np.linalg.norm(np.diff(position, axis=0, prepend=position[:1]), axis=1)
            moved[first] = 0
            gained = np.linalg.norm(position[last] - position[first], axis=1)
            rounded = np.array([gained, np.add.reduceat(moved, first)], np.float32)  # hides a turn
            ties.append(np.vstack([position[first].T, position[last].T, rounded, last - first]))
        return tracks[np.lexsort([*np.hstack(ties), *keys])]
