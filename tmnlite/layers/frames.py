"""Local coordinate frames: each agent's own idea of forwards, left and up.

    u     (nodes, D)     velocity
    last  (nodes, D, D)  the same agent's axes one step earlier; zero for a newcomer
    axes  (nodes, D, D)  row a is the a-th axis in world coordinates, so axes = Qᵀ

A frame is built only from vectors that turn with the scene. Where they fix no direction, the axis
is zero: the network sees nothing along it, and can move the agent nowhere along it.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.fast.jit import in_place, scalar
from tmnlite.layers.vectors import (
    Vector,
    add_to,
    cross,
    dimensions,
    direction,
    direction_backward,
    dot,
    plus,
    put,
    times,
    vector,
)


class SoftFrames:
    """Frames that follow the velocity, and that hold still where it is slower than `softness`."""

    free: bool

    def __init__(self, softness: float) -> None:
        self.softness = float(softness)

    def forward(self, u: Array, last: Array) -> tuple[Array, Any]:
        D = 3 if self.free else dimensions(u)
        u = shaped("u", u, (None, D), np.float64)
        last, axes = shaped("last", last, (len(u), D, D), np.float64), np.zeros((len(u), D, D))
        _frames(self.free, u, last, self.softness, axes)
        return axes, (u, last)

    def backward(self, daxes: Array, cache: Any) -> tuple[Array, Array]:
        """Return du and dlast."""
        u, last = cache
        D = 3 if self.free else dimensions(u)
        daxes = shaped("daxes", daxes, (len(u), D, D), np.float64)
        last = shaped("the cached last", last, daxes.shape, np.float64)
        du, dlast = np.zeros(u.shape), np.zeros(last.shape)
        _frames_backward(self.free, daxes, u, last, self.softness, du, dlast)
        return du, dlast

    def along(self, u: Array, before: Array, cues: Array, facing: Array | None) -> Array:
        """The axes at every observed step. They are data, so there is no backward pass.

        Node n goes on from node before[n], or from nothing if that is -1. A given heading,
        `facing` (nodes, 2), replaces the last ahead. `cues` (nodes, 2, D) fill what is still open.
        """
        n, D = len(u), 3 if self.free else dimensions(u)
        u, cues = shaped("u", u, (n, D), np.float64), shaped("cues", cues, (n, 2, D), np.float64)
        facing = u[:0] if facing is None else shaped("facing", facing, (n, 2), np.float64)
        before = indices("before + 1", before + 1, (n,), n + 1) - 1
        axes = np.zeros((n + 1, D, D))  # the last stays zero, for newcomers
        _frames_along(self.free, u, before, cues, facing, self.softness, axes)
        return axes[:-1]


class UprightFrames(SoftFrames):
    """Frames that turn in the x-y plane: all there is in 2D, and in 3D they keep z."""

    free = False


class FreeFrames(SoftFrames):
    """3D frames that turn with the scene in every way. Up is the axis of the agent's last turn."""

    free = True


@scalar
def _level(v: Vector) -> Vector:
    return v[0], v[1], 0.0


@scalar
def _upright(u: Vector, was_ahead: Vector, sigma: float, axes: Array) -> None:
    ahead = direction(_level(u), _level(was_ahead), sigma)
    # left = (-ahead_y, ahead_x), and up = z
    put(axes[0], ahead)
    put(axes[1], (-ahead[1], ahead[0], 0.0))
    if len(axes) > 2:
        axes[2, 2] = 1


@scalar
def _upright_backward(daxes: Array, u: Vector, last: Array, sigma: float, dlast: Array) -> Vector:
    ahead = direction(_level(u), _level(vector(last[0])), sigma)
    dahead = daxes[0, 0] + daxes[1, 1], daxes[0, 1] - daxes[1, 0], 0.0
    du, dwas_ahead = direction_backward(dahead, _level(u), ahead, sigma)
    put(dlast[0], dwas_ahead)
    return du


@scalar
def _free(u: Vector, was_ahead: Vector, was_up: Vector, sigma: float) -> tuple[Vector, ...]:
    """Return ahead, left, and the pivot that left was made from. Then up = ahead × left."""
    ahead, pivot = direction(u, was_ahead, sigma), direction(cross(was_ahead, u), was_up, sigma)
    return ahead, cross(pivot, ahead), pivot


@scalar
def _free_backward(daxes: Array, u: Vector, last: Array, sigma: float, dlast: Array) -> Vector:
    was_ahead, dup = vector(last[0]), vector(daxes[2])
    ahead, left, pivot = _free(u, was_ahead, vector(last[2]), sigma)
    # up = ahead × left,   left = pivot × ahead
    dleft = plus(vector(daxes[1]), cross(dup, ahead))
    dahead = plus(vector(daxes[0]), plus(cross(left, dup), cross(dleft, pivot)))
    # pivot = direction(turn, was_up),   turn = was_ahead × u,   ahead = direction(u, was_ahead)
    dturn, dwas_up = direction_backward(cross(ahead, dleft), cross(was_ahead, u), pivot, sigma)
    du, dwas_ahead = direction_backward(dahead, u, ahead, sigma)
    put(dlast[0], plus(dwas_ahead, cross(u, dturn)))
    put(dlast[2], dwas_up)
    return plus(du, cross(dturn, was_ahead))


