"""Into the local frames, and back out. The rest of the network never sees the world's coordinates.

    p, u   (nodes, D)          position and velocity
    trend  (nodes, trends, D)  recent changes of velocity, in sums that fade at different rates
    axes   (nodes, D, D)       Qᵀ. The columns of Q are an agent's axes, so here they are the rows
    own    (nodes, own_size)   a node's own motion, in its own frame
    a      (edges, edge_size)  sender j as receiver i sees it; a[:, pose] says where j is and faces
    d      (nodes, 2 D)        the network's answer [d_p, d_u], in the local frame

`own`, `a` and `d` do not change when the whole scene is turned or moved.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import empty, kernel, scalar, zeros
from tmnlite.fast.vector import Vector, xyz
from tmnlite.layers.graphs import Graph
from tmnlite.layers.vectors import add, put, vector

DECAYS = (0.0, 0.6, 0.9)  # of the trends, at each step
TOUCHING = 0.02  # of the usual distance; nearer than this, the direction to a neighbour fades out
NEAR = 8.0  # closeness runs from NEAR to -NEAR: wide enough for sharp rules to be learnt quickly
VECTORS = 5  # on each edge

Motion = tuple[Array, Array, Array, Array]  # p, u, trend and axes, or their gradients; all float64


@scalar
def to_local(axes: Array, v: Vector) -> Vector:
    """Qᵀ v"""
    z = vector(axes[2]) @ v if len(axes) > 2 else 0.0
    return xyz(vector(axes[0]) @ v, vector(axes[1]) @ v, z)


@scalar
def to_local_backward(dy: Vector, axes: Array, v: Vector, daxes: Array) -> Vector:
    """Add dy vᵀ to daxes, and return dv = Q dy."""
    for a in range(len(daxes)):
        add(daxes[a], dy[a] * v)
    return to_world(axes, dy)


@scalar
def to_world(axes: Array, v: Vector) -> Vector:
    """Q v"""
    flat = v[0] * vector(axes[0]) + v[1] * vector(axes[1])
    return flat + v[2] * vector(axes[2]) if len(axes) > 2 else flat


@scalar
def to_world_backward(dy: Vector, axes: Array, v: Vector, daxes: Array) -> Vector:
    """Add v dyᵀ to daxes, and return dv = Qᵀ dy."""
    for a in range(len(daxes)):
        add(daxes[a], v[a] * dy)
    return to_local(axes, dy)


class Sizes(NamedTuple):
    """What the network must know of its features."""

    own: int
    velocity: int  # the first columns of `own`, which are all that the encoder reads of it
    edge: int
    pose: slice


class Features(NamedTuple):
    """Features without angles, so without jumps. With r = p_j - p_i and ρ = |r| / usual:

        own = Q_iᵀ [u_i, trend_i]
        a   = [NEAR (1 - ρ) / (1 + ρ),
               Q_iᵀ [r / (usual + |r|), ahead_j, direction(r), u_j - u_i, u_i]]

    Distances are squeezed into a fixed range, so a far-off neighbour cannot swamp the network.
    """

    usual: float  # distance between neighbours
    like: Array  # any array of the network's dtype

    def sizes(self, D: int) -> Sizes:
        return Sizes((1 + len(DECAYS)) * D, D, 1 + VECTORS * D, slice(0, 1 + 2 * D))

    @kernel
    def forward(
        self, p: Array, u: Array, trend: Array, axes: Array, graph: Graph
    ) -> tuple[tuple[Array, Array], tuple[Motion, Graph]]:
        (nodes, trends, D), usual = trend.shape, self.usual
        own = empty((nodes, (1 + trends) * D), self.like)
        a = empty((len(graph.sender), 1 + VECTORS * D), self.like)
        for i in range(len(p)):
            for k in range(1 + trends):
                v = vector(trend[i, k - 1] if k else u[i])
                put(own[i, _slot(0, k, D)], to_local(axes[i], v))
        for e in range(len(a)):
            j, i = graph.sender[e], graph.receiver[e]
            r, u_i = vector(p[j]) - vector(p[i]), vector(u[i])
            distance, squeeze, to_unit = lengths(r, usual)
            a[e, 0] = NEAR * (usual - distance) * squeeze
            vectors = squeeze * r, vector(axes[j, 0]), to_unit * r, vector(u[j]) - u_i, u_i
            for k in range(VECTORS):
                put(a[e, _slot(1, k, D)], to_local(axes[i], vectors[k]))
        return (own, a), ((p, u, trend, axes), graph)

    @kernel
    def backward(self, dfeatures: tuple[Array, Array], cache: tuple[Motion, Graph]) -> Motion:
        (d_own, da), (motion, graph), usual = dfeatures, cache, self.usual
        (p, u, trend, axes), D = motion, motion[0].shape[1]
        dp, du, dtrend, daxes = zero_gradient(motion)
        dvectors = empty((VECTORS, 3), p)  # serves each edge in turn
        for i in range(len(p)):
            for k in range(1 + trend.shape[1]):
                v, dy = vector(trend[i, k - 1] if k else u[i]), vector(d_own[i, _slot(0, k, D)])
                add(dtrend[i, k - 1] if k else du[i], to_local_backward(dy, axes[i], v, daxes[i]))
        for e in range(len(da)):
            j, i = graph.sender[e], graph.receiver[e]
            r, u_i = vector(p[j]) - vector(p[i]), vector(u[i])
            distance, squeeze, to_unit = lengths(r, usual)
            vectors = squeeze * r, vector(axes[j, 0]), to_unit * r, vector(u[j]) - u_i, u_i
            for k in range(VECTORS):
                dy = vector(da[e, _slot(1, k, D)])
                put(dvectors[k], to_local_backward(dy, axes[i], vectors[k], daxes[i]))
            doffset, dunit, dclosing = vector(dvectors[0]), vector(dvectors[2]), vector(dvectors[3])
            add(daxes[j, 0], vector(dvectors[1]))
            add(du[j], dclosing)
            add(du[i], vector(dvectors[4]) - dclosing)

            # The slopes in |r| of squeeze, closeness and to_unit are
            # -squeeze², -2 NEAR usual squeeze² and (below - 2 |r|²) / below².
            below = distance**2 + (TOUCHING * usual) ** 2
            ddistance = -(doffset @ r + 2 * NEAR * usual * da[e, 0]) * squeeze**2
            ddistance += (dunit @ r) * (below - 2 * distance**2) / below**2
            along = ddistance / distance if distance > 0 else 0.0  # the slope of |r| is r / |r|
            dr = squeeze * doffset + to_unit * dunit + along * r
            add(dp[j], dr)
            add(dp[i], -1.0 * dr)
        return dp, du, dtrend, daxes


@kernel
def zero_gradient(motion: Motion) -> Motion:
    p, u, trend, axes = motion
    return zeros(p.shape, p), zeros(u.shape, p), zeros(trend.shape, p), zeros(axes.shape, p)


@scalar
def lengths(r: Vector, usual: float) -> tuple[float, float, float]:
    """|r|, and the factors that make r / (usual + |r|) and direction(r) of r."""
    square = r @ r
    distance = np.sqrt(square)
    return distance, 1 / (usual + distance), distance / (square + (TOUCHING * usual) ** 2)


@scalar
def _slot(first: int, k: int, D: int) -> slice:
    """The k-th of the vectors that lie end to end in a row, from column `first` on."""
    return slice(first + k * D, first + (k + 1) * D)


class Advance(NamedTuple):
    """From the network's answer to the next state. The paper has size = 1 and stride = 0.

    u'     = u + size Q d_u
    p'     = p + size Q d_p + stride u'          so that d = 0 means constant velocity
    trend' = decay trend + gain (u' - u)
    """

    size: float
    stride: float
    decay: Array  # (trends,)
    gain: Array

    @kernel
    def forward(self, motion: Motion, d: Array) -> tuple[tuple[Array, ...], tuple[Motion, Array]]:
        """Return p', u' and trend'."""
        (size, stride, decay, gain), (p, u, trend, axes), D = self, motion, d.shape[1] // 2
        next_p, next_u, next_trend = empty(p.shape, p), empty(u.shape, p), empty(trend.shape, p)
        for n in range(len(d)):
            shift = size * to_world(axes[n], vector(d[n, :D]))
            push = size * to_world(axes[n], vector(d[n, D:]))
            put(next_u[n], vector(u[n]) + push)
            put(next_p[n], vector(p[n]) + shift + stride * vector(next_u[n]))
            for k in range(len(decay)):
                put(next_trend[n, k], decay[k] * vector(trend[n, k]) + gain[k] * push)
        return (next_p, next_u, next_trend), (motion, d)

    @kernel
    def backward(self, dmoved: tuple[Array, ...], cache: tuple) -> tuple[Motion, Array]:
        """Return dmotion and dd."""
        (size, stride, decay, gain), (dnext_p, dnext_u, dnext_trend) = self, dmoved
        (motion, d), (dp, du, dtrend, daxes) = cache, zero_gradient(cache[0])
        axes, D, dd = motion[3], d.shape[1] // 2, empty(d.shape, d)
        for n in range(len(d)):
            dshift = vector(dnext_p[n])
            dpush = vector(dnext_u[n]) + stride * dshift  # u' moved p' too
            put(dp[n], dshift)
            put(du[n], dpush)
            for k in range(len(decay)):
                put(dtrend[n, k], decay[k] * vector(dnext_trend[n, k]))
                dpush = dpush + gain[k] * vector(dnext_trend[n, k])
            put(dd[n, :D], to_world_backward(size * dshift, axes[n], vector(d[n, :D]), daxes[n]))
            put(dd[n, D:], to_world_backward(size * dpush, axes[n], vector(d[n, D:]), daxes[n]))
        return (dp, du, dtrend, daxes), dd
