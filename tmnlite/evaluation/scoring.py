"""`evaluate`: forecast every window, and score the model beside the baselines."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.baselines import Tuning, best_smoothing, instead, trial_windows, velocity_units
from tmnlite.data.edges import read_edges
from tmnlite.data.forecast import Forecast
from tmnlite.data.grid import Grid
from tmnlite.data.spec import describe
from tmnlite.data.tracks import Data, as_tracks
from tmnlite.data.windows import Outcomes, Paths
from tmnlite.errors import InputError
from tmnlite.evaluation.metrics import Coverage, Errors, best_of, edge_scores, interval, mean
from tmnlite.evaluation.scores import Scores, Windows
from tmnlite.files import PathLike
from tmnlite.models import calibration
from tmnlite.models.base import Model
from tmnlite.models.forecaster import check_samples, labelled
from tmnlite.models.recording import text
from tmnlite.models.regions import with_modes
from tmnlite.models.watching import surprises
from tmnlite.settings import choice, number

MOST_GROUPS = 10_000
EXAMPLES = 6
RULE = "chosen for each agent, and for ADE and FDE apart"
SETTLING = 2  # steps after a window's last, by which every row behind its truth has come
USUAL = 3  # futures that a surprise is also measured from, so that a second exit is none


def evaluate(
    model: Model,
    tracks: Data,
    *,
    stride: int = 1,
    max_windows: int | None = None,
    history: Data | None = None,
    edges: pd.DataFrame | PathLike | None = None,
    samples: int | None = None,
    threads: int = 1,
    modes: int | None = None,
    level: float | None = None,
    by: str | None = None,
) -> Scores:
    """Score a free rollout from every window of every agent, beside the baselines.

    `in_view` counts each agent at every step at which it was measured. The other errors count
    only complete windows, as the field does.

    stride: take every so many windows of a track.
    max_windows: take at most this many of a track, the earliest.
    history: earlier tracks, which are not scored; "none" starts with an empty memory.
    edges: the true edge table or its file, to score a model's inferred edges.
    samples, modes: K, to report the best of K futures beside the one best guess.
    level: report how often regions of this level held the truth, and their area.
    by: a column, to report the scores for each of its values too.
    """
    samples = check_samples(model, samples)
    modes, level = calibration.check_request(model, modes, level)
    if samples and modes:
        raise InputError("the best of K is taken from samples or from modes; give only one")
    if edges is not None:
        check_infers_edges(model)
        edges = edges if isinstance(edges, pd.DataFrame) else read_edges(edges)
    tracks = as_tracks(tracks)
    name = model.name if model.spec.dimensions else "pretrained"  # which suits any axes
    model = model.bind(describe(tracks)).with_history(history)
    grid = model.grid(tracks)
    rows, complete = windows_to_score(grid, model.observe, model.horizon, stride, max_windows)
    group, values = (np.zeros(len(rows), np.int64), []) if by is None else _groups(grid, rows, by)
    found = {} if edges is None else edge_scores(grid, cast(Any, model).infer_edges(tracks), edges)

    tuning, tuned_on = _tuning(model, grid)
    tally = Tally(model, tuning, grid, rows, complete, group, modes, samples)
    if level:
        tally.add_regions(level)
    for outcomes in model.backtest(grid, rows, None, threads):
        tally.add(outcomes)
    rng = np.random.default_rng(model.seed)
    for _ in range(samples or 0):
        tally.add_sample(model.backtest(grid, rows[complete], rng, threads))

    overall = tally.scores(np.arange(len(rows)), slice(None))
    if level and overall["region"] is None:
        raise calibration.too_few_outcomes(model, level)
    overall["baselines"]["kalman"]["tuned_on"] = tuned_on
    scores = Scores(
        model=name,
        observe=model.observe,
        horizon=model.horizon,
        step=model.step,
        unit="m" if grid.tracks.projection else "data units",
        tracks_without_window=len(grid.agent) - overall["tracks"],
        **overall,
        **found,
    )
    if by is not None:
        members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
        groups = [tally.scores(one, slice(g, g + 1)) for g, one in enumerate(members)]
        scores.update(by=by, groups=dict(zip(values, groups, strict=True)))
    scores.examples, scores.tracks = tally.examples(level), grid.tracks
    scores.each = Windows(grid, rows[complete], tally.columns())
    return scores


def check_infers_edges(model: Model) -> None:
    if not hasattr(model, "infer_edges"):
        raise InputError(
            f"{model.name} infers no edges; leave edges out, or train a model that does, such as "
            "locs"
        )


def windows_to_score(
    grid: Grid, observe: int, horizon: int, stride: int, max_windows: int | None
) -> tuple[Array, Array]:
    """The rows of everyone in view, and which of them are complete. Some must be."""
    stride = number("stride", stride, int, 1, 10**9)
    if max_windows is not None:
        max_windows = number("max windows", max_windows, int, 1, 10**9)
    rows = grid.windows(observe, horizon, stride, max_windows)
    if len(rows) == 0 and stride > 1 and len(grid.windows(observe, horizon)):
        raise InputError(f"nothing to score: a stride of {stride} skips every full window; use 1")
    if len(rows) == 0:
        raise InputError(f"nothing to score: {grid.why_no_windows(observe, horizon)}")
    kind = np.zeros(len(grid), np.int8)
    kind[grid.windows_in_view(observe, horizon, stride, max_windows)] = 1
    kind[rows] = 2
    rows = np.flatnonzero(kind)
    rows = rows[np.argsort(grid.moment[rows], kind="stable")]
    return rows, kind[rows] == 2


def _groups(grid: Grid, rows: Array, by: str) -> tuple[Array, list[str]]:
    """Each window's group, by the column's value at the time of the forecast; and their names."""
    tracks, agent = grid.tracks, grid.agent[grid.track[rows]]
    if choice("column", by, ["scene", "id", *tracks.extra]) in tracks.extra:
        column = grid.extra[by][rows]
    elif by == "scene":
        column = tracks.scene_names[tracks.scene[agent]]
    elif pd.Index(tracks.ids).is_unique:
        column = tracks.ids[agent]
    else:  # an id means another agent in another scene
        both = zip(tracks.scene_names[tracks.scene], tracks.ids, strict=True)
        column = np.array([f"{scene}/{one}" for scene, one in both], object)[agent]
    group, values = pd.factorize(column, sort=True, use_na_sentinel=False)
    if len(values) > MOST_GROUPS:
        raise InputError(
            f"{by} has {len(values):,} values, over the limit of {MOST_GROUPS:,}; write the table "
            "of errors, and group its rows"
        )
    merged, names = pd.factorize(np.array([text(value) for value in values], object))
    return merged[group], list(names)


def _earlier(model: Model, grid: Grid) -> Grid:
    """What the baselines learn from: the history or, as a last resort, the scored data."""
    past = model.history_grid
    return past if past and len(past.windows(model.observe, model.horizon)) else grid


@calibration.quietly()
def _tuning(model: Model, grid: Grid) -> tuple[Tuning, str]:
    """The baselines' tuning, and what it was done on."""
    if "kalman" in model.calibration:
        return calibration.saved_tuning(model), "training data"
    past, shape = _earlier(model, grid), (model.observe, model.horizon)
    # Weights that serve any data bring no span that suits this.
    span = best_smoothing(past, *shape) if model.unit_free else model.smoothing
    return Tuning.on(past, *shape, span), "scored data" if past is grid else "history"


