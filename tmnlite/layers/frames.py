"""Local coordinate frames: each agent's own idea of ahead, left and up. Lesson 6 derives them.

    u     (nodes, D)     velocity
    axes  (nodes, D, D)  Qᵀ. The columns of Q are the agent's axes, so here they are the rows
    last  (nodes, D, D)  the same agent's axes one step earlier; zero for a newcomer

The paper's frames come from the velocity's angles. Ours are built only from vectors that turn with
the scene. Where those fix no direction, the axis is zero: the network sees nothing along it, and
can move the agent nowhere along it. `direction(v, fallback)` is in vectors.py.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import in_place, scalar
from tmnlite.fast.vector import Vector, xyz
from tmnlite.layers.vectors import (
    add_to,
    cross,
    dimensions,
    direction,
    direction_backward,
    put,
    vector,
)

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
    add_to(dlast[0], dlast_ahead)
    return du


@scalar
def free(u: Vector, last_ahead: Vector, last_up: Vector, softness: float, axes: Array) -> None:
    """Axes that turn in every way. The roll comes from the pivot of the agent's latest turn."""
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
    add_to(dlast[0], dlast_ahead + cross(u, dturn))
    add_to(dlast[2], dlast_up)
    return du + cross(dturn, last_ahead)


# The same for every node


@in_place
def _frames(is_free: bool, u: Array, last: Array, softness: float, axes: Array) -> None:
    for n in range(len(u)):
        if is_free:
            free(vector(u[n]), vector(last[n, 0]), vector(last[n, 2]), softness, axes[n])
        else:
            upright(vector(u[n]), vector(last[n, 0]), softness, axes[n])


@in_place
def _frames_backward(
    is_free: bool, daxes: Array, u: Array, last: Array, softness: float, du: Array, dlast: Array
) -> None:
    for n in range(len(u)):
        if is_free:
            add_to(du[n], free_backward(daxes[n], vector(u[n]), last[n], softness, dlast[n]))
        else:
            add_to(du[n], upright_backward(daxes[n], vector(u[n]), last[n], softness, dlast[n]))


@in_place
def _observed_frames(
    is_free: bool, u: Array, previous: Array, cues: Array, facing: Array, softness: float,
    axes: Array,
) -> None:  # fmt: skip
    for n in range(len(u)):
        last = axes[previous[n]]
        last_ahead = _made_up(vector(facing[n] if len(facing) else last[0]), vector(cues[n, 0]))
        if is_free:
            last_up = _made_up(vector(last[2]), cross(last_ahead, vector(cues[n, 1])))
            free(vector(u[n]), last_ahead, last_up, softness, axes[n])
        else:
            upright(vector(u[n]), last_ahead, softness, axes[n])


@scalar
def _made_up(axis: Vector, cue: Vector) -> Vector:
    """`axis`, made up towards length 1 with `cue`."""
    return axis + (1 - np.sqrt(axis @ axis)) * cue


class Frames:
    """A rule for the axes. Only `forward` and `backward` check their arguments."""

    is_free = False

    def fill(self, u: Array, last: Array, axes: Array) -> None:
        raise NotImplementedError

    def fill_backward(self, daxes: Array, u: Array, last: Array, du: Array, dlast: Array) -> None:
        """Add to du and dlast."""

    def observed(self, u: Array, previous: Array, cues: Array, facing: Array | None) -> Array:
        """The axes at every observed step. They are data, so there is no backward pass.

        Node n goes on from node previous[n], or from nothing if that is -1. A given heading,
        `facing` (nodes, 2), replaces the last ahead. `cues` (nodes, 2, D) fill what is still open.
        """
        return self.forward(u, np.zeros((*u.shape, u.shape[1])))[0]

    def forward(self, u: Array, last: Array) -> tuple[Array, Any]:
        u, last = self._checked(u, last)
        axes = np.empty_like(last)
        self.fill(u, last, axes)
        return axes, (u, last)

    def backward(self, daxes: Array, cache: Any) -> tuple[Array, Array]:
        """Return du and dlast."""
        u, last = self._checked(*cache)
        du, dlast = np.zeros(u.shape), np.zeros(last.shape)
        self.fill_backward(shaped("daxes", daxes, last.shape, np.float64), u, last, du, dlast)
        return du, dlast

    def _checked(self, u: Array, last: Array) -> tuple[Array, Array]:
        D = 3 if self.is_free else dimensions(u)
        u = shaped("u", u, (None, D), np.float64)
        return u, shaped("last", last, (len(u), D, D), np.float64)


