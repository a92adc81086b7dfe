"""Layer norm (Ba et al., 2016): each row is brought to mean 0 and variance 1.

It has no weights, since the dense layer that follows can scale and shift.
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.elementary import ZERO
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import dot, lanes, total

EPSILON = 1e-5


def layer_norm(x: Array) -> tuple[Array, tuple[Array, Array]]:
    y, sigma = np.empty_like(x), np.empty(len(x))
    _normalise(x, y, sigma)
    return y, (y, sigma)


def layer_norm_backward(dy: Array, cache: tuple[Array, Array]) -> Array:
    dx = np.empty_like(dy)
    _normalise_backward(dy, *cache, dx)
    return dx


@in_place
def _normalise(x: Array, y: Array, sigma: Array) -> None:
    rows, k = x.shape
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


@in_place
def _normalise_backward(dy: Array, y: Array, sigma: Array, dx: Array) -> None:
    rows, k = y.shape
    for row in range(rows):
        # dx = (dy - mean(dy) - y mean(dy y)) / σ
        whole = ZERO
        for n in lanes(k):
            whole += dy[row, n]
        mean, along = total(whole) / k, dot(dy[row], y[row]) / k
        for n in lanes(k):
            dx[row, n] = (dy[row, n] - mean - along * y[row, n]) * (1 / sigma[row])
