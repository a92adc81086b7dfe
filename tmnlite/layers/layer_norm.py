"""Layer norm (Ba et al., 2016): each row is brought to mean 0 and variance 1.

It has no weights, since the dense layer that follows can scale and shift.
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.allocate import empty
from tmnlite.fast.elementary import ZERO
from tmnlite.fast.jit import kernel
from tmnlite.fast.lanes import dot, lanes, total

EPSILON = 1e-5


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
