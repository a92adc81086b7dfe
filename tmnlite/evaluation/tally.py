"""Everything that `evaluate` counts, for the model and each baseline, a chunk at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.backtest import Outcomes
from tmnlite.data.baselines import Tuning, velocity_of_a_step
from tmnlite.data.forecast import Forecast
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Paths
from tmnlite.evaluation.coverage import Coverage
from tmnlite.evaluation.intervals import intervals
from tmnlite.evaluation.metrics import Errors, best_of, mean
from tmnlite.models import calibration, regions
from tmnlite.models.base import Model
from tmnlite.models.modes import Modes
from tmnlite.models.prediction import labelled, with_modes

EXAMPLES = 6
MODEL = "model"
RULE = "chosen for each agent, and for ADE and FDE apart"


class Tally:
    def __init__(
        self,
        model: Model,
        tuning: Tuning,
        grid: Grid,
        rows: Array,  # (windows,) in order of moment
        complete: Array,  # (windows,) whether all its steps were measured
        group: Array,  # (windows,) from 0
        modes: int | None,
        samples: int | None,
    ) -> None:
        self.model, self.tuning, self.grid = model, tuning, grid
        self.rows, self.group, self.modes, self.k = rows, group, modes, modes or samples
        self.complete, self.track, self.done = complete, grid.track[rows], 0
        self.baselines = tuning.baselines(grid, model.observe, model.horizon)
        self.names = [MODEL, *self.baselines]
        shape = model.horizon, model.dimensions, velocity_of_a_step(grid), group.max() + 1
        self.errors = [Errors(*shape) for _ in self.names]
        self.coverage: list[Coverage] = []

        # For each window
        self.ade_fde = np.empty((2, len(self.names), len(rows)))
        self.best = np.full((2, 2, len(rows) if self.k else 0), np.inf)  # the model's; the fan's
        self.surprise: list[Array] = []

        spread = (np.arange(EXAMPLES) + 0.5) / EXAMPLES * complete.sum()
        self.shown = np.flatnonzero(complete)[np.unique(spread.astype(int))]
        self.shown_paths: list[Paths] = []
        self.shown_thresholds: list[Array] = []

    def with_regions(self, level: float, history: Tracks | None) -> None:
        """Score regions too. Those with no saved thresholds learn them from earlier outcomes."""
        model, grid = self.model, self.grid
        lines = calibration.baseline_thresholds(model, self.tuning, grid, level, history)
        own = calibration.model_thresholds(model, self.modes, level, history)
        rows = self.rows[self.complete]
        apart = calibration.apart(grid, rows, model.horizon)
        windows = self.group[self.complete], grid.moment[rows], apart, self.group.max() + 1
        self.coverage = [Coverage(thresholds, *windows) for thresholds in (own, *lines.values())]

    def add(self, outcomes: Outcomes) -> None:
        """Take the model's outcomes for the next windows."""
        _, observed, paths, truth, _ = outcomes
        part = slice(self.done, self.done + len(outcomes.rows))
        self.done = part.stop
        everyone = [outcomes, *(line.instead(outcomes) for line in self.baselines.values())]
        for place, (errors, own) in enumerate(zip(self.errors, everyone, strict=True)):
            self.ade_fde[:, place, part] = errors.add(own, self.group[part])

        shown = self.shown[(self.shown >= part.start) & (self.shown < part.stop)] - part.start
        if len(shown):
            self.shown_paths.append(paths.of(shown))
        if paths.spread is not None:
            self.surprise.append(_surprise(paths, truth.position))
        if self.k:
            fan = self.tuning.fanned(self.baselines["kalman"], observed, self.k)
            self.best[1, :, part] = best_of(fan, truth.position)
        if self.modes or self.coverage:
            futures = calibration.futures(self.model, paths, self.modes)
        if self.modes:
            self.best[0, :, part] = best_of(futures.centre, truth.position)
        if self.coverage and (whole := self.complete[part]).any():
            before = np.count_nonzero(self.complete[: part.start])
            part, true = slice(before, before + whole.sum()), truth.position[whole]
            threshold = self.coverage[0].add(part, futures.of(whole), true)
            self.shown_thresholds.append(threshold[np.cumsum(whole)[shown] - 1])
            for coverage, line in zip(self.coverage[1:], everyone[1:], strict=True):
                coverage.add(part, Modes.single(line.forecast).of(whole), true)

    def add_sample(self, pieces: Iterable[Outcomes]) -> None:
        """Take one sampled future of every complete window."""
        errors = [best_of(one.forecast.position[:, None], one.truth.position) for one in pieces]
        best = self.best[0]
        best[:, self.complete] = np.minimum(best[:, self.complete], np.hstack(errors))

    def scores(self, windows: Array, groups: slice) -> dict[str, Any]:
        """The scores of these windows, which make up these groups."""
        windows = windows[self.complete[windows]]
        ade, track = self.ade_fde[0].take(windows, axis=1), self.track[windows]
        parts = [errors.means(groups) for errors in self.errors]
        for one, own, interval in zip(parts, ade, intervals(ade, track), strict=True):
            one.update(median_ade=float(np.median(own)) if len(own) else None)
            one.update(ade_interval=interval)
        for one, coverage in zip(parts, self.coverage, strict=False):
            one["region"] = coverage.means(groups)

        baselines = dict(zip(self.names[1:], parts[1:], strict=True))
        baselines["smoothed_velocity"]["span"] = self.tuning.span
        tracks = len(pd.unique(track))
        scores = {"windows": len(track), "tracks": tracks, **parts[0], "baselines": baselines}
        if self.k:
            best = mean(self.best[..., windows].sum(axis=2), len(windows))
            own, fan = ({"ade": ade, "fde": fde} for ade, fde in best)
            fan = {"k": min(self.k, len(self.tuning.fan)), **fan}
            scores["best_of_k"] = {"k": self.k, "rule": RULE, **own, "velocity_fan": fan}
        return scores

    def columns(self) -> dict[str, Array]:
        """Each complete window's own scores."""
        columns = {"ade": self.ade_fde[0, 0], "fde": self.ade_fde[1, 0]}
        if self.surprise:
            columns["surprise"] = np.concatenate(self.surprise)
        if self.k:
            columns |= {"best_ade": self.best[0, 0], "best_fde": self.best[0, 1]}
        columns |= {f"{n}_ade": self.ade_fde[0, i] for i, n in enumerate(self.names) if i}
        covered = {"covered": self.coverage[0].covered} if self.coverage else {}
        return {name: column[self.complete] for name, column in columns.items()} | covered

    def examples(self) -> Forecast:
        """A few of the forecasts scored, evenly spread."""
        paths = Paths.joined(self.shown_paths)
        forecast = labelled(self.grid, self.rows[self.shown], self.model.observe, paths)
        futures = calibration.futures(self.model, paths, self.modes)
        if not self.coverage:
            return with_modes(forecast, futures, self.modes)
        level, threshold = self.coverage[0].thresholds.level, np.concatenate(self.shown_thresholds)
        return with_modes(forecast, futures, self.modes, level, threshold)


def _surprise(paths: Paths, truth: Array) -> Array:
    """At each quarter of the horizon, which tells nearly as much as every step."""
    steps = slice(None, None, -max(truth.shape[1] // 4, 1))
    centre, spread, probability = Modes.every(paths)
    return regions.surprise(
        Modes(centre[:, :, steps], spread[:, :, steps], probability), truth[:, steps]
    )