class SoftFrames(Frames):
    """Frames that follow the velocity, and that hold still where it is slower than `softness`."""

    def __init__(self, softness: float) -> None:
        self.softness = float(softness)

    def fill(self, u: Array, last: Array, axes: Array) -> None:
        _frames(self.is_free, u, last, self.softness, axes)

    def fill_backward(self, daxes: Array, u: Array, last: Array, du: Array, dlast: Array) -> None:
        _frames_backward(self.is_free, daxes, u, last, self.softness, du, dlast)

    def observed(self, u: Array, previous: Array, cues: Array, facing: Array | None) -> Array:
        axes = np.zeros((len(u) + 1, u.shape[1], u.shape[1]))  # the last stays zero, for newcomers
        facing = u[:0] if facing is None else facing
        _observed_frames(self.is_free, u, previous, cues, facing, self.softness, axes)
        return axes[:-1]


class UprightFrames(SoftFrames):
    """Frames that turn in the x-y plane: all there is in 2D, and in 3D they keep z."""


class FreeFrames(SoftFrames):
    """3D frames that turn with the scene in every way. Up is the axis of the agent's last turn."""

    is_free = True


class WorldFrames(Frames):
    """Every agent uses the world's axes: the translation-only ablation."""

    def fill(self, u: Array, last: Array, axes: Array) -> None:
        axes[:] = np.eye(u.shape[1])


class PublishedFrames(Frames):
    """The paper's Q(ω): the velocity's yaw and pitch, and no roll.

    A still agent faces the world's x axis, and in 3D left is always level, so these frames are
    exact only for moving agents, under rotations about z.
    """

    def fill(self, u: Array, last: Array, axes: Array) -> None:
        axes[:] = _from_angles(u)[:, : u.shape[1], : u.shape[1]]

    def fill_backward(self, daxes: Array, u: Array, last: Array, du: Array, dlast: Array) -> None:
        axes, D = _from_angles(u), u.shape[1]
        # Turning about w moves each axis by w × axis, so the loss moves by w · Σ axis × daxis.
        torque = np.cross(axes, np.pad(daxes, [(0, 0), (0, 3 - D), (0, 3 - D)])).sum(axis=1)
        # Yaw turns about z, and pitch about -left.
        dyaw, dpitch = torque[:, 2], -np.sum(torque * axes[:, 1], axis=1)
        # A push to the left adds 1 / level to the yaw; a push up adds 1 / speed to the pitch.
        level, speed = np.linalg.norm(u[:, :2], axis=1), np.linalg.norm(u, axis=1)
        du += axes[:, 1, :D] * over(dyaw, level)[:, None]
        du += axes[:, 2, :D] * over(dpitch, speed)[:, None]


def _from_angles(u: Array) -> Array:
    """Q(ω)ᵀ, (nodes, 3, 3). A 2D velocity has z = 0."""
    x, y, z = u[:, 0], u[:, 1], u[:, 2:].sum(axis=1)
    yaw, pitch = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
    ahead = np.stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)], 1)
    left = np.stack([-np.sin(yaw), np.cos(yaw), 0 * yaw], axis=1)
    return np.stack([ahead, left, np.cross(ahead, left)], axis=1)


def over(a: Array, b: Array) -> Array:
    """a / b, or zero where b is zero and the angle that it belongs to has no derivative."""
    return np.divide(a, b, out=np.zeros(np.broadcast(a, b).shape), where=b > 0)