@scalar
def _frame(
    free: bool, u: Vector, was_ahead: Vector, was_up: Vector, sigma: float, axes: Array
) -> None:
    if free:
        ahead, left, _ = _free(u, was_ahead, was_up, sigma)
        put(axes[0], ahead)
        put(axes[1], left)
        put(axes[2], cross(ahead, left))
    else:
        _upright(u, was_ahead, sigma, axes)


@in_place
def _frames(free: bool, u: Array, last: Array, sigma: float, axes: Array) -> None:
    for n in range(len(u)):
        _frame(free, vector(u[n]), vector(last[n, 0]), vector(last[n, -1]), sigma, axes[n])


@in_place
def _frames_backward(
    free: bool, daxes: Array, u: Array, last: Array, sigma: float, du: Array, dlast: Array
) -> None:
    for n in range(len(u)):
        if free:
            add_to(du[n], _free_backward(daxes[n], vector(u[n]), last[n], sigma, dlast[n]))
        else:
            add_to(du[n], _upright_backward(daxes[n], vector(u[n]), last[n], sigma, dlast[n]))


@in_place
def _frames_along(
    free: bool, u: Array, before: Array, cues: Array, facing: Array, sigma: float, axes: Array
) -> None:
    for n in range(len(u)):
        was_ahead = vector(facing[n] if len(facing) else axes[before[n], 0])
        was_ahead = _filled(was_ahead, vector(cues[n, 0]))
        was_up = _filled(vector(axes[before[n], -1]), cross(was_ahead, vector(cues[n, 1])))
        _frame(free, vector(u[n]), was_ahead, was_up, sigma, axes[n])


@scalar
def _filled(axis: Vector, cue: Vector) -> Vector:
    """`axis`, made up towards length 1 with `cue`."""
    return plus(axis, times(1 - np.sqrt(dot(axis, axis)), cue))


class WorldFrames:
    """Every agent uses the world's axes: the translation-only ablation."""

    def forward(self, u: Array, last: Array | None) -> tuple[Array, Any]:
        return np.tile(np.eye(u.shape[1]), (len(u), 1, 1)), None

    def backward(self, daxes: Array, cache: Any) -> tuple[Array, Array]:
        return np.zeros(daxes.shape[:2]), np.zeros_like(daxes)

    def along(self, u: Array, before: Array, cues: Array, facing: Array | None) -> Array:
        return self.forward(u, None)[0]


class PublishedFrames(WorldFrames):
    """The paper's frames: the velocity's yaw and pitch, and no roll.

    A still agent faces the world's x axis, and in 3D left is always level, so these frames are
    exact only for moving agents, under rotations about z.
    """

    def forward(self, u: Array, last: Array | None) -> tuple[Array, Any]:
        x, y, z = u[:, 0], u[:, 1], u[:, 2:].sum(axis=1)
        level = np.hypot(x, y)
        yaw, pitch = np.arctan2(y, x), np.arctan2(z, level)
        ahead = np.stack(
            [np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)], axis=1
        )
        left = np.stack([-np.sin(yaw), np.cos(yaw), 0 * yaw], axis=1)
        axes = np.stack([ahead, left, np.cross(ahead, left)], axis=1)
        D = u.shape[1]
        return np.ascontiguousarray(axes[:, :D, :D]), (axes, level, np.hypot(level, z))

    def backward(self, daxes: Array, cache: Any) -> tuple[Array, Array]:
        axes, level, speed = cache
        D = daxes.shape[1]
        padded = np.zeros_like(axes)
        padded[:, :D, :D] = daxes
        # Turning about w moves each axis by w × axis, so the loss moves by w · Σ axis × daxis.
        torque = np.cross(axes, padded).sum(axis=1)
        # Yaw turns about z, and pitch about -left.
        dyaw, dpitch = torque[:, 2], -np.sum(torque * axes[:, 1], axis=1)
        # A push to the left adds 1 / level to the yaw; a push up adds 1 / speed to the pitch.
        du = axes[:, 1] * over(dyaw, level)[:, None] + axes[:, 2] * over(dpitch, speed)[:, None]
        return du[:, :D].copy(), np.zeros_like(daxes)


def over(a: Array, b: Array) -> Array:
    """a / b, or zero where b is zero and the angle that it belongs to has no derivative."""
    return np.divide(a, b, out=np.zeros(np.broadcast(a, b).shape), where=b > 0)
