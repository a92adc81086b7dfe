"""The paper's own frames, features and decoders, and its ablations, as parts in plain NumPy.

The `paper-` presets choose them. They are written just as a part of your own would be.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.rows import add_at, take
from tmnlite.layers.graphs import Graph
from tmnlite.layers.gru import GRU
from tmnlite.layers.messages import pair_linear, pair_linear_backward, sum_into
from tmnlite.layers.mlp import LINEAR, TANH, Dense
from tmnlite.layers.parameters import Parameters, transposed
from tmnlite.layers.vectors import Turn
from tmnlite.locs.features import Motion, Sizes
from tmnlite.locs.graph import DynamicGraph


class WorldFrames:
    """Every agent uses the world's axes: the translation-only ablation."""

    def forward(self, u: Array, last: Array) -> tuple[Array, None]:
        return np.broadcast_to(np.eye(u.shape[1]), last.shape), None

    def backward(self, daxes: Array, cache: None) -> tuple[Array, Array]:
        return np.zeros(daxes.shape[:2]), np.zeros(daxes.shape)


class PublishedFrames:
    """Q(ω), from the velocity's yaw and pitch, with no roll. A 2D velocity has z = 0.

    A still agent faces the world's x axis, and in 3D left is always level, so these frames are
    exact only for moving agents, under rotations about z.
    """

    def forward(self, u: Array, last: Array) -> tuple[Array, tuple[Array, Array]]:
        (_, yaw, pitch), D = _spherical(u), u.shape[1]
        ahead = np.stack(
            [np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)], 1
        )
        left = np.stack([-np.sin(yaw), np.cos(yaw), 0 * yaw], axis=1)
        axes = np.stack([ahead, left, np.cross(ahead, left)], axis=1)
        return axes[:, :D, :D], (u, axes)

    def backward(self, daxes: Array, cache: tuple[Array, Array]) -> tuple[Array, Array]:
        (u, axes), D = cache, daxes.shape[1]
        # Turning about w moves each axis by w × axis, so the loss moves by w · Σ axis × daxis.
        torque = np.cross(axes, np.pad(daxes, [(0, 0), (0, 3 - D), (0, 3 - D)])).sum(axis=1)
        # Yaw turns about z, and pitch about -left.
        dyaw, dpitch = torque[:, 2], -np.sum(torque * axes[:, 1], axis=1)
        return _spherical_backward(0 * dyaw, dyaw, dpitch, u), np.zeros(daxes.shape)


