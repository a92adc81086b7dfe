"""From the network's answer d = [d_p, d_u], in the local frame, to the next state:

    u' = u + size Q d_u
    p' = p + size Q d_p + stride u'

The paper has size = 1 and stride = 0. With `coast`, d = 0 means constant velocity.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import in_place
from tmnlite.layers.pairs import Motion
from tmnlite.layers.vectors import (
    add_outer,
    add_to,
    plus,
    put,
    times,
    to_local,
    to_world,
    vector,
)
from tmnlite.models.locs.scales import Scales


class Advance:
    def __init__(self, coast: bool, scales: Scales) -> None:
        self.size = scales.change if coast else 1.0
        self.stride = scales.stride if coast else 0.0

    def forward(self, motion: Motion, d: Array) -> tuple[tuple[Array, Array], Any]:
        """Return p' and u'."""
        nodes, D = motion.position.shape
        d = shaped("d", d, (nodes, 2 * D), d.dtype)
        p, u = np.zeros((nodes, D)), np.zeros((nodes, D))
        _advance(self.size, self.stride, motion, d, p, u)
        return (p, u), (motion.axes, d)

    def backward(self, dp: Array, du: Array, cache: Any, dmotion: Motion) -> Array:
        """Add to `dmotion`, and return dd."""
        axes, d = cache
        dp = shaped("dp", dp, dmotion.position.shape, np.float64)
        du, dd = shaped("du", du, dp.shape, np.float64), np.empty(d.shape, d.dtype)
        _advance_backward(self.size, self.stride, dp, du, axes, d, dmotion, dd)
        return dd


@in_place
def _advance(size: float, stride: float, was: Motion, d: Array, p: Array, u: Array) -> None:
    D = p.shape[1]
    for n in range(len(d)):
        shift, push = (
            to_world(was.axes[n], vector(d[n, :D])),
            to_world(was.axes[n], vector(d[n, D:])),
        )
        put(u[n], plus(vector(was.velocity[n]), times(size, push)))
        move = plus(times(size, shift), times(stride, vector(u[n])))
        put(p[n], plus(vector(was.position[n]), move))


@in_place
def _advance_backward(
    size: float, stride: float, dp: Array, du: Array, axes: Array, d: Array, dwas: Motion, dd: Array
) -> None:
    D = dp.shape[1]
    for n in range(len(d)):
        dmove = vector(dp[n])
        dvelocity = plus(vector(du[n]), times(stride, dmove))  # u' moved p' too
        add_to(dwas.position[n], dmove)
        add_to(dwas.velocity[n], dvelocity)
        for half, dworld in enumerate((times(size, dmove), times(size, dvelocity))):
            # world = Q local, so dlocal = Qᵀ dworld
            local = slice(half * D, (half + 1) * D)
            put(dd[n, local], to_local(axes[n], dworld))
            add_outer(dwas.axes[n], vector(d[n, local]), dworld)
