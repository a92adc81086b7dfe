"""Conformal thresholds: the score that a given share of earlier truths stayed under.

`fit` keeps a table of them from its held-out data, in `model.calibration`:

    NAME/thresholds   (LEVELS, horizon, columns); NAME is a baseline, or the number of modes
    NAME/outcomes     how many outcomes they rest on
    widening          (lengths, horizon, D - 1), for a model with no spreads: how much further off
                      it is after only 1, 2, 4, ... observed steps
    kalman, fan, pace   the baselines, as tuned on the training data

Where there is no table, `Thresholds` learns from the outcomes so far.
"""

import logging
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.backtest import backtest
from tmnlite.data.baselines import Tuning
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Paths
from tmnlite.errors import InputError
from tmnlite.models import regions
from tmnlite.models.base import Model
from tmnlite.models.inputs import as_history
from tmnlite.models.modes import Chooser, Modes, squared_lengths
from tmnlite.settings import number

LOGITS = np.arange(-7, 8.1, 0.5)  # of the table's levels, which run from 0.001 to 0.9997
LEVELS = 1 / (1 + np.exp(-LOGITS))
HEIGHT_SHARE = 0.2  # of a single disc's misses in 3D
KEPT = 2048  # the latest outcomes, which alone set a threshold
# A quantile is as good as the number of outcomes beyond it. So many outweigh each starting point:
SPREADS_WORTH, HISTORY_WORTH, TABLE_WORTH = 5, 10, 30
FORECASTS = 1024  # spent on gathering outcomes
FORECAST_STEPS = 40_000  # or up to twice as many in `fit`, if they have no more steps than this


def check_request(model: Model, modes: Any, level: Any) -> tuple[int | None, float | None]:
    """`modes` and `level` as numbers, if the model can give them."""
    if modes is not None:
        if not model.most_modes and number("modes", modes, int, 1, math.inf) > 1:
            instead = "draw samples instead" if model.stochastic else "leave modes out"
            raise InputError(f"{model.name} has only one mode; {instead}, or use precedent")
        modes = number("modes", modes, int, 1, model.most_modes or 1)
    return modes, None if level is None else number("level", level, float, 0.001, 0.999)


def futures(model: Model, paths: Paths, modes: int | None, length: Array | None = None) -> Modes:
    """What the discs are drawn around. `length` is how many steps of each agent were seen."""
    if modes and paths.modes is not None:
        return Chooser(paths).choose(modes)
    if paths.spread is None and length is not None and "widening" in model.calibration:
        widening = _saved(model, "widening", (_lengths(model), model.horizon, model.dimensions - 1))
        row = np.log2(length).astype(int)
        short = (length < model.observe)[:, None, None]
        paths = paths._replace(spread=np.where(short, widening.take(row, 0, mode="clip"), 1))
    return Modes.single(paths)


# From scores to thresholds


def fewest_outcomes(level: float) -> int:
    """Below this, not even the highest score is high enough."""
    return math.ceil(level / (1 - level) - 1e-9)


def quantiles(scores: Array, levels: Sequence[float] | Array, n: int) -> Array:
    """(levels, horizon, columns) thresholds, each of which a new outcome stays under that often.

    The scores may overlap, and so be worth only `n` separate ones.
    """

    def ranked(values: Array, shares: Any) -> Array:  # of n, the ⌈share (n + 1)⌉th smallest
        rank = np.ceil(np.asarray(shares) * (n + 1) * len(values) / n - 1e-9).astype(int)
        return np.sort(values.T.copy())[..., rank.clip(1, len(values)) - 1].T

    if scores.shape[2] == 1:
        return ranked(scores[..., 0], levels)[..., None]
    ground, height = scores[..., 0], scores[..., 1]
    heights = ranked(height, 1 - HEIGHT_SHARE * (1 - np.asarray(levels)))
    radii = [
        ranked(np.where(height <= limit, ground, ground.max(axis=0)), level)
        for level, limit in zip(levels, heights, strict=True)
    ]
    return np.stack([radii, heights], axis=-1)


