"""The error of forecasts, summed a batch at a time.

These are the TMN paper's six metrics (eq. 20-27) in their usual forms. As printed, its along-track
and cross-track errors are signed, and so cancel, and its displacement errors are squared.
"""

import math
from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.windows import Observed, Paths
from tmnlite.fast.jit import kernel

STRAIGHT = math.cos(math.radians(2))  # a path that turns by more than 2° in a step is bending
ALONG, CROSS, MOVING, ALTITUDE, ON_BENDS, BENDS = range(6)  # places in the totals


class Errors:
    """Running totals of the errors of one forecaster."""

    def __init__(self, horizon: int, dimensions: int, velocity_unit: float = 1.0) -> None:
        """`velocity_unit` is the given velocity that goes with a displacement of 1 a step."""
        if dimensions not in (2, 3):
            raise ValueError("paths must be 2D or 3D")
        self.horizon, self.dimensions, self.velocity_unit = horizon, dimensions, velocity_unit
        self.windows = self.coordinates = 0
        self.distance, self.squared, self.totals = np.zeros(horizon), np.zeros(horizon), np.zeros(6)

    def add(self, observed: Observed, forecast: Paths, truth: Paths) -> None:
        n, d = len(observed.position), self.dimensions
        past = shaped("observed", observed.position, (n, None, d), np.float64)
        guess = shaped("forecast", forecast.position, (n, self.horizon, d), np.float64)
        true = shaped("truth", truth.position, (n, self.horizon, d), np.float64)
        path = np.concatenate([past[:, [-min(2, past.shape[1]), -1]], true], axis=1)
        _add_errors(guess, path, self.distance, self.squared, self.totals)
        self.windows += n
        self.coordinates += n * d

        if truth.velocity is not None:
            velocity = forecast.velocity
            if velocity is None:  # a forecast of positions alone implies its velocities
                velocity = self.velocity_unit * np.diff(guess, axis=1, prepend=past[:, -1:])
            slip = velocity - truth.velocity
            self.squared += np.einsum("ntd,ntd->t", slip, slip)
            self.coordinates += n * d

    def means(self) -> dict[str, Any]:
        """Each metric as plain numbers; None where no step counts towards it."""
        totals, steps = self.totals, self.windows * self.horizon

        def mean(total: float, count: float) -> float | None:
            return float(total / count) if count else None

        return {
            "ade": mean(self.distance.sum(), steps),
            "fde": mean(self.distance[-1], self.windows),
            "n_ade": mean(totals[ON_BENDS], totals[BENDS]),
            "along_track_error": mean(totals[ALONG], totals[MOVING]),
            "cross_track_error": mean(totals[CROSS], totals[MOVING]),
            "altitude_error": mean(totals[ALTITUDE], steps if self.dimensions == 3 else 0),
            "error_by_step": (self.distance / self.windows).tolist(),
            "mse_by_step": (self.squared / self.coordinates).tolist(),
        }


@kernel
def _add_errors(
    forecast: Array,  # (n, T, D)
    path: Array,  # (n, 2 + T, D) the last two observed steps, then the truth
    distance: Array,  # (T,)
    squared: Array,  # (T,)
    totals: Array,  # (6,)
) -> None:
    n, horizon, dimensions = forecast.shape
    for i in range(n):
        for t in range(horizon):
            error2 = move2 = before2 = turn = 0.0
            for d in range(dimensions):
                error = forecast[i, t, d] - path[i, t + 2, d]
                move = path[i, t + 2, d] - path[i, t + 1, d]
                before = path[i, t + 1, d] - path[i, t, d]
                error2 += error * error
                move2 += move * move
                before2 += before * before
                turn += move * before
                if d == 2:  # eq. 22: ALE = |error in z|
                    totals[ALTITUDE] += abs(error)

            # eq. 24, 25: ADE and FDE are the mean of |error| over all steps, and at the last
            distance[t] += math.sqrt(error2)
            squared[t] += error2

            # eq. 26, 27: n-ADE is its mean where the true path bends
            if turn < STRAIGHT * math.sqrt(move2 * before2):
                totals[ON_BENDS] += math.sqrt(error2)
                totals[BENDS] += 1

            # eq. 20, 21: AE = |error . course| and CE = |error x course|, over the ground
            dx, dy = forecast[i, t, 0] - path[i, t + 2, 0], forecast[i, t, 1] - path[i, t + 2, 1]
            east = path[i, t + 2, 0] - path[i, t + 1, 0]
            north = path[i, t + 2, 1] - path[i, t + 1, 1]
            ground = math.sqrt(east * east + north * north)
            if ground > 0:  # a still agent has no course
                totals[ALONG] += abs(dx * east + dy * north) / ground
                totals[CROSS] += abs(dx * north - dy * east) / ground
                totals[MOVING] += 1
