"""A model with all that it keeps from one frame of a stream to the next."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.frame import Frame, clock_of
from tmnlite.data.live import Arrival, LiveTracks
from tmnlite.data.projection import on_own_planes
from tmnlite.data.tracks import Tracks
from tmnlite.data.velocities import Gauge
from tmnlite.data.windows import Paths
from tmnlite.models.archive import prefixed, under
from tmnlite.models.base import Model
from tmnlite.models.live_regions import LiveRegions
from tmnlite.models.memory import Block, Readers
from tmnlite.models.scene_so_far import SceneSoFar
from tmnlite.models.session import Session


class LiveModel:
    """The live tracks, the model's memories of earlier ones, and the regions being calibrated."""

    def __init__(
        self, model: Model, history: Tracks | None, modes: int | None, level: float | None
    ) -> None:
        self.model, self.scene, self.gauge = model, SceneSoFar(), Gauge()
        self.regions: Any = None
        if model.dimensions:  # the pretrained model has none until it meets data
            self.regions = LiveRegions(model, modes, level, history)
        keep = max(model.observe, model.new_memory().steps)
        self.live = LiveTracks(model.step or 0.0, keep, model.dimensions or 0)
        past, ended = None if history is None or not model.dimensions else model.grid(history), 0
        if history is not None and past:  # its live tracks are kept for the first frame
            self.live.carry_on(past)
            self.scene, self.gauge = SceneSoFar(from_history=True, clock=history.clock), past.gauge
            ended = len(past.agent) - len(self.live.live_slots())
        self.session = Session(model, past, ended)
        self.memory = self.session.memory
        if not past:
            self.memory.new_scene()
        self.memory.catch_up()

    # A frame

    def time_of(self, time: Any) -> float:
        """The frame's time as a number. The first frame settles whether the history leads to it."""
        if self.scene.from_history and self._history_leads_to(time):
            self.scene.from_history = False
        elif not self.scene.frames:
            if self.scene.from_history:
                self.end_scene()
            self.scene.clock = clock_of(time)
        return self.scene.clock.parse(time)

    def _history_leads_to(self, time: Any) -> bool:
        clock, live = self.scene.clock, self.live
        if clock_of(time).kind not in ("number", clock.kind):
            return False
        return live.now < clock.parse(time) <= live.agents["expires"][live.live_slots()].max()

    def take(self, now: float, frame: Frame) -> Arrival:
        """Add a frame to the tracks and the memory."""
        live = self.live
        new = live.add(now, frame, self.gauge)
        order = np.argsort(live.serial)
        slots = order[np.searchsorted(live.serial, new.serial, sorter=order)]
        extra = {name: column[slots] for name, column in live.extra.items()}
        rows = new.serial, new.time, np.full(len(slots), now), new.position
        self.memory.write(Block.of_frame(*rows, extra, new.finished))
        return new

    def forecast(self, slots: Array) -> Forecast:
        """The forecast for the agents in these slots, after the latest frame."""
        model, live, scene, n = self.model, self.live, self.scene, len(slots)
        pace = model.velocity_scale
        unit = scene.note_unit(self.gauge.unit(pace))
        observed = live.observed(slots, model.observe, unit, pace or self.gauge.pace or 1.0)
        observed = on_own_planes(model.projection, observed, observed.position[:, -1])
        if scene.pairs is not None:
            observed = replace(observed, edges=scene.edges_among(live.ids[slots]))

        paths = Paths(np.empty((0, model.horizon, live.dimensions)))
        if n:
            last = slots, live.count[slots] - 1
            latest = live.time[last], live.values[last][:, : live.dimensions]
            readers = Readers.of_frame(observed, live.now, live.serial[slots], *latest)
            paths = self.session.forecast(observed, self.memory.read(readers))
        if paths.velocity is not None:
            paths = paths._replace(velocity=paths.velocity * unit)

        labels = live.ids[slots], np.full(n, scene.number), np.full(n, live.now)
        forecast = Forecast(
            *labels, model.step or 0.0, observed, paths, scene.clock, model.projection
        )
        if self.regions is None:
            return forecast
        latest = live.agents["time"][slots], live.agents["position"][slots, : model.dimensions]
        return self.regions.add_to(forecast, live.serial[slots], *latest)

    def end_scene(self) -> None:
        live, scene = self.live, self.scene
        _, finished = live.end_all()
        self.memory.write(Block.of_frame(*[np.empty(0)] * 4, {}, finished))
        for part in (self.memory, self.regions):
            if part is not None:
                part.new_scene()
        if scene.from_history:  # no frame has come, and those that do owe nothing to it
            live.begun, self.gauge = 0, Gauge()
        self.live = LiveTracks(live.step, live.keep, live.dimensions, live.begun)
        self.scene = SceneSoFar(number=scene.number, step_unknown=scene.step_unknown)

    # The state: a flat dict of arrays, to which each part adds under its own name

    def parts(self) -> dict[str, Any]:
        names = ("scene", "live", "gauge", "memory", "regions")
        return {name: part for name in names if hasattr(part := getattr(self, name), "state")}

    def state(self) -> dict[str, Array]:
        state: dict[str, Array] = {}
        for name, part in self.parts().items():
            state |= prefixed(f"{name}/", part.state())
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        state = {**state, **prefixed("memory/", under("watcher/", state))}  # before format 5
        for name, part in self.parts().items():
            part.restore(under(f"{name}/", state))
