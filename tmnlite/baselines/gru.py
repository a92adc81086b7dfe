"""A GRU for each agent alone: the LoCS paper's baseline without interactions.

Departure: it has the inputs of `lstm`, and learns from whole forecasts and not from single steps.
"""

from functools import partial
from typing import Any

from tmnlite.arrays import Array
from tmnlite.baselines.unrolled import Unrolled
from tmnlite.layers import gru
from tmnlite.layers.parameters import Parameters
from tmnlite.tmn.model import VelocityModel
from tmnlite.tmn.settings import RecurrentSettings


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
