"""`evaluate`: forecast every window, and score the model beside constant velocity."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.baselines import constant_velocity
from tmnlite.data.edges import read_edges
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Paths
from tmnlite.errors import InputError
from tmnlite.evaluation.edges import check_infers_edges, edge_scores
from tmnlite.evaluation.metrics import Errors
from tmnlite.evaluation.scores import Scores
from tmnlite.files import PathLike
from tmnlite.models.forecaster import Forecaster
from tmnlite.models.inputs import Data, as_history, as_tracks
from tmnlite.models.prediction import check_samples, labelled
from tmnlite.settings import number

EXAMPLES = 6
UNIT_ROWS = 1_000_000  # rows that settle the unit of the given velocities


def evaluate(
    model: Forecaster,
    tracks: Data,
    *,
    stride: int = 1,
    max_windows: int | None = None,
    history: Data | None = None,
    edges: pd.DataFrame | PathLike | None = None,
    samples: int | None = None,
    threads: int = 1,
) -> Scores:
    """Score a free rollout from every window of observe + horizon steps of every agent.

    stride: take every so many windows of a track.
    max_windows: take at most this many of a track, the earliest.
    history: earlier tracks, which only fill the memory.
    edges: the true edge table or its file, to score a model's inferred edges.
    samples: K, to report the best of K sampled futures beside the one best guess.
    """
    tracks = as_tracks(tracks)
    model = model.suited(tracks)
    history = as_history(history, model)
    samples = check_samples(model, samples)
    if edges is not None:
        check_infers_edges(model)
        edges = edges if isinstance(edges, pd.DataFrame) else read_edges(edges)
    grid = model.grid(tracks)
    rows = windows_to_score(grid, model.observe, model.horizon, stride, max_windows)
    found = {} if edges is None else edge_scores(grid, cast(Any, model).infer_edges(tracks), edges)

    horizon, unit = model.horizon, _velocity_unit(grid)
    own, constant, smoothed = (Errors(horizon, model.dimensions, unit) for _ in range(3))
    examples = np.unique(rows[((np.arange(EXAMPLES) + 0.5) / EXAMPLES * len(rows)).astype(int)])
    example_paths = {}
    recent = min(model.smoothing + 1, model.observe)  # the steps that baselines and metrics look at
    for chunk, paths in model.forecasts(grid, rows, history, None, threads):
        observed, truth = grid.observed(chunk, recent), grid.future(chunk, horizon)
        own.add(observed, paths, truth)
        for errors, span in [(constant, 1), (smoothed, model.smoothing)]:
            errors.add(observed, Paths(constant_velocity(observed, horizon, span)), truth)
        for place in (chunk[:, None] == examples).nonzero()[0]:
            example_paths[chunk[place]] = paths.position[place]

    scored = len(np.unique(grid.track[rows]))
    scores = Scores(
        model=model.name,
        observe=model.observe,
        horizon=model.horizon,
        step=model.step,
        unit="m" if model.projection else "data units",
        windows=len(rows),
        tracks=scored,
        tracks_without_window=len(grid.agent) - scored,
        **own.means(),
        baselines={
            "constant_velocity": constant.means(),
            "smoothed_velocity": smoothed.means() | {"span": model.smoothing},
        },
        **found,
    )
    if samples is not None:
        scores["best_of_k"] = _best_of(samples, model, grid, rows, history, threads)
    kept = Paths(np.array(list(example_paths.values())))
    scores.examples = labelled(grid, np.array(list(example_paths)), model.observe, kept)
    scores.tracks = grid.tracks
    return scores


def windows_to_score(
    grid: Grid, observe: int, horizon: int, stride: int, max_windows: int | None
) -> Array:
    """`grid.windows`, with its arguments checked, and an explanation if there are none."""
    stride = number("stride", stride, int, 1, 10**9)
    if max_windows is not None:
        max_windows = number("max windows", max_windows, int, 1, 10**9)
    rows = grid.windows(observe, horizon, stride, max_windows)
    if len(rows) == 0 and stride > 1 and len(grid.windows(observe, horizon)):
        raise InputError(f"nothing to score: a stride of {stride} skips every full window; use 1")
    if len(rows) == 0:
        raise InputError(f"nothing to score: {grid.why_no_windows(observe, horizon)}")
    return rows


def _velocity_unit(grid: Grid) -> float:
    """The given velocity that goes with a displacement of 1 a step, by least squares."""
    if grid.velocity is None:
        return 1.0
    same_track = np.diff(grid.track[:UNIT_ROWS]) == 0
    move = np.diff(grid.position[:UNIT_ROWS], axis=0)[same_track]
    return float(np.vdot(grid.velocity[1:UNIT_ROWS][same_track], move) / (np.vdot(move, move) or 1))


def _best_of(
    samples: int, model: Forecaster, grid: Grid, rows: Array, history: Tracks | None, threads: int
) -> dict[str, Any]:
    rng = np.random.default_rng(model.seed)

    def errors() -> Iterator[Array]:  # one sample's ADE and FDE for each window, in chunks
        for chunk, paths in model.forecasts(grid, rows, history, rng, threads):
            truth = grid.future(chunk, model.horizon)
            distance = np.linalg.norm(paths.position - truth.position, axis=-1)
            yield np.stack([distance.mean(axis=1), distance[:, -1]])

    best = np.full((2, len(rows)), np.inf)
    for _ in range(samples):
        best = np.minimum(best, np.hstack(list(errors())))
    ade, fde = best.mean(axis=1).tolist()
    rule = "chosen for each agent, and for ADE and FDE apart"
    return {"k": samples, "rule": rule, "ade": ade, "fde": fde}
