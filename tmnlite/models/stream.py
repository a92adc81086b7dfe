"""Live use: a frame goes in, and a forecast comes out."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from datetime import timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tmnlite.arrays import Array
from tmnlite.data.clock import Clock
from tmnlite.data.forecast import Forecast
from tmnlite.data.live import LiveTracks
from tmnlite.data.sampling import LONGEST_GAP
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import REMEMBERED_STEPS, Finished, Observed, Paths, as_angles, as_vectors
from tmnlite.errors import InputError
from tmnlite.models.rollouts import remembering

if TYPE_CHECKING:
    from tmnlite.models.forecaster import Forecaster

LARGEST = 1e15  # of any coordinate


class Stream:
    """Each `update` gives the forecast that `model.predict` would give from all frames so far.

    Only the rows that a forecast or the memory may still need are kept. A frame that is refused
    changes nothing, so the stream can go on.
    """

    def __init__(self, model: "Forecaster", history: Tracks | None = None) -> None:
        self.model, self.memory, self.scene = model, remembering(model, history), 0
        self._nothing = Finished(np.empty((0, model.dimensions)), np.zeros(1, np.int64))
        self._begin_scene()

    def _begin_scene(self) -> None:
        self._live: LiveTracks | None = None  # made by the first frame, which fixes its columns
        self._clock, self._now = Clock(), -np.inf
        self._given = (False, False)  # velocities, headings
        self._pairs: list[tuple[Any, Any]] | None = None
        self._extra: dict[str, dict[Hashable, float]] = {}  # each other column's latest, by id
        self._steady = self._broken = False  # whether an agent has come back in time; too late

    def new_scene(self) -> None:
        """End every track, and let time start again. The memory carries on."""
        if self.memory is not None and self._live is not None and self._live.slot_of:
            self.memory.advance(self._live.end(self._live.away(np.inf)), np.empty(0, np.int64))
        self.scene += 1
        self._begin_scene()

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
        hold until others are given. `extra` has a number for each id in any other columns that
        the model asks for, such as wind.
        """
        model = self.model
        clock = self._clock if self._live else _clock_of(time)
        now, names = clock.parse(time), _names(ids)
        values = self._values(len(names), positions, velocities, headings)
        pairs = self._pairs if edges is None else _pairs(edges)
        columns = _updated(self._extra, names, extra)
        live, given = self._live, (velocities is not None, headings is not None)
        if live is None:
            keep = max(model.observe, 0 if self.memory is None else REMEMBERED_STEPS)
            live = LiveTracks(model.step, keep, model.dimensions, values.shape[1])
            self._given = given
        elif names and given != self._given:
            raise InputError("give velocities and headings in every frame of a scene, or in none")
        self._check_time(time, now, names, live)

        away = live.away(now)
        ended = live.end(away) if len(away) else self._nothing
        slots = live.add(now, names, values if names else live.values[:0, 0])
        n, recall = len(slots), None
        if self.memory is not None:
            recall = self.memory.advance(ended, np.full(n, len(away)))
        columns = {
            name: {i: column.get(i, np.nan) for i in live.ids[slots]}
            for name, column in columns.items()
        }
        observed = self._observed(live, slots, now, pairs, columns)
        nobody = np.empty((0, model.horizon, model.dimensions))
        paths = model.forecast(observed, recall) if n else Paths(nobody)
        if n or self._live:  # only now: the model may refuse what the first frame gives
            self._live, self._clock, self._now, self._pairs = live, clock, now, pairs
            self._extra = columns
        scenes, issued = np.full(n, self.scene), np.full(n, now)
        return Forecast(
            live.ids[slots], scenes, issued, model.step, observed, paths, clock, model.projection
        )

    def _values(
        self, n: int, positions: ArrayLike, velocities: ArrayLike | None, headings: ArrayLike | None
    ) -> Array:
        """One frame as (n, columns): the position, then any velocity, then any heading's vector."""
        shape, projection = (n, self.model.dimensions), self.model.projection
        columns = [_numbers("positions", positions, shape)]
        if projection is not None:
            if (np.abs(columns[0][:, :2]) > (90, 360)).any():
                raise InputError("this model takes positions as latitude, longitude in degrees")
            columns = [projection.to_metres(columns[0])]
        if velocities is not None:
            columns.append(_numbers("velocities", velocities, shape))
        if headings is not None:
            columns.append(as_vectors(_numbers("headings", headings, (n,))))
        return np.hstack(columns) if len(columns) > 1 else columns[0]

    def _check_time(self, time: Any, now: float, names: list[Hashable], live: LiveTracks) -> None:
        if now < self._now:
            raise InputError(f"time {time} is before the last frame's; to start again, new_scene()")
        if now == self._now:
            again = [name for name in names if name in live.slot_of]
            if twice := [name for name in again if live.latest[live.slot_of[name]] == now]:
                raise InputError(f"agent {twice[0]!r} already has a position at time {time}")
        elif not self._steady and any(name in live.slot_of for name in names):
            # One long gap is an absence. If every gap is long, the unit of time is wrong.
            self._steady = now - self._now <= LONGEST_GAP * live.step
            if self._broken and not self._steady:
                raise InputError(
                    f"frames are {now - self._now:g} apart, too coarse for the model's step of "
                    f"{live.step:g}; check the unit of time, then call new_scene()"
                )
            self._broken = True

    def _observed(
        self,
        live: LiveTracks,
        slots: Array,
        now: float,
        pairs: list[tuple[Any, Any]] | None,
        columns: dict[str, Any],
    ) -> Observed:
        values, length = live.recent(slots, now, self.model.observe)
        d, ids, edges = self.model.dimensions, live.ids[slots], None
        if pairs is not None:
            place = {name: i for i, name in enumerate(ids)}
            ends = {(place[a], place[b]) for a, b in pairs if a in place and b in place}
            edges = np.array(sorted(ends), np.int64).reshape(-1, 2).T
        has_velocity, has_heading = self._given
        return Observed(
            position=np.ascontiguousarray(values[..., :d]),
            length=length,
            moment=np.zeros(len(slots), np.int64),
            velocity=np.ascontiguousarray(values[..., d : 2 * d]) if has_velocity else None,
            heading=as_angles(values[..., -2:]) if has_heading else None,
            ids=ids,
            edges=edges,
            extra={name: np.array([*column.values()]) for name, column in columns.items()},
        )


