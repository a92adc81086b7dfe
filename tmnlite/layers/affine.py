"""The affine layer, y = x W + b.

x  (rows, inputs)      W  (inputs, outputs)
y  (rows, outputs)     b  (outputs,)
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.parameters import Parameters


class Affine:
    def __init__(
        self, params: Parameters, inputs: int, outputs: int, bias: bool = True, gain: float = 1.0
    ) -> None:
        self.W = params.uniform("W", (inputs, outputs), inputs, gain)
        self.b = params.uniform("b", (outputs,), inputs, gain) if bias else None

    def forward(self, x: Array) -> tuple[Array, Array]:
        """Return y, and the cache for `backward`."""
        y = x @ self.W.value
        if self.b is not None:
            y += self.b.value
        return y, x

    def backward(self, dy: Array, x: Array) -> Array:
        """Add to the weights' gradients, and return dx."""
        self.backward_weights(dy, x)
        # dx = dy Wᵀ
        return dy @ self.W.value.T

    def backward_weights(self, dy: Array, x: Array) -> None:
        """The weights' part of `backward`: all that a first layer needs."""
        # dW = xᵀ dy
        self.W.grad += x.T @ dy
        if self.b is not None:
            # db = the sum of dy's rows, as a product because that is several times faster
            self.b.grad += np.ones(len(dy), dy.dtype) @ dy
