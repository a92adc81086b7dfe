"""Live use: a frame goes in, and a forecast comes out.

data/frame.py     checks a frame by itself
scene_so_far.py   checks it against the frames before
data/live.py      screens its rows, and keeps the tracks
live_model.py     feeds the memories, and forecasts
stream_file.py    saves all that
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.frame import Frame, pairs_of
from tmnlite.data.projection import Projection
from tmnlite.data.screening import AGREEING, FORGOTTEN
from tmnlite.data.spec import DataSpec, describe
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.models import stream_file
from tmnlite.models.archive import prefixed, under
from tmnlite.models.base import Model
from tmnlite.models.live_model import LiveModel

ENDLESS = 1e30  # stands for a step that is not known yet, so that no track ends meanwhile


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
        if history is not None and restore is not None:
            raise InputError("give history or restore, not both: a saved stream has its own")
        some_history = history is not None and len(history) > 0
        self._model, self._request = model, (modes, level)
        self._no_history = None if some_history else history  # which is not the saved precedents
        bound = model.bind(describe(history)) if history is not None and some_history else model
        self._running = LiveModel(bound, history, modes, level)
        self._undo: dict[str, Array] = {}  # the state before the latest leap in time
        if restore is not None:
            with stream_file.opened(restore, model) as state:
                self._restore(state)
                self._undo = under("undo/", state)

    @property
    def scene(self) -> int:
        """How many scenes came before this one."""
        return self._running.scene.number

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
        Its `velocities` are then east, north and up.
        `edges` are pairs of sender and receiver ids, for a model that uses a given graph. They
        hold until others are given. `extra` has a number or a text for each id in any other
        columns that the model asks for, such as wind.
        """
        model = self._running.model
        frame = Frame.checked(model.dimensions or 0, ids, positions, velocities, headings, extra)
        if velocities is not None and not model.uses_velocities:
            raise InputError(f"this {model.name} model takes no velocities; leave them out")
        if _is_geographic(model):
            frame = frame.on_earth()
        pairs = None if edges is None else pairs_of(edges)

        before = self._state() if self._leaps(time) else None
        try:
            forecast = self._update(time, frame, pairs)
        except InputError:
            if before:  # a scene's first frame changes much before the model has seen it
                self._restore(before)
            raise
        scene = self._running.scene
        if before and not (scene.doubts and self._undo["scene/frames"]):
            self._undo, scene.doubts = before, AGREEING
        scene.doubts = max(scene.doubts - 1, 0)
        return forecast

    def new_scene(self) -> None:
        """End every track, and let time start again. The memory carries on."""
        self._running.end_scene()
        self._running.scene.number += 1

    def save(self, path: PathLike) -> None:
        """Write the whole state to one .npz file, for `model.stream(restore=path)`."""
        running = self._running
        undo = prefixed("undo/", self._undo) if running.scene.doubts else {}
        stream_file.save(path, self._model, self._state() | undo)

    def _update(self, time: Any, frame: Frame, pairs: list[Any] | None) -> Forecast:
        now = self._running.time_of(time)
        if frame.ids and self._model.unit_free:
            self._suit_map(frame)
            self._suit_step(now, frame)
        running = self._running
        model, scene = running.model, running.scene
        if model.projection is not None:
            position, velocity = model.projection.to_metres(frame.position), frame.velocity
            if not (scene.frames or model.unit_free):
                model.spec.check_place(position)
            if velocity is not None:
                velocity = model.projection.along_map(position, velocity)
            frame = frame._replace(position=position, velocity=velocity)
        scene.admit(model, running.live, time, now, frame, pairs)
        return running.forecast(running.take(now, frame).slots)

    def _leaps(self, time: Any) -> bool:
        """Whether `time` is a scene's first, or far ahead. It may then prove wild: if one of the
        next two frames goes back to where the stream was, the leap is undone here."""
        scene, live = self._running.scene, self._running.live
        if not scene.frames:
            return True
        now, far = scene.clock.parse(time), FORGOTTEN * live.step
        if scene.doubts and self._undo["live/now"] < now < live.now - far:
            self._restore(self._undo)
            return self._leaps(time)
        return now > live.now + far

    # A model that suits any data takes its map, and the pretrained one its step, from the frames.

    def _suit_map(self, frame: Frame) -> None:
        model, scene = self._running.model, self._running.scene
        may_be_wild = scene.own_map and scene.frames < AGREEING
        if self._running.live.begun and not may_be_wild:
            return
        projection = None
        if _is_geographic(model):
            centre = np.quantile(frame.position[:, :2], 0.5, axis=0, method="lower")
            projection = Projection(*centre.tolist())
            data = DataSpec(None, frame.position.shape[1], projection)
            projection = model.spec.adopting(data, any_map=True).projection
        if projection != model.projection or not model.dimensions:
            scene.own_map, scene.step_unknown = True, not self._model.step
            self._begin_again(1.0, frame.position.shape[1], projection)

    def _suit_step(self, now: float, frame: Frame) -> None:
        """The step is the time after which an id first comes again."""
        model, scene, live = self._running.model, self._running.scene, self._running.live
        if not scene.step_unknown:
            return
        heard = live.agents["heard"][[live.slot_of[i] for i in frame.ids if i in live.slot_of]]
        if len(heard) and heard.max() < now:
            scene.step_unknown = False
            self._begin_again(float(f"{now - heard.max():.4g}"), model.dimensions, model.projection)
            for time, earlier in live.first_frames():
                self._running.take(time, earlier)

    def _begin_again(self, step: float, dimensions: int, projection: Projection | None) -> None:
        """Drop all tracks, and suit the model to such data."""
        scene, data = self._running.scene, DataSpec(step, dimensions, projection)
        model = self._model.bind(data) if dimensions else self._model
        if model.unit_free:  # a stream saved before the world map keeps its own
            model = model.with_spec(replace(model.spec, projection=projection))
        self._running = LiveModel(model, self._no_history, *self._request)
        self._running.scene = scene
        if scene.step_unknown:
            self._running.live.step = ENDLESS

    # The state

    def _suited_to(self) -> list[Any]:
        model = self._running.model
        return [
            model.step or 0.0,
            model.dimensions or 0,
            model.projection and astuple(model.projection),
        ]

    def _state(self) -> dict[str, Array]:
        return self._running.state() | {"suited_to": stream_file.as_objects(self._suited_to())}

    def _restore(self, state: Mapping[str, Array]) -> None:
        step, dimensions, centre = state["suited_to"]
        centre = centre and astuple(Projection(*centre))
        if [step, dimensions, centre] != self._suited_to() or self._running.scene.step_unknown:
            self._running.scene.restore(under("scene/", state))
            self._begin_again(step, dimensions, centre and Projection(*centre))
        if [step, dimensions, centre] != self._suited_to():
            raise InputError("it was saved at another step or on another map than the model's")
        self._running.restore(state)


def _is_geographic(model: Model) -> bool:
    return model.projection is not None or getattr(model, "geographic", False)
