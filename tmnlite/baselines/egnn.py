"""The E(n)-equivariant graph network with velocities (Satorras et al., 2021).

    r_ij = x_i - x_j,   near_ij = 1 / (1 + |r_ij|²)
    m_ij = φe(h_i, h_j, near_ij)
    v_i  = (1 + φv(h_i)) v_i + mean_j near_ij φx(m_ij) r_ij
    x_i  = x_i + v_i
    h_i  = φh(h_i, mean_j near_ij m_ij)

The networks φ see only lengths, and vectors are only scaled and added. So a forecast turns, moves
and is mirrored with the scene.

Departures: a layer is one step of time, and all steps share their weights. h starts from the
agent's whole observed past, not from its speed alone. To keep long rollouts bounded, φv is
squashed, φh is a GRU, and `near` stands for the squared distance and weighs each edge.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.baselines.crowds import CrowdSettings, Social
from tmnlite.baselines.gru import Cell
from tmnlite.data.baselines import constant_velocity
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed
from tmnlite.layers.graphs import Graph, nearest
from tmnlite.layers.messages import IncomingMean, sum_into
from tmnlite.layers.mlp import MLP, TANH, Affine, Dense
from tmnlite.layers.parameters import Parameters
from tmnlite.settings import TrainingSettings, setting
from tmnlite.tmn.features import Scales
from tmnlite.tmn.model import require_room


@dataclass(frozen=True)
class EGNNSettings(CrowdSettings, TrainingSettings):
    hidden: int = setting(32, "the width of states and messages", 1, 1024)
    loss: str = setting("distance", "mean distance, or its square", "distance", "square")
    learning_rate: float = setting(2e-3, "the learning rate at its highest", 0, 1e30)

    off_map: ClassVar[float] = 0  # its examples are neither varied nor played backwards
    backwards: ClassVar[float] = 0


class Bodies(NamedTuple):
    past: Array  # (n, 3 · observe) numbers that no rotation changes
    velocity: Array  # (n, D)
    graph: Graph
    offset: Array  # (edges, D) r, in radii


class Layer:
    """Takes (h, v, r) one step on. At v = 1 an agent moves `stride` radii."""

    def __init__(self, params: Parameters, k: int, stride: float, rate: float) -> None:
        self.stride, self.rate = stride, rate  # rate: the most that φv changes a speed by
        self.message = MLP(params.scope("message"), (2 * k + 1, k, k), TANH, TANH)  # φe
        self.push = Affine(params.scope("push"), k, 1, gain=0.01)  # φx
        self.speed = Dense(params.scope("speed"), k, 1, TANH, gain=0.01)  # φv
        self.node = Cell(params.scope("node"), k, k)  # φh

    def forward(self, h: Array, v: Array, r: Array, graph: Graph) -> tuple[Any, Any]:
        i, j, k = graph.receiver, graph.sender, h.shape[1]
        near = 1 / (1 + np.einsum("ed,ed->e", r, r))
        m, messaged = self.message.forward(np.hstack([h[i], h[j], near[:, None]]))
        push, pushed = self.push.forward(m)
        mean, averaged = IncomingMean().forward(np.hstack([m, push * r]), near, graph)
        gain, gained = self.speed.forward(h)
        new_v = v + self.rate * gain * v + mean[:, k:]
        new_r = r + self.stride * (new_v[i] - new_v[j])
        new_h, updated = self.node.forward(mean[:, :k], h[None])
        cache = v, r, graph, near, push, gain, messaged, pushed, averaged, gained, updated
        return (new_h[0], new_v, new_r), cache

    def backward(self, dnew: tuple[Array, Array, Array], cache: Any) -> tuple[Array, Array, Array]:
        v, r, graph, near, push, gain, messaged, pushed, averaged, gained, updated = cache
        (dnew_h, dv, dr), (n, k) = dnew, dnew[0].shape
        i, j = graph.receiver, graph.sender
        dreceived, (dh,) = self.node.backward(dnew_h[None], updated)
        # new r = r + stride (new v_i - new v_j)
        dv = dv + self.stride * (sum_into(n, dr, i) - sum_into(n, dr, j))
        # new v = (1 + rate gain) v + the mean of near push r
        dh += self.speed.backward(self.rate * (dv * v).sum(axis=1, keepdims=True), gained)
        dsent, dnear = IncomingMean().backward(np.hstack([dreceived, dv]), averaged)
        dm, dforce = dsent[:, :k], dsent[:, k:]
        dm = dm + self.push.backward(np.einsum("ed,ed->e", dforce, r)[:, None], pushed)
        # m = φe(h_i, h_j, near)
        dends = self.message.backward(dm, messaged)
        dh += sum_into(n, dends[:, :k], i) + sum_into(n, dends[:, k:-1], j)
        # d near / d r = -2 near² r
        dr = dr + push * dforce - (2 * near**2 * (dnear + dends[:, -1]))[:, None] * r
        return dh, dv + self.rate * gain * dv, dr


class EquivariantNetwork:
    def __init__(
        self, params: Parameters, k: int, observe: int, horizon: int, stride: float
    ) -> None:
        self.horizon, self.dtype = horizon, params.dtype
        self.embed = MLP(params.scope("embed"), (3 * observe, k, k), TANH, TANH)
        self.layer = Layer(params.scope("layer"), k, stride, min(4 / horizon, 0.5))

    def forward(self, bodies: Bodies) -> tuple[Array, Any]:
        """Each step's velocity, (horizon, n, D)."""
        past, v, r = (a.astype(self.dtype) for a in (bodies.past, bodies.velocity, bodies.offset))
        h, embedded = self.embed.forward(past)
        velocity, caches = [], []
        for _ in range(self.horizon):
            (h, v, r), cache = self.layer.forward(h, v, r, bodies.graph)
            velocity.append(v)
            caches.append(cache)
        return np.stack(velocity), ((h, v, r), embedded, caches)

    def backward(self, dvelocity: Array, cache: Any) -> None:
        last, embedded, caches = cache
        dh, dv, dr = map(np.zeros_like, last)
        for t in reversed(range(self.horizon)):
            dv += dvelocity[t]
            dh, dv, dr = self.layer.backward((dh, dv, dr), caches[t])
        self.embed.backward(dh, embedded, want_dx=False)


