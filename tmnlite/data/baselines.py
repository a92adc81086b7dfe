"""Straight lines: the forecasters with no weights that every model has to beat."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.projection import as_complex
from tmnlite.data.windows import Observed, Outcomes, Paths, error_in_view

TRIAL_WINDOWS = 4096  # enough to choose one number
TRIAL_SPANS = 32
TRIAL_NOISES = np.logspace(-6, 3, 19)
FILTERED_STEPS = 200  # the Kalman filter reads no more of the past
FAN_WINDOWS, FAN_LINES = 400, 100
UNIT_ROWS = 1_000_000  # rows that settle the unit of the given velocities

Motion = tuple[Array, Array]  # each agent's position, and its move in one step: (n, D) each
Baseline = Callable[[Observed], Motion]  # goes straight on from the motion that it finds


def instead(baseline: Baseline, outcomes: Outcomes) -> Outcomes:
    """The same windows, with a baseline's forecast in place of theirs."""
    line = _line(*baseline(outcomes.observed), outcomes.measured.shape[1])
    return outcomes._replace(forecast=Paths(line))


def smoothed_error(span: int, pieces: Iterable[Outcomes]) -> float:
    """The error in view of `constant_velocity` on these windows."""
    return error_in_view(instead(partial(_smoothed, span), one) for one in pieces)


def constant_velocity(observed: Observed, horizon: int, span: int = 1) -> Array:
    """Repeat the mean displacement of the last `span` steps. Returns (n, horizon, D)."""
    return _line(*_smoothed(span, observed), horizon)


def _line(position: Array, velocity: Array, horizon: int) -> Array:
    # x(t) = x + t v, as one product: NumPy is slow to broadcast over a last axis of 2 or 3
    D, time = position.shape[1], np.arange(1, horizon + 1)
    line = np.eye(D)[:, None] * np.array([time**0, time])[:, None, :, None]  # (2, D, horizon, D)
    return (np.hstack([position, velocity]) @ line.reshape(2 * D, -1)).reshape(-1, horizon, D)


# Three ways to estimate the motion


def _smoothed(span: int, observed: Observed) -> Motion:
    position = observed.position
    span = min(span, position.shape[1] - 1)
    steps = np.maximum(np.minimum(observed.length - 1, span), 1)  # a new agent has fewer
    return position[:, -1], (position[:, -1] - position[:, -1 - span]) / steps[:, None]


def _reported(duration: float, observed: Observed) -> Motion:
    assert observed.velocity is not None
    return observed.position[:, -1], duration * observed.velocity[:, -1]


def _filtered(weights: Array, observed: Observed) -> Motion:
    """`weights` (D, 2, steps) are a Kalman filter for each axis."""
    now, recent = observed.position[:, -1], observed.position[:, -weights.shape[2] :]
    states = [(recent[..., d] - now[:, d, None]) @ axis.T for d, axis in enumerate(weights)]
    shift, velocity = np.stack(states).T
    return now + shift, velocity


def kalman_weights(noise: Array, steps: int) -> Array:
    """(filters, 2, steps) how a Kalman filter's position and velocity weigh the observed positions.

    Its model is a velocity that drifts, and `noise` is the variance of one step's drift over that
    of a measurement. The gains do not depend on the data, so the whole filter is a weighted sum.
    """
    steps = min(steps, FILTERED_STEPS)
    W = np.zeros((len(noise), 2, steps))
    if steps == 1:
        return W + [[1], [0]]
    F, Q = np.array([[1.0, 1], [0, 1]]), noise[:, None, None] * [[1 / 3, 1 / 2], [1 / 2, 1]]
    W[:, :, :2] = [[0, 1], [-1, 1]]  # two measurements give x = z₁ and v = z₁ - z₀
    P = [[1, 1], [1, 2]] + noise[:, None, None] * [[0, 0], [0, 1 / 3]]
    for step in range(2, steps):
        W, P = F @ W, F @ P @ F.T + Q
        gain = P[:, :, :1] / (P[:, :1, :1] + 1)
        # state += gain (z - x)
        W, P = W + gain * ((np.arange(steps) == step) - W[:, :1]), P - gain * P[:, :1]
    return W


# Tuning


