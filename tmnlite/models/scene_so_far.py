"""What a stream knows of its scene beside the tracks, and the checks of a frame against that."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.clock import Clock
from tmnlite.data.frame import Frame
from tmnlite.data.live import LiveTracks
from tmnlite.data.sampling import LONGEST_GAP
from tmnlite.data.velocities import say_converted
from tmnlite.errors import InputError
from tmnlite.models.base import Model
from tmnlite.models.stream_file import as_objects

CHECK_EVERY = 16  # frames, after the first so many, until agents have moved enough to show a unit


@dataclass
class SceneSoFar:
    number: int = 0
    frames: int = 0  # with an agent in them
    from_history: bool = False  # whether the live tracks were taken from the stream's history
    first_serial: int = 0  # of that history's last scene
    own_map: bool = False  # whether the map was centred on the scene's first frames
    step_unknown: bool = False  # for a model that takes its step from the data
    doubts: int = 0  # frames for which the latest leap in time may yet be undone
    steady: bool = False  # whether an agent has come back in time
    broken: bool = False  # whether one has come back at all
    units_fit: bool = False
    velocity_unit: float = 1.0
    pairs: list[tuple[Hashable, Hashable]] | None = None  # the edges, by id
    clock: Clock = field(default_factory=Clock)

    def admit(
        self, model: Model, live: LiveTracks, time: Any, now: float, frame: Frame, pairs: Any
    ) -> None:
        """Count the frame, or refuse it and change nothing."""
        if now < live.now:
            raise InputError(f"time {time} is before the last frame's; to start again, new_scene()")
        steady, broken = self.steady, self.broken
        if now == live.now:
            again = [name for name in frame.ids if name in live.slot_of]
            if twice := [name for name in again if live.agents["heard"][live.slot_of[name]] == now]:
                raise InputError(f"agent {twice[0]!r} already has a position at time {time}")
        elif not steady and any(name in live.slot_of for name in frame.ids):
            # One long gap is an absence. If every gap is long, the unit of time is wrong.
            steady, broken = now - live.now <= LONGEST_GAP * live.step, True
            if self.broken and not steady:
                raise InputError(
                    f"frames are {now - live.now:g} apart, too coarse for the model's step of "
                    f"{live.step:g}; check the unit of time, then call new_scene()"
                )
        if not self.units_fit and (self.frames < CHECK_EVERY or self.frames % CHECK_EVERY == 0):
            self.units_fit = model.spec.check_motion(*live.with_frame(now, frame), model.unit_free)
        self.steady, self.broken = steady, broken
        self.pairs = self.pairs if pairs is None else pairs
        self.frames += bool(frame.ids)

    def note_unit(self, unit: float) -> float:
        """Tell the user once that velocities are converted."""
        if unit != self.velocity_unit:
            self.velocity_unit = unit
            say_converted(unit)
        return unit

    def edges_among(self, ids: Array) -> Array:
        """(2, E) senders and receivers, as places in `ids`."""
        place = {name: i for i, name in enumerate(ids)}
        ends = {(place[a], place[b]) for a, b in self.pairs or () if a in place and b in place}
        return np.array(sorted(ends), np.int64).reshape(-1, 2).T

    def state(self) -> dict[str, Array]:
        state = {name: np.array(getattr(self, name)) for name in _NUMBERS}
        if self.pairs is not None:
            state["pairs"] = as_objects(self.pairs)
        return state | {"clock": as_objects([self.clock.kind, _zone_name(self.clock.zone)])}

    def restore(self, state: Mapping[str, Array]) -> None:
        vars(self).update({name: state[name].item() for name in _NUMBERS})
        self.pairs = state["pairs"].tolist() if "pairs" in state else None
        kind, zone = state["clock"]
        self.clock = Clock(kind, zone and pd.Timestamp(0, tz=zone).tzinfo)


_NUMBERS = [one.name for one in fields(SceneSoFar) if one.name not in ("pairs", "clock")]


def _zone_name(zone: Any) -> str | None:
    """Such as Europe/Paris or, for a zone that has no name, +0100."""
    if zone is None:
        return None
    named = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return named or pd.Timestamp.now(zone).strftime("%z")
