"""Everything that `evaluate` counts, for the model and each baseline, a chunk at a time."""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.baselines import Baselines, names_on, velocity_of_a_step
from tmnlite.data.forecast import Forecast
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Paths
from tmnlite.evaluation.coverage import Coverage
from tmnlite.evaluation.intervals import intervals
from tmnlite.evaluation.metrics import Errors, best_of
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
        baselines: Baselines,
        grid: Grid,
        rows: Array,  # (windows,) in order of moment
        group: Array,  # (windows,) from 0
        modes: int | None,
        samples: int | None,
    ) -> None:
        self.model, self.baselines, self.grid = model, baselines, grid
        self.rows, self.group, self.modes, self.k = rows, group, modes, modes or samples
        self.track, self.done = grid.track[rows], 0
        self.lines = baselines.on(grid)
        self.names = [MODEL, *names_on(grid)]
        shape = model.horizon, model.dimensions, velocity_of_a_step(grid), group.max() + 1
        self.errors = [Errors(*shape) for _ in self.names]
        self.coverage: list[Coverage] = []

        # For each window
        self.ade_fde = np.empty((2, len(self.names), len(rows)))
        self.best = np.full((2, 2, len(rows) if self.k else 0), np.inf)  # the model's; the fan's
        self.surprise: list[Array] = []

        self.shown = np.unique(((np.arange(EXAMPLES) + 0.5) / EXAMPLES * len(rows)).astype(int))
        self.shown_paths: list[Paths] = []
        self.shown_thresholds: list[Array] = []

    def with_regions(self, level: float, history: Tracks | None) -> None:
        """Score regions too. Those with no saved thresholds learn them from earlier outcomes."""
        model, grid = self.model, self.grid
        lines = calibration.baseline_thresholds(model, self.baselines, grid, level, history)
        own = calibration.model_thresholds(model, self.modes, level, history)
        windows = (
            self.group,
            grid.moment[self.rows],
            calibration.apart(grid, self.rows, model.horizon),
        )
        self.coverage = [Coverage(thresholds, *windows) for thresholds in (own, *lines.values())]

    def add(self, paths: Paths) -> None:
        """Take the model's forecasts for the next windows."""
        model, part = self.model, slice(self.done, self.done + len(paths.position))
        rows, self.done = self.rows[part], part.stop
        observed = self.grid.observed(rows, model.observe)
        truth = self.grid.future(rows, model.horizon)
        forecasts = [paths, *map(Paths, self.lines(observed).values())]
        for place, (errors, forecast) in enumerate(zip(self.errors, forecasts, strict=True)):
            self.ade_fde[:, place, part] = errors.add(observed, forecast, truth, self.group[part])

        shown = self.shown[(self.shown >= part.start) & (self.shown < part.stop)] - part.start
        if len(shown):
            self.shown_paths.append(paths.of(shown))
        if paths.spread is not None:
            self.surprise.append(_surprise(paths, truth.position))
        if self.k:
            self.best[1, :, part] = best_of(self.baselines.fanned(observed, self.k), truth.position)
        if self.modes or self.coverage:
            futures = calibration.futures(model, paths, self.modes)
        if self.modes:
            self.best[0, :, part] = best_of(futures.centre, truth.position)
        if self.coverage:
            self.shown_thresholds.append(self.coverage[0].add(part, futures, truth.position)[shown])
            for coverage, line in zip(self.coverage[1:], forecasts[1:], strict=True):
                coverage.add(part, Modes.single(line), truth.position)

    def add_sample(self, chunks: Any) -> None:
        """Take one sampled future of every window, as (rows, paths) in chunks."""
        errors = [
            best_of(paths.position[:, None], self.grid.future(rows, self.model.horizon).position)
            for rows, paths in chunks
        ]
        self.best[0] = np.minimum(self.best[0], np.hstack(errors))

    def scores(self, windows: Array | slice, groups: slice) -> dict[str, Any]:
        """The scores of these windows, which make up these groups."""
        ade, track = self.ade_fde[0][:, windows], self.track[windows]
        parts = [errors.means(groups) for errors in self.errors]
        medians = np.median(ade, axis=1).tolist()
        for one, median, interval in zip(parts, medians, intervals(ade, track), strict=True):
            one.update(median_ade=median, ade_interval=interval)
        for one, coverage in zip(parts, self.coverage, strict=False):
            one["region"] = coverage.means(groups)

        baselines = dict(zip(self.names[1:], parts[1:], strict=True))
        baselines["smoothed_velocity"]["span"] = self.baselines.span
        tracks = int(np.count_nonzero(np.bincount(track - track.min())))
        scores = {"windows": len(track), "tracks": tracks, **parts[0], "baselines": baselines}
        if self.k:
            own, fan = (
                {"ade": ade, "fde": fde} for ade, fde in self.best[..., windows].mean(2).tolist()
            )
            fan = {"k": min(self.k, len(self.baselines.fan)), **fan}
            scores["best_of_k"] = {"k": self.k, "rule": RULE, **own, "velocity_fan": fan}
        return scores

    def columns(self) -> dict[str, Array]:
        """Each window's own scores."""
        columns = {"ade": self.ade_fde[0, 0], "fde": self.ade_fde[1, 0]}
        if self.surprise:
            columns["surprise"] = np.concatenate(self.surprise)
        if self.coverage:
            columns["covered"] = self.coverage[0].covered
        if self.k:
            columns |= {"best_ade": self.best[0, 0], "best_fde": self.best[0, 1]}
        return columns | {f"{n}_ade": self.ade_fde[0, i] for i, n in enumerate(self.names) if i}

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
