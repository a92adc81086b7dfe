"""The error of forecasts, summed a batch at a time.

These are the TMN paper's six metrics (eq. 20-27) in their usual forms. As printed, its along-track
and cross-track errors are signed, and so cancel, and its displacement errors are squared.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Observed, Paths

TURN = np.radians(2)  # a path that bends more than this in one step is not straight


def norm(vectors: Array) -> Array:
    return np.sqrt(dot(vectors, vectors))


def dot(a: Array, b: Array) -> Array:
    return np.einsum("...d,...d->...", a, b)


class Truth:
    """The true paths of a batch, with their course and their bends."""

    def __init__(self, observed: Observed, future: Paths, velocity_unit: float = 1.0) -> None:
        self.paths, self.origin, self.velocity_unit = (
            future,
            observed.position[:, -1:],
            velocity_unit,
        )
        before = observed.position[:, [-min(2, observed.position.shape[1]), -1]]
        move = np.diff(np.concatenate([before, future.position], axis=1), axis=1)  # (n, 1 + T, D)
        moved = norm(move)
        # eq. 27, with a threshold: I = 1 where the angle between consecutive moves exceeds TURN
        self.bends = dot(move[:, 1:], move[:, :-1]) < np.cos(TURN) * moved[:, 1:] * moved[:, :-1]
        ground = norm(move[:, 1:, :2])  # (n, T)
        self.moving = ground > 0  # a still agent has no course
        self.course = move[:, 1:, :2] / np.where(self.moving, ground, 1)[..., None]  # (n, T, 2)


class Errors:
    """Running totals of the errors of one forecaster."""

    def __init__(self, horizon: int, dimensions: int) -> None:
        self.dimensions = dimensions
        self.windows = self.moving = self.bends = 0
        self.distance, self.squared = np.zeros(horizon), np.zeros(horizon)
        self.along = self.cross = self.altitude = self.on_bends = 0.0

    def add(self, forecast: Paths, truth: Truth) -> None:
        error = forecast.position - truth.paths.position  # (n, T, D)
        distance = norm(error)  # (n, T)
        self.windows += len(error)
        # eq. 24, 25: ADE and FDE are the mean of |error| over all steps, and at the last
        self.distance += distance.sum(axis=0)
        # eq. 26: n-ADE is its mean where the path bends
        self.on_bends += distance[truth.bends].sum()
        self.bends += int(truth.bends.sum())
        # eq. 20, 21: AE = |error . course| and CE = |error x course|, over the ground
        east, north = truth.course[..., 0], truth.course[..., 1]
        self.along += np.abs(error[..., 0] * east + error[..., 1] * north).sum()
        self.cross += np.abs(error[..., 0] * north - error[..., 1] * east).sum()
        self.moving += int(truth.moving.sum())
        # eq. 22: ALE = |error in z|
        self.altitude += np.abs(error[..., 2:]).sum()

        squared = (distance**2).sum(axis=0) / self.dimensions  # (T,)
        if truth.paths.velocity is not None:
            velocity = forecast.velocity
            if velocity is None:  # a forecast of positions alone implies its velocities
                move = np.diff(forecast.position, axis=1, prepend=truth.origin)
                velocity = truth.velocity_unit * move
            slip = velocity - truth.paths.velocity
            squared = (squared + dot(slip, slip).sum(axis=0) / self.dimensions) / 2
        self.squared += squared

    def means(self) -> dict[str, Any]:
        """Each metric as plain numbers; None where no step counts towards it."""
        steps = self.windows * len(self.distance)

        def mean(total: float, count: int) -> float | None:
            return float(total / count) if count else None

        return {
            "ade": mean(self.distance.sum(), steps),
            "fde": mean(self.distance[-1], self.windows),
            "n_ade": mean(self.on_bends, self.bends),
            "along_track_error": mean(self.along, self.moving),
            "cross_track_error": mean(self.cross, self.moving),
            "altitude_error": mean(self.altitude, steps if self.dimensions == 3 else 0),
            "error_by_step": (self.distance / self.windows).tolist(),
            "mse_by_step": (self.squared / self.windows).tolist(),
        }
