"""Forecasts that are kept until their outcomes come, for a stream's regions and its alerts.

The score of a whole outcome, as regions.py has it, goes to the calibrator. That of one move is the
move's surprise.
"""

from collections.abc import Mapping

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.frame import Frame, count, joined, taken
from tmnlite.data.projection import to_own_plane
from tmnlite.data.sampling import LONGEST_GAP, LONGEST_MEASURED, ON_TIME
from tmnlite.errors import InputError
from tmnlite.files import prefixed, under
from tmnlite.models.base import Model
from tmnlite.models.calibration import calibrator_of, check_request, discs_of
from tmnlite.models.migrations import stream_outcomes
from tmnlite.models.regions import Discs, with_modes

WATCHED = 256  # forecasts that await their outcomes, at most
# An agent has set off if an earlier step was under this share of a later one, and of the site's.
OF_LATER, OF_SITE = 0.2, 0.5


class LiveRegions:
    """Some forecasts are watched until all their steps have passed, and are then scored."""

    def __init__(self, model: Model, modes: int | None, level: float | None) -> None:
        self.model, (self.modes, self.level) = model, check_request(model, modes, level)
        # A row for each forecast: its `Discs`, its track, when it was issued, the truth so far, and
        # the time and place of its agent's latest row.
        self.watched: Frame = {}
        if self.level:
            self.calibrator = calibrator_of(model, self.modes, self.level)

    def add_to(self, forecast: Forecast, track: Array, time: Array, place: Array) -> Forecast:
        """`forecast` with its modes and regions. The arrays give each agent's latest row."""
        if not (self.modes or self.level):
            return forecast
        discs = discs_of(self.model, forecast.paths, forecast.observed, self.modes)
        if not self.level:
            return with_modes(forecast, discs, self.modes)
        if len(forecast):
            now = forecast.issued[0]
            if self.watched:
                self._follow(track, time, place)
                passed = (now - self.watched["issued"]) / self.model.step - self.model.horizon
                complete = ~np.isnan(self.watched["truth"][:, -1, 0])
                self._score(complete | (passed > LONGEST_MEASURED))
            fresh = now - time < (1 - ON_TIME) * self.model.step
            rows = {"track": track, "issued": forecast.issued, "time": time, "place": place}
            rows |= {"truth": np.full(forecast.paths.position.shape, np.nan), **discs._asdict()}
            self._watch(rows, fresh & (forecast.observed.length == self.model.observe))
        radii = self.calibrator.radii(discs, np.zeros(len(forecast)))
        return with_modes(forecast, discs, self.modes, self.level, radii)

    def new_scene(self) -> None:
        if self.watched:
            self._score(np.ones(len(self.watched["track"]), bool))

    def _watch(self, rows: Frame, fit: Array) -> None:
        """Watch those `fit` for it, if there is room, but each agent only once at a time."""
        busy = self.watched.get("track", np.empty(0))
        agents = np.flatnonzero(fit & ~np.isin(rows["track"], busy))
        if len(agents) > WATCHED - len(busy):  # by lot, so that no agent is favoured
            lot = np.random.default_rng(np.abs(rows["issued"][:1]).view(np.int64))
            agents = lot.permutation(agents)[: WATCHED - len(busy)]
        if len(agents):
            self.watched = joined(self.watched, taken(rows, agents))

    def _follow(self, track: Array, time: Array, place: Array) -> None:
        """Note the truth at the steps that lie between each agent's last two rows."""
        w, steps = self.watched, np.arange(1, self.model.horizon + 1)
        _, found, agent = np.intersect1d(w["track"], track, True, return_indices=True)
        times = np.stack([w["time"][found], time[agent]])
        before, after = (times - w["issued"][found])[..., None] / self.model.step  # in steps
        close = (after - before <= LONGEST_MEASURED) | (steps >= after - ON_TIME)  # no filled gap
        which, step = np.nonzero(close & (steps > before + ON_TIME) & (steps <= after + ON_TIME))
        share = np.minimum((steps[step, None] - before[which]) / (after - before)[which], 1)
        start, end = w["place"][found[which]], place[agent[which]]
        w["truth"][found[which], step] = start + share * (end - start)
        w["time"][found], w["place"][found] = time[agent], place[agent]

    def _score(self, done: Array) -> None:
        """Give these forecasts' outcomes to the calibrator, and stop watching them."""
        if done.any():
            seen = done & ~np.isnan(self.watched["truth"][..., 0]).all(axis=1)
            discs = Discs._make(self.watched[name][seen] for name in Discs._fields)
            truth = self.watched["truth"][seen]
            with np.errstate(invalid="ignore"):  # it is NaN at the steps that were not measured
                truth = to_own_plane(self.model.projection, discs.origin, truth)
            self.calibrator.update(discs, truth, np.zeros(len(truth)))
            self.watched = taken(self.watched, ~done)

    def state(self) -> dict[str, Array]:
        """All that `restore` needs, as plain numbers."""
        state = {"request": np.array([self.modes or 0, self.level or 0])}
        watched = prefixed("watched/", {name: x.copy() for name, x in self.watched.items()})
        return state | watched | self.calibrator.state() if self.level else state

    def restore(self, state: Mapping[str, Array]) -> None:
        """Carry on from `state`, with the modes and the level that it was saved with."""
        modes, level = int(state["request"][0]) or None, float(state["request"][1]) or None
        for name, asked, saved in [("modes", self.modes, modes), ("level", self.level, level)]:
            if asked not in (None, saved):
                raise InputError(f"it was saved with {name}={saved}; leave {name} out")
        vars(self).update(vars(LiveRegions(self.model, modes, level)))
        self.watched = {name: x.copy() for name, x in under("watched/", state).items()}
        if level and "used" in state:
            self.calibrator.restore(state)
        elif level:
            self.calibrator.add(*stream_outcomes(self.model, state["scores"]))


