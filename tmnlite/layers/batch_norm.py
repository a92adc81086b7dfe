"""Batch normalisation, column by column: y = γ x̂ + β, with x̂ = (x - mean) / sqrt(variance + ε).

With `from_batch`, the mean and variance are those of x's own rows. Without it they are running
averages, which are constants, so that no row's result depends on any other row.
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import in_place, kernel
from tmnlite.fast.lanes import lanes
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running

EPSILON = 1e-5


class BatchNorm:
    def __init__(self, params: Parameters, running: Running, size: int) -> None:
        self.gamma = params.add("gamma", np.ones(size))
        self.beta = params.add("beta", np.zeros(size))
        self.mean = running.add("mean", np.zeros(size))
        self.variance = running.add("variance", np.ones(size))

    def fill(self, x: Array, from_batch: bool, y: Array) -> tuple[Array, Array]:
        """Return the mean and the variance that were used. Nothing is checked."""
        mean, variance = self.mean.value, self.variance.value
        if from_batch:
            mean, square = np.zeros((2, x.shape[1]))
            _column_sums(x, x, mean, square)
            mean /= len(x)
            variance = np.maximum(square / len(x) - mean * mean, 0)
            self.mean.noted, self.variance.noted = mean, variance
        _normalise(x, mean, variance, self.gamma.value, self.beta.value, y)
        return mean, variance

    def fill_backward(
        self, dy: Array, x: Array, from_batch: bool, used: tuple[Array, Array]
    ) -> Array:
        gamma, share, dx = self.gamma, from_batch / len(x), np.empty_like(x)
        _normalise_backward(dy, x, *used, gamma.value, gamma.grad, self.beta.grad, share, dx)
        return dx


@in_place
def _column_sums(a: Array, b: Array, sum_a: Array, sum_ab: Array) -> None:
    """Σ a and Σ a b down each column, in float64."""
    for row in range(len(a)):
        for c in range(len(sum_a)):
            sum_a[c] += a[row, c]
            sum_ab[c] += np.float64(a[row, c]) * b[row, c]


@kernel
def _normalise(x: Array, mean: Array, variance: Array, gamma: Array, beta: Array, y: Array) -> None:
    terms = np.empty((2, len(mean)), x.dtype)
    scale, shift = terms[0], terms[1]
    for c in range(len(mean)):
        scale[c] = gamma[c] / np.sqrt(variance[c] + EPSILON)
        shift[c] = beta[c] - scale[c] * mean[c]
    for row in range(len(x)):
        for n in lanes(len(mean)):
            y[row, n] = scale[n] * x[row, n] + shift[n]


@kernel
def _normalise_backward(
    dy: Array,
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array,
    dgamma: Array,
    dbeta: Array,
    share: float,  # each row's share in the statistics
    dx: Array,
) -> None:
    sum_dy, sum_dy_x = np.zeros(len(mean)), np.zeros(len(mean))
    _column_sums(dy, x, sum_dy, sum_dy_x)
    terms = np.empty((3, len(mean)), x.dtype)
    of_dy, of_x, constant = terms[0], terms[1], terms[2]
    for c in range(len(mean)):
        # dβ = Σ dy, and dγ = Σ dy x̂
        precision = 1 / np.sqrt(variance[c] + EPSILON)
        sum_dy_normal = (sum_dy_x[c] - mean[c] * sum_dy[c]) * precision
        dbeta[c] += sum_dy[c]
        dgamma[c] += sum_dy_normal
        # dx = γ precision (dy - share (dβ + x̂ dγ)), sorted into its terms in dy, x and 1
        of_dy[c] = gamma[c] * precision
        of_x[c] = -of_dy[c] * share * sum_dy_normal * precision
        constant[c] = -of_dy[c] * share * sum_dy[c] - of_x[c] * mean[c]
    for row in range(len(x)):
        for n in lanes(len(mean)):
            dx[row, n] = of_dy[n] * dy[row, n] + of_x[n] * x[row, n] + constant[n]
