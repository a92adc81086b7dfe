"""Dense layers, and perceptrons made of them.

    s = x W + b + extra        x     (rows, inputs)       W  (inputs, outputs)
    y = activation(s)          s, y  (rows, outputs)      b  (outputs,)

`extra` is optional: another layer's share of the sum.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array, own, shaped
from tmnlite.fast.jit import empty, kernel
from tmnlite.fast.lanes import lanes
from tmnlite.fast.products import product
from tmnlite.layers.activations import KINDS, activation, activation_backward
from tmnlite.layers.parameters import Parameters, View, Weight, gradients, transposed, values

LINEAR, RELU, ELU, TANH, SIGMOID, SILU = KINDS
GAIN = 2.0  # first weights lie within ±GAIN / sqrt(inputs), which roughly keeps a signal's size


class DenseWeights(NamedTuple):
    W: Array
    b: Array
    activation: int


DenseCache = tuple[Array, Array, Array]  # x, s, y
MLPWeights = tuple[DenseWeights, ...]
MLPCache = tuple[DenseCache, ...]


@kernel
def dense(w: DenseWeights, x: Array, extra: Array) -> tuple[Array, DenseCache]:
    """y = activation(x W + b + extra). For no `extra`, give one with no rows."""
    W, b, kind = w
    y = empty((len(x), len(b)), x)
    s = empty(y.shape, x) if kind == SILU else y  # no other slope needs s
    # s = b + extra + x W
    for row in range(len(x)):
        for n in lanes(len(b)):
            s[row, n] = b[n] + extra[row, n] if len(extra) else b[n]
    product(s, x, W, True)
    # y = activation(s)
    sums, outputs = s.reshape(y.size), y.reshape(y.size)
    for n in lanes(y.size):
        outputs[n] = activation(kind, sums[n])
    return y, (x, s, y)


@kernel
def dense_backward(
    dy: Array, cache: DenseCache, wT: DenseWeights, dw: DenseWeights, want_dx: bool
) -> tuple[Array, Array]:
    """Return dx, which has no rows unless it is wanted, and dextra, which is ds."""
    (x, s, y), (dW, db, kind) = cache, dw
    ds, dx = empty(y.shape, y), empty((len(x) * want_dx, len(dW)), y)
    # ds = dy activation'(s)
    sums, outputs = s.reshape(y.size), y.reshape(y.size)
    dsums, doutputs = ds.reshape(y.size), dy.reshape(y.size)
    for n in lanes(y.size):
        dsums[n] = activation_backward(kind, doutputs[n], sums[n], outputs[n])
    # db = Σ ds
    for n in lanes(len(db)):
        column = db[n]
        for row in range(len(x)):
            column = column + ds[row, n]
        db[n] = column
    # dW = xᵀ ds,   dx = ds Wᵀ
    product(dW, x.T, ds, True)
    if want_dx:
        product(dx, ds, wT.W, False)
    return dx, ds


@kernel
def mlp(w: MLPWeights, x: Array) -> tuple[Array, MLPCache]:
    """The first layer, and then the rest."""
    y, first = dense(w[0], x, x[:0])
    if len(w) == 1:
        return y, (first,)
    y, rest = mlp(w[1:], y)
    return y, (first,) + rest  # noqa: RUF005 (Numba cannot unpack it)


@kernel
def mlp_backward(
    dy: Array, cache: MLPCache, wT: MLPWeights, dw: MLPWeights, want_dx: bool = True
) -> Array:
    """The rest, and then the first layer."""
    if len(dw) > 1:
        dy = mlp_backward(dy, cache[1:], wT[1:], dw[1:])
    return dense_backward(dy, cache[0], wT[0], dw[0], want_dx)[0]


class Dense:
    def __init__(
        self, params: Parameters, inputs: int, outputs: int, activation: int, gain: float = GAIN
    ) -> None:
        self.W = params.uniform("W", (inputs, outputs), inputs, gain)
        self.b = params.uniform("b", (outputs,), inputs, gain / GAIN)
        self.activation = activation

    def weights(self, view: View = values) -> DenseWeights:
        return DenseWeights(view(self.W), view(self.b), self.activation)

    def forward(self, x: Array, extra: Array | None = None) -> tuple[Array, Any]:
        w = self.weights()
        x = shaped("x", x, (None, len(w.W)), w.W.dtype)
        extra = x[:0] if extra is None else shaped("extra", extra, (len(x), len(w.b)), x.dtype)
        y, cache = dense(w, x, extra)
        return y, (self, cache)

    def backward(self, dy: Array, cache: Any, want_dx: bool = True) -> Array:
        """Add to the weights' gradients, and return dx. If it is not wanted, it has no rows."""
        return self.backward_with_extra(dy, cache, want_dx)[0]

    def backward_with_extra(
        self, dy: Array, cache: Any, want_dx: bool = True
    ) -> tuple[Array, Array]:
        """The same, but return dx and dextra."""
        x, s, y = own(self, cache)
        dy, wT = shaped("dy", dy, y.shape, y.dtype), self.weights(transposed)
        return dense_backward(dy, (x, s, y), wT, self.weights(gradients), want_dx)


class Affine(Dense):
    """y = x W + b: a dense layer with no activation."""

    def __init__(
        self, params: Parameters, inputs: int, outputs: int, bias: bool = True, gain: float = 1.0
    ) -> None:
        self.W = params.uniform("W", (inputs, outputs), inputs, gain)
        never_trained = Weight(*np.zeros((2, outputs), params.dtype))
        self.b = params.uniform("b", (outputs,), inputs, gain) if bias else never_trained
        self.activation = LINEAR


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

    def weights(self, view: View = values) -> MLPWeights:
        return tuple(layer.weights(view) for layer in self.layers)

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