class Thresholds:
    """One forecaster's threshold at one level, as it moves with the outcomes that arrive.

    It starts from the model's table or, failing that, from its spreads; with neither it is NaN
    until there are enough outcomes.
    """

    def __init__(self, model: Model, name: str | int, level: float, use_table: bool = True) -> None:
        """`name` is a baseline's, or the model's number of modes: 0 for its one forecast."""
        own, self.level = isinstance(name, int), level
        self.shape = (model.horizon, 1 if own and name not in (0, 1) else model.dimensions - 1)
        self.first, self.worth, self.saved = np.full(self.shape, np.nan), SPREADS_WORTH, False
        outcomes = (
            _saved(model, f"{name}/outcomes", ()) if f"{name}/outcomes" in model.calibration else 0
        )
        if use_table and outcomes >= fewest_outcomes(level):
            table = _saved(model, f"{name}/thresholds", (len(LEVELS), *self.shape))
            place = np.interp(math.log(level / (1 - level)), LOGITS, np.arange(len(LOGITS)))
            below, above = table[int(place) : int(place) + 2]
            self.first = below + place % 1 * (above - below)
            self.worth, self.saved = TABLE_WORTH, True
        elif own and model.most_modes:
            self.first = regions.threshold_of_spreads(level, *self.shape)
        self._clear()

    def _clear(self) -> None:
        self.scores = np.empty((0, *self.shape))
        self.due = np.empty(0)  # the moment from which each outcome is known
        self.forgotten = 0  # outcomes before the first of `scores`
        self._latest = 0, self.first  # the number of outcomes last used, and their threshold

    @property
    def guessing(self) -> bool:
        """Whether the latest threshold rests on no outcomes at all."""
        return self.worth == SPREADS_WORTH and self._latest[0] == 0

    def add(self, scores: Array, due: Any = -np.inf) -> None:
        """Take outcomes, in the order in which they become known."""
        self.scores = np.concatenate([self.scores, scores])
        self.due = np.append(self.due, np.broadcast_to(due, len(scores)))

    def settle(self) -> None:
        """The outcomes so far were a history. If there are enough, they make a new start."""
        self.due[:] = -np.inf
        if self._beyond(len(self.due)) >= HISTORY_WORTH:
            self.first, self.worth = self._after(len(self.due)), HISTORY_WORTH
            self._clear()

    def at(self, moments: Array) -> Array:
        """(n, horizon, columns) from the outcomes known at each moment. Moments never go back."""
        known = self.forgotten + np.searchsorted(self.due, moments, "right")
        # Sorting is dear, so it waits until there are a tenth more outcomes, or 128 more.
        known -= known % 2 ** (np.log2(known + 1).astype(int) - 3).clip(0, 7)
        counts, which = np.unique(known, return_inverse=True)
        thresholds = np.array([self._after(count) for count in counts]).reshape(-1, *self.shape)
        if (old := self._latest[0] - KEPT - self.forgotten) > 0:
            self.scores, self.due = self.scores[old:], self.due[old:]
            self.forgotten += old
        return thresholds[which]

    def _after(self, count: int) -> Array:
        if count != self._latest[0] and count >= fewest_outcomes(self.level):
            stop = count - self.forgotten
            scores = self.scores[max(stop - KEPT, 0) : stop]
            found = quantiles(scores, [self.level], len(scores))[0]
            trust = self._beyond(len(scores)) / self.worth
            if trust < 1 and not np.isnan(self.first).any():
                found = self.first + trust * (found - self.first)
            self._latest = count, found
        return self._latest[1]

    def _beyond(self, outcomes: int) -> float:
        return outcomes * min(self.level, 1 - self.level)

    def state(self) -> dict[str, Array]:
        """For a stream, whose outcomes are all known already."""
        counts = np.array([self.worth, self.forgotten])
        return {"first": self.first, "counts": counts, "scores": self.scores}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.first = state["first"].reshape(self.shape)
        self._clear()
        self.worth, self.forgotten = map(int, state["counts"])
        self.add(state["scores"])


def too_few_outcomes(model: Model, level: float) -> InputError:
    return InputError(
        f"this model has no calibration for a level of {level:g}, and the data has too few earlier "
        f"outcomes to make one: it takes {fewest_outcomes(level)} separate windows of "
        f"{model.observe + model.horizon} steps; give earlier tracks as history, lower the level, "
        "or train again with more validation data"
    )


