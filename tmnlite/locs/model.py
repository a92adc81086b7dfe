"""LoCS as a forecaster."""

from typing import Any, ClassVar

from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.locs.base import LatentEdgeForecaster
from tmnlite.locs.settings import PRESETS, LoCSSettings
from tmnlite.locs.step import Network


class LoCS(LatentEdgeForecaster):
    """Agents that interact, each seeing the others in a frame of its own.

    Turn or move a scene, and the forecast turns and moves with it, exactly.
    `place=True` gives that up, for a fixed site where it matters where things are.
    """

    name = "locs"
    Settings: ClassVar[Any] = LoCSSettings
    presets = PRESETS

    def build(self, params: Parameters) -> Network:
        return Network(params, Running(self.statistics), self._geometry())
