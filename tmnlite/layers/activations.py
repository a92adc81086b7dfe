"""Element-wise layers. Each derivative is written in terms of the output y, so y is the cache."""

import numpy as np

from tmnlite.arrays import Array


class ReLU:
    def forward(self, x: Array) -> tuple[Array, Array]:
        y = np.maximum(x, 0)
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return np.where(y > 0, dy, 0)


class ELU:
    def forward(self, x: Array) -> tuple[Array, Array]:
        # y = x above zero, exp(x) - 1 below
        y = np.maximum(x, 0) + np.expm1(np.minimum(x, 0))
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        # the slope is 1 above zero, and exp(x) = y + 1 below
        return dy * (np.minimum(y, 0) + 1)


class Tanh:
    def forward(self, x: Array) -> tuple[Array, Array]:
        y = np.tanh(x)
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return dy * (1 - y * y)


class Sigmoid:
    def forward(self, x: Array) -> tuple[Array, Array]:
        # 1 / (1 + exp(-x)), in a form that cannot overflow
        y = 0.5 + 0.5 * np.tanh(0.5 * x)
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return dy * y * (1 - y)