class PublishedFeatures:
    """A neighbour by its angles. With r = Q_iᵀ (p_j - p_i), and R = Q_iᵀ Q_j for how j is turned:

        2D   a = [r, yaw(R) / π, |r|, azimuth(r) / π, Q_iᵀ u_j, own]
        3D   a = [r, (yaw, pitch, roll)(R) / π, |r|, (azimuth, polar angle)(r) / π, Q_iᵀ u_j, own]

    The paper's `own` is [Q_iᵀ (p_i - p_i), Q_iᵀ u_i]. The first half is always zero, and so is all
    but the speed where frames follow the velocity. Those zeros are left out, with their weights.
    """

    def __init__(self, D: int, speed_only: bool) -> None:
        own, pose = 1 if speed_only else D, slice(D, 5 if D == 2 else 9)
        self.sizes = Sizes(own, own, pose.stop + D + own, pose)

    def forward(
        self, p: Array, u: Array, trend: Array, axes: Array, graph: Graph
    ) -> tuple[tuple[Array, Array], Any]:
        j, i = graph.sender, graph.receiver
        u_i, own_cache = Turn().forward(axes, u[:, None])
        vectors = np.concatenate([(p[j] - p[i])[:, None], u[j, None], axes[j]], axis=1)
        local, edge_cache = Turn().forward(axes, vectors, i)
        own, r, u_j, R = u_i[:, 0, : self.sizes.own], local[:, 0], local[:, 1], local[:, 2:]

        distance, azimuth, elevation = _spherical(r)
        _, yaw, climb = _spherical(R[:, 0])  # R[:, k] is j's k-th axis
        if p.shape[1] == 2:
            pose = [yaw / np.pi, distance, azimuth / np.pi]
        else:
            roll = np.arctan2(R[:, 1, 2], R[:, 2, 2])
            pose = [yaw / np.pi, -climb / np.pi, roll / np.pi]
            pose += [distance, azimuth / np.pi, 0.5 - elevation / np.pi]
        a = np.column_stack([r, *pose, u_j, own[i]])
        return (own, a), (local, trend, graph, own_cache, edge_cache)

    def backward(self, dfeatures: tuple[Array, Array], cache: Any) -> Motion:
        (d_own, da), (local, trend, (n, j, i), own_cache, edge_cache) = dfeatures, cache
        r, R, D, stop = local[:, 0], local[:, 2:], local.shape[2], self.sizes.pose.stop
        dr, dpose, du_j, d_own_i = np.split(da, [D, stop, stop + D], axis=1)

        dlocal, zero = np.zeros_like(local), np.zeros(len(da))
        if D == 2:
            dyaw, ddistance, dazimuth = dpose.T
            dpitch = dpolar = zero
        else:
            dyaw, dpitch, droll, ddistance, dazimuth, dpolar = dpose.T
            # The slope of atan2(y, x) is (x dy - y dx) / (x² + y²).
            y, x = R[:, 1, 2], R[:, 2, 2]
            slope = _over(droll / np.pi, x * x + y * y)
            dlocal[:, 3, 2], dlocal[:, 4, 2] = x * slope, -y * slope
        dlocal[:, 0] = dr + _spherical_backward(ddistance, dazimuth / np.pi, -dpolar / np.pi, r)
        dlocal[:, 1] = du_j
        dlocal[:, 2] = _spherical_backward(zero, dyaw / np.pi, -dpitch / np.pi, R[:, 0])

        dmoving = np.zeros((n, 1, D))
        dmoving[:, 0, : self.sizes.own] = d_own + sum_into(n, d_own_i, i)
        daxes, du = Turn().backward(dmoving, own_cache)
        dseeing, dvectors = Turn().backward(dlocal, edge_cache)
        dsent = sum_into(n, dvectors, j)
        dp = dsent[:, 0] - sum_into(n, dvectors[:, 0], i)
        return dp, du[:, 0] + dsent[:, 1], 0 * trend, daxes + dseeing + dsent[:, 2:]


def _spherical(v: Array) -> tuple[Array, Array, Array]:
    """Length, azimuth and elevation. A 2D vector has z = 0."""
    x, y, z = v[:, 0], v[:, 1], v[:, 2:].sum(axis=1)
    level = np.sqrt(x * x + y * y)
    return np.sqrt(level * level + z * z), np.arctan2(y, x), np.arctan2(z, level)


def _spherical_backward(dlength: Array, dazimuth: Array, delevation: Array, v: Array) -> Array:
    x, y, z = v[:, 0], v[:, 1], v[:, 2:].sum(axis=1)
    level = np.sqrt(x * x + y * y)
    length = np.sqrt(level * level + z * z)
    outward, around = _over(dlength, length), _over(dazimuth, level * level)
    upward = _over(delevation, length * length)
    flat = outward - _over(upward * z, level)
    dv = [flat * x - around * y, flat * y + around * x, outward * z + upward * level]
    return np.column_stack(dv[: v.shape[1]])


def _over(a: Array, b: Array) -> Array:
    """a / b, or zero where b is zero and the angle that it belongs to has no derivative."""
    return np.divide(a, b, out=np.zeros(np.broadcast(a, b).shape), where=b > 0)


# The decoders. x is [own, m]. Each backward pass adds to dz, and returns dx and ds0.


