"""A GRU for each agent alone: the LoCS paper's baseline without interactions.

Departure: it has the inputs of `lstm`, and learns from whole forecasts and not from single steps.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers import gru
from tmnlite.layers.mlp import Affine
from tmnlite.layers.parameters import Parameters
from tmnlite.tmn.model import RecurrentSettings, VelocityModel

# An encoder and a decoder that take one step at a time, with any recurrent cell.
#
#     state = encoder(x, state)                    for each observed step
#     state = decoder([dt r, u], state)            for each step ahead, and then
#     u = u + h W,   r = r + u                     a change of velocity, then of position
#
# state    (parts, n, k)   h, and whatever else the cell keeps
# r, u     (n, D)          the displacement so far, from zero, and the velocity


class Unrolled:
    """`cell(params, inputs)` makes a cell. It has `parts`, and `forward(x, state, scene)`.

    scene = (inputs, t, r) says where the others are: all have moved by r from observed step t.
    """

    def __init__(self, params: Parameters, cell: Callable[..., Any], model: VelocityModel) -> None:
        D, horizon, hidden = model.dimensions, model.horizon, model.settings.hidden
        self.horizon, self.hidden, self.dtype = horizon, hidden, params.dtype
        self.dt = 2 / horizon  # keeps the decoder's input near 1, whatever the horizon
        self.encoder = cell(params.scope("encoder"), model.width)
        self.decoder = cell(params.scope("decoder"), 2 * D)
        # Training starts near constant velocity.
        self.change = Affine(params.scope("change"), hidden, D, bias=False, gain=0.01)

    def forward(self, inputs: Any) -> tuple[Array, Any]:
        """Each step's velocity, (horizon, n, D)."""
        x, length = inputs.past
        u = inputs.velocity.astype(self.dtype)
        r, state = np.zeros_like(u), np.zeros((self.encoder.parts, len(u), self.hidden), u.dtype)
        encoded, decoded, velocity = [], [], []
        for t in range(-length.max(), 0):
            there = (length >= -t)[:, None]  # until an agent appears, its state stays zero
            state, cache = self.encoder.forward(x[:, t], state, (inputs, t, r))
            state = state * there
            encoded.append((cache, there))
        for _ in range(self.horizon):
            x = np.hstack([self.dt * r, u])
            state, cache = self.decoder.forward(x, state, (inputs, -1, r))
            change, changed = self.change.forward(state[0])
            u = u + change
            r = r + u
            decoded.append((cache, changed))
            velocity.append(u)
        return np.stack(velocity), (encoded, decoded)

    def backward(self, dvelocity: Array, cache: Any) -> None:
        encoded, decoded = cache
        _, n, D = dvelocity.shape
        du, dr = np.zeros((2, n, D), self.dtype)
        dstate = np.zeros((self.encoder.parts, n, self.hidden), self.dtype)
        for t in reversed(range(self.horizon)):
            cell_cache, changed = decoded[t]
            # r = r + u,   u = u + change: the change gets all of du
            du += dvelocity[t] + dr
            dstate[0] += self.change.backward(du, changed)
            dx, dstate = self.decoder.backward(dstate, cell_cache)
            dr += self.dt * dx[:, :D]
            du += dx[:, D:]
        for cell_cache, there in reversed(encoded):
            _, dstate = self.encoder.backward(dstate * there, cell_cache)


class Cell:
    """The ordinary GRU, whose gates read its own state."""

    parts = 1

    def __init__(self, params: Parameters, inputs: int, hidden: int) -> None:
        self.gru = gru.GRU(params, inputs, hidden)

    def forward(self, x: Array, state: Array, scene: Any = None) -> tuple[Array, Any]:
        h, cache = self.gru.forward(x, state[0], state[0])
        return h[None], cache

    def backward(self, dstate: Array, cache: Any) -> tuple[Array, Array]:
        dx, dread, dkept = self.gru.backward(dstate[0], cache)
        return dx, (dread + dkept)[None]


class GRU(VelocityModel):
    """An encoder and a decoder of gated recurrent units."""

    name = "gru"
    Settings = RecurrentSettings

    def _network(self, params: Parameters) -> Unrolled:
        return Unrolled(params, partial(Cell, hidden=self.settings.hidden), self)