def _clock_of(time: Any) -> Clock:
    """The clock of a scene whose first frame comes at `time`."""
    if isinstance(time, timedelta | np.timedelta64):
        return Clock("duration")
    if isinstance(time, Real):
        return Clock()
    try:
        return Clock("date", pd.to_datetime(time, format="ISO8601").tzinfo)
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"the time must be a number or a date, not {time!r}") from None


def _names(ids: Any) -> list[Hashable]:
    try:
        names = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        distinct = set(names)
    except TypeError:
        raise InputError("ids must be a list with a number or a text for each agent") from None
    if isinstance(ids, str) or not all(
        i is not None and i is not pd.NA and i == i for i in distinct
    ):
        raise InputError("ids must be a list with a number or a text for each agent")
    if len(distinct) < len(names):
        raise InputError(f"id {Counter(names).most_common(1)[0][0]!r} comes twice in one frame")
    return names


def _numbers(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, of shape {shape}") from None
    if array.size == shape[0] == 0:
        return array.reshape(shape)
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, a row for each id, not {array.shape}")
    if not np.abs(array).max() <= LARGEST:
        raise InputError(
            f"{name} must be finite and within ±{LARGEST:g}; leave an unseen agent out of the frame"
        )
    return array


def _updated(columns: dict[str, Any], names: list[Hashable], extra: Any) -> dict[str, Any]:
    """The other columns by id, with this frame's values in place of earlier ones."""
    columns = dict(columns)
    try:
        for name, values in ({} if extra is None else extra).items():
            given = zip(names, np.asarray(values, np.float64).reshape(len(names)), strict=True)
            columns[name] = columns.get(name, {}) | dict(given)
    except (AttributeError, TypeError, ValueError):
        raise InputError("extra must map each column's name to a number for each id") from None
    return columns


def _pairs(edges: Any) -> list[tuple[Any, Any]]:
    try:
        return list({(sender, receiver) for sender, receiver in edges})
    except (TypeError, ValueError):
        raise InputError("edges must be pairs of a sender's id and a receiver's") from None
