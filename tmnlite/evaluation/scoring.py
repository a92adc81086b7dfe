"""`evaluate`: forecast every window, and score the model beside the baselines."""

from dataclasses import dataclass
from typing import Any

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
from tmnlite.evaluation.metrics import Tally, edge_scores
from tmnlite.evaluation.scores import Scores
from tmnlite.files import PathLike
from tmnlite.models import calibration
from tmnlite.models.base import Model
from tmnlite.models.forecaster import check_samples, labelled
from tmnlite.models.memory import text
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
    if not (edges is None or isinstance(edges, pd.DataFrame)):
        edges = read_edges(edges)
    tracks = as_tracks(tracks)
    name = model.name if model.spec.dimensions else "pretrained"  # which suits any axes
    model = model.bind(describe(tracks)).with_history(history)
    grid = model.grid(tracks)
    rows, complete = windows_to_score(grid, model.observe, model.horizon, stride, max_windows)
    group, values = (np.zeros(len(rows), np.int64), []) if by is None else _groups(grid, rows, by)
    found = {} if edges is None else edge_scores(grid, inferred_edges(model, tracks), edges)

    scorer = Scorer(model, grid, rows, complete, group, modes, modes or samples, level)
    for outcomes in model.backtest(grid, rows, None, threads):
        scorer.add(outcomes)
    rng = np.random.default_rng(model.seed)
    for _ in range(samples or 0):
        for some, _, sample, truth, _ in model.backtest(grid, rows[complete], rng, threads):
            scorer.own.add_futures(scorer.number[some], sample.position[:, None], truth.position)

    overall = scorer.scores(np.arange(len(rows)), slice(None))
    if level and overall["region"] is None:
        raise calibration.too_few_outcomes(model, level)
    overall["baselines"]["kalman"]["tuned_on"] = scorer.tuned_on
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
        groups = [scorer.scores(one, slice(g, g + 1)) for g, one in enumerate(members)]
        scores.update(by=by, groups=dict(zip(values, groups, strict=True)))
    scores.grid, scores.rows, scores.tallies = grid, rows, scorer.tallies
    scores.examples = scorer.examples()
    return scores


def inferred_edges(model: Any, tracks: Data) -> pd.DataFrame:
    if not hasattr(model, "infer_edges"):
        raise InputError(f"{model.name} infers no edges; leave edges out, or use a graph model")
    return model.infer_edges(tracks)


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


