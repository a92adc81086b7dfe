"""Layer norm (Ba et al., 2016): each row is brought to mean 0 and variance 1.

It has no weights, since the dense layer that follows can scale and shift.
"""

import numpy as np

from tmnlite.arrays import Array

EPSILON = 1e-5


class LayerNorm:
    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array]]:
        # y = (x - mean) / σ
        y = x - _mean(x)
        sigma = np.sqrt(_mean_product(y, y) + EPSILON)  # (rows, 1)
        y /= sigma
        return y, (y, sigma)

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        # dx = (dy - mean(dy) - y mean(dy y)) / σ
        y, sigma = cache
        return (dy - _mean(dy) - y * _mean_product(dy, y)) / sigma


def _mean(x: Array) -> Array:
    return x @ np.full((x.shape[1], 1), 1 / x.shape[1], x.dtype)


def _mean_product(a: Array, b: Array) -> Array:
    return np.vecdot(a, b)[:, None] / a.shape[1]