class EGNN(Social):
    """Agents that speed up, slow down, and push each other along the lines between them."""

    name = "egnn"
    Settings = EGNNSettings
    work = 120_000

    def measure(self, grid: Grid) -> dict[str, Array]:
        """One scale for all axes, or a turn would not be a turn."""
        speed = Scales.of(grid.position, grid.start).speed
        return {"speed": np.full(len(speed), np.sqrt(np.mean(speed**2)))}

    def build(self, params: Parameters) -> EquivariantNetwork:
        settings, steps = self.settings, self.observe + self.horizon
        require_room(8 * settings.batch * steps * settings.hidden * settings.neighbours)
        stride = float(shaped("speed", self.speed, (self.dimensions,), np.float64)[0]) / self.radius
        return EquivariantNetwork(params, settings.hidden, self.observe, self.horizon, stride)

    def inputs(self, observed: Observed, on_map: Array | None = None) -> tuple[Bodies, Array]:
        position, now, speed = observed.position, observed.position[:, -1], self.speed[0]
        graph = nearest(now / speed, observed.moment, self.settings.neighbours)
        velocity = (constant_velocity(observed, 1, self.smoothing)[:, 0] - now) / speed
        steps = np.maximum(np.arange(-self.observe - 1, 0), -observed.length[:, None])
        moved = np.diff(np.take_along_axis(position, steps[..., None], axis=1), axis=1) / speed
        # Each step's length, its distance from the velocity, and whether it was seen.
        lengths = np.linalg.norm([moved, moved - velocity[:, None]], axis=-1)
        past = np.hstack([*np.log1p(lengths), np.diff(steps) > 0])
        offset = (now[graph.receiver] - now[graph.sender]) / self.radius
        return Bodies(past, velocity, graph, offset), np.eye(self.dimensions)
