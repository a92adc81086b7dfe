"""A network's weights: named views of one flat buffer, so that an optimiser sees one vector."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tmnlite.arrays import Array, aligned


@dataclass
class Weight:
    """One array of weights, and the gradient that backward passes add into."""

    value: Array
    grad: Array


# A layer's two functions take its weights as a named tuple: `layer.weights(view)` makes one.
View = Callable[[Weight], Array]


def values(weight: Weight) -> Array:
    """For `w`, which a forward pass reads."""
    return weight.value


def transposed(weight: Weight) -> Array:
    """For `wT`, which a backward pass reads. A copy, since products on a view of Wᵀ are slow."""
    W = weight.value
    if W.ndim < 2:
        return W
    WT = aligned(W.mT.shape, W.dtype)
    WT[...] = W.mT
    return WT


def gradients(weight: Weight) -> Array:
    """For `dw`, which a backward pass adds to."""
    return weight.grad


VIEWS = values, transposed, gradients


class Parameters:
    """Layers declare their weights here. `pack` then moves them into `values` and `grads`."""

    def __init__(self, seed: int = 0, dtype: DTypeLike = np.float32) -> None:
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)
        self.weights: dict[str, Weight] = {}
        self.values: Array = np.empty(0, dtype)
        self.grads: Array = np.empty(0, dtype)
        self._prefix = ""

    def scope(self, name: str) -> "Parameters":
        """The same store, for a layer whose weights are to be called `name.<weight>`."""
        inner = copy.copy(self)
        inner._prefix = f"{self._prefix}{name}."
        return inner

    def add(self, name: str, initial: ArrayLike) -> Weight:
        """Declare a weight."""
        name = self._prefix + name
        if name in self.weights:
            raise ValueError(f"two weights are called {name}; give each layer its own scope")
        value = np.array(initial, self.dtype, order="C")
        self.weights[name] = Weight(value, np.zeros_like(value))
        return self.weights[name]

    def uniform(self, name: str, shape: tuple[int, ...], fan_in: int, gain: float = 1.0) -> Weight:
        """Declare a weight drawn evenly from ±gain / sqrt(fan_in)."""
        bound = gain / np.sqrt(max(fan_in, 1))
        return self.add(name, self.rng.uniform(-bound, bound, shape))

    def pack(self) -> None:
        """Make every weight a view of the flat buffers."""
        own = np.concatenate([[], *(weight.value.ravel() for weight in self.weights.values())])
        self.values, self.grads = aligned(own.shape, self.dtype), aligned(own.shape, self.dtype)
        self.values[:], self.grads[:] = own, 0
        named_values, named_grads = self.named(self.values), self.named(self.grads)
        for name, weight in self.weights.items():
            weight.value, weight.grad = named_values[name], named_grads[name]

    def named(self, flat: Array) -> dict[str, Array]:
        """A flat vector as views with the weights' names and shapes."""
        views, start = {}, 0
        for name, weight in self.weights.items():
            views[name] = flat[start : start + weight.value.size].reshape(weight.value.shape)
            start += weight.value.size
        return views