def saved_tuning(model: Model) -> Tuning:
    lines = max(np.size(model.calibration.get("fan", 0)) // 2, 1)
    noise, fan = _saved(model, "kalman", (model.dimensions,)), _saved(model, "fan", (lines, 2))
    return Tuning(model.smoothing, noise, fan @ [1, 1j])


def _saved(model: Model, name: str, shape: tuple[int, ...]) -> Array:
    array = model.calibration.get(name, np.empty(0))
    if array.shape != shape or array.dtype.kind != "f" or not np.isfinite(array).all():
        raise InputError(f"the model file is damaged: its calibration's {name} is wrong")
    return array.astype(np.float64)


# Gathering outcomes


def apart(grid: Grid, rows: Array, horizon: int) -> Array:
    """Which of `rows`, a mask, are their track's first in each half horizon.

    Windows that overlap by more are nearly the same outcome, and would count as several.
    """
    period = grid.moment[rows] // max(horizon // 2, 1)
    mask = np.zeros(len(rows), bool)
    mask[np.unique(period * len(grid.agent) + grid.track[rows], return_index=True)[1]] = True
    return mask


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back this thread's notices, about work that the user did not ask for."""
    thread, log = threading.get_ident(), logging.getLogger("tmnlite")

    def wanted(notice: logging.LogRecord) -> bool:
        return notice.thread != thread or notice.module == "jit"

    log.addFilter(wanted)
    try:
        yield
    finally:
        log.removeFilter(wanted)


def _separate_windows(model: Model, grid: Grid) -> Array:
    rows = grid.windows(model.observe, model.horizon)
    return rows[apart(grid, rows, model.horizon)]


def _outcomes(
    model: Model, grid: Grid, rows: Array, history: Tracks | None
) -> Iterator[tuple[Array, Paths, Array]]:
    """Rows, their forecasts and their truth, a chunk at a time."""
    for one in backtest(model, grid, rows, history):
        yield one.rows, one.forecast, one.truth.position


@quietly()
def learn(
    thresholds: Thresholds, model: Model, modes: int | None, grid: Grid, history: Tracks | None
) -> None:
    """Add a sample of the outcomes in `grid`, each known once its last step has come."""
    rows = model.some_of(grid, _separate_windows(model, grid), FORECASTS)
    for chunk, paths, truth in _outcomes(model, grid, rows, history):
        due = grid.moment[chunk] + model.horizon
        thresholds.add(regions.scores(futures(model, paths, modes), truth), due)


@quietly()
def model_thresholds(
    model: Model, modes: int | None, level: float, history: Tracks | None
) -> Thresholds:
    """The model's thresholds. If none were saved, they start from the outcomes in `history`."""
    thresholds = Thresholds(model, modes if modes and model.most_modes else 0, level)
    if history and not thresholds.saved:
        learn(thresholds, model, modes, model.grid(history), as_history("none", model))
        thresholds.settle()
    return thresholds


@quietly()
def baseline_thresholds(
    model: Model, tuning: Tuning, grid: Grid, level: float, history: Tracks | None
) -> dict[str, Thresholds]:
    """The same for each baseline, from the history or else from a sample of the scored data."""
    past, thresholds = model.grid(history) if history else grid, {}
    rows = _separate_windows(model, past)
    for name, line in tuning.baselines(grid, model.observe, model.horizon).items():
        thresholds[name] = Thresholds(model, name, level, False)
        for one in backtest(line, past, rows[:: len(rows) // KEPT + 1]):
            thresholds[name].add(regions.scores(Modes.single(one.forecast), one.truth.position))
        thresholds[name].settle()
    return thresholds


# What `fit` saves


@quietly()
def calibrate(model: Model, training: Grid, held_out: Grid | None) -> dict[str, Array]:
    """Baselines tuned on the training data, and thresholds from data that was not trained on."""
    baselines = Tuning.on(training, model.observe, model.horizon, model.smoothing)
    fan = np.column_stack([baselines.fan.real, baselines.fan.imag])
    saved = {"kalman": baselines.noise, "fan": fan}
    if held_out is None or not len(rows := held_out.windows(model.observe, model.horizon)):
        return saved

    forecasts = int(np.clip(FORECAST_STEPS // model.horizon, FORECASTS, 2 * FORECASTS))
    rows = model.some_of(held_out, rows, forecasts)
    parts: dict[int, list[Array]] = {K: [] for K in range(model.most_modes + 1)}
    for _, paths, truth in _outcomes(model, held_out, rows, None):
        parts[0].append(regions.scores(Modes.single(paths), truth))
        if model.most_modes:
            chooser = Chooser(paths)
            for K in range(1, model.most_modes + 1):
                parts[K].append(regions.scores(chooser.choose(K), truth))
    scores = {str(K): np.concatenate(part) for K, part in parts.items()}

    outcomes = np.array(apart(held_out, rows, model.horizon).sum(), float)
    for name, one in scores.items():
        if np.isfinite(table := quantiles(one, LEVELS, int(outcomes)).astype(np.float32)).all():
            saved |= {f"{name}/thresholds": table, f"{name}/outcomes": outcomes}
    if paths.spread is None and "0/thresholds" in saved and model.observe > 1:
        saved["widening"] = _widening(model, held_out, scores["0"].mean(axis=0))
    return saved


def _lengths(model: Model) -> int:
    """How many of 1, 2, 4, ... are less than `observe`."""
    return (model.observe - 1).bit_length()


def _widening(model: Model, grid: Grid, usual: Array) -> Array:
    """The mean error after 1, 2, 4, ... observed steps, over the `usual` one after all of them."""

    def length(rows: Array) -> Array:
        return rows - grid.start[grid.track[rows]] + 1

    rows = grid.windows(1, model.horizon)
    rows = rows[np.isin(length(rows), 2 ** np.arange(_lengths(model)))]
    total, count = np.zeros((_lengths(model), *usual.shape)), np.zeros(_lengths(model))
    for chunk, paths, truth in _outcomes(model, grid, model.some_of(grid, rows, FORECASTS), None):
        row = np.log2(length(chunk)).astype(int)
        np.add.at(total, row, np.sqrt(squared_lengths(paths.position - truth)))
        np.add.at(count, row, 1)
    expected = count[:, None, None] * usual
    ratio = np.divide(total, expected, out=np.ones_like(total), where=expected > 0)
    return np.maximum.accumulate(np.fmax(ratio, 1)[::-1])[::-1]  # seeing less is never better