class MarkovDecoder:
    """s = m + affine(own), which remembers nothing."""

    def __init__(self, params: Parameters, own: int, H: int) -> None:
        self.own = Dense(params.scope("own"), own, H, LINEAR, gain=1)

    def forward(self, x: Array, s0: Array, z: Array, now: DynamicGraph) -> tuple[Array, Any]:
        s, cache = self.own.forward(*np.hsplit(x, [len(self.own.W.value)]))
        return s, (cache, s0)

    def backward(self, ds: Array, cache: Any, dz: Array) -> tuple[Array, Array]:
        return np.hstack(self.own.backward_with_extra(ds, cache[0])), np.zeros_like(cache[1])


class StateMessage:
    """tanh(affine(tanh(affine([s_j, s_i])))), for one type of edge."""

    def __init__(self, params: Parameters, hidden: int) -> None:
        self.W = params.uniform("ends.W", (2, hidden, hidden), 2 * hidden)
        self.b = params.uniform("ends.b", (hidden,), 2 * hidden)
        self.second = Dense(params.scope("2"), hidden, hidden, TANH, gain=1)

    def forward(self, s: Array, graph: Graph) -> tuple[Array, Any]:
        hidden = np.tanh(pair_linear(self.W.value, s, graph) + self.b.value)
        message, second_cache = self.second.forward(hidden)
        return message, (s, graph, hidden, second_cache)

    def backward(self, dmessage: Array, cache: Any) -> Array:
        s, graph, hidden, second_cache = cache
        dtotal = self.second.backward(dmessage, second_cache) * (1 - hidden * hidden)
        self.b.grad += dtotal.sum(axis=0)
        return pair_linear_backward(dtotal, s, graph, transposed(self.W), self.W.grad)


class RecurrentDecoder:
    """A GRU whose gates read mean_j Σ_k z_k message_k(s_j, s_i), of the states one step earlier."""

    def __init__(self, params: Parameters, gru: GRU, types: range, H: int, mean: Any) -> None:
        self.gru = gru
        self.between = {k: StateMessage(params.scope(f"memory_message{k}"), H) for k in types}
        self.mean = mean(params.scope("memory_aggregate"))

    def forward(self, x: Array, s0: Array, z: Array, now: DynamicGraph) -> tuple[Array, Any]:
        states, caches = [s0], []
        for t in range(len(now.nodes.starts) - 1):
            one, z_t = now.part(t, t + 1), z[:, now.edges.rows(t, t + 1), None]
            last = take(states[-1], one.nodes.before)
            sent = {k: layer.forward(last, one.graph) for k, layer in self.between.items()}
            total = sum(z_t[k] * message for k, (message, _) in sent.items())
            read, mean_cache = self.mean.forward(total, one.graph)
            s, gru_cache = self.gru.forward(x[now.nodes.rows(t, t + 1)], read, last)
            states.append(s)
            caches.append((z_t, sent, mean_cache, gru_cache))
        return np.concatenate(states[1:]), (s0, now, caches)

    def backward(self, ds: Array, cache: Any, dz: Array) -> tuple[Array, Array]:
        s0, now, caches = cache
        ds, dx, dfirst = ds.copy(), [], np.zeros_like(s0)
        for t, (z_t, sent, mean_cache, gru_cache) in reversed(list(enumerate(caches))):
            nodes, edges = now.nodes.rows(t, t + 1), now.edges.rows(t, t + 1)
            dx_t, dread, dlast = self.gru.backward(ds[nodes], gru_cache)
            dtotal = self.mean.backward(dread, mean_cache)
            for k, (message, message_cache) in sent.items():
                dz[k, edges] += np.einsum("eh,eh->e", dtotal, message)
                dlast += self.between[k].backward(z_t[k] * dtotal, message_cache)
            add_at(ds[now.nodes.starts[t - 1] :] if t else dfirst, now.nodes.before[nodes], dlast)
            dx.append(dx_t)
        return np.concatenate(dx[::-1]), dfirst
