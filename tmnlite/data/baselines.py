"""Straight lines: the forecasts that every model has to beat."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed

TRIAL_WINDOWS = 4096  # enough to choose one number
TRIAL_SPANS = 32
TRIAL_NOISES = np.logspace(-6, 3, 19)
FILTERED_STEPS = 200  # the Kalman filter reads no more of the past
FAN_WINDOWS, FAN_LINES = 400, 100
UNIT_ROWS = 1_000_000  # rows that settle the unit of the given velocities


def constant_velocity(observed: Observed, horizon: int, span: int = 1) -> Array:
    """Repeat the mean displacement of the last `span` steps. Returns (n, horizon, D)."""
    position = observed.position
    span = min(span, position.shape[1] - 1)
    steps = np.maximum(np.minimum(observed.length - 1, span), 1)  # a new agent has fewer
    velocity = (position[:, -1] - position[:, -1 - span]) / steps[:, None]  # (n, D)
    return _line(position[:, -1], velocity, horizon)


def _line(position: Array, velocity: Array, horizon: int) -> Array:
    # x(t) = x + t v, as a product: NumPy is slow to broadcast over a last axis of 2 or 3
    line = np.column_stack([np.ones(horizon), np.arange(1, horizon + 1)])  # (horizon, 2)
    return line @ np.stack([position, velocity], axis=1)


def best_smoothing(grid: Grid, observe: int, horizon: int) -> int:
    """The span that gives `constant_velocity` its lowest mean error on these tracks."""
    observed, truth = _trial(grid, observe, horizon)
    if len(truth) == 0 or observe < 3:
        return 1
    spans = np.unique(np.linspace(1, observe - 1, TRIAL_SPANS).round().astype(int))
    errors = [_mean_length(constant_velocity(observed, horizon, span) - truth) for span in spans]
    return int(spans[np.argmin(errors)])


def _trial(grid: Grid, observe: int, horizon: int) -> tuple[Observed, Array]:
    rows = grid.windows(observe, horizon)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), TRIAL_WINDOWS)).astype(np.int64)]
    return grid.observed(rows, observe), grid.future(rows, horizon).position


def _mean_length(error: Array) -> float:
    return float(np.sqrt(np.einsum("ntd,ntd->nt", error, error)).mean())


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


def _filtered(weights: Array, past: Array) -> tuple[Array, Array]:
    """Position and velocity, each (n, D), from `weights` (D, 2, steps): a filter for each axis."""
    now, recent = past[:, -1], past[:, -weights.shape[2] :]
    states = [(recent[..., d] - now[:, d, None]) @ axis.T for d, axis in enumerate(weights)]
    shift, velocity = np.stack(states).T
    return now + shift, velocity


def names_on(grid: Grid) -> list[str]:
    """The baselines that this data allows."""
    names = ["constant_velocity", "smoothed_velocity", "kalman", "dead_reckoning"]
    return names[:-1] if grid.velocity is None else names


@dataclass(frozen=True)
class Baselines:
    """The baselines, with what was tuned for them. None of it depends on the unit but `pace`."""

    observe: int
    horizon: int
    span: int  # of the smoothed velocity
    noise: Array  # (D,) of the Kalman filter on each axis
    fan: Array  # (lines,) complex factors that turn and stretch the filter's velocity
    pace: float  # the mean length of a step

    @staticmethod
    def tuned(grid: Grid, observe: int, horizon: int, span: int) -> "Baselines":
        """The filter and the fan with the lowest mean error on the windows of `grid`."""
        observed, truth = _trial(grid, observe, horizon)
        past, D = observed.position, truth.shape[2]
        if len(truth) == 0:
            return Baselines(observe, horizon, span, np.ones(D), np.ones(1, complex), 0.0)
        errors = []  # of each filter: from above, and in height
        for weights in kalman_weights(TRIAL_NOISES, observe):
            error = _line(*_filtered(np.stack([weights] * D), past), horizon) - truth
            errors.append([_mean_length(error[..., :2])] * 2 + [_mean_length(error[..., 2:])])
        noise = TRIAL_NOISES[np.argmin(errors, axis=0)[:D]]

        some = slice(None, None, len(truth) // FAN_WINDOWS + 1)
        weights = kalman_weights(noise, observe)
        fan = _best_fan(*_filtered(weights, past[some]), truth[some])
        return Baselines(observe, horizon, span, noise, fan, pace(grid))

    @cached_property
    def weights(self) -> Array:
        return kalman_weights(self.noise, self.observe)

    def on(self, grid: Grid) -> Callable[[Observed], dict[str, Array]]:
        """A function from whole windows of `grid` to each baseline's forecast, (n, horizon, D)."""
        duration = None if grid.velocity is None else _duration_of_a_step(grid)

        def forecasts(observed: Observed) -> dict[str, Array]:
            lines = [
                constant_velocity(observed, self.horizon),
                constant_velocity(observed, self.horizon, self.span),
                _line(*_filtered(self.weights, observed.position), self.horizon),
            ]
            if duration is not None and observed.velocity is not None:
                velocity = duration * observed.velocity[:, -1]
                lines.append(_line(observed.position[:, -1], velocity, self.horizon))
            return dict(zip(names_on(grid), lines, strict=True))

        return forecasts

    def fanned(self, observed: Observed, lines: int) -> Array:
        """(n, lines, horizon, D) the filter's forecast, with its velocity turned and stretched."""
        position, velocity = _filtered(self.weights, observed.position)
        ground = _complex(velocity)[:, None] * self.fan[:lines]  # (n, lines)
        position, velocity = (np.repeat(x, ground.shape[1], axis=0) for x in (position, velocity))
        velocity[:, 0], velocity[:, 1] = ground.real.ravel(), ground.imag.ravel()
        return _line(position, velocity, self.horizon).reshape(*ground.shape, self.horizon, -1)


