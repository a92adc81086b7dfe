"""Batch normalisation, column by column: y = γ x̂ + β, with x̂ = (x - mean) / sqrt(variance + ε).

With `from_batch`, the mean and variance are those of x's own rows. Without it they are running
averages, which are constants, so that no row's result depends on any other row.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.jit import kernel
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running

EPSILON = 1e-5


class BatchNorm:
    def __init__(self, params: Parameters, running: Running, size: int) -> None:
        self.gamma = params.add("gamma", np.ones(size))
        self.beta = params.add("beta", np.zeros(size))
        self.mean = running.add("mean", np.zeros(size))
        self.variance = running.add("variance", np.ones(size))

    def forward(self, x: Array, from_batch: bool) -> tuple[Array, Any]:
        x = shaped("x", x, (None, len(self.gamma.value)), self.gamma.value.dtype)
        from_batch = from_batch and len(x) > 0
        if from_batch:
            mean, square = _column_sums(x, x) / len(x)
            variance = np.maximum(square - mean * mean, 0)
            self.mean.noted, self.variance.noted = mean, variance
        else:
            mean, variance = self.mean.value, self.variance.value
        precision = 1 / np.sqrt(variance + EPSILON)
        scale = self.gamma.value * precision
        y = _weighted(x, x, [scale, 0 * scale, self.beta.value - scale * mean])
        return y, (x, mean, precision, scale, from_batch)

    def backward(self, dy: Array, cache: Any) -> Array:
        x, mean, precision, scale, from_batch = cache
        dy = shaped("dy", dy, x.shape, x.dtype)
        # dβ = Σ dy, and dγ = Σ dy x̂
        dbeta, dy_x = _column_sums(dy, x)
        dgamma = (dy_x - mean * dbeta) * precision
        self.beta.grad += dbeta
        self.gamma.grad += dgamma
        # dx = scale (dy - (dβ + x̂ dγ) / rows). The inner bracket comes from the statistics.
        through = scale / len(x) if from_batch else 0 * scale
        of_x = -through * dgamma * precision
        return _weighted(dy, x, [scale, of_x, -through * dbeta - of_x * mean])


def _column_sums(a: Array, b: Array) -> Array:
    """(2, columns) Σ a and Σ a b down each column, in float64."""
    sums = np.zeros((2, a.shape[1]))
    _add_rows(a, b, sums[0], sums[1])
    return sums


@kernel
def _add_rows(a: Array, b: Array, sum_a: Array, sum_ab: Array) -> None:
    for row in range(len(a)):
        for c in range(len(sum_a)):
            sum_a[c] += a[row, c]
            sum_ab[c] += np.float64(a[row, c]) * b[row, c]


def _weighted(a: Array, b: Array, weights: list[Array]) -> Array:
    """weights[0] a + weights[1] b + weights[2], with a weight for each column."""
    y = np.empty_like(a)
    _weigh_rows(a, b, *shaped("the weights", weights, (3, a.shape[1]), a.dtype), y)
    return y


@kernel
def _weigh_rows(a: Array, b: Array, of_a: Array, of_b: Array, constant: Array, y: Array) -> None:
    for row in range(len(a)):
        for c in range(len(constant)):
            y[row, c] = of_a[c] * a[row, c] + of_b[c] * b[row, c] + constant[c]