class Tuning(NamedTuple):
    """What is chosen for the baselines. None of it depends on the unit of length."""

    span: int  # of the smoothed velocity
    noise: Array  # (D,) of the Kalman filter on each axis
    fan: Array  # (lines,) complex factors that turn and stretch the filter's velocity

    @staticmethod
    def on(grid: Grid, observe: int, horizon: int, span: int) -> "Tuning":
        """The filter and the fan with the lowest error for everyone in view in `grid`."""
        trial, D = trial_windows(grid, observe, horizon), grid.tracks.dimensions
        if not len(trial.rows):
            return Tuning(span, np.ones(D), np.ones(1, complex))
        errors = []  # of each filter: from above, and in height
        for weights in kalman_weights(TRIAL_NOISES, observe)[:, None].repeat(D, axis=1):
            tried = [instead(partial(_filtered, weights), trial)]
            ground, height = (error_in_view(tried, axes) for axes in (slice(2), slice(2, 3)))
            errors.append([ground, ground, height])
        noise = TRIAL_NOISES[np.argmin(errors, axis=0)[:D]]
        motion = _filtered(kalman_weights(noise, observe), trial.observed)
        return Tuning(span, noise, _best_fan(*motion, trial))

    def baselines(self, grid: Grid, observe: int) -> dict[str, Baseline]:
        """Those that the data in `grid` allows, by name."""
        baselines: dict[str, Baseline] = {
            "constant_velocity": partial(_smoothed, 1),
            "smoothed_velocity": partial(_smoothed, self.span),
            "kalman": partial(_filtered, kalman_weights(self.noise, observe)),
        }
        if grid.velocity is not None:
            baselines["dead_reckoning"] = partial(_reported, velocity_units(grid)[1])
        return baselines

    def fanned(self, kalman: Baseline, observed: Observed, horizon: int, lines: int) -> Array:
        """(n, lines, horizon, D) the filter's forecast, with its velocity turned and stretched."""
        position, velocity = kalman(observed)
        ground = as_complex(velocity)[:, None] * self.fan[:lines]  # (n, lines)
        position, velocity = (np.repeat(x, ground.shape[1], axis=0) for x in (position, velocity))
        velocity[:, 0], velocity[:, 1] = ground.real.ravel(), ground.imag.ravel()
        return _line(position, velocity, horizon).reshape(*ground.shape, horizon, -1)


def best_smoothing(grid: Grid, observe: int, horizon: int) -> int:
    """The span that gives `constant_velocity` its lowest error for everyone in view in `grid`."""
    trial = trial_windows(grid, observe, horizon)
    if len(trial.rows) == 0 or observe < 3:
        return 1
    spans = np.unique(np.linspace(1, observe - 1, TRIAL_SPANS).round().astype(int))
    return int(min(spans, key=lambda span: smoothed_error(span, [trial])))


def trial_windows(grid: Grid, observe: int, horizon: int, rows: Array | None = None) -> Outcomes:
    """Some of `rows`, or of all windows, for `instead` to put forecasts in."""
    rows = grid.windows_in_view(observe, horizon) if rows is None else rows
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), TRIAL_WINDOWS)).astype(np.int64)]
    truth, measured = grid.partial_future(rows, horizon)
    return Outcomes(rows, grid.observed(rows, observe), truth, truth, measured)


def _best_fan(position: Array, velocity: Array, trial: Outcomes) -> Array:
    """Factors for the velocity, ordered so that the first K give a low best-of-K error.

    Each window offers the factor that would have suited it, and they are taken greedily. The best
    of K is scored on complete windows, so it is tuned on those.
    """
    some = np.flatnonzero(trial.measured.all(axis=1))
    some = some[:: len(some) // FAN_WINDOWS + 1]
    steps = np.unique(np.linspace(0, trial.measured.shape[1], 5).round().astype(int)[1:].clip(1))
    ahead = as_complex(velocity[some])[:, None] * steps  # (n, steps)
    went = as_complex(trial.truth.position[some][:, steps - 1] - position[some, None])
    square = np.sum(np.abs(ahead) ** 2, axis=1)
    offers = np.append(1, np.sum(went * ahead.conj(), axis=1)[square > 0] / square[square > 0])
    error = np.abs(offers[:, None, None] * ahead - went).mean(axis=2)  # (offers, n)
    chosen = [0]
    for _ in range(min(FAN_LINES, len(offers)) - 1):
        np.minimum(error, error[chosen[-1]], out=error)
        chosen.append(int(error.sum(axis=1).argmin()))
    return offers[chosen]


def velocity_units(grid: Grid) -> tuple[float, float]:
    """The given velocity that goes with a move of 1 a step, and the move with a velocity of 1.

    Each is a least-squares fit. They are not each other's inverse, where positions are noisy.
    """
    if grid.velocity is None:
        return 1.0, 1.0
    rows = 1 + np.flatnonzero((np.diff(grid.track[:UNIT_ROWS]) == 0) & grid.measured[1:UNIT_ROWS])
    move = grid.position.take(rows, axis=0) - grid.position.take(rows - 1, axis=0)
    velocity = grid.velocity[rows]
    speed, duration = (
        float(np.vdot(velocity, move) / (np.vdot(x, x) or 1)) for x in (move, velocity)
    )
    return speed, grid.step if abs(duration / grid.step - 1) < 0.1 else duration
