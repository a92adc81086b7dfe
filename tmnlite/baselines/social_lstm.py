"""Social LSTM (Alahi et al., 2016): each agent pools its neighbours' states on a grid around it.

    H_i[cell] = Σ h_j over the neighbours j who stand in that cell
    state_i   = LSTM([x_i, relu(H_i W + b)], state_i)

Departures: the grid turns with the agent's course. The encoder and the decoder have weights of
their own, and the decoder gives one change of velocity, not a Gaussian over the next position.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.baselines.crowds import Crowd, CrowdSettings, Social
from tmnlite.baselines.unrolled import Unrolled
from tmnlite.layers.lstm import LSTM, lstm_cell, lstm_cell_backward
from tmnlite.layers.messages import sum_into
from tmnlite.layers.mlp import RELU, Dense
from tmnlite.layers.parameters import Parameters, gradients, transposed
from tmnlite.settings import setting
from tmnlite.tmn.model import require_room
from tmnlite.tmn.settings import RecurrentSettings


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
