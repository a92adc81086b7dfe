"""A multi-layer perceptron: affine layers called 1, 2, ..., with an activation between them."""

from collections.abc import Sequence
from typing import Any

from tmnlite.arrays import Array
from tmnlite.layers.affine import Affine
from tmnlite.layers.parameters import Parameters


class MLP:
    def __init__(
        self,
        params: Parameters,
        sizes: Sequence[int],
        activation: Any,
        activate_last: bool = False,
        last_gain: float = 1.0,
    ) -> None:
        """`sizes` runs from the input's to the output's. `last_gain` scales the last weights."""
        self.layers: list[Any] = []
        for n in range(1, len(sizes)):
            last = n == len(sizes) - 1
            gain = last_gain if last else 1.0
            self.layers.append(Affine(params.scope(str(n)), sizes[n - 1], sizes[n], gain=gain))
            if activate_last or not last:
                self.layers.append(activation)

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