def _complex(offset: Array) -> Array:
    """Seen from above, so that one product turns and stretches."""
    return offset[..., 0] + 1j * offset[..., 1]


def _best_fan(position: Array, velocity: Array, truth: Array) -> Array:
    """Factors for the velocity, ordered so that the first K give a low best-of-K error.

    Each window offers the factor that would have suited it, and they are taken greedily.
    """
    steps = np.unique(np.linspace(0, truth.shape[1], 5).round().astype(int)[1:].clip(1))
    ahead = _complex(velocity)[:, None] * steps  # (n, steps)
    went = _complex(truth[:, steps - 1] - position[:, None])
    square = np.sum(np.abs(ahead) ** 2, axis=1)
    offers = np.append(1, np.sum(went * ahead.conj(), axis=1)[square > 0] / square[square > 0])
    error = np.abs(offers[:, None, None] * ahead - went).mean(axis=2)  # (offers, n)
    chosen = [0]
    for _ in range(min(FAN_LINES, len(offers)) - 1):
        np.minimum(error, error[chosen[-1]], out=error)
        chosen.append(int(error.sum(axis=1).argmin()))
    return offers[chosen]


def _moves(grid: Grid) -> tuple[Array, Array]:
    """Measured rows that follow one of their own track, and their displacements from it."""
    rows = 1 + np.flatnonzero((np.diff(grid.track[:UNIT_ROWS]) == 0) & grid.measured[1:UNIT_ROWS])
    return rows, grid.position.take(rows, axis=0) - grid.position.take(rows - 1, axis=0)


def pace(grid: Grid) -> float:
    """The mean length of a step, which shows the unit of length."""
    moves = _moves(grid)[1]
    return _mean_length(moves[None]) if len(moves) else 0.0


def velocity_of_a_step(grid: Grid) -> float:
    """The given velocity that goes with a displacement of 1 a step, by least squares."""
    if grid.velocity is None:
        return 1.0
    rows, move = _moves(grid)
    return float(np.vdot(grid.velocity[rows], move) / (np.vdot(move, move) or 1))


def _duration_of_a_step(grid: Grid) -> float:
    """In the unit of time of the given velocities: the data's own, unless the moves deny it.

    This is not 1 / `velocity_of_a_step`, which noise in the positions would make too long.
    """
    assert grid.velocity is not None
    rows, move = _moves(grid)
    velocity = grid.velocity[rows]
    duration = float(np.vdot(velocity, move) / (np.vdot(velocity, velocity) or 1))
    return grid.step if abs(duration / grid.step - 1) < 0.1 else duration
