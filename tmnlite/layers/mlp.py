"""Dense layers, y = activation(x W + b), and perceptrons made of them.

    x  (rows, inputs)      W  (inputs, outputs)
    y  (rows, outputs)     b  (outputs,)

A rollout runs hundreds of these on few rows, and training runs them on very many. So a layer is one
kernel, which finishes a block of rows while it is still in the processor's cache.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.elementary import ONE, ZERO, exp, tanh
from tmnlite.fast.jit import kernel
from tmnlite.fast.lanes import lanes
from tmnlite.fast.products import product
from tmnlite.fast.rows import transposed
from tmnlite.layers.parameters import Parameters

LINEAR, RELU, ELU, TANH = range(4)
GAIN = 2.0  # first weights lie within ±GAIN / sqrt(inputs), which roughly keeps a signal's size


def rows_at_once(weights: int) -> int:
    """BLAS is quickest on products of under a million multiplications, or else on large ones."""
    return min(10**6 // weights, 256) if 0 < weights <= 8192 else 2048


class Dense:
    def __init__(
        self, params: Parameters, inputs: int, outputs: int, activation: int, gain: float = GAIN
    ) -> None:
        self.W = params.uniform("W", (inputs, outputs), inputs, gain)
        self.b = params.uniform("b", (outputs,), inputs, gain / GAIN)
        self.activation = activation
        self.block = rows_at_once(self.W.value.size)

    def forward(self, x: Array, extra: Array | None = None) -> tuple[Array, Any]:
        """`extra`, if given, is added before the activation."""
        W = self.W.value
        x = shaped("x", x, (None, len(W)), W.dtype)
        y = np.empty((len(x), W.shape[1]), W.dtype)
        added = y[:0] if extra is None else shaped("extra", extra, y.shape, W.dtype)
        _dense(x, W, self.b.value, added, self.activation, self.block, y)
        return y, (self, x, y)

    def backward(self, dy: Array, cache: Any) -> Array:
        """Add to the weights' gradients, and return dx."""
        return self._backward(dy, cache, min(self.block, len(dy)))[0]

    def backward_with_extra(self, dy: Array, cache: Any) -> tuple[Array, Array]:
        """The same, but return dx and dextra."""
        return self._backward(dy, cache, len(dy))

    def _backward(self, dy: Array, cache: Any, kept: int) -> tuple[Array, Array]:
        """dx, and `kept` rows of the gradient of the sum that the activation was given."""
        (owner, x, y), W = cache, self.W
        if owner is not self:
            raise ValueError("this cache belongs to another layer")
        dy = shaped("dy", dy, y.shape, y.dtype)
        dx, dsum = np.empty(x.shape, x.dtype), np.empty((kept, y.shape[1]), x.dtype)
        _dense_backward(
            dy, y, x, W.value, W.grad, self.b.grad, self.activation, self.block, dsum, dx
        )
        return dx, dsum


@kernel
def _dense(x: Array, W: Array, b: Array, extra: Array, kind: int, block: int, y: Array) -> None:
    for first in range(0, len(x), block):
        rows = slice(first, first + block)
        sums = y[rows]
        for row in range(len(sums)):
            for c in lanes(len(b)):
                sums[row, c] = b[c]
        product(sums, x[rows], W, True)
        s, more = sums.ravel(), extra[rows].ravel()
        for n in range(len(more)):
            s[n] += more[n]
        if kind == RELU:
            for n in range(len(s)):
                s[n] = ZERO if s[n] < 0 else s[n]
        elif kind == ELU:
            for n in range(len(s)):
                s[n] = s[n] if s[n] > 0 else exp(s[n]) - ONE
        elif kind == TANH:
            for n in range(len(s)):
                s[n] = tanh(s[n])


@kernel
def _dense_backward(
    dy: Array,
    y: Array,
    x: Array,
    W: Array,
    dW: Array,
    db: Array,
    kind: int,
    block: int,
    dsum: Array,  # for all rows, or for one block after another
    dx: Array,
) -> None:
    WT = transposed(W.reshape(1, W.shape[0], W.shape[1]), len(W))[0]
    for first in range(0, len(x), block):
        rows = slice(first, first + block)
        dsums = dsum[rows] if len(dsum) == len(y) else dsum[: len(y[rows])]
        up, out, ds = dy[rows].ravel(), y[rows].ravel(), dsums.ravel()
        for n in range(len(ds)):
            # Each slope in terms of y: ReLU's is 0 below zero, ELU's y + 1, and tanh's is 1 - y².
            below = ZERO if kind == RELU else out[n] + ONE if kind == ELU else ONE
            slope = ONE - out[n] * out[n] if kind == TANH else ONE if out[n] > 0 else below
            ds[n] = up[n] * slope
        # db = Σ dsum,   dW = xᵀ dsum,   dx = dsum Wᵀ
        for row in range(len(dsums)):
            for c in lanes(len(db)):
                db[c] += dsums[row, c]
        product(dW, x[rows].T, dsums, True)
        product(dx[rows], dsums, WT, False)


class MLP:
    """Dense layers called 1, 2, ... `sizes` runs from the input's to the output's."""

    def __init__(
        self,
        params: Parameters,
        sizes: Sequence[int],
        activation: int,
        last_activation: int = LINEAR,
        last_gain: float = GAIN,
    ) -> None:
        kinds = [(activation, GAIN)] * (len(sizes) - 2) + [(last_activation, last_gain)]
        self.layers = [
            Dense(params.scope(str(n + 1)), sizes[n], sizes[n + 1], *kind)
            for n, kind in enumerate(kinds)
        ]

    def forward(self, x: Array) -> tuple[Array, list[Any]]:
        caches = []
        for layer in self.layers:
            x, cache = layer.forward(x)
            caches.append(cache)
        return x, caches

    def backward(self, dy: Array, caches: list[Any]) -> Array:
        for layer, cache in zip(self.layers[::-1], caches[::-1], strict=True):
            dy = layer.backward(dy, cache)
        return dy
