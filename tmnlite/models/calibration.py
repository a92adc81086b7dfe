"""Split conformal prediction: the score that a given share of earlier outcomes stayed under.

A `Calibrator` takes outcomes from the model's file, from a history, and from the data as it comes.
The file holds no tracks, only these arrays of `model.calibration`:

    scores       (1 + most_modes, outcomes, horizon) for the one forecast, and each number of modes
    motion       (outcomes, D) see `Discs.motion`
    usual_error  (lengths, horizon, D - 1) for a model without quantiles: its mean error after 1, 2,
                 4, ... observed steps, and last after all of them
    kalman, fan  the baselines' tuning
"""

import logging
import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.baselines import Tuning
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed, Outcomes, Paths
from tmnlite.errors import InputError, log
from tmnlite.models.base import Model
from tmnlite.models.regions import HEADROOM, ROUNDING, Discs, squared_lengths
from tmnlite.settings import number

KEPT = 512, 2048  # the latest outcomes alone set a threshold: at least and at most so many,
MISSES = 50  # and within those, enough to have about so many beyond it
REFRESH = 10  # sorting is dear, so a threshold waits for one new outcome in so many
SAVED = 1024  # the latest outcomes, in a model's file
BANDS, BAND_MISSES = 3, 12  # each band of speed has its own threshold once so many misses are due
UNSEEN = 20  # the next agent may be faster than the fastest of n, by a factor of 1 + UNSEEN / n
FLATTEST = 1e-3  # the least usual error in height, over that along the ground


def quantile(scores: Array, level: float) -> Array:
    """(horizon,) of each step's n scores, the ⌈level (n + 1)⌉th smallest. NaN if n is too few.

    A new score that comes about as they did is as likely to fall at any of the n + 1 ranks. So it
    is at most this one with a probability of at least `level`. A NaN is no score.
    """
    ranked = np.sort(np.vstack([scores, scores.shape[1] * [np.nan]]).T)  # NaNs go last
    rank = np.ceil(level * (np.sum(~np.isnan(ranked), axis=1) + 1) - 1e-9).astype(int)
    return ranked[np.arange(len(ranked)), rank - 1]


