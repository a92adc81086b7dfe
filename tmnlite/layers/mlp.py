"""Dense layers, and perceptrons made of them.

    s = x W + b + extra        x     (rows, inputs)       W  (inputs, outputs)
    y = activation(s)          s, y  (rows, outputs)      b  (outputs,)

`extra` is optional: another layer's share of the sum.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import in_place, scalar
from tmnlite.fast.lanes import lanes
from tmnlite.fast.products import product
from tmnlite.layers.activations import KINDS, activation, activation_backward
from tmnlite.layers.parameters import Parameters

LINEAR, RELU, ELU, TANH, SIGMOID, SILU = KINDS
GAIN = 2.0  # first weights lie within ±GAIN / sqrt(inputs), which roughly keeps a signal's size


@in_place
def dense(x: Array, W: Array, b: Array, extra: Array, kind: int, s: Array, y: Array) -> None:
    """Fills s and y. `extra` may have no rows. Where s is not wanted, pass y for it."""
    block = rows_at_once(W.size)
    for first in range(0, len(x), block):
        stop = min(first + block, len(x))
        # s = b + extra + x W
        for row in range(first, stop):
            for n in lanes(len(b)):
                s[row, n] = b[n] + extra[row, n] if len(extra) else b[n]
        product(s[first:stop], x[first:stop], W, True)
        # y = activation(s)
        size = (stop - first) * len(b)
        sums, outputs = s[first:stop].reshape(size), y[first:stop].reshape(size)
        for n in lanes(size):
            outputs[n] = activation(kind, sums[n])


@in_place
def dense_backward(
    dy: Array, x: Array, s: Array, y: Array, WT: Array, kind: int,
    dW: Array, db: Array, ds: Array, dx: Array,
) -> None:  # fmt: skip
    """Adds to dW and db. Fills ds, which is also dextra, and dx unless it has no rows."""
    block = rows_at_once(dW.size)
    for first in range(0, len(x), block):
        stop = min(first + block, len(x))
        # ds = dy activation'(s)
        size = (stop - first) * len(db)
        sums, outputs = s[first:stop].reshape(size), y[first:stop].reshape(size)
        dsums, doutputs = ds[first:stop].reshape(size), dy[first:stop].reshape(size)
        for n in lanes(size):
            dsums[n] = activation_backward(kind, doutputs[n], sums[n], outputs[n])
        # db = Σ ds
        for n in lanes(len(db)):
            column = db[n]
            for row in range(first, stop):
                column = column + ds[row, n]
            db[n] = column
        # dW = xᵀ ds,   dx = ds Wᵀ
        product(dW, x[first:stop].T, ds[first:stop], True)
        if len(dx):
            product(dx[first:stop], ds[first:stop], WT, False)


@scalar
def rows_at_once(weights: int) -> int:
    """A block of rows is finished while it is still in the processor's cache.

    BLAS is quickest on products of under a million multiplications, or else on large ones.
    """
    return min(10**6 // weights, 256) if 0 < weights <= 8192 else 2048


class Dense:
    def __init__(
        self, params: Parameters, inputs: int, outputs: int, activation: int, gain: float = GAIN
    ) -> None:
        self.W = params.uniform("W", (inputs, outputs), inputs, gain)
        self.b = params.uniform("b", (outputs,), inputs, gain / GAIN)
        self.activation = activation

    def forward(self, x: Array, extra: Array | None = None) -> tuple[Array, Any]:
        W = self.W.value
        x = shaped("x", x, (None, len(W)), W.dtype)
        y = np.empty((len(x), W.shape[1]), W.dtype)
        s = np.empty_like(y) if self.activation == SILU else y
        extra = y[:0] if extra is None else shaped("extra", extra, y.shape, W.dtype)
        dense(x, W, self.b.value, extra, self.activation, s, y)
        return y, (self, x, s, y)

    def backward(self, dy: Array, cache: Any, want_dx: bool = True) -> Array:
        """Add to the weights' gradients, and return dx. If it is not wanted, it has no rows."""
        return self.backward_with_extra(dy, cache, want_dx)[0]

    def backward_with_extra(
        self, dy: Array, cache: Any, want_dx: bool = True
    ) -> tuple[Array, Array]:
        """The same, but return dx and dextra."""
        owner, x, s, y = cache
        if owner is not self:
            raise ValueError("this cache belongs to another layer")
        return self.fill_backward(shaped("dy", dy, y.shape, y.dtype), x, y, want_dx, s)

    # The same two passes for a model that has made and checked its own buffers.

    def fill(self, x: Array, y: Array, extra: Array | None = None) -> None:
        """s is not kept, so there can be no backward pass through a SiLU."""
        extra = y[:0] if extra is None else extra
        dense(x, self.W.value, self.b.value, extra, self.activation, y, y)

    def fill_backward(
        self, dy: Array, x: Array, y: Array, want_dx: bool = True, s: Array | None = None
    ) -> tuple[Array, Array]:
        """Return dx and dextra."""
        if s is None and self.activation == SILU:
            raise ValueError("the slope of SiLU needs s")
        s, WT = y if s is None else s, self.W.value.T.copy()
        ds, dx = np.empty(y.shape, y.dtype), np.empty((len(x) * want_dx, x.shape[1]), x.dtype)
        dense_backward(dy, x, s, y, WT, self.activation, self.W.grad, self.b.grad, ds, dx)
        return dx, ds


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

    def backward(self, dy: Array, caches: list[Any], want_dx: bool = True) -> Array:
        for layer, cache in zip(self.layers[::-1], caches[::-1], strict=True):
            dy = layer.backward(dy, cache, want_dx or layer is not self.layers[0])
        return dy

    def buffers(self, rows: int) -> list[Array]:
        """Each layer's y, for `fill`."""
        biases = [layer.b.value for layer in self.layers]
        return [np.empty((rows, len(b)), b.dtype) for b in biases]

    def fill(self, x: Array, ys: list[Array]) -> Array:
        for layer, y in zip(self.layers, ys, strict=True):
            layer.fill(x, y)
            x = y
        return x

    def fill_backward(self, dy: Array, x: Array, ys: list[Array], want_dx: bool = True) -> Array:
        for n in reversed(range(len(ys))):
            dy, _ = self.layers[n].fill_backward(dy, ys[n - 1] if n else x, ys[n], want_dx or n > 0)
        return dy
