"""The error of forecasts, summed a batch at a time.

These are the TMN paper's six metrics (eq. 20-27) in their usual forms. As printed, its along-track
and cross-track errors are signed, and so cancel, and its displacement errors are squared.
"""

import math
from typing import Any

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.data.windows import Observed, Paths
from tmnlite.fast.jit import in_place

STRAIGHT = math.cos(math.radians(2))  # a path that turns by more than 2° in a step is bending
ALONG, CROSS, MOVING, ALTITUDE, ON_BENDS, BENDS, WINDOWS = range(7)  # places in the totals


class Errors:
    """Running totals of the errors of one forecaster, for each group of windows."""

    def __init__(
        self, horizon: int, dimensions: int, velocity_unit: float = 1.0, groups: int = 1
    ) -> None:
        """`velocity_unit` is the given velocity that goes with a displacement of 1 a step."""
        if dimensions not in (2, 3):
            raise ValueError("paths must be 2D or 3D")
        self.horizon, self.dimensions, self.velocity_unit = horizon, dimensions, velocity_unit
        self.coordinates = dimensions  # of a step, with any given velocities
        self.distance, self.squared = np.zeros((2, groups, horizon))
        self.totals = np.zeros((groups, 7))

    def add(
        self, observed: Observed, forecast: Paths, truth: Paths, group: Array | None = None
    ) -> Array:
        """Count these windows. Returns the ADE and the FDE of each, (2, n)."""
        n, d = len(observed.position), self.dimensions
        group = indices("group", np.zeros(n) if group is None else group, (n,), len(self.totals))
        past = shaped("observed", observed.position, (n, None, d), np.float64)
        guess = shaped("forecast", forecast.position, (n, self.horizon, d), np.float64)
        true = shaped("truth", truth.position, (n, self.horizon, d), np.float64)
        slipped, each = np.zeros((n, self.horizon)), np.zeros((2, n))
        if truth.velocity is not None:
            velocity = forecast.velocity
            if velocity is None:  # a forecast of positions alone implies its velocities
                velocity = self.velocity_unit * np.diff(guess, axis=1, prepend=past[:, -1:])
            slip = velocity - truth.velocity
            slipped, self.coordinates = np.einsum("ntd,ntd->nt", slip, slip, out=slipped), 2 * d
        sums = self.distance, self.squared, self.totals
        _add_errors(past, guess, true, slipped, group, *sums, each)
        return each

    def means(self, groups: slice = slice(None)) -> dict[str, Any]:
        """Each metric as plain numbers; None where no step counts towards it."""
        distance, squared, totals = (
            sums[groups].sum(axis=0) for sums in (self.distance, self.squared, self.totals)
        )
        windows, steps = totals[WINDOWS], totals[WINDOWS] * self.horizon

        def mean(total: float, count: float) -> float | None:
            return float(total / count) if count else None

        return {
            "ade": mean(distance.sum(), steps),
            "fde": mean(distance[-1], windows),
            "n_ade": mean(totals[ON_BENDS], totals[BENDS]),
            "along_track_error": mean(totals[ALONG], totals[MOVING]),
            "cross_track_error": mean(totals[CROSS], totals[MOVING]),
            "altitude_error": mean(totals[ALTITUDE], steps if self.dimensions == 3 else 0),
            "error_by_step": (distance / windows).tolist(),
            "mse_by_step": (squared / windows / self.coordinates).tolist(),
        }


def best_of(futures: Array, truth: Array) -> Array:
    """(2, n) the lowest ADE and the lowest FDE among each window's futures, (n, K, T, D)."""
    error = futures - truth[:, None]
    distance = np.sqrt(sum(error[..., d] ** 2 for d in range(error.shape[-1])))  # (n, K, T)
    return np.stack([distance.mean(axis=2).min(axis=1), distance[..., -1].min(axis=1)])


@in_place
def _add_errors(
    past: Array,  # (n, observe, D)
    forecast: Array,  # (n, T, D)
    truth: Array,  # (n, T, D)
    slipped: Array,  # (n, T) the squared error in velocity
    group: Array,  # (n,)
    distances: Array,  # (groups, T)
    squares: Array,  # (groups, T)
    all_totals: Array,  # (groups, 7)
    each: Array,  # (2, n)
) -> None:
    n, horizon, dimensions = forecast.shape
    for i in range(n):
        distance, squared, totals = distances[group[i]], squares[group[i]], all_totals[group[i]]
        totals[WINDOWS] += 1
        last, here = past[i, max(past.shape[1] - 2, 0)], past[i, past.shape[1] - 1]
        for t in range(horizon):
            earlier, last, here = last, here, truth[i, t]  # three steps of the true path
            error2 = move2 = before2 = turn = 0.0
            for d in range(dimensions):
                error = forecast[i, t, d] - here[d]
                move = here[d] - last[d]
                before = last[d] - earlier[d]
                error2 += error * error
                move2 += move * move
                before2 += before * before
                turn += move * before
                if d == 2:  # eq. 22: ALE = |error in z|
                    totals[ALTITUDE] += abs(error)

            # eq. 24, 25: ADE and FDE are the mean of |error| over all steps, and at the last
            distance[t] += math.sqrt(error2)
            each[0, i] += math.sqrt(error2) / horizon
            each[1, i] = math.sqrt(error2)
            squared[t] += error2 + slipped[i, t]

            # eq. 26, 27: n-ADE is its mean where the true path bends
            if turn < STRAIGHT * math.sqrt(move2 * before2):
                totals[ON_BENDS] += math.sqrt(error2)
                totals[BENDS] += 1

            # eq. 20, 21: AE = |error . course| and CE = |error x course|, over the ground
            dx, dy = forecast[i, t, 0] - here[0], forecast[i, t, 1] - here[1]
            east = here[0] - last[0]
            north = here[1] - last[1]
            ground = math.sqrt(east * east + north * north)
            if ground > 0:  # a still agent has no course
                totals[ALONG] += abs(dx * east + dy * north) / ground
                totals[CROSS] += abs(dx * north - dy * east) / ground
                totals[MOVING] += 1
