"""Losses on an error, forecast minus truth, whose last axis is the coordinates."""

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
