"""From each step's velocity to the way travelled: a running sum, in float64.

velocity  (steps, n, D)   in units of `speed`, which is (D,)
way       (steps, n, D)
"""

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import in_place


class Travel:
    """`speed` is a constant."""

    def __init__(self, speed: Array) -> None:
        self.speed = speed

    def forward(self, velocity: Array) -> tuple[Array, None]:
        # the way by step t = speed Σ velocity up to t
        way = np.empty(velocity.shape)
        _running_sum(velocity, shaped("speed", self.speed, way.shape[2:], np.float64), way)
        return way, None

    def backward(self, dway: Array, _: None) -> Array:
        # so a step's velocity gets the gradient of that step and of every later one
        return self.forward(dway[::-1])[0][::-1]


@in_place
def _running_sum(x: Array, scale: Array, out: Array) -> None:
    steps, n, D = x.shape
    for d in range(D):
        for t in range(steps):
            for i in range(n):
                out[t, i, d] = scale[d] * x[t, i, d] + (out[t - 1, i, d] if t else 0.0)
