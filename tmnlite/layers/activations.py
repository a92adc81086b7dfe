"""Element-wise functions y = f(s), and their slopes. A dense layer names one by its `kind`."""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import scalar
from tmnlite.fast.lanes import exp, sigmoid, tanh, where

LINEAR, RELU, ELU_KIND, TANH, SIGMOID, SILU = KINDS = range(6)


@scalar
def activation(kind: int, s: Any) -> Any:
    if kind == RELU:
        return where(s < 0, 0, s)
    if kind == ELU_KIND:
        return where(s > 0, s, exp(where(s > 0, 0, s)) - 1)
    if kind == TANH:
        return tanh(s)
    if kind == SIGMOID:
        return sigmoid(s)
    if kind == SILU:
        return s * sigmoid(s)
    return s


@scalar
def activation_backward(kind: int, dy: Any, s: Any, y: Any) -> Any:
    """ds = dy f'(s). Only SiLU needs s: the other slopes follow from y."""
    if kind == RELU:
        return where(y > 0, dy, 0)
    if kind == ELU_KIND:
        return where(y > 0, dy, dy * (y + 1))  # below zero the slope is exp(s) = y + 1
    if kind == TANH:
        return dy * (1 - y * y)
    if kind == SIGMOID:
        return dy * y * (1 - y)
    if kind == SILU:
        return dy * (y + sigmoid(s) * (1 - y))  # (s σ)' = σ + s σ (1 - σ)
    return dy


class Activation:
    """One of these functions as a layer of its own, for an array of any shape."""

    kind: int

    def forward(self, x: Array) -> tuple[Array, Array]:
        y = activation(self.kind, np.asarray(x))
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return activation_backward(self.kind, dy, None, y)


class ReLU(Activation):
    kind = RELU


class ELU(Activation):
    kind = ELU_KIND


class Tanh(Activation):
    kind = TANH


class Sigmoid(Activation):
    kind = SIGMOID
