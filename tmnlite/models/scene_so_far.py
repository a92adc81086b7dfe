"""What a stream knows of its scene: the live tracks, and what the frames have shown of the feed."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.clock import Clock, infer_step
from tmnlite.data.frame import Frame, count, joined, taken
from tmnlite.data.live import Arrival, LiveTracks
from tmnlite.data.sampling import LONGEST_GAP
from tmnlite.data.tracker import AGREEING
from tmnlite.errors import InputError
from tmnlite.models.base import Model

CHECK_EVERY = 16  # frames, after the first so many, until agents have moved enough to show a unit

# The step is inferred again after each frame of the first rows, and then as they grow by an eighth.
# It is settled by so many rows over so many steps, or by the most rows.
FIRST_ROWS, ENOUGH_ROWS, ENOUGH_STEPS, MOST_ROWS = 1024, 4096, 50, 2**16


@dataclass
class SceneSoFar:
    """Its fields are replaced and never changed in place, so a shallow copy is a snapshot."""

    tracks: LiveTracks
    number: int = 0
    clock: Clock = field(default_factory=Clock)
    frames: int = 0  # with a row in them
    rows: int = 0
    from_history: bool = False  # whether the tracks are the history's, and no frame has come yet
    pairs: tuple[tuple[Hashable, Hashable], ...] | None = None  # the edges, by id
    expected: Frame = field(default_factory=dict)  # each agent's next move; see watching.py

    # Units
    steady: bool = False  # whether an agent has come back in time
    long_gaps: int = 0  # between frames, before then
    units_fit: bool = False
    velocity_unit: float = 1.0

    # Wild times
    held: Frame = field(default_factory=dict)  # rows that leapt ahead of the rest
    waited: int = 0  # frames in a row that had only such rows
    behind: int = 0  # rows in a row from long before the present

    # For a model that takes its step from the data
    first_rows: Frame = field(default_factory=dict)  # all so far, until they have settled it
    next_look: float = np.inf  # the count of them at which it is inferred again

    @property
    def step_unknown(self) -> bool:
        """Whether the step is to be inferred, and no id has come twice yet."""
        ids = self.first_rows.get("id", ())
        return self.next_look < np.inf and len(set(ids)) == len(ids)

    def held_back(self, frame: Frame) -> tuple[Frame, int]:
        """The rows to take now, and how many have proved to have wild times.

        A few rows that leap ahead of a busy scene wait. If the scene goes on without them they were
        wild, and if more rows follow them it had paused.
        """
        earlier, rows = count(self.held), joined(self.held, frame)
        ahead = self.tracks.ahead(rows) & (not self.from_history)  # which may be long past
        goes_on = not ahead[earlier:].all()
        self.held, self.waited = {}, 0 if goes_on else self.waited + bool(count(frame))
        if self.waited >= AGREEING or not ahead.any():
            self.waited = 0
            return rows, 0
        wild = ahead & (np.arange(len(ahead)) < earlier) & goes_on
        self.held = taken(rows, ahead & ~wild)
        return taken(rows, ~ahead), int(wild.sum())

    def inferred_step(self, given: float | None) -> float:
        """The step that a file of `first_rows` would have, unless one is given."""
        time, agent = self.first_rows["time"], pd.factorize(self.first_rows["id"])[0]
        order, n = np.lexsort((time, agent)), len(time)
        step = given or infer_step(time[order], np.append(0, np.bincount(agent).cumsum()))
        self.next_look = n + 1 if n < FIRST_ROWS else n * 9 / 8
        steps = np.subtract(*np.quantile(time, [0.99, 0.01])) / step
        if given or n >= MOST_ROWS or (n >= ENOUGH_ROWS and steps >= ENOUGH_STEPS):
            self.first_rows, self.next_look = {}, np.inf
        return step

    def admit(self, model: Model, frame: Frame, now: float) -> Arrival:
        """Add a frame to the tracks, unless they then show it to be in other units."""
        tracks, arrival = self.tracks.add(frame, now)
        if not self.steady:
            self._check_gaps(frame)
        if not self.units_fit and (self.frames < CHECK_EVERY or self.frames % CHECK_EVERY == 0):
            rows, spec, any_unit = arrival.accepted, model.spec, model.unit_free
            if not any_unit:
                spec.check_place(rows.position)
            self.units_fit = spec.check_motion(rows.time, rows.position, rows.start, any_unit)
        self.tracks, self.rows = tracks, self.rows + count(frame)
        self.frames += bool(count(frame))
        return arrival

    def _check_gaps(self, frame: Frame) -> None:
        """One long gap is an absence. If every gap is long, the unit of time is wrong."""
        before, ids = self.tracks, frame["id"].tolist()
        if len({*ids, *before.ids}) == len(ids) + len(before.ids):
            return  # nobody has come back
        gaps = np.diff(np.unique(np.append(frame["time"], before.now)))
        gaps = gaps[gaps < np.inf]
        self.steady = bool((gaps <= LONGEST_GAP * before.step).any())
        self.long_gaps += len(gaps)
        if self.long_gaps > 1 and not self.steady:
            raise InputError(
                f"frames are {gaps.min(initial=np.inf):g} apart, too coarse for the model's step "
                f"of {before.step:g}; check the unit of time, then call new_scene()"
            )

    def edges_among(self, ids: Array) -> Array | None:
        """(2, E) senders and receivers, as places in `ids`."""
        if self.pairs is None:
            return None
        place = {name: i for i, name in enumerate(ids)}
        ends = {(place[a], place[b]) for a, b in self.pairs if a in place and b in place}
        return np.array(sorted(ends), np.int64).reshape(-1, 2).T
