"""What the baselines with neighbours share: who they are, and batches of whole scenes.

They are those nearest to an agent at the time of the forecast, for the whole window.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.sparse import coo_array

from tmnlite.arrays import Array
from tmnlite.baselines.gru import Unrolled
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed
from tmnlite.layers.graphs import Graph, nearest
from tmnlite.layers.lstm import LSTM, Packing, lstm_cell, lstm_cell_backward
from tmnlite.layers.messages import sum_into
from tmnlite.layers.mlp import RELU, TANH, Dense
from tmnlite.layers.parameters import Parameters, gradients, transposed
from tmnlite.settings import Settings, setting
from tmnlite.tmn.examples import Batch, Batches
from tmnlite.tmn.model import RecurrentSettings, VelocityModel, require_room
from tmnlite.tmn.network import Sequences


@dataclass(frozen=True)
class CrowdSettings(Settings):
    neighbours: int = setting(6, "how many of the nearest each agent hears", 1, 1000)
    radius: float = setting(
        0.0, "the distance that counts as near; 0 chooses from speed and horizon", 0, 1e30
    )
    batch: int = setting(128, "agents in each gradient step, neighbours included", 1, 65_536)


class Crowd(NamedTuple):
    """The inputs of `lstm`, and the agents on a plane. A point (x, y) is the number x + iy."""

    past: Sequences
    velocity: Array  # (n, D)
    graph: Graph
    place: Array  # (n, steps) complex, in radii
    facing: Array  # (n,) complex, of length 1: the direction of each agent's course

    def offsets(self, place: Array) -> Array:
        """(..., edges) each sender as its receiver sees it: so far ahead + i so far to the left."""
        sender, receiver = self.graph.sender, self.graph.receiver
        return (place[..., sender] - place[..., receiver]) * self.facing[receiver].conj()


class Social(VelocityModel):
    """The base of a forecaster whose network takes all the agents of a scene at once."""

    social = True
    work: ClassVar[int]  # the default gradient steps times a window's length, which sets their cost

    @property
    def radius(self) -> float:
        return self.settings.radius or float(self.speed[0]) * self.horizon / 2

    def inputs(self, observed: Observed, on_map: Array | None = None) -> tuple[Any, Array]:
        alone, axes = super().inputs(observed, on_map)
        place, facing = (xy[..., 0] + 1j * xy[..., 1] for xy in (observed.position, axes[:, 0]))
        now = observed.position[:, -1] / self.speed[0]
        graph = nearest(now, observed.moment, self.settings.neighbours)
        return Crowd(alone.past, alone.velocity, graph, place / self.radius, facing), axes

    def examples(self, grid: Grid) -> Any:
        return Scenes(self, grid)

    def default_steps(self, examples: int) -> int:
        most = self.work // (self.observe + self.horizon + 10) + 100
        return min(2 * super().default_steps(examples), most)  # few of a batch are scored


class Scenes(Batches):
    """The windows of `lstm`, each with the agents around it."""

    @cached_property
    def row_weight(self) -> Array:
        return np.bincount(self.rows, self.weight, len(self.grid))

    def _memoryless(self, size: int, rng: np.random.Generator) -> Batch:
        centres = self.rows[self.pick(size, rng)]
        scenes: list[Array] = []
        scene: list[int] = []  # of each agent
        while len(scene) < size:
            around = self.grid.around(centres[len(scenes)], 2 * self.model.settings.neighbours)
            scene += [len(scenes)] * len(around)
            scenes.append(around)
        rows = np.concatenate(scenes)
        # Neighbours teach too, as often as their weight deserves.
        scored = self.row_weight[rows] > rng.random(len(rows)) * self.row_weight[centres][scene]
        observed, ahead, measured = self.at(rows)
        observed = replace(observed, moment=np.array(scene), edges=None)
        return self._batch(observed, ahead, measured & scored[:, None], observed.moment, rng)


# Social LSTM (Alahi et al., 2016): each agent pools its neighbours' states on a grid around it.
#
#     H_i[cell] = Σ h_j over the neighbours j who stand in that cell
#     state_i   = LSTM([x_i, relu(H_i W + b)], state_i)
#
# Departures: the grid turns with the agent's course. The encoder and the decoder have weights of
# their own, and the decoder gives one change of velocity, not a Gaussian over the next position.


@dataclass(frozen=True)
class SocialLSTMSettings(CrowdSettings, RecurrentSettings):
    cells: int = setting(4, "cells along each side of the grid, which is two radii wide", 1, 16)
    pooled: int = setting(16, "the width to which the grid is embedded", 1, 1024)


class PoolingCell:
    parts = 2

    def __init__(self, params: Parameters, inputs: int, model: Social) -> None:
        settings, k = model.settings, model.settings.hidden
        self.inputs, self.side, self.cells = inputs, settings.cells, settings.cells**2
        self.stride = model.speed[0] / model.radius  # radii in a step, at a velocity of 1
        self.embed = Dense(params.scope("embed"), self.cells * k, settings.pooled, RELU)
        self.lstm = LSTM(params.scope("lstm"), inputs + settings.pooled, k)

    def forward(self, x: Array, state: Array, scene: tuple) -> tuple[Array, Any]:
        agent, cell = self.standing(*scene)
        H = sum_into(len(x) * self.cells, state[0, agent], cell)
        pooled, embedded = self.embed.forward(H.reshape(len(x), -1))
        after, stepped = lstm_cell(self.lstm.weights(), np.hstack([x, pooled]), *state)
        return np.array(after), (agent, cell, embedded, stepped)

    def backward(self, dstate: Array, cache: Any) -> tuple[Array, Array]:
        agent, cell, embedded, stepped = cache
        wT, dw = self.lstm.weights(transposed), self.lstm.weights(gradients)
        dx, dh, dc = lstm_cell_backward(dstate[0], dstate[1], stepped, wT, dw, True)
        dH = self.embed.backward(dx[:, self.inputs :], embedded).reshape(len(dx) * self.cells, -1)
        # h_j gets the gradient of every cell that it was added to
        dh += sum_into(len(dx), dH[cell], agent)
        return dx[:, : self.inputs], np.array([dh, dc])

    def standing(self, crowd: Crowd, step: int, r: Array) -> tuple[Array, Array]:
        """The neighbours who are on someone's grid, and their cells. i's start at i · cells².

        A small move changes nobody's cell, so `r` gets no gradient from here.
        """
        side, graph = self.side, crowd.graph
        moved = crowd.facing * (r[:, 0] + 1j * r[:, 1]) * self.stride
        offset = crowd.offsets(crowd.place[:, step] + moved)
        row, column = np.floor((np.array([offset.real, offset.imag]) + 1) * side / 2)
        inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < side)
        cell = (graph.receiver * side + row) * side + column
        return graph.sender[inside], cell[inside].astype(np.int64)


class SocialLSTM(Social):
    """An LSTM for each agent, told at every step the states of those who stand around it."""

    name = "social-lstm"
    Settings = SocialLSTMSettings
    work = 120_000

    def _network(self, params: Parameters) -> Unrolled:
        s = self.settings
        require_room(s.batch * (self.observe + self.horizon) * s.hidden * s.cells**2)
        return Unrolled(params, partial(PoolingCell, model=self), self)


# Soft and hardwired attention (Fernando et al., 2018) over the encoder's states h at every step.
#
#     soft_i = Σ_t α_t h_i(t)                          α is learnt, and changes as the decoder goes
#     hard_i = Σ_j Σ_t h_j(t) / distance_ij(t)         over the neighbours j; nothing is learnt
#
# Departures: the hardwired sum is taken apart for those ahead, left, behind and right. The decoder
# is the TMN's, with the agent's own states as its memory. The hardwired context is added to each of
# them and to the decoder's first state, where the source makes both contexts an input.

SIDES = 4
CLOSEST = 0.25  # of a radius, added to every distance so that no weight is infinite


@dataclass(frozen=True)
class SHAttentionSettings(CrowdSettings, RecurrentSettings):
    attention: int = setting(16, "the width of the network that scores the steps", 1, 1024)


class AttendingNetwork:
    def __init__(self, params: Parameters, model: Social) -> None:
        k, self.steps = model.settings.hidden, model.observe
        self.encoder, self.decoder = model.layers(params, self.steps, model.settings.attention)
        self.context = Dense(params.scope("context"), SIDES * k, k, TANH, gain=0.1)

    def forward(self, crowd: Crowd) -> tuple[Array, Any]:
        """Each step's velocity, (horizon, n, D)."""
        x, length = crowd.past
        packing, n = Packing(length), len(length)
        packed = x[packing.sequence, packing.step - length[packing.sequence]]
        (h, c), encoded = self.encoder.forward(packed, packing)
        # (steps, n) each agent's row of h at each step. Before it appeared, that is its first.
        age = length + np.arange(-self.steps, 0)[:, None]
        row = packing.starts[np.maximum(age, 0)] + packing.rank

        weights = self._hardwired(crowd, row, age >= 0, h)
        context, merged = self.context.forward((weights @ h).reshape(n, -1))
        start = h[row[-1]] + context, c[row[-1]], crowd.velocity
        # The α sum to 1, so the decoder reads soft + context.
        velocity, decoded = self.decoder.forward(*start, h[row] + context)
        return velocity, (encoded, row, weights, merged, decoded)

    def backward(self, dvelocity: Array, cache: Any) -> None:
        encoded, row, weights, merged, decoded = cache
        dstart, dlast_c, _, dnodes = self.decoder.backward(dvelocity, decoded)
        assert dnodes is not None
        rows, k = weights.shape[1], dstart.shape[1]
        dhard = self.context.backward(dstart + dnodes.sum(axis=0), merged).reshape(-1, k)
        dh = weights.T @ dhard + sum_into(rows, dnodes.reshape(-1, k), row.ravel())
        dh[row[-1]] += dstart
        self.encoder.backward((dh, sum_into(rows, dlast_c, row[-1])), encoded)

    def _hardwired(self, crowd: Crowd, row: Array, there: Array, h: Array) -> coo_array:
        """(n · SIDES, rows of h) the weight of each state, in each agent's sum for each side."""
        sender, receiver = crowd.graph.sender, crowd.graph.receiver
        steps = np.maximum(np.arange(-self.steps, 0), -crowd.place.shape[1])
        offset = crowd.offsets(crowd.place.T[steps])  # (steps, edges)
        weight = (there[:, sender] & there[:, receiver]) / (abs(offset) + CLOSEST) / self.steps
        side = np.rint(np.angle(offset[-1]) * SIDES / (2 * np.pi)).astype(np.int64) % SIDES
        entries = np.tile(receiver * SIDES + side, self.steps), row[:, sender].ravel()
        return coo_array((weight.ravel(), entries), (row.shape[1] * SIDES, len(h)), h.dtype)


class SHAttention(Social):
    """Learnt attention over an agent's own past, and fixed weights over its neighbours'."""

    name = "sh-attention"
    Settings = SHAttentionSettings
    work = 200_000

    def _network(self, params: Parameters) -> AttendingNetwork:
        return AttendingNetwork(params, self)
