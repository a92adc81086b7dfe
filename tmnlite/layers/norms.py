"""Normalisation: of each column over a batch, or of each row by itself."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import empty, kernel, zeros
from tmnlite.fast.lanes import ZERO, dot, lanes, total
from tmnlite.layers.parameters import Parameters, View, values

# Batch normalisation, column by column: y = γ x̂ + β, with x̂ = (x - mean) / sqrt(variance + ε).
#
# In `training`, the mean and variance are those of x's own rows. Otherwise they are running
# averages, which are constants, so that no row's result depends on any other row.

EPSILON = 1e-5
NEW_SHARE = 0.1  # of a running average, at each gradient step


class NormWeights(NamedTuple):
    gamma: Array
    beta: Array
    mean: Array  # the running averages, in float64
    variance: Array


NormCache = tuple[Array, Array, Array, float]  # x, mean, variance, and each row's share in those


@kernel
def batch_norm(w: NormWeights, x: Array, training: bool) -> tuple[Array, NormCache]:
    (gamma, beta, mean, variance), (rows, size) = w, x.shape
    share = 1 / rows if training else 0.0
    if training:
        mean, variance = _column_sums(x, x, mean)
        for c in range(size):
            mean[c] *= share
            variance[c] = max(share * variance[c] - mean[c] * mean[c], 0.0)
    y, scale, centre = empty(x.shape, x), empty(size, x), empty(size, x)
    for c in range(size):
        scale[c], centre[c] = gamma[c] / np.sqrt(variance[c] + EPSILON), mean[c]
    for row in range(rows):
        for n in lanes(size):
            y[row, n] = scale[n] * (x[row, n] - centre[n]) + beta[n]
    return y, (x, mean, variance, share)


@kernel
def batch_norm_backward(dy: Array, cache: NormCache, wT: NormWeights, dw: NormWeights) -> Array:
    (x, mean, variance, share), (rows, size) = cache, dy.shape
    sum_dy, sum_dy_x = _column_sums(dy, x, mean)
    dx, of_dy, of_x, constant = empty(x.shape, x), empty(size, x), empty(size, x), empty(size, x)
    for c in range(size):
        # dβ = Σ dy, and dγ = Σ dy x̂
        precision = 1 / np.sqrt(variance[c] + EPSILON)
        sum_dy_normal = (sum_dy_x[c] - mean[c] * sum_dy[c]) * precision
        dw.beta[c] += sum_dy[c]
        dw.gamma[c] += sum_dy_normal
        # dx = γ precision (dy - share (dβ + x̂ dγ)), sorted into its terms in dy, x and 1
        of_dy[c] = wT.gamma[c] * precision
        of_x[c] = -of_dy[c] * share * sum_dy_normal * precision
        constant[c] = -of_dy[c] * share * sum_dy[c] - of_x[c] * mean[c]
    for row in range(rows):
        for n in lanes(size):
            dx[row, n] = of_dy[n] * dy[row, n] + of_x[n] * x[row, n] + constant[n]
    return dx


@kernel
def _column_sums(a: Array, b: Array, like: Array) -> tuple[Array, Array]:
    """Σ a and Σ a b down each column, in float64."""
    sum_a, sum_ab = zeros(like.shape, like), zeros(like.shape, like)
    for row in range(len(a)):
        for c in range(len(like)):
            sum_a[c] += a[row, c]
            sum_ab[c] += np.float64(a[row, c]) * b[row, c]
    return sum_a, sum_ab


class Running:
    """Running averages, which belong with a network's weights but have no gradient.

    A training step only notes what it saw. `update` folds the notes in between two steps, so within
    a step the averages are constants, for every thread. They live in `store`, by name.
    """

    def __init__(self, store: dict[str, Array]) -> None:
        self.store, self.noted = store, dict[str, ArrayLike]()

    def add(self, name: str, initial: ArrayLike) -> Array:
        """Declare an average. One that is already in the store keeps its value."""
        value = self.store.get(name, initial)
        self.store[name] = shaped(name, value, np.shape(initial) or (1,), np.float64)
        return self.store[name]

    def update(self) -> None:
        for name, noted in self.noted.items():
            self.store[name] += NEW_SHARE * (noted - self.store[name])
        self.noted.clear()


class BatchNorm:
    def __init__(self, params: Parameters, running: Running, name: str, size: int) -> None:
        self.running, self.names = running, (f"{name}.mean", f"{name}.variance")
        self.gamma = params.add(f"{name}.gamma", np.ones(size))
        self.beta = params.add(f"{name}.beta", np.zeros(size))
        self.averages = list(map(running.add, self.names, (np.zeros(size), np.ones(size))))

    def weights(self, view: View = values) -> NormWeights:
        return NormWeights(view(self.gamma), view(self.beta), *self.averages)

    def note(self, cache: NormCache) -> None:
        """Let the statistics of this training pass move the running averages."""
        self.running.noted.update(zip(self.names, cache[1:3], strict=True))


# Layer norm (Ba et al., 2016): each row is brought to mean 0 and variance 1.
#
# It has no weights, since the dense layer that follows can scale and shift.


@kernel
def layer_norm(x: Array) -> tuple[Array, tuple[Array, Array]]:
    rows, k = x.shape
    y, sigma = empty(x.shape, x), empty(rows, x)
    for row in range(rows):
        # y = (x - mean) / σ
        whole = ZERO
        for n in lanes(k):
            whole += x[row, n]
        mean = total(whole) / k
        for n in lanes(k):
            y[row, n] = x[row, n] - mean
        sigma[row] = np.sqrt(dot(y[row], y[row]) / k + EPSILON)
        for n in lanes(k):
            y[row, n] *= 1 / sigma[row]
    return y, (y, sigma)


@kernel
def layer_norm_backward(dy: Array, cache: tuple[Array, Array]) -> Array:
    y, sigma = cache
    (rows, k), dx = y.shape, empty(y.shape, y)
    for row in range(rows):
        # dx = (dy - mean(dy) - y mean(dy y)) / σ
        whole = ZERO
        for n in lanes(k):
            whole += dy[row, n]
        mean, along = total(whole) / k, dot(dy[row], y[row]) / k
        for n in lanes(k):
            dx[row, n] = (dy[row, n] - mean - along * y[row, n]) * (1 / sigma[row])
    return dx
