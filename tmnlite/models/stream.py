"""Live use: a frame goes in, and a forecast comes out.

data/frame.py    checks a frame
data/live.py     screens its rows, and keeps the tracks
stream_file.py   saves the state
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.frame import Frame, clock_of, pairs_of
from tmnlite.data.live import Arrival, LiveTracks
from tmnlite.data.projection import Projection
from tmnlite.data.screening import AGREEING, FORGOTTEN
from tmnlite.data.tracks import Tracks
from tmnlite.data.velocities import Gauge
from tmnlite.data.windows import REMEMBERED_STEPS, Paths
from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.models import rollouts, stream_file, units
from tmnlite.models.base import Model
from tmnlite.models.live_regions import LiveRegions
from tmnlite.models.scene_so_far import SceneSoFar
from tmnlite.models.storage import prefixed, under

ENDLESS = 1e30  # stands for a step that is not known yet: no track ends, and no row is late


class Stream:
    """Each `update` gives the forecast that `model.predict` would give from all frames so far.

    Only the rows that a forecast or the memory may still need are kept. A frame that is refused
    changes nothing, so the stream can go on.
    """

    def __init__(
        self,
        model: Model,
        history: Tracks | None = None,
        *,
        restore: PathLike | None = None,
        modes: int | None = None,
        level: float | None = None,
    ) -> None:
        self.model, self._given_model, self._request = model, model, (modes, level)
        self._none = history if history is not None and not len(history) else None
        self._scene = SceneSoFar()
        if restore is not None:
            if history is not None:
                raise InputError("give history or restore, not both: a saved stream has its own")
            with stream_file.opened(restore, model) as state:
                self._restore(state)
                self._undo = under("undo/", state)
        elif history is not None and len(history):
            self._set_up(model.suited(history), history)
        else:
            self._set_up(model, history)

    def _set_up(self, model: Model, history: Tracks | None = None) -> None:
        self.model, self.memory, self.watcher = model, model.new_memory(), None
        self._regions: Any = None
        if model.dimensions:  # the pretrained model has none until it meets data
            self.watcher = model.watcher(history)
            self._regions = LiveRegions(model, *self._request, history)
        keep = max(model.observe, 0 if self.memory is None else REMEMBERED_STEPS)
        self.live, self._gauge = LiveTracks(model.step, keep, model.dimensions), Gauge()
        self._undo: dict[str, Array] = {}  # the state before a leap in time, while that is doubted
        if history is not None and len(history):
            past = model.grid(history)
            self.live.carry_on(past)
            first = int(np.searchsorted(past.scene, past.scene[-1]))
            self._scene = SceneSoFar(from_history=True, first_serial=first, clock=history.clock)
            if self.memory is not None:
                ended = len(past.agent) - len(self.live.live_slots())
                rollouts._catch_up(self.memory, past, 0, ended)

    # What users call

    def update(
        self,
        time: Any,
        ids: Iterable[Hashable],
        positions: ArrayLike,
        velocities: ArrayLike | None = None,
        headings: ArrayLike | None = None,
        *,
        edges: Iterable[tuple[Hashable, Hashable]] | None = None,
        extra: Mapping[str, ArrayLike] | None = None,
    ) -> Forecast:
        """Take the agents seen at `time`, and forecast all who are present, these first.

        `positions` is (n, D): x, y, z or, for a geographic model, latitude, longitude, altitude.
        `edges` are pairs of sender and receiver ids, for a model that uses a given graph. They
        hold until others are given. `extra` has a number or a text for each id in any other
        columns that the model asks for, such as wind.
        """
        frame = Frame.checked(self.model.dimensions, ids, positions, velocities, headings, extra)
        if velocities is not None and not units.uses_velocities(self.model):
            raise InputError(f"this {self.model.name} model takes no velocities; leave them out")
        pairs = None if edges is None else pairs_of(edges)

        # After a leap in time, a frame from before the leap shows that its time was wild.
        scene, far = self._scene, FORGOTTEN * self.model.step
        leap = scene.clock.parse(time) - self.live.now if scene.frames else np.inf
        if leap < -far and scene.doubts and scene.clock.parse(time) > self._undo["live/now"]:
            self._restore(self._undo)
            leap = 0
        before = self._state() if leap > far else None
        try:
            forecast = self._update(time, frame, pairs)
        except InputError:
            if before:  # a scene's first frame changes much before the model has seen it
                self._restore(before)
            raise
        if before and (not self._scene.doubts or self._undo["scene/frames"] == 0):
            self._undo, self._scene.doubts = before, AGREEING
        self._scene.doubts = max(self._scene.doubts - 1, 0)
        return forecast

    def new_scene(self) -> None:
        """End every track, and let time start again. The memory carries on."""
        self._end_scene()
        self._scene.number += 1

    def save(self, path: PathLike) -> None:
        """Write the whole state to one .npz file, for `model.stream(restore=path)`."""
        if self.memory is not None and "memory/" not in self._parts():
            raise InputError("to be saved, a model's memory needs the methods state and restore")
        undo = prefixed("undo/", self._undo) if self._scene.doubts else {}
        stream_file.save(path, self._given_model, self._state() | undo)

    @property
    def scene(self) -> int:
        """How many scenes came before this one."""
        return self._scene.number

    # A frame

    def _update(self, time: Any, frame: Frame, pairs: list[Any] | None) -> Forecast:
        now = self._now(time)
        if self.model.projection or getattr(self.model, "geographic", False):
            frame = frame.on_earth()
        self._suit(now, frame)
        if self.model.projection:
            if frame.ids and not self._scene.frames:
                units.check_place(self.model, self.model.projection, frame.position)
            frame = frame._replace(position=self.model.projection.to_metres(frame.position))
        self._scene.admit(self.model, self.live, time, now, frame, pairs)
        arrival = self.live.add(now, frame, self._gauge)

        model, slots, n = self.model, arrival.slots, len(arrival.slots)
        pace = units.pace(model)
        unit = self._gauge.unit(pace)
        self._scene.note_unit(unit)
        observed = self.live.observed(slots, model.observe, unit, pace or self._gauge.pace or 1.0)
        observed = replace(observed, edges=self._scene.edges_among(self.live.ids[slots]))

        recall = self._remember(now, arrival)
        if n and self.watcher is not None:
            recall = self.watcher.recall(now, self.live.serial[slots], observed)
        paths = Paths(np.empty((0, model.horizon, model.dimensions)))
        if n:
            paths = units.levelled(model.units, observed, model.forecast(observed, recall))
        if paths.velocity is not None:
            paths = paths._replace(velocity=paths.velocity * unit)

        names = self.live.ids[slots], np.full(n, self.scene), np.full(n, now)
        forecast = Forecast(
            *names, model.step, observed, paths, self._scene.clock, model.projection
        )
        if self._regions is None:
            return forecast
        seen = self.live.agents["time"][slots] == now
        return self._regions.add_to(forecast, self.live.serial[slots], seen)

    def _remember(self, now: float, arrival: Arrival) -> Any:
        """Show the memories what is new. Return what the one of finished tracks holds now."""
        if self.watcher is not None:
            sites = self.live.extra.get("site")
            site = sites[arrival.slots[0]] if sites is not None and len(arrival.slots) else None
            self.watcher.see(now, arrival.serial, arrival.time, arrival.position, site)
        if self.memory is None:
            return None
        return self.memory.advance(
            arrival.finished, np.full(len(arrival.slots), len(arrival.ended))
        )

    def _now(self, time: Any) -> float:
        """The frame's time as a number. The first frame settles whether the history leads to it."""
        scene, live = self._scene, self.live
        if not scene.frames:
            clock = clock_of(time)
            if scene.from_history:
                scene.from_history = False
                awaited = live.agents["expires"][live.live_slots()].max()
                comparable = clock.kind in ("number", scene.clock.kind)
                if comparable and live.now < scene.clock.parse(time) <= awaited:
                    if self.watcher is not None:
                        self.watcher.carry_on(scene.first_serial)
                    return scene.clock.parse(time)
                self._end_scene()
                self.live.begun = 0
            self._scene.clock = clock
        return self._scene.clock.parse(time)

    def _suit(self, now: float, frame: Frame) -> None:
        """Let a model that can do so take its map, or its step too, from the first frames."""
        scene, live, given = self._scene, self.live, self._given_model
        if not (frame.ids and given.unit_free):
            return
        dimensions, projection = frame.position.shape[1], self.model.projection
        if live.begun == 0 or (scene.own_map and scene.frames < AGREEING):  # one may be wild
            if projection or getattr(given, "geographic", False):
                centre = np.quantile(frame.position[:, :2], 0.5, axis=0, method="lower")
                own = Projection(*centre.tolist())
                projection = units.map_for(self.model, own) if projection else own
            if projection != self.model.projection or not self.model.dimensions:
                scene.own_map, scene.step_unknown = True, not given.step
                self._set_up_for(1.0, dimensions, projection)
                return
        if scene.step_unknown:
            heard = live.agents["heard"][[live.slot_of[i] for i in frame.ids if i in live.slot_of]]
            if (heard < now).any():  # an id has come again, after one step
                scene.step_unknown = False
                self._set_up_for(
                    float(f"{now - heard[heard < now].max():.4g}"), dimensions, projection
                )
                for time, earlier in live.first_frames():
                    self._remember(time, self.live.add(time, earlier, self._gauge))

    def _set_up_for(self, step: float, dimensions: int, projection: Projection | None) -> None:
        """Start afresh, with the model suited to such data."""
        one = np.zeros(1, np.int64)
        row = np.zeros(1), np.zeros((1, dimensions)), np.arange(2), one, one, one
        like = Tracks(*row, step, projection=projection)
        self._set_up(
            self._given_model.suited(like) if dimensions else self._given_model, self._none
        )
        if self._scene.step_unknown:
            self.live.step = ENDLESS

    def _end_scene(self) -> None:
        live = self.live
        _, finished = live.end_all()
        if self.memory is not None:
            self.memory.advance(finished, np.empty(0, np.int64))
        for part in filter(None, [self.watcher, self._regions]):
            part.new_scene()
        self.live = LiveTracks(live.step, live.keep, live.dimensions, live.begun)
        self._scene = SceneSoFar(number=self.scene, step_unknown=self._scene.step_unknown)

    # The state: a flat dict of arrays, to which each part adds under its own prefix

    def _parts(self) -> dict[str, Any]:
        parts = {
            "scene/": self._scene,
            "live/": self.live,
            "gauge/": self._gauge,
            "memory/": self.memory,
            "watcher/": self.watcher,
            "regions/": self._regions,
        }
        return {prefix: part for prefix, part in parts.items() if hasattr(part, "state")}

    def _state(self) -> dict[str, Array]:
        model = self.model
        projection = model.projection and astuple(model.projection)
        state = {"map": stream_file.as_objects([model.step, model.dimensions, projection])}
        for prefix, part in self._parts().items():
            state |= prefixed(prefix, part.state())
        return state

    def _restore(self, state: Mapping[str, Array]) -> None:
        self._scene.restore(under("scene/", state))
        step, dimensions, centre = state["map"]
        self._set_up_for(step, dimensions, centre and Projection(*centre))
        for prefix, part in self._parts().items():
            part.restore(under(prefix, state))
