"""Local coordinate frames: each agent's own idea of ahead, left and up. Lesson 6 derives them.

    u     (nodes, D)     velocity
    axes  (nodes, D, D)  Qᵀ. The columns of Q are the agent's axes, so here they are the rows
    last  (nodes, D, D)  the same agent's axes one step earlier; zero for a newcomer

The paper's frames, in published.py, come from the velocity's angles. Ours are built only from
vectors that turn with the scene. Where those fix no direction, the axis is zero: the network sees
nothing along it, and can move the agent nowhere along it.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import empty, kernel, scalar, zeros
from tmnlite.fast.vector import Vector, xyz
from tmnlite.layers.vectors import add, cross, dimensions, put, vector


@scalar
def direction(v: Vector, fallback: Vector, softness: float) -> Vector:
    """The direction of v, giving way smoothly to `fallback` as v shrinks to nothing.

    With no fallback, y shrinks like |v|², faster than v itself. So where v should be zero and is
    only rounding error, a rollout damps that error instead of growing a direction from it.
    """
    return (np.sqrt(v @ v) * v + softness**2 * fallback) / (v @ v + softness**2)


@scalar
def direction_backward(dy: Vector, v: Vector, y: Vector, softness: float) -> tuple[Vector, Vector]:
    """Return dv and dfallback."""
    length, below = np.sqrt(v @ v), v @ v + softness**2
    unit = v / max(length, 1e-300)
    return (length * dy + (dy @ v) * unit - 2 * (dy @ y) * v) / below, softness**2 / below * dy


# One agent's axes, forwards and backwards. Each backward pass adds to dlast, and returns du.


@scalar
def upright(u: Vector, last_ahead: Vector, softness: float, axes: Array) -> None:
    """Axes that turn in the x-y plane. Left is ahead turned by a right angle, and up is z."""
    ahead = direction(xyz(u[0], u[1], 0.0), xyz(last_ahead[0], last_ahead[1], 0.0), softness)
    put(axes[0], ahead)
    put(axes[1], xyz(-ahead[1], ahead[0], 0.0))
    if len(axes) > 2:
        put(axes[2], xyz(0.0, 0.0, 1.0))


@scalar
def upright_backward(daxes: Array, u: Vector, last: Array, softness: float, dlast: Array) -> Vector:
    level = xyz(u[0], u[1], 0.0)
    ahead = direction(level, xyz(last[0, 0], last[0, 1], 0.0), softness)
    # left = (-ahead_y, ahead_x)
    dahead = xyz(daxes[0, 0] + daxes[1, 1], daxes[0, 1] - daxes[1, 0], 0.0)
    du, dlast_ahead = direction_backward(dahead, level, ahead, softness)
    add(dlast[0], dlast_ahead)
    return du


@scalar
def free(u: Vector, last: Array, softness: float, axes: Array) -> None:
    """Axes that turn in every way. The roll comes from the pivot of the agent's latest turn."""
    last_ahead, last_up = vector(last[0]), vector(last[2])
    ahead = direction(u, last_ahead, softness)
    pivot = direction(cross(last_ahead, u), last_up, softness)
    left = cross(pivot, ahead)
    put(axes[0], ahead)
    put(axes[1], left)
    put(axes[2], cross(ahead, left))


@scalar
def free_backward(daxes: Array, u: Vector, last: Array, softness: float, dlast: Array) -> Vector:
    last_ahead, dup = vector(last[0]), vector(daxes[2])
    turn = cross(last_ahead, u)
    ahead, pivot = direction(u, last_ahead, softness), direction(turn, vector(last[2]), softness)
    # up = ahead × left,   left = pivot × ahead.   For y = a × b:  da = b × dy,  db = dy × a
    dleft = vector(daxes[1]) + cross(dup, ahead)
    dahead = vector(daxes[0]) + cross(cross(pivot, ahead), dup) + cross(dleft, pivot)
    # pivot = direction(turn, last_up),   ahead = direction(u, last_ahead)
    dturn, dlast_up = direction_backward(cross(ahead, dleft), turn, pivot, softness)
    du, dlast_ahead = direction_backward(dahead, u, ahead, softness)
    # turn = last_ahead × u
    add(dlast[0], dlast_ahead + cross(u, dturn))
    add(dlast[2], dlast_up)
    return du + cross(dturn, last_ahead)


# The same for every node


class Frames(NamedTuple):
    """Frames that follow the velocity, and that hold still where it is slower than `softness`."""

    softness: float
    is_free: bool

    @kernel
    def forward(self, u: Array, last: Array) -> tuple[Array, tuple[Array, Array]]:
        axes = empty(last.shape, last)
        for n in range(len(u)):
            if self.is_free:
                free(vector(u[n]), last[n], self.softness, axes[n])
            else:
                upright(vector(u[n]), vector(last[n, 0]), self.softness, axes[n])
        return axes, (u, last)

    @kernel
    def backward(self, daxes: Array, cache: tuple[Array, Array]) -> tuple[Array, Array]:
        """Return du and dlast."""
        (u, last), softness = cache, self.softness
        du, dlast = empty(u.shape, u), zeros(last.shape, last)
        for n in range(len(u)):
            if self.is_free:
                put(du[n], free_backward(daxes[n], vector(u[n]), last[n], softness, dlast[n]))
            else:
                put(du[n], upright_backward(daxes[n], vector(u[n]), last[n], softness, dlast[n]))
        return du, dlast


class UprightFrames:
    """Frames that turn in the x-y plane: all there is in 2D, and in 3D they keep z."""

    is_free = False

    def __init__(self, softness: float) -> None:
        self.frames = Frames(float(softness), self.is_free)

    def forward(self, u: Array, last: Array) -> tuple[Array, tuple[Array, Array]]:
        D = 3 if self.is_free else dimensions(u)
        u = shaped("u", u, (None, D), np.float64)
        return self.frames.forward(u, shaped("last", last, (len(u), D, D), np.float64))

    def backward(self, daxes: Array, cache: tuple[Array, Array]) -> tuple[Array, Array]:
        """Return du and dlast."""
        return self.frames.backward(shaped("daxes", daxes, cache[1].shape, np.float64), cache)


class FreeFrames(UprightFrames):
    """3D frames that turn with the scene in every way. Up is the axis of the agent's last turn."""

    is_free = True
