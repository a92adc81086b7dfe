"""Forecasts from moments that have passed, beside what came true.

Validation, calibration and scoring all read them from `backtest`, for models and baselines alike.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.projection import in_true_metres
from tmnlite.data.windows import Observed, Paths

POINTS_AT_ONCE = 12_000  # enough to hide the cost of a call, and few enough for the cache


class Forecasting(Protocol):
    """A model or a baseline."""

    observe: int
    horizon: int
    most_modes: int

    def forecasts(
        self, grid: Grid, rows: Array, rng: np.random.Generator | None, threads: int
    ) -> Iterator[tuple[Array, Paths]]:
        """The forecasts issued at `rows`: (rows, paths) in chunks."""


class Outcomes(NamedTuple):
    """What was seen, forecast and true, for n windows."""

    rows: Array  # (n,)
    observed: Observed
    forecast: Paths
    truth: Paths
    measured: Array  # (n, horizon) the steps at which the agent was in view; only they are truth


def backtest(
    forecaster: Forecasting,
    grid: Grid,
    rows: Array,
    rng: np.random.Generator | None = None,
    threads: int = 1,
) -> Iterator[Outcomes]:
    """The outcomes of `rows`, which are in order of moment, in pieces that are quick to score."""
    size = POINTS_AT_ONCE // (forecaster.horizon * (1 + forecaster.most_modes // 5)) + 1
    parts, first, stop = [], 0, 0
    for chunk, paths in forecaster.forecasts(grid, rows, rng, threads) if len(rows) else ():
        parts.append(paths)
        stop += len(chunk)
        if stop - first >= size or stop == len(rows):
            paths = Paths.joined(parts) if len(parts) > 1 else paths
            edges = np.linspace(0, stop - first, max((stop - first) // size, 1) + 1).astype(int)
            for piece in map(slice, edges, edges[1:]):
                some = rows[first:stop][piece]
                observed = grid.observed(some, forecaster.observe)
                truth, measured = grid.partial_future(some, forecaster.horizon)
                true = partial(in_true_metres, grid.tracks.projection, observed.position[:, -1])
                yield Outcomes(some, true(observed), true(paths.of(piece)), true(truth), measured)
            parts, first = [], stop


def error_in_view(pieces: Iterable[Outcomes], axes: slice = slice(None)) -> float:
    """Each step's mean distance over those in view at it, and then the mean over the steps."""
    total, count = np.zeros((2, 1))
    for outcomes in pieces:
        error = (outcomes.forecast.position - outcomes.truth.position)[..., axes]
        distance = np.sqrt(np.einsum("ntd,ntd->nt", error, error))
        total = total + np.sum(distance * outcomes.measured, axis=0)
        count = count + np.sum(outcomes.measured, axis=0)
    return float(np.mean(total[count > 0] / count[count > 0]))
