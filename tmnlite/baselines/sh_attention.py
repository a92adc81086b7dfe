"""Soft and hardwired attention (Fernando et al., 2018) over the encoder's states h at every step.

    soft_i = Σ_t α_t h_i(t)                          α is learnt, and changes as the decoder goes
    hard_i = Σ_j Σ_t h_j(t) / distance_ij(t)         over the neighbours j; nothing is learnt

Departures: the hardwired sum is taken apart for those ahead, to the left, behind and to the right.
The decoder is the TMN's, with the agent's own states as its memory. The hardwired context is added
to each of them and to the decoder's first state, where the source makes both contexts an input.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from tmnlite.arrays import Array
from tmnlite.baselines.crowds import Crowd, CrowdSettings, Social
from tmnlite.layers.lstm import Packing
from tmnlite.layers.messages import sum_into
from tmnlite.layers.mlp import TANH, Dense
from tmnlite.layers.parameters import Parameters
from tmnlite.settings import setting
from tmnlite.tmn.settings import RecurrentSettings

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
