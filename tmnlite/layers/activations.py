"""Element-wise layers. Each derivative is written in terms of the output y, so y is the cache."""

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.jit import kernel
from tmnlite.layers.elementary import ONE, ZERO, exp


class ReLU:
    def forward(self, x: Array) -> tuple[Array, Array]:
        y = np.maximum(x, 0)
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        dx = np.empty_like(y, order="C")
        _relu_backward(_flat(dy, y), y.ravel(), dx.ravel())
        return dx


@kernel
def _relu_backward(dy: Array, y: Array, dx: Array) -> None:
    for n in range(len(y)):
        upstream = dy[n]
        dx[n] = upstream if y[n] > 0 else ZERO


class ELU:
    def forward(self, x: Array) -> tuple[Array, Array]:
        y = np.empty(x.shape, np.result_type(x, np.float32))
        _elu(_flat(x, y), y.ravel())
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        dx = np.empty_like(y, order="C")
        _elu_backward(_flat(dy, y), y.ravel(), dx.ravel())
        return dx


@kernel
def _elu(x: Array, y: Array) -> None:
    for n in range(len(x)):
        # y = x above zero, exp(x) - 1 below
        y[n] = x[n] if x[n] > 0 else exp(x[n]) - ONE


@kernel
def _elu_backward(dy: Array, y: Array, dx: Array) -> None:
    for n in range(len(y)):
        # the slope is 1 above zero, and exp(x) = y + 1 below
        dx[n] = dy[n] * (ONE if y[n] > 0 else y[n] + ONE)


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


def _flat(array: Array, like: Array) -> Array:
    return shaped("the array", array, like.shape, like.dtype).ravel()
