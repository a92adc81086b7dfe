"""Losses on an error, forecast minus truth, whose last axis is the coordinates."""

from typing import Any

import numpy as np

from tmnlite.arrays import Array


class MeanDistance:
    """The mean of |error|: the ADE itself. An outlier pulls no harder than any other point."""

    SMOOTHING = 1e-3  # rounds off the tip of the cone, where the gradient has no direction

    def forward(self, error: Array) -> tuple[float, tuple[Array, Array]]:
        # distance = sqrt(error · error + ε²)
        distance = np.sqrt(np.einsum("...d,...d->...", error, error) + self.SMOOTHING**2)
        return float(distance.mean()), (error, distance)

    def backward(self, dloss: float, cache: tuple[Array, Array]) -> Array:
        # d distance / d error = error / distance
        error, distance = cache
        return error * (float(dloss) / distance.size / distance)[..., None]


class MeanSquare:
    """The mean of |error|², as in the TMN paper's eq. 24."""

    def forward(self, error: Array) -> tuple[float, Array]:
        return float(np.mean(error * error)) * error.shape[-1], error

    def backward(self, dloss: float, error: Array) -> Array:
        return error * (2 * float(dloss) * error.shape[-1] / error.size)


def path_loss(
    u: Array, speed: Array, truth: Array, measured: Array, kind: str
) -> tuple[float, Array]:
    """The mean "distance" from the truth, or its "square", and the gradient du.

    u         (horizon, n, D)   each step's velocity, in units of `speed` (D,)
    truth     (horizon, n, D)   the displacement from the start
    measured  (horizon, n)      at any other step the error counts as zero
    """
    measure: Any = MeanDistance() if kind == "distance" else MeanSquare()
    unit = speed[0] * len(u) / 4  # a usual error, so that the loss is near 1 in any unit
    scale = measured[..., None] / unit
    # the displacement by step t = speed Σ u up to t
    loss, cache = measure.forward(scale * (speed * u.cumsum(axis=0) - truth))
    ddisplacement = scale * measure.backward(1.0, cache)
    # so a step's velocity gets the gradient of that step and of every later one
    return loss, speed * ddisplacement[::-1].cumsum(axis=0)[::-1]
