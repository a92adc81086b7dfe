"""Live use: rows go in, and a forecast comes out.

data/frame.py     checks the rows by themselves
SceneSoFar        checks them against the frames before
data/live.py      gates them, and keeps the tracks
watching.py       scores earlier forecasts by them
stream_file.py    saves all that
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tmnlite.arrays import Array
from tmnlite.data import frame as frames
from tmnlite.data.clock import Clock, infer_step
from tmnlite.data.forecast import Forecast
from tmnlite.data.frame import Frame, clock_of, count, joined, remapped, taken
from tmnlite.data.live import Arrival, LiveTracks
from tmnlite.data.projection import Projection, on_own_planes
from tmnlite.data.sampling import LONGEST_GAP, ON_TIME, say_converted, steps_within
from tmnlite.data.spec import DataSpec, describe
from tmnlite.data.tracker import AGREEING, Tracker
from tmnlite.data.tracks import Data, as_history
from tmnlite.data.windows import Paths
from tmnlite.errors import InputError, log
from tmnlite.files import PathLike, under
from tmnlite.models import stream_file
from tmnlite.models.base import Model
from tmnlite.models.memory import Block, Readers
from tmnlite.models.watching import LiveRegions, alerts

# What a stream knows of its scene: the live tracks, and what the frames have shown of the feed.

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
                f"of {before.step:g}; check the unit of time, then begin a new scene"
            )

    def edges_among(self, ids: Array) -> Array | None:
        """(2, E) senders and receivers, as places in `ids`."""
        if self.pairs is None:
            return None
        place = {name: i for i, name in enumerate(ids)}
        ends = {(place[a], place[b]) for a, b in self.pairs if a in place and b in place}
        return np.array(sorted(ends), np.int64).reshape(-1, 2).T


class Stream:
    """Each `update` gives the forecast that `model.predict` would give from all rows so far.

    Only the rows that a forecast or the memory may still need are kept. A frame that is refused
    changes nothing, so the stream can go on. `repairs` counts the rows that were left out.
    """

    _scene: SceneSoFar

    def __init__(
        self, model: Model, history: Data | None, restore: PathLike | None, request: tuple[Any, Any]
    ) -> None:
        if history is not None and restore is not None:
            raise InputError("give history or restore, not both: a saved stream has its own")
        self._given = model if history is None else model.with_history("none")
        self._request = request  # the modes and the level
        self.repairs: Counter[str] = Counter()
        self._said = False  # how many steps any durations are
        # The state before each of the latest two times, if it was a leap, and otherwise empty.
        self._before: tuple[dict[str, Array], dict[str, Array]] = {}, {}

        if history := as_history(history):
            self._start(model.bind(describe(history)).with_history(history))
            return
        self._start(self._given.counted(DataSpec(1.0, seconds=1.0), say=False))  # a step, for now
        self._scene.next_look = 0  # the first rows may choose a step, the axes or a map
        if restore is not None:
            with stream_file.opened(restore, model) as state:
                self._restore(state)
                self._before = under("undo0/", state), under("undo1/", state)
                self.repairs.update({k: int(n) for k, n in under("repairs/", state).items()})
                self._forecast(self._scene.tracks.add({}, -np.inf)[1], [])  # to meet any fault now

    @property
    def scene(self) -> int:
        """How many scenes came before this one."""
        return self._scene.number

    @property
    def step(self) -> float | None:
        """The time between two steps. The pretrained model has none until an id has come twice."""
        return self._given.step if self._scene.step_unknown else self.model.step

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
        """Take some rows, and forecast all who are present at the newest time, these first.

        `time` is one for all the rows, or one for each, in any order.
        `positions` is (n, D): x, y, z or, for a geographic model, latitude, longitude, altitude.
        Its `velocities` are then east, north and up.
        `edges` are pairs of sender and receiver ids, for a model that uses a given graph. They
        hold until others are given. `extra` has a number or a text for each id in any other
        columns that the model reads, such as class.
        """
        model, kept = self.model, self._scene
        frame = frames.checked(model.dimensions, ids, positions, velocities, headings, extra)
        if velocities is not None and not model.uses_velocities:
            raise InputError(f"this {model.name} model takes no velocities; leave them out")
        pairs = kept.pairs if edges is None else frames.pairs_of(edges)

        clock, n = kept.clock, len(frame["id"])
        if not kept.frames:
            own = clock_of(time)
            as_history = kept.from_history and own.kind in ("number", clock.kind) and not own.zone
            clock = clock if as_history else own
        times = frames.times_of(time, clock, n)
        frame["time"], tick = np.resize(times, n), times[: 0 if n else 1]  # of a frame with no rows
        faults = frames.faults(frame, self._geographic)
        if (unusable := np.any([*faults.values()], axis=0)).any():
            frame = taken(frame, ~unusable)
        left_out = {fault: int(rows.sum()) for fault, rows in faults.items()}

        undone = self._undo_leap(np.append(frame["time"], tick))
        kept, self._scene = self._scene, replace(self._scene, clock=clock, pairs=pairs)
        rows, wild = self._scene.held_back(frame)
        since = kept.tracks.now if kept.frames else -np.inf
        now = np.append(rows["time"], tick).max(initial=-np.inf)
        before = self._before_leap(rows, since, now)
        # A scene's first frame changes much before the model has seen it.
        if_refused = before if before or kept.frames else self._state()
        try:
            arrival = self._take(rows, now)
            forecast = self._forecast(arrival, frame["id"].tolist())
        except InputError:
            if if_refused:
                self._restore(if_refused)
            self._scene = kept
            raise
        if now > since:
            self._before = self._before[1], before
        self._count(left_out | {"wild_times": undone + wild} | arrival.left_out)
        return forecast

    def new_scene(self) -> None:
        """End every track, and let time start again. The memory carries on."""
        self._end_scene()
        self._scene.number += 1
        self._before = {}, {}

    def save(self, path: PathLike) -> None:
        """Write the whole state to one .npz file, for `model.stream(restore=path)`."""
        repairs = {fault: np.array(n) for fault, n in self.repairs.items()}
        others = {"repairs": repairs, "undo0": self._before[0], "undo1": self._before[1]}
        stream_file.save(path, self._given, self._state() | stream_file.flattened(others))

    # Beginning

    @property
    def _geographic(self) -> bool:
        return self.model.projection is not None or getattr(self.model, "geographic", False)

    def _start(self, model: Model) -> None:
        """Begin with no frames. The tracker has been fed the history's last scene, if any."""
        self.model, self._regions = model, None
        if model.dimensions:  # the pretrained model has none until it meets data
            self._regions = LiveRegions(model, *self._request)
        tracks = self._no_tracks()
        self._scene, ended = SceneSoFar(tracks), 0
        if past := model.history_grid:
            rows = past.tracks.with_outliers()
            first = rows.start[rows.scene.searchsorted(rows.scene[-1])]
            frame = {name: column[first:] for name, column in rows.columns().items()}
            frame["id"] = rows.ids[rows.agent[first:]]
            tracks.tracker.begun = int(past.scene.searchsorted(past.scene[-1]))
            tracks = replace(tracks.add(frame, frame["time"].max())[0], gauge=past.gauge)
            self._scene = SceneSoFar(tracks, clock=past.tracks.clock, from_history=True)
            ended = len(past.agent) - len(np.unique(tracks.rows["agent"]))
        self._memory = model.new_memory()
        self._memory.write(model.earlier_rows(ended))
        model.history_grid = None  # the memory has all that is needed of it
        if not past:
            self._memory.new_scene()
        self._memory.catch_up()

    def _no_tracks(self, begun: int = 0) -> LiveTracks:
        model = self.model
        none = {"id": np.empty(0, object), "agent": np.empty(0, np.int64), "time": np.empty(0)}
        none |= {"since": np.empty(0), "position": np.empty((0, model.dimensions or 2))}
        keep = max(model.observe, model.new_memory().steps)
        return LiveTracks(Tracker(model.step or 1.0, begun), model.observe, keep, none)

    def _suit(self, frame: Frame, now: float) -> Frame:
        """Suit the model to the first rows. If that changes it, return them all, to take again."""
        scene, given = self._scene, self._given
        rows = scene.first_rows = joined(scene.first_rows, frame)
        if count(rows) < scene.next_look:
            return frame
        place = np.quantile(rows["position"][:, :2], 0.5, axis=0, method="lower").tolist()
        projection = Projection(*place) if self._geographic else None
        step, dimensions = scene.inferred_step(given.step), rows["position"].shape[1]
        data = DataSpec(step, dimensions, projection, scene.clock.seconds)
        say = scene.next_look == np.inf or not (self._said or scene.step_unknown)  # first and last
        model, self._said = given.counted(data, say).bind(data), self._said or say
        if model.spec == self.model.spec:
            return frame
        self._start(model)
        tracks, steady = self._scene.tracks, not given.step
        self._scene = replace(scene, tracks=tracks, rows=0, expected={}, steady=steady)
        for fault in self.repairs.keys() & {"late_rows", "repeated_times"}:
            self.repairs[fault] = 0  # they are about to be counted again
        wild = rows["time"] > now + LONGEST_GAP * self.model.step  # the old step hid their leap
        return taken(rows, ~wild) if wild.sum() < AGREEING else rows

    # Wild times. A leap that ends every track may be undone until two more times have come.

    def _before_leap(self, frame: Frame, since: float, now: float) -> dict[str, Array]:
        """The state to go back to, if one of the last two times leaps. It holds the rows before."""
        time, far = frame["time"], LONGEST_GAP * self._scene.tracks.step
        if now > since + far:
            times = np.unique(np.append(time[time > since], [since, now]))[-AGREEING:]
            if len(leaps := times[:-1][np.diff(times) > far]):
                held = taken(frame, time <= leaps[0]) if leaps[0] > since else {}
                return self._state(held=held) | {"since": np.array(leaps[0])}
        return {}

    def _undo_leap(self, time: Array) -> int:
        """Go back, if the rows have, to where the stream was. Return how many rows that drops."""
        scene, tracks = self._scene, self._scene.tracks
        back = time[time < tracks.now - LONGEST_GAP * tracks.step]
        scene.behind = scene.behind + len(back) if 2 * len(back) > len(time) else 0
        if scene.behind and 2 * scene.behind >= np.sum(tracks.tracker.agents["until"] > tracks.now):
            for before in filter(None, reversed(self._before)):
                if before["since"] - LONGEST_GAP * tracks.step <= back.max():
                    had = scene.rows + count(scene.held)
                    self._restore(before)
                    self._before = {}, {}
                    return had - self._scene.rows - count(self._scene.held)
        return 0

    # A frame

    def _take(self, frame: Frame, now: float) -> Arrival:
        """Add the rows to the tracks and the memory."""
        if self._scene.from_history and now > -np.inf:
            self._meet_history(frame["time"], now)
        if self._scene.next_look < np.inf and count(frame):
            frame = self._suit(frame, now)
            now = frame["time"].max()
        arrival = self._scene.admit(self.model, remapped(frame, None, self.model.projection), now)
        self._memory.write(Block.of_frame(arrival.new, arrival.finished))
        return arrival

    def _meet_history(self, time: Array, now: float) -> None:
        """The history's live tracks carry on if it leads up to the first frame."""
        scene, tracks = self._scene, self._scene.tracks
        recent = tracks.now - (1 - ON_TIME) * tracks.step
        first = time[time > recent].min(initial=now)
        if not recent < first < tracks.tracker.agents["expires"].max():
            self._end_scene()
        self._scene = replace(scene, tracks=self._scene.tracks, from_history=False)

    def _end_scene(self) -> None:
        scene, tracks = self._scene, self._scene.tracks
        _, arrival = tracks.add({}, np.inf)
        self._memory.write(Block.of_frame(arrival.new, arrival.finished))
        self._memory.new_scene()
        self._memory.catch_up()
        if self._regions:
            self._regions.new_scene()
        fresh = self._no_tracks(tracks.tracker.begun)
        if not scene.from_history:  # or else the frames owe nothing to its unit of velocity
            fresh.gauge = tracks.gauge
        self._scene = SceneSoFar(fresh, scene.number, next_look=0 if scene.step_unknown else np.inf)

    def _count(self, left_out: Mapping[str, int]) -> None:
        for fault in filter(left_out.get, left_out):
            if fault not in self.repairs:
                remedy = "; send rows in time order, or begin a new scene" * (fault == "late_rows")
                log.warning(f"leaving out {fault.replace('_', ' ')}, and counting them{remedy}")
            self.repairs[fault] += left_out[fault]

    def _forecast(self, arrival: Arrival, first: list[Hashable]) -> Forecast:
        """Of all who are present: any with these ids, and then the others, oldest first."""
        model, scene, tracks, rows = self.model, self._scene, self._scene.tracks, arrival.accepted
        present, last = arrival.present, rows.start[arrival.present + 1] - 1
        if (ids := rows.rows["id"][last].tolist()) != first:
            place = {name: n for n, name in enumerate(dict.fromkeys(first))}
            order = np.lexsort([rows.rows["serial"][last], [place.get(i, len(place)) for i in ids]])
            present, last = present[order], last[order]
        ids, now = rows.rows["id"][last], np.full(len(last), tracks.now)

        if (unit := tracks.gauge.unit(model.velocity_scale)) != scene.velocity_unit:
            scene.velocity_unit = unit
            say_converted(unit)
        steps = steps_within(now - rows.time[rows.start[present]], tracks.step, model.observe)
        runs = present, last, now, steps
        observed = rows.observed(*runs, model.observe, tracks.gauge, model.velocity_scale)
        observed = replace(observed, ids=ids, edges=scene.edges_among(ids))
        observed = on_own_planes(model.projection, observed, observed.position[:, -1])

        latest = rows.rows["serial"][last], rows.time[last], rows.position[last]
        paths = Paths(np.empty((0, model.horizon, rows.position.shape[1])))
        if len(ids):
            readers = Readers.of_frame(observed, tracks.now, *latest)
            paths = model.forecast(observed, self._memory.read(readers), None)
            paths = model.spec.levelled(observed, paths)
        if paths.velocity is not None:
            paths = paths._replace(velocity=paths.velocity * unit)

        labels = ids, np.full(len(ids), scene.number), now
        forecast = Forecast(*labels, tracks.step, observed, paths, scene.clock, model.projection)
        surprise, scene.expected = alerts(model, scene.expected, forecast, *latest)
        forecast = replace(forecast, surprise=surprise)
        return self._regions.add_to(forecast, *latest) if self._regions else forecast

    # The state: a flat dict of arrays, which later frames leave alone

    def _state(self, **changes: Any) -> dict[str, Array]:
        model, memory, regions = self.model, self._memory, self._regions
        spec = model.step, model.dimensions, model.projection and astuple(model.projection)
        scene = replace(self._scene, **changes)
        parts = {"spec": spec, "scene": scene, "memory": memory, "regions": regions}
        parts["seconds"] = stream_file.as_objects([model.spec.seconds])
        return stream_file.flattened(parts)

    def _restore(self, state: Mapping[str, Array]) -> None:
        (step, dimensions, centre), (seconds,) = state["spec"][0], state.get("seconds", [None])
        given = self._given.counted(DataSpec(step, seconds=seconds), say=False)
        projection = centre and Projection(*centre)
        spec = replace(given.spec, step=step, dimensions=dimensions, projection=projection)
        adopted = given.spec.adopting(spec, given.unit_free) if dimensions else given.spec
        # A stream that was saved before there was a world map keeps its own.
        if spec != (replace(adopted, projection=projection) if given.unit_free else adopted):
            raise InputError("it was saved at another step or on another map than the model's")
        if spec != self.model.spec:
            self._start(given.with_spec(spec))
        self._scene = stream_file.restored(SceneSoFar(self._no_tracks()), under("scene/", state))
        self._memory.restore(under("memory/", state))
        if self._regions:
            self._regions.restore(under("regions/", state))
            self._request = self._regions.modes, self._regions.level
