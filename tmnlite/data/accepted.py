"""The rows that passed the gate, and what a model is shown of them: for files and streams alike."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.frame import Frame, extra_of
from tmnlite.data.sampling import resample, steps_within
from tmnlite.data.velocities import filled
from tmnlite.data.windows import REMEMBERED_STEPS, Finished, Observed, as_angles, as_vectors

TRACKS_AT_ONCE = 2048


class Accepted:
    """Track k has rows start[k]:start[k + 1]. An unknown velocity or heading is NaN."""

    def __init__(self, rows: Frame, start: Array, step: float) -> None:
        self.rows, self.start, self.step, self.extra = rows, start, step, extra_of(rows)
        self.time, self.position = rows["time"], rows["position"]
        self.since = rows["since"]  # when each may be used: its own time, unless it was pending

    @cached_property
    def facing(self) -> Array | None:
        return as_vectors(self.rows["heading"]) if "heading" in self.rows else None

    def observed(
        self,
        track: Array,  # (n,)
        last: Array,  # (n,) the last row that may be used
        now: Array,  # (n,)
        length: Array,  # (n,) real steps
        observe: int,
        unit: float,  # by which velocities are divided
        stride: Callable[[], float],  # how far a velocity of 1 then goes in a step
    ) -> Observed:
        """The last steps of these tracks, on their map, with no ids and as if at one moment."""
        runs = self.start[track], last, now, length, self.step, observe
        position, velocity, facing = (
            None if values is None else resample(self.time, values, *runs)
            for values in (self.position, self.rows.get("velocity"), self.facing)
        )
        assert position is not None

        def moves() -> Array:  # into each step; the first real step borrows the second's
            later = np.clip(np.arange(observe), observe - length[:, None] + 1, observe - 1)
            moved = np.diff(position, axis=1, prepend=position[:, :1])
            return np.take_along_axis(moved, later[..., None], axis=1)

        velocity = None if velocity is None else filled(velocity / unit, moves, stride)
        heading = None if facing is None else as_angles(filled(facing, moves))
        extra = {name: column[last] for name, column in self.extra.items()}
        return Observed(position, length, 0 * length, velocity, heading, extra=extra)

    def finished(self, tracks: Array) -> Finished:
        """These tracks, each sampled back from its own last row."""
        first, last = self.start[tracks], self.start[tracks + 1] - 1
        end = self.time[last]
        length = np.minimum(steps_within(end - self.time[first], self.step), REMEMBERED_STEPS)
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
