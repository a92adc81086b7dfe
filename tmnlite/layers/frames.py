"""Local coordinate frames: each agent's own idea of forwards, left and up.

    u     (nodes, D)     velocity
    last  (nodes, D, D)  the same agent's axes one step earlier; zero for a newcomer
    axes  (nodes, D, D)  row a is the a-th axis in world coordinates, so axes = Qᵀ

A frame is built only from vectors that turn with the scene. Where they fix no direction, the axis
is zero: the network sees nothing along it, and can move the agent nowhere along it.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.vectors import Direction, cross


class WorldFrames:
    """Every agent uses the world's axes: the base class, and the translation-only ablation."""

    def prompt(self, last: Array, cues: Array) -> None:
        """Fill in whatever `last` leaves open from `cues`, (nodes, 2, D) directions.

        It is applied to observed steps only, so it needs no backward pass.
        """

    def forward(self, u: Array, last: Array) -> tuple[Array, Any]:
        return np.tile(np.eye(u.shape[1]), (len(u), 1, 1)), None

    def backward(self, daxes: Array, cache: Any) -> tuple[Array, Array]:
        """Return du and dlast."""
        return np.zeros(daxes.shape[:2]), np.zeros_like(daxes)


class UprightFrames(WorldFrames):
    """Frames that turn in the x-y plane: all there is in 2D, and in 3D they keep z."""

    def __init__(self, softness: float) -> None:
        self.direction = Direction(softness)

    def prompt(self, last: Array, cues: Array) -> None:
        _fill(last[:, 0, :2], cues[:, 0, :2])

    def forward(self, u: Array, last: Array) -> tuple[Array, Any]:
        ahead, cache = self.direction.forward(u[:, :2], last[:, 0, :2])
        axes = np.zeros(last.shape)
        axes[:, 0, :2] = ahead
        # left = (-ahead_y, ahead_x), and up = z
        axes[:, 1, 0], axes[:, 1, 1] = -ahead[:, 1], ahead[:, 0]
        axes[:, 2:, 2:] = 1
        return axes, cache

    def backward(self, daxes: Array, cache: Any) -> tuple[Array, Array]:
        dahead = daxes[:, 0, :2] + daxes[:, 1, 1::-1] * [1, -1]
        du, dlast = np.zeros(daxes.shape[:2]), np.zeros(daxes.shape)
        du[:, :2], dlast[:, 0, :2] = self.direction.backward(dahead, cache)
        return du, dlast


class FreeFrames(WorldFrames):
    """3D frames that turn with the scene in every way. Up is the axis of the agent's last turn."""

    def __init__(self, softness: float) -> None:
        self.direction = Direction(softness)

    def prompt(self, last: Array, cues: Array) -> None:
        _fill(last[:, 0], cues[:, 0])
        _fill(last[:, 2], cross(last[:, 0], cues[:, 1]))

    def forward(self, u: Array, last: Array) -> tuple[Array, Any]:
        ahead, ahead_cache = self.direction.forward(u, last[:, 0])
        pivot, pivot_cache = self.direction.forward(cross(last[:, 0], u), last[:, 2])
        left = cross(pivot, ahead)
        axes = np.stack([ahead, left, cross(ahead, left)], axis=1)
        return axes, (u, last, ahead, pivot, left, ahead_cache, pivot_cache)

    def backward(self, daxes: Array, cache: Any) -> tuple[Array, Array]:
        u, last, ahead, pivot, left, ahead_cache, pivot_cache = cache
        dlast = np.zeros_like(daxes)
        # For y = a × b, da = b × dy and db = dy × a.
        dleft = daxes[:, 1] + cross(daxes[:, 2], ahead)
        dahead = daxes[:, 0] + cross(left, daxes[:, 2]) + cross(dleft, pivot)
        dturn, dlast[:, 2] = self.direction.backward(cross(ahead, dleft), pivot_cache)
        du, dlast_ahead = self.direction.backward(dahead, ahead_cache)
        dlast[:, 0] = dlast_ahead + cross(u, dturn)
        return du + cross(dturn, last[:, 0]), dlast


def _fill(axis: Array, cue: Array) -> None:
    """Make `axis` up towards length 1 with `cue`."""
    axis += (1 - np.sqrt(np.vecdot(axis, axis)))[:, None] * cue


class PublishedFrames(WorldFrames):
    """The paper's frames: the velocity's yaw and pitch, and no roll.

    A still agent faces the world's x axis, and in 3D left is always level, so these frames are
    exact only for moving agents, under rotations about z.
    """

    def forward(self, u: Array, last: Array) -> tuple[Array, Any]:
        x, y, z = u[:, 0], u[:, 1], u[:, 2:].sum(axis=1)
        level = np.hypot(x, y)
        yaw, pitch = np.arctan2(y, x), np.arctan2(z, level)
        ahead = np.stack(
            [np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)], axis=1
        )
        left = np.stack([-np.sin(yaw), np.cos(yaw), 0 * yaw], axis=1)
        axes = np.stack([ahead, left, cross(ahead, left)], axis=1)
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
        return du[:, :D], np.zeros_like(daxes)


def over(a: Array, b: Array) -> Array:
    """a / b, or zero where b is zero and the angle that it belongs to has no derivative."""
    return np.divide(a, b, out=np.zeros(np.broadcast(a, b).shape), where=b > 0)
