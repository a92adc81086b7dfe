"""The paper's features, which describe a neighbour by angles. `pairs` has the default ones.

With r = Q_iᵀ (p_j - p_i), and R = Q_iᵀ Q_j for how j is turned relative to i:

    2D   a = [r, yaw(R) / π, |r|, azimuth(r) / π, Q_iᵀ u_j, own]
    3D   a = [r, (yaw, pitch, roll)(R) / π, |r|, (azimuth, polar angle)(r) / π, Q_iᵀ u_j, own]

The paper's `own` is [Q_iᵀ (p_i - p_i), Q_iᵀ u_i]. The first half is always zero, and so is all but
the speed where frames follow the velocity. Those zeros are left out, with the weights they meet.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.layers.frames import over
from tmnlite.layers.messages import sum_into
from tmnlite.layers.pairs import Motion
from tmnlite.layers.vectors import Turn


class PublishedFeatures:
    def __init__(self, dimensions: int, speed_only: bool) -> None:
        self.D = D = dimensions
        self.own_size = self.velocity_size = 1 if speed_only else D
        self.pose = slice(D, 5 if D == 2 else 9)
        self.edge_size = self.pose.stop + D + self.own_size
        self.turn = Turn()

    def _local(self, motion: Motion, graph: Graph) -> tuple[tuple[Array, Any], tuple[Array, Any]]:
        """Q_iᵀ u_i for each node and Q_iᵀ [p_j - p_i, u_j, Q_j] for each edge, with caches."""
        (p, u, _, axes), j, i = motion, graph.sender, graph.receiver
        vectors = np.concatenate([(p[j] - p[i])[:, None], u[j, None], axes[j]], axis=1)
        return self.turn.forward(axes, u[:, None]), self.turn.forward(axes, vectors, i)

    def fill(self, motion: Motion, graph: Graph, own: Array, a: Array) -> None:
        (u_i, _), (local, _) = self._local(motion, graph)
        own[:] = u_i[:, 0, : self.own_size]
        r, u_j, R = local[:, 0], local[:, 1], local[:, 2:]  # R[:, k] is j's k-th axis

        distance, azimuth, elevation = _spherical(r)
        _, yaw, climb = _spherical(R[:, 0])
        if self.D == 2:
            pose = [yaw / np.pi, distance, azimuth / np.pi]
        else:
            roll = np.arctan2(R[:, 1, 2], R[:, 2, 2])
            pose = [yaw / np.pi, -climb / np.pi, roll / np.pi]
            pose += [distance, azimuth / np.pi, 0.5 - elevation / np.pi]
        a[:] = np.column_stack([r, *pose, u_j, own[graph.receiver]])

    def fill_backward(
        self, d_own: Array, da: Array, motion: Motion, graph: Graph, dmotion: Motion
    ) -> None:
        (_, own_cache), (local, edge_cache) = self._local(motion, graph)
        D, n, j, i = self.D, graph.nodes, graph.sender, graph.receiver
        r, R = local[:, 0], local[:, 2:]
        dr, dpose, du_j, d_own_i = np.split(da, [D, self.pose.stop, self.pose.stop + D], axis=1)

        dlocal, zero = np.zeros_like(local), np.zeros(len(da))
        if D == 2:
            dyaw, ddistance, dazimuth = dpose.T
            dpitch = dpolar = zero
        else:
            dyaw, dpitch, droll, ddistance, dazimuth, dpolar = dpose.T
            # The slope of atan2(y, x) is (x dy - y dx) / (x² + y²).
            y, x = R[:, 1, 2], R[:, 2, 2]
            slope = over(droll / np.pi, x * x + y * y)
            dlocal[:, 3, 2], dlocal[:, 4, 2] = x * slope, -y * slope
        dlocal[:, 0] = dr + _spherical_backward(ddistance, dazimuth / np.pi, -dpolar / np.pi, r)
        dlocal[:, 1] = du_j
        dlocal[:, 2] = _spherical_backward(zero, dyaw / np.pi, -dpitch / np.pi, R[:, 0])

        dmoving = np.zeros((n, 1, D))
        dmoving[:, 0, : self.own_size] = d_own + sum_into(n, d_own_i, i)
        daxes, du = self.turn.backward(dmoving, own_cache)
        dseeing, dvectors = self.turn.backward(dlocal, edge_cache)
        dsent = sum_into(n, dvectors.reshape(-1, (2 + D) * D), j).reshape(n, 2 + D, D)
        dmotion.position[:] += dsent[:, 0] - sum_into(n, dvectors[:, 0], i)
        dmotion.velocity[:] += du[:, 0] + dsent[:, 1]
        dmotion.axes[:] += daxes + dseeing + dsent[:, 2:]


def _spherical(v: Array) -> tuple[Array, Array, Array]:
    """Length, azimuth and elevation. A 2D vector has z = 0."""
    x, y, z = v[:, 0], v[:, 1], v[:, 2:].sum(axis=1)
    level = np.sqrt(x * x + y * y)
    return np.sqrt(level * level + z * z), np.arctan2(y, x), np.arctan2(z, level)


def _spherical_backward(dlength: Array, dazimuth: Array, delevation: Array, v: Array) -> Array:
    x, y, z = v[:, 0], v[:, 1], v[:, 2:].sum(axis=1)
    level = np.sqrt(x * x + y * y)
    length = np.sqrt(level * level + z * z)
    outward, around = over(dlength, length), over(dazimuth, level * level)
    upward = over(delevation, length * length)
    flat = outward - over(upward * z, level)
    dv = [flat * x - around * y, flat * y + around * x, outward * z + upward * level]
    return np.column_stack(dv[: v.shape[1]])
