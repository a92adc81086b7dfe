"""`evaluate`: forecast every window, and score the model beside the baselines."""

from typing import Any, cast

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.backtest import backtest
from tmnlite.data.baselines import Tuning, best_smoothing
from tmnlite.data.edges import read_edges
from tmnlite.data.grid import Grid
from tmnlite.data.spec import describe
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.evaluation.edges import check_infers_edges, edge_scores
from tmnlite.evaluation.scores import Scores, Windows
from tmnlite.evaluation.tally import Tally
from tmnlite.files import PathLike
from tmnlite.models import calibration
from tmnlite.models.base import Model
from tmnlite.models.inputs import Data, as_history, as_tracks
from tmnlite.models.prediction import check_samples
from tmnlite.settings import choice, number

MOST_GROUPS = 10_000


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
    model = model.bind(describe(tracks))
    history = as_history(history, model)
    grid = model.grid(tracks)
    rows, complete = windows_to_score(grid, model.observe, model.horizon, stride, max_windows)
    group, values = (np.zeros(len(rows), np.int64), []) if by is None else _groups(grid, rows, by)
    found = {} if edges is None else edge_scores(grid, cast(Any, model).infer_edges(tracks), edges)

    tuning, tuned_on = _tuning(model, grid, history)
    tally = Tally(model, tuning, grid, rows, complete, group, modes, samples)
    if level:
        tally.with_regions(level, history)
    for outcomes in backtest(model, grid, rows, history, None, threads):
        tally.add(outcomes)
    rng = np.random.default_rng(model.seed)
    for _ in range(samples or 0):
        tally.add_sample(backtest(model, grid, rows[complete], history, rng, threads))

    overall = tally.scores(np.arange(len(rows)), slice(None))
    if level and overall["region"] is None:
        raise calibration.too_few_outcomes(model, level)
    overall["baselines"]["kalman"]["tuned_on"] = tuned_on
    scores = Scores(
        model=model.name,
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
    scores.examples, scores.tracks = tally.examples(), grid.tracks
    scores.each = Windows(grid, rows[complete], tally.columns())
    return scores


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

    def name(value: Any) -> str:
        whole = isinstance(value, float) and value.is_integer()
        return "" if pd.isna(value) else str(int(value) if whole else value)

    merged, names = pd.factorize(np.array([name(value) for value in values], object))
    return merged[group], list(names)


@calibration.quietly()
def _tuning(model: Model, grid: Grid, history: Tracks | None) -> tuple[Tuning, str]:
    """The baselines' tuning, and what it was done on. The scored data is the last resort."""
    shape = model.observe, model.horizon
    if "kalman" in model.calibration:
        return calibration.saved_tuning(model), "training data"
    source = "scored data"
    if history and len((past := model.grid(history)).windows(*shape)):
        grid, source = past, "history"
    # Weights that serve any data bring no span that suits this.
    span = best_smoothing(grid, *shape) if model.unit_free else model.smoothing
    return Tuning.on(grid, *shape, span), source