def surprises(discs: Discs, past: Array, truth: Array, site_speed: Array | None) -> Array:
    """(n, steps) of each step of `truth`, after the observed positions `past`.

    When a standing agent will set off cannot be foreseen, so ordinary starts would have the highest
    scores of all. A start's surprise is log(1 + score), which only an absurd one makes large.
    """
    path = np.concatenate([past[:, :1]] * (past.shape[1] == 1) + [past, truth], axis=1)
    moves, steps = np.linalg.norm(np.diff(path, axis=1), axis=2), truth.shape[1]
    slowest = np.minimum.accumulate(moves, axis=1)[:, -steps - 1 : -1]
    set_off = slowest < OF_LATER * np.maximum.accumulate(moves[:, -steps:], axis=1)
    if site_speed is not None:
        set_off &= slowest <= OF_SITE * site_speed[:, :1]
    score = discs.scores(truth)
    score[np.isinf(score)] = np.nan  # nobody had moved yet, so nothing was expected
    return np.where(set_off, np.log1p(score), score)


def alerts(
    model: Model, kept: Frame, forecast: Forecast, track: Array, time: Array, place: Array
) -> tuple[Array, Frame]:
    """(n,) the surprise of each agent's latest move, or NaN until it has made one; and `kept`.

    That holds the first step of a forecast for each track, until a row a step later scores it.
    The arrays give each agent's latest row.
    """
    surprise = np.full(len(track), np.nan)
    if not len(track):
        return surprise, kept
    new = discs_of(model, forecast.paths, forecast.observed)._asdict()
    new |= {name: new[name][:, :, :1] for name in ("centre", "size")}
    new |= {name: new[name][:, :1] for name in ("quantiles", "tail")}
    new |= {"track": track, "time": forecast.issued, "past": forecast.observed.position}
    new["surprise"] = surprise
    if forecast.paths.site_speed is not None:  # as it was before the move
        new["site_speed"] = forecast.paths.site_speed
    kept = kept or taken(new, track.argsort())

    row = np.minimum(kept["track"].searchsorted(track), count(kept) - 1)
    old = taken(kept, row)
    known, steps = old["track"] == track, (time - old["time"]) / forecast.step
    if (moved := known & (steps >= 1 - ON_TIME)).any():
        discs = Discs._make(old[name] for name in Discs._fields)
        move = to_own_plane(model.projection, discs.origin, place) - discs.origin
        truth = (discs.origin + move / np.maximum(steps, 1)[:, None])[:, None]  # after one step
        surprise[moved] = surprises(discs, old["past"], truth, old.get("site_speed"))[moved, 0]

    # The others' forecasts wait, as do those of agents who are briefly away.
    stays, waiting = forecast.issued[0] - kept["time"] < LONGEST_GAP * forecast.step, known & ~moved
    stays[row[known]] = waiting[known]
    if stays.any():
        surprise[waiting] = old["surprise"][waiting]
        new = joined(taken(new, ~waiting), taken(kept, stays))
    return surprise, taken(new, new["track"].argsort())