class Tally:
    """Everything that `evaluate` counts. In each list the model comes first, then the baselines."""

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
        self.model, self.tuning, self.grid, self.done = model, tuning, grid, 0
        self.rows, self.complete, self.group = rows, complete, group
        self.modes, self.k = modes, modes or samples
        self.baselines = tuning.baselines(grid, model.observe)
        shape = model.horizon, model.dimensions, velocity_units(grid)[0], group.max() + 1
        self.errors = [Errors(*shape) for _ in range(1 + len(self.baselines))]
        self.coverage: list[Coverage] = []

        # For each window
        self.ade_fde = np.empty((2, len(self.errors), len(rows)))
        self.best = np.full((2, 2, len(rows) if self.k else 0), np.inf)  # the model's; the fan's
        self.speed, self.surprise = np.empty((2, len(rows)))

        evenly = (np.arange(EXAMPLES) + 0.5) / EXAMPLES * complete.sum()
        self.shown = np.isin(rows, rows[complete][evenly.astype(int)])
        self.shown_paths: list[Paths] = []
        self.shown_radii: list[Array] = []

    def add_regions(self, level: float) -> None:
        """Score regions too. The model's follow the outcomes that came before each window."""
        model, past = self.model, _earlier(self.model, self.grid)
        self.calibrator = calibration.calibrator_of(model, self.modes, level)
        self.apart = calibration.apart(self.grid, self.rows, model.observe, model.horizon)
        rows = self.rows if past is self.grid else None
        trial = trial_windows(past, model.observe, model.horizon, rows)
        lines = [instead(baseline, trial) for baseline in self.baselines.values()]
        self.radii = [calibration.fixed_radii(line, level) for line in lines]
        self.coverage = [Coverage(level, model.horizon, self.group) for _ in self.errors]

    def add(self, outcomes: Outcomes) -> None:
        """Take the model's outcomes for the next windows."""
        rows, observed, paths, truth, _ = outcomes
        model, part = self.model, slice(self.done, self.done + len(rows))
        self.done = part.stop
        lines = [instead(baseline, outcomes) for baseline in self.baselines.values()]
        for place, own in enumerate([outcomes, *lines]):
            self.ade_fde[:, place, part] = self.errors[place].add(own, self.group[part])

        if self.modes or self.coverage:
            discs = calibration.discs_of(model, paths, observed, self.modes)
        if self.modes:
            self.best[0, :, part] = best_of(discs.centre, truth.position)
        if self.k:
            fan = self.tuning.fanned(self.baselines["kalman"], observed, model.horizon, self.k)
            self.best[1, :, part] = best_of(fan, truth.position)
        if model.most_modes:
            expected = (calibration.discs_of(model, paths, observed, k) for k in (None, USUAL))
            moves = observed.position, truth.position, paths.site_speed
            scores = np.minimum(*(surprises(one, *moves) for one in expected))
            self.surprise[part] = scores.mean(axis=1)
        if self.shown[part].any():
            self.shown_paths.append(paths.of(self.shown[part]))
        if not self.coverage:
            return

        true, apart = calibration.known_truth(outcomes), self.apart[part]
        moment = self.grid.moment[rows]
        due = moment[apart] + model.horizon + SETTLING
        self.calibrator.update(discs.of(apart), true[apart], due)
        radii = self.calibrator.radii(discs, moment)
        self.coverage[0].add(part, discs.centre, radii, true)
        for coverage, line, fixed in zip(self.coverage[1:], lines, self.radii, strict=True):
            centre = line.forecast.position[:, None]
            coverage.add(part, centre, np.tile(fixed, (len(rows), 1, 1, 1)), true)
        self.shown_radii.append(radii[self.shown[part]])
        moved = observed.position[:, -1] - observed.position[:, 0]
        self.speed[part] = np.linalg.norm(moved[:, :2], axis=1)

    def add_sample(self, pieces: Iterable[Outcomes]) -> None:
        """Take one sampled future of every complete window."""
        errors = [best_of(one.forecast.position[:, None], one.truth.position) for one in pieces]
        best = self.best[0]
        best[:, self.complete] = np.minimum(best[:, self.complete], np.hstack(errors))

    def scores(self, windows: Array, groups: slice) -> dict[str, Any]:
        """The scores of these windows, which make up these groups."""
        complete = windows[self.complete[windows]]
        ade, track = self.ade_fde[0].take(complete, axis=1), self.grid.track[self.rows[complete]]
        parts = [errors.means(groups) for errors in self.errors]
        for one, own in zip(parts, ade, strict=True):
            noise = interval(own, track)
            one["median_ade"] = float(np.median(own)) if len(own) else None
            one["ade_interval"] = noise and [max(noise[0], 0), noise[1]]
        if self.coverage:
            by_speed = windows[np.argsort(self.speed[windows], kind="stable")]
            for one, coverage in zip(parts, self.coverage, strict=True):
                one["region"] = coverage.means(by_speed, groups)

        baselines = dict(zip(self.baselines, parts[1:], strict=True))
        baselines["smoothed_velocity"]["span"] = self.tuning.span
        scores = {"windows": len(track), "tracks": len(pd.unique(track)), **parts[0]}
        if self.k:
            best = mean(self.best[..., complete].sum(axis=2), len(complete))
            own, fan = ({"ade": ade, "fde": fde} for ade, fde in best)
            fan = {"k": min(self.k, len(self.tuning.fan)), **fan}
            scores["best_of_k"] = {"k": self.k, "rule": RULE, **own, "velocity_fan": fan}
        return scores | {"baselines": baselines}

    def columns(self) -> dict[str, Array]:
        """Each complete window's own scores."""
        columns = {"ade": self.ade_fde[0, 0], "fde": self.ade_fde[1, 0]}
        if self.model.most_modes:
            columns["surprise"] = self.surprise
        for own in self.coverage[:1]:
            columns["covered"] = own.held / np.where(own.counted, own.counted, np.nan)
        if self.k:
            columns |= {"best_ade": self.best[0, 0], "best_fde": self.best[0, 1]}
        columns |= {f"{name}_ade": self.ade_fde[0, i] for i, name in enumerate(self.baselines, 1)}
        return {name: column[self.complete] for name, column in columns.items()}

    def examples(self, level: float | None) -> Forecast:
        """A few of the forecasts scored, evenly spread."""
        paths = Paths.joined(self.shown_paths)
        forecast = labelled(self.grid, self.rows[self.shown], self.model.observe, paths)
        radii = np.concatenate(self.shown_radii) if level else None
        discs = calibration.discs_of(self.model, paths, forecast.observed, self.modes)
        return with_modes(forecast, discs, self.modes, level, radii)
