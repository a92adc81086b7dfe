"""From the network's answer d = [d_p, d_u], in the local frame, to the next state:

    u'     = u + size Q d_u
    p'     = p + size Q d_p + stride u'
    trend' = decay trend + gain (u' - u)

The paper has size = 1, stride = 0 and no trends. With `coast`, d = 0 means constant velocity.
A trend is a fading sum of changes of velocity. There is one for each decay.
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import in_place
from tmnlite.layers.pairs import Motion
from tmnlite.layers.vectors import add_to, put, to_world, to_world_backward, vector
from tmnlite.locs.scales import Scales


class Advance:
    def __init__(self, coast: bool, decays: tuple[float, ...], scales: Scales) -> None:
        self.size = float(scales.change) if coast else 1.0
        self.stride = float(scales.stride) if coast else 0.0
        self.decay = np.array(decays, np.float64)
        self.gain = np.sqrt(1 - self.decay) / scales.change
        self._constants = self.size, self.stride, self.decay, self.gain

    def fill(self, motion: Motion, d: Array, moved: Motion) -> None:
        """Fill all of `moved` but its axes. It may be `motion` itself."""
        _advance(*self._constants, *motion, d, moved.position, moved.velocity, moved.trend)

    def fill_backward(self, dmoved: Motion, motion: Motion, d: Array, dmotion: Motion) -> Array:
        """Add to `dmotion`, and return dd."""
        dd = np.empty_like(d)
        _advance_backward(*self._constants, *dmoved[:3], motion.axes, d, *dmotion, dd)
        return dd

    def observed_trends(self, u: Array, previous: Array) -> Array:
        """Node n goes on from node previous[n]. A newcomer's trends are zero."""
        trend = np.zeros((len(u), len(self.decay), u.shape[1]))
        _observed_trends(self.decay, self.gain, u, previous, trend)
        return trend


@in_place
def _advance(
    size: float, stride: float, decay: Array, gain: Array,
    p: Array, u: Array, trend: Array, axes: Array, d: Array,
    next_p: Array, next_u: Array, next_trend: Array,
) -> None:  # fmt: skip
    D = p.shape[1]
    for n in range(len(d)):
        shift = size * to_world(axes[n], vector(d[n, :D]))
        push = size * to_world(axes[n], vector(d[n, D:]))
        put(next_u[n], vector(u[n]) + push)
        put(next_p[n], vector(p[n]) + shift + stride * vector(next_u[n]))
        for k in range(len(decay)):
            put(next_trend[n, k], decay[k] * vector(trend[n, k]) + gain[k] * push)


@in_place
def _advance_backward(
    size: float, stride: float, decay: Array, gain: Array,
    dnext_p: Array, dnext_u: Array, dnext_trend: Array, axes: Array, d: Array,
    dp: Array, du: Array, dtrend: Array, daxes: Array, dd: Array,
) -> None:  # fmt: skip
    D = dp.shape[1]
    for n in range(len(d)):
        dshift = vector(dnext_p[n])
        dpush = vector(dnext_u[n]) + stride * dshift  # u' moved p' too
        add_to(dp[n], dshift)
        add_to(du[n], dpush)
        for k in range(len(decay)):
            add_to(dtrend[n, k], decay[k] * vector(dnext_trend[n, k]))
            dpush = dpush + gain[k] * vector(dnext_trend[n, k])
        put(dd[n, :D], to_world_backward(size * dshift, axes[n], vector(d[n, :D]), daxes[n]))
        put(dd[n, D:], to_world_backward(size * dpush, axes[n], vector(d[n, D:]), daxes[n]))


@in_place
def _observed_trends(decay: Array, gain: Array, u: Array, previous: Array, trend: Array) -> None:
    for n in range(len(u)):
        for k in range(len(decay) if previous[n] >= 0 else 0):
            for axis in range(u.shape[1]):
                change = u[n, axis] - u[previous[n], axis]
                trend[n, k, axis] = decay[k] * trend[previous[n], k, axis] + gain[k] * change
