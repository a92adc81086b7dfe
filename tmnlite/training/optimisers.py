"""Optimisers, clipping and the learning-rate schedule. All see the weights as one vector."""

import math

import numpy as np
from scipy.linalg import norm

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import kernel
from tmnlite.fast.lanes import ZERO

WARM_UP = 0.05  # the share of training over which the rate rises


def cosine_schedule(progress: float) -> float:
    """The share of the highest learning rate to use, as progress goes from 0 to 1."""
    if progress < WARM_UP:
        return 0.02 + 0.98 * progress / WARM_UP
    return 0.505 + 0.495 * math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))


def clip(grads: Array, limit: float) -> float:
    """Shorten `grads` to a length of at most `limit`, unless that is 0. Return the old length."""
    length = float(norm(grads, check_finite=False))  # BLAS's, whose squares do not overflow
    if 0 < limit < length:
        grads *= limit / length
    return length


@kernel
def decay(values: Array, grads: Array, share: float) -> None:
    """Shrink the weights by `share`, but for those that took no part in this step."""
    for n in range(len(values) if share else 0):
        values[n] -= values.dtype.type(share) * values[n] if grads[n] else ZERO


class SGD:
    """Stochastic gradient descent with momentum."""

    def __init__(self, values: Array, momentum: float = 0.9) -> None:
        self.values, self.momentum = values, momentum
        self.moments = np.zeros((1, len(values)), values.dtype)

    def step(self, grads: Array, rate: float, count: int) -> None:
        # v = μ v + g,   θ = θ - rate v
        velocity = self.moments[0]
        velocity *= self.momentum
        velocity += grads
        self.values -= rate * velocity


class Adam:
    """Steps along the mean gradient, divided by its root mean square (Kingma and Ba, 2015)."""

    def __init__(self, values: Array, momentum: float = 0.9, beta2: float = 0.999) -> None:
        self.values, self.beta1, self.beta2 = values, momentum, beta2
        self.moments = np.zeros((2, len(values)), values.dtype)

    def step(self, grads: Array, rate: float, count: int) -> None:
        """Take step number `count`, counted from 1."""
        grads = shaped("grads", grads, self.values.shape, self.values.dtype)
        # The moments start at zero; dividing each by 1 - βᵗ removes that bias.
        root = math.sqrt(1 - self.beta2**count)
        size, epsilon = rate * root / (1 - self.beta1**count), 1e-8 * root
        numbers = np.array([1 - self.beta1, 1 - self.beta2, size, epsilon], grads.dtype)
        _adam(self.values, grads, *self.moments, *numbers)


@kernel
def _adam(
    values: Array, g: Array, m: Array, v: Array, new1: float, new2: float, size: float, eps: float
) -> None:
    for n in range(len(values)):
        # m = β₁ m + (1 - β₁) g,   v = β₂ v + (1 - β₂) g²,   θ = θ - rate m / (√v + ε)
        m[n] += new1 * (g[n] - m[n])
        v[n] += new2 * (g[n] * g[n] - v[n])
        values[n] -= size * m[n] / (np.sqrt(v[n]) + eps)


OPTIMISERS: dict[str, type[Adam | SGD]] = {"adam": Adam, "sgd": SGD}
