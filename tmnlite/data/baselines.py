"""Constant velocity: the forecast that every model has to beat."""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed

TRIAL_WINDOWS = 4096  # enough to choose one number
TRIAL_SPANS = 32


def constant_velocity(observed: Observed, horizon: int, span: int = 1) -> Array:
    """Repeat the mean displacement of the last `span` steps. Returns (n, horizon, D)."""
    position = observed.position
    span = min(span, position.shape[1] - 1)
    steps = np.maximum(np.minimum(observed.length - 1, span), 1)  # a new agent has fewer
    velocity = (position[:, -1] - position[:, -1 - span]) / steps[:, None]  # (n, D)
    # x(t) = x + t v, as a product: NumPy is slow to broadcast over a last axis of 2 or 3
    line = np.column_stack([np.ones(horizon), np.arange(1, horizon + 1)])  # (horizon, 2)
    return line @ np.stack([position[:, -1], velocity], axis=1)


def best_smoothing(grid: Grid, observe: int, horizon: int) -> int:
    """The span that gives `constant_velocity` its lowest mean error on these tracks."""
    rows = grid.windows(observe, horizon)
    if len(rows) == 0 or observe < 3:
        return 1
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), TRIAL_WINDOWS)).astype(np.int64)]
    observed, truth = grid.observed(rows, observe), grid.future(rows, horizon).position
    spans = np.unique(np.linspace(1, observe - 1, TRIAL_SPANS).round().astype(int))
    errors = []
    for span in spans:
        error = constant_velocity(observed, horizon, span) - truth
        errors.append(np.sqrt(np.einsum("ntd,ntd->nt", error, error)).mean())
    return int(spans[np.argmin(errors)])
