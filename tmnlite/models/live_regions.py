"""Modes and regions for a stream, kept true by checking its forecasts as their outcomes arrive."""

from collections.abc import Mapping

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.sampling import LONGEST_MEASURED, ON_TIME
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.models import regions
from tmnlite.models.base import Model
from tmnlite.models.calibration import check_request, futures, model_thresholds
from tmnlite.models.modes import Modes
from tmnlite.models.prediction import with_modes

WATCHED = 256  # forecasts that await their outcomes, at most
FREE = -1


class LiveRegions:
    """Some forecasts are watched until all their steps have come, and are then scored."""

    def __init__(
        self, model: Model, modes: int | None, level: float | None, history: Tracks | None = None
    ) -> None:
        self.model, (self.modes, self.level) = model, check_request(model, modes, level)
        self.watched: dict[str, Array] = {}  # each array has a row for each forecast
        if self.level:
            self.thresholds = model_thresholds(model, self.modes, self.level, history)
            K, horizon, D = self.modes or 1, model.horizon, model.dimensions
            self.watched = {
                "track": np.full(WATCHED, FREE),
                "issued": np.zeros(WATCHED),
                "centre": np.zeros((WATCHED, K, horizon, D)),
                "spread": np.zeros((WATCHED, K, horizon, D - 1)),
                "probability": np.zeros((WATCHED, K)),
                "truth": np.zeros((WATCHED, horizon, D)),
                "age": np.zeros(WATCHED),  # of the agent's latest row, in steps since `issued`
                "place": np.zeros((WATCHED, D)),  # of that row
            }

    def add_to(self, forecast: Forecast, tracks: Array, seen: Array) -> Forecast:
        """A frame's forecast, with its modes and regions.

        `tracks` numbers each agent's track, and `seen` says whether it was measured in this frame.
        """
        if not (self.modes or self.level):
            return forecast
        length = forecast.observed.length
        modes = futures(self.model, forecast.paths, self.modes, length)
        if not self.level:
            return with_modes(forecast, modes, self.modes)
        if seen.any():
            now, place = forecast.issued[0], forecast.observed.position[:, -1]
            self._check(now, tracks[seen], place[seen])
            self._watch(now, tracks, place, modes, seen & (length == self.model.observe))
        threshold = self.thresholds.at(np.zeros(1))
        return with_modes(forecast, modes, self.modes, self.level, threshold)

    def new_scene(self) -> None:
        if self.level:
            self.watched["track"][:] = FREE

    def _check(self, now: float, tracks: Array, place: Array) -> None:
        """Note the truth up to `now`, and score the forecasts that it completes."""
        w, horizon = self.watched, self.model.horizon
        age = (now - w["issued"]) / self.model.step
        w["track"][age - w["age"] > LONGEST_MEASURED] = FREE  # a filled gap is never truth
        order = np.argsort(tracks)
        agent = order.take(np.searchsorted(tracks, w["track"], sorter=order), mode="clip")
        found = np.flatnonzero(tracks[agent] == w["track"])
        age, place = age[found], place[agent[found]]
        age_before, place_before = w["age"][found], w["place"][found]

        for ahead in (1, 2):  # no more steps than these can have passed
            step = (age_before + ON_TIME).astype(int) + ahead
            due = np.flatnonzero(step <= np.minimum(age + ON_TIME, horizon))
            share = np.minimum((step - age_before)[due] / (age - age_before)[due], 1)[:, None]
            truth = place_before[due] + share * (place - place_before)[due]
            w["truth"][found[due], step[due] - 1] = truth
        w["age"][found], w["place"][found] = age, place

        if len(done := found[age + ON_TIME >= horizon]):
            modes = Modes(*(w[name][done] for name in Modes._fields))
            self.thresholds.add(regions.scores(modes, w["truth"][done]))
            w["track"][done] = FREE

    def _watch(self, now: float, tracks: Array, place: Array, modes: Modes, fit: Array) -> None:
        """Watch those `fit` for it, if there is room, but each only once in half a horizon."""
        w = self.watched
        recent = (now - w["issued"]) / self.model.step + ON_TIME < self.model.horizon // 2
        agents = np.flatnonzero(fit & ~np.isin(tracks, w["track"][recent]))
        free = np.flatnonzero(w["track"] == FREE)
        if len(agents) > len(free):  # by lot, so that no agent is favoured
            outcomes = self.thresholds.forgotten + len(self.thresholds.due)
            agents = np.random.default_rng(outcomes).permutation(agents)[: len(free)]
        rows = {"track": tracks[agents], "issued": now, "age": 0, "place": place[agents]}
        for name, values in (rows | modes.of(agents)._asdict()).items():
            w[name][free[: len(agents)]] = values

    def state(self) -> dict[str, Array]:
        """All that `restore` needs, as plain numbers."""
        state = {"request": np.array([self.modes or 0, self.level or 0])}
        if self.level:
            busy = np.flatnonzero(self.watched["track"] != FREE)
            state |= {name: array[busy] for name, array in self.watched.items()}
            state |= {"busy": busy, **self.thresholds.state()}
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        """Carry on from `state`, with the modes and the level that it was saved with."""
        modes, level = int(state["request"][0]) or None, float(state["request"][1]) or None
        for name, asked, saved in [("modes", self.modes, modes), ("level", self.level, level)]:
            if asked not in (None, saved):
                raise InputError(f"it was saved with {name}={saved}; leave {name} out")
        vars(self).update(vars(LiveRegions(self.model, modes, level)))
        if level:
            for name, array in self.watched.items():
                array[state["busy"]] = state[name]
            self.thresholds.restore(state)