@dataclass
class Scorer:
    """Scores the model's outcomes as they come, and the baselines on the same windows."""

    model: Model
    grid: Grid
    rows: Array  # (windows,) in order of moment
    complete: Array  # (windows,) whether all its steps were measured
    group: Array  # (windows,) from 0
    modes: int | None
    k: int | None  # the number of modes or of samples
    level: float | None

    def __post_init__(self) -> None:
        model, grid, rows, complete = self.model, self.grid, self.rows, self.complete
        self.number = np.zeros(len(grid), int)  # of the window at each row
        self.number[rows] = np.arange(len(rows))
        self._tune_baselines()
        self.velocity_unit = velocity_units(grid)[0]
        counted = self.group, grid.track[rows].astype(int), complete, model.horizon, self.level
        self.tallies = {key: Tally(*counted) for key in ("model", *self.baselines)}
        self.own = self.tallies["model"]
        if self.level:  # the model's regions follow the outcomes that came before each window
            self.calibrator = calibration.calibrator_of(model, self.modes, self.level)
            self.apart = calibration.apart(grid, rows, model.observe, model.horizon)

        evenly = (np.arange(EXAMPLES) + 0.5) / EXAMPLES * complete.sum()
        self.shown = np.isin(rows, rows[complete][evenly.astype(int)])
        self.shown_paths: list[Paths] = []
        self.shown_radii: list[Array] = []

    @calibration.quietly()
    def _tune_baselines(self) -> None:
        """What the model does not bring is learned from the history, or else the scored data."""
        model, past, shape = self.model, self.grid, (self.model.observe, self.model.horizon)
        if model.history_grid and len(model.history_grid.windows(*shape)):
            past = model.history_grid
        if "kalman" in model.calibration:
            self.tuning, self.tuned_on = calibration.saved_tuning(model), "training data"
        else:  # weights that serve any data bring no span that suits this
            span = best_smoothing(past, *shape) if model.unit_free else model.smoothing
            self.tuning = Tuning.on(past, *shape, span)
            self.tuned_on = "scored data" if past is self.grid else "history"
        self.baselines = self.tuning.baselines(self.grid, model.observe)
        if self.level:
            trial = trial_windows(past, *shape, self.rows if past is self.grid else None)
            lines = {key: instead(baseline, trial) for key, baseline in self.baselines.items()}
            self.radii = {key: calibration.fixed_radii(x, self.level) for key, x in lines.items()}

    def add(self, outcomes: Outcomes) -> None:
        """Take the model's outcomes for the next windows."""
        rows, observed, paths, truth, _ = outcomes
        model, own, part = self.model, self.own, self.number[rows]
        lines = {key: instead(baseline, outcomes) for key, baseline in self.baselines.items()}
        for key, one in {"model": outcomes, **lines}.items():
            self.tallies[key].add_errors(part, one, self.velocity_unit)

        if model.most_modes:
            expected = (calibration.discs_of(model, paths, observed, k) for k in (None, USUAL))
            moves = observed.position, truth.position, paths.site_speed
            scores = np.minimum(*(surprises(one, *moves) for one in expected))
            own.each["surprise"][part] = scores.mean(axis=1)
        if self.modes or self.level:
            discs = calibration.discs_of(model, paths, observed, self.modes)
        if self.modes:
            own.add_futures(part, discs.centre, truth.position)
        if self.k:
            fan = self.tuning.fanned(self.baselines["kalman"], observed, model.horizon, self.k)
            self.tallies["kalman"].add_futures(part, fan, truth.position)
        if self.shown[part].any():
            self.shown_paths.append(paths.of(self.shown[part]))
        if not self.level:
            return

        true, apart = calibration.known_truth(outcomes), self.apart[part]
        moment = self.grid.moment[rows]
        due = moment[apart] + model.horizon + SETTLING
        self.calibrator.update(discs.of(apart), true[apart], due)
        radii = self.calibrator.radii(discs, moment)
        own.add_regions(part, discs.centre, radii, true)
        for key, line in lines.items():
            same = np.tile(self.radii[key], (len(rows), 1, 1, 1))
            self.tallies[key].add_regions(part, line.forecast.position[:, None], same, true)
        self.shown_radii.append(radii[self.shown[part]])
        moved = observed.position[:, -1] - observed.position[:, 0]
        own.each["speed"][part] = np.linalg.norm(moved[:, :2], axis=1)

    def scores(self, windows: Array, groups: slice) -> dict[str, Any]:
        """The scores of these windows, which make up these groups."""
        if self.level:
            windows = windows[np.argsort(self.own.each["speed"][windows], kind="stable")]
        found = {key: tally.scores(windows, groups) for key, tally in self.tallies.items()}
        found["smoothed_velocity"]["span"] = self.tuning.span

        complete = windows[self.complete[windows]]
        counts = {"windows": len(complete), "tracks": len(pd.unique(self.own.track[complete]))}
        scores = counts | found.pop("model")
        if self.k:
            own = {"k": self.k, "rule": RULE, **self.own.best(complete)}
            fan = {"k": min(self.k, len(self.tuning.fan)), **self.tallies["kalman"].best(complete)}
            scores["best_of_k"] = own | {"velocity_fan": fan}
        return scores | {"baselines": found}

    def examples(self) -> Forecast:
        """A few of the forecasts scored, evenly spread."""
        paths = Paths.joined(self.shown_paths)
        forecast = labelled(self.grid, self.rows[self.shown], self.model.observe, paths)
        radii = np.concatenate(self.shown_radii) if self.level else None
        discs = calibration.discs_of(self.model, paths, forecast.observed, self.modes)
        return with_modes(forecast, discs, self.modes, self.level, radii)
