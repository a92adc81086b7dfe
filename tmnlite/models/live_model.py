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
from tmnlite.data.windows import REMEMBERED_STEPS, Paths
from tmnlite.models import rollouts
from tmnlite.models.archive import prefixed, under
from tmnlite.models.base import Model
from tmnlite.models.live_regions import LiveRegions
from tmnlite.models.scene_so_far import SceneSoFar


class LiveModel:
    """The live tracks, the model's memories of earlier ones, and the regions being calibrated."""

    def __init__(
        self, model: Model, history: Tracks | None, modes: int | None, level: float | None
    ) -> None:
        self.model, self.scene, self.gauge = model, SceneSoFar(), Gauge()
        self.memory = model.new_memory()  # of finished tracks
        self.watcher: Any = None  # a memory of every row
        self.regions: Any = None
        if model.dimensions:  # the pretrained model has none until it meets data
            self.watcher = model.watcher(history)
            self.regions = LiveRegions(model, modes, level, history)
        keep = max(model.observe, 0 if self.memory is None else REMEMBERED_STEPS)
        self.live = LiveTracks(model.step or 0.0, keep, model.dimensions or 0)
        if history is not None and len(history):
            self._take_up(history)

    def _take_up(self, history: Tracks) -> None:
        """Remember the history's finished tracks, and keep its live ones for the first frame."""
        past = self.model.grid(history)
        self.live.carry_on(past)
        first = int(np.searchsorted(past.scene, past.scene[-1]))
        self.scene = SceneSoFar(from_history=True, first_serial=first, clock=history.clock)
        self.gauge = past.gauge
        if self.memory is not None:
            ended = len(past.agent) - len(self.live.live_slots())
            rollouts.catch_up(self.memory, past, 0, ended)

    # A frame

    def time_of(self, time: Any) -> float:
        """The frame's time as a number. The first frame settles whether the history leads to it."""
        if self.scene.from_history and self._history_leads_to(time):
            self.scene.from_history = False
            if self.watcher is not None:
                self.watcher.carry_on(self.scene.first_serial)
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

    def take(self, now: float, frame: Frame) -> tuple[Arrival, Any]:
        """Add a frame to the tracks and the memories. Return what that of finished tracks holds."""
        arrival, recall = self.live.add(now, frame, self.gauge), None
        n = len(arrival.slots)
        if self.memory is not None:
            recall = self.memory.advance(arrival.finished, np.full(n, len(arrival.ended)))
        if self.watcher is not None:
            sites = self.live.extra.get("site")
            site = sites[arrival.slots[0]] if n and sites is not None else None
            self.watcher.see(now, arrival.serial, arrival.time, arrival.position, site)
        return arrival, recall

    def forecast(self, slots: Array, recall: Any) -> Forecast:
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
            if self.watcher is not None:
                recall = self.watcher.recall(live.now, live.serial[slots], observed)
            paths = model.spec.levelled(observed, model.forecast(observed, recall))
        if paths.velocity is not None:
            paths = paths._replace(velocity=paths.velocity * unit)

        labels = live.ids[slots], np.full(n, scene.number), np.full(n, live.now)
        forecast = Forecast(
            *labels, model.step or 0.0, observed, paths, scene.clock, model.projection
        )
        if self.regions is None:
            return forecast
        seen = live.agents["time"][slots] == live.now
        return self.regions.add_to(forecast, live.serial[slots], seen)

    def end_scene(self) -> None:
        live, scene = self.live, self.scene
        _, finished = live.end_all()
        if self.memory is not None:
            self.memory.advance(finished, np.empty(0, np.int64))
        for part in (self.watcher, self.regions):
            if part is not None:
                part.new_scene()
        if scene.from_history:  # no frame has come, and those that do owe nothing to it
            live.begun, self.gauge = 0, Gauge()
        self.live = LiveTracks(live.step, live.keep, live.dimensions, live.begun)
        self.scene = SceneSoFar(number=scene.number, step_unknown=scene.step_unknown)

    # The state: a flat dict of arrays, to which each part adds under its own name

    def parts(self) -> dict[str, Any]:
        names = ("scene", "live", "gauge", "memory", "watcher", "regions")
        return {name: part for name in names if hasattr(part := getattr(self, name), "state")}

    def state(self) -> dict[str, Array]:
        state: dict[str, Array] = {}
        for name, part in self.parts().items():
            state |= prefixed(f"{name}/", part.state())
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        for name, part in self.parts().items():
            part.restore(under(f"{name}/", state))