class Calibrator:
    """One forecaster's thresholds at one level, as they move with the outcomes that arrive."""

    def __init__(self, level: float, horizon: int, dimensions: int, guess: bool = False) -> None:
        """With `guess`, the model's own quantiles serve until there are enough outcomes."""
        self.level, self.guess = level, -math.log1p(-level) if guess else np.nan
        self.kept = int(np.clip(MISSES / (1 - level), *KEPT))
        self.scores = np.empty((0, horizon))  # NaN at the steps that were not measured
        self.motion = np.empty((0, dimensions))
        self.due = np.empty(0)  # the moment from which each outcome is known
        self.unit = 0.0  # the site's speed at the first outcome; see `_in_one_unit`
        self._use(0)

    def update(self, discs: Discs, truth: Array, due: Array | None = None) -> None:
        """Take outcomes: at once, or from the moments `due`, which never go back."""
        self.unit = self.unit or next((speed for speed in discs.tail[:, 0, 0] if speed > 0), 0.0)
        self.add(self._in_one_unit(discs).scores(truth), discs.motion(truth), due)

    def add(self, scores: Array, motion: Array, due: Array | None = None) -> None:
        """The same, for outcomes that are scored already."""
        self.scores = np.concatenate([self.scores, scores])
        self.motion = np.concatenate([self.motion, motion])
        self.due = np.append(self.due, np.zeros(len(scores)) if due is None else due)
        if due is None:
            self.settle()

    def settle(self) -> None:
        """Take all the outcomes so far as known."""
        self.due[:] = -np.inf
        self._use(len(self.due))

    def radii(self, discs: Discs, moments: Array) -> Array:
        """`discs.radii`, each from the outcomes known at its moment. Moments never go back."""
        threshold, longest = np.empty(discs.tail.shape[:2]), np.empty_like(discs.longest)
        first = 0
        while True:
            refresh = self.due[self.used + self.used // REFRESH :][:1]
            stop = np.searchsorted(moments, refresh[0]) if len(refresh) else len(moments)
            band = np.searchsorted(self.edges, discs.speed[first:stop])
            threshold[first:stop], longest[first:stop] = self.thresholds[band], self.longest
            if stop == len(moments):
                return self._in_one_unit(discs).radii(threshold, longest)
            self._use(int(np.searchsorted(self.due, moments[stop], "right")))
            first = stop

    def _in_one_unit(self, discs: Discs) -> Discs:
        """With the same tail at every site. Else a start in a car park would inflate a motorway."""
        if not (self.unit and discs.quantiles.size):
            return discs
        speed = discs.tail[:, :1, :1]
        return discs._replace(tail=discs.tail * self.unit / np.where(speed > 0, speed, np.inf))

    def _use(self, count: int) -> None:
        """Set the thresholds from the latest of the first `count` outcomes, and drop the older."""
        old = max(count - self.kept, 0)
        self.scores, self.motion, self.due = self.scores[old:], self.motion[old:], self.due[old:]
        self.used = n = count - old
        scores, speed = self.scores[:n], self.motion[:n, 0]
        pooled = quantile(scores, self.level)
        self.calibrated = not np.isnan(pooled).any()
        self.longest: Array | float = np.inf
        if not np.isnan(pooled).all():
            self.longest = self.motion[:n, 1:].max(axis=0) * (1 + UNSEEN / n)

        # One threshold for all would hold the moored more often than those under way.
        self.edges = np.sort(speed)[n * np.arange(1, BANDS if n else 1) // BANDS]
        self.thresholds = np.tile(np.where(np.isnan(pooled), self.guess, pooled), (BANDS, 1))
        enough = np.sum(~np.isnan(scores), axis=0) * (1 - self.level) >= BAND_MISSES
        if enough.any():
            band = np.searchsorted(self.edges, speed)
            level = 1 - (1 - self.level) * (n + 1) / (n + BANDS)  # edges use up outcomes too
            for place, threshold in enumerate(self.thresholds):
                own = quantile(scores[band == place], level)
                np.copyto(threshold, own, where=enough & ~np.isnan(own))

    def state(self) -> dict[str, Array]:
        """For a stream, whose outcomes are all due already."""
        return {name: np.asarray(vars(self)[name]) for name in ("scores", "motion", "used", "unit")}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.scores = state["scores"].reshape(-1, self.scores.shape[1])
        self.motion = state["motion"].reshape(len(self.scores), self.motion.shape[1])
        self.due, self.unit = np.zeros(len(self.scores)), float(state["unit"])
        self._use(min(int(state["used"]), len(self.scores)))


def too_few_outcomes(model: Model, level: float) -> InputError:
    fewest = math.ceil(level / (1 - level) - 1e-9)
    return InputError(
        f"this model has no calibration for a level of {level:g}, and the data has too few earlier "
        f"outcomes to make one: it takes {fewest} separate windows of "
        f"{model.observe + model.horizon} steps; give earlier tracks as history, lower the level, "
        "or train again with more validation data"
    )


# A model's discs


def check_request(model: Model, modes: Any, level: Any) -> tuple[int | None, float | None]:
    """`modes` and `level` as numbers, if the model can give them."""
    if modes is not None:
        if not model.most_modes and number("modes", modes, int, 1, math.inf) > 1:
            instead = "draw samples instead" if model.stochastic else "leave modes out"
            raise InputError(f"{model.name} has only one mode; {instead}, or use precedent")
        modes = number("modes", modes, int, 1, model.most_modes or 1)
    return modes, None if level is None else number("level", level, float, 0.001, 0.999)


def discs_of(model: Model, paths: Paths, observed: Observed, modes: int | None = None) -> Discs:
    """The discs around a model's one forecast, or around so many of its futures."""
    usual = np.ones(1)
    if "usual_error" in model.calibration:
        shape = (model.observe - 1).bit_length() + 1, model.horizon, model.dimensions - 1
        usual = _saved(model, "usual_error", shape)[_doublings(observed.length, model.observe)]
    discs = Discs.around(paths, observed, usual)
    return discs.of_modes(paths, modes) if modes and paths.modes is not None else discs


def usual_error(pieces: Iterable[Outcomes], observe: int) -> Array:
    """(lengths, horizon, D - 1) the mean error after 1, 2, 4, ... observed steps, and after all."""
    total, count = np.zeros((2, 1))
    for _, observed, forecast, truth, measured in pieces:
        row = _doublings(observed.length, observe)
        counted = (row[:, None] == np.arange((observe - 1).bit_length() + 1))[..., None]
        counted = counted & measured[:, None]  # (n, lengths, horizon)
        error = np.sqrt(squared_lengths(forecast.position - truth.position))
        total = total + np.einsum("nlt,nta->lta", counted, error)
        count = count + counted.sum(axis=0)[..., None]
    usual = total / np.maximum(count, 1)
    usual = np.maximum.accumulate(usual[::-1])[::-1]  # seeing less is never better
    usual = np.maximum.accumulate(usual, axis=1)  # and nor is looking further
    return np.maximum(usual, FLATTEST * usual[..., :1]) if usual[..., 0].all() else usual * 0 + 1


def _doublings(length: Array, observe: int) -> Array:
    """The row of `usual_error` for agents who were seen for so many steps."""
    return np.where(length < observe, np.log2(length).astype(int), (observe - 1).bit_length())


# Gathering outcomes


def known_truth(outcomes: Outcomes) -> Array:
    """(n, horizon, D) with NaN at the steps that were not measured."""
    return np.where(outcomes.measured[..., None], outcomes.truth.position, np.nan)


def apart(grid: Grid, rows: Array, observe: int, horizon: int) -> Array:
    """Which of `rows`, a mask, are their track's first in each horizon.

    Windows whose futures overlap are nearly the same outcome, and would count as several.
    """
    first = grid.start[grid.track[rows]] + observe - 1
    mask = np.zeros(len(rows), bool)
    mask[np.unique(rows - (rows - first) % horizon, return_index=True)[1]] = True
    return mask


def separate_windows(model: Model, grid: Grid) -> Array:
    rows = grid.windows_in_view(model.observe, model.horizon)
    return rows[apart(grid, rows, model.observe, model.horizon)]


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back this thread's notices, about work that the user did not ask for."""
    thread = threading.get_ident()

    def wanted(notice: logging.LogRecord) -> bool:
        return notice.thread != thread or notice.module == "jit"

    log.addFilter(wanted)
    try:
        yield
    finally:
        log.removeFilter(wanted)


@quietly()
def learn(calibrator: Calibrator, model: Model, modes: int | None, grid: Grid) -> None:
    """Give it a sample of the outcomes in `grid`, each due once its last step has come."""
    for one in model.backtest(grid, model.some_of(grid, separate_windows(model, grid))):
        discs = discs_of(model, one.forecast, one.observed, modes)
        calibrator.update(discs, known_truth(one), grid.moment[one.rows] + model.horizon)


@quietly()
def calibrator_of(model: Model, modes: int | None, level: float) -> Calibrator:
    """One that has the model's saved outcomes and, if those are too few, the history's."""
    calibrator = Calibrator(level, model.horizon, model.dimensions, guess=model.most_modes > 0)
    if "scores" in model.calibration:
        scores, motion = _saved_outcomes(model)
        calibrator.add(scores[modes if modes and model.most_modes else 0], motion)
    if model.history_grid and not calibrator.calibrated:
        learn(calibrator, model.with_history("none"), modes, model.history_grid)
        calibrator.settle()
    return calibrator


def radii_at(
    model: Model, modes: int | None, level: float, discs: Discs, grid: Grid, rows: Array
) -> Array:
    """The radii of the forecasts issued at `rows`, from all the outcomes before each."""
    calibrator = calibrator_of(model, modes, level)
    learn(calibrator, model, modes, grid)
    radii = calibrator.radii(discs, grid.moment[rows])
    if np.isnan(radii).all() and not model.most_modes:
        raise too_few_outcomes(model, level)
    if unknown := np.isnan(radii).any(axis=(1, 2, 3)).sum():
        log.warning(f"{unknown:,} agents lack a radius: too little was seen before them")
    elif not calibrator.calibrated:
        log.warning("too few earlier outcomes to calibrate on: the regions are the model's guess")
    return radii


def fixed_radii(one: Outcomes, level: float) -> Array:
    """(horizon, D - 1) the one disc at each step that a baseline's outcomes call for."""
    usual = usual_error([one], one.observed.position.shape[1])[-1]
    scores = Discs.around(one.forecast, one.observed, usual).scores(known_truth(one))
    threshold = quantile(scores, level)[:, None]
    return ROUNDING * threshold * usual * HEADROOM[: usual.shape[1]]


# What the model's file holds


@quietly()
def calibrate(model: Model, training: Grid, held_out: Grid | None) -> dict[str, Array]:
    """Add the outcomes of data that was not trained on to `model.calibration`, and return that.

    Whatever else it lacks is tuned on the training data.
    """
    saved = model.calibration = dict(model.calibration)  # a copy of the model may share the old
    if "kalman" not in saved:
        _, noise, fan = Tuning.on(training, model.observe, model.horizon, model.smoothing)
        saved |= {"kalman": noise, "fan": np.column_stack([fan.real, fan.imag])}
    if not (model.most_modes or "usual_error" in saved):
        rows = training.windows_in_view(1, model.horizon)
        length = rows - training.start[training.track[rows]] + 1
        whole, doubled = length >= model.observe, np.log2(length) % 1 == 0
        some = [model.some_of(training, rows[kind]) for kind in (whole, doubled & ~whole)]
        rows = rows[np.isin(rows, np.concatenate(some))]
        saved["usual_error"] = usual_error(model.backtest(training, rows), model.observe)
    if held_out is None or not len(rows := separate_windows(model, held_out)):
        return saved

    parts = [_saved_outcomes(model)] if "scores" in saved else []
    for one in model.backtest(held_out, model.some_of(held_out, rows)):
        discs = [
            discs_of(model, one.forecast, one.observed, K) for K in range(model.most_modes + 1)
        ]
        truth = known_truth(one)
        parts.append((np.array([own.scores(truth) for own in discs]), discs[0].motion(truth)))
    for name, pieces in zip(["scores", "motion"], zip(*parts, strict=True), strict=True):
        saved[name] = np.concatenate(pieces, axis=-2, dtype=np.float32)[..., -SAVED:, :]
    return saved


def _saved_outcomes(model: Model) -> tuple[Array, Array]:
    motion = _saved(model, "motion", (None, model.dimensions))
    return _saved(model, "scores", (model.most_modes + 1, len(motion), model.horizon)), motion


def saved_tuning(model: Model) -> Tuning:
    noise, fan = _saved(model, "kalman", (model.dimensions,)), _saved(model, "fan", (None, 2))
    return Tuning(model.smoothing, noise, fan @ [1, 1j])


def _saved(model: Model, name: str, shape: tuple[int | None, ...]) -> Array:
    try:
        return shaped(name, model.calibration[name], shape, np.float64)
    except (KeyError, ValueError):
        raise InputError(f"the model file is damaged: its calibration's {name} is wrong") from None
